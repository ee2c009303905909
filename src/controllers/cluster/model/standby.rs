//! The observation's part for a standby, and for a primary that becomes one.

use super::{
    ClusterState, DEMOTED, Following, MemberState, ObjectRef, Observation, Role, STANDBY, Stage,
    StandbyState, View,
};
use crate::{
    agent_api::{
        AuthRevision, ClusterId, DemotionToken, Parent, Promotion, StandbyData, StandbyReport,
    },
    etcd::KvHash,
};
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Debug, Default)]
pub struct StandbyFacts {
    /// `None` without `spec.standby`.
    pub asked: Option<Asked>,
    /// Why `spec.standby` cannot work.
    pub refusal: Option<String>,
    /// An annotation keeps a demotion from stopping writes.
    pub is_held: bool,
    pub allowed_lag: SignedDuration,
    /// These three are from the status.
    pub published_token: Option<DemotionToken>,
    pub published_time: Option<Timestamp>,
    pub restored_from: Option<ClusterId>,
    pub agents: Vec<StandbyAgent>,
    /// What the agent on the present volume says, or why it says nothing.
    pub report: Option<Result<StandbyReport, String>>,
    /// The rest is measured only for a demotion, and each is `None` if it is not known.
    pub auth: Option<AuthRevision>,
    pub snapshots: Option<Snapshots>,
    /// These two were read under the freeze.
    pub last_revision: Option<i64>,
    pub hash: Option<KvHash>,
    /// The revision that the logs of all folders have reached.
    pub archived: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Asked {
    Follow,
    /// Or why the text is no token.
    Switchover(Result<DemotionToken, String>),
    Failover {
        is_confirmed: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct StandbyAgent {
    pub reference: ObjectRef,
    pub terminating: bool,
    /// It has ended, or has other settings or keys than a new one would.
    pub outdated: bool,
    pub promotion: Option<Promotion>,
    pub node: String,
}

/// Those of a demotion, one for each folder.
#[derive(Clone, Debug, PartialEq)]
pub enum Snapshots {
    Missing,
    Running(String),
    Failed(String),
    Complete,
}

pub fn agent_name(member: &str) -> String {
    format!("{member}-standby")
}

impl StandbyFacts {
    pub fn reported(&self) -> Option<&StandbyReport> {
        self.report.as_ref()?.as_ref().ok()
    }

    pub fn data(&self) -> Option<&StandbyData> {
        self.reported()?.data.as_ref()
    }

    /// Every write from before this is on the standby's volume.
    pub fn complete_until(&self) -> Option<Timestamp> {
        match self.reported() {
            Some(report) => report.data.as_ref().map(|data| data.time),
            None => self.published_time,
        }
    }
}

impl Observation {
    pub fn wants_freeze(&self) -> bool {
        self.maintenance.frozen_by.is_some()
            || self.state.as_ref().is_some_and(|it| it.standby.freezes())
    }

    pub fn following(&self) -> Option<&Following> {
        self.state.as_ref()?.standby.following()
    }

    /// The member whose volume a standby has been keeping current.
    pub fn standby_volume(&self) -> Option<&String> {
        let mut members = self.members.iter();
        let found = members.find(|(_, facts)| {
            (facts.volume.as_ref())
                .is_some_and(|it| !it.terminating && it.retained.as_deref() == Some(STANDBY))
        });
        found.map(|(name, _)| name)
    }

    pub fn standby_lag(&self) -> Option<SignedDuration> {
        let since = self
            .standby
            .complete_until()
            .unwrap_or(self.following()?.since);
        Some(self.now.duration_since(since).max(SignedDuration::ZERO))
    }

    pub fn is_standby_behind(&self) -> bool {
        self.following().is_some() && self.standby_lag() > Some(self.standby.allowed_lag)
    }

    /// For a cluster state that is rebuilt, and so must assume the most of its past.
    pub fn rebuilt_standby(&self, is_standby: bool) -> StandbyState {
        let demoted = super::Demoted {
            token: self.standby.published_token,
            at: self.now,
            members: Vec::new(),
        };
        let has_served = self.marked_initialized || self.recorded_id.is_some();
        let following = Following {
            since: self.now,
            demoted: has_served.then_some(demoted),
            ..Following::default()
        };
        let source = self
            .standby
            .restored_from
            .filter(|_| is_standby || self.standby.asked.is_some());
        StandbyState {
            role: if is_standby {
                Role::Standby(following)
            } else {
                Role::Primary
            },
            used_tokens: Vec::from_iter(source),
            was_forced: source.is_some(),
        }
    }
}

impl View<'_> {
    pub fn with_role(&self, role: Role) -> ClusterState {
        let mut state = self.state.clone();
        state.standby.role = role;
        state
    }

    /// The standby's volume as the member that it will be.
    pub fn future_member(&self, name: &str) -> MemberState {
        MemberState::new(name.into(), Stage::Planned, self.wanted.clone(), self.now)
    }

    /// The former members whose volumes would resume if the cluster state were lost.
    pub fn unretained(&self, following: &Following) -> Vec<String> {
        let members = following.demoted.iter().flat_map(|it| &it.members);
        let resumes = |name: &&String| self.volume_of(name).is_some_and(|it| it.retained.is_none());
        members.filter(resumes).cloned().collect()
    }

    /// Published only once nothing can start the old members again.
    pub fn demotion_token(&self) -> Option<DemotionToken> {
        let following = self.state.standby.following()?;
        let is_final =
            self.unretained(following).is_empty() || super::Check::RetainedBeforeToken.is_off();
        following.demoted.as_ref()?.token.filter(|_| is_final)
    }

    pub fn is_demoted_volume(&self, member: &str) -> bool {
        (self.volume_of(member))
            .is_some_and(|it| !it.terminating && it.retained.as_deref() == Some(DEMOTED))
    }

    /// Where the other site has gone on from. After a failover, that may be a timeline which this
    /// cluster had replaced before it was demoted.
    pub fn succession(&self, demoted: &super::Demoted) -> Option<Parent> {
        let (data, ancestry) = (
            self.observation.standby.data()?,
            &self.state.restores.ancestry,
        );
        let is_ancestor = self.state.standby.used_tokens.contains(&data.timeline)
            || ancestry
                .parent
                .is_some_and(|it| it.timeline == data.timeline);
        let serves = !is_ancestor && data.time > demoted.at;
        data.parent.filter(|parent| {
            self.succeeded_at().is_some()
                || (serves && ancestry.predecessors.contains(&parent.timeline))
        })
    }

    /// The revision of this cluster from which the other site has gone on, once that is seen.
    pub fn succeeded_at(&self) -> Option<i64> {
        let parent = self.observation.standby.data()?.parent?;
        (Some(parent.timeline.0) == self.cluster_id()).then_some(parent.revision)
    }
}
