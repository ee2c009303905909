//! Reads a cluster's EtcdRestores, and the Pods and Jobs of the one under way.

use super::{Depth, nodes};
use crate::{
    agent_api::{Report, SurvivorJob, SurvivorReport, text},
    api::{
        EtcdCluster, EtcdRestore, EtcdSnapshot, Location, Reason, RestorePhase, SnapshotPhase,
        parse_cluster_id,
    },
    controllers::cluster::model::{
        BackupSource, Backups, BuildState, LastSnapshot, Objects, Observation, Restoration,
        RestoreFacts, RestoreProgress, RestoreRequest, SurvivorRead, SurvivorServer, reader_name,
        server_name, snapshot_name,
    },
    runtime::{
        Context, Key, access, agent_pod,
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
    pub sources: BTreeMap<String, Location>,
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
            request.source = match source(context, cluster, &restore).await? {
                Ok((location, source)) => {
                    restores.sources.insert(request.uid.clone(), location);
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
        facts.last_snapshot = context.snapshots.get(&snapshot).map(|s| last_snapshot(&s));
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
    // The condition gives a failing log agent some grace, and a restore must not.
    let log_failing = context.backups.get(cluster).map(|r| r.log_failing_since);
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
                healthy: cluster.is("BackupHealthy") && log_failing == Some(None),
            },
        },
        log_current_until: log_current_until(cluster, log_failing.flatten()),
        agent_timeout: timeout.unwrap_or_default(),
        needs_login: access::needs_login(context, cluster),
        on_quorum_loss: cluster.spec.healing.on_quorum_loss,
        quorum_loss_after: cluster.spec.healing.quorum_loss_after.duration(),
        ..RestoreFacts::default()
    }
}

fn log_current_until(cluster: &EtcdCluster, failing_since: Option<Timestamp>) -> Option<Timestamp> {
    // The status follows the log once a minute, and an idle log moves once in seven flushes.
    let continuous = cluster.spec.backup.as_ref()?.continuous.as_ref()?;
    let lag = Duration::from_mins(1) + continuous.flush_interval.duration().checked_mul(7)?;
    let shown = cluster
        .status
        .as_ref()?
        .backup
        .as_ref()?
        .restorable_to
        .as_ref()?;
    let until = shown.0.checked_add(lag).ok()?;
    Some(failing_since.map_or(until, |since| since.min(until)))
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

/// Where the backup is, or why that cannot be said.
async fn source(
    context: &Context,
    cluster: &EtcdCluster,
    restore: &EtcdRestore,
) -> kube::Result<Result<(Location, BackupSource), BackupSource>> {
    let own = cluster.spec.backup.as_ref().map(|b| &b.destination);
    let location = match (&restore.spec.source, &restore.spec.snapshot_ref) {
        (Some(source), _) if source.key().trim().is_empty() => Err(BackupSource::Unusable(
            "spec.source has no key or subPath; name a snapshot, or a backup folder ending in /"
                .into(),
        )),
        (Some(source), _) => Ok(source.clone()),
        (None, Some(reference)) => {
            // Listed by name, which keeps a user's text out of the URL's path.
            let api = context.api::<EtcdSnapshot>(&Key::of(cluster).namespace);
            let name = reference.name.replace([',', '=', '!', '\\'], "_");
            let named = ListParams::default().fields(&format!("metadata.name={name}"));
            let mut unreadable = Vec::new();
            match untyped::list(api, &named, &mut unreadable).await?.first() {
                Some(snapshot) => of_snapshot(context, snapshot),
                None if let Some(why) = unreadable.pop() => {
                    Err(BackupSource::Awaited(why.to_string()))
                }
                None => Err(BackupSource::Unusable(format!(
                    "There is no EtcdSnapshot {:?}; name its object in spec.source instead",
                    reference.name
                ))),
            }
        }
        (None, None) => own.map(Location::as_folder).ok_or(BackupSource::None),
    };
    Ok(location.map(|location| {
        let folder = location.key().rsplit_once('/').map_or("", |split| split.0);
        let folder = location.with_key(folder).folder_id();
        match own.is_none_or(|own| own.folder_id() == folder) {
            true => (location, BackupSource::Own),
            false => (location, BackupSource::Foreign),
        }
    }))
}

fn of_snapshot(context: &Context, snapshot: &EtcdSnapshot) -> Result<Location, BackupSource> {
    let (key, status) = (
        Key::of(snapshot),
        snapshot.status.clone().unwrap_or_default(),
    );
    let name = &key.name;
    let artifact = match (status.phase, status.artifact) {
        (Some(SnapshotPhase::Complete), Some(artifact)) => artifact,
        (Some(SnapshotPhase::Complete | SnapshotPhase::Failed), _) => {
            let why = format!("EtcdSnapshot {name} has stored nothing; name another");
            return Err(BackupSource::Unusable(why));
        }
        _ => {
            let why = format!("Waiting for EtcdSnapshot {name} to complete");
            return Err(BackupSource::Awaited(why));
        }
    };
    let of_cluster = || {
        let cluster = Key::new(&key.namespace, &snapshot.spec.cluster_ref.name);
        let cluster = context.clusters.get(&cluster)?;
        Some(cluster.spec.backup.as_ref()?.destination.clone())
    };
    let folder = snapshot.spec.destination.clone().or_else(of_cluster);
    let folder = folder.ok_or_else(|| {
        BackupSource::Unusable(format!(
            "No spec names the folder of EtcdSnapshot {name} any more; set spec.source to {}",
            artifact.uri
        ))
    })?;
    let object = artifact.uri.rsplit('/').next().unwrap_or_default();
    Ok(folder.with_key(&format!("{}{object}", folder.as_folder().key())))
}

fn build(pod: &Pod) -> BuildState {
    let waiting = BuildState::Waiting(moment(pod.creation_timestamp()));
    let statuses = pod.status.iter().flat_map(|s| &s.init_container_statuses);
    let Some(init) = statuses
        .flatten()
        .find(|init| init.name == agent_pod::RESTORE_CONTAINER)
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

fn last_snapshot(snapshot: &EtcdSnapshot) -> LastSnapshot {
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
        let cluster = |shown: Option<Timestamp>| -> EtcdCluster {
            let folder = json!({"pvc": {"claimName": "b"}});
            let backup = json!({"destination": folder, "schedule": "@daily", "continuous": {}});
            let spec = json!({"version": "3.6.0", "backup": backup});
            let status = json!({"backup": {"restorableTo": shown}});
            from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap()
        };
        let shown = cluster(at("10:00:00"));
        assert_eq!(log_current_until(&shown, None), at("10:01:35"));
        assert_eq!(log_current_until(&shown, at("10:00:20")), at("10:00:20"));
        // A manager that has just started takes the failure for a new one.
        assert_eq!(log_current_until(&shown, at("18:00:00")), at("10:01:35"));
        assert_eq!(log_current_until(&cluster(None), None), None);
    }
}
