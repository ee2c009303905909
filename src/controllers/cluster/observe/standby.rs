//! What `spec.standby` asks, what a standby's agent says, and how far a demotion has come.

use super::{Depth, pod::node_name};
use crate::{
    agent_api::{Report, StandbyJob, StandbyReport},
    api::{EtcdCluster, SnapshotPhase, names, parse_cluster_id},
    controllers::cluster::{
        model::{
            Asked, Demotion, DemotionPhase, ObjectRef, Objects, Observation, Snapshots,
            StandbyAgent, StandbyFacts, View, agent_name,
        },
        render,
    },
    etcd::{Connection, Freeze, rewrite_allowance},
    runtime::{Context, Key, access, agent_status, backups, job},
};
use anyhow::{Result, anyhow, bail};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(3);
const ALLOWED_LAG: Duration = Duration::from_mins(2);

pub fn of_spec(context: &Context, cluster: &EtcdCluster) -> StandbyFacts {
    let (spec, status) = (&cluster.spec, cluster.status.as_ref());
    let confirmed = cluster
        .annotations()
        .get(names::CONFIRM_FAILOVER_ANNOTATION);
    let confirmed = confirmed.and_then(|id| parse_cluster_id(id.trim()));
    let id = status.and_then(|it| parse_cluster_id(it.cluster_id.as_ref()?));
    let asked = spec
        .standby
        .as_ref()
        .map(|standby| match standby.asks_for_promotion() {
            false => Asked::Follow,
            true if standby.force_promotion => Asked::Failover {
                is_confirmed: confirmed.is_some() && confirmed == id,
            },
            true => Asked::Switchover(
                standby
                    .promotion_token
                    .parse()
                    .map_err(|error| format!("{error}")),
            ),
        });
    let refusal = spec.standby.as_ref().and_then(|standby| match spec.backup_to(&standby.source) {
        Some(_) => Some("spec.standby.source is a folder of this cluster's own spec.backup; name the other site's"),
        None if context.settings.operator_image.is_none() => Some("A standby needs the manager's --operator-image"),
        None => None,
    });
    // The other site's is not known. An idle log moves on once in up to seven intervals.
    let continuous = spec.backup.as_ref().and_then(|it| it.continuous.as_ref());
    let idle = continuous.map(|it| it.flush_interval.duration().saturating_mul(10));
    StandbyFacts {
        asked,
        refusal: refusal.map(String::from),
        is_held: cluster
            .annotations()
            .contains_key(names::HOLD_DEMOTION_ANNOTATION),
        allowed_lag: (idle.unwrap_or_default().max(ALLOWED_LAG).try_into())
            .unwrap_or(SignedDuration::MAX),
        published_token: status.and_then(|it| it.demotion_token.as_ref()?.parse().ok()),
        published_time: cluster.standby().and_then(|it| Some(it.time.as_ref()?.0)),
        restored_from: backups::ancestry::of(cluster).parent.map(|it| it.timeline),
        ..StandbyFacts::default()
    }
}

pub async fn observe_agents(
    context: &Context,
    objects: &Objects,
    observation: &mut Observation,
) -> Result<()> {
    let member = observation.following().and_then(|it| it.member.clone());
    for pod in &objects.standby_agents {
        let annotation = |key| pod.annotations().get(key);
        let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
        let mut agent = StandbyAgent {
            reference: ObjectRef::of(&**pod).any_version(),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            outdated: matches!(phase, Some("Failed" | "Succeeded")),
            promotion: annotation(names::PROMOTION_ANNOTATION)
                .and_then(|json| serde_json::from_str(json).ok()),
            node: node_name(pod).unwrap_or_default().into(),
        };
        if let Some(member) = member
            .as_ref()
            .filter(|it| agent_name(it) == agent.reference.name)
        {
            let report = ask(pod).await.map_err(|error| format!("{error:#}"));
            let is_failing =
                (report.as_ref()).is_ok_and(|it| it.failure.is_some() && agent.promotion.is_none());
            agent.outdated |= differs(
                context,
                &objects.cluster,
                observation,
                member,
                pod,
                is_failing,
            )
            .await?;
            observation.standby.report = Some(report);
        }
        observation.standby.agents.push(agent);
    }
    Ok(())
}

async fn ask(pod: &Pod) -> Result<StandbyReport> {
    let name = pod.name_any();
    if pod.metadata.deletion_timestamp.is_some() {
        bail!(
            "its agent {name} is stopping; if its node is lost with its volume, delete its PersistentVolumeClaim"
        );
    }
    if let Some(cause) = job::why_not_running(pod) {
        bail!("its agent {name} does not run: {cause}");
    }
    let ip = access::pod_ip(pod).ok_or_else(|| anyhow!("its agent {name} is starting"))?;
    let page = agent_status::fetch(
        &name,
        SocketAddr::new(ip, StandbyJob::PORT),
        StandbyReport::PATH,
    )
    .await?;
    match Report::from_message(&String::from_utf8_lossy(&page)) {
        Ok(Report::Standby(report)) => Ok(*report),
        _ => bail!("its agent {name} gives a status that this operator cannot read"),
    }
}

/// Whether a new Pod would have other settings or, if this one fails, other keys.
async fn differs(
    context: &Context,
    cluster: &EtcdCluster,
    observation: &Observation,
    member: &str,
    pod: &Pod,
    is_failing: bool,
) -> Result<bool> {
    let Some(state) = observation
        .state
        .as_ref()
        .filter(|_| observation.standby.refusal.is_none())
    else {
        return Ok(false);
    };
    let view = View::new(observation, state);
    let Ok(wanted) = render::standby::pod(cluster, &view, member, &context.settings) else {
        return Ok(false);
    };
    let hash = |pod: &Pod| pod.annotations().get(names::TEMPLATE_ANNOTATION).cloned();
    let keys = pod.annotations().get(names::KEYS_ANNOTATION).cloned();
    Ok(hash(pod) != hash(&wanted)
        || (is_failing && keys != keys_version(context, cluster, &view).await?))
}

pub async fn keys_version(
    context: &Context,
    cluster: &EtcdCluster,
    view: &View<'_>,
) -> kube::Result<Option<String>> {
    let source = render::standby::source(cluster, view);
    let mut secrets = source
        .map(|(folder, _)| folder.secrets())
        .unwrap_or_default();
    secrets.extend(source.and_then(|(_, identity)| Some(&*identity?.name)));
    agent_status::keys_version(context, &view.spec.namespace, secrets).await
}

/// Comes after the freeze has been read, so that the revision is one that was read under it.
pub async fn observe_demotion(
    context: &Context,
    objects: &Objects,
    connections: &BTreeMap<String, Connection>,
    depth: Depth,
    observation: &mut Observation,
) -> Option<()> {
    let state = (observation.state.as_ref())
        .filter(|_| observation.standby.asked == Some(Asked::Follow))?;
    let (view, cluster) = (View::new(observation, state), &*objects.cluster);
    let leader = view.leader()?;
    let connection = connections.get(leader.name())?.with_timeout(TIMEOUT);
    let demotion = state.standby.demotion();
    let snapshots = demotion.map(|it| snapshots(context, cluster, it));
    let (mut last_revision, mut hash) = (None, None);
    if state.standby.freezes() && observation.maintenance.freeze == Some(Freeze::Enforced) {
        last_revision = connection.linearizable_revision().await.ok();
        let is_due =
            demotion?.phase == DemotionPhase::Freezing && snapshots == Some(Snapshots::Complete);
        if is_due && last_revision.is_some() && depth == Depth::Full {
            let patient = connection.with_timeout(rewrite_allowance(leader.answer()?.db_size));
            hash = patient.hash_kv(0).await.ok();
        }
    }
    let auth = connection.auth_revision().await.ok();
    let folders = context.backups.get(cluster).unwrap_or_default().folders;
    let archived = cluster.spec.backup_folders().into_iter().map(|backup| {
        let id = backup.destination.folder_id();
        folders.iter().find(|it| it.status.folder == id)?.archived
    });
    let facts = &mut observation.standby;
    (facts.auth, facts.snapshots, facts.archived) = (auth, snapshots, archived.min().flatten());
    (facts.last_revision, facts.hash) = (last_revision, hash);
    Some(())
}

fn snapshots(context: &Context, cluster: &EtcdCluster, demotion: &Demotion) -> Snapshots {
    let mut all = Snapshots::Complete;
    for wanted in render::standby::snapshots(cluster, demotion) {
        let Some(snapshot) = context.snapshots.get(&Key::of(&wanted)) else {
            return Snapshots::Missing;
        };
        let says = snapshot
            .ready()
            .map_or("it has not begun", |it| &it.message);
        let state = format!("EtcdSnapshot {}: {says}", snapshot.name_any());
        match snapshot.phase() {
            Some(SnapshotPhase::Complete) => {}
            Some(SnapshotPhase::Failed) => return Snapshots::Failed(state),
            _ => all = Snapshots::Running(state),
        }
    }
    all
}
