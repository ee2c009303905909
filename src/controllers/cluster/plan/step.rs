use super::{gate::Permit, wait::Wait};
use crate::{
    api::{DefragRule, EtcdDefragStatus, Reason},
    controllers::cluster::model::{AuthChange, ClusterState, DefragMember, RestoreProgress},
    etcd::{Alarm, MemberId},
};
use std::{fmt::Debug, time::Duration};

/// A permit rests on the members' answers, and another member may have failed since. The time
/// includes the wait for one that hangs.
const PERMIT_LASTS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Next {
    /// Steps to take in order. The manager may die after any of them. Bookkeeping has no note.
    Do(Vec<Step>, Option<Event>),
    Wait(Wait),
    /// The cluster is as the spec asks.
    Settled,
}

/// What is being done, for the Progressing condition, an Event and the log.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Debug)]
#[allow(
    dead_code,
    reason = "a permit is never read: it proves that the gate was asked"
)]
pub enum Step {
    /// Replaces the cluster state, if it is still as observed.
    Record(Box<ClusterState>),
    MarkInitialized,
    /// Starts the Job that looks into the backup folder.
    InspectFolder,
    Maintenance(MaintenanceAction),
    Create {
        member: String,
        part: Part,
    },
    /// Deletes an object, if it is still the one observed.
    Delete {
        member: String,
        part: Part,
        permit: Permit,
    },
    /// Stops a Pod through its disruption budget.
    Evict {
        member: String,
        permit: Permit,
    },
    /// Has the kubelet look again at a container that is no longer held.
    Touch {
        member: String,
    },
    Label {
        member: String,
        voter: bool,
        serving: bool,
    },
    Budget {
        min_available: usize,
    },
    GrowVolume {
        member: String,
        bytes: u64,
    },
    AddLearner {
        peer_url: String,
    },
    Promote {
        id: MemberId,
        permit: Permit,
    },
    Remove {
        id: MemberId,
        permit: Permit,
    },
    UpdatePeerUrl {
        id: MemberId,
        url: String,
    },
    Auth(AuthChange),
    MoveLeader {
        to: MemberId,
    },
    Restore(RestoreAction),
}

/// The Kubernetes objects of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Volume,
    Pod,
    Object,
}

impl Next {
    pub fn quietly(steps: Vec<Step>) -> Option<Self> {
        (!steps.is_empty()).then_some(Self::Do(steps, None))
    }

    pub fn with_event(steps: Vec<Step>, reason: Reason, message: String) -> Option<Self> {
        Some(Self::Do(steps, Some(Event { reason, message })))
    }
}

impl Step {
    /// Whether it is too late to take it, so long after the members were asked.
    pub fn has_lapsed(&self, age: Duration) -> bool {
        let disrupts = matches!(
            self,
            Self::Delete {
                part: Part::Pod,
                ..
            } | Self::Evict { .. }
                | Self::Promote { .. }
                | Self::Remove { .. }
                | Self::Maintenance(MaintenanceAction::Defragment { .. })
                | Self::Restore(RestoreAction::Stop { .. })
        );
        disrupts && age > PERMIT_LASTS
    }
}

impl From<ClusterState> for Step {
    fn from(state: ClusterState) -> Self {
        Self::Record(Box::new(state))
    }
}

#[derive(Clone, Debug)]
#[allow(
    dead_code,
    reason = "a permit is never read: it proves that the gate was asked"
)]
pub enum RestoreAction {
    /// Writes an EtcdRestore's status.
    Report {
        uid: String,
        progress: RestoreProgress,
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
    /// Sets or removes the retained label.
    Keep {
        member: String,
        part: Part,
        label: Option<String>,
    },
}

#[derive(Clone, Debug)]
#[allow(
    dead_code,
    reason = "a permit is never read: it proves that the gate was asked"
)]
pub enum MaintenanceAction {
    /// Creates an EtcdDefrag.
    Request {
        name: String,
        rule: DefragRule,
    },
    /// Writes the defrag run's status, if it is still as observed.
    Report(Box<EtcdDefragStatus>),
    /// Starts the call, and does not wait for it.
    Defragment {
        current_member: DefragMember,
        permit: Permit,
    },
    Compact {
        revision: i64,
    },
    Disarm(Alarm),
    /// Adds raft entries that change nothing.
    AppendEntries {
        count: u64,
    },
    /// Creates the Pod that reads a member's files.
    CheckFiles {
        member: String,
    },
    EndCheck {
        member: String,
    },
    RetainVolume {
        member: String,
    },
}
