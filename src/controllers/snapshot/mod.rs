//! The EtcdSnapshot controller: one Job for each snapshot, run once.

mod plan;

use crate::{
    agent_api::SnapshotJob,
    api::{
        Compression, DefragPhase, EtcdCluster, EtcdDefrag, EtcdSnapshot, Location, Reason,
        SnapshotPhase, is_restored_request, names,
    },
    runtime::{
        Context, Key, Next,
        access::{self, AgentAccess},
        agent_pod::{self, Attachments, Platform, StoreUse},
        backups,
        job::{self, Found, Outcome, Progress},
        object::{self, NoCluster, Refusal},
        untyped,
    },
};
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::{
    Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use plan::Step;
use std::{sync::Arc, time::Duration};

/// How often an unfinished snapshot is reconciled, since clusters and Events do not wake it.
const POLL: Duration = Duration::from_secs(3);
/// How long a finished Job stays, for its log. The controller deletes it: a TTL on the Job could
/// take the result away while no manager runs.
const KEEP_JOB: Duration = Duration::from_secs(600);

/// On the Job: the folder that the cluster's spec named when it was made.
const DESTINATION_ANNOTATION: &str = "etcd-operator.cozystack.io/destination";

pub async fn reconcile(context: Arc<Context>, key: Key) -> Result<Next> {
    let Some(cached) = context.snapshots.get(&key) else {
        return Ok(Next::OnChange);
    };
    if let Some(finished) = cached.finished_at() {
        return clean_up(&context, &cached, finished).await;
    }
    // One that the operator asked for is only a record, of which the backup folder has its own.
    if is_restored_request(&*cached) && cached.annotations().contains_key(names::CAUSE_ANNOTATION) {
        object::delete(&context, &*cached).await?;
        return Ok(Next::OnChange);
    }
    let cluster_key = Key::new(&key.namespace, &cached.spec.cluster_ref.name);
    let Some(cluster) = object::cluster(&context, &cluster_key).await? else {
        return Ok(Next::After(POLL));
    };
    // Live, so that a stale phase can neither start a second Job nor overwrite a result.
    let live = context
        .api::<EtcdSnapshot>(&key.namespace)
        .get_opt(&key.name)
        .await?;
    let Some(snapshot) =
        live.filter(|s| s.finished_at().is_none() && s.meta().deletion_timestamp.is_none())
    else {
        return Ok(Next::OnChange);
    };
    let (name, cluster) = (job_key(&key).name, cluster.as_deref());
    let mut outdated = None;
    let found = job::find(&context, &snapshot, &name).await?;
    let destination = match &found {
        Found::Ours(job) => job.annotations().get(DESTINATION_ANNOTATION),
        _ => None,
    };
    let destination = destination.and_then(|json| serde_json::from_str(json).ok());
    let result = match found {
        Found::Ours(job) => match job::observe(&context, &job).await? {
            Progress::Blocked(_) if cluster.is_ok_and(|it| job::is_outdated(&job, it)) => {
                outdated = Some(job);
                let message = format!("Replacing Job {name}, since the cluster's spec has changed");
                (
                    Outcome::new(SnapshotPhase::Pending, Reason::PodCannotStart, message),
                    None,
                )
            }
            progress => plan::follow(&snapshot, &name, progress),
        },
        Found::Foreign(taken) => (
            start(&context, &snapshot, cluster, Some(taken)).await?,
            None,
        ),
        Found::Absent => (start(&context, &snapshot, cluster, None).await?, None),
    };
    let outcome = result.0.clone();
    let mut status = plan::status(&snapshot, result, Timestamp::now());
    status.destination = destination.filter(|_| outdated.is_none());
    job::record(
        &context,
        &snapshot,
        snapshot.status.as_ref(),
        &status,
        outcome,
    )
    .await?;
    // After the status: a snapshot that has started and has no Job fails.
    if let Some(job) = outdated {
        object::delete(&context, &*job).await?;
    }
    Ok(Next::After(POLL))
}

async fn start(
    context: &Context,
    snapshot: &EtcdSnapshot,
    cluster: Result<&EtcdCluster, &NoCluster>,
    name_taken: Option<Refusal>,
) -> Result<Outcome> {
    let access = cluster
        .map(|cluster| access::for_agent(context, cluster))
        .unwrap_or_default();
    let facts = plan::Facts {
        snapshot,
        cluster,
        operator_image: context.settings.operator_image.as_deref(),
        has_endpoints: !access.endpoints.is_empty(),
        name_taken,
        ahead: cluster.ok().and_then(|cluster| {
            let key = Key::of(cluster);
            plan::ahead(snapshot, cluster, &context.snapshots.of(&key))
                .or_else(|| unreadable_ahead(context, &key))
        }),
        defragmenting: defragmenting(context, snapshot).await?,
        now: Timestamp::now(),
    };
    let job = match plan::start(&facts) {
        Step::Report(outcome) => return Ok(outcome),
        Step::Freeze(cluster, outcome) => {
            freeze(context, cluster, snapshot).await?;
            return Ok(outcome);
        }
        Step::CreateJob {
            cluster,
            folder,
            image,
        } => {
            let platform = Platform::of(image, &context.settings, cluster);
            render(snapshot, cluster, folder, access, platform)
        }
    };
    let name = job.name_any();
    Ok(match job::create(context, job).await? {
        Ok(()) => plan::follow(snapshot, &name, Progress::Starting).0,
        Err(refusal) => facts.wait(refusal.job_reason(), refusal.to_string()),
    })
}

/// A snapshot that cannot be parsed may write to any folder, but only while its Job runs.
fn unreadable_ahead(context: &Context, cluster: &Key) -> Option<String> {
    let mut all = context.snapshots.unreadable().into_iter();
    let running = all.find(|(key, snapshot)| {
        let job = context.jobs.get(&job_key(key));
        key.namespace == cluster.namespace
            && snapshot.cluster.as_ref() == Some(&cluster.name)
            && job.and_then(|job| job.status.as_ref()?.active) > Some(0)
    });
    running.map(|(key, _)| key.name)
}

/// Live: a defragmentation that has just begun would block the member during the stream.
async fn defragmenting(context: &Context, snapshot: &EtcdSnapshot) -> Result<Option<String>> {
    let defrags = context.api::<EtcdDefrag>(&Key::of(snapshot).namespace);
    let defrags = untyped::erase(defrags).list(&ListParams::default()).await?;
    // One that cannot be parsed is not run.
    let mut defrags = defrags
        .iter()
        .filter_map(|it| untyped::parse::<EtcdDefrag>(it).ok());
    let running = defrags.find(|defrag| {
        defrag.spec.cluster_ref == snapshot.spec.cluster_ref
            && defrag.phase() == DefragPhase::Running
    });
    Ok(running.map(|defrag| defrag.name_any()))
}

/// The condition Frozen shows when the annotation has taken effect.
async fn freeze(context: &Context, cluster: &EtcdCluster, snapshot: &EtcdSnapshot) -> Result<()> {
    let mark = backups::freeze_mark(&snapshot.name_any(), cluster);
    let metadata = serde_json::json!({"annotations": {names::FROZEN_ANNOTATION: mark}});
    let patch = Patch::Merge(serde_json::json!({"metadata": metadata}));
    let key = Key::of(cluster);
    let clusters = context.api::<EtcdCluster>(&key.namespace);
    clusters
        .patch(&key.name, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

fn render(
    snapshot: &EtcdSnapshot,
    cluster: &EtcdCluster,
    folder: &Location,
    access: AgentAccess,
    platform: Platform,
) -> Job {
    let spec = &snapshot.spec;
    // Only in one of the cluster's own folders does it prune, refuse other clusters' backups and
    // inherit compression.
    let own = cluster.spec.backup_to(folder);
    let own = own.as_ref();
    let compression = spec.compression.or(own.map(|backup| backup.compression));
    let inherited = (own.or(cluster.spec.backup.as_ref())).and_then(|it| it.encryption.as_ref());
    let recorded = serde_json::to_string(folder)
        .ok()
        .filter(|_| spec.destination.is_none());
    // Pruning now could delete the very backup that a key restore is about to read.
    let prunes = !(snapshot.owner_references().iter()).any(|it| it.kind == "EtcdKeyRestore");
    let mut attached = Attachments::default();
    let etcd = attached.etcd(access);
    let folder = attached.store(folder, StoreUse::Write);
    let work = SnapshotJob {
        codecs: agent_pod::codecs(
            compression.unwrap_or(Compression::None),
            spec.encryption.as_ref().or(inherited),
        ),
        exclusive: own.is_some(),
        ancestry: backups::ancestry::of(cluster),
        take_over_from: own.and_then(|backup| backup.take_over_from.as_ref()?.parse().ok()),
        retention: (own.filter(|_| prunes).map(agent_pod::retention)).unwrap_or_default(),
        is_final: spec.is_final,
        uid: snapshot.uid(),
        lineage: cluster.status.as_ref().and_then(|s| s.lineage.clone()),
        cluster: Some(Key::of(cluster).to_string()),
        ..SnapshotJob::new(etcd, folder, snapshot.name_any())
    };
    let mut job = agent_pod::job(
        &job_key(&Key::of(snapshot)).name,
        snapshot,
        cluster,
        &work,
        attached,
        platform,
    );
    (job.annotations_mut()).extend(recorded.map(|json| (DESTINATION_ANNOTATION.into(), json)));
    job
}

/// Deletes the Job, and with a TTL the EtcdSnapshot, each in its time. The backup stays.
async fn clean_up(context: &Context, snapshot: &EtcdSnapshot, finished: Timestamp) -> Result<Next> {
    let age = Timestamp::now()
        .duration_since(finished)
        .try_into()
        .unwrap_or_default();
    let mut waits = Vec::new();
    if let Some(ttl) = snapshot.spec.ttl_seconds_after_finished {
        match Duration::from_secs(ttl.try_into().unwrap_or(0)).checked_sub(age) {
            Some(left) => waits.push(left),
            None => object::delete(context, snapshot).await?,
        }
    }
    if let Some(job) = context
        .jobs
        .get(&job_key(&Key::of(snapshot)))
        .filter(|job| object::belongs_to(&**job, snapshot))
    {
        match KEEP_JOB.checked_sub(age) {
            Some(left) => waits.push(left),
            None => object::delete(context, &*job).await?,
        }
    }
    // Timers have a limited range, and a TTL may be decades.
    let wait = waits
        .into_iter()
        .min()
        .map(|wait| wait.min(Duration::from_hours(24)));
    Ok(wait.map_or(Next::OnChange, Next::After))
}

fn job_key(snapshot: &Key) -> Key {
    Key::new(&snapshot.namespace, &job::name(&snapshot.name, "snapshot"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    /// The recipients of a snapshot with this spec, of a cluster that encrypts to `age1cluster`.
    fn recipients(mut spec: Value) -> Option<String> {
        let encryption = json!({"recipients": ["age1cluster"]});
        let backup =
            json!({"destination": {"pvc": {"claimName": "own"}}, "encryption": encryption});
        let cluster = json!({"version": "3.6.14", "backup": backup});
        spec["clusterRef"] = json!({"name": "c"});
        let object = |name, spec| json!({"metadata": {"name": name, "uid": "1"}, "spec": spec});
        let snapshot: EtcdSnapshot = from_value(object("s", spec)).unwrap();
        let cluster = from_value(object("c", cluster)).unwrap();
        let folder = snapshot.spec.destination.as_ref().unwrap();
        let job = render(
            &snapshot,
            &cluster,
            folder,
            AgentAccess::default(),
            Platform::default(),
        );
        let env = job.spec?.template.spec?.containers.remove(0).env?;
        let mut env = env.into_iter();
        env.find(|var| var.name == "SNAPSHOT_AGE_RECIPIENTS")?.value
    }

    #[test]
    fn a_snapshot_inherits_the_clusters_recipients_in_any_folder() {
        for claim in ["own", "other"] {
            let mut spec = json!({"destination": {"pvc": {"claimName": claim}}});
            assert_eq!(recipients(spec.clone()).as_deref(), Some("age1cluster"));
            spec["encryption"] = json!({"recipients": ["age1mine"]});
            assert_eq!(recipients(spec).as_deref(), Some("age1mine"));
        }
    }
}
