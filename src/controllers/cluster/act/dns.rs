//! Has Kubernetes list the members that cluster DNS lacks.

use super::{Actor, StepError};
use crate::{
    api::{Reason, names},
    controllers::cluster::{
        model::{Check, Observation},
        plan::step::Next,
    },
    runtime::Key,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::events::EventType;
use serde_json::json;
use std::time::Duration;

/// Kubernetes lists a Pod within a second or two of giving it an address.
const OVERDUE: SignedDuration = SignedDuration::from_secs(15);

const CHECK_EVERY: Duration = Duration::from_secs(15);

const CHECKED: &str = "endpoints";

/// Whether a pass that cannot go on should look for members that are not listed.
pub fn may_hold_up(observation: &Observation, plan: &Next) -> bool {
    !matches!(plan, Next::Settled) && !observation.spec.suspend && Check::WakeSlices.is_on()
}

/// Kubernetes' EndpointSlice controller backs off for up to 1,000 s after a run of failures, as when
/// the API server has restarted. Members that it has not listed cannot find each other, and so no
/// Pod changes and wakes it. A change to the Service does.
pub async fn wake_controller(actor: &Actor<'_>) -> Result<(), StepError> {
    let (context, objects) = (actor.context, &actor.observed.objects);
    let (cluster, observation) = (&*objects.cluster, &actor.observed.observation);
    let (key, service) = (Key::of(cluster), cluster.headless_service());
    let mut due = Vec::from_iter(objects.pods.iter());
    due.retain(|(_, pod)| should_be_listed(pod, &service, observation.now));
    if due.is_empty() || context.checked.lately(&key, CHECKED, ()) {
        return Ok(());
    }
    context.checked.pass_for(CHECK_EVERY, &key, CHECKED, ());
    let listed = super::super::observe::dns::listed(context, cluster).await?;
    due.retain(|(_, pod)| (pod.metadata.uid.as_ref()).is_some_and(|uid| !listed.contains(uid)));
    let Some((member, _)) = due.first() else {
        return Ok(());
    };
    for service in objects.services.values() {
        let annotations = json!({names::TOUCH_ANNOTATION: observation.now});
        let patch = json!({"metadata": {"annotations": annotations}});
        actor.patch(Some(service), patch).await?;
    }
    let message = format!(
        "the EndpointSlices of the Service {service} lack {member}, so its name does not resolve; \
         asked Kubernetes to list it. If this repeats, check kube-controller-manager"
    );
    (context.event(cluster, EventType::Warning, Reason::NotInDNS, message)).await;
    Ok(())
}

fn should_be_listed(pod: &Pod, service: &str, now: Timestamp) -> bool {
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else {
        return false;
    };
    spec.subdomain.as_deref() == Some(service)
        && pod.metadata.deletion_timestamp.is_none()
        && status.pod_ip.is_some()
        && matches!(status.phase.as_deref(), Some("Pending" | "Running"))
        && (status.start_time.as_ref()).is_some_and(|start| now.duration_since(start.0) > OVERDUE)
}
