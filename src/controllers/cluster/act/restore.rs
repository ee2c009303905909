//! Carries out a restore's steps.

use super::{Actor, StepError, refusal_of};
use crate::{
    api::{
        EtcdCluster, EtcdRestore, EtcdRestoreSpec, EtcdSnapshot, Reason, Recover, Reference,
        RestorePhase, names,
    },
    controllers::cluster::{
        model::{Restoration, RestoreProgress, View, reader_name, server_name, snapshot_name},
        observe,
        plan::step::{Part, RestoreAction},
        render::restore::RestoreInputs,
    },
    runtime::{
        Context, Key, access,
        conditions::{self, Condition},
        metadata, users,
    },
};
use anyhow::Context as _;
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, Secret},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    runtime::events::EventType,
};
use serde_json::json;

pub async fn take(actor: &Actor<'_>, action: &RestoreAction) -> Result<(), StepError> {
    let (context, observed) = (actor.context, actor.observed);
    let (cluster, spec) = (&*observed.objects.cluster, &observed.observation.spec);
    let view = actor.view()?;
    let record = view.state.restores.current.as_ref();
    let request = |uid: &String| observed.restores.objects.get(uid).ok_or(StepError::Stale);
    let order = || {
        let record = record.context("no restore is under way")?;
        Ok::<_, StepError>(RestoreInputs {
            cluster,
            view: &view,
            record,
            request: request(&record.uid)?,
            manager: &context.settings,
        })
    };
    let this_one = |uid, grace_period_seconds| DeleteParams {
        preconditions: Some(Preconditions {
            uid,
            resource_version: None,
        }),
        grace_period_seconds,
        ..DeleteParams::background()
    };
    match action {
        RestoreAction::Report { uid, progress } => {
            let record = record.filter(|record| record.uid == *uid);
            report(context, request(uid)?, progress, record).await?;
        }
        RestoreAction::Request { name, cluster_id } => {
            let asked = EtcdRestoreSpec {
                cluster_ref: Reference {
                    name: spec.name.clone(),
                },
                cluster_id: Some(format!("{cluster_id:016x}")),
                recover: Some(Recover {}),
                ..Default::default()
            };
            let mut restore = EtcdRestore::new(name, asked);
            restore.metadata = metadata::for_object(cluster, name, None, &[]);
            actor.create(&restore).await?;
        }
        RestoreAction::Withdraw { uid } => {
            let api = context.api::<EtcdRestore>(&spec.namespace);
            let params = this_one(Some(uid.clone()), None);
            api.delete(&request(uid)?.name_any(), &params).await?;
        }
        RestoreAction::Read { member } => {
            let create = async { actor.create(&order()?.reader(member)?).await };
            refusal_of(member, create.await)?;
        }
        RestoreAction::EndRead { member } => {
            let name = reader_name(record.ok_or(StepError::Stale)?, member);
            let api = context.api::<Job>(&spec.namespace);
            api.delete(&name, &DeleteParams::background()).await?;
        }
        RestoreAction::Serve { member } => {
            refusal_of(member, serve(actor, &order()?, member).await)?
        }
        RestoreAction::EndServing => {
            let name = server_name(record.ok_or(StepError::Stale)?);
            let api = context.api::<Job>(&spec.namespace);
            api.delete(&name, &DeleteParams::background()).await?;
        }
        RestoreAction::Build(part) => {
            let order = order()?;
            refusal_of(&order.record.member.name, build(actor, &order, *part).await)?;
        }
        RestoreAction::Save => actor.create(&last_snapshot(&order()?)?).await?,
        RestoreAction::Stop { member, .. } => {
            // etcd would wait for its watchers to leave, and they never do. Its log is durable.
            let pod = observed.objects.pods.get(member).ok_or(StepError::Stale)?;
            let api = context.api::<Pod>(&spec.namespace);
            api.delete(member, &this_one(pod.uid(), Some(1))).await?;
        }
        RestoreAction::AlignUsers => users::align(context, cluster, &actor.leader()?).await?,
        RestoreAction::Keep {
            member,
            part,
            label,
        } => {
            let patch = json!({"metadata": {"labels": {names::RETAINED_LABEL: label}}});
            match part {
                Part::Volume => {
                    actor
                        .patch(observed.objects.claims.get(member), patch)
                        .await?
                }
                _ => {
                    actor
                        .patch(observed.objects.pods.get(member), patch)
                        .await?
                }
            }
        }
    }
    Ok(())
}

async fn serve(
    actor: &Actor<'_>,
    order: &RestoreInputs<'_>,
    member: &str,
) -> Result<(), StepError> {
    let secrets = actor.context.api::<Secret>(&order.view.spec.namespace);
    let name = server_name(order.record);
    if secrets.get_metadata_opt(&name).await?.is_none() {
        actor.create(&order.key()).await?;
    }
    actor.create(&order.server(member)?).await
}

async fn build(actor: &Actor<'_>, order: &RestoreInputs<'_>, part: Part) -> Result<(), StepError> {
    if part == Part::Volume {
        return actor.create(&order.claim()).await;
    }
    let mut members = access::for_agent(actor.context, order.cluster);
    let (view, recover) = (order.view, order.record.recover);
    let running = view.running_sources().filter(|_| recover);
    members.endpoints = Vec::from_iter(running.filter_map(|name| {
        let scheme = view.state.member(name)?.template.tls.client_scheme();
        let (host, port) = (view.spec.host(name), names::CLIENT_PORT);
        Some(format!("{scheme}://{host}:{port}"))
    }));
    let source = actor.observed.restores.sources.get(&order.record.uid);
    actor.create(&order.pod(source, members)?).await
}

fn last_snapshot(order: &RestoreInputs) -> anyhow::Result<EtcdSnapshot> {
    let View { spec, .. } = order.view;
    let name = snapshot_name(order.record);
    let asked = serde_json::from_value(json!({"clusterRef": {"name": spec.name}}))?;
    let mut snapshot = EtcdSnapshot::new(&name, asked);
    snapshot.metadata = metadata::for_object(order.cluster, &name, None, &[]);
    snapshot.metadata.owner_references = Some(metadata::owned_by(order.request));
    Ok(snapshot)
}

async fn report(
    context: &Context,
    restore: &EtcdRestore,
    progress: &RestoreProgress,
    record: Option<&Restoration>,
) -> kube::Result<()> {
    let (mut status, now) = (restore.status.clone().unwrap_or_default(), Timestamp::now());
    let hex = |id: u64| format!("{id:016x}");
    status.phase = Some(progress.phase);
    let condition = Condition {
        holds: progress.phase == RestorePhase::Complete,
        reason: progress.reason,
        message: progress.message.clone(),
    };
    let generation = restore.metadata.generation;
    conditions::set(&mut status.conditions, "Ready", condition, generation, now);
    status.conditions.retain(|ready| ready.type_ == "Ready");

    if let Some(record) = record {
        status.replaced_cluster_id = record.replaced_id.map(hex);
        status.warnings = record.warnings.clone();
        let built = record.report.as_ref();
        status.cluster_id = record.new_id().map(hex);
        status.source = built.map(|report| record.origin(report));
        status.restored_revision = built.map(|report| report.restored_revision);
        status.revision = built.map(|report| report.revision);
    }
    let kind = match progress.phase {
        RestorePhase::Complete => Some(EventType::Normal),
        RestorePhase::Failed => Some(EventType::Warning),
        RestorePhase::Pending | RestorePhase::Started => None,
    };
    status.completion_time = kind.map(|_| conditions::time(now));
    // Under the resourceVersion: a write that lands late must not reopen a finished restore.
    let (key, params) = (Key::of(restore), PatchParams::default());
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": restore.resource_version()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let operations = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
    let api = context.api::<EtcdRestore>(&key.namespace);
    (api.patch_status(&key.name, &params, &Patch::<()>::Json(operations))).await?;
    if let Some(kind) = kind {
        let message = progress.message.clone();
        context.event(restore, kind, progress.reason, message).await;
    }
    Ok(())
}

/// Fails the restores of a cluster that does not exist, so that none lies in wait for one.
pub async fn refuse_without_cluster(context: &Context, key: &Key) -> anyhow::Result<()> {
    let is_open = |restore: &EtcdRestore| observe::restore::request(restore).is_open();
    if !context
        .restores
        .of(key)
        .iter()
        .any(|restore| is_open(restore))
    {
        return Ok(());
    }
    // It may belong to another manager's selector, or the cache may be about to show it.
    let clusters = context.api::<EtcdCluster>(&key.namespace);
    let clusters = clusters.list_metadata(&ListParams::default()).await?;
    if clusters
        .iter()
        .any(|cluster| cluster.name_any() == key.name)
    {
        return Ok(());
    }
    let message = format!(
        "there is no EtcdCluster {:?}; to start one from a backup, give it spec.bootstrap.restore",
        key.name
    );
    let progress = RestoreProgress::new(RestorePhase::Failed, Reason::ClusterNotFound, message);
    for restore in observe::restore::live(context, key).await? {
        if is_open(&restore) {
            report(context, &restore, &progress, None).await?;
        }
    }
    Ok(())
}
