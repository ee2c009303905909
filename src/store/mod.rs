//! Backup folders: the stores behind them, streaming in and out, codecs, manifests and retention.

mod archive;
mod backend;
mod buffer;
mod catalog;
mod claim;
mod client;
mod codec;
mod connector;
mod copy;
mod digest;
mod disk;
mod download;
mod draft;
mod endpoint;
mod fetch;
mod folder;
mod history;
mod leftovers;
pub mod log;
mod manifest;
mod remote;
mod retention;
mod retry;
mod rules;
mod selection;
mod stored;
mod succession;
mod unpack;
mod upload;
mod web;

pub(crate) use backend::Entry;
pub use catalog::Catalog;
pub use codec::Encoder;
pub(crate) use codec::Identities;
pub(crate) use digest::{Digest, SnapshotHasher};
pub(crate) use download::Download;
pub(crate) use draft::{Draft, finish_clean_ups};
pub use folder::Folder;
pub(crate) use history::{Choice, History, Route, Timeline};
pub use manifest::Manifest;
pub(crate) use manifest::Revisions;
pub(crate) use retry::is_unreachable;
pub use rules::Rule;
pub(crate) use selection::{Found, Selection};
pub(crate) use succession::{InUse, Writer};
pub(crate) use upload::Uploaded;

/// Stored bytes are not what was written, as opposed to a store that fails to deliver them.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);

const MIB: usize = 1 << 20;

fn random_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}
