//! Reads objects untyped and parses each by itself, so that one that cannot be parsed stops no other.
//!
//! kube's `DeserializeGuard` does that too, but with a second parser and a watcher for each kind,
//! which is megabytes of resident code.

use super::cache::Kind;
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api,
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

pub fn parse<K: Kind>(object: &DynamicObject) -> serde_json::Result<K> {
    serde_json::from_str(&serde_json::to_string(object)?)
}

/// The objects that can be parsed. The watch has logged the others.
pub async fn list<K: Kind>(api: Api<K>, params: &ListParams) -> kube::Result<Vec<Arc<K>>> {
    let objects = erase(api).list(params).await?;
    let parsed = objects.iter().filter_map(|object| parse(object).ok());
    Ok(parsed.map(Arc::new).collect())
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
