use super::{Compression, Encryption, Location, Reference, is_default, limits};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to back up, and where to. It cannot change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdSnapshot",
    namespaced,
    category = "etcd",
    status = "EtcdSnapshotStatus",
    doc = "One snapshot of an EtcdCluster. Deleting it deletes no backup.",
    validation = limits::task_name(),
    validation = Rule::new(format!("!has(self.spec.destination) || {}", limits::key_fits("self.spec.destination", " + size(self.metadata.name)", 1009)))
        .message("the destination's key and the name become an object's key: use at most 1009 bytes for both"),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterRef.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"URI","type":"string","priority":1,"jsonPath":".status.artifact.uri"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a snapshot's spec cannot change: create another EtcdSnapshot"},
    {"rule": "size(self.clusterRef.name) > 0", "message": "clusterRef.name must name an EtcdCluster"},
    limits::no_url("destination"),
]))]
pub struct EtcdSnapshotSpec {
    /// The cluster to back up.
    pub cluster_ref: Reference,
    /// The folder that receives NAME.db; unless set, the one of the cluster's spec.backup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destination: Option<Location>,
    /// zstd or none. Unless set: the cluster's in its own folder, and none elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compression: Option<Compression>,
    /// Encrypt with age. Unless set, to the recipients of the cluster's spec.backup.encryption.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encryption: Option<Encryption>,
    /// First stop the cluster from taking writes, so that the snapshot holds every one. They
    /// stay stopped until the annotation etcd-operator.cozystack.io/frozen-by is removed from
    /// the EtcdCluster.
    #[serde(default, rename = "final", skip_serializing_if = "is_default")]
    pub is_final: bool,
    /// Delete this object so long after it has completed or failed. The backup stays.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
}

/// How the snapshot went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdSnapshotStatus {
    /// Pending, Started, and in the end Complete or Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<SnapshotPhase>,
    /// Ready, whose message names the cause of a wait or failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The folder that it is written to, where spec.destination leaves that to the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destination: Option<Location>,
    /// The object that was stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifact: Option<Artifact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SnapshotPhase {
    Pending,
    Started,
    Complete,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    /// Where the snapshot is.
    pub uri: String,
    /// Its size in the store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub size_bytes: Option<i64>,
    /// Its SHA-256, as sha256:HEX.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checksum: Option<String>,
    /// It holds every write up to this revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<i64>,
    /// When it was taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<Time>,
    /// The cluster ID that it was taken under.
    #[serde(default, rename = "clusterID", skip_serializing_if = "is_default")]
    pub cluster_id: Option<String>,
}

impl SnapshotPhase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Complete | Self::Failed)
    }
}

impl EtcdSnapshot {
    pub fn phase(&self) -> Option<SnapshotPhase> {
        self.status.as_ref()?.phase
    }

    /// Its folder, once that no longer follows the cluster's spec.
    pub fn destination(&self) -> Option<&Location> {
        let recorded = self.status.as_ref().and_then(|it| it.destination.as_ref());
        self.spec.destination.as_ref().or(recorded)
    }

    pub fn ready(&self) -> Option<&Condition> {
        let conditions = &self.status.as_ref()?.conditions;
        conditions.iter().find(|c| c.type_ == "Ready")
    }

    pub fn finished_at(&self) -> Option<jiff::Timestamp> {
        self.phase().filter(|phase| phase.is_final())?;
        let time = self.ready().map(|ready| &ready.last_transition_time);
        let time = time.or(self.metadata.creation_timestamp.as_ref());
        Some(time.map_or(jiff::Timestamp::UNIX_EPOCH, |time| time.0))
    }
}
