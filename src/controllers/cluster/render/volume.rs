use crate::{
    api::{EtcdCluster, names},
    controllers::cluster::model::{ClusterState, MemberState},
    runtime::metadata,
};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};

/// A volume belongs to the cluster, never to its member. It carries what a cluster state needs to
/// be rebuilt when nothing else is left.
pub fn claim(
    cluster: &EtcdCluster,
    state: &ClusterState,
    member: &MemberState,
) -> PersistentVolumeClaim {
    let storage = &cluster.spec.members.storage;
    let mut metadata = metadata::for_object(
        cluster,
        &names::claim(&member.name),
        Some(&member.name),
        &[],
    );
    // Until the cluster has formed they may be blank, and the next could not resume from them.
    if cluster.spec.retains_data() && state.initialized {
        metadata::retain(&mut metadata);
    }
    metadata
        .labels
        .get_or_insert_default()
        .insert(names::TIMELINE_LABEL.into(), state.timeline.to_string());
    let facts = [
        (
            names::RESTORED_ANNOTATION,
            crate::controllers::cluster::model::restore_id(cluster),
        ),
        (
            names::PEER_SCHEME_ANNOTATION,
            Some(member.template.tls.peer_scheme().into()),
        ),
        (
            names::VERSION_ANNOTATION,
            member.ran.map(|version| version.to_string()),
        ),
        (
            names::DEFAULT_QUOTA_ANNOTATION,
            state.default_quota.then(|| "true".into()),
        ),
        (
            names::ASSIGNED_IDS_ANNOTATION,
            state.assigned_ids.map(|_| "true".into()),
        ),
        (
            names::LINEAGE_ANNOTATION,
            state.initialized.then(|| state.lineage.clone()),
        ),
        (
            names::RESTORES_ANNOTATION,
            Some(state.restores.done.join(",")).filter(|names| !names.is_empty()),
        ),
        (
            names::ANCESTRY_ANNOTATION,
            Some(&state.restores.ancestry)
                .filter(|ancestry| !ancestry.is_empty())
                .and_then(|ancestry| serde_json::to_string(ancestry).ok()),
        ),
    ];
    metadata.annotations.get_or_insert_default().extend(
        facts
            .into_iter()
            .filter_map(|(key, value)| Some((key.into(), value?))),
    );
    PersistentVolumeClaim {
        metadata,
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            storage_class_name: storage.storage_class_name.clone(),
            resources: Some(VolumeResourceRequirements {
                requests: Some([("storage".into(), storage.size.0.clone())].into()),
                limits: None,
            }),
            ..Default::default()
        }),
        status: None,
    }
}
