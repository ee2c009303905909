//! The EtcdKeyRestore controller: waits until the backups hold the present state, then runs one Job.

mod finished;
mod job;
mod source;
mod start;
mod status;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use self::finished::Finished;
use crate::{
    api::{
        EtcdCluster, EtcdKeyRestore, EtcdKeyRestoreStatus, Reason,
        SnapshotPhase::{Failed, Pending},
        is_restored_request,
    },
    runtime::{
        Context, Key, Next, access,
        agent_pod::Platform,
        backups,
        job::{self as jobs, Found, Outcome, Progress},
        object::{self, NoCluster},
    },
};

/// Neither the cluster nor the log wakes a request, and a person is waiting.
const POLL: Duration = Duration::from_secs(1);
/// A request that waited for longer would take effect when nobody expects it.
const START_LIMIT: SignedDuration = SignedDuration::from_hours(2);
/// One `kubectl apply` may create the request just before its cluster.
const CLUSTER_GRACE: SignedDuration = SignedDuration::from_secs(10);

pub async fn reconcile(context: Arc<Context>, key: Key) -> Result<Next> {
    let Some(cached) = context
        .key_restores
        .get(&key)
        .filter(|it| !it.is_finished())
    else {
        return Ok(Next::OnChange);
    };
    let cluster_key = Key::new(&key.namespace, &cached.spec.cluster_ref.name);
    let Some(cluster) = object::cluster(&context, &cluster_key).await? else {
        return Ok(Next::After(POLL * 3));
    };
    // Live, so that a stale phase can neither start a second Job nor overwrite a result.
    let live = context.api::<EtcdKeyRestore>(&key.namespace);
    let live = live.get_opt(&key.name).await?;
    let is_open =
        |it: &EtcdKeyRestore| !it.is_finished() && it.metadata.deletion_timestamp.is_none();
    let Some(request) = live.filter(is_open) else {
        return Ok(Next::OnChange);
    };
    let (name, cluster) = (jobs::name(&key.name, "keys"), cluster.as_deref());
    let mut new = request.status.clone().unwrap_or_default();
    let outcome = match jobs::find(&context, &request, &name).await? {
        Found::Ours(job) => {
            let progress = jobs::observe(&context, &job).await?;
            if matches!(progress, Progress::Blocked(_))
                && cluster.is_ok_and(|it| jobs::is_outdated(&job, it))
            {
                object::delete(&context, &*job).await?;
            }
            let outcome = status::follow(&request, &name, progress, &mut new);
            if outcome.phase.is_final() && !request.spec.dry_run && cluster.is_ok() {
                finished::record(&context, &cluster_key, &request, outcome.phase).await?;
            }
            outcome
        }
        // A Job that was lost is made again, and goes on where that one stopped.
        Found::Foreign(_) | Found::Absent => {
            match begin(&context, &request, cluster, &name, &mut new).await? {
                Outcome {
                    phase: Pending,
                    reason,
                    message,
                } if age(&request) > START_LIMIT => Outcome::new(
                    Failed,
                    reason,
                    format!("gave up after {START_LIMIT:#}: {message}"),
                ),
                outcome => outcome,
            }
        }
    };
    status::conclude(&request, &outcome, &mut new, Timestamp::now());
    jobs::record(&context, &request, request.status.as_ref(), &new, outcome).await?;
    Ok(Next::After(POLL))
}

fn age(request: &EtcdKeyRestore) -> SignedDuration {
    let created = request.metadata.creation_timestamp.as_ref();
    created.map_or(SignedDuration::ZERO, |it| {
        Timestamp::now().duration_since(it.0)
    })
}

async fn begin(
    context: &Context,
    request: &EtcdKeyRestore,
    cluster: Result<&EtcdCluster, &NoCluster>,
    name: &str,
    status: &mut EtcdKeyRestoreStatus,
) -> Result<Outcome> {
    let (spec, cluster_name) = (&request.spec, &request.spec.cluster_ref.name);
    if let Some(outcome) = cluster.ok().and_then(|it| Finished::repeat(it, request)) {
        return Ok(outcome);
    }
    if is_restored_request(request) {
        return Ok(Outcome::not_run_again());
    }
    let cluster = match cluster {
        Ok(cluster) => cluster,
        Err(missing) => {
            let (reason, cause) = missing.explain(cluster_name);
            let is_final = *missing == NoCluster::Absent && age(request) > CLUSTER_GRACE;
            return Ok(Outcome::new(
                if is_final { Failed } else { Pending },
                reason,
                cause,
            ));
        }
    };
    let Some(image) = &context.settings.operator_image else {
        return Ok(Outcome::no_image());
    };
    let source = match source::find(context, request, cluster).await? {
        Ok(source) => source,
        Err(outcome) => return Ok(outcome),
    };
    let access = access::for_agent(context, cluster);
    if cluster.spec.suspend && !spec.dry_run {
        let cause = format!("EtcdCluster {cluster_name} has spec.suspend set");
        return Ok(Outcome::new(Pending, Reason::ClusterSuspended, cause));
    }
    if cluster.standby().is_some() {
        let cause = format!(
            "EtcdCluster {cluster_name} is a standby; restore the keys at the site that serves"
        );
        return Ok(Outcome::new(Failed, Reason::ClusterIsStandby, cause));
    }
    // Its snapshot would also hide a final one.
    let is_moving = backups::frozen_by(cluster).is_some()
        || cluster.is(backups::FROZEN)
        || cluster.is_to_follow();
    if is_moving && !spec.dry_run {
        let cause =
            format!("EtcdCluster {cluster_name} is stopping its writes for a move or a switchover");
        return Ok(Outcome::new(Pending, Reason::ClusterNotAvailable, cause));
    }
    if !cluster.is("Available") || access.endpoints.is_empty() {
        let cause = format!("EtcdCluster {cluster_name} is not available");
        return Ok(Outcome::new(Pending, Reason::ClusterNotAvailable, cause));
    }
    // The Job follows only once the status has the revision, so that no crash can lose it.
    if status.start_revision.is_none() && !spec.dry_run && !spec.skip_backup {
        return start::record(context, request, cluster, &source, status).await;
    }
    let platform = Platform::of(image, &context.settings, cluster);
    let job = job::render(name, request, cluster, &source, access, platform);
    Ok(match jobs::create(context, job).await? {
        Ok(()) => status::follow(request, name, Progress::Starting, status),
        Err(refusal) => Outcome::new(Pending, refusal.job_reason(), refusal.to_string()),
    })
}
