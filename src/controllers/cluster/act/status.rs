//! Writes a cluster's status.

use crate::{
    api::{EtcdCluster, EtcdClusterStatus, Reason},
    controllers::cluster::{plan::step::Event, status},
    runtime::Context,
};
use jiff::Timestamp;
use kube::runtime::events::EventType;

/// The status as it would be written.
pub fn completed(
    context: &Context,
    cluster: &EtcdCluster,
    status: EtcdClusterStatus,
) -> EtcdClusterStatus {
    let mut status = context.backups.applied(cluster, status);
    // A condition that was set twice in one pass has not moved.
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

/// Writes the status if it has changed, with an Event for each turn for the worse or the better.
pub async fn publish(
    context: &Context,
    cluster: &EtcdCluster,
    status: EtcdClusterStatus,
) -> anyhow::Result<()> {
    let status = completed(context, cluster, status);
    if cluster.status.as_ref() == Some(&status) {
        return Ok(());
    }
    context.write_status(cluster, &status).await?;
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
            ("Ready", "True", _) => EventType::Normal,
            ("Degraded", "True", _)
            | ("PlacementHealthy", "False", _)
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
                | Reason::ObjectRefused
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
    Ok(())
}

/// Says what holds the cluster up, where there is no observation to go by.
pub async fn publish_event(
    context: &Context,
    cluster: &EtcdCluster,
    reason: Reason,
    message: String,
) -> anyhow::Result<()> {
    let (status, event) = (cluster.status.clone(), Event { reason, message });
    let status = status::with_work(
        status.unwrap_or_default(),
        cluster,
        Some(event),
        Timestamp::now(),
    );
    publish(context, cluster, status).await
}
