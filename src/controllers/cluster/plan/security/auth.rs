//! What must change in etcd's authentication, and whether clients may come meanwhile.

use crate::{
    api::{EtcdCluster, MemberTls, Reason},
    controllers::cluster::model::{
        AuthChange, AuthInputs, AuthState, Observation, Problem, RootPassword, SecurityInputs,
        login_denied,
    },
    runtime::active_tls::ActiveTls,
};

#[derive(Default)]
pub struct Findings {
    pub enabled: Option<bool>,
    pub action: Option<AuthChange>,
    pub problem: Option<Problem>,
    pub unsettled: bool,
    pub keep_out: bool,
}

pub fn findings(
    inputs: &SecurityInputs,
    observation: &Observation,
    next: &mut ActiveTls,
) -> Findings {
    let Some(AuthInputs { password, state }) = &inputs.auth else {
        return Findings::default();
    };
    let (cluster, stored) = (&*inputs.cluster, observation.state.as_ref());
    let wanted = cluster.spec.root_secret().is_some();
    let was_on = cluster.status.as_ref().is_some_and(|it| it.auth_enabled);
    let stale = stored.is_some_and(|state| state.restores.stale_users);
    let asked = password
        .as_ref()
        .and_then(|password| password.as_ref().ok());
    let unreadable = password
        .as_ref()
        .and_then(|password| password.as_ref().err());

    let pods = || observation.members.values().filter_map(|s| s.pod.as_ref());
    let encrypted = pods().all(|pod| pod.tls.as_ref().is_none_or(MemberTls::client_https));
    let mut action = decide(wanted, asked, state.as_ref(), next);
    let enabled = state
        .as_ref()
        .map(|state| matches!(state, AuthState::On(_)));
    let unknown = matches!(state, Some(AuthState::On(None)));
    // Restored or retained data has the password of its time, which a root certificate can
    // overrule.
    let switching = stored.is_some_and(|state| state.restores.switching().is_some());
    let is_ours = wanted || next.password.is_some();
    let needs_login = observation.restores.needs_login || login_denied(observation);
    let outdated = unknown && is_ours && (switching || stale) && !needs_login;
    action = action.or(outdated.then_some(AuthChange::KeepPassword));
    let rejected = unknown && !outdated && (is_ours || login_denied(observation));
    let problem = unreadable
        .cloned()
        .or_else(|| rejected.then(|| rejection(cluster)));
    let unsettled = state.is_none() || action.is_some() || rejected;
    let may_enable = encrypted || cluster.spec.has_plaintext_login();
    action.take_if(|action| *action == AuthChange::Enable && !may_enable);

    // What the status knows of other data says nothing of restored data.
    let formed_id = stored.and_then(|state| state.cluster_id);
    let other_data = formed_id.is_some() && formed_id != observation.recorded_id;
    let enabled = enabled.or(other_data.then_some(false));
    let awaited = wanted && !enabled.unwrap_or(was_on && !switching);
    let timeline = stored.map(|state| state.timeline);
    let has_clients = pods().any(|pod| pod.serving_label && Some(pod.timeline) == timeline);
    let pending = (awaited && observation.membership.is_some())
        .then(|| Problem::new(Reason::EnablingAuth, "Authentication is not on yet"));
    Findings {
        keep_out: (awaited || outdated) && !has_clients,
        unsettled,
        problem: problem.or(pending),
        enabled,
        action,
    }
}

/// The next change to etcd. A password is in the active TLS Secret before etcd is given it, and the
/// old one stays there until etcd accepts the new, so that no crash and no further edit locks us
/// out.
pub fn decide(
    wanted: bool,
    asked: Option<&RootPassword>,
    state: Option<&AuthState>,
    active_tls: &mut ActiveTls,
) -> Option<AuthChange> {
    let clean = asked.map(|asked| asked.clean.clone());
    active_tls.password = active_tls.password.take().or(clean.clone());
    match state? {
        AuthState::Off if wanted => {
            active_tls.password = clean.or(active_tls.password.take());
            active_tls.next_password = None;
            active_tls.password.is_some().then_some(AuthChange::Enable)
        }
        AuthState::Off => {
            (active_tls.password, active_tls.next_password) = (None, None);
            None
        }
        // Authentication that somebody else has turned on is theirs to turn off.
        AuthState::On(None) => None,
        AuthState::On(Some(accepted)) => {
            active_tls.password = Some(accepted.clone());
            let differs = |new: &&RootPassword| !new.is(accepted);
            active_tls.next_password = asked.filter(differs).map(|new| new.clean.clone());
            match wanted {
                true => active_tls
                    .next_password
                    .is_some()
                    .then_some(AuthChange::ChangePassword),
                false => Some(AuthChange::Disable),
            }
        }
    }
}

fn rejection(cluster: &EtcdCluster) -> Problem {
    let remedy = match cluster.spec.root_secret() {
        Some(secret) => format!(
            "etcd rejects the root password in Secret {}: put etcd's current password there first, and change it afterwards",
            secret.name
        ),
        None => "etcd has authentication on: set spec.auth with its root password".into(),
    };
    let message = format!("{remedy}. Restored data keeps the password that it had when backed up");
    Problem::new(Reason::AuthCredentialsRejected, message)
}
