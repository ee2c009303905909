use super::{Location, PointInTime, Reference, SecretFile, is_default, limits};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which cluster to restore, and from what. Only `force` can change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdRestore",
    namespaced,
    category = "etcd",
    status = "EtcdRestoreStatus",
    doc = "Rolls an EtcdCluster back, or recovers it from lost quorum, in place and once. Deleting it deletes the volumes that it superseded.",
    validation = limits::task_name(),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterRef.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","jsonPath":".status.restoredRevision"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "size(self.clusterRef.name) > 0", "message": "clusterRef.name must name an EtcdCluster"},
    {"rule": "!has(self.source) || !has(self.snapshotRef)", "message": "set source or snapshotRef, not both"},
    {"rule": "!has(self.snapshotRef) || !(has(self.target) || has(self.timeline))",
     "message": "a snapshot has one state: target and timeline need a backup folder"},
    {"rule": "!has(self.source) || !has(self.source.url) || !(has(self.target) || has(self.timeline))",
     "message": "a url names one snapshot: target and timeline need a backup folder"},
    {"rule": "!has(self.recover) || !(has(self.source) || has(self.snapshotRef) || has(self.target) || has(self.timeline))",
     "message": "recover finds the newest state by itself: leave out source, snapshotRef, target and timeline"},
    {"rule": "self.clusterRef == oldSelf.clusterRef && has(self.recover) == has(oldSelf.recover) && (has(self.clusterID) ? has(oldSelf.clusterID) && self.clusterID == oldSelf.clusterID : !has(oldSelf.clusterID)) && (has(self.source) ? has(oldSelf.source) && self.source == oldSelf.source : !has(oldSelf.source)) && (has(self.snapshotRef) ? has(oldSelf.snapshotRef) && self.snapshotRef == oldSelf.snapshotRef : !has(oldSelf.snapshotRef)) && (has(self.target) ? has(oldSelf.target) && self.target == oldSelf.target : !has(oldSelf.target)) && (has(self.timeline) ? has(oldSelf.timeline) && self.timeline == oldSelf.timeline : !has(oldSelf.timeline)) && (has(self.identitySecretRef) ? has(oldSelf.identitySecretRef) && self.identitySecretRef == oldSelf.identitySecretRef : !has(oldSelf.identitySecretRef))",
     "message": "of a restore's spec only force can change: create another EtcdRestore"},
]))]
pub struct EtcdRestoreSpec {
    /// The cluster whose data is replaced.
    pub cluster_ref: Reference,
    /// The cluster's status.clusterID. The restore is refused if that has changed, so a manifest
    /// that is created again cannot roll back twice.
    #[serde(default, rename = "clusterID", skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), pattern(r"^(0x)?[0-9a-fA-F]{1,16}$"))]
    pub cluster_id: Option<String>,
    /// Go on although the old members are not confirmed stopped, a source that may be the newest
    /// cannot be read, or a rollback's last snapshot cannot be taken. If a quorum of old members
    /// still runs, its clients keep writing to a cluster that is given up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// One snapshot or, ending in `/`, a backup folder. Unless set, the cluster's own folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<Location>,
    /// An EtcdSnapshot to restore, in place of source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot_ref: Option<Reference>,
    /// An earlier state of the folder than its newest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<PointInTime>,
    /// Take the backups that were made under this cluster ID. An earlier restore's
    /// status.replacedClusterID undoes that restore.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), pattern(r"^(0x)?[0-9a-fA-F]{1,16}$"))]
    pub timeline: Option<String>,
    /// A Secret whose entry `identity` decrypts the backup. Unless set, the one of the cluster's
    /// spec.backup.encryption.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity_secret_ref: Option<SecretFile>,
    /// Recover from lost quorum with the newest state among the surviving members and the
    /// cluster's backups. Refused while the cluster has a quorum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recover: Option<Recover>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recover {}

/// A cluster ID as people write it.
pub fn parse_cluster_id(hex: &str) -> Option<u64> {
    u64::from_str_radix(hex.trim_start_matches("0x"), 16).ok()
}

/// How the restore went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdRestoreStatus {
    /// Pending, Started, and in the end Complete or Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<RestorePhase>,
    /// Ready, whose message names the step under way or the cause of a wait or failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The cluster ID before the restore, which names the old timeline of the backups.
    #[serde(
        default,
        rename = "replacedClusterID",
        skip_serializing_if = "is_default"
    )]
    pub replaced_cluster_id: Option<String>,
    /// The cluster ID after it.
    #[serde(default, rename = "clusterID", skip_serializing_if = "is_default")]
    pub cluster_id: Option<String>,
    /// The backup or the member that the data came from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The source's revision that the data is at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored_revision: Option<i64>,
    /// The revision that the new cluster starts at. All below it is compacted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<i64>,
    /// What a person should know, such as a survivor that could not be read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// When it completed or failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completion_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RestorePhase {
    Pending,
    Started,
    Complete,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnQuorumLoss {
    Wait,
    Recover,
}
