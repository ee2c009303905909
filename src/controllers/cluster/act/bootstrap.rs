//! The Job that lists a new cluster's backup folder.

use super::{Actor, StepError, sync::SyncWrite};
use crate::{
    agent_api::InspectJob,
    api::names,
    controllers::cluster::{model::BackupFolder, render::inspect::job_name},
    runtime::{
        Key,
        agent_pod::{self, Attachments, StoreUse},
        claim_holder, object,
    },
};
use anyhow::Context as _;
use futures::FutureExt;
use kube::ResourceExt;

pub async fn inspect_folder(actor: &Actor<'_>) -> Result<(), StepError> {
    let (context, cluster) = (actor.context, &*actor.observed.objects.cluster);
    let backup = cluster.spec.backup.as_ref().ok_or(StepError::Stale)?;
    let image = context.settings.operator_image.as_deref().context(
        "spec.backup needs the operator's image: start the manager with --operator-image or OPERATOR_IMAGE",
    )?;
    let mut attached = Attachments::default();
    // A new volume has no file system yet, and gets none if it is mounted read-only.
    let location = attached.store(&backup.destination.as_folder(), StoreUse::Write);
    let (name, work) = (
        job_name(&context.settings, cluster, backup),
        InspectJob { location },
    );
    let mut job = agent_pod::job(&name, cluster, cluster, &work, attached, image);
    claim_holder::join(context, &mut job).await?;
    actor.create(&job).await
}

/// Deletes the Jobs whose answer is not needed, or will not come.
pub fn sync<'a>(actor: &'a Actor<'a>) -> Vec<SyncWrite<'a>> {
    let (context, cluster) = (actor.context, &*actor.observed.objects.cluster);
    let needed = match actor.observed.observation.bootstrap.folder {
        BackupFolder::Irrelevant | BackupFolder::Unanswered(_) => None,
        _ => (cluster.spec.backup.as_ref())
            .map(|backup| job_name(&context.settings, cluster, backup)),
    };
    let role = agent_pod::role::<InspectJob>();
    let spent = context
        .jobs
        .of(&Key::of(cluster))
        .into_iter()
        .filter(|job| {
            job.labels().get(names::MEMBER_LABEL) == Some(&role)
                && object::belongs_to(&**job, cluster)
                && job.metadata.name != needed
                && job.metadata.deletion_timestamp.is_none()
        });
    spent
        .map(|job| async move { Ok(object::delete(context, &*job).await?) }.boxed())
        .collect()
}
