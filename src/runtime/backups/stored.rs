//! Where the backup of an EtcdSnapshot is.

use crate::api::{
    Backup, EtcdCluster, EtcdSnapshot, Location,
    SnapshotPhase::{Complete, Failed},
};
use kube::ResourceExt;

pub struct Stored {
    pub folder: Location,
    pub object: Location,
    pub sha256: Option<String>,
    /// The cluster's settings for that folder, if it still writes there.
    pub own: Option<Backup>,
}

pub enum NotStored {
    Yet(String),
    Unusable(String),
}

/// `of` is the cluster that it was taken of.
pub fn locate(snapshot: &EtcdSnapshot, of: Option<&EtcdCluster>) -> Result<Stored, NotStored> {
    let name = snapshot.name_any();
    let artifact = snapshot.status.as_ref().and_then(|it| it.artifact.as_ref());
    let artifact = match (snapshot.phase(), artifact) {
        (Some(Complete), Some(artifact)) => artifact,
        (Some(Complete | Failed), _) => {
            let why = format!("EtcdSnapshot {name} has stored nothing; name another");
            return Err(NotStored::Unusable(why));
        }
        _ => {
            let why = format!("Waiting for EtcdSnapshot {name} to complete");
            return Err(NotStored::Yet(why));
        }
    };
    // Where it has recorded no folder, the checksum shows whether the present one is it.
    let present = of.and_then(|it| Some(&it.spec.backup.as_ref()?.destination));
    let folder = snapshot.destination().or(present).ok_or_else(|| {
        NotStored::Unusable(format!(
            "No spec names the folder of EtcdSnapshot {name} any more; set spec.source to {}",
            artifact.uri
        ))
    })?;
    // The same folder may have other credentials by now.
    let own = of.and_then(|it| it.spec.backup_to(folder));
    let folder = own.as_ref().map_or(folder, |own| &own.destination).clone();
    let object = artifact.uri.rsplit('/').next().unwrap_or_default();
    Ok(Stored {
        object: folder.with_key(&format!("{}{object}", folder.as_folder().key())),
        sha256: artifact.checksum.clone(),
        folder,
        own,
    })
}
