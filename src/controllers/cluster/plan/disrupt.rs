//! Chooses the one disruption that is under way, and walks its member up to it: through the gate,
//! out of the leadership, out of the client Service.

use super::{
    gate::{self, Permit},
    membership::{remove, roll},
    step::{Next, Step},
    wait::Wait,
};
use crate::{
    api::Reason,
    controllers::cluster::model::{ClusterState, Draining, Member, Purpose, View},
};
use std::time::Duration;

/// Time for every node's proxy to learn that a member has left the client Service.
const DRAIN: Duration = Duration::from_millis(1500);

pub fn next(view: &View) -> Option<Next> {
    view.membership?;
    let mut first_wait = None;
    for rule in [
        remove::remove_unmanaged,
        leave_cordoned_node,
        remove::remove_voter,
        roll::restart,
        super::maintenance::defrag::defrag_run,
    ] {
        match rule(view) {
            Some(Next::Wait(wait)) if !wait.is_exclusive() => drop(first_wait.get_or_insert(wait)),
            Some(plan) => return Some(plan),
            None => {}
        }
    }
    // Nothing wants the member that is draining any more, so it serves again.
    if view.state.draining.is_some() {
        return Next::quietly(vec![
            ClusterState {
                draining: None,
                ..view.state.clone()
            }
            .into(),
        ]);
    }
    first_wait.map(Next::Wait)
}

/// The next move towards disrupting `member`; `strike` makes the last one.
pub fn approach(
    view: &View,
    member: &Member,
    purpose: Purpose,
    run: impl FnOnce(Permit) -> Option<Next>,
) -> Option<Next> {
    let name = member.name();
    let permit = match gate::disrupt(view, member.entry?, name, purpose) {
        Ok(permit) => permit,
        Err(wait) => return Some(Next::Wait(wait)),
    };
    let may_have_clients = member
        .pod()
        .is_some_and(|pod| pod.ready && !pod.terminating);
    if view.voters().count() == 1 || !(may_have_clients || member.leads) {
        return run(permit);
    }
    if member.leads
        && member.seen.answer.is_some()
        && let Some(transferee) = transferee(view)
    {
        return hand_over(member, transferee);
    }
    match &view.state.draining {
        Some(draining) if draining.member == name && draining.purpose == purpose => {
            match view.has_passed(DRAIN, draining.since) {
                true => run(permit),
                false => Some(Next::Wait(Wait::Draining {
                    member: name.into(),
                })),
            }
        }
        _ => {
            let draining = Some(Draining {
                member: name.into(),
                purpose,
                since: view.now,
            });
            let state = ClusterState {
                draining,
                ..view.state.clone()
            };
            Next::with_event(
                vec![state.into()],
                Reason::Draining,
                format!("taking {name} out of the client Service"),
            )
        }
    }
}

/// A drain is about to evict the leader, and etcd hands over only after its clients have gone.
fn leave_cordoned_node(view: &View) -> Option<Next> {
    let leader = view
        .leader()
        .filter(|leader| leader.healthy && is_cordoned(leader))?;
    hand_over(
        leader,
        transferee(view).filter(|transferee| !is_cordoned(transferee))?,
    )
}

fn is_cordoned(member: &Member) -> bool {
    member.pod().is_some_and(|pod| pod.cordoned)
}

/// The follower that will have to hand over again latest.
fn transferee<'a>(view: &'a View) -> Option<&'a Member<'a>> {
    let followers = view
        .voters()
        .filter(|member| member.healthy && !member.leads);
    followers.min_by_key(|m| {
        (
            is_cordoned(m),
            view.replacement_reason(m).is_some(),
            !m.runs(view.wanted),
        )
    })
}

fn hand_over(leader: &Member, transferee: &Member) -> Option<Next> {
    let message = format!(
        "moving the leadership from {} to {}",
        leader.name(),
        transferee.name()
    );
    Next::with_event(
        vec![Step::MoveLeader {
            to: transferee.id()?,
        }],
        Reason::MovingLeader,
        message,
    )
}
