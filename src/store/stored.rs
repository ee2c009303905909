//! A stored file's bytes, for a thread that may block.

use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::backend::Chunks;
use super::digest::Hasher;
use super::web::Web;
use super::{Digest, Entry, Folder};

/// Each is a request. A zip reader that finds no directory would search the whole file backwards.
const MAX_SEEKS: usize = 256;

#[derive(Clone)]
pub(super) enum Origin {
    Object(Folder, Entry),
    Url(Arc<Web>),
}

/// A failed transfer, on its way through the decoders as an I/O error.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(super) struct Transfer(pub anyhow::Error);

pub(super) struct Stored {
    origin: Origin,
    stop: CancellationToken,
    chunks: Option<Chunks>,
    chunk: Bytes,
    /// The offset of `chunk`, and how much of it has been read.
    start: u64,
    used: usize,
    has_ended: bool,
    seeks: usize,
    hasher: Option<Hasher>,
}

impl Origin {
    pub fn uri(&self) -> String {
        match self {
            Self::Object(folder, entry) => folder.uri(&entry.name),
            Self::Url(web) => web.uri.clone(),
        }
    }

    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Object(_, entry) => Some(entry.size),
            Self::Url(web) => web.size(),
        }
    }
}

impl Stored {
    pub fn new(origin: Origin, stop: CancellationToken, is_hashed: bool) -> Self {
        Self {
            origin,
            stop,
            chunks: None,
            chunk: Bytes::new(),
            start: 0,
            used: 0,
            has_ended: false,
            seeks: 0,
            hasher: is_hashed.then(Hasher::new),
        }
    }

    /// A second reader of the same file, which may seek and reads little ahead.
    pub fn for_seeking(&self) -> Self {
        let mut origin = self.origin.clone();
        if let Origin::Object(folder, _) = &mut origin {
            folder.parallel = 1;
        }
        Self::new(origin, self.stop.clone(), false)
    }

    /// The first `length` bytes or more, unless the file is shorter. None may have been read.
    pub fn head(&mut self, length: usize) -> io::Result<&[u8]> {
        self.fill_buf()?;
        while self.chunk.len() < length
            && let Some(more) = self.fetch()?
        {
            self.chunk = [&self.chunk[..], &more].concat().into();
        }
        Ok(&self.chunk)
    }

    /// Up to `limit` bytes without a copy. Empty at the end.
    pub fn next(&mut self, limit: usize) -> io::Result<Bytes> {
        let length = self.fill_buf()?.len().min(limit);
        self.consume(length);
        Ok(self.chunk.slice(self.used - length..self.used))
    }

    /// The digest of the whole file, if that was asked for.
    pub fn finish(mut self) -> io::Result<Option<Digest>> {
        while self.hasher.is_some() && !self.next(usize::MAX)?.is_empty() {}
        Ok(self.hasher.map(Hasher::finish))
    }

    /// The bytes after `chunk`.
    fn fetch(&mut self) -> io::Result<Option<Bytes>> {
        let offset = self.start + self.chunk.len() as u64;
        if self.has_ended || self.origin.size().is_some_and(|size| offset >= size) {
            return Ok(None);
        }
        let chunks = self.chunks.get_or_insert_with(|| match &self.origin {
            Origin::Object(folder, entry) => folder.read_from(entry, offset),
            Origin::Url(web) => web.clone().read_from(offset),
        });
        let next = Handle::current().block_on(self.stop.run_until_cancelled(chunks.next()));
        let next = next.unwrap_or_else(|| Some(Err(anyhow!("the download was stopped"))));
        self.has_ended = !matches!(next, Some(Ok(_)));
        let next = (next.transpose()).map_err(|error| io::Error::other(Transfer(error)))?;
        if let Some((hasher, chunk)) = self.hasher.as_mut().zip(next.as_ref()) {
            hasher.update(chunk);
        }
        Ok(next)
    }
}

impl BufRead for Stored {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.used == self.chunk.len() {
            // Gives the used buffer back before another is taken.
            self.start += std::mem::take(&mut self.chunk).len() as u64;
            self.used = 0;
            self.chunk = self.fetch()?.unwrap_or_default();
        }
        Ok(&self.chunk[self.used..])
    }

    fn consume(&mut self, count: usize) {
        self.used += count;
    }
}

impl Read for Stored {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

impl Seek for Stored {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let sizeless = || {
            let why = anyhow!(
                "the server does not give the file's size, which a zip file needs; unpack it first"
            );
            io::Error::other(Transfer(why))
        };
        let target = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(by) => (self.start + self.used as u64).checked_add_signed(by),
            SeekFrom::End(by) => (self.origin.size().ok_or_else(sizeless)?).checked_add_signed(by),
        };
        let target = target.filter(|&it| it <= i64::MAX as u64);
        let target = target.ok_or(io::ErrorKind::UnexpectedEof)?;
        match target.checked_sub(self.start) {
            Some(within) if within <= self.chunk.len() as u64 => self.used = within as usize,
            _ if self.seeks == MAX_SEEKS => return Err(io::ErrorKind::UnexpectedEof.into()),
            _ => {
                (self.chunks, self.chunk, self.has_ended) = (None, Bytes::new(), false);
                (self.start, self.used, self.seeks) = (target, 0, self.seeks + 1);
            }
        }
        Ok(target)
    }
}
