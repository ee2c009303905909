//! The controllers of backups, and of the one-shot kinds.

pub mod backup;
pub mod copy;
pub mod defrag;
pub mod job;
pub mod snapshot;
pub mod user;
