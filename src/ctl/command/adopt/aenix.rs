//! What the aenix operator knows of a cluster beyond what its Pods show.

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    coordination::v1::Lease,
};
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::Losses;
use crate::{
    api::{Location, Reference},
    ctl::{
        client::Kube,
        objects::{Meta, Object, kind, parse},
    },
    runtime::schedule::Schedule,
};

const GROUP: &str = "etcd.aenix.io";
const LEASE: &str = "1b04a718.etcd.aenix.io";

pub fn cluster_kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1alpha1", "EtcdCluster"))
}

pub fn schedule_kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        GROUP,
        "v1alpha1",
        "EtcdBackupSchedule",
    ))
}

pub struct Aenix {
    pub cluster: Object<WithSpec<ClusterSpec>>,
    /// The one that becomes `spec.backup`.
    pub schedule: Option<Object<WithSpec<ScheduleSpec>>>,
}

#[derive(Deserialize)]
pub struct WithSpec<S> {
    #[serde(default)]
    spec: S,
}

#[derive(Default, Deserialize)]
pub struct ClusterSpec {
    bootstrap: Option<IgnoredAny>,
    security: Option<Security>,
}

#[derive(Deserialize)]
struct Security {
    tls: Option<TlsSecrets>,
}

#[derive(Clone, Default, Deserialize)]
pub struct TlsSecrets {
    #[serde(rename = "serverTrustedCASecret")]
    pub server_ca: Option<String>,
    #[serde(rename = "clientSecret")]
    pub client: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleSpec {
    cluster_ref: Reference,
    schedule: String,
    destination: Location,
}

impl Aenix {
    /// `None` for a StatefulSet that no operator controls.
    pub async fn behind(
        kube: &Kube,
        set: &StatefulSet,
        losses: &mut Losses,
    ) -> Result<Option<Self>> {
        let mut owners = set.metadata.owner_references.iter().flatten();
        let Some(owner) = owners.find(|owner| owner.controller == Some(true)) else {
            return Ok(None);
        };
        if owner.api_version != cluster_kind().api_version || owner.name != set.name() {
            bail!(
                "{} {} controls StatefulSet {}; stop its operator, and delete it with --cascade=orphan",
                owner.kind,
                owner.name,
                set.name()
            );
        }
        require_stopped(kube).await?;
        let cluster = kube.get_raw(&cluster_kind(), set.name()).await?;
        let cluster = Object::<WithSpec<ClusterSpec>>::parse(cluster)?;
        if cluster.spec.bootstrap.is_some() {
            losses.push("spec.bootstrap, whose restore is done".into());
        }

        // Its earlier releases have no such kind.
        let schedules = kube
            .search(&schedule_kind(), &ListParams::default())
            .await?;
        let mut schedule = None;
        for found in schedules.into_iter().flatten() {
            let found = Object::<WithSpec<ScheduleSpec>>::parse(found)?;
            if found.spec.cluster_ref.name != set.name() {
                continue;
            }
            let (pattern, zone) = timing(&found.spec);
            let cause = match Schedule::parse(pattern, zone) {
                Err(error) => format!("{error:#}"),
                Ok(_) if schedule.is_some() => "a cluster has one schedule".into(),
                Ok(_) => {
                    schedule = Some(found);
                    continue;
                }
            };
            losses.push(format!(
                "EtcdBackupSchedule {}, whose CronJob runs on until you delete it: {cause}",
                found.raw.name()
            ));
        }
        Ok(Some(Self { cluster, schedule }))
    }

    pub fn secrets(&self) -> Option<TlsSecrets> {
        let mut tls = self.cluster.spec.security.as_ref()?.tls.clone()?;
        tls.server_ca.take_if(|name| name.is_empty());
        tls.client.take_if(|name| name.is_empty());
        Some(tls)
    }

    /// As `spec.backup`. A backup folder is one cluster's alone, and the old one need not be.
    pub fn backup(&self) -> Option<Value> {
        let schedule = &self.schedule.as_ref()?.spec;
        let old = schedule.destination.key().trim_matches('/');
        let folder = format!("{old}/{}", self.cluster.raw.name());
        let destination = schedule
            .destination
            .with_key(folder.trim_start_matches('/'));
        let (pattern, zone) = timing(schedule);
        let mut backup = json!({"destination": destination, "schedule": pattern});
        if !zone.is_empty() {
            backup["timeZone"] = zone.into();
        }
        Some(backup)
    }
}

/// A schedule's pattern and zone.
fn timing(spec: &ScheduleSpec) -> (&str, &str) {
    let text = spec.schedule.trim();
    let zoned = text.strip_prefix("CRON_TZ=").or(text.strip_prefix("TZ="));
    let parts = zoned.and_then(|rest| rest.split_once(' '));
    parts.map_or((text, ""), |(zone, pattern)| (pattern.trim(), zone))
}

/// It watches every namespace, and would make the StatefulSet again.
pub async fn require_stopped(kube: &Kube) -> Result<()> {
    let everywhere = kube.within("");
    for deployment in everywhere.list::<Deployment>("").await? {
        let Some(spec) = &deployment.spec else {
            continue;
        };
        let present = deployment.status.as_ref().and_then(|it| it.replicas);
        let containers = spec.template.spec.iter().flat_map(|pod| &pod.containers);
        let mut images = containers.filter_map(|container| container.image.as_deref());
        if spec.replicas.max(present) > Some(0) && images.any(is_its_image) {
            bail!(
                "the aenix operator is still running; stop it with `kubectl scale deployment {} -n {} --replicas=0`",
                deployment.name(),
                deployment.namespace()
            );
        }
    }
    let named = ListParams::default().fields(&format!("metadata.name={LEASE}"));
    for lease in everywhere
        .search(&kind::<Lease>(), &named)
        .await?
        .iter()
        .flatten()
    {
        let spec = parse::<Lease>(lease)?.spec.unwrap_or_default();
        // Twice the term, for clocks that differ.
        let term = i64::from(spec.lease_duration_seconds.unwrap_or(0).min(3600));
        let age = spec
            .renew_time
            .map(|at| Timestamp::now().duration_since(at.0));
        if let Some(holder) = spec.holder_identity.filter(|name| !name.is_empty())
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
