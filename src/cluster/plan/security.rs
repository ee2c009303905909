//! The rules of TLS and authentication. Restarts for their sake are the ordinary roll's.

use super::{
    gate,
    step::{Part, Plan, Step},
    view::View,
    wait::Wait,
};
use crate::cluster::{observation::Observation, security::Action};

/// No member is made before what it must mount has been checked.
pub fn hold(observation: &Observation) -> Option<Plan> {
    let facts = &observation.security;
    let problem = facts.problem.clone().filter(|_| facts.hold)?;
    Some(Plan::Wait(Wait::Security(problem)))
}

/// Members whose CA has expired or is lost accept nobody, so no roll can bring them a new one.
pub fn unlock(view: &View) -> Option<Plan> {
    let mut roster = view.roster.clone();
    let (mut deletions, mut names) = (Vec::new(), Vec::new());
    for member in &view.members {
        if let Some(permit) = gate::locked_out(view, member) {
            roster = roster.with_seat(member.name(), |seat| seat.adopt(view.wanted));
            names.push(member.name());
            deletions.push(Step::Delete {
                member: member.name().into(),
                part: Part::Pod,
                permit,
            });
        }
    }
    if deletions.is_empty() {
        let silence = view.observation.security.silence.clone()?;
        return Some(Plan::Wait(Wait::Security(silence)));
    }
    let steps = [roster.into()].into_iter().chain(deletions).collect();
    let names = names.join(", ");
    let message = format!("restarting {names}, whose CA has expired or is lost");
    Plan::noting(steps, "ReplacingCA", message)
}

/// A member that has restarted with another scheme can dial its peers, but they cannot dial it.
pub fn update_peer_url(view: &View) -> Option<Plan> {
    view.voters().find_map(|member| {
        let (entry, url) = (member.entry?, view.spec.peer_url_of(member.seat));
        let scheme = format!("{}://", member.seat.template.tls.peer_scheme());
        let announced = entry.peer_urls.iter().any(|url| url.starts_with(&scheme));
        if announced || !member.runs(&member.seat.template) {
            return None;
        }
        let message = format!("changing the peer URL of {} to {url}", member.name());
        let step = Step::UpdatePeerUrl { id: entry.id, url };
        Plan::noting(vec![step], "UpdatingPeerURL", message)
    })
}

pub fn authenticate(view: &View) -> Option<Plan> {
    view.membership.filter(|_| view.roster.born)?;
    let action = view.observation.security.action?;
    let (reason, message) = match action {
        Action::Enable => ("EnablingAuth", "turning authentication on"),
        Action::Disable => ("DisablingAuth", "turning authentication off"),
        Action::ChangePassword => ("ChangingPassword", "changing root's password"),
        Action::KeepPassword => ("ChangingPassword", "giving root its present password again"),
    };
    Plan::noting(vec![Step::Auth(action)], reason, message.into())
}

pub fn report(view: &View) -> Option<Plan> {
    let problem = view.observation.security.problem.clone()?;
    Some(Plan::Wait(Wait::Security(problem)))
}
