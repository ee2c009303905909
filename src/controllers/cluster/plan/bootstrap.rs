//! A new cluster starts neither empty beside its backups, nor on other data than it was told to restore.

use super::{
    Check,
    step::{Plan, Step},
    view::View,
    wait::Wait,
};
use crate::controllers::cluster::{
    bootstrap::{Folder, Hold},
    observation::Observation,
};

/// For a cluster of which nothing but claims exists. They are its own if it has formed before.
pub fn check_claims(observation: &Observation) -> Option<Plan> {
    if observation.marked_initialized || observation.recorded_id.is_some() {
        return None;
    }
    let (spec, members) = (&observation.spec, observation.members.values());
    let mut claims = members
        .filter_map(|seen| seen.volume.as_ref())
        .filter(|claim| claim.retained.is_none())
        .peekable();
    claims.peek()?;
    if claims.all(|claim| claim.terminating) {
        return Some(Plan::Wait(Wait::Leftovers));
    }
    let other_data = spec.restore && !observation.bootstrap.claims_are_restored;
    (other_data && Check::RestoreOverClaims.is_on()).then(|| {
        Plan::Wait(Wait::Bootstrap(Hold::RetainedClaims {
            cluster: spec.name.clone(),
            namespace: spec.namespace.clone(),
        }))
    })
}

/// `None` lets the first members start.
pub fn check_folder(view: &View) -> Option<Plan> {
    let hold = match &view.observation.bootstrap.folder {
        _ if Check::InitializedByBackups.is_off() => return None,
        Folder::Irrelevant | Folder::Empty => return None,
        Folder::Unchecked => {
            let (steps, hold) = (vec![Step::InspectFolder], Hold::Checking);
            return Plan::with_event(steps, hold.reason(), hold.to_string());
        }
        Folder::Checking => Hold::Checking,
        Folder::Unreadable(cause) | Folder::Unanswered(cause) => Hold::Unreadable(cause.clone()),
        Folder::HasBackups { uri } => Hold::BackupsExist {
            uri: uri.clone(),
            cluster: view.spec.name.clone(),
            namespace: view.spec.namespace.clone(),
        },
    };
    Some(Plan::Wait(Wait::Bootstrap(hold)))
}

impl View<'_> {
    /// Whether an EtcdRestore may work on this cluster. One that fills a new cluster leaves it
    /// unformed until the switch, so that after a failure both ways out are still open.
    pub(super) fn takes_restores(&self) -> bool {
        self.state.initialized
            || self.state.restores.current.is_some()
            || matches!(self.observation.bootstrap.folder, Folder::HasBackups { .. })
    }
}
