//! The rules that form a cluster, and that add, replace and restart its members.

pub mod bootstrap;
pub mod damage;
pub mod downgrade;
pub mod existing_data;
pub mod join;
pub mod labels;
pub mod links;
pub mod placement;
pub mod pods;
pub mod raft_log;
pub mod record;
pub mod remove;
pub mod roll;
mod snapshot_count;
