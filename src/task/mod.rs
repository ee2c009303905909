//! The controllers of the one-shot kinds.

pub mod job;
pub mod snapshot;
pub mod user;
