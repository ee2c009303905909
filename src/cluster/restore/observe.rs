//! Reads a cluster's EtcdRestores, and what the one under way has set going.

use super::{
    Account, Backups, Build, Facts, LastSnapshot, NodeState, Read, Request, Restoration, Source,
};
use crate::{
    api::{
        EtcdCluster, EtcdRestore, EtcdSnapshot, Location, RestorePhase, SnapshotPhase,
        parse_cluster_id,
    },
    cluster::{
        observation::Observation,
        observe::{Depth, Objects},
    },
    contract::Report,
    control::{Context, Key, access, untyped},
    task::job::{self, Progress},
};
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::{
    api::{batch::v1::Job, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{ResourceExt, api::ListParams};
use std::{collections::BTreeMap, sync::Arc};

/// The objects behind the requests, by UID.
#[derive(Default)]
pub struct Restores {
    pub objects: BTreeMap<String, Arc<EtcdRestore>>,
    pub sources: BTreeMap<String, Location>,
}

pub async fn observe(
    context: &Context,
    objects: &Objects,
    depth: Depth,
    observation: &mut Observation,
) -> Result<Restores> {
    let cluster = &*objects.cluster;
    let key = Key::of(cluster);
    let roster = observation.roster.as_ref();
    let current = roster.and_then(|roster| roster.restores.current.as_ref());
    let mut found = context.restores.of(&key);
    let keeps = observation
        .members
        .values()
        .any(|seen| seen.kept().is_some());
    if depth == Depth::Full && (current.is_some() || keeps || !found.is_empty()) {
        found = live(context, &key).await?;
    }
    found.retain(|restore| restore.metadata.deletion_timestamp.is_none());
    found.sort_by_key(|restore| restore.creation_timestamp());

    let (mut facts, mut restores) = (settings(cluster), Restores::default());
    facts.needs_login = access::needs_login(context, cluster);
    facts.nodes = nodes(context, observation);
    // Kubernetes marks a silent node's Pods before it taints the node.
    for node in objects.pods.values().filter_map(|pod| given_up_node(pod)) {
        (facts.nodes.entry(node.into())).or_insert(NodeState::Silent);
    }
    for restore in found {
        let mut request = request(&restore);
        if request.is_open() {
            request.source = match source(context, cluster, &restore).await? {
                Ok((location, source)) => {
                    restores.sources.insert(request.uid.clone(), location);
                    source
                }
                Err(source) => source,
            };
        }
        restores.objects.insert(request.uid.clone(), restore);
        facts.requests.push(request);
    }
    if let Some(current) = current {
        facts.build = objects.pods.get(&current.seat.name).map(|pod| build(pod));
        facts.reads = reads(context, &key, current).await?;
        let snapshot = Key::new(&key.namespace, &snapshot_name(current));
        facts.last_snapshot = context.snapshots.get(&snapshot).map(|s| last_snapshot(&s));
    }
    observation.restores = facts;
    Ok(restores)
}

pub async fn live(context: &Context, cluster: &Key) -> kube::Result<Vec<Arc<EtcdRestore>>> {
    let api = context.api::<EtcdRestore>(&cluster.namespace);
    let mut all = untyped::list(api, &ListParams::default()).await?;
    all.retain(|restore| restore.spec.cluster_ref.name == cluster.name);
    Ok(all)
}

fn settings(cluster: &EtcdCluster) -> Facts {
    let members = &cluster.spec.members;
    let apart = members.affinity.pod_anti_affinity.iter();
    let mut required = apart.flat_map(|a| &a.required_during_scheduling_ignored_during_execution);
    let mut spread = members.topology_spread_constraints.iter();
    Facts {
        one_per_node: required.any(|terms| !terms.is_empty())
            || spread.any(|rule| rule.when_unsatisfiable == "DoNotSchedule"),
        backups: match &cluster.spec.backup {
            None => Backups::None,
            Some(backup) if backup.continuous.is_none() => Backups::Snapshots,
            Some(_) => Backups::Continuous {
                healthy: cluster.is("BackupHealthy"),
            },
        },
        on_quorum_loss: cluster.spec.healing.on_quorum_loss,
        quorum_loss_after: cluster.spec.healing.quorum_loss_after.duration(),
        ..Facts::default()
    }
}

pub fn request(restore: &EtcdRestore) -> Request {
    let account = restore.status.as_ref().and_then(|status| {
        let ready = status.conditions.first();
        let (reason, message) = ready.map_or(("", ""), |c| (&*c.reason, &*c.message));
        Some(Account::new(status.phase?, reason, message))
    });
    Request {
        uid: restore.uid().unwrap_or_default(),
        name: restore.name_any(),
        created: moment(restore.creation_timestamp()),
        recover: restore.spec.recover.is_some(),
        cluster_id: restore
            .spec
            .cluster_id
            .as_deref()
            .and_then(parse_cluster_id),
        force: restore.spec.force,
        source: Source::None,
        account: account.filter(|account| {
            // A condition must be written again for a new generation.
            let conditions = restore.status.iter().flat_map(|status| &status.conditions);
            let mut judged = conditions.map(|condition| condition.observed_generation);
            account.phase != RestorePhase::Pending
                || judged.all(|at| at == restore.metadata.generation)
        }),
    }
}

/// Where the backup is, or why that cannot be said.
async fn source(
    context: &Context,
    cluster: &EtcdCluster,
    restore: &EtcdRestore,
) -> kube::Result<Result<(Location, Source), Source>> {
    let own = cluster.spec.backup.as_ref().map(|b| &b.destination);
    let location = match (&restore.spec.source, &restore.spec.snapshot_ref) {
        (Some(source), _) if source.key().trim().is_empty() => Err(Source::Unusable(
            "source has no key or subPath: name a snapshot, or a backup folder ending in /".into(),
        )),
        (Some(source), _) => Ok(source.clone()),
        (None, Some(reference)) => {
            // Listed by name, which keeps a user's text out of the URL's path.
            let api = context.api::<EtcdSnapshot>(&Key::of(cluster).namespace);
            let name = reference.name.replace([',', '=', '!', '\\'], "_");
            let named = ListParams::default().fields(&format!("metadata.name={name}"));
            match api.list(&named).await?.items.first() {
                Some(snapshot) => of_snapshot(context, snapshot),
                None => Err(Source::Unusable(format!(
                    "there is no EtcdSnapshot {:?}; name its object in source instead",
                    reference.name
                ))),
            }
        }
        (None, None) => own.map(Location::as_folder).ok_or(Source::None),
    };
    Ok(location.map(|location| {
        let folder = location.key().rsplit_once('/').map_or("", |split| split.0);
        let folder = location.with_key(folder).folder_id();
        match own.is_none_or(|own| own.folder_id() == folder) {
            true => (location, Source::Own),
            false => (location, Source::Foreign),
        }
    }))
}

fn of_snapshot(context: &Context, snapshot: &EtcdSnapshot) -> Result<Location, Source> {
    let (key, status) = (
        Key::of(snapshot),
        snapshot.status.clone().unwrap_or_default(),
    );
    let name = &key.name;
    let artifact = match (status.phase, status.artifact) {
        (Some(SnapshotPhase::Complete), Some(artifact)) => artifact,
        (Some(SnapshotPhase::Complete | SnapshotPhase::Failed), _) => {
            let why = format!("the EtcdSnapshot {name} has stored nothing; name another");
            return Err(Source::Unusable(why));
        }
        _ => {
            let why = format!("waiting for the EtcdSnapshot {name} to complete");
            return Err(Source::Awaited(why));
        }
    };
    let of_cluster = || {
        let cluster = Key::new(&key.namespace, &snapshot.spec.cluster_ref.name);
        let cluster = context.clusters.get(&cluster)?;
        Some(cluster.spec.backup.as_ref()?.destination.clone())
    };
    let folder = snapshot.spec.destination.clone().or_else(of_cluster);
    let folder = folder.ok_or_else(|| {
        Source::Unusable(format!(
            "the folder of the EtcdSnapshot {name} is in no spec any more; name {} in source",
            artifact.uri
        ))
    })?;
    let object = artifact.uri.rsplit('/').next().unwrap_or_default();
    Ok(folder.with_key(&format!("{}{object}", folder.as_folder().key())))
}

fn nodes(context: &Context, observation: &Observation) -> BTreeMap<String, NodeState> {
    // Without the right to read nodes, none is known to be silent, and none to be deleted.
    if context.nodes.is_empty() {
        return BTreeMap::new();
    }
    let pods = observation
        .members
        .values()
        .filter_map(|seen| seen.pod.as_ref());
    let seats = observation.roster.iter().flat_map(|roster| &roster.seats);
    let names = pods
        .map(|pod| &pod.node)
        .chain(seats.filter_map(|seat| seat.node.as_ref()));
    let state = |name: &String| {
        let Some(node) = context.nodes.get(&Key::new("", name)) else {
            return Some(NodeState::Fenced);
        };
        let tainted = |key: &str| {
            let mut taints = node
                .spec
                .iter()
                .flat_map(|spec| spec.taints.iter().flatten());
            taints.any(|taint| taint.key.strip_prefix("node.kubernetes.io/") == Some(key))
        };
        // The taint means "off" only on a node that has stopped reporting.
        (tainted("unreachable") || tainted("not-ready")).then(|| match tainted("out-of-service") {
            true => NodeState::Fenced,
            false => NodeState::Silent,
        })
    };
    names
        .filter(|name| !name.is_empty())
        .filter_map(|name| Some((name.clone(), state(name)?)))
        .collect()
}

/// The Pod's node, if the control plane has overruled its kubelet's last word that it is ready.
fn given_up_node(pod: &Pod) -> Option<&str> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let find = |kind: &str| conditions.iter().find(|c| c.type_ == kind);
    let (ready, containers) = (find("Ready")?, find("ContainersReady")?);
    let gated = ready.reason.as_deref() == Some("ReadinessGatesNotReady");
    let overruled = ready.status == "False" && containers.status == "True" && !gated;
    (pod.spec.as_ref()?.node_name.as_deref()).filter(|_| overruled)
}

fn build(pod: &Pod) -> Build {
    let waiting = Build::Waiting(moment(pod.creation_timestamp()));
    let statuses = pod.status.iter().flat_map(|s| &s.init_container_statuses);
    let Some(init) = statuses.flatten().find(|init| init.name == "restore") else {
        return waiting;
    };
    let state = init.state.clone().unwrap_or_default();
    if state.running.is_some() {
        return Build::Running;
    }
    let last = || init.last_state.clone()?.terminated;
    let Some(end) = state.terminated.or_else(last) else {
        return waiting;
    };
    let at = moment(end.finished_at);
    match Report::from_message(end.message.as_deref().unwrap_or_default()) {
        Ok(Report::Restore(report)) if end.exit_code == 0 => Build::Done(at, report),
        _ if init.restart_count == 0 => Build::Waiting(at),
        Err(cause) if !cause.is_empty() => {
            Build::Failed(cause.replace("RESTORE_TIMELINE (--timeline)", "spec.timeline"))
        }
        _ => Build::Failed(format!(
            "the agent ended with exit code {} ({})",
            end.exit_code,
            end.reason.as_deref().unwrap_or("no reason given")
        )),
    }
}

async fn reads(
    context: &Context,
    cluster: &Key,
    current: &Restoration,
) -> Result<BTreeMap<String, Read>> {
    let mut reads = BTreeMap::new();
    for member in current.stopped.iter().filter(|_| current.recover) {
        let name = Key::new(&cluster.namespace, &reader_name(current, member));
        let job = match current.survivors.contains(member) {
            true => {
                context
                    .api::<Job>(&name.namespace)
                    .get_opt(&name.name)
                    .await?
            }
            false => context.jobs.get(&name).map(|job| (*job).clone()),
        };
        let Some(job) = job.filter(|job| job.metadata.deletion_timestamp.is_none()) else {
            continue;
        };
        let read = match job::observe(context, &job).await? {
            Progress::Starting => Read::Waiting("its reader has not started".into()),
            Progress::Blocked(cause) => Read::Waiting(cause),
            Progress::Running => Read::Running,
            Progress::Retrying(cause) => Read::Failed(cause),
            Progress::Failed { cause, verdict } => Read::Failed(cause.unwrap_or(verdict)),
            Progress::Succeeded(Some(Report::Trial(trial))) => Read::Revision(trial.revision),
            Progress::Succeeded(_) => Read::Failed("its reader left no report".into()),
        };
        reads.insert(member.clone(), read);
    }
    Ok(reads)
}

fn last_snapshot(snapshot: &EtcdSnapshot) -> LastSnapshot {
    let status = snapshot.status.clone().unwrap_or_default();
    match status.phase {
        Some(SnapshotPhase::Complete) => LastSnapshot::Complete,
        Some(SnapshotPhase::Failed) => {
            LastSnapshot::Failed(status.conditions.into_iter().map(|c| c.message).collect())
        }
        _ => LastSnapshot::Running(moment(snapshot.creation_timestamp())),
    }
}

/// The first member's name is never used twice, and neither are these.
pub fn reader_name(restore: &Restoration, member: &str) -> String {
    job::name(member, &format!("read-for-{}", ordinal(restore)))
}

pub fn snapshot_name(restore: &Restoration) -> String {
    let uid = restore.uid.get(..8).unwrap_or(&restore.uid);
    job::name(&restore.name, &format!("before-{uid}"))
}

fn ordinal(restore: &Restoration) -> &str {
    restore.seat.name.rsplit('-').next().unwrap_or_default()
}

fn moment(time: Option<Time>) -> Timestamp {
    time.map(|time| time.0).unwrap_or_default()
}
