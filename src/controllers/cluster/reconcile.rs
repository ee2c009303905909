//! Observes, plans and acts until there is nothing to do, and writes the status on every way out.

use super::{
    act::{
        Actor,
        error::{StepError, remember},
        status::{completed, publish, publish_unobserved, publish_unreadable},
        take_for_orphans,
    },
    model::Objects,
    observe::{self, Depth, MEMBER_GAUGES, Observed, health_check},
    plan::{
        self,
        step::{Event, Next, Plan, Step},
        wait::Wait,
    },
    status,
};
use crate::{
    api::{EtcdCluster, EtcdClusterStatus, Reason, names},
    runtime::{Context, Key, Next as Requeue, refusals::Refusals, rollouts},
};
use futures::future::join_all;
use jiff::Timestamp;
use kube::ResourceExt;
use std::{sync::Arc, time::Duration};

/// How often an idle cluster is asked whether it is still healthy.
const IDLE_POLL: Duration = Duration::from_secs(8);
const POLL_CACHES: Duration = Duration::from_millis(200);
const SOON: Duration = Duration::from_millis(300);
/// Plans in a row before the cluster goes to the back of the queue.
const ROUNDS: usize = 40;
/// Live reads have found nothing to do but wait, and for so long the caches may confirm that.
const WAITING: &str = "waiting";
const TRUST_CACHES: Duration = Duration::from_secs(30);

pub async fn reconcile(context: Arc<Context>, key: Key) -> anyhow::Result<Requeue> {
    let queue = &context.wakers.clusters;
    if queue.is_quiet(&key)
        && let Some(cluster) = context.clusters.get(&key)
        && health_check::is_steady(&context, &key, &cluster).await
    {
        return Ok(jittered(IDLE_POLL));
    }
    // Begun before anything is read, so that a change which this reconcile misses ends it.
    queue.begin_quiet(&key, health_check::suffices_for(&context));
    let Some(mut cluster) = context.clusters.get(&key) else {
        queue.end_quiet(&key);
        return without_cluster(&context, &key).await;
    };
    let samples = status::metrics::of_object(
        &cluster,
        &context.defrags.of(&key),
        &context.claims.of(&key),
    );
    context.gauges.set(&key, "object", samples);
    rollouts::wake_next_after(&context, &cluster);
    // From the cache, so that every list below is younger than the last step of the adoption.
    if is_being_adopted(&cluster) {
        queue.end_quiet(&key);
        let message = format!(
            "Waiting for `kubectl etcd adopt {} -n {} --apply`; if it was interrupted, run it again",
            key.name, key.namespace
        );
        publish_unobserved(
            &context,
            &cluster,
            Event {
                reason: Reason::Adopting,
                message,
            },
        )
        .await?;
        return Ok(Requeue::OnChange);
    }
    let idle = idle_for(&context, &key, cluster.clone()).await;
    if idle != Some(IDLE_POLL) {
        queue.end_quiet(&key);
    }
    if let Some(wait) = idle {
        return Ok(jittered(wait));
    }
    context.checked.forget(&key, WAITING);
    let outcome = converge(&context, &key, &mut cluster).await;
    if let Err(error) = &outcome {
        let event = Event {
            reason: Reason::Error,
            message: format!("{error:#}"),
        };
        publish_unobserved(&context, &cluster, event).await?;
    }
    outcome
}

async fn without_cluster(context: &Context, key: &Key) -> anyhow::Result<Requeue> {
    context.forget(key);
    if let Some(message) = context.clusters.is_unreadable(key) {
        publish_unreadable(context, key, message).await?;
        return Ok(Requeue::OnChange);
    }
    let orphans = observe::orphans::observe(context, key).await?;
    for step in plan::orphans::steps(&key.name, &orphans) {
        let write = step.write();
        if let Err(error) = take_for_orphans(context, &key.namespace, &orphans, step).await {
            anyhow::bail!("cannot {write}: {error:?}");
        }
    }
    Ok(Requeue::OnChange)
}

/// Caches lag, so every write rests on live reads. `cluster` follows them.
async fn converge(
    context: &Context,
    key: &Key,
    cluster: &mut Arc<EtcdCluster>,
) -> anyhow::Result<Requeue> {
    for round in 1..=ROUNDS {
        let Some(objects) = Objects::live(context, key).await? else {
            return without_cluster(context, key).await;
        };
        *cluster = objects.cluster.clone();
        let (observed, Plan { mut next, sync }) = planned(context, objects, Depth::Full).await?;
        let (actor, last) = (
            Actor {
                context,
                observed: &observed,
            },
            round == ROUNDS,
        );
        let (wait, write_status) = match &mut next {
            // However long other steps go on, certificates are renewed and the status is written.
            Next::Do(steps, event) if !last => {
                let (wait, done) = take_in_order(&actor, std::mem::take(steps), event).await;
                (wait, wait.is_some() || (done && event.is_some()))
            }
            next => {
                let is_quiet = sync.is_empty();
                if is_quiet && matches!(next, Next::Wait(wait) if may_last(wait)) {
                    (context.checked).pass_for(
                        TRUST_CACHES,
                        key,
                        WAITING,
                        observed.objects.versions(),
                    );
                }
                let refused = take_together(&actor, sync).await;
                let wait = match next {
                    _ if last => Some(SOON),
                    Next::Settled if is_quiet => Some(IDLE_POLL),
                    Next::Wait(wait) if !refused => {
                        Some(wait.poll(status::age_of_work(cluster, observed.observation.now)))
                    }
                    _ => None,
                };
                (wait, wait.is_some())
            }
        };
        let status = status::of_cluster(cluster, &observed.observation, &next);
        // The next round would first wait again for the member that has just failed.
        if write_status || (cluster.is("Ready") && is_degraded(&status)) {
            *cluster = publish(context, cluster, status).await?;
        }
        if let Some(wait) = wait {
            let refusals = context.refusals.get(key, cluster.metadata.generation);
            let retry = refusals.next_retry(Timestamp::now());
            return Ok(match retry.filter(|retry| *retry < wait) {
                Some(retry) => Requeue::After(retry),
                None => jittered(wait),
            });
        }
    }
    Ok(Requeue::After(SOON))
}

async fn planned(
    context: &Context,
    objects: Objects,
    depth: Depth,
) -> anyhow::Result<(Observed, Plan)> {
    let mut observed = observe::observe(context, objects, depth).await?;
    let Observed {
        observation,
        objects,
        secrets,
        ..
    } = &mut observed;
    let plan = plan::plan(observation, objects, secrets, &context.settings)?;
    let key = Key::of(&*objects.cluster);
    (context.gauges).set(
        &key,
        MEMBER_GAUGES,
        status::metrics::of_members(observation),
    );
    (context.gauges).set(&key, "tls", status::expiry::samples(&secrets.stored));
    Ok((observed, plan))
}

/// Stops at the first step that fails. Returns how long to wait for it, and whether none did.
async fn take_in_order(
    actor: &Actor<'_>,
    steps: Vec<Step>,
    event: &mut Option<Event>,
) -> (Option<Duration>, bool) {
    for step in steps {
        let (write, fingerprint) = (step.write(), step.fingerprint());
        let outcome = actor.take(step).await;
        let brief = with_refusals(actor, |refusals, now| {
            remember(refusals, write, fingerprint, event.as_ref(), &outcome, now)
        });
        if let (Err(StepError::NotYet(why)), Some(event)) = (&outcome, &mut *event) {
            event.message = format!("{}; waiting: {why}", event.message);
        }
        if outcome.is_err() {
            return (brief.then_some(SOON), false);
        }
    }
    if let Some(event) = event.clone() {
        actor.announce(event).await;
    }
    (None, true)
}

/// Returns whether a step was refused, which the next plan will name.
async fn take_together(actor: &Actor<'_>, steps: Vec<Step>) -> bool {
    let take = async |step: Step| {
        let (write, fingerprint) = (step.write(), step.fingerprint());
        let outcome = Box::pin(actor.take(step)).await;
        with_refusals(actor, |refusals, now| {
            remember(refusals, write, fingerprint, None, &outcome, now)
        });
        matches!(outcome, Err(StepError::Refused(..)))
    };
    join_all(steps.into_iter().map(take)).await.contains(&true)
}

fn with_refusals<T>(actor: &Actor, change: impl FnOnce(&mut Refusals, Timestamp) -> T) -> T {
    let (all, cluster) = (&actor.context.refusals, &*actor.observed.objects.cluster);
    let (key, generation) = (Key::of(cluster), cluster.metadata.generation);
    let mut refusals = all.get(&key, generation);
    let result = change(&mut refusals, Timestamp::now());
    all.set(&key, (generation, refusals));
    result
}

/// How long to wait, if the caches and the members show nothing to do or to say. This spares the
/// API server the idle clusters, and the hundreds that one dead node keeps waiting.
async fn idle_for(context: &Context, key: &Key, cluster: Arc<EtcdCluster>) -> Option<Duration> {
    let objects = Objects::cached(context, cluster.clone());
    let versions = objects.versions();
    let settled = cluster.condition("Progressing").is_some_and(|progressing| {
        let reason = Reason::of(&progressing.reason);
        progressing.observed_generation == cluster.metadata.generation
            && (matches!(reason, Reason::Reconciled | Reason::Paused) || reason.defers_rollout())
    });
    // A member whose Pod has failed may hang, and asking it twice would delay the response.
    let intact = cluster.status.as_ref()?.ready_members <= objects.ready_pods() as i32;
    let depth = if !context
        .refusals
        .get(key, cluster.metadata.generation)
        .is_empty()
    {
        return None;
    } else if settled && intact {
        Depth::Quick
    } else if context.checked.lately(key, WAITING, &versions) {
        Depth::Full
    } else {
        return None;
    };
    let changed = async {
        loop {
            tokio::time::sleep(POLL_CACHES).await;
            if Objects::cached(context, cluster.clone()).versions() != versions {
                break;
            }
        }
    };
    // A member that has just failed would hold up the answer to its own Pod's event.
    let (observed, plan) = tokio::select! {
        planned = planned(context, objects, depth) => planned.ok()?,
        () = changed, if depth == Depth::Quick => return None,
    };
    let wait = match &plan.next {
        Next::Settled | Next::Wait(Wait::Paused) => IDLE_POLL,
        Next::Wait(wait) if wait.reason().defers_rollout() => IDLE_POLL,
        Next::Wait(wait) if depth == Depth::Full => {
            wait.poll(status::age_of_work(&cluster, observed.observation.now))
        }
        _ => return None,
    };
    let status = status::of_cluster(&cluster, &observed.observation, &plan.next);
    let published = cluster.status == Some(completed(context, &cluster, status));
    (published && plan.sync.is_empty()).then_some(wait)
}

/// Whether `adopt` has yet to finish. A manifest that is applied again later blocks nothing.
fn is_being_adopted(cluster: &EtcdCluster) -> bool {
    let annotations = cluster.annotations();
    let initialized =
        annotations.get(names::INITIALIZED_ANNOTATION) == cluster.metadata.uid.as_ref();
    annotations.contains_key(names::ADOPTING_ANNOTATION) && !initialized
}

/// The other waits are steps of work under way, which go on from live reads alone.
fn may_last(wait: &Wait) -> bool {
    !wait.holds_up_switchover()
        && !matches!(
            wait,
            Wait::Forming { .. }
                | Wait::NewMember { .. }
                | Wait::Draining { .. }
                | Wait::Restoring { .. }
                | Wait::RestorePending { .. }
        )
}

fn is_degraded(status: &EtcdClusterStatus) -> bool {
    (status.conditions.iter()).any(|c| c.type_ == "Degraded" && c.status == "True")
}

/// Keeps clusters that started together from polling together.
fn jittered(wait: Duration) -> Requeue {
    Requeue::After(wait.mul_f64(0.8 + 0.4 * fastrand::f64()))
}
