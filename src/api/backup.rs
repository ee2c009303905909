use super::{EtcdClusterSpec, EtcdClusterStatus, Location, SecretFile, Span, is_default, limits};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Backups that run themselves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.verifySchedule) || !has(self.encryption) || has(self.encryption.identitySecretRef)",
     "message": "a restore test of encrypted backups needs encryption.identitySecretRef"},
    limits::folder_key("destination"),
    limits::no_url("destination"),
]))]
pub struct Backup {
    /// The cluster's backup folder. No other cluster may write to it.
    pub destination: Location,
    /// When to take snapshots, in cron's five fields or as @hourly, @daily or @weekly.
    #[serde(default = "default_schedule")]
    #[schemars(length(min = 1, max = 256))]
    pub schedule: String,
    /// The zone of both schedules, such as Europe/Berlin; UTC unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub time_zone: String,
    /// Which backups to keep; all unless set. The newest always stays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention: Retention,
    /// zstd or none.
    #[serde(default)]
    pub compression: Compression,
    /// Encrypt with age before anything leaves the agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encryption: Option<Encryption>,
    /// Also archive every revision between snapshots, for restores to a point in time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continuous: Option<Continuous>,
    /// When to restore the newest backup to scratch space and check it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 256))]
    pub verify_schedule: Option<String>,
    /// The ID of a cluster that is given up. This one then writes to the folder although that one
    /// went on after the restored point, and its retention prunes that one's backups too.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), pattern(r"^(0x)?[0-9a-fA-F]{1,16}$"))]
    pub take_over_from: Option<String>,
    /// Further folders. Each gets snapshots and a log of its own from etcd, on the same schedules.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub mirrors: Vec<Mirror>,
    /// The mirror that this stands for, in what [`Self::folders`] returns.
    #[serde(skip)]
    pub mirror: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    limits::folder_key("destination"),
    limits::no_url("destination"),
]))]
pub struct Mirror {
    /// Names its condition MirrorHealthy.NAME, its metrics and its objects.
    #[schemars(length(min = 1, max = 20), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Its folder. No other cluster may write to it.
    pub destination: Location,
    /// Which backups it keeps; as spec.backup.retention unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention: Option<Retention>,
    /// Its keys; those of spec.backup.encryption unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encryption: Option<Encryption>,
}

impl Backup {
    /// The settings of the first folder and then of each mirror, as if each were the only one.
    pub fn folders(&self) -> Vec<Self> {
        let first = Self {
            mirrors: Vec::new(),
            ..self.clone()
        };
        let mirrors = Vec::from_iter(self.mirrors.iter().cloned().map(|mirror| Self {
            mirror: Some(mirror.name),
            destination: mirror.destination,
            retention: mirror.retention.unwrap_or_else(|| self.retention.clone()),
            encryption: mirror.encryption.or_else(|| self.encryption.clone()),
            ..first.clone()
        }));
        [first].into_iter().chain(mirrors).collect()
    }

    /// The key that opens its backups.
    pub fn identity(&self) -> Option<&SecretFile> {
        self.encryption.as_ref()?.identity_secret_ref.as_ref()
    }

    /// The type of the condition that reports on it.
    pub fn condition_type(&self) -> String {
        match &self.mirror {
            Some(name) => format!("{MIRROR_HEALTHY}{name}"),
            None => "BackupHealthy".into(),
        }
    }
}

/// Precedes a mirror's name in the type of its condition.
pub const MIRROR_HEALTHY: &str = "MirrorHealthy.";

fn default_schedule() -> String {
    "0 * * * *".into()
}

impl EtcdClusterSpec {
    /// The key that opens the cluster's own backups.
    pub fn backup_identity(&self) -> Option<&SecretFile> {
        self.backup.as_ref()?.identity()
    }

    pub fn backup_folders(&self) -> Vec<Backup> {
        self.backup
            .as_ref()
            .map(Backup::folders)
            .unwrap_or_default()
    }

    /// The settings of `folder`, if it is one of the cluster's own.
    pub fn backup_to(&self, folder: &Location) -> Option<Backup> {
        let mut all = self.backup_folders().into_iter();
        all.find(|own| own.destination.folder_id() == folder.folder_id())
    }
}

impl EtcdClusterStatus {
    /// Of the first folder, and then of each mirror.
    pub fn backups(&self) -> impl Iterator<Item = &BackupStatus> {
        (self.backup.iter()).chain(self.mirrors.iter().map(|mirror| &mirror.backup))
    }
}

/// A backup stays while it is within both maxCount and maxAge, or while a tier keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [limits::above_zero("maxAge"), limits::above_zero("logMaxAge")]))]
pub struct Retention {
    /// Keep up to this many, the newest.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_count: Option<i32>,
    /// Keep them up to this age, such as 30d.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_age: Option<Span>,
    /// Also keep the newest of each of the last so many hours that have one, in timeZone.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub hourly: Option<i32>,
    /// The same for days.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub daily: Option<i32>,
    /// The same for weeks, which start on Monday.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub weekly: Option<i32>,
    /// The same for months.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub monthly: Option<i32>,
    /// Keep only the log that a restore to the last this long needs, such as 7d.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_max_age: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    #[default]
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Encryption {
    /// age public keys. Any one of their identities decrypts.
    #[schemars(
        length(min = 1, max = 32),
        inner(length(max = 4096), pattern(r"^\s*age1[0-9a-z]+\s*$"))
    )]
    pub recipients: Vec<String>,
    /// A Secret whose entry `identity` decrypts. Only restores read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity_secret_ref: Option<SecretFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.flushInterval) || (self.flushInterval.matches('[dw]') ? self.flushInterval == '1d' : duration(self.flushInterval) >= duration('100ms') && duration(self.flushInterval) <= duration('24h'))",
     "message": "flushInterval must be from 100ms to 24h"},
]))]
pub struct Continuous {
    /// How long a write may wait before it is uploaded: 100ms to 24h.
    #[serde(default = "default_flush_interval")]
    pub flush_interval: Span,
}

fn default_flush_interval() -> Span {
    Span("5s".into())
}

/// The point in another cluster's backups that a cluster's data comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoredFrom {
    /// That cluster's ID.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// Its revision.
    pub revision: i64,
    /// When the restore ran.
    pub time: Time,
}

/// What the backup folder is known to hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// The folder that the rest describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folder: String,
    /// Since when backups go to that folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Time>,
    /// When the newest good snapshot was taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_snapshot_time: Option<Time>,
    /// Where it is.
    #[serde(
        default,
        rename = "lastSnapshotURI",
        skip_serializing_if = "is_default"
    )]
    pub last_snapshot_uri: Option<String>,
    /// Its size in the store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_snapshot_size_bytes: Option<i64>,
    /// The cluster ID that it was taken under.
    #[serde(
        default,
        rename = "lastSnapshotClusterID",
        skip_serializing_if = "is_default"
    )]
    pub last_snapshot_cluster_id: Option<String>,
    /// It holds every write up to this revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_snapshot_revision: Option<i64>,
    /// Whether it is marked final.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_snapshot_final: bool,
    /// Whether a member has been found corrupt since, so that it may hold the damage. Another
    /// snapshot follows once the members agree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_snapshot_in_doubt: bool,
    /// How many snapshots have failed since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: i32,
    /// The last of those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_failure: Option<BackupFailure>,
    /// When a restore test last succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_verified_time: Option<Time>,
    /// The last restore test, if it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify_failure: Option<BackupFailure>,
    /// With continuous backup, the earliest moment that can be restored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restorable_from: Option<Time>,
    /// The latest moment that can be restored, updated once a minute.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restorable_to: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MirrorStatus {
    /// The mirror's name.
    pub name: String,
    #[serde(flatten)]
    pub backup: BackupStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackupFailure {
    /// When it failed.
    pub time: Time,
    /// The cause.
    pub message: String,
}

impl BackupStatus {
    /// The earliest and the latest moment that continuous backup can restore.
    pub fn window(&self) -> Option<(Timestamp, Timestamp)> {
        Some((
            self.restorable_from.as_ref()?.0,
            self.restorable_to.as_ref()?.0,
        ))
    }

    /// The latest moment that any backup can restore.
    pub fn newest(&self) -> Option<Timestamp> {
        let newest = self
            .restorable_to
            .as_ref()
            .max(self.last_snapshot_time.as_ref());
        newest.map(|time| time.0)
    }
}
