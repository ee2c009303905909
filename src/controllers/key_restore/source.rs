//! Finds the backup that a request names.

use anyhow::Result;

use crate::{
    api::{
        Encryption, EtcdCluster, EtcdKeyRestore, EtcdSnapshot, Location, Reason, SecretFile,
        SnapshotPhase::{Failed, Pending},
    },
    runtime::{
        Context, Key,
        backups::stored::{self, NotStored},
        job::Outcome,
        object,
    },
};

#[derive(Default)]
pub struct Source {
    pub location: Location,
    pub identity: Option<SecretFile>,
    pub sha256: Option<String>,
    /// It is one of the cluster's backup folders, or lies in one.
    pub is_own: bool,
    /// Where the EtcdSnapshot was written, and how it was encrypted.
    pub snapshot_folder: Option<(Location, Option<Encryption>)>,
}

fn unusable<T>(cause: impl Into<String>) -> Result<T, Outcome> {
    Err(Outcome::new(Failed, Reason::NoSource, cause))
}

pub async fn find(
    context: &Context,
    request: &EtcdKeyRestore,
    cluster: &EtcdCluster,
) -> Result<Result<Source, Outcome>> {
    let (spec, namespace) = (&request.spec, Key::of(request).namespace);
    let at = |location| Source {
        location,
        ..Source::default()
    };
    let source = match (&spec.source, &spec.snapshot_ref, &cluster.spec.backup) {
        (Some(source), ..) if source.key().trim().is_empty() && source.url.is_none() => unusable(
            "spec.source has no key or subPath; name a snapshot, or a backup folder ending in /",
        ),
        (Some(source), ..) => Ok(at(source.clone())),
        (None, Some(reference), _) => {
            let (api, name) = (context.api::<EtcdSnapshot>(&namespace), &reference.name);
            match object::is_name(name) {
                true if let Some(snapshot) = api.get_opt(name).await? => {
                    let of = Key::new(&namespace, &snapshot.spec.cluster_ref.name);
                    of_snapshot(&snapshot, context.clusters.get(&of).as_deref())
                }
                _ => unusable(format!(
                    "There is no EtcdSnapshot {name:?}; name its object in spec.source instead"
                )),
            }
        }
        (None, None, Some(backup)) => Ok(at(backup.destination.as_folder())),
        (None, None, None) => {
            unusable("The EtcdCluster has no spec.backup; set spec.source or spec.snapshotRef")
        }
    };
    Ok(source.and_then(|mut source| {
        let (location, key) = (&source.location, source.location.key());
        let folder = location.with_key(key.rsplit_once('/').map_or("", |it| it.0));
        let own = cluster.spec.backup_to(&folder);
        if own.is_some() && key.ends_with('/') && spec.target.is_none() && spec.timeline.is_none() {
            return unusable(
                "The newest backup in the cluster's own folder will be its present state; set spec.target, or name one snapshot",
            );
        }
        let usual = own.as_ref().or(cluster.spec.backup.as_ref());
        let usual = usual.and_then(|it| it.identity().cloned());
        source.identity = (spec.identity_secret_ref.clone().or(source.identity)).or(usual);
        source.is_own = own.is_some();
        Ok(source)
    }))
}

/// `of` is the cluster that it was taken of.
fn of_snapshot(snapshot: &EtcdSnapshot, of: Option<&EtcdCluster>) -> Result<Source, Outcome> {
    let stored = match stored::locate(snapshot, of) {
        Ok(stored) => stored,
        Err(NotStored::Yet(why)) => {
            return Err(Outcome::new(Pending, Reason::WaitingForSnapshot, why));
        }
        Err(NotStored::Unusable(why)) => return unusable(why),
    };
    let encryption = snapshot.spec.encryption.clone();
    let identity = (encryption.as_ref()).and_then(|it| it.identity_secret_ref.clone());
    Ok(Source {
        location: stored.object,
        identity: identity.or_else(|| stored.own.as_ref()?.identity().cloned()),
        sha256: stored.sha256,
        is_own: false,
        snapshot_folder: Some((stored.folder, encryption)),
    })
}
