//! The settings and the report of `key-restore-agent`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    ClusterId, Contract, Env, EtcdAccess, Location, Place, Rollback, Target, Values, Var, text,
};

/// What a namespace comes back without, unless it is asked for.
pub const LEFT_OUT: [&str; 3] = ["pods", "events", "leases"];
pub const DEFAULT_ETCD_PREFIX: &str = "/registry";
/// The exit status of an agent that would fail in the same way again.
pub const REFUSED_STATUS: u8 = 3;

#[derive(Args, Clone, Debug, Default)]
pub struct KeyRestoreJob {
    #[command(flatten)]
    pub etcd: EtcdAccess,
    /// One object or, ending in `/`, a backup folder.
    #[arg(skip)]
    pub location: Location,
    #[arg(skip)]
    pub target: Target,
    /// Unless `timeline` is set, a folder's backups must be of this cluster's past.
    #[arg(skip)]
    pub rollback: Option<Rollback>,
    // As JSON, since a key may have commas, and spaces at its ends.
    /// The keys, as JSON: {"prefix":"/a/"}, {"keys":["/a/b"]} or {"namespace":"shop","etcdPrefix":"/registry","include":["Pods"]}
    #[arg(long, env = "KEYS_SELECT", value_parser = selection)]
    pub select: KeySelection,
    /// missing (the default) only creates what is gone; replace also changes and deletes
    #[arg(long, env = "KEYS_MODE", default_value = "missing")]
    pub mode: KeyMode,
    /// Change no key that was written after this revision; a dry run reports the one that it looked at
    #[arg(long, env = "KEYS_AS_OF_REVISION")]
    pub as_of_revision: Option<i64>,
    /// Only report what it would do
    #[arg(long, env = "KEYS_DRY_RUN")]
    pub dry_run: bool,
    /// Leave out Kubernetes objects whose owner is gone, in place of refusing
    #[arg(long, env = "KEYS_SKIP_ORPHANS")]
    pub skip_orphans: bool,
    /// Wait up to 40s for a log that has yet to reach the revision or time
    #[arg(long, env = "KEYS_WAIT_FOR_LOG")]
    pub wait_for_log: bool,
    /// Read the backups of this cluster ID, in hex
    #[arg(long, env = "RESTORE_TIMELINE")]
    pub timeline: Option<ClusterId>,
    /// File with the age identity that decrypts the backup
    #[arg(long = "age-identity", env = "RESTORE_AGE_IDENTITY_PATH")]
    pub identity_path: Option<PathBuf>,
}

#[derive(Args)]
struct Moment {
    /// The keys as they were at this revision
    #[arg(long, env = "RESTORE_REVISION")]
    revision: Option<i64>,
    /// The keys as they were at this time, such as 2026-12-25T10:00:00Z
    #[arg(long, env = "RESTORE_TIME", value_parser = text::time)]
    time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum KeyMode {
    #[default]
    Missing,
    Replace,
}

/// An EtcdKeyRestore's `spec.select`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct KeySelection {
    pub prefix: Option<String>,
    pub keys: Vec<String>,
    pub namespace: Option<String>,
    pub etcd_prefix: Option<String>,
    pub include: Vec<String>,
}

impl KeySelection {
    pub fn etcd_prefix(&self) -> &str {
        self.etcd_prefix.as_deref().unwrap_or(DEFAULT_ETCD_PREFIX)
    }
}

fn selection(json: &str) -> Result<KeySelection> {
    let selection: KeySelection =
        serde_json::from_str(json).map_err(|error| anyhow!("want JSON as in --help: {error}"))?;
    let KeySelection {
        prefix,
        keys,
        namespace,
        include,
        ..
    } = &selection;
    let given = [prefix.is_some(), !keys.is_empty(), namespace.is_some()];
    ensure!(
        given.iter().filter(|given| **given).count() == 1,
        "want exactly one of prefix, keys and namespace"
    );
    ensure!(
        prefix
            .iter()
            .chain(keys)
            .chain(namespace)
            .all(|it| !it.is_empty()),
        "want no empty prefix, key or namespace"
    );
    ensure!(
        include
            .iter()
            .all(|it| LEFT_OUT.contains(&&*it.to_lowercase())),
        "want include to list Pods, Events or Leases"
    );
    Ok(selection)
}

impl Contract for KeyRestoreJob {
    const AGENT: &'static str = "key-restore";
    const ABOUT: &'static str = "Write keys from a backup back into a running etcd";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_mins(30));

    fn variables() -> Vec<Var> {
        let own = [
            Var::of::<Self>(),
            Var::of::<Moment>(),
            Var::of::<Rollback>(),
        ];
        [own.concat(), Location::variables()].concat()
    }

    fn read(values: &Values) -> Result<Self> {
        let [revision, time] = ["RESTORE_REVISION", "RESTORE_TIME"];
        let moment: Moment = values.parse()?;
        let target = match (moment.revision, moment.time) {
            (Some(_), Some(_)) => bail!(
                "set {} or {}, not both",
                values.label(revision),
                values.label(time)
            ),
            (Some(..=0), None) => bail!("{} must be at least 1", values.label(revision)),
            (Some(revision), None) => Target::Revision(revision),
            (None, Some(time)) => Target::Time(time),
            (None, None) => Target::Newest,
        };
        for name in [revision, time, "RESTORE_TIMELINE"] {
            values.refuse_empty(name, "to read the newest")?;
        }
        let job = Self {
            location: Location::read(values)?,
            rollback: values.parse_if("RESTORE_ROLLBACK_OF")?,
            target,
            ..values.parse()?
        };
        ensure!(
            !job.location.key.is_empty() || job.location.place == Place::Url,
            "the source has no key: name the snapshot's object, or a backup folder ending in `/`"
        );
        ensure!(
            job.as_of_revision.map_or(job.dry_run, |it| it > 0),
            "set {} to the revision that you looked at; --dry-run reports one",
            values.label("KEYS_AS_OF_REVISION")
        );
        Ok(job)
    }

    fn write(&self, env: &mut Env) {
        self.etcd.write(env);
        self.location.write(env);
        match self.target {
            Target::Newest => {}
            Target::Revision(revision) => env.set("RESTORE_REVISION", revision),
            Target::Time(time) => env.set("RESTORE_TIME", time),
        }
        if let Some(rollback) = &self.rollback {
            rollback.write(env);
        }
        env.set("KEYS_SELECT", serde_json::json!(self.select));
        env.maybe(
            "KEYS_MODE",
            (self.mode == KeyMode::Replace).then_some("replace"),
        );
        env.maybe("KEYS_AS_OF_REVISION", self.as_of_revision);
        env.switch("KEYS_DRY_RUN", self.dry_run);
        env.switch("KEYS_SKIP_ORPHANS", self.skip_orphans);
        env.switch("KEYS_WAIT_FOR_LOG", self.wait_for_log);
        env.maybe("RESTORE_TIMELINE", self.timeline);
        env.path("RESTORE_AGE_IDENTITY_PATH", &self.identity_path);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyRestoreReport {
    pub uri: String,
    /// The source's revision that the keys come from.
    pub restored_revision: i64,
    pub as_of_revision: i64,
    /// What it did or would do, together with an earlier attempt.
    #[serde(flatten)]
    pub counts: KeyCounts,
    /// Keys that still differ from the source: they exist, were written meanwhile, or have no owner.
    pub skipped: u64,
    /// The largest shares of the counts.
    pub resources: Vec<(String, KeyCounts)>,
    /// The first keys, each after `+ `, `~ ` or `- `.
    pub keys: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyCounts {
    pub created: u64,
    pub changed: u64,
    pub deleted: u64,
}

impl KeyCounts {
    pub fn total(&self) -> u64 {
        self.created + self.changed + self.deleted
    }
}

impl std::fmt::Display for KeyCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (created, changed, deleted) = (self.created, self.changed, self.deleted);
        write!(f, "{created} created, {changed} changed, {deleted} deleted")
    }
}
