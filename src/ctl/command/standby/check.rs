//! What must hold before a switchover stops any write.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::{
    agent_api::text,
    api::{Backup, EtcdKeyRestore, EtcdUser, Standby, Version, names},
    ctl::{
        client::Cluster,
        objects::{kind, parse, readable},
    },
    runtime::{active_tls::ActiveTls, users::credentials},
};

pub fn is_promoted_from(to: &Cluster, from: &Cluster) -> bool {
    let source = to
        .status()
        .and_then(|it| Some(&it.restored_from.as_ref()?.cluster_id));
    let is_standby = |cluster: &Cluster| cluster.object().is_ok_and(|it| it.standby().is_some());
    is_standby(from) && !is_standby(to) && source.is_some() && source == id(from)
}

fn id(cluster: &Cluster) -> Option<&String> {
    cluster.status()?.cluster_id.as_ref()
}

pub fn follows(from: &Cluster, to: &Cluster) -> Result<()> {
    let (object, arguments) = (to.object()?, to.as_arguments());
    let has = object.standby().filter(|_| object.spec.standby.is_some());
    let has = has.with_context(|| {
        format!("{arguments} is no standby; give it spec.standby, and wait until it is Ready")
    })?;
    ensure!(
        has.cluster_id.is_some() && has.cluster_id.as_ref() == id(from),
        "{arguments} has no data of {} yet, or follows another cluster; see `kubectl etcd status {arguments}`",
        from.as_arguments()
    );
    Ok(())
}

/// Whether the old primary will be able to follow the new one.
pub async fn can_read(from: &Cluster, standby: &Standby, folder: &Backup) -> Result<()> {
    let (spec, name) = (&from.object()?.spec, from.as_arguments());
    ensure!(
        spec.backup
            .as_ref()
            .is_some_and(|it| it.continuous.is_some()),
        "{name} has no continuous backup; set spec.backup.continuous"
    );
    let identity = standby
        .identity_secret_ref
        .as_ref()
        .or(spec.backup_identity());
    let remedy = format!(
        "correct that, or give {name} a spec.standby that works there, together with the annotation {}",
        names::HOLD_DEMOTION_ANNOTATION
    );
    ensure!(
        identity.is_some() || folder.encryption.is_none(),
        "the standby's backups will be encrypted, and no identitySecretRef names their key; {remedy}"
    );
    ensure!(
        spec.backup_to(&standby.source).is_none(),
        "both clusters name the same backup folder, and each needs its own; {remedy}"
    );
    for secret in standby
        .source
        .secrets()
        .into_iter()
        .chain(identity.map(|it| &*it.name))
    {
        ensure!(
            from.kube.find::<Secret>(secret).await?.is_some(),
            "to follow the other site, {name} needs the Secret {secret}, which does not exist; {remedy}"
        );
    }
    Ok(())
}

/// Whether the standby is current, can run the data, and lets the primary's clients in.
pub async fn suits_clients(from: &Cluster, to: &Cluster, new_credentials: bool) -> Result<()> {
    let (primary, standby, name) = (from.object()?, to.object()?, to.as_arguments());
    for (cluster, kind) in [(to, "Ready"), (from, "Available"), (from, "BackupHealthy")] {
        let condition = cluster.object()?.condition(kind);
        if !cluster.object()?.is(kind) {
            let cause = condition.map_or("the operator has not seen it", |it| &it.message);
            bail!("{} is not {kind}: {cause}", cluster.as_arguments());
        }
    }
    let running = from
        .status()
        .and_then(|it| it.version.as_ref()?.parse::<Version>().ok());
    let wanted = standby.spec.members.version.at_least().series();
    ensure!(
        running.is_none_or(|it| it.series() <= wanted),
        "{name} would run an older minor version of etcd than the primary; raise its spec.version"
    );
    let has = |cluster: &crate::api::EtcdCluster| {
        (
            cluster.spec.client_tls().is_some(),
            cluster.spec.root_secret().is_some(),
        )
    };
    ensure!(
        has(primary) == has(standby),
        "only one of the two has client TLS or authentication; give {name} the primary's spec.tls and spec.auth"
    );
    ensure!(
        root_password(from).await? == root_password(to).await?,
        "root has another password for {name}; give its rootCredentialsSecretRef the primary's"
    );
    let mut differences = Vec::from_iter(authorities(from, to).await?);
    differences.extend(users(from, to).await?);
    ensure!(
        differences.is_empty() || new_credentials,
        "the primary's clients would be refused: {}. Copy these Secrets to the standby's namespace or, \
         if its clients have the standby's own, add --new-credentials",
        differences.join("; ")
    );
    Ok(())
}

/// The freeze would stop it half way.
pub async fn restores_no_keys(from: &Cluster) -> Result<()> {
    let all = readable::<EtcdKeyRestore>(&from.owned(&kind::<EtcdKeyRestore>()).await?);
    match all.iter().find(|it| !it.is_finished() && !it.spec.dry_run) {
        Some(it) => bail!(
            "EtcdKeyRestore {} is under way; wait for it, or delete it",
            it.name_any()
        ),
        None => Ok(()),
    }
}

async fn root_password(cluster: &Cluster) -> Result<Option<String>> {
    let Some(reference) = cluster.object()?.spec.root_secret() else {
        return Ok(None);
    };
    let entries = cluster
        .kube
        .secret(&reference.name)
        .await?
        .unwrap_or_default();
    Ok(entries
        .get("password")
        .map(|it| text::strip_line(&String::from_utf8_lossy(it)).into()))
}

async fn authorities(from: &Cluster, to: &Cluster) -> Result<Option<String>> {
    if from.object()?.spec.client_tls().is_none() {
        return Ok(None);
    }
    let port = async |cluster: &Cluster| {
        let secret = cluster
            .kube
            .get::<Secret>(&names::active_tls(&cluster.name))
            .await?;
        let port = ActiveTls::parse(&secret)?.client;
        port.with_context(|| format!("{} has no certificates yet", cluster.as_arguments()))
    };
    let (primary, standby, now) = (port(from).await?, port(to).await?, jiff::Timestamp::now());
    let is_shared =
        standby.is_accepted_by(&primary.trust, now) && primary.is_accepted_by(&standby.trust, now);
    Ok((!is_shared).then(|| {
        format!(
            "the standby has another CA (for managed TLS, the Secret {})",
            names::ca(&from.name)
        )
    }))
}

/// A missing EtcdUser is an error, since the promotion would remove its user.
async fn users(from: &Cluster, to: &Cluster) -> Result<Vec<String>> {
    let all = async |cluster: &Cluster| {
        let objects = cluster.owned(&kind::<EtcdUser>()).await?;
        objects
            .iter()
            .map(parse::<EtcdUser>)
            .collect::<Result<Vec<_>>>()
    };
    let login = async |cluster: &Cluster, user: &EtcdUser| {
        let entries = cluster
            .kube
            .secret(&credentials::secret_name(user))
            .await?
            .unwrap_or_default();
        anyhow::Ok(credentials::IDENTIFYING.map(|key| entries.get(key).cloned()))
    };
    let (theirs, mut differences) = (all(to).await?, Vec::new());
    for user in all(from).await? {
        let (name, place) = (user.name_any(), &to.kube.namespace);
        let twin = theirs.iter().find(|it| it.name_any() == name);
        let twin = twin.with_context(|| {
            format!("the standby has no EtcdUser {name}; create it in namespace {place}")
        })?;
        ensure!(
            (&user.spec.permissions, user.spec.root_role)
                == (&twin.spec.permissions, twin.spec.root_role),
            "the standby's EtcdUser {name} has other rights; give it the primary's"
        );
        if login(from, &user).await? != login(to, twin).await? {
            differences.push(format!(
                "EtcdUser {name} has other credentials (the Secret {})",
                credentials::secret_name(&user)
            ));
        }
    }
    Ok(differences)
}
