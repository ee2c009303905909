//! What a Pod's status says about the member in it.

use crate::{
    agent_api::Report,
    api::names,
    controllers::cluster::model::{Fault, ObjectRef, PodFacts, PodState, RESTORE_KEY_SUFFIX},
    runtime::conditions::clipped,
};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Node, Pod, PodStatus};
use kube::ResourceExt;

pub fn facts(pod: &Pod, node: Option<&Node>, resolves: bool) -> PodFacts {
    let status = pod.status.clone().unwrap_or_default();
    let annotation = |key| pod.annotations().get(key);
    let restored = (status.init_container_statuses.iter().flatten())
        .filter(|init| init.name == names::RESTORE_CONTAINER)
        .find_map(|init| {
            match Report::from_message(init.state.as_ref()?.terminated.as_ref()?.message.as_ref()?)
            {
                Ok(Report::Restore(report)) => Some(report),
                _ => None,
            }
        });
    PodFacts {
        reference: ObjectRef::of(pod),
        state: state(&status, resolves),
        holdup: None,
        stopped: is_stopped(pod),
        ready: is_ready(pod),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        template: annotation(names::TEMPLATE_ANNOTATION)
            .cloned()
            .unwrap_or_default(),
        tls: crate::runtime::access::tls_of(pod),
        restoring: annotation(names::RESTORING_ANNOTATION).is_some(),
        is_restored: restored.is_some(),
        restored_from: restored.as_ref().and_then(|report| report.parent),
        restored_lineage: restored.and_then(|report| report.lineage),
        voter_label: pod
            .labels()
            .get(names::ROLE_LABEL)
            .is_some_and(|role| role == names::VOTER),
        serving_label: pod.labels().contains_key(names::SERVING_LABEL),
        timeline: (pod.labels().get(names::SERVING_LABEL))
            .and_then(|timeline| timeline.parse().ok())
            .unwrap_or(0),
        retained: pod.labels().get(names::RETAINED_LABEL).cloned(),
        touched: annotation(names::TOUCH_ANNOTATION).and_then(|at| at.parse().ok()),
        node: node_name(pod).unwrap_or_default().into(),
        zone: node
            .and_then(|node| node.labels().get(names::ZONE_LABEL))
            .cloned()
            .unwrap_or_default(),
        cordoned: node.is_some_and(is_cordoned),
    }
}

/// A Pod on a node whose kubelet has said nothing of its etcd container may be running it.
fn is_stopped(pod: &Pod) -> bool {
    let Some(status) = pod.status.as_ref().filter(|_| node_name(pod).is_some()) else {
        return node_name(pod).is_none();
    };
    let state = etcd_container(status).and_then(|etcd| etcd.state.as_ref());
    matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"))
        || state.is_some_and(|state| state.waiting.is_some() || state.terminated.is_some())
}

fn etcd_container(status: &PodStatus) -> Option<&ContainerStatus> {
    // An adopted Pod may have another name for it.
    (status.container_statuses.iter().flatten())
        .max_by_key(|c| (c.name == names::CONTAINER, c.image.contains("etcd")))
}

/// Karpenter and cluster-autoscaler taint the node that they drain, and need not cordon it.
pub fn is_cordoned(node: &Node) -> bool {
    const DRAINING: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];
    node.spec.as_ref().is_some_and(|spec| {
        let mut taints = spec.taints.iter().flatten();
        spec.unschedulable == Some(true) || taints.any(|it| DRAINING.contains(&&*it.key))
    })
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|s| &s.conditions).flatten();
    conditions.any(|c| c.type_ == "Ready" && c.status == "True")
}

pub fn is_foreign(pod: &Pod) -> bool {
    !pod.annotations().contains_key(names::TEMPLATE_ANNOTATION)
}

pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn state(status: &PodStatus, resolves: bool) -> PodState {
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        return PodState::Ended;
    }
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False")
    {
        let why = unscheduled.message.clone().unwrap_or_default();
        let why = why
            .split(" preemption:")
            .next()
            .unwrap_or_default()
            .trim_end_matches('.');
        let crowded = why.contains("anti-affinity") || why.contains("topology spread");
        return PodState::Failing(
            if crowded {
                Fault::Crowded
            } else {
                Fault::Unschedulable
            },
            why.into(),
        );
    }
    // Before the init containers, among which a sidecar may fail at any time.
    let etcd = etcd_container(status).and_then(|etcd| etcd.state.as_ref());
    if etcd.is_some_and(|state| state.running.is_some()) {
        return PodState::Running;
    }
    for init in status.init_container_statuses.iter().flatten() {
        if let Some(why) = cannot_start(init) {
            // The Pod was started afresh, and its restore may not run twice.
            if why.contains(&format!("{RESTORE_KEY_SUFFIX} in ConfigMap")) {
                return PodState::Ended;
            }
            return PodState::Failing(Fault::CannotStart, why);
        }
        // A sidecar that has restarted says nothing of the member.
        if !names::INIT_CONTAINERS.contains(&&*init.name) {
            let waiting = init.state.as_ref().and_then(|state| state.waiting.as_ref());
            let crashes =
                waiting.is_some_and(|it| it.reason.as_deref() == Some("CrashLoopBackOff"));
            if crashes && etcd_container(status).is_none_or(|etcd| last_end(etcd).is_none()) {
                let why = format!("its init container {} crashes", init.name);
                return PodState::Failing(Fault::CannotStart, why);
            }
            continue;
        }
        let done = init
            .state
            .as_ref()
            .and_then(|state| state.terminated.as_ref())
            .is_some_and(|end| end.exit_code == 0);
        // A failure stays in view while the restore is tried again.
        if let Some(end) = last_end(init).filter(|_| !done) {
            let cause = Report::from_message(end.message.as_deref().unwrap_or_default())
                .err()
                .filter(|cause| !cause.is_empty());
            let fault = match &*init.name {
                names::INSTALL_CHECK_CONTAINER | names::CHECK_IMAGE_CONTAINER => Fault::CannotStart,
                _ => Fault::RestoreFailed,
            };
            return PodState::Failing(fault, cause.unwrap_or_else(|| exit(end)));
        }
    }
    let Some(etcd) = etcd_container(status) else {
        return PodState::Starting;
    };
    match (cannot_start(etcd), last_end(etcd)) {
        (Some(why), _) if why.contains("ConfigMap") || why.contains("configmap") => {
            if resolves {
                PodState::WaitingToStart
            } else {
                PodState::Starting
            }
        }
        (Some(why), _) => PodState::Failing(Fault::CannotStart, why),
        (None, Some(end)) => crash(end),
        (None, None) => PodState::Starting,
    }
}

fn cannot_start(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff" => None,
        // The kubelet's message alternates while it backs off.
        reason if reason.contains("Image") => {
            Some(format!("the image {} cannot be pulled", container.image))
        }
        reason => Some(waiting.message.clone().unwrap_or_else(|| reason.into())),
    }
}

fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&container.state, &container.last_state]
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())
}

fn exit(end: &ContainerStateTerminated) -> String {
    format!(
        "exit code {} ({})",
        end.exit_code,
        end.reason.as_deref().unwrap_or("no reason given")
    )
}

fn crash(end: &ContainerStateTerminated) -> PodState {
    if end.reason.as_deref() == Some("OOMKilled") {
        return PodState::Failing(Fault::OutOfMemory, String::new());
    }
    match super::crash::explain(end.message.as_deref().unwrap_or_default()) {
        Some((fault, message)) => PodState::Failing(fault, clipped(message, 300)),
        None => PodState::Failing(Fault::Crashed, exit(end)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    #[test]
    fn only_the_etcd_container_tells_whether_a_member_is_stopped() {
        let with = |containers: Value| {
            let restarted = json!({"name": "mesh", "state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1}}});
            let status =
                json!({"initContainerStatuses": [restarted], "containerStatuses": containers});
            let pod = from_value(json!({"spec": {"nodeName": "n"}, "status": status}));
            facts(&pod.unwrap(), None, true)
        };
        let running = with(json!([{"name": "etcd", "state": {"running": {}}}]));
        assert_eq!((running.state, running.stopped), (PodState::Running, false));
        assert!(with(json!([{"name": "etcd", "state": {"waiting": {}}}])).stopped);
        assert!(!with(json!([])).stopped);
        let no_key = json!({"reason": "CreateContainerConfigError", "message": "couldn't find key c-0.state in ConfigMap"});
        let waiting = with(json!([{"name": "etcd", "state": {"waiting": no_key}}]));
        assert_eq!(waiting.state, PodState::WaitingToStart);
        assert!(facts(&Pod::default(), None, true).stopped);
    }
}
