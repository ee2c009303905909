//! The steps that make keys, write Secrets and change etcd's authentication.

use super::{
    Actor,
    error::{Outcome, StepError},
};
use crate::{
    api::names,
    controllers::cluster::{
        model::{AuthChange, issued_ports, tls_in_use},
        plan::security::certificates::next_active_tls,
        render::secrets::{authorities_data, is_up_to_date, secret_metadata, secrets_to_publish},
    },
    etcd::Login,
    pki::Authority,
    runtime::{
        Key,
        active_tls::{self, ActiveTls},
        secrets::{self, SecretData},
    },
};
use k8s_openapi::api::core::v1::Secret;

impl Actor<'_> {
    async fn store(&self, name: &str, current: Option<&Secret>, data: SecretData) -> Outcome {
        if !is_up_to_date(self.cluster(), current, &data) {
            let metadata = secret_metadata(self.cluster(), name);
            self.context.secrets.put(current, metadata, data).await?;
            tracing::info!(secret = name, "stored");
        }
        Ok(())
    }

    pub(super) async fn store_authorities(&self, renew: &[&str]) -> Outcome {
        let (inputs, now) = (&self.observed.secrets, self.observed.observation.now);
        let (name, secret) = inputs.authorities.as_ref().ok_or(StepError::Stale)?;
        let (cluster, secret) = (&*inputs.cluster, secret.as_deref());
        let mut data = authorities_data(inputs, secret, &tls_in_use(&self.observed.observation));
        for (port, lifetimes) in issued_ports(cluster, &inputs.stored, &self.observed.observation) {
            if let Some(lifetimes) = lifetimes.filter(|_| renew.contains(&port)) {
                let current = secret.and_then(|secret| active_tls::authority(secret, port).ok());
                let name = format!("etcd {port} CA of {}", Key::of(cluster));
                let next = Authority::generate(
                    &name,
                    active_tls::ca_validity(&lifetimes),
                    current.as_ref(),
                    now,
                )?;
                data.extend(secrets::data(active_tls::pair(port, next.stored())));
            }
        }
        self.store(name, secret, data).await
    }

    pub(super) async fn store_active_tls(&self) -> Outcome {
        let observation = &self.observed.observation;
        let (next, ..) =
            next_active_tls(&self.observed.secrets, observation, &mut |ca, request| {
                ca.issue(request, observation.now).map(Some)
            })?;
        self.replace_active_tls(&next).await
    }

    async fn replace_active_tls(&self, next: &ActiveTls) -> Outcome {
        let current = self
            .observed
            .secrets
            .active
            .as_ref()
            .map_err(|_| StepError::Stale)?;
        let name = names::active_tls(&self.observed.observation.spec.name);
        self.store(&name, current.as_deref(), next.data()).await
    }

    pub(super) async fn publish_certificates(&self, name: &str) -> Outcome {
        let inputs = &self.observed.secrets;
        let wanted = secrets_to_publish(inputs).remove(name);
        match (wanted, inputs.published.get(name)) {
            (Some(data), Some(Ok(current))) => self.store(name, current.as_deref(), data).await,
            _ => Err(StepError::Stale),
        }
    }

    pub(super) async fn change_auth(&self, change: AuthChange) -> Outcome {
        let stored = &self.observed.secrets.stored;
        let password = || stored.password.as_ref().ok_or(StepError::Stale);
        let mut admin = self.leader()?.admin().await?;
        match change {
            AuthChange::Enable => Ok(admin.enable_auth(password()?).await?),
            AuthChange::Disable => Ok(admin.disable_auth().await?),
            AuthChange::KeepPassword => Ok(admin.set_password(&Login::root(password()?)).await?),
            AuthChange::ChangePassword => {
                let next = stored.next_password.clone().ok_or(StepError::Stale)?;
                admin.set_password(&Login::root(&next)).await?;
                // The next observation would find this out too, but only after a failed login.
                self.replace_active_tls(&ActiveTls {
                    password: Some(next),
                    next_password: None,
                    ..stored.clone()
                })
                .await
            }
        }
    }
}
