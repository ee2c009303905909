use super::{EtcdCluster, Location, SecretFile, is_default, limits};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Follow another cluster's backups, and serve no clients until promoted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [limits::no_url("source")]))]
pub struct Standby {
    /// The other cluster's backup folder, or a mirror of it. It is only read.
    pub source: Location,
    /// A Secret whose entry `identity` decrypts it. Unless set, the one of spec.backup.encryption.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity_secret_ref: Option<SecretFile>,
    /// The old primary's status.demotionToken, for a switchover. It works once.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub promotion_token: String,
    /// Serve the data that the standby has, for a failover. This does not stop the old primary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force_promotion: bool,
}

impl Standby {
    pub fn asks_for_promotion(&self) -> bool {
        self.force_promotion || !self.promotion_token.trim().is_empty()
    }
}

/// What a standby has. Revision and time are updated once a minute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StandbyStatus {
    /// The ID of the cluster whose data it has.
    #[serde(default, rename = "clusterID", skip_serializing_if = "is_default")]
    pub cluster_id: Option<String>,
    /// It has at least this revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<i64>,
    /// It has every write from before this. The time since is its lag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<Time>,
    /// Its users and roles are as of this snapshot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot_time: Option<Time>,
}

impl EtcdCluster {
    /// What it has, if it is a standby now. The spec may ask for something else.
    pub fn standby(&self) -> Option<&StandbyStatus> {
        self.status.as_ref()?.standby.as_ref()
    }

    /// Whether the spec asks it to be a standby.
    pub fn is_to_follow(&self) -> bool {
        (self.spec.standby.as_ref()).is_some_and(|it| !it.asks_for_promotion())
    }
}
