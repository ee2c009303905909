//! Keeps etcd refusing writes for a final snapshot or a demotion.

use crate::{
    controllers::cluster::{
        model::View,
        plan::{
            gate,
            step::{Next, Step},
        },
    },
    etcd::Freeze,
};

/// Data that etcdutl has restored has its source's alarm too, and no annotation.
pub fn sync(view: &View) -> Option<Next> {
    let facts = &view.observation.maintenance;
    view.membership.filter(|_| view.state.initialized)?;
    match (view.observation.wants_freeze(), facts.freeze?) {
        (true, Freeze::Enforced) | (false, Freeze::Off) => None,
        (true, _) => Next::quietly(vec![Step::Freeze(gate::freeze(view)?)]),
        (false, _) => Next::quietly(vec![Step::Unfreeze]),
    }
}
