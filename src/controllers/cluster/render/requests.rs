//! The EtcdDefrags, EtcdRestores and EtcdSnapshots that the operator itself asks for.

use super::restore::RestoreInputs;
use crate::{
    api::{
        DefragRule, EtcdCluster, EtcdDefrag, EtcdDefragSpec, EtcdRestore, EtcdRestoreSpec,
        EtcdSnapshot, Recover, Reference,
    },
    controllers::cluster::model::{BuildState, View, snapshot_name},
    runtime::{backups::standing::Standing, metadata},
};
use kube::ResourceExt;
use serde_json::json;

/// Longer than a schedule's window, within which the object shows that the run has been made.
const KEEP_RUN_SECONDS: i32 = 6 * 3600;

pub fn defrag(cluster: &EtcdCluster, name: &str, rule: DefragRule) -> EtcdDefrag {
    EtcdDefrag {
        metadata: metadata::for_object(cluster, name, None, &[]),
        spec: EtcdDefragSpec {
            cluster_ref: Reference {
                name: cluster.name_any(),
            },
            rule: Some(rule),
            ttl_seconds_after_finished: Some(KEEP_RUN_SECONDS),
        },
        status: None,
    }
}

pub fn recovery(cluster: &EtcdCluster, name: &str, cluster_id: u64) -> EtcdRestore {
    EtcdRestore {
        metadata: metadata::for_object(cluster, name, None, &[]),
        spec: EtcdRestoreSpec {
            cluster_ref: Reference {
                name: cluster.name_any(),
            },
            cluster_id: Some(format!("{cluster_id:016x}")),
            recover: Some(Recover {}),
            ..Default::default()
        },
        status: None,
    }
}

/// Into the first folder, unless the data came from a mirror or only a mirror is healthy.
pub fn last_snapshot(inputs: &RestoreInputs, folders: &[Standing]) -> anyhow::Result<EtcdSnapshot> {
    let View {
        spec, observation, ..
    } = inputs.view;
    let name = snapshot_name(inputs.record);
    let used = match &observation.restores.build {
        Some(BuildState::Done(_, report)) if report.mirror.is_some() => {
            folders.iter().find(|it| it.backup.mirror == report.mirror)
        }
        _ => None,
    };
    let folder = used.or(folders.iter().find(|it| it.is_healthy));
    let destination = folder
        .filter(|it| it.backup.mirror.is_some())
        .map(|it| &it.backup.destination);
    let asked = json!({"clusterRef": {"name": spec.name}, "destination": destination});
    let mut snapshot = EtcdSnapshot::new(&name, serde_json::from_value(asked)?);
    snapshot.metadata = metadata::for_object(inputs.cluster, &name, None, &[]);
    snapshot.metadata.owner_references = Some(metadata::owned_by(inputs.request));
    Ok(snapshot)
}
