//! An EtcdUser's Secret. It is the record of the password, so deleting it makes a new one.

use super::Obstacle;
use crate::{
    api::{EtcdCluster, EtcdUser, names},
    control::{
        Context, Key,
        keyring::{self, CLIENT, Keyring},
        metadata,
        secrets::{self, Reader, value},
    },
    pki::{Leaf, Request, Usage},
};
use anyhow::{Context as _, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub fn secret_name(user: &EtcdUser) -> String {
    user.spec.secret_name.clone().unwrap_or(user.name_any())
}

pub fn describe(user: &EtcdUser, cluster: &EtcdCluster) -> String {
    let tls = cluster.spec.client_tls();
    let needs_own = tls.is_some_and(|tls| tls.managed.is_none() && tls.requires_client_cert());
    let caveat = match needs_own {
        true => {
            "; clients also need a certificate from the cluster's CA, which the operator cannot issue"
        }
        false => "",
    };
    format!(
        "the credentials are in Secret {}{caveat}",
        secret_name(user)
    )
}

/// How often to look, so that a certificate is renewed well inside the last third of its life.
pub fn renewal_interval(cluster: &EtcdCluster) -> Option<Duration> {
    let managed = cluster.spec.client_tls()?.managed.as_ref()?;
    Some(keyring::validity(&managed.lifetimes) / 12)
}

async fn read(context: &Context, user: &EtcdUser, name: &str) -> kube::Result<Option<Arc<Secret>>> {
    let reader = Reader {
        object: &Key::of(user),
        queue: Some(&context.wakers.users),
    };
    context.secrets.get(reader, name).await
}

/// The user's Secret, if it exists. One that this very object does not own is never touched.
pub async fn current(context: &Context, user: &EtcdUser) -> Result<Option<Arc<Secret>>, Obstacle> {
    let name = secret_name(user);
    let secret = read(context, user, &name).await?;
    let owned = |secret: &Arc<Secret>| {
        let mut owners = secret.owner_references().iter();
        owners.any(|owner| Some(&owner.uid) == user.metadata.uid.as_ref())
    };
    if secret.as_ref().is_none_or(owned) {
        return Ok(secret);
    }
    let message = format!(
        "Secret {name} exists and is not this EtcdUser's; delete it, or use another secretName"
    );
    Err(Obstacle::new("SecretExists", message))
}

pub fn password(secret: &Secret) -> Option<String> {
    let text = str::from_utf8(value(secret, "password")?).ok()?.trim();
    (!text.is_empty()).then(|| text.into())
}

/// Brings the Secret up to date, and returns the password in it.
pub async fn store(
    context: &Context,
    user: &EtcdUser,
    cluster: &EtcdCluster,
    current: Option<&Secret>,
) -> anyhow::Result<String> {
    let (key, now) = (Key::of(cluster), Timestamp::now());
    let held = |name| current.and_then(|secret| value(secret, name));
    let password = current.and_then(password).map_or_else(new_password, Ok)?;
    let active = read(context, user, &names::keyring(&key.name)).await?;
    let active = active.map(|secret| Keyring::parse(&secret)).transpose()?;
    let port = active.and_then(|keyring| keyring.client);
    let port = port.context("the cluster has no certificates yet")?;
    let (service, namespace) = (names::client_service(&key.name), &key.namespace);
    let endpoint = format!("https://{service}.{namespace}.svc:{}", names::CLIENT_PORT);
    let mut data = secrets::data([
        ("endpoints", endpoint),
        ("username", user.name_any()),
        ("password", password.clone()),
        ("ca.crt", port.trust.pem()),
    ]);

    let managed = cluster.spec.client_tls().and_then(|t| t.managed.as_ref());
    if let Some(managed) = managed.filter(|managed| managed.require_client_cert) {
        let authority = read(context, user, &names::ca(&key.name)).await?;
        let authority = authority.and_then(|secret| keyring::authority(&secret, CLIENT).ok());
        let authority = authority.context("the cluster has no CA yet")?;
        let request = Request {
            common_name: user.name_any(),
            names: BTreeSet::new(),
            usages: &[Usage::Client],
            validity: keyring::validity(&managed.lifetimes),
        };
        let pair = held("tls.crt").zip(held("tls.key"));
        // The members switch to a new CA once all trust it, and users follow them.
        let good = |leaf: &Leaf| {
            request.is_met_by(leaf, now)
                && (authority.signed(leaf) || !authority.signed(&port.leaf))
        };
        let leaf = match pair
            .and_then(|(cert, key)| Leaf::parse(cert, key).ok())
            .filter(good)
        {
            Some(leaf) => leaf,
            None => authority.issue(&request, now)?,
        };
        data.extend(secrets::data(keyring::pair("tls", &leaf)));
    }

    if current.and_then(|secret| secret.data.as_ref()) != Some(&data) {
        let metadata = ObjectMeta {
            name: Some(secret_name(user)),
            namespace: user.namespace(),
            owner_references: Some(metadata::owned_by(user)),
            ..ObjectMeta::default()
        };
        context.secrets.put(current, metadata, data).await?;
    }
    Ok(password)
}

fn new_password() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gives no random bytes"))?;
    Ok(hex::encode(bytes))
}
