//! One write to a Kubernetes object of any kind.

use crate::{
    controllers::cluster::model::ObjectRef,
    runtime::{metadata, refusals::Write},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DeleteParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};
use std::fmt::Debug;

#[derive(Clone, Debug)]
pub struct Change {
    pub resource: ApiResource,
    pub name: String,
    pub operation: Operation,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Create(Value),
    /// A merge patch.
    Patch(Value),
    /// Fails if the object has changed since it was read.
    Replace(Value),
    /// A JSON patch that replaces the status, likewise.
    Status(Value),
    ServerSideApply(Value),
    Delete(DeleteParams),
}

/// A Kubernetes object with a type of its own.
pub trait Typed: Resource<DynamicType = ()> + Serialize {}
impl<K: Resource<DynamicType = ()> + Serialize> Typed for K {}

impl Change {
    fn new<K: Typed>(name: String, operation: Operation) -> Self {
        Self {
            resource: ApiResource::erase::<K>(&()),
            name,
            operation,
        }
    }

    pub fn create<K: Typed>(object: &K) -> Self {
        Self::new::<K>(object.name_any(), Operation::Create(json!(object)))
    }

    pub fn replace<K: Typed>(object: &K) -> Self {
        Self::new::<K>(object.name_any(), Operation::Replace(json!(object)))
    }

    /// Of this very object, not of another that has taken its name.
    pub fn patch<K: Typed>(object: &K, mut patch: Value) -> Self {
        patch["metadata"]["uid"] = json!(object.uid());
        Self::new::<K>(object.name_any(), Operation::Patch(patch))
    }

    /// Brings an object's labels, annotations and owners to `wanted`, unless it is being deleted.
    pub fn relabel<K: Typed>(object: &K, wanted: &ObjectMeta) -> Option<Self> {
        let difference = metadata::difference(object.meta(), wanted)?;
        (object.meta().deletion_timestamp.is_none())
            .then(|| Self::patch(object, json!({"metadata": difference})))
    }

    pub fn status<K: Typed>(object: &ObjectRef, status: &impl Serialize) -> Self {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        Self::new::<K>(object.name.clone(), Operation::Status(operations))
    }

    /// Of the object with the UID and the resourceVersion that `object` has.
    pub fn delete<K: Typed>(object: ObjectRef, grace_period_seconds: Option<u32>) -> Self {
        let preconditions = Some(Preconditions {
            uid: object.uid,
            resource_version: object.resource_version,
        });
        let params = DeleteParams {
            preconditions,
            grace_period_seconds,
            ..DeleteParams::background()
        };
        Self::new::<K>(object.name, Operation::Delete(params))
    }

    pub fn write(&self) -> Write {
        let verb = match &self.operation {
            Operation::Create(_) => "create",
            // A policy on labels must not hold back a change of the spec.
            Operation::Patch(patch) if patch.get("spec").is_none() => "update the metadata of",
            Operation::Patch(_) | Operation::Replace(_) | Operation::ServerSideApply(_) => "update",
            Operation::Status(_) => "write the status of",
            Operation::Delete(_) => "delete",
        };
        Write::new(verb, format_args!("{} {}", self.resource.kind, self.name))
    }
}
