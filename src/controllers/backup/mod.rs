//! The controller of `spec.backup`: schedules, restore tests and the log agent. Its key is the
//! cluster's.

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
    api::{Backup, EtcdCluster, EtcdSnapshot, Reason},
    runtime::{
        Context, Key, Next,
        backups::{self, Report},
        object,
        schedule::Schedule,
    },
};
use anyhow::{Context as _, Result};
use history::History;
use jiff::Timestamp;
use kube::{ResourceExt, api::ListParams, runtime::events::EventType};
use plan::Need;
use std::{sync::Arc, time::Duration};

/// The longest between two reconciles. They make no API call unless something is due.
const POLL: Duration = Duration::from_secs(5);

pub async fn reconcile(context: Arc<Context>, key: Key) -> Result<Next> {
    let cluster = context.clusters.get(&key);
    let Some(cluster) = cluster.filter(|c| c.metadata.deletion_timestamp.is_none()) else {
        context.backups.forget(&key);
        return Ok(Next::OnChange);
    };
    let before = context.backups.get(&cluster);
    let mut report = before.clone().unwrap_or_else(|| Report {
        uid: cluster.uid(),
        status: cluster.status.as_ref().and_then(|s| s.backup.clone()),
        ..Report::default()
    });
    report.generation = cluster.metadata.generation;

    let tidied = match &cluster.spec.backup {
        Some(backup) => run(&context, &cluster, backup, &mut report).await,
        None => {
            (report.status, report.healthy) = (None, None);
            context.gauges.set(&key, metrics::GROUP, Vec::new());
            log_deployment::remove(&context, &cluster).await
        }
    };
    if before.as_ref() != Some(&report) {
        context.backups.set(&key, report.clone());
        match before {
            Some(_) => context.wakers.clusters.wake(key),
            // A manager that has just started has a first report for every cluster.
            None => context.wakers.clusters.remind(key),
        }
        emit_events(&context, &cluster, before, report).await;
    }
    tidied?;
    Ok(match cluster.spec.backup.is_none() {
        true => Next::OnChange,
        false => Next::After(POLL.mul_f64(0.8 + 0.2 * fastrand::f64())),
    })
}

/// Each part goes on whatever becomes of the others, and what stops one is reported.
async fn run(
    context: &Context,
    cluster: &EtcdCluster,
    backup: &Backup,
    report: &mut Report,
) -> Result<()> {
    let (key, now) = (Key::of(cluster), Timestamp::now());
    let mut status = history::carried_over(report.status.take(), backup, now);
    let snapshots = context.snapshots.of(&key);
    let history = History::new(cluster, backup, &status, &snapshots);
    let last_snapshot = status.last_snapshot_time.clone();
    history.merge_into(&mut status);
    // Its retention may have cut the window short. If the log agent answers, it says by how much.
    if status.last_snapshot_time != last_snapshot {
        (status.restorable_from, status.restorable_to) = (None, None);
    }

    let log = log::sync(context, cluster, backup, &mut status).await;
    let since = report.log_failing_since.unwrap_or(now);
    report.log_failing_since = log.problem.is_some().then_some(since);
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
    let samples = metrics::samples(&status, &healthy, log.lag);
    context.gauges.set(&key, metrics::GROUP, samples);

    let published = cluster.status.as_ref().and_then(|s| s.backup.as_ref()) == Some(&status);
    (report.status, report.healthy) = (Some(status), Some(healthy));
    // A result is deleted only once the cluster's status holds it.
    if published && !cluster.spec.suspend {
        for snapshot in history.surplus() {
            object::delete(context, snapshot).await?;
        }
    }
    Ok(())
}

async fn request(context: &Context, history: &History<'_>, need: &Need) -> Result<()> {
    let key = Key::of(history.cluster);
    let snapshots = context.api::<EtcdSnapshot>(&key.namespace);
    // The cache may not show the last request yet, which may have had another cause and name.
    let selector = format!("{}={}", crate::api::names::CLUSTER_LABEL, key.name);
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

/// An Event for each change of BackupHealthy's reason.
async fn emit_events(
    context: &Context,
    cluster: &EtcdCluster,
    before: Option<Report>,
    now: Report,
) {
    let published = (cluster.condition(backups::HEALTHY)).map(|it| Reason::of(&it.reason));
    let old = before.and_then(|it| Some(it.healthy?.reason)).or(published);
    if let Some(new) = now.healthy.filter(|new| Some(new.reason) != old) {
        let kind = match new.holds || new.reason == Reason::AwaitingFirstSnapshot {
            true => EventType::Normal,
            false => EventType::Warning,
        };
        context.event(cluster, kind, new.reason, new.message).await;
    }
}
