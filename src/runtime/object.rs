//! Questions and calls that apply to an object of any kind.

use super::{Context, Key, cache::Kind};
use anyhow::Result;
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde_json::Value;

/// Deletes this very object, and no later one of its name.
pub async fn delete<K>(context: &Context, object: &K) -> Result<()>
where
    K: Kind + Resource<Scope = k8s_openapi::NamespaceResourceScope>,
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
