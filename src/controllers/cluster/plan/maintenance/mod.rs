//! The rules of defragmentation, space and consistency.

pub mod compaction;
pub mod consistency;
pub mod defrag;
pub mod freeze;
pub mod space;
