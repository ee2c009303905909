//! Finds a revision that the backups hold and that is no older than the request, so that a key
//! restore to it undoes this one.

use std::net::SocketAddr;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::source::Source;
use crate::{
    agent_api::{LogJob, LogStatus},
    api::{
        EtcdCluster, EtcdKeyRestore, EtcdKeyRestoreStatus, EtcdSnapshot, EtcdSnapshotSpec, Reason,
        SnapshotPhase::{Complete, Failed, Pending},
        names, parse_cluster_id,
    },
    runtime::{
        Context, Key, access, agent_pod, agent_status,
        job::{self, Outcome},
        metadata, object,
    },
};

/// A log that takes longer gets a snapshot in its place.
const LOG_LIMIT: SignedDuration = SignedDuration::from_mins(1);

/// Sets `status.start_revision`, or says what that waits for.
pub async fn record(
    context: &Context,
    request: &EtcdKeyRestore,
    cluster: &EtcdCluster,
    source: &Source,
    status: &mut EtcdKeyRestoreStatus,
) -> Result<Outcome> {
    let waiting = |message: &str| Outcome::new(Pending, Reason::WaitingForBackup, message);
    let has_log = (cluster.spec.backup.iter()).any(|it| it.continuous.is_some());
    let (revision, id) =
        if has_log && status.start_snapshot.is_none() && super::age(request) < LOG_LIMIT {
            let id = cluster.status.as_ref().and_then(|it| it.cluster_id.clone());
            let log = ask_log_agent(context, cluster).await;
            match log.and_then(|log| archived(&log, request, id.as_deref()?)) {
                Some(revision) => (revision, id),
                None => return Ok(waiting("Waiting for the log to hold the present state")),
            }
        } else {
            match snapshot(context, request, cluster, source, status).await? {
                Ok(found) => found,
                Err(outcome) => return Ok(outcome),
            }
        };
    (status.start_revision, status.cluster_id) = (Some(revision), id);
    Ok(waiting(&format!("The backups hold revision {revision}")))
}

/// The end of the log, once no write from before the request can be missing there.
fn archived(log: &LogStatus, request: &EtcdKeyRestore, cluster_id: &str) -> Option<i64> {
    let is_ours = parse_cluster_id(log.timeline.as_ref()?) == parse_cluster_id(cluster_id);
    let end = log.window.filter(|_| is_ours)?.to;
    // Kubernetes rounds the time down.
    let asked: Timestamp = request.creation_timestamp()?.0 + SignedDuration::from_secs(1);
    let known = log.etcd_revision.max(request.spec.as_of_revision?);
    let is_idle = end.revision >= known && log.last_error.is_none();
    (is_idle || end.time >= asked).then_some(end.revision)
}

async fn ask_log_agent(context: &Context, cluster: &EtcdCluster) -> Option<LogStatus> {
    let (role, pods) = (
        agent_pod::role::<LogJob>(),
        context.pods.of(&Key::of(cluster)),
    );
    let agents = pods.iter().filter(|pod| {
        pod.labels().get(names::MEMBER_LABEL) == Some(&role)
            && pod.metadata.deletion_timestamp.is_none()
    });
    let ip = access::pod_ip(agents.max_by_key(|pod| pod.creation_timestamp())?)?;
    let address = SocketAddr::new(ip, LogJob::PORT);
    let page = agent_status::fetch(&role, address, LogStatus::PATH)
        .await
        .ok()?;
    let log = serde_json::from_slice::<LogStatus>(&page).ok();
    log.filter(|it| it.format == LogStatus::FORMAT)
}

/// The revision and the cluster ID of a snapshot that is taken for this request.
async fn snapshot(
    context: &Context,
    request: &EtcdKeyRestore,
    cluster: &EtcdCluster,
    source: &Source,
    status: &mut EtcdKeyRestoreStatus,
) -> Result<Result<(i64, Option<String>), Outcome>> {
    // With the UID, since the folder may have the snapshot of an earlier request of this name.
    let suffix = format!(
        "undo-{}",
        job::fingerprint(&request.uid().unwrap_or_default())
    );
    let (name, namespace) = (
        job::name(&request.name_any(), &suffix),
        Key::of(request).namespace,
    );
    let outcome = |phase, reason, cause: &str| {
        let remedy = "spec.skipBackup goes on without a way to undo it";
        Ok(Err(Outcome::new(
            phase,
            reason,
            format!("{cause}; {remedy}"),
        )))
    };
    let (destination, encryption) = match (&cluster.spec.backup, source.snapshot_folder.clone()) {
        (Some(_), _) => (None, None),
        (None, Some((folder, encryption))) => (Some(folder), encryption),
        (None, None) => {
            let cause =
                "The present state cannot be saved first, since the EtcdCluster has no spec.backup";
            return outcome(Failed, Reason::NoDestination, cause);
        }
    };
    status.start_snapshot = Some(name.clone());
    let waiting = format!("Waiting for EtcdSnapshot {name} to hold the present state");
    let waiting = Outcome::new(Pending, Reason::WaitingForBackup, waiting);
    let Some(taken) = context
        .api::<EtcdSnapshot>(&namespace)
        .get_opt(&name)
        .await?
    else {
        let spec = EtcdSnapshotSpec {
            cluster_ref: request.spec.cluster_ref.clone(),
            destination,
            encryption,
            ..EtcdSnapshotSpec::default()
        };
        let mut snapshot = EtcdSnapshot::new(&name, spec);
        snapshot.metadata.namespace = Some(namespace);
        snapshot.metadata.owner_references = Some(metadata::owned_by(request));
        return match object::create(context, &snapshot).await? {
            Ok(()) => Ok(Err(waiting)),
            Err(refusal) => outcome(Pending, Reason::ObjectRefused, &refusal.to_string()),
        };
    };
    let artifact = taken.status.as_ref().and_then(|it| it.artifact.clone());
    match (
        taken.phase(),
        artifact.and_then(|it| Some((it.revision?, it.cluster_id))),
    ) {
        (Some(Complete), Some(found)) => Ok(Ok(found)),
        (Some(Complete | Failed), _) => {
            let cause = taken.ready().map_or("", |it| &it.message);
            let cause = format!("EtcdSnapshot {name} did not save the present state: {cause}");
            outcome(Failed, Reason::SnapshotFailed, &cause)
        }
        _ => Ok(Err(waiting)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn the_log_counts_only_once_it_has_all_that_came_before_the_request() {
        let spec = json!({"clusterRef": {"name": "c"}, "select": {}, "asOfRevision": 7});
        let metadata = json!({"creationTimestamp": "2026-12-25T10:00:10Z"});
        let request = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        for (timeline, etcd, end, second, expected) in [
            ("a", 9, 8, 10, None),
            ("a", 9, 8, 11, Some(8)),
            ("a", 8, 8, 0, Some(8)),
            ("a", 6, 6, 0, None),
            ("b", 8, 8, 11, None),
        ] {
            let to = json!({"revision": end, "time": format!("2026-12-25T10:00:{second:02}Z")});
            let log = json!({"timeline": timeline, "etcdRevision": etcd, "window": {"from": to, "to": to}});
            assert_eq!(
                archived(&from_value(log).unwrap(), &request, "000a"),
                expected
            );
        }
    }
}
