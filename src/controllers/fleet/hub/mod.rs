//! The hub: admits sites, revokes them, and notices when one stops reporting.

mod drivers;
mod metrics;
mod owned;
mod rights;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use prometheus_client::registry::Registry;
use serde_json::json;

use super::view;
use crate::{
    api::{Driver, EtcdSite, Reason, SiteState},
    runtime::{
        Key, Next, Queue,
        cache::{Cache, Change, Watch},
        conditions::{self, Condition, clipped},
        untyped,
    },
};
use drivers::Drivers;
use metrics::Metrics;
use rights::Rights;

const UNREADABLE_POLL: Duration = Duration::from_secs(10);

pub struct Settings {
    pub drivers: Vec<Driver>,
    pub lease_seconds: i32,
}

pub struct Hub {
    settings: Settings,
    metrics: Metrics,
}

impl Hub {
    pub fn new(settings: Settings, registry: &mut Registry) -> Self {
        let metrics = Metrics::default();
        registry.register_collector(Box::new(metrics.clone()));
        Self { settings, metrics }
    }

    /// Runs until dropped. Its watches are its own, so a right that it lacks holds up no cluster.
    pub async fn run(self, client: Client) {
        let queue = Queue::default();
        let waker = queue.clone();
        let wake = move |change: Change<EtcdSite>| {
            waker.wake(match change {
                Change::Object(site) => Key::of(site),
                Change::Unreadable(key, _) => key.clone(),
            });
        };
        let hub = Arc::new(Controller {
            sites: Cache::start(vec![Api::all(client.clone())], Watch::all(|_| None), wake),
            rights: Rights::start(&client, &queue, self.settings.lease_seconds),
            drivers: Drivers::start(&client, &queue, self.settings.drivers),
            api: Api::all(client),
        });
        hub.sites.synced().await;
        hub.rights.synced().await;
        hub.drivers.synced().await;
        self.metrics.0.get_or_init(|| hub.clone());
        queue.run("site", |key| hub.clone().reconcile(key)).await;
    }
}

struct Controller {
    api: Api<EtcdSite>,
    sites: Cache<EtcdSite>,
    rights: Rights,
    drivers: Drivers,
}

impl Controller {
    /// A site that is gone or not accepted takes the same path, and is left with nothing.
    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Next> {
        let (name, site) = (key.name.as_str(), self.sites.get(&key));
        if site.is_none() && self.is_unreadable_but_accepted(&key).await? {
            // Further changes to it may wake nothing.
            return Ok(Next::After(UNREADABLE_POLL));
        }
        let accepted = (site.as_deref())
            .filter(|site| site.spec.accepted && site.metadata.deletion_timestamp.is_none());
        let mut failures = Vec::new();
        for &driver in &self.drivers.configured {
            let synced = self.drivers.sync(driver, name, accepted).await;
            failures.extend(synced.context(format!("the {driver:?} driver")).err());
        }
        let admitted = accepted.filter(|site| {
            failures.is_empty() && self.drivers.configured.contains(&site.spec.driver)
        });
        failures.extend(self.rights.sync(name, admitted).await);
        let failures = Vec::from_iter(failures.iter().map(|error| format!("{error:#}"))).join("; ");

        let lease = self.rights.leases.get(name);
        let left = lease.and_then(|lease| view::time_left(&lease, Timestamp::now()));
        if let Some(site) = &site {
            let (state, message) = match (accepted, admitted, left) {
                (None, ..) if !failures.is_empty() => (SiteState::Pending, &*failures),
                (None, ..) => (
                    SiteState::Pending,
                    "check that the site logs this spec.key, then set spec.accepted",
                ),
                _ if !failures.is_empty() => (SiteState::Refused, &*failures),
                (_, None, _) => (
                    SiteState::Refused,
                    "its spec.driver is not among this hub's --hub-drivers",
                ),
                (.., None) => (SiteState::Unknown, "the site does not renew its Lease"),
                _ => (SiteState::Connected, "the site renews its Lease"),
            };
            self.publish(site, state, message).await?;
            let is_admitted = admitted.is_some() && failures.is_empty();
            self.drivers.answer(site, is_admitted).await?;
        }
        ensure!(failures.is_empty(), "{failures}");
        Ok(left.map_or(Next::OnChange, Next::After))
    }

    /// A site that cannot be parsed keeps what it has, until it is deleted or no longer accepted.
    async fn is_unreadable_but_accepted(&self, key: &Key) -> Result<bool> {
        if self.sites.is_unreadable(key).is_none() && self.sites.get(key).is_none() {
            return Ok(false);
        }
        let live = untyped::erase(self.api.clone()).get_opt(&key.name).await?;
        Ok(live.is_some_and(|site| {
            site.metadata.deletion_timestamp.is_none() && site.data["spec"]["accepted"] == true
        }))
    }

    async fn publish(&self, site: &EtcdSite, state: SiteState, message: &str) -> Result<()> {
        let message = clipped(message.into(), 1024);
        let (status, generation) = (
            site.status.clone().unwrap_or_default(),
            site.metadata.generation,
        );
        if status.state == Some(state)
            && status.message == message
            && status.observed_generation == generation
        {
            return Ok(());
        }
        let ready = match state {
            SiteState::Connected => Condition::yes(Reason::SiteAdmitted, &message),
            SiteState::Pending => Condition::no(Reason::SiteNotAccepted, &message),
            SiteState::Refused => Condition::no(Reason::SiteRefused, &message),
            SiteState::Unknown => Condition::no(Reason::SiteSilent, &message),
        };
        let mut all = Vec::new();
        conditions::set(&mut all, "Ready", ready, generation, Timestamp::now());
        tracing::info!(?state, "{message}");
        let status = json!({"state": state, "message": message, "observedGeneration": generation, "conditions": all});
        let patch = Patch::Merge(json!({"status": status}));
        let (name, params) = (site.name_any(), PatchParams::default());
        let patched = self.api.patch_status(&name, &params, &patch).await;
        patched.map(drop).context("write the site's state")
    }
}
