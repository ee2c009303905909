//! The leases that a replay adds. The log does not say when one ended, so those
//! that hold no key go at each compaction, or they would pile up with the log's length.

use std::collections::BTreeMap;

use prost::Message;

use super::bolt::Reader;
use super::error::{Result, damaged};

/// Fewer than these are no reason to compact.
const FEW: usize = 100_000;

#[derive(Message)]
pub(super) struct Lease {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(int64, tag = "2")]
    pub ttl: i64,
}

/// A stored version without its key and value, which decoding then skips.
#[derive(Message)]
struct LeaseOnly {
    #[prost(int64, tag = "6")]
    lease: i64,
}

struct Grant {
    ttl: i64,
    /// The draft's revision when the lease was last granted.
    granted_at: i64,
    holds_key: bool,
}

#[derive(Default)]
pub(super) struct Leases {
    /// By ID, in the order of the bucket.
    grants: BTreeMap<[u8; 8], Grant>,
    last_granted_at: i64,
    /// How many the last compaction left.
    kept: usize,
    has_changed: bool,
}

impl Leases {
    /// Those of a database, which compactions then drop like any other.
    pub fn read(database: &Reader) -> Result<Self> {
        let mut leases = Self::default();
        if let Some(bucket) = database.bucket("lease")? {
            let mut entries = database.cursor(&bucket)?;
            while let Some(entry) = entries.advance()? {
                let lease = Lease::decode(entry.value);
                let Lease { id, ttl } = lease.map_err(|_| damaged("a lease cannot be decoded"))?;
                leases.grant(id, ttl, 0);
            }
        }
        (leases.kept, leases.has_changed) = (leases.grants.len(), false);
        Ok(leases)
    }

    /// Whether the entries have changed since the last call.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn ttl(&self, id: i64) -> Option<i64> {
        self.grants.get(&id.to_be_bytes()).map(|grant| grant.ttl)
    }

    pub fn grant(&mut self, id: i64, ttl: i64, revision: i64) {
        let grant = Grant {
            ttl,
            granted_at: revision,
            holds_key: false,
        };
        let before = self.grants.insert(id.to_be_bytes(), grant);
        self.has_changed |= before.is_none_or(|before| before.ttl != ttl);
        self.last_granted_at = revision;
    }

    pub fn have_piled_up(&self) -> bool {
        self.grants.len() > FEW + self.kept * 3 / 2
    }

    /// Notes the lease of a version that survives a compaction.
    pub fn keep_for(&mut self, stored: &[u8]) -> Result<()> {
        if self.grants.is_empty() {
            return Ok(());
        }
        let version = LeaseOnly::decode(stored);
        let version = version.map_err(|_| damaged("a stored key cannot be decoded"))?;
        if let Some(grant) = self.grants.get_mut(&version.lease.to_be_bytes()) {
            grant.holds_key = true;
        }
        Ok(())
    }

    /// Ends a compaction. The last grants stay too: their keys may be yet to come.
    pub fn drop_unused(&mut self) {
        self.grants.retain(|_, grant| {
            std::mem::take(&mut grant.holds_key) || grant.granted_at == self.last_granted_at
        });
        (self.kept, self.has_changed) = (self.grants.len(), true);
    }

    /// The entries for the `lease` bucket, in order.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = ([u8; 8], Vec<u8>)> {
        self.grants.iter().map(|(&key, &Grant { ttl, .. })| {
            let id = i64::from_be_bytes(key);
            (key, Lease { id, ttl }.encode_to_vec())
        })
    }
}
