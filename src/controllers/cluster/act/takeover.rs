//! Makes what cozystack's operator has left into the objects that this one would have made.
//!
//! That is all of a takeover. The cluster state is then rebuilt as if it had been lost, and the Pods,
//! which carry no template's hash, are rolled like any that are out of date.

use super::Namespaced;
use crate::{
    api::{EtcdCluster, EtcdMember, Origin, names},
    controllers::cluster::model::Objects,
    runtime::{Context, Key, metadata},
};
use k8s_openapi::api::core::v1::Service;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

const FINALIZER: &str = "etcd-operator.cozystack.io/member-cleanup";

/// Whether `adopt` has yet to finish. A manifest that is applied again later holds nothing up.
pub fn is_on_hold(cluster: &EtcdCluster) -> bool {
    let notes = cluster.annotations();
    let initialized = notes.get(names::INITIALIZED_ANNOTATION) == cluster.metadata.uid.as_ref();
    notes.contains_key(names::ADOPTING_ANNOTATION) && !initialized
}

/// Returns whether it changed anything. An EtcdMember loses its finalizer only once nothing
/// would be collected along with it.
pub async fn take_objects(context: &Context, objects: &Objects) -> kube::Result<bool> {
    if objects.leftovers {
        return Ok(false);
    }
    let (cluster, mut changed) = (&*objects.cluster, false);
    let owners = json!(metadata::owned_by(cluster));
    for (name, member) in &objects.members {
        let claim = objects.claims.get(name).filter(|c| is_a_members(&***c));
        let pod = objects.pods.get(name).filter(|p| is_a_members(&***p));
        let told = Origin::read(member.annotations());
        if let Some(service) = &told.service
            && (claim.is_some() || pod.is_some())
        {
            take_service(context, cluster, service).await?;
        }
        if let Some(claim) = claim {
            let origin = Origin {
                claim: None,
                user: (objects.pods.get(name)).and_then(|p| Origin::user_of(p, names::CONTAINER)),
                ..told
            };
            let mut annotations = origin.annotations();
            // That operator never rolls a member, so the cluster's spec may be versions ahead.
            let ran = member.status.as_ref().and_then(|s| s.version.clone());
            let ran = ran.unwrap_or_else(|| member.spec.settings.version.to_string());
            annotations.insert(names::VERSION_ANNOTATION.into(), ran);
            let owned = !cluster.spec.retains_data();
            let ours =
                json!({"annotations": annotations, "ownerReferences": owned.then_some(&owners)});
            amend(context, &**claim, ours).await?;
        }
        if let Some(pod) = pod {
            amend(context, &**pod, json!({"ownerReferences": owners})).await?;
        }
        changed |= lift_finalizer(context, member).await? || claim.is_some() || pod.is_some();
    }
    Ok(changed)
}

/// The members of a cluster that was deleted before its takeover would otherwise never go.
pub async fn release_orphans(context: &Context, key: &Key) -> kube::Result<()> {
    for member in context.members.of(key).iter().filter(|m| is_held(m)) {
        let clusters = context.api::<EtcdCluster>(&key.namespace);
        let cluster = clusters.get_metadata_opt(&key.name).await?;
        if cluster.is_none_or(|cluster| cluster.metadata.deletion_timestamp.is_some()) {
            lift_finalizer(context, member).await?;
        }
    }
    Ok(())
}

fn is_a_members(object: &impl Resource) -> bool {
    let mut owners = object.owner_references().iter();
    owners.any(|owner| owner.kind == EtcdMember::kind(&()))
}

fn is_held(member: &EtcdMember) -> bool {
    member.finalizers().iter().any(|name| name == FINALIZER)
}

async fn lift_finalizer(context: &Context, member: &EtcdMember) -> kube::Result<bool> {
    if !is_held(member) {
        return Ok(false);
    }
    let others = Vec::from_iter(member.finalizers().iter().filter(|name| *name != FINALIZER));
    let lifted = json!({"finalizers": others, "resourceVersion": member.resource_version()});
    amend(context, member, lifted).await.map(|()| true)
}

/// The headless Service of members that came from the aenix operator belongs to those members.
async fn take_service(context: &Context, cluster: &EtcdCluster, name: &str) -> kube::Result<()> {
    let services = context.api::<Service>(&Key::of(cluster).namespace);
    let Some(service) = services.get_opt(name).await?.filter(is_a_members) else {
        return Ok(());
    };
    let ours = metadata::for_object(cluster, name, None, &[]);
    let ours = json!({"labels": ours.labels, "ownerReferences": ours.owner_references});
    amend(context, &service, ours).await
}

async fn amend<K: Namespaced>(context: &Context, object: &K, mut with: Value) -> kube::Result<()> {
    with["uid"] = json!(object.uid());
    let (key, patch) = (Key::of(object), Patch::Merge(json!({"metadata": with})));
    let api = context.api::<K>(&key.namespace);
    api.patch(&key.name, &PatchParams::default(), &patch)
        .await
        .map(drop)
}
