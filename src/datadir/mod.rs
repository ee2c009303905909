//! etcd's files at rest: the bbolt database, the WAL and the snap file.
//! Everything here is synchronous and touches no network.

mod bolt;
mod compact;
mod damage;
mod database;
mod draft;
mod error;
mod file;
mod inspect;
mod leases;
mod membership;
mod raft;
mod receive;
mod staging;
mod stopped;

pub use damage::find_damage;
pub use database::{Change, Database, KeyValue, Version};
pub use draft::Draft;
pub use error::{Error, Result};
pub use inspect::{PrefixUsage, Summary};
pub use membership::{Member, Membership};
pub use receive::{Receiver, Trailer};
pub use staging::Staging;
pub use stopped::{IfRunning, LockedDatabase};

#[cfg(test)]
mod tests;
