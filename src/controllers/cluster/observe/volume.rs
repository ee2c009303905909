//! What a PersistentVolumeClaim says about a member's volume.

use crate::{
    api::{Size, names},
    controllers::cluster::model::{Fault, MemberFacts, ObjectRef, PodState, Spec, VolumeFacts},
    runtime::{Context, conditions::clipped, object},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimStatus, Pod};
use kube::ResourceExt;
use std::collections::BTreeMap;

pub fn facts(
    claim: &PersistentVolumeClaim,
    pod: Option<&Pod>,
    spec: &Spec,
    now: Timestamp,
) -> VolumeFacts {
    /// A file system that can grow while mounted has done so by then.
    const ONLINE_RESIZE: SignedDuration = SignedDuration::from_mins(5);
    let (asked, status) = (
        claim.spec.clone().unwrap_or_default(),
        claim.status.clone().unwrap_or_default(),
    );
    let bytes =
        |sizes: Option<BTreeMap<_, _>>| sizes?.remove("storage").map(|size| Size(size).bytes());
    let annotation = |key| claim.annotations().get(key);
    let wanted = spec.template.settings.storage.size.bytes();
    let resize_failed =
        resize_failed(&status, now) && bytes(status.capacity.clone()) < Some(wanted);
    let resize_pending = status
        .conditions
        .iter()
        .flatten()
        .find(|c| c.type_ == "FileSystemResizePending" && c.status == "True");
    let pending_since =
        resize_pending.and_then(|condition| condition.last_transition_time.as_ref());
    let pod_created = pod.and_then(|pod| pod.metadata.creation_timestamp.as_ref());
    VolumeFacts {
        reference: ObjectRef::of(claim),
        terminating: claim.metadata.deletion_timestamp.is_some(),
        timeline: claim
            .labels()
            .get(names::TIMELINE_LABEL)
            .and_then(|n| n.parse().ok())
            .unwrap_or(0),
        retained: claim.labels().get(names::RETAINED_LABEL).cloned(),
        class: asked.storage_class_name,
        requested: bytes(asked.resources.and_then(|resources| resources.requests)).unwrap_or(0),
        capacity: bytes(status.capacity),
        cannot_grow: annotation(names::CANNOT_GROW_ANNOTATION).and_then(|n| n.parse().ok())
            == Some(wanted)
            || resize_failed,
        needs_remount: pending_since
            .zip(pod_created)
            .is_some_and(|(since, created)| {
                created < since && now.duration_since(since.0) > ONLINE_RESIZE
            }),
        default_quota: annotation(names::DEFAULT_QUOTA_ANNOTATION).is_some(),
        ran: annotation(names::VERSION_ANNOTATION).and_then(|version| version.parse().ok()),
        peer_https: annotation(names::PEER_SCHEME_ANNOTATION).map(|scheme| scheme == "https"),
        lineage: annotation(names::LINEAGE_ANNOTATION).cloned(),
        ancestry: annotation(names::ANCESTRY_ANNOTATION)
            .and_then(|json| serde_json::from_str(json).ok()),
    }
}

/// The scheduler says only that a claim is not bound. Its provisioner says why.
pub async fn explain_unbound(
    context: &Context,
    namespace: &str,
    members: &mut BTreeMap<String, MemberFacts>,
) {
    for facts in members.values_mut() {
        if let (Some(pod), Some(volume)) = (&mut facts.pod, &facts.volume)
            && let PodState::Failing(Fault::Unschedulable, why) = &mut pod.state
            && why.contains("unbound")
            && let (None, Some(uid)) = (volume.capacity, &volume.reference.uid)
            && let Some(warning) = object::latest_warning(context, namespace, uid).await
        {
            *why = format!("its volume is not provisioned: {}", clipped(warning, 400));
        }
    }
}

/// Whether the driver has given up on growing it, or has failed for so long that it will not.
fn resize_failed(status: &PersistentVolumeClaimStatus, now: Timestamp) -> bool {
    const RETRIES: SignedDuration = SignedDuration::from_mins(10);
    let state = status
        .allocated_resource_statuses
        .as_ref()
        .and_then(|it| it.get("storage"));
    // Before Kubernetes 1.31, these end in "Failed".
    let infeasible = state.is_some_and(|it| it.ends_with("Infeasible") || it.ends_with("Failed"));
    let errors = (status.conditions.iter().flatten())
        .filter(|it| it.type_.ends_with("ResizeError") && it.status == "True");
    let mut since = errors.filter_map(|it| it.last_transition_time.as_ref());
    infeasible || since.any(|since| now.duration_since(since.0) > RETRIES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn only_a_final_or_lasting_error_ends_a_resize() {
        let failed = |status| {
            resize_failed(
                &from_value(status).unwrap(),
                "2026-01-01T12:00:00Z".parse().unwrap(),
            )
        };
        let state = |state| json!({"allocatedResourceStatuses": {"storage": state}});
        let since = |kind, time| json!({"conditions": [{"type": kind, "status": "True", "lastTransitionTime": format!("2026-01-01T{time}:00Z")}]});
        assert!(failed(state("NodeResizeInfeasible")));
        assert!(failed(since("ControllerResizeError", "11:45")));
        assert!(!failed(state("ControllerResizeInProgress")));
        assert!(!failed(since("ControllerResizeError", "11:55")));
        assert!(!failed(since("Resizing", "09:00")));
    }
}
