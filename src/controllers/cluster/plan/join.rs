//! A new member's way in: planned, held until its name resolves, added as a learner, released,
//! sealed, promoted.

use super::{
    Check,
    exit::Exit,
    gate,
    step::{Plan, Step},
    view::{Member, View},
};
use crate::{
    api::names,
    controllers::cluster::{
        observation::{PodState, member_in},
        roster::{Purpose, Roster, Seat, Stage},
    },
    etcd::Membership,
};
use std::time::Duration;

/// The least time that a joiner gets to start, however short `healing.replaceAfter` is.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// How many joiners the cluster can use. It grows to at most one voter over the spec.
fn room(view: &View) -> usize {
    let target = view.spec.replicas;
    let staying = view
        .voters()
        .filter(|member| view.exit(member).is_none())
        .count();
    target
        .saturating_sub(staying)
        .min((target + 1).saturating_sub(view.voters().count()))
}

pub fn plan_joiners(view: &View) -> Option<Plan> {
    view.membership.filter(|_| view.roster.born)?;
    // A joiner that was planned now would start without them.
    if view.observation.security.is_issuing() {
        return None;
    }
    let missing = room(view)
        .checked_sub(view.joiners().count())
        .filter(|missing| *missing > 0)?;
    let (roster, names) = with_new_seats(view, missing, &Stage::Planned);
    let why = match view
        .voters()
        .find_map(|member| Some((member.name(), view.exit(member)?)))
    {
        Some((old, exit)) => format!("to replace {old}, because {exit}"),
        None => format!("to reach {} voters", view.spec.replicas),
    };
    Plan::noting(
        vec![roster.into()],
        "AddingMember",
        format!("creating {names} {why}"),
    )
}

/// The roster with more seats, and their names.
pub fn with_new_seats(view: &View, count: usize, stage: &Stage) -> (Roster, String) {
    // A rebuilt roster knows only the names that left objects behind.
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
    let first = after_used.fold(view.roster.next_ordinal, u32::max);

    let mut roster = Roster {
        next_ordinal: first.saturating_add(count as u32),
        ..view.roster.clone()
    };
    let names =
        Vec::from_iter((first..roster.next_ordinal).map(|n| names::member(&view.spec.name, n)));
    let seats = names
        .iter()
        .map(|name| Seat::new(name.clone(), stage.clone(), view.wanted.clone(), view.now));
    roster.seats.extend(seats);
    (roster, names.join(", "))
}

/// Lets go of a joiner that is not needed or will not start, so that it holds no learner's slot.
pub fn give_up(view: &View) -> Option<Plan> {
    if view.roster.born && view.membership.is_none() {
        return None;
    }
    let spare = view.joiners().count() > room(view);
    let least_advanced = || {
        view.joiners()
            .rev()
            .min_by_key(|member| (member.entry.is_some(), member.is_held()))
    };
    let (member, why, failed) = match view
        .joiners()
        .find_map(|member| Some((member, hopeless(view, member)?)))
    {
        Some((member, (why, failed))) => (member, why, failed),
        None => (
            least_advanced().filter(|_| spare)?,
            "it is not needed".into(),
            false,
        ),
    };
    let mut roster = Roster {
        failed_joins: view.roster.failed_joins + u32::from(failed),
        ..view.roster.clone()
    };
    let mut steps = Vec::new();
    if let Some(entry) = member.entry {
        let permit = gate::disrupt(view, entry, member.name(), Purpose::Remove).ok()?;
        steps.push(Step::Remove {
            id: entry.id,
            permit,
        });
    } else if gate::may_retire(view, member) {
        roster = roster.with_seat(member.name(), |seat| seat.enter(Stage::Retired, view.now));
    }
    steps.extend((roster != *view.roster).then(|| roster.into()));
    Plan::noting(
        steps,
        "AbandoningJoiner",
        format!("giving up the new member {} because {why}", member.name()),
    )
}

/// Why this joiner will not do, and whether that counts as its failure.
fn hopeless(view: &View, member: &Member) -> Option<(String, bool)> {
    let seat = member.seat;
    if let Some(exit) = view.exit(member) {
        return Some((exit.to_string(), exit == Exit::Lost));
    }
    if seat.template != *view.wanted && !member.healthy && !view.is_heard(member) {
        return Some(("the spec has changed".into(), false));
    }
    // One that waits its turn, or is connected and copying data, has all the time that it needs.
    let in_line = seat.stage == Stage::Planned && member.is_held();
    let copying = member
        .pod()
        .is_some_and(|pod| pod.state == PodState::Running)
        && view.is_heard(member);
    let patience =
        view.spec.replace_after.max(LEAST_PATIENCE) * (1 << view.roster.failed_joins.min(5));
    let overdue = !in_line && !copying && !member.healthy && view.has_passed(patience, seat.since);
    overdue.then(|| (format!("it {}", member.trouble()), true))
}

pub fn advance(view: &View) -> Option<Plan> {
    let membership = view.membership.filter(|_| view.roster.born)?;
    let member = view
        .joiners()
        .min_by_key(|member| (member.entry.is_none(), !member.is_held()))?;
    let name = member.name();
    let enter = |stage| {
        Plan::quietly(vec![
            view.roster
                .with_seat(name, |seat| {
                    // A new peer list does not restart the clock of a joiner that keeps failing.
                    let since = if matches!(
                        (&seat.stage, &stage),
                        (Stage::Joining { .. }, Stage::Joining { .. })
                    ) {
                        seat.since
                    } else {
                        view.now
                    };
                    seat.enter(stage, since);
                    seat.id = member.id();
                })
                .into(),
        ])
    };
    let Some(entry) = member.entry else {
        if !member.is_held() || membership.members.iter().any(|entry| entry.is_learner) {
            return view.wait_for_joiner(member);
        }
        let step = Step::AddLearner {
            peer_url: view.spec.peer_url_of(member.seat),
        };
        return Plan::noting(
            vec![step],
            "AddingLearner",
            format!("adding {name} as a learner"),
        );
    };
    let joining = Stage::Joining {
        peers: peer_list(membership),
    };
    match &member.seat.stage {
        stage if member.healthy && (*stage == Stage::Sealed || Check::SealJoiners.is_off()) => {
            match gate::promote(view, member) {
                Ok(permit) => Plan::noting(
                    vec![Step::Promote {
                        id: entry.id,
                        permit,
                    }],
                    "Promoting",
                    format!("promoting {name} to a voter"),
                ),
                Err(wait) => Some(Plan::Wait(wait)),
            }
        }
        Stage::Sealed => view.wait_for_joiner(member),
        // A member that answers has its log, and needs no peer list again.
        _ if member
            .seen
            .answer
            .as_ref()
            .is_some_and(|answer| answer.member_id == entry.id) =>
        {
            enter(Stage::Sealed)
        }
        stage if *stage != joining => enter(joining),
        _ => view.wait_for_joiner(member),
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
