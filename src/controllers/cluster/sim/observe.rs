//! What the manager sees. The objects, the members' answers and the member list are read at three
//! different moments, as they really are.

use super::{
    timelines::PARENT,
    world::{Claim, Pod, SECOND, World},
};
use crate::{
    controllers::cluster::model::{
        MemberFacts, ObjectRef, Observation, PeerMetrics, PodFacts, PodState, VolumeFacts,
    },
    etcd::{Membership, Status},
};

/// What the preconditions of a reconcile's writes name.
#[derive(Default)]
pub struct Versions {
    pub state: Option<u64>,
    /// By slot: the UID and the resourceVersion.
    pub pods: Vec<Option<(u64, u64)>>,
    pub claims: Vec<Option<u64>>,
}

pub fn letter(node: usize) -> String {
    char::from(b'a' + node as u8).to_string()
}

impl World {
    pub fn observe(&mut self) -> (Observation, Versions) {
        self.refusals.prune(self.timestamp());
        self.verify_certificates();
        let (mut observation, versions) = self.read_objects();
        self.interleave();
        for (slot, seen) in versions.pods.iter().enumerate() {
            let same_pod = seen.map(|(uid, _)| uid) == self.pod(slot).map(|pod| pod.uid);
            let state = observation.state.as_ref();
            let given_up = state.is_some_and(|r| r.restores.has_given_up(&self.slots[slot].name));
            if same_pod
                && !given_up
                && self.is_in_reach(slot)
                && let Some(seen) = observation.members.get_mut(&self.slots[slot].name)
            {
                seen.answer = self.status(slot).filter(|_| self.answers_manager(slot));
                (seen.error, seen.metrics) = (self.rejection(slot), self.metrics(slot));
            }
        }
        self.interleave();
        observation.membership = self.membership(&observation);
        self.observe_maintenance(&mut observation);
        self.observe_standby(&mut observation);
        self.observe_lifecycle(&mut observation);
        self.observe_obstacles(&mut observation);
        self.observe_rollout(&mut observation);
        (observation, versions)
    }

    fn read_objects(&self) -> (Observation, Versions) {
        let members = self.slots.iter().filter_map(|slot| {
            let exists = slot.pod.is_some() || slot.claim.is_some() || slot.object.is_some();
            exists.then(|| {
                let seen = MemberFacts {
                    pod: slot.pod.as_ref().map(|pod| self.pod_facts(&slot.name, pod)),
                    volume: slot.claim.as_ref().map(|claim| self.volume_facts(claim)),
                    object: slot.object.clone(),
                    ..Default::default()
                };
                (slot.name.clone(), seen)
            })
        });
        let mut observation = Observation {
            now: self.timestamp(),
            spec: self.spec.clone(),
            state: self.state().cloned(),
            marked_initialized: self.marked_initialized,
            recorded_id: self.recorded_id,
            budget: self.budget,
            restores: self.restore_facts(),
            refusals: self.refusals.clone(),
            not_in_dns: (self.slots.iter())
                .find(|slot| {
                    slot.pod
                        .as_ref()
                        .is_some_and(|pod| pod.resolves == super::kubernetes::UNLISTED)
                })
                .map(|slot| slot.name.clone()),
            ..Default::default()
        };
        observation.members.extend(members);
        let slots = || self.slots.iter();
        let versions = Versions {
            state: self.state.as_ref().map(|(_, version)| *version),
            pods: slots()
                .map(|s| s.pod.as_ref().map(|p| (p.uid, p.resource_version)))
                .collect(),
            claims: slots()
                .map(|s| s.claim.as_ref().map(|claim| claim.uid))
                .collect(),
        };
        (observation, versions)
    }

    fn pod_facts(&self, name: &str, pod: &Pod) -> PodFacts {
        PodFacts {
            reference: ObjectRef {
                name: name.into(),
                uid: Some(pod.uid.to_string()),
                resource_version: None,
            },
            state: pod.state.clone(),
            stopped: pod.state != PodState::Running,
            tls: Some((*pod.template.tls).clone()),
            restored_from: pod.restoring.then_some(PARENT),
            ready: pod.ready,
            terminating: pod.terminating,
            template: match pod.init {
                Some(_) => "restored".into(),
                None => String::from(&*pod.template.hash),
            },
            timeline: if pod.serving_label { pod.timeline } else { 0 },
            retained: pod.retained.clone(),
            restoring: pod.restoring,
            voter_label: pod.voter_label,
            serving_label: pod.serving_label,
            touched: pod.touched,
            node: pod.node.map(letter).unwrap_or_default(),
            zone: pod.node.map(|node| letter(node % 3)).unwrap_or_default(),
            cordoned: pod
                .node
                .is_some_and(|node| self.now < self.nodes[node].drained_until),
            ..Default::default()
        }
    }

    fn volume_facts(&self, claim: &Claim) -> VolumeFacts {
        VolumeFacts {
            terminating: claim.terminating,
            class: claim.class.clone(),
            requested: claim.requested,
            capacity: claim.capacity,
            cannot_grow: claim.cannot_grow_to == Some(self.volume_bytes()),
            needs_remount: claim.needs_remount,
            default_quota: true,
            ran: claim.ran,
            peer_https: Some(claim.https),
            ancestry: Some(claim.ancestry.clone()).filter(|it| !it.is_empty()),
            timeline: claim.timeline,
            retained: claim.retained.clone(),
            ..Default::default()
        }
    }

    pub fn volume_bytes(&self) -> u64 {
        u64::from(self.settings.members.gibibytes) << 30
    }

    pub fn answers_manager(&self, slot: usize) -> bool {
        self.is_in_reach(slot) && !self.is_defragmenting(slot) && self.rejection(slot).is_none()
    }

    fn is_in_reach(&self, slot: usize) -> bool {
        let (until, hidden) = self.faults.hidden;
        let hidden = self.now < until && hidden.is_none_or(|hidden| hidden == slot);
        self.process(slot).is_some() && self.is_reachable(slot) && !hidden
    }

    fn status(&self, slot: usize) -> Option<Status> {
        let (process, data) = (self.process(slot)?, self.slots[slot].data?);
        let raft = &self.rafts[data.raft];
        // It takes an election timeout to miss a leader.
        let heard = process.heard.filter(|(_, at)| self.now < at + 2 * SECOND);
        let leader = heard.map(|(leader, _)| leader);
        process.published.then(|| Status {
            member_id: data.id,
            cluster_id: raft.membership.cluster_id,
            leader: leader.and_then(|leader| Some(self.slots[leader].data?.id)),
            version: process.version.to_string(),
            storage_version: (raft.series.filter(|_| process.version.minor >= 6))
                .map_or(String::new(), String::from),
            downgrade_target: (raft.downgrade.filter(|_| process.version.minor >= 6))
                .map(String::from),
            revision: raft.base + data.index as i64,
            term: raft.term,
            raft_index: data.index,
            applied_index: data.index,
            is_learner: !self.votes(slot),
            db_size: data.size,
            db_size_in_use: self.in_use().min(data.size),
            errors: Vec::from_iter(raft.alarms.iter().map(|alarm| {
                let kind = format!("{:?}", alarm.kind).to_uppercase();
                format!("memberID:{} alarm:{kind}", alarm.member.0)
            })),
        })
    }

    fn metrics(&self, slot: usize) -> Option<PeerMetrics> {
        let (process, raft) = (self.process(slot)?, self.slots[slot].data?.raft);
        let peers = self.running(raft);
        let peers = peers
            .filter(|&peer| !process.hung && peer != slot && self.counts_as_active(slot, peer));
        let mut metrics = PeerMetrics {
            cluster_version: self.rafts[raft].series,
            ..Default::default()
        };
        metrics
            .peers
            .extend(peers.filter_map(|peer| Some(self.slots[peer].data?.id)));
        Some(metrics)
    }

    fn membership(&self, observation: &Observation) -> Option<Membership> {
        let real = (0..self.slots.len()).find_map(|slot| {
            let answer = observation
                .members
                .get(&self.slots[slot].name)?
                .answer
                .as_ref()?;
            let asked = answer.leader.is_some() && !answer.is_learner;
            let able = asked && self.answers_manager(slot) && self.is_caught_up(slot);
            able.then(|| self.raft_behind(slot).ok())?
        });
        let knows_id = observation
            .state
            .as_ref()
            .is_some_and(|r| r.cluster_id.is_some());
        match real {
            _ if knows_id && self.now < self.faults.impostor_until => Some(Membership {
                cluster_id: u64::MAX,
                ..Default::default()
            }),
            raft => Some(self.rafts[raft?].membership.clone()),
        }
    }
}
