//! The EtcdSnapshots of a cluster's own folder, and what they add to `status.backup`.

use super::{mirror_of, plan};
use crate::{
    api::{
        Backup, BackupFailure, BackupStatus, EtcdCluster, EtcdSnapshot, Reason, SnapshotPhase,
        is_restored_request, names,
    },
    runtime::{backups, conditions},
};
use jiff::Timestamp;
use kube::ResourceExt;
use std::{cmp::Ordering, sync::Arc};

const KEEP_COMPLETE: usize = 5;
const KEEP_FAILED: usize = 3;

pub struct History<'a> {
    pub cluster: &'a EtcdCluster,
    pub backup: &'a Backup,
    /// Those of the present folder, oldest first.
    pub snapshots: Vec<&'a EtcdSnapshot>,
    /// Those that the operator asked for, also in earlier folders, oldest first.
    automatic: Vec<&'a EtcdSnapshot>,
}

/// What was known of another folder says nothing about this one.
pub fn carried_over(status: Option<BackupStatus>, backup: &Backup, now: Timestamp) -> BackupStatus {
    let folder = backup.destination.folder_id();
    let same = status.filter(|status| status.folder == folder);
    same.unwrap_or(BackupStatus {
        folder,
        since: Some(conditions::time(now)),
        ..BackupStatus::default()
    })
}

impl<'a> History<'a> {
    pub fn new(
        cluster: &'a EtcdCluster,
        backup: &'a Backup,
        status: &BackupStatus,
        all: &'a [Arc<EtcdSnapshot>],
    ) -> Self {
        let mut all = Vec::from_iter(all.iter().map(|snapshot| &**snapshot));
        all.retain(|it| it.metadata.deletion_timestamp.is_none() && !is_restored_request(*it));
        all.sort_by_key(|snapshot| moment(snapshot));
        let is_ours = |snapshot: &&EtcdSnapshot| {
            let created = snapshot.creation_timestamp();
            // An earlier cluster of this name, or an earlier folder, may have left some behind.
            match snapshot.destination() {
                Some(folder) => {
                    folder.folder_id() == status.folder && created >= cluster.creation_timestamp()
                }
                None => created >= status.since && backup.mirror.is_none(),
            }
        };
        let snapshots = all.iter().copied().filter(is_ours).collect();
        // Those of a mirror that has been removed fall to the first folder.
        let mirrors = || cluster.spec.backup.iter().flat_map(|it| &it.mirrors);
        all.retain(|snapshot| {
            let mirror = mirror_of(*snapshot).filter(|name| mirrors().any(|it| it.name == **name));
            backups::is_automatic(snapshot, cluster) && mirror == backup.mirror.as_ref()
        });
        Self {
            cluster,
            backup,
            snapshots,
            automatic: all,
        }
    }

    pub fn unfinished(&self) -> Option<&'a EtcdSnapshot> {
        let mut snapshots = self.snapshots.iter().copied();
        snapshots.find(|snapshot| snapshot.finished_at().is_none())
    }

    /// Adds the results that are newer than `status`, so a repeat or a deletion changes nothing.
    pub fn merge_into(&self, status: &mut BackupStatus) {
        for snapshot in &self.snapshots {
            let time = conditions::time(moment(snapshot));
            let failed = status.last_failure.as_ref().map(|failure| &failure.time);
            let is_newest = Some(&time) > failed;
            let artifact = snapshot.status.as_ref().and_then(|s| s.artifact.clone());
            // Under one cluster ID the revision says which is newer, whatever the clocks do.
            let revisions = (artifact.as_ref())
                .filter(|artifact| artifact.cluster_id == status.last_snapshot_cluster_id)
                .and_then(|artifact| artifact.revision.zip(status.last_snapshot_revision));
            let order = revisions.map_or(Ordering::Equal, |(this, known)| this.cmp(&known));
            let order = order.then(Some(&time).cmp(&status.last_snapshot_time.as_ref()));
            match snapshot.phase() {
                _ if order.is_le() => {}
                Some(SnapshotPhase::Complete) => {
                    if Some(&time) >= failed {
                        (status.failures, status.last_failure) = (0, None);
                    }
                    let present_id = self.cluster_id().map(str::to_owned);
                    status.last_snapshot_time = Some(time).max(status.last_snapshot_time.take());
                    status.last_snapshot_revision = artifact.as_ref().and_then(|a| a.revision);
                    status.last_snapshot_in_doubt = false;
                    status.last_snapshot_final = snapshot.spec.is_final;
                    status.last_snapshot_uri = artifact.as_ref().map(|a| a.uri.clone());
                    status.last_snapshot_size_bytes = artifact.as_ref().and_then(|a| a.size_bytes);
                    status.last_snapshot_cluster_id =
                        artifact.and_then(|a| a.cluster_id).or(present_id);
                }
                Some(SnapshotPhase::Failed) if is_newest => {
                    let cause = snapshot.ready().map_or("", |ready| &ready.message);
                    let message = format!("EtcdSnapshot {}: {cause}", snapshot.name_any());
                    status.failures += 1;
                    status.last_failure = Some(BackupFailure { time, message });
                }
                _ => {}
            }
        }
        status.last_snapshot_in_doubt |= self.is_inconsistent();
    }

    /// Whether a member is known or suspected to hold wrong data.
    pub fn is_inconsistent(&self) -> bool {
        let degraded = self.cluster.condition("Degraded");
        degraded.is_some_and(|it| {
            matches!(
                Reason::of(&it.reason),
                Reason::Inconsistent | Reason::Corrupt
            )
        })
    }

    pub fn cluster_id(&self) -> Option<&'a str> {
        self.cluster.status.as_ref()?.cluster_id.as_deref()
    }

    /// The operator's own EtcdSnapshots that can go: old ones, and any that is stuck on settings
    /// which the user has corrected since.
    pub fn surplus(&self) -> Vec<&'a EtcdSnapshot> {
        let retained = self.backup.retention.max_count;
        let retained = retained.map_or(KEEP_COMPLETE, |count| count.unsigned_abs() as usize);
        let newest_first = || self.automatic.iter().copied().rev();
        let beyond = |wanted, count| {
            let of_phase = newest_first().filter(move |snapshot| snapshot.phase() == Some(wanted));
            of_phase.skip(count)
        };
        let stuck = newest_first().filter(|snapshot| {
            snapshot.finished_at().is_none()
                && is_blocked(snapshot)
                && snapshot.spec != plan::spec(self.cluster, self.backup)
        });
        beyond(SnapshotPhase::Complete, retained.clamp(1, KEEP_COMPLETE))
            .chain(beyond(SnapshotPhase::Failed, KEEP_FAILED))
            .chain(stuck)
            .collect()
    }
}

pub fn is_blocked(snapshot: &EtcdSnapshot) -> bool {
    snapshot.ready().is_some_and(|ready| {
        !matches!(
            Reason::of(&ready.reason),
            Reason::JobCreated | Reason::JobRunning
        )
    })
}

/// When a snapshot was taken or failed, or else was asked for. Whatever its node's clock says, that
/// is not before it was due or asked for, nor after it finished.
pub fn moment(snapshot: &EtcdSnapshot) -> Timestamp {
    let artifact = snapshot.status.as_ref().and_then(|s| s.artifact.as_ref());
    let taken = artifact.and_then(|artifact| Some(artifact.time.as_ref()?.0));
    let created = snapshot.creation_timestamp().map(|time| time.0);
    let due = snapshot.annotations().get(names::DUE_ANNOTATION);
    let due = due.and_then(|time| time.parse().ok());
    let ended = taken.into_iter().chain(snapshot.finished_at()).min();
    ended.max(created).max(due).unwrap_or_default()
}
