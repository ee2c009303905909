//! Whether a manager watches a namespace.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use serde::Serialize;

use super::Kube;
use crate::{
    api::names,
    ctl::objects::{Meta, Object},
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
        let labels = format!("{}={}", names::APP_LABEL, names::MANAGER);
        let everywhere = kube.within("");
        let Ok(deployments) = everywhere.list(&labels).await else {
            let near = kube.list(&labels).await.ok()?;
            return Self::among(&near, &kube.namespace);
        };
        match Self::among(&deployments, &kube.namespace) {
            None if !another_leads(&everywhere, &deployments).await? => Some(Self::default()),
            found => found,
        }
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
