//! Questions that take a walk over every stored version. A restore asks none of them.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use prost::Message;
use serde::Serialize;

use super::compact::{KEYS_AT_ONCE, Live};
use super::database::{Database, Position};
use super::error::{Error, Result, damaged};

const LARGEST_PREFIXES: usize = 10;
/// Keys with further prefixes are counted under [`OTHER_PREFIXES`].
const MAX_PREFIXES: usize = 50_000;
const OTHER_PREFIXES: &[u8] = b"(other)";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub revision: i64,
    pub compact_revision: i64,
    pub keys: u64,
    pub size: u64,
    pub storage_version: Option<String>,
    pub auth_enabled: bool,
    pub largest_prefixes: Vec<PrefixUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PrefixUsage {
    /// Up to two path elements, such as `/registry/pods/`.
    pub prefix: String,
    pub keys: u64,
    /// Counts the versions that are not yet compacted too, since they fill the quota.
    pub bytes: u64,
}

/// A stored version without its value, which decoding then skips.
#[derive(Message)]
struct KeyOnly {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

pub(super) fn key_of(stored: &[u8]) -> Result<Vec<u8>> {
    let decoded = KeyOnly::decode(stored);
    Ok(decoded
        .map_err(|_| damaged("a stored key cannot be decoded"))?
        .key)
}

fn prefix_of(key: &[u8]) -> &[u8] {
    let key = &key[..key.len().min(128)];
    let slashes = (1..key.len()).filter(|&i| key[i] == b'/');
    slashes.take(2).last().map_or(key, |end| &key[..=end])
}

impl Database {
    /// Holds a fingerprint of every live key in memory.
    pub fn summary(&self) -> Result<Summary> {
        let fingerprints = RandomState::new();
        let mut alive = HashSet::new();
        let mut prefixes: HashMap<Vec<u8>, PrefixUsage> = HashMap::new();
        self.each_version(i64::MAX, |at, _, stored| {
            let key = key_of(stored)?;
            if key.is_empty() {
                return Ok(()); // the mark that a revision bump leaves
            }
            let mut prefix = prefix_of(&key);
            if prefixes.len() >= MAX_PREFIXES && !prefixes.contains_key(prefix) {
                prefix = OTHER_PREFIXES;
            }
            let usage = prefixes.entry(prefix.to_vec()).or_default();
            usage.bytes += stored.len() as u64;
            let fingerprint = fingerprints.hash_one(&key);
            if at.tombstone {
                usage.keys = usage.keys.saturating_sub(alive.remove(&fingerprint).into());
            } else {
                usage.keys += u64::from(alive.insert(fingerprint));
            }
            Ok(())
        })?;
        let named = prefixes.into_iter().map(|(prefix, usage)| PrefixUsage {
            prefix: String::from_utf8_lossy(&prefix).into_owned(),
            ..usage
        });
        let mut largest_prefixes: Vec<_> = named.collect();
        largest_prefixes.sort_by(|a, b| (b.bytes, &a.prefix).cmp(&(a.bytes, &b.prefix)));
        largest_prefixes.truncate(LARGEST_PREFIXES);
        Ok(Summary {
            revision: self.revision()?,
            compact_revision: self.compact_revision()?,
            keys: alive.len() as u64,
            size: self.size(),
            storage_version: self.storage_version()?.map(|version| version.to_string()),
            auth_enabled: self.auth_enabled()?,
            largest_prefixes,
        })
    }

    /// What etcd's HashKV call answers for `revision`.
    pub fn hash_kv(&self, revision: i64) -> Result<u32> {
        self.hash_kv_after(self.compact_revision()?, revision)
    }

    /// The same, had the database been compacted at `compacted`.
    pub fn hash_kv_after(&self, compacted: i64, revision: i64) -> Result<u32> {
        let (oldest, newest) = (self.compact_revision()?, self.revision()?);
        if !(oldest..=newest).contains(&revision) || !(oldest..=revision).contains(&compacted) {
            return Err(Error::Invalid(format!(
                "revision {revision} is outside this database's {oldest} to {newest}"
            )));
        }
        let live_at = |revision| Live::find(self, revision, KEYS_AT_ONCE);
        let kept = match compacted {
            0 => None,
            // With no key left, etcd hashes all that its compaction kept.
            _ => Some(live_at(revision)?)
                .filter(|live| !live.is_empty())
                .map_or_else(|| live_at(compacted), Ok)
                .map(Some)?,
        };
        let mut index = 0;
        let mut hash = crc32c::crc32c(b"key");
        self.each_version(revision, |at, raw_key, stored| {
            let is_kept = kept.as_ref().is_none_or(|live| live.contains(index));
            index += 1;
            if at.main > compacted || is_kept {
                hash = crc32c::crc32c_append(crc32c::crc32c_append(hash, raw_key), stored);
            }
            Ok(())
        })?;
        Ok(hash)
    }

    pub(super) fn each_version(
        &self,
        up_to: i64,
        mut visit: impl FnMut(Position, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = self.bolt.cursor(&self.keys)?;
        while let Some(entry) = cursor.advance()? {
            let at = Position::parse(entry.key)?;
            if at.main > up_to {
                break;
            }
            visit(at, entry.key, entry.value)?;
        }
        Ok(())
    }
}
