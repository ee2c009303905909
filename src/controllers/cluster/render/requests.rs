//! The EtcdDefrags, EtcdRestores and EtcdSnapshots that the operator itself asks for.

use super::restore::RestoreInputs;
use crate::{
    api::{
        DefragRule, EtcdCluster, EtcdDefrag, EtcdDefragSpec, EtcdRestore, EtcdRestoreSpec,
        EtcdSnapshot, Recover, Reference,
    },
    controllers::cluster::model::{View, snapshot_name},
    runtime::metadata,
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

pub fn last_snapshot(inputs: &RestoreInputs) -> anyhow::Result<EtcdSnapshot> {
    let View { spec, .. } = inputs.view;
    let name = snapshot_name(inputs.record);
    let asked = serde_json::from_value(json!({"clusterRef": {"name": spec.name}}))?;
    let mut snapshot = EtcdSnapshot::new(&name, asked);
    snapshot.metadata = metadata::for_object(inputs.cluster, &name, None, &[]);
    snapshot.metadata.owner_references = Some(metadata::owned_by(inputs.request));
    Ok(snapshot)
}
