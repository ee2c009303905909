//! The layout of pages. All numbers are little-endian, as on amd64 and arm64.

use std::ops::Deref;

use crate::datadir::error::{Error, Result, damaged};

pub const HEADER: usize = 16;
pub const ELEMENT: usize = 16;
pub const BRANCH: u16 = 1;
pub const LEAF: u16 = 2;
const META: u16 = 4;
/// The flag of a leaf element whose value is a bucket.
pub const BUCKET: u32 = 1;
pub const MAX_KEY: usize = 32 << 10;
/// A leaf holds up to four values however large, and etcd advises against values over 10 MiB.
pub const MAX_LEAF: u64 = 256 << 20;
pub const MAX_BRANCH: u64 = 1 << 20;
pub const PAGE_SIZES: [usize; 7] = [4096, 8192, 16384, 32768, 65536, 1024, 2048];

const MAGIC: u32 = 0xED0C_DAED;
const FORMAT: u32 = 2;
/// Tells bbolt to find the free pages by walking the tree.
const NO_FREELIST: u64 = u64::MAX;

// Callers have checked the bounds.
pub fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

pub fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

pub fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

pub fn put_header(out: &mut Vec<u8>, id: u64, kind: u16, count: u16, overflow: u32) {
    out.extend(id.to_le_bytes());
    out.extend(kind.to_le_bytes());
    out.extend(count.to_le_bytes());
    out.extend(overflow.to_le_bytes());
}

#[derive(Clone, Copy, Debug)]
pub struct Meta {
    pub page_size: usize,
    pub root: u64,
    pub sequence: u64,
    pub pages: u64,
    pub txid: u64,
}

impl Meta {
    /// How much of a file's start holds both metas, whatever the page size.
    pub const HEAD: usize = 65536 + Self::LEN;
    const LEN: usize = HEADER + 64;

    /// The newer of the valid metas in `head`, the start of a file.
    pub fn current(head: &[u8]) -> Result<Self> {
        let first = Self::parse(head);
        let second = PAGE_SIZES.iter().find_map(|&size| {
            let fits = first.is_none_or(|first| first.page_size == size);
            Self::parse(head.get(size..)?).filter(|meta| fits && meta.page_size == size)
        });
        let newest = second.into_iter().chain(first).max_by_key(|meta| meta.txid);
        newest.ok_or_else(|| Self::explain(head))
    }

    fn parse(page: &[u8]) -> Option<Self> {
        let body = page.get(HEADER..Self::LEN)?;
        let meta = Self {
            page_size: u32_at(body, 8) as usize,
            root: u64_at(body, 16),
            sequence: u64_at(body, 24),
            pages: u64_at(body, 40),
            txid: u64_at(body, 48),
        };
        let valid = u32_at(body, 0) == MAGIC
            && u32_at(body, 4) == FORMAT
            && u64_at(body, 56) == fnv1a(&body[..56])
            && PAGE_SIZES.contains(&meta.page_size)
            && (3..1 << 40).contains(&meta.pages)
            && meta.txid < u64::MAX - 2;
        valid.then_some(meta)
    }

    fn explain(head: &[u8]) -> Error {
        if head.get(HEADER..HEADER + 4) == Some(&MAGIC.to_le_bytes()) {
            return damaged("neither of its two meta pages is valid");
        }
        Error::Foreign(match head {
            [] => "the file is empty".into(),
            _ => "it does not start like a bbolt database".into(),
        })
    }

    /// The bytes that the database occupies, which a snapshot holds exactly.
    pub fn size(&self) -> u64 {
        self.pages * self.page_size as u64
    }

    /// The page that holds this meta, and its offset.
    pub fn encode(&self) -> (Vec<u8>, u64) {
        let id = self.txid % 2;
        let mut page = Vec::with_capacity(self.page_size);
        put_header(&mut page, id, META, 0, 0);
        for field in [MAGIC, FORMAT, self.page_size as u32, 0] {
            page.extend(field.to_le_bytes());
        }
        for field in [self.root, self.sequence, NO_FREELIST, self.pages, self.txid] {
            page.extend(field.to_le_bytes());
        }
        page.extend(fnv1a(&page[HEADER..]).to_le_bytes());
        page.resize(self.page_size, 0);
        (page, id * self.page_size as u64)
    }
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// A branch or leaf whose elements are known to lie within it, in key order.
#[derive(Clone, Debug)]
pub struct Node<B = Vec<u8>> {
    bytes: B,
}

impl<B: Deref<Target = [u8]>> Node<B> {
    pub fn parse(bytes: B) -> Result<Self, &'static str> {
        if bytes.len() < HEADER || !matches!(u16_at(&bytes, 8), BRANCH | LEAF) {
            return Err("is neither a branch nor a leaf");
        }
        let node = Self { bytes };
        let mut used = HEADER + node.len() * ELEMENT;
        if used > node.bytes.len() {
            return Err("has more elements than fit");
        }
        if !node.is_leaf() && node.len() == 0 {
            return Err("is an empty branch");
        }
        for i in 0..node.len() {
            let (start, key, value) = node.extent(i);
            // Without overlaps, the work that a node causes is bounded by its size.
            if start < used || start + key + value > node.bytes.len() {
                return Err("has an element out of bounds");
            }
            used = start + key + value;
            if key == 0 || key > MAX_KEY {
                return Err("has a key of impossible length");
            }
            if i > 0 && node.key(i - 1) >= node.key(i) {
                return Err("has keys out of order");
            }
        }
        Ok(node)
    }

    pub fn is_leaf(&self) -> bool {
        u16_at(&self.bytes, 8) == LEAF
    }

    pub fn len(&self) -> usize {
        u16_at(&self.bytes, 10).into()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Where element `i`'s key starts, and the lengths of its key and value.
    fn extent(&self, i: usize) -> (usize, usize, usize) {
        let at = HEADER + i * ELEMENT;
        let field = |n: usize| u32_at(&self.bytes, at + 4 * n) as usize;
        if self.is_leaf() {
            (at + field(1), field(2), field(3))
        } else {
            (at + field(0), field(1), 0)
        }
    }

    pub fn key(&self, i: usize) -> &[u8] {
        let (start, key, _) = self.extent(i);
        &self.bytes[start..][..key]
    }

    pub fn value(&self, i: usize) -> &[u8] {
        let (start, key, value) = self.extent(i);
        &self.bytes[start + key..][..value]
    }

    pub fn flags(&self, i: usize) -> u32 {
        u32_at(&self.bytes, HEADER + i * ELEMENT)
    }

    pub fn child(&self, i: usize) -> u64 {
        u64_at(&self.bytes, HEADER + i * ELEMENT + 8)
    }

    /// The last element whose key is at most `key`.
    pub fn floor(&self, key: &[u8]) -> Option<usize> {
        (0..self.len()).take_while(|&i| self.key(i) <= key).last()
    }
}
