//! Continuous backup: asks the log agent how far it has come.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::log_deployment::{FOLDER_ANNOTATION, deploy, deployment_key, remove};
use crate::{
    agent_api::{LogJob, LogState, LogStatus, LogWindow},
    api::{Backup, BackupStatus, EtcdCluster, names},
    etcd::http,
    runtime::{Context, Key, access, agent_pod, conditions, job},
};

/// How far the window's end moves before that is worth a write.
const WINDOW_STEP: SignedDuration = SignedDuration::from_mins(1);
const ASK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Log {
    pub needs_snapshot: bool,
    pub trouble: Option<Trouble>,
    pub lag: Option<SignedDuration>,
}

pub enum Trouble {
    /// It cannot run as the spec stands.
    Refused(String),
    /// This may pass by itself.
    Failing(String),
    /// The store lacks writes that should long be there.
    Behind(String),
}

pub async fn sync(
    context: &Context,
    cluster: &EtcdCluster,
    backup: &Backup,
    status: &mut BackupStatus,
) -> Log {
    let continuous = backup.continuous.as_ref();
    if continuous.is_none() {
        (status.restorable_from, status.restorable_to) = (None, None);
    }
    let id = cluster.status.as_ref().and_then(|s| s.cluster_id.as_ref());
    let (Some(continuous), Some(id), 1..) = (continuous, id, cluster.spec.replicas) else {
        let trouble = remove(context, cluster).await.err();
        return Log {
            trouble: trouble.map(|error| Trouble::Failing(format!("{error:#}"))),
            ..Log::default()
        };
    };
    let mut log = Log::default();
    let mut end = status.restorable_to.as_ref().map(|time| time.0);
    match ask(context, cluster, status).await {
        Ok(said) if said.timeline.as_ref().map(|t| format!("{t:0>16}")).as_ref() == Some(id) => {
            show(said.window, status);
            end = said.window.map(|window| window.to.time);
            log.needs_snapshot = said.state == LogState::NeedsSnapshot && said.last_error.is_none();
            log.trouble = complaint(said);
        }
        Ok(said) => {
            let cause = said.last_error.unwrap_or("it has not reached etcd".into());
            log.trouble = Some(Trouble::Failing(format!("the log agent: {cause}")));
        }
        Err(error) => log.trouble = Some(Trouble::Failing(format!("{error:#}"))),
    }
    log.lag = end.map(|end| Timestamp::now().duration_since(end));
    if let Err(error) = deploy(context, cluster, backup, continuous, log.trouble.is_some()).await {
        log.trouble = Some(Trouble::Refused(format!("{error:#}")));
    }
    log
}

pub(super) fn complaint(said: LogStatus) -> Option<Trouble> {
    let gap = said.gap.map(|gap| {
        let (revision, cause) = (gap.after_revision, gap.cause);
        format!(", after a gap that follows revision {revision}: {cause}")
    });
    let cause = match (said.last_error, said.state) {
        (Some(cause), _) => format!("the log agent: {cause}"),
        (None, LogState::Archiving) => return None,
        (None, LogState::Starting) => "the log agent is starting".into(),
        (None, LogState::Behind) => {
            "the log has fallen behind etcd; if it does not catch up, raise spec.agents.resources or use a faster store".into()
        }
        (None, LogState::NeedsSnapshot) => {
            format!("the log waits for a snapshot{}", gap.unwrap_or_default())
        }
    };
    Some(match said.state {
        LogState::Behind => Trouble::Behind(cause),
        _ => Trouble::Failing(cause),
    })
}

/// Rounds inwards, so that both ends can be restored.
pub(super) fn show(window: Option<LogWindow>, status: &mut BackupStatus) {
    let ends = window.map(|window| {
        let almost_a_second = SignedDuration::from_nanos(999_999_999);
        let from = conditions::time(window.from.time + almost_a_second);
        (from, conditions::time(window.to.time))
    });
    let (from, to) = ends.filter(|(from, to)| from <= to).unzip();
    let moved_little = (to.as_ref().zip(status.restorable_to.as_ref()))
        .is_some_and(|(to, shown)| shown <= to && to.0.duration_since(shown.0) < WINDOW_STEP);
    if !moved_little || from != status.restorable_from {
        (status.restorable_from, status.restorable_to) = (from, to);
    }
}

/// Asks the newest Pod that writes to the present folder.
async fn ask(context: &Context, cluster: &EtcdCluster, status: &BackupStatus) -> Result<LogStatus> {
    let (role, pods) = (
        agent_pod::role::<LogJob>(),
        context.pods.of(&Key::of(cluster)),
    );
    let agents = pods.iter().filter(|pod| {
        pod.labels().get(names::MEMBER_LABEL) == Some(&role)
            && pod.annotations().get(FOLDER_ANNOTATION) == Some(&status.folder)
            && pod.metadata.deletion_timestamp.is_none()
    });
    let Some(pod) = agents.max_by_key(|pod| pod.creation_timestamp()) else {
        let deployment = context.deployments.get(&deployment_key(cluster));
        let conditions = deployment.and_then(|d| d.status.as_ref()?.conditions.clone());
        let refusal = (conditions.into_iter().flatten()).find(|c| c.type_ == "ReplicaFailure");
        match refusal.and_then(|condition| condition.message) {
            Some(cause) => bail!("the log agent's Pod was refused: {cause}"),
            None => bail!("the log agent has no Pod"),
        }
    };
    let name = pod.name_any();
    if let Some(cause) = job::trouble(pod) {
        bail!("the log agent {name} does not run: {cause}");
    }
    let ip = access::pod_ip(pod).with_context(|| format!("the log agent {name} is starting"))?;
    let answer = tokio::time::timeout(ASK_TIMEOUT, fetch(SocketAddr::new(ip, LogJob::PORT))).await;
    (answer.unwrap_or_else(|_| Err(anyhow!("no answer"))))
        .with_context(|| format!("the operator cannot reach port {} of {name}", LogJob::PORT))
}

async fn fetch(address: SocketAddr) -> Result<LogStatus> {
    let mut page = Vec::new();
    let feed = http::gather(&mut page, 64 << 10);
    http::get(&address.to_string(), LogStatus::PATH, feed).await?;
    let said: LogStatus = serde_json::from_slice(&page)?;
    ensure!(
        said.format == LogStatus::FORMAT,
        "its status has the unknown format {}",
        said.format
    );
    Ok(said)
}
