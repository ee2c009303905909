//! One history: a cluster forms, faults are injected, the faults stop, and it must come to rest.

use super::{
    faults::{ActiveFaults, Evidence, Fault},
    manager::Outcome,
    settings::{Members, Settings, VERSIONS},
    world::{Environment, Node, SECOND, Slot, Time, World, trace},
};
use crate::controllers::cluster::{
    model::{Fault::Crowded, PodState, Stage, View},
    plan::{
        self,
        step::Next,
        wait::{BootstrapWait, Wait},
    },
};
use fastrand::Rng;
use std::{fmt::Debug, time::Duration};

/// Longer than any timer of the planner's, so a wait that lasts this long lasts for ever.
const FOR_EVER: Time = 4 * 3600 * SECOND;
/// Far more than the longest convergence takes.
const RECONCILES: usize = 2000;

/// Everything that is drawn from a seed before a history begins.
#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub env: Environment,
    pub settings: Settings,
    /// Few kinds at a time reach deeper than all at once.
    pub kinds: Vec<Fault>,
    pub faults: u32,
    /// Faults begin while the cluster forms.
    pub early: bool,
    pub keeps: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Settled,
    /// The faults destroyed the quorum's data, and the manager says so and waits.
    BeyondRepair,
}

impl Setup {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let in_memory = rng.u8(..6) == 0;
        let replicas = [1, 2, 3, 3, 3, 3, 4, 5][rng.usize(..8)];
        let evidence = [Evidence::Mark, Evidence::Status, Evidence::Volumes];
        let (plain, of_secrets) = Fault::ALL.split_at(Fault::ALL.len() - 5);
        let mut setup = Self {
            seed,
            env: Environment {
                nodes: rng.usize(replicas.max(3)..=6),
                local_volumes: rng.bool(),
                one_per_node: rng.u8(..3) == 0,
                expandable: rng.bool(),
                stale_dns: rng.bool(),
                lenient_add: rng.bool(),
                unreliable: rng.u8(..3) > 0,
                restore: !in_memory && rng.u8(..6) == 0,
                defrag_policy: rng.bool(),
                restarts_to_defragment: rng.bool(),
                hash_checks: rng.bool(),
                initial_check: rng.bool(),
                file_checks: !in_memory && rng.bool(),
                has_windows: seed % 5 == 3,
                is_limited: seed % 7 == 4,
                ..Default::default()
            },
            settings: Settings {
                replicas,
                replace_after: [10, 60, 300][rng.usize(..3)],
                members: Members {
                    version: VERSIONS[rng.usize(..4)],
                    in_memory,
                    gibibytes: 1,
                    ..Default::default()
                },
                ..Default::default()
            },
            kinds: (0..rng.usize(2..=6))
                .map(|_| plain[rng.usize(..plain.len())])
                .collect(),
            faults: rng.u32(1..=8),
            early: rng.u8(..5) == 0,
            keeps: evidence[rng.usize(..if in_memory { 2 } else { 3 })],
        };
        if rng.bool() {
            setup.add_restores(rng);
        }
        // Some faults matter only while there is work to do.
        for (fault, work) in [
            (Fault::DefragFails, Fault::Defragment),
            (Fault::SidecarFails, Fault::Reconfigure),
            (Fault::Cordon, Fault::Reconfigure),
        ] {
            setup
                .kinds
                .extend(setup.kinds.contains(&fault).then_some(work));
        }
        if seed % 8 == 2 {
            // A step down from these is a downgrade.
            setup.settings.members.version = VERSIONS[[3, 5][rng.usize(..2)]];
            setup.kinds.extend([Fault::ChangeVersion; 2]);
        }
        if seed % 12 == 11 {
            (setup.env.has_secrets, setup.settings.peer_tls) = (true, rng.bool());
            setup.settings.password = rng.bool().then_some(0);
            setup
                .kinds
                .extend((0..4).map(|_| of_secrets[rng.usize(..of_secrets.len())]));
        }
        setup
    }

    /// A failure is the broken promise. A history is the same at every run.
    pub fn run(&self) -> Result<Ending, String> {
        self.world().play(self)
    }

    /// Runs the history again, and lists what happens.
    pub fn transcript(&self) -> String {
        let mut world = self.world();
        world.trace = Some(vec![format!("{self:?}")]);
        let ending = world
            .play(self)
            .map_or_else(|broken| broken, |ending| format!("{ending:?}"));
        format!("{}\n{ending}", world.trace.unwrap_or_default().join("\n"))
    }

    pub fn world(&self) -> World {
        World {
            rng: Rng::with_seed(!self.seed),
            env: self.env.clone(),
            nodes: vec![Node::default(); self.env.nodes],
            ..Default::default()
        }
    }
}

impl World {
    fn play(&mut self, setup: &Setup) -> Result<Ending, String> {
        self.edit(|settings| *settings = setup.settings);
        if !setup.early {
            self.converge()?;
        }
        self.faults = ActiveFaults {
            kinds: setup.kinds.clone(),
            left: setup.faults + 1,
            countdown: self.rng.u32(..40),
            keeps: setup.keeps,
            ..Default::default()
        };
        let mut idle = 0;
        while self.faults.ongoing() {
            if matches!(self.reconcile_and_wait(&mut idle)?, Some(Next::Settled))
                && self.faults.ongoing()
            {
                self.next_fault();
            }
        }
        self.stop_faults();
        self.converge()
    }

    /// A reconcile and the pause after it, which grows while nothing can be done.
    fn reconcile_and_wait(&mut self, idle: &mut u32) -> Result<Option<Next>, String> {
        let outcome = self.reconcile();
        *idle = if matches!(outcome, Outcome::Acted) {
            0
        } else {
            *idle + 1
        };
        let plan = match outcome {
            Outcome::Idle(plan) => Some(plan),
            _ => None,
        };
        match &plan {
            Some(Next::Wait(wait)) => trace!(self, "{}: {wait}", wait.reason()),
            Some(_) => trace!(self, "Settled"),
            None => {}
        }
        if *idle > 0 {
            let longest = if self.faults.ongoing() { 7 } else { 11 };
            let retry = self.refusals.next_retry(self.timestamp());
            let retry = retry.map_or(Time::MAX, |retry| SECOND.max(retry.as_millis() as Time));
            self.elapse(retry.min(SECOND << (*idle - 1).min(longest)));
        } else if self.one_in(3) {
            self.elapse(SECOND / 10);
        }
        self.audit.violation.clone().map_or(Ok(plan), Err)
    }

    /// The fifth promise: the spec and then silence, or a wait that nothing could end.
    pub fn converge(&mut self) -> Result<Ending, String> {
        self.await_manager();
        let (mut idle, mut quiet_since) = (0, self.now);
        let mut complaint = "it never comes to rest".to_owned();
        for _ in 0..RECONCILES {
            let all_landed = self.late.is_empty();
            let plan = self.reconcile_and_wait(&mut idle)?;
            let waited = self.now - quiet_since;
            self.end_failing_recoveries();
            self.restart_for_link();
            if idle > 4
                && (self.follow_version_advice()
                    || self.make_room(plan.as_ref())
                    || self.follow_security_advice()
                    || self.resolve_inconsistency()
                    || self.recover_by_hand())
            {
                idle = 0;
                continue;
            }
            match plan {
                None => quiet_since = self.now,
                Some(Next::Settled) if all_landed && self.shortfall().is_none() => {
                    // Only the next hash check clears such a member.
                    let awaits_check =
                        (self.state()).is_some_and(|it| !it.maintenance.unchecked.is_empty());
                    self.elapse(FOR_EVER);
                    if matches!(self.reconcile_and_wait(&mut idle)?, Some(Next::Settled)) {
                        return Ok(Ending::Settled);
                    }
                    if self.has_failed_move() || awaits_check {
                        quiet_since = self.now;
                        continue;
                    }
                    complaint = "it does not stay silent".into();
                    break;
                }

                Some(Next::Wait(wait))
                    if idle > 6 && self.is_beyond_repair() && admits_loss(&wait) =>
                {
                    if !self.can_be_recovered() {
                        return Ok(Ending::BeyondRepair);
                    }
                    complaint = "no recovery succeeds, though there is a source".into();
                    break;
                }
                Some(plan) if waited > FOR_EVER => {
                    complaint = format!(
                        "it stays at {plan:?}, but {}",
                        self.shortfall().unwrap_or_default()
                    );
                    break;
                }
                Some(_) => {}
            }
        }
        self.violate(5, complaint);
        Err(self.audit.violation.clone().unwrap_or_default())
    }

    /// Without a quorum the manager moves no established member off the node that has a voter's volume.
    /// It reports the scheduler's words, and a person relaxes the anti-affinity.
    fn make_room(&mut self, plan: Option<&Next>) -> bool {
        let blocked = |slot: &Slot| {
            let home = slot.claim.as_ref().and_then(|claim| claim.node);
            let blocks = |other: &Slot| {
                let member_state = self.state().and_then(|state| state.member(&other.name));
                other.name != slot.name
                    && other.pod.as_ref().is_some_and(|pod| pod.node == home)
                    && member_state
                        .is_some_and(|member_state| member_state.stage == Stage::Established)
            };
            home.is_some() && slot.data.is_some() && self.slots.iter().any(blocks)
        };
        let stuck = matches!(plan, Some(Next::Wait(Wait::NoQuorum { .. })));
        let crowded = |slot: &Slot| {
            let state = slot.pod.as_ref().map(|pod| &pod.state);
            slot.data.is_some() && matches!(state, Some(PodState::Failing(Crowded, _)))
        };
        // A rebuilt cluster state takes every new member for established, and so moves none.
        let shut_out = |slot| blocked(slot) || (self.audit.state_lost && crowded(slot));
        stuck && self.slots.iter().any(shut_out) && std::mem::take(&mut self.env.one_per_node)
    }

    /// With no voter to spare, only a person restarts one that counts a working link as down.
    fn restart_for_link(&mut self) {
        let since = self.refusals.since("unhealthy cluster");
        let is_due = since.is_some_and(|at| at + Duration::from_mins(30) < self.timestamp());
        let is_sound = |&slot: &usize| {
            self.is_fit(slot) && self.slots[slot].data.is_some_and(|data| !data.diverged)
        };
        if !is_due || (0..self.slots.len()).filter(is_sound).count() > 2 {
            return;
        }
        for slot in 0..self.slots.len() {
            if (self.process(slot)).is_some_and(|it| it.marked_inactive.is_some()) {
                self.kill(slot);
                self.note_fault(Fault::KillProcess);
            }
        }
    }

    /// Where a version is refused, a person goes back to the series that the cluster runs.
    fn follow_version_advice(&mut self) -> bool {
        let (observation, _) = self.observe();
        let state = observation.state.as_ref();
        let (refused, oldest) = match state {
            Some(state) => (
                matches!(
                    View::new(&observation, state).spec_refused(),
                    Some(Wait::VersionRefused(_))
                ),
                state
                    .members
                    .iter()
                    .filter_map(|member_state| member_state.ran)
                    .min(),
            ),
            None => (
                matches!(
                    plan::next(&observation),
                    Next::Wait(Wait::VersionRefused(_))
                ),
                (self.slots.iter())
                    .filter_map(|slot| slot.claim.as_ref()?.ran)
                    .min(),
            ),
        };
        let raft = self.the_raft().map(|raft| &self.rafts[raft]);
        let agreed = raft.or(self.rafts.last()).and_then(|raft| raft.series);
        // A new series that only ran between two reconciles is unknown to the manager. After a rollback
        // it is etcd that refuses, in the termination message that the status quotes.
        let unseen = oldest.is_none_or(|ran| Some(ran.series()) < agreed)
            && observation
                .members
                .values()
                .all(|seen| seen.answer.is_none());
        let refused = refused || (unseen && Some(self.spec.template.version().series()) < agreed);
        let series = agreed.max(oldest.map(|version| version.series()));
        let version = VERSIONS
            .into_iter()
            .rfind(|version| Some(version.series()) == series);
        let version =
            version.filter(|v| refused && v.series() != self.spec.template.version().series());
        version
            .inspect(|&version| self.edit(|settings| settings.members.version = version))
            .is_some()
    }
}

fn admits_loss(wait: &Wait) -> bool {
    matches!(
        wait,
        Wait::NoQuorum { .. }
            | Wait::DataGone
            | Wait::Bootstrap(BootstrapWait::BackupsExist { .. })
            | Wait::BootstrapFailed { .. }
            | Wait::Forming { .. }
    )
}
