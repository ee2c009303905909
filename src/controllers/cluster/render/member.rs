//! An EtcdMember shows one seat to people. The operator reads it back only to rebuild a roster.

use crate::{
    api::{EtcdCluster, EtcdMember, EtcdMemberSpec},
    controllers::cluster::{
        plan::View,
        roster::{Seat, Stage},
    },
    runtime::metadata,
};

pub fn member(cluster: &EtcdCluster, view: &View, seat: &Seat) -> EtcdMember {
    let mut settings = (*seat.template.settings).clone();
    if !settings.storage.in_memory() {
        settings.storage = cluster.spec.members.storage.clone();
    }
    EtcdMember {
        metadata: metadata::for_object(cluster, &seat.name, Some(&seat.name), &[]),
        spec: EtcdMemberSpec {
            cluster_name: view.spec.name.clone(),
            cluster_token: view.roster.token.clone(),
            initial_cluster: super::roster::boot(view.spec, seat)
                .map(|boot| boot.peers)
                .unwrap_or_default(),
            bootstrap: matches!(seat.stage, Stage::Founding { .. } | Stage::Restoring),
            dormant: view.spec.replicas == 0,
            restore: cluster
                .spec
                .restore()
                .filter(|_| seat.stage == Stage::Restoring)
                .cloned(),
            replicas: 1,
            settings,
            tls: (*seat.template.tls).clone(),
            additional_metadata: cluster.spec.additional_metadata.clone(),
        },
        status: None,
    }
}
