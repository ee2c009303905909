//! The rules of TLS and authentication. Restarts for their sake are the ordinary roll's.

pub mod auth;
pub mod certificates;
pub mod rotation;
#[cfg(test)]
pub mod tests;
pub mod tls_migration;

use super::{
    gate,
    step::{Next, Step},
    wait::Wait,
};
use crate::{
    api::Reason,
    controllers::cluster::model::{AuthChange, Observation, Problem, View, awaits_users},
};

/// No member is made before what it must mount has been checked.
pub fn block_bootstrap(observation: &Observation) -> Option<Next> {
    let facts = &observation.security;
    let problem = facts.problem.clone().filter(|_| facts.blocks_bootstrap)?;
    Some(Next::Wait(Wait::Security(problem)))
}

/// Members whose CA has expired or is lost accept nobody, so no roll can bring them a new one. They
/// restart together, and so nothing else may change: least of all the scheme that they listen with.
pub fn replace_dead_ca(view: &View) -> Option<Next> {
    let mut state = view.state.clone();
    let (mut deletions, mut names) = (Vec::new(), Vec::new());
    for member in &view.members {
        let deletion = gate::locked_out(view, member).map(Step::DeletePod);
        if let Some(deletion) = deletion.filter(|step| !view.observation.skips(step)) {
            let template = view.with_live_bundles(&member.state.template);
            state = state.with_member(member.name(), |stored| stored.adopt(&template));
            names.push(member.name());
            deletions.push(deletion);
        }
    }
    if deletions.is_empty() {
        let unreachable = view.observation.security.unreachable.clone()?;
        return Some(Next::Wait(Wait::Security(unreachable)));
    }
    let steps = [state.into()].into_iter().chain(deletions).collect();
    let names = names.join(", ");
    let message = format!("Restarting {names}, whose CA has expired or is lost");
    Next::with_event(steps, Reason::ReplacingCA, message)
}

/// A member that has restarted with another scheme can dial its peers, but they cannot dial it.
pub fn update_peer_url(view: &View) -> Option<Next> {
    view.voters().find_map(|member| {
        let (entry, url) = (member.entry?, view.spec.peer_url_of(member.state));
        let scheme = format!("{}://", member.state.template.tls.peer_scheme());
        let announced = entry.peer_urls.iter().any(|url| url.starts_with(&scheme));
        if announced || !member.runs(&member.state.template) {
            return None;
        }
        let message = format!("Changing the peer URL of {} to {url}", member.name());
        let step = Step::UpdatePeerUrl { id: entry.id, url };
        // If the roll went on, two members could no longer dial each other.
        Next::with_event(vec![step], Reason::UpdatingPeerURL, message)
            .map(|next| view.observation.or_blocked(next))
    })
}

pub fn authenticate(view: &View) -> Option<Next> {
    view.membership.filter(|_| view.state.initialized)?;
    let action = view.observation.security.action?;
    let (reason, message) = match action {
        AuthChange::Enable => (Reason::EnablingAuth, "Turning authentication on"),
        AuthChange::Disable => (Reason::DisablingAuth, "Turning authentication off"),
        AuthChange::ChangePassword => (Reason::ChangingPassword, "Changing root's password"),
        AuthChange::KeepPassword => (
            Reason::ChangingPassword,
            "Setting root's current password in the restored data",
        ),
    };
    Next::with_event(vec![Step::ChangeAuth(action)], reason, message.into())
}

pub fn report(view: &View) -> Option<Next> {
    let revoking = || {
        let message = "Clients are kept out until the users in the data match their EtcdUsers; waiting for the leader to answer";
        awaits_users(view).then(|| Problem::new(Reason::RevokingUsers, message))
    };
    let problem = view.observation.security.problem.clone();
    Some(Next::Wait(Wait::Security(problem.or_else(revoking)?)))
}

/// No revocation reaches a cluster that is paused.
pub fn record_pause(view: &View) -> Option<Next> {
    if view.spec.replicas > 0 || !view.state.initialized || view.state.restores.stale_users {
        return None;
    }
    let mut state = view.state.clone();
    state.restores.stale_users = true;
    Next::quietly(vec![state.into()])
}
