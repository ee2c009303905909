//! The controllers of the one-shot kinds.

mod job;
pub mod snapshot;
