//! `restore` and `recover`: show what will be lost, create an EtcdRestore, and follow it.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::status::{Facts, Health};
use crate::{
    agent_api::text,
    ctl::{
        client::{Cluster, Kind, bare_name},
        follow::{BY_PHASE, Waiting},
        json::Object,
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
    how: How,
}

#[derive(Args)]
pub struct Recover {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    how: How,
}

#[derive(Args)]
struct How {
    /// Go on without proof that the old members have stopped, a source that may be the newest, or a last snapshot
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    waiting: Waiting,
}

const CONSEQUENCES: &str = "Clients are cut off meanwhile, and their watches start over. The old volumes stay until the EtcdRestore is deleted.";
const FORCED: &str = "With --force, old members that still run may take writes that are then lost, newer data that cannot be read is left out, and a rollback may get no snapshot to undo it.";

fn moment(typed: &str) -> Result<Timestamp> {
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
        self.how.waiting.check_can_change(&cluster).await?;
        let (spec, state) = self.request(&cluster).await?;
        if let Some(open) = unfinished_restore(&cluster).await? {
            return self.how.join(&cluster, open, &spec).await;
        }
        let now = match cluster.best().await {
            Ok((_, status)) => format!(" It is now at revision {}.", status.revision),
            Err(_) => String::new(),
        };
        let (namespace, name) = (&cluster.kube.namespace, &cluster.name);
        let loss =
            format!("{namespace}/{name} goes back to {state}, and every later write is lost.{now}");
        self.how.start(&cluster, "restore", spec, &loss).await
    }

    /// The EtcdRestore's spec, and the state that it names in words.
    async fn request(&self, cluster: &Cluster) -> Result<(Value, String)> {
        if let Some(name) = &self.snapshot {
            return from_snapshot(cluster, name.trim()).await;
        }
        ensure!(
            !cluster.object.at("/spec/backup").is_null(),
            "{} has no backup folder; name an EtcdSnapshot with --snapshot",
            cluster.name
        );
        let backup = cluster.object.at("/status/backup");
        let (mut spec, state) = match (self.time, self.revision) {
            (Some(time), _) => (json!({"target": {"time": time}}), dated(time)),
            (_, Some(revision)) => {
                let state = format!("revision {revision}");
                (json!({"target": {"revision": revision}}), state)
            }
            _ => {
                let newest = backup
                    .time("/restorableTo")
                    .max(backup.time("/lastSnapshotTime"));
                let newest = newest.filter(|_| self.timeline.is_none());
                let since = newest.map(|time| format!(", of {} or later", dated(time)));
                (
                    json!({}),
                    format!("its newest backup{}", since.unwrap_or_default()),
                )
            }
        };
        let Some(timeline) = self.timeline.as_deref().map(str::trim) else {
            return Ok((spec, state));
        };
        spec["timeline"] = json!(timeline);
        Ok((spec, format!("{state} in timeline {timeline}")))
    }
}

fn dated(time: Timestamp) -> String {
    format!(
        "{} ({})",
        units::moment(time),
        units::ago(time, Timestamp::now())
    )
}

async fn from_snapshot(cluster: &Cluster, name: &str) -> Result<(Value, String)> {
    if let Ok(name) = bare_name(name)
        && let Some(snapshot) = cluster.kube.find(Kind::SNAPSHOT, name).await?
    {
        ensure!(
            snapshot.text("/status/phase") == "Complete",
            "EtcdSnapshot {name} is not complete; `kubectl etcd backups` lists those that are"
        );
        let (artifact, of) = (
            snapshot.at("/status/artifact"),
            snapshot.text("/spec/clusterRef/name"),
        );
        let time = artifact
            .time("/time")
            .map(|time| format!(", taken at {}", dated(time)));
        let state = format!("the snapshot {name} of {of}{}", time.unwrap_or_default());
        return Ok((json!({"snapshotRef": {"name": name}}), state));
    }
    let mut source = cluster.object.at("/spec/backup/destination").clone();
    let store = ["s3", "gcs", "azure", "pvc"]
        .into_iter()
        .find(|store| source.get(store).is_some());
    let store = store.filter(|_| name.contains(".db") && !name.contains('/'));
    let store = store.with_context(|| {
        format!(
            "there is no EtcdSnapshot {name}; `kubectl etcd backups {}` lists the names",
            cluster.as_arguments()
        )
    })?;
    let key = &mut source[store][if store == "pvc" { "subPath" } else { "key" }];
    let folder = key.as_str().unwrap_or_default().trim_end_matches('/');
    *key = json!(format!("{folder}/{name}").trim_start_matches('/'));
    Ok((json!({"source": source}), format!("the backup {name}")))
}

impl Recover {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        self.how.waiting.check_can_change(&cluster).await?;
        let spec = json!({"recover": {}});
        if let Some(open) = unfinished_restore(&cluster).await? {
            return self.how.join(&cluster, open, &spec).await;
        }
        let (facts, name) = (Facts::gather(&cluster).await, &cluster.name);
        ensure!(
            !matches!(facts.health, Health::Healthy | Health::Degraded),
            "{name} has a quorum, so there is nothing to recover; `replace` renews a member, and `restore` rolls back"
        );
        let members = |heard: bool| {
            let members = facts
                .members
                .iter()
                .filter(|m| m.db_size.is_some() == heard);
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
        let backup = facts
            .backup
            .time("/restorableTo")
            .max(facts.backup.time("/lastSnapshotTime"));
        let loss = format!(
            "{}/{name} is rebuilt from the newest data among its members' volumes and its backups. Answering: {}{}. Silent: {}. Newest backup: {}. Writes that only a lost volume holds are lost.",
            facts.namespace,
            members(true),
            revision.unwrap_or_default(),
            members(false),
            backup.map_or("none".into(), dated),
        );
        self.how.start(&cluster, "recover", spec, &loss).await
    }
}

async fn unfinished_restore(cluster: &Cluster) -> Result<Option<Value>> {
    let restores = cluster.owned(Kind::RESTORE).await?;
    Ok(restores.into_iter().find(|restore| !restore.is_finished()))
}

impl How {
    async fn start(
        &self,
        cluster: &Cluster,
        verb: &str,
        mut spec: Value,
        loss: &str,
    ) -> Result<()> {
        let forced = if self.force { FORCED } else { "" };
        let loss = format!("{loss}\n{CONSEQUENCES} {forced}");
        term::confirm(&cluster.options, loss.trim_end()).await?;
        spec["clusterRef"] = json!({"name": cluster.name});
        // As it was before the question, so that the answer cannot apply to other data.
        spec["clusterID"] = cluster.object.at("/status/clusterID").clone();
        spec["force"] = json!(self.force);
        let prefix = format!("{}-{verb}-", cluster.name);
        let task = cluster
            .kube
            .create(Kind::RESTORE, None, &prefix, spec)
            .await?;
        self.follow(cluster, &task).await
    }

    /// The same command again follows the restore under way, and `--force` lets it go on.
    async fn join(&self, cluster: &Cluster, mut task: Value, wanted: &Value) -> Result<()> {
        let fields = ["recover", "target", "timeline", "snapshotRef", "source"];
        let same = fields
            .iter()
            .all(|field| task["spec"][field] == wanted[field]);
        let says_what = fields.iter().any(|field| !wanted[field].is_null());
        if !same && (says_what || !self.force) {
            bail!(
                "EtcdRestore {} is under way ({}); wait for it, or delete it first",
                task.name(),
                task.condition("Ready").text("/message")
            );
        }
        if self.force && task.at("/spec/force") != true {
            let loss = format!("EtcdRestore {} is under way. {FORCED}", task.name());
            term::confirm(&cluster.options, &loss).await?;
            let patch = json!({"metadata": {"uid": task.uid()}, "spec": {"force": true}});
            task = cluster
                .kube
                .patch(Kind::RESTORE, task.name(), patch)
                .await?;
        }
        self.follow(cluster, &task).await
    }

    async fn follow(&self, cluster: &Cluster, task: &Value) -> Result<()> {
        let Some(task) = self
            .waiting
            .task(cluster, Kind::RESTORE, task, BY_PHASE)
            .await?
        else {
            return Ok(());
        };
        for warning in task.items("/status/warnings") {
            term::warn(warning.as_str().unwrap_or_default());
        }
        term::note("The data is being served; waiting for the other members to join");
        self.waiting.settled(cluster, Kind::POD, &[]).await?;
        let status = task.at("/status");
        let text = format!(
            "Restored {} to revision {} of {}; it goes on from revision {}.\nTo free the old volumes: kubectl delete etcdrestore {} -n {}",
            cluster.name,
            status["restoredRevision"],
            status.text("/source"),
            status["revision"],
            task.name(),
            task.namespace(),
        );
        term::show(&cluster.options, &task, text)
    }
}
