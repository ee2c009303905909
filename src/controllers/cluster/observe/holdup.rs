//! What keeps a member's Pod from starting or turning ready, where no container has failed.

use super::pod::node_name;
use crate::{
    api::names,
    controllers::cluster::model::PodState,
    runtime::{Context, conditions::clipped, object},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::ResourceExt;

/// An ordinary start is not worth a report.
const USUAL_START: SignedDuration = SignedDuration::from_secs(10);

pub async fn of(context: &Context, pod: &Pod, state: &PodState, now: Timestamp) -> Option<String> {
    let status = pod.status.as_ref()?;
    let is_late = || Some(now.duration_since(pod.creation_timestamp()?.0) > USUAL_START);
    match state {
        PodState::Running => unready_sidecar(status),
        PodState::Starting if is_late()? => match (node_name(pod), &status.pod_ip) {
            (None, _) => Some("no scheduler has placed its Pod".into()),
            // A volume that does not mount shows only in Events.
            (_, None) => object::latest_warning(context, &pod.namespace()?, &pod.uid()?)
                .await
                .map(|warning| clipped(warning, 300)),
            _ => unfinished_init_container(status),
        },
        _ => None,
    }
}

fn unready_sidecar(status: &PodStatus) -> Option<String> {
    let lists = [&status.init_container_statuses, &status.container_statuses];
    let all = Vec::from_iter(lists.into_iter().flatten().flatten());
    // An adopted Pod may have another name for etcd's container.
    all.iter().find(|it| it.name == names::CONTAINER)?;
    let sidecar = (all.iter()).find(|it| !it.ready && it.name != names::CONTAINER)?;
    Some(format!("its container {} is not ready", sidecar.name))
}

fn unfinished_init_container(status: &PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    conditions.find(|it| it.type_ == "Initialized" && it.status == "False")?;
    let mut all = status.init_container_statuses.iter().flatten();
    let current = all.rfind(|it| it.state.as_ref().is_some_and(|it| it.waiting.is_none()))?;
    (!names::INIT_CONTAINERS.contains(&&*current.name))
        .then(|| format!("it waits for its init container {}", current.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    #[test]
    fn only_other_peoples_containers_are_named() {
        let running = |name, ready| json!({"name": name, "ready": ready, "state": {"running": {}}});
        let waiting = |name| json!({"name": name, "state": {"waiting": {}}});
        let status = |init: Value, containers: Value| {
            let conditions = json!([{"type": "Initialized", "status": "False"}]);
            let all = json!({"conditions": conditions, "initContainerStatuses": init, "containerStatuses": containers});
            from_value::<PodStatus>(all).unwrap()
        };
        let init = |init| unfinished_init_container(&status(init, json!([])));
        let proxy = init(json!([running("proxy", false), waiting("restore")]));
        assert!(proxy.unwrap().ends_with("proxy"));
        let restoring = json!([running("proxy", true), running("restore", false)]);
        assert_eq!(init(restoring), None);

        let sidecar = |containers| unready_sidecar(&status(json!([]), containers));
        let proxy = sidecar(json!([running("etcd", false), running("proxy", false)]));
        assert!(proxy.unwrap().contains("proxy"));
        assert_eq!(sidecar(json!([running("etcd", false)])), None);
        assert_eq!(sidecar(json!([running("adopted", false)])), None);
    }
}
