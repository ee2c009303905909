//! Finds the backup that an EtcdRestore names.

use crate::{
    api::{EtcdCluster, EtcdRestore, EtcdSnapshot, Reason, parse_cluster_id},
    controllers::cluster::{model::BackupSource, render::restore_source::RestoreFrom},
    runtime::{
        Context, Key,
        backups::{
            standing::{self, Standing},
            stored::{self, NotStored},
        },
        object, untyped,
    },
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::ListParams;

/// Where the backup is, or why that cannot be said. `floor` is the last revision that was seen.
pub async fn find(
    context: &Context,
    cluster: &EtcdCluster,
    restore: &EtcdRestore,
    floor: i64,
) -> kube::Result<Result<(Vec<RestoreFrom>, BackupSource), BackupSource>> {
    let named = match (&restore.spec.source, &restore.spec.snapshot_ref) {
        (Some(source), _) if source.key().trim().is_empty() && source.url.is_none() => {
            Err(BackupSource::Unusable(
                "spec.source has no key or subPath; name a snapshot, or a backup folder ending in /"
                    .into(),
            ))
        }
        (Some(source), _) => Ok(RestoreFrom::new(source.clone())),
        (None, Some(reference)) => named_snapshot(context, cluster, &reference.name).await?,
        (None, None) if cluster.spec.backup.is_none() => Err(BackupSource::None),
        (None, None) => {
            let mut folders = own_folders(context, cluster, floor).await?;
            let present = cluster.status.as_ref().and_then(|it| it.cluster_id.as_deref());
            let asked = restore.spec.timeline.as_deref().and_then(parse_cluster_id);
            // The status says nothing of what a folder held of an earlier timeline.
            if asked.is_some() && asked != present.and_then(parse_cluster_id) {
                folders.iter_mut().for_each(|it| it.held_up_to = None);
            }
            return Ok(Ok((folders, BackupSource::Own)));
        }
    };
    Ok(named.map(|mut from| {
        let folder = from
            .location
            .key()
            .rsplit_once('/')
            .map_or("", |split| split.0);
        let own = cluster.spec.backup_to(&from.location.with_key(folder));
        let settings = own.as_ref().or(cluster.spec.backup.as_ref());
        from.identity = from
            .identity
            .or(settings.and_then(|it| it.identity().cloned()));
        match own.is_some() || cluster.spec.backup.is_none() {
            true => (vec![from], BackupSource::Own),
            false => (vec![from], BackupSource::Foreign),
        }
    }))
}

async fn own_folders(
    context: &Context,
    cluster: &EtcdCluster,
    floor: i64,
) -> kube::Result<Vec<RestoreFrom>> {
    let mut folders = standing::of(context, cluster);
    let is_listed_first = |it: &Standing| {
        let first = cluster.spec.backup_to(&it.backup.destination);
        first.is_some_and(|first| first.mirror == it.backup.mirror)
    };
    folders.retain(is_listed_first);
    let (has_mirrors, mut all) = (folders.len() > 1, Vec::new());
    let one_is_healthy = folders.iter().any(|it| it.is_healthy);
    for folder in &folders {
        let is_behind = one_is_healthy && !folder.is_healthy;
        let location = folder.backup.destination.as_folder();
        let condition = cluster.condition(&folder.backup.condition_type());
        let has_worked = folder
            .status
            .is_some_and(|it| it.last_snapshot_time.is_some());
        // Its own agents may be unable to start, which would keep this Pod from the other folders.
        let blocks = (is_behind && !has_worked)
            || condition.is_some_and(|it| it.reason == Reason::SnapshotFailing)
            || (is_behind && folder.log_failing_since.is_some());
        let is_unmounted = match location.pvc.as_ref().filter(|_| has_mirrors) {
            Some(pvc) => blocks || !is_bound(context, cluster, &pvc.claim_name).await?,
            None => false,
        };
        all.push(RestoreFrom {
            mirror: folder.backup.mirror.clone(),
            identity: folder.backup.identity().cloned(),
            held_up_to: held_up_to(cluster, folder, is_behind, floor).filter(|_| has_mirrors),
            has_usable_account: match one_is_healthy {
                true => folder.is_healthy,
                false => folder.backup.mirror.is_none() || has_worked,
            },
            is_unmounted,
            ..RestoreFrom::new(location)
        });
    }
    Ok(all)
}

/// How far another folder must reach to stand in for this one.
fn held_up_to(
    cluster: &EtcdCluster,
    folder: &Standing,
    is_behind: bool,
    floor: i64,
) -> Option<i64> {
    let id = cluster.status.as_ref()?.cluster_id.as_ref()?;
    let status = folder
        .status
        .filter(|it| it.last_snapshot_cluster_id.as_ref() == Some(id));
    Some(match status {
        None => 0,
        Some(_) if folder.backup.continuous.is_some() && !is_behind => floor,
        Some(status) => status.last_snapshot_revision.unwrap_or(floor),
    })
}

async fn is_bound(context: &Context, cluster: &EtcdCluster, name: &str) -> kube::Result<bool> {
    if !object::is_name(name) {
        return Ok(false);
    }
    let claims = context.api::<PersistentVolumeClaim>(&Key::of(cluster).namespace);
    let claim = claims.get_opt(name).await?;
    let claim = claim.filter(|it| it.metadata.deletion_timestamp.is_none());
    Ok(claim
        .and_then(|it| it.status?.phase)
        .is_some_and(|phase| phase == "Bound"))
}

async fn named_snapshot(
    context: &Context,
    cluster: &EtcdCluster,
    name: &str,
) -> kube::Result<Result<RestoreFrom, BackupSource>> {
    // Listed by name, which keeps a user's text out of the URL's path.
    let api = context.api::<EtcdSnapshot>(&Key::of(cluster).namespace);
    let field = format!("metadata.name={}", name.replace([',', '=', '!', '\\'], "_"));
    let (named, mut unreadable) = (ListParams::default().fields(&field), Vec::new());
    Ok(
        match untyped::list(api, &named, &mut unreadable).await?.first() {
            Some(snapshot) => {
                let of = Key::new(&Key::of(cluster).namespace, &snapshot.spec.cluster_ref.name);
                of_snapshot(snapshot, context.clusters.get(&of).as_deref())
            }
            None if let Some(why) = unreadable.pop() => Err(BackupSource::Awaited(why.to_string())),
            None => Err(BackupSource::Unusable(format!(
                "There is no EtcdSnapshot {name:?}; name its object in spec.source instead"
            ))),
        },
    )
}

/// `of` is the cluster that it was taken of.
fn of_snapshot(
    snapshot: &EtcdSnapshot,
    of: Option<&EtcdCluster>,
) -> Result<RestoreFrom, BackupSource> {
    let stored = stored::locate(snapshot, of).map_err(|lack| match lack {
        NotStored::Yet(why) => BackupSource::Awaited(why),
        NotStored::Unusable(why) => BackupSource::Unusable(why),
    })?;
    let encryption = snapshot.spec.encryption.as_ref();
    Ok(RestoreFrom {
        sha256: stored.sha256,
        identity: encryption
            .and_then(|it| it.identity_secret_ref.clone())
            .filter(|_| stored.own.is_none()),
        ..RestoreFrom::new(stored.object)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn a_snapshot_is_looked_for_where_it_was_written() {
        let folder = |path: &str| json!({"pvc": {"claimName": "b", "subPath": path}});
        let spec = json!({"version": "3.6.0", "backup": {"destination": folder("new")}});
        let cluster = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let artifact = json!({"uri": "file:///snapshot/data/old/s.db", "checksum": "sha256:ab"});
        let status =
            json!({"phase": "Complete", "artifact": artifact, "destination": folder("old")});
        let spec = json!({"clusterRef": {"name": "c"}});
        let snapshot = json!({"metadata": {"name": "s"}, "spec": spec, "status": status});
        let from = of_snapshot(&from_value(snapshot).unwrap(), Some(&cluster)).unwrap();
        assert_eq!(from.location.key(), "old/s.db");
        assert_eq!(from.sha256.as_deref(), Some("sha256:ab"));
    }
}
