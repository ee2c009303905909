//! Reads a cluster's Secrets and Certificates, and asks etcd about its authentication.

mod auth;
mod authorities;
mod cert_manager;
mod source;
#[cfg(test)]
mod tests;
mod trust;

use crate::{
    api::{EtcdCluster, Reason, names},
    controllers::cluster::{
        model::{
            Objects, Observation, OwnSecret, Problem, SecurityInputs,
            peers::{self, ExistingPeers},
            tls_in_use,
        },
        render::secrets::published_secrets,
    },
    etcd::Connection,
    runtime::{Context, Key, active_tls::ActiveTls, secrets::Reader},
};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

/// Reads Secrets for one cluster.
struct SecretReader<'a> {
    context: &'a Context,
    cluster: &'a EtcdCluster,
    key: Key,
    /// The headless Services in the members' names. New members get the first.
    services: Vec<String>,
}

impl SecretReader<'_> {
    async fn get(&self, name: &str) -> kube::Result<Option<Arc<Secret>>> {
        let reader = Reader {
            object: &self.key,
            queue: Some(&self.context.wakers.clusters),
        };
        self.context.secrets.get(reader, name).await
    }

    /// A Secret that the operator writes. One that is not this cluster's is never touched.
    async fn own(&self, name: &str) -> kube::Result<OwnSecret> {
        let secret = self.get(name).await?;
        let foreign = secret.as_ref().is_some_and(|secret| {
            let mut owners = secret.owner_references().iter();
            secret.labels().get(names::CLUSTER_LABEL) != Some(&self.key.name)
                || owners.any(|owner| Some(&owner.uid) != self.cluster.metadata.uid.as_ref())
        });
        let message = format!(
            "Secret {name} exists and is not this cluster's, but the operator needs that name; delete or rename it"
        );
        Ok(match foreign {
            true => Err(Problem::new(Reason::SecretNameTaken, message)),
            false => Ok(secret),
        })
    }
}

/// `observation` must already have the members' answers.
pub async fn observe(
    context: &Context,
    objects: &Objects,
    connections: &BTreeMap<String, Connection>,
    observation: &Observation,
) -> anyhow::Result<SecurityInputs> {
    let claims = objects.claims.values().map(|claim| &claim.metadata);
    let pods = objects.pods.values().map(|pod| &pod.metadata);
    let existing = ExistingPeers::of(claims.chain(pods));
    let (cluster, plaintext_peers) =
        peers::resolve(&objects.cluster, existing, &tls_in_use(observation));
    let cluster = match cluster {
        Cow::Borrowed(_) => objects.cluster.clone(),
        Cow::Owned(resolved) => Arc::new(resolved),
    };
    let origins = observation.spec.origins.values();
    let adopted = origins.filter_map(|origin| origin.service.clone());
    let reader = SecretReader {
        context,
        cluster: &cluster,
        key: Key::of(&*cluster),
        services: [cluster.headless_service()]
            .into_iter()
            .chain(adopted)
            .collect(),
    };
    // Read even without TLS, so that what is left in it goes and cannot be used again unchecked.
    let active = reader.own(&names::active_tls(&reader.key.name)).await?;
    let stored = active
        .iter()
        .flatten()
        .next()
        .map(|it| ActiveTls::parse(it));
    let stored = stored.transpose()?.unwrap_or_default();
    let listed = cert_manager::observe(&reader, stored.requested).await?;
    let authorities = authorities::observe(&reader, &stored, observation).await?;
    let mut published = BTreeMap::new();
    for (name, _) in published_secrets(&cluster, &stored) {
        published.insert(name.clone(), reader.own(&name).await?);
    }
    let copy = authorities.copy.clone();
    published.extend(copy.map(|copy| (names::ca_copy(&reader.key.name), Ok(copy))));
    Ok(SecurityInputs {
        sources: source::read(&reader, &authorities, &listed, observation.now).await?,
        auth: auth::observe(&reader, connections, observation, &stored).await?,
        refused_names: source::refused_names(&reader),
        plaintext_data: existing.is_plaintext(&objects.cluster),
        authorities: authorities.secret,
        certificates: listed.certificates,
        cluster,
        existing,
        plaintext_peers,
        active,
        stored,
        published,
    })
}
