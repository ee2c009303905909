//! Whether a manager looks after a namespace.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::Value;

use super::{Kind, Kube};
use crate::{api::names, ctl::json::Object};

const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease");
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
    pub deployment: Value,
}

impl Manager {
    /// `None` proves nothing: this user may not see it, or it may run under another name.
    pub async fn find(kube: &Kube) -> Option<Self> {
        let labels = format!("{}={}", names::APP_LABEL, names::MANAGER);
        let everywhere = kube.within("");
        let Ok(deployments) = everywhere.list(Kind::DEPLOYMENT, &labels).await else {
            let near = kube.list(Kind::DEPLOYMENT, &labels).await.ok()?;
            return Self::among(&near, &kube.namespace);
        };
        match Self::among(&deployments, &kube.namespace) {
            None if !another_leads(&everywhere, &deployments).await? => Some(Self::default()),
            found => found,
        }
    }

    fn among(deployments: &[Value], namespace: &str) -> Option<Self> {
        let ours = deployments.iter().filter(|deployment| {
            let watched = watched_namespaces(deployment).trim();
            watched.is_empty() || watched.split(',').any(|name| name.trim() == namespace)
        });
        let managers = ours.map(|deployment| Self {
            namespace: deployment.namespace().into(),
            name: deployment.name().into(),
            running: deployment.count("/status/readyReplicas") > 0,
            deployment: deployment.clone(),
        });
        managers.max_by_key(|manager| manager.running)
    }

    pub fn is_installed(&self) -> bool {
        !self.deployment.is_null()
    }

    pub fn is_down(&self) -> String {
        if !self.is_installed() {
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
async fn another_leads(everywhere: &Kube, known: &[Value]) -> Option<bool> {
    let held = async || {
        let mut leases = everywhere.list(LEASE, "").await.ok()?;
        let recently = Timestamp::now() - ABANDONED_AFTER;
        leases.retain(|lease| {
            lease.name().ends_with(".etcd-operator.cozystack.io")
                && lease.filled("/spec/holderIdentity").is_some()
                && lease.time("/spec/renewTime") > Some(recently)
                && known.iter().all(|it| it.namespace() != lease.namespace())
        });
        Some(leases)
    };
    let before = held().await?;
    if before.is_empty() {
        return Some(false);
    }
    tokio::time::sleep(TWO_RENEWALS).await;
    Some(held().await?.iter().any(|lease| !before.contains(lease)))
}

fn watched_namespaces(deployment: &Value) -> &str {
    let manager = deployment.at("/spec/template/spec/containers/0");
    let from_flag = (manager.items("/args").iter().rev()).find_map(|argument| {
        let flag = argument.as_str()?.trim_start_matches('-');
        flag.strip_prefix("watch-namespace=")
    });
    let mut variables = manager.items("/env").iter();
    let variable = variables.find(|variable| variable["name"] == "WATCH_NAMESPACE");
    let watched = from_flag.or(variable.map(|v| v.text("/value")));
    // What the kubelet fills in may be any namespace.
    watched.filter(|list| !list.contains("$(")).unwrap_or("")
}
