//! The one gate. Every step that stops, removes or destroys something holds a [`Permit`], and only
//! this module can make one. A missing measurement counts as no.

pub mod permit;

use super::wait::Wait;
use crate::{
    api::Version,
    controllers::cluster::model::{
        BuildState, Check, ClusterState, DefragMember, DemotionPhase, Member, Part, Phase,
        PodState, Purpose, Restoration, Space, Stage, View, quorum,
    },
    etcd::{self, Alarm, AlarmKind, Finding, Freeze, MemberId},
    runtime::refusals::Write,
};
use permit::{
    Compact, Defragment, Destroy, Disarm, Downgrade, Permit, Promote, Remove, Retire, Stop,
    StopWrites, Switch, Transfer,
};
use std::time::Duration;

/// Another member may have failed since the members answered. This includes the wait for one that
/// hangs.
const WHILE_QUORUM_HOLDS: Duration = Duration::from_secs(10);
/// For actions that rest on lasting facts, such as a member having been removed.
const WHILE_FACTS_HOLD: Duration = Duration::from_secs(120);
/// A removal that has timed out may still take effect for so long.
const IN_FLIGHT: Duration = Duration::from_secs(6);

fn stop(view: &View, member: &Member) -> Option<Permit<Stop>> {
    let pod = member.pod()?.reference.clone();
    Some(Permit::new(view, WHILE_QUORUM_HOLDS, Stop { pod }))
}

/// May this voter restart now? `None` if it has no Pod, or etcd does not list it.
pub fn restart(view: &View, member: &Member) -> Option<Result<Permit<Stop>, Wait>> {
    let permit = stop(view, member)?;
    Some(leaves_quorum(view, member.entry?, member.name(), Purpose::Restart).map(|()| permit))
}

pub fn defragment(
    view: &View,
    member: &Member,
    call: DefragMember,
) -> Option<Result<Permit<Defragment>, Wait>> {
    let allowed = leaves_quorum(view, member.entry?, member.name(), Purpose::Defragment);
    Some(allowed.map(|()| Permit::new(view, WHILE_QUORUM_HOLDS, Defragment(call))))
}

pub fn remove(view: &View, subject: &etcd::Member, name: &str) -> Result<Permit<Remove>, Wait> {
    leaves_quorum(view, subject, name, Purpose::Remove)?;
    Ok(Permit::new(view, WHILE_QUORUM_HOLDS, Remove(subject.id)))
}

fn leaves_quorum(
    view: &View,
    subject: &etcd::Member,
    name: &str,
    purpose: Purpose,
) -> Result<(), Wait> {
    let voters = view.membership.map_or(0, |m| m.voters().count());
    if subject.is_learner {
        return Ok(());
    }
    let healthy = view
        .voters()
        .any(|m| m.id() == Some(subject.id) && m.healthy);
    let may_be_removed = |m: &&Member| {
        let returned = m.state.returned.filter(|_| m.id() != Some(subject.id));
        returned.is_some_and(|at| !view.has_passed(IN_FLIGHT, at))
    };
    if let Some(member) = view.voters().find(may_be_removed).filter(|_| healthy) {
        return Err(Wait::Member {
            member: member.name().into(),
            problem: "has only just returned".into(),
        });
    }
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

    let verb = match purpose {
        Purpose::Restart => "restart",
        Purpose::Remove => "remove",
        Purpose::Defragment => "defragment",
    };
    // A voter that is corrupt, or whose CA has expired, serves no client, but is part of the quorum
    // that can remove a dead one.
    let is_dead = |m: &Member| m.answer().is_none() && !m.is_ready() && !view.is_connected(m);
    let is_closed = |m: &Member| m.is_ready() && matches!(m.facts.error, Some(etcd::Error::Tls(_)));
    let follows =
        |m: &&Member| (m.corrupt || is_closed(m)) && m.has_staying_pod() && view.is_connected(m);
    let subject_is_dead = match view.voters().find(|m| m.id() == Some(subject.id)) {
        Some(member) => is_dead(member),
        None => !view.voters().any(|m| m.is_connected_to(subject.id)),
    };
    let following = match purpose == Purpose::Remove && subject_is_dead {
        true => view.voters().filter(follows).count(),
        false => 0,
    };
    enough(
        view,
        Write::new(verb, name),
        connected(others) + following,
        needed,
    )
}

/// May this learner vote? The larger cluster must have a quorum at once.
pub fn promote(view: &View, learner: &Member, id: MemberId) -> Result<Permit<Promote>, Wait> {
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
    enough(view, Write::new("promote", learner.name()), fit, needed)?;
    Ok(Permit::new(view, WHILE_QUORUM_HOLDS, Promote(id)))
}

/// May the cluster version go down? Only with every member there, since none can join meanwhile,
/// and once it has risen again after a downgrade that was cancelled.
pub fn downgrade(view: &View, series: Version) -> Option<Permit<Downgrade>> {
    let is_fit = |member: &Member| {
        // A member that has joined from a snapshot has no metric for the cluster version.
        let storage = (member.answer()).and_then(|it| it.storage_version.parse().ok());
        view.replacement_reason(member).is_none() && storage > Some(series)
    };
    let allowed = view.membership?.members.len() == view.members.len()
        && !view.has_member_in_hand()
        && view.members.iter().all(is_fit);
    allowed.then(|| Permit::new(view, WHILE_QUORUM_HOLDS, Downgrade(series)))
}

/// Only a healthy voter may be given the leadership.
pub fn transfer(view: &View, to: &Member) -> Option<Permit<Transfer>> {
    let id = to.id().filter(|_| to.healthy && to.votes())?;
    Some(Permit::new(view, WHILE_QUORUM_HOLDS, Transfer(id)))
}

/// May this Pod be deleted with no regard to quorum? Only if it is no part of one, and its data
/// does not go with it.
pub fn idle(view: &View, member: &Member) -> Option<Permit<Stop>> {
    let pod = member.pod()?;
    // The kubelet's report may be old, so any sign of life overrules it.
    let alive = pod.ready || member.facts.metrics.is_some() || view.is_connected(member);
    let stopped = match Check::KubeletStopped.is_on() {
        true => pod.stopped && !alive,
        false => pod.state != PodState::Running,
    };
    let stopped = stopped && member.facts.answer.is_none();
    let no_part = stopped || member.is_alone() || member.is_surely_no_voter();
    stop(view, member).filter(|_| no_part && keeps_data(view, member))
}

/// May this Pod be deleted with no regard to quorum? Only if the member trusts none of the
/// cluster's certificates, a new Pod would, and its data does not go with it. A quorum that can be
/// seen is spared, unless it lives on old connections alone and no restarted member could rejoin
/// it. Members that only turn clients away restart one at a time, and wait for no voter that is lost,
/// since it cannot be replaced without them.
pub fn locked_out(view: &View, member: &Member) -> Option<Permit<Stop>> {
    let security = &view.observation.security;
    let is_dead = |member: &Member| {
        let tls = member.pod().and_then(|pod| pod.tls.as_ref());
        tls.is_some_and(|tls| security.without_dead_bundles(tls.clone()) != *tls)
            && keeps_data(view, member)
    };
    let tls = member.pod().filter(|pod| !pod.terminating)?.tls.as_ref()?;
    let closed = |id| security.closed_to_peers.contains(id);
    let no_roll = view.membership.is_none() || tls.peer_trust.as_ref().is_some_and(closed);
    let is_next = || {
        let silent = view.voters().find(|m| m.answer().is_none() && is_dead(m));
        // A Pod on a node that has just died is still ready, but tells no metrics.
        let runs = |m: &Member| m.is_ready() && m.facts.metrics.is_some();
        let works = |m: &Member| m.healthy || runs(m) || m.is_lost();
        silent.is_some_and(|m| m.name() == member.name()) && view.voters().all(works)
    };
    stop(view, member).filter(|_| is_dead(member) && (no_roll || !member.votes() || is_next()))
}

/// May this Pod stop with all others? Only when the user asks for no replicas.
pub fn pause(view: &View, member: &Member) -> Option<Permit<Stop>> {
    stop(view, member).filter(|_| view.spec.replicas == 0 && keeps_data(view, member))
}

/// May this member be stopped ahead of a restore, to be read or to make room? Only if no client
/// and no data depends on its running.
pub fn may_stop_for_restore(view: &View, member: &Member, force: bool) -> bool {
    if !keeps_data(view, member) && !member.is_lost() {
        return false;
    }
    if view.membership.is_some() {
        let spared = |entry| leaves_quorum(view, entry, member.name(), Purpose::Restart).is_ok();
        return !member.votes() || (view.voters().count() >= 3 && member.entry.is_some_and(spared));
    }
    let follows = member
        .answer()
        .is_some_and(|answer| answer.leader.is_some());
    let serves = follows || (member.pod().is_some_and(|pod| pod.ready) && !force);
    !serves && view.unreachable_node(member).is_none()
}

pub fn stop_for_restore(view: &View, member: &Member, force: bool) -> Option<Permit<Stop>> {
    stop(view, member).filter(|_| may_stop_for_restore(view, member, force))
}

/// Whether the new first member holds its verified data.
pub fn has_successor(view: &View, restore: &Restoration) -> bool {
    let built = matches!(view.observation.restores.build, Some(BuildState::Done(..)));
    let first = view.observation.members.get(&restore.member.name);
    let holds_data = first.and_then(|first| match view.spec.in_memory() {
        true => (first.pod.as_ref())
            .map(|pod| built && !pod.terminating && pod.state != PodState::Ended),
        false => first.volume.as_ref().map(|volume| !volume.terminating),
    });
    restore.phase == Phase::Stopping
        && holds_data.is_some_and(|holds| holds || Check::Successor.is_off())
}

/// May this old member stop with all others?
pub fn supersede(view: &View, restore: &Restoration, member: &Member) -> Option<Permit<Stop>> {
    stop(view, member).filter(|_| has_successor(view, restore))
}

/// May a new timeline start? Only if the old members that may still run are no quorum, or the
/// restore is forced.
pub fn switch(view: &View, forced: bool, state: ClusterState) -> Option<Permit<Switch>> {
    let fenced = !view.could_be_a_quorum(|member| view.may_run(member)) || Check::Fencing.is_off();
    (forced || fenced).then(|| Permit::new(view, WHILE_FACTS_HOLD, Switch(state.into())))
}

/// May this member stop with all others? Only once the folders have all its data, or no quorum is left.
pub fn demote(view: &View, member: &Member) -> Option<Permit<Stop>> {
    let demotion = view.state.standby.demotion()?;
    stop(view, member).filter(|_| {
        matches!(demotion.phase, DemotionPhase::Stopping(_)) && keeps_data(view, member)
    })
}

/// May a former primary's volume go? Only once the other site has gone on from all its data.
pub fn release(view: &View, member: &str) -> Option<Permit<Destroy>> {
    let token = view.state.standby.following()?.demoted.as_ref()?.token;
    let succeeded_at = view.succeeded_at()?;
    let has_all =
        token.is_some_and(|token| token.revision <= succeeded_at) || Check::KeepsDiverged.is_off();
    let (part, object) = (Part::Volume, view.volume_of(member)?.reference.clone());
    (has_all && view.is_demoted_volume(member)).then(|| {
        Permit::new(
            view,
            WHILE_FACTS_HOLD,
            Destroy {
                member: member.into(),
                part,
                object,
            },
        )
    })
}

/// May this member retire in `state`? Only if it never had data, or a quorum says that it is no
/// member.
pub fn retire(view: &View, member: &Member, state: &ClusterState) -> Option<Permit<Retire>> {
    let never_started = member.state.stage == Stage::Planned;
    let confirmed =
        view.state.initialized && (view.membership.is_some() || Check::RetireConfirmed.is_off());
    (member.entry.is_none() && (never_started || confirmed)).then(|| {
        let state = state.with_member(member.name(), |member| {
            member.enter(Stage::Retired, view.now);
            member.voter = false;
        });
        Permit::new(view, WHILE_FACTS_HOLD, Retire(state.into()))
    })
}

/// May this object be deleted? Those of a retired member may. A volume that the cluster state does
/// not list may only if it never served, or a later timeline has a quorum.
pub fn destroy(view: &View, member: &str, part: Part) -> Option<Permit<Destroy>> {
    let facts = view.observation.members.get(member)?;
    let object = match part {
        // One on a dead node goes only by force, so a terminating Pod is deleted again.
        Part::Pod => &facts.pod.as_ref()?.reference,
        Part::Volume => {
            &facts
                .volume
                .as_ref()
                .filter(|it| !it.terminating)?
                .reference
        }
        Part::Object => {
            &facts
                .object
                .as_ref()
                .filter(|it| !it.terminating)?
                .reference
        }
    };
    let unused = (view.state.restores.current.iter())
        .any(|it| it.member.name == member && matches!(it.phase, Phase::Abandoned { .. }));
    let succeeded = view.membership.is_some() || Check::RetainedForQuorum.is_off();
    let allowed = match view.state.member(member) {
        Some(state) => state.stage == Stage::Retired,
        None => part != Part::Volume || unused || (facts.retained().is_some() && succeeded),
    };
    let (member, object) = (member.into(), object.clone());
    allowed.then(|| {
        Permit::new(
            view,
            WHILE_FACTS_HOLD,
            Destroy {
                member,
                part,
                object,
            },
        )
    })
}

/// May history go? Not under a freeze, and not while members that may differ are compared by it.
pub fn compact(view: &View, revision: i64) -> Option<Permit<Compact>> {
    let facts = &view.observation.maintenance;
    let allowed = view.membership.is_some()
        && !facts.frozen
        && !facts.comparing
        && !view.suspects_corruption();
    allowed.then(|| Permit::new(view, WHILE_FACTS_HOLD, Compact(revision)))
}

/// May this alarm go? Only once its cause has.
pub fn disarm(view: &View, alarm: Alarm) -> Option<Permit<Disarm>> {
    let stored = &view.state.maintenance;
    let allowed = match alarm.kind {
        // A member is given a new quota before its Pod is.
        AlarmKind::NoSpace => {
            let has_room =
                |(m, space): &(&Member, Space)| space.has_room() && m.runs(&m.state.template);
            Space::of_all(view)?.iter().all(has_room)
                && stored.current_member.is_none()
                && !view.keeps_nospace()
        }
        AlarmKind::Corrupt => {
            // An alarm for member 0 is etcd's way to say that it found no majority.
            let has_left = alarm.member.0 != 0 && view.membership?.get(alarm.member).is_none();
            let agree = view.observation.maintenance.finding == Some(Finding::Agree);
            stored.corrupt.is_empty()
                && (stored.answered.contains(&alarm.member) || (has_left && agree))
        }
    };
    allowed.then(|| Permit::new(view, WHILE_FACTS_HOLD, Disarm(alarm)))
}

/// May writes stop? Only for a final snapshot or a demotion.
pub fn freeze(view: &View) -> Option<Permit<StopWrites>> {
    let facts = &view.observation.maintenance;
    view.observation.wants_freeze().then_some(())?;
    let renew = facts.freeze? == Freeze::Lapsed;
    Some(Permit::new(view, WHILE_FACTS_HOLD, StopWrites { renew }))
}

fn enough(view: &View, write: Write, fit: usize, needed: usize) -> Result<(), Wait> {
    if fit >= needed {
        return Ok(());
    }
    // Connections are measured on the metrics port, so without it the members are not the cause.
    let unmeasured = view
        .metrics_unreachable()
        .filter(|_| view.voters().filter(|m| m.healthy).count() > fit);
    Err(unmeasured.unwrap_or_else(|| Wait::Gate {
        write,
        fit,
        needed,
        problems: view.problems(),
    }))
}

/// Whether its data outlives its Pod. A deleted claim lasts only as long as the Pod that uses it.
pub fn keeps_data(view: &View, member: &Member) -> bool {
    let deleted = member.volume().is_some_and(|v| v.terminating);
    let goes_with_pod = view.spec.in_memory() || deleted || member.lacks_claim();
    let has_writes = view.state.initialized && member.state.stage == Stage::Established;
    !goes_with_pod || !has_writes || Check::KeepsData.is_off()
}

/// How many of these are healthy and all reach each other. Being ready is not enough: two members
/// that restarted one after the other may each still dial the other's old address.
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

/// It is enough that one side reports it. The other may have marked the link as down for a late
/// error, and raft needs only one of the two to dial.
fn are_connected((a, a_id): (&Member, MemberId), (b, b_id): (&Member, MemberId)) -> bool {
    match Check::OneSideConnected.is_on() {
        true => a.is_connected_to(b_id) || b.is_connected_to(a_id),
        false => a.is_connected_to(b_id) && b.is_connected_to(a_id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::fixture::Fixture;

    #[test]
    fn no_voter_stops_while_a_removal_of_another_may_still_land() {
        let mut cluster = Fixture::running(serde_json::json!({"version": "3.6.14"}));
        cluster.state().members[2].down_since = Some(cluster.0.now);
        cluster.0.now += cluster.0.spec.replace_after;
        cluster.record();
        let allowed = [1, 10].map(|seconds| {
            cluster.0.now += Duration::from_secs(seconds);
            let view = cluster.view();
            restart(&view, &view.members[1]).unwrap().is_ok()
        });
        assert_eq!(allowed, [false, true]);
    }

    #[test]
    fn a_permit_names_its_target_and_lapses() {
        let cluster = Fixture::running(serde_json::json!({"version": "3.6.14"}));
        let view = cluster.view();
        let after = |seconds| {
            let permit = restart(&view, &view.members[1]).unwrap().unwrap();
            permit
                .redeem(view.now + Duration::from_secs(seconds))
                .map(|stop| stop.pod.name)
        };
        assert_eq!((after(5).as_deref(), after(20)), (Some("c-1"), None));
        assert!(pause(&view, &view.members[1]).is_none());
        assert!(destroy(&view, "c-1", Part::Volume).is_none());
    }
}
