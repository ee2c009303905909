//! Whether a manager watches a namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use kube::api::DynamicObject;
use serde::Serialize;

use super::Kube;
use crate::{
    api::names,
    ctl::{
        objects::{Meta, Object},
        term,
    },
};

/// A Lease that is older has no holder, however wrong this machine's clock is likely to be.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(1);
/// A leader renews its Lease twice in this time.
const TWO_RENEWALS: Duration = Duration::from_secs(5);

/// The default stands for a manager that is not installed.
#[derive(Default, Serialize)]
pub struct Manager {
    pub namespace: String,
    pub name: String,
    pub running: bool,
    #[serde(skip)]
    pub deployment: Option<Object<Deployment>>,
}

impl Manager {
    /// `None` proves nothing: this user may not see it, or it may run under another name.
    pub async fn find(kube: &Kube) -> Option<Self> {
        let (deployments, is_all) = deployments(kube).await;
        match Self::among(&deployments, &kube.namespace) {
            None if is_all && !another_leads(&kube.within(""), &deployments).await? => {
                Some(Self::default())
            }
            found => found,
        }
    }

    /// By namespace, why the status of these clusters is old, where it is known to be.
    pub async fn down_for(kube: &Kube, clusters: &[DynamicObject]) -> BTreeMap<String, String> {
        let (deployments, is_all) = deployments(kube).await;
        let namespaces = BTreeSet::from_iter(clusters.iter().map(Meta::namespace));
        let found = Vec::from_iter(
            namespaces
                .iter()
                .map(|it| (it, Self::among(&deployments, it))),
        );
        let none_else = is_all
            && found.iter().any(|it| it.1.is_none())
            && another_leads(&kube.within(""), &deployments).await == Some(false);
        let down = found.into_iter().filter_map(|(namespace, manager)| {
            let manager = manager.or(none_else.then(Self::default))?;
            (!manager.running).then(|| ((*namespace).to_owned(), manager.is_down()))
        });
        down.collect()
    }

    /// The same, with a warning for each cause.
    pub async fn warn_where_down(kube: &Kube, clusters: &[DynamicObject]) -> BTreeSet<String> {
        let down = Self::down_for(kube, clusters).await;
        for cause in BTreeSet::from_iter(down.values()) {
            term::warn(&format!(
                "{cause}, so what is shown of its clusters is what it last saw"
            ));
        }
        down.into_keys().collect()
    }

    fn among(deployments: &[Object<Deployment>], namespace: &str) -> Option<Self> {
        let ours = deployments.iter().filter(|deployment| {
            let watched = watched_namespaces(deployment).unwrap_or_default().trim();
            watched.is_empty() || watched.split(',').any(|name| name.trim() == namespace)
        });
        let managers = ours.map(|deployment| Self {
            namespace: deployment.namespace().into(),
            name: deployment.name().into(),
            running: deployment.status.as_ref().and_then(|s| s.ready_replicas) > Some(0),
            deployment: Some(deployment.clone()),
        });
        managers.max_by_key(|manager| manager.running)
    }

    pub fn is_down(&self) -> String {
        if self.deployment.is_none() {
            return "no manager is installed for this namespace".into();
        }
        format!(
            "the manager is down (Deployment {}/{} has no ready Pod)",
            self.namespace, self.name
        )
    }
}

/// The managers' Deployments that this user may see, and whether those are of every namespace.
async fn deployments(kube: &Kube) -> (Vec<Object<Deployment>>, bool) {
    let labels = format!("{}={}", names::APP_LABEL, names::MANAGER);
    match kube.within("").list(&labels).await {
        Ok(all) => (all, true),
        Err(_) => (kube.list(&labels).await.unwrap_or_default(), false),
    }
}

/// Whether a manager renews a Lease where none of the `known` Deployments runs. An uninstall takes
/// the right to release a Lease first, so a holder's name alone proves nothing.
async fn another_leads(everywhere: &Kube, known: &[Object<Deployment>]) -> Option<bool> {
    let held = async || {
        let leases = everywhere.list::<Lease>("").await.ok()?;
        let recently = Timestamp::now() - ABANDONED_AFTER;
        let held = leases.into_iter().map(|lease| lease.typed).filter(|lease| {
            let spec = lease.spec.clone().unwrap_or_default();
            lease.name().ends_with(".etcd-operator.cozystack.io")
                && spec.holder_identity.is_some_and(|name| !name.is_empty())
                && spec.renew_time.is_some_and(|time| time.0 > recently)
                && known.iter().all(|it| it.namespace() != lease.namespace())
        });
        Some(Vec::from_iter(held))
    };
    let before = held().await?;
    if before.is_empty() {
        return Some(false);
    }
    tokio::time::sleep(TWO_RENEWALS).await;
    Some(held().await?.iter().any(|lease| !before.contains(lease)))
}

fn watched_namespaces(deployment: &Deployment) -> Option<&str> {
    let manager = deployment
        .spec
        .as_ref()?
        .template
        .spec
        .as_ref()?
        .containers
        .first()?;
    let mut flags = manager.args.iter().flatten().rev();
    let from_flag = flags.find_map(|flag| {
        flag.trim_start_matches('-')
            .strip_prefix("watch-namespace=")
    });
    let mut variables = manager.env.iter().flatten();
    let variable = variables.find(|variable| variable.name == "WATCH_NAMESPACE");
    let watched = from_flag.or(variable.and_then(|it| it.value.as_deref()));
    // What the kubelet fills in may be any namespace.
    watched.filter(|list| !list.contains("$("))
}
