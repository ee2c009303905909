//! What an agent leaves in its termination message: JSON after a success, its one line of error
//! after a failure.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{LogStatus, Parent};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Report {
    Snapshot(SnapshotReport),
    Restore(RestoreReport),
    #[serde(rename = "trial")]
    RestoreTest(RestoreTestReport),
    Survivor(super::SurvivorReport),
    KeyRestore(super::KeyRestoreReport),
    Copy(CopyReport),
    Inspect(super::InspectReport),
    Log(LogStatus),
    Check(super::CheckReport),
    Standby(Box<super::StandbyReport>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SnapshotReport {
    pub uri: String,
    /// Of the stored object, as is `sha256`.
    pub size: u64,
    pub sha256: String,
    /// The snapshot holds every write up to this revision, and perhaps a few more.
    pub revision: i64,
    pub time: Timestamp,
    pub etcd_version: String,
    pub lineage: String,
    /// etcd's cluster ID in hex.
    pub timeline: String,
    /// Present when the job was exclusive or had retention.
    pub folder: Option<FolderReport>,
}

/// What a folder holds once retention has run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FolderReport {
    pub backups: usize,
    pub bytes: u64,
    pub oldest: Option<Timestamp>,
    pub newest: Option<Timestamp>,
    pub deleted: usize,
    /// Why something that should have gone is still there. The snapshot itself is good.
    pub warning: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RestoreReport {
    /// The data directory already had a member, so nothing was done. The rest repeats the report
    /// of the restore that made it, and is empty if none did.
    pub skipped: bool,
    pub source: RestoreSource,
    /// The snapshot's object, the member's endpoint or the path of its database.
    pub uri: String,
    /// The source's revision that the data is at.
    pub restored_revision: i64,
    /// How many revisions came from the log.
    pub replayed: i64,
    /// The revision that etcd will start at.
    pub revision: i64,
    pub db_size: u64,
    /// The new cluster's ID in hex.
    pub cluster_id: Option<String>,
    /// From the backup's manifest. The new cluster inherits it.
    pub lineage: Option<String>,
    /// The point in a backup's timeline that the new cluster starts from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// The name of the mirror that the data came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<String>,
    /// A backup that may hold a later revision could not be used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub backup_may_be_newer: bool,
    /// What a person should know, such as a source that could not be used.
    pub warnings: Vec<String>,
}

impl RestoreReport {
    /// Keeps the whole report within a termination message.
    pub fn warn(&mut self, warning: impl Into<String>) {
        let mut warning = warning.into();
        warning.truncate(warning.floor_char_boundary(350));
        if self.warnings.len() < 6 {
            self.warnings.push(warning);
        }
    }
}

/// From either kind of member, writes that were acknowledged may be missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RestoreSource {
    #[default]
    Backup,
    Member,
    DataDir,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RestoreTestReport {
    pub uri: String,
    pub revision: i64,
    pub db_size: u64,
    pub keys: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CopyReport {
    pub copied: usize,
    /// Backups that the target already had.
    pub skipped: usize,
    pub bytes: u64,
    /// The newest backup, as the target names it.
    pub newest_uri: String,
    pub newest_is_final: bool,
}

#[derive(Serialize, Deserialize)]
struct Envelope<R> {
    format: u32,
    #[serde(flatten)]
    report: R,
}

impl Report {
    pub fn to_message(&self) -> String {
        serde_json::to_string(&Envelope {
            format: FORMAT,
            report: self,
        })
        .expect("a report is plain data")
    }

    /// The report in a termination message, or else the cause of the failure that it holds.
    pub fn from_message(message: &str) -> Result<Self, String> {
        match serde_json::from_str::<Envelope<Self>>(message) {
            Ok(Envelope {
                format: FORMAT,
                report,
            }) => Ok(report),
            Ok(Envelope { format, .. }) => Err(format!(
                "the agent's report has format {format}, and this version reads {FORMAT}"
            )),
            Err(_) => {
                let cause = message
                    .split_once(" agent failed: ")
                    .map_or(message, |(_, cause)| cause);
                Err(cause.trim().to_owned())
            }
        }
    }
}
