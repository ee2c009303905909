//! Which voter leaves, and when. A healthy one goes after its replacement has come; a dead one
//! goes first, because etcd adds no member while a voter is unreachable.

use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Fault, Member, PodFacts, Purpose, ReplacementReason, Stage, View},
        plan::{
            disrupt::after_drain,
            gate,
            step::{Next, Step},
        },
    },
};
use std::cmp::Reverse;

/// Removes the members of etcd that the cluster state does not list.
pub fn remove_unmanaged(view: &View) -> Option<Next> {
    let entries = &view.membership.filter(|_| view.state.initialized)?.members;
    let unmanaged = entries.iter().find(|entry| {
        view.members
            .iter()
            .all(|member| member.id() != Some(entry.id))
    })?;
    let name = format!("the unmanaged member {}", unmanaged.id);
    match gate::remove(view, unmanaged, &name) {
        Ok(permit) => Next::with_event(
            vec![Step::RemoveMember(permit)],
            Reason::RemovingMember,
            format!("Removing {name}"),
        ),
        Err(wait) => Some(Next::Wait(wait)),
    }
}

pub fn remove_voter(view: &View) -> Option<Next> {
    if !view.state.initialized || view.spec.replicas == 0 {
        return None;
    }
    let leaving = view
        .voters()
        .filter_map(|member| Some((member, view.replacement_reason(member)?)));
    let due = leaving.filter(|(member, reason)| is_due(view, member, *reason));
    let (member, why) = match due.min_by_key(|(member, _)| order(view, member)) {
        Some((member, reason)) => (member, reason.to_string()),
        None => (
            surplus(view)?,
            format!("spec.replicas is {}", view.spec.replicas),
        ),
    };
    let permit = gate::remove(view, member.entry?, member.name());
    after_drain(view, member, Purpose::Remove, permit, |permit| {
        Next::with_event(
            vec![Step::RemoveMember(permit)],
            Reason::RemovingMember,
            format!("Removing {} because {why}", member.name()),
        )
    })
}

fn is_due(view: &View, member: &Member, reason: ReplacementReason) -> bool {
    let target = view.spec.replicas;
    let (voters, healthy) = (
        view.voters().count(),
        view.voters().filter(|m| m.healthy).count(),
    );
    let planned = || {
        view.new_members()
            .filter(|new_member| new_member.state.stage == Stage::Planned)
    };
    // Required anti-affinity with no spare node: the new member fits only where this member is.
    let in_the_way =
        target >= 3 && voters >= target && planned().any(|j| j.fault() == Some(Fault::Crowded));
    let relieved = voters > target
        || in_the_way
        || view
            .new_members()
            .any(|j| j.is_waiting_to_start() || j.entry.is_some());
    match reason {
        ReplacementReason::Lost | ReplacementReason::Corrupt => true,
        _ if member.healthy => healthy > target || (in_the_way && healthy == voters),
        // While no replacement can run, a member that may yet return is worth more than none.
        ReplacementReason::Requested
            if member.facts.answer.is_none() && !view.is_connected(member) =>
        {
            relieved
        }
        ReplacementReason::Down
        | ReplacementReason::Stranded
        | ReplacementReason::VolumeDeleted => relieved,
        // Its Pod cannot be made again, and nobody can join while it is down.
        ReplacementReason::Outdated if view.has_shared_fault(member) => relieved,
        _ => healthy >= target,
    }
}

fn surplus<'a>(view: &'a View) -> Option<&'a Member<'a>> {
    let too_many = view.voters().count() > view.spec.replicas;
    let staying = || {
        view.voters()
            .filter(|member| view.replacement_reason(member).is_none())
    };
    (too_many && staying().count() > view.spec.replicas)
        .then(|| staying().min_by_key(|m| order(view, m)))?
}

/// The unhealthy first, and of those the silent; never the leader while there is a choice, then
/// from the fullest zone and node, then the newest.
fn order(view: &View, member: &Member) -> impl Ord + use<> {
    let sharing = |place: fn(&PodFacts) -> &String| {
        let here = member.pod().map(place);
        Reverse(
            view.voters()
                .filter(|other| other.pod().map(place) == here)
                .count(),
        )
    };
    let draining = view.is_draining(member);
    let age = view
        .members
        .iter()
        .position(|other| other.name() == member.name());
    (
        member.healthy,
        member.answer().is_some(),
        member.leads,
        !draining,
        sharing(|pod| &pod.zone),
        sharing(|pod| &pod.node),
        Reverse(age),
    )
}
