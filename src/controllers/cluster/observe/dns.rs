//! What cluster DNS knows of the members, which is what the headless Service's EndpointSlices list.

use crate::{
    api::EtcdCluster,
    controllers::cluster::model::Objects,
    runtime::{Context, Key},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{core::v1::Pod, discovery::v1::EndpointSlice};
use kube::api::ListParams;
use std::{collections::BTreeSet, time::Duration};

/// The UIDs of the Pods whose names resolve.
pub async fn listed(context: &Context, cluster: &EtcdCluster) -> kube::Result<BTreeSet<String>> {
    let (key, service) = (Key::of(cluster), cluster.headless_service());
    let selector = ListParams::default().labels(&format!("kubernetes.io/service-name={service}"));
    let slices = context
        .api::<EndpointSlice>(&key.namespace)
        .list(&selector)
        .await?;
    let endpoints = slices.items.into_iter().flat_map(|slice| slice.endpoints);
    Ok(endpoints
        .filter_map(|endpoint| endpoint.target_ref?.uid)
        .collect())
}

/// Kubernetes lists a Pod within a second or two of giving it an address.
const OVERDUE: SignedDuration = SignedDuration::from_secs(15);

const CHECK_EVERY: Duration = Duration::from_secs(15);
const CHECK: &str = "endpoints";

/// A member that has had an address for long, and is not listed.
pub async fn overdue(
    context: &Context,
    objects: &Objects,
    now: Timestamp,
) -> kube::Result<Option<String>> {
    let cluster = &*objects.cluster;
    let (key, service) = (Key::of(cluster), cluster.headless_service());
    let mut due = Vec::from_iter(objects.pods.iter());
    due.retain(|(_, pod)| should_be_listed(pod, &service, now));
    if due.is_empty() || cluster.is("Ready") || context.checked.lately(&key, CHECK, ()) {
        return Ok(None);
    }
    let listed = listed(context, cluster).await?;
    due.retain(|(_, pod)| (pod.metadata.uid.as_ref()).is_some_and(|uid| !listed.contains(uid)));
    if due.is_empty() {
        context.checked.pass_for(CHECK_EVERY, &key, CHECK, ());
    }
    Ok(due.first().map(|(member, _)| (*member).clone()))
}

fn should_be_listed(pod: &Pod, service: &str, now: Timestamp) -> bool {
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else {
        return false;
    };
    spec.subdomain.as_deref() == Some(service)
        && pod.metadata.deletion_timestamp.is_none()
        && status.pod_ip.is_some()
        && matches!(status.phase.as_deref(), Some("Pending" | "Running"))
        && (status.start_time.as_ref()).is_some_and(|start| now.duration_since(start.0) > OVERDUE)
}
