//! Clients for the Kubernetes API and, through port-forwards, for the members.

mod cluster;
pub mod credentials;
mod kubernetes;
mod manager;
pub mod standby;
mod tunnel;

pub use cluster::{Cluster, Link};
pub use kubernetes::{Kube, bare_name};
pub use manager::Manager;
pub use tunnel::{Destination, Tunnel};
