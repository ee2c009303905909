//! Questions that take a walk over every stored version. Each holds a fingerprint
//! of every live key in memory; a restore asks none of them.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use prost::Message;
use serde::Serialize;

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
        let (compacted, newest) = (self.compact_revision()?, self.revision()?);
        if !(compacted..=newest).contains(&revision) {
            return Err(Error::Invalid(format!(
                "revision {revision} is outside this database's {compacted} to {newest}"
            )));
        }
        let fingerprints = RandomState::new();
        let mut alive = HashMap::new();
        if compacted > 0 {
            self.each_version(revision, |at, _, stored| {
                let fingerprint = fingerprints.hash_one(key_of(stored)?);
                if at.tombstone {
                    alive.remove(&fingerprint);
                } else {
                    alive.insert(fingerprint, (at.main, at.sub));
                }
                Ok(())
            })?;
        }
        let mut hash = crc32c::crc32c(b"key");
        self.each_version(revision, |at, raw_key, stored| {
            let superseded = at.main <= compacted
                && !alive.is_empty()
                && alive.get(&fingerprints.hash_one(key_of(stored)?)) != Some(&(at.main, at.sub));
            if !(superseded || at.tombstone && at.main == compacted) {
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
