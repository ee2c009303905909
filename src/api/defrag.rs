use super::{Reference, Size, is_default};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which cluster to defragment, and which of its members. Only the TTL can change.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcd-operator.cozystack.io",
    version = "v1alpha2",
    kind = "EtcdDefrag",
    namespaced,
    category = "etcd",
    status = "EtcdDefragStatus",
    doc = "One defragmentation of an EtcdCluster's members, one at a time and the leader last.",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterRef.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Defragmented","type":"integer","jsonPath":".status.defragmented"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.clusterRef == oldSelf.clusterRef && has(self.rule) == has(oldSelf.rule) && (!has(self.rule) || self.rule == oldSelf.rule)",
     "message": "clusterRef and rule cannot change: create another EtcdDefrag"},
    {"rule": "size(self.clusterRef.name) > 0", "message": "clusterRef.name must name an EtcdCluster"},
]))]
pub struct EtcdDefragSpec {
    /// The cluster to defragment.
    pub cluster_ref: Reference,
    /// Which members are worth it. Unset, those with more than 200Mi to give back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rule: Option<DefragRule>,
    /// Delete this object so long after it has completed or failed.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.all) || !self.all || !(has(self.freeSpaceAbove) || has(self.quotaUsageAbove) || has(self.minReclaim))",
     "message": "all takes every member: leave out freeSpaceAbove, quotaUsageAbove and minReclaim"},
    {"rule": "!has(self.freeSpaceAbove) || quantity(string(self.freeSpaceAbove)).isGreaterThan(quantity('0'))",
     "message": "freeSpaceAbove must be above zero"},
    {"rule": "!has(self.minReclaim) || quantity(string(self.minReclaim)).isGreaterThan(quantity('0'))",
     "message": "minReclaim must be above zero"},
    {"rule": "!has(self.minReclaim) || has(self.quotaUsageAbove)",
     "message": "minReclaim applies only with quotaUsageAbove"},
    {"rule": "!has(self.minReclaim) || !has(self.freeSpaceAbove) || !quantity(string(self.minReclaim)).isGreaterThan(quantity(string(self.freeSpaceAbove)))",
     "message": "minReclaim cannot be more than freeSpaceAbove"},
]))]
pub struct DefragRule {
    /// Every member, whatever its size.
    #[serde(default, skip_serializing_if = "is_default")]
    pub all: bool,
    /// A member whose database has more free space than this; 200Mi unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub free_space_above: Option<Size>,
    /// Also a member whose database is over this share of the quota, such as 80%.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(r"^([1-9][0-9]?|100)%$"))]
    pub quota_usage_above: Option<String>,
    /// The free space that such a member must have as well; 32Mi unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_reclaim: Option<Size>,
}

impl DefragRule {
    /// Whether a database of `size` bytes, of which `in_use` hold data, is worth defragmenting.
    pub fn selects(&self, size: u64, in_use: u64, quota: u64) -> bool {
        let free = size.saturating_sub(in_use);
        let over = |limit: &Option<Size>, unset| free > limit.as_ref().map_or(unset, Size::bytes);
        let percent = (self.quota_usage_above.as_ref())
            .and_then(|text| text.trim_end_matches('%').parse::<u64>().ok());
        let pressed = percent.is_some_and(|p| size.saturating_mul(100) > quota.saturating_mul(p));
        self.all
            || over(&self.free_space_above, 200 << 20)
            || (pressed && over(&self.min_reclaim, 32 << 20))
    }
}

/// How the defragmentation went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdDefragStatus {
    /// Pending, Running, and in the end Complete or Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<DefragPhase>,
    /// Ready, whose message names the cause of a wait or failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// When it began to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    /// When it completed or failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completed_at: Option<Time>,
    /// The number of members defragmented so far.
    #[serde(default)]
    pub defragmented: i32,
    /// Each voter's result.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub members: Vec<MemberDefrag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DefragPhase {
    Pending,
    Running,
    Complete,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberDefrag {
    /// The member's name.
    pub name: String,
    /// leader or follower, when the run began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<String>,
    /// Pending, Skipped, Defragmented or Failed.
    #[serde(default)]
    pub outcome: DefragOutcome,
    /// Why it was skipped or failed, in one word.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The database's size in bytes before it was defragmented.
    #[serde(default, skip_serializing_if = "is_default")]
    pub db_size_before: Option<i64>,
    /// Its size afterwards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub db_size_after: Option<i64>,
    /// The difference.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reclaimed_bytes: Option<i64>,
    /// When it was finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DefragOutcome {
    #[default]
    Pending,
    Skipped,
    Defragmented,
    Failed,
}

impl EtcdDefrag {
    pub fn phase(&self) -> DefragPhase {
        let phase = self.status.as_ref().and_then(|status| status.phase);
        phase.unwrap_or(DefragPhase::Pending)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), DefragPhase::Complete | DefragPhase::Failed)
    }

    pub fn is_open(&self) -> bool {
        !self.is_finished()
            && self.metadata.deletion_timestamp.is_none()
            && !super::is_restored_request(self)
    }

    /// Of one cluster's open EtcdDefrags, the least runs first.
    pub fn place_in_line(&self) -> impl Ord + '_ {
        let waits = self.phase() != DefragPhase::Running;
        (
            waits,
            &self.metadata.creation_timestamp,
            &self.metadata.name,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_rule_selects_by_free_space_or_under_pressure() {
        let pressed = json!({"quotaUsageAbove": "80%"});
        let eager = json!({"quotaUsageAbove": "80%", "minReclaim": "1Mi"});
        for (rule, size, in_use, selected) in [
            (json!({}), 300, 100, false),
            (json!({}), 301, 100, true),
            (json!({}), 999, 900, false),
            (json!({"all": true}), 1, 1, true),
            (json!({"freeSpaceAbove": "10Mi"}), 21, 10, true),
            (pressed.clone(), 800, 700, false),
            (pressed.clone(), 801, 700, true),
            (pressed, 999, 967, false),
            (eager, 999, 967, true),
        ] {
            let parsed: DefragRule = serde_json::from_value(rule.clone()).unwrap();
            let selects = parsed.selects(size << 20, in_use << 20, 1000 << 20);
            assert_eq!(selects, selected, "{rule} at {size} and {in_use}");
        }
    }
}
