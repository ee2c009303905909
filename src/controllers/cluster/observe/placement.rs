//! The nodes on which members could run.

use crate::{
    api::{MemberSettings, names},
    controllers::cluster::model::{Observation, Place},
    runtime::{Context, pod_template},
};
use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration,
};
use kube::ResourceExt;

/// The nodes whose labels and taints admit a member, in order. Whether one has room for it, and
/// for its volume, only the scheduler knows. None where no two Pods share a node or a zone.
pub fn eligible_nodes(context: &Context, observation: &Observation) -> Vec<Place> {
    let pods = Vec::from_iter(observation.members.values().flat_map(|facts| &facts.pod));
    let shared = pods.iter().enumerate().any(|(n, a)| {
        (pods[..n].iter()).any(|b| a.node == b.node || (a.zone == b.zone && !a.zone.is_empty()))
    });
    if !shared {
        return Vec::new();
    }
    let settings = &pod_template::effective(&observation.spec.template.settings);
    let nodes = context.nodes.each().filter(|node| admits(node, settings));
    let mut places = Vec::from_iter(nodes.map(|node| Place {
        node: node.name_any(),
        zone: (node.labels().get(names::ZONE_LABEL).cloned()).unwrap_or_default(),
    }));
    places.sort();
    places
}

fn admits(node: &Node, settings: &MemberSettings) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    let required = (settings.affinity.node_affinity.iter())
        .flat_map(|affinity| &affinity.required_during_scheduling_ignored_during_execution);
    // Members may tolerate every taint, and still gain nothing from a node that is unhealthy.
    let is_fine = |taint: &Taint| {
        taint.effect == "PreferNoSchedule"
            || (!taint.key.starts_with("node.kubernetes.io/")
                && settings.tolerations.iter().any(|it| tolerates(it, taint)))
    };
    node.metadata.deletion_timestamp.is_none()
        && !super::pod::is_cordoned(node)
        && taints.all(is_fine)
        && (settings.node_selector.iter()).all(|(key, value)| node.labels().get(key) == Some(value))
        && (required.map(|selector| &selector.node_selector_terms))
            .all(|terms| terms.iter().any(|term| selects(term, node)))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let covers = |own: String, other: &str| own.is_empty() || own == other;
    covers(text(&toleration.key), &taint.key)
        && covers(text(&toleration.effect), &taint.effect)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

fn selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let labels = (term.match_expressions.iter().flatten())
        .map(|rule| holds(rule, node.labels().get(&rule.key)));
    // The name is the only field that Kubernetes lets a term match.
    let fields =
        (term.match_fields.iter().flatten()).map(|rule| holds(rule, node.metadata.name.as_ref()));
    labels.chain(fields).reduce(|a, b| a && b) == Some(true)
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    let listed = value.is_some_and(|value| values.contains(value));
    match &*rule.operator {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    fn admitted(spec: Value, mut settings: Value) -> bool {
        settings["version"] = "3.6.14".into();
        let metadata = json!({"name": "n", "labels": {"pool": "etcd", "cores": "8"}});
        let node = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        admits(&node, &from_value(settings).unwrap())
    }

    #[test]
    fn taints_and_cordons_keep_members_off() {
        let tainted =
            |key, effect| json!({"taints": [{"key": key, "value": "v", "effect": effect}]});
        let tolerating = |toleration| json!({"tolerations": [toleration]});
        let own = || tainted("own", "NoSchedule");
        assert!(admitted(json!({}), json!({})));
        assert!(!admitted(json!({"unschedulable": true}), json!({})));
        assert!(!admitted(own(), json!({})));
        assert!(admitted(tainted("own", "PreferNoSchedule"), json!({})));
        for (toleration, expected) in [
            (json!({"key": "own", "value": "v"}), true),
            (json!({"key": "own", "value": "w"}), false),
            (
                json!({"key": "own", "operator": "Exists", "effect": "NoExecute"}),
                false,
            ),
            (json!({"operator": "Exists"}), true),
        ] {
            assert_eq!(admitted(own(), tolerating(toleration)), expected);
        }
        let dead = tainted("node.kubernetes.io/unreachable", "NoSchedule");
        assert!(!admitted(dead, tolerating(json!({"operator": "Exists"}))));
    }

    #[test]
    fn selectors_and_required_affinity_choose_nodes() {
        assert!(admitted(
            json!({}),
            json!({"nodeSelector": {"pool": "etcd"}})
        ));
        assert!(!admitted(
            json!({}),
            json!({"nodeSelector": {"pool": "web"}})
        ));
        let rule = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
        let labels = |rules: &[Value]| json!({"matchExpressions": rules});
        let (web, large) = (rule("pool", "In", &["web"]), rule("cores", "Gt", &["4"]));
        let other = rule("metadata.name", "NotIn", &["n"]);
        for (terms, expected) in [
            (json!([labels(&[web.clone(), large.clone()])]), false),
            (json!([labels(&[web]), labels(&[large])]), true),
            (json!([labels(&[rule("spot", "DoesNotExist", &[])])]), true),
            (json!([{"matchFields": [other]}]), false),
            (json!([{}]), false),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let settings = json!({"affinity": {"nodeAffinity": required}});
            assert_eq!(admitted(json!({}), settings), expected, "{terms}");
        }
    }
}
