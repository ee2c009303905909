//! `snapshot`: into the backup folder by the operator, or straight into a local file.

use std::{
    fs::File,
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::StreamExt;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{
    api::{Artifact, EtcdSnapshot, EtcdSnapshotSpec, Reference},
    ctl::{
        client::{Cluster, Link},
        follow::{BY_PHASE, Waiting},
        objects::Meta,
        options::Options,
        term::{self, Progress, units},
    },
    etcd::Status,
    store::{Digest, SnapshotHasher},
};

#[derive(Args)]
pub struct Snapshot {
    /// The EtcdCluster. Alone, it is the file instead if it has a dot or a slash, or with -p
    #[arg(value_name = "CLUSTER")]
    cluster_or_file: Option<PathBuf>,
    /// A local file to write, or - for stdout [default: the cluster's backup folder]
    file: Option<PathBuf>,
    /// The name of the EtcdSnapshot and its backup [default: the cluster's and a random suffix]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

impl Snapshot {
    pub async fn run(self, options: &Options) -> Result<()> {
        let is_file = |word: &Path| {
            let word = word.to_string_lossy();
            options.pod.is_some() || word == "-" || word.contains(['.', '/'])
        };
        let (name, file) = match (&self.cluster_or_file, &self.file) {
            (Some(word), None) if is_file(word) => (None, Some(word)),
            (name, file) => (name.as_ref(), file.as_ref()),
        };
        ensure!(
            file.is_none() || self.name.is_none(),
            "--name is for the backup folder; give it or a file, not both"
        );
        let name = name.map(|name| name.to_string_lossy());
        let cluster = Cluster::open(options, name.as_deref()).await?;
        match file {
            Some(path) => to_file(&cluster, path).await,
            None => self.to_folder(&cluster).await,
        }
    }

    async fn to_folder(&self, cluster: &Cluster) -> Result<()> {
        let name = &cluster.name;
        ensure!(
            cluster.object()?.spec.backup.is_some(),
            "{name} has no backup folder; set spec.backup, or give a file: `kubectl etcd snapshot {} {name}.db`",
            cluster.as_arguments()
        );
        self.waiting.check_manager(cluster).await?;
        let spec = EtcdSnapshotSpec {
            cluster_ref: Reference { name: name.clone() },
            ..Default::default()
        };
        let task = EtcdSnapshot::new(self.name.as_deref().unwrap_or_default(), spec);
        let task = cluster.kube.submit(task, name).await?;
        let Some(task) = self
            .waiting
            .task::<EtcdSnapshot>(cluster, &task, BY_PHASE)
            .await?
        else {
            return Ok(());
        };
        let text = match task.typed.status.and_then(|status| status.artifact) {
            Some(Artifact {
                uri, size_bytes, ..
            }) => {
                let size = units::size(size_bytes.map_or(0, i64::unsigned_abs));
                format!("Saved {uri} ({size})")
            }
            None => format!("EtcdSnapshot {} is complete", task.raw.name()),
        };
        term::show(&cluster.options, &task.raw, text)
    }
}

async fn to_file(cluster: &Cluster, path: &Path) -> Result<()> {
    let shown = path.display();
    let unwritable = || format!("cannot write {shown}");
    let (mut file, draft) = create(path).with_context(unwritable)?;
    let (link, status) = source(cluster).await?;
    let digest = stream(&link, &mut file)
        .await
        .with_context(|| format!("{shown} was not saved"))?;
    if let Some((draft, target)) = draft {
        file.sync_all().with_context(unwritable)?;
        draft
            .persist(target)
            .map_err(|e| e.error)
            .with_context(unwritable)?;
    }
    let (size, member, revision) = (units::size(digest.size), &link.pod, status.revision);
    let text =
        format!("Saved {shown} ({size}) from {member}, with every write up to revision {revision}");
    if path == "-" || path == "/dev/stdout" {
        term::info(text);
        return Ok(());
    }
    let data = json!({
        "file": shown.to_string(),
        "member": member,
        "revision": revision,
        "sizeBytes": digest.size,
        "sha256": digest.sha256,
    });
    term::show(&cluster.options, &data, text)
}

/// Writes to a temporary file in the same folder, so that a failure leaves what was there.
fn create(path: &Path) -> Result<(File, Option<(NamedTempFile, PathBuf)>)> {
    if path == "-" || path == "/dev/stdout" {
        let stdout = std::io::stdout();
        ensure!(!stdout.is_terminal(), "stdout is a terminal; redirect it");
        let descriptor = std::os::fd::AsFd::as_fd(&stdout).try_clone_to_owned()?;
        return Ok((descriptor.into(), None));
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    ensure!(
        !target.is_dir() && !path.to_string_lossy().ends_with('/'),
        "it is a folder; name a file in it"
    );
    if target.exists() && !target.is_file() {
        return Ok((File::options().write(true).open(target)?, None));
    }
    let folder = target.parent().filter(|folder| folder.is_dir());
    let draft = NamedTempFile::new_in(folder.context("its folder does not exist; create it")?)?;
    Ok((draft.reopen()?, Some((draft, target))))
}

/// A caught-up follower if there is one, to spare the leader; without quorum, the newest data.
async fn source(cluster: &Cluster) -> Result<(Link, Status)> {
    let mut answers = cluster.answering().await?;
    let sound = |status: &Status| {
        let mut alarms = super::status::alarms(status).into_iter();
        !alarms.any(|a| a.alarm == "CORRUPT" && a.member_id == status.member_id.to_string())
    };
    let fit = |s: &Status| s.leader.is_some() && !s.is_learner && sound(s);
    let mut candidates = Vec::from_iter(answers.iter().filter(|(_, status)| fit(status)));
    candidates.sort_by_key(|(_, status)| status.is_leader());
    for (link, status) in candidates {
        let quick = link.etcd.with_timeout(cluster.options.short_timeout());
        if let Ok(revision) = quick.linearizable_revision().await {
            return Ok((
                link.clone(),
                Status {
                    revision,
                    ..status.clone()
                },
            ));
        }
    }
    let best = answers.iter().position(|(_, status)| sound(status));
    let (link, status) = answers.swap_remove(best.unwrap_or(0));
    term::warn(&format!(
        "{} cannot prove that it is caught up with a quorum, so the snapshot may lack the latest writes",
        link.pod
    ));
    Ok((link, status))
}

pub(super) async fn stream(link: &Link, file: &mut File) -> Result<Digest> {
    let etcd = link.etcd.for_streaming();
    let mut chunks = link.call(etcd.snapshot()).await?;
    let progress = Progress::bytes(chunks.size());
    let mut hasher = SnapshotHasher::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| link.explain(error))?;
        hasher.update(&chunk);
        file.write_all(&chunk)?;
        progress.bar.inc(chunk.len() as u64);
    }
    let (digest, has_trailer) = hasher.finish()?;
    ensure!(
        has_trailer,
        "the stream ended before etcd's hash; try again"
    );
    Ok(digest)
}
