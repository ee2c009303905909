//! Whether a cluster has a NetworkPolicy, and what it admits.

use crate::{
    api::{EtcdCluster, EtcdClusterSpec, ServiceType, names},
    runtime::{Settings, metadata},
};
use k8s_openapi::{
    api::networking::v1::{
        NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
        NetworkPolicySpec,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use std::collections::BTreeMap;

const INGRESS: &str = "Ingress";
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// Whether a cluster that begins with this spec gets a policy that it did not ask for.
pub fn is_default_for(spec: &EtcdClusterSpec) -> bool {
    let open = spec.client_tls().is_none() && spec.root_secret().is_none();
    open && !is_exposed(spec) && asked_for(spec).is_none()
}

/// A policy that exists stays until the spec says otherwise, even if `kubectl replace` has dropped
/// the annotation.
pub fn is_wanted(cluster: &EtcdCluster, exists: bool) -> bool {
    let annotations = cluster.annotations();
    let by_default = exists || annotations.contains_key(names::NETWORK_POLICY_ANNOTATION);
    asked_for(&cluster.spec).unwrap_or(by_default && !is_exposed(&cluster.spec))
}

fn asked_for(spec: &EtcdClusterSpec) -> Option<bool> {
    let settings = &spec.network_policy;
    (settings.enabled).or((!settings.from.is_empty()).then_some(true))
}

fn is_exposed(spec: &EtcdClusterSpec) -> bool {
    spec.client_service.kind != ServiceType::ClusterIP
}

/// Whether somebody else's policy limits who reaches one of the first members.
pub fn guards_members(policy: &NetworkPolicy, cluster: &EtcdCluster) -> bool {
    let (name, spec) = (cluster.name_any(), policy.spec.clone().unwrap_or_default());
    let is_ours = policy.name_any() == names::network_policy(&name)
        && policy.labels().get(names::CLUSTER_LABEL) == Some(&name);
    let limits_ingress = (spec.policy_types).is_none_or(|all| all.iter().any(|it| it == INGRESS));
    let Ok(selector) = Selector::try_from(spec.pod_selector.unwrap_or_default()) else {
        return false;
    };
    let selects = |ordinal| {
        let member = names::member(&name, ordinal);
        let pod = metadata::for_object(cluster, &member, Some(&member), &[]);
        let mut labels = pod.labels.unwrap_or_default();
        labels.insert(names::ROLE_LABEL.into(), names::VOTER.into());
        labels.insert(names::SERVING_LABEL.into(), "0".into());
        selector.matches(&labels)
    };
    let mut ordinals = 0..cluster.spec.replicas.max(1).unsigned_abs();
    !is_ours && limits_ingress && ordinals.any(selects)
}

/// Spelled as the API server stores it, so that the two can be compared.
pub fn policy(cluster: &EtcdCluster, manager: &Settings) -> NetworkPolicy {
    let name = cluster.name_any();
    // Members, agents and clients, on any port: a mesh's sidecars have ports of their own.
    let namespace = NetworkPolicyPeer {
        pod_selector: Some(LabelSelector::default()),
        ..Default::default()
    };
    // By its namespace too, since any tenant can give a Pod the manager's labels.
    let manager = manager.namespace.as_ref().map(|home| NetworkPolicyPeer {
        namespace_selector: Some(matching([(NAMESPACE_LABEL.into(), home.clone())].into())),
        pod_selector: Some(matching(manager.pod_labels.clone())),
        ip_block: None,
    });
    let clients = Vec::from_iter(cluster.spec.network_policy.from.iter().map(stored));
    let mut ingress = vec![rule(Some(vec![namespace]), None)];
    ingress.extend(manager.map(|manager| rule(Some(vec![manager]), Some(names::CLIENT_PORT))));
    ingress.push(rule(None, Some(names::METRICS_PORT)));
    // A rule with an empty `from` would admit everybody.
    if !clients.is_empty() {
        ingress.push(rule(Some(clients), Some(names::CLIENT_PORT)));
    }
    NetworkPolicy {
        metadata: metadata::for_object(cluster, &names::network_policy(&name), None, &[]),
        spec: Some(NetworkPolicySpec {
            pod_selector: Some(matching(super::selector(&name, []))),
            policy_types: Some(vec![INGRESS.into()]),
            ingress: Some(ingress),
            egress: None,
        }),
    }
}

fn rule(from: Option<Vec<NetworkPolicyPeer>>, port: Option<u16>) -> NetworkPolicyIngressRule {
    let ports = port.map(|port| {
        vec![NetworkPolicyPort {
            port: Some(IntOrString::Int(port.into())),
            protocol: Some("TCP".into()),
            end_port: None,
        }]
    });
    NetworkPolicyIngressRule { from, ports }
}

fn matching(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector {
        match_labels: (!labels.is_empty()).then_some(labels),
        match_expressions: None,
    }
}

/// The API server drops empty lists and maps.
fn stored(peer: &NetworkPolicyPeer) -> NetworkPolicyPeer {
    let mut peer = peer.clone();
    let selectors = [&mut peer.pod_selector, &mut peer.namespace_selector];
    for selector in selectors.into_iter().flatten() {
        selector.match_labels.take_if(|all| all.is_empty());
        selector.match_expressions.take_if(|all| all.is_empty());
        for expression in selector.match_expressions.iter_mut().flatten() {
            expression.values.take_if(|all| all.is_empty());
        }
    }
    if let Some(block) = &mut peer.ip_block {
        block.except.take_if(|all| all.is_empty());
    }
    peer
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn cluster(mut spec: Value) -> EtcdCluster {
        spec["version"] = "3.6.14".into();
        serde_json::from_value(json!({"metadata": {"name": "c", "uid": "1"}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn only_an_open_cluster_inside_kubernetes_gets_one_unasked() {
        for (spec, expected) in [
            (json!({}), true),
            (json!({"tls": {"peer": {"managed": {}}}}), true),
            (json!({"tls": {"client": {"managed": {}}}}), false),
            (json!({"clientService": {"type": "NodePort"}}), false),
            (json!({"clientService": {"type": "LoadBalancer"}}), false),
            (json!({"networkPolicy": {"enabled": false}}), false),
        ] {
            assert_eq!(
                is_default_for(&cluster(spec.clone()).spec),
                expected,
                "{spec}"
            );
        }
    }

    #[test]
    fn a_running_cluster_neither_gains_nor_loses_one_unasked() {
        let mut old = cluster(json!({}));
        assert!(!is_wanted(&old, false) && is_wanted(&old, true));
        (old.annotations_mut()).insert(names::NETWORK_POLICY_ANNOTATION.into(), "true".into());
        assert!(is_wanted(&old, false));
        old.spec.client_service.kind = ServiceType::LoadBalancer;
        assert!(!is_wanted(&old, true));
        let from = json!([{"ipBlock": {"cidr": "10.0.0.0/8"}}]);
        let asking = |settings| cluster(json!({"networkPolicy": settings}));
        assert!(is_wanted(&asking(json!({"from": from})), false));
        assert!(!is_wanted(
            &asking(json!({"from": from, "enabled": false})),
            true
        ));
    }

    #[test]
    fn it_admits_the_namespace_the_manager_and_scrapers() {
        let manager = Settings {
            namespace: Some("system".into()),
            pod_labels: [("app".into(), "manager".into())].into(),
            ..Settings::default()
        };
        let port = |number| json!([{"port": number, "protocol": "TCP"}]);
        let managers = json!([{
            "namespaceSelector": {"matchLabels": {NAMESPACE_LABEL: "system"}},
            "podSelector": {"matchLabels": {"app": "manager"}},
        }]);
        assert_eq!(
            json!(policy(&cluster(json!({})), &manager))["spec"]["ingress"],
            json!([
                {"from": [{"podSelector": {}}]},
                {"from": managers, "ports": port(2379)},
                {"ports": port(2381)},
            ])
        );
    }

    #[test]
    fn only_a_foreign_policy_on_the_members_ingress_counts() {
        let cluster = cluster(json!({"additionalMetadata": {"labels": {"team": "a"}}}));
        let guards = |selector: Value, direction: &str| {
            let spec = json!({"podSelector": selector, "policyTypes": [direction]});
            let policy = json!({"metadata": {"name": "theirs"}, "spec": spec});
            guards_members(&serde_json::from_value(policy).unwrap(), &cluster)
        };
        let voters = json!([{"key": names::ROLE_LABEL, "operator": "Exists"}]);
        assert!(guards(json!({}), INGRESS) && !guards(json!({}), "Egress"));
        assert!(guards(json!({"matchExpressions": voters}), INGRESS));
        assert!(guards(json!({"matchLabels": {"team": "a"}}), INGRESS));
        assert!(!guards(json!({"matchLabels": {"team": "b"}}), INGRESS));
        // That of an earlier cluster of this name is about to be collected.
        assert!(!guards_members(
            &policy(&cluster, &Settings::default()),
            &cluster
        ));
    }
}
