//! Continuous backup: keeps the log agent's Deployment, and asks the agent how far it has come.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{ContainerPort, PersistentVolumeClaim, Secret},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{ResourceExt, api::PostParams};

use crate::{
    api::{Backup, BackupStatus, Continuous, EtcdCluster, names},
    contract::{LogJob, LogState, LogStatus, LogWindow},
    control::{
        Context, Key,
        access::{self, AgentAccess},
        agent_pod::{self, Attachments, StoreUse},
        conditions,
    },
    task::job,
};

/// On the agent's Pod: the folder that it writes to.
const FOLDER_ANNOTATION: &str = "etcd-operator.cozystack.io/log-of";
/// On the agent's Pod: the versions of its Secrets when the agent last failed or was made.
const KEYS_ANNOTATION: &str = "etcd-operator.cozystack.io/secret-versions";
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
            log.trouble = complaint(said).map(Trouble::Failing);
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

pub async fn remove(context: &Context, cluster: &EtcdCluster) -> Result<()> {
    match context.deployments.get(&deployment_key(cluster)) {
        Some(ours) if job::belongs_to(&*ours, cluster) && !cluster.spec.suspend => {
            job::delete(context, &*ours).await
        }
        _ => Ok(()),
    }
}

fn complaint(said: LogStatus) -> Option<String> {
    let gap = said.gap.map(|gap| {
        let (revision, cause) = (gap.after_revision, gap.cause);
        format!(", after a gap that follows revision {revision}: {cause}")
    });
    match (said.last_error, said.state) {
        (Some(cause), _) => Some(format!("the log agent: {cause}")),
        (None, LogState::Archiving) => None,
        (None, LogState::Starting) => Some("the log agent is starting".into()),
        (None, LogState::NeedsSnapshot) => Some(format!(
            "the log waits for a snapshot{}",
            gap.unwrap_or_default()
        )),
    }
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

fn deployment_key(cluster: &EtcdCluster) -> Key {
    let key = Key::of(cluster);
    Key::new(&key.namespace, &format!("{}-log-agent", key.name))
}

async fn deploy(
    context: &Context,
    cluster: &EtcdCluster,
    backup: &Backup,
    continuous: &Continuous,
    is_failing: bool,
) -> Result<()> {
    let key = deployment_key(cluster);
    let flush_interval = continuous.flush_interval.duration();
    ensure!(
        (Duration::from_millis(100)..=Duration::from_hours(24)).contains(&flush_interval),
        "continuous.flushInterval must be 100ms to 24h"
    );
    let image = context.settings.operator_image.as_deref();
    let image = image.context("the log agent needs the manager's --operator-image")?;
    let access = access::for_agent(context, cluster);
    if access.endpoints.is_empty() || cluster.spec.suspend {
        return Ok(());
    }
    let existing = context.deployments.get(&key);
    let known = existing
        .as_ref()
        .and_then(|d| d.annotations().get(KEYS_ANNOTATION));
    let keys = match known {
        Some(known) if !is_failing => Some(known.clone()),
        _ => keys_version(context, &Key::of(cluster), backup).await?,
    };
    let mut wanted = render(cluster, backup, flush_interval, keys, access, image)?;
    let hash = |deployment: &Deployment| {
        let hash = deployment.annotations().get(names::TEMPLATE_ANNOTATION);
        (hash.cloned(), deployment.spec.as_ref().map(|s| s.replicas))
    };
    if existing.as_deref().map(hash) == Some(hash(&wanted)) {
        return Ok(());
    }
    if let Some(pvc) = &backup.destination.pvc {
        check_shared(context, &key.namespace, &pvc.claim_name).await?;
    }
    let (deployments, params) = (context.api(&key.namespace), PostParams::default());
    let written = match existing {
        Some(existing) => {
            wanted.metadata.resource_version = existing.resource_version();
            deployments.replace(&key.name, &params, &wanted).await
        }
        None => deployments.create(&params, &wanted).await,
    };
    match written {
        // The cache is behind.
        Err(kube::Error::Api(stale)) if matches!(stale.code, 404 | 409) => Ok(()),
        written => (written.map(drop)).with_context(|| format!("write Deployment {}", key.name)),
    }
}

/// Changes with the Secrets of the store and of etcd, and tells nothing of what they hold.
async fn keys_version(context: &Context, cluster: &Key, backup: &Backup) -> Result<Option<String>> {
    let mut versions = Vec::new();
    let keyring = names::keyring(&cluster.name);
    let secrets = backup.destination.secrets().into_iter().chain([&*keyring]);
    for name in secrets.filter(|name| job::could_be_a_name(name)) {
        let secret = context
            .api::<Secret>(&cluster.namespace)
            .get_metadata_opt(name)
            .await?;
        versions.extend(secret.and_then(|secret| secret.resource_version()));
    }
    Ok((!versions.is_empty()).then(|| versions.join(",")))
}

/// The agent would hold any other claim on its node, and keep the snapshots from mounting it.
async fn check_shared(context: &Context, namespace: &str, name: &str) -> Result<()> {
    ensure!(job::could_be_a_name(name), "{name:?} is no claim's name");
    let claims = context.api::<PersistentVolumeClaim>(namespace);
    let claim = claims.get_opt(name).await?;
    let claim = claim.with_context(|| format!("there is no PersistentVolumeClaim {name}"))?;
    let modes = claim.spec.and_then(|spec| spec.access_modes);
    ensure!(
        modes.iter().flatten().any(|mode| mode == "ReadWriteMany"),
        "continuous backup needs a ReadWriteMany claim, and {name} is not one; use such a claim or an object store"
    );
    Ok(())
}

fn render(
    cluster: &EtcdCluster,
    backup: &Backup,
    flush_interval: Duration,
    keys: Option<String>,
    access: AgentAccess,
    image: &str,
) -> Result<Deployment> {
    let mut attached = Attachments::default();
    let mut etcd = attached.etcd(access);
    // Through the Service, so that the agent outlasts the members and follows a rollback.
    // With no scheme, it speaks TLS if it has a CA.
    let Key { namespace, name } = Key::of(cluster);
    let (service, port) = (names::client_service(&name), names::CLIENT_PORT);
    etcd.endpoints = vec![format!("{service}.{namespace}.svc:{port}")];
    let work = LogJob {
        codecs: agent_pod::codecs(backup.compression, backup.encryption.as_ref()),
        flush_interval,
        lineage: cluster.status.as_ref().and_then(|s| s.lineage.clone()),
        ..LogJob::new(etcd, attached.store(&backup.destination, StoreUse::Write))
    };
    let mut pod = agent_pod::pod(&work, &cluster.spec.agents, attached, image);
    pod.image_pull_secrets = Some(agent_pod::pull_secrets(cluster));
    for container in &mut pod.containers {
        container.ports = Some(vec![ContainerPort {
            name: Some("agent-metrics".into()),
            container_port: LogJob::PORT.into(),
            ..ContainerPort::default()
        }]);
    }
    let mut metadata =
        agent_pod::cluster_metadata::<LogJob>(cluster, &deployment_key(cluster).name);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(FOLDER_ANNOTATION.into(), backup.destination.folder_id());
    // Variables are read once, so new keys need a new Pod.
    annotations.extend(keys.map(|keys| (KEYS_ANNOTATION.into(), keys)));
    let mut selected = metadata.labels.clone().unwrap_or_default();
    let identifying = [names::CLUSTER_LABEL, names::APP_LABEL, names::MEMBER_LABEL];
    selected.retain(|key, _| identifying.contains(&key.as_str()));
    let spec = DeploymentSpec {
        replicas: Some(1),
        revision_history_limit: Some(1),
        selector: LabelSelector {
            match_labels: Some(selected),
            match_expressions: None,
        },
        template: agent_pod::template(&metadata, pod),
        ..DeploymentSpec::default()
    };
    let hash = job::fingerprint(&serde_json::to_string(&spec)?);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(names::TEMPLATE_ANNOTATION.into(), hash);
    Ok(Deployment {
        metadata,
        spec: Some(spec),
        status: None,
    })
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
    let socket = tokio::net::TcpStream::connect(address).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let read = async move {
        let request = http::Request::get(LogStatus::PATH)
            .header(http::header::HOST, address.to_string())
            .header(http::header::CONNECTION, "close")
            .body(Empty::<Bytes>::new())?;
        let body = sender.send_request(request).await?.into_body();
        let body = Limited::new(body, 64 << 10).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        anyhow::Ok(serde_json::from_slice::<LogStatus>(&body)?)
    };
    let drive = async { anyhow::Ok(connection.await?) };
    let said = tokio::try_join!(read, drive)?.0;
    ensure!(
        said.format == LogStatus::FORMAT,
        "its status has the unknown format {}",
        said.format
    );
    Ok(said)
}
