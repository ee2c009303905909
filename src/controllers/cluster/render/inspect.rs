//! The Job that lists a new cluster's backup folder.

use crate::{
    agent_api::InspectJob,
    api::{AssignedIds, Backup, EtcdCluster},
    runtime::{
        Settings,
        agent_pod::{self, Attachments, Platform, StoreUse},
        job,
    },
};
use anyhow::Context as _;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde_json::json;

/// An answer counts for one cluster and one destination, and corrected settings get a new Job.
pub fn job_name(settings: &Settings, cluster: &EtcdCluster, backup: &Backup) -> String {
    let (spec, image) = (&cluster.spec, &settings.operator_image);
    let pulled = (image, &spec.members.image_pull_secrets);
    let inputs = json!([cluster.uid(), backup.destination, spec.agents, pulled]);
    let suffix = format!("inspect-{}", job::fingerprint(&inputs.to_string()));
    job::name(&cluster.name_any(), &suffix)
}

pub fn job(
    settings: &Settings,
    cluster: &EtcdCluster,
    backup: &Backup,
    ids: Option<AssignedIds>,
) -> anyhow::Result<Job> {
    let image = settings.operator_image.as_deref().context(
        "spec.backup needs the operator's image: start the manager with --operator-image or OPERATOR_IMAGE",
    )?;
    let mut attached = Attachments::default();
    // A new volume has no file system yet, and gets none if it is mounted read-only.
    let location = attached.store(&backup.destination.as_folder(), StoreUse::Write);
    let (name, work) = (job_name(settings, cluster, backup), InspectJob { location });
    Ok(agent_pod::job(
        &name,
        cluster,
        cluster,
        &work,
        attached,
        Platform::new(image, settings, ids),
    ))
}
