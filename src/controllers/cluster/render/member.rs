//! An EtcdMember shows one member to people. The operator reads it back only to rebuild a cluster
//! state.

use crate::{
    api::{EtcdCluster, EtcdMember, EtcdMemberSpec, EtcdMemberStatus, Reason, names},
    controllers::cluster::model::{Member, MemberState, Stage, View},
    runtime::{
        conditions::{self, Condition},
        metadata,
    },
};

pub fn member(cluster: &EtcdCluster, view: &View, member: &MemberState) -> EtcdMember {
    let mut settings = (*member.template.settings).clone();
    if !settings.storage.in_memory() {
        settings.storage = cluster.spec.members.storage.clone();
    }
    EtcdMember {
        metadata: metadata::for_object(cluster, &member.name, Some(&member.name), &[]),
        spec: EtcdMemberSpec {
            cluster_name: view.spec.name.clone(),
            cluster_token: view.state.token.clone(),
            initial_cluster: super::config_map::boot(view.spec, member)
                .map(|boot| boot.peers)
                .unwrap_or_default(),
            bootstrap: matches!(member.stage, Stage::Bootstrapping { .. } | Stage::Restoring),
            dormant: view.spec.replicas == 0,
            restore: cluster
                .spec
                .restore()
                .filter(|_| member.stage == Stage::Restoring)
                .cloned(),
            replicas: 1,
            settings,
            tls: (*member.template.tls).clone(),
            additional_metadata: cluster.spec.additional_metadata.clone(),
        },
        status: None,
    }
}

pub fn member_status(
    view: &View,
    member: &Member,
    object: &EtcdMember,
    pod_uid: Option<String>,
) -> EtcdMemberStatus {
    let name = member.name();
    let problem = || format!("{name} {}", member.problem());
    let ready = match view.replacement_reason(member) {
        Some(reason) if member.healthy && member.votes() => Condition::yes(
            Reason::Leaving,
            format!("It will be replaced because {reason}"),
        ),
        _ if member.healthy && member.votes() => Condition::yes(
            if member.leads {
                Reason::Leader
            } else {
                Reason::Follower
            },
            "A healthy voter",
        ),
        _ if view.spec.replicas == 0 => Condition::no(Reason::Paused, "The cluster is paused"),
        _ if member.is_lost() => Condition::no(Reason::DataLost, problem()),
        _ if !member.votes() || member.state.stage != Stage::Established => {
            Condition::no(Reason::Joining, problem())
        }
        _ => Condition::no(Reason::Unhealthy, problem()),
    };
    let mut conditions = object.status.clone().unwrap_or_default().conditions;
    // cozystack's operator leaves this one, and nothing would keep it true.
    conditions.retain(|condition| condition.type_ != "VersionDrifted");
    conditions::set(
        &mut conditions,
        "Ready",
        ready,
        object.metadata.generation,
        view.now,
    );
    EtcdMemberStatus {
        conditions,
        is_voter: member.votes(),
        member_id: member.state.id.map(|id| format!("{:016x}", id.0)),
        pod_name: member.pod().map(|_| name.into()),
        pod_uid,
        pvc_name: member.volume().map(|_| view.spec.claim(name)),
        replicas: member.pod().is_some().into(),
        selector: Some(super::selector_text(
            &view.spec.name,
            [(names::MEMBER_LABEL, name)],
        )),
        version: member.state.ran.map(|version| version.to_string()),
    }
}
