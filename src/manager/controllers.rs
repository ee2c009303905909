//! Starts the watches, and runs the controllers over them.

use std::sync::Arc;

use futures::future::OptionFuture;
use prometheus_client::registry::Registry;

use crate::{
    controllers::{
        self, cluster,
        fleet::{hub::Hub, site},
    },
    runtime::{Context, Settings},
};

pub struct Controllers(Arc<Context>);

impl Controllers {
    /// Standbys watch too, so that they take over with warm caches.
    pub fn start(client: kube::Client, settings: Settings, registry: &mut Registry) -> Self {
        Self(Arc::new(Context::start(client, settings, registry)))
    }

    pub async fn synced(&self) {
        self.0.synced().await;
    }

    /// Runs until dropped.
    pub async fn run(self, site: Option<site::Settings>, hub: Option<Hub>) {
        let context = self.0;
        context.not_leading.end();
        let snapshot = |key| controllers::snapshot::reconcile(context.clone(), key);
        let cluster = |key| cluster::reconcile(context.clone(), key);
        let backup = |key| controllers::backup::reconcile(context.clone(), key);
        let copy = |key| controllers::copy::reconcile(context.clone(), key);
        let defrag = |key| controllers::defrag::reconcile(context.clone(), key);
        let key_restore = |key| controllers::key_restore::reconcile(context.clone(), key);
        let user = |key| controllers::user::reconcile(context.clone(), key);
        tokio::join!(
            OptionFuture::from(site.map(|site| Box::pin(site::run(context.clone(), site)))),
            OptionFuture::from(hub.map(|hub| Box::pin(hub.run(context.client.clone())))),
            context.wakers.backups.run("backup", backup),
            context.wakers.copies.run("copy", copy),
            context.wakers.defrags.run("defrag", defrag),
            context.wakers.clusters.run("cluster", cluster),
            context.wakers.key_restores.run("key-restore", key_restore),
            context.wakers.users.run("user", user),
            context.wakers.snapshots.run("snapshot", snapshot),
        );
    }
}
