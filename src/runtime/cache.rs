//! Watched objects, grouped by the cluster that they belong to.

use super::{
    Key,
    untyped::{self, Unreadable},
};
use crate::api::names;
use futures::StreamExt;
use kube::{Api, Resource, ResourceExt, runtime::watcher};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    fmt::Debug,
    sync::{Arc, RwLock},
};
use tokio::sync::watch;

/// A kind that can be watched.
pub trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Kind
    for K
{
}

/// How one kind is watched and kept.
pub struct Watch<K> {
    pub labels: Option<String>,
    /// The name of the cluster that an object belongs to.
    pub cluster: fn(&K) -> Option<String>,
    /// Drops what no controller reads.
    pub trim: fn(&mut K),
    /// The kind is useful but not needed: lacking the right to watch it blocks nothing.
    pub optional: bool,
    /// See [`Watch::packed`].
    pub pack: fn(&K) -> Option<String>,
}

impl<K: Kind> Watch<K> {
    /// The objects that carry a cluster's label.
    pub fn labelled() -> Self {
        Self {
            labels: Some(names::CLUSTER_LABEL.into()),
            ..Self::all(|object| object.labels().get(names::CLUSTER_LABEL).cloned())
        }
    }

    pub fn all(cluster: fn(&K) -> Option<String>) -> Self {
        Self {
            labels: None,
            cluster,
            trim: |_| {},
            optional: false,
            pack: |_| None,
        }
    }

    pub fn trimmed(self, trim: fn(&mut K)) -> Self {
        Self { trim, ..self }
    }

    /// Keeps the objects as compressed JSON, in a fraction of the memory, and parses them at each read.
    pub fn packed(self) -> Self
    where
        K: Serialize,
    {
        let pack = |object: &K| serde_json::to_string(object).ok();
        Self { pack, ..self }
    }
}

thread_local! {
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

#[derive(Clone)]
enum Stored<K> {
    Whole(Arc<K>),
    /// With the length of its JSON.
    Packed(Arc<[u8]>, usize),
}

impl<K: Kind> Stored<K> {
    fn new(object: &Arc<K>, how: &Watch<K>) -> Self {
        let json = (how.pack)(object).filter(|json| serde_json::from_str::<K>(json).is_ok());
        let packed = json.and_then(|json| {
            let bytes = zstd::bulk::compress(json.as_bytes(), 1).ok()?;
            Some(Self::Packed(bytes.into(), json.len()))
        });
        packed.unwrap_or_else(|| Self::Whole(object.clone()))
    }

    fn open(self) -> Arc<K> {
        match self {
            Self::Whole(object) => object,
            Self::Packed(bytes, length) => {
                let json = DECOMPRESSOR.with_borrow_mut(|it| it.decompress(&bytes, length));
                let json = json.expect("it was compressed here");
                Arc::new(serde_json::from_slice(&json).expect("it parsed when it was stored"))
            }
        }
    }
}

struct Objects<K> {
    by_name: HashMap<Key, Stored<K>>,
    by_cluster: HashMap<Key, BTreeMap<String, Stored<K>>>,
    unreadable: HashMap<Key, Unreadable>,
}

/// A lagging copy of one kind. Whatever destroys something must read live instead.
#[derive(Clone)]
pub struct Cache<K> {
    objects: Arc<RwLock<Objects<K>>>,
    listed: Vec<watch::Receiver<bool>>,
}

/// An object as it was before a change, or as it is after.
pub enum Change<'a, K> {
    Object(&'a K),
    Unreadable(&'a Key, &'a Unreadable),
}

type OnChange<K> = Arc<dyn Fn(Change<K>) + Send + Sync>;

impl<K: Kind> Cache<K> {
    pub fn start(
        apis: Vec<Api<K>>,
        how: Watch<K>,
        on_change: impl Fn(Change<K>) + Send + Sync + 'static,
    ) -> Self {
        let objects = Arc::new(RwLock::new(Objects {
            by_name: HashMap::new(),
            by_cluster: HashMap::new(),
            unreadable: HashMap::new(),
        }));
        let (how, on_change) = (Arc::new(how), Arc::new(on_change) as OnChange<K>);
        let listed = apis
            .into_iter()
            .map(|api| {
                let (done, listed) = watch::channel(false);
                let writer = Writer {
                    objects: objects.clone(),
                    how: how.clone(),
                    on_change: on_change.clone(),
                };
                tokio::spawn(writer.follow(api, done));
                listed
            })
            .collect();
        Self { objects, listed }
    }

    pub async fn synced(&self) {
        for listed in &self.listed {
            let _ = listed.clone().wait_for(|done| *done).await;
        }
    }

    fn read<T>(&self, read: impl FnOnce(&Objects<K>) -> T) -> T {
        read(&self.objects.read().expect("no panic under this lock"))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.read(|objects| objects.by_name.get(key).cloned())
            .map(Stored::open)
    }

    /// Why [`Self::get`] lacks an object that exists.
    pub fn is_unreadable(&self, key: &Key) -> Option<String> {
        self.read(|objects| Some(objects.unreadable.get(key)?.to_string()))
    }

    /// The objects that every other method leaves out.
    pub fn unreadable(&self) -> Vec<(Key, Unreadable)> {
        self.read(|objects| Vec::from_iter(objects.unreadable.clone()))
    }

    pub fn unreadable_of(&self, cluster: &Key) -> Vec<Unreadable> {
        let is_of = |(key, it): &(Key, Unreadable)| {
            key.namespace == cluster.namespace && it.cluster.as_ref() == Some(&cluster.name)
        };
        self.unreadable()
            .into_iter()
            .filter(is_of)
            .map(|(_, it)| it)
            .collect()
    }

    /// A cluster's objects, by name.
    pub fn of(&self, cluster: &Key) -> Vec<Arc<K>> {
        let stored = self.read(|objects| {
            let group = objects.by_cluster.get(cluster).into_iter();
            Vec::from_iter(group.flat_map(BTreeMap::values).cloned())
        });
        stored.into_iter().map(Stored::open).collect()
    }

    pub fn count(&self) -> usize {
        self.read(|objects| objects.by_name.len())
    }

    pub fn is_empty(&self) -> bool {
        self.read(|objects| objects.by_name.is_empty())
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.each().collect()
    }

    /// Unpacks one object at a time.
    pub fn each(&self) -> impl Iterator<Item = Arc<K>> {
        let stored = self.read(|objects| Vec::from_iter(objects.by_name.values().cloned()));
        stored.into_iter().map(Stored::open)
    }
}

struct Writer<K> {
    objects: Arc<RwLock<Objects<K>>>,
    how: Arc<Watch<K>>,
    on_change: OnChange<K>,
}

impl<K: Kind> Writer<K> {
    async fn follow(self, api: Api<K>, listed: watch::Sender<bool>) {
        let namespace = api.namespace().map(str::to_owned);
        let mut events = untyped::watch(untyped::erase(api), self.how.labels.clone());
        let mut unseen = std::collections::HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => {
                    let objects = self.objects.read().expect("no panic under this lock");
                    let ours = |key: &&Key| namespace.as_ref().is_none_or(|n| *n == key.namespace);
                    let keys = objects.by_name.keys().chain(objects.unreadable.keys());
                    unseen = keys.filter(ours).cloned().collect();
                }
                Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                    let key = Key::of(&object);
                    unseen.remove(&key);
                    self.put(key, Some(untyped::parse(&object)));
                }
                Ok(watcher::Event::Delete(object)) => self.put(Key::of(&object), None),
                Ok(watcher::Event::InitDone) => {
                    std::mem::take(&mut unseen)
                        .into_iter()
                        .for_each(|key| self.put(key, None));
                    listed.send_replace(true);
                }
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if self.how.optional && status.is_forbidden() =>
                {
                    if !listed.send_replace(true) {
                        tracing::info!(kind = %K::kind(&()), "running without the right to watch this kind");
                    }
                }
                Err(error) => {
                    tracing::warn!(kind = %K::kind(&()), "the watch will restart: {error}")
                }
            }
        }
    }

    fn put(&self, key: Key, object: Option<Result<K, Unreadable>>) {
        let unreadable = object
            .as_ref()
            .and_then(|object| object.as_ref().err())
            .cloned();
        let after = object.and_then(Result::ok).map(|mut object| {
            object
                .annotations_mut()
                .remove("kubectl.kubernetes.io/last-applied-configuration");
            (self.how.trim)(&mut object);
            Arc::new(object)
        });
        let group = |object: &Arc<K>| {
            Some(Key {
                namespace: key.namespace.clone(),
                name: (self.how.cluster)(object)?,
            })
        };
        let stored = after.as_ref().map(|object| Stored::new(object, &self.how));
        let mut objects = self.objects.write().expect("no panic under this lock");
        let before = objects.by_name.remove(&key).map(Stored::open);
        let was_unreadable = objects.unreadable.remove(&key);
        objects
            .unreadable
            .extend(unreadable.clone().map(|it| (key.clone(), it)));
        if let Some(cluster) = before.as_ref().and_then(group)
            && let Some(siblings) = objects.by_cluster.get_mut(&cluster)
        {
            siblings.remove(&key.name);
            if siblings.is_empty() {
                objects.by_cluster.remove(&cluster);
            }
        }
        if let Some((object, stored)) = after.as_ref().zip(stored) {
            if let Some(cluster) = group(object) {
                objects
                    .by_cluster
                    .entry(cluster)
                    .or_default()
                    .insert(key.name.clone(), stored.clone());
            }
            objects.by_name.insert(key.clone(), stored);
        }
        drop(objects);
        // A watch that starts again lists everything, which must not wake every cluster.
        let version = |object: &Arc<K>| (object.uid(), object.resource_version());
        if before.as_ref().map(version) != after.as_ref().map(version) {
            for object in before.iter().chain(&after) {
                (self.on_change)(Change::Object(object));
            }
        }
        if unreadable != was_unreadable {
            unreadable
                .iter()
                .for_each(|it| tracing::error!(object = %key, "{it}"));
            if let Some(it) = unreadable.or(was_unreadable) {
                (self.on_change)(Change::Unreadable(&key, &it));
            }
        }
    }
}
