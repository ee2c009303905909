//! `snapshot-agent`: one pass from etcd into a backup folder.

use anyhow::{Context, Result, bail, ensure};
use etcd_client::{EventType, WatchOptions};
use futures::TryStreamExt;
use jiff::Timestamp;

use crate::agent_api::{Ancestry, ClusterId, FolderReport, Report, SnapshotJob, SnapshotReport};
use crate::etcd::{CALL_TIMEOUT, Connection, Error, Freeze, SnapshotSource};
use crate::store::{Catalog, Draft, Encoder, Folder, Manifest, Revisions, Uploaded, Writer};

pub async fn run(job: SnapshotJob) -> Result<Report> {
    let folder = Folder::open(&job.location)?;
    let manifest = take(&job, &folder).await?;
    let uri = folder.uri(&manifest.object);
    super::say(format_args!(
        "snapshot uploaded: uri={uri:?} size={} sha256={}",
        manifest.stored.size, manifest.stored.sha256
    ));
    let folder = if owns_folder(&job) {
        Some(apply_retention(&job, &folder, &manifest).await)
    } else {
        None
    };
    Ok(Report::Snapshot(SnapshotReport {
        uri,
        size: manifest.stored.size,
        sha256: manifest.stored.sha256,
        revision: manifest.revision.at_least,
        time: manifest.time,
        etcd_version: manifest.etcd_version,
        lineage: manifest.lineage,
        timeline: manifest.timeline,
        folder,
    }))
}

fn owns_folder(job: &SnapshotJob) -> bool {
    job.exclusive || job.retention.is_set() || job.take_over_from.is_some()
}

async fn take(job: &SnapshotJob, folder: &Folder) -> Result<Manifest> {
    let encoder = Encoder::new(&job.codecs)?;
    let object = format!("{}.db{}", job.name, encoder.suffix());
    let cluster = super::access::cluster(&job.etcd)?;
    // A retry of a finished snapshot must not depend on etcd.
    if let Some(done) = Draft::finished(folder, &job.name, job.uid.as_deref()).await? {
        return Ok(done);
    }
    // A mesh's sidecar keeps a failed Pod from ending, so the Job would make no second attempt.
    let is_silent = |error: &Error| matches!(error, Error::Unreachable(_) | Error::Timeout(_));
    let SnapshotSource { connection, status } =
        super::access::first_call(|| cluster.snapshot_source(), is_silent).await?;
    let timeline = ClusterId(status.cluster_id);
    let lineage = job.lineage.clone().unwrap_or_else(|| timeline.to_string());
    let writer = Writer {
        lineage: &lineage,
        timeline,
        ancestry: &job.ancestry,
        take_over_from: job.take_over_from,
    };
    let (mut replaces, sequence) = match owns_folder(job) {
        true => prepare_folder(job, folder, &writer, &connection).await?,
        false => folder.check_endpoint().await.map(|()| (Vec::new(), None))?,
    };
    replaces.retain(|id| *id != timeline && !job.ancestry.predecessors.contains(id));
    replaces.truncate(Ancestry::REMEMBERED);
    let mut draft = Draft::begin(folder, &object, job.uid.as_deref()).await?;

    let frozen = job.is_final && connection.freeze().await? != Freeze::Off;
    let started = Timestamp::now();
    let at_least = connection.linearizable_revision().await?;
    let chunks = connection.snapshot().await?;
    let time = Timestamp::now();
    let at_most = connection.status().await?.revision;
    let size = chunks.size();
    let chunks =
        chunks.map_err(|error| anyhow::Error::from(error).context("etcd's stream broke off"));
    let Uploaded { stored, snapshot } = draft.upload_snapshot(chunks, encoder, size).await?;

    let manifest = Manifest {
        format: Manifest::FORMAT,
        object,
        uid: job.uid.clone(),
        cluster: job.cluster.clone(),
        lineage,
        timeline: timeline.to_string(),
        ancestry: job.ancestry.clone(),
        replaces,
        sequence,
        etcd_version: status.version,
        revision: Revisions { at_least, at_most },
        started: Some(started),
        time,
        is_final: job.is_final,
        compression: job.codecs.compression,
        recipients: job.codecs.recipients.clone(),
        retention: owns_folder(job).then(|| job.retention.clone()),
        stored,
        snapshot,
    };
    if job.is_final
        && let Err(error) = check_no_writes_since(&connection, at_least, frozen).await
    {
        draft.discard().await;
        return Err(error.context("the snapshot cannot be final"));
    }
    draft.commit(&manifest).await?;
    Ok(manifest)
}

/// Checks that the folder is this cluster's, and makes room on a full volume. Returns the timelines
/// that are its to prune, and the snapshot's sequence number.
async fn prepare_folder(
    job: &SnapshotJob,
    folder: &Folder,
    writer: &Writer<'_>,
    connection: &Connection,
) -> Result<(Vec<ClusterId>, Option<u64>)> {
    let mut catalog = Catalog::read(folder).await?;
    let own = catalog.admit(writer).await?;
    if let Some(newest) = catalog.newest_of(writer.timeline) {
        // Its snapshots would count as the older ones, and be pruned first.
        let (before, now) = (
            newest.revision.at_least,
            connection.linearizable_revision().await?,
        );
        ensure!(
            before <= now,
            "etcd went back from revision {before}, which {} has, to {now} and kept its cluster ID; \
             restore with a new initial cluster token, or back up to another folder",
            folder.uri(&newest.object)
        );
    }
    let sequence = catalog.next_sequence();
    catalog
        .make_room(&own, &job.retention, Timestamp::now())
        .await;
    Ok((own, Some(sequence)))
}

/// Leases go on expiring in a cluster that clients cannot reach, and their keys are no loss.
async fn check_no_writes_since(connection: &Connection, revision: i64, frozen: bool) -> Result<()> {
    let now = connection.linearizable_revision().await?;
    // Under a freeze none expires, so that was a client's delete, which a lapsed freeze lets through.
    anyhow::ensure!(
        !frozen || now == revision,
        "etcd went on from revision {revision} to {now} although it was frozen; take it again"
    );
    let read_history = async {
        let options = WatchOptions::new()
            .with_all_keys()
            .with_prev_key()
            .with_start_revision(revision + 1);
        let mut client = connection
            .client()
            .await?
            .watch_client()
            .max_decoding_message_size(32 << 20);
        let mut history = client.watch("", Some(options)).await?;
        let mut seen = revision;
        while seen < now {
            let Some(reply) = history.message().await?.filter(|reply| !reply.canceled()) else {
                bail!("etcd went on from revision {revision} to {now}, and no longer shows why");
            };
            for event in reply.events() {
                seen = event.kv().map_or(seen, |kv| kv.mod_revision());
                if event.event_type() == EventType::Put
                    || event.prev_kv().is_none_or(|kv| kv.lease() == 0)
                {
                    bail!("etcd took a write at revision {seen}; stop its clients first");
                }
            }
        }
        Ok(())
    };
    if now == revision {
        return Ok(());
    }
    tokio::time::timeout(CALL_TIMEOUT, read_history)
        .await
        .context("etcd did not show its last writes in time")?
}

/// The snapshot is good whatever happens here, so trouble is a warning.
async fn apply_retention(job: &SnapshotJob, folder: &Folder, newest: &Manifest) -> FolderReport {
    let pruned = async {
        Catalog::read(folder)
            .await?
            .prune(
                &newest.lineage,
                &job.retention,
                &newest.object,
                Timestamp::now(),
            )
            .await
    };
    let mut report = pruned.await.unwrap_or_else(|error| FolderReport {
        warning: Some(format!("{error:#}")),
        ..FolderReport::default()
    });
    if let Some(warning) = &mut report.warning {
        tracing::warn!("retention: {warning}");
        // The whole report must fit in a termination message.
        warning.truncate(warning.floor_char_boundary(1000));
    }
    report
}
