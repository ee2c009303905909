//! Chooses the one disruption that is under way, and takes its member through the gate and out of
//! the client Service.

use super::{
    gate::permit::{Disruption, Permit},
    leader,
    maintenance::defrag,
    membership::{links, remove, roll},
    rule::{Rule, first_of, rules},
    step::{Next, Step},
    wait::Wait,
};
use crate::{
    api::Reason,
    controllers::cluster::model::{Check, ClusterState, Draining, Member, Purpose, View, quorum},
    etcd::AlarmKind,
};
use std::time::Duration;

/// Time for every node's proxy to learn that a member has left the client Service.
const DRAIN: Duration = Duration::from_millis(1500);

pub const RULES: &[Rule] = rules![
    links::redial,
    remove::remove_unmanaged,
    leader::transfer,
    remove::remove_voter,
    roll::restart,
    defrag::defrag_run
];

pub fn next(view: &View) -> Option<Next> {
    view.membership?;
    let next = first_of(view, RULES);
    let is_under_way = match &next {
        Some(Next::Wait(wait)) => wait.is_exclusive(),
        next => next.is_some(),
    };
    if is_under_way || view.state.draining.is_none() {
        return next;
    }
    // Nothing needs the draining member any more, so it serves again.
    let state = ClusterState {
        draining: None,
        ..view.state.clone()
    };
    Next::quietly(vec![state.into()])
}

/// Drains `member` if it may have clients, and then gives the permit to `run`.
pub fn after_drain<A: Disruption>(
    view: &View,
    member: &Member,
    purpose: Purpose,
    permit: Result<Permit<A>, Wait>,
    run: impl FnOnce(Permit<A>) -> Option<Next>,
) -> Option<Next> {
    let (name, permit) = match permit {
        Ok(permit) => (member.name().to_owned(), permit),
        Err(wait) => return Some(Next::Wait(wait)),
    };
    // It serves again while the disruption is refused.
    if view.observation.refused(&permit.action().write()).is_some() && Check::WorksAround.is_on() {
        return None;
    }
    if cannot_prepare(view, member, purpose) {
        return None;
    }
    let may_have_clients = member.is_ready();
    if view.voters().count() == 1 || !(may_have_clients || member.leads) {
        return run(permit);
    }
    match (view.state.draining.as_ref()).filter(|it| it.member == name && it.purpose == purpose) {
        Some(draining) if view.has_passed(DRAIN, draining.since) => run(permit),
        Some(_) => Some(Next::Wait(Wait::Draining { member: name })),
        None => {
            let message = format!("Taking {name} out of the client Service");
            let draining = Some(Draining {
                member: name,
                purpose,
                since: view.now,
            });
            let state = ClusterState {
                draining,
                ..view.state.clone()
            };
            Next::with_event(vec![state.into()], Reason::Draining, message)
        }
    }
}

/// Whether a refused write would leave the budget counting on a member that is about to be of no
/// help.
fn cannot_prepare(view: &View, member: &Member, purpose: Purpose) -> bool {
    let (observation, voters) = (view.observation, view.voters().count());
    match purpose {
        Purpose::Restart => false,
        Purpose::Remove => member.healthy && observation.cannot_raise_budget(quorum(voters) + 1),
        // With NOSPACE the cluster takes no writes until it is defragmented.
        Purpose::Defragment => {
            let unlabel = Step::Label {
                member: member.name().into(),
                voter: false,
                serving: false,
            };
            observation.skips(&unlabel) && view.alarmed(AlarmKind::NoSpace).is_empty()
        }
    }
}
