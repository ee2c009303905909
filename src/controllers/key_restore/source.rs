//! Finds the backup that a request names.

use anyhow::Result;

use crate::{
    api::{
        Encryption, EtcdCluster, EtcdKeyRestore, EtcdSnapshot, Location, Reason, SecretFile,
        SnapshotPhase::{Complete, Failed, Pending},
    },
    runtime::{Context, Key, job::Outcome, object},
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
                    of_snapshot(name, &snapshot, context.clusters.get(&of).as_deref())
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
fn of_snapshot(
    name: &str,
    snapshot: &EtcdSnapshot,
    of: Option<&EtcdCluster>,
) -> Result<Source, Outcome> {
    let artifact = snapshot.status.as_ref().and_then(|it| it.artifact.as_ref());
    let artifact = match (snapshot.phase(), artifact) {
        (Some(Complete), Some(artifact)) => artifact,
        (Some(Complete | Failed), _) => {
            return unusable(format!(
                "EtcdSnapshot {name} has stored nothing; name another"
            ));
        }
        _ => {
            let cause = format!("Waiting for EtcdSnapshot {name} to complete");
            return Err(Outcome::new(Pending, Reason::WaitingForSnapshot, cause));
        }
    };
    let present = of.and_then(|it| Some(&it.spec.backup.as_ref()?.destination));
    let Some(folder) = snapshot.destination().or(present) else {
        let uri = &artifact.uri;
        return unusable(format!(
            "No spec names the folder of EtcdSnapshot {name} any more; set spec.source to {uri}"
        ));
    };
    // The same folder may have other credentials by now.
    let own = of.and_then(|it| it.spec.backup_to(folder));
    let folder = own.as_ref().map_or(folder, |own| &own.destination);
    let object = artifact.uri.rsplit('/').next().unwrap_or_default();
    let encryption = snapshot.spec.encryption.clone();
    let identity = encryption
        .as_ref()
        .and_then(|it| it.identity_secret_ref.clone());
    Ok(Source {
        location: folder.with_key(&format!("{}{object}", folder.as_folder().key())),
        identity: identity.or_else(|| own.as_ref()?.identity().cloned()),
        sha256: artifact.checksum.clone(),
        is_own: false,
        snapshot_folder: Some((folder.clone(), encryption)),
    })
}
