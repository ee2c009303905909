//! Whether a manager looks after a namespace.

use serde::Serialize;
use serde_json::Value;

use super::{Kind, Kube};
use crate::{api::names, ctl::json::Object};

#[derive(Serialize)]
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
        let deployments = match kube.within("").list(Kind::DEPLOYMENT, &labels).await {
            Ok(deployments) => deployments,
            Err(_) => kube.list(Kind::DEPLOYMENT, &labels).await.ok()?,
        };
        let ours = deployments.into_iter().filter(|deployment| {
            let watched = watched_namespaces(deployment);
            watched.is_empty() || watched.split(',').any(|name| name.trim() == kube.namespace)
        });
        let managers = ours.map(|deployment| Self {
            namespace: deployment.namespace().into(),
            name: deployment.name().into(),
            running: deployment.count("/status/readyReplicas") > 0,
            deployment,
        });
        managers.max_by_key(|manager| manager.running)
    }

    pub fn is_down(&self) -> String {
        format!(
            "the manager is down (Deployment {}/{} has no ready Pod)",
            self.namespace, self.name
        )
    }
}

fn watched_namespaces(deployment: &Value) -> &str {
    let manager = deployment.at("/spec/template/spec/containers/0");
    let from_flag = (manager.items("/args").iter()).find_map(|argument| {
        let flag = argument.as_str()?.trim_start_matches('-');
        flag.strip_prefix("watch-namespace=")
    });
    let mut variables = manager.items("/env").iter();
    let variable = variables.find(|variable| variable["name"] == "WATCH_NAMESPACE");
    from_flag
        .or(variable.map(|v| v.text("/value")))
        .unwrap_or("")
}
