//! What an EtcdUser becomes in etcd and in its Secret. A restore needs that too.

pub mod account;
mod align;
pub mod credentials;
pub mod named;

pub use align::{AlignError, align};

use super::conditions::Condition;
use crate::{
    api::{EtcdUser, Reason},
    etcd,
};
use kube::ResourceExt;

pub const FINALIZER: &str = "etcd-operator.cozystack.io/revoke";

/// Why a user is not as its spec asks.
pub struct Obstacle(pub Condition);

impl Obstacle {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self(Condition::no(reason, message))
    }
}

pub fn is_provided(user: &EtcdUser) -> bool {
    user.finalizers().iter().any(|name| name == FINALIZER)
}

impl From<etcd::Error> for Obstacle {
    fn from(error: etcd::Error) -> Self {
        Self::new(Reason::ClusterUnreachable, error.to_string())
    }
}

impl From<kube::Error> for Obstacle {
    fn from(error: kube::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<anyhow::Error> for Obstacle {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Reason::Error, format!("{error:#}"))
    }
}
