//! Moves a voter off a node or zone that it shares, by the ordinary replacement: the new member
//! joins first. The scheduler chooses its node, and it joins only if that is a better one. So each
//! move leaves fewer voters sharing, and a move that fails changes nothing in etcd.

use super::join::with_new_members;
use crate::{
    api::{Reason, change},
    controllers::cluster::{
        model::{
            Check, FailedMove, Fault, Member, Move, Place, Relocation, ReplacementReason, Stage,
            View, quorum,
        },
        plan::step::Next,
    },
    etcd::AlarmKind,
    runtime::conditions::{Condition, clipped},
};
use std::{cmp::Reverse, time::Duration};

/// How long the new member may lack a node, and how long it may take to become a learner.
const TO_BE_SCHEDULED: Duration = Duration::from_mins(1);
const TO_JOIN: Duration = Duration::from_mins(5);
/// It doubles with each failure, up to 16 times.
const FIRST_PAUSE: Duration = Duration::from_mins(10);
/// After so many failures, only a change of the nodes, the voters or the spec brings another try.
const ATTEMPTS: u32 = 3;

/// Where each voter runs.
struct Layout<'a> {
    view: &'a View<'a>,
    voters: Vec<(&'a Member<'a>, Place)>,
}

fn place_of(member: &Member) -> Option<Place> {
    let pod = member.pod().filter(|pod| !pod.node.is_empty())?;
    Some(Place {
        node: pod.node.clone(),
        zone: pod.zone.clone(),
    })
}

impl<'a> Layout<'a> {
    /// `None` while a voter has no node.
    fn of(view: &'a View) -> Option<Self> {
        let voters = view.voters().map(|m| Some((m, place_of(m)?)));
        let voters = voters.collect::<Option<_>>()?;
        Some(Self { view, voters })
    }

    /// With how many other voters `member` would share a node and a zone there.
    fn sharing(&self, member: &Member, place: &Place) -> (usize, usize) {
        let others = (self.voters.iter()).filter(|(other, _)| other.name() != member.name());
        let in_zone = |other: &Place| !place.zone.is_empty() && other.zone == place.zone;
        (
            others
                .clone()
                .filter(|(_, at)| at.node == place.node)
                .count(),
            others.filter(|(_, at)| in_zone(at)).count(),
        )
    }

    /// Nodes count before zones, and a node of unknown zone is not known to be in another.
    fn is_better(&self, member: &Member, to: &Place) -> bool {
        place_of(member).is_some_and(|from| {
            let (now, then) = (self.sharing(member, &from), self.sharing(member, to));
            then.0 < now.0 || (then < now && !to.zone.is_empty())
        })
    }

    fn better_places(&self, member: &'a Member) -> impl Iterator<Item = &'a Place> {
        let eligible = self.view.observation.eligible_nodes.iter();
        eligible.filter(move |place| self.is_better(member, place))
    }

    /// The voter that gains most from a move: not the leader while there is a choice, then the
    /// newest.
    fn worst(&self) -> Option<&(&'a Member<'a>, Place)> {
        let movable = (self.voters.iter().rev())
            .filter(|(member, _)| self.better_places(member).next().is_some());
        movable.min_by_key(|(member, place)| {
            let sharing = Reverse(self.sharing(member, place));
            (is_adopted(self.view, member), sharing, member.leads)
        })
    }

    fn situation(&self) -> String {
        let voters = self.voters.iter().map(|(member, place)| {
            let better = self.better_places(member).map(|place| &place.node);
            (member.name(), &place.node, Vec::from_iter(better))
        });
        let all = serde_json::json!([self.view.wanted.hash, Vec::from_iter(voters)]);
        crate::hash::short(all.to_string(), 8)
    }

    /// The node or zone with the most voters, and their names.
    fn fullest(&self, domain: fn(&Place) -> &String) -> Option<(&String, Vec<&str>)> {
        let domains = self.voters.iter().map(|(_, place)| domain(place));
        let groups = domains.filter(|name| !name.is_empty()).map(|name| {
            let within = self.voters.iter().filter(|(_, at)| domain(at) == name);
            (name, Vec::from_iter(within.map(|(m, _)| m.name())))
        });
        groups.min_by_key(|(_, members)| Reverse(members.len()))
    }

    fn outlook(&self) -> String {
        let relocation = &self.view.state.maintenance.relocation;
        match (&relocation.current, self.worst(), &relocation.failure) {
            (Some(current), ..) => format!("{} is being moved", current.member),
            (_, None, _) if self.view.observation.eligible_nodes.is_empty() => {
                "no node is known to admit a member: check the spec's placement, and that the operator may read nodes".into()
            }
            (_, None, _) => "a voter will be moved once a better node admits it".into(),
            (_, Some((member, _)), _) if is_adopted(self.view, member) => format!(
                "an adopted member is not moved, because undoing the adoption needs it; delete the EtcdMember {} to move it",
                member.name()
            ),
            (_, Some((member, _)), Some(failure)) => format!(
                "the last move was given up because {}; correct that, and delete the EtcdMember {} to move it at once",
                failure.cause,
                member.name()
            ),
            (_, Some((member, _)), None) => format!(
                "{} will be moved once the cluster is healthy, has no other work, and may do voluntary work",
                member.name()
            ),
        }
    }
}

fn is_adopted(view: &View, member: &Member) -> bool {
    let origin = view.spec.origin(member.name());
    origin.claim.is_some() || origin.service.is_some()
}

/// A move is never urgent, so it waits for everything else.
fn is_settled(view: &View) -> bool {
    let settled = |m: &Member| {
        m.healthy && m.votes() && m.runs(&view.wanted) && view.replacement_reason(m).is_none()
    };
    let alarms = [AlarmKind::NoSpace, AlarmKind::Corrupt];
    let (observation, stored) = (view.observation, &view.state.maintenance);
    view.state.initialized
        && view.membership.is_some()
        && view.members.len() == view.spec.replicas
        && view.members.iter().all(settled)
        && (view.refusal.is_none() && !view.is_held)
        && alarms.iter().all(|kind| view.alarmed(*kind).is_empty())
        && (stored.split.is_none() && stored.relocation.current.is_none())
        && (observation.maintenance.defrag_run.is_none() && !observation.maintenance.frozen)
        && (observation.security.problem.is_none() && !observation.security.is_issuing())
        && !observation.restores.requests.iter().any(|r| r.is_open())
}

pub fn begin(view: &View) -> Option<Next> {
    due_move(view).filter(|_| !view.holds(change::PLACEMENT))
}

pub fn due_move(view: &View) -> Option<Next> {
    let layout = Layout::of(view).filter(|_| is_settled(view) && Check::Relocation.is_on())?;
    let (member, place) = layout.worst().filter(|(m, _)| !is_adopted(view, m))?;
    let situation = layout.situation();
    if let Some(failure) = &view.state.maintenance.relocation.failure {
        let pause = FIRST_PAUSE * (1 << (failure.attempts.clamp(1, 5) - 1));
        let exhausted = failure.attempts >= ATTEMPTS && failure.situation == situation;
        if exhausted || !view.has_passed(pause, failure.at) {
            return None;
        }
    }
    let (mut state, replacement) = with_new_members(view, 1, &Stage::Planned);
    let shared = match layout.sharing(member, place) {
        (0, _) => format!("the zone {}", place.zone),
        _ => format!("the node {}", place.node),
    };
    let member = member.name().to_owned();
    let message = format!(
        "Creating {replacement} to replace {member}, which shares {shared} with another voter"
    );
    state.maintenance.relocation.current = Some(Move {
        member,
        replacement,
        since: view.now,
        situation,
    });
    Next::with_event(vec![state.into()], Reason::MovingMember, message)
}

/// Ends the move when it is done, is overtaken or fails. The new member is then not needed, and
/// is given up like any other.
pub fn follow(view: &View) -> Option<Next> {
    let current = view.state.maintenance.relocation.current.as_ref()?;
    view.membership?;
    let mut state = view.state.clone();
    let relocation = &mut state.maintenance.relocation;
    let Some(member) = view.voters().find(|m| m.name() == current.member) else {
        *relocation = Relocation::default();
        return Next::quietly(vec![state.into()]);
    };
    relocation.current = None;
    let (voters, replicas) = (view.voters().count(), view.spec.replicas);
    if voters > replicas {
        return None;
    }
    let has_other_reason = |m| {
        view.replacement_reason(m)
            .is_some_and(|reason| reason != ReplacementReason::Shared)
    };
    if voters < replicas || view.voters().any(has_other_reason) {
        return Next::quietly(vec![state.into()]);
    }
    let cause = format!(
        "{} {}",
        current.replacement,
        failure(view, current, member)?
    );
    let message = format!("{} is not moved, because {cause}", current.member);
    relocation.failure = Some(FailedMove {
        at: view.now,
        attempts: (relocation.failure.as_ref()).map_or(1, |last| last.attempts.saturating_add(1)),
        situation: current.situation.clone(),
        cause: clipped(cause, 1000),
    });
    Next::with_event(vec![state.into()], Reason::MoveAbandoned, message)
}

/// Why the move fails, to follow its name in a sentence.
fn failure(view: &View, current: &Move, member: &Member) -> Option<String> {
    let Some(new) = view.new_members().find(|m| m.name() == current.replacement) else {
        return Some("did not join".into());
    };
    if let Some((place, layout)) = place_of(new).zip(Layout::of(view))
        && !layout.is_better(member, &place)
        && Check::BetterPlace.is_on()
    {
        return Some(format!(
            "was scheduled to {}, which is no better",
            place.node
        ));
    }
    let timeout = match new.fault() {
        // Otherwise the healthy voter would leave first, to make room.
        Some(Fault::Crowded) => Duration::ZERO,
        _ if new.refused.is_some() => Duration::ZERO,
        Some(Fault::Unschedulable) => TO_BE_SCHEDULED,
        _ if new.entry.is_none() => TO_JOIN,
        _ => return None,
    };
    (timeout.is_zero() || view.has_passed(timeout, current.since)).then(|| new.problem())
}

impl View<'_> {
    /// PlacementHealthy, or `None` to leave it as it is while members come and go.
    pub fn placement(&self) -> Option<Condition> {
        let voters = self.voters().count();
        let layout = Layout::of(self).filter(|_| voters == self.spec.replicas)?;
        let costs_quorum = |lost: &[&str]| voters - lost.len() < quorum(voters);
        let loss = |kind: &str, (name, lost): &(&String, Vec<&str>)| {
            let cost = match voters - lost.len() {
                0 => "the quorum and every copy of the data".into(),
                _ if costs_quorum(lost) => "the quorum".into(),
                _ => format!("{} of {voters} voters, and leave a quorum", lost.len()),
            };
            let lost = lost.join(", ");
            format!("Losing the {kind} {name}, with {lost}, would cost {cost}")
        };
        let (node, zone) = (layout.fullest(|p| &p.node)?, layout.fullest(|p| &p.zone));
        let is_at_risk = |lost: &[&str]| lost.len() > 1 && costs_quorum(lost);
        let risk = |reason, loss| Condition::no(reason, format!("{loss}; {}", layout.outlook()));
        // Where Kubernetes has one zone, sharing it is nobody's choice.
        let has_choice = |zone: &String| {
            let used = layout.voters.iter().map(|(_, place)| place);
            let mut places = used.chain(&self.observation.eligible_nodes);
            places.any(|place| !place.zone.is_empty() && place.zone != *zone)
        };
        Some(match zone {
            _ if is_at_risk(&node.1) => risk(Reason::SharedNode, loss("node", &node)),
            Some(zone) if is_at_risk(&zone.1) && has_choice(zone.0) => {
                risk(Reason::SharedZone, loss("zone", &zone))
            }
            _ if node.1.len() > 1 => Condition::yes(Reason::Spread, loss("node", &node)),
            _ => Condition::yes(Reason::Spread, "No two voters share a node"),
        })
    }
}
