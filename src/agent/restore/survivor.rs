//! The members that are left of a cluster without quorum. Either kind may lack writes
//! that only the lost members had applied.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use futures::future::join_all;
use tokio::task::spawn_blocking;

use super::{source::Staged, transfer};
use crate::agent::access::{cluster, first_call};
use crate::agent_api::{EtcdAccess, RestoreReport, RestoreSource, SurvivorLink, SurvivorReport};
use crate::datadir::{self, Database, IfRunning, LockedDatabase, Staging, Trailer};
use crate::etcd::{CALL_TIMEOUT, Connection, Error};
use crate::store::SnapshotHasher;

/// A member that restarted without quorum accepts connections and never answers.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
pub(super) const BUFFER: usize = 1 << 20;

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
        let member = cluster(&alone)?;
        // A member that connects and does not answer stays so without a quorum.
        let is_unreachable = |error: &Error| matches!(error, Error::Unreachable(_));
        let (connection, status) = first_call(|| member.any(ask), is_unreachable).await?;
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
    pub database: LockedDatabase,
    pub revision: i64,
}

impl StoppedMember {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let open = || {
            // A mistyped or unmounted directory says nothing of the member's data.
            if let Err(error) = std::fs::read_dir(data_dir) {
                bail!("cannot open {}: {error}", data_dir.display());
            }
            let database = LockedDatabase::open(data_dir, IfRunning::Fail)?;
            let revision = Database::open(&database.path)?.revision()?;
            Ok(Self { database, revision })
        };
        let path = data_dir.join("member/snap/db");
        open().with_context(|| format!("cannot restore from {}", path.display()))
    }

    /// Reads every page. An error means that it is still unknown what the directory holds.
    pub(super) fn check(data_dir: &Path) -> Result<SurvivorReport> {
        let checked = Self::open(data_dir).and_then(|member| {
            member.database.verify()?;
            Ok(member.revision)
        });
        match checked {
            Ok(revision) => Ok(SurvivorReport::Revision(revision)),
            Err(error) if proves_no_data(&error) => {
                Ok(SurvivorReport::NoData(error.root_cause().to_string()))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn stage(&self, staging: &Staging) -> Result<Staged> {
        let file = self.database.file.try_clone()?;
        stage_file(staging, self.database.path.display().to_string(), || {
            Ok(file)
        })
        .await
    }
}

/// Whether this failure to read a data directory shows it blank or damaged, and not merely out of reach.
pub(super) fn proves_no_data(error: &anyhow::Error) -> bool {
    use datadir::Error::{Damaged, Foreign, NoDatabase, Truncated};
    matches!(
        error.downcast_ref(),
        Some(NoDatabase | Damaged(_) | Foreign(_) | Truncated { .. })
    )
}

/// A stopped member whose database a `survivor-agent` sends.
pub struct ServedMember {
    link: SurvivorLink,
    pub revision: i64,
}

impl ServedMember {
    pub async fn find(link: &SurvivorLink) -> Result<Self> {
        let (link, address) = (link.clone(), &link.address);
        let find = move || {
            let (revision, _) = transfer::fetch(&link)?;
            anyhow::Ok(Self { link, revision })
        };
        (spawn_blocking(find).await?).with_context(|| format!("cannot restore from {address}"))
    }

    pub async fn stage(&self, staging: &Staging) -> Result<Staged> {
        let link = self.link.clone();
        let open = move || Ok(transfer::fetch(&link)?.1);
        stage_file(staging, self.link.address.clone(), open).await
    }
}

async fn stage_file<R: Read>(
    staging: &Staging,
    uri: String,
    open: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<Staged> {
    let mut receiver = staging.receive()?;
    let copy = move || {
        io::copy(
            &mut BufReader::with_capacity(BUFFER, open()?),
            &mut receiver,
        )?;
        anyhow::Ok(receiver.finish(Trailer::Waived)?)
    };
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
