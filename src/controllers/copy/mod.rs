//! The EtcdBackupCopy controller: one Job for each copy, run once.

mod plan;

use crate::{
    api::{EtcdBackupCopy, SnapshotPhase},
    runtime::{
        Context, Key, Next, assigned_ids,
        job::{self, Found, Outcome, Progress},
        object,
    },
};
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::{ResourceExt, api::DeleteParams};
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
    let name = job::name(&key.name, "copy");
    let found = job::find(&context, &copy, &name).await?;
    let is_deleting = copy.metadata.deletion_timestamp.is_some();
    if let (Found::Ours(job), true) = (&found, is_deleting) {
        if job.metadata.deletion_timestamp.is_none() {
            let jobs = context.api::<Job>(&key.namespace);
            jobs.delete(&name, &DeleteParams::foreground()).await?;
        }
        return Ok(Next::After(POLL));
    }
    if is_deleting || plan::is_finished(&copy) {
        object::set_finalizer(&context, &copy, FINALIZER, false).await?;
        return Ok(Next::OnChange);
    }
    let (outcome, report) = match found {
        Found::Ours(job) => plan::follow(&copy, &name, job::observe(&context, &job).await?),
        Found::Foreign(_) | Found::Absent => (start(&context, &copy, &name).await?, None),
    };
    let status = plan::status(&copy, &outcome, report, Timestamp::now());
    job::record(&context, &copy, copy.status.as_ref(), &status, outcome).await?;
    Ok(Next::After(POLL))
}

async fn start(context: &Context, copy: &EtcdBackupCopy, name: &str) -> Result<Outcome> {
    let assignment = assigned_ids::read(context, &Key::of(copy).namespace).await?;
    let job = match plan::start(copy, name, &context.settings, assignment.map(|it| it.ids)) {
        Ok(job) => job,
        Err(outcome) => return Ok(outcome),
    };
    object::set_finalizer(context, copy, FINALIZER, true).await?;
    Ok(match job::create(context, job).await? {
        Ok(()) => plan::follow(copy, name, Progress::Starting).0,
        Err(refusal) => Outcome::new(
            SnapshotPhase::Pending,
            refusal.job_reason(),
            refusal.to_string(),
        ),
    })
}
