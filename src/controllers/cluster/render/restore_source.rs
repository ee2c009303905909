//! Attaches the backup of a restore in place, and its mirrors, to the new member's Pod.

use crate::{
    agent_api::{self, Mirror, Place, RestoreJob},
    api::{Location, SecretFile},
    runtime::agent_pod::{Attachments, StoreUse},
};

/// Where nothing is mounted, so that the agent finds an empty folder.
const NOT_MOUNTED: &str = "/claim-not-mounted";

#[derive(Clone, Debug, Default)]
pub struct RestoreFrom {
    pub location: Location,
    pub mirror: Option<String>,
    pub identity: Option<SecretFile>,
    pub sha256: Option<String>,
    /// Should it be unreadable or emptied, it held no later revision than this.
    pub held_up_to: Option<i64>,
    /// Its ServiceAccount, if it has one, is not known to keep a Pod from being made.
    pub has_usable_account: bool,
    pub is_unmounted: bool,
}

impl RestoreFrom {
    pub fn new(location: Location) -> Self {
        Self {
            location,
            ..Self::default()
        }
    }
}

/// `identity` is the one that the EtcdRestore names, which then opens every folder.
pub fn attach(folders: &[RestoreFrom], identity: Option<&SecretFile>) -> (RestoreJob, Attachments) {
    let (mut attached, mut work) = (Attachments::default(), RestoreJob::default());
    for (from, prefix) in folders.iter().zip([""].into_iter().chain(Mirror::PREFIXES)) {
        let mut location = match from.location.pvc.as_ref().filter(|_| from.is_unmounted) {
            Some(pvc) => agent_api::Location::new(
                Place::Pvc {
                    mount: format!("{NOT_MOUNTED}/{}", pvc.claim_name).into(),
                },
                from.location.key(),
            ),
            None => attached.prefixed_store(prefix, &from.location, StoreUse::Read),
        };
        location.sha256 = location.sha256.or(from.sha256.clone());
        let identity_path = attached.prefixed_identity(prefix, identity.or(from.identity.as_ref()));
        match &from.mirror {
            None => {
                (work.location, work.identity_path) = (Some(location), identity_path);
                work.held_up_to = from.held_up_to;
            }
            Some(name) => work.mirrors.push(Mirror {
                location,
                name: Some(name.clone()),
                identity_path,
                held_up_to: from.held_up_to,
            }),
        }
    }
    if !work.mirrors.is_empty() {
        attached.make_secrets_optional();
        // A Pod has one ServiceAccount.
        let usable = folders.iter().filter(|from| from.has_usable_account);
        let mut accounts = usable.map(|it| &it.location.service_account_name);
        attached.service_account = accounts.find_map(Clone::clone);
    }
    (work, attached)
}
