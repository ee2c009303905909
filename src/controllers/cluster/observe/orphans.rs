//! What names a cluster that the cache lacks.

use crate::{
    api::{EtcdCluster, EtcdRestore},
    controllers::cluster::model::{Orphans, has_member_finalizer},
    runtime::{Context, Key},
};
use kube::ResourceExt;
use std::sync::Arc;

/// Empty unless a live read proves that the cluster is gone: it may belong to another manager's
/// selector, or the cache may be about to show it.
pub async fn observe(context: &Context, key: &Key) -> kube::Result<Orphans> {
    let is_open = |restore: &Arc<EtcdRestore>| super::restore::request(restore).is_open();
    let mut orphans = Orphans {
        members: context.members.of(key),
        restores: context.restores.of(key),
    };
    orphans
        .members
        .retain(|member| has_member_finalizer(member));
    if orphans.members.is_empty() && !orphans.restores.iter().any(is_open) {
        return Ok(Orphans::default());
    }
    // Listed, since the name is a user's text.
    let clusters = context.api::<EtcdCluster>(&key.namespace);
    let clusters = clusters.list_metadata(&Default::default()).await?;
    let cluster = clusters.iter().find(|it| it.name_any() == key.name);
    if cluster.is_some_and(|it| it.metadata.deletion_timestamp.is_none()) {
        return Ok(Orphans::default());
    }
    orphans.restores = super::restore::live(context, key, &mut Vec::new()).await?;
    orphans.restores.retain(is_open);
    Ok(orphans)
}
