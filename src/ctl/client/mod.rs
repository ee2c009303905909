//! The way from a kubeconfig to a member.

mod cluster;
pub mod credentials;
mod kubernetes;
mod manager;
mod tunnel;

pub use cluster::{Cluster, Link};
pub use kubernetes::{Kind, Kube, bare_name};
pub use manager::Manager;
pub use tunnel::{Destination, Tunnel};
