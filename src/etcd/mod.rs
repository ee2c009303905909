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
mod link;
mod maintenance;
pub mod member_metrics;
mod membership;
mod metrics;
mod page;
mod pool;
mod security;
mod snapshot;
mod watch;
mod wire;

pub use alarms::{Alarm, AlarmKind};
pub use auth::{Admin, Grants, ROOT};
pub use cluster::{Cluster, SnapshotSource, Survey};
pub use connection::{CALL_TIMEOUT, Connection};
pub use endpoint::Endpoint;
pub use error::Error;
pub use freeze::Freeze;
pub use hash_check::{Finding, compare};
pub use maintenance::{KvHash, Status, rewrite_allowance};
pub use membership::{Consistency, Member, MemberId, Membership, Promotion};
pub use metrics::CallMetrics;
pub use pool::Pool;
pub use security::{Identity, Login, Security, Tls};
pub use snapshot::SnapshotStream;
pub use watch::{Watch, WatchEvent, WatchReply};

pub type Result<T, E = Error> = std::result::Result<T, E>;
