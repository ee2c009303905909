//! How the rules work around writes that are refused or have no effect.
//!
//! A refusal that may end in a moment blocks everything. After that, the rule that needs the write
//! is skipped until the write is due again, and the later rules go on.

use super::{
    step::{Next, Step, state_write},
    wait::Wait,
};
use crate::{
    controllers::cluster::model::{Check, Observation},
    runtime::refusals::Refusal,
};

impl Observation {
    /// Whether a rule with steps that are independent of each other should leave this one out.
    pub fn skips(&self, step: &Step) -> bool {
        !self.refusals.is_empty()
            && self.refused(&step.write()).is_some()
            && Check::WorksAround.is_on()
    }

    pub fn unskipped(&self, steps: impl IntoIterator<Item = Step>) -> Vec<Step> {
        steps.into_iter().filter(|step| !self.skips(step)).collect()
    }

    /// Whether the disruption budget allows more evictions than it should, and cannot be raised.
    pub fn cannot_raise_budget(&self, min_available: usize) -> bool {
        self.budget.is_some_and(|budget| budget < min_available)
            && self.skips(&Step::Budget { min_available })
            && Check::BudgetFirst.is_on()
    }

    /// The first refusal that keeps these steps from being taken.
    pub fn obstacle(&self, steps: &[Step]) -> Option<&Refusal> {
        if self.refusals.is_empty() {
            return None;
        }
        // A state that cannot be brought up to date is a basis only for what harms nobody.
        let harmless = |step: &Step| {
            matches!(
                step,
                Step::Create { .. }
                    | Step::Touch { .. }
                    | Step::Label { .. }
                    | Step::Budget { .. }
                    | Step::ReportRestore { .. }
            )
        };
        let state = (!steps.iter().all(harmless)).then(state_write);
        let mut writes = state.into_iter().chain(steps.iter().map(Step::write));
        writes.find_map(|write| self.refusal(&write))
    }

    /// `None` skips the rule.
    pub fn unless_refused(&self, next: Next) -> Option<Next> {
        let Next::Do(steps, _) = &next else {
            return Some(next);
        };
        match self.obstacle(steps) {
            None => Some(next),
            Some(refusal) if refusal.brief || Check::WorksAround.is_off() => {
                Some(Next::Wait(Wait::Blocked(refusal.clone())))
            }
            Some(_) => None,
        }
    }

    /// For steps that no later rule may overtake.
    pub fn or_blocked(&self, next: Next) -> Next {
        match &next {
            Next::Do(steps, _) if let Some(refusal) = self.obstacle(steps) => {
                Next::Wait(Wait::Blocked(refusal.clone()))
            }
            _ => next,
        }
    }
}

/// Names a refusal, unless the wait says more.
pub fn report(observation: &Observation, next: Next) -> Next {
    let says_more = match &next {
        Next::Do(..) => true,
        Next::Settled => false,
        Next::Wait(wait) => matches!(
            wait,
            Wait::Blocked(_)
                | Wait::NoQuorum { .. }
                | Wait::DataGone
                | Wait::Bootstrap(_)
                | Wait::BootstrapFailed { .. }
                | Wait::Restoring { .. }
                | Wait::Draining { .. }
                | Wait::Suspended
        ),
    };
    match observation.refusals.lasting(observation.now) {
        Some(refusal) if !says_more => {
            Next::Wait(Wait::Refused(with_advice(observation, refusal.clone())))
        }
        _ => next,
    }
}

fn with_advice(observation: &Observation, mut refusal: Refusal) -> Refusal {
    let members = observation.members.values();
    let retained =
        members.filter_map(|facts| facts.volume.as_ref().filter(|it| it.retained.is_some()));
    let retained = Vec::from_iter(retained.map(|volume| &*volume.reference.name)).join(", ");
    let about = |words| refusal.message.contains(words);
    if about("PersistentVolumeClaim") && about("exceeded quota") && !retained.is_empty() {
        refusal.message += &format!(
            "; the retained claims {retained} count too: delete their EtcdRestore, or raise the quota"
        );
    }
    refusal
}
