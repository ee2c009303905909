//! The observation's part for restores.

use crate::{
    agent_api::RestoreReport,
    api::{OnQuorumLoss, Reason, RestorePhase},
    runtime::conditions::clipped,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    net::SocketAddr,
    time::Duration,
};

#[derive(Clone, Debug, Default)]
pub struct RestoreFacts {
    /// The cluster's EtcdRestores, oldest first.
    pub requests: Vec<RestoreRequest>,
    /// The nodes of members, where they are not alive.
    pub nodes: BTreeMap<String, NodeState>,
    /// The members on fenced nodes whose volume is known to fit no other node.
    pub local_volumes: BTreeSet<String>,
    /// The init container of the new first member, if that has a Pod.
    pub build: Option<BuildState>,
    /// By survivor, where it has a Job.
    pub reads: BTreeMap<String, SurvivorRead>,
    /// The Job that sends the best survivor's database to the new first member.
    pub server: Option<SurvivorServer>,
    /// The snapshot of the old cluster's last state, if it has been asked for.
    pub last_snapshot: Option<LastSnapshot>,
    pub backups: Backups,
    /// The last moment at which nothing showed the log to be behind.
    pub log_current_until: Option<Timestamp>,
    /// The time limit that the spec gives to agents, or zero.
    pub agent_timeout: Duration,
    /// No certificate makes an agent root, so it must log in.
    pub needs_login: bool,
    /// The scheduler may refuse a node because it has a member.
    pub one_per_node: bool,
    pub on_quorum_loss: Option<OnQuorumLoss>,
    pub quorum_loss_after: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct RestoreRequest {
    pub uid: String,
    pub name: String,
    pub created: Timestamp,
    pub recover: bool,
    pub cluster_id: Option<u64>,
    pub force: bool,
    pub source: BackupSource,
    /// What its status says.
    pub progress: Option<RestoreProgress>,
    /// A manager has seen it, even if `progress` is absent because the spec has changed since.
    pub has_status: bool,
    /// A backup tool has brought it back with its namespace.
    pub restored: bool,
}

impl RestoreRequest {
    pub fn phase(&self) -> RestorePhase {
        let progress = self.progress.as_ref();
        progress.map_or(RestorePhase::Pending, |progress| progress.phase)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase(), RestorePhase::Pending | RestorePhase::Started)
    }
}

/// The backup that a request names.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum BackupSource {
    /// In the folder that the cluster backs up to.
    #[default]
    Own,
    Foreign,
    /// It names none, and the cluster has no folder.
    None,
    Awaited(String),
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct RestoreProgress {
    pub phase: RestorePhase,
    pub reason: Reason,
    pub message: String,
}

impl RestoreProgress {
    pub fn new(phase: RestorePhase, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            phase,
            reason,
            // As the condition will hold it, or it would never compare equal.
            message: clipped(message.into(), 2048),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeState {
    /// Its kubelet reports, or the manager may not read nodes.
    #[default]
    Alive,
    /// Its kubelet does not report, so whatever ran there may run still.
    Unreachable,
    /// A person has said that it is off: the Node is deleted, or tainted out of service.
    Fenced,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BuildState {
    /// It has not run, or not again, since then.
    Waiting(Timestamp),
    Running,
    /// It has failed more than once.
    Failed(String),
    Done(Timestamp, RestoreReport),
}

#[derive(Clone, Debug, PartialEq)]
pub enum SurvivorRead {
    /// It has not started, or it has failed. Neither says what is on the volume.
    Waiting(String),
    Running,
    /// The volume is blank, or its database damaged.
    NoData(String),
    Revision(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum SurvivorServer {
    Waiting(String),
    Listening(SocketAddr),
}

/// The times are those at which it was asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum LastSnapshot {
    Running(Timestamp),
    Failed(String),
    Complete(Timestamp),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backups {
    #[default]
    None,
    Snapshots,
    Continuous {
        healthy: bool,
    },
}
