//! What the backup controller has to say about each cluster.
//!
//! The cluster controller is the only writer of a cluster's status, and copies these reports into
//! it. Without a report, as just after a failover, it leaves those parts as they are.

pub mod ancestry;
pub mod standing;
pub mod stored;

use super::{
    Context, Key,
    by_key::ByKey,
    conditions::{self, Condition},
};
use crate::api::{
    BackupStatus, EtcdCluster, EtcdClusterStatus, EtcdSnapshot, MIRROR_HEALTHY, MirrorStatus,
    Reason, RolloutPhase, SnapshotPhase, Version, names,
};
use jiff::Timestamp;
use kube::ResourceExt;

pub const HEALTHY: &str = "BackupHealthy";
pub const FROZEN: &str = "Frozen";
/// The reason of Ready while a version change waits for its snapshot.
pub const WAITING: Reason = Reason::WaitingForBackup;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub uid: Option<String>,
    pub generation: Option<i64>,
    /// The first folder, and then each mirror.
    pub folders: Vec<FolderReport>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FolderReport {
    pub mirror: Option<String>,
    pub status: BackupStatus,
    pub condition_type: String,
    pub healthy: Condition,
    /// Since when the log agent has been failing.
    pub log_failing_since: Option<Timestamp>,
    /// The revision up to which the log is in the store. Only while a demotion waits for that.
    pub archived: Option<i64>,
}

pub type Reports = ByKey<Report>;

impl Reports {
    pub fn get(&self, cluster: &EtcdCluster) -> Option<Report> {
        let report = self.lock().get(&Key::of(cluster)).cloned();
        report.filter(|report| report.uid == cluster.metadata.uid)
    }

    /// `status` with the cluster's report in it.
    pub fn applied(
        &self,
        cluster: &EtcdCluster,
        mut status: EtcdClusterStatus,
    ) -> EtcdClusterStatus {
        let Some(report) = self.get(cluster) else {
            return status;
        };
        let (all, now) = (&mut status.conditions, Timestamp::now());
        all.retain(|it| {
            let is_ours = it.type_ == HEALTHY || it.type_.starts_with(MIRROR_HEALTHY);
            !is_ours
                || report
                    .folders
                    .iter()
                    .any(|folder| folder.condition_type == it.type_)
        });
        (status.backup, status.mirrors) = (None, Vec::new());
        for folder in report.folders {
            conditions::set(
                all,
                &folder.condition_type,
                folder.healthy,
                report.generation,
                now,
            );
            let backup = folder.status;
            match folder.mirror {
                Some(name) => status.mirrors.push(MirrorStatus { name, backup }),
                None => status.backup = Some(backup),
            }
        }
        status
    }
}

/// Whether the operator asked for this snapshot on behalf of this very cluster.
pub fn is_automatic(snapshot: &EtcdSnapshot, cluster: &EtcdCluster) -> bool {
    let mut owners = snapshot.owner_references().iter();
    snapshot.annotations().contains_key(names::CAUSE_ANNOTATION)
        && owners.any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
}

/// Whether a snapshot has been taken since the spec last changed, and its rollout began.
pub fn serves_this_spec(snapshot: &EtcdSnapshot, cluster: &EtcdCluster) -> bool {
    let generation = snapshot.annotations().get(names::GENERATION_ANNOTATION);
    let due = snapshot.annotations().get(names::DUE_ANNOTATION);
    let due = due.and_then(|text| text.parse::<Timestamp>().ok());
    let is_recent = cluster.rollout().is_none_or(|it| match it.phase {
        RolloutPhase::Waiting => false,
        RolloutPhase::Done => true,
        _ => due >= it.started_at.as_ref().map(|time| time.0),
    });
    is_automatic(snapshot, cluster)
        && is_recent
        && snapshot.status.as_ref().and_then(|status| status.phase) == Some(SnapshotPhase::Complete)
        && generation.and_then(|text| text.parse().ok()) == cluster.metadata.generation
}

/// Whether a change of version, if the spec asks for one, has yet to get its snapshot.
pub fn comes_first(context: &Context, cluster: &EtcdCluster, version: Version) -> bool {
    let waived = cluster.annotations().get(names::SKIP_BACKUP_ANNOTATION);
    let waived = waived.and_then(|version| version.trim().trim_start_matches('v').parse().ok());
    // A frozen cluster has its final snapshot, and a later one would hide that.
    cluster.spec.backup.is_some()
        && waived != Some(version)
        && frozen_by(cluster).is_none()
        && !(context.snapshots.of(&Key::of(cluster)).iter())
            .any(|snapshot| serves_this_spec(snapshot, cluster))
}

/// The value of [`names::FROZEN_ANNOTATION`]. With the UID in it, a copy of the manifest is free.
pub fn freeze_mark(snapshot: &str, cluster: &EtcdCluster) -> String {
    format!("{snapshot}@{}", cluster.uid().unwrap_or_default())
}

/// The final snapshot for which the cluster is to take no writes.
pub fn frozen_by(cluster: &EtcdCluster) -> Option<&str> {
    let mark = cluster.annotations().get(names::FROZEN_ANNOTATION)?;
    let (snapshot, uid) = mark.split_once('@')?;
    (Some(uid) == cluster.metadata.uid.as_deref()).then_some(snapshot)
}
