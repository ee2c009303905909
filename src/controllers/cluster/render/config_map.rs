//! The ConfigMap that holds the cluster state and, drawn from it, what each member is told when it
//! starts.
//!
//! A Pod's arguments cannot change, but a variable from a ConfigMap is read at each container
//! start, and a missing key keeps the container from starting. So one write both records a stage
//! and enacts it.

use crate::{
    api::{EtcdCluster, names},
    controllers::cluster::model::{ClusterState, MemberState, Spec, Stage},
    runtime::metadata,
};
use k8s_openapi::api::core::v1::ConfigMap;

const STATE_KEY: &str = "roster.json";

/// etcd's initial cluster state and initial cluster. A member that has its log ignores both.
pub struct Boot {
    pub state: &'static str,
    pub peers: String,
}

pub fn boot(spec: &Spec, member: &MemberState) -> Option<Boot> {
    let (state, peers) = match &member.stage {
        Stage::Planned | Stage::Restoring | Stage::Retired => return None,
        Stage::Bootstrapping { peers } => ("new", peers.clone()),
        Stage::Joining { peers } => ("existing", peers.clone()),
        // With nobody to ask, a blank member can neither bootstrap a cluster nor rejoin under its
        // old ID.
        Stage::Established => (
            "existing",
            format!("{}={}", member.name, spec.peer_url_of(member)),
        ),
    };
    Some(Boot { state, peers })
}

pub fn state_key(member: &str) -> String {
    format!("{member}.state")
}

pub fn peers_key(member: &str) -> String {
    format!("{member}.peers")
}

pub fn config_map(cluster: &EtcdCluster, spec: &Spec, state: &ClusterState) -> ConfigMap {
    let boots = state
        .members
        .iter()
        .filter_map(|member| Some((&member.name, boot(spec, member)?)));
    let keys = boots.flat_map(|(name, boot)| {
        [
            (state_key(name), boot.state.into()),
            (peers_key(name), boot.peers),
        ]
    });
    let restore_key = state
        .restores
        .restore_key()
        .map(|key| (key, "granted".into()));
    let keys = keys.chain(restore_key);
    let json = serde_json::to_string(state).expect("a cluster state is JSON");
    ConfigMap {
        metadata: metadata::for_object(cluster, &names::state_config_map(&spec.name), None, &[]),
        data: Some(keys.chain([(STATE_KEY.into(), json)]).collect()),
        ..Default::default()
    }
}

pub fn text(config_map: &ConfigMap) -> Option<&str> {
    config_map.data.as_ref()?.get(STATE_KEY).map(String::as_str)
}
