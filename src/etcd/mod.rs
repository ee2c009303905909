//! The client for live etcd members. It knows nothing of Kubernetes.
//!
//! A [`Connection`] talks to exactly one member, because status, defragmentation and snapshots
//! concern one member. A [`Cluster`] chooses among several.

mod alarms;
mod auth;
mod bulk;
mod cluster;
mod connection;
mod endpoint;
mod error;
mod freeze;
mod hash_check;
pub(crate) mod http;
mod kv;
pub mod latency;
mod link;
mod maintenance;
pub mod member_metrics;
mod membership;
mod metrics;
mod page;
mod pool;
pub mod probe;
mod security;
mod snapshot;
mod watch;
mod wire;

pub use alarms::{Alarm, AlarmKind};
pub(crate) use auth::{Admin, Grants, ROOT};
pub use cluster::Cluster;
pub(crate) use cluster::SnapshotSource;
pub(crate) use connection::CALL_TIMEOUT;
pub use connection::Connection;
pub use endpoint::Endpoint;
pub use error::Error;
pub use freeze::Freeze;
pub(crate) use hash_check::{Finding, compare};
pub(crate) use kv::{Commit, GuardedWrite, Range};
pub(crate) use maintenance::{KvHash, Status, rewrite_allowance};
pub use membership::{Consistency, MemberId, Promotion};
pub(crate) use membership::{Member, Membership};
pub use metrics::CallMetrics;
pub use pool::Pool;
pub use security::{Identity, Login, Security, Tls};
pub(crate) use watch::{Watch, WatchEvent, WatchReply};

/// What etcd allows when no quota is set.
pub(crate) const DEFAULT_QUOTA: u64 = 2 << 30;

pub type Result<T, E = Error> = std::result::Result<T, E>;
