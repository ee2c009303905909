//! The EtcdCluster controller: observe, plan, act.

mod act;
mod observation;
mod observe;
mod plan;
mod reconcile;
mod render;
mod roster;
<<<<<<< HEAD
#[cfg(test)]
mod sim;
=======
mod security;
>>>>>>> 697ab05 (wip)
mod status;
mod template;
mod upkeep;

pub use reconcile::reconcile;
