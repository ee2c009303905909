//! When a replay compacts, and which versions survive that.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::database::Database;
use super::error::Result;
use super::inspect::key_of;

/// About 18 MiB of memory. A database with more live keys is walked several times.
pub(super) const KEYS_AT_ONCE: usize = 500_000;
/// A short log keeps its history.
const SMALL_GROWTH: u64 = 16 << 20;
/// For the blocks that a rewrite has yet to release, the edited pages and the WAL.
const RESERVE: u64 = 768 << 10;

/// The size at which a database of `size` bytes is next compacted, with `room` left on its volume.
/// Each bound leaves it a share of its size to grow by, so the work stays linear in the log's length.
pub(super) fn next_size(size: u64, quota: u64, room: Option<u64>) -> u64 {
    let at_ease = (size / 2).max(SMALL_GROWTH);
    let in_quota = quota.saturating_sub(size).max(size / 8);
    let on_volume = room.map_or(u64::MAX, |room| room.saturating_sub(RESERVE).max(size / 64));
    size + at_ease.min(in_quota).min(on_volume)
}

/// A standby keeps as much history as its primary can, so that their hashes compare. It leaves room
/// for a second generation and for a rewrite.
pub(super) fn next_size_of_standby(size: u64, quota: u64, room: Option<u64>) -> u64 {
    let on_volume = room.map_or(u64::MAX, |room| size.saturating_add(room) / 3);
    quota.min(on_volume).max(size + (size / 8).max(RESERVE))
}

/// One bit for each entry of the `key` bucket, set if it is the version of a key at some revision.
pub(super) struct Live(Vec<u64>);

impl Live {
    pub fn find(database: &Database, revision: i64, keys_at_once: usize) -> Result<Self> {
        // Two keys with one fingerprint would lose one of them, so it has 128 bits and a random key.
        let hashers = [RandomState::new(), RandomState::new()];
        let mut live = Self(Vec::new());
        // Each walk settles the lowest fingerprints that are left, and finds where the next starts.
        let mut rest = Some([0; 2]);
        while let Some(start) = rest.take() {
            let (mut newest, mut index) = (BTreeMap::new(), 0);
            database.each_version(revision, |at, _, stored| {
                let key = key_of(stored)?;
                let fingerprint = hashers.each_ref().map(|hasher| hasher.hash_one(&key));
                if start <= fingerprint && rest.is_none_or(|end| fingerprint < end) {
                    if at.tombstone {
                        newest.remove(&fingerprint);
                    } else {
                        newest.insert(fingerprint, index);
                    }
                    if newest.len() > keys_at_once {
                        rest = newest.pop_last().map(|(highest, _)| highest);
                    }
                }
                index += 1;
                Ok(())
            })?;
            live.0.resize(usize::div_ceil(index, 64), 0);
            for index in newest.into_values() {
                live.0[index / 64] |= 1 << (index % 64);
            }
        }
        Ok(live)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn contains(&self, index: usize) -> bool {
        (self.0.get(index / 64)).is_some_and(|word| word & 1 << (index % 64) != 0)
    }
}
