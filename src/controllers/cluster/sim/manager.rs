//! One reconcile of the manager: the real planner, and a model of each step's effect.

use super::{
    observe::Versions,
    promises::Disturbances,
    settings::describe,
    timelines::Truth,
    world::{Claim, Pod, SECOND, Time, World, trace},
};
use crate::controllers::cluster::{
    act::error::{StepError, remember},
    model::{
        ClusterState, ObjectFacts, Observation, Part, Phase, PodState, SecurityInputs, Stage, View,
    },
    plan::{
        self,
        gate::permit::Permit,
        step::{Event, Next, Step},
        wait::Wait,
    },
};
use crate::etcd::Freeze;
use jiff::Timestamp;
use std::rc::Rc;

/// What a reconcile rests on.
pub struct Basis {
    pub observation: Observation,
    pub versions: Versions,
    pub disturbances: Disturbances,
    pub truth: Truth,
    recreations: u32,
    secrets: Option<SecurityInputs>,
}

/// A step on its way to the API server or to etcd.
pub struct Call {
    pub step: Step,
    pub basis: Rc<Basis>,
    sent: Timestamp,
}

impl Call {
    fn redeem<'a, A>(&self, permit: &'a Permit<A>) -> Result<&'a A, StepError> {
        let valid = permit.is_valid(self.sent);
        valid
            .then(|| permit.action())
            .ok_or_else(|| not_yet("the permit has lapsed"))
    }
}

pub enum Outcome {
    Acted,
    /// A write failed, or the manager died.
    Hindered,
    /// The plan had no step.
    Idle(Next),
}

impl Basis {
    pub fn secrets(&self) -> Result<&SecurityInputs, StepError> {
        self.secrets.as_ref().ok_or(StepError::Stale)
    }

    pub fn view(&self) -> Result<View<'_>, StepError> {
        let state = self.observation.state.as_ref().ok_or(StepError::Stale)?;
        Ok(View::new(&self.observation, state))
    }
}

impl World {
    pub fn reconcile(&mut self) -> Outcome {
        self.await_manager();
        let (disturbances, truth) = (self.audit.disturbances, self.truth());
        let recreations = self.lifecycle.recreations;
        let (mut observation, versions) = self.observe();
        let (secrets, certificates) = self.resolve_security(&mut observation).unzip();
        let plan = plan::next(&observation);
        self.publish_rollout(&observation, &plan);
        self.publish_standby(&observation);
        let mut sync = plan::sync::background(&observation);
        if !observation.forbids_sync() {
            sync.extend(certificates.unwrap_or_default());
        }
        sync.retain(|step| observation.refusal(&step.write()).is_none());
        let basis = Rc::new(Basis {
            observation,
            versions,
            disturbances,
            truth,
            recreations,
            secrets,
        });
        let Next::Do(steps, event) = plan else {
            return self.rest(&basis, plan, sync);
        };
        if let Some(event) = &event {
            trace!(self, "{}: {}", event.reason, event.message);
        }
        let refuses = |step: &Step| match step {
            Step::Record(state) => (state.restores.current.as_ref())
                .is_some_and(|restore| matches!(restore.phase, Phase::Abandoned { .. })),
            step => matches!(step, Step::ReportRestore { .. }),
        };
        if basis.observation.spec.suspend && !steps.iter().all(refuses) {
            self.violate(5, "it acts while suspended".into());
        }
        for step in steps {
            // A promotion or a disruption is near, and a fault then does the most harm.
            let critical = matches!(
                step,
                Step::Budget { .. } | Step::Label { .. } | Step::MoveLeader(_)
            );
            let switching = |state: &ClusterState| state.restores.switching().is_some();
            let critical = critical || step.state().is_some_and(switching);
            if critical && self.one_in(3) {
                self.faults.countdown = self.faults.countdown.min(self.rng.u32(..10));
            }
            self.interleave();
            if let Some(outcome) = self.send(step, &basis, event.as_ref()) {
                return outcome;
            }
        }
        Outcome::Acted
    }

    /// The plan has no step, so the sync steps are taken.
    fn rest(&mut self, basis: &Rc<Basis>, plan: Next, sync: Vec<Step>) -> Outcome {
        let observation = &basis.observation;
        self.sync_objects(observation);
        self.note_halt(observation);
        if !observation.spec.suspend {
            self.audit.rested = basis.disturbances;
            self.note_flaws(observation);
        }
        match plan {
            Next::Settled => self.judge_settled(basis),
            // Users may be revoked while no member runs.
            Next::Wait(Wait::Paused)
                if self.late.is_empty() && self.slots.iter().all(|it| it.pod.is_none()) =>
            {
                let had_users = observation.state.as_ref().is_some_and(|it| it.initialized);
                (self.rafts.iter_mut()).for_each(|raft| raft.revoked_users |= raft.ran && had_users)
            }
            _ => {}
        }
        // The watch of a Secret brings the next reconcile at once.
        let mut stored = false;
        for step in sync {
            let is_secret = !matches!(step, Step::StartHashCheck(_) | Step::TouchServices { .. });
            stored |= self.send(step, basis, None).is_none() && is_secret;
        }
        if stored {
            Outcome::Acted
        } else {
            Outcome::Idle(plan)
        }
    }

    /// `None` if the next step may follow.
    fn send(&mut self, step: Step, basis: &Rc<Basis>, event: Option<&Event>) -> Option<Outcome> {
        self.count_write(&step);
        let obstructed = self.obstruct(&step);
        let (basis, sent) = (basis.clone(), self.timestamp());
        let call = Call { step, basis, sent };
        let unreliable = self.env.unreliable && self.faults.ongoing();
        let planned = self.restores.next_interruption();
        let interruption = planned.or_else(|| unreliable.then(|| self.rng.u8(..24)));
        match interruption.filter(|_| obstructed.is_none()) {
            Some(0) => return Some(self.crash("before a write")),
            Some(1) => {
                let _ = self.land(&call);
                return Some(self.crash("after a write, or its reply is lost"));
            }
            // These two only start a task in the manager.
            Some(2) if !matches!(call.step, Step::Defragment(_) | Step::StartHashCheck(_)) => {
                let due = self.within(5 * SECOND);
                self.late.push((due, call));
                trace!(self, "a call times out, and is still on its way");
                return Some(Outcome::Acted);
            }
            _ => {}
        }
        let outcome = obstructed.unwrap_or_else(|| self.land(&call));
        let (write, fingerprint) = (call.step.write(), call.step.fingerprint());
        let refusals = &mut self.refusals;
        let is_brief = remember(refusals, write, fingerprint, event, &outcome, sent);
        outcome.err().map(|error| match error {
            StepError::Stale => Outcome::Acted,
            // The manager goes on without that write, and new certificates may be what it lacks.
            StepError::NotYet(_) if !is_brief && self.env.has_secrets => Outcome::Acted,
            _ => Outcome::Hindered,
        })
    }

    fn crash(&mut self, when: &str) -> Outcome {
        trace!(self, "the manager dies {when}");
        self.lifecycle.ages = Default::default();
        (self.refusals, self.maintenance.tasks) = Default::default();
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
            // No plan can allow for an old password, or for a pause that the spec has taken back.
            self.security.lost |= matches!(call.step, Step::ChangeAuth(_));
            let was_paused = call.basis.observation.spec.replicas == 0;
            self.audit.disturbances.faults += u32::from(was_paused && self.spec.replicas > 0);
            // Its event would wake the manager, which here sleeps on.
            if matches!(call.step, Step::Label { .. }) {
                self.audit.unbudgeted_until = Time::MAX;
            }
            let _ = self.land(&call);
            self.now = now;
        }
    }

    /// The status and `Step::Apply`, which copy the cluster state to where it can be rebuilt from.
    fn sync_objects(&mut self, observation: &Observation) {
        let Some(state) = &observation.state else {
            return;
        };
        self.recorded_id = state
            .cluster_id
            .filter(|_| state.initialized)
            .or(self.recorded_id);
        if !observation.spec.suspend {
            self.selected = state.timeline;
        }
        for member_state in state.members.iter().filter(|_| !observation.spec.suspend) {
            let slot = self.slot_of(&member_state.name);
            if let Some(claim) = &mut self.slots[slot].claim {
                (claim.ran, claim.https) =
                    (member_state.ran, member_state.template.tls.peer_https());
                claim.ancestry = state.restores.ancestry.clone();
            }
            if let Some(object) = &mut self.slots[slot].object {
                object.template = member_state.template.clone();
            }
        }
    }

    fn land(&mut self, call: &Call) -> Result<(), StepError> {
        let before = self.before(call);
        let outcome = self.take(call);
        trace!(
            self,
            "    {} -> {outcome:?}",
            show(&call.step, call.basis.observation.state.as_ref())
        );
        if outcome.is_ok() {
            self.judge_restore(call, &before);
            self.judge_step(call, before);
        }
        outcome
    }

    /// The model of `act`. A new kind of step gets an arm here.
    fn take(&mut self, call: &Call) -> Result<(), StepError> {
        let Call { step, basis, .. } = call;
        let record = || {
            (basis.observation.state.as_ref())
                .and_then(|state| state.restores.current.as_ref())
                .ok_or(StepError::Stale)
        };
        match step {
            Step::Record(state) => self.record(basis, state)?,
            Step::Retire(permit) => self.record(basis, &call.redeem(permit)?.0)?,
            Step::SwitchTimeline(permit) => self.record(basis, &call.redeem(permit)?.0)?,
            Step::MarkInitialized => self.marked_initialized = true,
            Step::InspectFolder => self.inspect_folder(),
            Step::Compact(permit) => self.compact(basis, call.redeem(permit)?.0)?,
            Step::AppendEntries { count } => {
                self.call(basis, |w, via| w.append_entries(via, *count))?
            }
            // Its owner is gone, and the new cluster waits until it is collected.
            Step::Create {
                part: Part::Pod | Part::Object,
                ..
            } if basis.recreations != self.lifecycle.recreations => {}
            Step::Create { member, part } => self.create(&basis.view()?, member, *part)?,
            Step::DeletePod(permit) | Step::KillPod(permit) | Step::EvictPod(permit) => {
                let member = &call.redeem(permit)?.pod.name;
                let slot = self.observed_pod(basis, member, !matches!(step, Step::KillPod(_)))?;
                if matches!(step, Step::EvictPod(_)) && !self.may_evict(slot) {
                    return Err(not_yet("the disruption budget"));
                }
                self.delete_pod(slot);
            }
            Step::Destroy(permit) => {
                let member = &call.redeem(permit)?.member;
                match permit.action().part {
                    Part::Pod => {
                        let slot = self.observed_pod(basis, member, true)?;
                        self.remove_pod(slot);
                    }
                    Part::Volume => self.observed_claim(basis, member)?.terminating = true,
                    Part::Object => {
                        let slot = self.slot_of(member);
                        self.slots[slot].object.take().ok_or(StepError::Stale)?;
                    }
                }
            }
            Step::Touch { member } => {
                let (slot, due) = (self.observed_pod(basis, member, false)?, self.now);
                self.change_pod(slot, |pod| {
                    pod.touched = Some(basis.observation.now);
                    if pod.state == PodState::WaitingToStart && !pod.terminating {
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
                let timeline = basis.view()?.state.timeline;
                self.change_pod(slot, |pod| {
                    (pod.voter_label, pod.serving_label, pod.timeline) =
                        (*voter, *serving, timeline)
                });
            }
            Step::Budget { min_available } => {
                if self.budget.is_some() != basis.observation.budget.is_some() {
                    return Err(StepError::Stale);
                }
                self.budget = Some(*min_available);
            }
            Step::GrowVolume { member, bytes } => {
                let expandable = self.env.expandable;
                let claim = self.observed_claim(basis, member)?;
                match expandable {
                    true => claim.requested = claim.requested.max(*bytes),
                    false => claim.cannot_grow_to = Some(*bytes),
                }
            }
            Step::AddLearner { peer_url } => {
                self.change_members(basis, None, |w, via| w.add_learner(via, peer_url))?
            }
            Step::Promote(permit) => {
                let id = call.redeem(permit)?.0;
                self.call(basis, |w, via| w.promote(via, id))?
            }
            Step::RemoveMember(permit) => {
                let id = call.redeem(permit)?.0;
                self.change_members(basis, Some(id), |w, via| w.remove(via, id))?
            }
            Step::MoveLeader(permit) => {
                let id = call.redeem(permit)?.0;
                self.call(basis, |w, via| w.move_leader(via, id))?
            }
            Step::EnableDowngrade(permit) => {
                let (target, raft) = (call.redeem(permit)?.0, self.raft_called(basis)?);
                let raft = &mut self.rafts[raft];
                if raft.downgrade.is_some()
                    || raft.series.map(|it| it.minor) != Some(target.minor + 1)
                {
                    return Err(not_yet("invalid downgrade target version"));
                }
                raft.downgrade = Some(target);
            }
            Step::CancelDowngrade { .. } => {
                let raft = self.raft_called(basis)?;
                self.rafts[raft].downgrade = None;
            }
            Step::TouchServices { .. } => self.list_pods(),
            Step::ReportRestore { uid, progress, .. } => {
                let mut seen = basis.observation.restores.requests.iter();
                let seen = seen.find(|seen| seen.uid == *uid).ok_or(StepError::Stale)?;
                let request = &mut self.request_mut(uid)?.facts;
                if (&request.progress, request.force) != (&seen.progress, seen.force) {
                    return Err(StepError::Stale);
                }
                request.progress = Some(progress.clone());
            }
            Step::CreateRecovery { name, cluster_id } => {
                let mut request = self.new_request(true, Some(*cluster_id));
                request.facts.name = name.clone();
                self.apply(request).ok_or(StepError::Stale)?;
                self.restores.automatic += u32::from(!self.faults.ongoing());
            }
            Step::DeleteRecovery { uid } => self.delete_request(uid),
            Step::ReadSurvivor { member } => {
                self.admit()?;
                let (slot, end) = (self.slot_of(member), self.within(20 * SECOND));
                let key = (record()?.uid.clone(), slot);
                self.restores.readers.entry(key).or_insert(end);
            }
            Step::EndRead { member } => {
                let key = (record()?.uid.clone(), self.slot_of(member));
                self.restores.readers.remove(&key).ok_or(StepError::Stale)?;
            }
            Step::ServeSurvivor { member } => {
                self.admit()?;
                let server = (self.slot_of(member), self.within(20 * SECOND));
                (self.restores.servers.entry(record()?.uid.clone())).or_insert(server);
            }
            Step::EndServing => {
                (self.restores.servers.remove(&record()?.uid)).ok_or(StepError::Stale)?;
            }
            Step::CreateFirst { part, .. } => {
                self.create_first(&basis.view()?, record()?, *part)?
            }
            Step::TakeLastSnapshot => {
                let (uid, end) = (record()?.uid.clone(), self.within(20 * SECOND));
                let span = (self.now, end.max(self.faults.claim_held_until));
                self.restores.snapshots.entry(uid).or_insert(span);
            }
            Step::TakeDemotionSnapshots => self.take_demotion_snapshot(basis)?,
            Step::CreateStandby { member, part } => self.create_standby(basis, member, *part)?,
            Step::EndStandbyAgent(pod) => {
                drop(self.standby.agent.take_if(|it| it.reference == *pod))
            }
            Step::OrderPromotion { promotion, .. } => self.order_promotion(basis, promotion)?,
            Step::AlignUsers => {
                let raft = self.raft_called(basis)?;
                self.rafts[raft].revoked_users = false;
            }
            Step::Retain {
                member,
                part: Part::Volume,
                label,
            } => {
                let claim = self.observed_claim(basis, member)?;
                let seen = basis.observation.members[member].volume.as_ref();
                if seen.is_some_and(|seen| seen.retained != claim.retained) {
                    return Err(StepError::Stale);
                }
                claim.retained = label.clone();
            }
            Step::Retain { member, label, .. } => {
                let slot = self.observed_pod(basis, member, false)?;
                self.change_pod(slot, |pod| pod.retained = label.clone());
            }

            Step::CheckFiles { member } | Step::EndCheck { member } => {
                let slot = self.observed_pod(basis, member, false)?;
                let check = (call.sent, self.within(20 * SECOND));
                let begins = matches!(step, Step::CheckFiles { .. });
                self.pod_mut(slot).ok_or(StepError::Stale)?.file_check = begins.then_some(check);
            }
            Step::UpdatePeerUrl { id, url } => {
                let raft = self.raft_called(basis)?;
                let entry = self.rafts[raft].entry_mut(*id).ok_or(StepError::Stale)?;
                entry.peer_urls = vec![url.clone()];
            }
            Step::CreateDefrag { name, rule } => {
                self.create_defrag(name, rule.clone(), Some(call.sent))?
            }
            Step::ReportDefrag(status) => {
                self.report_defrag(basis, status).ok_or(StepError::Stale)?
            }
            Step::Defragment(permit) => self.defragment(basis, &call.redeem(permit)?.0)?,
            Step::Disarm(permit) => self.disarm(basis, call.redeem(permit)?.0)?,
            Step::Freeze(permit) => {
                let raft = call.redeem(permit).and_then(|_| self.raft_called(basis))?;
                self.rafts[raft].freeze = Some(Freeze::Enforced);
            }
            Step::Unfreeze => {
                let raft = self.raft_called(basis)?;
                self.rafts[raft].freeze = None;
            }
            Step::StartHashCheck(check) => self.start_hash_check(check),
            Step::ChangeAuth(change) => self.change_auth(basis, *change)?,
            Step::StoreAuthorities { renew } => self.store_authorities(basis, renew)?,
            Step::IssueCertificates | Step::StoreActiveTls => self.store_active_tls(basis)?,
            Step::PublishCertificates { secret } => self.publish_certificates(basis, secret)?,
            // No object is rendered here, so one such step stands for all.
            Step::Apply(_) => self.sync_objects(&basis.observation),
        }
        Ok(())
    }

    fn record(&mut self, basis: &Basis, state: &ClusterState) -> Result<(), StepError> {
        if self.state.as_ref().map(|(_, version)| *version) != basis.versions.state {
            return Err(StepError::Stale);
        }
        self.state = Some((Rc::new(state.clone()), self.next_serial()));
        Ok(())
    }

    /// The cluster that commits a call of the manager's.
    pub fn raft_called(&mut self, basis: &Basis) -> Result<usize, StepError> {
        self.call(basis, |world, via| world.raft_behind(via))
    }

    /// Calls the leader or, if that did not answer, another voter.
    fn call<T>(
        &mut self,
        basis: &Basis,
        request: impl FnOnce(&mut Self, usize) -> Result<T, &'static str>,
    ) -> Result<T, StepError> {
        let view = basis.view()?;
        let answering = view.voters().filter(|member| member.facts.answer.is_some());
        let best = answering.max_by_key(|member| (member.leads, member.healthy));
        let via = best.and_then(|member| self.observed_pod(basis, member.name(), false).ok());
        let via = via.filter(|&via| self.answers_manager(via));
        request(self, via.ok_or(not_yet("no voter answers"))?).map_err(not_yet)
    }

    fn change_members(
        &mut self,
        basis: &Basis,
        leaving: Option<crate::etcd::MemberId>,
        request: impl Fn(&mut Self, usize) -> Result<(), &'static str>,
    ) -> Result<(), StepError> {
        let mut outcome = self.call(basis, &request);
        for fallback in basis.view()?.fallback_endpoints(leaving) {
            if matches!(&outcome, Err(StepError::NotYet(why)) if why == "unhealthy cluster")
                && let Ok(via) = self.observed_pod(basis, fallback.name(), false)
                && self.answers_manager(via)
            {
                outcome = request(self, via).map_err(not_yet);
            }
        }
        outcome
    }

    pub fn observed_pod(
        &mut self,
        basis: &Basis,
        member: &str,
        unchanged: bool,
    ) -> Result<usize, StepError> {
        let slot = self.slot_of(member);
        let seen = basis.versions.pods.get(slot).copied().flatten();
        let same = seen
            .zip(self.pod(slot))
            .is_some_and(|((uid, version), pod)| {
                pod.uid == uid && (!unchanged || pod.resource_version == version)
            });
        same.then_some(slot).ok_or(StepError::Stale)
    }

    pub fn observed_claim(&mut self, basis: &Basis, member: &str) -> Result<&mut Claim, StepError> {
        let slot = self.slot_of(member);
        let uid = basis.versions.claims.get(slot).copied().flatten();
        let claim = self.slots[slot].claim.as_mut();
        claim
            .filter(|claim| Some(claim.uid) == uid)
            .ok_or(StepError::Stale)
    }

    fn admit(&self) -> Result<(), StepError> {
        match self.now < self.faults.no_quota_until {
            true => Err(StepError::refused("exceeded quota")),
            false => Ok(()),
        }
    }

    pub fn create(&mut self, view: &View, name: &str, part: Part) -> Result<(), StepError> {
        if part != Part::Object {
            self.admit()?;
        }
        let member = view.members.iter().find(|member| member.name() == name);
        let member = member.ok_or_else(|| StepError::refused("it is no member"))?;
        let (member_state, uid, slot) = (member.state, self.next_serial(), self.slot_of(name));
        let slot = &mut self.slots[slot];
        match part {
            Part::Volume if slot.claim.is_none() => {
                let storage = &view.spec.template.settings.storage;
                slot.claim = Some(Claim {
                    uid,
                    class: storage.storage_class_name.clone(),
                    requested: storage.size.bytes(),
                    ran: member_state.ran,
                    https: member_state.template.tls.peer_https(),
                    ancestry: view.state.restores.ancestry.clone(),
                    timeline: view.state.timeline,
                    ..Default::default()
                });
            }
            Part::Pod if slot.pod.is_none() => {
                let (voter_label, serving_label) = view.labels(member);
                let unchecked = &view.state.maintenance.unchecked;
                slot.pod = Some(Pod {
                    uid,
                    template: member_state.template.clone(),
                    restoring: member_state.stage == Stage::Restoring,
                    established: member_state.stage == Stage::Established,
                    skips_initial_check: unchecked.contains(&member_state.name),
                    voter_label,
                    serving_label,
                    timeline: view.state.timeline,
                    ..Default::default()
                });
            }
            Part::Object if slot.object.is_none() => {
                slot.object = Some(ObjectFacts {
                    template: member_state.template.clone(),
                    token: view.state.token.clone(),
                    ..Default::default()
                });
            }
            _ => return Err(StepError::Stale),
        }
        Ok(())
    }
}

/// A step in one line. Of a cluster state, only the members that have changed.
fn show(step: &Step, old: Option<&ClusterState>) -> String {
    let Some(state) = step.state() else {
        return format!("{step:?}");
    };
    let changed = state.members.iter().filter(|member_state| {
        old.and_then(|old| old.member(&member_state.name)) != Some(member_state)
    });
    let members = Vec::from_iter(changed.map(|member_state| {
        let stage = format!("{:?}", member_state.stage);
        let flags = [
            (member_state.voter, " voter"),
            (member_state.known_good, " known good"),
            (member_state.down_since.is_some(), " down"),
        ];
        format!(
            "{} {} #{} {}{}",
            member_state.name,
            stage.split(' ').next().unwrap_or_default(),
            member_state.id.map_or(0, |id| id.0),
            describe(&member_state.template),
            String::from_iter(flags.iter().filter(|flag| flag.0).map(|flag| flag.1))
        )
    }));
    let draining = state.draining.as_ref().map_or(String::new(), |draining| {
        format!(", {} draining", draining.member)
    });
    let restore = state.restores.current.as_ref().map_or(String::new(), |r| {
        format!(", {} {:?} without {:?}", r.name, r.phase, r.stopped)
    });
    format!("Record [{}]{draining}{restore}", members.join("; "))
}

fn not_yet(why: &str) -> StepError {
    StepError::NotYet(why.into())
}
