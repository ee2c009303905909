//! The custom resources, and the names of everything made for them.

mod backup;
mod backup_copy;
mod cluster;
mod crds;
mod defrag;
mod key_restore;
mod limits;
mod location;
mod maintenance;
mod member;
pub mod names;
mod network_policy;
mod origin;
mod pod_settings;
mod reason;
mod request;
mod restore;
mod rollout;
mod site;
mod snapshot;
mod standby;
#[cfg(test)]
pub(crate) mod stored;
mod tls;
mod units;
mod user;
mod yaml;

pub use backup::*;
pub use backup_copy::*;
pub use cluster::*;
pub use crds::crds_yaml;
pub use defrag::*;
pub use key_restore::*;
pub use location::*;
pub use maintenance::*;
pub use member::*;
pub use network_policy::*;
pub use origin::*;
pub use pod_settings::*;
pub use reason::Reason;
pub use request::*;
pub use restore::*;
pub use rollout::*;
pub use site::*;
pub use snapshot::*;
pub use standby::*;
pub use tls::*;
pub use units::*;
pub use user::*;
pub use yaml::to_yaml;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Names an object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Reference {
    /// The object's name.
    #[serde(default)]
    #[schemars(length(max = 253))]
    pub name: String,
}

/// Keeps unset fields out of objects, so that a new field changes no stored hash.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
