//! One controller for each kind. None imports another.

pub(crate) mod backup;
pub(crate) mod cluster;
pub(crate) mod copy;
pub(crate) mod defrag;
pub mod fleet;
pub(crate) mod key_restore;
pub(crate) mod snapshot;
pub(crate) mod user;
