//! How the manager and the agents reach a cluster's members.

use super::{Context, Key};
use crate::{
    api::{EtcdCluster, names},
    etcd::{Endpoint, Security},
};
use k8s_openapi::api::core::v1::{EnvVar, Pod, Volume, VolumeMount};
use kube::ResourceExt;
use std::net::{IpAddr, SocketAddr};

/// The certificates and login that the manager uses for a cluster.
pub async fn security(_context: &Context, _cluster: &EtcdCluster) -> anyhow::Result<Security> {
    Ok(Security::default())
}

pub fn is_member(pod: &Pod) -> bool {
    pod.labels()
        .get(names::APP_LABEL)
        .is_some_and(|app| app == "etcd")
        && pod.labels().get(names::MEMBER_LABEL) == pod.metadata.name.as_ref()
}

/// A Pod that has ended may have passed its address on to another.
pub fn pod_ip(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref()?;
    let ended = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
    status.pod_ip.as_ref().filter(|_| !ended)?.parse().ok()
}

/// The Pod's own address, so that no DNS cache delays a decision, with its name for TLS.
pub fn endpoint(cluster: &Key, pod: &Pod) -> Option<Endpoint> {
    let host = names::member_host(&pod.name_any(), &cluster.name, &cluster.namespace);
    Some(Endpoint::at(
        SocketAddr::new(pod_ip(pod)?, names::CLIENT_PORT),
        &host,
    ))
}

/// What an agent's Pod needs to reach a cluster.
#[derive(Debug, Default)]
pub struct AgentAccess {
    /// The URLs of the members that serve clients.
    pub endpoints: Vec<String>,
    /// TLS paths and the login, by reference to their Secrets.
    pub env: Vec<EnvVar>,
    pub volumes: Vec<Volume>,
    pub mounts: Vec<VolumeMount>,
}

pub fn for_agent(context: &Context, cluster: &EtcdCluster) -> AgentAccess {
    let key = Key::of(cluster);
    let endpoints = context
        .pods
        .of(&key)
        .iter()
        .filter(|pod| is_member(pod) && pod.labels().contains_key(names::SERVING_LABEL))
        .map(|pod| {
            let host = names::member_host(&pod.name_any(), &key.name, &key.namespace);
            format!("http://{host}:{}", names::CLIENT_PORT)
        })
        .collect();
    AgentAccess {
        endpoints,
        ..Default::default()
    }
}
