//! Which voluntary work a cluster has, and how far that is.

use super::{maintenance::defrag, membership::placement, step::Next, wait::Wait};
use crate::{
    api::{Halt, Reason, RolloutPhase, RolloutStatus, change},
    controllers::cluster::model::{Member, View},
    runtime::{
        conditions::{clipped, time},
        rollouts::Turn,
        windows::Openness,
    },
};
use std::time::Duration;

/// How long a member may fail before its rollout is stuck: one pull of an image can fail by chance.
const FAILING: Duration = Duration::from_secs(20);
/// The same for anything else that holds it up.
const HELD_UP: Duration = Duration::from_mins(10);
const MOST_HALTED: usize = 32;

/// Says what waits, and what keeps changes from ever starting.
pub fn report(view: &View) -> Option<Next> {
    if view.spec.agents_refusal.is_some() {
        return None;
    }
    let (reason, message) = if let Openness::Invalid(why) = &view.observation.rollout.window {
        let message = format!("No voluntary work starts until this is corrected: {why}");
        (Reason::InvalidSchedule, message)
    } else if let Some(problem) = &view.spec.catalog_problem {
        let message = format!("The cluster keeps its release, because {problem}");
        (Reason::NotInCatalog, message)
    } else {
        let status = status(view).filter(|it| it.phase != RolloutPhase::Done)?;
        status.changes.iter().find(|it| view.holds(it))?;
        match status.phase {
            RolloutPhase::Waiting => (Reason::of(&status.reason), status.message),
            _ => (Reason::StartingRollout, status.message),
        }
    };
    Some(Next::Wait(Wait::Rollout { reason, message }))
}

fn changes(view: &View) -> Vec<String> {
    if !view.state.initialized || view.spec.replicas == 0 {
        return Vec::new();
    }
    let mut all = match view.is_refused() {
        true => Vec::new(),
        false => view.template_changes(),
    };
    let has_template = !all.is_empty() || view.is_refused();
    let moves = |member: &Member| {
        view.needs_new_volume(member) || member.volume().is_some_and(|it| it.needs_remount)
    };
    let is_moving = view.state.maintenance.relocation.current.is_some();
    let others = [
        (change::VOLUMES, view.voters().any(moves)),
        (
            change::PLACEMENT,
            is_moving || placement::due_move(view).is_some(),
        ),
        (
            change::DEFRAGMENTATION,
            defrag::is_routine(view) || defrag::due_run(view).is_some(),
        ),
    ];
    all.extend(others.iter().filter(|it| it.1).map(|it| it.0.into()));
    // What the last member is getting shows nowhere else, and much cannot be told without it.
    let last = view.observation.rollout.last.iter();
    let last = last.filter(|it| it.phase != RolloutPhase::Done && view.has_member_in_hand());
    for last in last {
        let stays =
            |it: &&String| !change::is_of_template(it) || (last.has_begun() && !has_template);
        all.extend(last.changes.iter().filter(stays).cloned());
    }
    all.sort();
    all.dedup();
    all
}

/// The next `status.rollout`. It holds no countdown, so a cluster that waits writes nothing.
pub fn status(view: &View) -> Option<RolloutStatus> {
    let (facts, changes) = (&view.observation.rollout, changes(view));
    let last = facts.last.as_ref();
    let halt = last.and_then(|it| it.halt.clone());
    let halt = halt.filter(|_| !facts.is_resumed);
    if changes.is_empty() {
        return last.map(|last| done(view, last, halt));
    }
    let same = last.filter(|last| changes.iter().all(|it| last.covers(it)));
    let mut status = RolloutStatus {
        phase: RolloutPhase::Running,
        reason: Reason::RollingOut.into(),
        message: format!("Rolling out {}", changes.join(", ")),
        changes,
        since: same.map_or(time(view.now), |it| it.since.clone()),
        starts_at: None,
        started_at: None,
        held_up_since: None,
        halt,
    };
    if let Some((reason, why)) = cause_to_wait(view, &status.changes, same.is_some()) {
        (status.phase, status.reason) = (RolloutPhase::Waiting, reason.into());
        status.message = format!("Waiting to roll out {}: {why}", status.changes.join(", "));
        if let Openness::Closed(next) = facts.window {
            status.starts_at = next.map(time);
        }
        return Some(status);
    }
    let begun = same.filter(|it| it.has_begun());
    let now = || Some(time(view.now));
    // The snapshot before an upgrade serves for as long as that upgrade runs.
    let upgrade = status.changes.iter().find(|it| change::is_version(it));
    let upgrading =
        last.filter(|last| last.has_begun() && upgrade.is_some_and(|it| last.covers(it)));
    status.started_at = (begun.or(upgrading))
        .and_then(|it| it.started_at.clone())
        .or_else(now);
    let is_unhealthy = view.members.iter().any(|member| !member.healthy);
    if is_unhealthy || view.rollout_obstacle().is_some() {
        status.held_up_since = begun.and_then(|it| it.held_up_since.clone()).or_else(now);
        judge(view, &mut status, begun, is_unhealthy);
    }
    Some(status)
}

fn done(view: &View, last: &RolloutStatus, halt: Option<Halt>) -> RolloutStatus {
    let (reason, message) = match last.phase {
        RolloutPhase::Done => (last.reason.clone(), last.message.clone()),
        RolloutPhase::Running if view.refusal.is_none() => (
            Reason::RolledOut.into(),
            format!("Rolled out {}", last.changes.join(", ")),
        ),
        _ => (
            Reason::Reconciled.into(),
            "Nothing is left to roll out".into(),
        ),
    };
    RolloutStatus {
        phase: RolloutPhase::Done,
        reason,
        message,
        starts_at: None,
        held_up_since: None,
        halt,
        ..last.clone()
    }
}

fn cause_to_wait(view: &View, changes: &[String], is_known: bool) -> Option<(Reason, String)> {
    let facts = &view.observation.rollout;
    if view.spec.suspend {
        return Some((Reason::Suspended, "spec.suspend is set".into()));
    }
    changes.iter().find(|it| view.holds(it))?;
    let is_under_way = |it: &RolloutStatus| {
        it.has_begun() && changes.iter().any(|c| it.covers(c) && !view.holds(c))
    };
    if is_known && facts.last.as_ref().is_some_and(is_under_way) {
        return None;
    }
    let (name, namespace) = (&view.spec.name, &view.spec.namespace);
    let or_now = |why: &str| {
        format!("{why}. To start at once, run `kubectl etcd rollout now {name} -n {namespace}`")
    };
    Some(
        match (&facts.window, facts.turn.as_ref().filter(|_| is_known)) {
            _ if view.has_member_in_hand() => (
                Reason::WaitingForMember,
                "the cluster must first have all its members, and healthy".into(),
            ),
            (Openness::Invalid(why), _) => (Reason::InvalidSchedule, why.clone()),
            (Openness::Closed(Some(next)), _) => (
                Reason::WaitingForWindow,
                or_now(&format!("the next maintenance window opens at {next:.0}")),
            ),
            (Openness::Closed(None), _) => (
                Reason::WaitingForWindow,
                or_now("no maintenance window will open"),
            ),
            (Openness::Open, Some(Turn::Granted)) => return None,
            (Openness::Open, Some(Turn::Denied(reason, why))) => (*reason, or_now(why)),
            (Openness::Open, None)
                if let Some(last) = facts
                    .last
                    .as_ref()
                    .filter(|it| is_known && it.awaits_turn()) =>
            {
                let why = last.message.split_once(": ").map_or("", |parts| parts.1);
                (Reason::of(&last.reason), why.into())
            }
            (Openness::Open, None) => (
                Reason::StartingRollout,
                "checking whether other clusters go first".into(),
            ),
        },
    )
}

/// A rollout that is stuck gives up its slot and, if a member is unhealthy, halts its changes elsewhere.
fn judge(
    view: &View,
    status: &mut RolloutStatus,
    begun: Option<&RolloutStatus>,
    is_unhealthy: bool,
) {
    let fails = |member: &Member| {
        member.state.template == view.wanted
            && (member.refused.is_some() || (member.runs(&view.wanted) && member.fault().is_some()))
    };
    let allowed = match view.members.iter().any(fails) {
        true => FAILING,
        false => HELD_UP,
    };
    let obstacle = view.rollout_obstacle().filter(|_| !is_unhealthy);
    let (reason, message) = obstacle.unwrap_or_else(|| (Reason::MembersUnhealthy, view.problems()));
    let was_stuck = begun.filter(|it| it.phase == RolloutPhase::Stuck && it.reason == reason);
    let since = status.held_up_since.as_ref();
    if was_stuck.is_none() && !since.is_some_and(|since| view.has_passed(allowed, since.0)) {
        return;
    }
    (status.phase, status.reason) = (RolloutPhase::Stuck, reason.into());
    status.message = clipped(message, 1000);
    let facts = &view.observation.rollout;
    let mut halted = status.changes.clone();
    halted.retain(|it| change::has_value(it) && facts.paces(it));
    if is_unhealthy && was_stuck.is_none() && !halted.is_empty() {
        let earlier = status.halt.take().into_iter().flat_map(|it| it.changes);
        let earlier = Vec::from_iter(earlier.filter(|it| !halted.contains(it)));
        status.halt = Some(Halt {
            changes: halted
                .into_iter()
                .chain(earlier)
                .take(MOST_HALTED)
                .collect(),
            since: time(view.now),
            message: status.message.clone(),
        });
    }
}

#[cfg(test)]
mod tests;
