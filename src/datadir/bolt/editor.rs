//! Changes a bbolt file by appending pages and then rewriting the metas. The pages
//! that this orphans are harmless: bbolt frees whatever it cannot reach.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::page::{self, HEADER, Meta};
use super::reader::{Bucket, Entry, Reader};
use super::tree::TreeBuilder;
use crate::datadir::error::{IoContext, Result};
use crate::datadir::file::{create_private, free_space, start_writeback};

const WRITE_BUFFER: usize = 1 << 20;

pub struct Editor {
    /// Edits show here only after [`Editor::commit`].
    before: Reader,
    /// Finished pages that go to the file at `written`.
    buffer: Vec<u8>,
    written: u64,
    /// The headers of the buckets that changed.
    buckets: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Off for a file that may well be rewritten before it has to be on disk.
    pub(super) write_back: bool,
    /// The file stays a database through a crash, at the cost of syncs and of room for a rewrite.
    pub(super) durable: bool,
}

impl Editor {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path);
        let before = Reader::new(file.during("open", path)?, path)?;
        Ok(Self {
            written: before.size(),
            before,
            buffer: Vec::new(),
            buckets: BTreeMap::new(),
            write_back: true,
            durable: false,
        })
    }

    pub fn open_durable(path: &Path) -> Result<Self> {
        Ok(Self {
            durable: true,
            ..Self::open(path)?
        })
    }

    pub fn is_durable(&self) -> bool {
        self.durable
    }

    /// Creates a database without buckets.
    pub fn create(path: &Path, page_size: usize) -> Result<Self> {
        let meta = Meta {
            page_size,
            root: 2,
            sequence: 0,
            pages: 3,
            txid: 0,
        };
        let mut bytes = meta.encode().0;
        bytes.resize(2 * page_size, 0);
        page::put_header(&mut bytes, 2, page::LEAF, 0, 0);
        bytes.resize(3 * page_size, 0);
        let file = create_private(path)?;
        file.write_all_at(&bytes, 0).during("write", path)?;
        Self::open(path)
    }

    pub fn before(&self) -> &Reader {
        &self.before
    }

    /// The file's size with the pages appended so far.
    pub fn size(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// How much the volume can take beyond [`Editor::size`], if it says.
    pub fn room(&self) -> Result<Option<u64>> {
        let free = free_space(&self.before.file, &self.before.path)?;
        Ok(free.map(|free| free.saturating_sub(self.buffer.len() as u64)))
    }

    /// Starts a bucket afresh; [`Editor::install`] puts it in place.
    pub fn replace(&self, name: &str) -> Result<TreeBuilder> {
        let old = self.before.bucket(name)?;
        Ok(TreeBuilder::new(old.map_or(0, |old| old.sequence)))
    }

    /// Continues a bucket after its last key; [`Editor::install`] puts it in place.
    pub fn extend(&self, name: &str) -> Result<TreeBuilder> {
        Ok(match self.before.bucket(name)? {
            Some(old) => TreeBuilder::resume(&self.before.spine(&old)?, old.sequence),
            None => TreeBuilder::new(0),
        })
    }

    pub fn install(&mut self, name: impl AsRef<[u8]>, tree: TreeBuilder) -> Result<()> {
        let sequence = tree.sequence;
        let header = [tree.finish(self)?, sequence].map(u64::to_le_bytes);
        self.buckets.insert(name.as_ref().into(), header.concat());
        Ok(())
    }

    /// Rewrites a bucket with `entries`, which are sorted, laid over its own.
    pub fn put_all<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        name: &str,
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Result<()> {
        let tree = self.merge(self.before.bucket(name)?, entries, 0)?;
        self.install(name, tree)
    }

    /// Makes the edits current. Unless the editor is durable, syncing the file is left to the caller.
    pub fn commit(&mut self) -> Result<()> {
        let buckets = std::mem::take(&mut self.buckets);
        let root = self.merge(Some(self.before.root()), buckets, page::BUCKET)?;
        let root = root.finish(self)?;
        self.flush()?;
        let Reader { file, path, meta } = &mut self.before;
        let sync = || match self.durable {
            true => file.sync_data().during("sync", path),
            false => Ok(()),
        };
        file.set_len(self.written).during("write", path)?;
        // No meta may name a page that is not on the disk.
        sync()?;
        (meta.root, meta.pages) = (root, self.written / meta.page_size as u64);
        for _ in 0..2 {
            meta.txid += 1;
            let (page, offset) = meta.encode();
            file.write_all_at(&page, offset).during("write", path)?;
        }
        sync()
    }

    fn merge<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        old: Option<Bucket>,
        entries: impl IntoIterator<Item = (K, V)>,
        flags: u32,
    ) -> Result<TreeBuilder> {
        let mut tree = TreeBuilder::new(old.as_ref().map_or(0, |old| old.sequence));
        let mut entries = entries.into_iter().peekable();
        let push = |tree: &mut TreeBuilder, editor: &mut Self, (key, value): (K, V)| {
            let (key, value) = (key.as_ref(), value.as_ref());
            tree.push_entry(editor, Entry { key, value, flags })
        };
        if let Some(old) = old {
            let mut cursor = self.before.cursor(&old)?;
            while let Some(kept) = cursor.advance()? {
                let mut replaced = false;
                while let Some(new) = entries.next_if(|(key, _)| key.as_ref() <= kept.key) {
                    replaced = new.0.as_ref() == kept.key;
                    push(&mut tree, self, new)?;
                }
                if !replaced {
                    tree.push_entry(self, kept)?;
                }
            }
        }
        entries.try_for_each(|new| push(&mut tree, self, new))?;
        Ok(tree)
    }

    pub(super) fn page_size(&self) -> usize {
        self.before.meta.page_size
    }

    /// Appends a node whose `size` bytes after the header come from `fill`, and returns its page.
    pub(super) fn append_node(
        &mut self,
        kind: u16,
        count: u16,
        size: usize,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> Result<u64> {
        let (start, page_size) = (self.buffer.len(), self.page_size());
        let id = (self.written + start as u64) / page_size as u64;
        let span = (HEADER + size).div_ceil(page_size);
        page::put_header(&mut self.buffer, id, kind, count, span as u32 - 1);
        fill(&mut self.buffer);
        self.buffer.resize(start + span * page_size, 0);
        if self.buffer.len() >= WRITE_BUFFER {
            self.flush()?;
        }
        Ok(id)
    }

    fn flush(&mut self) -> Result<()> {
        let Reader { file, path, .. } = &self.before;
        file.write_all_at(&self.buffer, self.written)
            .during("write", path)?;
        let end = self.written + self.buffer.len() as u64;
        if self.write_back {
            start_writeback(file, self.written..end);
        }
        self.written = end;
        self.buffer.clear();
        Ok(())
    }
}
