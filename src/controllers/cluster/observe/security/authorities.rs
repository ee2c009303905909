//! The operator's own CAs.
//!
//! Each port has its own CA, so that no client's certificate can pass for a member's.

use super::SecretReader;
use crate::{
    api::{Lifetimes, Reason, names},
    controllers::cluster::model::{Observation, Problem, issued_ports, managed_ports},
    pki::Authority,
    runtime::active_tls::{self, ActiveTls},
};
use k8s_openapi::api::core::v1::Secret;
use std::{collections::BTreeMap, sync::Arc};

/// The CAs that are stored and current.
#[derive(Default)]
pub struct Authorities {
    /// Of the client port and the peer port, if the operator issues their certificates.
    pub lifetimes: [Option<Lifetimes>; 2],
    by_port: BTreeMap<&'static str, Authority>,
    problem: Option<Problem>,
    /// Where they are kept: the name, and the Secret if it exists.
    pub secret: Option<(String, Option<Arc<Secret>>)>,
    /// Its copy, unless another Secret has that name.
    pub copy: Option<Option<Arc<Secret>>>,
}

impl Authorities {
    pub fn get(&self, port: &str) -> Result<Authority, Problem> {
        self.by_port.get(port).cloned().ok_or_else(|| {
            let pending = Problem::new(
                Reason::IssuingCertificates,
                format!("Creating the {port} CA"),
            );
            self.problem.clone().unwrap_or(pending)
        })
    }
}

pub(super) async fn observe(
    reader: &SecretReader<'_>,
    active: &ActiveTls,
    observation: &Observation,
) -> kube::Result<Authorities> {
    let ports = issued_ports(reader.cluster, active, observation);
    let mut found = Authorities {
        lifetimes: ports.clone().map(|(_, lifetimes)| lifetimes),
        ..Authorities::default()
    };
    if ports.iter().all(|(_, lifetimes)| lifetimes.is_none()) {
        return Ok(found);
    }
    let mut name = names::ca(&reader.key.name);
    let mut stored = reader.own(&name).await?;
    if let (Err(_), [(_, None), _]) = (&stored, managed_ports(reader.cluster)) {
        name = names::peer_ca(&reader.key.name);
        stored = reader.own(&name).await?;
    }
    match stored {
        Err(taken) => found.problem = Some(taken),
        Ok(secret) => {
            // A new CA would shut out every client that holds the old one.
            let copy = reader.own(&names::ca_copy(&reader.key.name)).await?.ok();
            let from_copy = copy.iter().flatten().next().map(|copy| Secret {
                data: copy.data.clone(),
                ..Secret::default()
            });
            let secret = secret.or(from_copy.map(Arc::new));
            found.copy = copy;
            found.by_port = BTreeMap::from_iter(ports.iter().filter_map(|(port, _)| {
                let ca = active_tls::authority(secret.as_ref()?, port).ok()?;
                (observation.now < ca.stored().not_after()).then_some((*port, ca))
            }));
            found.secret = Some((name, secret));
        }
    }
    Ok(found)
}
