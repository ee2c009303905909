//! What the rules of defragmentation, space and consistency read and record.

use super::{Relocation, Template, history};
use crate::{
    api::{DefragRule, EtcdDefragStatus, Version},
    etcd::{Finding, Freeze, MemberId},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt::Debug, time::Duration};

/// This feature's part of the observation.
#[derive(Clone, Debug, Default)]
pub struct MaintenanceFacts {
    /// The unfinished EtcdDefrag that is first in line.
    pub defrag_run: Option<DefragRun>,
    /// The newest finished one that the operator created.
    pub last_run: Option<FinishedRun>,
    pub policy: Option<DefragSchedule>,
    /// `None` is never.
    pub disconnect_above: Option<u64>,
    /// An EtcdSnapshot that may have a stream open.
    pub snapshot: Option<String>,
    /// What this process knows of the call that `current_member` announces.
    pub call: DefragCall,
    /// The members are being hashed, which a defragmentation would have to wait for, frozen.
    pub comparing: bool,
    /// Between two comparisons, and zero for none.
    pub check_interval: Duration,
    pub last_check: Option<LastCheck>,
    /// From a comparison of the present voters, made under the present alarms.
    pub finding: Option<Finding>,
    /// Writes are stopped on purpose, and compaction with them.
    pub frozen: bool,
    /// The final EtcdSnapshot for which they are to be stopped.
    pub frozen_by: Option<String>,
    /// What etcd says of that. `None` is not known.
    pub freeze: Option<Freeze>,
    /// The manager knows the operator's image.
    pub has_agents: bool,
    /// The members whose files a Pod reads or has read.
    pub checks: BTreeMap<String, FileCheck>,
    pub history: history::History,
}

#[derive(Clone, Debug)]
pub enum FileCheck {
    /// It has not ended, or has ended and found none.
    NoDamage,
    Damage(String),
    /// The Pod, made at this time, could not read the files.
    Failed(Timestamp),
}

#[derive(Clone, Debug)]
pub struct DefragRun {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub rule: DefragRule,
    pub status: EtcdDefragStatus,
}

#[derive(Clone, Copy, Debug)]
pub struct FinishedRun {
    pub created: Timestamp,
    pub finished: Timestamp,
    pub failed: bool,
}

#[derive(Clone, Debug)]
pub struct DefragSchedule {
    pub rule: DefragRule,
    pub window: Window,
}

/// When the policy may start a run.
#[derive(Clone, Debug)]
pub enum Window {
    Always,
    OpenSince(Timestamp),
    Closed,
    Invalid(String),
}

#[derive(Clone, Debug, Default)]
pub enum DefragCall {
    /// Another manager made it, or died before it could.
    #[default]
    Unknown,
    Running,
    /// With the database's new size.
    Done(u64),
    Failed(String),
}

/// This feature's part of the cluster state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MaintenanceState {
    #[serde(rename = "turn")]
    pub current_member: Option<DefragMember>,
    /// The members whose data is not to be trusted, until they are removed.
    pub corrupt: Vec<String>,
    /// Whom the CORRUPT alarms named when those members were found. etcd blames the followers
    /// when it is the leader that differs, so these go with the culprit whomever they name.
    pub answered: Vec<MemberId>,
    /// How the members' data falls into groups, if none of them is a majority.
    pub split: Option<String>,
    /// The revision to which a full database was last compacted.
    pub compacted: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction: Option<history::Compaction>,
    #[serde(skip_serializing_if = "super::placement::Relocation::is_empty")]
    pub relocation: Relocation,
    /// The members that start without etcd's initial corruption check, until they are compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    #[serde(skip_serializing_if = "V2Requests::is_unknown")]
    pub v2_requests: V2Requests,
    /// What the members run ahead of an upgrade, to be rid of those requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raft_snapshot_template: Option<Template>,
    /// Kept while a member is to get a lower `snapshot-count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub membership_since: Option<MembershipSince>,
}

impl MaintenanceState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// No membership change comes after this raft index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MembershipSince {
    /// Each member, and whether it is a learner.
    pub members: Vec<(MemberId, bool)>,
    pub index: u64,
}

/// Whether the raft log holds v2 requests that the minor version after `series` cannot replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum V2Requests {
    #[default]
    Unknown,
    /// None comes after this index.
    UpTo { series: Version, index: u64 },
    /// No member would replay one, or send one to another.
    Gone { series: Version },
}

impl V2Requests {
    fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }
}

/// The member that a defrag run is working on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DefragMember {
    /// The EtcdDefrag's UID.
    #[serde(rename = "sweep")]
    pub defrag_run: String,
    pub member: String,
    pub stage: DefragStage,
    pub since: Timestamp,
    pub size_before: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DefragStage {
    /// It is restarting outside the client Service, to be rid of its clients.
    Restarting,
    Restarted,
    /// It may have been told to defragment.
    Called,
}

impl DefragMember {
    pub fn tag(&self) -> String {
        format!("{} {}", self.member, self.since)
    }
}

/// The latest comparison that this process has begun.
#[derive(Clone, Debug)]
pub struct LastCheck {
    pub tag: String,
    pub started: Timestamp,
    pub failed: bool,
}
