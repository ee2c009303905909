//! Chooses the newest of the sources that a job names, and brings its state into staging.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};

use super::backup::Backup;
use super::folders::{self, Candidate};
use super::survivor::{LiveMember, ServedMember, StoppedMember, proves_no_data};
use crate::agent_api::{RestoreJob, RestoreReport, Target};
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

enum Source<'a> {
    Live(LiveMember),
    Stopped(StoppedMember),
    Served(ServedMember),
    /// With the name of its mirror.
    Backup(&'a Backup<'a>, Option<&'a str>),
}

impl Source<'_> {
    fn revision(&self) -> i64 {
        match self {
            Self::Live(member) => member.revision,
            Self::Stopped(member) => member.revision,
            Self::Served(member) => member.revision,
            Self::Backup(backup, _) => backup.revision(),
        }
    }

    async fn stage(&self, staging: &Arc<Staging>) -> Result<Staged> {
        match self {
            Self::Live(member) => member.stage(staging).await,
            Self::Stopped(member) => member.stage(staging).await,
            Self::Served(member) => member.stage(staging).await,
            Self::Backup(backup, mirror) => {
                let mut staged = backup.stage(staging).await?;
                if let Some(name) = mirror {
                    staged.report.mirror = Some((*name).into());
                    (staged.report.warnings).insert(0, format!("restored from the mirror {name}"));
                }
                Ok(staged)
            }
        }
    }
}

/// A source that could not be used.
struct Failure {
    cause: String,
    /// The highest revision that it may hold.
    at_most: i64,
    is_backup: bool,
}

impl Failure {
    fn of_member(error: &anyhow::Error, at_most: i64) -> Self {
        Self {
            cause: format!("{error:#}"),
            at_most: if proves_no_data(error) { 0 } else { at_most },
            is_backup: false,
        }
    }

    fn of_backup(error: &anyhow::Error, mirror: Option<&str>, at_most: i64) -> Self {
        let whose = mirror.map(|name| format!("the mirror {name}: "));
        Self {
            cause: format!("{}{error:#}", whose.unwrap_or_default()),
            at_most,
            is_backup: true,
        }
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
            Err(error) => failures.push(Failure::of_member(&error, i64::MAX)),
        }
    }
    let folders = folders::find(job, timeline, job.target).await;
    let one_is_found = folders.iter().any(|folder| folder.found.is_ok());
    let is_newest = job.target == Target::Newest;
    for folder in &folders {
        let Err(error) = &folder.found else { continue };
        // Every folder that reaches a revision or a time has the same state there.
        let at_most = match is_newest && (one_is_found || !sources.is_empty()) {
            true => folder.at_most(one_is_found).await,
            false => 0,
        };
        failures.push(Failure::of_backup(error, folder.mirror.as_deref(), at_most));
    }
    sources.extend(backups(&folders));
    if is_newest {
        // At equal revisions a member stays ahead of the backup: it has the latest users and leases too.
        sources.sort_by_key(|source| Reverse(source.revision()));
    }
    let mut staged = first_that_works(job, &sources, staging, &mut failures).await;
    let mut newest = Vec::new();
    if staged.is_none() && !is_newest && !job.mirrors.is_empty() {
        newest = folders::find(job, timeline, Target::Newest).await;
        let short = short_of_the_target(job, &folders[0], &newest);
        staged = first_that_works(job, &short, staging, &mut failures).await;
        if let Some(staged) = &mut staged {
            let (uri, revision) = (&staged.report.uri, staged.draft.revision());
            let short = format!(
                "no folder reaches the target, and the mirror with {uri} ends before it, at revision {revision}"
            );
            ensure!(
                job.force,
                "{short}; set RESTORE_FORCE (--force) to restore that: {}",
                failures[0].cause
            );
            staged.report.backup_may_be_newer = true;
            staged.report.warn(short);
        }
    }
    let Some(mut staged) = staged else {
        let causes = Vec::from_iter(failures.iter().map(|failure| failure.cause.as_str()));
        return Err(match causes[..] {
            [only] => anyhow!("{only}"),
            _ => anyhow!("no source can be restored: {}", causes.join("; ")),
        });
    };
    let all =
        Vec::from_iter((folders.iter().chain(&newest)).filter_map(|it| it.found.as_ref().ok()));
    let highest = all.iter().map(|backup| backup.highest_revision());
    staged.highest_revision =
        (highest.chain(sources.iter().map(Source::revision))).fold(0, i64::max);
    staged.known_timeline =
        timeline == Some(new_cluster) || all.iter().any(|it| it.has_timeline(new_cluster));
    staged.report.restored_revision = staged.draft.revision();
    let lineage = all.iter().find_map(|backup| backup.lineage().cloned());
    staged.report.lineage = staged.report.lineage.or(lineage);
    report_failures(job, &mut staged.report, failures)?;
    Ok(staged)
}

fn backups<'a>(folders: &'a [Candidate]) -> impl Iterator<Item = Source<'a>> {
    (folders.iter()).filter_map(|it| {
        Some(Source::Backup(
            it.found.as_ref().ok()?,
            it.mirror.as_deref(),
        ))
    })
}

async fn first_that_works(
    job: &RestoreJob,
    sources: &[Source<'_>],
    staging: &Arc<Staging>,
    failures: &mut Vec<Failure>,
) -> Option<Staged> {
    for source in sources {
        let at_most = match job.target {
            Target::Newest => source.revision(),
            _ => 0,
        };
        failures.push(match (source.stage(staging).await, source) {
            (Ok(staged), _) => return Some(staged),
            (Err(error), Source::Backup(_, mirror)) => Failure::of_backup(&error, *mirror, at_most),
            (Err(error), _) => Failure::of_member(&error, at_most),
        });
    }
    None
}

/// The newest states of the mirrors that end before the target, the furthest first. There are none
/// if the first folder is whole, since the target is then simply wrong.
fn short_of_the_target<'a>(
    job: &RestoreJob,
    first: &Candidate<'_>,
    newest: &'a [Candidate<'_>],
) -> Vec<Source<'a>> {
    let is_whole = first.found.is_err() && newest[0].found.is_ok();
    let mut short = Vec::from_iter(backups(&newest[1..]).filter(|source| {
        !is_whole && matches!(source, Source::Backup(it, _) if it.ends_before(job.target))
    }));
    short.sort_by_key(|source| Reverse(source.revision()));
    short
}

fn report_failures(
    job: &RestoreJob,
    report: &mut RestoreReport,
    failures: Vec<Failure>,
) -> Result<()> {
    let restored = report.restored_revision;
    for Failure {
        cause,
        at_most,
        is_backup,
    } in failures
    {
        if at_most > restored && !job.force {
            bail!(
                "{cause}; that source may be newer than revision {restored} of {}: repair it, leave it out, or set RESTORE_FORCE (--force)",
                report.uri
            );
        }
        report.backup_may_be_newer |= is_backup && at_most > restored;
        report.warn(format!("skipped a source: {cause}"));
    }
    Ok(())
}
