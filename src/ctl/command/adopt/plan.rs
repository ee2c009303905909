//! The steps that turn a StatefulSet's objects into an EtcdCluster's.
//!
//! No step is recorded as done: each is due for as long as its object shows that it is. Until the
//! last one the operator changes nothing, and no object has an owner whose deletion would delete it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::api::{ApiResource, DeleteParams, DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    aenix, poll,
    related::labels_of_member,
    source::{Peers, Source},
};
use crate::{
    api::{EtcdCluster, Origin, names},
    ctl::{
        client::Kube,
        objects::{Meta, kind},
    },
};

const FORMAT: u32 = 1;

/// What a later run can no longer find out, once the StatefulSet is gone.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    format: u32,
    members: Vec<PlannedMember>,
    pub headless: String,
    services: Vec<String>,
    ports: BTreeMap<String, i32>,
    budgets: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aenix: Option<AenixObjects>,
    /// Of the members' peer URLs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    peer_scheme: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlannedMember {
    name: String,
    claim: Option<String>,
    sub_path: Option<String>,
    user: Option<i64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct AenixObjects {
    schedule: Option<String>,
}

pub struct Step {
    pub words: String,
    kind: ApiResource,
    object: DynamicObject,
    action: Action,
}

enum Action {
    Patch(Value),
    Delete,
    /// Delete it, and keep what it owns.
    Orphan,
}

impl Plan {
    pub fn new(source: &Source) -> Self {
        let related = &source.related;
        let members = source.members.iter().map(|running| PlannedMember {
            name: running.member.name().into(),
            claim: running.claim.as_ref().map(|claim| claim.name().into()),
            sub_path: running.data.sub_path.clone(),
            user: running.member.user(),
        });
        Self {
            format: FORMAT,
            members: members.collect(),
            headless: source.headless.clone(),
            services: related.services.iter().map(|it| it.name().into()).collect(),
            ports: related.ports.clone(),
            budgets: related.budgets.iter().map(|it| it.name().into()).collect(),
            aenix: source.aenix.as_ref().map(|aenix| AenixObjects {
                schedule: aenix
                    .schedule
                    .as_ref()
                    .map(|schedule| schedule.raw.name().into()),
            }),
            peer_scheme: Some(match source.peers {
                Peers::Plain => "http".into(),
                Peers::AutoTls | Peers::Certificates(_) => "https".into(),
            }),
        }
    }

    /// The first release did not record the scheme.
    pub fn agrees_with(mut self, now: &Self) -> bool {
        self.peer_scheme = self.peer_scheme.or(now.peer_scheme.clone());
        self == *now
    }

    /// The one that an EtcdCluster is waiting for.
    pub fn of(cluster: &EtcdCluster) -> Result<Option<Self>> {
        let annotation = |key| Some(cluster.metadata.annotations.as_ref()?.get(key)?.as_str());
        let adopted = annotation(names::INITIALIZED_ANNOTATION) == Some(cluster.uid());
        let text = annotation(names::ADOPTING_ANNOTATION).filter(|_| !adopted);
        text.map(Self::parse).transpose()
    }

    fn parse(text: &str) -> Result<Self> {
        let damaged = || {
            format!(
                "the annotation {} is damaged; put back what `adopt` wrote",
                names::ADOPTING_ANNOTATION
            )
        };
        let value: Value = serde_json::from_str(text).with_context(damaged)?;
        ensure!(
            value["format"].as_u64() <= Some(FORMAT.into()),
            "a newer plugin began this adoption; upgrade this one"
        );
        serde_json::from_value(value).with_context(damaged)
    }

    /// The steps whose objects show that they are still due. An object that has gone meanwhile is the
    /// operator's to make again.
    pub async fn remaining(&self, kube: &Kube, cluster: &str) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (kind, name, words, action) in self.all_steps(cluster) {
            let Some(object) = kube.find_raw(&kind, &name).await? else {
                continue;
            };
            let action = action.unwrap_or_else(|| self.repoint(&object, cluster));
            let is_due = match &action {
                Action::Patch(patch) => changes(&json!(object), patch),
                // For as long as it exists, it may act on its Pods.
                _ => kind.kind == "StatefulSet" || !object.is_terminating(),
            };
            let words = words.replace("{}", &format!("{} {name}", kind.kind));
            steps.extend(is_due.then_some(Step {
                words,
                kind,
                object,
                action,
            }));
        }
        let release = json!({"metadata": {"annotations": {names::ADOPTING_ANNOTATION: null}}});
        steps.push(Step {
            words: format!("Release EtcdCluster {cluster} to the operator"),
            kind: kind::<EtcdCluster>(),
            object: DynamicObject::new(cluster, &kind::<EtcdCluster>()),
            action: Action::Patch(release),
        });
        Ok(steps)
    }

    /// The Services move to labels that the Pods have already got, before the Pods lose any.
    /// `{}` stands for the object. A Service has no action yet, since its patch depends on it.
    fn all_steps(&self, name: &str) -> Vec<(ApiResource, String, &str, Option<Action>)> {
        let mut all = Vec::new();
        let mut add =
            |kind, name: &str, words, action| all.push((kind, name.into(), words, action));
        let words = "Delete {}, keeping its Pods and volumes";
        add(kind::<StatefulSet>(), name, words, Some(Action::Orphan));
        let scheme = self.peer_scheme.clone();
        let scheme = scheme.map(|scheme| (names::PEER_SCHEME_ANNOTATION.to_owned(), scheme));
        for member in &self.members {
            let labels = json!({names::CLUSTER_LABEL: name, names::SERVING_LABEL: "0", names::ROLE_LABEL: names::VOTER});
            let (words, patch) = ("Label {} for the Services", json!({"labels": labels}));
            add(kind::<Pod>(), &member.name, words, disown(patch));
        }
        for member in &self.members {
            let Some(claim) = &member.claim else { continue };
            let origin = Origin {
                claim: Some(claim.clone()).filter(|claim| *claim != names::claim(&member.name)),
                service: Some(self.headless.clone()),
                sub_path: member.sub_path.clone(),
                user: member.user,
            };
            let labels = labels_of_member(name, &member.name);
            let mut annotations = origin.annotations();
            annotations.extend(scheme.clone());
            let patch = json!({"labels": labels, "annotations": annotations});
            let words = "Label {} as a member's volume";
            add(kind::<PersistentVolumeClaim>(), claim, words, disown(patch));
        }
        for name in &self.services {
            add(kind::<Service>(), name, "Point {} at the new labels", None);
        }
        for member in &self.members {
            let mut metadata = json!({"labels": labels_of_member(name, &member.name)});
            if let Some((key, scheme)) = scheme.as_ref().filter(|_| member.claim.is_none()) {
                metadata["annotations"] = json!({key: scheme});
            }
            let words = "Label {} as a member";
            add(kind::<Pod>(), &member.name, words, disown(metadata));
        }
        for name in &self.budgets {
            let budget = kind::<PodDisruptionBudget>();
            add(budget, name, "Delete {}", Some(Action::Delete));
        }
        if let Some(AenixObjects { schedule }) = &self.aenix {
            let (state, words) = (format!("{name}-cluster-state"), "Keep {} for the old Pods");
            add(kind::<ConfigMap>(), &state, words, disown(json!({})));
            if let Some(name) = schedule {
                let words = "Delete {}, which spec.backup replaces";
                add(aenix::schedule_kind(), name, words, Some(Action::Delete));
            }
            let words = "Delete the aenix operator's {}, keeping what it owns";
            add(aenix::cluster_kind(), name, words, Some(Action::Orphan));
        }
        all
    }

    /// Untyped, since a merge patch replaces the whole list of ports, with fields unknown here.
    fn repoint(&self, service: &DynamicObject, cluster: &str) -> Action {
        let headless = service.name() == self.headless;
        let labels = json!({names::CLUSTER_LABEL: cluster});
        let spec = &service.data["spec"];
        let mut selector = json!({});
        for (old, _) in spec["selector"].as_object().into_iter().flatten() {
            selector[old] = Value::Null;
        }
        selector[names::CLUSTER_LABEL] = cluster.into();
        if !headless {
            selector[names::SERVING_LABEL] = "0".into();
        }
        // The operator's Pods have their own names for ports.
        let mut ports = spec["ports"].as_array().cloned().unwrap_or_default();
        for port in &mut ports {
            let name = port["targetPort"].as_str();
            if let Some(number) = name.and_then(|name| self.ports.get(name)) {
                port["targetPort"] = json!(number);
            }
        }
        let mut patch = json!({
            "metadata": {"labels": labels, "ownerReferences": null},
            "spec": {"selector": selector, "ports": (!ports.is_empty()).then_some(ports)},
        });
        if !headless && service.name() != names::client_service(cluster) {
            patch["metadata"]["annotations"] = json!({names::ADOPTED_ANNOTATION: "true"});
        }
        Action::Patch(patch)
    }
}

fn disown(mut metadata: Value) -> Option<Action> {
    metadata["ownerReferences"] = Value::Null;
    Some(Action::Patch(json!({"metadata": metadata})))
}

fn changes(object: &Value, merge_patch: &Value) -> bool {
    match merge_patch.as_object() {
        Some(fields) => fields
            .iter()
            .any(|(key, field)| changes(&object[key], field)),
        None => object != merge_patch,
    }
}

impl Step {
    pub fn is_last(&self) -> bool {
        self.kind == kind::<EtcdCluster>()
    }

    pub async fn take(&self, kube: &Kube) -> Result<()> {
        let (kind, name) = (&self.kind, self.object.name());
        match &self.action {
            Action::Patch(patch) => drop(kube.patch(kind, name, patch.clone()).await?),
            Action::Delete => {
                kube.delete(kind, &self.object, DeleteParams::default())
                    .await?
            }
            Action::Orphan => {
                kube.delete(kind, &self.object, DeleteParams::orphan())
                    .await?
            }
        }
        if kind.kind == "StatefulSet" {
            let gone = async || {
                Ok(kube
                    .find_raw(kind, name)
                    .await?
                    .is_none_or(|set| set.uid() != self.object.uid()))
            };
            let cause = format!(
                "StatefulSet {name} has not gone yet; see its finalizers, and run this again"
            );
            poll(gone, &cause).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens() {
        let plan = Plan::parse(include_str!("../../../../testdata/handover-v1.json")).unwrap();
        assert_eq!(plan.members[0].sub_path.as_deref(), Some("default.etcd"));
        assert_eq!(plan.aenix.unwrap().schedule.as_deref(), Some("nightly"));
        let error = |text| Plan::parse(text).unwrap_err().to_string();
        assert!(error(r#"{"format": 2}"#).contains("upgrade this one"));
        assert!(error("{").contains("damaged"));
    }
}
