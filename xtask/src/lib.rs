//! What tests, the demo and the benchmarks run against. Never shipped.

pub mod local;
mod process;
pub mod tools;
mod wait;

pub use wait::{PATIENCE, wait_for, wait_until};
