//! The EtcdBackupCopy controller: one Job for each copy, run once.

mod plan;

use crate::{
    api::{EtcdBackupCopy, Reason, SnapshotPhase},
    runtime::{
        Context, Key, Next, claim_holder,
        job::{self, Progress},
        object,
    },
};
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    runtime::events::EventType,
};
use plan::Outcome;
use serde_json::json;
use std::{sync::Arc, time::Duration};

/// Held while a Job may run, so that nothing writes to the target once the object is gone.
const FINALIZER: &str = "etcd-operator.cozystack.io/stop-copy";
/// A copy belongs to no cluster, so its Job is not among those that are watched.
const POLL: Duration = Duration::from_secs(2);

pub async fn reconcile(context: Arc<Context>, key: Key) -> Result<Next> {
    let is_done = |copy: &EtcdBackupCopy| {
        plan::is_finished(copy) && !copy.finalizers().iter().any(|name| name == FINALIZER)
    };
    if context.copies.get(&key).is_none_or(|copy| is_done(&copy)) {
        return Ok(Next::OnChange);
    }
    // Live, so that a stale phase can neither start a second Job nor overwrite a result.
    let copies = context.api::<EtcdBackupCopy>(&key.namespace);
    let Some(copy) = copies.get_opt(&key.name).await? else {
        return Ok(Next::OnChange);
    };
    let jobs = context.api::<Job>(&key.namespace);
    let name = job::name(&key.name, "copy");
    let existing = jobs.get_opt(&name).await?;
    let own = existing
        .as_ref()
        .filter(|job| object::belongs_to(*job, &copy));
    let is_leaving = copy.metadata.deletion_timestamp.is_some();
    if let Some(job) = own.filter(|_| is_leaving) {
        if job.metadata.deletion_timestamp.is_none() {
            jobs.delete(&name, &DeleteParams::foreground()).await?;
        }
        return Ok(Next::After(POLL));
    }
    if is_leaving || plan::is_finished(&copy) {
        hold(&context, &copy, false).await?;
        return Ok(Next::OnChange);
    }
    let outcome = match own {
        Some(job) => plan::follow(&name, job::observe(&context, job).await?),
        None => match plan::start(&copy, &name, existing.is_some(), &context.settings) {
            Ok(job) => create(&context, &copy, job).await?,
            Err(outcome) => outcome,
        },
    };
    record(&context, &copy, outcome).await?;
    Ok(Next::After(POLL))
}

async fn create(context: &Context, copy: &EtcdBackupCopy, mut job: Job) -> Result<Outcome> {
    claim_holder::join(context, &mut job).await?;
    hold(context, copy, true).await?;
    let jobs = context.api::<Job>(&Key::of(copy).namespace);
    match jobs.create(&PostParams::default(), &job).await {
        Ok(_) => Ok(plan::follow(&job.name_any(), Progress::Starting)),
        // Invalid settings, a quota, a policy or a webhook that is down: the user must hear of it.
        Err(kube::Error::Api(refusal)) if refusal.code != 409 => {
            let cause = format!("the Job was refused: {}", refusal.message);
            Ok(Outcome::trouble(
                SnapshotPhase::Pending,
                Reason::JobRefused,
                cause,
            ))
        }
        Err(error) => Err(error.into()),
    }
}

async fn hold(context: &Context, copy: &EtcdBackupCopy, held: bool) -> Result<()> {
    let mut finalizers = copy.finalizers().to_vec();
    finalizers.retain(|name| name != FINALIZER);
    if (finalizers.len() < copy.finalizers().len()) == held {
        return Ok(());
    }
    finalizers.extend(held.then(|| FINALIZER.into()));
    let metadata = json!({"resourceVersion": copy.resource_version(), "finalizers": finalizers});
    let (key, patch) = (Key::of(copy), Patch::Merge(json!({"metadata": metadata})));
    let copies = context.api::<EtcdBackupCopy>(&key.namespace);
    copies
        .patch(&key.name, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

async fn record(context: &Context, copy: &EtcdBackupCopy, outcome: Outcome) -> Result<()> {
    let status = plan::status(copy, &outcome, Timestamp::now());
    if copy.status.as_ref() == Some(&status) {
        return Ok(());
    }
    context.write_status(copy, &status).await?;
    let kind = match outcome.phase {
        SnapshotPhase::Complete => EventType::Normal,
        SnapshotPhase::Failed => EventType::Warning,
        SnapshotPhase::Pending | SnapshotPhase::Started => return Ok(()),
    };
    (context.event(copy, kind, outcome.reason, outcome.message)).await;
    Ok(())
}
