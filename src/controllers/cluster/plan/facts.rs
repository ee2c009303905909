//! Brings the roster up to date with what was observed.

use super::{gate, step::Plan, view::View};
use crate::{
    api::names,
    controllers::cluster::{
        observation::{Observation, PodState},
        roster::{Roster, Seat, Stage},
    },
};

pub fn record(view: &View) -> Option<Plan> {
    let mut roster = view.roster.clone();
    for (seat, member) in roster
        .seats
        .iter_mut()
        .filter(|seat| seat.stage != Stage::Retired)
        .zip(&view.members)
    {
        seat.listed |= member.seen.object.is_some();
        if seat.stage != Stage::Planned {
            seat.id = seat.id.or(member.id());
            seat.voter = member.votes();
        }
        if let Some(answer) = member
            .seen
            .answer
            .as_ref()
            .filter(|answer| Some(answer.member_id) == seat.id)
        {
            seat.ran = answer.version.parse().ok().or(seat.ran);
        }
        match member.pod().map(|pod| (&pod.state, &pod.node)) {
            Some((PodState::Running, node)) => seat.node = Some(node.clone()),
            Some((PodState::Ended, node)) if seat.node.as_ref() == Some(node) => seat.node = None,
            _ => {}
        }
        seat.proven |= member.healthy && member.runs(&seat.template);

        // A member that its peers hear and its kubelet finds ready is only out of our own reach.
        // Without a quorum the clock stops, so that after a blackout nobody is replaced at once.
        let fine = member.healthy
            || (view.is_heard(member)
                && member
                    .pod()
                    .is_some_and(|pod| pod.ready && !pod.terminating));
        let has_turn = (view.roster.care.turn.iter()).any(|turn| turn.member == seat.name);
        let down = !fine
            && !has_turn
            && member.votes()
            && view.membership.is_some()
            && !view.has_shared_fault(member);
        seat.down_since = down.then(|| seat.down_since.unwrap_or(view.now));

        if !matches!(seat.stage, Stage::Planned) && gate::may_retire(view, member) {
            seat.enter(Stage::Retired, view.now);
            seat.voter = false;
        }
    }
    if roster.born {
        seat_the_unknown(view.observation, &mut roster);
        if let Some(membership) = view.membership {
            roster.cluster_id = Some(membership.cluster_id);
            roster.size = roster
                .size
                .max(membership.voters().count())
                .min(view.spec.replicas.max(1));
            if view.joiners().next().is_none() && membership.voters().count() >= view.spec.replicas
            {
                roster.failed_joins = 0;
            }
        }
    }
    (roster != *view.roster).then(|| Plan::Do(vec![roster.into()], None))
}

/// Gives a sealed seat to each Pod, volume or EtcdMember that has none. If etcd then says that it
/// is no member, it retires like any other.
pub fn seat_the_unknown(observation: &Observation, roster: &mut Roster) {
    let spec = &observation.spec;
    let asked = if roster.default_quota {
        &spec.template
    } else {
        &spec.template_without_quota
    };
    for (name, seen) in &observation.members {
        let other_timeline = seen
            .volume
            .as_ref()
            .is_some_and(|volume| volume.timeline != roster.timeline);
        let leaving = seen.volume.as_ref().is_none_or(|volume| volume.terminating)
            && seen.pod.as_ref().is_none_or(|pod| pod.terminating)
            && seen.object.as_ref().is_none_or(|object| object.terminating);
        let apart = seen.kept().is_some() || roster.restores.accounts_for(name);
        if other_timeline || apart || leaving || roster.seat(name).is_some() {
            continue;
        }
        let template = seen
            .object
            .as_ref()
            .map_or(asked, |object| &object.template);
        let mut seat = Seat::new(
            name.clone(),
            Stage::Sealed,
            template.clone(),
            observation.now,
        );
        seat.ran = seen.volume.as_ref().and_then(|volume| volume.ran);
        // Until etcd can say, assume what keeps clients and the disruption budget as they are.
        seat.voter = seen.pod.as_ref().is_none_or(|pod| pod.voter_label);
        roster.seats.push(seat);
        let ordinal = names::ordinal(&spec.name, name);
        roster.next_ordinal = roster
            .next_ordinal
            .max(ordinal.map_or(0, |n| n.saturating_add(1)));
    }
}
