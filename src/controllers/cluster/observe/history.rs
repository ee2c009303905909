//! Measures how much history a cluster has.

use crate::{
    api::names,
    controllers::cluster::model::{
        History, Log, Objects, View,
        history::{self, is_managed, near_quota},
    },
    etcd::member_metrics,
    runtime::{Context, Key, access},
};
use jiff::Timestamp;
use std::{net::SocketAddr, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn observe(context: &Context, objects: &Objects, view: &View<'_>) -> History {
    if !is_managed(view) {
        return History::default();
    }
    let cluster = &*objects.cluster;
    let status = cluster.status.as_ref().and_then(|s| s.backup.as_ref());
    let log = match (cluster.spec.backup.as_ref()).and_then(|backup| backup.continuous.as_ref()) {
        Some(_) => Log::Until(status.and_then(|status| Some(status.restorable_to.as_ref()?.0))),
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
