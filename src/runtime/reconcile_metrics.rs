//! Counts and times the controllers' reconciles, under the names that Go controllers' dashboards
//! expect.

use super::Next;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use std::{sync::LazyLock, time::Duration};

type Label = (&'static str, &'static str);

struct Metrics {
    counts: Family<[Label; 2], Counter>,
    errors: Family<[Label; 1], Counter>,
    seconds: Family<[Label; 1], Histogram, fn() -> Histogram>,
}

/// One for the process, so that every queue is measured without being told how.
static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    counts: Family::default(),
    errors: Family::default(),
    seconds: Family::new_with_constructor(|| {
        Histogram::new([0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0])
    }),
});

pub fn register(registry: &mut Registry) {
    registry.register(
        "controller_runtime_reconcile",
        "Reconciles, by controller and result",
        METRICS.counts.clone(),
    );
    registry.register(
        "controller_runtime_reconcile_errors",
        "Reconciles that failed",
        METRICS.errors.clone(),
    );
    registry.register(
        "controller_runtime_reconcile_time_seconds",
        "Duration of a reconcile",
        METRICS.seconds.clone(),
    );
}

/// `next` is `None` for a reconcile that failed.
pub fn record(controller: &'static str, took: Duration, next: Option<&Next>) {
    let controller = ("controller", controller);
    let result = match next {
        Some(Next::OnChange) => "success",
        Some(Next::After(_)) => "requeue_after",
        None => "error",
    };
    let Metrics {
        counts,
        errors,
        seconds,
    } = &*METRICS;
    counts
        .get_or_create(&[controller, ("result", result)])
        .inc();
    errors
        .get_or_create(&[controller])
        .inc_by(next.is_none().into());
    seconds
        .get_or_create(&[controller])
        .observe(took.as_secs_f64());
}
