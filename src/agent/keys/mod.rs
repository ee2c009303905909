//! `key-restore-agent`: writes some keys of a backup back into a running cluster.
//!
//! It keeps no state. A run that follows a killed one finds that one's writes in etcd's history.

mod order;
mod owners;
mod plan;
mod report;
mod write;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;

use self::plan::Plan;
use super::{Refused, access, say};
use crate::agent_api::{KeyMode, KeyRestoreJob, Report};
use crate::etcd::{self, Connection};
use crate::keys::{Backup, Live, Scope, Source, State, Values};
use crate::store::{Identities, is_unreachable};

/// What bbolt takes for a key beyond the key and the value, as a share and in bytes.
const OVERHEAD: (u64, u64) = (2, 100);

pub async fn run(job: KeyRestoreJob) -> Result<Report> {
    restore(&job).await.map_err(|error| {
        let in_etcd = error
            .chain()
            .find_map(|it| it.downcast_ref::<etcd::Error>());
        match is_unreachable(&error) || in_etcd.is_some_and(etcd::Error::is_transient) {
            true => error,
            false => Refused(format!("{error:#}")).into(),
        }
    })
}

async fn restore(job: &KeyRestoreJob) -> Result<Report> {
    let (live, scope) = (
        Live::new(access::cluster(&job.etcd)?.into()),
        Scope::of(&job.select),
    );
    // Before the download too, so that a stale request fails at once.
    present_revision(job, &live).await?;
    let source = Source {
        location: job.location.clone(),
        identities: Identities::load(job.identity_path.as_deref())?,
        timeline: job.timeline,
        rollback: job.rollback.clone(),
        waits_for_log: job.wait_for_log,
    };
    let backup = Backup::find(&source, &scope, job.target).await?;
    let wanted = backup.state(Values::Keep).await?;
    drop(backup);
    let now = present_revision(job, &live).await?;
    let mut plan = Plan::new(job, &scope, &wanted, &live, now).await?;
    if wanted.keys.is_empty() {
        let (uri, revision) = (&wanted.uri, wanted.revision);
        let none = format!("{uri} has none of these keys at revision {revision}");
        if job.mode == KeyMode::Missing || plan.steps.is_empty() && plan.done.is_empty() {
            bail!("{none}; check the moment, the spelling and the etcd prefix");
        }
        plan.warnings.push(none);
    }
    let touched = plan.steps.iter().chain(&plan.done);
    let touched = BTreeSet::from_iter(touched.map(|it| &*it.key));
    let unknown = scope
        .keys
        .iter()
        .filter(|it| !wanted.keys.contains_key(&it[..]) && !touched.contains(&it[..]));
    let unknown = Vec::from_iter(unknown.map(|it| Box::from(&it[..])));
    if !unknown.is_empty() {
        let some = report::some_of(&unknown, report::WARNING_BYTES / 2);
        plan.warnings.push(format!(
            "the backup lacks {some}; check the moment and the spelling"
        ));
    }
    let so_far = report::stopped(&plan);
    let objects = owners::check(job, &scope, &wanted, &live, &mut plan).await;
    let objects = objects.with_context(|| so_far.clone())?;
    let groups = order::groups(&scope, std::mem::take(&mut plan.steps), &objects);
    drop(objects);
    check_room(job, &live, &wanted, groups.iter().flatten())
        .await
        .context(so_far)?;
    match job.dry_run {
        true => plan.done.extend(groups.into_iter().flatten()),
        false => write::all(job.mode, &scope, groups, &wanted, &live, &mut plan).await?,
    }
    let report = report::of(&plan, &wanted);
    for warning in &report.warnings {
        tracing::warn!("{warning}");
    }
    let outcome = if job.dry_run {
        "dry run"
    } else {
        "keys restored"
    };
    say(format_args!(
        "{outcome}: {}, {} skipped, from revision {} of {:?}, as of revision {}",
        report.counts, report.skipped, report.restored_revision, report.uri, report.as_of_revision
    ));
    Ok(Report::KeyRestore(report))
}

/// Refuses an `asOfRevision` since which etcd cannot tell what was written.
async fn present_revision(job: &KeyRestoreJob, live: &Live) -> Result<i64> {
    let (_, now) = live.revision().await?;
    let as_of = job.as_of_revision.unwrap_or(now);
    ensure!(
        as_of <= now,
        "asOfRevision is {as_of}, and the cluster is only at revision {now}; a dry run reports the one to give"
    );
    match live.get(&[0], as_of).await {
        Err(etcd::Error::Compacted(_)) => bail!(
            "asOfRevision {as_of} has been compacted, so what others or an earlier attempt wrote since is not known; look again, and give a later one"
        ),
        read => Ok(read.map(|_| now)?),
    }
}

/// A full quota would stop the writes of every tenant.
async fn check_room(
    job: &KeyRestoreJob,
    live: &Live,
    wanted: &State,
    steps: impl Iterator<Item = &plan::Step>,
) -> Result<()> {
    let sizes =
        steps.map(|it| it.key.len() as u64 + wanted.keys.get(&*it.key).map_or(0, |it| it.size));
    let needed: u64 = sizes
        .map(|size| size + size / OVERHEAD.0 + OVERHEAD.1)
        .sum();
    if needed == 0 {
        return Ok(());
    }
    ensure!(
        job.dry_run || !live.call(async |it| it.has_freeze_alarm().await).await?,
        "the cluster is frozen for a move or a switchover, and takes no writes"
    );
    let ask = async |member: &Connection| tokio::try_join!(member.status(), member.quota());
    let mut answers = join_all(live.members.iter().map(ask)).await;
    // A member that is down has about the size of the others.
    if answers.iter().any(Result::is_ok) {
        answers.retain(Result::is_ok);
    }
    for answer in answers {
        let (status, quota) = answer.context("find the room in etcd's quota")?;
        if let Some(alarm) = status.alarms().next().filter(|_| !job.dry_run) {
            bail!(
                "etcd takes no writes while it has the alarm {:?}",
                alarm.kind
            );
        }
        let size = status.db_size.max(status.db_size_in_use + needed);
        ensure!(
            size <= quota - quota / 20,
            "the keys need up to {needed} bytes, which would bring the database to {size} of its quota of {quota}, \
             and a twentieth must stay free; raise the quota, or compact and defragment"
        );
    }
    Ok(())
}
