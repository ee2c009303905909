//! Changes etcd's authentication.

use super::{Actor, StepError};
use crate::{
    api::names,
    controllers::cluster::model::{AuthChange, SecretWrite},
    etcd::{self, Login},
    runtime::{active_tls::ActiveTls, users::AlignError},
};

pub async fn act(actor: &Actor<'_>, action: AuthChange) -> Result<(), StepError> {
    let material = &actor.observed.security;
    let stored = |password: &Option<String>| {
        let lacking = || etcd::Error::Invalid("root's password is not stored yet".into());
        password.clone().ok_or_else(lacking)
    };
    let (active_tls, mut admin) = (&material.active_tls, actor.leader()?.admin().await?);
    match action {
        AuthChange::Enable => Ok(admin.enable_auth(&stored(&active_tls.password)?).await?),
        AuthChange::Disable => Ok(admin.disable_auth().await?),
        AuthChange::KeepPassword => {
            let present = Login::root(&stored(&active_tls.password)?);
            Ok(admin.set_password(&present).await?)
        }
        AuthChange::ChangePassword => {
            let next = stored(&active_tls.next_password)?;
            admin.set_password(&Login::root(&next)).await?;
            // The next pass would find this out too, but only after it had failed to log in.
            let changed = ActiveTls {
                password: Some(next),
                next_password: None,
                ..active_tls.clone()
            };
            let write = SecretWrite {
                name: names::active_tls(&actor.observed.observation.spec.name),
                current: material.secret.clone(),
                data: changed.data(),
            };
            write.store(actor).await
        }
    }
}

impl From<AlignError> for StepError {
    fn from(error: AlignError) -> Self {
        match error {
            AlignError::Kubernetes(error) => error.into(),
            AlignError::Etcd(etcd::Error::Auth(cause)) => Self::Failed(anyhow::anyhow!(
                "no client is let in until revoked users are removed from the data, which etcd refuses ({cause}); set spec.auth with its root password"
            )),
            AlignError::Etcd(error) => error.into(),
        }
    }
}
