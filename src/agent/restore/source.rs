//! Chooses the newest of the sources that a job names, and brings its state into staging.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::backup::Backup;
use super::survivor::{LiveMember, StoppedMember};
use crate::contract::{RestoreJob, RestoreReport};
use crate::datadir::{Database, Draft, Staging, Version};

/// A source's state in the staging folder, before it becomes a new cluster's.
pub struct Staged {
    pub draft: Draft,
    pub storage_version: Option<Version>,
    pub report: RestoreReport,
    /// The highest revision that any source knows of, chosen or not.
    pub highest_revision: i64,
    /// The new cluster's ID is one that the backup already knows.
    pub known_timeline: bool,
}

impl Staged {
    pub fn open(staging: &Staging, database: &Database, report: RestoreReport) -> Result<Self> {
        Ok(Self {
            draft: Draft::open(&staging.database_path())?,
            storage_version: database.storage_version()?,
            report,
            highest_revision: 0,
            known_timeline: false,
        })
    }
}

enum Source {
    Live(LiveMember),
    Stopped(StoppedMember),
    Backup(Box<Backup>),
}

impl Source {
    fn revision(&self) -> i64 {
        match self {
            Self::Live(member) => member.revision,
            Self::Stopped(member) => member.revision,
            Self::Backup(backup) => backup.revision(),
        }
    }

    async fn stage(&self, job: &RestoreJob, staging: &Arc<Staging>) -> Result<Staged> {
        match self {
            Self::Live(member) => member.stage(staging).await,
            Self::Stopped(member) => member.stage(staging).await,
            Self::Backup(backup) => backup.stage(job, staging).await,
        }
    }
}

/// A source that fails gives way to the next, and the report says so.
pub async fn stage(job: &RestoreJob, staging: &Arc<Staging>, new_cluster: u64) -> Result<Staged> {
    let mut found = Vec::new();
    let mut timeline = job.timeline;
    if let Some(access) = &job.from_members {
        let members = LiveMember::find_all(access, timeline).await?;
        timeline = timeline.or(members
            .iter()
            .flatten()
            .next()
            .map(|member| member.cluster_id));
        found.extend(members.into_iter().map(|member| member.map(Source::Live)));
    }
    found.extend(
        job.from_data_dirs
            .iter()
            .map(|dir| StoppedMember::open(dir).map(Source::Stopped)),
    );
    let (mut highest, mut known_timeline, mut lineage) = (0, timeline == Some(new_cluster), None);
    if let Some(location) = &job.location {
        let backup = Backup::find(job, location, timeline).await;
        if let Ok(backup) = &backup {
            highest = backup.highest_revision();
            known_timeline |= backup.has_timeline(new_cluster);
            lineage = backup.lineage();
        }
        found.push(backup.map(|backup| Source::Backup(backup.into())));
    }

    let (mut sources, mut failures) = (Vec::new(), Vec::new());
    for source in found {
        match source {
            Ok(source) => sources.push(source),
            Err(error) => failures.push(error),
        }
    }
    // At equal revisions a member stays ahead of the backup: it has the latest users and leases too.
    sources.sort_by_key(|source| Reverse(source.revision()));
    for source in &sources {
        match source.stage(job, staging).await {
            Ok(mut staged) => {
                staged.highest_revision = highest.max(sources[0].revision());
                staged.known_timeline = known_timeline;
                staged.report.restored_revision = staged.draft.revision();
                staged.report.lineage = staged.report.lineage.or(lineage);
                for failure in failures {
                    staged
                        .report
                        .warn(format!("passed over a source: {failure:#}"));
                }
                return Ok(staged);
            }
            Err(error) => failures.push(error),
        }
    }
    let causes: Vec<_> = failures
        .iter()
        .map(|failure| format!("{failure:#}"))
        .collect();
    Err(match &causes[..] {
        [only] => anyhow!("{only}"),
        all => anyhow!("no source can be restored: {}", all.join("; ")),
    })
}
