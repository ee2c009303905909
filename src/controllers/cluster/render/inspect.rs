//! The Job that lists a new cluster's backup folder.

use crate::{
    api::{Backup, EtcdCluster},
    runtime::{Settings, job},
};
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
