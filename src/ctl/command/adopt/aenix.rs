//! What the aenix operator knows of a cluster beyond what its Pods show.

use anyhow::{Result, bail};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Losses;
use crate::{
    ctl::{
        client::{Kind, Kube},
        json::Object,
    },
    runtime::schedule::Schedule,
};

pub const CLUSTER: Kind = Kind::new("etcd.aenix.io/v1alpha1", "EtcdCluster");
pub const SCHEDULE: Kind = Kind::new("etcd.aenix.io/v1alpha1", "EtcdBackupSchedule");
const LEASE: &str = "1b04a718.etcd.aenix.io";

pub struct Aenix {
    pub cluster: Value,
    /// The one that becomes `spec.backup`.
    pub schedule: Option<Value>,
}

impl Aenix {
    /// `None` for a StatefulSet that no operator controls.
    pub async fn behind(kube: &Kube, set: &Value, losses: &mut Losses) -> Result<Option<Self>> {
        let mut owners = set.items("/metadata/ownerReferences").iter();
        let Some(owner) = owners.find(|owner| owner["controller"] == true) else {
            return Ok(None);
        };
        if owner["apiVersion"] != CLUSTER.api_version || owner["name"] != set.name() {
            bail!(
                "{} {} controls StatefulSet {}; stop its operator, and delete it with --cascade=orphan",
                owner.text("/kind"),
                owner.text("/name"),
                set.name()
            );
        }
        require_stopped(kube).await?;
        let cluster = kube.get(CLUSTER, set.name()).await?;
        if cluster.at("/spec/bootstrap").is_object() {
            losses.push("spec.bootstrap, whose restore is done".into());
        }

        // Its earlier releases have no such kind.
        let schedules = kube
            .call(Method::GET, &kube.path(SCHEDULE, None)?, None)
            .await?;
        let schedules = schedules.unwrap_or_default();
        let mut schedule = None;
        for found in schedules.items("/items") {
            if found.text("/spec/clusterRef/name") != set.name() {
                continue;
            }
            let (pattern, zone) = timing(found);
            let cause = match Schedule::parse(pattern, zone) {
                Err(error) => format!("{error:#}"),
                Ok(_) if schedule.is_some() => "a cluster has one schedule".into(),
                Ok(_) => {
                    schedule = Some(found.clone());
                    continue;
                }
            };
            losses.push(format!(
                "EtcdBackupSchedule {}, whose CronJob runs on until you delete it: {cause}",
                found.name()
            ));
        }
        Ok(Some(Self { cluster, schedule }))
    }

    pub fn secret(&self, field: &str) -> Option<&str> {
        self.cluster.filled(&format!("/spec/security/tls/{field}"))
    }

    /// As `spec.backup`. A backup folder is one cluster's alone, and the old one need not be.
    pub fn backup(&self) -> Option<Value> {
        let schedule = self.schedule.as_ref()?;
        let mut destination = schedule.at("/spec/destination").clone();
        for (store, field) in [("s3", "key"), ("pvc", "subPath")] {
            if let Some(store) = destination.get_mut(store).filter(|store| store.is_object()) {
                let old = store[field].text("").trim_matches('/');
                let folder = format!("{old}/{}", self.cluster.name());
                store[field] = folder.trim_start_matches('/').into();
            }
        }
        let (pattern, zone) = timing(schedule);
        let mut backup = json!({"destination": destination, "schedule": pattern});
        if !zone.is_empty() {
            backup["timeZone"] = zone.into();
        }
        Some(backup)
    }
}

/// A schedule's pattern and zone.
fn timing(schedule: &Value) -> (&str, &str) {
    let text = schedule.text("/spec/schedule").trim();
    let zoned = text.strip_prefix("CRON_TZ=").or(text.strip_prefix("TZ="));
    let parts = zoned.and_then(|rest| rest.split_once(' '));
    parts.map_or((text, ""), |(zone, pattern)| (pattern.trim(), zone))
}

/// It watches every namespace, and would make the StatefulSet again.
pub async fn require_stopped(kube: &Kube) -> Result<()> {
    let everywhere = kube.within("");
    for deployment in everywhere.list(Kind::DEPLOYMENT, "").await? {
        let mut containers = deployment.items("/spec/template/spec/containers").iter();
        let running = deployment.count("/spec/replicas") + deployment.count("/status/replicas") > 0;
        if running && containers.any(|container| is_its_image(container.text("/image"))) {
            bail!(
                "the aenix operator is still running; stop it with `kubectl scale deployment {} -n {} --replicas=0`",
                deployment.name(),
                deployment.namespace()
            );
        }
    }
    let path = everywhere.path(Kind::new("coordination.k8s.io/v1", "Lease"), None)?;
    let path = format!("{path}?fieldSelector=metadata.name%3D{LEASE}");
    let leases = kube
        .call(Method::GET, &path, None)
        .await?
        .unwrap_or_default();
    for lease in leases.items("/items") {
        // Twice the term, for clocks that differ.
        let term = lease.count("/spec/leaseDurationSeconds").min(3600) as i64;
        let age = lease
            .time("/spec/renewTime")
            .map(|at| Timestamp::now().duration_since(at));
        if let Some(holder) = lease.filled("/spec/holderIdentity")
            && age.is_some_and(|age| age < SignedDuration::from_secs(2 * term))
        {
            bail!(
                "the aenix operator is still running: {holder} holds the Lease {LEASE} in namespace {}; stop it, and wait {} s",
                lease.namespace(),
                2 * term
            );
        }
    }
    Ok(())
}

fn is_its_image(image: &str) -> bool {
    let moved = image.split_once("cozystack/etcd-operator:v0.4.");
    image.contains("aenix-io/etcd-operator") || moved.is_some()
}
