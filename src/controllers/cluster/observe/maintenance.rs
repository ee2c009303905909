//! Reads what the rules of defragmentation, space and consistency need.

use super::Depth;
use crate::{
    agent_api::Report,
    api::{
        DefragPhase, DefragPolicy, EtcdCluster, EtcdDefrag, EtcdSnapshot, Reason, Size,
        SnapshotPhase, Span, names,
    },
    controllers::cluster::model::{
        DefragCall, DefragRun, DefragSchedule, FileCheck, FinishedRun, LastCheck, MaintenanceFacts,
        Member, Objects, Observation, Space, View, Window,
    },
    etcd::{AlarmKind, Connection, Freeze},
    runtime::{
        Context, Key, background_tasks::BackgroundTask, backups, schedule::Schedule, untyped,
    },
};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::{collections::BTreeMap, iter::successors, sync::Arc, time::Duration};

/// A run that has missed its time by more than this waits for the next, and not for peak hours.
const WINDOW: SignedDuration = SignedDuration::from_hours(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const DISCONNECT_ABOVE: u64 = 128 << 20;
const COMPARE_EVERY: Duration = Duration::from_hours(1);

pub async fn observe(
    context: &Context,
    objects: &Objects,
    connections: &BTreeMap<String, Connection>,
    depth: Depth,
    observation: &mut Observation,
) -> kube::Result<()> {
    let cluster = &*objects.cluster;
    let (key, settings) = (Key::of(cluster), &cluster.spec.maintenance);
    let (mut defrags, mut snapshots) = (context.defrags.of(&key), context.snapshots.of(&key));
    if depth == Depth::Full && defrags.iter().any(|defrag| !defrag.is_finished()) {
        // In this order: a snapshot records its start before it looks for a running defrag run.
        // One that cannot be read is not run.
        let (all, mut unreadable) = (Default::default(), Vec::new());
        defrags = untyped::list(context.api(&key.namespace), &all, &mut unreadable).await?;
        defrags.retain(|defrag| defrag.spec.cluster_ref.name == key.name);
        snapshots = untyped::list(context.api(&key.namespace), &all, &mut unreadable).await?;
        snapshots.retain(|snapshot| snapshot.spec.cluster_ref.name == key.name);
    }
    let interval =
        (settings.consistency_check_interval.as_ref()).map_or(COMPARE_EVERY, Span::duration);
    observation.maintenance = MaintenanceFacts {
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
        check_interval: interval,
        frozen_by: backups::frozen_by(cluster).map(String::from),
        frozen: cluster.is("Frozen"),
        has_agents: context.settings.operator_image.is_some(),
        checks: checks(objects),
        ..MaintenanceFacts::default()
    };
    let Some(state) = &observation.state else {
        return Ok(());
    };
    let task = context.defragmentations.get(&key);
    let task = task.filter(|e| {
        state
            .maintenance
            .current_member
            .as_ref()
            .is_some_and(|t| t.tag() == e.tag)
    });
    let call = match task.map(|task| task.outcome) {
        None => DefragCall::Unknown,
        Some(None) => DefragCall::Running,
        Some(Some(Ok(size))) => DefragCall::Done(size),
        Some(Some(Err(error))) => DefragCall::Failed(error.to_string()),
    };
    let view = View::new(observation, state);
    let history = super::history::observe(context, objects, &view).await;
    let freeze = freeze(context, &view, connections).await;
    refresh_sizes(&view, connections).await;
    let tag = view.hash_check().map(|check| check.tag);
    let checks = &context.comparisons;
    // A cluster with no sign of corruption is first compared in the period after this one.
    if let (Some(tag), None, false) = (&tag, checks.get(&key), view.suspects_corruption()) {
        checks.put(&key, tag.clone(), Some(Ok(None)));
    }
    let facts = &mut observation.maintenance;
    (facts.call, facts.history, facts.freeze) = (call, history, freeze);
    facts.frozen = freeze.map_or(facts.frozen, |freeze| freeze != Freeze::Off);
    if let Some(BackgroundTask {
        tag: checked,
        started,
        outcome,
    }) = checks.get(&key)
    {
        facts.comparing = outcome.is_none();
        let failed = matches!(outcome, Some(Err(_)));
        facts.finding = outcome
            .and_then(Result::ok)
            .flatten()
            .filter(|_| tag.as_ref() == Some(&checked));
        facts.last_check = Some(LastCheck {
            tag: checked,
            started,
            failed,
        });
    }
    Ok(())
}

/// So that the next observation sees the room that a person has made under NOSPACE.
async fn refresh_sizes(view: &View<'_>, connections: &BTreeMap<String, Connection>) {
    let is_full = !view.alarmed(AlarmKind::NoSpace).is_empty();
    if !is_full || view.spec.suspend || view.observation.maintenance.defrag_run.is_some() {
        return;
    }
    let full = Space::of_answering(view).filter(|(_, space)| !space.has_room());
    let full = full.filter_map(|(member, _)| connections.get(member.name()));
    join_all(full.map(async |connection| {
        let connection = connection.with_timeout(CALL_TIMEOUT);
        if let Err(error) = connection.refresh_size_in_use().await {
            tracing::debug!("the size in use may be out of date: {error}");
        }
    }))
    .await;
}

/// A cluster that should take writes is asked only now and then.
async fn freeze(
    context: &Context,
    view: &View<'_>,
    connections: &BTreeMap<String, Connection>,
) -> Option<Freeze> {
    const CHECK: &str = "freeze";
    let (key, facts) = (
        Key::new(&view.spec.namespace, &view.spec.name),
        &view.observation.maintenance,
    );
    let cluster_id = view
        .membership
        .filter(|_| view.state.initialized)?
        .cluster_id;
    let is_wanted = view.observation.wants_freeze();
    if !is_wanted && !facts.frozen && context.checked.lately(&key, CHECK, cluster_id) {
        return Some(Freeze::Off);
    }
    context.checked.forget(&key, CHECK);
    let ask = async |member: &Member<'_>| {
        connections
            .get(member.name())?
            .with_timeout(CALL_TIMEOUT)
            .freeze()
            .await
            .ok()
    };
    let answering = view.voters().filter(|member| member.facts.answer.is_some());
    let answers = Vec::from_iter(join_all(answering.map(ask)).await.into_iter().flatten());
    // Members can differ, and it is enforced only if none says otherwise.
    let freeze = if answers.windows(2).all(|pair| pair[0] == pair[1]) {
        *answers.first()?
    } else {
        Freeze::Lapsed
    };
    if freeze == Freeze::Off && !is_wanted {
        context.checked.pass(&key, CHECK, cluster_id);
    }
    Some(freeze)
}

fn checks(objects: &Objects) -> BTreeMap<String, FileCheck> {
    let damage = |member: &String, check: &Pod| {
        // The files may have been repaired since an earlier Pod of the member crashed.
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
    // A mirror that is down must hold nothing up.
    let is_mirrors = snapshot.labels().contains_key(names::MIRROR_LABEL);
    if is_mirrors
        && snapshot
            .ready()
            .is_some_and(|it| it.reason == Reason::Retrying)
    {
        return false;
    }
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
    let created = cluster.creation_timestamp().map_or(now, |time| time.0);
    let first = schedule.next_after(created.max(now - WINDOW));
    let slots = successors(first, |slot| schedule.next_after(*slot));
    let seed = cluster.uid().unwrap_or_default();
    let begun = slots.take_while(|slot| *slot + schedule.jitter(*slot, &seed) <= now);
    begun.last().map_or(Window::Closed, Window::OpenSince)
}
