//! The objects that find the members by labels, which an adoption changes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::{BUDGET, CLAIM, Losses, SERVICE, source::Running, strings, unsupported};
use crate::{
    api::names,
    ctl::{
        client::{Kind, Kube},
        json::Object,
    },
    runtime::metadata,
};

type Labels = BTreeMap<String, String>;

pub struct Related {
    /// Those that lead to the members, the headless one too.
    pub services: Vec<Value>,
    pub budgets: Vec<Value>,
    /// The numbers of the Pods' named ports.
    pub ports: BTreeMap<String, u64>,
    members: Vec<Labels>,
    other_pods: Vec<Labels>,
}

pub fn labels_of_member(cluster: &str, member: &str) -> Labels {
    let mut labels = metadata::cluster_labels(cluster);
    labels.insert(names::MEMBER_LABEL.into(), member.into());
    labels
}

/// The labels of the StatefulSet's Pods that members will go on having.
pub fn carried_labels(set: &Value) -> Labels {
    let (mut labels, ours) = (
        strings(set, "/spec/template/metadata/labels"),
        labels_of_member("", ""),
    );
    let stale = |key: &str| matches!(key, "helm.sh/chart" | "app.kubernetes.io/version");
    labels.retain(|key, _| !ours.contains_key(key) && !stale(key));
    labels
}

fn selects(selector: &Value, labels: &Labels) -> bool {
    let parsed = serde_json::from_value::<LabelSelector>(selector.clone()).ok();
    let parsed = parsed.and_then(|selector| Selector::try_from(selector).ok());
    parsed.is_some_and(|selector| selector.matches(labels))
}

/// The port of a Pod that a Service's port leads to.
pub fn target(port: &Value, named: &BTreeMap<String, u64>) -> Option<u64> {
    match &port["targetPort"] {
        Value::String(name) => named.get(name).copied(),
        number => number.as_u64(),
    }
}

impl Related {
    pub async fn find(
        kube: &Kube,
        set: &Value,
        running: &[Running],
        mut pods: Vec<Value>,
        losses: &mut Losses,
    ) -> Result<Self> {
        let labels = |pod: &Value| strings(pod, "/metadata/labels");
        pods.retain(|pod| {
            let ended = matches!(pod.text("/status/phase"), "Succeeded" | "Failed");
            !ended && running.iter().all(|r| r.member.name() != pod.name())
        });
        let containers = running
            .iter()
            .flat_map(|r| r.member.pod.items("/spec/containers"));
        let ports = containers.flat_map(|container| container.items("/ports"));
        let named = |port: &Value| {
            Some((
                port.filled("/name")?.to_owned(),
                port.count("/containerPort"),
            ))
        };
        let mut found = Self {
            services: Vec::new(),
            budgets: Vec::new(),
            ports: ports.filter_map(named).collect(),
            members: running.iter().map(|r| labels(&r.member.pod)).collect(),
            other_pods: pods.iter().map(labels).collect(),
        };

        let (name, client) = (set.name(), names::client_service(set.name()));
        for service in kube.list(SERVICE, "").await? {
            let selector = json!({"matchLabels": service.at("/spec/selector")});
            let selective = !strings(&service, "/spec/selector").is_empty();
            if selective && found.concerns("Service", &service, &selector)? {
                let rewritten = [&*client, set.text("/spec/serviceName")].contains(&service.name());
                found.check_ports(&service, rewritten, losses)?;
                found.services.push(service);
            } else if service.name() == client {
                bail!(
                    "the operator needs the name of Service {client}, which leads elsewhere; rename it"
                );
            }
        }
        let headless = set.text("/spec/serviceName");
        let is_headless = |service: &Value| service.at("/spec/clusterIP") == "None";
        if !found.service(headless).is_some_and(is_headless) {
            return Err(unsupported(format!(
                "{headless} is no headless Service of these Pods"
            )));
        }
        for budget in kube.list(BUDGET, "").await? {
            if found.concerns(BUDGET.name, &budget, budget.at("/spec/selector"))? {
                losses.push(format!(
                    "PodDisruptionBudget {}: the operator keeps one that holds a quorum",
                    budget.name()
                ));
                found.budgets.push(budget);
            } else if budget.name() == name {
                bail!(
                    "the operator needs the name of PodDisruptionBudget {name}, which is for other Pods; rename it"
                );
            }
        }
        found.check_policies(kube, set, losses).await?;
        check_claims(kube, name, running).await?;
        Ok(found)
    }

    pub fn service(&self, name: &str) -> Option<&Value> {
        self.services.iter().find(|service| service.name() == name)
    }

    pub fn selects_just_members(&self, selector: &Value) -> bool {
        self.members.iter().all(|labels| selects(selector, labels))
            && !self
                .other_pods
                .iter()
                .any(|labels| selects(selector, labels))
    }

    pub fn selects_a_member(&self, selector: &Value) -> bool {
        self.members.iter().any(|labels| selects(selector, labels))
    }

    fn concerns(&self, kind: &str, object: &Value, selector: &Value) -> Result<bool> {
        let concerned = self.selects_a_member(selector);
        ensure!(
            !concerned || self.selects_just_members(selector),
            "{kind} {} selects only some members, or other Pods too, so it cannot be handed over; change or delete it first",
            object.name()
        );
        Ok(concerned)
    }

    /// The operator gives two of the Services its own ports.
    fn check_ports(&self, service: &Value, rewritten: bool, losses: &mut Losses) -> Result<()> {
        for port in service.items("/spec/ports") {
            let (name, number) = (service.name(), port.count("/port"));
            let target = target(port, &self.ports).and_then(|port| u16::try_from(port).ok());
            let headless = service.at("/spec/clusterIP") == "None";
            match target {
                Some(names::CLIENT_PORT) => ensure!(
                    !rewritten || number == u64::from(names::CLIENT_PORT),
                    "Service {name} takes clients on port {number}, and the operator would make that 2379; move them to 2379 first"
                ),
                Some(names::PEER_PORT) if headless || !rewritten => {}
                Some(names::METRICS_PORT) if !rewritten => {}
                _ => losses.push(format!("port {number} of Service {name}")),
            }
        }
        Ok(())
    }

    /// A policy that stopped matching would cut the members off, or lay them open.
    async fn check_policies(&self, kube: &Kube, set: &Value, losses: &mut Losses) -> Result<()> {
        let mut after = carried_labels(set);
        after.extend(labels_of_member(set.name(), &names::member(set.name(), 0)));
        for policy in kube
            .list(Kind::new("networking.k8s.io/v1", "NetworkPolicy"), "")
            .await?
        {
            let rules = policy
                .items("/spec/ingress")
                .iter()
                .chain(policy.items("/spec/egress"));
            let peers = rules.flat_map(|rule| rule.items("/from").iter().chain(rule.items("/to")));
            let own = policy.at("/spec/podSelector");
            for selector in peers.map(|peer| peer.at("/podSelector")).chain([own]) {
                ensure!(
                    !self.selects_a_member(selector) || selects(selector, &after),
                    "NetworkPolicy {} finds the members by a label that the operator changes, in {selector}; leave that label out first: they will have {}",
                    policy.name(),
                    json!(after)
                );
            }
            if self.selects_a_member(own) {
                losses.push(format!(
                    "NetworkPolicy {} stays, and must now let the manager reach ports 2379 and 2381, and the agents 2379",
                    policy.name()
                ));
            }
        }
        Ok(())
    }
}

/// A StatefulSet that was once larger has left claims under the names that new members get.
async fn check_claims(kube: &Kube, cluster: &str, running: &[Running]) -> Result<()> {
    let ordinals = running
        .iter()
        .map(|r| names::ordinal(cluster, r.member.name()));
    let last = ordinals
        .max()
        .flatten()
        .context("the Pods are not numbered")?;
    for claim in kube.list(CLAIM, "").await? {
        ensure!(
            names::ordinal(&names::claim(cluster), claim.name()).is_none_or(|n| n <= last),
            "the claim {} is no member's, and a new member will need its name; delete it first",
            claim.name()
        );
    }
    Ok(())
}
