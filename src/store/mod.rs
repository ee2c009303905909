//! Backup folders: the stores behind them, streaming in and out, codecs, manifests and retention.

mod backend;
mod buffer;
mod catalog;
mod client;
mod codec;
mod copy;
mod digest;
mod disk;
mod download;
mod draft;
mod fetch;
mod folder;
mod history;
pub mod log;
mod manifest;
mod remote;
mod retention;
mod retry;
mod selection;
mod succession;
mod upload;

pub use backend::Entry;
pub use catalog::Catalog;
pub use codec::{Encoder, Identities};
pub use digest::{Digest, SnapshotHasher};
pub use download::{Download, Verified};
pub use draft::{Draft, finish_clean_ups};
pub use folder::Folder;
pub use history::{Choice, History, Route, Timeline};
pub use manifest::{Manifest, Revisions};
pub use selection::{Found, Selection};
pub use succession::{InUse, Writer};
pub use upload::Uploaded;

/// Stored bytes are not what was written, as opposed to a store that fails to deliver them.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);

const MIB: usize = 1 << 20;

fn random_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}
