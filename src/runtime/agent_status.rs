//! Asks an agent that keeps running how it is doing.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{Context, conditions, object};
use crate::{agent_api::StandbyData, api::StandbyStatus, etcd::http};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The page at `path` of the agent's Pod `name`.
pub async fn fetch(name: &str, address: SocketAddr, path: &str) -> Result<Vec<u8>> {
    let (mut page, host) = (Vec::new(), address.to_string());
    let get = http::get(&host, path, http::gather(&mut page, 64 << 10));
    let answer = tokio::time::timeout(TIMEOUT, get).await;
    (answer
        .map_err(|_| anyhow!("no answer"))
        .and_then(|answer| Ok(answer?)))
    .with_context(|| {
        format!(
            "the operator cannot reach port {} of {name}",
            address.port()
        )
    })?;
    Ok(page)
}

/// Changes with these Secrets, and reveals nothing of what they hold. Variables are read once, so
/// an agent that fails on old keys needs a new Pod.
pub async fn keys_version(
    context: &Context,
    namespace: &str,
    secrets: Vec<&str>,
) -> kube::Result<Option<String>> {
    let mut versions = Vec::new();
    for name in secrets.into_iter().filter(|name| object::is_name(name)) {
        let secret = context
            .api::<Secret>(namespace)
            .get_metadata_opt(name)
            .await?;
        versions.extend(secret.and_then(|secret| secret.resource_version()));
    }
    Ok((!versions.is_empty()).then(|| versions.join(",")))
}

impl From<&StandbyData> for StandbyStatus {
    fn from(data: &StandbyData) -> Self {
        Self {
            cluster_id: Some(format!("{:016x}", data.timeline.0)),
            revision: Some(data.revision),
            time: Some(conditions::time(data.time)),
            snapshot_time: Some(conditions::time(data.snapshot_time)),
        }
    }
}
