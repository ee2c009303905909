//! The writes that keep certificates current. None disturbs a member, and none needs a quorum.

use super::{Actor, StepError, sync::SyncWrite};
use crate::{
    api::{MemberTls, names},
    controllers::cluster::{model::SecretWrite, observe::security::cert_manager},
    runtime::active_tls::ActiveTls,
};
use futures::FutureExt;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;

pub fn sync<'a>(actor: &'a Actor<'a>) -> Vec<SyncWrite<'a>> {
    let (context, observed) = (actor.context, actor.observed);
    let material = &observed.security;
    let mut sync = Vec::new();
    if observed.observation.forbids_sync() {
        return sync;
    }
    let writes = material.writes.iter();
    sync.extend(writes.map(|write| write.store(actor).boxed()));

    let certificates = || cert_manager::api(context, &observed.observation.spec.namespace);
    for certificate in &material.requests.apply {
        let (api, params) = (certificates(), PatchParams::apply(names::MANAGER).force());
        let apply = async move {
            let name = certificate["metadata"]["name"].as_str().unwrap_or_default();
            api.patch(name, &params, &Patch::Apply(certificate)).await?;
            Ok(())
        };
        sync.push(apply.boxed());
    }
    for name in &material.requests.delete {
        let (api, params) = (certificates(), DeleteParams::default());
        sync.push(async move { Ok(api.delete(name, &params).await.map(drop)?) }.boxed());
    }

    // The kubelet refreshes a Pod's files about once a minute, and at once when the Pod changes.
    let mark = fingerprint(&material.active_tls);
    for (name, pod) in &observed.objects.pods {
        let seen = observed.observation.members.get(name);
        let facts = seen.and_then(|seen| seen.pod.as_ref());
        let tls = facts
            .filter(|pod| !pod.terminating)
            .and_then(|pod| pod.tls.as_ref());
        if tls.is_some_and(|tls| *tls != MemberTls::default())
            && pod.annotations().get(names::CERTIFICATES_ANNOTATION) != Some(&mark)
        {
            let patch =
                json!({"metadata": {"annotations": {names::CERTIFICATES_ANNOTATION: mark}}});
            sync.push(actor.patch(Some(pod), patch).boxed());
        }
    }
    sync
}

impl SecretWrite {
    pub async fn store(&self, actor: &Actor<'_>) -> Result<(), StepError> {
        let metadata = crate::controllers::cluster::observe::security::secret_metadata(
            &actor.observed.objects.cluster,
            &self.name,
        );
        let (current, data) = (self.current.as_deref(), self.data.clone());
        actor.context.secrets.put(current, metadata, data).await?;
        tracing::info!(secret = self.name, "stored");
        Ok(())
    }
}

fn fingerprint(active_tls: &ActiveTls) -> String {
    let ports = active_tls.client.iter().chain(&active_tls.peer);
    let certificates = String::from_iter(ports.map(|port| port.leaf.cert_pem()));
    crate::hash::short(certificates, 8)
}
