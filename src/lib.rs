//! An operator for etcd, and the agents that back it up and restore it.
//!
//! The product is the executable. The hidden modules are public only for it and for its tests, and
//! may change in any release.

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod api;
mod cluster;
#[doc(hidden)]
pub mod contract;
mod control;
#[doc(hidden)]
pub mod ctl;
#[doc(hidden)]
pub mod datadir;
#[doc(hidden)]
pub mod etcd;
#[doc(hidden)]
pub mod fleet;
mod hash;
#[doc(hidden)]
pub mod manager;
#[doc(hidden)]
pub mod pki;
#[doc(hidden)]
pub mod store;
mod task;
