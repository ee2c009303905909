use super::is_default;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who the site is, and whether it may report.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdSite",
    status = "EtcdSiteStatus",
    doc = "On a hub: one Kubernetes cluster that reports its etcd clusters. Deleting it revokes the site's rights.",
    validation = Rule::new("size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')")
        .message("the name becomes a label's value: use at most 63 lower-case letters, digits and dashes"),
    printcolumn = r#"{"name":"Accepted","type":"boolean","jsonPath":".spec.accepted"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Driver","type":"string","jsonPath":".spec.driver"}"#,
    printcolumn = r#"{"name":"Key","type":"string","jsonPath":".spec.key"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.message"}"#
)]
// The right to create, which every bootstrap credential has, must not be the right to accept.
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "oldSelf.hasValue() || !self.accepted", "optionalOldSelf": true,
     "message": "a site cannot be created as accepted: create it, then set spec.accepted"},
]))]
pub struct EtcdSiteSpec {
    /// Lets the holder of the key report as this site. It cannot be set at creation.
    #[serde(default)]
    pub accepted: bool,
    /// The fingerprint of the site's public key, which the site also logs.
    #[schemars(pattern(r"^[0-9a-f]{32}$"))]
    pub key: String,
    /// The kind of credential that the site gets: Certificate or Token.
    #[serde(default)]
    pub driver: Driver,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Driver {
    #[default]
    Certificate,
    Token,
}

/// The hub writes the state and its message, and the site the rest.
// No field has a type that could fail to parse once the schema has passed it: a site could
// otherwise make its object unreadable, and so vanish from the hub's view.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdSiteStatus {
    /// The generation of the spec that the state describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, which is true while the site is Connected.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(
        with = "Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>",
        length(max = 1)
    )]
    pub conditions: Vec<serde_json::Value>,
    /// Pending, Refused, Unknown or Connected. The clusters are current only while Connected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<SiteState>,
    /// Why it is in that state.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub message: String,
    /// The site's last report, worst first.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2000))]
    pub clusters: Vec<ClusterReport>,
    /// How many of the healthiest clusters did not fit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SiteState {
    Pending,
    Refused,
    Unknown,
    Connected,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReport {
    /// The EtcdCluster's namespace.
    #[schemars(pattern(r"^[-a-z0-9]{1,63}$"))]
    pub namespace: String,
    /// Its name.
    #[schemars(pattern(r"^[-a-z0-9.]{1,63}$"))]
    pub name: String,
    /// Its conditions in one word.
    pub health: ClusterHealth,
    /// The reason of the condition that decided the health.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(r"^[A-Za-z0-9]{0,48}$"))]
    pub reason: String,
    /// The oldest etcd version among its members.
    #[schemars(pattern(r"^[0-9.]{0,32}$"))]
    pub version: String,
    /// The voters that its spec asks for.
    pub replicas: i64,
    /// Its healthy voters.
    pub ready: i64,
    /// Its largest database file, rounded down to two digits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub size_bytes: Option<i64>,
    /// When its newest good snapshot was taken, in RFC 3339.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub last_backup: Option<String>,
}

// Worst first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum ClusterHealth {
    Unavailable,
    Unknown,
    Degraded,
    BackupFailing,
    Progressing,
    Paused,
    Healthy,
}

impl ClusterReport {
    pub fn backup_time(&self) -> Option<jiff::Timestamp> {
        self.last_backup.as_ref()?.parse().ok()
    }

    /// Sorts the worst first. Among equals, those with no backup lead, then the oldest backups.
    pub fn rank(&self) -> (ClusterHealth, Option<jiff::Timestamp>) {
        (self.health, self.backup_time())
    }
}
