//! Keeps etcd refusing writes for as long as the cluster has the annotation of a final snapshot.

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
    match (&facts.frozen_by, facts.freeze?) {
        (Some(_), Freeze::Enforced) | (None, Freeze::Off) => None,
        (Some(_), _) => Next::quietly(vec![Step::Freeze(gate::freeze(view)?)]),
        (None, _) => Next::quietly(vec![Step::Unfreeze]),
    }
}
