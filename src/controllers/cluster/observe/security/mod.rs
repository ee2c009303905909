//! TLS and authentication of one cluster.
//!
//! Certificates flow from their source (a user's Secret, cert-manager or our CA) into the
//! [`ActiveTls`], which is what Pods mount. Writing it disturbs no member, so that is a sync step.
//! Whatever needs a restart becomes part of the wanted template, and the ordinary roll applies it.
//! No phase is stored: each follows from the active TLS Secret and from what the members run with.

mod auth;
mod authorities;
pub mod cert_manager;
mod source;
#[cfg(test)]
mod tests;
mod trust;

use crate::{
    api::{EtcdCluster, MemberTls, Reason, names},
    controllers::cluster::{
        model::{
            CertificateSources, ISSUING, Objects, Observation, Problem, SecretWrite, SecurityFacts,
            Stage, peers,
        },
        plan::security::{rotation, tls_migration},
        status::expiry,
    },
    etcd::{self, Connection},
    runtime::{
        Context, Key,
        active_tls::ActiveTls,
        conditions::Condition,
        metadata,
        secrets::{Reader, SecretData},
    },
};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;
use std::{collections::BTreeMap, sync::Arc};

/// What acting needs beyond the [`SecurityFacts`], which hold no secret.
#[derive(Default)]
pub struct Material {
    pub active_tls: ActiveTls,
    /// What `active TLS Secret` was read from.
    pub secret: Option<Arc<Secret>>,
    pub writes: Vec<SecretWrite>,
    pub requests: cert_manager::Changes,
}

/// Reads Secrets for one cluster.
pub struct SecretReader<'a> {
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
    async fn own(&self, name: &str) -> kube::Result<Result<Option<Arc<Secret>>, Problem>> {
        let secret = self.get(name).await?;
        let foreign = secret.as_ref().is_some_and(|secret| {
            let mut owners = secret.owner_references().iter();
            secret.labels().get(names::CLUSTER_LABEL) != Some(&self.key.name)
                || owners.any(|owner| Some(&owner.uid) != self.cluster.metadata.uid.as_ref())
        });
        let message = format!(
            "the operator needs the name {name} for a Secret, but one of that name is not this cluster's; delete or rename it"
        );
        Ok(match foreign {
            true => Err(Problem::new(Reason::SecretNameTaken, message)),
            false => Ok(secret),
        })
    }

    fn write(
        &self,
        name: String,
        current: Option<Arc<Secret>>,
        data: SecretData,
    ) -> Option<SecretWrite> {
        let wanted = secret_metadata(self.cluster, &name);
        let same = current.as_ref().is_some_and(|secret| {
            secret.data.as_ref() == Some(&data)
                && metadata::difference(&secret.metadata, &wanted).is_none()
        });
        (!same).then_some(SecretWrite {
            name,
            current,
            data,
        })
    }
}

/// The CA stays with the data, so that clients still trust the cluster that resumes.
pub fn secret_metadata(cluster: &EtcdCluster, name: &str) -> ObjectMeta {
    let mut metadata = metadata::for_object(cluster, name, None, &[]);
    if cluster.spec.retains_data()
        && [names::ca, names::peer_ca]
            .iter()
            .any(|ca| name == ca(&cluster.name_any()))
    {
        metadata.owner_references = None;
    }
    metadata
}

/// Completes an observation whose members have been asked: its [`SecurityFacts`], and the TLS part of the
/// wanted template.
pub async fn observe(
    context: &Context,
    objects: &Objects,
    connections: &BTreeMap<String, Connection>,
    observation: &mut Observation,
) -> anyhow::Result<Material> {
    let in_use = in_use(observation);
    let claims = objects.claims.values().map(|claim| &claim.metadata);
    let pods = objects.pods.values().map(|pod| &pod.metadata);
    let existing = peers::ExistingPeers::of(claims.chain(pods));
    let (cluster, plaintext_peers) = peers::resolve(&objects.cluster, existing, &in_use);
    let (cluster, now) = (&*cluster, observation.now);
    let resuming = in_use.is_empty();
    let reader = SecretReader {
        context,
        cluster,
        key: Key::of(cluster),
        services: [cluster.headless_service()]
            .into_iter()
            .chain(
                observation
                    .spec
                    .origins
                    .values()
                    .filter_map(|o| o.service.clone()),
            )
            .collect(),
    };
    let asked = cluster.spec.client_tls().is_some() || cluster.spec.peer_tls().is_some();
    let concerned = asked || in_use.iter().any(|tls| *tls != MemberTls::default());
    let name = names::active_tls(&reader.key.name);
    // Read even without TLS, so that what is left in it goes and cannot be used again unchecked.
    let (secret, taken) = match reader.own(&name).await? {
        Ok(secret) => (secret, None),
        Err(taken) => (None, concerned.then_some(taken)),
    };
    let stored = secret.as_deref().map(ActiveTls::parse);
    let stored = stored.transpose()?.unwrap_or_default();
    (context.gauges).set(&reader.key, "tls", expiry::samples(&stored));

    let requests = cert_manager::observe(&reader, stored.requested).await?;
    let mut sources = CertificateSources::read(&reader, &requests, now).await?;
    let (mut next, phase) = rotation::advance(cluster, &stored, &sources, &in_use, now)?;
    next.requested = requests.any;
    let auth = auth::observe(&reader, connections, observation, &mut next).await?;

    let mut writes = Vec::from_iter(sources.authorities.take());
    let mut problem = requests.problem().or(sources.problem().cloned());
    for (name, data) in authorities::published(cluster, &stored) {
        match reader.own(&name).await? {
            Ok(current) => writes.extend(reader.write(name, current, data)),
            Err(taken) => problem = problem.or(Some(taken)),
        }
    }
    if taken.is_some() {
        problem = taken;
    } else if secret.is_some() || next != stored {
        writes.extend(reader.write(name, secret.clone(), next.data()));
    }

    let lacking = (cluster.spec.client_tls().is_some() && stored.client.is_none())
        || (cluster.spec.peer_tls().is_some() && stored.peer.is_none());
    let issuing = || Problem::new(ISSUING, "storing the certificates");
    let problem = problem.or_else(|| lacking.then(issuing));
    let lacks_password = cluster.spec.root_secret().is_some() && stored.password.is_none();
    let cannot_resume = existing.refusal(cluster).filter(|_| resuming);
    let refused_names = source::refused_names(&reader);
    let certificates = asked.then(|| match problem.as_ref().or(refused_names.as_ref()) {
        Some(problem) => Condition::no(problem.reason, &problem.message),
        None => plaintext_peers
            .filter(|_| phase == rotation::RotationPhase::Current)
            .unwrap_or_else(|| phase.condition(sources.advice.as_deref())),
    });
    observation.security = SecurityFacts {
        hold: (lacking || lacks_password || cannot_resume.is_some()) && in_use.is_empty(),
        unreachable: unreachable(observation, auth.problem.as_ref(), problem.as_ref()),
        problem: cannot_resume
            .or(problem)
            .or(auth.problem)
            .or_else(|| lacks_password.then(issuing))
            .or(refused_names),
        // What etcd is told rests on a active TLS Secret that is stored.
        action: auth.action.filter(|_| next == stored),
        auth_enabled: auth.enabled,
        auth_unsettled: auth.unsettled,
        keep_out: auth.keep_out,
        dead_bundles: rotation::dead_bundles(&stored, &in_use, now),
        closed_to_peers: rotation::closed_to_peers(&stored, &in_use, now),
        certificates,
    };

    let resumes_plaintext = resuming && existing.is_plaintext(&objects.cluster);
    let standing = tls_migration::Standing::of(observation, in_use, resumes_plaintext);
    let tls = tls_migration::wanted(cluster, &stored, &standing);
    let spec = &mut observation.spec;
    spec.template = spec.template.with_tls(tls.clone());
    spec.template_without_quota = spec.template_without_quota.with_tls(tls);
    Ok(Material {
        active_tls: stored,
        secret,
        writes,
        requests: requests.changes,
    })
}

/// How members use TLS now, and how they would if their Pods were made again.
fn in_use(observation: &Observation) -> Vec<MemberTls> {
    let seen = || observation.members.values();
    let templates = match &observation.state {
        Some(state) => {
            let members = state.members.iter().filter(|s| s.stage != Stage::Retired);
            let restored = state.restores.current.iter().map(|r| &r.member);
            let restored = restored.filter(|first| state.member(&first.name).is_none());
            Vec::from_iter(
                members
                    .chain(restored)
                    .map(|member_state| &member_state.template),
            )
        }
        None => Vec::from_iter(seen().filter_map(|seen| Some(&seen.object.as_ref()?.template))),
    };
    let planned = templates.into_iter().map(|t| (*t.tls).clone());
    let running = seen().filter_map(|seen| seen.pod.as_ref()?.tls.clone());
    planned.chain(running).collect()
}

/// Why no member answers, if the cause is a certificate or the password.
fn unreachable(
    observation: &Observation,
    auth: Option<&Problem>,
    certificates: Option<&Problem>,
) -> Option<Problem> {
    let seen = || observation.members.values();
    if observation.membership.is_some() {
        return None;
    }
    seen().find_map(|seen| match seen.error.as_ref()? {
        etcd::Error::Auth(_) => auth.cloned(),
        etcd::Error::Tls(cause) => certificates
            .cloned()
            // rustls goes on to say what time it is, which would rewrite the status every second.
            .or_else(|| {
                let cause = cause.split(": verification time").next()?;
                Some(Problem::new(Reason::TLSHandshakeFailed, cause))
            }),
        _ => None,
    })
}
