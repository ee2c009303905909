//! Takes a snapshot as a stream and leaves it as a database file, in one pass: the
//! caller's thread writes while another hashes.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;

use super::bolt::Meta;
use super::database::Database;
use super::error::{Error, IoContext, Result};
use super::staging::create_private;

const TRAILER: u64 = 32;
/// Chunks that wait to be hashed.
const QUEUE: usize = 8;
const WRITEBACK_STEP: u64 = 8 << 20;
/// For the edited pages, the WAL and the snap file.
const SPARE_BYTES: u64 = 256 << 10;

/// What vouches for a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    /// etcd's SHA-256 trailer. A member's own `db` file has none and passes all the same
    /// if it is longer than its pages, because no snapshot that was cut short can be.
    Required,
    /// The trailer is not looked at; the structure of the whole file is checked instead.
    Skipped,
}

pub struct Received {
    pub database: Database,
    /// The length and the SHA-256 of the stream, with its trailer.
    pub size: u64,
    pub sha256: [u8; 32],
    /// The trailer, if there was one and it matched.
    pub trailer: Option<[u8; 32]>,
}

pub struct Receiver {
    file: File,
    path: PathBuf,
    /// The start of the stream, until it is long enough to hold the metas.
    head: Vec<u8>,
    meta: Option<Meta>,
    size: u64,
    written_back: u64,
    /// The first bytes after the last page.
    trailer: Vec<u8>,
    to_hasher: SyncSender<Bytes>,
    hasher: JoinHandle<Context>,
}

impl Receiver {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let (to_hasher, chunks) = sync_channel::<Bytes>(QUEUE);
        let hash = move || {
            let mut hash = Context::new(&SHA256);
            chunks.iter().for_each(|chunk| hash.update(&chunk));
            hash
        };
        Ok(Self {
            file: create_private(path)?,
            path: path.into(),
            head: Vec::new(),
            meta: None,
            size: 0,
            written_back: 0,
            trailer: Vec::new(),
            to_hasher,
            hasher: std::thread::Builder::new()
                .spawn(hash)
                .during("hash", path)?,
        })
    }

    pub fn write(&mut self, chunk: Bytes) -> Result<()> {
        match self.meta {
            Some(meta) => self.store(meta, chunk),
            None => {
                self.head.extend_from_slice(&chunk);
                if self.head.len() >= Meta::HEAD {
                    self.start()?;
                }
                Ok(())
            }
        }
    }

    /// The metas tell the size, so a foreign file or a small volume fails at once.
    fn start(&mut self) -> Result<Meta> {
        let meta = Meta::current(&self.head)?;
        let volume = rustix::fs::fstatvfs(&self.file).during("inspect", &self.path)?;
        let free = volume.f_bavail.saturating_mul(volume.f_frsize);
        let needed = meta.size() + SPARE_BYTES;
        // Some network and memory file systems report no size at all.
        if volume.f_blocks > 0 && free < needed {
            return Err(Error::NoSpace {
                path: self.path.clone(),
                detail: format!("the database needs {needed} bytes and {free} are free"),
            });
        }
        self.meta = Some(meta);
        let head = std::mem::take(&mut self.head);
        self.store(meta, head.into())?;
        Ok(meta)
    }

    fn store(&mut self, meta: Meta, mut pages: Bytes) -> Result<()> {
        let remaining = meta.size().saturating_sub(self.size);
        self.size += pages.len() as u64;
        let beyond = pages.split_off(remaining.min(pages.len() as u64) as usize);
        let wanted = TRAILER as usize - self.trailer.len();
        self.trailer.extend(beyond.iter().take(wanted));
        // Were the hasher gone, `finish` would say so.
        let _ = self.to_hasher.send(pages.clone());
        self.file.write_all(&pages).during("write", &self.path)?;
        if self.size - self.written_back >= WRITEBACK_STEP {
            let end = self.size - self.size % WRITEBACK_STEP;
            start_writeback(&self.file, self.written_back..end);
            self.written_back = end;
        }
        Ok(())
    }

    pub fn finish(mut self, checksum: Checksum) -> Result<Received> {
        let meta = self.meta.map_or_else(|| self.start(), Ok)?;
        drop(self.to_hasher);
        let hash = self.hasher.join();
        let mut hash = hash.map_err(|_| Error::Invalid("hashing the snapshot failed".into()))?;
        let digest = |hash: Context| {
            let digest = hash.finish();
            std::array::from_fn::<u8, 32, _>(|i| digest.as_ref()[i])
        };
        let of_pages = digest(hash.clone());
        hash.update(&self.trailer);

        let (actual, expected) = (self.size, meta.size() + TRAILER);
        let intact = actual == expected && self.trailer == of_pages;
        let member_file = actual > expected && actual.is_multiple_of(meta.page_size as u64);
        if actual < meta.size() {
            return Err(Error::Truncated { actual, expected });
        }
        if checksum == Checksum::Required && !intact && !member_file {
            return Err(match actual {
                _ if actual == meta.size() => Error::NoTrailer,
                _ if actual < expected => Error::Truncated { actual, expected },
                _ => Error::Altered,
            });
        }
        let database = Database::open(&self.path)?;
        if !intact {
            database.verify()?;
        }
        Ok(Received {
            database,
            size: actual,
            sha256: digest(hash),
            trailer: intact.then_some(of_pages),
        })
    }
}

/// Asks the kernel to start writing `range` out, so that the final sync has little left to do.
pub(super) fn start_writeback(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    if let Some(length) = std::num::NonZeroU64::new(range.end - range.start) {
        // Linux starts writeback for this advice, and keeps the pages that are still dirty.
        // It is only a hint, so a file system that refuses it is no error.
        let _ = rustix::fs::fadvise(
            file,
            range.start,
            Some(length),
            rustix::fs::Advice::DontNeed,
        );
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, range);
}
