//! The Secrets that objects refer to, and no others.
//!
//! Only metadata is watched. A Secret is read when it is first asked for, kept until the watch says
//! that it has changed, and forgotten when nobody asks any more. The operator's own are listed at
//! the start, which spares six reads for each cluster.

use super::{Key, Queue, Settings, object::is_name};
use crate::api::names::CLUSTER_LABEL;
use futures::StreamExt;
use k8s_openapi::{ByteString, NamespaceResourceScope, api::core::v1::Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};
use tokio::sync::RwLock;

const UNUSED_LIMIT: Duration = Duration::from_secs(180);
/// Bounds the harm of a watch that has silently stopped.
const AGE_LIMIT: Duration = Duration::from_secs(600);
const PAGE: u32 = 100;

pub type SecretData = BTreeMap<String, ByteString>;

/// The object on whose behalf Secrets are read. It reaches only those of its own namespace, and is
/// woken when one of them changes.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub object: &'a Key,
    pub queue: Option<&'a Queue>,
}

#[derive(Clone)]
pub struct Secrets {
    client: Client,
    entries: Arc<Mutex<HashMap<Key, Entry>>>,
    /// Each list at the start holds it for reading.
    listing: Arc<RwLock<()>>,
}

struct Entry {
    /// Until when it is believed, and the Secret if it exists.
    known: Option<(Instant, Option<Arc<Secret>>)>,
    /// Counts changes, so that a read that one has overtaken is not kept.
    changes: u64,
    used: Instant,
    readers: Vec<(Queue, Key)>,
}

impl Entry {
    fn new() -> Self {
        Self {
            known: None,
            changes: 0,
            used: Instant::now(),
            readers: Vec::new(),
        }
    }

    fn remember(&mut self, secret: Option<Arc<Secret>>) {
        // Secrets that were read together must not all be read again together.
        let age = AGE_LIMIT.mul_f64(0.5 + 0.5 * fastrand::f64());
        self.known = Some((Instant::now() + age, secret));
    }

    fn outdate(&mut self) {
        (self.known, self.changes) = (None, self.changes + 1);
        self.wake();
    }

    /// Outdates it unless it is known to be at this version, where `None` is absent.
    fn confirm(&mut self, version: Option<String>) {
        let known = self.known.as_ref().map(|(_, secret)| secret.as_ref());
        if known.map(|secret| secret.and_then(|s| s.resource_version())) != Some(version) {
            self.outdate();
        }
    }

    fn wake(&mut self) {
        for (queue, reader) in self.readers.drain(..) {
            queue.wake(reader);
        }
    }
}

impl Secrets {
    pub(super) fn start(client: &Client, settings: &Settings) -> Self {
        let secrets = Self {
            client: client.clone(),
            entries: Arc::default(),
            listing: Arc::default(),
        };
        let everywhere = settings.namespaces.is_empty().then_some(None);
        for namespace in (settings.namespaces.iter().cloned().map(Some)).chain(everywhere) {
            // With a selector, most of them may be another manager's.
            let listing = secrets.listing.clone().try_read_owned().ok();
            let listing = listing.filter(|_| settings.cluster_selector.is_none());
            let secrets = secrets.clone();
            tokio::spawn(async move {
                if let Some(_listing) = listing
                    && let Err(error) = secrets.list_own(namespace.as_deref()).await
                {
                    tracing::debug!("Secrets will be read one by one: {error}");
                }
                secrets.follow(namespace.as_deref()).await;
            });
        }
        let expiring = secrets.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UNUSED_LIMIT / 3).await;
                let mut entries = expiring.entries();
                entries.retain(|_, entry| entry.used.elapsed() < UNUSED_LIMIT);
            }
        });
        secrets
    }

    pub(super) async fn synced(&self) {
        drop(self.listing.write().await);
    }

    /// The watch begins afterwards, and its own list outdates what has changed in between.
    async fn list_own(&self, namespace: Option<&str>) -> kube::Result<()> {
        let mut page = ListParams::default().labels(CLUSTER_LABEL).limit(PAGE);
        loop {
            let list = self.api_in::<Secret>(namespace).list(&page).await?;
            let mut entries = self.entries();
            for secret in list.items {
                let entry = entries.entry(Key::of(&secret)).or_insert_with(Entry::new);
                if entry.changes == 0 {
                    entry.remember(Some(trimmed(secret)));
                }
            }
            page.continue_token = list.metadata.continue_.filter(|it| !it.is_empty());
            if page.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn get(&self, reader: Reader<'_>, name: &str) -> kube::Result<Option<Arc<Secret>>> {
        if !is_name(name) {
            return Ok(None);
        }
        let key = Key::new(&reader.object.namespace, name);
        let changes = {
            let mut entries = self.entries();
            let entry = entries.entry(key.clone()).or_insert_with(Entry::new);
            entry.used = Instant::now();
            if let Some(queue) = reader.queue {
                let same = |(q, k): &(Queue, Key)| q.is(queue) && k == reader.object;
                if !entry.readers.iter().any(same) {
                    entry.readers.push((queue.clone(), reader.object.clone()));
                }
            }
            match &entry.known {
                Some((until, secret)) if Instant::now() < *until => return Ok(secret.clone()),
                _ => entry.changes,
            }
        };
        let secret = self.api(&key).get_opt(name).await?.map(trimmed);
        if let Some(entry) = self.entries().get_mut(&key)
            && entry.changes == changes
        {
            entry.remember(secret.clone());
        }
        Ok(secret)
    }

    /// Creates a Secret, or replaces `current` if that is still how it stands.
    pub async fn put(
        &self,
        current: Option<&Secret>,
        mut metadata: ObjectMeta,
        data: SecretData,
    ) -> kube::Result<()> {
        let mut secret = current.cloned().unwrap_or_default();
        let changes = super::metadata::difference(&secret.metadata, &metadata).unwrap_or_default();
        let stays = |field: &str, key: &str| changes[field].get(key).is_none_or(|v| !v.is_null());
        secret.labels_mut().retain(|key, _| stays("labels", key));
        (secret.annotations_mut()).retain(|key, _| stays("annotations", key));
        let (labels, annotations) = (metadata.labels.take(), metadata.annotations.take());
        secret.labels_mut().extend(labels.unwrap_or_default());
        (secret.annotations_mut()).extend(annotations.unwrap_or_default());
        secret.metadata.name = metadata.name;
        secret.metadata.namespace = metadata.namespace;
        secret.metadata.owner_references = metadata.owner_references;
        secret.data = Some(data);
        let (key, params) = (Key::of(&secret), PostParams::default());
        let written = match secret.metadata.resource_version {
            Some(_) => self.api(&key).replace(&key.name, &params, &secret).await,
            None => self.api(&key).create(&params, &secret).await,
        };
        // Even a failure may have changed it, or shown that our copy is old. Only a success wakes
        // its readers, or one that keeps failing would never rest.
        if let Some(entry) = self.entries().get_mut(&key) {
            (entry.known, entry.changes) = (None, entry.changes + 1);
            if written.is_ok() {
                entry.wake();
            }
        }
        written.map(drop)
    }

    fn api(&self, key: &Key) -> Api<Secret> {
        self.api_in(Some(&key.namespace))
    }

    fn api_in<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<Key, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn follow(&self, namespace: Option<&str>) {
        let api = self.api_in::<PartialObjectMeta<Secret>>(namespace);
        let config = watcher::Config::default().page_size(PAGE);
        let mut events = watcher(api, config).default_backoff().boxed();
        let mut unlisted = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => self.absorb(event, namespace, &mut unlisted),
                Err(error) => tracing::warn!(kind = "Secret", "the watch will restart: {error}"),
            }
        }
    }

    /// A list shows what has changed while the watch was down. `unlisted` is what it has yet to
    /// show, of the Secrets that were asked for before it began to arrive.
    fn absorb(
        &self,
        event: watcher::Event<PartialObjectMeta<Secret>>,
        namespace: Option<&str>,
        unlisted: &mut Option<HashSet<Key>>,
    ) {
        let mut entries = self.entries();
        let asked_for = || {
            let ours = |key: &&Key| namespace.is_none_or(|name| name == key.namespace);
            entries.keys().filter(ours).cloned().collect()
        };
        match event {
            watcher::Event::Apply(secret) | watcher::Event::Delete(secret) => {
                if let Some(entry) = entries.get_mut(&Key::of(&secret)) {
                    entry.outdate();
                }
            }
            watcher::Event::Init => *unlisted = None,
            watcher::Event::InitApply(secret) => {
                let key = Key::of(&secret);
                unlisted.get_or_insert_with(asked_for).remove(&key);
                if let Some(entry) = entries.get_mut(&key) {
                    entry.confirm(secret.resource_version());
                }
            }
            watcher::Event::InitDone => {
                for key in unlisted.take().unwrap_or_else(asked_for) {
                    entries.entry(key).and_modify(|entry| entry.confirm(None));
                }
            }
        }
    }
}

fn trimmed(mut secret: Secret) -> Arc<Secret> {
    secret.metadata.managed_fields = None;
    Arc::new(secret)
}

/// One value of a Secret.
pub fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

/// Text values as a Secret holds them.
pub fn data<K: Into<String>>(values: impl IntoIterator<Item = (K, String)>) -> SecretData {
    let stored = |(key, value): (K, String)| (key.into(), ByteString(value.into()));
    values.into_iter().map(stored).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::client::Body;
    use serde_json::json;
    use std::convert::Infallible;
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    /// Against an API server whose Secrets are empty, of which only `mine/own` has a cluster's label,
    /// and whose watches send nothing. The channel has the path of each request but the list by that
    /// label, and whether it asks for metadata alone.
    fn started() -> (Secrets, UnboundedReceiver<(String, bool)>) {
        let (event, requests) = unbounded_channel();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let accept = format!("{:?}", request.headers().get("accept"));
            let path = request.uri().path().to_owned();
            let by_label = request.uri().to_string().contains("labelSelector=");
            if !by_label {
                let _ = event.send((path.clone(), accept.contains("as=PartialObjectMetadata")));
            }
            async move {
                let metadata = json!({"namespace": "mine", "name": "own", "resourceVersion": "1"});
                let mut reply = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
                if by_label {
                    reply = json!({"metadata": {}, "items": [reply]});
                } else if path.ends_with("/secrets") {
                    std::future::pending::<()>().await;
                }
                let body = Body::from(reply.to_string().into_bytes());
                Ok::<_, Infallible>(http::Response::new(body))
            }
        });
        let secrets = Secrets::start(&Client::new(server, "home"), &Settings::default());
        (secrets, requests)
    }

    #[tokio::test]
    async fn only_a_named_secret_of_the_readers_namespace_is_read_and_only_once() {
        let (secrets, mut requests) = started();
        assert_eq!(
            requests.recv().await,
            Some(("/api/v1/secrets".into(), true))
        );
        let reader = Reader {
            object: &Key::new("mine", "c"),
            queue: None,
        };
        for name in ["", "..", "../../other/secrets/a", "other/a", "a%2Fb", "a?b"] {
            assert!(secrets.get(reader, name).await.unwrap().is_none(), "{name}");
        }
        for name in ["own", "a.tls", "a.tls"] {
            assert!(secrets.get(reader, name).await.unwrap().is_some());
        }
        let path = "/api/v1/namespaces/mine/secrets/a.tls";
        assert_eq!(requests.try_recv(), Ok((path.into(), false)));
        assert!(requests.is_empty() && secrets.entries().len() == 2);
    }

    #[tokio::test]
    async fn a_new_list_outdates_only_what_has_changed_or_gone() {
        let (secrets, _requests) = started();
        secrets.synced().await;
        for (namespace, name) in [
            ("a", "same"),
            ("a", "changed"),
            ("a", "gone"),
            ("b", "apart"),
        ] {
            let reader = Reader {
                object: &Key::new(namespace, "c"),
                queue: None,
            };
            secrets.get(reader, name).await.unwrap();
        }
        let listed = [("same", "1"), ("changed", "2")].map(|(name, version)| {
            let metadata = json!({"namespace": "a", "name": name, "resourceVersion": version});
            watcher::Event::InitApply(PartialObjectMeta {
                metadata: serde_json::from_value(metadata).unwrap(),
                ..Default::default()
            })
        });
        let mut unlisted = None;
        for event in listed.into_iter().chain([watcher::Event::InitDone]) {
            secrets.absorb(event, Some("a"), &mut unlisted);
        }
        let entries = secrets.entries();
        let known = entries.iter().filter(|(_, entry)| entry.known.is_some());
        let known = HashSet::from_iter(known.map(|(key, _)| key.name.as_str()));
        assert_eq!(known, HashSet::from(["same", "apart", "own"]));
    }
}
