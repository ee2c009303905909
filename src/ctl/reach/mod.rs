//! The way from a kubeconfig to a member.

mod cluster;
pub mod credentials;
mod kube;
mod manager;
mod tunnel;

pub use self::kube::{Kind, Kube, bare_name};
pub use cluster::{Cluster, Link};
pub use manager::Manager;
pub use tunnel::{Destination, Tunnel};
