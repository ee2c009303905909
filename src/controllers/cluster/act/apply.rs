//! Makes one change to a Kubernetes object, and checks that it took effect.

use super::error::{Outcome, StepError};
use crate::{
    api::names,
    controllers::cluster::render::change::{Change, Operation},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
};
use serde_json::Value;

pub async fn apply(client: &Client, namespace: &str, change: Change) -> Outcome {
    let api: Api<DynamicObject> = Api::namespaced_with(client.clone(), namespace, &change.resource);
    let (name, params) = (&change.name, PatchParams::default());
    let object = |json: Value| {
        serde_json::from_value::<DynamicObject>(json).map_err(kube::Error::SerdeError)
    };
    match change.operation {
        Operation::Create(wanted) => {
            let wanted = object(wanted)?;
            match api.create(&PostParams::default(), &wanted).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {
                    is_ours(&api.get(name).await?, &wanted, &change.resource.kind)?
                }
                created => drop(created?),
            }
        }
        Operation::Patch(patch) => {
            let patched = api.patch(name, &params, &Patch::Merge(&patch)).await?;
            took_effect(&patched, &patch)?;
        }
        Operation::Replace(wanted) => {
            let wanted = object(wanted)?;
            let stored = api.replace(name, &PostParams::default(), &wanted).await?;
            let mut data = wanted.data["data"].as_object().into_iter().flatten();
            if let Some((key, _)) = data.find(|(key, value)| stored.data["data"][key] != **value) {
                return Err(StepError::refused(format!(
                    "an admission webhook or policy overwrites its key {key}; exempt it there"
                )));
            }
        }
        Operation::Status(operations) => {
            let operations = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
            api.patch_status(name, &params, &Patch::<&Value>::Json(operations))
                .await?;
        }
        Operation::ServerSideApply(wanted) => {
            let params = PatchParams::apply(names::MANAGER).force();
            api.patch(name, &params, &Patch::Apply(&wanted)).await?;
        }
        Operation::Delete(params) => drop(api.delete(name, &params).await?),
    }
    Ok(())
}

/// A create is repeated while a cache lags, or after a reply was lost.
fn is_ours(found: &DynamicObject, wanted: &DynamicObject, kind: &str) -> Outcome {
    let owners = |object: &DynamicObject| {
        Vec::from_iter(object.owner_references().iter().map(|it| it.uid.clone()))
    };
    let cluster = |object: &DynamicObject| object.labels().get(names::CLUSTER_LABEL).cloned();
    let name = found.name_any();
    if found.metadata.deletion_timestamp.is_some() {
        Err(StepError::NotYet(format!(
            "{kind} {name} is still being deleted"
        )))
    } else if owners(found) != owners(wanted) {
        Err(StepError::refused(format!(
            "{kind} {name} exists and is not this cluster's; delete or rename it"
        )))
    } else if cluster(found) != cluster(wanted) {
        Err(StepError::refused(format!(
            "{kind} {name} exists without the label {}; add the label or delete the object",
            names::CLUSTER_LABEL
        )))
    } else {
        Ok(())
    }
}

/// A mutating webhook can undo a patch that succeeds.
fn took_effect(patched: &DynamicObject, patch: &Value) -> Outcome {
    for (field, noun, actual) in [
        ("labels", "label", patched.labels()),
        ("annotations", "annotation", patched.annotations()),
    ] {
        let mut wanted = patch["metadata"][field].as_object().into_iter().flatten();
        if let Some((key, _)) =
            wanted.find(|(key, value)| actual.get(*key).map(String::as_str) != value.as_str())
        {
            return Err(StepError::refused(format!(
                "an admission webhook or policy overwrites its {noun} {key}; exempt it there, or take it out of the spec"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::client::Body;
    use serde_json::json;
    use std::convert::Infallible;

    fn config_map(owner: &str, labels: Value) -> Value {
        let owner = json!({"apiVersion": "v1", "kind": "EtcdCluster", "name": "c", "uid": owner});
        json!({"metadata": {"name": "x", "labels": labels, "ownerReferences": [owner]}})
    }

    /// Against an API server that has `existing`, and keeps it whatever is written.
    async fn outcome(existing: Value, change: Change) -> String {
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let (code, body) = match *request.method() {
                http::Method::POST => (
                    409,
                    json!({"status": "Failure", "code": 409, "reason": "AlreadyExists"}),
                ),
                _ => (200, existing.clone()),
            };
            let response = http::Response::builder()
                .status(code)
                .body(Body::from(body.to_string().into_bytes()));
            async { Ok::<_, Infallible>(response.unwrap()) }
        });
        format!("{:?}", apply(&Client::new(server, "n"), "n", change).await)
    }

    #[tokio::test]
    async fn a_repeated_create_succeeds_only_on_our_own_object() {
        let ours = config_map("1", json!({names::CLUSTER_LABEL: "c"}));
        let create = Change::create(&serde_json::from_value::<ConfigMap>(ours.clone()).unwrap());
        for (existing, message) in [
            (ours, "Ok(())"),
            (
                config_map("2", json!({names::CLUSTER_LABEL: "c"})),
                "ConfigMap x exists and is not this cluster's",
            ),
            (config_map("1", json!({})), "without the label"),
        ] {
            let said = outcome(existing, create.clone()).await;
            assert!(said.contains(message), "{said}");
        }
    }

    #[tokio::test]
    async fn a_replacement_that_is_undone_names_the_key() {
        let existing = json!({"metadata": {"name": "x"}, "data": {"ours": "old", "added": ""}});
        for (value, message) in [("old", "Ok(())"), ("new", "its key ours")] {
            let wanted = json!({"metadata": {"name": "x"}, "data": {"ours": value}});
            let change = Change::replace(&serde_json::from_value::<ConfigMap>(wanted).unwrap());
            let said = outcome(existing.clone(), change).await;
            assert!(said.contains(message), "{said}");
        }
    }

    #[tokio::test]
    async fn a_patch_that_is_undone_names_the_label() {
        let existing = config_map("1", json!({"team": "theirs"}));
        let object: ConfigMap = serde_json::from_value(existing.clone()).unwrap();
        for (team, message) in [
            (json!("theirs"), "Ok(())"),
            (json!("ours"), "its label team"),
            (Value::Null, "its label team"),
        ] {
            let patch = Change::patch(&object, json!({"metadata": {"labels": {"team": team}}}));
            let said = outcome(existing.clone(), patch).await;
            assert!(said.contains(message), "{said}");
        }
    }
}
