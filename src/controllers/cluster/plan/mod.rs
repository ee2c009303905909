//! From an observation to the next steps, or to the reason for waiting. Pure: no client, no clock.
//!
//! The rules are asked in order. The first that has something to do wins; if none has, the first
//! reason for waiting does.

mod backup;
mod bootstrap;
mod check;
mod compaction;
mod consistency;
mod damage;
mod defrag;
mod disrupt;
mod facts;
#[cfg(test)]
mod fixture;
mod gate;
mod initialize;
mod join;
mod marks;
mod placement;
mod pods;
mod raft_log;
mod replacement;
mod restore;
mod roll;
mod security;
mod shrink;
mod space;
mod step;
mod version;
mod view;
mod wait;

pub use check::Check;
pub use gate::Permit;
pub use step::{Event, Part, Plan, Step};
pub use view::{Member, View};
pub use wait::Wait;

use super::observation::Observation;

/// `None` passes the question on.
type Rule = fn(&View) -> Option<Plan>;

const RULES: &[Rule] = &[
    // Catch up with what has happened, and finish what is half done.
    facts::record,
    raft_log::record,
    initialize::mark_initialized,
    pods::dispose_of_retired,
    restore::refuse,
    security::note_pause,
    pods::pause,
    // Bring every seat to a running Pod.
    placement::follow,
    join::give_up,
    consistency::skip_initial_check,
    pods::mend,
    pods::provide,
    security::unlock,
    initialize::bootstrap,
    consistency::judge,
    marks::sync,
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

pub fn plan(observation: &Observation) -> Plan {
    if let Some(held) = security::hold(observation) {
        return held;
    }
    let plan = match observation
        .state
        .as_ref()
        .filter(|it| !initialize::is_stale(it, observation))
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
        None => initialize::first_state(observation),
    };
    match plan {
        Plan::Do(..) if observation.spec.suspend => {
            take_stock(observation).unwrap_or(Plan::Wait(Wait::Suspended))
        }
        plan => plan,
    }
}

/// What a takeover does even while suspended, so that the status tells the truth before the roll.
fn take_stock(observation: &Observation) -> Option<Plan> {
    if observation.forbids_sync() {
        return None;
    }
    let Some(state) = &observation.state else {
        return Some(initialize::first_state(observation));
    };
    let view = View::new(observation, state);
    let rules: [Rule; 3] = [facts::record, initialize::mark_initialized, marks::sync];
    rules.iter().find_map(|rule| rule(&view))
}

fn apply_rules(view: &View) -> Plan {
    let mut first_wait = None;
    for rule in RULES {
        match rule(view) {
            Some(Plan::Wait(wait)) if !wait.is_exclusive() => drop(first_wait.get_or_insert(wait)),
            Some(plan) => return plan,
            None => {}
        }
    }
    first_wait.map_or(Plan::Settled, Plan::Wait)
}

fn report_lost_quorum(view: &View) -> Option<Plan> {
    view.without_quorum().map(Plan::Wait)
}

/// A refusal comes first: it holds back the rest of the spec, which may be what would mend a member.
fn report_unhealthy(view: &View) -> Option<Plan> {
    if let Some(refusal) = view.refusal.clone() {
        return Some(Plan::Wait(match view.awaits_backup {
            true => Wait::Backup(refusal),
            false => Wait::VersionRefused(refusal),
        }));
    }
    let member = view.members.iter().find(|member| !member.healthy)?;
    Some(Plan::Wait(Wait::Member {
        member: member.name().into(),
        trouble: member.trouble(),
    }))
}
