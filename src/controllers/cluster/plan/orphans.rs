//! What becomes of the objects that name a cluster which does not exist.

use super::step::Step;
use crate::{
    api::{Reason, RestorePhase},
    controllers::cluster::model::{Orphans, RestoreProgress},
};
use kube::ResourceExt;

/// Its EtcdMembers would never go, and its EtcdRestores would replace the data of a later cluster.
pub fn steps(cluster: &str, orphans: &Orphans) -> Vec<Step> {
    let message = format!(
        "There is no EtcdCluster {cluster:?}; to start one from a backup, give it spec.bootstrap.restore"
    );
    let failures = orphans.restores.iter().map(|restore| Step::ReportRestore {
        uid: restore.uid().unwrap_or_default(),
        name: restore.name_any(),
        progress: RestoreProgress::new(RestorePhase::Failed, Reason::ClusterNotFound, &message),
    });
    let finalizers =
        (orphans.members.iter()).filter_map(|member| super::adopt::remove_finalizer(member));
    finalizers.map(Step::from).chain(failures).collect()
}
