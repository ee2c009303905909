//! The settings of `standby-agent`, the order that promotes it, and the status that it serves.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    ClusterId, Contract, DemotionToken, Env, Location, Parent, Place, RestoreReport, Values, Var,
    text,
};

#[derive(Args, Clone, Debug, Default)]
pub struct StandbyJob {
    /// The backup folder to follow, which is only read.
    #[arg(skip)]
    pub location: Location,
    /// The data directory to keep (default: /var/lib/etcd)
    #[arg(long, env = "ETCD_DATA_DIR", default_value = "/var/lib/etcd")]
    pub data_dir: PathBuf,
    /// File with the age identity that decrypts the backups
    #[arg(long = "age-identity", env = "RESTORE_AGE_IDENTITY_PATH")]
    pub identity_path: Option<PathBuf>,
    /// Follow this cluster ID, in hex, and not the folder's newest
    #[arg(long, env = "RESTORE_TIMELINE")]
    pub timeline: Option<ClusterId>,
    /// Version of the etcd that will use the directory
    #[arg(long, env = "RESTORE_ETCD_VERSION")]
    pub etcd_version: Option<String>,
    /// Compact a database that reaches this size (default: 2 GiB)
    #[arg(long = "quota-backend-bytes", env = "RESTORE_QUOTA_BYTES")]
    pub quota_bytes: Option<u64>,
    /// How often to list the folder (default: 2s)
    #[arg(long, env = "STANDBY_POLL_INTERVAL", value_parser = text::duration)]
    pub poll_interval: Option<Duration>,
    /// A file that is absent or empty until it holds the order to promote
    #[arg(long = "promotion-file", env = "STANDBY_PROMOTION_PATH")]
    pub promotion_path: Option<PathBuf>,
    /// Where to serve /status (default: :8080; 0 turns it off)
    #[arg(long = "status-bind-address", env = "STANDBY_STATUS_BIND_ADDRESS")]
    #[arg(default_value = format!(":{}", Self::PORT))]
    pub status_address: String,
}

impl StandbyJob {
    pub const PORT: u16 = 8080;
}

impl Contract for StandbyJob {
    const AGENT: &'static str = "standby";
    const ABOUT: &'static str = "Keep an etcd data directory current with a backup folder";
    const TIME_LIMIT: Option<Duration> = None;
    const HANDLES_SIGNALS: bool = true;

    fn variables() -> Vec<Var> {
        [Var::of::<Self>(), Location::variables()].concat()
    }

    fn read(values: &Values) -> Result<Self> {
        let location = Location::read(values)?;
        ensure!(
            location.place != Place::Url,
            "a URL names one snapshot; name a backup folder"
        );
        values.refuse_empty("RESTORE_TIMELINE", "to follow the newest timeline")?;
        Ok(Self {
            location,
            ..values.parse()?
        })
    }

    fn write(&self, env: &mut Env) {
        self.location.write(env);
        env.set("ETCD_DATA_DIR", self.data_dir.display());
        env.path("RESTORE_AGE_IDENTITY_PATH", &self.identity_path);
        env.maybe("RESTORE_TIMELINE", self.timeline);
        env.maybe("RESTORE_ETCD_VERSION", self.etcd_version.as_ref());
        env.maybe("RESTORE_QUOTA_BYTES", self.quota_bytes);
        env.duration("STANDBY_POLL_INTERVAL", self.poll_interval);
        env.path("STANDBY_PROMOTION_PATH", &self.promotion_path);
        env.set("STANDBY_STATUS_BIND_ADDRESS", &self.status_address);
    }
}

/// The order to make the data directory that of a new cluster's only member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Promotion {
    /// Without one, the newest state is promoted and its revision is bumped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<DemotionToken>,
    pub name: String,
    #[serde(rename = "peerURL")]
    pub peer_url: String,
    pub cluster_token: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Promoted {
    pub promotion: Promotion,
    pub report: RestoreReport,
}

/// What `GET /status` answers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StandbyReport {
    /// What is on the disk.
    pub data: Option<StandbyData>,
    /// It has listed the folder or failed to, and is taking up no snapshot.
    pub is_settled: bool,
    pub failure: Option<StandbyFailure>,
    pub promoted: Option<Promoted>,
}

impl StandbyReport {
    pub const PATH: &'static str = "/status";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StandbyData {
    pub timeline: ClusterId,
    pub lineage: String,
    /// Where that timeline's data came from.
    pub parent: Option<Parent>,
    pub revision: i64,
    /// It has every write that was acknowledged before this.
    pub time: Timestamp,
    /// Of the snapshot that it has its users and roles from.
    pub snapshot_time: Timestamp,
    pub snapshot_revision: i64,
}

/// Why the agent cannot follow or promote. It keeps trying.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StandbyFailure {
    pub message: String,
    pub since: Timestamp,
}
