//! Takes some keys out of a snapshot in one pass, with scratch space for little more than those.

use std::io::{self, Write};

use prost::Message;

use super::bolt::{Leaf, SparseCopy};
use super::database::{Change, Database, KeyValue, Position};
use super::error::{Result, damaged};
use super::leases::Lease;

type Filter = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

/// Takes the snapshot as a stream.
pub struct Extractor {
    copy: SparseCopy,
    leaves: Leaves,
}

struct Leaves {
    is_wanted: Filter,
    /// By page: the last revision of a leaf that was left out, or 0.
    left_out: Vec<i64>,
}

/// Every stored version of the wanted keys.
pub struct Extract {
    database: Database,
    leaves: Leaves,
}

impl Leaves {
    /// Leaves out only what is plainly a leaf of the `key` bucket, with no wanted key.
    fn keep(&mut self, page: u64, leaf: &Leaf) -> bool {
        let mut last = 0;
        for i in 0..leaf.len() {
            let is_revision = matches!(leaf.key(i), [_, _, _, _, _, _, _, _, b'_', ..]);
            let at = is_revision.then(|| Position::parse(leaf.key(i)).ok());
            match at.flatten().zip(key_of(leaf.value(i))) {
                Some((at, key)) if !(self.is_wanted)(key) => last = at.main,
                _ => return true,
            }
        }
        self.left_out.resize(page as usize, 0);
        self.left_out.push(last);
        last == 0
    }

    fn last_revision(&self, page: u64) -> Option<i64> {
        let last = self.left_out.get(usize::try_from(page).ok()?);
        last.copied().filter(|&last| last > 0)
    }
}

/// etcd writes the key first, so the value is never looked at.
fn key_of(stored: &[u8]) -> Option<&[u8]> {
    let mut rest = stored.strip_prefix(&[1 << 3 | 2])?;
    let length = prost::decode_length_delimiter(&mut rest).ok()?;
    rest.get(..length)
}

impl Extractor {
    pub fn new(is_wanted: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Result<Self> {
        Ok(Self {
            copy: SparseCopy::new()?,
            leaves: Leaves {
                is_wanted: Box::new(is_wanted),
                left_out: Vec::new(),
            },
        })
    }

    pub fn finish(self) -> Result<Extract> {
        let Self { copy, mut leaves } = self;
        let reader = copy.finish(|page, leaf| leaves.keep(page, leaf))?;
        let database = Database::new(reader)?;
        Ok(Extract { database, leaves })
    }
}

impl Write for Extractor {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        let fed = (self.copy).feed(chunk, |page, leaf| self.leaves.keep(page, leaf));
        fed.map(|()| chunk.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Extract {
    /// No earlier state can be read.
    pub fn compact_revision(&self) -> Result<i64> {
        self.database.compact_revision()
    }

    /// Visits the changes in order, each with its revision. Returns the snapshot's own revision.
    pub fn each_change(
        &self,
        mut visit: impl FnMut(i64, Change) -> anyhow::Result<()>,
    ) -> anyhow::Result<i64> {
        let Database { bolt, keys } = &self.database;
        let mut revision = self.compact_revision()?.max(1);
        let left_out = |page| self.leaves.last_revision(page);
        if let Some(last) = keys.root_page().and_then(left_out) {
            return Ok(revision.max(last));
        }
        let mut cursor = bolt.cursor(keys)?;
        loop {
            let skip = |page| {
                let last = left_out(page);
                revision = revision.max(last.unwrap_or(0));
                last.is_some()
            };
            let Some(entry) = cursor.advance_past(skip)? else {
                return Ok(revision);
            };
            let at = Position::parse(entry.key)?;
            revision = revision.max(at.main);
            if key_of(entry.value).is_some_and(|key| !(self.leaves.is_wanted)(key)) {
                continue;
            }
            let version = KeyValue::decode(entry.value);
            match version.map_err(|_| damaged("a stored key cannot be decoded"))? {
                // A revision bump leaves a mark without a key.
                it if it.key.is_empty() || !(self.leaves.is_wanted)(&it.key) => {}
                it if at.tombstone => visit(at.main, Change::Delete(it.key))?,
                it => visit(at.main, Change::Put(it))?,
            }
        }
    }

    /// The TTL that a lease was granted with, unless it had ended.
    pub fn ttl(&self, lease: i64) -> Result<Option<i64>> {
        let stored = self.database.get("lease", &lease.to_be_bytes())?;
        Ok(stored.and_then(|it| Some(Lease::decode(&it[..]).ok()?.ttl)))
    }
}
