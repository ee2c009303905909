//! Metrics of each cluster. They carry its `namespace` and `cluster`, and go when it does.

use super::{Key, cache::Cache};
use crate::api::EtcdCluster;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// A metric's description, to be kept in a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
    counts: bool,
}

#[derive(Clone, Debug)]
pub struct Sample {
    metric: Metric,
    labels: Vec<(&'static str, String)>,
    value: f64,
}

impl Metric {
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            counts: false,
        }
    }

    /// Its series are named `NAME_total`.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            counts: true,
        }
    }

    pub fn is(self, value: impl Into<f64>) -> Sample {
        Sample {
            metric: self,
            labels: Vec::new(),
            value: value.into(),
        }
    }
}

impl Sample {
    /// The value is written as it is, so it must hold no quote, backslash or line break.
    pub fn with(mut self, label: &'static str, value: impl Into<String>) -> Self {
        self.labels.reserve_exact(1);
        self.labels.push((label, value.into()));
        self
    }
}

type Groups = BTreeMap<&'static str, Vec<Sample>>;

#[derive(Clone)]
pub struct Gauges {
    samples: Arc<Mutex<BTreeMap<Key, Groups>>>,
    clusters: Cache<EtcdCluster>,
}

impl Gauges {
    pub(super) fn register(registry: &mut Registry, clusters: Cache<EtcdCluster>) -> Self {
        let gauges = Self {
            samples: Arc::default(),
            clusters,
        };
        registry.register_collector(Box::new(gauges.clone()));
        gauges
    }

    /// Replaces all that `group` last set for this cluster, so a series that is left out ends.
    pub fn set(&self, cluster: &Key, group: &'static str, mut samples: Vec<Sample>) {
        samples.shrink_to_fit();
        let mut all = self.lock();
        all.entry(cluster.clone())
            .or_default()
            .insert(group, samples);
    }

    pub fn has(&self, cluster: &Key, group: &str) -> bool {
        (self.lock().get(cluster)).is_some_and(|groups| groups.contains_key(group))
    }

    /// The highest value among this cluster's series of one metric.
    pub fn highest(&self, cluster: &Key, metric: Metric) -> Option<f64> {
        let all = self.lock();
        let samples = all.get(cluster)?.values().flatten();
        let values = samples.filter(|sample| sample.metric == metric);
        values.map(|sample| sample.value).reduce(f64::max)
    }

    pub fn forget(&self, cluster: &Key) {
        self.lock().remove(cluster);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Groups>> {
        self.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Gauges {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let mut all = self.lock();
        // Another controller may have set some after the cluster's own forgot it.
        all.retain(|key, _| self.clusters.get(key).is_some());
        let mut families: BTreeMap<Metric, Vec<_>> = BTreeMap::new();
        for (key, groups) in all.iter() {
            for sample in groups.values().flatten() {
                let family = families.entry(sample.metric).or_default();
                family.push((key, sample));
            }
        }
        for (metric, samples) in families {
            let kind = match metric.counts {
                true => MetricType::Counter,
                false => MetricType::Gauge,
            };
            let mut family = out.encode_descriptor(metric.name, metric.help, None, kind)?;
            for (key, sample) in samples {
                let mut labels = vec![("namespace", &*key.namespace), ("cluster", &*key.name)];
                labels.extend(sample.labels.iter().map(|(name, value)| (*name, &**value)));
                let series = family.encode_family(&labels)?;
                match metric.counts {
                    true => ConstCounter::new(sample.value).encode(series)?,
                    false => ConstGauge::new(sample.value).encode(series)?,
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}
