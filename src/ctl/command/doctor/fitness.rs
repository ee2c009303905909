//! What is wrong with a cluster apart from its speed, or will be.

use jiff::{SignedDuration, Timestamp};

use super::{Cause, Finding};
use crate::{
    api::{EtcdCluster, MIRROR_HEALTHY, RolloutPhase},
    controllers::cluster::log_allowance,
    ctl::{client::credentials::Certificate, objects::Meta, term::units},
    etcd::DEFAULT_QUOTA,
};

const STALE: SignedDuration = SignedDuration::from_hours(48);

pub fn check(cluster: &EtcdCluster, certificates: &[Certificate], now: Timestamp) -> Vec<Finding> {
    let arguments = format!("{} -n {}", cluster.name(), cluster.namespace());
    let mut found = conditions(cluster, &arguments);
    if cluster.standby().is_none() {
        found.extend(backups(cluster, &arguments, now));
    }
    found.extend(quota(cluster));
    if let replicas @ 1..=2 = cluster.spec.replicas {
        let evidence = format!("spec.replicas is {replicas}, so losing any member stops it");
        found.push(Finding::new(
            Cause::TooFewMembers,
            evidence,
            "Set spec.replicas to 3",
        ));
    }
    if let Some(stuck) = cluster
        .rollout()
        .filter(|it| it.phase == RolloutPhase::Stuck)
    {
        let evidence = format!("{}: {}", stuck.changes.join(", "), stuck.message);
        found.push(Finding::new(
            Cause::RolloutStuck,
            evidence,
            "Correct or undo that change",
        ));
    }
    for it in certificates.iter().filter(|it| it.is_near_its_end(now)) {
        let end = units::moment(it.not_after);
        found.push(Finding::new(
            Cause::CertificateNearItsEnd,
            format!(
                "the {} certificate in Secret {} ends at {end}",
                it.purpose, it.secret
            ),
            "Renew it where it comes from; the condition CertificatesReady says what holds that up",
        ));
    }
    found
}

fn conditions(cluster: &EtcdCluster, arguments: &str) -> Vec<Finding> {
    let all = cluster.status.iter().flat_map(|it| &it.conditions);
    let found = all.filter_map(|condition| {
        let (cause, remedy) = match (&*condition.type_, &*condition.status) {
            ("Available", "False" | "Unknown") if cluster.spec.replicas > 0 && cluster.standby().is_none() => (Cause::Unhealthy, ""),
            ("Degraded", "True") if cluster.is("Available") || cluster.standby().is_some() => (Cause::Unhealthy, ""),
            ("SpaceHealthy", "False") => (Cause::LowOnSpace, "Raise storage.size, or delete keys"),
            ("PlacementHealthy", "False") => (
                Cause::SharedNodeOrZone,
                "Give the members more nodes or zones that their spec admits; the operator then moves them",
            ),
            ("VersionSafe", "False") => (Cause::KnownDefect, "Raise spec.version, or the catalog's release"),
            (kind, "False") if kind == "BackupHealthy" || kind.starts_with(MIRROR_HEALTHY) => {
                (Cause::BackupFailing, "")
            }
            _ => return None,
        };
        let remedy = match remedy {
            "" => format!("See `kubectl etcd status {arguments}`"),
            remedy => remedy.into(),
        };
        let evidence = format!("{}: {}", condition.type_, condition.message);
        Some(Finding::new(cause, evidence, remedy))
    });
    found.collect()
}

fn backups(cluster: &EtcdCluster, arguments: &str, now: Timestamp) -> Vec<Finding> {
    if cluster.spec.backup.is_none() {
        let remedy = "Set spec.backup, with a schedule and continuous";
        return vec![Finding::new(
            Cause::NoBackup,
            "spec.backup is not set",
            remedy,
        )];
    }
    let status = cluster.status.as_ref().and_then(|it| it.backup.clone());
    let (status, mut found) = (status.unwrap_or_default(), Vec::new());
    let is_stale = |time: &Timestamp| cluster.spec.replicas > 0 && *time + STALE < now;
    found.extend(status.newest().filter(is_stale).map(|time| {
        Finding::new(
            Cause::BackupStale,
            format!("the newest state that can be restored is from {}", units::ago(time, now)),
            format!("Run `kubectl etcd snapshot {arguments}`, and set spec.backup.schedule or continuous"),
        )
    }));
    found.extend(status.last_verified_time.is_none().then(|| {
        let evidence = "no restore test has passed";
        Finding::new(
            Cause::BackupNeverTested,
            evidence,
            "Set spec.backup.verifySchedule",
        )
    }));
    found
}

fn quota(cluster: &EtcdCluster) -> Option<Finding> {
    let settings = &cluster.status.as_ref()?.observed.as_ref()?.members;
    let quota = settings.options.quota_backend_bytes.filter(|it| *it > 0);
    let quota = quota.map_or(DEFAULT_QUOTA, i64::unsigned_abs);
    let volume = cluster.spec.members.storage.size.bytes();
    let room = volume - log_allowance(volume);
    (quota > room / 2).then(|| {
        Finding::new(
            Cause::QuotaTooLarge,
            format!(
                "defragmenting a full quota of {} needs twice that, and the volume has {} beside the write-ahead log",
                units::size(quota),
                units::size(room)
            ),
            format!("Raise storage.size, or set options.quotaBackendBytes to at most {}", room / 2),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn each_risk_is_found_alone() {
        let now: Timestamp = "2027-01-10T00:00:00Z".parse().unwrap();
        let failed = |kind: &str| json!([{"type": kind, "status": "False", "reason": "", "message": "", "lastTransitionTime": now}]);
        for (pointer, value, cause) in [
            ("/spec/replicas", json!(5), None),
            ("/spec/replicas", json!(2), Some(Cause::TooFewMembers)),
            ("/spec/backup", Value::Null, Some(Cause::NoBackup)),
            (
                "/spec/storage/size",
                json!("2Gi"),
                Some(Cause::QuotaTooLarge),
            ),
            (
                "/status/backup/lastVerifiedTime",
                Value::Null,
                Some(Cause::BackupNeverTested),
            ),
            (
                "/status/backup/lastSnapshotTime",
                json!("2027-01-07T00:00:00Z"),
                Some(Cause::BackupStale),
            ),
            (
                "/status/conditions",
                failed("PlacementHealthy"),
                Some(Cause::SharedNodeOrZone),
            ),
            (
                "/status/conditions",
                failed("VersionSafe"),
                Some(Cause::KnownDefect),
            ),
            (
                "/status/conditions",
                failed("MirrorHealthy.b"),
                Some(Cause::BackupFailing),
            ),
            (
                "/end",
                json!("2027-01-11T00:00:00Z"),
                Some(Cause::CertificateNearItsEnd),
            ),
        ] {
            let backup = json!({"destination": {"pvc": {"claimName": "b"}}});
            let options = json!({"quotaBackendBytes": 1 << 30});
            let mut cluster = json!({
                "metadata": {},
                "end": "2028-01-01T00:00:00Z",
                "spec": {"version": "3.6", "replicas": 3, "storage": {"size": "3Gi"}, "backup": backup},
                "status": {
                    "conditions": [],
                    "observed": {"replicas": 3, "version": "3.6.14", "options": options},
                    "backup": {"folder": "f", "lastSnapshotTime": now, "lastVerifiedTime": now},
                },
            });
            *cluster.pointer_mut(pointer).unwrap() = value;
            let certificate = Certificate {
                purpose: "server",
                secret: "s".into(),
                not_before: "2027-01-01T00:00:00Z".parse().unwrap(),
                not_after: cluster["end"].as_str().unwrap().parse().unwrap(),
            };
            let found = check(
                &serde_json::from_value(cluster).unwrap(),
                &[certificate],
                now,
            );
            assert_eq!(
                Vec::from_iter(found.iter().map(|it| it.reason)),
                Vec::from_iter(cause)
            );
        }
    }
}
