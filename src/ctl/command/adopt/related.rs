//! The objects that find the members by labels, which an adoption changes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{ContainerPort, PersistentVolumeClaim, Pod, Service},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{
    api::DynamicObject,
    core::{Selector, SelectorExt},
};
use serde_json::json;

use super::{Losses, source::Running, unsupported};
use crate::{
    api::names,
    ctl::{
        client::Kube,
        objects::{Meta, Object, PodExt, kind},
    },
    runtime::metadata,
};

type Labels = BTreeMap<String, String>;

pub struct Related {
    /// Those that lead to the members, the headless one too.
    pub services: Vec<Object<Service>>,
    pub budgets: Vec<DynamicObject>,
    /// The numbers of the Pods' named ports.
    pub ports: BTreeMap<String, i32>,
    members: Vec<Labels>,
    other_pods: Vec<Labels>,
}

pub fn labels_of_member(cluster: &str, member: &str) -> Labels {
    let mut labels = metadata::cluster_labels(cluster);
    labels.insert(names::MEMBER_LABEL.into(), member.into());
    labels
}

/// The labels of the StatefulSet's Pods that members will go on having.
pub fn carried_labels(set: &StatefulSet) -> Labels {
    let template = set
        .spec
        .as_ref()
        .and_then(|it| it.template.metadata.as_ref());
    let mut labels = template
        .and_then(|it| it.labels.clone())
        .unwrap_or_default();
    let ours = labels_of_member("", "");
    let stale = |key: &str| matches!(key, "helm.sh/chart" | "app.kubernetes.io/version");
    labels.retain(|key, _| !ours.contains_key(key) && !stale(key));
    labels
}

fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

fn is_headless(service: &Service) -> bool {
    service
        .spec
        .as_ref()
        .and_then(|it| it.cluster_ip.as_deref())
        == Some("None")
}

impl Related {
    pub async fn find(
        kube: &Kube,
        set: &StatefulSet,
        headless: &str,
        running: &[Running],
        mut pods: Vec<Pod>,
        losses: &mut Losses,
    ) -> Result<Self> {
        let labels = |pod: &Pod| pod.metadata.labels.clone().unwrap_or_default();
        pods.retain(|pod| {
            let ended = matches!(pod.phase(), "Succeeded" | "Failed");
            !ended && running.iter().all(|r| r.member.name() != pod.name())
        });
        let containers = running.iter().flat_map(|r| r.member.pod.containers());
        let ports = containers.flat_map(|container| &container.ports).flatten();
        let named = |port: &ContainerPort| Some((port.name.clone()?, port.container_port));
        let mut found = Self {
            services: Vec::new(),
            budgets: Vec::new(),
            ports: ports.filter_map(named).collect(),
            members: running.iter().map(|r| labels(&r.member.pod)).collect(),
            other_pods: pods.iter().map(labels).collect(),
        };

        let (name, client) = (set.name(), names::client_service(set.name()));
        for service in kube.list::<Service>("").await? {
            let labels = service.spec.as_ref().and_then(|it| it.selector.clone());
            let selective = labels.as_ref().is_some_and(|labels| !labels.is_empty());
            let selector = LabelSelector {
                match_labels: labels,
                match_expressions: None,
            };
            if selective && found.concerns("Service", service.name(), &selector)? {
                let rewritten = [&*client, headless].contains(&service.name());
                found.check_ports(&service, rewritten, losses)?;
                found.services.push(service);
            } else if service.name() == client {
                bail!(
                    "the operator needs the name of Service {client}, which leads elsewhere; rename it"
                );
            }
        }

        if !found.service(headless).is_some_and(is_headless) {
            return Err(unsupported(format!(
                "{headless} is no headless Service of these Pods"
            )));
        }
        for budget in kube.list::<PodDisruptionBudget>("").await? {
            if let Some(selector) = budget.spec.as_ref().and_then(|it| it.selector.as_ref())
                && found.concerns("PodDisruptionBudget", budget.name(), selector)?
            {
                losses.push(format!(
                    "PodDisruptionBudget {}: the operator keeps one that holds a quorum",
                    budget.name()
                ));
                found.budgets.push(budget.raw);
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

    pub fn service(&self, name: &str) -> Option<&Service> {
        self.services
            .iter()
            .map(|it| &it.typed)
            .find(|service| service.name() == name)
    }

    pub fn selects_just_members(&self, selector: &LabelSelector) -> bool {
        self.members.iter().all(|labels| selects(selector, labels))
            && !self
                .other_pods
                .iter()
                .any(|labels| selects(selector, labels))
    }

    pub fn selects_a_member(&self, selector: &LabelSelector) -> bool {
        self.members.iter().any(|labels| selects(selector, labels))
    }

    fn concerns(&self, kind: &str, name: &str, selector: &LabelSelector) -> Result<bool> {
        let concerned = self.selects_a_member(selector);
        ensure!(
            !concerned || self.selects_just_members(selector),
            "{kind} {name} selects only some members, or other Pods too, so it cannot be adopted; change or delete it first"
        );
        Ok(concerned)
    }

    /// The operator gives two of the Services its own ports.
    fn check_ports(&self, service: &Service, rewritten: bool, losses: &mut Losses) -> Result<()> {
        for port in service.spec.iter().flat_map(|it| &it.ports).flatten() {
            let (name, number, headless) = (service.name(), port.port, is_headless(service));
            let target = match &port.target_port {
                Some(IntOrString::String(name)) => self.ports.get(name).copied(),
                Some(IntOrString::Int(number)) => Some(*number),
                None => None,
            };
            match target.and_then(|port| u16::try_from(port).ok()) {
                Some(names::CLIENT_PORT) => ensure!(
                    !rewritten || number == i32::from(names::CLIENT_PORT),
                    "Service {name} takes clients on port {number}, and the operator would make that 2379; move them to 2379 first"
                ),
                Some(names::PEER_PORT) if headless || !rewritten => {}
                Some(names::METRICS_PORT) if !rewritten => {}
                _ => losses.push(format!("port {number} of Service {name}")),
            }
        }
        Ok(())
    }

    /// A policy that stopped matching would cut the members off, or expose them.
    async fn check_policies(
        &self,
        kube: &Kube,
        set: &StatefulSet,
        losses: &mut Losses,
    ) -> Result<()> {
        let mut after = carried_labels(set);
        after.extend(labels_of_member(set.name(), &names::member(set.name(), 0)));
        for policy in kube.list::<NetworkPolicy>("").await? {
            let spec = policy.spec.clone().unwrap_or_default();
            let from = spec
                .ingress
                .into_iter()
                .flatten()
                .flat_map(|rule| rule.from);
            let to = spec.egress.into_iter().flatten().flat_map(|rule| rule.to);
            let peers = from
                .chain(to)
                .flatten()
                .filter_map(|peer| peer.pod_selector);
            let own = &spec.pod_selector.unwrap_or_default();
            for selector in &Vec::from_iter(peers.chain([own.clone()])) {
                ensure!(
                    !self.selects_a_member(selector) || selects(selector, &after),
                    "NetworkPolicy {} finds the members by a label that the operator changes, in {}; leave that label out first: they will have {}",
                    policy.name(),
                    json!(selector),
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
    for claim in kube.list_raw(&kind::<PersistentVolumeClaim>(), "").await? {
        ensure!(
            names::ordinal(&names::claim(cluster), claim.name()).is_none_or(|n| n <= last),
            "the claim {} is no member's, and a new member will need its name; delete it first",
            claim.name()
        );
    }
    Ok(())
}
