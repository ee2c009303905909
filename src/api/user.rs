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
    /// Other names for the certificates' entries in the Secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_keys: SecretKeys,
    /// All that the user may do. Anything else is revoked.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub permissions: Vec<Permission>,
    /// Also grant etcd's role root: every key, and the management of users and members. Some
    /// releases allow the Status call to no other role.
    #[serde(default, skip_serializing_if = "is_default")]
    pub root_role: bool,
}

/// Kubernetes refuses `.`, and whatever starts with `..`.
const SECRET_KEY: &str = r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.ca != self.cert && self.ca != self.key && self.cert != self.key",
     "message": "give ca, cert and key three different names"},
    {"rule": "[self.ca, self.cert, self.key].all(name, !(name in ['endpoints', 'username', 'password', 'commonName']))",
     "message": "the Secret already has endpoints, username, password and commonName: choose another name"},
]))]
pub struct SecretKeys {
    /// The CAs that the members' certificate is checked against.
    #[schemars(length(max = 253), pattern(SECRET_KEY))]
    pub ca: String,
    /// The user's certificate.
    #[schemars(length(max = 253), pattern(SECRET_KEY))]
    pub cert: String,
    /// Its private key.
    #[schemars(length(max = 253), pattern(SECRET_KEY))]
    pub key: String,
}

impl Default for SecretKeys {
    fn default() -> Self {
        Self {
            ca: "ca.crt".into(),
            cert: "tls.crt".into(),
            key: "tls.key".into(),
        }
    }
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
    /// Ready, whose message names the cause of a wait, and ReleaseSufficient.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The Secret that holds the credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_name: Option<String>,
}
