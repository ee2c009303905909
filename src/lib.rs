//! An operator for etcd, and the agents that back it up and restore it.
//!
//! The product is the executable. The hidden modules are public only for it and for its tests, and
//! may change in any release.

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod agent_api;
#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod controllers;
#[doc(hidden)]
pub mod ctl;
#[doc(hidden)]
pub mod datadir;
#[doc(hidden)]
pub mod etcd;

#[cfg(test)]
mod fuzz;
mod hash;
mod keys;
#[doc(hidden)]
pub mod manager;
mod objects;
#[doc(hidden)]
pub mod pki;
mod runtime;
#[doc(hidden)]
pub mod store;
