//! A snapshot on its way back: fetched, decrypted, unpacked and checked in one pass.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::buffer::Pool;
use super::digest::SnapshotHasher;
use super::retry::Failure;
use super::stored::{Origin, Stored, Transfer};
use super::web::Web;
use super::{
    Catalog, Damaged, Digest, Folder, Identities, MIB, Manifest, catalog, manifest, unpack,
};
use crate::agent_api::Location;
use crate::datadir;

/// bbolt grows a member's `db` file 16 MiB ahead of its pages.
const PREALLOCATION: u64 = 17 << 20;

/// An opened snapshot: it exists, the identity fits, and it starts like an etcd database.
/// Dropping it stops the transfer.
pub struct Download {
    pub uri: String,
    /// Absent for a snapshot that another tool made.
    pub manifest: Option<Manifest>,
    /// About how many bytes the sink will get, where that is known.
    pub size: Option<u64>,
    /// Nothing but the database's own header says what it unpacks to.
    pub is_packed_by_another: bool,
    chunks: mpsc::Receiver<Bytes>,
    checker: JoinHandle<Result<Verified>>,
    transfer: DropGuard,
}

/// What a finished download was found to be.
#[derive(Clone, Debug)]
pub struct Verified {
    /// All that the sink got.
    pub snapshot: Digest,
    /// False for a bare `db` file, which nothing here can prove whole.
    pub has_trailer: bool,
}

impl Download {
    pub async fn open_backup(
        catalog: &Catalog,
        manifest: &Manifest,
        identities: &Identities,
    ) -> Result<Self> {
        let entry = catalog
            .entry(manifest)
            .map_err(|damage| explain(damage.into(), &catalog.folder.uri(&manifest.object)))?;
        let origin = Origin::Object(catalog.folder.clone(), entry.clone());
        Self::start(origin, Some(manifest.clone()), None, identities).await
    }

    pub(super) async fn open_url(location: &Location, identities: &Identities) -> Result<Self> {
        let origin = Origin::Url(Web::open(location).await?);
        Self::start(origin, None, location.sha256.clone(), identities).await
    }

    pub(super) async fn open_object(
        folder: &Folder,
        object: &str,
        sha256: Option<String>,
        identities: &Identities,
    ) -> Result<Self> {
        // A reply to HEAD has no body to name a cause in, so the manifest's GET goes first.
        let manifest = match manifest::backup_name(object) {
            Some(name) => Manifest::load(folder, name).await,
            None => Ok(None),
        };
        let (manifest, unusable) = match manifest {
            Ok(manifest) => (manifest.filter(|manifest| manifest.object == object), None),
            // A policy may allow the one object alone. etcd's trailer still verifies it.
            Err(error)
                if Failure::behind(&error)
                    .is_some_and(|it| it.status != Some(403) && !it.is_archived()) =>
            {
                return Err(error);
            }
            Err(error) => (None, Some(error)),
        };
        let entry = match (folder.stat(object).await, unusable) {
            (Err(_), Some(error)) | (Err(error), None) => return Err(error),
            (Ok(entry), Some(error)) => {
                tracing::warn!("going on without a manifest: {error:#}");
                entry
            }
            (Ok(entry), None) => entry,
        };
        let Some(entry) = entry else {
            return Err(not_found(folder, object).await);
        };
        if let Some(manifest) = &manifest {
            catalog::check_size(&entry, manifest)
                .map_err(|damage| explain(damage.into(), &folder.uri(object)))?;
            check_sha256(&manifest.stored, sha256.as_deref())
                .map_err(|error| explain(error, &folder.uri(object)))?;
        }
        let sha256 = sha256.filter(|_| manifest.is_none());
        Self::start(
            Origin::Object(folder.clone(), entry),
            manifest,
            sha256,
            identities,
        )
        .await
    }

    async fn start(
        origin: Origin,
        manifest: Option<Manifest>,
        sha256: Option<String>,
        identities: &Identities,
    ) -> Result<Self> {
        let (uri, stored_size, stop) = (origin.uri(), origin.size(), CancellationToken::new());
        let stored = Stored::new(origin, stop.clone(), sha256.is_some());
        let (transfer, identities) = (stop.drop_guard(), identities.clone());
        let ((sink, chunks), (opened, is_open)) = (mpsc::channel(1), oneshot::channel());
        let check = Check {
            expected: manifest.as_ref().map(|it| it.snapshot.clone()),
            hasher: SnapshotHasher::new(),
            opened: Some(opened),
            sink,
        };
        let checker = spawn_blocking(move || check.run(stored, &identities, sha256.as_deref()));
        let Ok(unpacked) = is_open.await else {
            let error = checker
                .await?
                .err()
                .context("it was read without a start")?;
            return Err(explain(error, &uri));
        };
        let written = manifest.as_ref().map(|it| it.snapshot.size);
        Ok(Self {
            uri,
            size: written.or(unpacked).or(stored_size),
            is_packed_by_another: unpacked.is_some(),
            manifest,
            chunks,
            checker,
            transfer,
        })
    }

    /// Writes the snapshot file, trailer included, to `sink` on a thread of its own. What was
    /// written can be trusted only if this succeeds.
    pub async fn write_to<W: Write + Send + 'static>(self, mut sink: W) -> Result<(W, Verified)> {
        let (uri, mut chunks) = (self.uri, self.chunks);
        let writer = spawn_blocking(move || {
            while let Some(chunk) = chunks.blocking_recv() {
                sink.write_all(&chunk)?;
            }
            sink.flush().map(|()| sink)
        });
        let sink = writer.await?.with_context(|| format!("write out {uri}"))?;
        let checked = self.checker.await?.map_err(|error| explain(error, &uri));
        drop(self.transfer);
        Ok((sink, checked?))
    }
}

/// Hashes the snapshot on its way to the writer.
struct Check {
    expected: Option<Digest>,
    hasher: SnapshotHasher,
    /// Gets the database's size, where only its header gives that.
    opened: Option<oneshot::Sender<Option<u64>>>,
    sink: mpsc::Sender<Bytes>,
}

impl Check {
    /// A manifest's stored bytes are not hashed: if what they decode to has the right hash, they
    /// were right.
    fn run(
        mut self,
        mut stored: Stored,
        keys: &Identities,
        sha256: Option<&str>,
    ) -> Result<Verified> {
        if unpack::is_database(stored.head(unpack::HEAD)?) {
            self.pass(stored.next(MIB)?, None, || stored.next(MIB))?;
        } else {
            unpack::unpack(&mut stored, keys, &mut |content| {
                self.pass_unpacked(content)
            })?;
        }
        if let Some(stored) = stored.finish()? {
            check_sha256(&stored, sha256)?;
        }
        let (snapshot, has_trailer) = self.hasher.finish()?;
        ensure!(
            self.expected.is_none_or(|expected| expected == snapshot),
            Damaged("its hash is not the one in its manifest".into())
        );
        Ok(Verified {
            snapshot,
            has_trailer,
        })
    }

    fn pass_unpacked(&mut self, content: &mut dyn Read) -> Result<()> {
        let pool = Pool::new(MIB);
        let mut next = || {
            let mut buffer = pool.take();
            content
                .take(buffer.room() as u64)
                .read_to_end(&mut buffer)?;
            Ok(buffer.freeze())
        };
        let first = next()?;
        let size = self
            .expected
            .is_none()
            .then(|| datadir::size_by_header(&first));
        let size = size.transpose().map_err(|it| Damaged(it.to_string()))?;
        self.pass(first, size, next)
    }

    fn pass(
        &mut self,
        mut chunk: Bytes,
        size_by_header: Option<u64>,
        mut next: impl FnMut() -> io::Result<Bytes>,
    ) -> Result<()> {
        if let Some(opened) = self.opened.take() {
            let _ = opened.send(size_by_header);
        }
        let (mut room, says) = match (&self.expected, size_by_header) {
            (Some(expected), _) => (expected.size, "its manifest"),
            (None, Some(size)) => (size + PREALLOCATION, "the database's own header"),
            (None, None) => (u64::MAX, ""),
        };
        while !chunk.is_empty() {
            room = (room.checked_sub(chunk.len() as u64))
                .ok_or_else(|| Damaged(format!("it unpacks to more than {says} says")))?;
            (self.sink.blocking_send(chunk.clone())).context("the writer stopped")?;
            self.hasher.update(&chunk);
            drop(chunk);
            chunk = next()?;
        }
        Ok(())
    }
}

fn check_sha256(stored: &Digest, wanted: Option<&str>) -> Result<()> {
    match wanted {
        Some(wanted) if wanted != stored.sha256 => bail!(
            "its SHA-256 is {}, and not {wanted}: it is another file, or altered",
            stored.sha256
        ),
        _ => Ok(()),
    }
}

/// Tells a failed transfer, which comes through the decoders as an I/O error, from their complaints.
fn explain(error: anyhow::Error, uri: &str) -> anyhow::Error {
    let error = match error
        .downcast::<io::Error>()
        .map(io::Error::downcast::<Transfer>)
    {
        Ok(Ok(Transfer(error))) => return error,
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Damaged("it is truncated".into()).into()
        }
        Ok(Err(error)) => Damaged(format!("it is truncated or altered: {error}")).into(),
        Err(error) => error,
    };
    let context = if error.is::<Damaged>() {
        format!("{uri} is damaged")
    } else {
        format!("cannot open {uri}")
    };
    error.context(context)
}

async fn not_found(folder: &Folder, object: &str) -> anyhow::Error {
    let uri = folder.uri(object);
    if folder
        .child(object)
        .list()
        .await
        .is_ok_and(|entries| !entries.is_empty())
    {
        return anyhow!("{uri} is a folder; end it with `/` to restore its newest backup");
    }
    let entries = folder.list().await.unwrap_or_default();
    match entries
        .iter()
        .find(|entry| entry.name.starts_with(object) && !entry.name.ends_with(".json"))
    {
        Some(entry) => anyhow!("{uri} does not exist, but {} does", folder.uri(&entry.name)),
        None => anyhow!("{uri} does not exist"),
    }
}
