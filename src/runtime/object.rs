//! Predicates and API calls that apply to an object of any kind.

use super::{Context, Key, cache::Kind};
use crate::api::{EtcdCluster, Reason, is_restored_request, names, seen_mark};
use anyhow::Result;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Event};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::Arc;

/// A create that will go on failing until something else changes, so the user must be told.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// Holds the kind and the name.
    #[error("{0} exists and belongs to something else; if it does not go away, delete it")]
    NameTaken(String),
    /// Invalid settings, a quota, a policy or a webhook that is down.
    #[error("{object} was refused: {cause}")]
    Rejected { object: String, cause: String },
}

impl Refusal {
    /// The reason to report when the object is a Job.
    pub fn job_reason(&self) -> Reason {
        match self {
            Self::NameTaken(_) => Reason::JobNameTaken,
            Self::Rejected { .. } => Reason::JobRefused,
        }
    }
}

/// Creates an object that has an owner. It is safe to repeat: one of that name and owner is
/// success.
pub async fn create<K>(context: &Context, object: &K) -> kube::Result<Result<(), Refusal>>
where
    K: Kind + Resource<Scope = NamespaceResourceScope> + Serialize,
{
    let key = Key::of(object);
    let api = context.api::<K>(&key.namespace);
    let title = format!("{} {}", K::kind(&()), key.name);
    match api.create(&PostParams::default(), object).await {
        Ok(_) => Ok(Ok(())),
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let existing = api.get_metadata(&key.name).await?;
            let is_ours = shares_owner(&existing, object);
            Ok(is_ours.then_some(()).ok_or(Refusal::NameTaken(title)))
        }
        // Other conflicts, such as one over a quota's status, go away on a retry.
        Err(kube::Error::Api(status)) if status.code != 409 => Ok(Err(Refusal::Rejected {
            object: title,
            cause: status.message,
        })),
        Err(error) => Err(error),
    }
}

fn shares_owner(existing: &impl Resource, wanted: &impl Resource) -> bool {
    let mut owners = existing.owner_references().iter();
    owners.any(|owner| wanted.owner_references().iter().any(|o| o.uid == owner.uid))
}

/// Adds or removes a finalizer, unless the object has changed since it was read.
pub async fn set_finalizer<K>(
    context: &Context,
    object: &K,
    name: &str,
    on: bool,
) -> kube::Result<()>
where
    K: Kind + Resource<Scope = NamespaceResourceScope>,
{
    let mut all = Vec::from_iter(object.finalizers().iter().map(String::as_str));
    if all.contains(&name) == on {
        return Ok(());
    }
    all.retain(|other| *other != name);
    all.extend(on.then_some(name));
    let metadata = json!({"resourceVersion": object.resource_version(), "finalizers": all});
    let (key, patch) = (Key::of(object), Patch::Merge(json!({"metadata": metadata})));
    let api = context.api::<K>(&key.namespace);
    api.patch(&key.name, &PatchParams::default(), &patch)
        .await
        .map(drop)
}

/// Marks a request, so that it is not taken for new once a backup tool has restored it. A policy
/// that refuses this holds up no request.
pub async fn mark_seen<K>(context: &Context, request: &K)
where
    K: Kind + Resource<Scope = NamespaceResourceScope>,
{
    let mark = seen_mark(request);
    if is_restored_request(request)
        || request.annotations().get(names::SEEN_ANNOTATION) == Some(&mark)
    {
        return;
    }
    let metadata = json!({"uid": request.uid(), "annotations": {names::SEEN_ANNOTATION: mark}});
    let (key, patch) = (
        Key::of(request),
        Patch::Merge(json!({"metadata": metadata})),
    );
    let api = context.api::<K>(&key.namespace);
    if let Err(error) = api.patch(&key.name, &PatchParams::default(), &patch).await {
        tracing::warn!("cannot annotate {} {key}: {error}", K::kind(&()));
    }
}

/// The latest Warning about an object. A refused Pod, and a volume that is not provisioned or does
/// not mount, show nowhere else.
pub async fn latest_warning(context: &Context, namespace: &str, uid: &str) -> Option<String> {
    let warnings = ListParams::default().fields(&format!("type=Warning,involvedObject.uid={uid}"));
    let events = context.api::<Event>(namespace).list(&warnings).await;
    let events = events
        .inspect_err(|error| tracing::debug!("cannot read Events: {error}"))
        .ok()?;
    let blocking = events
        .into_iter()
        .filter(|event| event.reason.as_deref() != Some("FailedScheduling"));
    blocking
        .max_by_key(ResourceExt::creation_timestamp)?
        .message
}

/// Why an object's EtcdCluster cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub enum NoCluster {
    Absent,
    /// It exists, so nothing may be failed, revoked or deleted on its account.
    Unreadable(String),
}

impl NoCluster {
    pub fn explain(&self, name: &str) -> (Reason, String) {
        match self {
            Self::Absent => (
                Reason::ClusterNotFound,
                format!("There is no EtcdCluster {name:?} in this namespace"),
            ),
            Self::Unreadable(cause) => (Reason::ObjectUnreadable, cause.clone()),
        }
    }
}

/// `None` if the cluster belongs to another manager's selector, or the cache is about to show it.
pub async fn cluster(
    context: &Context,
    key: &Key,
) -> kube::Result<Option<Result<Arc<EtcdCluster>, NoCluster>>> {
    if let Some(cluster) = context.clusters.get(key) {
        return Ok(Some(Ok(cluster)));
    }
    if let Some(cause) = context.clusters.is_unreadable(key) {
        return Ok(Some(Err(NoCluster::Unreadable(cause))));
    }
    let clusters = context.api::<EtcdCluster>(&key.namespace);
    let exists = is_name(&key.name) && clusters.get_metadata_opt(&key.name).await?.is_some();
    Ok((!exists).then_some(Err(NoCluster::Absent)))
}

/// Deletes this very object, and no later one of its name.
pub async fn delete<K>(context: &Context, object: &K) -> Result<()>
where
    K: Kind + Resource<Scope = NamespaceResourceScope>,
{
    if object.meta().deletion_timestamp.is_some() {
        return Ok(());
    }
    let this_one = DeleteParams::background().preconditions(Preconditions {
        uid: object.uid(),
        resource_version: None,
    });
    let key = Key::of(object);
    match context
        .api::<K>(&key.namespace)
        .delete(&key.name, &this_one)
        .await
    {
        Err(kube::Error::Api(gone)) if matches!(gone.code, 404 | 409) => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

pub fn belongs_to(object: &impl Resource, owner: &impl Resource) -> bool {
    let mut owners = object.owner_references().iter();
    owners.any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

/// The name becomes part of a URL, where a slash or two dots would lead out of the namespace.
pub fn is_name(name: &str) -> bool {
    name.split('.').all(|label| {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !label.is_empty() && label.chars().all(allowed)
    })
}

/// Whether `have` has every field of `want`, whatever others have added.
pub fn includes(have: &Value, want: &Value) -> bool {
    match want.as_object() {
        Some(fields) => fields.iter().all(|(key, want)| includes(&have[key], want)),
        None => have == want,
    }
}
