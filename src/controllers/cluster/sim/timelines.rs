//! The promises of a restore in place, judged by the model's truth.

use super::{
    etcd::quorum,
    manager::Call,
    observe::letter,
    promises::Before,
    settings::Flaw,
    world::{Claim, SECOND, Slot, Time, World, trace},
};
use crate::agent_api::{ClusterId, Parent};
use crate::controllers::cluster::{
    model::{
        Backups, CORRUPT, ClusterState, NodeState, Observation, Part, Phase, Restoration, Stage,
        UNCLAIMED, retained_for,
    },
    plan::step::Step,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// By then the kubelets have reported the members of a quorum ready.
const ESTABLISHED: Time = 10 * SECOND;
/// A request that begins or commits later than this has gone stale.
const TO_BE_SEEN: Duration = Duration::from_mins(6);
const TO_COMMIT: Duration = Duration::from_mins(61);

/// Where the backup in `spec.bootstrap.restore` came from.
pub const PARENT: Parent = Parent {
    timeline: ClusterId(u64::MAX),
    revision: 0,
    time: jiff::Timestamp::UNIX_EPOCH,
};

#[derive(Default)]
pub struct Timelines {
    /// The highest revision that any client has seen.
    pub highest_seen: i64,
    /// A cluster state has been lost, and with it the memory of earlier restores.
    pub forgotten: bool,
    /// It was lost before a claim had a copy of its ancestry.
    pub ancestry_lost: bool,
    /// The UIDs of the requests that a person has forced.
    pub forced: BTreeSet<String>,
    serving_since: Option<Time>,
    /// Each cluster that was replaced, with its successor.
    pub successors: BTreeMap<usize, usize>,
    /// The revision that the recovery under way must reach.
    owed: i64,
    /// By slot, what it must reach for as long as that volume lasts.
    owed_by_volume: BTreeMap<usize, i64>,
    /// The UIDs of the requests that had yet to commit when the manager saw a suspension or a pause.
    halted: BTreeSet<String>,
}

/// What was so when a reconcile began.
#[derive(Default)]
pub struct Truth {
    /// A quorum of voters runs, whether or not they reach each other.
    quorum_runs: bool,
    /// A quorum has been working for long enough that Kubernetes knows.
    established: bool,
}

impl World {
    pub fn truth(&self) -> Truth {
        let since = self.audit.timelines.serving_since;
        Truth {
            quorum_runs: self.the_raft().is_some_and(|raft| self.quorum_runs(raft)),
            established: since.is_some_and(|since| self.now >= since + ESTABLISHED),
        }
    }

    pub fn note_service(&mut self) {
        let leader = self.the_raft().and_then(|raft| self.working_leader(raft));
        let ready = leader
            .and_then(|slot| self.pod(slot))
            .is_some_and(|pod| pod.ready);
        let since = &mut self.audit.timelines.serving_since;
        *since = ready.then(|| since.unwrap_or(self.now));
    }

    /// The manager has found nothing to do.
    pub fn note_halt(&mut self, observation: &Observation) {
        let record = (observation.state.as_ref()).and_then(|r| r.restores.current.as_ref());
        let halted = observation.spec.suspend || observation.spec.replicas == 0;
        let early =
            record.filter(|r| halted && matches!(r.phase, Phase::Reading | Phase::Building));
        (self.audit.timelines.halted).extend(early.map(|record| record.uid.clone()));
    }

    /// A person who fences a node gives up the volumes that only it can mount.
    pub fn give_up_volumes(&mut self, node: usize) {
        let (slots, local) = (&self.slots, self.env.local_volumes);
        let there =
            |slot: usize| (slots[slot].claim.as_ref()).is_some_and(|c| c.node == Some(node));
        (self.audit.timelines.owed_by_volume).retain(|&slot, _| !(local && there(slot)));
    }

    fn quorum_runs(&self, raft: usize) -> bool {
        let running = self.running(raft).filter(|&slot| self.votes(slot));
        let hidden = self.slots.iter().filter(|slot| slot.lingers_on.is_some());
        let hidden = hidden.filter(|slot| slot.data.is_some_and(|data| data.raft == raft));
        running.count() + hidden.count() >= quorum(self.rafts[raft].voters())
    }

    /// Nobody but the manager has changed the membership or the cluster state.
    fn is_untampered(&self) -> bool {
        self.now >= self.audit.tampered_until
    }

    pub fn judge_restore(&mut self, call: &Call, before: &Before) {
        let surprised = call.basis.disturbances.faults != self.audit.disturbances.faults;
        match &call.step {
            step if let Some(state) = step.state() => {
                self.judge_progress(call, state, surprised);
                self.judge_succession(state);
            }
            Step::KillPod(_) if !surprised => self.judge_stop(call, before),
            Step::CreateRecovery { .. }
                if call.basis.truth.quorum_runs && !surprised && self.is_untampered() =>
            {
                self.violate(
                    1,
                    "it recovers by itself while a quorum of voters runs".into(),
                );
            }
            Step::CreateRecovery { .. } if self.env.on_quorum_loss.is_none() => {
                let unlogged = self.restores.unlogged;
                if unlogged.is_some_and(|(first, last)| last > first + 180 * SECOND) {
                    self.violate(2, "it recovers by itself from a log that stopped".into());
                }
            }
            Step::Destroy(permit) if permit.action().part == Part::Volume => {
                self.judge_disposal(&permit.action().member)
            }
            _ => {}
        }
    }

    /// Until a successor has verified data, no stop costs data or a working quorum.
    fn judge_stop(&mut self, call: &Call, before: &Before) {
        let (Some(record), Some(raft)) = (under_way(call), self.the_raft()) else {
            return;
        };
        let first = self.slot_of(&record.member.name);
        let slot = &self.slots[first];
        let going = match &slot.claim {
            Some(claim) => claim.terminating,
            None => slot.pod.as_ref().is_none_or(|pod| pod.terminating),
        };
        // The manager cannot see that a disk has lost what was written to it.
        let has_successor =
            slot.built.is_some() && (slot.damaged || (slot.data.is_some() && !going));
        let evicted = call.basis.disturbances != self.audit.disturbances;
        // A stop that lands after a pause has ended the restore is one that the pause asked for.
        let request = (self.restores.requests.iter()).find(|it| it.facts.uid == record.uid);
        let progress = request.and_then(|it| it.facts.progress.as_ref());
        let paused =
            self.spec.replicas == 0 || progress.is_some_and(|it| it.reason == "ClusterPaused");
        let asked_for = paused || self.audit.timelines.forced.contains(&record.uid);
        let costs_quorum =
            before.had_quorum && !self.has_quorum(raft) && call.basis.truth.established;
        if !has_successor && !evicted && (before.destroys || (costs_quorum && !asked_for)) {
            self.violate(
                2,
                format!("{:?}, with no verified data to follow", call.step),
            );
        }
    }

    fn judge_progress(&mut self, call: &Call, state: &ClusterState, surprised: bool) {
        let (old, Some(new)) = (under_way(call), &state.restores.current) else {
            return;
        };
        let forced = self.audit.timelines.forced.contains(&new.uid);
        let commits = new.phase == Phase::Stopping && old.is_some_and(|old| old.phase != new.phase);
        let healthy = call.basis.truth.established && !surprised && self.is_untampered();
        if commits && new.recover && !forced && healthy {
            self.violate(1, "a recovery gives up a cluster that has a quorum".into());
        }
        self.judge_age(call, new, commits, old.is_none());
        let saved = (self.restores.snapshots.get(&new.uid))
            .is_some_and(|&(_, end)| end <= self.now && end >= self.faults.no_store_until);
        let must_save = !new.recover && !forced && self.env.backups == Backups::Snapshots;
        let could_save = call.basis.truth.quorum_runs && !surprised && self.is_untampered();
        if commits && must_save && could_save && !saved {
            self.violate(2, "a rollback goes on without its last snapshot".into());
        }
        if old.is_some() {
            return;
        }
        let fenced = |node: usize| {
            let seen = call.basis.observation.restores.nodes.get(&letter(node));
            self.nodes[node].out_of_service || seen == Some(&NodeState::Fenced)
        };
        let volumes = (0..self.slots.len()).filter_map(|slot| {
            let Slot { name, claim, .. } = &self.slots[slot];
            let given_up = self.env.local_volumes && claim.as_ref()?.node.is_some_and(fenced);
            let recorded = state.member(name)?.stage != Stage::Retired;
            let counts = recorded && !given_up && !surprised && self.is_of_the_cluster(slot);
            Some((slot, self.revision_in(slot).filter(|_| counts)?))
        });
        self.audit.timelines.owed_by_volume = volumes.collect();
        let backed_up = self.the_raft().and_then(|raft| self.rafts[raft].backed_up);
        let seen = |slot: usize| call.basis.observation.members.get(&self.slots[slot].name);
        let voters = (0..self.slots.len()).filter(|&slot| {
            self.votes(slot) && self.holds_data(slot) && !self.is_quarantined(slot)
        });
        let told = voters.filter_map(|slot| {
            let member_state = state
                .member(&self.slots[slot].name)
                .filter(|member_state| member_state.voter);
            Some(member_state.and(seen(slot))?.answer.as_ref()?.revision)
        });
        // Once the faults have stopped, every source can be read.
        let readable = self
            .best_source()
            .filter(|_| !self.faults.ongoing() && self.restores.manual > 0);
        self.audit.timelines.owed = (told.chain(readable).chain(backed_up)).max().unwrap_or(0);

        let works =
            |m: &crate::controllers::cluster::model::Member| m.healthy && m.state.known_good;
        let had_choice = call.basis.view().is_ok_and(|view| view.voters().any(works));
        if had_choice && Flaw::of(&new.member.template).is_some() {
            self.violate(
                1,
                "a rollback starts on a template that breaks members".into(),
            );
        }
    }

    fn judge_age(&mut self, call: &Call, record: &Restoration, commits: bool, begins: bool) {
        let seen = &call.basis.observation;
        let Some(request) = (seen.restores.requests.iter()).find(|r| r.uid == record.uid) else {
            return;
        };
        let older = |limit: Duration| request.created + limit < seen.now;
        if begins && request.progress.is_none() && older(TO_BE_SEEN) {
            self.violate(2, "a request begins that was first seen late".into());
        }
        if commits && (older(TO_COMMIT) || self.audit.timelines.halted.contains(&record.uid)) {
            self.violate(2, "a stale request replaces the data".into());
        }
    }

    /// A timeline begins when a cluster state first lists the member that was built for it.
    fn judge_succession(&mut self, state: &ClusterState) {
        // A lost cluster state may give the name of an abandoned first member to a new member.
        for member_state in state.members.iter().filter(|s| s.stage == Stage::Planned) {
            let slot = self.slot_of(&member_state.name);
            self.slots[slot].built = None;
        }
        let recorded = self
            .slots
            .iter()
            .filter(|slot| state.member(&slot.name).is_some());
        let Some(new) = recorded.filter_map(|slot| slot.built).max() else {
            return;
        };
        let (old, Some(origin)) = (self.the_raft(), self.rafts[new].origin.clone()) else {
            return;
        };
        if old >= Some(new) {
            return;
        }
        trace!(self, "SUCCESSION by {}", origin.request.facts.name);
        let (asked, report, known) = (&origin.request.facts, &origin.report, &self.audit.timelines);
        let forced = known.forced.contains(&asked.uid);
        let predecessors = known
            .successors
            .values()
            .filter_map(|&raft| self.rafts[raft].origin.as_ref());
        let again = predecessors
            .filter(|earlier| earlier.request.facts.name == asked.name)
            .count();
        let runs = old.is_some_and(|old| self.quorum_runs(old));
        let lasting = known.owed_by_volume.iter().filter(|&(&slot, _)| {
            let claim = self.slots[slot].claim.as_ref();
            claim.is_some_and(|claim| !claim.terminating) && self.revision_in(slot).is_some()
        });
        let owed = lasting.fold(known.owed, |owed, (_, &revision)| owed.max(revision));
        let broken = if runs && !forced && self.is_untampered() {
            Some((
                3,
                "a new timeline starts while a quorum of the old one runs",
            ))
        } else if again > 0 && !asked.recover && !known.forgotten {
            Some((3, "one manifest rolls the cluster back twice"))
        } else if report.revision <= known.highest_seen && !known.forgotten {
            Some((3, "the revision goes back"))
        } else if asked.recover && !forced && report.restored_revision < owed {
            Some((2, "a recovery leaves out writes that a survivor has"))
        } else {
            None
        };
        if let Some((promise, what)) = broken {
            self.violate(promise, what.into());
        }
        let audit = &mut self.audit;
        // With the cluster state and the status lost, only a member could have told the old ID.
        let is_unnamed = (state.restores.current.iter()).any(|it| it.replaced_id.is_none());
        audit.timelines.ancestry_lost |= old.is_some() && audit.timelines.forgotten && is_unnamed;
        audit.timelines.successors.extend(old.map(|old| (old, new)));
        audit.timelines.serving_since = None;
        (audit.acknowledged, audit.stopped) = (Some((new, 1)), None);
        // Steps that are still on their way were meant for the old cluster.
        audit.disturbances.faults += 1;
    }

    /// The data of a cluster that has served is never built a second time.
    pub fn judge_build(&mut self, slot: usize, request: &str) {
        let served = self.rafts.iter().filter(|raft| raft.ran);
        let mut origins = served.filter_map(|raft| raft.origin.as_ref());
        if origins.any(|origin| origin.request.facts.uid == request) {
            self.violate(3, format!("{} replays its restore", self.slots[slot].name));
        }
    }

    /// A superseded volume stays until its EtcdRestore is deleted and a later cluster has run.
    fn judge_disposal(&mut self, member: &str) {
        let slot = self.slot_of(member);
        let (data, successors) = (self.slots[slot].data, &self.audit.timelines.successors);
        let old = data
            .filter(|_| self.entry(slot).is_some())
            .map(|data| data.raft);
        let Some(&new) = old.and_then(|old| successors.get(&old)) else {
            return;
        };
        let retained_by = self.rafts[new]
            .origin
            .as_ref()
            .map(|origin| &origin.request.facts.uid);
        let held =
            (self.restores.requests.iter()).any(|request| Some(&request.facts.uid) == retained_by);
        if held || !self.rafts[new..].iter().any(|raft| raft.ran) {
            self.violate(
                2,
                format!("the superseded volume of {member} goes too early"),
            );
        }
    }

    pub fn note_state_loss(&mut self) {
        let Some(restores) = self.state().map(|state| &state.restores) else {
            return;
        };
        let claims = self.slots.iter().filter_map(|slot| slot.claim.as_ref());
        let mut copies = claims
            .filter(|it| it.retained.is_none() && !it.terminating)
            .peekable();
        let copied = copies.peek().is_some() && copies.all(|it| it.ancestry == restores.ancestry);
        // Until a restore is recorded only its Pod knows the backup, and that may go too.
        let is_restoring = self.env.restore && restores.ancestry.parent.is_none();
        self.audit.timelines.ancestry_lost |= !copied || is_restoring || restores.current.is_some();
    }

    /// Whether the cluster state names the backup that the cluster began with, and each cluster that
    /// a restore has replaced since. They decide which backups are this cluster's.
    pub fn knows_ancestry(&self, raft: usize) -> bool {
        let known = &self.audit.timelines;
        let before = |new: &usize| {
            known
                .successors
                .iter()
                .find(|(_, it)| *it == new)
                .map(|(old, _)| *old)
        };
        let replaced = std::iter::successors(before(&raft), before);
        // A cluster that never formed begins with the backup of its first EtcdRestore.
        let first = &self.rafts[replaced.clone().last().unwrap_or(raft)];
        let restored = first.origin.as_ref().map(|origin| origin.report.parent);
        let ids = replaced.map(|old| ClusterId(self.rafts[old].membership.cluster_id));
        // A restore may also have replaced a cluster that no client had used.
        let is_unused = |id: &ClusterId| {
            let old = self
                .rafts
                .iter()
                .position(|it| it.membership.cluster_id == id.0);
            old.is_some_and(|old| {
                old != raft && known.successors.iter().all(|(used, _)| *used != old)
            })
        };
        let recorded = self.state().map(|state| &state.restores.ancestry);
        known.ancestry_lost
            || recorded.is_some_and(|it| {
                let Some(earlier) = it.predecessors.strip_prefix(&Vec::from_iter(ids)[..]) else {
                    return false;
                };
                earlier.iter().all(is_unused)
                    && (it.parent == self.env.restore.then_some(PARENT)
                        || Some(it.parent) == restored)
            })
    }

    pub fn is_rightly_retained(&self, claim: &Claim) -> bool {
        let exists = |uid| self.restores.requests.iter().any(|r| r.facts.uid == uid);
        let label = claim.retained.as_deref();
        matches!(label, Some(UNCLAIMED | CORRUPT))
            || label.and_then(retained_for).is_some_and(exists)
    }
}

fn under_way(call: &Call) -> Option<&Restoration> {
    let state = call.basis.observation.state.as_ref()?;
    state.restores.current.as_ref()
}
