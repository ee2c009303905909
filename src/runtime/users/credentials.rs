//! An EtcdUser's Secret. It is the record of the password and of the certificates' common name, so
//! deleting it revokes both.

use super::{
    Obstacle,
    account::{self, Account},
    named,
};
use crate::{
    api::{EtcdCluster, EtcdUser, Reason, SecretKeys, names},
    etcd::Login,
    pki::{Leaf, Request, Usage},
    runtime::{
        Context, Key,
        active_tls::{self, ActiveTls, CLIENT},
        metadata,
        object::belongs_to,
        secrets::{self, Reader, value},
    },
};
use anyhow::{Context as _, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

const COMMON_NAME: &str = "commonName";
/// The entries that etcd knows a user by.
pub const IDENTIFYING: [&str; 3] = ["username", "password", COMMON_NAME];
/// On the Secret: the name of its EtcdUser.
const USER_ANNOTATION: &str = "etcd-operator.cozystack.io/user";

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
        "The credentials are in Secret {}{caveat}",
        secret_name(user)
    )
}

/// Whoever renames the certificate's entries expects them, so their absence is an error.
pub fn check_secret_keys(user: &EtcdUser, cluster: &EtcdCluster) -> Result<(), Obstacle> {
    let (asked, usual) = (&user.spec.secret_keys, SecretKeys::default());
    let tls = cluster.spec.client_tls();
    let issues = tls.is_some_and(|tls| tls.managed.is_some() && tls.requires_client_cert());
    let lacking = match (asked.cert != usual.cert || asked.key != usual.key, tls) {
        (true, _) if !issues => format!("{} and {}", asked.cert, asked.key),
        (_, None) if asked.ca != usual.ca => asked.ca.clone(),
        _ => return Ok(()),
    };
    let message = format!(
        "Secret {} lacks {lacking}, since the operator issues no client certificates for this cluster; set its spec.tls.client to {{managed: {{}}}}, or remove spec.secretKeys",
        secret_name(user)
    );
    Err(Obstacle::new(Reason::SecretKeyMissing, message))
}

/// How often to reconcile, so that a certificate is renewed well inside the last third of its life.
pub fn renewal_interval(cluster: &EtcdCluster) -> Option<Duration> {
    let managed = cluster.spec.client_tls()?.managed.as_ref()?;
    Some(active_tls::validity(&managed.lifetimes) / 12)
}

pub async fn read(
    context: &Context,
    user: &EtcdUser,
    name: &str,
) -> kube::Result<Option<Arc<Secret>>> {
    let reader = Reader {
        object: &Key::of(user),
        queue: Some(&context.wakers.users),
    };
    context.secrets.get(reader, name).await
}

/// The user's Secret, if it exists. Another's is never touched.
pub async fn current(context: &Context, user: &EtcdUser) -> Result<Option<Arc<Secret>>, Obstacle> {
    let name = secret_name(user);
    let secret = read(context, user, &name).await?;
    if secret
        .as_deref()
        .is_none_or(|s| belongs_to(s, user) || is_restored_with(s, user))
    {
        return Ok(secret);
    }
    let message = format!(
        "Secret {name} exists and is not this EtcdUser's; delete it, or use another secretName"
    );
    Err(Obstacle::new(Reason::SecretExists, message))
}

/// A backup tool drops the Secret's owner, and keeps its annotations.
fn is_restored_with(secret: &Secret, user: &EtcdUser) -> bool {
    super::is_provided(user) && secret.owner_references().is_empty() && is_made_for(secret, user)
}

fn is_made_for(secret: &Secret, user: &EtcdUser) -> bool {
    secret.annotations().get(USER_ANNOTATION) == Some(&user.name_any())
}

fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    let text = str::from_utf8(value(secret, key)?).ok()?.trim();
    (!text.is_empty()).then_some(text)
}

/// The Secret may be from before `secretKeys` was set.
pub fn leaf(user: &EtcdUser, secret: &Secret) -> Option<Leaf> {
    let under =
        |keys: &SecretKeys| Leaf::parse(value(secret, &keys.cert)?, value(secret, &keys.key)?).ok();
    under(&user.spec.secret_keys).or_else(|| under(&SecretKeys::default()))
}

/// No edit of the Secret can name another's user.
fn account_in(secret: &Secret, name: &str) -> Option<Account> {
    let common_name = text(secret, COMMON_NAME).filter(|cn| account::is_common_name_of(name, cn));
    let user = text(secret, "username").filter(|user| Some(*user) == common_name);
    Some(Account {
        login: Login {
            user: user.unwrap_or(name).into(),
            password: text(secret, "password")?.into(),
        },
        common_name: common_name.map(Into::into),
    })
}

/// The credentials that are in force. A Secret that was restored with its namespace has lost its
/// owner, and counts if it names this user.
pub async fn account(context: &Context, user: &EtcdUser) -> kube::Result<Option<Account>> {
    let secret = read(context, user, &secret_name(user)).await?;
    Ok(secret.and_then(|secret| {
        let account = account_in(&secret, &user.name_any())?;
        let names_it = text(&secret, "username") == Some(&account.login.user);
        (names_it || belongs_to(&*secret, user)).then_some(account)
    }))
}

/// Brings the Secret up to date, and returns what it holds.
pub async fn store(
    context: &Context,
    user: &EtcdUser,
    cluster: &EtcdCluster,
    current: Option<&Secret>,
) -> anyhow::Result<Account> {
    let (key, name, now) = (Key::of(cluster), user.name_any(), Timestamp::now());
    if let Some(secret) = current {
        named::record(context, user, cluster, secret).await?;
    }
    let existing = current.and_then(|secret| account_in(secret, &name));
    let is_new = existing.is_none();
    let mut account = match existing {
        Some(account) => account,
        None => Account {
            login: Login {
                user: name.clone(),
                password: random::<24>()?,
            },
            common_name: None,
        },
    };
    let active = read(context, user, &names::active_tls(&key.name)).await?;
    let active = active.map(|secret| ActiveTls::parse(&secret)).transpose()?;
    let port = active.and_then(|active_tls| active_tls.client);
    let port = match cluster.spec.has_plaintext_login() {
        true => None,
        false => Some(port.context("the cluster has no certificates yet")?),
    };
    let (scheme, keys) = (
        port.as_ref().map_or("http", |_| "https"),
        &user.spec.secret_keys,
    );
    let (service, namespace) = (names::client_service(&key.name), &key.namespace);
    let endpoint = format!(
        "{scheme}://{service}.{namespace}.svc:{}",
        names::CLIENT_PORT
    );
    let mut data = secrets::data([("endpoints", endpoint)]);
    data.extend(secrets::data(
        port.iter().map(|port| (&*keys.ca, port.trust.pem())),
    ));

    let managed = cluster.spec.client_tls().and_then(|t| t.managed.as_ref());
    if let Some((managed, port)) = managed.filter(|it| it.require_client_cert).zip(port) {
        let lacking = "the cluster has no CA yet";
        let stored = read(context, user, &names::ca(&key.name)).await?;
        let stored = stored.context(lacking)?;
        let authority = active_tls::authority(&stored, CLIENT)
            .ok()
            .context(lacking)?;
        let common_name = match &account.common_name {
            Some(existing) => existing.clone(),
            None => account::common_name(&name, &random::<{ account::RANDOM_BYTES }>()?),
        };
        if is_new && named::expiry(&stored, user) > Some(now) {
            account.login.user.clone_from(&common_name);
        }
        let request = |common_name: &String| Request {
            common_name: common_name.clone(),
            names: BTreeSet::new(),
            usages: &[Usage::Client],
            validity: active_tls::validity(&managed.lifetimes),
        };
        // The members switch to a new CA once all trust it, and users follow them.
        let good = |leaf: &Leaf| {
            let mut names = [&common_name, &account.login.user].into_iter();
            names.any(|name| request(name).is_met_by(leaf, now))
                && (authority.signed(leaf) || !authority.signed(&port.leaf))
        };
        let leaf = match current.and_then(|it| leaf(user, it)).filter(good) {
            Some(leaf) => leaf,
            None => authority.issue(&request(&common_name), now)?,
        };
        data.extend(secrets::data([
            (&*keys.cert, leaf.cert_pem()),
            (&*keys.key, leaf.key_pem().into()),
        ]));
        account.common_name = Some(common_name);
    }
    data.extend(secrets::data([
        ("username", account.login.user.clone()),
        ("password", account.login.password.clone()),
    ]));
    let common_name = account.common_name.clone();
    data.extend(secrets::data(common_name.map(|name| (COMMON_NAME, name))));

    let owned = current.filter(|secret| belongs_to(*secret, user) && is_made_for(secret, user));
    if owned.and_then(|secret| secret.data.as_ref()) != Some(&data) {
        let metadata = ObjectMeta {
            name: Some(secret_name(user)),
            namespace: user.namespace(),
            owner_references: Some(metadata::owned_by(user)),
            annotations: Some([(USER_ANNOTATION.into(), user.name_any())].into()),
            ..ObjectMeta::default()
        };
        context.secrets.put(current, metadata, data).await?;
    }
    Ok(account)
}

fn random<const BYTES: usize>() -> anyhow::Result<String> {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gives no random bytes"))?;
    Ok(hex::encode(bytes))
}
