use super::{Agents, Location, SnapshotPhase, Span, is_default, limits};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to copy, and where to. It cannot change.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdBackupCopy",
    plural = "etcdbackupcopies",
    namespaced,
    category = "etcd",
    status = "EtcdBackupCopyStatus",
    doc = "Copies the backups of one folder to another, once. Deleting it deletes no backup.",
    validation = limits::task_name(),
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Copied","type":"integer","jsonPath":".status.copied"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a copy's spec cannot change: create another EtcdBackupCopy"},
    {"rule": "!has(self.source.serviceAccountName) || !has(self.target.serviceAccountName) || self.source.serviceAccountName == self.target.serviceAccountName",
     "message": "one Pod does the copy, so source and target cannot name different ServiceAccounts"},
    limits::folder_key("target"),
    limits::no_url("source"),
    limits::no_url("target"),
    limits::above_zero("maxBackupAge"),
]))]
pub struct EtcdBackupCopySpec {
    /// The backup folder to read.
    pub source: Location,
    /// The folder to write to. What it already has is skipped.
    pub target: Location,
    /// Copy no more than this many, the newest.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_backups: Option<i32>,
    /// Copy none older than this, but for the newest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_backup_age: Option<Span>,
    /// Wait until the source's newest snapshot is a final one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_for_final_snapshot: Option<WaitForFinal>,
    /// Settings for the agent's Pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agents: Agents,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [limits::above_zero("timeout")]))]
pub struct WaitForFinal {
    /// Whether to wait.
    pub enabled: bool,
    /// Fail after this long.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
}

fn default_timeout() -> Span {
    Span("30m".into())
}

/// How the copy went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdBackupCopyStatus {
    /// Pending, Started, and in the end Complete or Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<SnapshotPhase>,
    /// Ready, Succeeded and Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The last thing that went wrong, also where a retry then succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_error: Option<String>,
    /// The number of backups that were copied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copied: Option<i64>,
    /// The number that the target already had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: Option<i64>,
    /// The newest backup, as the target names it.
    #[serde(default, rename = "newestURI", skip_serializing_if = "is_default")]
    pub newest_uri: Option<String>,
}
