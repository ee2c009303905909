//! Keeps a Job on the node that has its ReadWriteOnce claim attached. The scheduler does not, and
//! on another node the Job's Pod would wait until the holder ends.

use k8s_openapi::{
    DeepMerge,
    api::{
        batch::v1::Job,
        core::v1::{Affinity, PersistentVolumeClaim, Pod, PodSpec},
    },
};
use kube::{ResourceExt, api::ListParams};
use serde_json::json;

use super::{Context, object};
use crate::api::names;

const PAGE: u32 = 100;

pub async fn join(context: &Context, job: &mut Job) -> anyhow::Result<()> {
    let namespace = job.namespace().unwrap_or_default();
    let Some(template) = job.spec.as_mut().map(|spec| &mut spec.template) else {
        return Ok(());
    };
    let pod = template.spec.get_or_insert_default();
    let mut exclusive = Vec::new();
    for name in claims(pod).filter(|name| object::is_name(name)) {
        let claim = (context
            .api::<PersistentVolumeClaim>(&namespace)
            .get_opt(name))
        .await?;
        let modes = claim.and_then(|claim| claim.spec?.access_modes);
        if modes.is_some_and(|modes| modes.iter().all(|mode| mode == "ReadWriteOnce")) {
            exclusive.push(name.to_owned());
        }
    }
    let Some(first) = exclusive.first() else {
        return Ok(());
    };
    let labels = template.metadata.get_or_insert_default();
    let labels = labels.labels.get_or_insert_default();
    labels.extend(exclusive.iter().map(|claim| (label(claim), "true".into())));
    let affinity = match holder(context, &namespace, &exclusive).await? {
        Some(holder) => {
            // No other node will do, wherever agents usually go.
            (pod.node_selector, pod.affinity) = (None, None);
            let tolerations = pod.tolerations.get_or_insert_default();
            tolerations.extend(holder.tolerations.into_iter().flatten());
            let name =
                json!({"key": "metadata.name", "operator": "In", "values": [holder.node_name]});
            let nodes = json!({"nodeSelectorTerms": [{"matchFields": [name]}]});
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes}})
        }
        // Another Job may be on its way. The first Pod of such a group goes anywhere.
        None => {
            let same = json!({"matchLabels": {label(first): "true"}});
            let term = json!({"labelSelector": same, "topologyKey": "kubernetes.io/hostname"});
            json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
        }
    };
    (pod.affinity).merge_from(Some(serde_json::from_value::<Affinity>(affinity)?));
    Ok(())
}

fn label(claim: &str) -> String {
    let prefix = names::PREFIX.trim_end_matches('/');
    format!("{prefix}/claim-{}", crate::hash::short(claim, 5))
}

fn claims(pod: &PodSpec) -> impl Iterator<Item = &str> {
    let volumes = pod.volumes.iter().flatten();
    volumes.filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name))
}

/// Any Pod may hold a claim, so the labelled cache will not do.
async fn holder(
    context: &Context,
    namespace: &str,
    wanted: &[String],
) -> kube::Result<Option<PodSpec>> {
    let placed = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
    let mut params = ListParams::default().fields(placed).limit(PAGE);
    loop {
        let page = context.api::<Pod>(namespace).list(&params).await?;
        let staying = (page.items.into_iter()).filter(|p| p.metadata.deletion_timestamp.is_none());
        let holder = staying
            .filter_map(|pod| pod.spec)
            .find(|pod| claims(pod).any(|claim| wanted.iter().any(|name| name == claim)));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if holder.is_some() || params.continue_token.is_none() {
            return Ok(holder);
        }
    }
}
