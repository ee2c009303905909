//! The objects that a list by the cluster's label misses. One whose labels were changed still
//! exists, so only a read by name proves that a member's object is absent.

use crate::{
    api::{EtcdCluster, Origin, names},
    controllers::cluster::{
        model::{ClusterState, Objects, Stage, is_owned_by_a_member},
        render::{self, network_policy::is_default_for},
    },
    runtime::{
        Context, Key,
        cache::Kind,
        object,
        untyped::{self, Unreadable},
    },
};
use anyhow::Context as _;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::PersistentVolumeClaim};
use kube::{Resource, ResourceExt};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub async fn add(context: &Context, objects: &mut Objects) -> anyhow::Result<()> {
    let cluster = objects.cluster.clone();
    let key = Key::of(&*cluster);
    let mut reader = Reader {
        context,
        cluster: &cluster,
        unreadable: Vec::new(),
    };
    if objects.state.is_none() {
        objects.state = reader.owned(&names::state_config_map(&key.name)).await?;
    }
    let text = objects.state.as_deref().and_then(render::config_map::text);
    match text.map(ClusterState::parse).transpose()? {
        Some(state) if state.initialized => reader.add_members(objects, &state).await?,
        Some(_) => {}
        None if is_default_for(&cluster.spec) && objects.pods.is_empty() => {
            let all = untyped::list_all(context.api(&key.namespace), &Default::default()).await;
            objects.namespace_policies = all.context(
                "list the NetworkPolicies (spec.networkPolicy.enabled: false does without)",
            )?;
        }
        None => {}
    }
    let inherited = |name: &String| {
        objects
            .claims
            .get(name)
            .is_some_and(|it| is_owned_by_a_member(&**it))
            || objects
                .pods
                .get(name)
                .is_some_and(|it| is_owned_by_a_member(&**it))
    };
    let members = objects.members.iter().filter(|(name, _)| inherited(name));
    let of_members = members.filter_map(|(_, it)| Origin::read(it.annotations()).service);
    let of_claims = (objects.claims.values())
        .filter_map(|it| Origin::read(it.annotations()).service)
        .filter(|name| !objects.services.contains_key(name));
    for name in BTreeSet::from_iter(of_members.chain(of_claims)) {
        let service = untyped::get(context.api(&key.namespace), &name)
            .await?
            .transpose()?;
        objects.inherited_services.extend(service.map(Arc::new));
    }
    objects.unreadable.extend(reader.unreadable);
    Ok(())
}

struct Reader<'a> {
    context: &'a Context,
    cluster: &'a EtcdCluster,
    unreadable: Vec<Unreadable>,
}

impl Reader<'_> {
    async fn add_members(
        &mut self,
        objects: &mut Objects,
        state: &ClusterState,
    ) -> anyhow::Result<()> {
        let Key { namespace, name } = Key::of(self.cluster);
        if objects.budget.is_none() {
            objects.budget = self.owned(&name).await?;
        }
        for service in [
            self.cluster.headless_service(),
            names::client_service(&name),
        ] {
            self.fill(&mut objects.services, &service).await?;
        }
        let mut claims = None;
        for member in (state.members.iter()).filter(|it| it.stage != Stage::Retired) {
            let name = &member.name;
            self.fill(&mut objects.pods, name).await?;
            self.fill(&mut objects.members, name).await?;
            if member.stage == Stage::Planned
                || member.template.settings.storage.in_memory()
                || objects.claims.contains_key(name)
            {
                continue;
            }
            // An adopted claim has a name of its own.
            let all: &Vec<Arc<PersistentVolumeClaim>> = match &claims {
                Some(all) => all,
                None => claims.insert(
                    untyped::list_all(self.context.api(&namespace), &Default::default()).await?,
                ),
            };
            let found = all
                .iter()
                .find(|claim| is_claim_of(claim, name, self.cluster));
            objects
                .claims
                .extend(found.map(|claim| (name.clone(), claim.clone())));
        }
        Ok(())
    }

    async fn fill<K: Kind + Resource<Scope = NamespaceResourceScope>>(
        &mut self,
        found: &mut BTreeMap<String, Arc<K>>,
        name: &str,
    ) -> anyhow::Result<()> {
        if !found.contains_key(name) {
            found.extend(self.owned(name).await?.map(|it| (name.into(), it)));
        }
        Ok(())
    }

    async fn owned<K: Kind + Resource<Scope = NamespaceResourceScope>>(
        &mut self,
        name: &str,
    ) -> anyhow::Result<Option<Arc<K>>> {
        let api = self.context.api::<K>(&Key::of(self.cluster).namespace);
        Ok(match untyped::get(api, name).await? {
            Some(Ok(it)) => object::belongs_to(&it, self.cluster).then(|| Arc::new(it)),
            Some(Err(why)) if why.kind == "EtcdMember" => {
                self.unreadable.push(why);
                None
            }
            Some(Err(why)) => return Err(why.into()),
            None => None,
        })
    }
}

fn is_claim_of(claim: &PersistentVolumeClaim, member: &str, cluster: &EtcdCluster) -> bool {
    let name = claim.name_any();
    let adopted = claim.annotations().get(names::CLAIM_ANNOTATION) == Some(&name)
        && name.ends_with(&format!("-{member}"));
    let mut owners = claim.owner_references().iter();
    let anothers = owners.any(|owner| {
        owner.kind == "EtcdCluster" && Some(&owner.uid) != cluster.metadata.uid.as_ref()
    });
    (adopted || name == names::claim(member)) && !anothers
}
