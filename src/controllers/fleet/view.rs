//! What the hub's metrics and the plugin show of a site. A report counts only under a live Lease.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use crate::api::{ClusterHealth, ClusterReport, EtcdSite, Reason, SiteState};

/// How long the Lease still holds. One that is renewed far into the future does not.
pub fn time_left(lease: &Lease, now: Timestamp) -> Option<Duration> {
    let spec = lease.spec.as_ref()?;
    let term = i64::from(spec.lease_duration_seconds?);
    let age = now.as_second() - spec.renew_time.as_ref()?.0.as_second();
    (age.abs() < term).then(|| Duration::from_secs((term - age).unsigned_abs()))
}

/// The state that the hub wrote, checked again: its manager may be down, and a site can write its own status.
pub fn state(site: &EtcdSite, lease: Option<&Lease>, now: Timestamp) -> SiteState {
    let is_live = lease.is_some_and(|lease| time_left(lease, now).is_some());
    match site.status.as_ref().and_then(|status| status.state) {
        _ if !site.spec.accepted => SiteState::Pending,
        Some(SiteState::Refused) => SiteState::Refused,
        Some(SiteState::Connected) if is_live => SiteState::Connected,
        _ => SiteState::Unknown,
    }
}

/// Each reported cluster once, by name.
pub fn clusters(site: &EtcdSite, state: SiteState) -> Vec<ClusterReport> {
    let reported = site.status.iter().flat_map(|status| &status.clusters);
    let mut all = Vec::from_iter(reported.cloned());
    all.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    all.dedup_by(|a, b| (&a.namespace, &a.name) == (&b.namespace, &b.name));
    if state != SiteState::Connected {
        for cluster in &mut all {
            (cluster.health, cluster.reason) = (ClusterHealth::Unknown, reason(state).into());
        }
    }
    all
}

/// Why nothing is known of a site's clusters.
pub fn reason(state: SiteState) -> Reason {
    match state {
        SiteState::Pending => Reason::SiteNotAccepted,
        SiteState::Refused => Reason::SiteRefused,
        SiteState::Unknown => Reason::SiteSilent,
        SiteState::Connected => Reason::NoClusters,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_site_is_healthy_only_under_a_live_lease() {
        let cluster = json!({"namespace": "n", "name": "c", "health": "Healthy", "version": "3.6.6", "replicas": 3, "ready": 3});
        let site = json!({"metadata": {}, "spec": {"accepted": true, "key": ""},
            "status": {"state": "Connected", "clusters": [cluster, cluster]}});
        let mut site: EtcdSite = from_value(site).unwrap();
        let spec = json!({"leaseDurationSeconds": 60, "renewTime": "2026-01-01T12:00:00.000000Z"});
        let lease: Lease = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let health = |site: &EtcdSite, lease, time: &str| {
            let now = format!("2026-01-01T{time}Z").parse().unwrap();
            let shown = clusters(site, state(site, lease, now));
            Vec::from_iter(shown.iter().map(|cluster| cluster.health))
        };
        let (healthy, unknown) = ([ClusterHealth::Healthy], [ClusterHealth::Unknown]);
        assert_eq!(health(&site, Some(&lease), "12:00:59"), healthy);
        assert_eq!(health(&site, Some(&lease), "12:01:00"), unknown);
        assert_eq!(health(&site, Some(&lease), "11:00:00"), unknown);
        assert_eq!(health(&site, None, "12:00:00"), unknown);
        let never_renewed = Lease::default();
        assert_eq!(health(&site, Some(&never_renewed), "12:00:00"), unknown);
        site.spec.accepted = false;
        assert_eq!(health(&site, Some(&lease), "12:00:00"), unknown);
    }
}
