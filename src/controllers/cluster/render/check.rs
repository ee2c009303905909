//! The Pod that reads the volume of a member that crashes.

use crate::{
    agent_api::CheckJob,
    api::{EtcdCluster, names},
    controllers::cluster::model::Spec,
    runtime::{
        agent_pod::{self, Attachments, Platform},
        metadata,
    },
};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaimVolumeSource, Pod, PodSpec, Volume, VolumeMount,
};
use kube::ResourceExt;

pub fn name(member: &str) -> String {
    format!("{member}-check")
}

/// It runs beside the member's Pod and goes with it, so it never holds the volume elsewhere.
pub fn pod(cluster: &EtcdCluster, spec: &Spec, member: &Pod, platform: Platform) -> Pod {
    let (member_name, beside) = (member.name_any(), member.spec.clone().unwrap_or_default());
    let origin = spec.origin(&member_name);
    let mut attached = Attachments::default();
    attached.volumes.push(Volume {
        name: names::DATA_VOLUME.into(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: spec.claim(&member_name),
            read_only: None,
        }),
        ..Default::default()
    });
    attached.mounts.push(VolumeMount {
        name: names::DATA_VOLUME.into(),
        mount_path: names::DATA_DIR.into(),
        read_only: Some(true),
        ..Default::default()
    });
    let work = CheckJob {
        data_dir: origin.data_dir(names::DATA_DIR).into(),
    };
    let mut pod = PodSpec {
        node_name: beside.node_name.clone(),
        node_selector: None,
        affinity: None,
        tolerations: beside.tolerations.clone(),
        restart_policy: Some("Never".into()),
        ..agent_pod::cluster_pod(&work, cluster, attached, platform)
    };
    // Another operator's Pod may leave its user to its image.
    match member
        .annotations()
        .contains_key(names::TEMPLATE_ANNOTATION)
    {
        true => super::pod::read_as(&mut pod, &beside),
        false => {
            pod.security_context = beside.security_context;
            super::pod::run_as(&mut pod, origin.user);
        }
    }
    let mut metadata = agent_pod::cluster_metadata::<CheckJob>(cluster, &name(&member_name));
    metadata.owner_references = Some(metadata::owned_by(member));
    Pod {
        metadata,
        spec: Some(pod),
        status: None,
    }
}
