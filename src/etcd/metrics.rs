//! Counts and times the calls made to etcd.

use std::time::Duration;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::Error;

type Label = (&'static str, &'static str);

/// Labelled by call and result only, so that the series do not grow with the number of members.
#[derive(Clone, Debug)]
pub struct CallMetrics {
    calls: Family<[Label; 2], Counter>,
    seconds: Family<[Label; 1], Histogram, fn() -> Histogram>,
}

impl Default for CallMetrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new([0.002, 0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 300.0])
            }),
        }
    }
}

impl CallMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "etcd_operator_etcd_calls",
            "Calls to etcd members, by result",
            metrics.calls.clone(),
        );
        registry.register(
            "etcd_operator_etcd_call_duration_seconds",
            "Duration of calls to etcd members, with dialling and login",
            metrics.seconds.clone(),
        );
        metrics
    }

    pub(super) fn record(&self, call: &'static str, took: Duration, error: Option<&Error>) {
        let call = ("call", call);
        let result = ("result", error.map_or("ok", Error::kind));
        self.calls.get_or_create(&[call, result]).inc();
        self.seconds
            .get_or_create(&[call])
            .observe(took.as_secs_f64());
    }
}
