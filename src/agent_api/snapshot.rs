//! The settings of `snapshot-agent`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Ancestry, ClusterId, Contract, Env, EtcdAccess, Location, Values, Var, text};

#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotJob {
    /// The agent takes a follower of these if one is caught up, else the leader.
    pub etcd: EtcdAccess,
    /// The folder to write to.
    pub location: Location,
    pub name: String,
    /// Lets a retry recognise what an earlier attempt wrote.
    pub uid: Option<String>,
    pub codecs: Codecs,
    /// `NAMESPACE/NAME`, recorded for people.
    pub cluster: Option<String>,
    /// Names the data's family: fixed when a cluster bootstraps empty, inherited through restores.
    /// etcd's cluster ID when absent.
    pub lineage: Option<String>,
    pub ancestry: Ancestry,
    /// Write although this timeline has gone on, and prune its backups.
    pub take_over_from: Option<ClusterId>,
    /// Refuse a folder that is another cluster's. Retention implies it.
    pub exclusive: bool,
    /// The cluster takes no more writes; the agent fails if it sees one.
    pub is_final: bool,
    pub retention: Retention,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Codecs {
    pub compression: Compression,
    /// age public keys; none means no encryption.
    pub recipients: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None,
    Zstd,
}

/// A backup goes when it is past either limit. The newest good one always stays.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    pub max_count: Option<usize>,
    pub max_age: Option<Duration>,
}

impl SnapshotJob {
    pub fn new(etcd: EtcdAccess, location: Location, name: impl Into<String>) -> Self {
        Self {
            etcd,
            location,
            name: name.into(),
            uid: None,
            codecs: Codecs::default(),
            cluster: None,
            lineage: None,
            ancestry: Ancestry::default(),
            take_over_from: None,
            exclusive: false,
            is_final: false,
            retention: Retention::default(),
        }
    }
}

impl Contract for SnapshotJob {
    const AGENT: &'static str = "snapshot";
    const ABOUT: &'static str = "Stream a snapshot of etcd into a backup folder";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_mins(25));

    fn variables() -> Vec<Var> {
        let own = vec![
            Var::value(
                "SNAPSHOT_NAME",
                "name",
                "The object is NAME.db, with .zst and .age appended (default: snapshot)",
            ),
            Var::value(
                "SNAPSHOT_UID",
                "uid",
                "Lets a retry recognise its own earlier attempt",
            ),
            Var::value(
                "SNAPSHOT_CLUSTER",
                "cluster",
                "The cluster's name, recorded in the manifest",
            ),
            Var::value(
                "BACKUP_LINEAGE",
                "lineage",
                "Names the data's family across restores (default: etcd's cluster ID)",
            ),
            Var::value(
                "BACKUP_TAKE_OVER_FROM",
                "take-over-from",
                "Replace this cluster ID, in hex, in the folder: write although it went on, and prune its backups",
            ),
            Var::switch(
                "BACKUP_EXCLUSIVE",
                "exclusive",
                "Refuse a folder that is another cluster's; retention implies it",
            ),
            Var::switch(
                "SNAPSHOT_FINAL",
                "final",
                "Mark the snapshot as the cluster's last; fails if etcd still takes writes",
            ),
        ];
        [
            EtcdAccess::variables(),
            own,
            Ancestry::variables(),
            Codecs::variables(),
            Retention::variables(),
            Location::variables(),
        ]
        .concat()
    }

    fn read(values: &Values) -> Result<Self> {
        let name = values.parse("SNAPSHOT_NAME", |name| {
            ensure!(
                !name.contains('/') && !name.contains(char::is_control),
                "a name is one line without `/`; folders go in the location"
            );
            Ok(name.to_owned())
        })?;
        Ok(Self {
            location: Location::read(values)?,
            etcd: EtcdAccess::read(values)?,
            name: name.unwrap_or_else(|| "snapshot".into()),
            uid: values.text("SNAPSHOT_UID"),
            codecs: Codecs::read(values)?,
            cluster: values.text("SNAPSHOT_CLUSTER"),
            lineage: values.text("BACKUP_LINEAGE"),
            ancestry: Ancestry::read(values)?,
            take_over_from: values.parse("BACKUP_TAKE_OVER_FROM", str::parse)?,
            exclusive: values.switch("BACKUP_EXCLUSIVE")?,
            is_final: values.switch("SNAPSHOT_FINAL")?,
            retention: Retention::read(values)?,
        })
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
    pub fn variables() -> Vec<Var> {
        vec![
            Var::value(
                "SNAPSHOT_COMPRESSION",
                "compression",
                "none (the default) or zstd",
            ),
            Var::value(
                "SNAPSHOT_AGE_RECIPIENTS",
                "age-recipients",
                "Encrypt to these age public keys, comma-separated",
            ),
        ]
    }

    pub fn read(values: &Values) -> Result<Self> {
        let compression = values.parse("SNAPSHOT_COMPRESSION", |text| {
            match text.to_ascii_lowercase().as_str() {
                "none" => Ok(Compression::None),
                "zstd" => Ok(Compression::Zstd),
                _ => bail!("want none or zstd"),
            }
        })?;
        values.refuse_empty("SNAPSHOT_AGE_RECIPIENTS", "to write without encryption")?;
        let recipients = values.list("SNAPSHOT_AGE_RECIPIENTS");
        ensure!(
            !recipients.is_empty() || values.text("SNAPSHOT_AGE_RECIPIENTS").is_none(),
            "{} is set but names no key",
            values.label("SNAPSHOT_AGE_RECIPIENTS")
        );
        Ok(Self {
            compression: compression.unwrap_or_default(),
            recipients,
        })
    }

    pub fn write(&self, env: &mut Env) {
        env.maybe(
            "SNAPSHOT_COMPRESSION",
            (self.compression == Compression::Zstd).then_some("zstd"),
        );
        env.set("SNAPSHOT_AGE_RECIPIENTS", self.recipients.join(","));
    }
}

impl Retention {
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn variables() -> Vec<Var> {
        vec![
            Var::value(
                "BACKUP_MAX_COUNT",
                "max-count",
                "No more than this many backups, the newest",
            ),
            Var::value(
                "BACKUP_MAX_AGE",
                "max-age",
                "No backups older than this, such as 30d, but for the newest",
            ),
        ]
    }

    pub(super) fn read(values: &Values) -> Result<Self> {
        let max_count = values.number("BACKUP_MAX_COUNT")?;
        ensure!(
            max_count != Some(0),
            "{} must be at least 1; leave it out for no limit",
            values.label("BACKUP_MAX_COUNT")
        );
        Ok(Self {
            max_count,
            max_age: values.parse("BACKUP_MAX_AGE", text::duration)?,
        })
    }

    pub(super) fn write(&self, env: &mut Env) {
        env.maybe("BACKUP_MAX_COUNT", self.max_count);
        env.duration("BACKUP_MAX_AGE", self.max_age);
    }
}
