//! Asks for a recovery on the user's behalf, with an EtcdRestore like any other and never by force.

use crate::controllers::cluster::model::Asked;
use crate::{
    api::{OnQuorumLoss, Reason},
    controllers::cluster::{
        model::{Backups, Check, View},
        plan::{
            step::{Next, Step},
            wait::Wait,
        },
    },
};
use jiff::Timestamp;
use std::time::Duration;

/// How long a recovery that has failed stays in view before it is tried again.
const AGAIN_AFTER: Duration = Duration::from_mins(2);
/// The log agent may notice the loss of the quorum this much sooner than the manager.
const TO_NOTICE: Duration = Duration::from_mins(1);

pub fn recover(view: &View) -> Option<Next> {
    // It is to stop, and the other site may be serving.
    if view.observation.standby.asked == Some(Asked::Follow) {
        return None;
    }
    let facts = &view.observation.restores;
    // With every copy in memory gone, there is nothing to wait for.
    let all_lost = view.spec.in_memory()
        && view.voters().all(|member| member.is_lost())
        && view
            .members
            .iter()
            .all(|member| member.facts.answer.is_none());
    let allowed = match facts.on_quorum_loss {
        Some(policy) => policy == OnQuorumLoss::Recover,
        // The log is judged by the time of the loss, so a quorum out of our reach starts no clock.
        None => {
            view.spec.in_memory()
                && matches!(facts.backups, Backups::Continuous { .. })
                && view.ready_voter().is_none()
        }
    };
    let recorded = view.state.restores.quorum_lost_since;
    let since = (allowed && view.membership.is_none()).then(|| recorded.unwrap_or(view.now));
    if since != recorded {
        let mut state = view.state.clone();
        state.restores.quorum_lost_since = since;
        return Next::quietly(vec![state.into()]);
    }
    let since = since?;
    let asked = facts.on_quorum_loss.is_some();
    let due = all_lost || (asked && view.has_passed(facts.quorum_loss_after, since));
    // An EtcdRestore that cannot be read may be a person's own way out.
    let due = due && view.observation.unreadable_restore().is_none();
    if !due || !view.is_quorum_gone() || view.fencing_obstacle(true).is_some() {
        return None;
    }
    if !asked && !log_was_current(view, since) && Check::LogCurrent.is_on() {
        let mut wait = view.without_quorum()?;
        if let Wait::NoQuorum { problems, .. } = &mut wait {
            problems.push_str(
                "; the backup log may end before the quorum was lost, so the operator does not recover by itself",
            );
        }
        return Some(Next::Wait(wait));
    }
    let cluster_id = view.cluster_id()?;
    let name = format!("{}-recover-{cluster_id:016x}", view.spec.name);
    match facts.requests.iter().find(|request| request.name == name) {
        Some(failed) if view.has_passed(AGAIN_AFTER, failed.created) => {
            let uid = failed.uid.clone();
            Next::quietly(vec![Step::DeleteRecovery { uid }])
        }
        Some(_) => None,
        None => {
            let message = format!("The quorum is permanently lost; creating EtcdRestore {name}");
            let step = Step::CreateRecovery { name, cluster_id };
            Next::with_event(vec![step], Reason::Recovering, message)
        }
    }
}

fn log_was_current(view: &View, at: Timestamp) -> bool {
    let until = view.observation.restores.log_current_until;
    until.is_some_and(|until| at.duration_since(until).as_secs_f64() <= TO_NOTICE.as_secs_f64())
}
