//! Status, compaction, defragmentation and downgrades.

use std::time::Duration;

use super::{Alarm, CALL_TIMEOUT, Connection, Error, MemberId, Result, freeze, wire};

/// The slowest disk that work over the whole database allows for, in bytes a second.
const SLOWEST_REWRITE: u64 = 5 << 20;

/// The deadline for work over a whole database.
pub fn rewrite_allowance(db_size: u64) -> Duration {
    CALL_TIMEOUT + Duration::from_secs(db_size / SLOWEST_REWRITE)
}

/// What one member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub member_id: MemberId,
    pub cluster_id: u64,
    pub leader: Option<MemberId>,
    pub version: String,
    /// The oldest minor version that can open its files. Empty before 3.6.
    pub storage_version: String,
    /// The target of a downgrade that is enabled. No release before 3.6 tells.
    pub downgrade_target: Option<String>,
    pub revision: i64,
    pub term: u64,
    pub raft_index: u64,
    pub applied_index: u64,
    pub db_size: u64,
    pub db_size_in_use: u64,
    pub is_learner: bool,
    /// Active alarms, and "no leader". Those that freeze writes on purpose are left out.
    pub errors: Vec<String>,
}

impl Status {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.member_id)
    }

    /// The whole cluster's alarms.
    pub fn alarms(&self) -> impl Iterator<Item = Alarm> {
        self.errors.iter().filter_map(|error| Alarm::parse(error))
    }
}

/// The numbers of a version as etcd gives it. One that it does not give counts as the oldest.
pub(super) fn release(version: &str) -> [u32; 3] {
    let mut numbers = version.split(['.', '-']);
    [(); 3].map(|()| numbers.next().and_then(|n| n.parse().ok()).unwrap_or(0))
}

/// Hashes are comparable only at the same revision and the same `compact_revision`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvHash {
    pub hash: u32,
    pub compact_revision: i64,
}

impl Connection {
    pub async fn status(&self) -> Result<Status> {
        let status: wire::StatusResponse = self.call(wire::STATUS, ()).await?;
        Ok(Status {
            member_id: MemberId(status.header.member_id),
            cluster_id: status.header.cluster_id,
            leader: (status.leader != 0).then_some(MemberId(status.leader)),
            version: status.version,
            storage_version: status.storage_version,
            downgrade_target: status.downgrade.enabled.then_some(status.downgrade.target),
            revision: status.header.revision,
            term: status.raft_term,
            raft_index: status.raft_index,
            applied_index: status.applied_index,
            db_size: status.db_size,
            db_size_in_use: status.db_size_in_use,
            is_learner: status.is_learner,
            errors: Vec::from_iter(
                status
                    .errors
                    .into_iter()
                    .filter(|e| !Alarm::parse(e).is_some_and(freeze::is_mark)),
            ),
        })
    }

    /// Rewrites this member's database, which freezes it meanwhile. The deadline grows with
    /// `db_size`, since giving up early would not stop etcd.
    pub async fn defragment(&self, db_size: u64) -> Result<()> {
        let version = self.status().await?.version;
        // These can corrupt a member that receives the leader's snapshot meanwhile.
        if matches!(release(&version), [3, 4, ..38] | [3, 5, ..23] | [3, 6, ..5]) {
            self.linearizable_revision().await.map_err(|error| {
                error.map_message(|cause| format!("etcd {version} can corrupt a member that is defragmented while it is behind; wait until it has caught up with a quorum: {cause}"))
            })?;
        }
        let allowance = rewrite_allowance(db_size);
        let connection = self.with_timeout(self.timeout.max(allowance));
        connection.call(wire::DEFRAGMENT, ()).await
    }

    /// Has the leader lower the cluster version to `series`, and every member convert its storage.
    pub async fn enable_downgrade(&self, series: String) -> Result<()> {
        let request = wire::DowngradeRequest {
            action: 1,
            version: series,
        };
        self.call(wire::DOWNGRADE, request).await
    }

    /// Only 3.6 and later take this. They report success even where it has failed.
    pub async fn cancel_downgrade(&self) -> Result<()> {
        let request = wire::DowngradeRequest {
            action: 2,
            version: String::new(),
        };
        self.call(wire::DOWNGRADE, request).await
    }

    /// Hashes this member's keys up to `revision`, or all of them for 0.
    pub async fn hash_kv(&self, revision: i64) -> Result<KvHash> {
        let request = wire::HashKvRequest { revision };
        let response: wire::HashKvResponse = self.call(wire::HASH_KV, request).await?;
        Ok(KvHash {
            hash: response.hash,
            compact_revision: response.compact_revision,
        })
    }

    /// Drops history before `revision`, and waits until this member has freed its pages.
    /// A repeat is harmless.
    pub async fn compact(&self, revision: i64) -> Result<()> {
        match self.compact_once(revision).await {
            Err(Error::Compacted(_)) => Ok(()),
            result => result,
        }
    }

    /// `db_size_in_use` counts freed pages until two more commits, and NOSPACE stops the writes that
    /// would bring them. A physical compaction commits even when it is refused, as this one always is.
    pub async fn refresh_size_in_use(&self) -> Result<()> {
        self.compact(-1).await?;
        self.compact(-1).await
    }

    /// The same as `compact`, but fails if the history already starts there or later.
    pub async fn compact_once(&self, revision: i64) -> Result<()> {
        let request = wire::CompactRequest {
            revision,
            physical: true,
        };
        self.call(wire::COMPACT, request).await
    }
}
