//! Measures how much history a cluster has.

use crate::{
    api::{EtcdCluster, names},
    controllers::cluster::model::{
        History, Log, Objects, View,
        history::{self, is_managed, near_quota},
    },
    etcd::member_metrics,
    runtime::{Context, Key, access},
};
use jiff::{SignedDuration, Timestamp};
use std::{net::SocketAddr, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(3);
/// A folder whose log is further behind another's holds up no compaction. A snapshot closes its gap.
const LEFT_BEHIND: SignedDuration = SignedDuration::from_mins(5);

pub async fn observe(context: &Context, objects: &Objects, view: &View<'_>) -> History {
    if !is_managed(view) {
        return History::default();
    }
    let cluster = &*objects.cluster;
    let log = match (cluster.spec.backup.as_ref()).and_then(|backup| backup.continuous.as_ref()) {
        Some(_) => Log::Until(archived_until(cluster)),
        None => Log::Off,
    };
    let expendable = context.revisions.with(&Key::of(cluster), |ages| {
        history::expendable(ages, view, log, Timestamp::now())
    });
    let oldest = async {
        near_quota(view)?;
        let ip = access::pod_ip(objects.pods.get(view.leader()?.name())?)?;
        let metrics =
            member_metrics::scrape(SocketAddr::new(ip, names::METRICS_PORT), TIMEOUT).await;
        let metrics = metrics.inspect_err(|error| tracing::warn!("cannot compact yet: {error}"));
        metrics.ok()?.compact_revision
    };
    History {
        oldest: oldest.await,
        expendable,
    }
}

fn archived_until(cluster: &EtcdCluster) -> Option<Timestamp> {
    let folders = cluster.status.as_ref()?.backups();
    let ends = Vec::from_iter(folders.filter_map(|it| Some(it.restorable_to.as_ref()?.0)));
    let furthest = *ends.iter().max()?;
    ends.into_iter()
        .filter(|end| furthest.duration_since(*end) <= LEFT_BEHIND)
        .min()
}
