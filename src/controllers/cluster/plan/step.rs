use super::{gate::Permit, wait::Wait};
use crate::{
    api::Reason,
    controllers::cluster::{maintenance, restore, state::ClusterState},
    etcd::MemberId,
};
use std::time::Duration;

/// A permit rests on the members' answers, and another member may have failed since. The time
/// includes the wait for one that hangs.
const PERMIT_LASTS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Plan {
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
    /// Replaces the roster, if it is still as observed.
    Record(Box<ClusterState>),
    MarkInitialized,
    /// Starts the Job that looks into the backup folder.
    InspectFolder,
    Maintenance(maintenance::Action),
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
    Auth(crate::controllers::cluster::security::Action),
    MoveLeader {
        to: MemberId,
    },
    Restore(restore::Action),
}

/// The Kubernetes objects of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Volume,
    Pod,
    Object,
}

impl Plan {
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
                | Self::Maintenance(maintenance::Action::Defragment { .. })
                | Self::Restore(restore::Action::Stop { .. })
        );
        disrupts && age > PERMIT_LASTS
    }
}

impl From<ClusterState> for Step {
    fn from(state: ClusterState) -> Self {
        Self::Record(Box::new(state))
    }
}
