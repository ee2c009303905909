//! The settings of `log-agent`, and the status that it serves.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Codecs, Contract, Env, EtcdAccess, Location, Values, Var, text};

const DEFAULT_FLUSH_INTERVAL: Duration = Duration::from_secs(5);
const MIN_FLUSH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args, Clone, Debug)]
pub struct LogJob {
    #[command(flatten)]
    pub etcd: EtcdAccess,
    /// The backup folder, which also receives the cluster's snapshots.
    #[arg(skip)]
    pub location: Location,
    #[command(flatten)]
    pub codecs: Codecs,
    /// How long a write may wait before it is uploaded (default: 5s)
    #[arg(long, env = "LOG_FLUSH_INTERVAL", value_parser = flush_interval)]
    #[arg(default_value = text::show_duration(DEFAULT_FLUSH_INTERVAL))]
    pub flush_interval: Duration,
    /// Refuse a folder that holds backups of another lineage
    #[arg(long, env = "BACKUP_LINEAGE")]
    pub lineage: Option<String>,
    /// Where to serve /metrics, /healthz and /status (default: :8080; 0 turns it off)
    #[arg(long = "metrics-bind-address", env = "LOG_METRICS_BIND_ADDRESS")]
    #[arg(default_value = format!(":{}", Self::PORT))]
    pub metrics_address: String,
}

fn flush_interval(text: &str) -> Result<Duration> {
    let interval = text::duration(text)?;
    let range = MIN_FLUSH_INTERVAL..=Duration::from_hours(24);
    ensure!(range.contains(&interval), "want 100ms to 24h");
    Ok(interval)
}

impl LogJob {
    /// Serves `/metrics`, `/healthz` and [`LogStatus::PATH`].
    pub const PORT: u16 = 8080;

    pub fn new(etcd: EtcdAccess, location: Location) -> Self {
        Self {
            etcd,
            location,
            codecs: Codecs::default(),
            flush_interval: DEFAULT_FLUSH_INTERVAL,
            lineage: None,
            metrics_address: format!(":{}", Self::PORT),
        }
    }
}

impl Contract for LogJob {
    const AGENT: &'static str = "log";
    const ABOUT: &'static str = "Archive every revision of etcd into a backup folder";
    const TIME_LIMIT: Option<Duration> = None;
    const HANDLES_SIGNALS: bool = true;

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
        self.codecs.write(env);
        env.duration("LOG_FLUSH_INTERVAL", Some(self.flush_interval));
        env.maybe("BACKUP_LINEAGE", self.lineage.as_ref());
        env.set("LOG_METRICS_BIND_ADDRESS", &self.metrics_address);
    }
}

/// What `GET /status` answers, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LogStatus {
    pub format: u32,
    pub state: LogState,
    /// etcd's cluster ID in hex.
    pub timeline: Option<String>,
    /// The newest revision that etcd is known to have.
    pub etcd_revision: i64,
    /// The end of the log in the store.
    pub archived: Option<LogPoint>,
    /// The newest unbroken stretch of this timeline that can be restored.
    pub window: Option<LogWindow>,
    /// The last gap that this process met. It stays after a snapshot has closed it.
    pub gap: Option<LogGap>,
    /// Why the agent cannot do its work now. It keeps trying.
    pub last_error: Option<String>,
}

impl LogStatus {
    pub const PATH: &'static str = "/status";
    pub const FORMAT: u32 = 1;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogState {
    #[default]
    Starting,
    Archiving,
    /// It tries to archive, but the store lacks writes that should long be there.
    Behind,
    /// The folder has no snapshot that the log could continue. The agent resumes once it has.
    NeedsSnapshot,
}

/// Every write that was acknowledged before `time` has a revision of at most `revision`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPoint {
    pub revision: i64,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogWindow {
    pub from: LogPoint,
    pub to: LogPoint,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LogGap {
    /// The last revision before the gap.
    pub after_revision: i64,
    /// The revision of the snapshot that closed it; absent while it is open.
    pub closed_at_revision: Option<i64>,
    pub detected: Timestamp,
    pub cause: String,
}
