//! `restore-agent`: builds a member's data directory from a backup or a survivor.

mod backup;
mod etcdutl;
mod folders;
mod source;
mod survivor;
pub mod transfer;

pub use etcdutl::install_tools;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use self::etcdutl::Etcdutl;
use self::source::Staged;
use super::say;
use crate::agent_api::{
    Report, RestoreJob, RestoreReport, RestoreTestReport, Target, default_bump,
};
use crate::datadir::{Database, Draft, Membership, Staging, Version};
use crate::etcd::DEFAULT_QUOTA;

// The defaults of etcd and etcdutl.
const DEFAULT_NAME: &str = "default";
const DEFAULT_PEER_URL: &str = "http://localhost:2380";
const DEFAULT_TOKEN: &str = "etcd-cluster";

pub async fn run(job: RestoreJob) -> Result<Report> {
    if job.restore_test {
        return restore_test(&job).await;
    }
    if Staging::is_initialized(&job.data_dir)? {
        return Ok(skipped(&job));
    }
    let membership = membership(&job)?;
    let etcd_version = job
        .etcd_version
        .as_deref()
        .map(str::parse::<Version>)
        .transpose()?;
    // Looked for before the download, where it is already known to be needed.
    let asked = job.etcdutl_path.is_some() || etcd_version > Some(Version::NEWEST_NATIVE);
    let etcdutl = asked
        .then(|| Etcdutl::find(job.etcdutl_path.as_deref()))
        .transpose()?;
    let Some(staging) = Staging::begin(&job.data_dir)?.map(Arc::new) else {
        return Ok(skipped(&job));
    };

    let Staged {
        draft,
        storage_version,
        mut report,
        highest_revision,
        known_timeline,
    } = source::stage(&job, &staging, membership.cluster_id()).await?;
    let uri = &report.uri;
    if let Some((needed, actual)) = storage_version.zip(etcd_version) {
        ensure!(
            needed <= actual,
            "{uri} needs etcd {needed} or later, and this member runs {actual}"
        );
    }
    let etcdutl = match (etcdutl, storage_version) {
        (None, Some(version)) if version > Version::NEWEST_NATIVE => Some(
            Etcdutl::find(None).with_context(|| format!("{uri} has storage version {version}"))?,
        ),
        (etcdutl, _) => etcdutl,
    };
    // Each member's replay may compact at other moments, and all must end up alike.
    let must_match = membership.members().len() > 1 && report.replayed > 0;
    let mut draft = fit(&job, draft, report.replayed, must_match)?;
    let raised = job.start_revision(draft.revision(), highest_revision, Timestamp::now());
    draft.raise_revision(raised)?;
    ensure!(
        !known_timeline || raised >= highest_revision,
        "the new cluster has the ID of one in its sources, which reach revision {highest_revision}, and would start at {raised}, \
         so revisions could exist twice; set a new ETCD_INITIAL_CLUSTER_TOKEN, or bump the revision"
    );
    report.revision = raised;
    report.db_size = draft.size();
    report.cluster_id = Some(format!("{:x}", membership.cluster_id()));

    let saved_report = Report::Restore(report.clone()).to_message();
    // The blocking work owns a share of the staging folder, so a signal cannot clear it midway.
    match etcdutl {
        None => spawn_blocking(move || staging.commit(draft, &membership, &saved_report)).await??,
        Some(etcdutl) => {
            draft.commit()?;
            etcdutl.restore(&staging, &membership).await?;
            spawn_blocking(move || staging.commit_external(&saved_report)).await??;
        }
    }
    for warning in &report.warnings {
        tracing::warn!("{warning}");
    }
    say(format_args!(
        "restore: completed into {} from {:?} at revision {}; etcd starts at revision {raised} as cluster {}",
        job.data_dir.join("member").display(),
        report.uri,
        report.restored_revision,
        report.cluster_id.as_deref().unwrap_or_default(),
    ));
    Ok(Report::Restore(report))
}

/// Repeats the report of the run that made the directory, which may have died before giving it.
fn skipped(job: &RestoreJob) -> Report {
    say(format_args!(
        "restore: {} already initialized, skipping",
        job.data_dir.join("member").display()
    ));
    let earlier = match Staging::saved_report(&job.data_dir)
        .map(|saved_report| Report::from_message(&saved_report))
    {
        Some(Ok(Report::Restore(earlier))) => earlier,
        _ => RestoreReport::default(),
    };
    Report::Restore(RestoreReport {
        skipped: true,
        ..earlier
    })
}

fn membership(job: &RestoreJob) -> Result<Membership> {
    let peer_urls = match job.initial_cluster {
        None if job.peer_urls.is_empty() => DEFAULT_PEER_URL.into(),
        _ => job.peer_urls.join(","),
    };
    let membership = Membership::new(
        job.member_name.as_deref().unwrap_or(DEFAULT_NAME),
        job.initial_cluster.as_deref().unwrap_or_default(),
        job.initial_cluster_token
            .as_deref()
            .unwrap_or(DEFAULT_TOKEN),
        &peer_urls,
    )?;
    // Members that start from different data agree on their raft log, and so never find out.
    let names_object = job
        .location
        .as_ref()
        .is_some_and(|location| !location.names_folder());
    let repeatable = (names_object || matches!(job.target, Target::Revision(_)))
        && !job.has_survivors()
        && job.mirrors.is_empty()
        && job.revision_floor.is_none();
    ensure!(
        repeatable || membership.members().len() == 1,
        "each member of the initial cluster must restore the very same state, and this source can change between their runs; \
         name one object or a revision, without a revision floor or mirrors, or restore one member and add the others"
    );
    ensure!(
        job.bump_revision.is_some() || membership.members().len() == 1,
        "each member of the initial cluster must start at the same revision, and the default bump follows the clock; \
         give all of them one RESTORE_BUMP_REVISION, such as --bump-revision={}, or restore one member and add the others",
        default_bump(Timestamp::now())
    );
    Ok(membership)
}

fn quota(job: &RestoreJob) -> Option<u64> {
    job.quota_bytes.filter(|&quota| quota > 0)
}

/// Finishes the compacting that a replay began, or drops a history that leaves no room for writes.
fn fit(job: &RestoreJob, mut draft: Draft, replayed: i64, always: bool) -> Result<Draft> {
    let assumed = quota(job).or((replayed > 0).then_some(DEFAULT_QUOTA));
    let nearly_full = assumed.is_some_and(|quota| draft.size() > quota - quota / 10);
    if always || nearly_full || draft.was_compacted() {
        // On the replay's thread, since another would keep a heap of its own.
        draft.compact()?;
        tracing::info!("compacted the history before revision {}", draft.revision());
    }
    // etcd would start, raise its NOSPACE alarm and refuse every write.
    let (size, quota) = (draft.size(), quota(job).unwrap_or(u64::MAX));
    ensure!(
        size <= quota,
        "the database has {size} bytes without its history, and etcd's quota is {quota}; raise the quota"
    );
    Ok(draft)
}

/// Restores into scratch space, reads every page and every key, and keeps nothing.
async fn restore_test(job: &RestoreJob) -> Result<Report> {
    let scratch = job.data_dir.join(".trial");
    let staging =
        Staging::begin(&scratch)?.with_context(|| format!("{} is in use", scratch.display()))?;
    let staging = Arc::new(staging);
    let checked = async move {
        let Staged { draft, report, .. } = source::stage(job, &staging, 0).await?;
        // A restore can work around a damaged snapshot, but a restore test must report it.
        if let Some(warning) = report.warnings.first().filter(|_| !job.skip_hash_check) {
            anyhow::bail!("{warning}");
        }
        let draft = fit(job, draft, report.replayed, false)?;
        let inspect = move || {
            draft.commit()?;
            let database = Database::open(&staging.database_path())?;
            database.verify().and_then(|()| database.summary())
        };
        let summary = spawn_blocking(inspect)
            .await?
            .with_context(|| format!("check {}", report.uri))?;
        anyhow::Ok((report.uri, summary))
    };
    let checked = checked.await;
    let _ = std::fs::remove_dir(&scratch);
    let (uri, summary) = checked?;
    say(format_args!(
        "restore: {uri:?} restores to revision {} with {} keys",
        summary.revision, summary.keys
    ));
    Ok(Report::RestoreTest(RestoreTestReport {
        uri,
        revision: summary.revision,
        db_size: summary.size,
        keys: summary.keys,
    }))
}
