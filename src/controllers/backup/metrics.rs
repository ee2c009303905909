//! The backup metrics of one cluster.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    api::{Backup, BackupStatus},
    runtime::{
        conditions::Condition,
        gauges::{Metric, Sample},
    },
};

pub const GROUP: &str = "backup";

/// A metric's name for the first folder, and for mirrors.
macro_rules! names {
    ($name:literal) => {
        [
            concat!("etcd_operator_backup_", $name),
            concat!("etcd_operator_mirror_", $name),
        ]
    };
}

/// What has not happened yet has no series, so that no age counts from 1970.
pub fn samples(
    backup: &Backup,
    status: &BackupStatus,
    healthy: &Condition,
    lag: Option<SignedDuration>,
) -> Vec<Sample> {
    let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.0.as_second() as f64);
    let all = [
        (
            names!("last_success_timestamp_seconds"),
            "When the newest good snapshot was taken",
            seconds(&status.last_snapshot_time),
        ),
        (
            names!("size_bytes"),
            "The stored size of the newest good snapshot",
            status.last_snapshot_size_bytes.map(|bytes| bytes as f64),
        ),
        (
            names!("failures"),
            "Snapshots that have failed since the last good one",
            Some(status.failures.into()),
        ),
        (
            names!("healthy"),
            "1 while the folder's condition is true",
            Some(healthy.holds.into()),
        ),
        (
            names!("last_verified_timestamp_seconds"),
            "When a restore test last succeeded",
            seconds(&status.last_verified_time),
        ),
        (
            names!("verify_failed"),
            "1 while the last restore test has failed",
            Some(status.verify_failure.is_some().into()),
        ),
        (
            names!("log_lag_seconds"),
            "How far the restorable window ends before now",
            lag.map(|lag| lag.as_secs_f64().max(0.0)),
        ),
    ];
    let samples = all
        .into_iter()
        .filter_map(|([first, mirrors], help, value)| {
            Some(match &backup.mirror {
                Some(name) => Metric::gauge(mirrors, help).is(value?).with("mirror", name),
                None => Metric::gauge(first, help).is(value?),
            })
        });
    samples.collect()
}
