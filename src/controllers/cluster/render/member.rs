//! An EtcdMember shows one member to people. The operator reads it back only to rebuild a cluster state.

use crate::{
    api::{EtcdCluster, EtcdMember, EtcdMemberSpec},
    controllers::cluster::model::{MemberState, Stage, View},
    runtime::metadata,
};

pub fn member(cluster: &EtcdCluster, view: &View, member_state: &MemberState) -> EtcdMember {
    let mut settings = (*member_state.template.settings).clone();
    if !settings.storage.in_memory() {
        settings.storage = cluster.spec.members.storage.clone();
    }
    EtcdMember {
        metadata: metadata::for_object(cluster, &member_state.name, Some(&member_state.name), &[]),
        spec: EtcdMemberSpec {
            cluster_name: view.spec.name.clone(),
            cluster_token: view.state.token.clone(),
            initial_cluster: super::config_map::boot(view.spec, member_state)
                .map(|boot| boot.peers)
                .unwrap_or_default(),
            bootstrap: matches!(
                member_state.stage,
                Stage::Bootstrapping { .. } | Stage::Restoring
            ),
            dormant: view.spec.replicas == 0,
            restore: cluster
                .spec
                .restore()
                .filter(|_| member_state.stage == Stage::Restoring)
                .cloned(),
            replicas: 1,
            settings,
            tls: (*member_state.template.tls).clone(),
            additional_metadata: cluster.spec.additional_metadata.clone(),
        },
        status: None,
    }
}
