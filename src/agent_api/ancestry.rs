//! Where a cluster's data came from, which decides whose backups it may restore, add to and prune.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Env, text};

/// etcd's cluster ID, written in hex. It names a timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ClusterId(pub u64);

#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ancestry {
    /// TIMELINE,REVISION,TIME: the parent in the report of the restore that made the cluster
    #[arg(long = "restored-from", env = "BACKUP_RESTORED_FROM")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// The cluster's own IDs before its restores in place, in hex, the latest first
    #[arg(long, env = "BACKUP_PREDECESSORS")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub predecessors: Vec<ClusterId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub timeline: ClusterId,
    /// The revision that was restored.
    pub revision: i64,
    /// When the restore ran. A later snapshot shows that the parent is still in use.
    pub time: Timestamp,
}

/// The cluster that a restore rolls back. Only its own past is restored.
#[derive(Args, Clone, Debug, PartialEq)]
pub struct Rollback {
    /// Keep to the backups of this cluster ID, in hex, and of its ancestors
    #[arg(long = "rollback-of", env = "RESTORE_ROLLBACK_OF")]
    pub timeline: ClusterId,
    /// That cluster's lineage; in a folder of another, --rollback-of does not apply
    #[arg(long, env = "BACKUP_LINEAGE")]
    pub lineage: Option<String>,
    #[command(flatten)]
    pub ancestry: Ancestry,
}

impl Ancestry {
    /// More restores than this within the retention's span leave the oldest backups unpruned.
    pub const REMEMBERED: usize = 32;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn write(&self, env: &mut Env) {
        let parent = |p: Parent| format!("{},{},{}", p.timeline, p.revision, p.time);
        env.maybe("BACKUP_RESTORED_FROM", self.parent.map(parent));
        let ids = Vec::from_iter(self.predecessors.iter().map(ToString::to_string));
        env.set("BACKUP_PREDECESSORS", ids.join(","));
    }
}

impl Rollback {
    pub(super) fn write(&self, env: &mut Env) {
        env.set("RESTORE_ROLLBACK_OF", self.timeline);
        env.maybe("BACKUP_LINEAGE", self.lineage.as_ref());
        self.ancestry.write(env);
    }
}

impl FromStr for Parent {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = Vec::from_iter(text.splitn(3, ',').map(str::trim));
        let [timeline, revision, time] = parts[..] else {
            bail!("want TIMELINE,REVISION,TIME");
        };
        Ok(Self {
            timeline: timeline.parse()?,
            revision: revision.parse().ok().context("want a whole revision")?,
            time: text::time(time)?,
        })
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for ClusterId {
    type Err = anyhow::Error;

    fn from_str(hex: &str) -> Result<Self> {
        let id = u64::from_str_radix(hex.trim().trim_start_matches("0x"), 16);
        id.map(Self).ok().context("want a cluster ID in hex")
    }
}

impl From<ClusterId> for String {
    fn from(id: ClusterId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ClusterId {
    type Error = anyhow::Error;

    fn try_from(hex: String) -> Result<Self> {
        hex.parse()
    }
}
