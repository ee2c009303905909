//! The fleet as metrics, read from the caches at each scrape.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use kube::ResourceExt;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use super::Controller;
use crate::controllers::fleet::view;

/// A name and its help.
type Metric = (&'static str, &'static str);

const STATE: Metric = ("site_state", "1 for the state that the site is in");
const OMITTED: Metric = (
    "site_omitted_clusters",
    "Clusters that did not fit the report",
);
const HEALTH: Metric = ("cluster_health", "1 for the cluster's health and version");
const REPLICAS: Metric = ("cluster_replicas", "Voters that the spec asks for");
const READY: Metric = ("cluster_ready_members", "Healthy voters");
const SIZE: Metric = ("cluster_db_size_bytes", "The largest database file");
const BACKUP: Metric = (
    "cluster_backup_timestamp_seconds",
    "When the newest good snapshot was taken",
);

/// Empty until this manager leads and has listed everything.
#[derive(Clone, Default)]
pub struct Metrics(pub(super) Arc<OnceLock<Arc<Controller>>>);

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let Some(hub) = self.0.get() else {
            return Ok(());
        };
        let mut families: BTreeMap<Metric, Vec<_>> = BTreeMap::new();
        // Values need no escaping: the CRD's patterns admit no quote, backslash or line break.
        let mut add = |metric, labels: &[&[(&'static str, String)]], value: Option<i64>| {
            let series = value.map(|value| (labels.concat(), value));
            families.entry(metric).or_default().extend(series);
        };
        for site in hub.sites.all() {
            let lease = hub.rights.leases.get(&site.name_any());
            let state = view::state(&site, lease.as_deref(), Timestamp::now());
            let at = [("site", site.name_any())];
            add(STATE, &[&at, &[("state", format!("{state:?}"))]], Some(1));
            add(OMITTED, &[&at], site.status.as_ref().map(|s| s.omitted));
            for cluster in view::clusters(&site, state) {
                let backup = cluster.backup_time().map(|time| time.as_second());
                let own = [("namespace", cluster.namespace), ("cluster", cluster.name)];
                let health = format!("{:?}", cluster.health);
                let words = [("health", health), ("version", cluster.version)];
                add(HEALTH, &[&at, &own, &words], Some(1));
                add(REPLICAS, &[&at, &own], Some(cluster.replicas));
                add(READY, &[&at, &own], Some(cluster.ready));
                add(SIZE, &[&at, &own], cluster.size_bytes);
                add(BACKUP, &[&at, &own], backup);
            }
        }
        for ((name, help), series) in families {
            let name = format!("etcd_operator_fleet_{name}");
            let mut family = out.encode_descriptor(&name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                ConstGauge::new(value).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}
