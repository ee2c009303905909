//! Which of the members' nodes are off, and which volumes went with them.

use crate::{
    controllers::cluster::model::{NodeState, Objects, Observation},
    runtime::{Context, Key},
};
use k8s_openapi::api::core::v1::{Node, NodeSelectorTerm, PersistentVolume, Pod};
use kube::Api;
use std::collections::{BTreeMap, BTreeSet};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The nodes that are not alive. Only the API server can prove one off, and it is asked only if
/// `needs_fencing`: hundreds of clusters may share a dead node.
pub async fn states(
    context: &Context,
    objects: &Objects,
    observation: &Observation,
    needs_fencing: bool,
) -> kube::Result<BTreeMap<String, NodeState>> {
    let pods = observation.members.values().flat_map(|facts| &facts.pod);
    let members = observation.state.iter().flat_map(|state| &state.members);
    let names = (pods.map(|pod| &pod.node)).chain(members.flat_map(|member| &member.node));
    // Without the right to read nodes, none is known to be unreachable, and none to be deleted.
    let names = names.filter(|name| !name.is_empty() && !context.nodes.is_empty());
    let live = needs_fencing.then(|| Api::all(context.client.clone()));
    let mut states = BTreeMap::new();
    for name in BTreeSet::from_iter(names) {
        let cached = context.nodes.get(&Key::new("", name));
        let state = state(name, cached.as_deref(), live.as_ref()).await?;
        states.extend((state != NodeState::Alive).then(|| (name.clone(), state)));
    }
    // Kubernetes marks an unreachable node's Pods before it taints the node.
    for node in objects.pods.values().filter_map(|pod| given_up_node(pod)) {
        states.entry(node.into()).or_insert(NodeState::Unreachable);
    }
    Ok(states)
}

async fn state(
    name: &str,
    cached: Option<&Node>,
    live: Option<&Api<Node>>,
) -> kube::Result<NodeState> {
    match (state_of(cached), live) {
        (NodeState::Fenced, Some(live)) => Ok(match permitted(live.get_opt(name).await)? {
            Some(node) => state_of(node.as_ref()),
            None => NodeState::Alive,
        }),
        (NodeState::Fenced, None) => Ok(NodeState::Unreachable),
        (state, _) => Ok(state),
    }
}

fn state_of(node: Option<&Node>) -> NodeState {
    let Some(node) = node else {
        return NodeState::Fenced;
    };
    let tainted = |key: &str| {
        let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
        taints.any(|taint| taint.key.strip_prefix("node.kubernetes.io/") == Some(key))
    };
    // The taint means "off" only on a node that has stopped reporting.
    match tainted("unreachable") || tainted("not-ready") {
        true if tainted("out-of-service") => NodeState::Fenced,
        true => NodeState::Unreachable,
        false => NodeState::Alive,
    }
}

/// The Pod's node, if the control plane has overruled its kubelet's last report that it is ready.
fn given_up_node(pod: &Pod) -> Option<&str> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let find = |kind: &str| conditions.iter().find(|c| c.type_ == kind);
    let (ready, containers) = (find("Ready")?, find("ContainersReady")?);
    let gated = ready.reason.as_deref() == Some("ReadinessGatesNotReady");
    let overruled = ready.status == "False" && containers.status == "True" && !gated;
    (pod.spec.as_ref()?.node_name.as_deref()).filter(|_| overruled)
}

/// Of the members on nodes that are off, those whose volume no other node can mount.
pub async fn local_volumes(
    context: &Context,
    objects: &Objects,
    observation: &Observation,
    states: &BTreeMap<String, NodeState>,
) -> kube::Result<BTreeSet<String>> {
    let mut local = BTreeSet::new();
    for member in observation.state.iter().flat_map(|state| &state.members) {
        let pod = objects.pods.get(&member.name);
        let placed = pod.and_then(|pod| pod.spec.as_ref()?.node_name.as_ref());
        let node = placed.or(member.node.as_ref());
        let node = node.filter(|node| states.get(*node) == Some(&NodeState::Fenced));
        let claim = objects.claims.get(&member.name);
        let bound = claim.and_then(|claim| claim.spec.as_ref()?.volume_name.as_ref());
        if let Some((node, bound)) = node.zip(bound.filter(|name| !name.is_empty())) {
            let volumes = Api::<PersistentVolume>::all(context.client.clone());
            let volume = permitted(volumes.get_opt(bound).await)?.flatten();
            if volume.is_some_and(|volume| fits_only(&volume, node)) {
                local.insert(member.name.clone());
            }
        }
    }
    Ok(local)
}

/// `node` has mounted the volume, so a single hostname is that node's, whatever it is.
fn fits_only(volume: &PersistentVolume, node: &str) -> bool {
    let names_one = |term: &NodeSelectorTerm| {
        let rules = term.match_expressions.iter().chain(&term.match_fields);
        let mut rules = rules.flatten().filter(|rule| rule.operator == "In");
        // Drivers of local disks have keys of their own, with the node's name as the value.
        rules.any(|rule| {
            matches!(rule.values.as_deref(), Some([one]) if one == node || rule.key == HOSTNAME_LABEL)
        })
    };
    let affinity = volume.spec.as_ref().and_then(|s| s.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required.as_ref());
    required
        .is_some_and(|nodes| matches!(&nodes.node_selector_terms[..], [term] if names_one(term)))
}

/// `None` where the manager lacks the right.
fn permitted<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(refusal)) if refusal.code == 403 => Ok(None),
        answer => answer.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::{Client, client::Body};
    use serde_json::{Value, from_value, json};
    use std::convert::Infallible;

    fn answering(code: u16, body: Value) -> Api<Node> {
        let server = tower::service_fn(move |_: http::Request<Body>| {
            let body = Body::from(body.to_string().into_bytes());
            let response = http::Response::builder().status(code).body(body).unwrap();
            async { Ok::<_, Infallible>(response) }
        });
        Api::all(Client::new(server, "n"))
    }

    #[tokio::test]
    async fn only_the_api_server_proves_a_node_off() {
        let failing = |code: u16, reason: &str| {
            let status =
                json!({"status": "Failure", "code": code, "reason": reason, "message": "no"});
            answering(code, status)
        };
        let taints = ["unreachable", "out-of-service"]
            .map(|key| json!({"key": format!("node.kubernetes.io/{key}"), "effect": "NoExecute"}));
        let tainted: Node =
            from_value(json!({"metadata": {}, "spec": {"taints": taints}})).unwrap();
        let alive = answering(200, json!({"metadata": {"name": "a"}}));
        for cached in [None, Some(&tainted)] {
            let facts = async |live: Option<&Api<Node>>| state("a", cached, live).await.ok();
            assert_eq!(facts(Some(&alive)).await, Some(NodeState::Alive));
            assert_eq!(facts(None).await, Some(NodeState::Unreachable));
            assert_eq!(facts(Some(&failing(500, "InternalError"))).await, None);
            let forbidden = failing(403, "Forbidden");
            assert_eq!(facts(Some(&forbidden)).await, Some(NodeState::Alive));
            for off in [failing(404, "NotFound"), answering(200, json!(tainted))] {
                assert_eq!(facts(Some(&off)).await, Some(NodeState::Fenced));
            }
        }
    }

    #[test]
    fn a_zonal_disk_is_not_local() {
        let local = |key: &str, values: &[&str]| {
            let term =
                json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
            let spec = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
            let volume = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            fits_only(&volume, "a.example.com")
        };
        assert!(local(HOSTNAME_LABEL, &["a"]));
        assert!(local("topology.topolvm.io/node", &["a.example.com"]));
        assert!(!local(HOSTNAME_LABEL, &["a", "b"]));
        assert!(!local("topology.kubernetes.io/zone", &["east-1"]));
        assert!(!fits_only(&PersistentVolume::default(), "a.example.com"));
    }
}
