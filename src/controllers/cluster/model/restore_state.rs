//! The cluster state's part for restores. One write to it switches timelines.

use super::{ClusterState, MemberState, RestoreProgress, member_in};
use crate::{
    agent_api::{Ancestry, RestoreReport, RestoreSource},
    api::{Reason, parse_cluster_id},
    runtime::job,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The value of the retained label on the Pod and volume of a first member that may not start yet.
pub const BUILDING: &str = "building";
/// Its value on a volume of another timeline that no EtcdRestore retains. A person deletes it.
pub const UNCLAIMED: &str = "superseded";
/// On the volume of a member that was removed as corrupt.
pub const CORRUPT: &str = "corrupt";
const SUPERSEDED: &str = "restore-";
/// Ends the ConfigMap key without which a first member's init container cannot run.
pub const RESTORE_KEY_SUFFIX: &str = ".restore";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RestoreState {
    pub current: Option<Restoration>,
    /// Kept only where the operator may recover by itself.
    pub quorum_lost_since: Option<Timestamp>,
    /// The revision that this timeline began at, for when no member can tell its own.
    pub first_revision: i64,
    /// The names of the latest restores that were carried out.
    pub done: Vec<String>,
    /// The restored data may hold users that were revoked since its backup.
    pub stale_users: bool,
    /// Where the data came from, which decides whose backups are this cluster's.
    #[serde(skip_serializing_if = "Ancestry::is_empty")]
    pub ancestry: Ancestry,
    /// By UID, the results that could not be written to their EtcdRestores yet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unreported: BTreeMap<String, RestoreProgress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restoration {
    /// Of the EtcdRestore, as is `name`.
    pub uid: String,
    pub name: String,
    pub recover: bool,
    pub phase: Phase,
    /// When the phase began.
    pub since: Timestamp,
    /// The new first member. It takes its place among the members when the timeline switches.
    #[serde(rename = "seat")]
    pub member: MemberState,
    pub token: String,
    pub timeline: u32,
    pub replaced_id: Option<u64>,
    /// The highest revision that the old cluster was seen to have.
    pub floor: i64,
    /// The highest revision that a sound survivor was seen to have, which a recovery must reach.
    pub expected: i64,
    /// The source is the folder that the cluster backs up to.
    pub inherits_lineage: bool,
    /// Old members whose Pods go, and are not made again.
    pub stopped: Vec<String>,
    /// Stopped members whose volumes are sources: all that may be, and after reading the best.
    pub survivors: Vec<String>,
    pub warnings: Vec<String>,
    /// From `Stopping` on.
    pub report: Option<RestoreReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Jobs find out which revision each stopped survivor has.
    Reading,
    /// The first member's init container builds its data, while the old members carry on.
    Building,
    /// The old members stop. From here on, deleting the EtcdRestore cancels nothing.
    Stopping,
    /// The timeline has switched.
    Starting,
    /// It is cancelled, and the old members return.
    Abandoned { reason: Reason, message: String },
}

impl RestoreState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the cluster is between two timelines, and so serves nobody.
    pub fn switching(&self) -> Option<&Restoration> {
        let current = self.current.as_ref();
        current.filter(|restore| matches!(restore.phase, Phase::Stopping | Phase::Starting))
    }

    pub fn has_stopped(&self, member: &str) -> bool {
        let stopped = |restore: &Restoration| restore.stopped.iter().any(|name| name == member);
        self.current.as_ref().is_some_and(stopped)
    }

    /// Whether nothing that this member says matters any more.
    pub fn has_given_up(&self, member: &str) -> bool {
        self.switching().is_some() && self.has_stopped(member)
    }

    /// Whether the restore manages this member's objects, so that they do not count as a member's.
    pub fn accounts_for(&self, member: &str) -> bool {
        let first = |restore: &Restoration| restore.member.name == member;
        self.has_stopped(member) || self.current.as_ref().is_some_and(first)
    }

    /// The key that lets the init container run. Once it is gone, no restart of the Pod can
    /// replay the restore.
    pub fn restore_key(&self) -> Option<String> {
        let restore = self.current.as_ref()?;
        (restore.phase == Phase::Building)
            .then(|| format!("{}{RESTORE_KEY_SUFFIX}", restore.member.name))
    }
}

impl Restoration {
    /// The value of the retained label on the volumes that this restore supersedes.
    pub fn retained_by(&self) -> String {
        format!("{SUPERSEDED}{}", self.uid)
    }

    pub fn new_id(&self) -> Option<u64> {
        parse_cluster_id(self.report.as_ref()?.cluster_id.as_ref()?)
    }

    /// Where the data came from, for people.
    pub fn origin(&self, report: &RestoreReport) -> String {
        match report.source {
            RestoreSource::Backup => report.uri.clone(),
            RestoreSource::Member => {
                let member = member_in(&report.uri).unwrap_or(&report.uri);
                format!("the running member {member}")
            }
            RestoreSource::DataDir => format!("the volume of {}", self.survivors.join(", ")),
        }
    }

    /// `old` with nobody in it but the first member of the new timeline.
    pub fn successor(&self, old: &ClusterState) -> ClusterState {
        ClusterState {
            token: self.token.clone(),
            timeline: self.timeline,
            initialized: true,
            failed_joins: 0,
            draining: None,
            maintenance: Default::default(),
            members: vec![self.member.clone()],
            ..old.clone()
        }
    }
}

/// The UID of the EtcdRestore that a retained label names.
pub fn retained_for(label: &str) -> Option<&str> {
    label.strip_prefix(SUPERSEDED)
}

/// The first member's name is never used twice, and neither are these.
pub fn reader_name(restore: &Restoration, member: &str) -> String {
    job::name(member, &format!("read-for-{}", ordinal(restore)))
}

/// Also the name of the Secret with its key.
pub fn server_name(restore: &Restoration) -> String {
    let uid = restore.uid.get(..8).unwrap_or(&restore.uid);
    job::name(&restore.member.name, &format!("source-{uid}"))
}

pub fn snapshot_name(restore: &Restoration) -> String {
    let uid = restore.uid.get(..8).unwrap_or(&restore.uid);
    job::name(&restore.name, &format!("before-{uid}"))
}

fn ordinal(restore: &Restoration) -> &str {
    restore.member.name.rsplit('-').next().unwrap_or_default()
}
