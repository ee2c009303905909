//! Short names for content.

use aws_lc_rs::digest::{SHA256, digest};

/// The first `bytes` of the SHA-256, in hex. Names and annotations keep these, so it cannot change.
pub fn short(content: impl AsRef<[u8]>, bytes: usize) -> String {
    hex::encode(&digest(&SHA256, content.as_ref()).as_ref()[..bytes])
}
