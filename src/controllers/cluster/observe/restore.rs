//! Reads a cluster's EtcdRestores, and the Pods and Jobs of the one under way.

use super::{Depth, nodes, restore_source};
use crate::{
    agent_api::{Report, SurvivorJob, SurvivorReport, text},
    api::{
        EtcdCluster, EtcdRestore, EtcdSnapshot, Reason, RestorePhase, SnapshotPhase, names,
        parse_cluster_id,
    },
    controllers::cluster::model::{
        BackupSource, Backups, BuildState, LastSnapshot, Objects, Observation, Restoration,
        RestoreFacts, RestoreProgress, RestoreRequest, SurvivorRead, SurvivorServer, reader_name,
        server_name, snapshot_name,
    },
    controllers::cluster::render::restore_source::RestoreFrom,
    runtime::{
        Context, Key, access,
        backups::standing::{self, Standing},
        job::{self, Progress},
        object, pod_template,
        untyped::{self, Unreadable},
    },
};
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::{
    api::{batch::v1::Job, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{ResourceExt, api::ListParams};
use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

/// The objects behind the requests, by UID.
#[derive(Default)]
pub struct RestoreObjects {
    pub objects: BTreeMap<String, Arc<EtcdRestore>>,
    /// The backup that each names, and then its mirrors.
    pub sources: BTreeMap<String, Vec<RestoreFrom>>,
}

pub async fn observe(
    context: &Context,
    objects: &Objects,
    depth: Depth,
    observation: &mut Observation,
) -> Result<RestoreObjects> {
    let cluster = &*objects.cluster;
    let key = Key::of(cluster);
    let state = observation.state.as_ref();
    let current = state.and_then(|state| state.restores.current.as_ref());
    let mut found = context.restores.of(&key);
    let mut unreadable = context.restores.unreadable_of(&key);
    let keeps = observation
        .members
        .values()
        .any(|facts| facts.retained().is_some());
    if depth == Depth::Full
        && (current.is_some() || keeps || !found.is_empty() || !unreadable.is_empty())
    {
        unreadable.clear();
        found = live(context, &key, &mut unreadable).await?;
    }
    found.retain(|restore| restore.metadata.deletion_timestamp.is_none());
    found.sort_by_key(|restore| restore.creation_timestamp());

    let (mut facts, mut restores) = (settings(context, cluster), RestoreObjects::default());
    let needs_fencing = current.is_some()
        || state.is_some_and(|state| state.restores.quorum_lost_since.is_some())
        || found.iter().any(|restore| request(restore).is_open());
    facts.nodes = nodes::states(context, objects, observation, needs_fencing).await?;
    facts.local_volumes = nodes::local_volumes(context, objects, observation, &facts.nodes).await?;
    for restore in found {
        let mut request = request(&restore);
        if request.is_open() {
            let floor = current.map_or(0, |record| record.floor);
            request.source = match restore_source::find(context, cluster, &restore, floor).await? {
                Ok((folders, source)) => {
                    restores.sources.insert(request.uid.clone(), folders);
                    source
                }
                Err(source) => source,
            };
        }
        restores.objects.insert(request.uid.clone(), restore);
        facts.requests.push(request);
    }
    if let Some(current) = current {
        facts.build = objects.pods.get(&current.member.name).map(|pod| build(pod));
        facts.reads = reads(context, &key, current).await?;
        facts.server = server(context, &key, current).await?;
        let snapshot = Key::new(&key.namespace, &snapshot_name(current));
        facts.last_snapshot =
            (context.snapshots.get(&snapshot)).map(|s| last_snapshot(&s, &objects.cluster));
    }
    observation.restores = facts;
    observation.unreadable.extend(unreadable);
    Ok(restores)
}

pub async fn live(
    context: &Context,
    cluster: &Key,
    unreadable: &mut Vec<Unreadable>,
) -> kube::Result<Vec<Arc<EtcdRestore>>> {
    let api = context.api::<EtcdRestore>(&cluster.namespace);
    let mut all = untyped::list(api, &ListParams::default(), unreadable).await?;
    all.retain(|restore| restore.spec.cluster_ref.name == cluster.name);
    unreadable.retain(|restore| restore.cluster.as_ref() == Some(&cluster.name));
    Ok(all)
}

fn settings(context: &Context, cluster: &EtcdCluster) -> RestoreFacts {
    let folders = standing::of(context, cluster);
    let variables = &cluster.spec.agents.env;
    let timeout = variables.iter().rfind(|var| var.name == "AGENT_TIMEOUT");
    let timeout = timeout.and_then(|var| text::duration(var.value.as_ref()?.trim()).ok());
    let members = pod_template::effective(&cluster.spec.members);
    let apart = members.affinity.pod_anti_affinity.iter();
    let mut required = apart.flat_map(|a| &a.required_during_scheduling_ignored_during_execution);
    let mut spread = members.topology_spread_constraints.iter();
    RestoreFacts {
        one_per_node: required.any(|terms| !terms.is_empty())
            || spread.any(|rule| rule.when_unsatisfiable == "DoNotSchedule"),
        backups: match &cluster.spec.backup {
            None => Backups::None,
            Some(backup) if backup.continuous.is_none() => Backups::Snapshots,
            Some(_) => Backups::Continuous {
                healthy: folders.iter().any(|folder| folder.is_healthy),
            },
        },
        log_current_until: folders.iter().filter_map(log_current_until).max(),
        agent_timeout: timeout.unwrap_or_default(),
        needs_login: access::needs_login(context, cluster),
        on_quorum_loss: cluster.spec.healing.on_quorum_loss,
        quorum_loss_after: cluster.spec.healing.quorum_loss_after.duration(),
        ..RestoreFacts::default()
    }
}

fn log_current_until(folder: &Standing) -> Option<Timestamp> {
    // The status follows the log once a minute, and an idle log moves once in seven flushes.
    let continuous = folder.backup.continuous.as_ref()?;
    let lag = Duration::from_mins(1) + continuous.flush_interval.duration().checked_mul(7)?;
    let shown = folder.status?.restorable_to.as_ref()?;
    let until = shown.0.checked_add(lag).ok()?;
    Some(
        folder
            .log_failing_since
            .map_or(until, |since| since.min(until)),
    )
}

pub fn request(restore: &EtcdRestore) -> RestoreRequest {
    let progress = restore.status.as_ref().and_then(|status| {
        let ready = status.conditions.first();
        let (reason, message) = ready.map_or(("", ""), |c| (&*c.reason, &*c.message));
        Some(RestoreProgress::new(
            status.phase?,
            Reason::of(reason),
            message,
        ))
    });
    RestoreRequest {
        uid: restore.uid().unwrap_or_default(),
        name: restore.name_any(),
        created: moment(restore.creation_timestamp()),
        recover: restore.spec.recover.is_some(),
        cluster_id: restore
            .spec
            .cluster_id
            .as_deref()
            .and_then(parse_cluster_id),
        force: restore.spec.force,
        source: BackupSource::None,
        has_status: progress.is_some(),
        restored: crate::api::is_restored_request(restore),
        progress: progress.filter(|progress| {
            // A condition must be written again for a new generation.
            let conditions = restore.status.iter().flat_map(|status| &status.conditions);
            let mut judged = conditions.map(|condition| condition.observed_generation);
            progress.phase != RestorePhase::Pending
                || judged.all(|at| at == restore.metadata.generation)
        }),
    }
}

fn build(pod: &Pod) -> BuildState {
    let waiting = BuildState::Waiting(moment(pod.creation_timestamp()));
    let statuses = pod.status.iter().flat_map(|s| &s.init_container_statuses);
    let Some(init) = statuses
        .flatten()
        .find(|init| init.name == names::RESTORE_CONTAINER)
    else {
        return waiting;
    };
    let state = init.state.clone().unwrap_or_default();
    if state.running.is_some() {
        return BuildState::Running;
    }
    let last = || init.last_state.clone()?.terminated;
    let Some(end) = state.terminated.or_else(last) else {
        return waiting;
    };
    let at = moment(end.finished_at);
    match Report::from_message(end.message.as_deref().unwrap_or_default()) {
        Ok(Report::Restore(report)) if end.exit_code == 0 => BuildState::Done(at, report),
        _ if init.restart_count == 0 => BuildState::Waiting(at),
        Err(cause) if !cause.is_empty() => {
            BuildState::Failed(cause.replace("RESTORE_TIMELINE (--timeline)", "spec.timeline"))
        }
        _ => BuildState::Failed(format!(
            "The agent ended with exit code {} ({})",
            end.exit_code,
            end.reason.as_deref().unwrap_or("no reason given")
        )),
    }
}

async fn reads(
    context: &Context,
    cluster: &Key,
    current: &Restoration,
) -> Result<BTreeMap<String, SurvivorRead>> {
    let mut reads = BTreeMap::new();
    for member in current.stopped.iter().filter(|_| current.recover) {
        let name = Key::new(&cluster.namespace, &reader_name(current, member));
        let job = match current.survivors.contains(member) {
            true => {
                context
                    .api::<Job>(&name.namespace)
                    .get_opt(&name.name)
                    .await?
            }
            false => context.jobs.get(&name).map(|job| (*job).clone()),
        };
        let Some(job) = job.filter(|job| job.metadata.deletion_timestamp.is_none()) else {
            continue;
        };
        let read = match job::observe(context, &job).await? {
            Progress::Running => SurvivorRead::Running,
            Progress::Succeeded(Some(Report::Survivor(report))) => match report {
                SurvivorReport::Revision(revision) => SurvivorRead::Revision(revision),
                SurvivorReport::NoData(why) => SurvivorRead::NoData(why),
            },
            other => SurvivorRead::Waiting(obstacle(other, &name.name)),
        };
        reads.insert(member.clone(), read);
    }
    Ok(reads)
}

async fn server(
    context: &Context,
    cluster: &Key,
    current: &Restoration,
) -> Result<Option<SurvivorServer>> {
    let (jobs, name) = (context.api::<Job>(&cluster.namespace), server_name(current));
    let job = match current.recover {
        true => jobs.get_opt(&name).await?,
        false => None,
    };
    let Some(job) = job.filter(|job| job.metadata.deletion_timestamp.is_none()) else {
        return Ok(None);
    };
    let address = context.pods.of(cluster).iter().find_map(|pod| {
        let runs = pod.status.as_ref()?.phase.as_deref() == Some("Running");
        let stays = pod.metadata.deletion_timestamp.is_none();
        access::pod_ip(pod).filter(|_| runs && stays && object::belongs_to(&**pod, &job))
    });
    Ok(Some(match address {
        Some(ip) => SurvivorServer::Listening(SocketAddr::new(ip, SurvivorJob::PORT)),
        None => SurvivorServer::Waiting(obstacle(job::observe(context, &job).await?, &name)),
    }))
}

fn obstacle(progress: Progress, job: &str) -> String {
    let cause = match progress {
        Progress::Starting | Progress::Running => return format!("the Job {job} is starting"),
        Progress::Blocked(cause) | Progress::Retrying(cause) => return cause,
        Progress::Failed { cause, summary } => cause.unwrap_or(summary),
        Progress::Succeeded(_) => "it left no report".into(),
    };
    format!("{cause}; delete the Job {job} to try again")
}

fn last_snapshot(snapshot: &EtcdSnapshot, cluster: &EtcdCluster) -> LastSnapshot {
    // A folder that has refused the snapshots before it gets one try, and not the Job's retries.
    let folder = (snapshot.destination()).and_then(|it| cluster.spec.backup_to(it));
    let health = folder.and_then(|it| cluster.condition(&it.condition_type()));
    let retrying = snapshot.ready().filter(|it| it.reason == Reason::Retrying);
    if let Some(ready) =
        retrying.filter(|_| health.is_some_and(|it| it.reason == Reason::SnapshotFailed))
    {
        return LastSnapshot::Failed(ready.message.clone());
    }
    let asked = moment(snapshot.creation_timestamp());
    let status = snapshot.status.clone().unwrap_or_default();
    match status.phase {
        Some(SnapshotPhase::Complete) => LastSnapshot::Complete(asked),
        Some(SnapshotPhase::Failed) => LastSnapshot::Failed(
            snapshot
                .ready()
                .map(|it| it.message.clone())
                .unwrap_or_default(),
        ),
        _ => LastSnapshot::Running(asked),
    }
}

fn moment(time: Option<Time>) -> Timestamp {
    time.map(|time| time.0).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn the_log_is_current_until_its_window_or_its_agent_says_otherwise() {
        let at = |time: &str| format!("2026-12-25T{time}Z").parse::<Timestamp>().ok();
        let until = |shown: Option<Timestamp>, log_failing_since| {
            let backup = json!({"destination": {"pvc": {"claimName": "b"}}, "continuous": {}});
            log_current_until(&Standing {
                backup: from_value(backup).unwrap(),
                status: Some(&from_value(json!({"restorableTo": shown})).unwrap()),
                is_healthy: false,
                log_failing_since,
            })
        };
        let shown = at("10:00:00");
        assert_eq!(until(shown, None), at("10:01:35"));
        assert_eq!(until(shown, at("10:00:20")), at("10:00:20"));
        // A manager that has just started takes the failure for a new one.
        assert_eq!(until(shown, at("18:00:00")), at("10:01:35"));
        assert_eq!(until(None, None), None);
    }
}
