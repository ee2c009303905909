//! The members that are left of a cluster without quorum. Either kind may lack writes
//! that only the lost members had applied.

use std::fs::{File, TryLockError};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use futures::future::join_all;
use tokio::task::spawn_blocking;

use super::source::Staged;
use crate::agent::access::cluster;
use crate::contract::{EtcdAccess, RestoreReport, RestoreSource};
use crate::datadir::{Database, Staging, Trailer};
use crate::etcd::{CALL_TIMEOUT, Connection};
use crate::store::SnapshotHasher;

/// A member that restarted without quorum accepts connections and never answers.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const BUFFER: usize = 1 << 20;

pub struct LiveMember {
    connection: Connection,
    pub cluster_id: u64,
    pub revision: i64,
}

impl LiveMember {
    /// Asks every endpoint, none of which needs a leader to answer.
    pub async fn find_all(access: &EtcdAccess, timeline: Option<u64>) -> Result<Vec<Result<Self>>> {
        let members = join_all(
            access
                .endpoints
                .iter()
                .map(|endpoint| Self::find(access, endpoint, timeline)),
        )
        .await;
        let ids: Vec<_> = members
            .iter()
            .flatten()
            .map(|member| member.cluster_id)
            .collect();
        ensure!(
            ids.iter().all(|id| *id == ids[0]),
            "the endpoints belong to different clusters; choose one with RESTORE_TIMELINE (--timeline)"
        );
        Ok(members)
    }

    async fn find(access: &EtcdAccess, endpoint: &str, timeline: Option<u64>) -> Result<Self> {
        let alone = EtcdAccess {
            endpoints: vec![endpoint.into()],
            ..access.clone()
        };
        let ask = |connection: Connection| async move {
            let connection = connection.for_streaming();
            connection
                .with_timeout(ANSWER_WITHIN)
                .status()
                .await
                .map(|status| (connection, status))
        };
        let (connection, status) = cluster(&alone)?.any(ask).await?;
        let (cluster_id, revision) = (status.cluster_id, status.revision);
        ensure!(
            timeline.is_none_or(|id| id == cluster_id),
            "{endpoint} belongs to another cluster, {cluster_id:x}"
        );
        let me = format!("memberID:{} ", status.member_id.0);
        let corrupt = status
            .errors
            .iter()
            .any(|alarm| alarm.contains(&me) && alarm.contains("CORRUPT"));
        ensure!(!corrupt, "{endpoint} has a CORRUPT alarm");
        Ok(Self {
            connection: connection.with_timeout(CALL_TIMEOUT),
            cluster_id,
            revision,
        })
    }

    pub async fn stage(&self, staging: &Staging) -> Result<Staged> {
        let uri = self.connection.endpoint().to_string();
        let stream = async {
            let mut chunks = self.connection.snapshot().await?;
            let (mut sink, mut hasher) = (
                BufWriter::with_capacity(BUFFER, staging.receive()?),
                SnapshotHasher::new(),
            );
            while let Some(chunk) = chunks.try_next().await? {
                hasher.update(&chunk);
                sink.write_all(&chunk)?;
            }
            let (_, has_trailer) = hasher.finish()?;
            ensure!(has_trailer, "the stream ended early");
            Ok(sink
                .into_inner()
                .map_err(|error| error.into_error())?
                .finish(Trailer::Verified)?)
        };
        let database = stream
            .await
            .with_context(|| format!("cannot restore from {uri}"))?;
        Staged::open(
            staging,
            &database,
            RestoreReport {
                source: RestoreSource::Member,
                uri,
                ..RestoreReport::default()
            },
        )
    }
}

pub struct StoppedMember {
    path: PathBuf,
    /// Holds the lock that etcd needs, so that it cannot start and change the file.
    file: File,
    pub revision: i64,
}

impl StoppedMember {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join("member/snap/db");
        let open = || {
            let file = File::open(&path)?;
            if let Err(TryLockError::WouldBlock) = file.try_lock_shared() {
                bail!("its etcd is running; stop it, or restore from its endpoint");
            }
            Ok((file, Database::open(&path)?.revision()?))
        };
        let (file, revision) =
            open().with_context(|| format!("cannot restore from {}", path.display()))?;
        Ok(Self {
            path,
            file,
            revision,
        })
    }

    pub async fn stage(&self, staging: &Staging) -> Result<Staged> {
        let (file, mut receiver) = (self.file.try_clone()?, staging.receive()?);
        let copy = move || {
            io::copy(&mut BufReader::with_capacity(BUFFER, file), &mut receiver)?;
            anyhow::Ok(receiver.finish(Trailer::Waived)?)
        };
        let uri = self.path.display().to_string();
        let database = spawn_blocking(copy)
            .await?
            .with_context(|| format!("cannot restore from {uri}"))?;
        Staged::open(
            staging,
            &database,
            RestoreReport {
                source: RestoreSource::DataDir,
                uri,
                ..RestoreReport::default()
            },
        )
    }
}
