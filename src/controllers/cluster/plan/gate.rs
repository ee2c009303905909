//! The one gate. Every step that stops, removes or destroys something needs a [`Permit`], and
//! only this module can make one. A missing measurement counts as no.

use super::{step::Part, wait::Wait};
use crate::{
    controllers::cluster::model::{
        BuildState, Check, Member, MemberState, Phase, PodState, Purpose, Restoration, Stage, View,
        quorum,
    },
    etcd::{self, MemberId},
};
use std::fmt::Debug;

#[derive(Clone, Copy, Debug)]
pub struct Permit(());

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
        Purpose::Remove if Check::RemoveQuorum.is_off() => 0,
        Purpose::Restart if Check::RestartQuorum.is_off() => 0,
        Purpose::Remove => quorum(voters.saturating_sub(1)),
        // One or two voters have none to spare, so the user who asks for them accepts the outage.
        Purpose::Restart | Purpose::Defragment if voters <= 2 && view.spec.replicas <= 2 => {
            voters.saturating_sub(1)
        }
        // One at a time: a healthy voter waits for all the others, not only for a quorum.
        Purpose::Restart | Purpose::Defragment if healthy && Check::OneAtATime.is_on() => {
            quorum(voters).max(voters - 1)
        }
        Purpose::Restart | Purpose::Defragment => quorum(voters),
    };
    let others = view.voters().filter(|m| m.id() != Some(subject.id));
    enough(view, name, connected(others), needed)
}

/// May this learner vote? The larger cluster must have a quorum at once.
pub fn promote(view: &View, learner: &Member) -> Result<Permit, Wait> {
    let voters = view.membership.map_or(0, |m| m.voters().count());
    let fit = if learner.healthy {
        connected(view.voters().chain([learner]))
    } else {
        0
    };
    let needed = if Check::PromoteQuorum.is_on() {
        quorum(voters + 1)
    } else {
        0
    };
    enough(view, learner.name(), fit, needed)
}

/// May this Pod be deleted with no regard to quorum? Only if it is no part of one, and its data
/// does not go with it.
pub fn idle(view: &View, member: &Member) -> Option<Permit> {
    let pod = member.pod()?;
    // The kubelet's word may be old, so any sign of life overrules it.
    let alive = pod.ready || member.seen.metrics.is_some() || view.is_heard(member);
    let stopped = match Check::KubeletStopped.is_on() {
        true => pod.stopped && !alive,
        false => pod.state != PodState::Running,
    };
    let stopped = stopped && member.seen.answer.is_none();
    let no_part = stopped || member.is_alone() || member.is_surely_no_voter();
    (no_part && keeps_data(view, member)).then_some(Permit(()))
}

/// Whether its data outlives its Pod. A deleted claim lasts only as long as the Pod that uses it.
pub fn keeps_data(view: &View, member: &Member) -> bool {
    let deleted = member.seen.volume.as_ref().is_some_and(|v| v.terminating);
    let goes_with_pod = view.spec.in_memory() || deleted || member.lacks_claim();
    let has_writes = view.state.initialized && member.state.stage == Stage::Established;
    !goes_with_pod || !has_writes || Check::KeepsData.is_off()
}

/// May this Pod be deleted with no regard to quorum? Only if the member trusts none of the
/// cluster's certificates, a new Pod would, and its data does not go with it. A quorum that can be
/// seen is spared, unless it lives on old connections alone and no restarted member could rejoin it.
pub fn locked_out(view: &View, member: &Member) -> Option<Permit> {
    let dead = |tls: &crate::api::MemberTls| {
        let mut bundles = tls.client_trust.iter().chain(&tls.peer_trust);
        bundles.any(|id| view.observation.security.dead_bundles.contains(id))
    };
    let pod = member.pod().filter(|pod| !pod.terminating)?;
    let tls = pod.tls.as_ref()?;
    let closed = |id| view.observation.security.closed_to_peers.contains(id);
    let no_roll = view.membership.is_none() || tls.peer_trust.as_ref().is_some_and(closed);
    (dead(tls) && !dead(&view.wanted.tls) && no_roll && keeps_data(view, member))
        .then_some(Permit(()))
}

/// May every Pod stop? Only when the user asks for no replicas, and the data outlives the Pods.
pub fn pause(view: &View) -> Option<Permit> {
    (view.spec.replicas == 0 && !view.spec.in_memory()).then_some(Permit(()))
}

/// May this member's volume and Pod be destroyed?
pub fn dispose(member_state: &MemberState) -> Option<Permit> {
    (member_state.stage == Stage::Retired).then_some(Permit(()))
}

/// May this member retire? Only if it never had data, or a quorum says that it is no member.
pub fn may_retire(view: &View, member: &Member) -> bool {
    let never_started = member.state.stage == Stage::Planned;
    let confirmed =
        view.state.initialized && (view.membership.is_some() || Check::RetireConfirmed.is_off());
    member.entry.is_none() && (never_started || confirmed)
}

/// May this member be stopped ahead of a restore, to be read or to make room? Only if no client
/// and no data depends on its running.
pub fn sideline(view: &View, member: &Member, force: bool) -> Option<Permit> {
    if !keeps_data(view, member) && !member.is_lost() {
        return None;
    }
    if view.membership.is_some() && !member.votes() {
        return Some(Permit(()));
    }
    if view.membership.is_some() {
        let permit = disrupt(view, member.entry?, member.name(), Purpose::Restart);
        return permit.ok().filter(|_| view.voters().count() >= 3);
    }
    let follows = (member.seen.answer.as_ref()).is_some_and(|answer| answer.leader.is_some());
    let serves = follows || (member.pod().is_some_and(|pod| pod.ready) && !force);
    (!serves && view.unreachable_node(member).is_none()).then_some(Permit(()))
}

/// May every old member stop? Only while their successor holds verified data.
pub fn supersede(view: &View, restore: &Restoration) -> Option<Permit> {
    let first = view.observation.members.get(&restore.member.name)?;
    let holds_data = match view.spec.in_memory() {
        true => {
            let pod = first.pod.as_ref()?;
            let built = matches!(view.observation.restores.build, Some(BuildState::Done(..)));
            built && !pod.terminating && pod.state != PodState::Ended
        }
        false => !first.volume.as_ref()?.terminating,
    };
    let holds_data = holds_data || Check::Successor.is_off();
    (restore.phase == Phase::Stopping && holds_data).then_some(Permit(()))
}

/// May a new timeline start? Only if the old members that are not proven stopped are no quorum,
/// or a person answers for them.
pub fn succeed(view: &View, forced: bool) -> Option<Permit> {
    let proven = !view.could_be_a_quorum(|member| view.may_run(member)) || Check::Fencing.is_off();
    (forced || proven).then_some(Permit(()))
}

/// May this object of a name without a member be deleted? A volume only if it never served, or a
/// later timeline has a quorum.
pub fn discard(view: &View, name: &str, part: Part) -> Option<Permit> {
    let unused = view.state.restores.current.as_ref().is_some_and(|restore| {
        restore.member.name == name && matches!(restore.phase, Phase::Abandoned { .. })
    });
    let retained = view.observation.members.get(name)?.retained().is_some();
    let succeeded = view.membership.is_some() || Check::RetainedForQuorum.is_off();
    let spare = part != Part::Volume || unused || (retained && succeeded);
    (view.state.member(name).is_none() && spare).then_some(Permit(()))
}

fn enough(view: &View, member: &str, fit: usize, needed: usize) -> Result<Permit, Wait> {
    match fit >= needed {
        true => Ok(Permit(())),
        false => Err(Wait::Gate {
            member: member.into(),
            fit,
            needed,
            troubles: view.troubles(),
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
                .filter(|&&(b, b_id)| a_id != b_id && !are_connected((a, a_id), (b, b_id)))
                .count()
        };
        match group
            .iter()
            .map(unlinked)
            .enumerate()
            .max_by_key(|&(_, count)| count)
        {
            Some((worst, 1..)) if Check::ActivePeers.is_on() => drop(group.swap_remove(worst)),
            _ => return group.len(),
        }
    }
}

/// One side's word is enough. The other may have marked the link as down for a late error, and
/// raft needs only one of the two to dial.
fn are_connected((a, a_id): (&Member, MemberId), (b, b_id): (&Member, MemberId)) -> bool {
    match Check::OneSideHears.is_on() {
        true => a.hears(b_id) || b.hears(a_id),
        false => a.hears(b_id) && b.hears(a_id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::step::Step;
    use std::time::Duration;

    #[test]
    fn a_permit_lapses_and_other_steps_do_not() {
        let evict = Step::Evict {
            member: "c-0".into(),
            permit: Permit(()),
        };
        let (soon, late) = (Duration::from_secs(5), Duration::from_secs(20));
        assert!(!evict.has_lapsed(soon));
        assert!(evict.has_lapsed(late));
        assert!(!Step::MarkInitialized.has_lapsed(late));
    }
}
