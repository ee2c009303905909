//! The EtcdDefrag controller: queueing, timeouts and the TTL. The cluster controller runs the
//! defragmentation, because its gate must permit each member.

use crate::{
    api::{
        DefragOutcome, DefragPhase, EtcdCluster, EtcdDefrag, EtcdDefragStatus, NOT_RUN_AGAIN,
        Reason, is_restored_request,
    },
    runtime::{
        Context, Key, Next,
        conditions::{self, Condition},
        object::{self, NoCluster},
    },
};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, Preconditions},
    runtime::events::EventType,
};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// Clusters do not wake their EtcdDefrags.
const POLL: Duration = Duration::from_secs(3);
/// One `kubectl apply` may create the EtcdDefrag just before its cluster.
const CLUSTER_GRACE: SignedDuration = SignedDuration::from_secs(10);
/// A run that began much later than asked could fall into peak hours.
const START_LIMIT: SignedDuration = SignedDuration::from_hours(1);
/// Snapshots wait for a running defragmentation, so one that is stuck must end.
const STALL_LIMIT: SignedDuration = SignedDuration::from_mins(10);

pub async fn reconcile(context: Arc<Context>, key: Key) -> Result<Next> {
    let Some(defrag) = context.defrags.get(&key) else {
        return Ok(Next::OnChange);
    };
    if defrag.is_finished() || defrag.metadata.deletion_timestamp.is_some() {
        object::mark_seen(&context, &*defrag).await;
        return expire(&context, &defrag).await;
    }
    let cluster_key = Key::new(&key.namespace, &defrag.spec.cluster_ref.name);
    let Some(cluster) = object::cluster(&context, &cluster_key).await? else {
        return Ok(Next::After(POLL * 10));
    };
    let queue = context.defrags.of(&cluster_key);
    let first = (queue.iter().filter(|other| other.is_open())).min_by_key(|o| o.place_in_line());
    let ahead = first
        .map(|first| first.name_any())
        .filter(|name| *name != key.name);
    let status = next_status(&defrag, cluster.as_deref(), ahead, Timestamp::now());
    if let Some(status) = status.filter(|status| defrag.status.as_ref() != Some(status)) {
        let as_observed = json!({"resourceVersion": defrag.resource_version()});
        let mut patch = json!({"metadata": as_observed, "status": status});
        patch["status"]["observedGeneration"] = Value::Null;
        let patch = Patch::Merge(patch);
        let api = context.api::<EtcdDefrag>(&key.namespace);
        let written = took_effect(
            api.patch_status(&key.name, &Default::default(), &patch)
                .await,
        )?;
        if let Some(ready) = status.conditions.iter().find(|c| c.type_ == "Ready")
            && written
            && status.phase == Some(DefragPhase::Failed)
        {
            let message = ready.message.clone();
            context
                .event(
                    &*defrag,
                    EventType::Warning,
                    Reason::of(&ready.reason),
                    message,
                )
                .await;
        }
    }
    Ok(Next::After(POLL))
}

/// `None` leaves the status to the cluster controller.
fn next_status(
    defrag: &EtcdDefrag,
    cluster: Result<&EtcdCluster, &NoCluster>,
    ahead: Option<String>,
    now: Timestamp,
) -> Option<EtcdDefragStatus> {
    let mut status = defrag.status.clone().unwrap_or_default();
    let (name, running) = (
        &defrag.spec.cluster_ref.name,
        defrag.phase() == DefragPhase::Running,
    );
    let ready = cluster.ok().and_then(|cluster| cluster.condition("Ready"));
    let (reason, cause) = match (cluster, ahead, ready) {
        _ if is_restored_request(defrag) => (Reason::NotRunAgain, NOT_RUN_AGAIN.into()),
        (Err(missing), ..) => missing.explain(name),
        (_, Some(ahead), _) => (
            Reason::Queued,
            format!("the EtcdDefrag {ahead} comes first"),
        ),
        (_, _, Some(ready)) if ready.status == "True" || ready.reason == Reason::Defragmenting => {
            return None;
        }
        (_, _, Some(ready)) => (
            Reason::ClusterNotReady,
            format!("EtcdCluster {name}: {}", ready.message),
        ),
        (_, _, None) => (
            Reason::ClusterNotReady,
            format!("EtcdCluster {name} has not formed yet"),
        ),
    };
    let finished = status
        .members
        .iter()
        .filter_map(|row| row.finished_at.as_ref());
    let moments = finished
        .chain(&status.started_at)
        .chain(&defrag.metadata.creation_timestamp);
    let waited = now.duration_since(moments.map(|time| time.0).max()?);
    let limit = match (cluster, running) {
        (Err(NoCluster::Absent), _) => CLUSTER_GRACE,
        (Err(NoCluster::Unreadable(_)), _) => SignedDuration::MAX,
        (_, true) => STALL_LIMIT,
        (_, false) => START_LIMIT,
    };
    let message = if waited > limit || reason == Reason::NotRunAgain {
        status.phase = Some(DefragPhase::Failed);
        status.completed_at = Some(conditions::time(now));
        let rows = status.members.iter_mut();
        for row in rows.filter(|row| row.outcome == DefragOutcome::Pending) {
            (row.outcome, row.reason) = (DefragOutcome::Skipped, Some(Reason::Aborted.into()));
        }
        match reason {
            Reason::NotRunAgain => cause,
            _ => format!("gave up after {limit:#}: {cause}"),
        }
    } else if running {
        return None;
    } else {
        status.phase = Some(DefragPhase::Pending);
        cause
    };
    let (ready, generation) = (Condition::no(reason, message), defrag.metadata.generation);
    let failed = status.phase == Some(DefragPhase::Failed);
    conditions::set_ready(&mut status.conditions, ready, failed, generation, now);
    Some(status)
}

async fn expire(context: &Context, defrag: &EtcdDefrag) -> Result<Next> {
    let finished = defrag.status.as_ref().and_then(|s| s.completed_at.as_ref());
    let ttl = defrag.spec.ttl_seconds_after_finished;
    let (Some(finished), Some(ttl), None) = (finished, ttl, &defrag.metadata.deletion_timestamp)
    else {
        return Ok(Next::OnChange);
    };
    let left = SignedDuration::from_secs(ttl.into()) - Timestamp::now().duration_since(finished.0);
    if let Ok(left) = Duration::try_from(left) {
        // Timers have a limited range, and a TTL may be decades.
        return Ok(Next::After(left.min(Duration::from_hours(24))));
    }
    let as_observed = DeleteParams::default().preconditions(Preconditions {
        uid: defrag.uid(),
        resource_version: defrag.resource_version(),
    });
    let key = Key::of(defrag);
    let api = context.api::<EtcdDefrag>(&key.namespace);
    took_effect(api.delete(&key.name, &as_observed).await)?;
    Ok(Next::OnChange)
}

/// False if the object has changed or gone meanwhile, which wakes it again.
fn took_effect<T>(outcome: kube::Result<T>) -> kube::Result<bool> {
    match outcome {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_absent_cluster_fails_a_defragmentation() {
        let phase_after_a_day = |phase: &str, missing| {
            let metadata = json!({"creationTimestamp": Timestamp::UNIX_EPOCH});
            let spec = json!({"clusterRef": {"name": "c"}});
            let defrag = json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}});
            let defrag = serde_json::from_value(defrag).unwrap();
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24);
            next_status(&defrag, Err(missing), None, now)?.phase
        };
        let unreadable = NoCluster::Unreadable("unknown variant".into());
        assert_eq!(
            phase_after_a_day("Pending", &unreadable),
            Some(DefragPhase::Pending)
        );
        assert_eq!(phase_after_a_day("Running", &unreadable), None);
        assert_eq!(
            phase_after_a_day("Running", &NoCluster::Absent),
            Some(DefragPhase::Failed)
        );
    }
}
