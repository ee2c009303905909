//! The parts of etcd's gRPC protocol that this module speaks itself.
//!
//! `etcd-client` lacks the linearizable member list, copies every snapshot chunk, and logs in
//! before its first call, which fails without quorum and on learners.

use bytes::Bytes;
use prost::Message;

#[derive(Clone, Copy)]
pub struct Method {
    pub path: &'static str,
    /// Asks a member that has no leader to say so at once, instead of letting the call hang.
    pub needs_leader: bool,
}

impl Method {
    const fn local(path: &'static str) -> Self {
        Self {
            path,
            needs_leader: false,
        }
    }

    const fn raft(path: &'static str) -> Self {
        Self {
            path,
            needs_leader: true,
        }
    }

    pub fn name(self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }
}

pub const AUTHENTICATE: Method = Method::raft("/etcdserverpb.Auth/Authenticate");
pub const AUTH_STATUS: Method = Method::raft("/etcdserverpb.Auth/AuthStatus");
pub const RANGE: Method = Method::raft("/etcdserverpb.KV/Range");
pub const DELETE_RANGE: Method = Method::raft("/etcdserverpb.KV/DeleteRange");
pub const COMPACT: Method = Method::raft("/etcdserverpb.KV/Compact");
pub const MEMBER_LIST: Method = Method::local("/etcdserverpb.Cluster/MemberList");
pub const MEMBER_ADD: Method = Method::raft("/etcdserverpb.Cluster/MemberAdd");
pub const MEMBER_PROMOTE: Method = Method::raft("/etcdserverpb.Cluster/MemberPromote");
pub const MEMBER_UPDATE: Method = Method::raft("/etcdserverpb.Cluster/MemberUpdate");
pub const MEMBER_REMOVE: Method = Method::raft("/etcdserverpb.Cluster/MemberRemove");
pub const MOVE_LEADER: Method = Method::raft("/etcdserverpb.Maintenance/MoveLeader");
pub const ALARM: Method = Method::raft("/etcdserverpb.Maintenance/Alarm");
pub const DOWNGRADE: Method = Method::raft("/etcdserverpb.Maintenance/Downgrade");
pub const STATUS: Method = Method::local("/etcdserverpb.Maintenance/Status");
pub const DEFRAGMENT: Method = Method::local("/etcdserverpb.Maintenance/Defragment");
pub const HASH_KV: Method = Method::local("/etcdserverpb.Maintenance/HashKV");
pub const SNAPSHOT: Method = Method::local("/etcdserverpb.Maintenance/Snapshot");

/// Declares messages as `field: Type = (prost attribute)`.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($attribute:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub struct $name { $(#[prost($($attribute)*)] pub $field: $type,)* }
    )*};
}

messages! {
    Header {
        cluster_id: u64 = (uint64, tag = "1"),
        member_id: u64 = (uint64, tag = "2"),
        revision: i64 = (int64, tag = "3"),
    }
    HeaderResponse {
        header: Header = (message, required, tag = "1"),
    }
    AuthenticateRequest {
        name: String = (string, tag = "1"),
        password: String = (string, tag = "2"),
    }
    AuthenticateResponse {
        token: String = (string, tag = "2"),
    }
    AuthStatusResponse {
        enabled: bool = (bool, tag = "2"),
        revision: u64 = (uint64, tag = "3"),
    }
    RangeRequest {
        key: String = (string, tag = "1"),
        count_only: bool = (bool, tag = "9"),
    }
    DeleteRangeRequest {
        key: String = (string, tag = "1"),
        range_end: String = (string, tag = "2"),
    }
    CompactRequest {
        revision: i64 = (int64, tag = "1"),
        physical: bool = (bool, tag = "2"),
    }
    Member {
        id: u64 = (uint64, tag = "1"),
        name: String = (string, tag = "2"),
        peer_urls: Vec<String> = (string, repeated, tag = "3"),
        client_urls: Vec<String> = (string, repeated, tag = "4"),
        is_learner: bool = (bool, tag = "5"),
    }
    MemberListRequest {
        linearizable: bool = (bool, tag = "1"),
    }
    MemberListResponse {
        header: Header = (message, required, tag = "1"),
        members: Vec<Member> = (message, repeated, tag = "2"),
    }
    MemberAddRequest {
        peer_url: String = (string, tag = "1"),
        is_learner: bool = (bool, tag = "2"),
    }
    MemberAddResponse {
        member: Member = (message, required, tag = "2"),
    }
    MemberRequest {
        id: u64 = (uint64, tag = "1"),
    }
    MemberUpdateRequest {
        id: u64 = (uint64, tag = "1"),
        peer_url: String = (string, tag = "2"),
    }
    StatusResponse {
        header: Header = (message, required, tag = "1"),
        version: String = (string, tag = "2"),
        db_size: u64 = (uint64, tag = "3"),
        leader: u64 = (uint64, tag = "4"),
        raft_index: u64 = (uint64, tag = "5"),
        raft_term: u64 = (uint64, tag = "6"),
        applied_index: u64 = (uint64, tag = "7"),
        errors: Vec<String> = (string, repeated, tag = "8"),
        db_size_in_use: u64 = (uint64, tag = "9"),
        is_learner: bool = (bool, tag = "10"),
        storage_version: String = (string, tag = "11"),
        downgrade: DowngradeInfo = (message, required, tag = "13"),
    }
    DowngradeInfo {
        enabled: bool = (bool, tag = "1"),
        target: String = (string, tag = "2"),
    }
    DowngradeRequest {
        action: i32 = (int32, tag = "1"),
        version: String = (string, tag = "2"),
    }
    AlarmRequest {
        action: i32 = (int32, tag = "1"),
        member_id: u64 = (uint64, tag = "2"),
        alarm: i32 = (int32, tag = "3"),
    }
    HashKvRequest {
        revision: i64 = (int64, tag = "1"),
    }
    HashKvResponse {
        hash: u32 = (uint32, tag = "2"),
        compact_revision: i64 = (int64, tag = "3"),
    }
    SnapshotResponse {
        remaining_bytes: u64 = (uint64, tag = "2"),
        blob: Bytes = (bytes = "bytes", tag = "3"),
    }
}
