//! Writes a cluster's status.

use crate::{
    api::{EtcdCluster, EtcdClusterStatus, Reason},
    controllers::cluster::{plan::step::Event, status},
    runtime::{Context, Key, untyped},
};
use jiff::Timestamp;
use kube::{ResourceExt, api::Patch, runtime::events::EventType};
use serde_json::json;
use std::sync::Arc;

/// The status as it would be written.
pub fn completed(
    context: &Context,
    cluster: &EtcdCluster,
    status: EtcdClusterStatus,
) -> EtcdClusterStatus {
    let mut status = context.backups.applied(cluster, status);
    // A condition that was set twice in one reconcile keeps its transition time.
    for condition in &mut status.conditions {
        if let Some(old) = cluster
            .condition(&condition.type_)
            .filter(|old| old.status == condition.status)
        {
            condition.last_transition_time = old.last_transition_time.clone();
        }
    }
    status
}

/// Writes the status if it has changed, with an Event for each important change of a condition.
pub async fn publish(
    context: &Context,
    cluster: &Arc<EtcdCluster>,
    status: EtcdClusterStatus,
) -> anyhow::Result<Arc<EtcdCluster>> {
    let status = completed(context, cluster, status);
    if cluster.status.as_ref() == Some(&status) {
        return Ok(cluster.clone());
    }
    let cluster = &**cluster;
    let written = context.write_status(cluster, &status).await?;
    if let Some(halt) = written.halt().filter(|halt| cluster.halt() != Some(halt)) {
        let message = format!(
            "{} starts on no other cluster until `kubectl etcd rollout resume`: {}",
            halt.changes.join(", "),
            halt.message
        );
        (context.event(cluster, EventType::Warning, Reason::RolloutHalted, message)).await;
    }
    if cluster.condition("Frozen").is_some()
        && status.standby.is_none()
        && status.conditions.iter().all(|it| it.type_ != "Frozen")
    {
        context
            .event(
                cluster,
                EventType::Normal,
                Reason::WritesResumed,
                "The cluster accepts writes again".into(),
            )
            .await;
    }
    let changed = status.conditions.iter().filter(|new| {
        cluster
            .condition(&new.type_)
            .is_none_or(|old| old.reason != new.reason)
    });
    for condition in changed {
        let kind = match (
            &*condition.type_,
            &*condition.status,
            Reason::of(&condition.reason),
        ) {
            ("Ready" | "Frozen", "True", _) => EventType::Normal,
            ("Degraded", "True", _)
            | ("PlacementHealthy" | "LatencyHealthy" | "Frozen", "False", _)
            | (
                "Progressing",
                _,
                Reason::BackupsExist | Reason::BackupFolderUnreadable | Reason::RetainedClaimsExist,
            )
            | ("VersionSafe", "False", _)
            | ("SpaceHealthy", "False", Reason::QuotaNearlyFull | Reason::VolumeNearlyFull)
            | (
                "Progressing",
                _,
                Reason::DeadlineExceeded
                | Reason::BootstrapFailed
                | Reason::VersionRefused
                | Reason::PodTemplateRefused
                | Reason::ObjectRefused
                | Reason::ObjectUnreadable
                | Reason::MetricsUnreachable
                | Reason::DemotionRefused
                | Reason::PromotionRefused
                | Reason::StandbyRemoved
                | Reason::Error,
            ) => EventType::Warning,
            _ => continue,
        };
        context
            .event(
                cluster,
                kind,
                Reason::of(&condition.reason),
                condition.message.clone(),
            )
            .await;
    }
    Ok(Arc::new(written))
}

/// Reports why the cluster cannot progress, when there is no observation.
pub async fn publish_unobserved(
    context: &Context,
    cluster: &Arc<EtcdCluster>,
    event: Event,
) -> anyhow::Result<()> {
    let (mut status, now) = (cluster.status.clone().unwrap_or_default(), Timestamp::now());
    if event.reason != Reason::Adopting {
        status::unobserved(
            &mut status.conditions,
            &event,
            cluster.metadata.generation,
            now,
        );
    }
    publish(
        context,
        cluster,
        status::with_work(status, cluster, Some(event), now),
    )
    .await
    .map(drop)
}

/// The same for an EtcdCluster that cannot be parsed, and whose status may not be either.
pub async fn publish_unreadable(
    context: &Context,
    key: &Key,
    message: String,
) -> anyhow::Result<()> {
    let api = untyped::erase(context.api::<EtcdCluster>(&key.namespace));
    let Some(cluster) = api.get_opt(&key.name).await? else {
        return Ok(());
    };
    let before: Vec<_> =
        serde_json::from_value(cluster.data["status"]["conditions"].clone()).unwrap_or_default();
    let (mut conditions, event) = (
        before.clone(),
        Event {
            reason: Reason::ObjectUnreadable,
            message,
        },
    );
    status::unobserved(
        &mut conditions,
        &event,
        cluster.metadata.generation,
        Timestamp::now(),
    );
    if conditions != before {
        let patch = json!({"metadata": {"resourceVersion": cluster.resource_version()}, "status": {"conditions": conditions}});
        api.patch_status(&key.name, &Default::default(), &Patch::Merge(&patch))
            .await?;
    }
    Ok(())
}
