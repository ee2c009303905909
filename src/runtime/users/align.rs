//! Makes the users in restored or retained data match their EtcdUsers, before clients are let in.

use super::{
    account::{self, ROLE_PREFIX},
    credentials,
};
use crate::{
    api::{EtcdCluster, EtcdUser},
    etcd::{self, Connection, ROOT},
    runtime::{Context, Key, untyped},
};
use kube::{ResourceExt, api::ListParams};
use std::collections::BTreeMap;

#[derive(Debug, thiserror::Error)]
pub enum AlignError {
    #[error(transparent)]
    Etcd(#[from] etcd::Error),
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
}

/// An EtcdUser whose Secret is gone loses its users too, and its controller then makes new ones.
/// Users that no EtcdUser made are left alone.
pub async fn align(
    context: &Context,
    cluster: &EtcdCluster,
    member: &Connection,
) -> Result<(), AlignError> {
    let key = Key::of(cluster);
    // Read live: a cache may still hold a deleted one, or lack a new one.
    let api = context.api::<EtcdUser>(&key.namespace);
    let mut users = Vec::new();
    for object in untyped::erase(api).list(&ListParams::default()).await? {
        match untyped::parse::<EtcdUser>(&object) {
            Ok(user) => users.push(user),
            // Leaving it out would revoke it.
            Err(error) if error.cluster.as_ref() == Some(&key.name) => {
                return Err(kube::Error::Service(error.into()).into());
            }
            Err(_) => {}
        }
    }
    users.retain(|user| {
        user.spec.cluster_ref.name == key.name && user.metadata.deletion_timestamp.is_none()
    });
    let mut accounts = BTreeMap::new();
    for user in &users {
        let account = credentials::account(context, user).await?;
        accounts.extend(account.map(|account| (user.name_any(), (user, account))));
    }

    let listed = async {
        let mut admin = member.admin().await?;
        etcd::Result::Ok((admin.roles().await?, admin))
    };
    let (roles, mut admin) = match listed.await {
        // Somebody else has turned authentication on, and keeps the users.
        Err(etcd::Error::Auth(_)) if cluster.spec.root_secret().is_none() && users.is_empty() => {
            return Ok(());
        }
        listed => listed?,
    };
    for name in roles.iter().filter_map(|r| r.strip_prefix(ROLE_PREFIX)) {
        if !accounts.contains_key(name) {
            account::remove(&mut admin, name, name == ROOT).await?;
        }
    }
    for (name, (user, account)) in &accounts {
        if name == ROOT || account::is_taken(member, &mut admin, name, Some(account)).await? {
            continue;
        }
        let role = account::role_of(name);
        if !roles.contains(&role) {
            // Without the finalizer, nothing would remove the user again.
            if !super::is_provided(user) {
                continue;
            }
            admin.add_role(&role).await?;
        }
        account.apply(member, &mut admin, user, true).await?;
    }
    for user in &users {
        context.wakers.users.wake(Key::of(user));
    }
    Ok(())
}
