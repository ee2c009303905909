//! Defragmentation: when to ask for one, which member is next, and how its defragmentation ends.

use crate::{
    api::{DefragOutcome, DefragPhase, DefragRule, EtcdDefragStatus, MemberDefrag, Reason, change},
    controllers::cluster::{
        model::{
            DefragCall, DefragMember, DefragRun, DefragStage, Member, Purpose, Space, View, Window,
            mebibytes,
        },
        plan::{
            disrupt::after_drain,
            gate,
            step::{Next, Step},
            wait::{MaintenanceWait, Wait},
        },
    },
    etcd::{AlarmKind, rewrite_allowance},
    runtime::conditions::{self, Condition},
};
use jiff::Timestamp;
use std::time::Duration;

/// What a member gets to come back, beyond the time that its size calls for.
const TO_RETURN: Duration = Duration::from_secs(120);
/// Runs are named after the time, in steps of this, so that a repeat finds its own object.
const NAMING_STEP: Duration = Duration::from_secs(10);
const AFTER_SUCCESS: Duration = Duration::from_secs(30);
/// Between the manager and the API server.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Duration = Duration::from_secs(300);

/// Creates an EtcdDefrag when `maintenance.defrag` calls for one.
pub fn schedule(view: &View) -> Option<Next> {
    let policy = view.observation.maintenance.policy.as_ref()?;
    if let Window::Invalid(why) = &policy.window {
        return wait(MaintenanceWait::InvalidSchedule(why.clone()));
    }
    due_run(view).filter(|_| !view.holds(change::DEFRAGMENTATION))
}

pub fn due_run(view: &View) -> Option<Next> {
    let maintenance = &view.observation.maintenance;
    let (policy, last) = (maintenance.policy.as_ref()?, maintenance.last_run);
    let open = match &policy.window {
        Window::Invalid(_) | Window::Closed => false,
        Window::OpenSince(slot) => last.is_none_or(|run| run.created < *slot),
        Window::Always => last.is_none_or(|run| view.has_passed(AFTER_SUCCESS, run.finished)),
    };
    // Its time may have come and gone while it was held.
    let waited = awaited_since(view)
        .is_some_and(|since| last.is_none_or(|run| run.created + CLOCK_SKEW < since));
    let (member, _) = Space::of_answering(view)
        .find(|(_, s)| (open || waited) && policy.rule.selects(s.size, s.in_use, s.quota))?;
    let why = format!("maintenance.defrag.rule holds for {}", member.name());
    request(view, policy.rule.clone(), &why)
}

fn awaited_since(view: &View) -> Option<Timestamp> {
    let rollout = view.observation.rollout.last.as_ref()?;
    (rollout.covers(change::DEFRAGMENTATION)).then_some(rollout.since.0)
}

/// Whether the open run is one that `maintenance.defrag` has called for.
pub fn is_routine(view: &View) -> bool {
    let run = view.observation.maintenance.defrag_run.as_ref();
    let is_ours = |run: &DefragRun| run.name.starts_with(&format!("{}-defrag-", view.spec.name));
    awaited_since(view).is_some() && run.is_some_and(is_ours)
}

/// Creates an EtcdDefrag, unless one is open or the last was too recent.
pub fn request(view: &View, rule: DefragRule, why: &str) -> Option<Next> {
    let maintenance = &view.observation.maintenance;
    let too_soon = maintenance.last_run.is_some_and(|run| {
        !view.has_passed(NAMING_STEP, run.created)
            || (run.failed && !view.has_passed(AFTER_FAILURE, run.finished))
    });
    if maintenance.defrag_run.is_some() || too_soon || !is_stable(view) {
        return None;
    }
    let step = NAMING_STEP.as_secs().cast_signed();
    let name = format!(
        "{}-defrag-{}",
        view.spec.name,
        view.now.as_second() / step * step
    );
    let message = format!("Creating EtcdDefrag {name}, because {why}");
    let request = Step::CreateDefrag { name, rule };
    Next::with_event(vec![request], Reason::DefragRequested, message)
}

/// A new member counts, because it reads its copy from a voter just as a snapshot does. A lost
/// voter is replaced first, unless writes are refused meanwhile and a voter can be spared.
fn is_stable(view: &View) -> bool {
    let cannot_wait = || view.members.len() > 2 && !view.alarmed(AlarmKind::NoSpace).is_empty();
    view.state.initialized
        && (view.members.len() >= view.state.size || cannot_wait())
        && view.membership.is_some()
        && view.members.iter().all(|m| m.healthy && m.votes())
}

/// Moves the defrag run on by one step: begin, skip, take the next member, or end.
pub fn defrag_run(view: &View) -> Option<Next> {
    let maintenance = &view.observation.maintenance;
    let run = maintenance
        .defrag_run
        .as_ref()
        .filter(|_| is_stable(view))?;
    if let Some(name) = maintenance.snapshot.clone() {
        return wait(MaintenanceWait::Snapshot { name });
    }
    let mut status = run.status.clone();
    if status.phase != Some(DefragPhase::Running) {
        status.started_at = Some(conditions::time(view.now));
        status.members = Vec::from_iter(view.voters().map(|member| MemberDefrag {
            name: member.name().into(),
            role: Some(if member.leads { "leader" } else { "follower" }.into()),
            ..MemberDefrag::default()
        }));
        let message = format!("Starting EtcdDefrag {}", run.name);
        return Next::with_event(
            vec![report(view, run, status, None)],
            Reason::Defragmenting,
            message,
        );
    }
    // A run that stayed open until the next window would hold up every snapshot.
    let is_held = is_routine(view) && view.holds(change::DEFRAGMENTATION);
    let mut waiting = Vec::new();
    for row in status.members.iter_mut().filter(|row| is_pending(row)) {
        let found = Space::of_answering(view).find(|(member, _)| member.name() == row.name);
        let reason = match found {
            Some(_) if is_held => Reason::WindowClosed,
            Some(found @ (_, s)) if run.rule.selects(s.size, s.in_use, s.quota) => {
                waiting.push(found);
                continue;
            }
            Some(_) => Reason::BelowThreshold,
            None => Reason::MemberGone,
        };
        row.db_size_before = found.map(|(_, space)| space.size.cast_signed());
        close(view, row, DefragOutcome::Skipped, Some(reason));
    }
    let next = waiting
        .into_iter()
        .min_by_key(|(m, _)| (m.leads, !is_draining(view, m.name())));
    let is_recorded = status == run.status;
    let report = report(view, run, status, None);
    // A member whose result cannot be recorded would be defragmented again and again.
    let can_record = !view.observation.refusals.has_failed(&report.write());
    let Some((member, space)) = next.filter(|_| is_recorded && can_record) else {
        return Next::quietly(vec![report]);
    };
    if space.has_no_room_for_copy() {
        let cause = "its volume has no room for a copy of its data: raise storage.size";
        return fail(view, member.name(), Reason::NoRoomForCopy, cause);
    }
    if maintenance.comparing {
        return wait(MaintenanceWait::Comparing);
    }
    defragment(view, run, member, space)
}

fn defragment(view: &View, run: &DefragRun, member: &Member, space: Space) -> Option<Next> {
    let name = member.name();
    let current = |stage| DefragMember {
        defrag_run: run.uid.clone(),
        member: name.into(),
        stage,
        since: view.now,
        size_before: space.size,
    };
    let small = view.voters().count() <= 2;
    // Leaving the Service closes no connection. Only a stop tells clients to dial again.
    let restart = (view.observation.maintenance.disconnect_above)
        .is_some_and(|size| space.in_use > size)
        && !small
        && gate::keeps_data(view, member)
        && view.alarmed(AlarmKind::NoSpace).is_empty()
        && view.state.maintenance.current_member.is_none();
    if restart {
        return after_drain(
            view,
            member,
            Purpose::Defragment,
            gate::restart(view, member)?,
            |permit| {
                let evict = Step::EvictPod(permit);
                let steps = vec![
                    evict,
                    with_current_member(view, Some(current(DefragStage::Restarting))),
                ];
                let message = format!(
                    "Restarting {name}, so that its clients move before it is defragmented"
                );
                Next::with_event(steps, Reason::Defragmenting, message)
            },
        );
    }
    let current = current(DefragStage::Called);
    let intent = with_current_member(view, Some(current.clone()));
    let outage = match small {
        true => "; with fewer than three voters, the cluster stalls meanwhile",
        false => "",
    };
    let free = mebibytes(space.size.saturating_sub(space.in_use));
    let message = format!("Defragmenting {name} to free {free}{outage}");
    let permit = gate::defragment(view, member, current)?;
    after_drain(view, member, Purpose::Defragment, permit, |permit| {
        Next::with_event(
            vec![intent, Step::Defragment(permit)],
            Reason::Defragmenting,
            message,
        )
    })
}

/// Follows the current member's defragmentation to its end. Until then nothing else disturbs the
/// cluster, and the member does not count as down.
pub fn follow(view: &View) -> Option<Next> {
    let current = view.state.maintenance.current_member.as_ref()?;
    let end = || Next::quietly(vec![with_current_member(view, None)]);
    let Some(member) = view.member(&current.member) else {
        return end();
    };
    let name = || current.member.clone();
    let overdue = view.has_passed(
        rewrite_allowance(current.size_before) + TO_RETURN,
        current.since,
    );
    let or_end = |report: Option<Next>| {
        report
            .and_then(|it| view.observation.unless_refused(it))
            .or_else(end)
    };
    let failed = |reason, cause: &str| or_end(fail(view, &current.member, reason, cause));
    match (current.stage, &view.observation.maintenance.call) {
        (DefragStage::Restarting, _) if member.healthy => {
            let current = DefragMember {
                stage: DefragStage::Restarted,
                ..current.clone()
            };
            Next::quietly(vec![with_current_member(view, Some(current))])
        }
        (DefragStage::Restarting, _) if overdue || member.is_lost() => failed(
            Reason::ClusterNotHealthy,
            "it did not come back from its restart",
        ),
        (DefragStage::Restarting, _) => wait(MaintenanceWait::Restarting { member: name() }),
        (DefragStage::Restarted, _) => {
            let still_due =
                open_row(view, &current.member).is_some() && is_draining(view, &current.member);
            (!still_due).then(end)?
        }
        (DefragStage::Called, DefragCall::Failed(cause)) => failed(Reason::RPCError, cause),
        (DefragStage::Called, DefragCall::Done(size)) if member.healthy || overdue => {
            or_end(succeed(view, current, *size))
        }
        // etcd goes on without its caller, and answers only once it is through. If the file has not
        // shrunk, the call may never have been made, and is made again.
        (DefragStage::Called, DefragCall::Unknown) if member.healthy => {
            let size = Space::of(member).map(|space| space.size);
            let shrunk = size.filter(|size| *size < current.size_before);
            or_end(shrunk.and_then(|size| succeed(view, current, size)))
        }
        (DefragStage::Called, _) if overdue || member.is_lost() => failed(
            Reason::RPCError,
            "it has not answered since it was told to defragment",
        ),
        (DefragStage::Called, _) => wait(MaintenanceWait::Defragmenting { member: name() }),
    }
}

/// The run and the member's row in it, unless the row has its result or the run is gone.
fn open_row<'a>(view: &'a View, member: &str) -> Option<(&'a DefragRun, usize)> {
    let run = view.observation.maintenance.defrag_run.as_ref()?;
    let current = view.state.maintenance.current_member.as_ref();
    let mut rows = run.status.members.iter();
    let at = rows.position(|row| row.name == member && is_pending(row))?;
    current
        .is_none_or(|current| current.defrag_run == run.uid)
        .then_some((run, at))
}

fn succeed(view: &View, current: &DefragMember, size: u64) -> Option<Next> {
    let (run, at) = open_row(view, &current.member)?;
    let mut status = run.status.clone();
    let row = &mut status.members[at];
    close(view, row, DefragOutcome::Defragmented, None);
    row.db_size_before = Some(current.size_before.cast_signed());
    row.db_size_after = Some(size.cast_signed());
    row.reclaimed_bytes = Some(current.size_before.saturating_sub(size).cast_signed());
    status.defragmented += 1;
    let (before, after) = (mebibytes(current.size_before), mebibytes(size));
    let message = format!("Defragmented {} from {before} to {after}", current.member);
    let steps = vec![
        report(view, run, status, None),
        with_current_member(view, None),
    ];
    Next::with_event(steps, Reason::Defragmented, message)
}

/// What went wrong with one member may well go wrong with the next, so the defrag run ends.
fn fail(view: &View, member: &str, reason: Reason, cause: &str) -> Option<Next> {
    let (run, at) = open_row(view, member)?;
    let mut status = run.status.clone();
    close(
        view,
        &mut status.members[at],
        DefragOutcome::Failed,
        Some(reason),
    );
    for row in status.members.iter_mut().filter(|row| is_pending(row)) {
        close(view, row, DefragOutcome::Skipped, Some(Reason::Aborted));
    }
    let message = format!("Could not defragment {member}: {cause}");
    let mut steps = vec![report(
        view,
        run,
        status,
        Some(Condition::no(reason, &message)),
    )];
    steps.extend(
        view.state
            .maintenance
            .current_member
            .is_some()
            .then(|| with_current_member(view, None)),
    );
    Next::with_event(steps, Reason::DefragFailed, message)
}

/// Ends a defrag run for a restore, whose last snapshot would wait for it.
pub fn abort(view: &View) -> Option<Next> {
    let run = view.observation.maintenance.defrag_run.as_ref();
    let running = run.filter(|run| run.status.phase == Some(DefragPhase::Running));
    let ending = running.map(|run| {
        let mut status = run.status.clone();
        for row in status.members.iter_mut().filter(|row| is_pending(row)) {
            close(view, row, DefragOutcome::Skipped, Some(Reason::Aborted));
        }
        let why = Condition::no(Reason::Aborted, "A restore is replacing the members");
        report(view, run, status, Some(why))
    });
    let current = view.state.maintenance.current_member.as_ref();
    let steps = ending
        .into_iter()
        .chain(current.map(|_| with_current_member(view, None)));
    Next::quietly(steps.collect())
}

/// Completes `status` with the phase and the condition that its rows imply.
fn report(
    view: &View,
    run: &DefragRun,
    mut status: EtcdDefragStatus,
    failure: Option<Condition>,
) -> Step {
    let rows = &status.members;
    let reclaimed = rows
        .iter()
        .filter_map(|row| row.reclaimed_bytes)
        .sum::<i64>();
    let summary = format!(
        "Defragmented {} of {} members, which freed {}",
        status.defragmented,
        rows.len(),
        mebibytes(reclaimed.unsigned_abs())
    );
    let (phase, condition) = match failure {
        Some(condition) => (DefragPhase::Failed, condition),
        None if rows.iter().any(is_pending) => (
            DefragPhase::Running,
            Condition::no(Reason::Running, format!("{summary} so far")),
        ),
        None => (
            DefragPhase::Complete,
            Condition::yes(Reason::Complete, summary),
        ),
    };
    status.phase = Some(phase);
    status.completed_at = (phase != DefragPhase::Running).then(|| conditions::time(view.now));
    conditions::set_ready(
        &mut status.conditions,
        condition,
        phase == DefragPhase::Failed,
        run.generation,
        view.now,
    );
    Step::ReportDefrag(status.into())
}

fn close(view: &View, row: &mut MemberDefrag, outcome: DefragOutcome, reason: Option<Reason>) {
    (row.outcome, row.reason) = (outcome, reason.map(String::from));
    row.finished_at = Some(conditions::time(view.now));
}

fn is_pending(row: &MemberDefrag) -> bool {
    row.outcome == DefragOutcome::Pending
}

fn is_draining(view: &View, member: &str) -> bool {
    let draining = view.state.draining.as_ref();
    draining.is_some_and(|draining| {
        draining.member == member && draining.purpose == Purpose::Defragment
    })
}

/// Clearing the current member also returns it to the client Service.
fn with_current_member(view: &View, current: Option<DefragMember>) -> Step {
    let mut state = view.state.clone();
    let ended = state
        .maintenance
        .current_member
        .as_ref()
        .filter(|_| current.is_none());
    if ended.is_some_and(|ended| is_draining(view, &ended.member)) {
        state.draining = None;
    }
    state.maintenance.current_member = current;
    state.into()
}

fn wait(wait: MaintenanceWait) -> Option<Next> {
    Some(Next::Wait(Wait::Maintenance(wait)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::fixture::Fixture;

    #[test]
    fn a_missing_voter_puts_off_a_defragmentation_except_under_nospace() {
        let mut cluster = Fixture::running(serde_json::json!({"version": "3.6.14"}));
        let begins = |it: &Fixture| request(&it.view(), DefragRule::default(), "").is_some();
        cluster.state().size = 4;
        assert!(!begins(&cluster));
        (cluster.answer(0).errors).push("memberID:1 alarm:NOSPACE ".into());
        assert!(begins(&cluster));
        cluster.state().members.pop();
        cluster.state().size = 3;
        assert!(!begins(&cluster));
    }
}
