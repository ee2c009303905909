//! What the manager learns from its surroundings at start.

use std::fs::read_to_string;

use anyhow::{Result, anyhow, bail};
use kube::{Api, Client, api::ListParams};
use tracing::{info, warn};

use super::{Flags, client::cause};
use crate::{api::EtcdCluster, runtime::Settings};

const DEFAULT_DOMAIN: &str = "cluster.local";
const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

pub fn cluster_domain() -> String {
    let resolv_conf = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    domain_in(&String::from_utf8_lossy(&resolv_conf)).unwrap_or_else(|| {
        info!("/etc/resolv.conf names no cluster domain; if it is not {DEFAULT_DOMAIN}, set --cluster-domain");
        DEFAULT_DOMAIN.into()
    })
}

/// The kubelet writes `search NAMESPACE.svc.DOMAIN svc.DOMAIN DOMAIN`.
fn domain_in(resolv_conf: &str) -> Option<String> {
    let lines = resolv_conf.trim_start_matches('\u{feff}').lines();
    let entries: Vec<_> = lines
        .filter_map(|line| {
            let mut words = line.split(['#', ';']).next()?.split_whitespace();
            (words.next()? == "search").then_some(words)
        })
        .flatten()
        .map(|entry| entry.trim_end_matches('.'))
        .collect();
    let domain = entries
        .iter()
        .filter_map(|entry| entry.strip_prefix("svc."))
        // In a namespace called "svc", the first entry is svc.svc.DOMAIN.
        .find(|rest| !(rest.starts_with("svc.") && entries.contains(rest)))?;
    Some(domain.to_ascii_lowercase())
}

/// In a Pod, the Pod's name.
pub fn host_name() -> String {
    let name = read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    name.map_or_else(|_| "etcd-operator".into(), |name| name.trim().into())
}

pub fn pod_namespace() -> Option<String> {
    Some(read_to_string(POD_NAMESPACE).ok()?.trim().into())
}

pub fn lease_namespace(flags: &Flags, client: &Client) -> String {
    match flags.lease_namespace() {
        Some(namespace) => namespace.into(),
        None => pod_namespace().unwrap_or_else(|| client.default_namespace().into()),
    }
}

/// Fails on what waiting would not cure. CRDs and roles often arrive just after the Deployment,
/// so their absence is only explained.
pub async fn check_access(client: Client, settings: &Settings) -> Result<()> {
    let clusters: Api<EtcdCluster> = match settings.namespaces.first() {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    };
    let one = ListParams {
        label_selector: settings.cluster_selector.clone(),
        limit: Some(1),
        ..ListParams::default()
    };
    match clusters.list_metadata(&one).await {
        Ok(_) => {}
        Err(kube::Error::Api(status)) => match (status.code, &status.message) {
            (400, why) if one.label_selector.is_some() => {
                bail!("--cluster-selector is not a label selector: {why}");
            }
            (401, why) => bail!("the API server does not accept these credentials: {why}"),
            (404, _) => warn!(
                "waiting for the CRDs; install them with: etcd-operator crds | kubectl apply --server-side -f -"
            ),
            (403, why) => warn!("waiting for the roles that the chart grants: {why}"),
            (_, why) => warn!("waiting for the API server: {why}"),
        },
        Err(error) => return Err(anyhow!(cause(&error)).context("cannot reach the API server")),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_domain_in_the_search_list() {
        for (text, domain) in [
            (
                "search a.svc.cozy.local svc.cozy.local cozy.local",
                Some("cozy.local"),
            ),
            ("\u{feff}search\tsvc.K8s.example.\r\n", Some("k8s.example")),
            (
                "search svc.svc.c.local svc.c.local c.local",
                Some("c.local"),
            ),
            ("search lan\nsearch svc.second # svc.third", Some("second")),
            (
                "# search svc.old\nsearch lan ; svc.note\ndomain svc.x",
                None,
            ),
            ("search svc.", None),
            ("", None),
        ] {
            assert_eq!(domain_in(text).as_deref(), domain, "{text:?}");
        }
    }
}
