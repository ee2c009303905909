//! Takes a snapshot as a stream and leaves it as a database file, without its trailer.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::bolt::Meta;
use super::database::Database;
use super::error::{Error, IoContext, Result};
use super::file::{create_private, free_space, start_writeback};

const TRAILER: u64 = 32;
const WRITEBACK_STEP: u64 = 8 << 20;
/// For the edited pages, the WAL and the snap file.
const SPARE_BYTES: u64 = 256 << 10;

/// What the sender found of etcd's SHA-256 trailer. Where there was none, the
/// structure of the whole file is checked in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailer {
    Verified,
    /// Passes only for a member's own `db` file, which is longer than its pages,
    /// as no snapshot that was cut short can be.
    Missing,
    Waived,
}

pub struct Receiver {
    file: File,
    path: PathBuf,
    /// The start of the stream, until it is long enough to hold the metas.
    head: Vec<u8>,
    meta: Option<Meta>,
    received: u64,
    written_back: u64,
}

impl Receiver {
    pub(super) fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            file: create_private(path)?,
            path: path.into(),
            head: Vec::new(),
            meta: None,
            received: 0,
            written_back: 0,
        })
    }

    fn accept(&mut self, chunk: &[u8]) -> Result<()> {
        if let Some(meta) = self.meta {
            return self.store(meta, chunk);
        }
        self.head.extend_from_slice(chunk);
        if self.head.len() >= Meta::HEAD {
            self.start()?;
        }
        Ok(())
    }

    /// The metas tell the size, so a foreign file or a small volume fails at once.
    fn start(&mut self) -> Result<Meta> {
        let meta = Meta::current(&self.head)?;
        let needed = meta.size() + SPARE_BYTES;
        if let Some(free) = free_space(&self.file, &self.path)?.filter(|&free| free < needed) {
            return Err(Error::NoSpace {
                path: self.path.clone(),
                detail: format!("the database needs {needed} bytes and {free} are free"),
            });
        }
        self.meta = Some(meta);
        let head = std::mem::take(&mut self.head);
        self.store(meta, &head)?;
        Ok(meta)
    }

    fn store(&mut self, meta: Meta, chunk: &[u8]) -> Result<()> {
        let wanted = meta.size().saturating_sub(self.received);
        let pages = &chunk[..wanted.min(chunk.len() as u64) as usize];
        self.file.write_all(pages).during("write", &self.path)?;
        self.received += chunk.len() as u64;
        if self.received - self.written_back >= WRITEBACK_STEP {
            let end = self.received - self.received % WRITEBACK_STEP;
            start_writeback(&self.file, self.written_back..end);
            self.written_back = end;
        }
        Ok(())
    }

    pub fn finish(mut self, trailer: Trailer) -> Result<Database> {
        let pages = self.meta.map_or_else(|| self.start(), Ok)?.size();
        let (actual, expected) = (self.received, pages + TRAILER);
        match trailer {
            _ if actual < pages => return Err(Error::Truncated { actual, expected }),
            Trailer::Missing if actual == pages => return Err(Error::NoTrailer),
            _ => {}
        }
        let database = Database::open(&self.path)?;
        if trailer != Trailer::Verified {
            database.verify()?;
        }
        Ok(database)
    }
}

impl Write for Receiver {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.accept(chunk).map_err(io::Error::other)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The bytes of the database that starts with `head`, which holds its first 65 KiB or all of it.
pub fn size_by_header(head: &[u8]) -> Result<u64> {
    Meta::current(head).map(|meta| meta.size())
}
