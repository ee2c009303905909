use super::{
    Key, Settings,
    background_tasks::BackgroundTasks,
    cache::{Cache, Kind, Watch},
    checked::Checked,
    conditions::clipped,
    etcd_catalog::EtcdCatalog,
    gauges::Gauges,
    secrets::Secrets,
    watches::{NotLeading, Wakers, Watches},
};
use crate::{
    api::{EtcdCluster, EtcdDefrag, EtcdMember, EtcdRestore, EtcdSnapshot, Reason, names},
    etcd,
};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        batch::v1::Job,
        core::v1::{ConfigMap, Node, NodeSpec, PersistentVolumeClaim, Pod, PodSpec, Service},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use prometheus_client::registry::Registry;
use serde::Serialize;
use serde_json::json;

/// The clients, caches and queues of one manager. One watch for each kind serves all controllers.
pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub etcd: etcd::Pool,
    pub gauges: Gauges,
    /// Each ends with the database's new size.
    pub defragmentations: BackgroundTasks<etcd::Result<u64>>,
    /// A finding of `None` only marks the period in which this manager first saw the cluster.
    pub comparisons: BackgroundTasks<etcd::Result<Option<etcd::Finding>>>,
    pub revisions: super::revisions::Revisions,
    pub refusals: super::refusals::RefusalsByCluster,
    pub etcd_catalog: EtcdCatalog,
    pub rollouts: super::rollouts::Rollouts,
    pub slow_members: super::slow_members::SlowMembers,
    pub defrags: Cache<EtcdDefrag>,
    pub wakers: Wakers,
    pub clusters: Cache<EtcdCluster>,
    pub members: Cache<EtcdMember>,
    pub users: Cache<crate::api::EtcdUser>,
    pub secrets: Secrets,
    pub checked: Checked,
    pub restores: Cache<EtcdRestore>,
    pub snapshots: Cache<EtcdSnapshot>,
    /// Members' and agents' Pods, with no more of their specs than the node's name and subdomain.
    pub pods: Cache<Pod>,
    pub claims: Cache<PersistentVolumeClaim>,
    pub config_maps: Cache<ConfigMap>,
    pub services: Cache<Service>,
    pub budgets: Cache<PodDisruptionBudget>,
    /// Empty where the manager may not read them.
    pub network_policies: Cache<NetworkPolicy>,
    /// Agents' Jobs, without their specs.
    pub jobs: Cache<Job>,
    /// The log agents', without their Pod templates.
    pub deployments: Cache<Deployment>,
    pub copies: Cache<crate::api::EtcdBackupCopy>,
    pub key_restores: Cache<crate::api::EtcdKeyRestore>,
    pub backups: super::backups::Reports,
    /// Empty where the manager may not read nodes.
    pub nodes: Cache<Node>,
    pub not_leading: NotLeading,
    recorder: Recorder,
}

impl Context {
    pub fn start(client: Client, settings: Settings, registry: &mut Registry) -> Self {
        let wakers = Wakers::default();
        let mut watches = Watches::new(&client, &settings, &wakers);
        let clusters = Watch {
            labels: settings.cluster_selector.clone(),
            ..Watch::<EtcdCluster>::all(|c| c.metadata.name.clone())
        };
        let reporter = Reporter {
            controller: names::MANAGER.into(),
            instance: Some(settings.instance.clone()),
        };
        let clusters = watches.start(clusters, |wakers, c| wakers.backups.wake(Key::of(c)));
        super::reconcile_metrics::register(registry);
        let (all, queue) = (clusters.clone(), wakers.clusters.clone());
        let wake_all = move || all.each().for_each(|it| queue.wake(Key::of(&*it)));
        Self {
            etcd_catalog: EtcdCatalog::start(&settings, wake_all),
            rollouts: Default::default(),
            slow_members: Default::default(),
            gauges: Gauges::register(registry, clusters.clone()),
            defragmentations: BackgroundTasks::new(&wakers.clusters),
            comparisons: BackgroundTasks::new(&wakers.clusters),
            revisions: Default::default(),
            refusals: Default::default(),
            defrags: watches.start(
                Watch::<EtcdDefrag>::all(|defrag| Some(defrag.spec.cluster_ref.name.clone())),
                |wakers, defrag| wakers.defrags.wake(Key::of(defrag)),
            ),
            clusters,
            members: watches.start(Watch::labelled().packed(), |_, _| {}),
            users: watches.start(Watch::all(|_| None), |wakers, user| {
                wakers.users.wake(Key::of(user))
            }),
            secrets: Secrets::start(&client, &settings),
            checked: Checked::default(),
            restores: watches.start(
                Watch::<EtcdRestore>::all(|restore| Some(restore.spec.cluster_ref.name.clone())),
                |_, _| {},
            ),
            snapshots: watches.start(
                Watch::<EtcdSnapshot>::all(|snapshot| Some(snapshot.spec.cluster_ref.name.clone()))
                    .packed(),
                |wakers, snapshot| {
                    let key = Key::of(snapshot);
                    wakers
                        .backups
                        .wake(Key::new(&key.namespace, &snapshot.spec.cluster_ref.name));
                    wakers.snapshots.wake(key);
                },
            ),
            pods: watches.start(Watch::labelled().trimmed(trim_pod).packed(), wake_task),
            claims: watches.start(Watch::labelled().packed(), |_, _| {}),
            config_maps: watches.start(Watch::labelled().packed(), |_, _| {}),
            services: watches.start(Watch::labelled().packed(), |_, _| {}),
            budgets: watches.start(Watch::labelled().packed(), |_, _| {}),
            network_policies: watches.start(
                Watch {
                    optional: true,
                    ..Watch::labelled().packed()
                },
                |_, _| {},
            ),
            jobs: watches.start(
                Watch::<Job>::labelled()
                    .trimmed(|job| job.spec = None)
                    .packed(),
                wake_task,
            ),
            deployments: watches.start(
                Watch::labelled().trimmed(trim_deployment).packed(),
                |_, _| {},
            ),
            // A copy names no cluster, so its own labels say which manager it is for.
            copies: watches.start(
                Watch {
                    labels: settings.cluster_selector.clone(),
                    ..Watch::all(|_| None)
                },
                |wakers, copy| wakers.copies.wake(Key::of(copy)),
            ),
            key_restores: watches.start(Watch::all(|_| None), |wakers, request| {
                wakers.key_restores.wake(Key::of(request))
            }),
            backups: Default::default(),
            // Members are polled often enough to notice a cordon; a change to a node wakes no
            // cluster.
            nodes: Cache::start(
                vec![Api::all(client.clone())],
                Watch {
                    optional: true,
                    ..Watch::all(|_| None).trimmed(trim_node)
                },
                |_| {},
            ),
            etcd: etcd::Pool::new(etcd::CallMetrics::register(registry)),
            not_leading: watches.finish(),
            recorder: Recorder::new(client.clone(), reporter),
            client,
            settings,
            wakers,
        }
    }

    /// Drops what this process holds of a cluster that is gone.
    pub fn forget(&self, cluster: &Key) {
        self.gauges.forget(cluster);
        self.defragmentations.forget(cluster);
        self.comparisons.forget(cluster);
        self.revisions.forget(cluster);
        self.refusals.forget(cluster);
        self.slow_members.forget(cluster);
    }

    pub async fn synced(&self) {
        self.clusters.synced().await;
        self.defrags.synced().await;
        self.members.synced().await;
        self.users.synced().await;
        self.restores.synced().await;
        self.snapshots.synced().await;
        self.pods.synced().await;
        self.claims.synced().await;
        self.config_maps.synced().await;
        self.services.synced().await;
        self.budgets.synced().await;
        self.network_policies.synced().await;
        self.jobs.synced().await;
        self.deployments.synced().await;
        self.copies.synced().await;
        self.key_restores.synced().await;
        self.nodes.synced().await;
        self.secrets.synced().await;
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Logs a line and records it as an Event. A lost Event is no reason to stop.
    pub async fn event(
        &self,
        object: &impl Resource<DynamicType = ()>,
        kind: EventType,
        reason: Reason,
        message: String,
    ) {
        tracing::info!(reason = reason.as_str(), "{message}");
        // The recorder folds Events of one reason and action into a series and keeps only the first
        // message, so the action carries the message.
        let event = Event {
            type_: kind,
            reason: reason.into(),
            action: clipped(message.clone(), 128),
            note: Some(clipped(message, 1024)),
            secondary: None,
        };
        if let Err(error) = self.recorder.publish(&event, &object.object_ref(&())).await {
            tracing::warn!("could not record an Event: {error}");
        }
    }

    /// Replaces an object's whole status, unless the object has been made anew meanwhile.
    pub async fn write_status<K>(&self, object: &K, status: &impl Serialize) -> kube::Result<K>
    where
        K: Kind + Resource<Scope = NamespaceResourceScope>,
    {
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": object.uid()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let patch =
            Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let key = Key::of(object);
        self.api::<K>(&key.namespace)
            .patch_status(&key.name, &PatchParams::default(), &patch)
            .await
    }
}

/// An agent's Job and Pod name the task that they serve in an annotation.
fn wake_task<K: Resource>(wakers: &Wakers, object: &K) {
    let Some((kind, name)) = object
        .annotations()
        .get(names::TASK_ANNOTATION)
        .and_then(|task| task.split_once('/'))
    else {
        return;
    };
    let key = Key {
        name: name.into(),
        ..Key::of(object)
    };
    if kind == EtcdSnapshot::kind(&()) {
        wakers.snapshots.wake(key);
    } else if kind == crate::api::EtcdKeyRestore::kind(&()) {
        wakers.key_restores.wake(key);
    }
}

fn trim_pod(pod: &mut Pod) {
    let spec = pod.spec.take().unwrap_or_default();
    pod.spec = Some(PodSpec {
        node_name: spec.node_name,
        subdomain: spec.subdomain,
        ..Default::default()
    });
}

fn trim_deployment(deployment: &mut Deployment) {
    if let Some(spec) = &mut deployment.spec {
        spec.template = Default::default();
    }
}

fn trim_node(node: &mut Node) {
    node.status = None;
    node.metadata.annotations = None;
    node.spec = node.spec.take().map(|spec| NodeSpec {
        unschedulable: spec.unschedulable,
        taints: spec.taints,
        ..Default::default()
    });
}
