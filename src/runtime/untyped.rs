//! Reads objects untyped and parses each by itself, so that one that cannot be parsed stops no
//! other.
//!
//! kube's `DeserializeGuard` does that too, but with a second parser and a watcher for each kind,
//! which is megabytes of resident code.

use super::cache::Kind;
use crate::api::names;
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    runtime::{WatchStreamExt, watcher},
};
use std::sync::Arc;

pub fn erase<K: Kind>(api: Api<K>) -> Api<DynamicObject> {
    let resource = ApiResource::erase::<K>(&());
    match api.namespace().map(str::to_owned) {
        Some(namespace) => Api::namespaced_with(api.into_client(), &namespace, &resource),
        None => Api::all_with(api.into_client(), &resource),
    }
}

/// An object that this release cannot parse, as when a newer CRD admits a new value. It is neither
/// absent nor usable.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{kind} {name} cannot be read: {cause}; correct it, or upgrade the operator")]
pub struct Unreadable {
    pub kind: String,
    pub name: String,
    /// The name of the EtcdCluster that it belongs to.
    pub cluster: Option<String>,
    pub cause: String,
}

pub fn parse<K: Kind>(object: &DynamicObject) -> Result<K, Unreadable> {
    let parsed = serde_json::to_string(object).and_then(|json| serde_json::from_str(&json));
    parsed.map_err(|error| unreadable(&K::kind(&()), object, &error))
}

fn unreadable(kind: &str, object: &DynamicObject, error: &serde_json::Error) -> Unreadable {
    let named = object.data["spec"]["clusterRef"]["name"].as_str();
    let labelled = || object.labels().get(names::CLUSTER_LABEL).cloned();
    // The position is in JSON that no user has seen, and moves with each write.
    let cause = error.to_string();
    Unreadable {
        kind: kind.into(),
        name: object.name_any(),
        cluster: match kind {
            "EtcdCluster" => Some(object.name_any()),
            _ => named.map(String::from).or_else(labelled),
        },
        cause: cause.split(" at line ").next().unwrap_or_default().into(),
    }
}

/// The objects that cannot be parsed are added to `unreadable`, so that no caller overlooks them.
pub async fn list<K: Kind>(
    api: Api<K>,
    params: &ListParams,
    unreadable: &mut Vec<Unreadable>,
) -> kube::Result<Vec<Arc<K>>> {
    let mut objects = Vec::new();
    for object in erase(api).list(params).await? {
        match parse(&object) {
            Ok(object) => objects.push(Arc::new(object)),
            Err(why) => unreadable.push(why),
        }
    }
    Ok(objects)
}

/// Fails if any object cannot be parsed.
pub async fn list_all<K: Kind>(api: Api<K>, params: &ListParams) -> anyhow::Result<Vec<Arc<K>>> {
    let mut unreadable = Vec::new();
    let objects = list(api, params, &mut unreadable).await?;
    unreadable.pop().map_or(Ok(objects), |why| Err(why.into()))
}

pub fn watch(
    api: Api<DynamicObject>,
    labels: Option<String>,
) -> BoxStream<'static, watcher::Result<watcher::Event<DynamicObject>>> {
    let config = watcher::Config {
        label_selector: labels,
        ..Default::default()
    };
    // Small pages keep the first list from setting the process's peak memory.
    let events = watcher(api, config.page_size(100)).default_backoff();
    (events.modify(|object| object.metadata.managed_fields = None)).boxed()
}

pub async fn get<K: Kind>(api: Api<K>, name: &str) -> kube::Result<Option<Result<K, Unreadable>>> {
    Ok(erase(api).get_opt(name).await?.as_ref().map(parse))
}
