//! The EtcdCluster controller: observe, plan, act.

mod act;
mod advisories;
mod bootstrap;
mod dns;
mod health_check;
mod maintenance;
mod network_policy;
mod observation;
mod observe;
mod placement;
mod plan;
mod publish;
mod reconcile;
mod render;
mod restore;
mod security;
#[cfg(test)]
mod sim;
mod state;
mod status;
mod sync;
mod takeover;
mod template;

pub use reconcile::reconcile;
