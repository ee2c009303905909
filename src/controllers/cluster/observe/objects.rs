//! One cluster's Kubernetes objects, from the caches or read live.

use crate::{
    api::{EtcdCluster, EtcdMember, names},
    controllers::cluster::{model::Objects, render},
    runtime::{Context, Key, access, cache::Kind, untyped},
};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service},
        policy::v1::PodDisruptionBudget,
    },
};
use kube::{Resource, ResourceExt, api::ListParams};
use std::{collections::BTreeMap, sync::Arc};

type Many<K> = Vec<Arc<K>>;
type Lists = (
    Many<ConfigMap>,
    Many<PodDisruptionBudget>,
    Many<Service>,
    Many<Pod>,
    Many<PersistentVolumeClaim>,
    Many<EtcdMember>,
);

impl Objects {
    pub fn cached(context: &Context, cluster: Arc<EtcdCluster>) -> Self {
        let key = &Key::of(&*cluster);
        let c = context;
        Self::sort(
            cluster,
            (
                c.config_maps.of(key),
                c.budgets.of(key),
                c.services.of(key),
                c.pods.of(key),
                c.claims.of(key),
                c.members.of(key),
            ),
        )
    }

    /// `None` if the cluster is gone or going.
    pub async fn live(context: &Context, key: &Key) -> kube::Result<Option<Self>> {
        let c = context;
        let lists = tokio::try_join!(
            list(c, key),
            list(c, key),
            list(c, key),
            list(c, key),
            list(c, key),
            list(c, key)
        )?;
        // Read last: the garbage collector may already have thinned the lists of a deleted cluster.
        let cluster = context
            .api::<EtcdCluster>(&key.namespace)
            .get_opt(&key.name)
            .await?;
        let cluster = cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        Ok(cluster.map(|cluster| Self::sort(Arc::new(cluster), lists)))
    }

    /// Changes whenever one of the objects does.
    pub fn versions(&self) -> Vec<Option<String>> {
        let mut all = vec![self.cluster.resource_version()];
        all.extend(self.state.iter().map(|o| o.resource_version()));
        all.extend(self.budget.iter().map(|o| o.resource_version()));
        all.extend(self.services.values().map(|o| o.resource_version()));
        all.extend(self.pods.values().map(|o| o.resource_version()));
        all.extend(self.checks.values().map(|o| o.resource_version()));
        all.extend(self.claims.values().map(|o| o.resource_version()));
        all.extend(self.members.values().map(|o| o.resource_version()));
        all
    }

    pub fn ready_pods(&self) -> usize {
        self.pods
            .values()
            .filter(|p| super::pod::is_ready(p))
            .count()
    }

    fn sort(
        cluster: Arc<EtcdCluster>,
        (config_maps, budgets, services, pods, claims, members): Lists,
    ) -> Self {
        let name = cluster.name_any();
        let mut ours = Ours {
            uid: cluster.uid().unwrap_or_default(),
            leftovers: false,
        };
        let member_of_claim = |claim: &PersistentVolumeClaim| {
            let member = claim.labels().get(names::MEMBER_LABEL)?;
            // A copy of a claim has its labels and annotations, but not its name.
            let adopted = claim.annotations().get(names::CLAIM_ANNOTATION).cloned();
            (claim.name_any() == adopted.unwrap_or_else(|| names::claim(member)))
                .then(|| member.clone())
        };
        Self {
            state: ours
                .by(config_maps, |map| map.metadata.name.clone())
                .remove(&names::state_config_map(&name)),
            budget: ours
                .by(budgets, |budget| budget.metadata.name.clone())
                .remove(&name),
            services: ours.by(services, |service| service.metadata.name.clone()),
            checks: ours.by(pods.clone(), |pod| {
                let member = &pod
                    .owner_references()
                    .first()
                    .filter(|owner| owner.kind == "Pod")?
                    .name;
                (pod.name_any() == render::check::name(member)).then(|| member.clone())
            }),
            pods: ours.by(pods, |pod| access::is_member(pod).then(|| pod.name_any())),
            claims: ours.by(claims, member_of_claim),
            members: ours.by(members, |member| member.metadata.name.clone()),
            leftovers: ours.leftovers,
            cluster,
        }
    }
}

struct Ours {
    uid: String,
    leftovers: bool,
}

impl Ours {
    fn by<K: Resource>(
        &mut self,
        objects: Many<K>,
        key: impl Fn(&K) -> Option<String>,
    ) -> BTreeMap<String, Arc<K>> {
        let keyed = objects
            .into_iter()
            .filter_map(|object| Some((key(&object)?, object)));
        let (earlier, ours): (BTreeMap<_, _>, _) = keyed.partition(|(_, object)| {
            object
                .owner_references()
                .iter()
                .any(|owner| owner.kind == "EtcdCluster" && owner.uid != self.uid)
        });
        self.leftovers |= !earlier.is_empty();
        ours
    }
}

async fn list<K: Kind + Resource<Scope = NamespaceResourceScope>>(
    context: &Context,
    key: &Key,
) -> kube::Result<Many<K>> {
    let selector = ListParams::default().labels(&format!("{}={}", names::CLUSTER_LABEL, key.name));
    untyped::list(context.api(&key.namespace), &selector).await
}
