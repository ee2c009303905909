//! Sizes and hashes.

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::Damaged;

/// A database is a whole number of these, so whatever is left over is the trailer.
const SECTOR: usize = 512;
const TRAILER: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub size: u64,
    pub sha256: String,
}

pub(super) struct Hasher {
    context: Context,
    size: u64,
}

impl Hasher {
    pub fn new() -> Self {
        Self {
            context: Context::new(&SHA256),
            size: 0,
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn finish(self) -> Digest {
        Digest {
            size: self.size,
            sha256: hex::encode(self.context.finish()),
        }
    }
}

/// Checks the SHA-256 that etcd appends to a snapshot, and hashes the whole file, in one pass:
/// the file's hash only continues the database's over 32 more bytes.
pub struct SnapshotHasher {
    sectors: Hasher,
    tail: Vec<u8>,
}

impl Default for SnapshotHasher {
    fn default() -> Self {
        Self::new()
    }
}

impl SnapshotHasher {
    pub fn new() -> Self {
        Self {
            sectors: Hasher::new(),
            tail: Vec::with_capacity(SECTOR),
        }
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        if !self.tail.is_empty() {
            let (head, rest) = bytes.split_at(bytes.len().min(SECTOR - self.tail.len()));
            self.tail.extend_from_slice(head);
            if self.tail.len() < SECTOR {
                return;
            }
            self.sectors.update(&self.tail);
            self.tail.clear();
            bytes = rest;
        }
        let (sectors, tail) = bytes.split_at(bytes.len() - bytes.len() % SECTOR);
        self.sectors.update(sectors);
        self.tail.extend_from_slice(tail);
    }

    /// The file's digest, and whether it has a trailer. A copy of a member's `db` file has none.
    pub fn finish(mut self) -> Result<(Digest, bool), Damaged> {
        match self.tail.len() {
            0 => {}
            TRAILER if self.sectors.context.clone().finish().as_ref() == self.tail => {}
            TRAILER => {
                return Err(Damaged(
                    "its content does not match the hash that etcd appended".into(),
                ));
            }
            odd => {
                return Err(Damaged(format!(
                    "it is truncated: no snapshot has {} bytes",
                    self.sectors.size + odd as u64
                )));
            }
        }
        self.sectors.update(&self.tail);
        Ok((self.sectors.finish(), !self.tail.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::digest::digest;

    use super::*;

    fn check(file: &[u8], step: usize) -> Result<(Digest, bool), Damaged> {
        let mut hasher = SnapshotHasher::new();
        file.chunks(step).for_each(|chunk| hasher.update(chunk));
        hasher.finish()
    }

    #[test]
    fn every_cut_and_every_flip_is_noticed_however_the_bytes_arrive() {
        let mut file: Vec<u8> = (0..3 * SECTOR).map(|i| (i % 251) as u8).collect();
        file.extend_from_slice(digest(&SHA256, &file.clone()).as_ref());
        let whole = Digest {
            size: file.len() as u64,
            sha256: hex::encode(digest(&SHA256, &file)),
        };
        for at in 1..file.len() {
            assert_eq!(check(&file, at).unwrap(), (whole.clone(), true));
            assert!(!matches!(check(&file[..at], 100), Ok((_, true))));
            file[at] ^= 1;
            assert!(check(&file, 700).is_err());
            file[at] ^= 1;
        }
    }
}
