//! A site's clusters in a few words each.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{ClusterHealth, ClusterReport, EtcdCluster, Reason, Version},
    runtime::{Context, Key, backups, cluster_metrics as metrics},
};

/// As in the CRD. At their longest, this many fill about half of etcd's limit of 1.5 MiB.
const MOST_CLUSTERS: usize = 2000;
/// A status is not believed when the members have not been asked for this long.
const STALE_SECONDS: i64 = 300;

/// `started` stands in for the last observation of a cluster that has had none yet.
pub fn gather(context: &Context, started: Timestamp) -> Vec<ClusterReport> {
    let now = Timestamp::now().as_second();
    let report = |cluster: &EtcdCluster| {
        let (key, status) = (Key::of(cluster), cluster.status.as_ref());
        let gauge = |metric| {
            context
                .gauges
                .highest(&key, metric)
                .map(|value| value as i64)
        };
        let created = cluster.creation_timestamp().map_or(started, |time| time.0);
        let observed = gauge(metrics::OBSERVED).unwrap_or(started.max(created).as_second());
        let (health, reason) = match now - observed > STALE_SECONDS {
            true => (ClusterHealth::Unknown, Reason::NotObserved.as_str()),
            false => health(cluster),
        };
        let members = context.members.of(&key);
        let running = members.iter().filter_map(|member| {
            member
                .status
                .as_ref()?
                .version
                .as_ref()?
                .parse::<Version>()
                .ok()
        });
        let backup = status.and_then(|status| status.backup.as_ref()?.last_snapshot_time.as_ref());
        ClusterReport {
            health,
            reason: reason
                .chars()
                .filter(char::is_ascii_alphanumeric)
                .take(48)
                .collect(),
            version: running
                .min()
                .map_or(cluster.spec.members.version.to_string(), |it| {
                    it.to_string()
                }),
            replicas: cluster.spec.replicas.into(),
            ready: status.map_or(0, |status| status.ready_members.into()),
            size_bytes: gauge(metrics::SIZE).map(two_digits),
            last_backup: backup.map(|time| format!("{:.0}", time.0)),
            namespace: key.namespace,
            name: key.name,
        }
    };
    let unreadable = context
        .clusters
        .unreadable()
        .into_iter()
        .map(|(key, _)| ClusterReport {
            namespace: key.namespace,
            name: key.name,
            health: ClusterHealth::Unknown,
            reason: Reason::ObjectUnreadable.into(),
            version: String::new(),
            replicas: 0,
            ready: 0,
            size_bytes: None,
            last_backup: None,
        });
    let readable = context.clusters.each().map(|cluster| report(&cluster));
    readable.chain(unreadable).collect()
}

/// The site's part of its EtcdSite, as a merge patch.
pub fn status_patch(mut clusters: Vec<ClusterReport>) -> Value {
    clusters.sort_by_cached_key(|c| (c.rank(), c.namespace.clone(), c.name.clone()));
    let omitted = clusters.len().saturating_sub(MOST_CLUSTERS);
    clusters.truncate(MOST_CLUSTERS);
    json!({"status": {"clusters": clusters, "omitted": omitted}})
}

fn health(cluster: &EtcdCluster) -> (ClusterHealth, &str) {
    let reason = |kind: &str, status: &str| {
        let condition = cluster.condition(kind).filter(|c| c.status == status);
        condition.map(|condition| condition.reason.as_str())
    };
    let (down, unready) = (reason("Available", "False"), reason("Ready", "False"));
    let not_begun =
        reason("Initialized", "False").filter(|_| down != Some(Reason::BootstrapFailed.as_str()));
    let (degraded, standby) = (reason("Degraded", "True"), Reason::Standby.as_str());
    if down == Some(standby) {
        return match (degraded, unready) {
            (Some(why), _) => (ClusterHealth::Degraded, why),
            (None, Some(why)) => (ClusterHealth::Progressing, why),
            (None, None) => (ClusterHealth::Healthy, standby),
        };
    }
    let rules = [
        (
            ClusterHealth::Paused,
            down.filter(|why| *why == Reason::Paused.as_str()),
        ),
        (
            ClusterHealth::Progressing,
            not_begun.filter(|_| cluster.is("Progressing")),
        ),
        (ClusterHealth::Unavailable, down),
        (
            ClusterHealth::Unknown,
            (!cluster.is("Available")).then_some(Reason::NotObserved.as_str()),
        ),
        (ClusterHealth::Degraded, degraded),
        (ClusterHealth::Degraded, reason("SpaceHealthy", "False")),
        (
            ClusterHealth::Degraded,
            reason("Progressing", "False").filter(|why| *why == Reason::DeadlineExceeded.as_str()),
        ),
        (
            ClusterHealth::BackupFailing,
            reason(backups::HEALTHY, "False"),
        ),
        (
            ClusterHealth::Paused,
            unready.filter(|why| *why == Reason::Suspended.as_str()),
        ),
        (ClusterHealth::Progressing, unready),
    ];
    let first = rules
        .into_iter()
        .find_map(|(health, why)| Some((health, why?)));
    first.unwrap_or((ClusterHealth::Healthy, ""))
}

/// A database that grows by a page should not cause a new report.
fn two_digits(bytes: i64) -> i64 {
    let step = 10_i64.pow(bytes.max(10).ilog10() - 1);
    bytes / step * step
}

#[cfg(test)]
mod tests {
    use super::{ClusterHealth::*, *};

    #[test]
    fn the_worst_condition_decides() {
        for (conditions, expected) in [
            ("", (Unknown, "NotObserved")),
            ("Available=True=A Ready=True=A", (Healthy, "")),
            ("Available=False=Paused", (Paused, "Paused")),
            (
                "Available=False=A Initialized=False=Forming Progressing=True=A",
                (Progressing, "Forming"),
            ),
            (
                "Available=False=Stuck Initialized=False=Forming Progressing=False=A",
                (Unavailable, "Stuck"),
            ),
            (
                "Available=False=QuorumLost Degraded=True=A",
                (Unavailable, "QuorumLost"),
            ),
            (
                "Available=True=A Degraded=True=NoSpace BackupHealthy=False=A",
                (Degraded, "NoSpace"),
            ),
            (
                "Available=True=A SpaceHealthy=False=Full",
                (Degraded, "Full"),
            ),
            (
                "Available=True=A BackupHealthy=False=Overdue Ready=False=A",
                (BackupFailing, "Overdue"),
            ),
            (
                "Available=True=A Ready=False=Rolling",
                (Progressing, "Rolling"),
            ),
        ] {
            let conditions = Vec::from_iter(conditions.split_whitespace().map(|text| {
                let parts = Vec::from_iter(text.split('='));
                json!({"type": parts[0], "status": parts[1], "reason": parts[2], "message": "",
                    "lastTransitionTime": "2026-01-01T00:00:00Z"})
            }));
            let cluster = json!({"metadata": {}, "spec": {"version": "3.6.6"}, "status": {"conditions": conditions}});
            assert_eq!(health(&serde_json::from_value(cluster).unwrap()), expected);
        }
    }

    #[test]
    fn sizes_keep_two_digits() {
        let sizes = [0, 99, 20_480, 2_147_483_648].map(two_digits);
        assert_eq!(sizes, [0, 99, 20_000, 2_100_000_000]);
    }
}
