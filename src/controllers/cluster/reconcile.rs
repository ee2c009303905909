use super::{
    act::{
        Actor, StepError, dns, restore,
        status::{completed, publish, publish_event},
        sync, takeover,
    },
    model::Objects,
    observe::{Depth, health_check, observe},
    plan::{
        plan,
        step::{Event, Next},
        wait::Wait,
    },
    status,
};
use crate::{
    api::{EtcdCluster, EtcdClusterStatus, Reason},
    runtime::{Context, Key, Next as Requeue},
};

use futures::future::join_all;
use kube::runtime::events::EventType;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// How often a cluster at rest is asked whether it is still well.
const AT_REST: Duration = Duration::from_secs(8);
const HEED_CHANGES: Duration = Duration::from_millis(200);
const AFTER_NOT_YET: Duration = Duration::from_millis(300);
/// Passes in a row before the cluster goes to the back of the queue.
const BURST: usize = 40;
/// A live pass has found nothing to do but wait, and for so long the caches may confirm that.
const WAITING: &str = "waiting";
const TRUST_CACHES: Duration = Duration::from_secs(30);

pub async fn reconcile(context: Arc<Context>, key: Key) -> anyhow::Result<Requeue> {
    let queue = &context.wakers.clusters;
    if queue.is_quiet(&key)
        && let Some(cluster) = context.clusters.get(&key)
        && health_check::is_steady(&context, &key, &cluster).await
    {
        return Ok(jittered(AT_REST));
    }
    // Begun before anything is read, so that a change which this look misses ends it.
    queue.begin_quiet(&key, health_check::suffices_for(&context));
    let Some(cluster) = context.clusters.get(&key) else {
        queue.end_quiet(&key);
        forget(&context, &key);
        takeover::release_orphans(&context, &key).await?;
        restore::refuse_without_cluster(&context, &key).await?;
        return Ok(Requeue::OnChange);
    };
    super::status::metrics::of_object(&context, &cluster);
    // From the cache, so that every list below is younger than the last step of the handover.
    if takeover::is_on_hold(&cluster) {
        queue.end_quiet(&key);
        let message = format!(
            "waiting for `kubectl etcd adopt {} -n {} --apply`; if it was interrupted, run it again",
            key.name, key.namespace
        );
        publish_event(&context, &cluster, Reason::Adopting, message).await?;
        return Ok(Requeue::OnChange);
    }
    let rested = idle_for(&context, &key, cluster).await;
    if rested != Some(AT_REST) {
        queue.end_quiet(&key);
    }
    if let Some(wait) = rested {
        return Ok(jittered(wait));
    }
    context.checked.forget(&key, WAITING);
    // Caches lag, so every write rests on a live read.
    let mut refused = BTreeMap::new();
    for _ in 0..BURST {
        let Some(objects) = Objects::live(&context, &key).await? else {
            takeover::release_orphans(&context, &key).await?;
            return Ok(Requeue::OnChange);
        };
        let cluster = objects.cluster.clone();
        match pass(&context, objects, &mut refused).await {
            Ok(Some(wait)) => return Ok(jittered(wait)),
            Ok(None) => {}
            Err(error) => {
                publish_event(&context, &cluster, Reason::Error, format!("{error:#}")).await?;
                return Err(error);
            }
        }
    }
    Ok(Requeue::After(AFTER_NOT_YET))
}

/// How long to wait, if the caches and the members show nothing to do or to say. This spares the
/// API server the clusters at rest, and the hundreds that one dead node keeps waiting.
async fn idle_for(context: &Context, key: &Key, cluster: Arc<EtcdCluster>) -> Option<Duration> {
    let objects = Objects::cached(context, cluster.clone());
    let versions = objects.versions();
    let resting = cluster.condition("Progressing").is_some_and(|progressing| {
        progressing.observed_generation == cluster.metadata.generation
            && matches!(
                Reason::of(&progressing.reason),
                Reason::Reconciled | Reason::Paused
            )
    });
    // A member whose Pod has failed may hang, and asking it twice would delay the response.
    let intact = cluster.status.as_ref()?.ready_members <= objects.ready_pods() as i32;
    let depth = if resting && intact {
        Depth::Quick
    } else if context.checked.lately(key, WAITING, &versions) {
        Depth::Full
    } else {
        return None;
    };
    let changed = async {
        loop {
            tokio::time::sleep(HEED_CHANGES).await;
            if Objects::cached(context, cluster.clone()).versions() != versions {
                break;
            }
        }
    };
    // A member that has just failed would hold up the answer to its own Pod's event.
    let observed = tokio::select! {
        observed = observe(context, objects, depth) => observed.ok()?,
        () = changed, if depth == Depth::Quick => return None,
    };
    let plan = plan(&observed.observation);
    let wait = match &plan {
        Next::Settled | Next::Wait(Wait::Paused) => AT_REST,
        Next::Wait(wait) if depth == Depth::Full => {
            wait.poll(status::age_of_work(&cluster, observed.observation.now))
        }
        _ => return None,
    };
    let actor = Actor {
        context,
        observed: &observed,
    };
    let status = status::of_cluster(&cluster, &observed.observation, &plan);
    let told = cluster.status == Some(completed(context, &cluster, status));
    (told && sync::sync(&actor).is_empty()).then_some(wait)
}

/// The other waits are steps of work under way, which go on from live reads alone.
fn may_last(wait: &Wait) -> bool {
    !matches!(
        wait,
        Wait::Forming { .. }
            | Wait::NewMember { .. }
            | Wait::Draining { .. }
            | Wait::Restoring { .. }
            | Wait::RestorePending { .. }
    )
}

/// Observes, plans and acts once. Returns how long to wait, or nothing to go straight on.
async fn pass(
    context: &Context,
    objects: Objects,
    refused: &mut BTreeMap<String, String>,
) -> anyhow::Result<Option<Duration>> {
    if takeover::take_objects(context, &objects).await? {
        return Ok(None);
    }
    let mut observed = observe(context, objects, Depth::Full).await?;
    for (member, cause) in refused.iter() {
        observed
            .observation
            .members
            .entry(member.clone())
            .or_default()
            .refused = Some(cause.clone());
    }
    let (cluster, actor) = (
        &*observed.objects.cluster,
        Actor {
            context,
            observed: &observed,
        },
    );
    let mut plan = plan(&observed.observation);

    let wait = match &mut plan {
        Next::Settled => Some(AT_REST),
        Next::Wait(wait) => Some(wait.poll(status::age_of_work(cluster, observed.observation.now))),
        Next::Do(steps, event) => {
            let outcome = async {
                for step in steps.iter() {
                    tracing::debug!(?step, "acting");
                    actor.take(step).await?;
                }
                Ok(())
            };
            match (outcome.await, event) {
                (Ok(()), Some(Event { reason, message })) => {
                    context
                        .event(cluster, EventType::Normal, *reason, message.clone())
                        .await;
                    None
                }
                (Ok(()), None) if cluster.is("Ready") => {
                    // The next pass would first wait again for the member that has just failed.
                    let status = status::of_cluster(cluster, &observed.observation, &plan);
                    if is_degraded(&status) {
                        publish(context, cluster, status).await?;
                    }
                    return Ok(None);
                }
                (Ok(()) | Err(StepError::Stale), _) => return Ok(None),
                (Err(StepError::Refused { member, cause }), _) => {
                    refused.insert(member, cause);
                    return Ok(None);
                }
                (Err(StepError::NotYet(why)), event) => {
                    event.iter_mut().for_each(|event| {
                        event.message = format!("{}; waiting: {why}", event.message)
                    });
                    Some(AFTER_NOT_YET)
                }
                (Err(StepError::Failed(error)), event) => {
                    // Certificates must be renewed however long a step keeps failing.
                    join_all(super::act::secrets::sync(&actor)).await;
                    return Err(error.context(
                        event
                            .take()
                            .map_or("updating the cluster's objects".into(), |event| {
                                event.message
                            }),
                    ));
                }
            }
        }
    };
    if wait.is_some()
        && dns::may_hold_up(&observed.observation, &plan)
        && let Err(error) = dns::wake_controller(&actor).await
    {
        tracing::debug!(?error, "the EndpointSlices were not checked");
    }
    // Sync steps rest on the observation, so they wait for a pass that has changed nothing.
    if wait.is_some() {
        let sync = sync::sync(&actor);
        if sync.is_empty() && matches!(&plan, Next::Wait(wait) if may_last(wait)) {
            let (key, versions) = (Key::of(cluster), observed.objects.versions());
            (context.checked).pass_for(TRUST_CACHES, &key, WAITING, versions);
        }
        let settling = !sync.is_empty() && matches!(plan, Next::Settled);
        let failure = join_all(sync)
            .await
            .into_iter()
            .find_map(|outcome| match outcome {
                Err(StepError::Failed(error)) => Some(format!("{error:#}")),
                _ => None,
            });
        match failure {
            Some(message) => {
                let status = status::of_cluster(cluster, &observed.observation, &plan);
                let event = Event {
                    reason: Reason::ObjectRefused,
                    message,
                };
                publish(
                    context,
                    cluster,
                    status::with_work(status, cluster, Some(event), observed.observation.now),
                )
                .await?;
                return Ok(wait);
            }
            None if settling => return Ok(None),
            None => {}
        }
    }
    publish(
        context,
        cluster,
        status::of_cluster(cluster, &observed.observation, &plan),
    )
    .await?;
    Ok(wait)
}

fn is_degraded(status: &EtcdClusterStatus) -> bool {
    (status.conditions.iter()).any(|c| c.type_ == "Degraded" && c.status == "True")
}

/// Keeps clusters that started together from polling together.
fn jittered(wait: Duration) -> Requeue {
    Requeue::After(wait.mul_f64(0.8 + 0.4 * fastrand::f64()))
}

/// Drops what this process holds of a cluster that is gone.
fn forget(context: &Context, key: &Key) {
    context.gauges.forget(key);
    context.defragmentations.forget(key);
    context.comparisons.forget(key);
    context.revisions.forget(key);
}
