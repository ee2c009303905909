//! What etcd keeps in its bbolt buckets.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use bytes::Bytes;

use super::bolt::{Bucket, Reader};
use super::error::{Error, Result, damaged};

pub(super) const SCHEDULED_COMPACTION: &[u8] = b"scheduledCompactRev";
pub(super) const FINISHED_COMPACTION: &[u8] = b"finishedCompactRev";

/// One version of a key, as etcd stores and sends it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// What a revision did to one key.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Put(KeyValue),
    Delete(Bytes),
}

/// The key of an entry in the `key` bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub main: i64,
    pub sub: i64,
    pub tombstone: bool,
}

impl Position {
    pub fn start_of(main: i64) -> Self {
        Self {
            main,
            sub: 0,
            tombstone: false,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parsed = || {
            let (main, rest) = bytes.split_first_chunk()?;
            let (sub, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
            let position = Self {
                main: i64::from_be_bytes(*main),
                sub: i64::from_be_bytes(*sub),
                tombstone: mark == b"t",
            };
            (position.main >= 0 && (mark.is_empty() || position.tombstone)).then_some(position)
        };
        parsed().ok_or_else(|| damaged("an entry is not keyed by a revision"))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mark: &[u8] = if self.tombstone { b"t" } else { b"" };
        [
            &self.main.to_be_bytes(),
            &b"_"[..],
            &self.sub.to_be_bytes(),
            mark,
        ]
        .concat()
    }
}

/// A minor version of etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// The newest storage version whose data directory is written without `etcdutl`.
    pub const NEWEST_NATIVE: Self = Self(3, 7);
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.trim().trim_start_matches('v').split('.');
        let mut next = || parts.next()?.parse().ok();
        let version = next().zip(next()).map(|(major, minor)| Self(major, minor));
        version.ok_or_else(|| Error::Invalid(format!("{text:?} is not a version like 3.6.0")))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// An etcd database, read-only: a snapshot, or the `db` file of a stopped member.
#[derive(Clone, Debug)]
pub struct Database {
    pub(super) bolt: Reader,
    pub(super) keys: Bucket,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(Reader::open(path)?)
    }

    pub(super) fn new(bolt: Reader) -> Result<Self> {
        match (bolt.bucket("key")?, bolt.bucket("meta")?) {
            (Some(keys), Some(_)) => Ok(Self { bolt, keys }),
            _ => Err(Error::Foreign(
                "it is the database of another program, or of a member that never started".into(),
            )),
        }
    }

    pub fn size(&self) -> u64 {
        self.bolt.size()
    }

    /// Checks the structure of the whole file, which is all that can be checked without a hash.
    pub fn verify(&self) -> Result<()> {
        self.bolt.verify()
    }

    /// The revision at which etcd would start.
    pub fn revision(&self) -> Result<i64> {
        let last = self.bolt.last_key(&self.keys)?;
        let last = last.map_or(Ok(0), |key| Position::parse(&key).map(|at| at.main))?;
        Ok(last.max(self.compact_revision()?).max(1))
    }

    /// The revision of the last compaction, finished or not; 0 if there was none.
    pub fn compact_revision(&self) -> Result<i64> {
        let mark = |name| match self.get("meta", name)? {
            Some(value) => Position::parse(&value).map(|at| at.main),
            None => Ok(0),
        };
        Ok(mark(SCHEDULED_COMPACTION)?.max(mark(FINISHED_COMPACTION)?))
    }

    /// The oldest etcd that opens this database. Only 3.6 and later record it.
    pub fn storage_version(&self) -> Result<Option<Version>> {
        let text = self.get("meta", b"storageVersion")?;
        text.map(|text| String::from_utf8_lossy(&text).parse())
            .transpose()
    }

    pub fn auth_enabled(&self) -> Result<bool> {
        Ok(self
            .get("auth", b"authEnabled")?
            .is_some_and(|on| on == [1]))
    }

    /// Rises with each change to users and roles.
    pub fn auth_revision(&self) -> Result<u64> {
        let stored = self.get("auth", b"authRevision")?;
        let bytes = stored.and_then(|bytes| bytes.try_into().ok());
        Ok(bytes.map_or(0, u64::from_be_bytes))
    }

    pub(super) fn get(&self, bucket: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.bolt.bucket(bucket)? {
            Some(bucket) => self.bolt.get(&bucket, key),
            None => Ok(None),
        }
    }
}
