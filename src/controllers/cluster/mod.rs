//! The EtcdCluster controller: observe, plan, act.

mod act;
mod advisories;
mod bootstrap;
mod care;
mod dns;
mod network_policy;
mod observation;
mod observe;
mod placement;
mod plan;
mod publish;
mod pulse;
mod reconcile;
mod render;
mod restore;
mod roster;
mod security;
#[cfg(test)]
mod sim;
mod status;
mod takeover;
mod template;
mod upkeep;

pub use reconcile::reconcile;
