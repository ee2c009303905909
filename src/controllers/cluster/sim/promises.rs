//! The promises, judged by the model's truth and never by the planner's view of it.
//!
//! The fourth, that the manager can be killed between any two writes, has no check of its own: the
//! manager is killed, and the others must hold.

use super::{
    etcd::quorum,
    faults::Fault,
    manager::{Basis, Call},
    settings::Flaw,
    timelines::Timelines,
    world::{SECOND, Time, World, trace},
};
use crate::{
    api::Version,
    controllers::cluster::{
        model::{
            Fault::{CannotStart, Crashed, OutOfMemory},
            Observation, Part, Stage,
        },
        plan::step::Step,
    },
    etcd::Freeze,
    runtime::refusals::Write,
};
use std::collections::BTreeMap;

/// Counts what the manager cannot have seen coming. If it has moved since an observation, a step
/// that was right then is not blamed for its timing.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Disturbances {
    pub faults: u32,
    evictions: u32,
}

#[derive(Default)]
pub struct Audit {
    pub violation: Option<String>,
    pub disturbances: Disturbances,
    /// The cluster that clients have written to, and its last acknowledged entry.
    pub acknowledged: Option<(usize, u64)>,
    /// The most voters that the manager knows the cluster to have had, up to the spec.
    pub size: usize,
    /// Something was destroyed before the first client came.
    pub damaged_before_use: bool,
    /// The voter that the manager last stopped.
    pub stopped: Option<usize>,
    /// Until when the labels and the budget may be wrong through no fault of the manager's.
    pub tampered_until: Time,
    /// Until when they may be wrong because their writes fail.
    pub unbudgeted_until: Time,
    /// How often each write has been tried, and since when.
    pub writes: BTreeMap<Write, (Time, u32)>,
    /// Leadership transfers since the last other step, election or fault.
    pub transfers: u32,
    pub state_lost: bool,
    pub timelines: Timelines,
    /// When the manager last had nothing to write.
    pub rested: Disturbances,
}

/// The truth just before a step.
#[derive(Default)]
pub struct Before {
    pub had_quorum: bool,
    /// The member that the step is aimed at.
    pub slot: Option<usize>,
    voted: bool,
    pub was_fit: bool,
    /// The step destroys the data of a member of etcd.
    pub destroys: bool,
    voters: usize,
    expired_ca: bool,
}

impl World {
    pub fn violate(&mut self, promise: u8, what: String) {
        if self.audit.violation.is_none() {
            trace!(self, "VIOLATION");
            self.audit.violation = Some(format!("promise {promise}: {what}\n{}", self.describe()));
        }
    }

    pub fn note_fault(&mut self, fault: Fault) {
        use Fault::*;
        let audit = &mut self.audit;
        audit.disturbances.faults += u32::from(fault != Drain);
        audit.transfers = 0;
        let loses_state = matches!(fault, DeleteState | DeleteEverything);
        let destroys = matches!(
            fault,
            DeleteClaim | WipeDisk | CorruptDisk | LoseNode | RemoveByHand | UnmanagedMember
        );
        let destroys = destroys || loses_state || self.settings.members.in_memory;
        audit.damaged_before_use |= destroys && audit.acknowledged.is_none();
        if loses_state {
            (audit.size, audit.state_lost) = (0, true);
            audit.timelines.forgotten = true;
            audit.timelines.ancestry_lost |= fault == DeleteEverything;
        }
        if matches!(fault, UnmanagedMember | RemoveByHand) || loses_state {
            audit.tampered_until = Time::MAX;
        }
    }

    /// The manager has found the cluster as the spec asks, and so it must be.
    pub fn judge_settled(&mut self, basis: &Basis) {
        let undisturbed = basis.disturbances == self.audit.disturbances;
        let Some(raft) = self.the_raft().filter(|_| undisturbed) else {
            return;
        };
        let (spec, state) = (&basis.observation.spec, &self.rafts[raft]);
        let outdated = self.running(raft).any(|slot| {
            self.votes(slot)
                && self
                    .pod(slot)
                    .is_some_and(|pod| pod.template != spec.template)
        });
        let frozen = state.freeze == Some(Freeze::Enforced);
        let differs = match basis.observation.following() {
            Some(_) => self
                .running(raft)
                .any(|slot| self.pod(slot).is_some_and(|pod| !pod.terminating)),
            // No client has come since a promotion.
            None if self.standby.site.is_some() && self.running(raft).next().is_none() => return,
            None => {
                outdated || state.voters() != spec.replicas || frozen != self.maintenance.frozen_by
            }
        };
        let (audit, soon) = (&mut self.audit, self.now + 5 * SECOND);
        (audit.size, audit.state_lost) = (state.voters().min(self.spec.replicas), false);
        audit.tampered_until = audit.tampered_until.min(soon);
        if (self.faults.obstacles.refused.iter()).all(|it| it.until <= self.now) {
            audit.unbudgeted_until = audit.unbudgeted_until.min(soon);
        }
        if differs && self.late.is_empty() {
            self.violate(
                5,
                "it is settled, and the members are not as the spec asks".into(),
            );
        }
    }

    pub fn before(&mut self, call: &Call) -> Before {
        let (slot, part) = match (&call.step, stopped_pod(&call.step)) {
            (Step::Destroy(permit), _) => (
                Some(self.slot_of(&permit.action().member)),
                Some(permit.action().part),
            ),
            (_, Some(member)) => (Some(self.slot_of(member)), Some(Part::Pod)),
            (Step::RemoveMember(permit), _) => (self.slot_with(permit.action().0), None),
            (Step::Promote(permit), _) => (self.slot_with(permit.action().0), None),
            (Step::Defragment(permit), _) => (Some(self.slot_of(&permit.action().0.member)), None),
            _ => return Before::default(),
        };
        let Some(raft) = self.the_raft() else {
            return Before::default();
        };
        let destroys = |slot: usize| {
            let name = &self.slots[slot].name;
            let seen = call
                .basis
                .observation
                .members
                .get(name)
                .and_then(|seen| seen.volume.as_ref());
            // Only its Pod keeps a deleted claim in being.
            let goes_with_pod = self.spec.in_memory() || seen.is_some_and(|v| v.terminating);
            let going = self
                .pod(slot)
                .is_some_and(|pod| pod.terminating || pod.ended);
            let with_pod = part == Some(Part::Pod) && goes_with_pod && !going && self.votes(slot);
            // A late call can add a learner again that was given up. It is an unmanaged member, with a mere copy.
            let state = call.basis.observation.state.as_ref();
            let recorded = state.and_then(|state| state.member(name)?.id);
            let unmanaged = (self.entry(slot))
                .is_some_and(|e| e.is_learner && recorded.is_some_and(|id| id != e.id));
            self.holds_data(slot)
                && !unmanaged
                && !self.has_successor(slot)
                && (part == Some(Part::Volume) || with_pod)
        };
        Before {
            had_quorum: self.has_quorum(raft),
            slot,
            voted: slot.is_some_and(|slot| self.votes(slot)),
            was_fit: slot.is_some_and(|slot| self.is_fit(slot)),
            destroys: slot.is_some_and(destroys),
            expired_ca: slot.is_some_and(|slot| self.has_expired_ca(slot)),
            voters: self.rafts[raft].voters(),
        }
    }

    pub fn judge_step(&mut self, call: &Call, before: Before) {
        let Some(raft) = self.the_raft() else {
            return;
        };
        let (step, spec) = (&call.step, &call.basis.observation.spec);
        self.audit.transfers = match step {
            Step::MoveLeader(_) => self.audit.transfers + 1,
            _ => 0,
        };
        if self.audit.transfers > 3 {
            return self.violate(5, "it moves the leadership back and forth".into());
        }
        if matches!(step, Step::KillPod(_)) {
            return;
        }
        if before.destroys {
            return self.violate(2, format!("{step:?} destroys the data of a member"));
        }
        let (then, now) = (call.basis.disturbances, self.audit.disturbances);
        // Such a member accepts no new connection, so no roll can keep the cluster available.
        let expired = matches!(step, Step::DeletePod(_)) && before.expired_ca;
        if then.faults != now.faults || expired {
            return;
        }
        let stops = stopped_pod(step).is_some() || matches!(step, Step::Defragment(_));
        let asked_for = stops && (spec.replicas == 0 || (before.voters <= 2 && spec.replicas <= 2));
        // The budget keeps a drain and a restart apart, but it knows no learner and no unready Pod.
        let unready = |member: &String| {
            let seen = call.basis.observation.members.get(member);
            seen.and_then(|seen| seen.pod.as_ref())
                .is_none_or(|pod| !pod.ready)
        };
        let unbudgeted = match step {
            Step::DeletePod(permit) => unready(&permit.action().pod.name),
            Step::Destroy(permit) => unready(&permit.action().member),
            Step::RemoveMember(_) => before
                .slot
                .is_some_and(|slot| unready(&self.slots[slot].name)),
            Step::Promote(_) | Step::Defragment(_) => true,
            _ => false,
        };
        let raced = unbudgeted && then.evictions != now.evictions;
        let paused = self.spec.replicas == 0;
        if before.had_quorum && !self.has_quorum(raft) && !paused && !asked_for && !raced {
            return self.violate(1, format!("{step:?} costs the quorum"));
        }
        match (step, before.slot) {
            (_, Some(slot))
                if stops && before.was_fit && before.had_quorum && spec.replicas > 0 =>
            {
                self.judge_stop_order(slot);
            }
            (Step::RemoveMember(_), Some(slot)) if before.voted => {
                self.judge_removal(call, slot, &before)
            }
            (Step::Record(_), _) => self.judge_templates(call, raft),
            (Step::Label { serving: true, .. }, _) => self.judge_opening(&call.basis, raft),
            _ => {}
        }
    }

    /// The first client comes only once authentication is on.
    fn judge_opening(&mut self, basis: &Basis, raft: usize) {
        let was_wanted = (basis.secrets()).is_ok_and(|it| it.cluster.spec.root_secret().is_some());
        let wanted = was_wanted && self.settings.password.is_some();
        let mut pods = basis
            .observation
            .members
            .values()
            .flat_map(|seen| &seen.pod);
        if wanted && self.rafts[raft].password.is_none() && !pods.any(|pod| pod.serving_label) {
            self.violate(3, "clients are let in before authentication is on".into());
        }
    }

    pub fn note_returns(&mut self) {
        self.audit.stopped = self.audit.stopped.filter(|&slot| !self.is_fit(slot));
    }

    /// One at a time: the voter that was stopped last must be back, or gone for good.
    fn judge_stop_order(&mut self, slot: usize) {
        if let Some(last) = self.audit.stopped.replace(slot)
            && last != slot
            && self.votes(last)
            && self.holds_data(last)
            && !self.is_fit(last)
        {
            let [a, b] = [slot, last].map(|slot| &self.slots[slot].name);
            self.violate(1, format!("{a} is stopped before {b} is back"));
        }
    }

    /// Notes the members that the manager has seen broken by their template, and left alone.
    pub fn note_flaws(&mut self, observation: &Observation) {
        for slot in 0..self.slots.len() {
            let seen = observation.members.get(&self.slots[slot].name);
            let Some(((seen, facts), pod)) = seen
                .and_then(|s| Some((s, s.pod.as_ref()?)))
                .zip(self.pod(slot))
            else {
                continue;
            };
            let shows = match Flaw::of(&pod.template) {
                None | Some(Flaw::FitsNoNode) => false,
                Some(Flaw::Hangs) => seen.metrics.is_some(),
                Some(_) => matches!(facts.fault(), Some(Crashed | OutOfMemory | CannotStart)),
            };
            if shows && !facts.terminating && *facts.template == *pod.template.hash {
                self.slots[slot].flawed = Some(observation.now);
            }
        }
    }

    /// A fault that a new member would share is no reason to give up a member's data, and one that
    /// is rid of it has `replaceAfter` to come back.
    fn judge_removal(&mut self, call: &Call, slot: usize, before: &Before) {
        let (Observation { spec, now, .. }, own) = (&call.basis.observation, &self.slots[slot]);
        let wanted = own.object.is_some()
            && own.claim.as_ref().is_some_and(|claim| !claim.terminating)
            && before.voters <= spec.replicas;
        let whole = own.data.is_some_and(|data| !data.corrupt && !data.diverged);
        let seen = call.basis.observation.members.get(&own.name);
        let placed = seen
            .and_then(|seen| seen.pod.as_ref())
            .is_none_or(|pod| !pod.node.is_empty());
        let lately = own.flawed.is_some_and(|at| *now < at + spec.replace_after);
        if lately && wanted && whole && placed && !before.was_fit {
            self.violate(
                2,
                format!("{} is removed for a fault of its template", own.name),
            );
        }
    }

    /// What a cluster state newly gives to a member must be a version that etcd allows, and a template
    /// that breaks members must stop at the first.
    fn judge_templates(&mut self, call: &Call, raft: usize) {
        let (Step::Record(new), Some(old)) = (&call.step, &call.basis.observation.state) else {
            return;
        };
        for member_state in new
            .members
            .iter()
            .filter(|member_state| member_state.stage == Stage::Established && member_state.voter)
        {
            let Some(old) = old
                .member(&member_state.name)
                .filter(|old| old.template != member_state.template)
            else {
                continue;
            };
            let (version, series) = (member_state.template.version(), self.rafts[raft].series);
            let ran = (0..self.slots.len()).filter(|&slot| self.votes(slot));
            let oldest = ran
                .filter_map(|slot| Some(self.process(slot)?.version))
                .min();
            let skips_repair = oldest.is_some_and(|oldest| {
                version.minor == 6 && oldest.minor == 5 && oldest < Version::new(3, 5, 26)
            });
            let known = call.basis.observation.members.values().any(|seen| {
                seen.metrics
                    .as_ref()
                    .is_some_and(|metrics| metrics.cluster_version == series)
            });
            if known && (!self.rafts[raft].accepts(version) || skips_repair) {
                return self.violate(
                    1,
                    format!(
                        "{} is given {version}, which etcd forbids",
                        member_state.name
                    ),
                );
            }
            let sharing = new
                .members
                .iter()
                .filter(|s| s.voter && s.template == member_state.template);
            let has_quorum = call
                .basis
                .view()
                .is_ok_and(|view| view.membership.is_some());
            let spreads =
                Flaw::of(&member_state.template).is_some() && old.known_good && sharing.count() > 1;
            if spreads && has_quorum && !self.audit.state_lost {
                return self.violate(
                    1,
                    format!("a bad template spreads to {}", member_state.name),
                );
            }
        }
    }

    /// The budget lets a ready voter go only if a quorum of ready voters stays: of the cluster as
    /// it is, and as it was before it lost members.
    pub fn judge_drain(&mut self, evicted: usize) {
        self.audit.disturbances.evictions += 1;
        let counts =
            |slot| self.votes(slot) && self.pod(slot).is_some_and(|p| p.ready && !p.terminating);
        let ran = self.pod(evicted).is_some_and(|pod| !pod.ended);
        let Some(raft) = self.the_raft().filter(|_| ran && counts(evicted)) else {
            return;
        };
        // Kubernetes takes a while to learn that a Pod is no longer ready.
        let misled = (0..self.slots.len()).any(|slot| {
            self.pod(slot)
                .is_some_and(|pod| pod.ready && pod.voter_label)
                && self.slots[slot].data.is_none()
        });
        let staying = (0..self.slots.len())
            .filter(|&slot| slot != evicted && counts(slot))
            .count();
        // A learner that is about to vote makes up for a lost voter, but is no part of a quorum yet.
        let about_to_vote = (0..self.slots.len()).any(|slot| {
            self.entry(slot).is_some_and(|entry| entry.is_learner)
                && self.pod(slot).is_some_and(|pod| pod.voter_label)
        });
        let needed = quorum(self.rafts[raft].voters())
            .max(quorum(self.audit.size) - usize::from(about_to_vote));
        // A Pod that the quorum did not need until a fault has yet to be labelled.
        let unlabelled = self.pod(evicted).is_some_and(|pod| !pod.voter_label);
        let surprised = unlabelled && self.audit.rested.faults != self.audit.disturbances.faults;
        if staying < needed
            && !misled
            && !surprised
            && self.now >= self.audit.tampered_until.max(self.audit.unbudgeted_until)
        {
            let name = &self.slots[evicted].name;
            self.violate(
                1,
                format!("a drain evicts {name} and leaves {staying} ready voters"),
            );
        }
    }

    /// A blank member bootstraps a cluster, or a backup is restored.
    pub fn judge_bootstrap(&mut self, slot: usize) {
        if self.audit.acknowledged.is_some() {
            self.violate(
                3,
                format!("{} starts the cluster anew", self.slots[slot].name),
            );
        }
    }

    pub fn judge_write(&mut self, raft: usize) {
        if let Some(first) = self.the_raft().filter(|&first| first != raft) {
            // A restore whose record and data are lost before any client came has not taken place.
            let (timelines, unused) = (&mut self.audit.timelines, self.rafts[first].commit <= 1);
            if !(unused && timelines.forgotten && timelines.successors.remove(&raft).is_some()) {
                self.violate(3, "clients reach a second cluster".into());
            }
        }
        self.audit.acknowledged = Some((raft, self.rafts[raft].commit));
        let seen = &mut self.audit.timelines.highest_seen;
        *seen = self.rafts[raft].revision().max(*seen);
    }

    /// A new leader must hold every acknowledged write.
    pub fn judge_log(&mut self, raft: usize) {
        if let Some((first, index)) = self.audit.acknowledged
            && first == raft
            && self.rafts[raft].commit < index
        {
            self.violate(2, "acknowledged writes are lost".into());
        }
    }
}

/// The member whose Pod a step stops.
fn stopped_pod(step: &Step) -> Option<&str> {
    match step {
        Step::EvictPod(permit) | Step::DeletePod(permit) | Step::KillPod(permit) => {
            Some(&permit.action().pod.name)
        }
        Step::Destroy(permit) if permit.action().part == Part::Pod => Some(&permit.action().member),
        _ => None,
    }
}
