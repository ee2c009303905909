use super::is_default;
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkPolicySettings {
    /// Whether the operator keeps the NetworkPolicy CLUSTER-ingress. Unset, it does if `from` is
    /// set, and for a cluster that began with no client TLS and no other policy, unless the
    /// client Service is a NodePort or LoadBalancer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
    /// Who else may reach the client port, as in a NetworkPolicy's ingress rule.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub from: Vec<NetworkPolicyPeer>,
}
