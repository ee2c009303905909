//! Maintenance windows that close, and other clusters that go first, for as long as faults go on.

use super::world::{SECOND, World};
use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Observation, RolloutFacts, View},
        plan::{self, step::Next},
    },
    runtime::{rollouts::Turn, windows::Openness},
};

impl World {
    pub fn observe_rollout(&self, observation: &mut Observation) {
        let (own, period) = (&self.env, self.now / (20 * SECOND));
        let is_closed = own.has_windows && self.faults.ongoing() && !period.is_multiple_of(3);
        let turn = match self.faults.ongoing() && period.is_multiple_of(2) {
            true => Turn::Denied(Reason::WaitingForRolloutSlot, String::new()),
            false => Turn::Granted,
        };
        observation.rollout = RolloutFacts {
            window: match is_closed {
                true => Openness::Closed(None),
                false => Openness::Open,
            },
            is_limited: own.is_limited,
            turn: Some(turn).filter(|_| self.rollout.as_ref().is_some_and(|it| it.awaits_turn())),
            last: self.rollout.clone(),
            ..RolloutFacts::default()
        };
    }

    /// The manager writes no status after bookkeeping.
    pub fn publish_rollout(&mut self, observation: &Observation, next: &Next) {
        let is_used = self.env.has_windows || self.env.is_limited;
        let state = observation.state.as_ref().filter(|it| it.initialized);
        if let Some(state) = state.filter(|_| is_used && !matches!(next, Next::Do(_, None))) {
            self.rollout = plan::rollout::status(&View::new(observation, state));
        }
    }
}
