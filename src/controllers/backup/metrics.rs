//! The backup metrics of one cluster.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    api::BackupStatus,
    runtime::{
        conditions::Condition,
        gauges::{Metric, Sample},
    },
};

pub const GROUP: &str = "backup";

/// What has not happened yet has no series, so that no age counts from 1970.
pub fn samples(
    status: &BackupStatus,
    healthy: &Condition,
    lag: Option<SignedDuration>,
) -> Vec<Sample> {
    let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.0.as_second() as f64);
    let all = [
        (
            "etcd_operator_backup_last_success_timestamp_seconds",
            "When the newest good snapshot was taken",
            seconds(&status.last_snapshot_time),
        ),
        (
            "etcd_operator_backup_size_bytes",
            "The stored size of the newest good snapshot",
            status.last_snapshot_size_bytes.map(|bytes| bytes as f64),
        ),
        (
            "etcd_operator_backup_failures",
            "Snapshots that have failed since the last good one",
            Some(status.failures.into()),
        ),
        (
            "etcd_operator_backup_healthy",
            "1 while the condition BackupHealthy is true",
            Some(healthy.holds.into()),
        ),
        (
            "etcd_operator_backup_last_verified_timestamp_seconds",
            "When a restore test last succeeded",
            seconds(&status.last_verified_time),
        ),
        (
            "etcd_operator_backup_verify_failed",
            "1 while the last restore test has failed",
            Some(status.verify_failure.is_some().into()),
        ),
        (
            "etcd_operator_backup_log_lag_seconds",
            "How far the restorable window ends before now",
            lag.map(|lag| lag.as_secs_f64().max(0.0)),
        ),
    ];
    all.into_iter()
        .filter_map(|(name, help, value)| Some(Metric::gauge(name, help).is(value?)))
        .collect()
}
