//! What users can say about the Pods of members and agents.

use super::{AskedVersion, Reference, Size, Version, is_default, limits};
use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, ResourceRequirements, Toleration, TopologySpreadConstraint,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The settings that shape a member's Pod. A change to any of them rolls the members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberSettings<V = Version> {
    /// The etcd release, such as 3.6.14. In an EtcdCluster's spec, "3.6" follows the manager's
    /// catalog. Raise or lower it by one minor version at a time.
    pub version: V,
    /// Where each member keeps its data.
    #[serde(default)]
    pub storage: Storage,
    /// etcd's own settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Options,
    /// The etcd container's resources. Unset, it requests 100m of CPU and 128Mi of memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: ResourceRequirements,
    /// The Pods' affinity. With no podAntiAffinity and no topologySpreadConstraints, members
    /// prefer separate nodes and zones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity: Affinity,
    /// The Pods' topology spread constraints.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    /// Labels that a member's node must have.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "limits::node_selector")]
    pub node_selector: BTreeMap<String, String>,
    /// The Pods' tolerations.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub tolerations: Vec<Toleration>,
    /// The Pods' priority class.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253))]
    pub priority_class_name: String,
    /// Secrets for pulling the etcd and operator images.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub image_pull_secrets: Vec<Reference>,
    /// The etcd image, with a tag or digest, in place of the manager's. It must hold the release in
    /// version, and needs a manager with --pod-overrides=all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(
        length(max = 512),
        pattern(r"^$|^[^\s@]+(:\w[\w.-]*|@[a-z0-9]+:[0-9a-f]{32,})$")
    )]
    pub image: String,
    /// Merged over each member's Pod, whose container is named etcd. The manager's --pod-overrides
    /// decides which fields it may set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_template: PodTemplate,
}

impl<V> MemberSettings<V> {
    pub fn with_version<W>(self, version: W) -> MemberSettings<W> {
        MemberSettings {
            version,
            storage: self.storage,
            options: self.options,
            resources: self.resources,
            affinity: self.affinity,
            topology_spread_constraints: self.topology_spread_constraints,
            node_selector: self.node_selector,
            tolerations: self.tolerations,
            priority_class_name: self.priority_class_name,
            image_pull_secrets: self.image_pull_secrets,
            image: self.image,
            pod_template: self.pod_template,
        }
    }
}

impl MemberSettings {
    /// As a spec would ask for them.
    pub fn asked(&self) -> MemberSettings<AskedVersion> {
        (self.clone()).with_version(AskedVersion::Release(self.version))
    }
}

impl MemberSettings<AskedVersion> {
    /// With the oldest release that they can mean.
    pub fn without_catalog(&self) -> MemberSettings {
        self.clone().with_version(self.version.at_least())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplate {
    /// Labels and annotations for the Pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// Part of a Pod's spec. Containers, volumes and variables are merged by name.
    // Untyped: a Pod's schema would not fit the CRD, and a mistake must not make a cluster unreadable.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub spec: serde_json::Map<String, serde_json::Value>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// What OpenShift assigns to a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AssignedIds {
    /// The containers' runAsUser.
    pub user: i64,
    /// Their runAsGroup, and the Pods' fsGroup.
    pub group: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// Empty for a PersistentVolumeClaim, or Memory for a tmpfs that goes with the Pod.
    #[serde(default)]
    pub medium: Medium,
    /// The size of each member's volume. It can grow but not shrink.
    #[serde(default = "Storage::default_size")]
    pub size: Size,
    /// The volumes' class. Changing it moves the members to new volumes, one at a time.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
    /// Delete: the volumes and the operator's CA go with the EtcdCluster. Retain: they stay, and a
    /// new EtcdCluster of the same name resumes from them. Unset is Retain with spec.backup, and
    /// Delete without.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_deleted: Option<WhenDeleted>,
}

impl Storage {
    fn default_size() -> Size {
        Size::new("1Gi")
    }

    pub fn in_memory(&self) -> bool {
        self.medium == Medium::Memory
    }
}

impl super::EtcdClusterSpec {
    /// Whether the volumes and the operator's CA outlive the EtcdCluster.
    pub fn retains_data(&self) -> bool {
        match self.members.storage.when_deleted {
            Some(policy) => policy == WhenDeleted::Retain,
            None => self.backup.is_some(),
        }
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            medium: Medium::Volume,
            size: Self::default_size(),
            storage_class_name: None,
            when_deleted: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Medium {
    #[default]
    #[serde(rename = "")]
    Volume,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenDeleted {
    Delete,
    Retain,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// The database size at which etcd refuses writes; 0 is etcd's 2 GiB. Unset, it is chosen to
    /// leave room on the volume for the write-ahead log and a defragmentation.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub quota_backend_bytes: Option<i64>,
    /// Whether autoCompactionRetention counts time or revisions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_compaction_mode: Option<CompactionMode>,
    /// How much history etcd keeps: a duration such as 1h, or a number of hours or revisions.
    /// Unset, the operator compacts the oldest history when the quota is nearly used; 0 keeps all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(
        length(max = 32),
        pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$|^[0-9]+$")
    )]
    pub auto_compaction_retention: Option<String>,
    /// The number of raft entries between etcd's internal snapshots.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub snapshot_count: Option<i64>,
    /// Further etcd flags, without their dashes, such as max-txn-ops: "512". Flags that the
    /// operator owns are refused.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = [
        {"rule": "self.all(flag, flag.matches('^[a-z][a-z0-9-]*$'))",
         "message": "write flag names in lower case and without leading dashes, such as max-txn-ops"},
        {"rule": "self.all(flag, !flag.matches('^(name|data-dir|wal-dir|config-file|force-new-cluster|strict-reconfig-check|initial-cluster.*|.*-urls|discovery.*|proxy.*|.*(cert|key|ca)-file|.*cert-auth|.*auto-tls|log-outputs?)$'))",
         "message": "the operator owns etcd's name, directories, URLs, bootstrap, log output and certificate flags"},
        {"rule": "self.all(flag, !(flag in ['quota-backend-bytes', 'auto-compaction-mode', 'auto-compaction-retention', 'snapshot-count']))",
         "message": "set the quota, compaction and snapshot count through their own fields under options"},
        {"rule": "self.map(flag, size(flag) + size(self[flag])).sum() <= 8192",
         "message": "flags and values together can have at most 8192 characters"},
    ]))]
    pub extra_args: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CompactionMode {
    Periodic,
    Revision,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Metadata {
    /// Labels to add. The operator's own keys win.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "limits::labels")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to add. The operator's own keys win.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "limits::annotations")]
    pub annotations: BTreeMap<String, String>,
}

/// Settings for the Pods of agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agents {
    #[serde(flatten)]
    pub metadata: Metadata,
    /// The agent container's resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: ResourceRequirements,
    /// Labels that an agent's node must have.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "limits::node_selector")]
    pub node_selector: BTreeMap<String, String>,
    /// The Pods' tolerations.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub tolerations: Vec<Toleration>,
    /// Further variables, such as HTTPS_PROXY. The operator's own win.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128))]
    pub env: Vec<EnvVar>,
    /// Merged over each agent's Pod. A container named agent stands for the agent's own. The
    /// manager's --pod-overrides decides which fields it may set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_template: PodTemplate,
}
