use super::{MemberSettings, Metadata, Restore, is_default};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The settings that this member runs with. The operator writes them; edit the EtcdCluster.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdMember",
    namespaced,
    category = "etcd",
    status = "EtcdMemberStatus",
    doc = "One member of an EtcdCluster. Deleting it asks for the member to be replaced, when that is safe.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".spec.version"}"#,
    printcolumn = r#"{"name":"Running","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMemberSpec {
    /// The EtcdCluster that this member belongs to.
    #[schemars(length(min = 1))]
    pub cluster_name: String,
    /// etcd's initial cluster token.
    pub cluster_token: String,
    /// The peers that etcd is told of when it starts.
    pub initial_cluster: String,
    /// Whether this member is bootstrapping the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bootstrap: bool,
    /// Whether this member is stopped because its cluster is paused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dormant: bool,
    /// The backup that is being restored to this member's volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restore: Option<Restore>,
    /// Always 1.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 1))]
    pub replicas: i32,
    #[serde(flatten)]
    pub settings: MemberSettings,
    /// The member's certificates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: super::MemberTls,
    /// Labels and annotations for the member's Pod and volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub additional_metadata: Metadata,
}

fn one() -> i32 {
    1
}

/// What the operator last saw of this member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMemberStatus {
    /// Ready: whether the member is a healthy voter, and otherwise why not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Whether the member votes.
    #[serde(default)]
    pub is_voter: bool,
    /// etcd's member ID, in hexadecimal.
    #[serde(default, rename = "memberID", skip_serializing_if = "is_default")]
    pub member_id: Option<String>,
    /// The member's Pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_name: Option<String>,
    /// The UID of the member's Pod.
    #[serde(default, rename = "podUID", skip_serializing_if = "is_default")]
    pub pod_uid: Option<String>,
    /// The member's PersistentVolumeClaim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pvc_name: Option<String>,
    /// 1 while the member has a Pod.
    #[serde(default)]
    pub replicas: i32,
    /// The label selector of the member's Pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: Option<String>,
    /// The etcd version that the member last reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
}
