use super::{Actor, StepError, refusal_of};
use crate::{
    api::{EtcdDefrag, EtcdDefragSpec, Reference, names},
    controllers::cluster::{plan::step::MaintenanceAction, render},
    etcd::CALL_TIMEOUT,
    runtime::{Key, metadata},
};
use kube::api::Patch;
use serde_json::json;

/// Longer than a schedule's window, within which the object shows that the run has been made.
const KEEP_RUN_SECONDS: i32 = 6 * 3600;

pub async fn take(actor: &Actor<'_>, action: &MaintenanceAction) -> Result<(), StepError> {
    let (context, observed) = (actor.context, actor.observed);
    let cluster = &*observed.objects.cluster;
    let key = Key::of(cluster);
    match action {
        MaintenanceAction::Request { name, rule } => {
            let defrag = EtcdDefrag {
                metadata: metadata::for_object(cluster, name, None, &[]),
                spec: EtcdDefragSpec {
                    cluster_ref: Reference { name: key.name },
                    rule: Some(rule.clone()),
                    ttl_seconds_after_finished: Some(KEEP_RUN_SECONDS),
                },
                status: None,
            };
            actor.create(&defrag).await
        }
        MaintenanceAction::Report(status) => {
            let defrag_run = observed
                .observation
                .maintenance
                .defrag_run
                .as_ref()
                .ok_or(StepError::Stale)?;
            let as_observed = json!({"resourceVersion": defrag_run.resource_version});
            let patch = Patch::Merge(json!({"metadata": as_observed, "status": status}));
            let api = context.api::<EtcdDefrag>(&key.namespace);
            api.patch_status(&defrag_run.name, &Default::default(), &patch)
                .await?;
            Ok(())
        }
        MaintenanceAction::Defragment { current_member, .. } => {
            let member = observed
                .connections
                .get(&current_member.member)
                .ok_or(StepError::Stale)?;
            let (member, size) = (member.clone(), current_member.size_before);
            context
                .defragmentations
                .start(&key, current_member.tag(), async move {
                    member.defragment(size).await?;
                    Ok(member.status().await?.db_size)
                });
            Ok(())
        }
        MaintenanceAction::Compact { revision } => {
            let leader = actor.leader()?.with_timeout(CALL_TIMEOUT);
            Ok(leader.compact(*revision).await?)
        }
        MaintenanceAction::AppendEntries { count } => {
            Ok(actor.leader()?.append_entries(*count).await?)
        }
        MaintenanceAction::Disarm(alarm) => Ok(actor.leader()?.disarm(*alarm).await?),
        MaintenanceAction::CheckFiles { member } => {
            let beside = observed.objects.pods.get(member).ok_or(StepError::Stale)?;
            let image = context
                .settings
                .operator_image
                .as_deref()
                .ok_or(StepError::Stale)?;
            let pod = render::check::pod(cluster, &observed.observation.spec, beside, image);
            refusal_of(member, actor.create(&pod).await)
        }
        MaintenanceAction::EndCheck { member } => {
            let pod = observed.objects.checks.get(member);
            refusal_of(member, actor.delete(pod, Some(0)).await)
        }
        MaintenanceAction::RetainVolume { member } => {
            let patch = json!({"metadata": {"labels": {names::RETAINED_LABEL: "corrupt"}}});
            actor
                .patch(observed.objects.claims.get(member), patch)
                .await
        }
    }
}
