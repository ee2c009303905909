//! The last known state of the namespace, so that clients and faults go on without the API server.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::{Client, ConnectOptions};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Event, Pod, Secret, Service};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::task::JoinSet;

use super::journal::Journal;
use testkit::harness::{MANAGER, Namespace, client_tls};
use testkit::testbed::Node;

pub const CLUSTER_LABEL: &str = "etcd-operator.cozystack.io/cluster";

/// A Pod that has a node.
#[derive(Clone, Debug)]
pub struct Placed {
    pub name: String,
    pub uid: String,
    /// The value of the label that it was found by: a member's cluster.
    pub owner: String,
    pub node: Node,
    /// Empty until it has one.
    pub address: String,
    pub stopping: bool,
}

pub struct Cache {
    namespace: String,
    pods: Store<Pod>,
    secrets: Store<Secret>,
    services: Store<Service>,
    /// The UIDs of the Pods that have crashed on a full disk.
    out_of_space: Arc<Mutex<BTreeSet<String>>>,
    _watches: JoinSet<()>,
}

impl Cache {
    pub fn start(namespace: &Namespace, journal: &Arc<Journal>) -> Self {
        let mut watches = JoinSet::new();
        let (for_pods, for_events) = (journal.clone(), journal.clone());
        let out_of_space = Arc::<Mutex<BTreeSet<_>>>::default();
        let crashed = out_of_space.clone();
        let pods = follow(namespace, &mut watches, move |pod: &Pod| {
            let status = pod.status.as_ref();
            let container = status.and_then(|status| status.container_statuses.as_ref()?.first());
            let state = json!({
                "node": pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()),
                "deleted": pod.metadata.deletion_timestamp,
                "ready": container.map(|container| container.ready),
                "state": container.map(|container| &container.state),
            });
            if json!(container)
                .to_string()
                .contains("no space left on device")
            {
                let mut crashed = crashed.lock().expect("no panic under this lock");
                crashed.extend(pod.uid());
            }
            for_pods.record(&pod.name_any(), "pod", state);
        });
        follow(namespace, &mut watches, move |event: &Event| {
            let about = event.involved_object.name.as_deref().unwrap_or_default();
            let kind = event.involved_object.kind.as_deref().unwrap_or_default();
            if kind.starts_with("Etcd") {
                for_events.record(about, "event", [&event.reason, &event.message]);
            }
        });
        Self {
            namespace: namespace.name.clone(),
            pods,
            secrets: follow(namespace, &mut watches, |_| {}),
            services: follow(namespace, &mut watches, |_| {}),
            out_of_space,
            _watches: watches,
        }
    }

    pub fn crashes_on_full_disks(&self) -> usize {
        (self.out_of_space.lock().expect("no panic under this lock")).len()
    }

    /// In order of name.
    fn pods(&self, label: &str, value: &str, container: &str) -> Vec<Placed> {
        let placed = |pod: &Arc<Pod>| {
            let spec = pod.spec.as_ref()?;
            let chosen = pod.labels().get(label)? == value && spec.containers[0].name == container;
            let address = (pod.status.as_ref()).and_then(|status| status.pod_ip.clone());
            chosen.then_some(Placed {
                name: pod.name_any(),
                uid: pod.uid()?,
                owner: value.into(),
                node: spec.node_name.as_ref()?.parse().ok()?,
                address: address.unwrap_or_default(),
                stopping: pod.metadata.deletion_timestamp.is_some(),
            })
        };
        let mut pods = Vec::from_iter(self.pods.state().iter().filter_map(placed));
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        pods
    }

    pub fn members(&self, cluster: &str) -> Vec<Placed> {
        self.pods(CLUSTER_LABEL, cluster, "etcd")
    }

    pub fn managers(&self) -> Vec<Placed> {
        self.pods("app.kubernetes.io/name", MANAGER, "manager")
    }

    pub async fn dial_service(&self, cluster: &str) -> Result<Client> {
        let name = format!("{cluster}-client");
        let service = (self.services).get(&ObjectRef::new(&name).within(&self.namespace));
        let address = service.and_then(|service| service.spec.as_ref()?.cluster_ip.clone());
        self.dial(cluster, &address.context("no Service")?, &name)
            .await
    }

    pub async fn dial_member(&self, pod: &Placed) -> Result<Client> {
        anyhow::ensure!(!pod.address.is_empty(), "{} has no address", pod.name);
        let name = format!("{}.{}", pod.name, pod.owner);
        self.dial(&pod.owner, &pod.address, &name).await
    }

    async fn dial(&self, cluster: &str, address: &str, name: &str) -> Result<Client> {
        let secret = ObjectRef::new(&format!("{cluster}-operator-client-tls"));
        let secret = self.secrets.get(&secret.within(&self.namespace));
        let tls = client_tls(&*secret.context("no certificate")?)?;
        let options = ConnectOptions::new()
            .with_timeout(Duration::from_secs(30))
            .with_tls(tls.domain_name(format!("{name}.{}.svc", self.namespace)));
        Ok(Client::connect([format!("https://{address}:2379")], Some(options)).await?)
    }
}

fn follow<K>(
    namespace: &Namespace,
    watches: &mut JoinSet<()>,
    on_change: impl Fn(&K) + Send + Sync + 'static,
) -> Store<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned,
    K: Clone + Debug + Send + Sync + 'static,
{
    let api = Api::<K>::namespaced(namespace.client.clone(), &namespace.name);
    let (store, writer) = reflector::store();
    let changes = watcher(api, watcher::Config::default()).reflect(writer);
    let mut changes = changes.applied_objects().boxed();
    watches.spawn(async move {
        while let Some(change) = changes.next().await {
            match change {
                Ok(object) => on_change(&object),
                // No growing back-off: the view must be fresh soon after the API server returns.
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
    });
    store
}
