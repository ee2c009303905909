//! What keeps the manager from writing or from seeing, though every member is sound.

use super::{
    faults::Fault,
    observe::letter,
    world::{SECOND, Time, World, trace},
};
use crate::{
    controllers::cluster::{
        act::error::{Outcome, StepError},
        model::{self, NodeState, Observation, PodState},
        plan::step::Step,
    },
    runtime::untyped::Unreadable,
};

/// Each lasts until its time. A slot of `None` is every member.
#[derive(Default)]
pub struct Obstacles {
    /// So many writes from now, that write and its like start to fail.
    pending: Option<(u8, Time)>,
    pub refused: Vec<Refused>,
    pub unready: (Time, usize),
    pub looks_failed: (Time, usize),
    pub no_metrics: (Time, Option<usize>),
    pub unreadable_member: (Time, usize),
    pub unreadable_restores_until: Time,
    pub no_growth_until: Time,
    pub uncached_node: (Time, usize),
    /// One of them lasts until the faults stop.
    pub lasting: bool,
}

pub struct Refused {
    /// How the names of the writes begin.
    pub prefix: String,
    pub until: Time,
    /// They are accepted, and have no effect.
    pub silently: bool,
}

impl World {
    pub fn inject_obstacle(
        &mut self,
        fault: Fault,
        victim: Option<usize>,
        until: Time,
    ) -> Option<()> {
        let node = victim.and_then(|slot| self.pod(slot)?.node);
        let (lasting, obstacles) = (self.rng.bool(), &mut self.faults.obstacles);
        let until = if lasting { Time::MAX } else { until };
        obstacles.lasting |= lasting;
        match fault {
            Fault::RefuseWrite => obstacles.pending = Some((self.rng.u8(..8), until)),
            Fault::SidecarUnready => obstacles.unready = (until, victim?),
            Fault::SidecarFails => {
                obstacles.looks_failed = (until, victim?);
                if self.rng.bool() {
                    self.faults.hidden = (until, victim);
                }
            }
            Fault::CloseMetrics => {
                obstacles.no_metrics = (until, victim.filter(|_| self.rng.bool()))
            }
            Fault::UnreadableMember => obstacles.unreadable_member = (until, victim?),
            Fault::UnreadableRestores => obstacles.unreadable_restores_until = until,
            Fault::UncachedNode => obstacles.uncached_node = (until, node?),
            _ => {
                obstacles.no_growth_until = until;
                self.edit(|settings| {
                    settings.members.gibibytes = (settings.members.gibibytes + 1).min(3)
                });
            }
        }
        Some(())
    }

    /// Refuses the writes whose names begin so, until the faults stop.
    pub fn refuse(&mut self, prefix: &str) {
        self.faults.obstacles.refused.push(Refused {
            prefix: prefix.into(),
            until: Time::MAX,
            silently: false,
        });
    }

    /// The outcome of a write that does not take place.
    pub fn obstruct(&mut self, step: &Step) -> Option<Outcome> {
        let obstacles = &mut self.faults.obstacles;
        let (write, pending) = (step.write().to_string(), obstacles.pending.take());
        if let Some((writes, until)) = pending {
            obstacles.pending = writes.checked_sub(1).map(|writes| (writes, until));
            if writes == 0 {
                let any_member = self.rng.bool();
                let prefix = write
                    .split(|c: char| any_member && c.is_ascii_digit())
                    .next()?
                    .into();
                // Only a write that is the same each time can be seen to have no effect.
                let silently = step.fingerprint().is_some() && self.rng.u8(..3) == 0;
                obstacles.refused.push(Refused {
                    prefix,
                    until,
                    silently,
                });
            }
        }
        let mut refused = obstacles.refused.iter();
        let refused = refused.find(|it| self.now < it.until && write.starts_with(&it.prefix))?;
        let silently = refused.silently && step.fingerprint().is_some();
        // The manager cannot know what it has failed to write.
        self.audit.disturbances.faults += u32::from(silently);
        let no_budget = matches!(step, Step::Budget { .. }) && self.budget.is_none();
        if no_budget || matches!(step, Step::Label { .. }) {
            self.audit.unbudgeted_until = Time::MAX;
        }
        let outcome = silently.then_some(()).ok_or(StepError::refused("denied"));
        trace!(self, "    {write} does not take place -> {outcome:?}");
        Some(outcome)
    }

    /// No write is tried more than ten times a second for long.
    pub fn count_write(&mut self, step: &Step) {
        let (since, count) = self.audit.writes.entry(step.write()).or_default();
        if self.now > *since + 10 * SECOND {
            (*since, *count) = (self.now, 0);
        }
        *count += 1;
        if *count > 100 {
            self.violate(5, format!("it tries to {} in a hot loop", step.write()));
        }
    }

    pub fn observe_obstacles(&self, observation: &mut Observation) {
        let (obstacles, now) = (&self.faults.obstacles, self.now);
        let mut unreadable = |kind: &str, name: &str| {
            observation.unreadable.push(Unreadable {
                kind: kind.into(),
                name: name.into(),
                cluster: None,
                cause: "unknown variant".into(),
            })
        };
        for (n, slot) in self.slots.iter().enumerate() {
            let Some(seen) = observation.members.get_mut(&slot.name) else {
                continue;
            };
            let hits = |(until, slot): (Time, usize)| now < until && slot == n;
            if hits(obstacles.unreadable_member) && seen.object.take().is_some() {
                unreadable("EtcdMember", &slot.name);
            }
            if hits((obstacles.no_metrics.0, obstacles.no_metrics.1.unwrap_or(n))) {
                seen.metrics_failed = seen.metrics.take().is_some();
            }
            if let Some(pod) = seen
                .pod
                .as_mut()
                .filter(|pod| !pod.stopped && hits(obstacles.looks_failed))
            {
                pod.state = PodState::Failing(model::Fault::RestoreFailed, String::new());
            }
        }
        if now < obstacles.unreadable_restores_until {
            (observation.restores.requests.drain(..))
                .for_each(|it| unreadable("EtcdRestore", &it.name));
        }
        if now < obstacles.uncached_node.0 {
            let node = letter(obstacles.uncached_node.1);
            (observation.eligible_nodes).retain(|place| place.node != node);
            // Only a live read proves a Node deleted.
            (observation.restores.nodes.entry(node)).or_insert(NodeState::Unreachable);
        }
    }
}
