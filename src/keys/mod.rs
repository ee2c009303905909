//! Some of a cluster's keys, as they are or were: in a running etcd, a backup folder or a snapshot.

mod backup;
mod live;
mod origin;
mod scope;
mod state;
mod text;

pub use backup::{Backup, Source};
pub use live::Live;
pub use origin::{Origin, Since, Span};
pub use scope::{Objects, Scope};
pub use state::{State, Values, Version};
pub use text::{escape, escape_lines};

use std::ops::RangeInclusive;

use jiff::Timestamp;

pub(crate) use crate::datadir::Change;

/// One change to one key.
pub struct Record {
    pub revision: i64,
    /// The write lies between these. Only the log of a backup folder has times.
    pub time: Option<RangeInclusive<Timestamp>>,
    pub change: Change,
}

impl Record {
    pub fn key(&self) -> &[u8] {
        key_of(&self.change)
    }
}

fn key_of(change: &Change) -> &[u8] {
    match change {
        Change::Put(version) => &version.key,
        Change::Delete(key) => key,
    }
}

/// An event as a watch sends it and the log keeps it.
fn decode_event(is_delete: bool, key_value: bytes::Bytes) -> anyhow::Result<(i64, Change)> {
    let version = <crate::datadir::KeyValue as prost::Message>::decode(key_value);
    let version = version.map_err(|_| anyhow::anyhow!("an event cannot be decoded"))?;
    Ok(match is_delete {
        true => (version.mod_revision, Change::Delete(version.key)),
        false => (version.mod_revision, Change::Put(version)),
    })
}
