use super::{Location, PointInTime, Reference, SecretFile, SnapshotPhase, is_default, limits};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which keys to write back, and from what. It cannot change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdKeyRestore",
    namespaced,
    category = "etcd",
    status = "EtcdKeyRestoreStatus",
    doc = "Writes a prefix, chosen keys or a Kubernetes namespace from a backup back into a running EtcdCluster, once. Deleting it stops it, and undoes nothing.",
    validation = limits::task_name(),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterRef.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Created","type":"integer","jsonPath":".status.created"}"#,
    printcolumn = r#"{"name":"Changed","type":"integer","jsonPath":".status.changed"}"#,
    printcolumn = r#"{"name":"Deleted","type":"integer","jsonPath":".status.deleted"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a key restore's spec cannot change: create another EtcdKeyRestore"},
    {"rule": "size(self.clusterRef.name) > 0", "message": "clusterRef.name must name an EtcdCluster"},
    {"rule": "!has(self.source) || !has(self.snapshotRef)", "message": "set source or snapshotRef, not both"},
    {"rule": "has(self.target) || has(self.source) || has(self.snapshotRef)",
     "message": "say which state to restore: set target, source or snapshotRef"},
    {"rule": "!has(self.snapshotRef) || !(has(self.timeline) || (has(self.target) && has(self.target.time)))",
     "message": "a snapshot records no times: target.time and timeline need a backup folder"},
    {"rule": "has(self.asOfRevision) || (has(self.dryRun) && self.dryRun)",
     "message": "set asOfRevision to the revision that you looked at; a dry run reports one"},
]))]
pub struct EtcdKeyRestoreSpec {
    /// The cluster to write to.
    pub cluster_ref: Reference,
    /// One snapshot or, ending in `/`, a backup folder. Unless set, the cluster's own folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Location>,
    /// An EtcdSnapshot to read, in place of source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot_ref: Option<Reference>,
    /// The moment whose keys come back. A snapshot has the revisions since its last compaction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<PointInTime>,
    /// Read the backups that were made under this cluster ID.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), pattern(r"^(0x)?[0-9a-fA-F]{1,16}$"))]
    pub timeline: Option<String>,
    /// A Secret whose entry `identity` decrypts the backup. Unless set, the one of the cluster's
    /// spec.backup.encryption.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity_secret_ref: Option<SecretFile>,
    /// The keys. No other is touched.
    pub select: KeySelect,
    /// Missing, the default, only creates what is gone. Replace also changes and deletes, until
    /// the keys are as they were.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: KeyRestoreMode,
    /// Write nothing, and report in the status what would be done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// The cluster's revision that you looked at. No key that was written since is changed, but
    /// for Leases and keys with a lease. Only a dry run can do without it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub as_of_revision: Option<i64>,
    /// Leave out the Kubernetes objects whose owners are gone, in place of failing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_orphans: bool,
    /// Begin although no backup holds the present state, so that it cannot be undone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_backup: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "[has(self.prefix), has(self.keys), has(self.__namespace__)].exists_one(given, given)",
     "message": "set exactly one of prefix, keys and namespace"},
    {"rule": "has(self.__namespace__) || !(has(self.etcdPrefix) || has(self.include))",
     "message": "etcdPrefix and include go with namespace"},
]))]
pub struct KeySelect {
    /// Every key that starts with this, such as `/tenant-a/`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 512))]
    pub prefix: Option<String>,
    /// These very keys.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 200), inner(length(min = 1, max = 512)))]
    pub keys: Vec<String>,
    /// This namespace of the Kubernetes that the cluster stores, with its objects.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// That kube-apiserver's --etcd-prefix; `/registry` unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 512))]
    pub etcd_prefix: Option<String>,
    /// Which of the namespace's Pods, Events and Leases come back too; none unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3))]
    pub include: Vec<Included>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Included {
    Pods,
    Events,
    Leases,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KeyRestoreMode {
    #[default]
    Missing,
    Replace,
}

/// How the key restore went or, after a dry run, would go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdKeyRestoreStatus {
    /// Pending, Started, and in the end Complete or Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<SnapshotPhase>,
    /// Ready, whose message names the cause of a wait or failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The cluster's revision when it began, which the backups hold. A key restore to it, with the
    /// mode Replace, undoes this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_revision: Option<i64>,
    /// The EtcdSnapshot that holds startRevision, where no log does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_snapshot: Option<String>,
    /// The cluster ID that startRevision belongs to.
    #[serde(default, rename = "clusterID", skip_serializing_if = "is_default")]
    pub cluster_id: Option<String>,
    /// spec.asOfRevision or, for a dry run without it, the revision that was compared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub as_of_revision: Option<i64>,
    /// The backup that the keys came from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The source's revision that they are at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored_revision: Option<i64>,
    #[serde(flatten)]
    pub counts: KeyChanges,
    /// The number of keys that still differ from the source. The warnings say why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: Option<i64>,
    /// The same counts for the Kubernetes resources with the most keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Vec<ResourceChanges>,
    /// The first keys, each after `-` for deleted, `~` for changed or `+` for created.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// What a person should know, such as keys that were skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyChanges {
    /// The number of keys that were created.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<i64>,
    /// The number that got another value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: Option<i64>,
    /// The number that were deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceChanges {
    /// Such as `deployments` or `widgets.example.com`.
    pub resource: String,
    #[serde(flatten)]
    pub counts: KeyChanges,
}

impl EtcdKeyRestore {
    pub fn is_finished(&self) -> bool {
        let phase = self.status.as_ref().and_then(|status| status.phase);
        phase.is_some_and(SnapshotPhase::is_final)
    }
}
