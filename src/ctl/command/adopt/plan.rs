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

    /// The Services move to labels that the Pods have already got, before the Pods lose any.
    pub async fn remaining(&self, kube: &Kube, name: &str) -> Result<Vec<Step>> {
        let mut due = PendingSteps {
            kube,
            steps: Vec::new(),
        };
        due.add(
            kind::<StatefulSet>(),
            name,
            "Delete {}, keeping its Pods and volumes",
            |_| Action::Orphan,
        )
        .await?;
        let scheme = self.peer_scheme.clone();
        let scheme = scheme.map(|scheme| (names::PEER_SCHEME_ANNOTATION.to_owned(), scheme));
        let serving = json!({names::CLUSTER_LABEL: name, names::SERVING_LABEL: "0"});
        for member in &self.members {
            let mut labels = serving.clone();
            labels[names::ROLE_LABEL] = names::VOTER.into();
            let patch = |_: &DynamicObject| disown(json!({"labels": labels}));
            due.add(
                kind::<Pod>(),
                &member.name,
                "Label {} for the Services",
                patch,
            )
            .await?;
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
            let patch =
                |_: &DynamicObject| disown(json!({"labels": labels, "annotations": annotations}));
            due.add(
                kind::<PersistentVolumeClaim>(),
                claim,
                "Label {} as a member's volume",
                patch,
            )
            .await?;
        }
        for service in &self.services {
            let patch = |service: &DynamicObject| self.repoint(service, name, &serving);
            due.add(
                kind::<Service>(),
                service,
                "Point {} at the new labels",
                patch,
            )
            .await?;
        }
        for member in &self.members {
            let mut metadata = json!({"labels": labels_of_member(name, &member.name)});
            if let Some((key, scheme)) = scheme.as_ref().filter(|_| member.claim.is_none()) {
                metadata["annotations"] = json!({key: scheme});
            }
            let patch = |_: &DynamicObject| disown(metadata);
            due.add(kind::<Pod>(), &member.name, "Label {} as a member", patch)
                .await?;
        }
        for budget in &self.budgets {
            due.add(kind::<PodDisruptionBudget>(), budget, "Delete {}", |_| {
                Action::Delete
            })
            .await?;
        }
        if let Some(AenixObjects { schedule }) = &self.aenix {
            let (state, words) = (format!("{name}-cluster-state"), "Keep {} for the old Pods");
            due.add(kind::<ConfigMap>(), &state, words, |_| disown(json!({})))
                .await?;
            if let Some(schedule) = schedule {
                let words = "Delete {}, which spec.backup replaces";
                due.add(aenix::schedule_kind(), schedule, words, |_| Action::Delete)
                    .await?;
            }
            let words = "Delete the aenix operator's {}, keeping what it owns";
            due.add(aenix::cluster_kind(), name, words, |_| Action::Orphan)
                .await?;
        }
        due.steps.push(Step {
            words: format!("Release EtcdCluster {name} to the operator"),
            kind: kind::<EtcdCluster>(),
            object: DynamicObject::new(name, &kind::<EtcdCluster>()),
            action: Action::Patch(
                json!({"metadata": {"annotations": {names::ADOPTING_ANNOTATION: null}}}),
            ),
        });
        Ok(due.steps)
    }

    /// Untyped, since a merge patch replaces the whole list of ports, with fields unknown here.
    fn repoint(&self, service: &DynamicObject, cluster: &str, serving: &Value) -> Action {
        let headless = service.name() == self.headless;
        let (labels, spec) = (
            json!({names::CLUSTER_LABEL: cluster}),
            &service.data["spec"],
        );
        let mut selector = if headless { &labels } else { serving }.clone();
        if let Some(wanted) = selector.as_object_mut() {
            for old in spec["selector"]
                .as_object()
                .into_iter()
                .flat_map(|it| it.keys())
            {
                wanted.entry(old).or_insert(Value::Null);
            }
        }
        // The operator's Pods have their own names for ports.
        let mut ports = spec["ports"].as_array().cloned().unwrap_or_default();
        for port in &mut ports {
            if let Some(number) = port["targetPort"]
                .as_str()
                .and_then(|name| self.ports.get(name))
            {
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

fn disown(mut metadata: Value) -> Action {
    metadata["ownerReferences"] = Value::Null;
    Action::Patch(json!({"metadata": metadata}))
}

struct PendingSteps<'a> {
    kube: &'a Kube,
    steps: Vec<Step>,
}

impl PendingSteps<'_> {
    /// An object that has gone meanwhile is the operator's to make again. `{}` stands for it.
    async fn add(
        &mut self,
        kind: ApiResource,
        name: &str,
        words: &str,
        action: impl FnOnce(&DynamicObject) -> Action,
    ) -> Result<()> {
        let Some(object) = self.kube.find_raw(&kind, name).await? else {
            return Ok(());
        };
        let action = action(&object);
        let due = match &action {
            Action::Patch(patch) => changes(&json!(object), patch),
            // For as long as it exists, it may act on its Pods.
            _ => kind.kind == "StatefulSet" || !object.is_terminating(),
        };
        let words = words.replace("{}", &format!("{} {name}", kind.kind));
        self.steps.extend(due.then_some(Step {
            words,
            kind,
            object,
            action,
        }));
        Ok(())
    }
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
