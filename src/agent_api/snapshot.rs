//! The settings of `snapshot-agent`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::{Ancestry, ClusterId, Contract, Env, EtcdAccess, Location, Retention, Values, Var};

#[derive(Args, Clone, Debug, Default)]
pub struct SnapshotJob {
    /// The agent takes a follower of these if one is caught up, else the leader.
    #[command(flatten)]
    pub etcd: EtcdAccess,
    /// The folder to write to.
    #[arg(skip)]
    pub location: Location,
    /// The object is NAME.db, with .zst and .age appended (default: snapshot)
    #[arg(long, env = "SNAPSHOT_NAME", default_value = "snapshot", value_parser = name)]
    pub name: String,
    /// Lets a retry recognise its own earlier attempt
    #[arg(long, env = "SNAPSHOT_UID")]
    pub uid: Option<String>,
    #[command(flatten)]
    pub codecs: Codecs,
    /// The cluster's name, recorded in the manifest
    #[arg(long, env = "SNAPSHOT_CLUSTER")]
    pub cluster: Option<String>,
    /// Names the data's family across restores (default: etcd's cluster ID)
    #[arg(long, env = "BACKUP_LINEAGE")]
    pub lineage: Option<String>,
    #[command(flatten)]
    pub ancestry: Ancestry,
    /// Replace this cluster ID, in hex, in the folder: write although it went on, and prune its backups
    #[arg(long, env = "BACKUP_TAKE_OVER_FROM")]
    pub take_over_from: Option<ClusterId>,
    /// Refuse a folder that is another cluster's; retention implies it
    #[arg(long, env = "BACKUP_EXCLUSIVE")]
    pub exclusive: bool,
    /// Mark the snapshot as the cluster's last; fails if etcd still takes writes
    #[arg(long = "final", env = "SNAPSHOT_FINAL")]
    pub is_final: bool,
    #[command(flatten)]
    pub retention: Retention,
}

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct Codecs {
    /// none (the default) or zstd
    #[arg(long, env = "SNAPSHOT_COMPRESSION", default_value = "none")]
    pub compression: Compression,
    /// Encrypt to these age public keys, comma-separated
    #[arg(long = "age-recipients", env = "SNAPSHOT_AGE_RECIPIENTS")]
    pub recipients: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None,
    Zstd,
}

fn name(text: &str) -> Result<String> {
    ensure!(
        !text.contains('/') && !text.contains(char::is_control),
        "a name is one line without `/`; folders go in the location"
    );
    Ok(text.into())
}

impl SnapshotJob {
    pub fn new(etcd: EtcdAccess, location: Location, name: impl Into<String>) -> Self {
        Self {
            etcd,
            location,
            name: name.into(),
            ..Self::default()
        }
    }
}

impl Contract for SnapshotJob {
    const AGENT: &'static str = "snapshot";
    const ABOUT: &'static str = "Stream a snapshot of etcd into a backup folder";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_mins(25));

    fn variables() -> Vec<Var> {
        [Var::of::<Self>(), Location::variables()].concat()
    }

    fn read(values: &Values) -> Result<Self> {
        let job = Self {
            location: Location::read(values)?,
            ..values.parse()?
        };
        job.codecs.check(values)?;
        Ok(job)
    }

    fn write(&self, env: &mut Env) {
        self.etcd.write(env);
        self.location.write(env);
        env.set("SNAPSHOT_NAME", &self.name);
        env.maybe("SNAPSHOT_UID", self.uid.as_ref());
        self.codecs.write(env);
        env.maybe("SNAPSHOT_CLUSTER", self.cluster.as_ref());
        env.maybe("BACKUP_LINEAGE", self.lineage.as_ref());
        self.ancestry.write(env);
        env.maybe("BACKUP_TAKE_OVER_FROM", self.take_over_from);
        env.switch("BACKUP_EXCLUSIVE", self.exclusive);
        env.switch("SNAPSHOT_FINAL", self.is_final);
        self.retention.write(env);
    }
}

impl Codecs {
    /// A missing key must not turn encryption off.
    pub(super) fn check(&self, values: &Values) -> Result<()> {
        const NAME: &str = "SNAPSHOT_AGE_RECIPIENTS";
        ensure!(
            !self.recipients.is_empty() || values.get(NAME).is_none(),
            "{} is set but names no key",
            values.label(NAME)
        );
        values.refuse_empty(NAME, "to write without encryption")
    }

    pub(super) fn write(&self, env: &mut Env) {
        env.maybe(
            "SNAPSHOT_COMPRESSION",
            (self.compression == Compression::Zstd).then_some("zstd"),
        );
        env.set("SNAPSHOT_AGE_RECIPIENTS", self.recipients.join(","));
    }
}
