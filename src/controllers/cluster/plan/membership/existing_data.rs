//! A new cluster starts neither empty beside its backups, nor on other data than it was told to
//! restore.

use crate::controllers::cluster::{
    model::{BackupFolder, Check, Observation, View},
    plan::{
        step::{Next, Step},
        wait::{BootstrapWait, Wait},
    },
};

/// For a cluster of which nothing but claims exists. They are its own if it has formed before.
pub fn check_claims(observation: &Observation) -> Option<Next> {
    if observation.marked_initialized || observation.recorded_id.is_some() {
        return None;
    }
    let (spec, members) = (&observation.spec, observation.members.values());
    let mut claims = members
        .filter_map(|facts| facts.volume.as_ref())
        .filter(|claim| claim.retained.is_none())
        .peekable();
    claims.peek()?;
    if claims.all(|claim| claim.terminating) {
        return Some(Next::Wait(Wait::Leftovers));
    }
    let other_data = spec.restore && !observation.bootstrap.claims_are_restored;
    (other_data && Check::RestoreOverClaims.is_on()).then(|| {
        Next::Wait(Wait::Bootstrap(BootstrapWait::RetainedClaims {
            cluster: spec.name.clone(),
            namespace: spec.namespace.clone(),
        }))
    })
}

/// `None` lets the first members start.
pub fn check_folder(view: &View) -> Option<Next> {
    let wait = match &view.observation.bootstrap.folder {
        _ if Check::InitializedByBackups.is_off() => return None,
        BackupFolder::Irrelevant | BackupFolder::Empty => return None,
        BackupFolder::Unchecked => {
            let (steps, wait) = (vec![Step::InspectFolder], BootstrapWait::Checking);
            return Next::with_event(steps, wait.reason(), wait.to_string());
        }
        BackupFolder::Checking => BootstrapWait::Checking,
        BackupFolder::Unreadable(cause) | BackupFolder::Unanswered(cause) => {
            BootstrapWait::Unreadable(cause.clone())
        }
        BackupFolder::HasBackups { uri } => BootstrapWait::BackupsExist {
            uri: uri.clone(),
            cluster: view.spec.name.clone(),
            namespace: view.spec.namespace.clone(),
        },
    };
    Some(Next::Wait(Wait::Bootstrap(wait)))
}

impl View<'_> {
    /// Whether an EtcdRestore may work on this cluster. One that fills a new cluster leaves it
    /// unformed until the switch, so that after a failure it can still be restored or start empty.
    pub fn takes_restores(&self) -> bool {
        self.state.initialized
            || self.state.restores.current.is_some()
            || matches!(
                self.observation.bootstrap.folder,
                BackupFolder::HasBackups { .. }
            )
    }
}
