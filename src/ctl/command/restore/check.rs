//! What the backup folders say of a restore, before anyone is asked to confirm it.

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;

use super::{super::store, dated};
use crate::{
    agent_api::Target,
    api::{BackupStatus, EtcdRestoreSpec, parse_cluster_id},
    ctl::{client::Cluster, term},
    runtime::agent_pod,
    store::History,
};

/// The first folder and its mirrors.
async fn histories(cluster: &Cluster) -> Result<Vec<Result<History>>> {
    let folders = cluster.object()?.spec.backup_folders();
    Ok(join_all(
        folders
            .iter()
            .map(|it| store::history(cluster, &it.destination)),
    )
    .await)
}

/// Refuses what is sure to fail or to change nothing. `present` is the cluster's revision.
pub async fn target(
    cluster: &Cluster,
    spec: &EtcdRestoreSpec,
    present: Option<i64>,
    force: bool,
) -> Result<()> {
    let (object, name) = (cluster.object()?, &cluster.name);
    let (target, timeline) = (agent_pod::target(spec.target), spec.timeline.as_deref());
    let has_log = (object.spec.backup.iter()).any(|it| it.continuous.is_some());
    let is_live = timeline.is_none() && present.is_some() && has_log && object.is("BackupHealthy");
    if target == Target::Newest && timeline.is_none() {
        ensure!(
            !is_live || !object.is("Ready") || object.is("Degraded"),
            "{name} has continuous backup, so its newest backup is its present state, and restoring that would only cut its clients off; name an earlier one with --time or --revision"
        );
        return Ok(());
    }
    let timeline = match timeline.map(|text| (text, parse_cluster_id(text))) {
        Some((text, None)) => {
            bail!("{text:?} is no cluster ID; `kubectl etcd backups` lists them as TIMELINE")
        }
        parsed => parsed.and_then(|it| it.1),
    };
    if let (Target::Revision(revision), Some(present), None) = (target, present, timeline) {
        ensure!(
            revision <= present,
            "{name} is only at revision {present}; give that or an earlier one"
        );
    }
    let mut refusal = None;
    for history in histories(cluster).await? {
        let history = match history {
            Ok(history) => history,
            Err(error) => {
                term::warn(&format!(
                    "a backup folder cannot be read from here ({error:#}), so only the restore will show whether it holds that"
                ));
                return Ok(());
            }
        };
        match history.check_holds(target, timeline) {
            Err(error) if !((is_live || force) && is_past_the_end(&history, target)) => {
                refusal = refusal.or(Some(error))
            }
            _ => return Ok(()),
        }
    }
    refusal.map_or(Ok(()), Err)
}

/// The log may yet get there, and a forced restore may stop short.
fn is_past_the_end(history: &History, target: Target) -> bool {
    let windows = history.timelines().iter().flat_map(|it| it.windows());
    match target {
        Target::Revision(revision) => revision > history.highest_revision(),
        Target::Time(time) => windows
            .map(|it| it.to.time)
            .max()
            .is_some_and(|end| time > end),
        Target::Newest => false,
    }
}

/// From the folders where they can be read, since the status may have been lost or never written.
pub async fn newest_backup(cluster: &Cluster, status: Option<&BackupStatus>) -> Result<String> {
    let histories = histories(cluster).await?;
    let timelines = histories.iter().flatten().flat_map(History::timelines);
    let ends = timelines.flat_map(|it| it.windows()).map(|it| it.to.time);
    let newest: Option<Timestamp> = ends.chain(status.and_then(BackupStatus::newest)).max();
    Ok(match newest {
        Some(time) => dated(time),
        None if histories.iter().all(Result::is_ok) => "none".into(),
        None => "unknown, since the folder cannot be read from here".into(),
    })
}
