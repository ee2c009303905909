//! What cluster DNS knows of the members, which is what the headless Service's EndpointSlices list.

use crate::{
    api::EtcdCluster,
    runtime::{Context, Key},
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use std::collections::BTreeSet;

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
