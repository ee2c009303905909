//! A real kube-apiserver on top of a cluster that the operator runs.

use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use tempfile::TempDir;

use super::{EtcdAccess, Namespace, etcd::Tls};
use crate::apiserver::{self, STANDALONE};
use crate::local::{Pki, Port};
use crate::process::Server;

/// Listens on loopback until it is dropped. It has no controllers and no nodes.
pub struct ApiServer {
    /// Its namespace `default`.
    pub default: Namespace,
    _server: Server,
    _held: (Port, TempDir),
    certificates: Option<TempDir>,
}

impl EtcdAccess {
    /// As root by certificate if the operator issues one, else with no TLS.
    pub async fn apiserver(&self) -> Result<ApiServer> {
        let Some(Tls::Secret(name)) = self.issued().await? else {
            return self.apiserver_with("http", &[]).await;
        };
        let secret: Secret = serde_json::from_value(self.namespace.get("Secret", &name).await?)?;
        let (data, folder) = (secret.data.unwrap_or_default(), tempfile::tempdir()?);
        let mut flags = Vec::new();
        for (flag, key) in [("ca", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key")] {
            let path = folder.path().join(key);
            let value = data
                .get(key)
                .with_context(|| format!("{name} has no {key}"))?;
            fs::write(&path, &value.0)?;
            flags.push(format!("--etcd-{flag}file={}", path.display()));
        }
        let mut server = self.apiserver_with("https", &flags).await?;
        server.certificates = Some(folder);
        Ok(server)
    }

    /// `flags` are further ones for kube-apiserver, such as `--etcd-cafile=PATH`.
    pub async fn apiserver_with(&self, scheme: &str, flags: &[String]) -> Result<ApiServer> {
        let (port, folder) = (Port::reserve()?, tempfile::tempdir()?);
        apiserver::configure(folder.path(), &Pki::new()?, &port.address(), &["127.0.0.1"])?;

        // DNS caches a miss, so the name must exist before its first lookup.
        let service = format!("{}-client", self.cluster);
        self.namespace.wait("Service", &service, |_| true).await?;
        let etcd = format!("{scheme}://{service}.{}.svc:2379", self.namespace.name);
        let own = format!(
            "{STANDALONE} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={}",
            port.number(),
        );
        let mut command = apiserver::command(&etcd, &own)?;
        command.args(flags);
        let server = apiserver::start(folder.path(), command, "api/v1/namespaces/default").await?;
        Ok(ApiServer {
            default: Namespace::open(&folder.path().join("kubeconfig"), "default").await?,
            _server: server,
            _held: (port, folder),
            certificates: None,
        })
    }
}
