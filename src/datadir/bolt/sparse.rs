//! Copies a database as it streams by, without the leaves that nobody will read.
//!
//! Pages come in the file's order, and a free page looks like one in use. So each page is judged
//! by itself, and a walk of the copy then finds those in use.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::page::{self, Meta, Node};
use super::reader::Reader;
use crate::datadir::error::{Error, IoContext, Result};

pub type Leaf<'a> = Node<&'a [u8]>;

pub struct SparseCopy {
    /// Has no name, so that nothing is left of it however the process ends.
    file: File,
    folder: PathBuf,
    meta: Option<Meta>,
    /// The stream from the page `next` on.
    window: Vec<u8>,
    next: u64,
    received: u64,
}

impl SparseCopy {
    pub fn new() -> Result<Self> {
        let folder = std::env::temp_dir();
        Ok(Self {
            file: tempfile::tempfile().during("make a scratch file in TMPDIR,", &folder)?,
            folder,
            meta: None,
            window: Vec::new(),
            next: 0,
            received: 0,
        })
    }

    /// `keep` gets each leaf with its page's number.
    pub fn feed(&mut self, chunk: &[u8], keep: impl FnMut(u64, &Leaf) -> bool) -> Result<()> {
        self.received += chunk.len() as u64;
        if self.meta.is_none_or(|meta| self.next < meta.pages) {
            self.window.extend_from_slice(chunk);
        }
        match self.meta.is_some() || self.window.len() >= Meta::HEAD {
            true => self.copy(keep).map(drop),
            false => Ok(()),
        }
    }

    fn copy(&mut self, mut keep: impl FnMut(u64, &Leaf) -> bool) -> Result<Meta> {
        let meta = self.meta.map_or_else(|| Meta::current(&self.window), Ok)?;
        self.meta = Some(meta);
        let (size, start) = (meta.page_size, self.next * meta.page_size as u64);
        let write = |kept: std::ops::Range<usize>| {
            let written =
                (self.file).write_all_at(&self.window[kept.clone()], start + kept.start as u64);
            written.during("write a scratch file in TMPDIR,", &self.folder)
        };
        // Neighbours are written at once.
        let (mut at, mut kept) = (0, 0..0);
        while self.next < meta.pages && at + size <= self.window.len() {
            let span = span(&self.window[at..], self.next, meta);
            let Some(bytes) = self.window.get(at..at + span * size) else {
                break;
            };
            let is_wanted = |node: Leaf| !node.is_leaf() || keep(self.next, &node);
            if self.next < 2 || Node::parse(bytes).is_ok_and(is_wanted) {
                if at > kept.end {
                    write(std::mem::replace(&mut kept, at..at))?;
                }
                kept.end = kept.end.max(at + bytes.len());
            }
            // Only one page on: the rest of a free node may have been used again.
            (at, self.next) = (at + size, self.next + 1);
        }
        write(kept)?;
        self.window.drain(..at);
        Ok(meta)
    }

    /// A leaf that was not kept reads as damaged.
    pub fn finish(mut self, keep: impl FnMut(u64, &Leaf) -> bool) -> Result<Reader> {
        let (actual, expected) = (self.received, self.copy(keep)?.size());
        if actual < expected {
            return Err(Error::Truncated { actual, expected });
        }
        (self.file.set_len(expected)).during("write a scratch file in TMPDIR,", &self.folder)?;
        Reader::new(self.file, &self.folder)
    }
}

/// How many pages the node that starts here has; 0 if none does.
fn span(bytes: &[u8], id: u64, meta: Meta) -> usize {
    let span = 1 + u64::from(page::u32_at(bytes, 12));
    let limit = match page::u16_at(bytes, 8) {
        _ if id < 2 => return 1,
        page::LEAF => page::MAX_LEAF,
        page::BRANCH => page::MAX_BRANCH,
        _ => 0,
    };
    let fits = id + span <= meta.pages && span * meta.page_size as u64 <= limit;
    match page::u64_at(bytes, 0) == id && fits {
        true => span as usize,
        false => 0,
    }
}
