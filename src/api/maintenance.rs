//! The parts of an EtcdCluster that concern routine maintenance.

use super::{DefragRule, Size, Span, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    /// When rolls, upgrades, moves of volumes or voters and routine defragmentation may start.
    /// Unset, the manager's default applies, which is always unless it is set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub windows: Vec<MaintenanceWindow>,
    /// Creates EtcdDefrags. Unset, only a full quota does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defrag: Option<DefragPolicy>,
    /// A member with more data than this is restarted before it is defragmented, so that its
    /// clients move to the others and do not stall; 128Mi unless set. It applies to three or more
    /// members on volumes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disconnect_clients_above: Option<Size>,
    /// How often the members' data is compared; 1h unless set, and never at 0s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub consistency_check_interval: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.schedule) || !has(self.rule) || !has(self.rule.all) || !self.rule.all",
     "message": "rule.all needs a schedule, or the members would be defragmented without end"},
]))]
pub struct DefragPolicy {
    /// Which members are worth it. Unset, those with more than 200Mi to give back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rule: DefragRule,
    /// A cron schedule, such as "0 3 * * *". A run starts within an hour of its time, if the rule
    /// holds. Unset, one starts whenever the rule holds.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 128))]
    pub schedule: Option<String>,
    /// The schedule's time zone, such as Europe/Berlin; UTC unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceWindow {
    /// When it opens, as a cron schedule such as "0 2 * * 6".
    #[schemars(length(min = 1, max = 128))]
    pub schedule: String,
    /// How long it stays open.
    pub duration: Span,
    /// The schedule's time zone, such as Europe/Berlin; UTC unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
}

/// Where one voter takes clients.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberEndpoint {
    /// The member's name.
    pub member: String,
    /// Its client URL, which lasts as long as the member does.
    pub url: String,
    /// False while it is unhealthy, or is drained for a restart or a defragmentation.
    pub serving: bool,
}
