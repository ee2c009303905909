//! The stages of a new member: planned, waiting until its name resolves, added as a learner,
//! started, established, promoted.

use crate::{
    api::{Reason, names},
    controllers::cluster::{
        model::{
            Check, ClusterState, Member, MemberState, PodState, ReplacementReason, Stage, View,
            member_in, min_available,
        },
        plan::{
            gate,
            step::{Next, Step},
        },
    },
    etcd::Membership,
};
use std::time::Duration;

/// The least time that a new member gets to start, however short `healing.replaceAfter` is.
const LEAST_TIMEOUT: Duration = Duration::from_secs(60);

/// How many new members the cluster can use. It grows to at most one voter over the spec.
fn room(view: &View) -> usize {
    let target = view.spec.replicas;
    let staying = view
        .voters()
        .filter(|member| view.replacement_reason(member).is_none())
        .count();
    target
        .saturating_sub(staying)
        .min((target + 1).saturating_sub(view.voters().count()))
}

pub fn plan_new_members(view: &View) -> Option<Next> {
    view.membership.filter(|_| view.state.initialized)?;
    // A new member that was planned now would start without them.
    if view.observation.security.is_issuing() {
        return None;
    }
    let missing = room(view)
        .checked_sub(view.new_members().count())
        .filter(|missing| *missing > 0)?;
    let (state, names) = with_new_members(view, missing, &Stage::Planned);
    let why = match view
        .voters()
        .find_map(|member| Some((member.name(), view.replacement_reason(member)?)))
    {
        Some((old, reason)) => format!("to replace {old}, because {reason}"),
        None => format!("to reach {} voters", view.spec.replicas),
    };
    Next::with_event(
        vec![state.into()],
        Reason::AddingMember,
        format!("Creating {names} {why}"),
    )
}

/// The cluster state with more members, and their names.
pub fn with_new_members(view: &View, count: usize, stage: &Stage) -> (ClusterState, String) {
    // A rebuilt cluster state knows only the names that left objects behind.
    let entries = view
        .membership
        .into_iter()
        .flat_map(|membership| &membership.members);
    let in_etcd = entries
        .flat_map(|entry| &entry.peer_urls)
        .filter_map(|url| member_in(url));
    let used = in_etcd.chain(view.observation.members.keys().map(String::as_str));
    let after_used = used
        .filter_map(|name| names::ordinal(&view.spec.name, name))
        .map(|n| n.saturating_add(1));
    let first = after_used.fold(view.state.next_ordinal, u32::max);

    let mut state = ClusterState {
        next_ordinal: first.saturating_add(count as u32),
        ..view.state.clone()
    };
    let names =
        Vec::from_iter((first..state.next_ordinal).map(|n| names::member(&view.spec.name, n)));
    let members = names
        .iter()
        .map(|name| MemberState::new(name.clone(), stage.clone(), view.wanted.clone(), view.now));
    state.members.extend(members);
    (state, names.join(", "))
}

/// Gives up a new member that is not needed or will not start, so that it holds no learner's slot.
pub fn give_up(view: &View) -> Option<Next> {
    if view.state.initialized && view.membership.is_none() {
        return None;
    }
    let spare = view.new_members().count() > room(view);
    let least_advanced = || {
        view.new_members()
            .rev()
            .min_by_key(|member| (member.entry.is_some(), member.is_waiting_to_start()))
    };
    let (member, why, failed) = match view
        .new_members()
        .find_map(|member| Some((member, why_give_up(view, member)?)))
    {
        Some((member, (why, failed))) => (member, why, failed),
        None => (
            least_advanced().filter(|_| spare)?,
            "it is not needed".into(),
            false,
        ),
    };
    let state = ClusterState {
        failed_joins: view.state.failed_joins + u32::from(failed),
        ..view.state.clone()
    };
    let steps = match member.entry {
        Some(entry) => {
            let remove = Step::RemoveMember(gate::remove(view, entry, member.name()).ok()?);
            Vec::from_iter([remove].into_iter().chain(failed.then(|| state.into())))
        }
        None => vec![Step::Retire(gate::retire(view, member, &state)?)],
    };
    Next::with_event(
        steps,
        Reason::AbandoningJoiner,
        format!("Giving up the new member {} because {why}", member.name()),
    )
}

/// Why this new member must be given up, and whether that counts as its failure.
fn why_give_up(view: &View, member: &Member) -> Option<(String, bool)> {
    let stored = member.state;
    if let Some(reason) = view.replacement_reason(member) {
        return Some((reason.to_string(), reason == ReplacementReason::Lost));
    }
    let is_repaired = view.is_held && stored.template == *view.wanted_for(member);
    if stored.template != view.wanted
        && !is_repaired
        && !member.healthy
        && !view.is_connected(member)
    {
        return Some(("the spec has changed".into(), false));
    }
    // One that waits for the learner's slot, or is connected and copying data, has all the time
    // that it needs.
    let in_line = stored.stage == Stage::Planned && member.is_waiting_to_start();
    let copying = member
        .pod()
        .is_some_and(|pod| pod.state == PodState::Running)
        && view.is_connected(member);
    let timeout =
        view.spec.replace_after.max(LEAST_TIMEOUT) * (1 << view.state.failed_joins.min(5));
    let overdue = !in_line && !copying && !member.healthy && view.has_passed(timeout, stored.since);
    overdue.then(|| (format!("it {}", member.problem()), true))
}

pub fn advance(view: &View) -> Option<Next> {
    let membership = view.membership.filter(|_| view.state.initialized)?;
    let member = view
        .new_members()
        .min_by_key(|member| (member.entry.is_none(), !member.is_waiting_to_start()))?;
    let name = member.name();
    let enter = |stage| {
        Next::quietly(vec![
            view.state
                .with_member(name, |stored| {
                    // A new peer list does not restart the clock of a new member that keeps
                    // failing.
                    let since = if matches!(
                        (&stored.stage, &stage),
                        (Stage::Joining { .. }, Stage::Joining { .. })
                    ) {
                        stored.since
                    } else {
                        view.now
                    };
                    stored.enter(stage, since);
                    stored.id = member.id();
                })
                .into(),
        ])
    };
    let Some(entry) = member.entry else {
        if !member.is_waiting_to_start()
            || membership.members.iter().any(|entry| entry.is_learner)
            || view.downgrade_target().is_some()
        {
            return view.wait_for_new_member(member);
        }
        let step = Step::AddLearner {
            peer_url: view.spec.peer_url_of(member.state),
        };
        return Next::with_event(
            vec![step],
            Reason::AddingLearner,
            format!("Adding {name} as a learner"),
        );
    };
    let joining = Stage::Joining {
        peers: peer_list(membership),
    };
    match &member.state.stage {
        stage
            if member.healthy
                && (*stage == Stage::Established || Check::EstablishLearners.is_off()) =>
        {
            if view.observation.cannot_raise_budget(min_available(view)) {
                return None;
            }
            match gate::promote(view, member, entry.id) {
                Ok(permit) => Next::with_event(
                    vec![Step::Promote(permit)],
                    Reason::Promoting,
                    format!("Promoting {name} to a voter"),
                ),
                Err(wait) => Some(Next::Wait(wait)),
            }
        }
        Stage::Established => view.wait_for_new_member(member),
        // A member that answers has its log, and needs no peer list again.
        _ if member
            .answer()
            .is_some_and(|answer| answer.member_id == entry.id) =>
        {
            enter(Stage::Established)
        }
        stage if *stage != joining => enter(joining),
        _ => view.wait_for_new_member(member),
    }
}

/// etcd lets a member join only if it lists exactly the current members.
fn peer_list(membership: &Membership) -> String {
    let pairs = membership.members.iter().flat_map(|entry| {
        let name = entry
            .peer_urls
            .first()
            .and_then(|url| member_in(url))
            .unwrap_or("unnamed");
        entry
            .peer_urls
            .iter()
            .map(move |url| format!("{name}={url}"))
    });
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort();
    pairs.join(",")
}
