//! Gathers [`MaintenanceFacts`], and keeps the consistency check going. The check only reads, so it needs no plan.

use super::{Depth, Observed};
use crate::{
    agent_api::Report,
    api::{
        DefragPhase, DefragPolicy, EtcdCluster, EtcdDefrag, EtcdSnapshot, Reason, Size,
        SnapshotPhase, Span,
    },
    controllers::cluster::model::{
        DefragCall, DefragRun, DefragSchedule, FileCheck, FinishedRun, MaintenanceFacts, Objects,
        View, Window,
    },
    etcd::{self, AlarmKind, Finding},
    runtime::{Context, Key, cache::Kind, schedule::Schedule, untyped},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Pod};
use kube::{Resource, ResourceExt};
use std::{collections::BTreeMap, iter::successors, sync::Arc, time::Duration};

/// A run that has missed its time by more than this waits for the next, and not for peak hours.
const WINDOW: SignedDuration = SignedDuration::from_hours(1);
const DISCONNECT_ABOVE: u64 = 128 << 20;
const COMPARE_EVERY: Duration = Duration::from_hours(1);
/// How soon a comparison that failed or found no majority is repeated.
const COMPARE_AGAIN: Duration = Duration::from_secs(60);

pub async fn gather(
    context: &Context,
    observed: &Observed,
    depth: Depth,
) -> kube::Result<MaintenanceFacts> {
    let (cluster, observation) = (&*observed.objects.cluster, &observed.observation);
    let (key, settings) = (Key::of(cluster), &cluster.spec.maintenance);
    let (mut defrags, mut snapshots) = (context.defrags.of(&key), context.snapshots.of(&key));
    if depth == Depth::Full && defrags.iter().any(|defrag| !defrag.is_finished()) {
        // In this order: a snapshot records its start before it looks for a running defrag run.
        defrags = live(context, &key).await?;
        defrags.retain(|defrag| defrag.spec.cluster_ref.name == key.name);
        snapshots = live(context, &key).await?;
        snapshots.retain(|snapshot| snapshot.spec.cluster_ref.name == key.name);
    }
    let interval =
        (settings.consistency_check_interval.as_ref()).map_or(COMPARE_EVERY, Span::duration);
    let mut maintenance = MaintenanceFacts {
        defrag_run: first_in_line(&defrags),
        last_run: last_run(cluster, &defrags),
        policy: settings.defrag.as_ref().map(|policy| DefragSchedule {
            rule: policy.rule.clone(),
            window: window(cluster, policy, observation.now),
        }),
        disconnect_above: Some(
            (settings.disconnect_clients_above.as_ref()).map_or(DISCONNECT_ABOVE, Size::bytes),
        ),
        snapshot: (snapshots.iter().find(|s| may_stream(s))).map(|s| s.name_any()),
        compares: !interval.is_zero(),
        frozen: cluster.is("Frozen"),
        has_agents: context.settings.operator_image.is_some(),
        checks: checks(&observed.objects),
        ..MaintenanceFacts::default()
    };
    let Some(state) = &observation.state else {
        return Ok(maintenance);
    };
    let task = context.defragmentations.get(&key);
    let task = task.filter(|e| {
        state
            .maintenance
            .current_member
            .as_ref()
            .is_some_and(|t| t.tag() == e.tag)
    });
    maintenance.call = match task.map(|task| task.outcome) {
        None => DefragCall::Unknown,
        Some(None) => DefragCall::Running,
        Some(Some(Ok(size))) => DefragCall::Done(size),
        Some(Some(Err(error))) => DefragCall::Failed(error.to_string()),
    };
    let view = View::new(observation, state);
    maintenance.history = super::history::observe(context, observed, &view).await;
    let defragmenting =
        (maintenance.defrag_run.iter()).any(|s| s.status.phase == Some(DefragPhase::Running));
    maintenance.finding = compare(context, observed, &view, interval, defragmenting);
    maintenance.comparing = (context.comparisons.get(&key)).is_some_and(|e| e.outcome.is_none());
    Ok(maintenance)
}

async fn live<K>(context: &Context, key: &Key) -> kube::Result<Vec<Arc<K>>>
where
    K: Kind + Resource<Scope = NamespaceResourceScope>,
{
    untyped::list(context.api(&key.namespace), &Default::default()).await
}

fn checks(objects: &Objects) -> BTreeMap<String, FileCheck> {
    let damage = |member: &String, check: &Pod| {
        // The files may have been mended since an earlier Pod of the member crashed.
        let uid = objects.pods.get(member)?.uid()?;
        check
            .owner_references()
            .iter()
            .find(|owner| owner.uid == uid)?;
        let containers = check.status.as_ref()?.container_statuses.iter().flatten();
        let mut messages =
            containers.filter_map(|c| c.state.as_ref()?.terminated.as_ref()?.message.as_ref());
        messages.find_map(|message| match Report::from_message(message) {
            Ok(Report::Check(report)) => report.damage,
            _ => None,
        })
    };
    let outcome = |member, check: &Pod| {
        let failed = check
            .status
            .as_ref()
            .is_some_and(|status| status.phase.as_deref() == Some("Failed"));
        match (damage(member, check), check.creation_timestamp()) {
            (Some(damage), _) => FileCheck::Damage(damage),
            (None, Some(made)) if failed => FileCheck::Failed(made.0),
            (None, _) => FileCheck::NoDamage,
        }
    };
    objects
        .checks
        .iter()
        .map(|(member, check)| (member.clone(), outcome(member, check)))
        .collect()
}

fn may_stream(snapshot: &EtcdSnapshot) -> bool {
    snapshot.status.as_ref().is_some_and(|status| {
        status.phase == Some(SnapshotPhase::Started)
            && (status.conditions.iter()).all(|c| c.reason != Reason::PodCannotStart)
    })
}

fn first_in_line(defrags: &[Arc<EtcdDefrag>]) -> Option<DefragRun> {
    let open = defrags.iter().filter(|defrag| defrag.is_open());
    let first = open.min_by_key(|defrag| defrag.place_in_line())?;
    Some(DefragRun {
        name: first.name_any(),
        uid: first.uid()?,
        resource_version: first.resource_version()?,
        generation: first.metadata.generation,
        rule: first.spec.rule.clone().unwrap_or_default(),
        status: first.status.clone().unwrap_or_default(),
    })
}

fn last_run(cluster: &EtcdCluster, defrags: &[Arc<EtcdDefrag>]) -> Option<FinishedRun> {
    let ours = defrags.iter().filter(|defrag| {
        let mut owners = defrag.owner_references().iter();
        owners.any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
    });
    let runs = ours.filter_map(|defrag| {
        Some(FinishedRun {
            created: defrag.creation_timestamp()?.0,
            finished: defrag.status.as_ref()?.completed_at.as_ref()?.0,
            failed: defrag.phase() == DefragPhase::Failed,
        })
    });
    runs.max_by_key(|run| run.created)
}

fn window(cluster: &EtcdCluster, policy: &DefragPolicy, now: Timestamp) -> Window {
    let Some(pattern) = &policy.schedule else {
        return Window::Always;
    };
    let schedule = match Schedule::parse(pattern, policy.time_zone.as_deref().unwrap_or("")) {
        Ok(schedule) => schedule,
        Err(error) => return Window::Invalid(format!("{error:#}")),
    };
    let initialized = cluster.creation_timestamp().map_or(now, |time| time.0);
    let first = schedule.next_after(initialized.max(now - WINDOW));
    let slots = successors(first, |slot| schedule.next_after(*slot));
    let seed = cluster.uid().unwrap_or_default();
    let begun = slots.take_while(|slot| *slot + schedule.jitter(*slot, &seed) <= now);
    begun.last().map_or(Window::Closed, Window::OpenSince)
}

/// Starts a comparison if one is due, and returns the last one's finding if it still applies.
fn compare(
    context: &Context,
    observed: &Observed,
    view: &View,
    interval: Duration,
    defragmenting: bool,
) -> Option<Finding> {
    let (key, maintenance_state) = (Key::of(&*observed.objects.cluster), &view.state.maintenance);
    let alarmed = view.alarmed(AlarmKind::Corrupt);
    let fit = Vec::from_iter(view.voters().filter(|member| member.healthy));
    // Releases differ in what they hash.
    let one_release = fit
        .iter()
        .all(|member| member.state.ran == fit[0].state.ran);
    let busy = defragmenting
        || maintenance_state.current_member.is_some()
        || !maintenance_state.corrupt.is_empty();
    let suspected = !alarmed.is_empty() || !maintenance_state.unchecked.is_empty();
    if fit.len() < 2 || !one_release || busy || (interval.is_zero() && !suspected) {
        return None;
    }
    let members = fit.iter().filter_map(|member| {
        Some((
            member.id()?,
            observed.connections.get(member.name())?.clone(),
        ))
    });
    let (members, voters) = (Vec::from_iter(members), view.membership?.voters().count());
    let ids = Vec::from_iter(members.iter().map(|(id, _)| id));
    let tag = format!(
        "{ids:?} of {voters}, accused {alarmed:?}, unchecked {:?}",
        maintenance_state.unchecked
    );

    // Periods are counted from the epoch, so that restarts of the manager neither put the check
    // off nor bring every cluster's on at once.
    let offset = i128::from(crc32c::crc32c(view.state.token.as_bytes()));
    let period = |at: Timestamp| {
        (i128::from(at.as_second()) + offset) / i128::from(interval.as_secs().max(1))
    };
    let troubled = suspected || maintenance_state.split.is_some();
    let last = context.comparisons.get(&key);
    let (due, finding) = match last.map(|last| (last.tag == tag, last.started, last.outcome)) {
        None if !troubled => {
            context.comparisons.put(&key, tag, Some(Ok(None)));
            return None;
        }
        Some((_, _, None)) => return None,
        None | Some((false, ..)) => (true, None),
        Some((true, started, Some(outcome))) => {
            let again = (troubled || outcome.is_err()) && view.has_passed(COMPARE_AGAIN, started);
            let next_period = !interval.is_zero() && period(started) != period(view.now);
            (again || next_period, outcome.ok().flatten())
        }
    };
    // A difference is not forgotten before the plan has recorded it.
    let unrecorded = match finding {
        Some(Finding::Differ(_)) => !view.spec.suspend,
        Some(Finding::Split(_)) => !view.spec.suspend && maintenance_state.split.is_none(),
        _ => false,
    };
    if due && !unrecorded {
        let gauges = context.gauges.clone();
        context.comparisons.start(&key.clone(), tag, async move {
            let outcome = etcd::compare(&members, voters).await;
            match &outcome {
                Ok(finding) => {
                    crate::controllers::cluster::status::metrics::compared(&gauges, &key, finding)
                }
                Err(error) => tracing::warn!("the consistency check will be repeated: {error}"),
            }
            outcome.map(Some)
        });
    }
    finding
}
