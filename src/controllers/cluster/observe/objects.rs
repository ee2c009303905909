//! One cluster's Kubernetes objects, from the caches or read live.

use crate::{agent_api::StandbyJob, runtime::agent_pod};
use crate::{
    api::{EtcdCluster, EtcdMember, names},
    controllers::cluster::{model::Objects, render},
    runtime::{Context, Key, access, untyped},
};
use k8s_openapi::api::{
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service},
    policy::v1::PodDisruptionBudget,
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
        let (c, key) = (context, &Key::of(&*cluster));
        let lists = (
            c.config_maps.of(key),
            c.budgets.of(key),
            c.services.of(key),
            c.pods.of(key),
            c.claims.of(key),
            c.members.of(key),
        );
        Self {
            unreadable: c.members.unreadable_of(key),
            ..Self::sort(context, cluster, lists)
        }
    }

    /// `None` if the cluster is gone or going.
    pub async fn live(context: &Context, key: &Key) -> anyhow::Result<Option<Self>> {
        let (c, namespace, mut unreadable) = (context, &key.namespace, Vec::new());
        let ours = ListParams::default().labels(&format!("{}={}", names::CLUSTER_LABEL, key.name));
        let lists = tokio::try_join!(
            untyped::list_all(c.api(namespace), &ours),
            untyped::list_all(c.api(namespace), &ours),
            untyped::list_all(c.api(namespace), &ours),
            untyped::list_all(c.api(namespace), &ours),
            untyped::list_all(c.api(namespace), &ours),
            async { Ok(untyped::list(c.api(namespace), &ours, &mut unreadable).await?) },
        )?;
        // Read last: the garbage collector may already have thinned the lists of a deleted cluster.
        let cluster = untyped::get::<EtcdCluster>(c.api(namespace), &key.name)
            .await?
            .transpose()?;
        let Some(cluster) = cluster.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
            return Ok(None);
        };
        let mut objects = Self {
            unreadable,
            ..Self::sort(context, Arc::new(cluster), lists)
        };
        super::unlabelled::add(context, &mut objects).await?;
        Ok(Some(objects))
    }

    /// Changes whenever one of the objects does.
    pub fn versions(&self) -> Vec<Option<String>> {
        let mut all = vec![self.cluster.resource_version()];
        all.extend(self.state.iter().map(|o| o.resource_version()));
        all.extend(self.budget.iter().map(|o| o.resource_version()));
        all.extend(self.services.values().map(|o| o.resource_version()));
        all.extend(self.pods.values().map(|o| o.resource_version()));
        all.extend(self.checks.values().map(|o| o.resource_version()));
        all.extend(self.standby_agents.iter().map(|o| o.resource_version()));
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
        context: &Context,
        cluster: Arc<EtcdCluster>,
        (config_maps, budgets, services, pods, claims, members): Lists,
    ) -> Self {
        let key = Key::of(&*cluster);
        let name = key.name.clone();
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
            standby_agents: Vec::from_iter(
                ours.by(pods.clone(), |pod| {
                    let role = pod.labels().get(names::MEMBER_LABEL)?;
                    (*role == agent_pod::role::<StandbyJob>()).then(|| pod.name_any())
                })
                .into_values(),
            ),
            pods: ours.by(pods, |pod| access::is_member(pod).then(|| pod.name_any())),
            claims: ours.by(claims, member_of_claim),
            members: ours.by(members, |member| member.metadata.name.clone()),
            network_policy: (context.network_policies)
                .get(&Key::new(&key.namespace, &names::network_policy(&name))),
            namespace_policies: Vec::new(),
            inherited_services: Vec::new(),
            jobs: context.jobs.of(&key),
            unreadable: Vec::new(),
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
