//! Labels, annotations and owners of the objects that the operator makes.

use crate::api::{EtcdCluster, Metadata, names};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

pub fn cluster_labels(cluster: &str) -> BTreeMap<String, String> {
    [
        (names::CLUSTER_LABEL, cluster),
        (names::APP_LABEL, "etcd"),
        ("app.kubernetes.io/instance", cluster),
        ("app.kubernetes.io/managed-by", names::MANAGER),
    ]
    .map(|(key, value)| (key.to_owned(), value.to_owned()))
    .into()
}

/// A controller reference that does not block its owner's deletion.
pub fn owned_by(owner: &impl Resource<DynamicType = ()>) -> Vec<OwnerReference> {
    let reference = owner.controller_owner_ref(&());
    reference
        .map(|r| OwnerReference {
            block_owner_deletion: None,
            ..r
        })
        .into_iter()
        .collect()
}

/// The metadata of a cluster's object: ours, then the user's, where later entries of `extra` win.
pub fn for_object(
    cluster: &EtcdCluster,
    name: &str,
    member: Option<&str>,
    extra: &[&Metadata],
) -> ObjectMeta {
    let mut labels = cluster_labels(&cluster.name_any());
    labels.extend(member.map(|member| (names::MEMBER_LABEL.to_owned(), member.to_owned())));
    let mut users = Metadata::default();
    for more in [&cluster.spec.additional_metadata]
        .into_iter()
        .chain(extra.iter().copied())
    {
        users.labels.extend(more.labels.clone());
        users.annotations.extend(more.annotations.clone());
    }
    users
        .labels
        .retain(|key, _| !key.starts_with(names::PREFIX) && !labels.contains_key(key));
    users
        .annotations
        .retain(|key, _| !key.starts_with(names::PREFIX));
    let mut annotations = users.annotations.clone();
    if users != Metadata::default() {
        let keys = json!([
            Vec::from_iter(users.labels.keys()),
            Vec::from_iter(users.annotations.keys())
        ]);
        annotations.insert(names::APPLIED_ANNOTATION.into(), keys.to_string());
    }
    labels.extend(users.labels);
    ObjectMeta {
        name: Some(name.into()),
        namespace: cluster.namespace(),
        labels: Some(labels),
        annotations: Some(annotations),
        owner_references: Some(owned_by(cluster)),
        ..Default::default()
    }
}

/// Lets an object outlive its cluster. Argo CD may take one that has no owner for its own, by the
/// label `app.kubernetes.io/instance`.
pub fn retain(metadata: &mut ObjectMeta) {
    metadata.owner_references = None;
    let guards = [
        (
            "argocd.argoproj.io/sync-options",
            "Prune=false,Delete=false",
        ),
        ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ];
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.extend(guards.map(|(key, value)| (key.into(), value.into())));
}

/// The merge patch for `metadata` that brings an object to `wanted`, or nothing if it is there.
/// Labels and annotations that others put on it stay.
pub fn difference(actual: &ObjectMeta, wanted: &ObjectMeta) -> Option<Value> {
    let applied = actual
        .annotations
        .as_ref()
        .and_then(|all| all.get(names::APPLIED_ANNOTATION));
    let [old_labels, mut old_annotations]: [Vec<String>; 2] = applied
        .and_then(|keys| serde_json::from_str(keys).ok())
        .unwrap_or_default();
    old_annotations.push(names::APPLIED_ANNOTATION.into());
    let mut patch = Map::new();
    for (field, actual, wanted, old) in [
        ("labels", &actual.labels, &wanted.labels, old_labels),
        (
            "annotations",
            &actual.annotations,
            &wanted.annotations,
            old_annotations,
        ),
    ] {
        let value =
            |map: &Option<BTreeMap<String, String>>, key: &str| map.as_ref()?.get(key).cloned();
        let changes: Map<_, _> = (old.iter().chain(wanted.iter().flat_map(BTreeMap::keys)))
            .filter(|key| value(actual, key) != value(wanted, key))
            .map(|key| (key.clone(), json!(value(wanted, key))))
            .collect();
        if !changes.is_empty() {
            patch.insert(field.into(), changes.into());
        }
    }
    let owners = |meta: &ObjectMeta| {
        Vec::from_iter(
            meta.owner_references
                .iter()
                .flatten()
                .map(|owner| owner.uid.clone()),
        )
    };
    if owners(actual) != owners(wanted) {
        patch.insert("ownerReferences".into(), json!(wanted.owner_references));
    }
    (!patch.is_empty()).then(|| {
        patch.insert("uid".into(), json!(actual.uid));
        patch.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(labels: Value) -> EtcdCluster {
        let spec = json!({"version": "3.5.30", "additionalMetadata": {"labels": labels}});
        serde_json::from_value(json!({"metadata": {"name": "c", "uid": "1"}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn a_dropped_label_goes_and_a_foreign_one_stays() {
        let before =
            cluster(json!({"team": "a", names::ROLE_LABEL: "voter", names::APP_LABEL: "mine"}));
        let mut actual = for_object(&before, "c-0", None, &[]);
        let labels = actual.labels.as_mut().unwrap();
        assert_eq!(labels[names::APP_LABEL], "etcd");
        assert!(!labels.contains_key(names::ROLE_LABEL));
        labels.insert("foreign".into(), "x".into());
        assert_eq!(
            difference(&actual, &for_object(&before, "c-0", None, &[])),
            None
        );

        let patch =
            difference(&actual, &for_object(&cluster(json!({})), "c-0", None, &[])).unwrap();
        assert_eq!(patch["labels"], json!({"team": null}));
        assert_eq!(
            patch["annotations"],
            json!({names::APPLIED_ANNOTATION: null})
        );
    }
}
