//! Chooses the newest of the sources that a job names, and brings its state into staging.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::backup::Backup;
use super::survivor::{LiveMember, ServedMember, StoppedMember, proves_no_data};
use crate::agent_api::{Location, RestoreJob, RestoreReport};
use crate::datadir::{Database, Draft, Staging, Version};
use crate::store::{Folder, History};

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
    Served(ServedMember),
    Backup(Box<Backup>),
}

impl Source {
    fn revision(&self) -> i64 {
        match self {
            Self::Live(member) => member.revision,
            Self::Stopped(member) => member.revision,
            Self::Served(member) => member.revision,
            Self::Backup(backup) => backup.revision(),
        }
    }

    async fn stage(&self, job: &RestoreJob, staging: &Arc<Staging>) -> Result<Staged> {
        match self {
            Self::Live(member) => member.stage(staging).await,
            Self::Stopped(member) => member.stage(staging).await,
            Self::Served(member) => member.stage(staging).await,
            Self::Backup(backup) => backup.stage(job, staging).await,
        }
    }
}

/// A source that could not be used.
struct Failure {
    error: anyhow::Error,
    /// The highest revision that it may hold.
    at_most: i64,
    is_backup: bool,
}

impl Failure {
    fn of_member(error: anyhow::Error, at_most: i64) -> Self {
        Self {
            at_most: if proves_no_data(&error) { 0 } else { at_most },
            error,
            is_backup: false,
        }
    }

    fn of_backup(error: anyhow::Error, at_most: i64) -> Self {
        Self {
            error,
            at_most,
            is_backup: true,
        }
    }
}

/// The highest revision that a folder may hold, where no way to its newest state was found.
async fn highest_in(location: &Location, timeline: Option<u64>) -> i64 {
    let read = async { History::read(&Folder::locate(location)?.0).await };
    match read.await {
        Ok(history) if timeline.is_some_and(|id| !history.has_timeline(id)) => 0,
        Ok(history) => history.highest_revision(),
        Err(_) => i64::MAX,
    }
}

/// A source that fails is skipped with a warning. If it may be newer than the next, that needs
/// `force`.
pub async fn stage(job: &RestoreJob, staging: &Arc<Staging>, new_cluster: u64) -> Result<Staged> {
    let (mut found, mut failures) = (Vec::new(), Vec::new());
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
    if let Some(link) = &job.from_survivor {
        found.push(ServedMember::find(link).await.map(Source::Served));
    }
    let mut sources = Vec::new();
    for member in found {
        match member {
            Ok(member) => sources.push(member),
            Err(error) => failures.push(Failure::of_member(error, i64::MAX)),
        }
    }
    let (mut highest, mut known_timeline, mut lineage) = (0, timeline == Some(new_cluster), None);
    if let Some(location) = &job.location {
        let backup = Backup::find(job, location, timeline).await;
        if let Ok(backup) = &backup {
            highest = backup.highest_revision();
            known_timeline |= backup.has_timeline(new_cluster);
            lineage = backup.lineage();
        }
        match backup {
            Ok(backup) => sources.push(Source::Backup(backup.into())),
            Err(error) if sources.is_empty() => failures.push(Failure::of_backup(error, i64::MAX)),
            Err(error) => {
                let at_most = highest_in(location, timeline).await;
                failures.push(Failure::of_backup(error, at_most));
            }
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
                report_failures(job, &mut staged.report, failures)?;
                return Ok(staged);
            }
            Err(error) => failures.push(match source {
                Source::Backup(_) => Failure::of_backup(error, source.revision()),
                _ => Failure::of_member(error, source.revision()),
            }),
        }
    }
    let causes: Vec<_> = failures
        .iter()
        .map(|failure| format!("{:#}", failure.error))
        .collect();
    Err(match &causes[..] {
        [only] => anyhow!("{only}"),
        all => anyhow!("no source can be restored: {}", all.join("; ")),
    })
}

fn report_failures(
    job: &RestoreJob,
    report: &mut RestoreReport,
    failures: Vec<Failure>,
) -> Result<()> {
    let restored = report.restored_revision;
    for Failure {
        error,
        at_most,
        is_backup,
    } in failures
    {
        if at_most > restored && !job.force {
            bail!(
                "{error:#}; that source may be newer than revision {restored} of {}: repair it, leave it out, or set RESTORE_FORCE (--force)",
                report.uri
            );
        }
        report.backup_may_be_newer |= is_backup && at_most > restored;
        report.warn(format!("skipped a source: {error:#}"));
    }
    Ok(())
}
