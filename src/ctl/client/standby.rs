//! What a standby has, from its agent or else from its status.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;

use super::Cluster;
use crate::{
    agent_api::{Report, StandbyJob, StandbyReport},
    api::{StandbyStatus, names},
    ctl::objects::Meta,
    etcd::http,
    runtime::agent_pod,
};

/// `None` if it is no standby. The status may be a minute older than the data, and never newer.
pub async fn position(cluster: &Cluster) -> Option<StandbyStatus> {
    let published = cluster.object().ok()?.standby()?.clone();
    let asked = tokio::time::timeout(cluster.options.short_timeout(), ask(cluster)).await;
    Some(match asked {
        Ok(Ok(report)) => report
            .data
            .as_ref()
            .map(StandbyStatus::from)
            .unwrap_or_default(),
        _ => published,
    })
}

async fn ask(cluster: &Cluster) -> Result<StandbyReport> {
    let role = agent_pod::role::<StandbyJob>();
    let labels = format!(
        "{}={},{}={role}",
        names::CLUSTER_LABEL,
        cluster.name,
        names::MEMBER_LABEL
    );
    let pods = cluster.kube.list::<Pod>(&labels).await?;
    let pod = pods
        .iter()
        .find(|pod| !pod.is_terminating())
        .context("it has no agent")?;
    let (tunnel, mut page) = (cluster.tunnel(pod, StandbyJob::PORT).await?, Vec::new());
    http::get(
        &tunnel.address.to_string(),
        StandbyReport::PATH,
        http::gather(&mut page, 64 << 10),
    )
    .await?;
    match Report::from_message(&String::from_utf8_lossy(&page)) {
        Ok(Report::Standby(report)) => Ok(*report),
        _ => bail!("its agent's status cannot be read"),
    }
}
