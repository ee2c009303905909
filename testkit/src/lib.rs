//! What tests, the demo and the benchmarks run against. Never shipped.

pub mod apiserver;
pub mod cargo;
pub mod deploy;
pub mod harness;
pub mod http;
pub mod local;
pub mod previous;
pub mod process;
pub mod reference;
pub mod testbed;
pub mod tools;
mod wait;

pub use wait::{TIMEOUT, wait_for, wait_until};

/// The root of this checkout.
pub fn repository() -> &'static std::path::Path {
    let testkit = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    testkit.parent().unwrap_or(testkit)
}

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}
