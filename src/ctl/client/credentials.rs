//! Finds the certificates and the login for a cluster's members.
//!
//! A Pod's own flags and volumes say what it serves, since the spec may be ahead of it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail};
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::{Cluster, bare_name};
use crate::{
    agent_api::text,
    api::names,
    ctl::objects::{Meta, PodExt},
    etcd::{Identity, Login, Security, Tls},
    runtime::active_tls::{CLIENT, OPERATOR, PASSWORD, PEER, ca_key, cert_key, key_key},
};

type Entries = BTreeMap<String, Vec<u8>>;

/// The Secrets that concern a cluster, each read once.
pub struct Secrets {
    /// By name: the entries, absence, or why it could not be read.
    tls: BTreeMap<String, Result<Option<Entries>, String>>,
    /// The one that holds the operator's client certificate, if the cluster has any.
    client: String,
    login: Result<Option<Login>, String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub purpose: &'static str,
    pub secret: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    /// Whoever renews it would have by now.
    pub fn is_near_its_end(&self, now: Timestamp) -> bool {
        let end = self.not_after.as_second();
        (end - now.as_second()) * 5 < end - self.not_before.as_second()
    }
}

/// The entries of a Secret that belong together.
struct Layout {
    cert: String,
    key: String,
    ca: String,
}

impl Layout {
    /// A user's Secret, or cert-manager's.
    fn standard() -> Self {
        Self {
            ca: "ca.crt".into(),
            ..Self::active("tls", "")
        }
    }

    /// A part of the active TLS Secret.
    fn active(holder: &str, port: &str) -> Self {
        Self {
            cert: cert_key(holder),
            key: key_key(holder),
            ca: ca_key(port),
        }
    }
}

impl Secrets {
    pub(super) async fn read(cluster: &Cluster) -> Self {
        let tls = cluster.object().ok().and_then(|it| it.spec.client_tls());
        let named = tls.and_then(|tls| tls.operator_client_secret_ref.as_ref());
        let client = named.map_or(names::operator_tls(&cluster.name), |it| it.name.clone());
        let mut names = BTreeSet::new();
        for pod in &cluster.pods {
            let server = secret_behind(pod, "--cert-file");
            names.extend(server.map(|_| client.as_str()));
            names.extend(
                server
                    .into_iter()
                    .chain(secret_behind(pod, "--peer-cert-file")),
            );
        }
        let read = async |name: &str| {
            let entries = cluster.kube.secret(name).await;
            (name.to_owned(), entries.map_err(|e| format!("{e:#}")))
        };
        let tls = BTreeMap::from_iter(join_all(names.into_iter().map(read)).await);
        // What etcd last accepted. The user's own Secret may be ahead of that.
        let mut active = tls
            .values()
            .flatten()
            .flatten()
            .filter(|entries| entries.contains_key(&cert_key(CLIENT)));
        let accepted = active.find_map(|entries| entries.get(PASSWORD));
        let login = login(cluster, accepted)
            .await
            .map_err(|error| format!("{error:#}"));
        Self { tls, client, login }
    }

    pub(super) fn security(&self, pod: &Pod) -> Result<Security> {
        let login = self.login.clone().map_err(|cause| anyhow!(cause))?;
        if pod.etcd_flag("--cert-file").is_none() {
            return Ok(Security { tls: None, login });
        }
        let name = secret_behind(pod, "--cert-file")
            .with_context(|| format!("the certificate of {} comes from no Secret", pod.name()))?;
        let (server, client) = (self.entries(name), self.entries(&self.client));
        // Either Secret may be the only one that this user can read. The server's own pair is the
        // last resort: it often allows client use too.
        let sources = [
            (&server, Layout::active(OPERATOR, CLIENT)),
            (&client, Layout::standard()),
            (&server, Layout::active(CLIENT, CLIENT)),
            (&server, Layout::standard()),
        ];
        let readable = sources
            .iter()
            .filter_map(|(entries, layout)| Some((entries.as_ref().ok()?, layout)));
        let ca = readable
            .clone()
            .filter_map(|(entries, layout)| entries.get(&layout.ca).cloned());
        let ca = Vec::from_iter(ca);
        if ca.is_empty() {
            server?;
            bail!("Secret {name} has no ca.crt; add the CA that signed its certificate");
        }
        let identity = readable.clone().find_map(|(entries, layout)| {
            Some(Identity {
                cert: entries.get(&layout.cert)?.clone(),
                key: entries.get(&layout.key)?.clone(),
            })
        });
        let asks_for_one = pod.etcd_flag("--trusted-ca-file").is_some();
        let tls = Tls {
            ca: Some(ca.join(&b'\n')),
            identity: identity.filter(|_| asks_for_one),
        };
        Ok(Security {
            tls: Some(tls),
            login,
        })
    }

    fn entries(&self, name: &str) -> Result<&Entries> {
        match self.tls.get(name) {
            Some(Ok(Some(entries))) => Ok(entries),
            Some(Err(cause)) => bail!("{cause}"),
            _ => bail!("Secret {name} does not exist; create it again"),
        }
    }

    /// The certificates in use, and the CA that lasts longest in the bundle that ends first.
    pub fn certificates(&self, pods: &[Pod]) -> Vec<Certificate> {
        let behind = |flag| BTreeSet::from_iter(pods.iter().filter_map(|p| secret_behind(p, flag)));
        let servers = behind("--cert-file");
        let has_client = |name: &&str| {
            self.entries(name)
                .is_ok_and(|all| all.contains_key(&cert_key(OPERATOR)))
        };
        let client = servers
            .iter()
            .copied()
            .find(has_client)
            .unwrap_or(&self.client);
        let uses = [
            ("server", Layout::active(CLIENT, CLIENT), servers),
            (
                "peer",
                Layout::active(PEER, PEER),
                behind("--peer-cert-file"),
            ),
            ("client", Layout::active(OPERATOR, CLIENT), [client].into()),
        ];
        let (mut found, mut authorities) = (Vec::new(), Vec::new());
        for (purpose, layout, secrets) in uses {
            for secret in secrets {
                let Ok(entries) = self.entries(secret) else {
                    continue;
                };
                let standard = Layout::standard();
                let is_active = entries.contains_key(&layout.cert);
                let layout = if is_active { &layout } else { &standard };
                found.extend(
                    parse(purpose, secret, entries.get(&layout.cert))
                        .into_iter()
                        .next(),
                );
                let bundle = parse("CA", secret, entries.get(&layout.ca));
                authorities.extend(bundle.into_iter().max_by_key(|ca| ca.not_after));
            }
        }
        found.extend(authorities.into_iter().min_by_key(|ca| ca.not_after));
        found
    }
}

fn parse(purpose: &'static str, secret: &str, pem: Option<&Vec<u8>>) -> Vec<Certificate> {
    let pem = pem.map_or(&[][..], Vec::as_slice);
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let blocks = x509_parser::pem::Pem::iter_from_buffer(pem).map_while(Result::ok);
    let certificates = blocks.filter_map(|block| {
        let validity = block.parse_x509().ok()?.validity().clone();
        Some(Certificate {
            purpose,
            secret: secret.into(),
            not_before: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(validity.not_after.timestamp())
                .unwrap_or(Timestamp::MAX),
        })
    });
    certificates.collect()
}

/// The Secret that holds the file which an etcd flag names.
fn secret_behind<'a>(pod: &'a Pod, flag: &str) -> Option<&'a str> {
    let path = std::path::Path::new(pod.etcd_flag(flag)?);
    let (_, volume) = pod.volume_at(pod.etcd()?, path)?;
    let mut projected = volume.projected.iter().flat_map(|it| &it.sources).flatten();
    let direct = volume
        .secret
        .as_ref()
        .and_then(|it| it.secret_name.as_deref());
    direct.or_else(|| projected.find_map(|source| Some(&*source.secret.as_ref()?.name)))
}

async fn login(cluster: &Cluster, accepted: Option<&Vec<u8>>) -> Result<Option<Login>> {
    let root = cluster.object().ok().and_then(|it| it.spec.root_secret());
    let given = cluster.options.credentials_secret.as_deref();
    if let Some(password) = accepted.filter(|_| given.is_none()) {
        return Ok(Some(Login {
            user: "root".into(),
            password: String::from_utf8_lossy(password).into(),
        }));
    }
    let Some(reference) = given.or(root.map(|secret| &*secret.name)) else {
        return Ok(None);
    };
    let (kube, name) = match reference.trim().split_once('/') {
        Some((namespace, name)) => (cluster.kube.within(bare_name(namespace)?), name),
        None => (cluster.kube.clone(), reference),
    };
    let entries = kube.secret(name).await?;
    let entries = entries.with_context(|| format!("there is no Secret {name} {}", kube.scope()))?;
    let entry = |key: &str| {
        let value = String::from_utf8_lossy(entries.get(key)?);
        Some(text::strip_line(&value).to_owned()).filter(|value| !value.is_empty())
    };
    // The operator logs in as root whatever its Secret says.
    let user = entry("username").filter(|_| given.is_some());
    Ok(Some(Login {
        user: user.unwrap_or("root".into()),
        password: entry("password")
            .with_context(|| format!("Secret {name} has no entry `password`; add one"))?,
    }))
}
