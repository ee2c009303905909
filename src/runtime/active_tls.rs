//! The certificates and the password that a cluster uses now.
//!
//! They are one Secret, replaced whole, which members and agents mount. Nothing enters it
//! unchecked or before it is safe, so a mistake in a user's Secret never reaches a Pod.

use super::secrets::{self, SecretData, value};
use crate::{
    api::{Lifetimes, MemberTls},
    pki::{Authority, Bundle, Flaw, Leaf, Usage},
};
use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use std::{collections::BTreeMap, time::Duration};

const FORMAT: u32 = 1;
pub const CLIENT: &str = "client";
pub const PEER: &str = "peer";
pub const OPERATOR: &str = "operator";
pub const PASSWORD: &str = "password";
const NEXT_PASSWORD: &str = "next-password";
const REQUESTED: &str = "cert-manager";

#[derive(Clone, Default, PartialEq)]
pub struct ActiveTls {
    pub client: Option<Port>,
    pub peer: Option<Port>,
    /// By ID, every bundle that some member mounts. etcd reads its CAs only at start, so a Pod
    /// names the bundle that it trusts, and that one never changes under it.
    pub bundles: BTreeMap<String, Bundle>,
    /// Root's password as etcd last accepted it, or as authentication will be turned on with.
    pub password: Option<String>,
    /// The password that root is being given.
    pub next_password: Option<String>,
    /// The cluster may have cert-manager Certificates.
    pub requested: bool,
}

/// What is used on the client port, or on the peer port.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub trust: Bundle,
    /// What the members present.
    pub leaf: Leaf,
    /// What the manager and the agents present.
    pub operator: Option<Leaf>,
    /// Since when no certificate here needs the CAs that are on their way out.
    pub retiring_since: Option<Timestamp>,
}

impl Port {
    pub fn is_accepted_by(&self, trust: &Bundle, now: Timestamp) -> bool {
        let accepted = |leaf: &Leaf, usage| leaf.check(usage, trust, now).is_ok();
        accepted(&self.leaf, Usage::Server)
            && self.operator.iter().all(|l| accepted(l, Usage::Client))
    }
}

pub fn cert_key(holder: &str) -> String {
    format!("{holder}.crt")
}

pub fn key_key(holder: &str) -> String {
    format!("{holder}.key")
}

/// The CAs that are trusted now on a port.
pub fn ca_key(port: &str) -> String {
    format!("{port}-ca.crt")
}

pub fn bundle_key(id: &str) -> String {
    format!("trust-{id}.crt")
}

fn retiring_key(port: &str) -> String {
    format!("{port}-retiring-since")
}

impl ActiveTls {
    /// A damaged part reads as missing, and so is made again from its source.
    pub fn parse(secret: &Secret) -> anyhow::Result<Self> {
        let text = |key: &str| String::from_utf8(value(secret, key)?.into()).ok();
        let format = text("format").and_then(|n| n.parse().ok()).unwrap_or(0);
        ensure!(
            format <= FORMAT,
            "The cluster's active certificates have format {format}, from a newer operator; upgrade this one"
        );
        let bundle = |key: &str| Bundle::parse(value(secret, key)?).ok();
        let leaf = |holder| {
            let cert = value(secret, &cert_key(holder))?;
            Leaf::parse(cert, value(secret, &key_key(holder))?).ok()
        };
        let port = |name, operator| {
            Some(Port {
                trust: bundle(&ca_key(name))?,
                leaf: leaf(name)?,
                operator,
                retiring_since: text(&retiring_key(name)).and_then(|at| at.parse().ok()),
            })
        };
        let bundles = secret.data.iter().flatten().filter_map(|(key, _)| {
            let id = key.strip_prefix("trust-")?.strip_suffix(".crt")?;
            Some((id.into(), bundle(key)?))
        });
        Ok(Self {
            client: port(CLIENT, leaf(OPERATOR)),
            peer: port(PEER, None),
            bundles: bundles.collect(),
            password: text(PASSWORD),
            next_password: text(NEXT_PASSWORD),
            requested: text(REQUESTED).is_some(),
        })
    }

    /// Whether this CA has signed the members' certificate for clients, and every member trusts it.
    pub fn has_switched_to(&self, authority: &Authority, in_use: &[MemberTls]) -> bool {
        let trusts = |id| (self.bundles.get(id)).is_some_and(|it| it.includes(&authority.bundle()));
        (self.client.as_ref()).is_some_and(|port| authority.signed(&port.leaf))
            && in_use.iter().flat_map(|tls| &tls.client_trust).all(trusts)
    }

    pub fn data(&self) -> SecretData {
        let mut values = vec![("format".to_owned(), FORMAT.to_string())];
        for (name, port) in [(CLIENT, &self.client), (PEER, &self.peer)] {
            let Some(port) = port else { continue };
            values.push((ca_key(name), port.trust.pem()));
            values.extend(pair(name, &port.leaf));
            values.extend(port.operator.iter().flat_map(|leaf| pair(OPERATOR, leaf)));
            let since = port.retiring_since;
            values.extend(since.map(|at| (retiring_key(name), at.to_string())));
        }
        let bundles = self.bundles.iter();
        values.extend(bundles.map(|(id, bundle)| (bundle_key(id), bundle.pem())));
        for (key, value) in [
            (PASSWORD, self.password.clone()),
            (NEXT_PASSWORD, self.next_password.clone()),
            (REQUESTED, self.requested.then(|| "true".into())),
        ] {
            values.extend(value.map(|value| (key.into(), value)));
        }
        secrets::data(values)
    }
}

/// A certificate and its key, as a Secret holds them.
pub fn pair(holder: &str, leaf: &Leaf) -> [(String, String); 2] {
    [
        (cert_key(holder), leaf.cert_pem()),
        (key_key(holder), leaf.key_pem().into()),
    ]
}

/// One port's CA in the Secret `CLUSTER-ca`.
pub fn authority(secret: &Secret, port: &str) -> Result<Authority, Flaw> {
    let part = |key: String| value(secret, &key).unwrap_or_default();
    Authority::parse(part(cert_key(port)), part(key_key(port)))
}

const DAY: Duration = Duration::from_secs(86_400);

pub fn validity(lifetimes: &Lifetimes) -> Duration {
    let asked = lifetimes.validity.as_ref();
    asked.map_or(90 * DAY, |s| s.duration().max(Duration::from_secs(30)))
}

pub fn ca_validity(lifetimes: &Lifetimes) -> Duration {
    let asked = lifetimes.ca_validity.as_ref();
    asked.map_or(3650 * DAY, |s| s.duration().max(Duration::from_secs(60)))
}
