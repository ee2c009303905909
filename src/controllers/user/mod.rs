//! The EtcdUser controller: a user in etcd, its one role, and a Secret with its credentials.
//!
//! The role's name marks the user as ours. It is made before the user and removed after it, so a
//! user without it is somebody else's at every moment, and is left alone.

mod release;

use crate::{
    api::{EtcdCluster, EtcdUser, EtcdUserStatus, Reason, Version, names},
    etcd::{Admin, Connection, ROOT},
    runtime::{
        Context, Key, Next, access,
        conditions::{self, Condition},
        object::{self, NoCluster},
        users::{FINALIZER, Obstacle, account, credentials, is_provided, named},
    },
};
use jiff::Timestamp;
use kube::{ResourceExt, runtime::events::EventType};
use std::{sync::Arc, time::Duration};

/// How soon a change made directly in etcd is reverted.
const RESYNC: Duration = Duration::from_secs(60);
const WAITING: Duration = Duration::from_secs(2);

pub async fn reconcile(context: Arc<Context>, key: Key) -> anyhow::Result<Next> {
    let Some(user) = context.users.get(&key) else {
        return Ok(Next::OnChange);
    };
    let name = &user.spec.cluster_ref.name;
    let Some(found) = object::cluster(&context, &Key::new(&key.namespace, name)).await? else {
        return Ok(Next::After(5 * WAITING));
    };
    let outcome = match action(&user, found.as_deref()) {
        Action::Wait(why) => Err(why),
        Action::Provide(cluster) => provide(&context, &user, cluster).await,
        Action::Prepare(cluster) => prepare(&context, &user, cluster).await,
        Action::Revoke(cluster) => match revoke(&context, &user, cluster).await {
            Ok(()) => return Ok(Next::OnChange),
            Err(Obstacle(why)) => Err(Obstacle::new(
                why.reason,
                format!("the user is not revoked yet: {}", why.message),
            )),
        },
    };

    let mut status = EtcdUserStatus {
        observed_generation: user.metadata.generation,
        secret_name: Some(credentials::secret_name(&user)),
        ..user.status.clone().unwrap_or_default()
    };
    // Only a person can change these.
    let is_stalled = matches!(&outcome, Err(Obstacle(why)) if matches!(why.reason, Reason::UserExists | Reason::SecretExists | Reason::SecretKeyMissing));
    let wait = match &outcome {
        Ok(_) => {
            let renewal = found
                .as_deref()
                .ok()
                .and_then(credentials::renewal_interval);
            renewal.map_or(RESYNC, |interval| interval.min(RESYNC))
        }
        Err(_) if is_stalled => 5 * WAITING,
        Err(_) => WAITING,
    };
    let mut ready = outcome.unwrap_or_else(|Obstacle(condition)| condition);
    let (generation, now) = (user.metadata.generation, Timestamp::now());
    if let Ok(cluster) = found.as_deref() {
        let sufficient = release::judge(&user.spec, &running(&context, cluster));
        if ready.holds && !sufficient.holds {
            ready.message = format!("{}. {}", ready.message, sufficient.message);
        }
        conditions::set(
            &mut status.conditions,
            "ReleaseSufficient",
            sufficient,
            generation,
            now,
        );
    }
    conditions::set_ready(&mut status.conditions, ready, is_stalled, generation, now);
    if user.status.as_ref() != Some(&status) {
        context.write_status(&*user, &status).await?;
    }
    Ok(Next::After(wait.mul_f64(0.8 + 0.4 * fastrand::f64())))
}

/// The releases that the members run or, while none has said, the one that they will.
fn running(context: &Context, cluster: &EtcdCluster) -> Vec<Version> {
    let members = context.members.of(&Key::of(cluster));
    let reported =
        (members.iter()).filter_map(|it| it.status.as_ref()?.version.as_ref()?.parse().ok());
    let mut versions = Vec::from_iter(reported);
    versions.extend(
        versions
            .is_empty()
            .then_some(cluster.spec.members.version.at_least()),
    );
    versions.sort();
    versions
}

enum Action<'a> {
    Provide(&'a EtcdCluster),
    /// On a standby, whose promotion brings etcd's users in line.
    Prepare(&'a EtcdCluster),
    /// With no cluster, only the finalizer is left to remove.
    Revoke(Option<&'a EtcdCluster>),
    Wait(Obstacle),
}

fn action<'a>(user: &EtcdUser, cluster: Result<&'a EtcdCluster, &NoCluster>) -> Action<'a> {
    let name = &user.spec.cluster_ref.name;
    let cluster = match cluster {
        Ok(cluster) if cluster.metadata.deletion_timestamp.is_some() => Err(&NoCluster::Absent),
        cluster => cluster,
    };
    match (cluster, &user.metadata.deletion_timestamp) {
        (Ok(cluster), _) if cluster.spec.suspend => {
            let message = format!("spec.suspend is set on EtcdCluster {name}");
            Action::Wait(Obstacle::new(Reason::Suspended, message))
        }
        (Ok(cluster), None) if cluster.standby().is_some() => Action::Prepare(cluster),
        (Ok(cluster), Some(_)) if cluster.standby().is_some() => Action::Revoke(None),
        (Ok(cluster), None) => Action::Provide(cluster),
        (Ok(_) | Err(NoCluster::Absent), Some(_)) => Action::Revoke(cluster.ok()),
        (Err(missing), _) => {
            let (reason, message) = missing.explain(name);
            Action::Wait(Obstacle::new(reason, message))
        }
    }
}

/// Takes up a Secret that was copied from the other site, or else makes one.
async fn prepare(
    context: &Context,
    user: &EtcdUser,
    cluster: &EtcdCluster,
) -> Result<Condition, Obstacle> {
    check(user, cluster.spec.root_secret().is_some())?;
    if !is_provided(user) {
        object::set_finalizer(context, user, FINALIZER, true).await?;
        return Err(Obstacle::new(
            Reason::Standby,
            "its Secret is being prepared",
        ));
    }
    let secret = credentials::current(context, user).await?;
    credentials::store(context, user, cluster, secret.as_deref()).await?;
    credentials::check_secret_keys(user, cluster)?;
    let message = format!(
        "{}, and take effect when the standby is promoted",
        credentials::describe(user, cluster)
    );
    Ok(Condition::yes(Reason::Standby, message))
}

fn check(user: &EtcdUser, has_auth: bool) -> Result<(), Obstacle> {
    if user.name_any() == ROOT {
        return Err(Obstacle::new(
            Reason::UserExists,
            "root belongs to spec.auth",
        ));
    }
    // Without authentication, a certificate would open every key.
    if !has_auth {
        let message = "waiting for authentication to be on: see the cluster's spec.auth";
        return Err(Obstacle::new(Reason::AuthDisabled, message));
    }
    Ok(())
}

async fn provide(
    context: &Context,
    user: &EtcdUser,
    cluster: &EtcdCluster,
) -> Result<Condition, Obstacle> {
    let (key, name) = (Key::of(user), user.name_any());
    let role = account::role_of(&name);
    let enabled = cluster.status.as_ref().is_some_and(|s| s.auth_enabled);
    check(user, enabled && cluster.spec.root_secret().is_some())?;
    let secret = credentials::current(context, user).await?;
    // A user in place gets its certificate renewed even while etcd cannot be reached.
    let established = match &secret {
        Some(_) => Some(credentials::store(context, user, cluster, secret.as_deref()).await?),
        None => None,
    };

    let (connection, mut admin) = connect(context, cluster).await?;
    if account::is_taken(&connection, &mut admin, &name, established.as_ref()).await? {
        let message = format!(
            "etcd already has a user {name} that no EtcdUser made; delete it there, or choose another name"
        );
        return Err(Obstacle::new(Reason::UserExists, message));
    }
    object::set_finalizer(context, user, FINALIZER, true).await?;
    if !admin.has_role(&role).await? {
        admin.add_role(&role).await?;
    }
    let account = match established {
        Some(account) => account,
        None => credentials::store(context, user, cluster, None).await?,
    };
    // A restore brings other passwords.
    let data = cluster.status.as_ref().map(|status| &status.cluster_id);
    let inputs = (&account.login.password, user.resource_version(), data);
    let due = !context.checked.lately(&key, "password", inputs.clone());
    let changed = account.apply(&connection, &mut admin, user, due).await?;
    if due {
        context.checked.pass(&key, "password", inputs);
    }
    if changed {
        let message = format!("updated the etcd user {name} to match the spec");
        context
            .event(user, EventType::Normal, Reason::Applied, message)
            .await;
    }
    credentials::check_secret_keys(user, cluster)?;
    Ok(Condition::yes(
        Reason::Reconciled,
        credentials::describe(user, cluster),
    ))
}

/// The Secret is the garbage collector's to delete. A deleted cluster has no users to revoke.
async fn revoke(
    context: &Context,
    user: &EtcdUser,
    cluster: Option<&EtcdCluster>,
) -> Result<(), Obstacle> {
    if !is_provided(user) {
        return Ok(());
    }
    if let Some(cluster) = cluster {
        let name = user.name_any();
        if let Ok(Some(secret)) = credentials::current(context, user).await {
            named::record(context, user, cluster, &secret).await?;
        }
        let (connection, mut admin) = connect(context, cluster).await?;
        let account = credentials::account(context, user).await?;
        let taken = account::is_taken(&connection, &mut admin, &name, account.as_ref()).await?;
        account::remove(&mut admin, &name, taken).await?;
    }
    Ok(object::set_finalizer(context, user, FINALIZER, false).await?)
}

/// A session with a serving member that has caught up.
async fn connect(
    context: &Context,
    cluster: &EtcdCluster,
) -> Result<(Connection, Admin), Obstacle> {
    let (key, security) = (Key::of(cluster), access::security(context, cluster).await?);
    let mut last = Obstacle::new(Reason::ClusterUnreachable, "no member serves clients");
    let pods = context.pods.of(&key);
    let serving = pods
        .iter()
        .filter(|pod| access::is_member(pod) && pod.labels().contains_key(names::SERVING_LABEL));
    for endpoint in Vec::from_iter(serving.filter_map(|pod| access::endpoint(&key, pod))) {
        let connection = context.etcd.connection(&endpoint, &security)?;
        let connection = connection.with_timeout(Duration::from_secs(5));
        match connection.linearizable_revision().await {
            Ok(_) => return Ok((connection.clone(), connection.admin().await?)),
            Err(error) => last = error.into(),
        }
    }
    Err(last)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_deleted_user_keeps_its_finalizer_while_its_cluster_is_unreadable() {
        let metadata = json!({"deletionTimestamp": Timestamp::UNIX_EPOCH});
        let user = json!({"metadata": metadata, "spec": {"clusterRef": {"name": "c"}}});
        let user = from_value(user).unwrap();
        let waits = action(&user, Err(&NoCluster::Unreadable("unknown variant".into())));
        assert!(matches!(waits, Action::Wait(Obstacle(why)) if why.reason == "ObjectUnreadable"));
        assert!(matches!(
            action(&user, Err(&NoCluster::Absent)),
            Action::Revoke(None)
        ));
    }
}
