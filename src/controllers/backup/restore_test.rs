//! Restore tests: a Job restores the folder's newest state to scratch space, and checks it.

use super::{mirror_label, mirror_of, name_prefix};
use crate::{
    agent_api::{Report, RestoreJob},
    api::{Backup, BackupFailure, BackupStatus, EtcdCluster, Reason, names, parse_cluster_id},
    runtime::{
        Context, Key,
        agent_pod::{self, Attachments, Platform, StoreUse},
        conditions,
        job::{self, Progress},
        object,
        schedule::Schedule,
    },
};
use anyhow::{Context as _, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{EmptyDirVolumeSource, Volume},
};
use kube::{ResourceExt, runtime::events::EventType};

/// On the Job: the folder that it tests.
const FOLDER_ANNOTATION: &str = "etcd-operator.cozystack.io/trial-of";
const RETRY: SignedDuration = SignedDuration::from_hours(1);
const SCRATCH: &str = "restore-test";

pub async fn sync(
    context: &Context,
    cluster: &EtcdCluster,
    backup: &Backup,
    status: &mut BackupStatus,
) -> Result<()> {
    let key = Key::of(cluster);
    // A mirror's identity may be kept away from the cluster.
    let can_open = backup.encryption.is_none() || backup.identity().is_some();
    let Some(pattern) = backup.verify_schedule.as_ref().filter(|_| can_open) else {
        status.verify_failure = None;
        return Ok(());
    };
    let schedule = Schedule::parse(pattern, &backup.time_zone).context("verifySchedule")?;
    let mut jobs = context.jobs.of(&key);
    jobs.retain(|job| {
        job.annotations().contains_key(FOLDER_ANNOTATION)
            && mirror_of(&**job) == backup.mirror.as_ref()
            && object::belongs_to(&**job, cluster)
    });
    jobs.sort_by_key(|job| job.creation_timestamp());
    let newest = jobs.pop();
    let current = newest.as_ref().filter(|job| {
        job.annotations().get(FOLDER_ANNOTATION) == Some(&status.folder)
            && job.metadata.deletion_timestamp.is_none()
    });
    if let Some(job) =
        current.filter(|job| job.creation_timestamp().map(|t| t.0) > last_attempt(status))
    {
        return follow(context, cluster, job, status).await;
    }
    if cluster.spec.suspend {
        return Ok(());
    }
    // The newest Job stays, for its log.
    for old in jobs {
        object::delete(context, &*old).await?;
    }
    let uid = cluster.uid().unwrap_or_default();
    if due(status, &schedule, &uid, current.is_some()).is_none_or(|due| due > Timestamp::now()) {
        return Ok(());
    }
    let image = context.settings.operator_image.as_deref();
    let image = image.context("a restore test needs the manager's --operator-image")?;
    let platform = Platform::of(image, &context.settings, cluster);
    Ok(job::create(context, render(cluster, backup, status, platform)).await??)
}

/// When the last test with a result began.
fn last_attempt(status: &BackupStatus) -> Option<Timestamp> {
    let failed = status.verify_failure.as_ref().map(|failure| &failure.time);
    Some(status.last_verified_time.as_ref().max(failed)?.0)
}

/// A failed test is repeated within the hour, or at once when a person deletes its Job.
pub(super) fn due(
    status: &BackupStatus,
    schedule: &Schedule,
    seed: &str,
    has_job: bool,
) -> Option<Timestamp> {
    status.last_snapshot_time.as_ref()?;
    let slot = schedule.next_after(last_attempt(status).or(status.since.as_ref().map(|t| t.0))?)?;
    let slot = slot + schedule.jitter(slot, seed);
    Some(match &status.verify_failure {
        Some(failure) if has_job => slot.min(failure.time.0 + RETRY),
        Some(failure) => failure.time.0 + SignedDuration::from_secs(2),
        None => slot,
    })
}

async fn follow(
    context: &Context,
    cluster: &EtcdCluster,
    job: &Job,
    status: &mut BackupStatus,
) -> Result<()> {
    /// The Job's own deadline would delete the Pod, and with it the cause.
    const START_LIMIT: SignedDuration = SignedDuration::from_mins(10);
    let now = Timestamp::now();
    let time = job.creation_timestamp().unwrap_or(conditions::time(now));
    let cause = match job::observe(context, job).await? {
        Progress::Succeeded(report) => {
            (status.last_verified_time, status.verify_failure) = (Some(time), None);
            if let Some(Report::RestoreTest(report)) = report {
                let message = format!(
                    "{} restores to revision {} with {} keys",
                    report.uri, report.revision, report.keys
                );
                (context.event(cluster, EventType::Normal, Reason::BackupVerified, message)).await;
            }
            return Ok(());
        }
        Progress::Failed { cause, summary } => cause.unwrap_or(summary),
        Progress::Blocked(_) if job::is_outdated(job, cluster) && !cluster.spec.suspend => {
            return object::delete(context, job).await;
        }
        Progress::Blocked(cause) if now.duration_since(time.0) > START_LIMIT => cause,
        _ => return Ok(()),
    };
    let message = format!(
        "the restore test failed: {cause}; delete the Job {} to try again now",
        job.name_any()
    );
    let message = conditions::clipped(message, 2048);
    status.verify_failure = Some(BackupFailure { time, message });
    Ok(())
}

fn render(
    cluster: &EtcdCluster,
    backup: &Backup,
    status: &BackupStatus,
    platform: Platform,
) -> Job {
    let mut attached = Attachments::default();
    attached.volumes.push(Volume {
        name: SCRATCH.into(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    });
    attached
        .mounts
        .push(agent_pod::mount(SCRATCH, names::DATA_DIR));
    let work = RestoreJob {
        restore_test: true,
        timeline: (status.last_snapshot_cluster_id.as_deref()).and_then(parse_cluster_id),
        data_dir: names::DATA_DIR.into(),
        identity_path: attached.identity(backup.identity()),
        ..RestoreJob::new(attached.store(&backup.destination.as_folder(), StoreUse::Read))
    };
    let (uid, last_attempt) = (cluster.uid(), last_attempt(status));
    let state = format!("{uid:?} {} {last_attempt:?}", status.folder);
    let suffix = format!("trial-{}", job::fingerprint(&state));
    let name = job::name(&name_prefix(cluster, backup), &suffix);
    let mut job = agent_pod::job(&name, cluster, cluster, &work, attached, platform);
    (job.annotations_mut()).insert(FOLDER_ANNOTATION.into(), status.folder.clone());
    job.labels_mut().extend(mirror_label(backup));
    if let Some(spec) = &mut job.spec {
        // The agent retries the store itself, and a damaged backup stays damaged.
        spec.backoff_limit = Some(1);
    }
    job
}
