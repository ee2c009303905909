//! One pass of the manager: the real planner, and a model of each step's effect.

use super::{
    observe::Versions,
    promises::Moment,
    settings::describe,
    timelines::Truth,
    world::{Claim, Pod, SECOND, World, trace},
};
use crate::controllers::cluster::{
    dns,
    observation::{ObjectFacts, Observation, PodState},
    plan::{Part, Plan, Step, View, plan},
    restore::{Action, Phase},
    roster::{Roster, Stage},
};
use std::rc::Rc;

/// What a pass rests on.
pub struct Basis {
    pub observation: Observation,
    pub versions: Versions,
    pub moment: Moment,
    pub truth: Truth,
}

/// A step on its way to the API server or to etcd.
pub struct Call {
    pub step: Step,
    pub basis: Rc<Basis>,
}

pub enum Outcome {
    Acted,
    /// etcd or the budget declined, or the manager died.
    Hindered,
    /// The plan had no step.
    Idle(Plan),
}

#[derive(Debug)]
pub enum Setback {
    Stale,
    NotYet(#[allow(dead_code, reason = "shown in the trace")] &'static str),
    Refused(String),
}

impl Basis {
    pub fn view(&self) -> Result<View<'_>, Setback> {
        let roster = self.observation.roster.as_ref().ok_or(Setback::Stale)?;
        Ok(View::new(&self.observation, roster))
    }
}

impl World {
    pub fn pass(&mut self) -> Outcome {
        self.await_manager();
        let (moment, truth) = (self.ledger.moment, self.truth());
        let (observation, versions) = self.observe();
        let plan = plan(&observation);
        let wakes_slices = dns::may_hold_up(&observation, &plan);
        let basis = Rc::new(Basis {
            observation,
            versions,
            moment,
            truth,
        });
        let Plan::Do(steps, note) = plan else {
            self.refused.clear();
            self.keep_up(&basis.observation);
            self.note_halt(&basis.observation);
            if wakes_slices {
                self.list_pods();
            }
            if !basis.observation.spec.suspend {
                self.ledger.rested = moment;
                self.note_flaws(&basis.observation);
            }
            return Outcome::Idle(plan);
        };
        if let Some(note) = &note {
            trace!(self, "{}: {}", note.reason, note.message);
        }
        let refuses = |step: &Step| match step {
            Step::Record(roster) => (roster.restores.current.as_ref())
                .is_some_and(|restore| matches!(restore.phase, Phase::Abandoned { .. })),
            step => matches!(step, Step::Restore(Action::Report { .. })),
        };
        if basis.observation.spec.suspend && !steps.iter().all(refuses) {
            self.violate(5, "it acts while suspended".into());
        }
        for step in steps {
            // A promotion or a disruption is near, and a fault then does the most harm.
            let critical = matches!(
                step,
                Step::Budget { .. } | Step::Label { .. } | Step::MoveLeader { .. }
            );
            let switching = |roster: &Roster| roster.restores.switching().is_some();
            let critical = critical || matches!(&step, Step::Record(roster) if switching(roster));
            if critical && self.one_in(3) {
                self.storm.countdown = self.storm.countdown.min(self.rng.u32(..10));
            }
            self.interleave();
            let call = Call {
                step,
                basis: basis.clone(),
            };
            let shaky = self.site.unreliable && self.storm.is_on();
            let ordained = self.restores.next_mishap();
            match ordained.or_else(|| shaky.then(|| self.rng.u8(..24))) {
                Some(0) => return self.crash("before a write"),
                Some(1) => {
                    let _ = self.land(&call);
                    return self.crash("after a write, or its reply is lost");
                }
                Some(2) => {
                    let due = self.within(5 * SECOND);
                    self.late.push((due, call));
                    trace!(self, "a call times out, and is still on its way");
                    return Outcome::Acted;
                }
                _ => {}
            }
            match self.land(&call) {
                Ok(()) => {}
                Err(Setback::Stale) => return Outcome::Acted,
                Err(Setback::Refused(member)) => {
                    self.refused.insert(member, "exceeded quota".into());
                    return Outcome::Acted;
                }
                Err(Setback::NotYet(_)) => {
                    self.refused.clear();
                    if wakes_slices {
                        self.list_pods();
                    }
                    return Outcome::Hindered;
                }
            }
        }
        Outcome::Acted
    }

    fn crash(&mut self, when: &str) -> Outcome {
        trace!(self, "the manager dies {when}");
        self.lifecycle.ages = Default::default();
        self.refused.clear();
        if self.one_in(3) {
            let away = self.rng.u64(..30 * SECOND);
            self.elapse(away);
        }
        Outcome::Hindered
    }

    pub fn land_late_calls(&mut self) {
        while let Some(n) = self.late.iter().position(|(due, _)| *due <= self.now) {
            let (due, call) = self.late.remove(n);
            // It lands when it is due, not at the end of a long tick.
            let now = std::mem::replace(&mut self.now, due);
            trace!(self, "a late call lands");
            let _ = self.land(&call);
            self.now = now;
        }
    }

    /// The status and the chores, which copy the roster to where it can be rebuilt from.
    fn keep_up(&mut self, observation: &Observation) {
        let Some(roster) = &observation.roster else {
            return;
        };
        self.recorded_id = roster
            .cluster_id
            .filter(|_| roster.born)
            .or(self.recorded_id);
        if !observation.spec.suspend {
            self.selected = roster.timeline;
        }
        for seat in roster.seats.iter().filter(|_| !observation.spec.suspend) {
            let slot = self.slot_of(&seat.name);
            if let Some(claim) = &mut self.slots[slot].claim {
                claim.ran = seat.ran;
            }
            if let Some(object) = &mut self.slots[slot].object {
                object.template = seat.template.clone();
            }
        }
    }

    fn land(&mut self, call: &Call) -> Result<(), Setback> {
        let before = self.before(call);
        let outcome = self.take(call);
        trace!(
            self,
            "    {} -> {outcome:?}",
            show(&call.step, call.basis.observation.roster.as_ref())
        );
        if outcome.is_ok() {
            self.judge_restore(call, &before);
            self.judge_step(call, before);
        }
        outcome
    }

    /// The model of `act`. A new kind of step gets an arm here.
    fn take(&mut self, Call { step, basis }: &Call) -> Result<(), Setback> {
        match step {
            Step::Record(roster) => {
                if self.roster.as_ref().map(|(_, version)| *version) != basis.versions.roster {
                    return Err(Setback::Stale);
                }
                self.roster = Some((Rc::new((**roster).clone()), self.next_serial()));
            }
            Step::MarkBorn => self.marked_born = true,
            Step::InspectFolder => self.inspect_folder(),
            Step::Care(crate::controllers::cluster::care::Action::Compact { revision }) => {
                self.compact(basis, *revision)?
            }
            Step::Care(crate::controllers::cluster::care::Action::AppendEntries { count }) => {
                self.call(basis, |w, via| w.append_entries(via, *count))?
            }
            Step::Create { member, part } => self.create(&basis.view()?, member, *part)?,
            Step::Delete { member, part, .. } => self.delete(basis, member, *part)?,
            Step::Evict { member, .. } => {
                let slot = self.observed_pod(basis, member, true)?;
                if !self.may_evict(slot) {
                    return Err(Setback::NotYet("the disruption budget"));
                }
                self.delete_pod(slot);
            }
            Step::Nudge { member } => {
                let (slot, due) = (self.observed_pod(basis, member, false)?, self.now);
                self.change_pod(slot, |pod| {
                    pod.nudged = Some(basis.observation.now);
                    if pod.state == PodState::Held && !pod.terminating {
                        pod.due = due;
                    }
                });
            }
            Step::Label {
                member,
                voter,
                serving,
            } => {
                let slot = self.observed_pod(basis, member, false)?;
                let timeline = basis.view()?.roster.timeline;
                self.change_pod(slot, |pod| {
                    (pod.voter_label, pod.serving_label, pod.timeline) =
                        (*voter, *serving, timeline)
                });
            }
            Step::Budget { min_available } => {
                if self.budget.is_some() != basis.observation.budget.is_some() {
                    return Err(Setback::Stale);
                }
                self.budget = Some(*min_available);
            }
            Step::GrowVolume { member, bytes } => {
                let expandable = self.site.expandable;
                let claim = self.observed_claim(basis, member)?;
                match expandable {
                    true => claim.requested = claim.requested.max(*bytes),
                    false => claim.cannot_grow_to = Some(*bytes),
                }
            }
            Step::AddLearner { peer_url } => {
                self.change_members(basis, None, |w, via| w.add_learner(via, peer_url))?
            }
            Step::Promote { id, .. } => self.call(basis, |w, via| w.promote(via, *id))?,
            Step::Remove { id, .. } => {
                self.change_members(basis, Some(*id), |w, via| w.remove(via, *id))?
            }
            Step::MoveLeader { to } => self.call(basis, |w, via| w.move_leader(via, *to))?,
            Step::Restore(action) => self.take_restore(basis, action)?,
            #[allow(
                unreachable_patterns,
                reason = "a step that no history brings about needs no model"
            )]
            other => panic!("the simulator has no model of {other:?}"),
        }
        Ok(())
    }

    /// Calls the leader or, if that did not answer, another voter.
    fn call(
        &mut self,
        basis: &Basis,
        request: impl FnOnce(&mut Self, usize) -> Result<(), &'static str>,
    ) -> Result<(), Setback> {
        let view = basis.view()?;
        let answering = view.voters().filter(|member| member.seen.answer.is_some());
        let best = answering.max_by_key(|member| (member.leads, member.healthy));
        let via = best.and_then(|member| self.observed_pod(basis, member.name(), false).ok());
        let via = via.filter(|&via| self.answers_manager(via));
        request(self, via.ok_or(Setback::NotYet("no voter answers"))?).map_err(Setback::NotYet)
    }

    fn change_members(
        &mut self,
        basis: &Basis,
        leaving: Option<crate::etcd::MemberId>,
        request: impl Fn(&mut Self, usize) -> Result<(), &'static str>,
    ) -> Result<(), Setback> {
        let mut outcome = self.call(basis, &request);
        for deputy in basis.view()?.deputies(leaving) {
            if matches!(outcome, Err(Setback::NotYet("unhealthy cluster")))
                && let Ok(via) = self.observed_pod(basis, deputy.name(), false)
                && self.answers_manager(via)
            {
                outcome = request(self, via).map_err(Setback::NotYet);
            }
        }
        outcome
    }

    pub fn observed_pod(
        &mut self,
        basis: &Basis,
        member: &str,
        unchanged: bool,
    ) -> Result<usize, Setback> {
        let slot = self.slot_of(member);
        let seen = basis.versions.pods.get(slot).copied().flatten();
        let same = seen
            .zip(self.pod(slot))
            .is_some_and(|((uid, version), pod)| {
                pod.uid == uid && (!unchanged || pod.resource_version == version)
            });
        same.then_some(slot).ok_or(Setback::Stale)
    }

    pub fn observed_claim(&mut self, basis: &Basis, member: &str) -> Result<&mut Claim, Setback> {
        let slot = self.slot_of(member);
        let uid = basis.versions.claims.get(slot).copied().flatten();
        let claim = self.slots[slot].claim.as_mut();
        claim
            .filter(|claim| Some(claim.uid) == uid)
            .ok_or(Setback::Stale)
    }

    pub fn create(&mut self, view: &View, name: &str, part: Part) -> Result<(), Setback> {
        if part != Part::Object && self.now < self.storm.no_quota_until {
            return Err(Setback::Refused(name.into()));
        }
        let member = view.members.iter().find(|member| member.name() == name);
        let member = member.expect("a step creates objects only for a seat");
        let (seat, uid, slot) = (member.seat, self.next_serial(), self.slot_of(name));
        let slot = &mut self.slots[slot];
        match part {
            Part::Volume if slot.claim.is_none() => {
                let storage = &view.spec.template.settings.storage;
                slot.claim = Some(Claim {
                    uid,
                    class: storage.storage_class_name.clone(),
                    requested: storage.size.bytes(),
                    ran: seat.ran,
                    timeline: view.roster.timeline,
                    ..Default::default()
                });
            }
            Part::Pod if slot.pod.is_none() => {
                let (voter_label, serving_label) = view.labels(member);
                slot.pod = Some(Pod {
                    uid,
                    template: seat.template.clone(),
                    restoring: seat.stage == Stage::Restoring,
                    sealed: seat.stage == Stage::Sealed,
                    voter_label,
                    serving_label,
                    timeline: view.roster.timeline,
                    ..Default::default()
                });
            }
            Part::Object if slot.object.is_none() => {
                slot.object = Some(ObjectFacts {
                    template: seat.template.clone(),
                    token: view.roster.token.clone(),
                    ..Default::default()
                });
            }
            _ => return Err(Setback::Stale),
        }
        Ok(())
    }

    fn delete(&mut self, basis: &Basis, member: &str, part: Part) -> Result<(), Setback> {
        match part {
            Part::Pod => {
                let slot = self.observed_pod(basis, member, true)?;
                match basis.view()?.members.iter().any(|m| m.name() == member) {
                    true => self.delete_pod(slot),
                    false => self.remove_pod(slot),
                }
            }
            Part::Volume => self.observed_claim(basis, member)?.terminating = true,
            Part::Object => {
                let slot = self.slot_of(member);
                self.slots[slot].object.take().ok_or(Setback::Stale)?;
            }
        }
        Ok(())
    }
}

/// A step in one line. Of a roster, only the seats that have changed.
fn show(step: &Step, old: Option<&Roster>) -> String {
    let Step::Record(roster) = step else {
        return format!("{step:?}").replace(", permit: Permit(())", "");
    };
    let changed = roster
        .seats
        .iter()
        .filter(|seat| old.and_then(|old| old.seat(&seat.name)) != Some(seat));
    let seats = Vec::from_iter(changed.map(|seat| {
        let stage = format!("{:?}", seat.stage);
        let flags = [
            (seat.voter, " voter"),
            (seat.proven, " proven"),
            (seat.down_since.is_some(), " down"),
        ];
        format!(
            "{} {} #{} {}{}",
            seat.name,
            stage.split(' ').next().unwrap_or_default(),
            seat.id.map_or(0, |id| id.0),
            describe(&seat.template),
            String::from_iter(flags.iter().filter(|flag| flag.0).map(|flag| flag.1))
        )
    }));
    let aside = roster
        .aside
        .as_ref()
        .map_or(String::new(), |aside| format!(", {} aside", aside.member));
    let restore = roster.restores.current.as_ref().map_or(String::new(), |r| {
        format!(", {} {:?} without {:?}", r.name, r.phase, r.stopped)
    });
    format!("Record [{}]{aside}{restore}", seats.join("; "))
}
