//! Clients of a cluster that the operator runs.

use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{Namespace, ROOT_PASSWORD, ROOT_SECRET};
use crate::{TIMEOUT, wait_for};

impl Namespace {
    /// The `tls` and `auth` of a default cluster. Creates the root Secret if there is none.
    pub async fn secure_spec(&self) -> Result<Value> {
        if self.find("Secret", ROOT_SECRET).await?.is_none() {
            let login = [("username", "root"), ("password", ROOT_PASSWORD)];
            self.create_secret(ROOT_SECRET, &login).await?;
        }
        Ok(json!({
            "tls": {"client": {"managed": {}}, "peer": {"managed": {}}},
            "auth": {"enabled": true, "rootCredentialsSecretRef": {"name": ROOT_SECRET}},
        }))
    }

    /// Access to a cluster: as root by certificate if the operator issues one, else with no TLS and
    /// no login until they are added.
    pub fn etcd(&self, cluster: &str) -> EtcdAccess {
        EtcdAccess {
            namespace: self.clone(),
            cluster: cluster.into(),
            tls: None,
            login: None,
        }
    }
}

#[derive(Clone)]
pub(super) enum Tls {
    Secret(String),
    Given(Box<TlsOptions>),
}

/// Dials addresses and checks certificates against names, so that no DNS cache is in the way.
#[derive(Clone)]
pub struct EtcdAccess {
    pub(super) namespace: Namespace,
    pub(super) cluster: String,
    tls: Option<Tls>,
    login: Option<(String, String)>,
}

impl EtcdAccess {
    /// Trusts a Secret's `ca.crt` and presents its `tls.crt`, if any. Each dial reads it anew.
    pub fn with_tls_secret(mut self, secret: &str) -> Self {
        self.tls = Some(Tls::Secret(secret.into()));
        self
    }

    pub fn with_tls(mut self, options: TlsOptions) -> Self {
        self.tls = Some(Tls::Given(options.into()));
        self
    }

    pub fn with_login(mut self, user: &str, password: &str) -> Self {
        self.login = Some((user.into(), password.into()));
        self
    }

    /// A client of the Service `C-client`, once that answers.
    pub async fn client(&self) -> Result<Client> {
        wait_for("the client Service to answer", TIMEOUT, || async {
            let mut client = self.dial_service().await?;
            client.member_list().await?;
            Ok(client)
        })
        .await
    }

    /// A client of the Service `C-client`, with no wait and no retry.
    pub async fn dial_service(&self) -> Result<Client> {
        let name = format!("{}-client", self.cluster);
        let service = self.namespace.get("Service", &name).await?;
        self.dial(&service["spec"]["clusterIP"], &name).await
    }

    /// A client of one member's present Pod, with no wait and no retry.
    pub async fn member(&self, member: &str) -> Result<Client> {
        let pod = self.namespace.get("Pod", member).await?;
        let name = format!("{member}.{}", self.cluster);
        self.dial(&pod["status"]["podIP"], &name).await
    }

    /// The name of the member that says it leads.
    pub async fn leader(&self) -> Result<String> {
        wait_for("a leader", TIMEOUT, || async {
            for member in self.namespace.members(&self.cluster).await? {
                let status = async { anyhow::Ok(self.member(&member).await?.status().await?) };
                if let Ok(status) = status.await
                    && status.header().map(|header| header.member_id()) == Some(status.leader())
                {
                    return Ok(member);
                }
            }
            anyhow::bail!("no member leads")
        })
        .await
    }

    async fn dial(&self, address: &Value, name: &str) -> Result<Client> {
        let address = address
            .as_str()
            .with_context(|| format!("{name} has no address"))?;
        let mut options = ConnectOptions::new()
            .with_connect_timeout(Duration::from_secs(3))
            .with_timeout(Duration::from_secs(30));
        if let Some((user, password)) = &self.login {
            options = options.with_user(user, password);
        }
        let mut scheme = "http";
        let issued = match &self.tls {
            Some(_) => None,
            None => self.issued().await?,
        };
        if let Some(tls) = self.tls.as_ref().or(issued.as_ref()) {
            let tls = match tls {
                Tls::Given(options) => (**options).clone(),
                Tls::Secret(secret) => self.read_tls(secret).await?,
            };
            options =
                options.with_tls(tls.domain_name(format!("{name}.{}.svc", self.namespace.name)));
            scheme = "https";
        }
        Ok(Client::connect([format!("{scheme}://{address}:2379")], Some(options)).await?)
    }

    pub(super) async fn issued(&self) -> Result<Option<Tls>> {
        let cluster = self.namespace.find("EtcdCluster", &self.cluster).await?;
        let managed = cluster.is_some_and(|c| c["spec"]["tls"]["client"]["managed"].is_object());
        Ok(managed.then(|| Tls::Secret(format!("{}-operator-client-tls", self.cluster))))
    }

    async fn read_tls(&self, name: &str) -> Result<TlsOptions> {
        let secret: Secret = serde_json::from_value(self.namespace.get("Secret", name).await?)?;
        client_tls(&secret).with_context(|| format!("cannot use the Secret {name}"))
    }
}

/// Trusts a Secret's `ca.crt` and presents its `tls.crt`, if any.
pub fn client_tls(secret: &Secret) -> Result<TlsOptions> {
    let entry = |key| secret.data.as_ref()?.get(key);
    let ca = entry("ca.crt").context("it has no ca.crt")?;
    let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(&ca.0));
    Ok(match (entry("tls.crt"), entry("tls.key")) {
        (Some(cert), Some(key)) => tls.identity(Identity::from_pem(&cert.0, &key.0)),
        _ => tls,
    })
}
