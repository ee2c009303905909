//! A cluster's status, as a pure function of the observation and the plan, so that it cannot
//! disagree with them.

pub mod expiry;
mod latency;
mod maintenance;
pub mod metrics;
pub mod restore;
mod standby;

use super::{
    model::{Member, Observation, View, advisories},
    plan::{
        rollout,
        step::{Event, Next},
        wait::{BootstrapWait, Wait},
    },
    render,
};
use crate::{
    api::{EtcdCluster, EtcdClusterStatus, ObservedSpec, Reason},
    runtime::{
        backups,
        conditions::{self, Condition},
    },
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use std::time::Duration;

const FORMING: &str = "The cluster has not formed yet";

pub fn of_cluster(
    cluster: &EtcdCluster,
    observation: &Observation,
    plan: &Next,
) -> EtcdClusterStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    let view = observation
        .state
        .as_ref()
        .map(|state| View::new(observation, state));
    let formed = view.as_ref().filter(|view| view.state.initialized);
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
        .map(|view| view.state.token.clone())
        .or(status.cluster_token);
    status.assigned_ids =
        (view.as_ref()).map_or(status.assigned_ids, |view| view.state.assigned_ids);
    status.cluster_id = formed
        .and_then(|view| view.state.cluster_id)
        .map(|id| format!("{id:016x}"))
        .or(status.cluster_id);
    status.lineage = formed
        .map(|view| view.state.lineage.clone())
        .or(status.lineage);
    status.catalog = observation.spec.catalog.clone();
    if let Some(view) = formed {
        backups::ancestry::publish(&view.state.restores.ancestry, &mut status);
        status.rollout = rollout::status(view);
    }
    status.observed = Some(ObservedSpec {
        replicas: cluster.spec.replicas,
        members: view
            .as_ref()
            .map_or(&observation.spec.template, |view| &view.wanted)
            .settings
            .as_ref()
            .clone(),
        additional_metadata: cluster.spec.additional_metadata.clone(),
    });

    let initialized =
        formed.is_some() || observation.marked_initialized || observation.recorded_id.is_some();
    let (generation, now) = (cluster.metadata.generation, observation.now);
    let set = |status: &mut EtcdClusterStatus, kind, condition| {
        conditions::set(&mut status.conditions, kind, condition, generation, now);
    };
    let (mut available, mut degraded) = health(formed, initialized, observation, plan);
    if let Some(view) = &view {
        standby::publish(view, &mut status);
        standby::amend(view, plan, &mut available, &mut degraded);
    }
    if let Some(view) = formed.filter(|_| status.standby.is_none()) {
        maintenance::amend(view, &mut available, &mut degraded);
        status.endpoints = maintenance::endpoints(view, &status.endpoints);
        if let Some(oldest) = view.members.iter().filter_map(|m| m.state.ran).min() {
            let auth = cluster.spec.auth.as_ref().is_some_and(|auth| auth.enabled);
            set(&mut status, "VersionSafe", advisories::judge(oldest, auth));
            status.version = Some(oldest.to_string());
        }
        if observation.slow_members.is_some() || cluster.condition(latency::HEALTHY).is_none() {
            set(&mut status, latency::HEALTHY, latency::condition(view));
        }
        if let Some(space) = maintenance::space(view, cluster) {
            set(&mut status, "SpaceHealthy", space);
        }
        if let Some(placement) = view.placement() {
            set(&mut status, "PlacementHealthy", placement);
        }
    }
    let initialized = match initialized {
        true => Condition::yes(Reason::Formed, "The cluster has formed"),
        false => Condition::no(Reason::Forming, FORMING),
    };
    set(&mut status, "Available", available);
    set(&mut status, "Degraded", degraded);
    set(&mut status, "Initialized", initialized);
    let security = &observation.security;
    status.auth_enabled = security.auth_enabled.unwrap_or(status.auth_enabled);
    let mut set_or_remove = |kind, condition| match condition {
        Some(condition) => set(&mut status, kind, condition),
        None => status.conditions.retain(|it| it.type_ != kind),
    };
    set_or_remove("CertificatesReady", security.certificates.clone());
    // Steps that are being taken may be those that stop or allow writes.
    if !matches!(plan, Next::Do(..)) || observation.following().is_some() {
        set_or_remove(backups::FROZEN, maintenance::frozen(cluster, observation));
    }
    let work = match plan {
        Next::Settled => None,
        Next::Wait(wait) => Some(Event {
            reason: wait.reason(),
            message: wait.to_string(),
        }),
        Next::Do(_, event) => event.clone().or(Some(Event {
            reason: Reason::Updating,
            message: "Updating the cluster's objects".into(),
        })),
    };
    with_work(status, cluster, work, observation.now)
}

/// The conditions of a cluster that could not be observed. Its health is then unknown.
pub fn unobserved(
    conditions: &mut Vec<meta::Condition>,
    event: &Event,
    generation: Option<i64>,
    now: Timestamp,
) {
    for kind in ["Available", "Degraded"] {
        conditions::set_unknown(
            conditions,
            kind,
            event.reason,
            &event.message,
            generation,
            now,
        );
    }
    conditions::set(
        conditions,
        "Ready",
        Condition::no(event.reason, &event.message),
        generation,
        now,
    );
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
    work: Option<Event>,
    now: Timestamp,
) -> EtcdClusterStatus {
    let generation = cluster.metadata.generation;
    let deadline = status
        .progress_deadline
        .take()
        .filter(|_| status.observed_generation == generation);
    let (progressing, ready) = match work {
        None => {
            let message = "The cluster matches its spec";
            (
                Condition::no(Reason::Reconciled, message),
                Condition::yes(Reason::Reconciled, message),
            )
        }
        Some(Event {
            reason: reason @ (Reason::Paused | Reason::Suspended),
            message,
        }) => (
            Condition::no(reason, &message),
            Condition::no(reason, message),
        ),
        // A GitOps tool that waited for Ready would hang until the window.
        Some(Event { reason, message }) if reason.defers_rollout() => (
            Condition::no(reason, &message),
            Condition::yes(reason, message),
        ),
        Some(Event { reason, message }) => {
            let allowed = SignedDuration::from_secs(cluster.spec.progress_deadline_seconds.into());
            let deadline = status
                .progress_deadline
                .insert(deadline.unwrap_or(conditions::time(now + allowed)));
            let progressing = match now > deadline.0 {
                true => Condition::no(
                    Reason::DeadlineExceeded,
                    format!("Past progressDeadlineSeconds, and still trying: {message}"),
                ),
                false => Condition::yes(reason, &message),
            };
            (progressing, Condition::no(reason, message))
        }
    };
    status.observed_generation = generation;
    // Only for what a person must end. A quota or a slow registry may pass by itself.
    let is_stalled = matches!(
        progressing.reason,
        Reason::DeadlineExceeded
            | Reason::VersionRefused
            | Reason::NotInCatalog
            | Reason::PodTemplateRefused
            | Reason::BackupsExist
            | Reason::RetainedClaimsExist
            | Reason::DataGone
            | Reason::DemotionRefused
            | Reason::PromotionRefused
            | Reason::StandbyRemoved
    );
    conditions::set(
        &mut status.conditions,
        "Progressing",
        progressing,
        generation,
        now,
    );
    conditions::set_ready(&mut status.conditions, ready, is_stalled, generation, now);
    status
}

/// Available and Degraded.
fn health(
    formed: Option<&View>,
    initialized: bool,
    observation: &Observation,
    plan: &Next,
) -> (Condition, Condition) {
    let fine = || Condition::no(Reason::MembersHealthy, "No member is unhealthy");
    let lost = |wait: &Wait| {
        (
            Condition::no(wait.reason(), wait.to_string()),
            Condition::yes(Reason::QuorumLost, wait.to_string()),
        )
    };
    if observation.spec.replicas == 0 {
        return (
            Condition::no(Reason::Paused, Wait::Paused.to_string()),
            fine(),
        );
    }
    if let Some(problem) = observation.security.obstacle() {
        let degraded = match initialized {
            true => Condition::yes(problem.reason, &problem.message),
            false => fine(),
        };
        return (Condition::no(problem.reason, &problem.message), degraded);
    }
    let Some(view) = formed else {
        return match plan {
            Next::Wait(wait @ Wait::DataGone) => (
                Condition::no(Reason::QuorumLost, wait.to_string()),
                lost(wait).1,
            ),
            Next::Wait(
                wait @ (Wait::BootstrapFailed { .. }
                | Wait::VersionRefused(_)
                | Wait::TemplateRefused(_)),
            ) => (
                Condition::no(Reason::BootstrapFailed, wait.to_string()),
                fine(),
            ),
            Next::Wait(wait @ Wait::Bootstrap(cause)) if *cause != BootstrapWait::Checking => (
                Condition::no(Reason::BootstrapFailed, wait.to_string()),
                fine(),
            ),
            _ if initialized => (
                Condition::no(
                    Reason::ClusterUnreachable,
                    "The members have not been checked yet",
                ),
                fine(),
            ),
            _ => (Condition::no(Reason::ClusterUnreachable, FORMING), fine()),
        };
    };
    match view.without_quorum() {
        Some(wait @ Wait::Unreachable) => {
            return (
                lost(&wait).0,
                Condition::yes(Reason::MembersUnhealthy, wait.to_string()),
            );
        }
        Some(wait @ (Wait::Restoring { .. } | Wait::Standby { .. })) => {
            return (lost(&wait).0, fine());
        }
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
        Condition::no(
            Reason::ClusterUnreachable,
            "No member is ready for clients yet",
        )
    } else if healthy == voters && voters == view.spec.replicas {
        Condition::yes(Reason::QuorumHealthy, message)
    } else {
        Condition::yes(Reason::QuorumAvailable, message)
    };
    let degraded = if healthy < voters {
        Condition::yes(Reason::MembersUnhealthy, view.problems())
    } else if voters < view.state.size {
        Condition::yes(
            Reason::MembersUnhealthy,
            format!(
                "{} of {} members await replacement",
                view.state.size - voters,
                view.state.size
            ),
        )
    } else {
        fine()
    };
    (available, degraded)
}
