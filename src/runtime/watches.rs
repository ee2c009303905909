//! Joins the watches to the controllers' queues.

use super::{
    Key, Queue, Settings,
    cache::{Cache, Change, Kind, Watch},
};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

/// One queue for each controller.
#[derive(Clone, Default)]
pub struct Wakers {
    pub clusters: Queue,
    pub users: Queue,
    pub defrags: Queue,
    pub snapshots: Queue,
    /// By the cluster's key.
    pub backups: Queue,
    pub copies: Queue,
    pub key_restores: Queue,
}

/// Until it ends, changes wake nothing: the names of objects that come and go would pile up.
#[derive(Default)]
pub struct NotLeading {
    ended: Arc<AtomicBool>,
    replays: Vec<Box<dyn Fn() + Send + Sync>>,
}

impl NotLeading {
    /// Wakes for every object that exists, and from now on for each change.
    pub fn end(&self) {
        self.ended.store(true, SeqCst);
        self.replays.iter().for_each(|replay| replay());
    }
}

pub struct Watches<'a> {
    client: &'a Client,
    settings: &'a Settings,
    wakers: &'a Wakers,
    not_leading: NotLeading,
}

impl<'a> Watches<'a> {
    pub fn new(client: &'a Client, settings: &'a Settings, wakers: &'a Wakers) -> Self {
        Self {
            client,
            settings,
            wakers,
            not_leading: NotLeading::default(),
        }
    }

    /// Every change wakes the object's cluster, and whatever `also` names.
    pub fn start<K>(&mut self, how: Watch<K>, also: fn(&Wakers, &K)) -> Cache<K>
    where
        K: Kind + Resource<Scope = NamespaceResourceScope>,
    {
        let apis = match self.settings.namespaces.as_slice() {
            [] => vec![Api::all(self.client.clone())],
            some => some
                .iter()
                .map(|n| Api::namespaced(self.client.clone(), n))
                .collect(),
        };
        let (wakers, cluster) = (self.wakers.clone(), how.cluster);
        let wake = move |change: Change<K>| {
            let (key, cluster) = match change {
                Change::Object(object) => {
                    also(&wakers, object);
                    (Key::of(object), cluster(object))
                }
                Change::Unreadable(key, object) => (key.clone(), object.cluster.clone()),
            };
            if let Some(name) = cluster {
                wakers.clusters.wake(Key { name, ..key });
            }
        };
        let (ended, on_change) = (self.not_leading.ended.clone(), wake.clone());
        let cache = Cache::start(apis, how, move |change| {
            if ended.load(SeqCst) {
                on_change(change);
            }
        });
        let objects = cache.clone();
        let replay = move || {
            objects.each().for_each(|it| wake(Change::Object(&it)));
            for (key, object) in objects.unreadable() {
                wake(Change::Unreadable(&key, &object));
            }
        };
        self.not_leading.replays.push(Box::new(replay));
        cache
    }

    pub fn finish(self) -> NotLeading {
        self.not_leading
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::client::Body;
    use serde_json::json;
    use std::convert::Infallible;

    /// An API server that lists two objects, tells that one is deleted, and then sends nothing.
    fn client() -> Client {
        let object =
            |name| json!({"metadata": {"namespace": "n", "name": name, "resourceVersion": "1"}});
        let mut replies = vec![
            json!({"type": "DELETED", "object": object("gone")}),
            json!({"metadata": {"resourceVersion": "1"}, "items": [object("gone"), object("stays")]}),
        ];
        let server = tower::service_fn(move |_: http::Request<Body>| {
            let reply = replies.pop();
            async move {
                let Some(reply) = reply else {
                    return std::future::pending().await;
                };
                let body = Body::from(format!("{reply}\n").into_bytes());
                Ok::<_, Infallible>(http::Response::new(body))
            }
        });
        Client::new(server, "n")
    }

    #[tokio::test]
    async fn a_manager_that_does_not_lead_remembers_nothing_of_deleted_objects() {
        let (client, settings, wakers) = (client(), Settings::default(), Wakers::default());
        let mut watches = Watches::new(&client, &settings, &wakers);
        let how = Watch::<ConfigMap>::all(|object| object.metadata.name.clone());
        let cache = watches.start(how, |_, _| {});
        cache.synced().await;
        let deleted = || async { Ok(cache.count() == 1) };
        testkit::wait_until("the deletion", testkit::TIMEOUT, deleted)
            .await
            .unwrap();
        assert!(wakers.clusters.woken().is_empty());
        watches.finish().end();
        let woken = Vec::from_iter(wakers.clusters.woken().keys().cloned());
        assert_eq!(woken, [Key::new("n", "stays")]);
    }
}
