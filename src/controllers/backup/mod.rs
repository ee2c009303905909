//! The controller of `spec.backup`: schedules, restore tests and the log agent, for the first folder
//! and for each mirror alike. Its key is the cluster's.

mod health;
mod history;
mod log;
mod log_deployment;
mod metrics;
mod plan;
mod restore_test;
#[cfg(test)]
mod tests;

use crate::{
    api::{Backup, BackupStatus, EtcdCluster, EtcdSnapshot, Reason, names},
    runtime::{
        Context, Key, Next,
        backups::{FolderReport, Report},
        conditions::Condition,
        gauges::Sample,
        object,
        schedule::Schedule,
    },
};
use anyhow::{Context as _, Result};
use futures::future::join_all;
use history::History;
use jiff::Timestamp;
use kube::{ResourceExt, api::ListParams, runtime::events::EventType};
use plan::Need;
use std::{sync::Arc, time::Duration};

/// The longest between two reconciles. They make no API call unless something is due.
const POLL: Duration = Duration::from_secs(5);
/// While clients wait for a switchover.
const POLL_IF_DEMOTING: Duration = Duration::from_millis(150);

pub async fn reconcile(context: Arc<Context>, key: Key) -> Result<Next> {
    let cluster = context.clusters.get(&key);
    let Some(cluster) = cluster.filter(|c| c.metadata.deletion_timestamp.is_none()) else {
        context.backups.forget(&key);
        return Ok(Next::OnChange);
    };
    let before = context.backups.get(&cluster);
    let mut folders = cluster.spec.backup_folders();
    folders.retain(|_| cluster.standby().is_none());
    let runs = (folders.iter()).map(|backup| run(&context, &cluster, backup, before.as_ref()));
    let mut report = Report {
        uid: cluster.uid(),
        generation: cluster.metadata.generation,
        folders: Vec::new(),
    };
    let mut tidied = log_deployment::remove_unwanted(&context, &cluster).await;
    let mut samples = Vec::new();
    for outcome in join_all(runs).await {
        report.folders.push(outcome.report);
        samples.extend(outcome.samples);
        tidied = tidied.and(outcome.tidied);
    }
    context.gauges.set(&key, metrics::GROUP, samples);
    if before.as_ref() != Some(&report) {
        context.backups.set(&key, report.clone());
        match before {
            Some(_) => context.wakers.clusters.wake(key),
            // A manager that has just started has a first report for every cluster.
            None => context.wakers.clusters.remind(key),
        }
        emit_events(&context, &cluster, before.unwrap_or_default(), report).await;
    }
    tidied?;
    Ok(match folders.is_empty() {
        true => Next::OnChange,
        false if awaits_log(&cluster) => Next::After(POLL_IF_DEMOTING),
        false => Next::After(POLL.mul_f64(0.8 + 0.2 * fastrand::f64())),
    })
}

fn awaits_log(cluster: &EtcdCluster) -> bool {
    let ready = cluster.condition("Ready");
    ready.is_some_and(|ready| ready.reason == Reason::Archiving)
}

struct Outcome {
    report: FolderReport,
    samples: Vec<Sample>,
    tidied: Result<()>,
}

/// One folder. Each part goes on whatever becomes of the others, and what stops one is reported.
async fn run(
    context: &Context,
    cluster: &EtcdCluster,
    backup: &Backup,
    before: Option<&Report>,
) -> Outcome {
    let (key, now, id) = (
        Key::of(cluster),
        Timestamp::now(),
        backup.destination.folder_id(),
    );
    let published = || cluster.status.iter().flat_map(|status| status.backups());
    // By folder, so that a mirror which becomes the first keeps what is known of it.
    let earlier = before.and_then(|it| it.folders.iter().find(|it| it.status.folder == id));
    let known = match before {
        Some(_) => earlier.map(|it| &it.status),
        None => published().find(|status| status.folder == id),
    };
    let mut status = history::carried_over(known.cloned(), backup, now);
    let report = |status, healthy, log_failing_since, archived| FolderReport {
        archived,
        mirror: backup.mirror.clone(),
        condition_type: backup.condition_type(),
        status,
        healthy,
        log_failing_since,
    };
    if is_duplicate(cluster, backup) {
        let cause = "its destination is that of spec.backup or of another mirror; give it a folder of its own";
        let (status, healthy) = (
            BackupStatus::default(),
            Condition::no(Reason::CannotStart, cause),
        );
        return Outcome {
            samples: metrics::samples(backup, &status, &healthy, None),
            report: report(status, healthy, None, None),
            tidied: Ok(()),
        };
    }
    let snapshots = context.snapshots.of(&key);
    let history = History::new(cluster, backup, &status, &snapshots);
    let last_snapshot = status.last_snapshot_time.clone();
    history.merge_into(&mut status);
    // Its retention may have cut the window short. If the log agent answers, it says by how much.
    if status.last_snapshot_time != last_snapshot {
        (status.restorable_from, status.restorable_to) = (None, None);
    }

    let log = log::sync(context, cluster, backup, &mut status).await;
    let since = earlier.and_then(|it| it.log_failing_since).unwrap_or(now);
    let log_failing_since = log.problem.is_some().then_some(since);
    let restore_test = restore_test::sync(context, cluster, backup, &mut status).await;

    let schedule = Schedule::parse(&backup.schedule, &backup.time_zone);
    let need = plan::need(
        &history,
        &status,
        schedule.as_ref().ok(),
        log.needs_snapshot,
        now,
    );
    let requested = match &need {
        Some(need) if plan::may_start(&history) => request(context, &history, need).await,
        _ => Ok(()),
    };
    let facts = health::Facts {
        history: &history,
        status: &status,
        need: need.as_ref(),
        invalid: (schedule.context("spec.backup").err()).map(|error| format!("{error:#}")),
        refused: requested
            .and(restore_test)
            .err()
            .map(|error| format!("{error:#}")),
        log: log.problem.map(|problem| (problem, since)),
        now,
    };
    let healthy = health::condition(&facts);
    let mut tidied = Ok(());
    // A result is deleted only once the cluster's status holds it.
    if published().any(|it| *it == status) && !cluster.spec.suspend {
        for snapshot in history.surplus() {
            tidied = tidied.and(object::delete(context, snapshot).await);
        }
    }
    Outcome {
        samples: metrics::samples(backup, &status, &healthy, log.lag),
        report: report(
            status,
            healthy,
            log_failing_since,
            log.archived.filter(|_| awaits_log(cluster)),
        ),
        tidied,
    }
}

/// Whether an earlier one of the cluster's folders is the same.
fn is_duplicate(cluster: &EtcdCluster, backup: &Backup) -> bool {
    (cluster.spec.backup_to(&backup.destination)).is_some_and(|it| it.mirror != backup.mirror)
}

/// Of a mirror's objects, so that they differ from the first folder's.
fn name_prefix(cluster: &EtcdCluster, backup: &Backup) -> String {
    match &backup.mirror {
        Some(mirror) => format!("{}-mirror-{mirror}", cluster.name_any()),
        None => cluster.name_any(),
    }
}

fn mirror_of(object: &impl ResourceExt) -> Option<&String> {
    object.labels().get(names::MIRROR_LABEL)
}

fn mirror_label(backup: &Backup) -> Option<(String, String)> {
    Some((names::MIRROR_LABEL.into(), backup.mirror.clone()?))
}

async fn request(context: &Context, history: &History<'_>, need: &Need) -> Result<()> {
    let key = Key::of(history.cluster);
    let snapshots = context.api::<EtcdSnapshot>(&key.namespace);
    // The cache may not show the last request yet, which may have had another cause and name.
    let selector = format!("{}={}", names::CLUSTER_LABEL, key.name);
    let live = snapshots
        .list_metadata(&ListParams::default().labels(&selector))
        .await?;
    let is_known = |name: String| {
        let (cache, key) = (&context.snapshots, Key::new(&key.namespace, &name));
        // One that cannot be parsed must not stop backups for good. The next queues behind its Job.
        cache.get(&key).is_some() || cache.is_unreadable(&key).is_some()
    };
    if !live.iter().map(ResourceExt::name_any).all(is_known) {
        return Ok(());
    }
    Ok(object::create(context, &plan::snapshot(history, need)).await??)
}

/// An Event for each change of a folder's reason.
async fn emit_events(context: &Context, cluster: &EtcdCluster, before: Report, now: Report) {
    for folder in now.folders {
        let published =
            (cluster.condition(&folder.condition_type)).map(|it| Reason::of(&it.reason));
        let old = before.folders.iter().find(|it| it.mirror == folder.mirror);
        let new = folder.healthy;
        if old.map(|it| it.healthy.reason).or(published) == Some(new.reason) {
            continue;
        }
        let kind = match new.holds || new.reason == Reason::AwaitingFirstSnapshot {
            true => EventType::Normal,
            false => EventType::Warning,
        };
        let whose = folder.mirror.map(|name| format!("mirror {name}: "));
        let message = whose.unwrap_or_default() + &new.message;
        context.event(cluster, kind, new.reason, message).await;
    }
}
