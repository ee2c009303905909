//! Status, alarms, compaction and defragmentation.

use std::time::Duration;

use super::{CALL_TIMEOUT, Connection, Error, MemberId, Result, freeze, wire};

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
    pub revision: i64,
    pub term: u64,
    pub raft_index: u64,
    pub applied_index: u64,
    pub db_size: u64,
    pub db_size_in_use: u64,
    pub is_learner: bool,
    /// Active alarms, and "no leader". The alarm that freezes writes on purpose is left out.
    pub errors: Vec<String>,
}

impl Status {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.member_id)
    }

    /// The whole cluster's alarms, which etcd prints as `memberID:7 alarm:NOSPACE`.
    pub fn alarms(&self) -> impl Iterator<Item = Alarm> {
        self.errors.iter().filter_map(|error| {
            let field = |name| {
                error
                    .split_whitespace()
                    .find_map(|word| word.strip_prefix(name))
            };
            let kind = match field("alarm:")? {
                "NOSPACE" => AlarmKind::NoSpace,
                "CORRUPT" => AlarmKind::Corrupt,
                _ => return None,
            };
            let member = MemberId(field("memberID:").map_or(Ok(0), str::parse).ok()?);
            Some(Alarm { member, kind })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alarm {
    pub member: MemberId,
    pub kind: AlarmKind,
}

/// The values are etcd's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AlarmKind {
    NoSpace = 1,
    Corrupt = 2,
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
            revision: status.header.revision,
            term: status.raft_term,
            raft_index: status.raft_index,
            applied_index: status.applied_index,
            db_size: status.db_size,
            db_size_in_use: status.db_size_in_use,
            is_learner: status.is_learner,
            errors: Vec::from_iter(status.errors.into_iter().filter(|e| !freeze::is_mark(e))),
        })
    }

    /// Rewrites this member's database, which freezes it meanwhile. The deadline grows with
    /// `db_size`, since giving up early would not stop etcd.
    pub async fn defragment(&self, db_size: u64) -> Result<()> {
        let allowance = rewrite_allowance(db_size);
        let patient = self.with_timeout(self.timeout.max(allowance));
        patient.call(wire::DEFRAGMENT, ()).await
    }

    /// The whole cluster's alarms. Asking costs a raft entry; [`Status::errors`] is free.
    pub async fn alarms(&self) -> Result<Vec<Alarm>> {
        let request = wire::AlarmRequest::default();
        let response: wire::AlarmResponse = self.call(wire::ALARM, request).await?;
        let known = |alarm: wire::AlarmMember| {
            let kinds = [AlarmKind::NoSpace, AlarmKind::Corrupt];
            let kind = kinds.into_iter().find(|&kind| kind as i32 == alarm.alarm)?;
            let member = MemberId(alarm.member_id);
            (alarm.member_id != freeze::ACCUSED).then_some(Alarm { member, kind })
        };
        Ok(response.alarms.into_iter().filter_map(known).collect())
    }

    pub async fn disarm(&self, alarm: Alarm) -> Result<()> {
        let request = wire::AlarmRequest {
            action: wire::ALARM_DEACTIVATE,
            member_id: alarm.member.0,
            alarm: alarm.kind as i32,
        };
        self.call(wire::ALARM, request).await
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
        let request = wire::CompactRequest {
            revision,
            physical: true,
        };
        match self.call(wire::COMPACT, request).await {
            Err(Error::Compacted(_)) => Ok(()),
            result => result,
        }
    }
}
