//! A request runs while it is still what was asked for, or never. These rules come before `suspend`
//! and a pause, which would otherwise delay a restore until they are lifted.

use super::Run;
use crate::{
    api::{Reason, RestorePhase},
    controllers::cluster::{
        model::{Check, Phase, RestoreRequest, View},
        plan::step::Next,
    },
};
use std::time::Duration;

/// Enough for another manager to take over, and for clocks that differ.
const TO_BE_SEEN: Duration = Duration::from_mins(5);
/// From the request to the stop of the old members, beside a time limit that was given to the
/// agents.
const TO_COMMIT: Duration = Duration::from_hours(1);

type Objection = (Reason, String);

pub(super) fn halted(view: &View) -> Option<Objection> {
    let (reason, remedy) = match view.spec.replicas {
        _ if view.spec.suspend => (
            Reason::ClusterSuspended,
            "suspended; unset its spec.suspend",
        ),
        0 => (Reason::ClusterPaused, "paused; raise its spec.replicas"),
        _ => return None,
    };
    let cluster = &view.spec.name;
    let message = format!("{cluster} is {remedy}, then create another EtcdRestore");
    Some((reason, message))
}

pub(super) fn expired(view: &View, request: &RestoreRequest) -> Option<Objection> {
    let unseen = request.progress.is_none() && !request.has_status;
    let limit = TO_COMMIT.saturating_add(view.observation.restores.agent_timeout);
    let why = if unseen && view.has_passed(TO_BE_SEEN, request.created) {
        "no manager saw it within five minutes".into()
    } else if view.has_passed(limit, request.created) {
        let last = request.progress.as_ref();
        let last = last.map(|progress| format!(" ({})", progress.message));
        let minutes = limit.as_secs() / 60;
        format!(
            "it was not ready to stop the old members within {minutes} minutes{}",
            last.unwrap_or_default()
        )
    } else {
        return None;
    };
    let message = format!(
        "Nothing was replaced: this restore was requested at {}, and {why}; if it is still wanted, create another EtcdRestore",
        request.created
    );
    Some((Reason::Expired, message)).filter(|_| Check::Expiry.is_on())
}

/// Ends the restore under way if it has gone stale, for as long as the old members can carry on.
pub(super) fn cancel(view: &View) -> Option<Next> {
    let run = Run::current(view)?;
    let halted = || halted(view).filter(|_| Check::StillWanted.is_on());
    let (reason, message) = match &run.record.phase {
        Phase::Abandoned { reason, message } if view.spec.suspend => {
            return Next::quietly(vec![run.report(RestorePhase::Failed, *reason, message)?]);
        }
        Phase::Abandoned { reason, message } if view.spec.replicas == 0 => {
            return run.end_jobs().or_else(|| run.finish_abandoned(*reason, message));
        }
        Phase::Reading | Phase::Building => halted().or_else(|| expired(view, run.request?))?,
        Phase::Stopping if old_members_run(view) => halted().or_else(|| {
            let late = view.has_passed(TO_BE_SEEN, run.record.since) && Check::Expiry.is_on();
            let message = "Nothing was replaced: the old members were not stopped within five minutes, \
                           and may have taken writes since; if it is still wanted, create another EtcdRestore";
            late.then(|| (Reason::Expired, message.into()))
        })?,
        _ => return None,
    };
    run.abandon(reason, message)
}

fn old_members_run(view: &View) -> bool {
    view.could_be_a_quorum(|member| member.has_staying_pod())
}
