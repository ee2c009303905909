//! Continuous backup: asks the log agent how far it has come.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    log_deployment::{FOLDER_ANNOTATION, component, deploy, deployment_key},
    mirror_of,
};
use crate::{
    agent_api::{LogJob, LogState, LogStatus, LogWindow},
    api::{Backup, BackupStatus, EtcdCluster, names},
    runtime::{Context, Key, access, agent_status, conditions, job},
};

/// How far the window's end moves before that is worth a write.
const WINDOW_STEP: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub struct Log {
    pub needs_snapshot: bool,
    pub problem: Option<Problem>,
    pub lag: Option<SignedDuration>,
    pub archived: Option<i64>,
}

pub enum Problem {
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
        return Log::default();
    };
    let mut log = Log::default();
    let mut end = status.restorable_to.as_ref().map(|time| time.0);
    match ask(context, cluster, backup, status).await {
        Ok(reported)
            if reported
                .timeline
                .as_ref()
                .map(|t| format!("{t:0>16}"))
                .as_ref()
                == Some(id) =>
        {
            show(reported.window, status);
            log.archived = reported.archived.map(|end| end.revision);
            end = reported.window.map(|window| window.to.time);
            log.needs_snapshot =
                reported.state == LogState::NeedsSnapshot && reported.last_error.is_none();
            log.problem = problem_in(reported);
        }
        Ok(reported) => {
            let cause = reported
                .last_error
                .unwrap_or("it has not reached etcd".into());
            log.problem = Some(Problem::Failing(format!("the log agent: {cause}")));
        }
        Err(error) => log.problem = Some(Problem::Failing(format!("{error:#}"))),
    }
    log.lag = end.map(|end| Timestamp::now().duration_since(end));
    if let Err(error) = deploy(context, cluster, backup, continuous, log.problem.is_some()).await {
        log.problem = Some(Problem::Refused(format!("{error:#}")));
    }
    log
}

pub(super) fn problem_in(reported: LogStatus) -> Option<Problem> {
    let gap = reported.gap.map(|gap| {
        let (revision, cause) = (gap.after_revision, gap.cause);
        format!(", after a gap that follows revision {revision}: {cause}")
    });
    let cause = match (reported.last_error, reported.state) {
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
    Some(match reported.state {
        LogState::Behind => Problem::Behind(cause),
        _ => Problem::Failing(cause),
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
async fn ask(
    context: &Context,
    cluster: &EtcdCluster,
    backup: &Backup,
    status: &BackupStatus,
) -> Result<LogStatus> {
    let (role, pods) = (component(backup), context.pods.of(&Key::of(cluster)));
    let agents = pods.iter().filter(|pod| {
        pod.labels().get(names::MEMBER_LABEL) == Some(&role)
            && mirror_of(&***pod) == backup.mirror.as_ref()
            && pod.annotations().get(FOLDER_ANNOTATION) == Some(&status.folder)
            && pod.metadata.deletion_timestamp.is_none()
    });
    let Some(pod) = agents.max_by_key(|pod| pod.creation_timestamp()) else {
        let deployment = context.deployments.get(&deployment_key(cluster, backup));
        let conditions = deployment.and_then(|d| d.status.as_ref()?.conditions.clone());
        let refusal = (conditions.into_iter().flatten()).find(|c| c.type_ == "ReplicaFailure");
        match refusal.and_then(|condition| condition.message) {
            Some(cause) => bail!("the log agent's Pod was refused: {cause}"),
            None => bail!("the log agent has no Pod"),
        }
    };
    let name = pod.name_any();
    if let Some(cause) = job::why_not_running(pod) {
        bail!("the log agent {name} does not run: {cause}");
    }
    let ip = access::pod_ip(pod).with_context(|| format!("the log agent {name} is starting"))?;
    let address = SocketAddr::new(ip, LogJob::PORT);
    let page = agent_status::fetch(&name, address, LogStatus::PATH).await?;
    let reported: LogStatus = serde_json::from_slice(&page)?;
    ensure!(
        reported.format == LogStatus::FORMAT,
        "its status has the unknown format {}",
        reported.format
    );
    Ok(reported)
}
