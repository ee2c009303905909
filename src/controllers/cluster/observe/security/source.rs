//! Where each port's certificates come from, and whether they are fit for use.

use super::{SecretReader, authorities::Authorities, cert_manager::Listed, trust};
use crate::{
    api::{Lifetimes, Reason, names},
    controllers::cluster::model::{CertificateSource, CertificateSources, Problem},
    etcd::ROOT,
    pki::{Bundle, Flaw, Leaf, Request, Usage},
    runtime::{
        active_tls::{self, CLIENT, PEER, Port},
        secrets::value,
    },
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

const BOTH: &[Usage] = &[Usage::Server, Usage::Client];

pub(super) async fn read(
    reader: &SecretReader<'_>,
    own: &Authorities,
    requests: &Listed,
    now: Timestamp,
) -> anyhow::Result<CertificateSources> {
    let (cluster, key) = (reader.cluster, &reader.key);
    let members = names::member_host("*", &cluster.headless_service(), &key.namespace);

    let managed = |port, lifetimes: &Lifetimes, names| {
        let validity = active_tls::validity(lifetimes);
        let request = |common_name, names, usages| Request {
            common_name,
            names,
            usages,
            validity,
        };
        Ok::<_, Problem>(CertificateSource::Managed {
            authority: own.get(port)?,
            // With a space, so that no EtcdUser can have this name.
            leaf: request(format!("{} {port}", key.name), names, BOTH),
            operator: (port == CLIENT)
                .then(|| request(ROOT.into(), BTreeSet::new(), &[Usage::Client])),
        })
    };
    let fetch = async |name: String| {
        let found = reader.get(&name).await?;
        kube::Result::<_>::Ok(found.ok_or_else(|| requests.explain_absence(&name)))
    };

    let mut advice = None;
    let client = match (&own.lifetimes[0], cluster.spec.client_tls()) {
        (Some(lifetimes), _) => managed(CLIENT, lifetimes, server_names(reader)),
        (None, None) => Ok(CertificateSource::Off),
        (None, Some(tls)) => {
            let given = tls.server_secret_ref.as_ref();
            let name = given.map(|secret| secret.name.clone());
            let server = fetch(name.unwrap_or(names::server_tls(&key.name))).await?;
            let server = trust::widened(reader, server, &tls.ca_secret_refs).await?;
            let name = tls.operator_client_secret_ref.as_ref();
            let name = name.map_or(names::operator_tls(&key.name), |s| s.name.clone());
            let operator = match tls.requires_client_cert() {
                true => Some(fetch(name).await?),
                false => None,
            };
            server.and_then(|server| {
                let operator = operator.transpose()?;
                let port = client_port(&members, &server, operator, given.is_none(), now)?;
                advice = lacking_names(&server, &port.leaf, server_names(reader));
                Ok(CertificateSource::Given(port))
            })
        }
    };
    let peer = match (&own.lifetimes[1], cluster.spec.peer_tls()) {
        (Some(lifetimes), _) => managed(PEER, lifetimes, peer_names(reader)),
        (None, None) => Ok(CertificateSource::Off),
        (None, Some(tls)) => {
            let name = tls.secret_ref.as_ref().map(|secret| secret.name.clone());
            let secret = fetch(name.unwrap_or(names::peer_tls(&key.name))).await?;
            let secret = trust::widened(reader, secret, &tls.ca_secret_refs).await?;
            secret.and_then(|secret| {
                member_port(&members, &secret, BOTH, now).map(CertificateSource::Given)
            })
        }
    };
    Ok(CertificateSources {
        client: client.unwrap_or_else(CertificateSource::Unusable),
        peer: peer.unwrap_or_else(CertificateSource::Unusable),
        advice,
    })
}

pub(super) fn peer_names(reader: &SecretReader) -> BTreeSet<String> {
    let domain = &reader.context.settings.cluster_domain;
    let both = |service: &String| {
        let short = names::member_host("*", service, &reader.key.namespace);
        [spelled(&format!("{short}.{domain}")), short]
    };
    reader.services.iter().flat_map(both).collect()
}

pub(super) fn server_names(reader: &SecretReader) -> BTreeSet<String> {
    let (cluster, key) = (reader.cluster, &reader.key);
    let domain = &reader.context.settings.cluster_domain;
    let mut all = peer_names(reader);
    for service in [key.name.clone(), names::client_service(&key.name)] {
        let short = format!("{service}.{}.svc", key.namespace);
        all.extend([spelled(&format!("{short}.{domain}")), short]);
    }
    all.extend(["localhost".into(), "127.0.0.1".into()]);
    let extra = cluster.spec.client_tls().into_iter();
    let extra = extra.flat_map(|tls| &tls.extra_sans).map(|n| spelled(n));
    all.extend(extra.filter(|name| !is_of_another_namespace(name, &key.namespace, domain)));
    all
}

/// Under a shared issuer, a certificate with such a name passes for another tenant's member.
pub fn is_of_another_namespace(name: &str, namespace: &str, domain: &str) -> bool {
    let name = spelled(name);
    let endings = [&*spelled(domain), "cluster.local"].map(|domain| format!(".svc.{domain}"));
    let mut endings = endings.iter().map(String::as_str).chain([".svc"]);
    let stem = endings.find_map(|ending| name.strip_suffix(ending));
    stem.is_some_and(|stem| stem.rsplit('.').next() != Some(namespace))
}

/// The `extraSANs` that are left out of what the operator issues or requests. Certificates go on
/// being renewed without them.
pub(super) fn refused_names(reader: &SecretReader) -> Option<Problem> {
    let tls = reader.cluster.spec.client_tls()?;
    let (namespace, domain) = (
        &reader.key.namespace,
        &reader.context.settings.cluster_domain,
    );
    let names = tls.extra_sans.iter().map(String::as_str);
    let names = Vec::from_iter(names.filter(|n| is_of_another_namespace(n, namespace, domain)));
    (tls.server_secret_ref.is_none() && !names.is_empty()).then(|| {
        let message = format!(
            "spec.tls.client.extraSANs names Services outside namespace {namespace}, which no certificate gets; remove them, or bring your own certificate with serverSecretRef: {}",
            names.join(", ")
        );
        Problem::new(Reason::NameRefused, message)
    })
}

/// As a certificate will be read back, so that no other spelling looks like a change.
fn spelled(name: &str) -> String {
    match name.parse::<IpAddr>() {
        Ok(address) => address.to_string(),
        Err(_) => name.trim_end_matches('.').to_ascii_lowercase(),
    }
}

/// The operator itself dials only the members' names, so clients alone can miss the others.
fn lacking_names(secret: &Secret, leaf: &Leaf, mut names: BTreeSet<String>) -> Option<String> {
    names.retain(|name| name != "127.0.0.1" && !leaf.covers(name));
    let (secret, names) = (secret.name_any(), Vec::from_iter(names).join(", "));
    (!names.is_empty())
        .then(|| format!("tls.crt in Secret {secret} lacks names that clients may dial: {names}"))
}

/// cert-manager may use a second issuer for the operator's certificate, and then both are trusted.
pub fn client_port(
    members: &str,
    server: &Secret,
    operator: Option<Arc<Secret>>,
    trust_both: bool,
    now: Timestamp,
) -> Result<Port, Problem> {
    let Some(secret) = operator else {
        return member_port(members, server, &[Usage::Server], now);
    };
    // etcd's JSON gateway dials the member with the member's own certificate.
    let mut port = member_port(members, server, BOTH, now)?;
    if trust_both {
        port.trust = port.trust.with_valid_of(&bundle(&secret)?, now);
    }
    let leaf = leaf(&secret)?;
    leaf.check(Usage::Client, &port.trust, now)
        .map_err(|flaw| {
            let mut problem = flawed(&secret, "tls.crt", &flaw);
            if flaw == Flaw::Untrusted {
                problem.message += &format!(" (the ca.crt that counts is {}'s)", server.name_any());
            }
            problem
        })?;
    port.operator = Some(leaf);
    Ok(port)
}

pub fn member_port(
    members: &str,
    secret: &Secret,
    usages: &[Usage],
    now: Timestamp,
) -> Result<Port, Problem> {
    let (leaf, trust) = (leaf(secret)?, bundle(secret)?);
    let name = members.to_owned();
    let mut checks = usages.iter().map(|usage| leaf.check(*usage, &trust, now));
    let flaw = checks.find_map(Result::err);
    let expired = trust.expiry_for(&leaf).filter(|expiry| *expiry < now);
    if let (Some(Flaw::Untrusted), Some(expiry)) = (&flaw, expired) {
        return Err(flawed(secret, "ca.crt", &Flaw::Expired(expiry)));
    }
    match flaw.or_else(|| (!leaf.covers(&name)).then_some(Flaw::NameMissing(name))) {
        Some(flaw) => Err(flawed(secret, "tls.crt", &flaw)),
        None => Ok(Port {
            trust,
            leaf,
            operator: None,
            retiring_since: None,
        }),
    }
}

pub fn required<'a>(secret: &'a Secret, key: &str) -> Result<&'a [u8], Problem> {
    let found = value(secret, key).filter(|value| !value.trim_ascii().is_empty());
    found.ok_or_else(|| {
        let message = format!("Secret {} has no {key}", secret.name_any());
        Problem::new(Reason::SecretKeyMissing, message)
    })
}

pub fn missing(secret: &str) -> Problem {
    let message = format!("There is no Secret {secret:?} in the cluster's namespace");
    Problem::new(Reason::SecretMissing, message)
}

fn bundle(secret: &Secret) -> Result<Bundle, Problem> {
    Bundle::parse(required(secret, "ca.crt")?).map_err(|flaw| flawed(secret, "ca.crt", &flaw))
}

fn leaf(secret: &Secret) -> Result<Leaf, Problem> {
    let (cert, key) = (required(secret, "tls.crt")?, required(secret, "tls.key")?);
    Leaf::parse(cert, key).map_err(|flaw| match flaw {
        Flaw::BadKey | Flaw::KeyMismatch => flawed(secret, "tls.key", &flaw),
        _ => flawed(secret, "tls.crt", &flaw),
    })
}

pub fn flawed(secret: &Secret, key: &str, flaw: &Flaw) -> Problem {
    let reason = match flaw {
        Flaw::KeyMismatch => Reason::KeyMismatch,
        Flaw::BadKey => Reason::KeyInvalid,
        Flaw::Expired(_) | Flaw::IntermediateExpired(_) => Reason::CertificateExpired,
        Flaw::NotYetValid(_) => Reason::CertificateNotYetValid,
        Flaw::NameMissing(_) => Reason::NameMissing,
        Flaw::UsageMissing(_) => Reason::UsageMissing,
        Flaw::Untrusted => Reason::CertificateUntrusted,
        Flaw::NoCertificate | Flaw::Damaged | Flaw::Refused(_) => Reason::CertificateInvalid,
    };
    let secret = secret.name_any();
    Problem::new(reason, format!("{key} in Secret {secret} {flaw}"))
}
