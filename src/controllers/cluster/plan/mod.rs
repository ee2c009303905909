//! From an observation to the next steps, or to the reason for waiting. Pure: no client, no clock.
//!
//! The rules are asked in order. The first that has something to do wins; if none has, the first
//! reason for waiting does.

mod adopt;
mod disrupt;
#[cfg(test)]
pub mod fixture;
pub mod gate;
mod leader;
mod maintenance;
mod membership;
mod network_policy;
pub mod orphans;
mod refusals;
mod report;
mod restore;
mod restored;
pub mod rollout;
pub mod rule;
pub mod security;
mod standby;
pub mod step;
pub mod sync;
#[cfg(test)]
mod tests;
pub mod wait;

use super::model::{Objects, Observation, SecurityInputs, View};
use crate::runtime::Settings;
use maintenance::{compaction, consistency, defrag, freeze, space};
use membership::{
    bootstrap, damage, downgrade, join, labels, placement, pods, raft_log, record, roll,
};
use rule::{Rule, first_of, rules};
use step::{Next, Plan, Step};
use wait::Wait;

pub const RULES: &[Rule] = rules![
    // No other rule applies to a cluster that has no members, or is stopping them for good.
    standby::follow,
    standby::stop,
    // Catch up with what has happened, and finish what is half done.
    record::retire,
    record::record,
    raft_log::record,
    bootstrap::mark_initialized,
    pods::dispose_of_retired,
    restore::refuse,
    security::record_pause,
    pods::pause,
    // Bring every member to a running Pod.
    placement::follow,
    join::give_up,
    consistency::skip_initial_check,
    pods::recreate,
    pods::provide,
    security::replace_dead_ca,
    bootstrap::bootstrap,
    consistency::record,
    labels::sync,
    freeze::sync,
    restore::next,
    standby::start,
    standby::demote,
    damage::check,
    defrag::follow,
    // From here on, nothing happens without a quorum.
    report::lost_quorum,
    report::unreadable,
    security::update_peer_url,
    consistency::disarm,
    space::relieve,
    downgrade::cancel,
    disrupt::next,
    join::advance,
    join::plan_new_members,
    raft_log::extend,
    downgrade::enable,
    roll::grow_volumes,
    security::authenticate,
    restore::align_users,
    compaction::next,
    defrag::schedule,
    placement::begin,
    report::unhealthy,
    report::metrics_unreachable,
    security::report,
    rollout::report,
    report::outdated,
];

/// The rules that `disrupt::next` asks.
#[cfg(test)]
pub const DISRUPTIONS: &[Rule] = disrupt::RULES;

/// Completes `observation` with what follows from the Secrets.
pub fn plan(
    observation: &mut Observation,
    objects: &Objects,
    secrets: &SecurityInputs,
    settings: &Settings,
) -> anyhow::Result<Plan> {
    let certificates = security::certificates::resolve(secrets, observation)?;
    // Until this is done, the objects do not say where the members' data is.
    let takeover = Next::quietly(adopt::steps(objects));
    if let Some(takeover) =
        takeover.or_else(|| Next::quietly(restored::steps(observation, objects)))
    {
        return Ok(Plan {
            next: observation.or_blocked(takeover),
            sync: Vec::new(),
        });
    }
    let mut next = next(observation);
    if let Next::Do(steps, _) = &mut next
        && objects.state.is_none()
        && steps
            .first()
            .and_then(Step::state)
            .is_some_and(|state| !state.initialized)
    {
        steps.splice(..0, network_policy::before_first_member(objects, settings));
        next = observation.or_blocked(next);
    }
    let mut sync = sync::background(observation);
    if !observation.forbids_sync() {
        sync.extend(certificates);
        sync.extend(sync::objects(
            observation,
            objects,
            &secrets.stored,
            settings,
        ));
    }
    sync.retain(|step| observation.refusal(&step.write()).is_none());
    Ok(Plan { next, sync })
}

pub fn next(observation: &Observation) -> Next {
    let next =
        security::block_bootstrap(observation).unwrap_or_else(|| match observation.spec.suspend {
            true => suspended(observation),
            false => unsuspended(observation),
        });
    if let (Next::Do(steps, _), Some(state)) = (&next, &observation.state) {
        let unpermitted =
            |step: &Step| matches!(step, Step::Record(new) if state.is_disrupted_by(new));
        debug_assert!(!steps.iter().any(unpermitted), "no permit for {steps:?}");
    }
    refusals::report(observation, next)
}

fn view(observation: &Observation) -> Option<View<'_>> {
    let state = observation.state.as_ref();
    let state = state.filter(|state| !bootstrap::is_stale(state, observation))?;
    Some(View::new(observation, state))
}

fn unsuspended(observation: &Observation) -> Next {
    match view(observation) {
        Some(view) => first_of(&view, RULES).unwrap_or(Next::Settled),
        None => observation.or_blocked(bootstrap::first_state(observation)),
    }
}

fn suspended(observation: &Observation) -> Next {
    let view = view(observation);
    // Failing a restore changes no member, and must not wait, or it would replace data later.
    if let Some(failure) = (view.as_ref()).and_then(|view| first_of(view, rules![restore::refuse]))
    {
        return failure;
    }
    match (unsuspended(observation), view) {
        (Next::Do(..), _) if observation.forbids_sync() => Next::Wait(Wait::Suspended),
        // A takeover keeps its records meanwhile, so that the status is true before the roll.
        (Next::Do(..), Some(view)) => {
            let records = rules![
                record::retire,
                record::record,
                bootstrap::mark_initialized,
                labels::sync
            ];
            first_of(&view, records).unwrap_or(Next::Wait(Wait::Suspended))
        }
        (next, _) => next,
    }
}
