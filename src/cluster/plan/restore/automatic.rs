//! Asks for a recovery on the user's behalf, with an EtcdRestore like any other and never by force.

use crate::{
    api::OnQuorumLoss,
    cluster::{
        plan::{
            step::{Plan, Step},
            view::View,
        },
        restore::{Action, Backups},
    },
};
use std::time::Duration;

/// How long a recovery that has failed stays in view before it is tried again.
const AGAIN_AFTER: Duration = Duration::from_mins(2);

pub fn recover(view: &View) -> Option<Plan> {
    let facts = &view.observation.restores;
    // With every copy in memory gone, there is nothing to wait for.
    let hopeless = view.spec.in_memory()
        && view.voters().all(|member| member.is_lost())
        && view
            .members
            .iter()
            .all(|member| member.seen.answer.is_none());
    let allowed = match facts.on_quorum_loss {
        Some(policy) => policy == OnQuorumLoss::Recover,
        None => hopeless && matches!(facts.backups, Backups::Continuous { .. }),
    };
    let recorded = view.roster.restores.quorum_lost_since;
    let since = (allowed && view.membership.is_none()).then(|| recorded.unwrap_or(view.now));
    if since != recorded {
        let mut roster = view.roster.clone();
        roster.restores.quorum_lost_since = since;
        return Plan::quietly(vec![roster.into()]);
    }
    let since = since?;
    let due = hopeless || view.has_passed(facts.quorum_loss_after, since);
    if !due || !view.is_quorum_proven_gone() || view.doubt(true).is_some() {
        return None;
    }
    let cluster_id = view.cluster_id()?;
    let name = format!("{}-recover-{cluster_id:016x}", view.spec.name);
    match facts.requests.iter().find(|request| request.name == name) {
        Some(failed) if view.has_passed(AGAIN_AFTER, failed.created) => {
            let uid = failed.uid.clone();
            Plan::quietly(vec![Step::Restore(Action::Withdraw { uid })])
        }
        Some(_) => None,
        None => {
            let message = format!("the quorum is lost for good; creating the EtcdRestore {name}");
            let step = Step::Restore(Action::Request { name, cluster_id });
            Plan::noting(vec![step], "Recovering", message)
        }
    }
}
