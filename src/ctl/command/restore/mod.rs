//! `restore` and `recover`: show what will be lost, create an EtcdRestore, and follow it.

mod check;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use serde_json::json;

use super::status::{Facts, Health};
use crate::{
    agent_api::text,
    api::{
        self, EtcdRestore, EtcdRestoreSpec, EtcdSnapshot, PointInTime, Reference, SnapshotPhase,
    },
    ctl::{
        client::{Cluster, bare_name},
        follow::{BY_PHASE, Waiting},
        objects::{Meta, Object, Task, kind, parse},
        options::{Options, Which},
        term::{self, units},
    },
};

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    which: Which,
    /// The state at this time, such as 2026-12-25T10:00:00Z or "15m ago" [default: the newest]
    #[arg(long, value_parser = moment, group = "state")]
    time: Option<Timestamp>,
    /// The state at this revision
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..), group = "state")]
    revision: Option<i64>,
    /// An EtcdSnapshot, or a name that `backups` lists
    #[arg(
        long,
        value_name = "NAME",
        group = "state",
        conflicts_with = "timeline"
    )]
    snapshot: Option<String>,
    /// Use the backups made under this earlier cluster ID, as when undoing a restore
    #[arg(long, value_name = "ID")]
    timeline: Option<String>,
    #[command(flatten)]
    flags: RestoreFlags,
}

#[derive(Args)]
pub struct Recover {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    flags: RestoreFlags,
}

#[derive(Args)]
struct RestoreFlags {
    /// Go on even if the old members may still run, the newest data cannot be read, or no snapshot can be taken first
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    waiting: Waiting,
}

const CONSEQUENCES: &str = "Clients are cut off meanwhile, and their watches start over. The old volumes stay until the EtcdRestore is deleted.";
const FORCED: &str = "With --force, old members that still run may take writes that are then lost, newer data that cannot be read is left out, and a rollback may get no snapshot to undo it.";

pub fn moment(typed: &str) -> Result<Timestamp> {
    let now = Timestamp::now();
    let time = match typed.trim().strip_suffix("ago") {
        Some(span) => now.checked_sub(text::duration(span.trim())?)?,
        None => text::time(typed.trim())?,
    };
    ensure!(time <= now, "that is in the future; check its zone");
    Ok(time)
}

impl Restore {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        self.flags.waiting.check_can_change(&cluster).await?;
        let (spec, state) = self.request(&cluster).await?;
        if let Some(open) = unfinished_restore(&cluster).await? {
            return self.flags.join(&cluster, open, spec).await;
        }
        let status = cluster.best().await.ok().map(|(_, status)| status);
        let now = status
            .as_ref()
            .map(|it| format!(" It is now at revision {}.", it.revision));
        let now = now.unwrap_or_default();
        if self.snapshot.is_none() {
            let present = status
                .filter(|it| it.leader.is_some())
                .map(|it| it.revision);
            check::target(&cluster, &spec, present, self.flags.force).await?;
        }
        let (namespace, name) = (&cluster.kube.namespace, &cluster.name);
        let loss =
            format!("{namespace}/{name} goes back to {state}, and every later write is lost.{now}");
        self.flags.start(&cluster, "restore", spec, &loss).await
    }

    /// The EtcdRestore's spec, and the state that it names in words.
    async fn request(&self, cluster: &Cluster) -> Result<(EtcdRestoreSpec, String)> {
        if let Some(name) = &self.snapshot {
            return from_snapshot(cluster, name.trim()).await;
        }
        ensure!(
            cluster.object()?.spec.backup.is_some(),
            "{} has no backup folder; name an EtcdSnapshot with --snapshot",
            cluster.name
        );
        let (time, revision) = (self.time, self.revision);
        let mut state = match (time, revision) {
            (Some(time), _) => dated(time),
            (_, Some(revision)) => format!("revision {revision}"),
            _ => {
                let newest = cluster.status().and_then(|it| it.backup.as_ref()?.newest());
                let newest = newest.filter(|_| self.timeline.is_none());
                let since = newest.map(|time| format!(", of {} or later", dated(time)));
                format!("its newest backup{}", since.unwrap_or_default())
            }
        };
        let spec = EtcdRestoreSpec {
            target: (time.is_some() || revision.is_some())
                .then_some(PointInTime { revision, time }),
            timeline: self.timeline.as_ref().map(|id| id.trim().into()),
            ..Default::default()
        };
        state.extend(spec.timeline.iter().map(|id| format!(" in timeline {id}")));
        Ok((spec, state))
    }
}

fn dated(time: Timestamp) -> String {
    format!(
        "{} ({})",
        units::moment(time),
        units::ago(time, Timestamp::now())
    )
}

pub async fn from_snapshot(cluster: &Cluster, name: &str) -> Result<(EtcdRestoreSpec, String)> {
    let mut spec = EtcdRestoreSpec::default();
    if let Ok(name) = bare_name(name)
        && let Some(snapshot) = cluster.kube.find::<EtcdSnapshot>(name).await?
    {
        ensure!(
            snapshot.phase() == Some(SnapshotPhase::Complete),
            "EtcdSnapshot {name} is not complete; `kubectl etcd backups` lists those that are"
        );
        let time = snapshot.typed.status.and_then(|it| it.artifact?.time);
        let time = time.map(|time| format!(", taken at {}", dated(time.0)));
        let of = snapshot.typed.spec.cluster_ref.name;
        spec.snapshot_ref = Some(Reference { name: name.into() });
        return Ok((
            spec,
            format!("the snapshot {name} of {of}{}", time.unwrap_or_default()),
        ));
    }
    let backup = cluster.object()?.spec.backup.as_ref();
    let backup = backup.filter(|_| name.contains(".db") && !name.contains('/'));
    let backup = backup.with_context(|| {
        format!(
            "there is no EtcdSnapshot {name}; `kubectl etcd backups {}` lists the names",
            cluster.as_arguments()
        )
    })?;
    let key = format!("{}/{name}", backup.destination.key().trim_end_matches('/'));
    spec.source = Some(backup.destination.with_key(key.trim_start_matches('/')));
    Ok((spec, format!("the backup {name}")))
}

impl Recover {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        self.flags.waiting.check_can_change(&cluster).await?;
        let spec = EtcdRestoreSpec {
            recover: Some(api::Recover {}),
            ..Default::default()
        };
        if let Some(open) = unfinished_restore(&cluster).await? {
            return self.flags.join(&cluster, open, spec).await;
        }
        let (facts, name) = (Facts::gather(&cluster).await, &cluster.name);
        ensure!(
            facts.health != Health::Standby,
            "{name} is a standby; `kubectl etcd promote` makes it serve"
        );
        ensure!(
            !matches!(facts.health, Health::Healthy | Health::Degraded),
            "{name} has a quorum, so there is nothing to recover; `replace` renews a member, and `restore` rolls back"
        );
        let members = |answers: bool| {
            let members = facts
                .members
                .iter()
                .filter(|m| m.db_size.is_some() == answers);
            let names = Vec::from_iter(members.map(|member| member.name.as_str()));
            if names.is_empty() {
                "none".into()
            } else {
                names.join(", ")
            }
        };
        let revision = facts
            .revision
            .map(|revision| format!(" (revision {revision})"));
        let backup = check::newest_backup(&cluster, facts.backup.as_ref()).await?;
        let loss = format!(
            "{}/{name} is rebuilt from the newest data among its members' volumes and its backups. Answering: {}{}. Unreachable: {}. Newest backup: {}. Writes that only a lost volume holds are lost.",
            facts.namespace,
            members(true),
            revision.unwrap_or_default(),
            members(false),
            backup,
        );
        self.flags.start(&cluster, "recover", spec, &loss).await
    }
}

async fn unfinished_restore(cluster: &Cluster) -> Result<Option<Object<Task>>> {
    for restore in cluster.owned(&kind::<EtcdRestore>()).await? {
        let restore = Object::<Task>::parse(restore)?;
        if !restore.is_finished() {
            return Ok(Some(restore));
        }
    }
    Ok(None)
}

impl RestoreFlags {
    async fn start(
        &self,
        cluster: &Cluster,
        verb: &str,
        mut spec: EtcdRestoreSpec,
        loss: &str,
    ) -> Result<()> {
        let forced = if self.force { FORCED } else { "" };
        let loss = format!("{loss}\n{CONSEQUENCES} {forced}");
        term::confirm(&cluster.options, loss.trim_end()).await?;
        spec.cluster_ref.name.clone_from(&cluster.name);
        // As it was before the question, so that the answer cannot apply to other data.
        spec.cluster_id = cluster.status().and_then(|it| it.cluster_id.clone());
        spec.force = self.force;
        let (task, prefix) = (
            EtcdRestore::new("", spec),
            format!("{}-{verb}", cluster.name),
        );
        let task = cluster.kube.submit(task, &prefix).await?;
        self.follow(cluster, &task).await
    }

    /// The same command again follows the restore under way, and `--force` lets it go on.
    async fn join(
        &self,
        cluster: &Cluster,
        open: Object<Task>,
        wanted: EtcdRestoreSpec,
    ) -> Result<()> {
        let (spec, mut task) = (parse::<EtcdRestore>(&open.raw)?.spec, open.raw.clone());
        let forced = spec.force;
        let state = |it: EtcdRestoreSpec| {
            (
                it.recover,
                it.target,
                it.timeline,
                it.snapshot_ref,
                it.source,
            )
        };
        let wanted = state(wanted);
        if state(spec) != wanted && (wanted != Default::default() || !self.force) {
            bail!(
                "EtcdRestore {} is under way ({}); wait for it, or delete it first",
                task.name(),
                open.message()
            );
        }
        if self.force && !forced {
            let loss = format!("EtcdRestore {} is under way. {FORCED}", task.name());
            term::confirm(&cluster.options, &loss).await?;
            let patch = json!({"metadata": {"uid": task.uid()}, "spec": {"force": true}});
            task = cluster
                .kube
                .patch(&kind::<EtcdRestore>(), task.name(), patch)
                .await?;
        }
        self.follow(cluster, &task).await
    }

    async fn follow(&self, cluster: &Cluster, task: &DynamicObject) -> Result<()> {
        let Some(task) = self
            .waiting
            .task::<EtcdRestore>(cluster, task, BY_PHASE)
            .await?
        else {
            return Ok(());
        };
        let (status, task) = (task.typed.status.unwrap_or_default(), task.raw);
        status
            .warnings
            .iter()
            .for_each(|warning| term::warn(warning));
        term::info("The data is being served; waiting for the other members to join");
        self.waiting.settled::<Pod>(cluster, &[]).await?;

        let text = format!(
            "Restored {} to revision {} of {}; it goes on from revision {}.\nTo free the old volumes: kubectl delete etcdrestore {} -n {}",
            cluster.name,
            json!(status.restored_revision),
            status.source.unwrap_or_default(),
            json!(status.revision),
            task.name(),
            task.namespace(),
        );
        term::show(&cluster.options, &task, text)
    }
}
