//! What a cluster's status says of its voluntary work, and how a person steers that.

use super::{EtcdCluster, Reason, is_default, names};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// Waiting, Running, Stuck or Done.
    pub phase: RolloutPhase,
    /// What changes, such as "version 3.6.14", or a field with a hash of its new value.
    pub changes: Vec<String>,
    /// Why it is in this phase, in one word.
    pub reason: String,
    /// The same in a sentence.
    pub message: String,
    /// When these changes were first seen.
    pub since: Time,
    /// When the window that it waits for opens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts_at: Option<Time>,
    /// When it last began to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    /// Since when it has waited for a member, a snapshot that fails or a write that is refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_up_since: Option<Time>,
    /// The changes that left this cluster unhealthy, and start on no other until they are resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub halt: Option<Halt>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum RolloutPhase {
    Stuck,
    Running,
    Waiting,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Halt {
    /// As in rollout.changes.
    pub changes: Vec<String>,
    /// When the cluster got stuck.
    pub since: Time,
    /// What was wrong with it.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CatalogStatus {
    /// The catalog's entry for spec.version, as the operator last read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: String,
    /// The images from the catalog that members have, or are to get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
}

/// The entries of [`RolloutStatus::changes`].
pub mod change {
    use crate::api::Version;

    pub const RESTART: &str = "restart";
    pub const TLS: &str = "tls";
    pub const VOLUMES: &str = "volumes";
    pub const PLACEMENT: &str = "placement";
    pub const DEFRAGMENTATION: &str = "defragmentation";

    pub fn version(version: Version, image: &str) -> String {
        match image {
            "" => format!("version {version}"),
            image => format!("version {version} from {image}"),
        }
    }

    pub fn field(name: &str, value: &serde_json::Value) -> String {
        format!("{name} #{}", crate::hash::short(value.to_string(), 4))
    }

    pub fn is_version(change: &str) -> bool {
        change.starts_with("version ")
    }

    /// Whether it means the same in every cluster.
    pub fn has_value(change: &str) -> bool {
        change.contains(' ')
    }

    pub fn is_of_template(change: &str) -> bool {
        ![VOLUMES, PLACEMENT, DEFRAGMENTATION].contains(&change)
    }
}

impl RolloutStatus {
    pub fn covers(&self, change: &str) -> bool {
        self.phase != RolloutPhase::Done && self.changes.iter().any(|it| it == change)
    }

    pub fn has_begun(&self) -> bool {
        matches!(self.phase, RolloutPhase::Running | RolloutPhase::Stuck)
    }

    /// Only other clusters keep it from running.
    pub fn awaits_turn(&self) -> bool {
        self.phase == RolloutPhase::Waiting
            && matches!(
                Reason::of(&self.reason),
                Reason::StartingRollout
                    | Reason::WaitingForRolloutOrder
                    | Reason::WaitingForRolloutSlot
                    | Reason::RolloutHalted
            )
    }
}

impl Reason {
    /// The cluster serves as it is, and its changes come later.
    pub fn defers_rollout(self) -> bool {
        matches!(
            self,
            Self::WaitingForWindow
                | Self::WaitingForRolloutOrder
                | Self::WaitingForRolloutSlot
                | Self::RolloutHalted
        )
    }
}

impl EtcdCluster {
    pub fn rollout(&self) -> Option<&RolloutStatus> {
        self.status.as_ref()?.rollout.as_ref()
    }

    /// Lower goes first. A label that is missing or no number goes last.
    pub fn rollout_order(&self) -> i64 {
        let label = self.labels().get(names::ROLLOUT_ORDER_LABEL);
        label.and_then(|it| it.parse().ok()).unwrap_or(i64::MAX)
    }

    /// Whether a person has asked for the waiting changes to start.
    pub fn is_rollout_forced(&self) -> bool {
        (self.rollout()).is_some_and(|it| self.names_time(names::ROLLOUT_NOW_ANNOTATION, &it.since))
    }

    /// Its halt, unless a person has resumed it.
    pub fn halt(&self) -> Option<&Halt> {
        let halt = self.rollout()?.halt.as_ref();
        halt.filter(|it| !self.names_time(names::ROLLOUT_RESUME_ANNOTATION, &it.since))
    }

    /// An annotation names what it answers by its time, so that it never applies to a later one.
    fn names_time(&self, annotation: &str, time: &Time) -> bool {
        let value = self.annotations().get(annotation);
        value.is_some_and(|it| it.trim().parse().ok() == Some(time.0))
    }
}
