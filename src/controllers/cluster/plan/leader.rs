//! The one rule that moves the leadership, so that no two can undo each other.

use super::{
    gate,
    step::{Next, Step},
};
use crate::{
    api::Reason,
    controllers::cluster::model::{Check, Member, View},
};

/// Moves it off a member that is about to be disrupted, or else off a cordoned node: etcd itself
/// hands it over only after its clients have gone.
pub fn transfer(view: &View) -> Option<Next> {
    let leader = view
        .leader()
        .filter(|leader| leader.facts.answer.is_some())?;
    let unfitness = |member: &Member| {
        let draining = view.is_draining(member);
        let cordoned = member.pod().is_some_and(|pod| pod.cordoned);
        (
            draining && (member.leads || Check::OneLeaderChoice.is_on()),
            cordoned,
        )
    };
    // Of the fittest, the one that will have to hand it over again latest.
    let followers = view
        .voters()
        .filter(|member| member.healthy && !member.leads);
    let to = followers.min_by_key(|m| {
        (
            unfitness(m),
            view.replacement_reason(m).is_some(),
            !m.runs(&view.wanted),
        )
    })?;
    if unfitness(to) >= unfitness(leader) {
        return None;
    }
    let message = format!(
        "Moving the leadership from {} to {}",
        leader.name(),
        to.name()
    );
    Next::with_event(
        vec![Step::MoveLeader(gate::transfer(view, to)?)],
        Reason::MovingLeader,
        message,
    )
}
