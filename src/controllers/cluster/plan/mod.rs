//! From an observation to the next steps, or to the reason for waiting. Pure: no client, no clock.
//!
//! The rules are asked in order. The first that has something to do wins; if none has, the first
//! reason for waiting does.

mod disrupt;
#[cfg(test)]
pub mod fixture;
pub mod gate;
mod maintenance;
mod membership;
mod restore;
pub mod security;
pub mod step;
pub mod wait;

use super::model::{Observation, View};
use maintenance::{compaction, consistency, defrag, space};
use membership::{bootstrap, damage, join, labels, placement, pods, raft_log, record, roll};
use step::Next;
use wait::Wait;

/// `None` passes the question on.
type Rule = fn(&View) -> Option<Next>;

const RULES: &[Rule] = &[
    // Catch up with what has happened, and finish what is half done.
    record::record,
    raft_log::record,
    bootstrap::mark_initialized,
    pods::dispose_of_retired,
    restore::refuse,
    security::note_pause,
    pods::pause,
    // Bring every member to a running Pod.
    placement::follow,
    join::give_up,
    consistency::skip_initial_check,
    pods::mend,
    pods::provide,
    security::unlock,
    bootstrap::bootstrap,
    consistency::judge,
    labels::sync,
    restore::next,
    damage::check,
    defrag::follow,
    // From here on, nothing happens without a quorum.
    report_lost_quorum,
    security::update_peer_url,
    consistency::settle,
    space::relieve,
    disrupt::next,
    join::advance,
    join::plan_new_members,
    raft_log::extend,
    roll::grow_volumes,
    security::authenticate,
    restore::align_users,
    compaction::next,
    defrag::schedule,
    placement::begin,
    report_unhealthy,
    security::report,
];

pub fn plan(observation: &Observation) -> Next {
    if let Some(held) = security::hold(observation) {
        return held;
    }
    let plan = match observation
        .state
        .as_ref()
        .filter(|it| !bootstrap::is_stale(it, observation))
    {
        Some(state) => {
            let view = View::new(observation, state);
            // A refusal changes nothing, and must not wait: the restore would strike when let go.
            if observation.spec.suspend
                && let Some(refusal) = restore::refuse(&view)
            {
                return refusal;
            }
            apply_rules(&view)
        }
        None => bootstrap::first_state(observation),
    };
    match plan {
        Next::Do(..) if observation.spec.suspend => {
            take_stock(observation).unwrap_or(Next::Wait(Wait::Suspended))
        }
        plan => plan,
    }
}

/// What a takeover does even while suspended, so that the status tells the truth before the roll.
fn take_stock(observation: &Observation) -> Option<Next> {
    if observation.forbids_sync() {
        return None;
    }
    let Some(state) = &observation.state else {
        return Some(bootstrap::first_state(observation));
    };
    let view = View::new(observation, state);
    let rules: [Rule; 3] = [record::record, bootstrap::mark_initialized, labels::sync];
    rules.iter().find_map(|rule| rule(&view))
}

fn apply_rules(view: &View) -> Next {
    let mut first_wait = None;
    for rule in RULES {
        match rule(view) {
            Some(Next::Wait(wait)) if !wait.is_exclusive() => drop(first_wait.get_or_insert(wait)),
            Some(plan) => return plan,
            None => {}
        }
    }
    first_wait.map_or(Next::Settled, Next::Wait)
}

fn report_lost_quorum(view: &View) -> Option<Next> {
    view.without_quorum().map(Next::Wait)
}

/// A refusal comes first: it holds back the rest of the spec, which may be what would mend a member.
fn report_unhealthy(view: &View) -> Option<Next> {
    if let Some(refusal) = view.refusal.clone() {
        return Some(Next::Wait(match view.awaits_backup {
            true => Wait::Backup(refusal),
            false => Wait::VersionRefused(refusal),
        }));
    }
    let member = view.members.iter().find(|member| !member.healthy)?;
    Some(Next::Wait(Wait::Member {
        member: member.name().into(),
        trouble: member.trouble(),
    }))
}
