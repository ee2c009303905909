//! A permit, and the actions that need one.

use crate::{
    controllers::cluster::model::{ClusterState, DefragMember, ObjectRef, Part, View},
    etcd::{Alarm, MemberId},
    runtime::refusals::Write,
};
use jiff::Timestamp;
use std::{
    fmt::{self, Debug},
    time::Duration,
};

/// Permission for one action on one target. It cannot be copied, and taking the action uses it up.
pub struct Permit<A> {
    action: A,
    valid_until: Timestamp,
}

impl<A> Permit<A> {
    pub(super) fn new(view: &View, lasts: Duration, action: A) -> Self {
        Self {
            action,
            valid_until: view.now + lasts,
        }
    }

    pub fn action(&self) -> &A {
        &self.action
    }

    /// Whether the observation that it rests on is recent enough.
    pub fn is_valid(&self, now: Timestamp) -> bool {
        now <= self.valid_until
    }

    pub fn redeem(self, now: Timestamp) -> Option<A> {
        self.is_valid(now).then_some(self.action)
    }
}

impl<A: fmt::Debug> fmt::Debug for Permit<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.action.fmt(f)
    }
}

/// Stops a member's Pod. Its data stays.
#[derive(Debug)]
pub struct Stop {
    pub pod: ObjectRef,
}

/// Deletes an object of something that is no member.
#[derive(Debug)]
pub struct Destroy {
    pub member: String,
    pub part: Part,
    pub object: ObjectRef,
}

#[derive(Debug)]
pub struct Remove(pub MemberId);

#[derive(Debug)]
pub struct Promote(pub MemberId);

#[derive(Debug)]
pub struct Transfer(pub MemberId);

#[derive(Debug)]
pub struct Defragment(pub DefragMember);

/// Lowers the cluster version to this minor version.
#[derive(Debug)]
pub struct Downgrade(pub crate::api::Version);

#[derive(Debug)]
pub struct Compact(pub i64);

#[derive(Debug)]
pub struct Disarm(pub Alarm);

/// Stops all writes. If `renew` is set, the alarm is there and has lost its effect.
#[derive(Debug)]
pub struct StopWrites {
    pub renew: bool,
}

/// The cluster state in which a member's objects may be destroyed.
#[derive(Debug)]
pub struct Retire(pub Box<ClusterState>);

/// The cluster state of a new timeline.
#[derive(Debug)]
pub struct Switch(pub Box<ClusterState>);

/// A disruption that its member is drained for.
pub trait Disruption {
    fn write(&self) -> Write;
}

impl Disruption for Stop {
    fn write(&self) -> Write {
        Write::new("stop", Part::Pod.of(&self.pod.name))
    }
}

impl Disruption for Remove {
    fn write(&self) -> Write {
        Write::new("remove the member", self.0)
    }
}

impl Disruption for Defragment {
    fn write(&self) -> Write {
        Write::new("defragment", &self.0.member)
    }
}
