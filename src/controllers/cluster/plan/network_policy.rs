//! Whether a cluster has a NetworkPolicy.

use super::step::Step;
use crate::{
    api::names,
    controllers::cluster::{
        model::{ObjectRef, Objects},
        render::{
            self,
            change::Change,
            network_policy::{guards_members, is_default_for, is_wanted},
        },
    },
    runtime::{Settings, object},
};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use serde_json::json;

/// Decides on the default policy, once, before a new cluster has a Pod.
///
/// Another policy counts only now. A later one is likely meant to add a client, and were ours to
/// make way for it, the members would be cut off from each other.
pub fn before_first_member(objects: &Objects, settings: &Settings) -> Vec<Step> {
    let cluster = &*objects.cluster;
    let guarded = (objects.namespace_policies.iter()).any(|other| guards_members(other, cluster));
    let by_default = is_default_for(&cluster.spec) && !guarded;
    let mark = json!({"metadata": {"annotations": {names::NETWORK_POLICY_ANNOTATION: "true"}}});
    let mark = (by_default && !is_wanted(cluster, false)).then(|| Change::patch(cluster, mark));
    let policy = (by_default || is_wanted(cluster, false)).then(|| write(objects, settings));
    mark.into_iter()
        .chain(policy.flatten())
        .map(Step::from)
        .collect()
}

pub fn sync(objects: &Objects, settings: &Settings) -> Option<Change> {
    let cluster = &*objects.cluster;
    // One with another owner is an earlier cluster's.
    let ours = (objects.network_policy.as_deref())
        .filter(|it| it.owner_references().is_empty() || object::belongs_to(*it, cluster));
    if is_wanted(cluster, ours.is_some()) {
        return write(objects, settings);
    }
    let ours = ours.filter(|it| it.metadata.deletion_timestamp.is_none())?;
    Some(Change::delete::<NetworkPolicy>(
        ObjectRef::of(ours).any_version(),
        None,
    ))
}

fn write(objects: &Objects, settings: &Settings) -> Option<Change> {
    let wanted = render::network_policy::policy(&objects.cluster, settings);
    match objects.network_policy.as_deref() {
        None => Some(Change::create(&wanted)),
        Some(actual) if actual.spec == wanted.spec => Change::relabel(actual, &wanted.metadata),
        Some(actual) => Some(Change::replace(&NetworkPolicy {
            spec: wanted.spec,
            ..actual.clone()
        })),
    }
}
