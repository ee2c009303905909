//! The observation's part for restores, and the steps that only they take.

use crate::{
    agent_api::RestoreReport,
    api::{OnQuorumLoss, Reason, RestorePhase},
    controllers::cluster::plan::{Part, Permit},
    runtime::conditions::clipped,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The cluster's EtcdRestores, oldest first.
    pub requests: Vec<Request>,
    /// The nodes of members, where they are not alive.
    pub nodes: BTreeMap<String, NodeState>,
    /// The members on fenced nodes whose volume is known to fit no other node.
    pub local_volumes: BTreeSet<String>,
    /// The init container of the new first member, if that has a Pod.
    pub build: Option<Build>,
    /// By survivor, where it has a Job.
    pub reads: BTreeMap<String, Read>,
    /// The Job that sends the best survivor's database to the new first member.
    pub server: Option<Server>,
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
pub struct Request {
    pub uid: String,
    pub name: String,
    pub created: Timestamp,
    pub recover: bool,
    pub cluster_id: Option<u64>,
    pub force: bool,
    pub source: Source,
    /// What its status says.
    pub account: Option<Account>,
    /// A manager has seen it, even if `account` is absent because the spec has changed since.
    pub has_status: bool,
}

impl Request {
    pub fn phase(&self) -> RestorePhase {
        let account = self.account.as_ref();
        account.map_or(RestorePhase::Pending, |account| account.phase)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase(), RestorePhase::Pending | RestorePhase::Started)
    }
}

/// The backup that a request names.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Source {
    /// In the folder that the cluster backs up to.
    #[default]
    Own,
    Foreign,
    /// It names none, and the cluster has no folder.
    None,
    Awaited(String),
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub phase: RestorePhase,
    pub reason: Reason,
    pub message: String,
}

impl Account {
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
pub enum Build {
    /// It has not run, or not again, since then.
    Waiting(Timestamp),
    Running,
    /// It has failed more than once.
    Failed(String),
    Done(Timestamp, RestoreReport),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    /// It has not started, or it has failed. Neither says what is on the volume.
    Waiting(String),
    Running,
    /// The volume is blank, or its database damaged.
    NoData(String),
    Revision(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Server {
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

#[derive(Clone, Debug)]
#[allow(
    dead_code,
    reason = "a permit is never read: it proves that the gate was asked"
)]
pub enum Action {
    /// Writes an EtcdRestore's status.
    Report {
        uid: String,
        account: Account,
    },
    /// Creates an EtcdRestore that recovers this cluster ID.
    Request {
        name: String,
        cluster_id: u64,
    },
    /// Deletes an EtcdRestore that the operator made, to try again.
    Withdraw {
        uid: String,
    },
    /// Starts the Job that reads a survivor's volume.
    Read {
        member: String,
    },
    EndRead {
        member: String,
    },
    /// Starts the Job that sends a survivor's database.
    Serve {
        member: String,
    },
    EndServing,
    /// Creates the volume or the Pod of the new first member.
    Build(Part),
    /// Asks for a snapshot of the old cluster.
    Save,
    /// Deletes a Pod with little grace, but never by force: its going is the kubelet's word.
    Stop {
        member: String,
        permit: Permit,
    },
    /// Brings etcd's users back in line with the EtcdUsers.
    AlignUsers,
    /// Sets or removes the kept label.
    Keep {
        member: String,
        part: Part,
        label: Option<String>,
    },
}
