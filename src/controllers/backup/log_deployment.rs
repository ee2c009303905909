//! Keeps the log agent's Deployment.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{ContainerPort, PersistentVolumeClaim, Toleration},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{ResourceExt, api::PostParams};

use super::{is_duplicate, mirror_label, name_prefix};
use crate::{
    agent_api::LogJob,
    api::{Backup, Continuous, EtcdCluster, names},
    runtime::{
        Context, Key,
        access::{self, AgentAccess},
        agent_pod::{self, Attachments, Platform, StoreUse},
        agent_status, job, object,
    },
};

/// On the agent's Pod: the folder that it writes to.
pub const FOLDER_ANNOTATION: &str = "etcd-operator.cozystack.io/log-of";
const LOST_NODE_TAINTS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];
const LEAVE_LOST_NODE_SECONDS: i64 = 20;

pub fn deployment_key(cluster: &EtcdCluster, backup: &Backup) -> Key {
    let name = format!("{}-log-agent", name_prefix(cluster, backup));
    Key::new(&Key::of(cluster).namespace, &name)
}

/// A mirror's differs, or the first folder's Deployment would select its Pod too.
pub fn component(backup: &Backup) -> String {
    let whose = backup.mirror.as_ref().map_or("", |_| "mirror-");
    format!("{whose}{}", agent_pod::role::<LogJob>())
}

pub async fn deploy(
    context: &Context,
    cluster: &EtcdCluster,
    backup: &Backup,
    continuous: &Continuous,
    is_failing: bool,
) -> Result<()> {
    let key = deployment_key(cluster, backup);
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
        .and_then(|d| d.annotations().get(names::KEYS_ANNOTATION));
    let keys = match known {
        Some(known) if !is_failing => Some(known.clone()),
        _ => {
            let (active_tls, mut secrets) = (
                names::active_tls(&cluster.name_any()),
                backup.destination.secrets(),
            );
            secrets.push(&active_tls);
            agent_status::keys_version(context, &key.namespace, secrets).await?
        }
    };
    let platform = Platform::of(image, &context.settings, cluster);
    let mut wanted = render(cluster, backup, flush_interval, keys, access, platform)?;
    let hash = |deployment: &Deployment| {
        let hash = deployment.annotations().get(names::TEMPLATE_ANNOTATION);
        (hash.cloned(), deployment.spec.as_ref().map(|s| s.replicas))
    };
    // One that was restored with its namespace has lost its owner.
    let owned = existing
        .as_deref()
        .filter(|it| object::belongs_to(*it, cluster));
    if owned.map(hash) == Some(hash(&wanted)) {
        return Ok(());
    }
    if let Some(pvc) = &backup.destination.pvc {
        check_shared(context, &key.namespace, &pvc.claim_name).await?;
    }
    let Some(existing) = existing else {
        return Ok(object::create(context, &wanted).await??);
    };
    wanted.metadata.resource_version = existing.resource_version();
    let (deployments, params) = (context.api(&key.namespace), PostParams::default());
    match deployments.replace(&key.name, &params, &wanted).await {
        // The cache is behind.
        Err(kube::Error::Api(stale)) if matches!(stale.code, 404 | 409) => Ok(()),
        written => (written.map(drop)).with_context(|| format!("write Deployment {}", key.name)),
    }
}

/// The agent would hold any other claim on its node, and keep the snapshots from mounting it.
async fn check_shared(context: &Context, namespace: &str, name: &str) -> Result<()> {
    ensure!(object::is_name(name), "{name:?} is no claim's name");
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
    platform: Platform,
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
    let mut pod = agent_pod::cluster_pod(&work, cluster, attached, platform);
    pod.tolerations = pod.tolerations.as_deref().map(tolerations);
    if let Some(container) = pod.containers.first_mut() {
        container.ports = Some(vec![ContainerPort {
            name: Some("agent-metrics".into()),
            container_port: LogJob::PORT.into(),
            ..ContainerPort::default()
        }]);
    }
    let mut metadata =
        agent_pod::cluster_metadata::<LogJob>(cluster, &deployment_key(cluster, backup).name);
    let labels = metadata.labels.get_or_insert_default();
    labels.insert(names::MEMBER_LABEL.into(), component(backup));
    labels.extend(mirror_label(backup));
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(FOLDER_ANNOTATION.into(), backup.destination.folder_id());

    annotations.extend(keys.map(|keys| (names::KEYS_ANNOTATION.into(), keys)));
    let mut selected = metadata.labels.clone().unwrap_or_default();
    let identifying = [
        names::CLUSTER_LABEL,
        names::APP_LABEL,
        names::MEMBER_LABEL,
        names::MIRROR_LABEL,
    ];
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

/// Kubernetes would leave the agent on a lost node for 300 s, with the writes of that time in no
/// backup. It goes by the first toleration that matches, so ours lead, unless one names that taint.
fn tolerations(given: &[Toleration]) -> Vec<Toleration> {
    let is_named = |taint: &str| {
        given.iter().any(|toleration| {
            toleration.key.as_deref() == Some(taint)
                && matches!(toleration.effect.as_deref(), None | Some("" | "NoExecute"))
        })
    };
    let unnamed = LOST_NODE_TAINTS.into_iter().filter(|it| !is_named(it));
    let ours = unnamed.map(|taint| Toleration {
        key: Some(taint.into()),
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        toleration_seconds: Some(LEAVE_LOST_NODE_SECONDS),
        ..Toleration::default()
    });
    ours.chain(given.iter().cloned()).collect()
}

/// Deletes the Deployments for which the spec has no folder, or no members to follow.
pub async fn remove_unwanted(context: &Context, cluster: &EtcdCluster) -> Result<()> {
    let has_formed = (cluster.status.as_ref()).is_some_and(|it| it.cluster_id.is_some());
    let mut wanted = cluster.spec.backup_folders();
    wanted.retain(|it| {
        it.continuous.is_some()
            && has_formed
            && cluster.spec.replicas > 0
            && cluster.standby().is_none()
            && !is_duplicate(cluster, it)
    });
    for deployment in context.deployments.of(&Key::of(cluster)) {
        let is_wanted = |it| deployment_key(cluster, it) == Key::of(&*deployment);
        if deployment.annotations().contains_key(FOLDER_ANNOTATION)
            && object::belongs_to(&*deployment, cluster)
            && !wanted.iter().any(is_wanted)
            && !cluster.spec.suspend
        {
            object::delete(context, &*deployment).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    /// How long the agent stays on a node with this taint, by the first toleration that matches.
    fn stays(tolerations: Value, taint: &str) -> Option<i64> {
        let backup = json!({"destination": {"pvc": {"claimName": "backups"}}});
        let agents = json!({"tolerations": tolerations});
        let spec = json!({"version": "3.6.14", "agents": agents, "backup": backup});
        let cluster = from_value(json!({"metadata": {"name": "c"}, "spec": spec})).unwrap();
        let (backup, access) = (from_value(backup).unwrap(), AgentAccess::default());
        let made = render(
            &cluster,
            &backup,
            Duration::from_secs(5),
            None,
            access,
            Platform::default(),
        )
        .unwrap();
        let mut all = made.spec?.template.spec?.tolerations?.into_iter();
        (all.find(|it| it.key.as_ref().is_none_or(|key| key == taint)))?.toleration_seconds
    }

    #[test]
    fn the_agent_soon_leaves_a_lost_node_unless_the_spec_names_that_taint() {
        let is_soon = |seconds: Option<i64>| seconds.is_some_and(|seconds| seconds < 30);
        for taint in LOST_NODE_TAINTS {
            assert!(is_soon(stays(json!([]), taint)));
            assert!(is_soon(stays(json!([{"operator": "Exists"}]), taint)));
        }
        let [named, other] = LOST_NODE_TAINTS;
        let own = json!([{"key": named, "operator": "Exists", "tolerationSeconds": 600}]);
        assert_eq!(stays(own.clone(), named), Some(600));
        assert!(is_soon(stays(own, other)));
    }
}
