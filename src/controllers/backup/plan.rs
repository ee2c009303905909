//! Which snapshot is due, as a pure function of the status and the time.
//!
//! Nothing records that a slot was served. A slot is served by any attempt made after it, so
//! any number of missed ones cause one snapshot. Names derive from the cause, so that two managers
//! would ask for the same one.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    history::{History, moment},
    mirror_label, name_prefix,
};
use crate::{
    api::{Backup, BackupStatus, EtcdCluster, EtcdSnapshot, EtcdSnapshotSpec, Reference, names},
    runtime::{backups, job, metadata, schedule::Schedule},
};

const FIRST_RETRY: SignedDuration = SignedDuration::from_mins(1);
const SLOWEST_RETRY: SignedDuration = SignedDuration::from_hours(1);
/// The log agent finds a new snapshot within this time.
const LOG_CATCHES_UP: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Schedule,
    /// The folder has nothing of this cluster ID: the cluster is new, or was rolled back.
    First,
    Upgrade,
    /// The log cannot go on without a snapshot.
    Gap,
    Retry,
    /// Writes go on after a final snapshot, which must not stay the folder's newest.
    Unfreeze,
    /// A corrupt member has left, and the newest snapshot may have come from it.
    Repair,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub cause: Cause,
    pub name: String,
    pub due: Timestamp,
}

impl Cause {
    fn as_str(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::First => "first",
            Self::Upgrade => "upgrade",
            Self::Gap => "gap",
            Self::Retry => "retry",
            Self::Unfreeze => "thaw",
            Self::Repair => "repair",
        }
    }
}

/// The snapshot that is due by `now`, whether or not it can start.
pub fn need(
    history: &History,
    status: &BackupStatus,
    schedule: Option<&Schedule>,
    log_needs_one: bool,
    now: Timestamp,
) -> Option<Need> {
    let (cluster, id) = (history.cluster, history.cluster_id()?);
    // Neither changes its data, and a later snapshot would hide a final one.
    if cluster.spec.replicas == 0 || backups::frozen_by(cluster).is_some() {
        return None;
    }
    let name = name_prefix(cluster, history.backup);
    // Each folder has its own offset, so that etcd seldom streams two snapshots at once.
    let uid =
        cluster.uid().unwrap_or_default() + history.backup.mirror.as_deref().unwrap_or_default();
    let taken = status.last_snapshot_time.as_ref().map(|time| time.0);
    let failed = status.last_failure.as_ref().map(|failure| failure.time.0);
    let attempted = taken.max(failed);
    let unscheduled = |cause: Cause, due| {
        let generation = cluster.metadata.generation.unwrap_or_default();
        let attempted = attempted.unwrap_or_default();
        let state = format!("{uid} {id} {generation} {attempted}");
        let name = format!("{name}-{}-{}", cause.as_str(), job::fingerprint(&state));
        Need { cause, name, due }
    };

    let scheduled = schedule.and_then(|schedule| {
        let due = schedule.next_after(attempted?)?;
        (due + schedule.jitter(due, &uid) <= now).then(|| Need {
            cause: Cause::Schedule,
            name: format!("{name}-{}", due.strftime("%Y%m%d-%H%M%S")),
            due,
        })
    });
    let since = status.since.as_ref().map_or(now, |time| time.0);
    let other = if let Some(failed) = failed {
        let doubled = FIRST_RETRY * (1 << (status.failures - 1).clamp(0, 10));
        let pause = match was_edited_since_last_request(history) {
            true => SignedDuration::from_secs(1),
            false => doubled.min(SLOWEST_RETRY),
        };
        Some(unscheduled(Cause::Retry, failed + pause))
    } else if status.last_snapshot_cluster_id.as_deref() != Some(id) {
        Some(unscheduled(Cause::First, taken.unwrap_or(since).min(now)))
    } else if holds_an_upgrade(history) {
        Some(unscheduled(Cause::Upgrade, now))
    } else if status.last_snapshot_final {
        Some(unscheduled(Cause::Unfreeze, now))
    } else if status.last_snapshot_in_doubt && !history.is_inconsistent() {
        Some(unscheduled(Cause::Repair, now))
    } else {
        let taken = taken.filter(|_| log_needs_one);
        taken.map(|taken| unscheduled(Cause::Gap, taken + gap_pause(history, now)))
    };
    scheduled.or(other.filter(|need| need.due <= now))
}

pub fn may_start(history: &History) -> bool {
    let cluster = history.cluster;
    history.unfinished().is_none() && cluster.is("Available") && !cluster.spec.suspend
}

fn was_edited_since_last_request(history: &History) -> bool {
    let mut newest_first = history.snapshots.iter().rev();
    let asked = newest_first.find_map(|s| s.annotations().get(names::GENERATION_ANNOTATION));
    asked.is_some_and(|generation| generation.parse().ok() != history.cluster.metadata.generation)
}

fn holds_an_upgrade(history: &History) -> bool {
    let cluster = history.cluster;
    let waits = cluster.condition("Ready").is_some_and(|ready| {
        ready.reason == backups::WAITING && ready.observed_generation == cluster.metadata.generation
    });
    waits && !(history.snapshots.iter()).any(|s| backups::serves_this_spec(s, cluster))
}

/// Grows while gaps recur, so that their snapshots do not push older ones out of the folder.
fn gap_pause(history: &History, now: Timestamp) -> SignedDuration {
    let recent = history.snapshots.iter().filter(|snapshot| {
        let cause = snapshot.annotations().get(names::CAUSE_ANNOTATION);
        cause.is_some_and(|cause| cause == Cause::Gap.as_str())
            && now.duration_since(moment(snapshot)) < SLOWEST_RETRY
    });
    LOG_CATCHES_UP * (1 << (2 * recent.count().min(3)))
}

/// Spelled out, so that the object says where its backup is after the cluster's spec has changed.
pub fn spec(cluster: &EtcdCluster, backup: &Backup) -> EtcdSnapshotSpec {
    EtcdSnapshotSpec {
        cluster_ref: Reference {
            name: cluster.name_any(),
        },
        destination: Some(backup.destination.clone()),
        compression: Some(backup.compression),
        encryption: backup.encryption.clone(),
        is_final: false,
        ttl_seconds_after_finished: None,
    }
}

pub fn snapshot(history: &History, need: &Need) -> EtcdSnapshot {
    let cluster = history.cluster;
    let generation = cluster.metadata.generation.unwrap_or_default();
    let mut metadata = metadata::for_object(cluster, &need.name, None, &[]);
    let added = [
        (names::CAUSE_ANNOTATION, need.cause.as_str().to_owned()),
        (names::DUE_ANNOTATION, format!("{:.0}", need.due)),
        (names::GENERATION_ANNOTATION, generation.to_string()),
    ];
    (metadata.labels.get_or_insert_default()).extend(mirror_label(history.backup));
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.extend(added.map(|(key, value)| (key.to_owned(), value)));
    EtcdSnapshot {
        metadata,
        spec: spec(cluster, history.backup),
        status: None,
    }
}
