//! A snapshot on its way back: fetched, decrypted, decompressed and checked in one pass.

use std::io::{self, BufRead, Read, Write};
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::{AbortHandle, BoxStream};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::buffer::Pool;
use super::digest::SnapshotHasher;
use super::retry::Failure;
use super::{
    Catalog, Damaged, Digest, Entry, Folder, Identities, MIB, Manifest, catalog, codec, manifest,
};

/// Follows the page header that a bbolt file starts with.
const BBOLT_MAGIC: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();

/// An opened snapshot: it exists, the identity fits, and it starts like an etcd database.
/// Dropping it stops the transfer.
pub struct Download {
    pub uri: String,
    /// Absent for a snapshot that another tool made.
    pub manifest: Option<Manifest>,
    /// How many bytes the sink will get, where that is known.
    pub size: Option<u64>,
    first: Bytes,
    rest: Content,
    transfer: StopOnDrop,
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
    pub(super) async fn open_backup(
        catalog: &Catalog,
        manifest: &Manifest,
        identities: &Identities,
    ) -> Result<Self> {
        let entry = catalog
            .entry(manifest)
            .map_err(|damage| explain(damage.into(), &catalog.folder.uri(&manifest.object)))?;
        Self::start(&catalog.folder, entry, Some(manifest.clone()), identities).await
    }

    pub(super) async fn open_object(
        folder: &Folder,
        object: &str,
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
                if error
                    .downcast_ref::<Failure>()
                    .is_some_and(|failure| failure.status != Some(403)) =>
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
        }
        Self::start(folder, &entry, manifest, identities).await
    }

    async fn start(
        folder: &Folder,
        entry: &Entry,
        manifest: Option<Manifest>,
        identities: &Identities,
    ) -> Result<Self> {
        let uri = folder.uri(&entry.name);
        let (chunks, transfer) = futures::stream::abortable(folder.read(entry));
        let transfer = StopOnDrop(transfer);
        let stored = Stored {
            chunks: chunks.boxed(),
            runtime: Handle::current(),
            current: Bytes::new(),
            left: entry.size,
        };
        let identities = identities.clone();
        let opened = spawn_blocking(move || Content::open(stored, &identities)).await?;
        let (first, rest) = opened.map_err(|error| explain(error, &uri))?;
        let size = match (&manifest, &rest) {
            (Some(manifest), _) => Some(manifest.snapshot.size),
            (None, Content::Raw(_)) => Some(entry.size),
            (None, Content::Decoded(..)) => None,
        };
        Ok(Self {
            uri,
            manifest,
            size,
            first,
            rest,
            transfer,
        })
    }

    /// Writes the snapshot file, trailer included, to `sink` on a thread of its own. What was
    /// written can be trusted only if this succeeds.
    pub async fn write_to<W: Write + Send + 'static>(self, sink: W) -> Result<(W, Verified)> {
        let Self {
            uri,
            manifest,
            first,
            rest,
            transfer,
            ..
        } = self;
        let expected = manifest.as_ref().map(|manifest| manifest.snapshot.clone());
        let (sender, receiver) = mpsc::sync_channel(1);
        let checker = spawn_blocking(move || check(first, rest, expected, sender));
        let writer = spawn_blocking(move || drain(receiver, sink));
        let sink = writer.await?.with_context(|| format!("write out {uri}"))?;
        let checked = checker.await?.map_err(|error| explain(error, &uri));
        drop(transfer);
        Ok((sink, checked?))
    }
}

/// The stored bytes are not hashed: if what they decode to has the right hash, they were right.
fn check(
    first: Bytes,
    mut rest: Content,
    expected: Option<Digest>,
    sink: mpsc::SyncSender<Bytes>,
) -> Result<Verified> {
    let mut hasher = SnapshotHasher::new();
    let mut room = expected.as_ref().map_or(u64::MAX, |expected| expected.size);
    let mut chunk = first;
    while !chunk.is_empty() {
        room = room
            .checked_sub(chunk.len() as u64)
            .ok_or_else(|| Damaged("it unpacks to more than its manifest says".into()))?;
        sink.send(chunk.clone()).context("the writer stopped")?;
        hasher.update(&chunk);
        drop(chunk);
        chunk = rest.next()?;
    }
    let (snapshot, has_trailer) = hasher.finish()?;
    ensure!(
        expected.is_none_or(|expected| expected == snapshot),
        Damaged("its hash is not the one in its manifest".into())
    );
    Ok(Verified {
        snapshot,
        has_trailer,
    })
}

fn drain<W: Write>(chunks: mpsc::Receiver<Bytes>, mut sink: W) -> io::Result<W> {
    for chunk in chunks {
        sink.write_all(&chunk)?;
    }
    sink.flush().map(|()| sink)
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
    match entries.iter().find(|entry| {
        entry.name.starts_with(object) && manifest::backup_name(&entry.name).is_some()
    }) {
        Some(entry) => anyhow!("{uri} does not exist, but {} does", folder.uri(&entry.name)),
        None => anyhow!("{uri} does not exist"),
    }
}

struct StopOnDrop(AbortHandle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Transfer(anyhow::Error);

/// The object's bytes, for a thread that may block.
struct Stored {
    chunks: BoxStream<'static, Result<Bytes>>,
    runtime: Handle,
    current: Bytes,
    left: u64,
}

impl BufRead for Stored {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() && self.left > 0 {
            // Gives the used buffer back before another is taken.
            self.current = Bytes::new();
            let next = self
                .runtime
                .block_on(self.chunks.next())
                .unwrap_or_else(|| Err(anyhow!("the download was stopped")));
            self.current = next.map_err(|error| io::Error::other(Transfer(error)))?;
            self.left -= self.current.len() as u64;
        }
        Ok(&self.current)
    }

    fn consume(&mut self, count: usize) {
        self.current.advance(count);
    }
}

impl Read for Stored {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

/// The snapshot file's bytes.
enum Content {
    /// Passed on without a copy.
    Raw(Stored),
    Decoded(Box<dyn Read + Send>, Pool),
}

impl Content {
    /// Returns the first chunk too, which shows what kind of file this is.
    fn open(mut stored: Stored, identities: &Identities) -> Result<(Bytes, Self)> {
        let mut content = if codec::is_encoded(stored.fill_buf()?) {
            Self::Decoded(identities.decode(stored)?, Pool::new(MIB))
        } else {
            Self::Raw(stored)
        };
        let first = content.next()?;
        if first.get(16..20) == Some(&BBOLT_MAGIC) {
            return Ok((first, content));
        }
        let what = match &first[..] {
            [] => "it is empty",
            [0x1f, 0x8b, ..] => "it is a gzip file, not an etcd snapshot; unpack it first",
            [b'{', ..] => "it is JSON, not an etcd snapshot; name the .db object beside it",
            text if text.starts_with(b"-----BEGIN AGE") => {
                "it is armored age text; encrypt it without --armor"
            }
            _ => "it is not an etcd snapshot",
        };
        bail!(Damaged(what.into()))
    }

    /// Empty at the end.
    fn next(&mut self) -> io::Result<Bytes> {
        match self {
            Self::Raw(stored) => {
                let length = stored.fill_buf()?.len().min(MIB);
                Ok(stored.current.split_to(length))
            }
            Self::Decoded(reader, pool) => {
                let mut buffer = pool.take();
                reader.take(buffer.room() as u64).read_to_end(&mut buffer)?;
                Ok(buffer.freeze())
            }
        }
    }
}
