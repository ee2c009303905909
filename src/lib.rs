//! An operator for etcd, and the agents that back it up and restore it.

pub mod datadir;
pub mod etcd;
