//! The objects of one kind that the hub keeps for its sites, found by their label.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{EtcdSite, names},
    controllers::fleet::{NAMESPACE, SITE_LABEL},
    runtime::{
        Key, Queue,
        cache::{Cache, Change, Kind, Watch},
        object::includes,
    },
};

pub struct Owned<K> {
    pub api: Api<K>,
    pub cache: Cache<K>,
}

/// An object that a site should have. `body` is all but its metadata.
pub struct Wanted<'a> {
    pub site: &'a EtcdSite,
    pub name: String,
    pub body: Value,
}

impl<K: Kind + Serialize> Owned<K> {
    pub fn cluster_wide(client: &Client, queue: &Queue) -> Self {
        Self::start(Api::all(client.clone()), queue)
    }

    pub fn in_fleet_namespace(client: &Client, queue: &Queue) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self::start(Api::namespaced(client.clone(), NAMESPACE), queue)
    }

    /// Every change wakes the site, so whatever a lagging cache hides is dealt with later.
    fn start(api: Api<K>, queue: &Queue) -> Self {
        let how = Watch {
            labels: Some(SITE_LABEL.into()),
            ..Watch::<K>::all(|object| object.labels().get(SITE_LABEL).cloned())
        };
        let (queue, site_of) = (queue.clone(), how.cluster);
        let cache = Cache::start(vec![api.clone()], how, move |change| {
            if let Change::Object(object) = change
                && let Some(site) = site_of(object)
            {
                queue.wake(Key::new("", &site));
            }
        });
        Self { api, cache }
    }

    fn key(&self, name: &str) -> Key {
        Key::new(self.api.namespace().unwrap_or_default(), name)
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.cache.get(&self.key(name))
    }

    pub fn of(&self, site: &str) -> Vec<Arc<K>> {
        self.cache.of(&self.key(site))
    }

    /// Leaves the site with this one object, or with none.
    pub async fn sync(&self, site: &str, wanted: Option<Wanted<'_>>) -> Result<()> {
        let name = wanted.as_ref().map(|wanted| wanted.name.clone());
        self.remove(site, |object| object.meta().name != name)
            .await?;
        let Some(Wanted {
            site: owner,
            name,
            mut body,
        }) = wanted
        else {
            return Ok(());
        };
        body["apiVersion"] = json!(K::api_version(&()));
        body["kind"] = json!(K::kind(&()));
        // With an owner, deleting the site revokes even while this manager is down.
        body["metadata"] = json!({
            "name": name,
            "labels": {SITE_LABEL: site},
            "ownerReferences": [owner.owner_ref(&())],
        });
        if !includes(&json!(self.get(&name)), &body) {
            let params = PatchParams::apply(names::MANAGER).force();
            let applied = self.api.patch(&name, &params, &Patch::Apply(body)).await;
            applied.with_context(|| format!("apply {} {name}", K::kind(&())))?;
        }
        Ok(())
    }

    pub async fn remove(&self, site: &str, which: impl Fn(&K) -> bool) -> Result<()> {
        for object in self.of(site) {
            if which(&object) && object.meta().deletion_timestamp.is_none() {
                let name = object.name_any();
                let deleted = self.api.delete_opt(&name, &DeleteParams::default()).await;
                deleted.with_context(|| format!("delete {} {name}", K::kind(&())))?;
            }
        }
        Ok(())
    }
}
