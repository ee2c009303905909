use super::{Reference, is_default};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the user may do, and where its credentials go.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdUser",
    namespaced,
    category = "etcd",
    status = "EtcdUserStatus",
    doc = "A user of an EtcdCluster, named as this object is, and a Secret with its credentials. Deleting it revokes them.",
    validation = Rule::new("self.metadata.name != 'root'")
        .message("root belongs to the cluster's spec.auth: choose another name"),
    validation = Rule::new("size(self.metadata.name) <= 64")
        .message("the name becomes a certificate's common name: use at most 64 characters"),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterRef.name"}"#,
    printcolumn = r#"{"name":"Secret","type":"string","jsonPath":".status.secretName"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "size(self.clusterRef.name) > 0", "message": "clusterRef.name must name an EtcdCluster"},
    {"rule": "self.clusterRef == oldSelf.clusterRef", "message": "clusterRef cannot change: create another EtcdUser"},
    {"rule": "has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName) || self.secretName == oldSelf.secretName)",
     "message": "secretName cannot change: delete the EtcdUser and create it again"},
]))]
pub struct EtcdUserSpec {
    /// The cluster, which must have authentication on.
    pub cluster_ref: Reference,
    /// The Secret to create; named as this object unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub secret_name: Option<String>,
    /// All that the user may do. Anything else is revoked.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub permissions: Vec<Permission>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.key) != has(self.prefix)", "message": "set exactly one of key and prefix"},
]))]
pub struct Permission {
    /// One key.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 1024))]
    pub key: Option<String>,
    /// Every key that starts with this. The empty prefix is every key.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub prefix: Option<String>,
    /// Read, Write or ReadWrite.
    pub access: KeyAccess,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KeyAccess {
    Read,
    Write,
    ReadWrite,
}

/// Whether the user is in place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdUserStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, whose message names the cause of a wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The Secret that holds the credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_name: Option<String>,
}
