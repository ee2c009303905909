use super::{Agents, MemberSettings, Metadata, OnQuorumLoss, Restore, Span, is_default};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The cluster that you want.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdCluster",
    namespaced,
    category = "etcd",
    status = "EtcdClusterStatus",
    doc = "An etcd cluster that the operator forms, heals, scales and upgrades.",
    validation = Rule::new("!has(self.spec.headlessServiceName) || self.spec.headlessServiceName != self.metadata.name + '-client'")
        .message("headlessServiceName cannot be the client Service's name"),
    validation = Rule::new("size(self.metadata.name) <= 56 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')")
        .message("the name becomes a Service's: use at most 56 lower-case letters, digits and dashes, starting with a letter"),
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.readyMembers",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".spec.version"}"#,
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyMembers"}"#,
    printcolumn = r#"{"name":"Leader","type":"string","jsonPath":".status.leader"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Running","type":"string","priority":1,"jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.replicas > 0 || self.storage.medium != 'Memory'",
     "message": "a cluster in memory cannot pause at 0 replicas: its data would be lost"},
    {"rule": "!has(self.options) || !has(self.options.extraArgs) || ((!('logger' in self.options.extraArgs) || self.options.extraArgs['logger'].matches('^zap[[:space:]]*$')) && (!('log-format' in self.options.extraArgs) || self.options.extraArgs['log-format'].matches('^json[[:space:]]*$')))",
     "message": "the operator reads the cause of a crash from a log in JSON: remove logger and log-format from options.extraArgs"},
    {"rule": "self.version.matches('^3[.]([4-9]|[1-9][0-9]+)([.]|$)')",
     "message": "version must be 3.4.0 or a later 3.x"},
    {"rule": "!has(self.image) || self.image == '' || self.version.matches('[.].*[.]')",
     "message": "image holds one release: name that in version, such as 3.6.14"},
    {"rule": "quantity(string(self.storage.size)).isGreaterThan(quantity('0'))",
     "message": "storage.size must be above zero"},
    {"rule": "self.storage.medium != 'Memory' || !quantity(string(self.storage.size)).isLessThan(quantity('64Mi'))",
     "message": "storage.size must be at least 64Mi in memory: etcd sets 64 MB aside for its log when it starts"},
    {"rule": "!(has(self.auth) && has(self.auth.enabled) && self.auth.enabled) || (has(self.tls) && has(self.tls.client)) || (has(self.auth.allowPlaintext) && self.auth.allowPlaintext)",
     "message": "auth.enabled needs tls.client, so that no password travels in the clear; to accept that, set auth.allowPlaintext"},
    {"rule": "!(has(self.auth) && has(self.auth.enabled) && self.auth.enabled) || has(self.auth.rootCredentialsSecretRef)",
     "message": "auth.enabled needs auth.rootCredentialsSecretRef"},
    {"rule": "self.storage.medium == oldSelf.storage.medium",
     "message": "storage.medium cannot change: take a snapshot and restore it into a new cluster"},
    {"rule": "quantity(string(self.storage.size)).compareTo(quantity(string(oldSelf.storage.size))) >= 0",
     "message": "storage.size cannot shrink"},
    {"rule": "has(self.bootstrap) == has(oldSelf.bootstrap) && (!has(self.bootstrap) || self.bootstrap == oldSelf.bootstrap)",
     "message": "bootstrap is read only when the cluster is created and cannot change: create a new EtcdCluster"},
    {"rule": "has(self.headlessServiceName) == has(oldSelf.headlessServiceName) && (!has(self.headlessServiceName) || self.headlessServiceName == oldSelf.headlessServiceName)", "message": "headlessServiceName is part of the members' URLs and cannot change"},
    {"rule": "!has(self.bootstrap) || !has(self.bootstrap.restore) || self.storage.medium != 'Memory'",
     "message": "bootstrap.restore needs a volume: storage.medium cannot be Memory"},
    {"rule": "!has(self.standby) || self.storage.medium != 'Memory'",
     "message": "standby needs a volume: storage.medium cannot be Memory"},
    {"rule": "!has(self.standby) || (has(self.backup) && has(self.backup.continuous))",
     "message": "standby needs backup.continuous, into a folder of its own, for the other site to follow"},
]))]
pub struct EtcdClusterSpec {
    /// The number of voting members. 0 stops them all and keeps their data.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = 15))]
    pub replicas: i32,
    #[serde(flatten)]
    pub members: MemberSettings<super::AskedVersion>,
    /// Labels and annotations for every object of the cluster. They change in place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub additional_metadata: Metadata,
    /// The Service through which clients reach the members.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_service: ClientService,
    /// The Service that gives the members their names; unless set, it is named like the cluster.
    /// It cannot change.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), pattern(r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub headless_service_name: Option<String>,
    /// Settings for the Pods of the backup agents.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agents: Agents,
    /// Scheduled and continuous backups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: Option<super::Backup>,
    /// Makes it the standby of a cluster at another site. A cluster that serves stops to do so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub standby: Option<super::Standby>,
    /// Encryption, for clients and between members.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<super::Tls>,
    /// etcd's own authentication.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Option<super::Auth>,
    /// A NetworkPolicy that admits the cluster's namespace, the manager, and anyone to the metrics
    /// port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network_policy: super::NetworkPolicySettings,
    /// How the cluster starts. It cannot change later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bootstrap: Option<Bootstrap>,
    /// When broken members are replaced, and what follows a lost quorum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub healing: Healing,
    /// Maintenance windows, defragmentation, and the comparison of the members' data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub maintenance: super::Maintenance,
    /// After this long without reaching the spec, Progressing reports DeadlineExceeded. The
    /// operator keeps trying.
    #[serde(default = "default_progress_deadline")]
    #[schemars(range(min = 1))]
    pub progress_deadline_seconds: i32,
    /// Observe and report, but change nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
}

fn default_replicas() -> i32 {
    3
}

fn default_progress_deadline() -> i32 {
    600
}

impl EtcdClusterSpec {
    pub fn restore(&self) -> Option<&Restore> {
        self.bootstrap.as_ref()?.restore.as_ref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bootstrap {
    /// Start from a backup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restore: Option<Restore>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Healing {
    /// How long a member may stay unreachable before it is replaced. A member whose data is
    /// known to be lost does not wait.
    #[serde(default = "Healing::default_replace_after")]
    pub replace_after: Span,
    /// Wait for a person, or Recover after quorumLossAfter once the lost members are confirmed
    /// stopped. Unset is Wait, except that a cluster in memory with continuous backup recovers
    /// when all its members are lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_quorum_loss: Option<OnQuorumLoss>,
    /// How long the quorum must be lost before onQuorumLoss: Recover acts.
    #[serde(default = "Healing::default_quorum_loss_after")]
    pub quorum_loss_after: Span,
}

impl Healing {
    fn default_replace_after() -> Span {
        Span("5m".into())
    }

    fn default_quorum_loss_after() -> Span {
        Span("10m".into())
    }
}

impl Default for Healing {
    fn default() -> Self {
        Self {
            replace_after: Self::default_replace_after(),
            on_quorum_loss: None,
            quorum_loss_after: Self::default_quorum_loss_after(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClientService {
    /// The Service's type; ClusterIP unless set.
    #[serde(default, rename = "type", skip_serializing_if = "is_default")]
    pub kind: ServiceType,
    /// Annotations for this Service alone.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::limits::annotations")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdClusterStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Available, Progressing, Degraded, Initialized and Ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The number of healthy voters.
    #[serde(default)]
    pub ready_members: i32,
    /// The number of members whose data is lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub broken_members: i32,
    /// The oldest etcd release that a member runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// What it has of the manager's catalog.
    #[serde(default, skip_serializing_if = "is_default")]
    pub catalog: super::CatalogStatus,
    /// The latest voluntary work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Option<super::RolloutStatus>,
    /// Whether etcd has authentication on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth_enabled: bool,
    /// The member that leads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leader: Option<String>,
    /// Each voter's own URL, for clients that balance by themselves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoints: Vec<super::MemberEndpoint>,
    /// etcd's cluster ID, in hexadecimal.
    #[serde(default, rename = "clusterID", skip_serializing_if = "is_default")]
    pub cluster_id: Option<String>,
    /// The token from which etcd derived the cluster ID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_token: Option<String>,
    /// Identifies the data's history. A cluster that starts empty begins a lineage, and one that is
    /// restored continues its backup's. A backup folder belongs to one lineage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lineage: Option<String>,
    /// The other cluster's backup that the data comes from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored_from: Option<super::RestoredFrom>,
    /// The cluster IDs from before its restores in place, the latest first.
    #[serde(
        default,
        rename = "previousClusterIDs",
        skip_serializing_if = "is_default"
    )]
    pub previous_cluster_ids: Vec<String>,
    /// The IDs of its OpenShift namespace, if members and agents run under those.
    #[serde(default, rename = "assignedIDs", skip_serializing_if = "is_default")]
    pub assigned_ids: Option<super::AssignedIds>,
    /// The state of spec.backup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: Option<super::BackupStatus>,
    /// The same for each of spec.backup.mirrors.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mirrors: Vec<super::MirrorStatus>,
    /// Present while it is a standby.
    #[serde(default, skip_serializing_if = "is_default")]
    pub standby: Option<super::StandbyStatus>,
    /// Names the data that it stopped with when it became a standby. As the other site's
    /// spec.standby.promotionToken, it completes the switchover.
    #[serde(default, skip_serializing_if = "is_default")]
    pub demotion_token: Option<String>,
    /// The label selector of the members' Pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: Option<String>,
    /// When the work under way will count as overdue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress_deadline: Option<Time>,
    /// The settings that the operator is working towards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed: Option<ObservedSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObservedSpec {
    pub replicas: i32,
    #[serde(flatten)]
    pub members: MemberSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub additional_metadata: Metadata,
}

impl EtcdCluster {
    pub fn headless_service(&self) -> String {
        let given = self.spec.headless_service_name.as_ref();
        (given.or(self.metadata.name.as_ref()).cloned()).unwrap_or_default()
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        let conditions = &self.status.as_ref()?.conditions;
        conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// Whether a condition is true.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|c| c.status == "True")
    }
}
