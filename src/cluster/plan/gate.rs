//! The one gate. Every step that stops, removes or destroys something needs a [`Permit`], and
//! only this module can make one. A missing measurement counts as no.

use super::{
    view::{Member, View},
    wait::Wait,
};
use crate::{
    cluster::{
        observation::PodState,
        roster::{Purpose, Seat, Stage},
    },
    etcd::{self, MemberId},
};

#[derive(Clone, Copy, Debug)]
pub struct Permit(());

pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

/// May this member of etcd be restarted or removed now?
pub fn disrupt(
    view: &View,
    subject: &etcd::Member,
    name: &str,
    purpose: Purpose,
) -> Result<Permit, Wait> {
    let voters = view.membership.map_or(0, |m| m.voters().count());
    if subject.is_learner {
        return Ok(Permit(()));
    }
    let healthy = view
        .voters()
        .any(|m| m.id() == Some(subject.id) && m.healthy);
    let needed = match purpose {
        Purpose::Remove => quorum(voters.saturating_sub(1)),
        // One or two voters have none to spare, so the user who asks for them accepts the outage.
        Purpose::Restart if voters <= 2 && view.spec.replicas <= 2 => voters.saturating_sub(1),
        // One at a time: a healthy voter waits for all the others, not only for a quorum.
        Purpose::Restart if healthy => quorum(voters).max(voters - 1),
        Purpose::Restart => quorum(voters),
    };
    let others = view.voters().filter(|m| m.id() != Some(subject.id));
    enough(name, connected(others), needed)
}

/// May this learner vote? The larger cluster must have a quorum at once.
pub fn promote(view: &View, learner: &Member) -> Result<Permit, Wait> {
    let voters = view.membership.map_or(0, |m| m.voters().count());
    let fit = if learner.healthy {
        connected(view.voters().chain([learner]))
    } else {
        0
    };
    enough(learner.name(), fit, quorum(voters + 1))
}

/// May this Pod be deleted with no regard to quorum? Only if etcd does not run in it, and its
/// data does not go with it.
pub fn idle(view: &View, member: &Member) -> Option<Permit> {
    let pod = member.pod()?;
    let stopped = pod.state != PodState::Running && member.seen.answer.is_none();
    let keeps_data = !view.spec.in_memory() || member.seat.stage != Stage::Sealed;
    (stopped && keeps_data).then_some(Permit(()))
}

/// May every Pod stop? Only when the user asks for no replicas, and the data outlives the Pods.
pub fn pause(view: &View) -> Option<Permit> {
    (view.spec.replicas == 0 && !view.spec.in_memory()).then_some(Permit(()))
}

/// May this seat's volume and Pod be destroyed?
pub fn dispose(seat: &Seat) -> Option<Permit> {
    (seat.stage == Stage::Retired).then_some(Permit(()))
}

/// May this seat retire? Only if it never had data, or a quorum says that it is no member.
pub fn may_retire(view: &View, member: &Member) -> bool {
    let never_started = member.seat.stage == Stage::Planned;
    let confirmed = view.roster.born && view.membership.is_some();
    member.entry.is_none() && (never_started || confirmed)
}

fn enough(member: &str, fit: usize, needed: usize) -> Result<Permit, Wait> {
    match fit >= needed {
        true => Ok(Permit(())),
        false => Err(Wait::Gate {
            member: member.into(),
            fit,
            needed,
        }),
    }
}

/// How many of these are healthy and all reach each other. Being ready is not enough: two members
/// that restarted in turn may each still dial the other's old address.
fn connected<'a>(candidates: impl Iterator<Item = &'a Member<'a>>) -> usize {
    let mut group: Vec<(&Member, MemberId)> = candidates
        .filter(|m| m.healthy)
        .filter_map(|m| Some((m, m.id()?)))
        .collect();
    loop {
        let unlinked = |&(a, a_id): &(&Member, MemberId)| {
            group
                .iter()
                .filter(|&&(b, b_id)| a_id != b_id && !(a.hears(b_id) && b.hears(a_id)))
                .count()
        };
        match group
            .iter()
            .map(unlinked)
            .enumerate()
            .max_by_key(|&(_, count)| count)
        {
            Some((worst, 1..)) => drop(group.swap_remove(worst)),
            _ => return group.len(),
        }
    }
}
