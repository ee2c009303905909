//! The EtcdCluster controller: observe, plan, act.

mod act;
mod model;
mod observe;
mod plan;
mod reconcile;
mod render;
#[cfg(test)]
mod sim;
mod status;

pub use model::log_allowance;
pub use reconcile::reconcile;
