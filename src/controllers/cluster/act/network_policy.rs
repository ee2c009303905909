//! Keeps a cluster's NetworkPolicy.

use super::{Actor, StepError, sync::SyncWrite};
use crate::{
    api::{EtcdCluster, names},
    controllers::cluster::render::network_policy::{
        guards_members, is_default_for, is_wanted, policy,
    },
    runtime::{Context, Key, metadata, object, untyped},
};
use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;

const WAY_OUT: &str = "spec.networkPolicy.enabled: false does without it";

/// Decides on the default policy, once, before a new cluster has a Pod.
///
/// Another policy counts only now. A later one is likely meant to add a client, and were ours to
/// make way for it, the members would be cut off from each other.
pub async fn before_first_member(actor: &Actor<'_>) -> Result<(), StepError> {
    let (context, cluster) = (actor.context, &actor.observed.objects.cluster);
    let mut by_default = is_default_for(&cluster.spec);
    if by_default {
        let api = context.api::<NetworkPolicy>(&Key::of(&**cluster).namespace);
        let others = untyped::list(api, &ListParams::default()).await;
        let others = others.with_context(|| format!("list the NetworkPolicies ({WAY_OUT})"))?;
        by_default = !others.iter().any(|other| guards_members(other, cluster));
    }
    if by_default {
        let mark = json!({"metadata": {"annotations": {names::NETWORK_POLICY_ANNOTATION: "true"}}});
        actor.patch(Some(cluster), mark).await?;
    }
    if by_default || is_wanted(cluster, false) {
        write(context, cluster).await?;
    }
    Ok(())
}

pub fn sync<'a>(actor: &'a Actor<'a>) -> Option<SyncWrite<'a>> {
    let (context, cluster) = (actor.context, &*actor.observed.objects.cluster);
    let actual = context.network_policies.get(&key(cluster));
    let exists = actual.as_ref().is_some_and(|it| !is_leftover(it, cluster));
    if !is_wanted(cluster, exists) {
        let actual = actual.filter(|it| exists && it.metadata.deletion_timestamp.is_none())?;
        return Some(async move { Ok(object::delete(context, &*actual).await?) }.boxed());
    }
    let wanted = policy(cluster, &context.settings);
    let is_current = actual.is_some_and(|actual| {
        actual.spec == wanted.spec
            && metadata::difference(&actual.metadata, &wanted.metadata).is_none()
    });
    (!is_current).then(|| write(context, cluster).boxed())
}

fn key(cluster: &EtcdCluster) -> Key {
    let Key { namespace, name } = Key::of(cluster);
    Key::new(&namespace, &names::network_policy(&name))
}

/// Whether it belongs to an earlier cluster of this name.
fn is_leftover(policy: &NetworkPolicy, cluster: &EtcdCluster) -> bool {
    !policy.owner_references().is_empty() && !object::belongs_to(policy, cluster)
}

async fn write(context: &Context, cluster: &EtcdCluster) -> Result<(), StepError> {
    let error = match create_or_update(context, cluster).await {
        Ok(()) => return Ok(()),
        Err(error) => error,
    };
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Err(StepError::Stale),
        _ => {
            let name = key(cluster).name;
            Err((error.context(format!("write NetworkPolicy {name} ({WAY_OUT})"))).into())
        }
    }
}

async fn create_or_update(context: &Context, cluster: &EtcdCluster) -> Result<()> {
    let (key, wanted) = (key(cluster), policy(cluster, &context.settings));
    let (api, params) = (context.api(&key.namespace), PostParams::default());
    let Some(mut actual): Option<NetworkPolicy> = api.get_opt(&key.name).await? else {
        return Ok(api.create(&params, &wanted).await.map(drop)?);
    };
    ensure!(
        actual.labels().get(names::CLUSTER_LABEL) == cluster.metadata.name.as_ref(),
        "one of that name exists and is not the operator's; rename it"
    );
    if actual.spec != wanted.spec {
        actual.spec = wanted.spec;
        api.replace(&key.name, &params, &actual).await?;
    }
    if let Some(difference) = metadata::difference(&actual.metadata, &wanted.metadata) {
        let patch = Patch::Merge(json!({"metadata": difference}));
        api.patch(&key.name, &PatchParams::default(), &patch)
            .await?;
    }
    Ok(())
}
