//! Defragmentation: when to ask for one, whose turn it is, and how a turn ends.

use super::{
    disrupt::approach,
    gate::{self, Permit},
    step::{Plan, Step},
    view::{Member, View},
    wait::Wait,
};
use crate::{
    api::{DefragOutcome, DefragPhase, DefragRule, EtcdDefragStatus, MemberDefrag},
    controllers::cluster::{
        care::{
            Action, Call, Hold, Sweep, Turn, TurnStage, Window,
            space::{Space, mebibytes},
        },
        roster::Purpose,
    },
    etcd::{AlarmKind, rewrite_allowance},
    runtime::conditions::{self, Verdict},
};
use std::time::Duration;

/// What a member gets to come back, beyond the time that its size calls for.
const TO_RETURN: Duration = Duration::from_secs(120);
/// Runs are named after the time, in steps of this, so that a repeat finds its own object.
const NAMING_STEP: Duration = Duration::from_secs(10);
const AFTER_SUCCESS: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Duration = Duration::from_secs(300);

/// Creates an EtcdDefrag when `maintenance.defrag` calls for one.
pub fn schedule(view: &View) -> Option<Plan> {
    let care = &view.observation.care;
    let (policy, last) = (care.policy.as_ref()?, care.last_run);
    let open = match &policy.window {
        Window::Invalid(why) => return hold(Hold::InvalidSchedule(why.clone())),
        Window::Closed => false,
        Window::OpenSince(slot) => last.is_none_or(|run| run.created < *slot),
        Window::Always => last.is_none_or(|run| view.has_passed(AFTER_SUCCESS, run.finished)),
    };
    let (member, _) = Space::of_voters(view)
        .find(|(_, s)| open && policy.rule.selects(s.size, s.in_use, s.quota))?;
    let why = format!("maintenance.defrag.rule holds for {}", member.name());
    request(view, policy.rule.clone(), &why)
}

/// Creates an EtcdDefrag, unless one is open or the last was too recent.
pub fn request(view: &View, rule: DefragRule, why: &str) -> Option<Plan> {
    let care = &view.observation.care;
    let too_soon = care.last_run.is_some_and(|run| {
        !view.has_passed(NAMING_STEP, run.created)
            || (run.failed && !view.has_passed(AFTER_FAILURE, run.finished))
    });
    if care.sweep.is_some() || too_soon || !is_calm(view) {
        return None;
    }
    let step = NAMING_STEP.as_secs().cast_signed();
    let name = format!(
        "{}-defrag-{}",
        view.spec.name,
        view.now.as_second() / step * step
    );
    let message = format!("creating the EtcdDefrag {name}, because {why}");
    let request = Step::Care(Action::Request { name, rule });
    Plan::noting(vec![request], "DefragRequested", message)
}

/// A joiner counts, because it reads its copy from a voter just as a snapshot does.
fn is_calm(view: &View) -> bool {
    view.roster.born
        && view.membership.is_some()
        && view.members.iter().all(|m| m.healthy && m.votes())
}

/// Moves the sweep on by one step: begin, skip, take the next member, or end.
pub fn sweep(view: &View) -> Option<Plan> {
    let care = &view.observation.care;
    let sweep = care.sweep.as_ref().filter(|_| is_calm(view))?;
    if let Some(name) = care.snapshot.clone() {
        return hold(Hold::Snapshot { name });
    }
    let mut status = sweep.status.clone();
    if status.phase != Some(DefragPhase::Running) {
        status.started_at = Some(conditions::time(view.now));
        status.members = Vec::from_iter(view.voters().map(|member| MemberDefrag {
            name: member.name().into(),
            role: Some(if member.leads { "leader" } else { "follower" }.into()),
            ..MemberDefrag::default()
        }));
        let message = format!("starting the EtcdDefrag {}", sweep.name);
        return Plan::noting(
            vec![report(view, sweep, status, None)],
            "Defragmenting",
            message,
        );
    }
    let mut waiting = Vec::new();
    for row in status.members.iter_mut().filter(|row| is_pending(row)) {
        let found = Space::of_voters(view).find(|(member, _)| member.name() == row.name);
        let reason = match found {
            Some(found @ (_, s)) if sweep.rule.selects(s.size, s.in_use, s.quota) => {
                waiting.push(found);
                continue;
            }
            Some(_) => "BelowThreshold",
            None => "MemberGone",
        };
        row.db_size_before = found.map(|(_, space)| space.size.cast_signed());
        close(view, row, DefragOutcome::Skipped, Some(reason));
    }
    let next = waiting
        .into_iter()
        .min_by_key(|(m, _)| (m.leads, !is_aside(view, m.name())));
    let Some((member, space)) = next.filter(|_| status == sweep.status) else {
        return Plan::quietly(vec![report(view, sweep, status, None)]);
    };
    if space.has_no_room_for_copy() {
        let cause = "its volume has no room for a copy of its data: raise storage.size";
        return fail(view, member.name(), "NoRoomForCopy", cause);
    }
    if care.comparing {
        return hold(Hold::Comparing);
    }
    approach(view, member, Purpose::Defragment, |permit| {
        strike(view, sweep, member, space, permit)
    })
}

fn strike(
    view: &View,
    sweep: &Sweep,
    member: &Member,
    space: Space,
    permit: Permit,
) -> Option<Plan> {
    let name = member.name();
    let turn = |stage| Turn {
        sweep: sweep.uid.clone(),
        member: name.into(),
        stage,
        since: view.now,
        size_before: space.size,
    };
    let small = view.voters().count() <= 2;
    // Leaving the Service closes no connection. Only a stop tells clients to dial again.
    let restart = (view.observation.care.disconnect_above).is_some_and(|size| space.in_use > size)
        && !small
        && gate::keeps_data(view, member)
        && view.accused(AlarmKind::NoSpace).is_empty()
        && view.roster.care.turn.is_none();
    if restart {
        let evict = Step::Evict {
            member: name.into(),
            permit,
        };
        let steps = vec![evict, with_turn(view, Some(turn(TurnStage::Restarting)))];
        let message =
            format!("restarting {name}, so that its clients move before it is defragmented");
        return Plan::noting(steps, "Defragmenting", message);
    }
    let turn = turn(TurnStage::Called);
    let intent = with_turn(view, Some(turn.clone()));
    let outage = match small {
        true => "; with fewer than three voters, the cluster stalls meanwhile",
        false => "",
    };
    let free = mebibytes(space.size.saturating_sub(space.in_use));
    let message = format!("defragmenting {name}, which has {free} to give back{outage}");
    let call = Step::Care(Action::Defragment { turn, permit });
    Plan::noting(vec![intent, call], "Defragmenting", message)
}

/// Sees a turn to its end. Until then nothing else disturbs the cluster, and nobody takes the
/// member's silence for a fault.
pub fn follow(view: &View) -> Option<Plan> {
    let turn = view.roster.care.turn.as_ref()?;
    let end = || Plan::quietly(vec![with_turn(view, None)]);
    let Some(member) = view.members.iter().find(|m| m.name() == turn.member) else {
        return end();
    };
    let name = || turn.member.clone();
    let overdue = view.has_passed(rewrite_allowance(turn.size_before) + TO_RETURN, turn.since);
    let failed = |reason, cause: &str| fail(view, &turn.member, reason, cause).or_else(end);
    match (turn.stage, &view.observation.care.call) {
        (TurnStage::Restarting, _) if member.healthy => {
            let turn = Turn {
                stage: TurnStage::Restarted,
                ..turn.clone()
            };
            Plan::quietly(vec![with_turn(view, Some(turn))])
        }
        (TurnStage::Restarting, _) if overdue || member.is_lost() => {
            failed("ClusterNotHealthy", "it did not come back from its restart")
        }
        (TurnStage::Restarting, _) => hold(Hold::Restarting { member: name() }),
        (TurnStage::Restarted, _) => {
            let still_due = open_row(view, &turn.member).is_some() && is_aside(view, &turn.member);
            (!still_due).then(end)?
        }
        (TurnStage::Called, Call::Failed(cause)) => failed("RPCError", cause),
        (TurnStage::Called, Call::Done(size)) if member.healthy || overdue => {
            succeed(view, turn, *size).or_else(end)
        }
        // etcd goes on without its caller, and answers only once it is through. If the file has
        // not shrunk, the call may never have been made, and the member gets another turn.
        (TurnStage::Called, Call::Unknown) if member.healthy => {
            let size = Space::of(member).map(|space| space.size);
            let shrunk = size.filter(|size| *size < turn.size_before);
            shrunk
                .and_then(|size| succeed(view, turn, size))
                .or_else(end)
        }
        (TurnStage::Called, _) if overdue || member.is_lost() => failed(
            "RPCError",
            "it has not answered since it was told to defragment",
        ),
        (TurnStage::Called, _) => hold(Hold::Defragmenting { member: name() }),
    }
}

/// The sweep and the member's place in it, unless that has its result or the sweep is gone.
fn open_row<'a>(view: &'a View, member: &str) -> Option<(&'a Sweep, usize)> {
    let sweep = view.observation.care.sweep.as_ref()?;
    let turn = view.roster.care.turn.as_ref();
    let mut rows = sweep.status.members.iter();
    let at = rows.position(|row| row.name == member && is_pending(row))?;
    turn.is_none_or(|turn| turn.sweep == sweep.uid)
        .then_some((sweep, at))
}

fn succeed(view: &View, turn: &Turn, size: u64) -> Option<Plan> {
    let (sweep, at) = open_row(view, &turn.member)?;
    let mut status = sweep.status.clone();
    let row = &mut status.members[at];
    close(view, row, DefragOutcome::Defragmented, None);
    row.db_size_before = Some(turn.size_before.cast_signed());
    row.db_size_after = Some(size.cast_signed());
    row.reclaimed_bytes = Some(turn.size_before.saturating_sub(size).cast_signed());
    status.defragmented += 1;
    let (before, after) = (mebibytes(turn.size_before), mebibytes(size));
    let message = format!("defragmented {} from {before} to {after}", turn.member);
    let steps = vec![report(view, sweep, status, None), with_turn(view, None)];
    Plan::noting(steps, "Defragmented", message)
}

/// What went wrong with one member may well go wrong with the next, so the sweep ends.
fn fail(view: &View, member: &str, reason: &'static str, cause: &str) -> Option<Plan> {
    let (sweep, at) = open_row(view, member)?;
    let mut status = sweep.status.clone();
    close(
        view,
        &mut status.members[at],
        DefragOutcome::Failed,
        Some(reason),
    );
    for row in status.members.iter_mut().filter(|row| is_pending(row)) {
        close(view, row, DefragOutcome::Skipped, Some("Aborted"));
    }
    let message = format!("could not defragment {member}: {cause}");
    let mut steps = vec![report(
        view,
        sweep,
        status,
        Some(Verdict::no(reason, &message)),
    )];
    steps.extend(
        view.roster
            .care
            .turn
            .is_some()
            .then(|| with_turn(view, None)),
    );
    Plan::noting(steps, "DefragFailed", message)
}

/// Ends a running sweep and its turn for a restore, whose last snapshot would wait for it.
pub fn abort(view: &View) -> Option<Plan> {
    let sweep = view.observation.care.sweep.as_ref();
    let running = sweep.filter(|sweep| sweep.status.phase == Some(DefragPhase::Running));
    let ending = running.map(|sweep| {
        let mut status = sweep.status.clone();
        for row in status.members.iter_mut().filter(|row| is_pending(row)) {
            close(view, row, DefragOutcome::Skipped, Some("Aborted"));
        }
        let why = Verdict::no("Aborted", "a restore replaces the members");
        report(view, sweep, status, Some(why))
    });
    let turn = view.roster.care.turn.as_ref();
    let steps = ending
        .into_iter()
        .chain(turn.map(|_| with_turn(view, None)));
    Plan::quietly(steps.collect())
}

/// Completes `status` with the phase and the condition that its rows imply.
fn report(
    view: &View,
    sweep: &Sweep,
    mut status: EtcdDefragStatus,
    failure: Option<Verdict>,
) -> Step {
    let rows = &status.members;
    let reclaimed = rows
        .iter()
        .filter_map(|row| row.reclaimed_bytes)
        .sum::<i64>();
    let summary = format!(
        "defragmented {} of {} members, which gave back {}",
        status.defragmented,
        rows.len(),
        mebibytes(reclaimed.unsigned_abs())
    );
    let (phase, verdict) = match failure {
        Some(verdict) => (DefragPhase::Failed, verdict),
        None if rows.iter().any(is_pending) => (
            DefragPhase::Running,
            Verdict::no("Running", format!("so far, {summary}")),
        ),
        None => (DefragPhase::Complete, Verdict::yes("Complete", summary)),
    };
    status.phase = Some(phase);
    status.completed_at = (phase != DefragPhase::Running).then(|| conditions::time(view.now));
    conditions::set(
        &mut status.conditions,
        "Ready",
        verdict,
        sweep.generation,
        view.now,
    );
    Step::Care(Action::Report(status.into()))
}

fn close(view: &View, row: &mut MemberDefrag, outcome: DefragOutcome, reason: Option<&str>) {
    (row.outcome, row.reason) = (outcome, reason.map(String::from));
    row.finished_at = Some(conditions::time(view.now));
}

fn is_pending(row: &MemberDefrag) -> bool {
    row.outcome == DefragOutcome::Pending
}

fn is_aside(view: &View, member: &str) -> bool {
    let aside = view.roster.aside.as_ref();
    aside.is_some_and(|aside| aside.member == member && aside.purpose == Purpose::Defragment)
}

/// The end of a turn also returns its member to the client Service.
fn with_turn(view: &View, turn: Option<Turn>) -> Step {
    let mut roster = view.roster.clone();
    let ended = roster.care.turn.as_ref().filter(|_| turn.is_none());
    if ended.is_some_and(|ended| is_aside(view, &ended.member)) {
        roster.aside = None;
    }
    roster.care.turn = turn;
    roster.into()
}

fn hold(hold: Hold) -> Option<Plan> {
    Some(Plan::Wait(Wait::Care(hold)))
}
