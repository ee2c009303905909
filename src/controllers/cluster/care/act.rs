use super::Action;
use crate::{
    api::{EtcdDefrag, EtcdDefragSpec, Reference, names},
    controllers::cluster::{
        act::{Actor, Setback, refusal_of},
        render,
    },
    etcd::CALL_TIMEOUT,
    runtime::{Key, metadata},
};
use kube::api::Patch;
use serde_json::json;

/// Longer than a schedule's window, within which the object shows that the run has been made.
const KEEP_RUN_SECONDS: i32 = 6 * 3600;

pub async fn take(actor: &Actor<'_>, action: &Action) -> Result<(), Setback> {
    let (context, world) = (actor.context, actor.world);
    let cluster = &*world.objects.cluster;
    let key = Key::of(cluster);
    match action {
        Action::Request { name, rule } => {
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
        Action::Report(status) => {
            let sweep = world
                .observation
                .care
                .sweep
                .as_ref()
                .ok_or(Setback::Stale)?;
            let as_observed = json!({"resourceVersion": sweep.resource_version});
            let patch = Patch::Merge(json!({"metadata": as_observed, "status": status}));
            let api = context.api::<EtcdDefrag>(&key.namespace);
            api.patch_status(&sweep.name, &Default::default(), &patch)
                .await?;
            Ok(())
        }
        Action::Defragment { turn, .. } => {
            let member = world.connections.get(&turn.member).ok_or(Setback::Stale)?;
            let (member, size) = (member.clone(), turn.size_before);
            context
                .defragmentations
                .start(&key, turn.tag(), async move {
                    member.defragment(size).await?;
                    Ok(member.status().await?.db_size)
                });
            Ok(())
        }
        Action::Compact { revision } => {
            let leader = actor.leader()?.with_timeout(CALL_TIMEOUT);
            Ok(leader.compact(*revision).await?)
        }
        Action::AppendEntries { count } => Ok(actor.leader()?.append_entries(*count).await?),
        Action::Disarm(alarm) => Ok(actor.leader()?.disarm(*alarm).await?),
        Action::CheckFiles { member } => {
            let beside = world.objects.pods.get(member).ok_or(Setback::Stale)?;
            let image = context
                .settings
                .operator_image
                .as_deref()
                .ok_or(Setback::Stale)?;
            let pod = render::check::pod(cluster, &world.observation.spec, beside, image);
            refusal_of(member, actor.create(&pod).await)
        }
        Action::EndCheck { member } => {
            let pod = world.objects.checks.get(member);
            refusal_of(member, actor.delete(pod, Some(0)).await)
        }
        Action::KeepVolume { member } => {
            let patch = json!({"metadata": {"labels": {names::KEPT_LABEL: "corrupt"}}});
            actor.patch(world.objects.claims.get(member), patch).await
        }
    }
}
