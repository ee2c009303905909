//! Database files and alarms, EtcdDefrags, hash checks, the freeze, and checks of a member's files.

use super::{
    faults::Fault,
    manager::Basis,
    world::{Pod, SECOND, Time, World, trace},
};
use crate::{
    api::{DefragPhase, DefragRule, EtcdDefragStatus, Size},
    controllers::cluster::{
        act::error::{Outcome, StepError},
        model::{
            DefragCall, DefragMember, DefragRun, DefragSchedule, FileCheck, FinishedRun, HashCheck,
            LastCheck, MaintenanceFacts, Observation, View, Window,
        },
    },
    etcd::{Alarm, AlarmKind, Finding, Freeze, MemberId},
};
use jiff::Timestamp;
use std::{collections::BTreeMap, time::Duration};

#[derive(Default)]
pub struct Maintenance {
    /// The open EtcdDefrags, each with its creation time if the operator made it.
    defrags: Vec<(DefragRun, Option<Timestamp>)>,
    last_run: Option<FinishedRun>,
    /// The EtcdCluster has the annotation of a final snapshot.
    pub frozen_by: bool,
    pub tasks: Tasks,
}

/// In the manager's memory.
#[derive(Default)]
pub struct Tasks {
    /// The tag of the last defragmentation, its slot and its outcome.
    defrag: Option<(String, usize, DefragCall)>,
    /// The hash check that is running, and when it ends.
    comparing: Option<(HashCheck, Time)>,
    last_check: Option<LastCheck>,
    finding: Option<Finding>,
}

fn policy_rule() -> DefragRule {
    DefragRule {
        free_space_above: Some(Size::new("64Mi")),
        ..Default::default()
    }
}

impl World {
    pub fn inject_maintenance(&mut self, fault: Fault, victim: usize) -> Option<()> {
        let (raft, id) = self.slots[victim].data.map(|data| (data.raft, data.id))?;
        match fault {
            Fault::Defragment => {
                let all = DefragRule {
                    all: true,
                    ..Default::default()
                };
                self.create_defrag("by-hand", all, None).ok()?;
            }
            Fault::Fragment => {
                let (everyone, percent) = (self.rng.bool(), [50, 100, 100][self.rng.usize(..3)]);
                let size = self.pod(victim)?.template.quota() / 100 * percent + 100;
                let files = self.slots.iter_mut().flat_map(|slot| &mut slot.data);
                files
                    .filter(|data| everyone || data.id == id)
                    .for_each(|data| data.size = data.size.max(size));
            }
            Fault::Diverge => {
                let sound = (self.slots.iter().flat_map(|slot| slot.data)).all(|it| !it.diverged);
                (sound && self.votes(victim) && self.rafts[raft].voters() >= 3).then_some(())?;
                self.slots[victim].data.as_mut()?.diverged = true;
                if !self.env.hash_checks || self.rng.bool() {
                    self.rafts[raft].alarms.insert(Alarm {
                        member: id,
                        kind: AlarmKind::Corrupt,
                    });
                }
                if self.rng.bool() {
                    self.kill(victim);
                }
            }
            _ if self.maintenance.frozen_by && self.rng.bool() => {
                self.rafts[raft].freeze = Some(Freeze::Lapsed)
            }
            _ => self.maintenance.frozen_by ^= true,
        }
        Some(())
    }

    pub fn is_defragmenting(&self, slot: usize) -> bool {
        self.process(slot)
            .is_some_and(|process| process.defragments_until.is_some())
    }

    fn is_full(&self, slot: usize, percent: u64) -> bool {
        let file = self.pod(slot).zip(self.slots[slot].data);
        file.is_some_and(|(pod, data)| data.size >= pod.template.quota() / 100 * percent)
    }

    pub fn run_maintenance(&mut self) {
        let (now, in_use) = (self.now, self.in_use());
        for slot in 0..self.slots.len() {
            let own = &mut self.slots[slot];
            let process = own.pod.as_mut().and_then(|pod| pod.process.as_mut());
            let mut outcome = process
                .is_none()
                .then(|| DefragCall::Failed("connection reset".into()));
            if let Some((process, data)) = process.zip(own.data.as_mut()) {
                data.size = data.size.max(in_use);
                if process
                    .defragments_until
                    .take_if(|end| *end <= now)
                    .is_some()
                {
                    outcome = Some(DefragCall::Failed("input/output error".into()));
                    if now >= self.faults.no_defrag_until {
                        (data.size, outcome) = (in_use, Some(DefragCall::Done(in_use)));
                    }
                }
                let (raft, member) = (data.raft, data.id);
                if self.is_full(slot, 100) && self.votes(slot) && self.raft_behind(slot).is_ok() {
                    self.rafts[raft].alarms.insert(Alarm {
                        member,
                        kind: AlarmKind::NoSpace,
                    });
                }
            }
            if let (Some((_, called, call @ DefragCall::Running)), Some(outcome)) =
                (&mut self.maintenance.tasks.defrag, outcome)
                && *called == slot
            {
                *call = outcome;
            }
        }
        let comparing = &mut self.maintenance.tasks.comparing;
        if let Some((check, _)) = comparing.take_if(|(_, end)| *end <= now) {
            let (finding, tasks) = (self.compare(&check), &mut self.maintenance.tasks);
            (tasks.last_check.iter_mut()).for_each(|last| last.failed = finding.is_none());
            tasks.finding = finding;
        }
    }

    fn compare(&self, check: &HashCheck) -> Option<Finding> {
        let (mut sound, mut diverged) = (Vec::new(), Vec::new());
        for &(id, _) in &check.members {
            let slot = self
                .slot_with(id)
                .filter(|&slot| self.answers_manager(slot))?;
            self.raft_behind(slot).ok()?;
            match self.slots[slot].data?.diverged {
                true => diverged.push(id),
                false => sound.push(id),
            }
        }
        Some(match sound.len() * 2 > check.voters {
            _ if diverged.is_empty() => Finding::Agree,
            true => Finding::Differ(diverged),
            false => Finding::Split(vec![sound, diverged]),
        })
    }

    pub fn observe_maintenance(&mut self, observation: &mut Observation) -> Option<()> {
        let checks = self.slots.iter().filter_map(|slot| {
            let damaged = slot.data.is_none_or(|data| data.corrupt);
            let check = self.file_check(slot.pod.as_ref()?, damaged)?;
            Some((slot.name.clone(), check))
        });
        let raft = self.rafts.iter().find(|raft| {
            let seen = observation.membership.as_ref();
            seen.is_some_and(|seen| seen.cluster_id == raft.membership.cluster_id)
        });
        let freeze = raft.map(|raft| raft.freeze.unwrap_or(Freeze::Off));
        let Maintenance {
            defrags,
            last_run,
            frozen_by,
            tasks,
        } = &self.maintenance;
        observation.maintenance = MaintenanceFacts {
            defrag_run: defrags.first().map(|(run, _)| run.clone()),
            last_run: *last_run,
            policy: self.env.defrag_policy.then(|| DefragSchedule {
                rule: policy_rule(),
                window: Window::Always,
            }),
            disconnect_above: self.env.restarts_to_defragment.then_some(0),
            check_interval: Duration::from_hours(self.env.hash_checks.into()),
            frozen_by: frozen_by.then(|| "final".into()),
            frozen: freeze.is_some_and(|freeze| freeze != Freeze::Off),
            freeze,
            has_agents: self.env.file_checks,
            checks: BTreeMap::from_iter(checks),
            comparing: tasks.comparing.is_some(),
            last_check: tasks.last_check.clone(),
            ..Default::default()
        };
        let state = observation.state.as_ref()?;
        let tag = View::new(observation, state)
            .hash_check()
            .map(|check| check.tag);
        let facts = &mut observation.maintenance;
        facts.finding = (tasks.finding.clone())
            .filter(|_| tasks.last_check.as_ref().map(|last| &last.tag) == tag.as_ref());
        let (tag, _, call) = tasks.defrag.as_ref()?;
        (*tag == state.maintenance.current_member.as_ref()?.tag())
            .then(|| facts.call = call.clone())
    }

    fn file_check(&self, pod: &Pod, damaged: bool) -> Option<FileCheck> {
        let (made, end) = pod.file_check?;
        Some(match damaged {
            _ if self.now < end => FileCheck::NoDamage,
            _ if end < self.faults.no_attach_until => FileCheck::Failed(made),
            true => FileCheck::Damage("its database is damaged".into()),
            false => FileCheck::NoDamage,
        })
    }

    pub fn create_defrag(
        &mut self,
        name: &str,
        rule: DefragRule,
        created: Option<Timestamp>,
    ) -> Outcome {
        if (self.maintenance.defrags.iter()).any(|(run, _)| run.name == name) {
            return Err(StepError::Stale);
        }
        let uid = self.next_serial().to_string();
        let run = DefragRun {
            name: name.into(),
            resource_version: uid.clone(),
            uid,
            generation: None,
            rule,
            status: Default::default(),
        };
        self.maintenance.defrags.push((run, created));
        Ok(())
    }

    pub fn report_defrag(&mut self, basis: &Basis, status: &EtcdDefragStatus) -> Option<()> {
        let seen = basis.observation.maintenance.defrag_run.as_ref()?;
        let version = self.next_serial();
        let (run, created) = self.maintenance.defrags.first_mut()?;
        (run.resource_version == seen.resource_version).then_some(())?;
        (run.status, run.resource_version) = (status.clone(), version.to_string());
        if let Some(finished) = &status.completed_at {
            let (finished, failed) = (finished.0, status.phase == Some(DefragPhase::Failed));
            let ours = created.map(|created| FinishedRun {
                created,
                finished,
                failed,
            });
            self.maintenance.last_run = ours.or(self.maintenance.last_run);
            self.maintenance.defrags.remove(0);
        }
        Some(())
    }

    pub fn defragment(&mut self, basis: &Basis, call: &DefragMember) -> Outcome {
        let slot = self.observed_pod(basis, &call.member, false)?;
        let slow = self.faults.ongoing() && self.one_in(6);
        let end = self.within(if slow { 400 } else { 20 } * SECOND);
        self.maintenance.tasks.defrag = Some((call.tag(), slot, DefragCall::Running));
        if let Some(process) = self.pod_mut(slot).and_then(|pod| pod.process.as_mut()) {
            process.defragments_until = Some(end);
        }
        Ok(())
    }

    pub fn start_hash_check(&mut self, check: &HashCheck) {
        let (tag, started, end) = (check.tag.clone(), self.timestamp(), self.within(2 * SECOND));
        let tasks = &mut self.maintenance.tasks;
        tasks.last_check = Some(LastCheck {
            tag,
            started,
            failed: false,
        });
        (tasks.comparing, tasks.finding) = (Some((check.clone(), end)), None);
    }

    /// An alarm goes only after its cause.
    pub fn disarm(&mut self, basis: &Basis, alarm: Alarm) -> Outcome {
        let raft = self.raft_called(basis)?;
        let remains = |&slot: &usize| match alarm.kind {
            AlarmKind::NoSpace => self.is_full(slot, 100) && self.faults.lifecycle.churn.is_none(),
            AlarmKind::Corrupt => self.slots[slot]
                .data
                .is_some_and(|data| data.id == alarm.member && data.diverged),
        };
        let mut voters =
            (0..self.slots.len()).filter(|&slot| self.votes(slot) && self.holds_data(slot));
        let surprised = basis.disturbances.faults != self.audit.disturbances.faults;
        if let Some(slot) = voters.find(remains).filter(|_| !surprised) {
            let (kind, name) = (alarm.kind, &self.slots[slot].name);
            self.violate(2, format!("{kind:?} is disarmed before {name} is repaired"));
        }
        self.rafts[raft].alarms.remove(&alarm);
        Ok(())
    }

    /// Whether the manager has taken it out of service as corrupt.
    pub fn is_quarantined(&self, slot: usize) -> bool {
        self.state()
            .is_some_and(|state| state.maintenance.corrupt.contains(&self.slots[slot].name))
    }

    /// Where no majority can say which member is right, a person does.
    pub fn resolve_inconsistency(&mut self) -> bool {
        let raft = self.the_raft().or(self.rafts.len().checked_sub(1));
        let Some(raft) = raft.filter(|&raft| self.rafts[raft].voters() < 3) else {
            return false;
        };
        let voters = self.running(raft).filter(|&slot| self.votes(slot));
        let corrupt = voters.filter(|&slot| self.is_quarantined(slot)).count();
        if corrupt == self.rafts[raft].voters() {
            self.note_state_loss();
            self.state = None;
            self.note_fault(Fault::DeleteState);
        }
        let alarms = self.rafts[raft]
            .alarms
            .extract_if(.., |alarm| alarm.kind == AlarmKind::Corrupt);
        let mut resolved = alarms.count() > 0;
        for data in self.slots.iter_mut().flat_map(|slot| &mut slot.data) {
            resolved |= std::mem::take(&mut data.diverged);
        }
        if resolved {
            trace!(self, "a person makes the members agree");
        }
        resolved
    }

    /// Whether no alarm, freeze, defragmentation or differing member is left.
    pub fn is_maintained(&self, raft: usize) -> bool {
        let (state, in_use) = (&self.rafts[raft], self.in_use());
        let listed = |id: MemberId| state.membership.get(id).is_some();
        let mut files = (self.slots.iter().flat_map(|slot| slot.data)).filter(|it| listed(it.id));
        let due = |size| self.env.defrag_policy && policy_rule().selects(size, in_use, u64::MAX);
        state.alarms.is_empty()
            && state.freeze.is_none()
            && self.maintenance.defrags.is_empty()
            && !files.any(|data| data.diverged || due(data.size))
    }
}
