//! etcd's files at rest: the bbolt database, the WAL and the snap file.
//! Everything here is synchronous and touches no network.

pub mod bolt;
mod compact;
mod damage;
mod database;
mod draft;
mod error;
mod extract;
mod file;
mod inspect;
mod leases;
mod membership;
mod raft;
mod receive;
mod staging;
mod standby;
mod stopped;

pub(crate) use damage::find_damage;
pub(crate) use database::{Change, KeyValue};
pub use database::{Database, Version};
pub(crate) use draft::Draft;
pub use error::Error;
pub(crate) use extract::{Extract, Extractor};
pub(crate) use membership::Membership;
pub(crate) use receive::{Receiver, Trailer, size_by_header};
pub(crate) use staging::Staging;
pub(crate) use standby::{Generation, StandbyDir};
pub(crate) use stopped::{IfRunning, LockedDatabase};

#[cfg(test)]
mod tests;
