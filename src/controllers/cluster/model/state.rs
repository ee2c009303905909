//! The operator's intent for one cluster: who is meant to be a member, and how far each has come.
//!
//! It is one value in one ConfigMap, replaced whole under its resourceVersion, and written before
//! the effects that it calls for. etcd remains the truth about membership. A lost cluster state is
//! rebuilt from the volumes, Pods and EtcdMembers.

use super::{MaintenanceState, RestoreState, Template};
use crate::{
    api::{AssignedIds, Version},
    etcd::MemberId,
};
use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt::Debug;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterState {
    pub format: u32,
    pub token: String,
    /// What backups of this data descend from.
    pub lineage: String,
    /// Counts the restores in place. Volumes and the client Service carry it.
    pub timeline: u32,
    /// The cluster has had a quorum once. From then on no member starts as an initial member.
    #[serde(rename = "born")]
    pub initialized: bool,
    pub cluster_id: Option<u64>,
    /// Whether an unset quota follows the volume's size. A cluster that another operator formed
    /// keeps etcd's default, which its data may already depend on.
    pub default_quota: bool,
    /// What its Pods run under, if not the operator's usual user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assigned_ids: Option<AssignedIds>,
    /// No member's name is used twice.
    pub next_ordinal: u32,
    /// The size that the cluster has reached. Losing voters does not lower it, so that the
    /// disruption budget does not refill as they go.
    pub size: usize,
    /// New members that failed since one last succeeded. Each lengthens the next one's timeout.
    pub failed_joins: u32,
    #[serde(rename = "aside")]
    pub draining: Option<Draining>,
    /// When a voter was last restarted so that it dials its peers again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redialled: Option<Timestamp>,
    #[serde(
        default,
        skip_serializing_if = "super::maintenance::MaintenanceState::is_empty"
    )]
    #[serde(rename = "care")]
    pub maintenance: MaintenanceState,
    #[serde(rename = "seats")]
    pub members: Vec<MemberState>,
    #[serde(default, skip_serializing_if = "RestoreState::is_empty")]
    pub restores: RestoreState,
    #[serde(default, skip_serializing_if = "super::StandbyState::is_empty")]
    pub standby: super::StandbyState,
}

/// The one member that has left the client Service, ahead of a disruption.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draining {
    pub member: String,
    pub purpose: Purpose,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The member stops and comes back.
    Restart,
    /// The member leaves for good.
    Remove,
    /// The member freezes for a while.
    Defragment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberState {
    pub name: String,
    pub stage: Stage,
    /// When the stage began.
    pub since: Timestamp,
    /// What its Pod is made from. A Pod that is deleted returns as it was, not as the spec now
    /// is, so that a bad change reaches only the member that the roll gave it to.
    pub template: Template,
    /// It has been healthy on this template.
    #[serde(rename = "proven")]
    pub known_good: bool,
    /// The etcd version that it was last seen running, or first started with.
    pub ran: Option<Version>,
    pub id: Option<MemberId>,
    /// As etcd last said, for when it cannot be asked.
    pub voter: bool,
    /// Its EtcdMember has existed, so that object's absence asks for a replacement.
    pub listed: bool,
    pub down_since: Option<Timestamp>,
    /// When it last came back from being down for so long that it was to be replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub returned: Option<Timestamp>,
    /// Where it last ran, and may run still even if its Pod is deleted by force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Its container waits to start, so its volume has no data.
    Planned,
    /// Its container waits to start while an init container restores a backup.
    Restoring,
    /// It may start a new cluster with these peers.
    #[serde(rename = "Founding")]
    Bootstrapping { peers: String },
    /// It is a learner, and may join these peers.
    Joining { peers: String },
    /// It may start only from its own data. On a blank volume it exits.
    #[serde(rename = "Sealed")]
    Established,
    /// etcd does not list it, or it never started. Its objects may go.
    Retired,
}

impl ClusterState {
    pub fn parse(json: &str) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        const DAMAGED: &str =
            "The cluster state is damaged; delete its ConfigMap and it will be rebuilt";
        let Versioned { format } = serde_json::from_str(json).context(DAMAGED)?;
        ensure!(
            format <= FORMAT,
            "The cluster state has format {format}, from a newer operator; upgrade this one"
        );
        serde_json::from_str(json).context(DAMAGED)
    }

    /// Whether the change from `self` to `next` is one that needs a permit.
    pub fn is_disrupted_by(&self, next: &Self) -> bool {
        let is_retired = |member: &MemberState| member.stage == Stage::Retired;
        let mut retired = next.members.iter().filter(|member| is_retired(member));
        retired.any(|member| !self.member(&member.name).is_some_and(is_retired))
            || (self.initialized && self.timeline != next.timeline)
            || (!self.members.is_empty() && next.standby.following().is_some())
    }

    pub fn member(&self, name: &str) -> Option<&MemberState> {
        self.members.iter().find(|member| member.name == name)
    }

    /// A copy with one member changed.
    pub fn with_member(&self, name: &str, change: impl FnOnce(&mut MemberState)) -> Self {
        let mut state = self.clone();
        if let Some(member) = state.members.iter_mut().find(|member| member.name == name) {
            change(member);
        }
        state
    }
}

impl MemberState {
    pub fn new(name: String, stage: Stage, template: Template, now: Timestamp) -> Self {
        Self {
            name,
            stage,
            since: now,
            template,
            known_good: false,
            ran: None,
            id: None,
            voter: false,
            listed: false,
            down_since: None,
            returned: None,
            node: None,
        }
    }

    pub fn enter(&mut self, stage: Stage, now: Timestamp) {
        (self.stage, self.since) = (stage, now);
    }

    /// Makes it a voter from the start of its timeline, which no promotion will do.
    pub fn enter_as_voter(&mut self, stage: Stage, now: Timestamp) {
        self.enter(stage, now);
        (self.voter, self.ran) = (true, Some(self.template.version()));
    }

    pub fn adopt(&mut self, template: &Template) {
        if self.template != *template {
            (self.template, self.known_good) = (template.clone(), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../../testdata/roster-v1.json");

    #[test]
    fn the_first_format_opens() {
        let state = ClusterState::parse(SAMPLE).unwrap();
        assert_eq!(state.cluster_id, Some(0xcdf8_1819_4e3a_8c32));
        assert_eq!(state.draining.as_ref().unwrap().purpose, Purpose::Remove);
        let [old, new_member] = &state.members[..] else {
            panic!("{state:?}");
        };
        assert_eq!(old.stage, Stage::Established);
        assert_eq!(old.id, Some(MemberId(0x8e9e_05c5_2164_694d)));
        assert_eq!(old.ran, Some(Version::new(3, 5, 30)));
        assert_eq!(&*old.template.hash, "5f0c1a7be2d94c36");
        assert_eq!(old.template.settings.storage.size.bytes(), 1 << 30);
        assert!(matches!(&new_member.stage, Stage::Joining { peers } if peers.contains("c-1=")));
        let written = serde_json::to_string(&state).unwrap();
        assert_eq!(ClusterState::parse(&written).unwrap(), state);
    }

    #[test]
    fn every_field_of_the_first_format_is_kept() {
        let full = include_str!("../../../../testdata/roster-v1-full.json");
        let opens_whole = crate::api::stored::opens_whole::<ClusterState>;
        let stored: serde_json::Value = serde_json::from_str(full).unwrap();
        assert_eq!(opens_whole(&stored), ClusterState::parse(full).unwrap());
        for (pointer, names) in [
            ("/aside/purpose", "Restart Remove"),
            ("/care/turn/stage", "Restarting Restarted"),
            (
                "/restores/current/phase",
                "Reading Building Stopping Starting",
            ),
            ("/restores/current/report/source", "backup member"),
        ] {
            for name in names.split(' ') {
                let mut variant = stored.clone();
                *variant.pointer_mut(pointer).unwrap() = name.into();
                opens_whole(&variant);
            }
        }
    }

    #[test]
    fn a_standby_is_kept_in_each_role() {
        use serde_json::{Value, json};
        let sample = include_str!("../../../../testdata/roster-v1-standby.json");
        let mut stored: Value = serde_json::from_str(sample).unwrap();
        let following = stored["standby"]["role"].take();
        let (token, since) = (
            &following["Standby"]["demoted"]["token"],
            "2026-12-31T10:00:00Z",
        );
        let auth = json!({"enabled": true, "revision": 12});
        let phases = [
            json!("Saving"),
            json!("Freezing"),
            json!({"Archiving": token}),
            json!({"Stopping": token}),
        ];
        let demoting =
            phases.map(|phase| json!({"Demoting": {"phase": phase, "since": since, "auth": auth}}));
        let promoted = json!({"Promoted": {"since": since, "node": "node1"}});
        for role in demoting
            .into_iter()
            .chain([following, promoted, json!("Primary")])
        {
            stored["standby"]["role"] = role;
            crate::api::stored::opens_whole::<ClusterState>(&stored);
        }
    }

    #[test]
    fn a_newer_or_damaged_state_names_the_remedy() {
        let error = |json: &str| ClusterState::parse(json).unwrap_err().to_string();
        assert!(error(r#"{"format": 99}"#).contains("upgrade this one"));
        assert!(error(&SAMPLE[..200]).contains("delete its ConfigMap"));
    }
}
