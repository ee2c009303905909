//! An operator for etcd, and the agents that back it up and restore it.

pub mod agent;
pub mod api;
pub mod cluster;
pub mod contract;
pub mod control;
pub mod ctl;
pub mod datadir;
pub mod etcd;
pub mod fleet;
pub mod manager;
pub mod pki;
pub mod store;
pub mod task;
