//! Whether etcd asks for a login, and which password it takes from root.

use super::{SecretReader, source};
use crate::{
    agent_api::text::strip_line,
    api::Reason,
    controllers::cluster::model::{
        AuthInputs, AuthState, Observation, Problem, RootPassword, login_denied,
    },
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

pub(super) async fn observe(
    reader: &SecretReader<'_>,
    connections: &BTreeMap<String, Connection>,
    observation: &Observation,
    stored: &ActiveTls,
) -> kube::Result<Option<AuthInputs>> {
    let (cluster, checked) = (reader.cluster, &reader.context.checked);
    let (wanted, denied) = (cluster.spec.root_secret(), login_denied(observation));
    let was_on = cluster.status.as_ref().is_some_and(|it| it.auth_enabled);
    let stale = (observation.state.iter()).any(|state| state.restores.stale_users);
    let restored = cluster.spec.restore().is_some() || stale;
    if !(wanted.is_some() || denied || was_on || restored || stored.password.is_some()) {
        return Ok(None);
    }
    let password = match wanted {
        Some(secret) => Some(read(reader, &secret.name).await?),
        None => None,
    };
    let asked = password
        .as_ref()
        .and_then(|password| password.as_ref().ok());

    // A login costs etcd a bcrypt round and a raft entry, so an answer that matches the spec is
    // remembered.
    let expected = match (wanted, asked, &stored.password) {
        (None, _, None) => Some(AuthState::Off),
        (_, Some(asked), Some(stored)) if asked.is(stored) => {
            Some(AuthState::On(Some(stored.clone())))
        }
        _ => None,
    };
    let cluster_id = observation.membership.as_ref().map(|m| m.cluster_id);
    let expected =
        expected.filter(|_| cluster_id.is_some() && !denied && stored.next_password.is_none());
    let inputs = (cluster_id, &stored.password);
    let mut state = expected.clone();
    if expected.is_none() || !checked.lately(&reader.key, CHECK, inputs) {
        state = ask(observation, connections, stored, asked).await;
        match expected.is_some() && state == expected {
            true => checked.pass(&reader.key, CHECK, inputs),
            false => checked.forget(&reader.key, CHECK),
        }
    }
    Ok(Some(AuthInputs { password, state }))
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
                "The password in Secret {name} must be text of at most {LONGEST_PASSWORD} bytes"
            );
            return Err(Problem::new(Reason::PasswordInvalid, message));
        }
        Ok(Self {
            clean: clean.into(),
            verbatim: text.into(),
        })
    }
}

/// Asks the leader or, where a login is the obstacle, a member that demands one.
async fn ask(
    observation: &Observation,
    connections: &BTreeMap<String, Connection>,
    active_tls: &ActiveTls,
    asked: Option<&RootPassword>,
) -> Option<AuthState> {
    let members = || observation.members.iter();
    let leader = members().find(|(_, facts)| facts.answer.as_ref().is_some_and(Status::is_leader));
    let demanding =
        || members().find(|(_, facts)| matches!(facts.error, Some(etcd::Error::Auth(_))));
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
