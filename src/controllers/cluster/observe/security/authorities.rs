//! The operator's own CAs, and the copies that it publishes of what they have issued.
//!
//! Each port has its own CA, so that no client's certificate can pass for a member's.

use super::SecretReader;
use crate::{
    api::{EtcdCluster, Lifetimes, Reason, names},
    controllers::cluster::model::{Problem, SecretWrite},
    pki::{Authority, Leaf},
    runtime::{
        active_tls::{self, ActiveTls, CLIENT, PEER, Port},
        secrets::{self, SecretData, value},
    },
};
use jiff::Timestamp;
use kube::ResourceExt;
use std::collections::BTreeMap;

/// The key that holds the last value of the rotation annotation that was acted on.
const ROTATION: &str = "rotation";

/// The CAs that are stored and current.
#[derive(Default)]
pub struct Authorities {
    by_port: BTreeMap<&'static str, Authority>,
    problem: Option<Problem>,
}

impl Authorities {
    pub fn get(&self, port: &str) -> Result<Authority, Problem> {
        self.by_port.get(port).cloned().ok_or_else(|| {
            let pending = Problem::new(
                Reason::IssuingCertificates,
                format!("creating the {port} CA"),
            );
            self.problem.clone().unwrap_or(pending)
        })
    }
}

fn managed(cluster: &EtcdCluster) -> [(&'static str, Option<&Lifetimes>); 2] {
    let client = cluster.spec.client_tls().and_then(|t| t.managed.as_ref());
    let peer = cluster.spec.peer_tls().and_then(|tls| tls.managed.as_ref());
    [(CLIENT, client.map(|own| &own.lifetimes)), (PEER, peer)]
}

/// Replaces a CA that is missing, old or asked to go. Its successor only becomes a source, which
/// the active TLS Secret takes up as it would a user's new CA.
pub async fn observe(
    reader: &SecretReader<'_>,
    now: Timestamp,
) -> anyhow::Result<(Authorities, Option<SecretWrite>)> {
    let mut found = Authorities::default();
    let ports = managed(reader.cluster);
    if ports.iter().all(|(_, lifetimes)| lifetimes.is_none()) {
        return Ok((found, None));
    }
    let mut name = names::ca(&reader.key.name);
    let mut stored = reader.own(&name).await?;
    if let (Err(_), [(_, None), _]) = (&stored, ports) {
        name = names::peer_ca(&reader.key.name);
        stored = reader.own(&name).await?;
    }
    let secret = match stored {
        Ok(secret) => secret,
        Err(taken) => {
            found.problem = Some(taken);
            return Ok((found, None));
        }
    };
    let asked = reader
        .cluster
        .annotations()
        .get(names::ROTATE_CA_ANNOTATION);
    let done = secret.as_ref().and_then(|secret| value(secret, ROTATION));
    let asked = asked.filter(|asked| !asked.is_empty() && Some(asked.as_bytes()) != done);

    let mut data = secret
        .iter()
        .flat_map(|s| s.data.clone())
        .next()
        .unwrap_or_default();
    data.extend(secrets::data(asked.map(|asked| (ROTATION, asked.clone()))));
    data.extend(secrets::data([("format", "1".into())]));
    for (port, lifetimes) in ports {
        let Some(validity) = lifetimes.map(active_tls::ca_validity) else {
            continue;
        };
        let current = secret
            .iter()
            .find_map(|s| active_tls::authority(s, port).ok());
        if asked.is_some() || current.as_ref().is_none_or(|ca| ca.is_due(validity, now)) {
            let name = format!("etcd {port} CA of {}", reader.key);
            let next = Authority::generate(&name, validity, current.as_ref(), now)?;
            data.extend(secrets::data(active_tls::pair(port, next.stored())));
        }
        let valid = current.filter(|ca| now < ca.stored().not_after());
        found.by_port.extend(valid.map(|ca| (port, ca)));
    }
    Ok((found, reader.write(name, secret, data)))
}

/// The issued Secrets, by name. They follow the active TLS Secret, so what they hold works now.
pub fn published(cluster: &EtcdCluster, active_tls: &ActiveTls) -> Vec<(String, SecretData)> {
    let name = cluster.name_any();
    let copy = |port: &Port, leaf: &Leaf| {
        let ca = ("ca.crt".to_owned(), port.trust.pem());
        secrets::data(active_tls::pair("tls", leaf).into_iter().chain([ca]))
    };
    let [(_, client), (_, peer)] = managed(cluster);
    let mut all = Vec::new();
    if let Some(port) = client.and(active_tls.client.as_ref()) {
        all.push((names::server_tls(&name), copy(port, &port.leaf)));
        let operator = port.operator.iter();
        all.extend(operator.map(|leaf| (names::operator_tls(&name), copy(port, leaf))));
    }
    if let Some(port) = peer.and(active_tls.peer.as_ref()) {
        all.push((names::peer_tls(&name), copy(port, &port.leaf)));
    }
    all
}
