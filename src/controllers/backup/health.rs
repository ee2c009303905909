//! The BackupHealthy condition, as a pure function. Its messages hold no age or countdown.

use super::{
    history::{History, is_blocked, moment},
    log::Problem,
    plan::{self, Need},
};
use crate::{
    api::{BackupStatus, EtcdSnapshot, Reason},
    runtime::conditions::Condition,
};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

pub const AWAITING_FIRST: Reason = Reason::AwaitingFirstSnapshot;
/// A snapshot may wait this long for a Pod, a volume or its cluster before that counts as failing.
const SNAPSHOT_GRACE: SignedDuration = SignedDuration::from_mins(3);
/// The log agent may take this long to start, or to ride out an election.
const LOG_GRACE: SignedDuration = SignedDuration::from_mins(1);

pub struct Facts<'a> {
    pub history: &'a History<'a>,
    pub status: &'a BackupStatus,
    pub need: Option<&'a Need>,
    /// What is wrong with the schedule.
    pub invalid: Option<String>,
    /// Why a snapshot or a restore test could not be asked for.
    pub refused: Option<String>,
    /// With the time since which the log agent has had that problem.
    pub log: Option<(Problem, Timestamp)>,
    pub now: Timestamp,
}

pub fn condition(facts: &Facts) -> Condition {
    let Facts { status, now, .. } = *facts;
    if let Some(cause) = &facts.invalid {
        return Condition::no(Reason::InvalidSchedule, cause);
    }
    if let Some(cause) = &facts.refused {
        return Condition::no(Reason::CannotStart, cause);
    }
    let blocked = facts.history.unfinished().filter(|s| is_blocked(s));
    let blocked = blocked.and_then(|snapshot| {
        let ready = snapshot.ready()?;
        let is_late = now.duration_since(moment(snapshot)) > SNAPSHOT_GRACE;
        let cause = format!("EtcdSnapshot {}: {}", snapshot.name_any(), ready.message);
        Some((ready.reason == Reason::Retrying || is_late, cause))
    });
    if let Some((true, cause)) = blocked {
        return Condition::no(Reason::SnapshotFailing, cause);
    }
    let is_ignored = |snapshot: &&EtcdSnapshot| {
        snapshot.ready().is_none() && now.duration_since(moment(snapshot)) > SNAPSHOT_GRACE
    };
    if let Some(name) = (facts.history.unfinished().filter(is_ignored)).map(ResourceExt::name_any) {
        let cause = format!("EtcdSnapshot {name} has not begun; the manager's log says why");
        return Condition::no(Reason::SnapshotFailing, cause);
    }
    if let Some(failure) = &status.last_failure {
        return Condition::no(Reason::SnapshotFailed, &failure.message);
    }
    let Some(taken) = &status.last_snapshot_time else {
        let cause = blocked.map_or("the first snapshot is yet to come".into(), |held| held.1);
        return Condition::no(AWAITING_FIRST, cause);
    };
    let overdue = (facts.need).is_some_and(|need| now.duration_since(need.due) > SNAPSHOT_GRACE);
    if overdue && facts.history.unfinished().is_none() && !plan::may_start(facts.history) {
        let cause = match facts.history.cluster.spec.suspend {
            true => "spec.suspend is set",
            false => "the cluster is not available",
        };
        return Condition::no(Reason::Overdue, format!("a snapshot is due, but {cause}"));
    }
    match &facts.log {
        Some((Problem::Refused(cause), _)) => return Condition::no(Reason::LogRefused, cause),
        Some((Problem::Behind(cause), _)) => return Condition::no(Reason::LogFailing, cause),
        Some((Problem::Failing(cause), since)) if now.duration_since(*since) > LOG_GRACE => {
            return Condition::no(Reason::LogFailing, cause);
        }
        _ => {}
    }
    match &status.verify_failure {
        Some(failure) => Condition::no(Reason::VerifyFailed, &failure.message),
        None => Condition::yes(
            Reason::BackedUp,
            format!("the newest snapshot is of {}", taken.0),
        ),
    }
}
