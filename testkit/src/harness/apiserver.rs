//! A real kube-apiserver on top of a cluster that the operator runs.

use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use tempfile::TempDir;

use super::{EtcdAccess, Namespace, etcd::Tls};
use crate::apiserver::{self, STANDALONE};
use crate::local::{Issued, Pki, Port};
use crate::process::Server;
use crate::testbed;

/// Listens on loopback until it is dropped. It has no controllers and no nodes.
pub struct ApiServer {
    /// Its namespace `default`.
    pub default: Namespace,
    _server: Server,
    held: (Port, TempDir),
    certificates: Option<TempDir>,
}

impl ApiServer {
    /// On the etcd at the URL `etcd`, with the three TLS flags and `flags`.
    pub async fn with_certificate(etcd: &str, holder: &Issued, flags: &[&str]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut flags = Vec::from_iter(flags.iter().map(|flag| flag.to_string()));
        for (flag, text) in [
            ("ca", &holder.ca),
            ("cert", &holder.cert),
            ("key", &holder.key),
        ] {
            let path = folder.path().join(flag);
            fs::write(&path, text)?;
            flags.push(format!("--etcd-{flag}file={}", path.display()));
        }
        let mut server = Self::start(etcd, &flags).await?;
        server.certificates = Some(folder);
        Ok(server)
    }

    /// On the etcd at the URL `etcd`, with further `flags`.
    pub async fn start(etcd: &str, flags: &[String]) -> Result<Self> {
        let (port, folder) = (Port::reserve()?, tempfile::tempdir()?);
        apiserver::configure(folder.path(), &Pki::new()?, &port.address(), &["127.0.0.1"])?;
        let own = format!(
            "{STANDALONE} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={}",
            port.number(),
        );
        let mut command = apiserver::command(etcd, &own)?;
        command.args(flags);
        let server = apiserver::start(folder.path(), command, "api/v1/namespaces/default").await?;
        Ok(Self {
            default: Namespace::open(&folder.path().join("kubeconfig"), "default").await?,
            _server: server,
            held: (port, folder),
            certificates: None,
        })
    }

    /// Runs kube-controller-manager until the result is dropped.
    pub fn run_controllers(&self) -> Result<Server> {
        let flags = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
                     --root-ca-file=ca.crt --service-account-private-key-file=accounts.key";
        let (mut command, folder) = (testbed::tool("kube-controller-manager")?, &self.held.1);
        command.current_dir(folder).args(flags.split_whitespace());
        command.arg("--flex-volume-plugin-dir=flex");
        Server::spawn(command, &folder.path().join("kube-controller-manager.log"))
    }
}

impl EtcdAccess {
    /// As root by certificate if the operator issues one, else with no TLS.
    pub async fn apiserver(&self) -> Result<ApiServer> {
        let Some(Tls::Secret(name)) = self.issued().await? else {
            return self.apiserver_with("http", &[]).await;
        };
        let secret: Secret = serde_json::from_value(self.namespace.get("Secret", &name).await?)?;
        let data = secret.data.unwrap_or_default();
        let entry = |key: &str| {
            let value = data
                .get(key)
                .with_context(|| format!("{name} has no {key}"))?;
            anyhow::Ok(String::from_utf8(value.0.clone())?)
        };
        let root = Issued {
            ca: entry("ca.crt")?,
            cert: entry("tls.crt")?,
            key: entry("tls.key")?,
        };
        ApiServer::with_certificate(&self.url("https").await?, &root, &[]).await
    }

    /// `flags` are further ones for kube-apiserver, such as `--etcd-cafile=PATH`.
    pub async fn apiserver_with(&self, scheme: &str, flags: &[String]) -> Result<ApiServer> {
        ApiServer::start(&self.url(scheme).await?, flags).await
    }

    /// DNS caches a miss, so the name must exist before its first lookup.
    async fn url(&self, scheme: &str) -> Result<String> {
        let service = format!("{}-client", self.cluster);
        self.namespace.wait("Service", &service, |_| true).await?;
        Ok(format!(
            "{scheme}://{service}.{}.svc:2379",
            self.namespace.name
        ))
    }
}
