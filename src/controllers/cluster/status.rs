//! A cluster's status, as a pure function of the observation and the plan, so that it cannot
//! disagree with them.

use super::{
    care,
    observation::Observation,
    plan::{Member, Note, Plan, View, Wait},
    render,
    roster::Stage,
};
use crate::{
    api::{EtcdCluster, EtcdClusterStatus, EtcdMember, EtcdMemberStatus, ObservedSpec, names},
    runtime::conditions::{self, Verdict},
};
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

const FORMING: &str = "the cluster has not formed yet";

pub fn of_cluster(
    cluster: &EtcdCluster,
    observation: &Observation,
    plan: &Plan,
) -> EtcdClusterStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    let view = observation
        .roster
        .as_ref()
        .map(|roster| View::new(observation, roster));
    let born = view.as_ref().filter(|view| view.roster.born);
    let count = |holds: fn(&Member) -> bool| {
        view.iter()
            .flat_map(View::voters)
            .filter(|m| holds(m))
            .count() as i32
    };
    status.ready_members = count(|member| member.healthy);
    status.broken_members = count(|member| member.is_lost());
    status.leader = view
        .as_ref()
        .and_then(|view| Some(view.leader()?.name().into()));
    status.selector = Some(render::selector_text(&observation.spec.name, []));
    status.cluster_token = view
        .as_ref()
        .map(|view| view.roster.token.clone())
        .or(status.cluster_token);
    status.cluster_id = born
        .and_then(|view| view.roster.cluster_id)
        .map(|id| format!("{id:016x}"))
        .or(status.cluster_id);
    status.lineage = born
        .map(|view| view.roster.lineage.clone())
        .or(status.lineage);
    if let Some(view) = born {
        crate::runtime::backups::ancestry::publish(&view.roster.restores.ancestry, &mut status);
    }
    status.observed = Some(ObservedSpec {
        replicas: cluster.spec.replicas,
        members: view
            .as_ref()
            .map_or(&observation.spec.template, |view| view.wanted)
            .settings
            .as_ref()
            .clone(),
        additional_metadata: cluster.spec.additional_metadata.clone(),
    });

    let initialized =
        born.is_some() || observation.marked_born || observation.recorded_id.is_some();
    let (mut available, mut degraded) = health(born, initialized, observation, plan);
    if let Some(view) = born {
        care::status::amend(view, &mut available, &mut degraded);
        status.endpoints = care::status::endpoints(view, &status.endpoints);
        if let Some(oldest) = view.members.iter().filter_map(|m| m.seat.ran).min() {
            let auth = cluster.spec.auth.as_ref().is_some_and(|auth| auth.enabled);
            let (verdict, generation) = (
                super::advisories::judge(oldest, auth),
                cluster.metadata.generation,
            );
            conditions::set(
                &mut status.conditions,
                "VersionSafe",
                verdict,
                generation,
                view.now,
            );
        }
        if let Some(space) = care::status::space(view, cluster) {
            let generation = cluster.metadata.generation;
            conditions::set(
                &mut status.conditions,
                "SpaceHealthy",
                space,
                generation,
                view.now,
            );
        }
        if let Some(placement) = view.placement() {
            let (all, generation) = (&mut status.conditions, cluster.metadata.generation);
            conditions::set(all, "PlacementHealthy", placement, generation, view.now);
        }
    }
    let initialized = match initialized {
        true => Verdict::yes("Formed", "the cluster has formed"),
        false => Verdict::no("Forming", FORMING),
    };
    for (kind, verdict) in [
        ("Available", available),
        ("Degraded", degraded),
        ("Initialized", initialized),
    ] {
        conditions::set(
            &mut status.conditions,
            kind,
            verdict,
            cluster.metadata.generation,
            observation.now,
        );
    }
    super::security::report(&mut status, observation, cluster.metadata.generation);
    let work = match plan {
        Plan::Settled => None,
        Plan::Wait(wait) => Some(Note {
            reason: wait.reason(),
            message: wait.to_string(),
        }),
        Plan::Do(_, note) => note.clone().or(Some(Note {
            reason: "Updating",
            message: "updating the cluster's objects".into(),
        })),
    };
    with_work(status, cluster, work, observation.now)
}

/// How long the cluster has been on its way to the present spec.
pub fn age_of_work(cluster: &EtcdCluster, now: Timestamp) -> Duration {
    let status = cluster.status.as_ref();
    let current = status.filter(|status| status.observed_generation == cluster.metadata.generation);
    let allowed = SignedDuration::from_secs(cluster.spec.progress_deadline_seconds.into());
    let deadline = current.and_then(|status| status.progress_deadline.as_ref());
    let age = deadline.map(|deadline| now.duration_since(deadline.0) + allowed);
    age.and_then(|age| age.try_into().ok()).unwrap_or_default()
}

/// Sets Progressing and Ready from what is being done or awaited.
pub fn with_work(
    mut status: EtcdClusterStatus,
    cluster: &EtcdCluster,
    work: Option<Note>,
    now: Timestamp,
) -> EtcdClusterStatus {
    let generation = cluster.metadata.generation;
    let deadline = status
        .progress_deadline
        .take()
        .filter(|_| status.observed_generation == generation);
    let (progressing, ready) = match work {
        None => {
            let message = "the cluster is as its spec asks";
            (
                Verdict::no("Reconciled", message),
                Verdict::yes("Reconciled", message),
            )
        }
        Some(Note {
            reason: reason @ ("Paused" | "Suspended"),
            message,
        }) => (Verdict::no(reason, &message), Verdict::no(reason, message)),
        Some(Note { reason, message }) => {
            let allowed = SignedDuration::from_secs(cluster.spec.progress_deadline_seconds.into());
            let deadline = status
                .progress_deadline
                .insert(deadline.unwrap_or(conditions::time(now + allowed)));
            let progressing = match now > deadline.0 {
                true => Verdict::no(
                    "DeadlineExceeded",
                    format!("past progressDeadlineSeconds, and still trying: {message}"),
                ),
                false => Verdict::yes(reason, &message),
            };
            (progressing, Verdict::no(reason, message))
        }
    };
    status.observed_generation = generation;
    conditions::set(
        &mut status.conditions,
        "Progressing",
        progressing,
        generation,
        now,
    );
    conditions::set(&mut status.conditions, "Ready", ready, generation, now);
    status
}

/// Available and Degraded.
fn health(
    born: Option<&View>,
    initialized: bool,
    observation: &Observation,
    plan: &Plan,
) -> (Verdict, Verdict) {
    let fine = || Verdict::no("MembersHealthy", "no member is unhealthy");
    let lost = |wait: &Wait| {
        (
            Verdict::no(wait.reason(), wait.to_string()),
            Verdict::yes("QuorumLost", wait.to_string()),
        )
    };
    if observation.spec.replicas == 0 {
        return (Verdict::no("Paused", Wait::Paused.to_string()), fine());
    }
    if let Some(problem) = observation.security.obstacle() {
        let degraded = match initialized {
            true => Verdict::yes(problem.reason, &problem.message),
            false => fine(),
        };
        return (Verdict::no(problem.reason, &problem.message), degraded);
    }
    let Some(view) = born else {
        return match plan {
            Plan::Wait(wait @ Wait::DataGone) => {
                (Verdict::no("QuorumLost", wait.to_string()), lost(wait).1)
            }
            Plan::Wait(wait @ (Wait::BootstrapFailed { .. } | Wait::VersionRefused(_))) => {
                (Verdict::no("BootstrapFailed", wait.to_string()), fine())
            }
            Plan::Wait(wait @ Wait::Bootstrap(hold))
                if *hold != super::bootstrap::Hold::Checking =>
            {
                (Verdict::no("BootstrapFailed", wait.to_string()), fine())
            }
            _ if initialized => (
                Verdict::no(
                    "ClusterUnreachable",
                    "the members have not been looked at yet",
                ),
                fine(),
            ),
            _ => (Verdict::no("ClusterUnreachable", FORMING), fine()),
        };
    };
    match view.without_quorum() {
        Some(wait @ Wait::Unreachable) => {
            return (
                lost(&wait).0,
                Verdict::yes("MembersUnhealthy", wait.to_string()),
            );
        }
        Some(wait @ Wait::Restoring { .. }) => return (lost(&wait).0, fine()),
        Some(wait) => return lost(&wait),
        None => {}
    }
    let voters = view.voters().count();
    let healthy = view.voters().filter(|member| member.healthy).count();
    let message = format!("{healthy} of {voters} voters are healthy");
    let available = if !view.voters().any(|member| {
        member
            .pod()
            .is_some_and(|pod| pod.ready && pod.serving_label)
    }) {
        Verdict::no("ClusterUnreachable", "no member is ready for clients yet")
    } else if healthy == voters && voters == view.spec.replicas {
        Verdict::yes("QuorumHealthy", message)
    } else {
        Verdict::yes("QuorumAvailable", message)
    };
    let degraded = if healthy < voters {
        Verdict::yes("MembersUnhealthy", view.troubles())
    } else if voters < view.roster.size {
        Verdict::yes(
            "MembersUnhealthy",
            format!(
                "{} of {} members await replacement",
                view.roster.size - voters,
                view.roster.size
            ),
        )
    } else {
        fine()
    };
    (available, degraded)
}

pub fn of_member(
    view: &View,
    member: &Member,
    object: &EtcdMember,
    pod_uid: Option<String>,
) -> EtcdMemberStatus {
    let name = member.name();
    let trouble = || format!("{name} {}", member.trouble());
    let ready = match view.exit(member) {
        Some(exit) if member.healthy && member.votes() => {
            Verdict::yes("Leaving", format!("it will be replaced because {exit}"))
        }
        _ if member.healthy && member.votes() => Verdict::yes(
            if member.leads { "Leader" } else { "Follower" },
            "a healthy voter",
        ),
        _ if view.spec.replicas == 0 => Verdict::no("Paused", "the cluster is paused"),
        _ if member.is_lost() => Verdict::no("DataLost", trouble()),
        _ if !member.votes() || member.seat.stage != Stage::Sealed => {
            Verdict::no("Joining", trouble())
        }
        _ => Verdict::no("Unhealthy", trouble()),
    };
    let mut conditions = object.status.clone().unwrap_or_default().conditions;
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
        member_id: member.seat.id.map(|id| format!("{:016x}", id.0)),
        pod_name: member.pod().map(|_| name.into()),
        pod_uid,
        pvc_name: member.seen.volume.as_ref().map(|_| view.spec.claim(name)),
        replicas: member.pod().is_some().into(),
        selector: Some(render::selector_text(
            &view.spec.name,
            [(names::MEMBER_LABEL, name)],
        )),
        version: member.seat.ran.map(|version| version.to_string()),
    }
}
