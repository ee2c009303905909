//! Positioned reads of a bbolt file. Memory is one path from root to leaf, and
//! no walk reads more than the file holds, whatever its pages claim.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::page::{self, Meta, Node};
use super::rewrite::Consumed;
use crate::datadir::error::{Error, IoContext, Result, damaged};

/// With two children a branch, deeper trees would exceed any file.
const MAX_DEPTH: usize = 40;

#[derive(Clone, Debug)]
pub struct Reader {
    pub(super) file: Arc<File>,
    pub(super) path: Arc<Path>,
    pub(super) meta: Meta,
}

#[derive(Clone, Debug)]
pub struct Bucket {
    root: Root,
    pub(super) sequence: u64,
}

impl Bucket {
    /// `None` for a small one, which lies within its parent's page.
    pub fn root_page(&self) -> Option<u64> {
        match self.root {
            Root::Page(id) => Some(id),
            Root::Inline(_) => None,
        }
    }
}

#[derive(Clone, Debug)]
enum Root {
    Page(u64),
    Inline(Node),
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub(super) flags: u32,
}

impl<'a> Entry<'a> {
    pub(super) fn of(leaf: &'a Node, i: usize) -> Self {
        Self {
            key: leaf.key(i),
            value: leaf.value(i),
            flags: leaf.flags(i),
        }
    }

    pub(super) fn bucket(&self) -> Result<Bucket> {
        let fault = |why| damaged(format!("bucket \"{}\" {why}", self.key.escape_ascii()));
        if self.flags & page::BUCKET == 0 || self.value.len() < 16 {
            return Err(fault("has no bucket header"));
        }
        let root = match page::u64_at(self.value, 0) {
            0 => match Node::parse(self.value[16..].to_vec()).map_err(fault)? {
                node if node.is_leaf() => Root::Inline(node),
                _ => return Err(fault("is an inline branch")),
            },
            id => Root::Page(id),
        };
        let sequence = page::u64_at(self.value, 8);
        Ok(Bucket { root, sequence })
    }
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(File::open(path).during("open", path)?, path)
    }

    pub(super) fn new(file: File, path: &Path) -> Result<Self> {
        let actual = file.metadata().during("read", path)?.len();
        let mut head = vec![0; actual.min(Meta::HEAD as u64) as usize];
        file.read_exact_at(&mut head, 0).during("read", path)?;
        let meta = Meta::current(&head)?;
        if actual < meta.size() {
            let expected = meta.size();
            return Err(Error::Truncated { actual, expected });
        }
        Ok(Self {
            file: Arc::new(file),
            path: path.into(),
            meta,
        })
    }

    /// The bytes that the database occupies, free pages included.
    pub fn size(&self) -> u64 {
        self.meta.size()
    }

    pub(super) fn root(&self) -> Bucket {
        Bucket {
            root: Root::Page(self.meta.root),
            sequence: self.meta.sequence,
        }
    }

    pub fn bucket(&self, name: &str) -> Result<Option<Bucket>> {
        self.find(&self.root(), name.as_bytes(), |entry| entry.bucket())?
            .transpose()
    }

    pub fn get(&self, bucket: &Bucket, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.find(bucket, key, |entry| entry.value.to_vec())
    }

    pub fn last_key(&self, bucket: &Bucket) -> Result<Option<Vec<u8>>> {
        let spine = self.spine(bucket)?;
        let leaf = spine.last().filter(|leaf| leaf.len() > 0);
        Ok(leaf.map(|leaf| leaf.key(leaf.len() - 1).to_vec()))
    }

    pub fn cursor(&self, bucket: &Bucket) -> Result<Cursor> {
        let (root, claim) = match &bucket.root {
            Root::Page(id) => (self.node(*id)?, Some(*id)),
            Root::Inline(node) => (node.clone(), None),
        };
        let mut cursor = Cursor {
            reader: self.clone(),
            path: Vec::new(),
            seen: PageSet::default(),
            previous: Vec::new(),
            leaf_depth: None,
            consumed: None,
        };
        if let Some(id) = claim {
            cursor.seen.claim(id, root.size() / self.meta.page_size)?;
        }
        cursor.path.push((root, 0));
        Ok(cursor)
    }

    /// Reads every page in use and checks what bbolt relies on when it opens the file.
    pub fn verify(&self) -> Result<()> {
        let mut buckets = self.cursor(&self.root())?;
        let mut seen = PageSet::default();
        while let Some(entry) = buckets.advance()? {
            let mut cursor = self.cursor(&entry.bucket()?)?;
            while let Some(entry) = cursor.advance()? {
                if entry.flags & page::BUCKET != 0 {
                    return Err(Error::Foreign("it has nested buckets".into()));
                }
            }
            seen.absorb(cursor.seen)?;
        }
        seen.absorb(buckets.seen)
    }

    /// The nodes from the root down to the last leaf.
    pub(super) fn spine(&self, bucket: &Bucket) -> Result<Vec<Node>> {
        self.descend(bucket, |branch| branch.len() - 1)
    }

    fn find<T>(&self, bucket: &Bucket, key: &[u8], take: impl Fn(Entry) -> T) -> Result<Option<T>> {
        let path = self.descend(bucket, |branch| branch.floor(key).unwrap_or(0))?;
        Ok(path.last().and_then(|leaf| {
            let i = leaf.floor(key).filter(|&i| leaf.key(i) == key)?;
            Some(take(Entry::of(leaf, i)))
        }))
    }

    fn descend(&self, bucket: &Bucket, choose: impl Fn(&Node) -> usize) -> Result<Vec<Node>> {
        let mut path = vec![match &bucket.root {
            Root::Page(id) => self.node(*id)?,
            Root::Inline(node) => node.clone(),
        }];
        while let Some(branch) = path.last().filter(|node| !node.is_leaf()) {
            path.push(self.child(branch, choose(branch), path.len())?);
        }
        Ok(path)
    }

    fn child(&self, branch: &Node, i: usize, depth: usize) -> Result<Node> {
        let id = branch.child(i);
        if depth >= MAX_DEPTH {
            return Err(damaged(format!("page {id} is part of a cycle")));
        }
        let child = self.node(id)?;
        if child.len() == 0 || child.key(0) != branch.key(i) {
            return Err(damaged(format!("page {id} does not belong to its parent")));
        }
        Ok(child)
    }

    fn node(&self, id: u64) -> Result<Node> {
        let fault = |why| damaged(format!("page {id} {why}"));
        if !(2..self.meta.pages).contains(&id) {
            return Err(fault("is outside the file"));
        }
        let page_size = self.meta.page_size;
        let offset = id * page_size as u64;
        let read =
            |into: &mut [u8], at| self.file.read_exact_at(into, at).during("read", &self.path);
        let mut bytes = vec![0; page_size];
        read(&mut bytes, offset)?;
        if page::u64_at(&bytes, 0) != id {
            return Err(fault("carries another page's number"));
        }
        let span = 1 + u64::from(page::u32_at(&bytes, 12));
        let limit = match page::u16_at(&bytes, 8) {
            page::LEAF => page::MAX_LEAF,
            _ => page::MAX_BRANCH,
        };
        if id + span > self.meta.pages || span * page_size as u64 > limit {
            return Err(fault("is longer than a page can be"));
        }
        bytes.resize(span as usize * page_size, 0);
        read(&mut bytes[page_size..], offset + page_size as u64)?;
        Node::parse(bytes).map_err(fault)
    }
}

/// Walks one bucket in key order.
pub struct Cursor {
    reader: Reader,
    /// Each node from the root down, with its next element.
    path: Vec<(Node, usize)>,
    seen: PageSet,
    /// The last key of the leaf before this one.
    previous: Vec<u8>,
    leaf_depth: Option<usize>,
    /// Set for a walk that destroys the pages that it has read.
    pub(super) consumed: Option<Consumed>,
}

impl Cursor {
    pub fn advance(&mut self) -> Result<Option<Entry<'_>>> {
        self.advance_past(|_| false)
    }

    /// Leaves out the pages for which `skip` holds, without reading them.
    pub fn advance_past(&mut self, mut skip: impl FnMut(u64) -> bool) -> Result<Option<Entry<'_>>> {
        loop {
            let depth = self.path.len();
            let Some((node, next)) = self.path.last_mut() else {
                return Ok(None);
            };
            let i = *next;
            if i == node.len() {
                self.path.pop();
                continue;
            }
            *next += 1;
            if node.is_leaf() {
                return Ok(Some(Entry::of(&self.path[depth - 1].0, i)));
            }
            if skip(node.child(i)) {
                continue;
            }
            let (id, child) = (node.child(i), self.reader.child(node, i, depth)?);
            self.seen
                .claim(id, child.size() / self.reader.meta.page_size)?;
            if let Some(consumed) = &mut self.consumed {
                let start = id * self.reader.meta.page_size as u64;
                consumed.add(&self.reader.file, start..start + child.size() as u64);
            }
            if child.is_leaf() {
                let level = *self.leaf_depth.get_or_insert(depth);
                if level != depth || child.key(0) <= self.previous.as_slice() {
                    return Err(damaged(format!("page {id} is out of place in its tree")));
                }
                child.key(child.len() - 1).clone_into(&mut self.previous);
            }
            self.path.push((child, 0));
        }
    }
}

/// One bit a page: 256 KiB for 8 GiB.
#[derive(Default)]
struct PageSet(Vec<u64>);

impl PageSet {
    fn claim(&mut self, first: u64, count: usize) -> Result<()> {
        (first..first + count as u64).try_for_each(|id| self.set(id as usize / 64, 1 << (id % 64)))
    }

    fn absorb(&mut self, other: Self) -> Result<()> {
        (other.0.into_iter().enumerate()).try_for_each(|(word, bits)| self.set(word, bits))
    }

    fn set(&mut self, word: usize, bits: u64) -> Result<()> {
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let twice = self.0[word] & bits;
        if twice != 0 {
            let id = word * 64 + twice.trailing_zeros() as usize;
            return Err(damaged(format!("page {id} is used twice")));
        }
        self.0[word] |= bits;
        Ok(())
    }
}
