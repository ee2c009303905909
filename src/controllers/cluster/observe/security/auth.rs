//! Whether etcd asks for a login, and which password it takes from root.

use super::{SecretReader, source};
use crate::{
    agent_api::text::strip_line,
    api::{MemberTls, Reason},
    controllers::cluster::model::{AuthChange, Observation, Problem},
    etcd::{self, Connection, Login, Status},
    runtime::active_tls::ActiveTls,
};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use std::{collections::BTreeMap, time::Duration};

const CHECK: &str = "authentication";
const TIMEOUT: Duration = Duration::from_secs(5);
/// bcrypt, with which etcd stores passwords, takes no more.
const LONGEST_PASSWORD: usize = 72;

#[derive(Default)]
pub struct Findings {
    pub enabled: Option<bool>,
    pub action: Option<AuthChange>,
    pub problem: Option<Problem>,
    pub unsettled: bool,
    pub keep_out: bool,
}

/// Root's password as the user gives it.
pub struct RootPassword {
    /// Without what an editor adds.
    pub clean: String,
    /// Another operator may have given etcd this, and clients then depend on it.
    pub verbatim: String,
}

/// What etcd says.
#[derive(Clone)]
pub enum AuthState {
    Off,
    /// With the password that it accepts, if we know one.
    On(Option<String>),
}

pub async fn observe(
    reader: &SecretReader<'_>,
    connections: &BTreeMap<String, Connection>,
    observation: &Observation,
    active_tls: &mut ActiveTls,
) -> anyhow::Result<Findings> {
    let (spec, checked) = (&reader.cluster.spec, &reader.context.checked);
    let denied =
        (observation.members.values()).any(|seen| matches!(seen.error, Some(etcd::Error::Auth(_))));
    let status = reader.cluster.status.as_ref();
    let was_on = status.is_some_and(|status| status.auth_enabled);
    let wanted = spec.root_secret().is_some();
    let stored = observation.state.as_ref();
    let stale = stored.is_some_and(|state| state.restores.stale_users);
    let restored = spec.restore().is_some() || stale;
    if !(wanted || denied || was_on || restored || active_tls.password.is_some()) {
        return Ok(Findings::default());
    }
    let (asked, unreadable) = match spec.root_secret() {
        None => (None, None),
        Some(secret) => match read(reader, &secret.name).await? {
            Ok(asked) => (Some(asked), None),
            Err(problem) => (None, Some(problem)),
        },
    };

    // A login costs etcd a bcrypt round and a raft entry, so a state of rest is seldom checked.
    let cluster_id = observation.membership.as_ref().map(|m| m.cluster_id);
    let inputs = |active_tls: &ActiveTls, on: bool| {
        let asked = asked.as_ref().map(|asked| asked.verbatim.clone());
        (cluster_id, wanted, asked, active_tls.password.clone(), on)
    };
    let unchanged = !denied && checked.lately(&reader.key, CHECK, inputs(active_tls, was_on));
    let state = match was_on {
        true if unchanged => Some(AuthState::On(active_tls.password.clone())),
        false if unchanged => Some(AuthState::Off),
        _ => ask(observation, connections, active_tls, asked.as_ref()).await,
    };

    let pods = || observation.members.values().filter_map(|s| s.pod.as_ref());
    let encrypted = pods().all(|pod| pod.tls.as_ref().is_none_or(MemberTls::client_https));
    let mut action = decide(wanted, asked.as_ref(), state.as_ref(), active_tls);
    let enabled = state
        .as_ref()
        .map(|state| matches!(state, AuthState::On(_)));
    let unknown = matches!(state, Some(AuthState::On(None)));
    // Restored or retained data has the password of its time, which a root certificate can overrule.
    let switching = stored.is_some_and(|state| state.restores.switching().is_some());
    let outdated = unknown && wanted && (switching || stale) && !observation.restores.needs_login;
    action = action.or(outdated.then_some(AuthChange::KeepPassword));
    let rejected = unknown && !outdated && (wanted || denied);
    let problem = unreadable.or_else(|| rejected.then(|| rejection(reader)));
    match enabled.filter(|_| action.is_none() && problem.is_none() && cluster_id.is_some()) {
        Some(_) if unchanged => {}
        Some(on) => checked.pass(&reader.key, CHECK, inputs(active_tls, on)),
        None => checked.forget(&reader.key, CHECK),
    }
    let unsettled = state.is_none() || action.is_some() || rejected;
    action.take_if(|action| *action == AuthChange::Enable && !encrypted);

    // What the status knows of other data says nothing of restored data.
    let formed_id = stored.and_then(|state| state.cluster_id);
    let other_data = formed_id.is_some() && formed_id != observation.recorded_id;
    let enabled = enabled.or(other_data.then_some(false));
    let awaited = wanted && !enabled.unwrap_or(was_on && !switching);
    let timeline = stored.map(|state| state.timeline);
    let has_clients = pods().any(|pod| pod.serving_label && Some(pod.timeline) == timeline);
    let pending = (awaited && cluster_id.is_some())
        .then(|| Problem::new(Reason::EnablingAuth, "authentication is not on yet"));
    Ok(Findings {
        keep_out: (awaited || outdated) && !has_clients,
        unsettled,
        problem: problem.or(pending),
        enabled,
        action,
    })
}

/// The next change to etcd. A password is in the active TLS Secret before etcd is given it, and the old one
/// stays there until etcd accepts the new, so that no crash and no further edit locks us out.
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
            let differs = |new: &&RootPassword| new.clean != *accepted && new.verbatim != *accepted;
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

async fn read(
    reader: &SecretReader<'_>,
    name: &str,
) -> kube::Result<Result<RootPassword, Problem>> {
    let secret = reader.get(name).await?.ok_or_else(|| source::missing(name));
    Ok(secret.and_then(|secret| RootPassword::of(&secret)))
}

impl RootPassword {
    pub fn of(secret: &Secret) -> Result<Self, Problem> {
        let text = str::from_utf8(source::required(secret, "password")?).unwrap_or_default();
        let clean = strip_line(text);
        if clean.is_empty() || clean.len() > LONGEST_PASSWORD {
            let name = secret.name_any();
            let message = format!(
                "the password in Secret {name} must be text of at most {LONGEST_PASSWORD} bytes"
            );
            return Err(Problem::new(Reason::PasswordInvalid, message));
        }
        Ok(Self {
            clean: clean.into(),
            verbatim: text.into(),
        })
    }
}

fn rejection(reader: &SecretReader<'_>) -> Problem {
    let remedy = match reader.cluster.spec.root_secret() {
        Some(secret) => format!(
            "etcd rejects the root password in Secret {}: put the one that etcd has there, after which it can be changed",
            secret.name
        ),
        None => "etcd has authentication on: set spec.auth with its root password".into(),
    };
    let message = format!("{remedy}. Restored data keeps the password that it had when backed up");
    Problem::new(Reason::AuthCredentialsRejected, message)
}

/// Asks the leader or, where a login is the obstacle, a member that demands one.
async fn ask(
    observation: &Observation,
    connections: &BTreeMap<String, Connection>,
    active_tls: &ActiveTls,
    asked: Option<&RootPassword>,
) -> Option<AuthState> {
    let members = || observation.members.iter();
    let leader = members().find(|(_, seen)| seen.answer.as_ref().is_some_and(Status::is_leader));
    let demanding = || members().find(|(_, seen)| matches!(seen.error, Some(etcd::Error::Auth(_))));
    let (name, _) = leader.or_else(demanding)?;
    let connection = connections.get(name)?.with_timeout(TIMEOUT);
    if !connection.auth_enabled().await.ok()? {
        return Some(AuthState::Off);
    }
    let known = active_tls.password.iter().chain(&active_tls.next_password);
    let given = asked.into_iter().flat_map(|a| [&a.clean, &a.verbatim]);
    let mut candidates = Vec::from_iter(known.chain(given));
    candidates.dedup();
    for password in candidates {
        if connection.accepts(&Login::root(password)).await.ok()? {
            return Some(AuthState::On(Some(password.clone())));
        }
    }
    Some(AuthState::On(None))
}
