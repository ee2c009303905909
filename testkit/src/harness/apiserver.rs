//! A real kube-apiserver on top of a cluster that the operator runs.

use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tempfile::TempDir;

use super::{EtcdAccess, Namespace, etcd::Tls};
use crate::local::{Pki, Port};
use crate::process::{Server, last_lines};
use crate::{TIMEOUT, testbed, wait_for};

/// Listens on loopback until it is dropped. It has no controllers and no nodes.
pub struct ApiServer {
    /// Its namespace `default`.
    pub default: Namespace,
    _server: Server,
    _held: (Port, Pki, TempDir),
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
        let (port, pki, folder) = (Port::reserve()?, Pki::new()?, tempfile::tempdir()?);
        let (serving, path) = (pki.loopback("apiserver")?, |name| folder.path().join(name));
        let accounts = rcgen::KeyPair::generate()?;
        fs::write(path("accounts.key"), accounts.serialize_pem())?;
        fs::write(path("accounts.pub"), accounts.public_key_pem())?;
        let token = format!("{:032x}", fastrand::u128(..));
        fs::write(
            path("tokens.csv"),
            format!("{token},admin,admin,system:masters\n"),
        )?;
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{}", port.address()),
                "certificate-authority": pki.ca(),
            }}],
        });
        fs::write(path("kubeconfig"), config.to_string())?;

        // A name that is looked up too early stays unknown for as long as DNS remembers a miss.
        let service = format!("{}-client", self.cluster);
        self.namespace.wait("Service", &service, |_| true).await?;
        let own = format!(
            "--etcd-servers={scheme}://{service}.{}.svc:2379 --bind-address=127.0.0.1 --secure-port={}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
             --service-cluster-ip-range=10.80.0.0/24 --token-auth-file=tokens.csv
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --enable-priority-and-fairness=false --profiling=false",
            self.namespace.name,
            port.number(),
        );
        let mut command = testbed::tool("kube-apiserver")?;
        command
            .current_dir(folder.path())
            .args(own.split_whitespace())
            .args(flags);
        command.arg("--tls-cert-file").arg(&serving.cert);
        command.arg("--tls-private-key-file").arg(&serving.key);
        let server = Server::spawn(command, &path("log"))?;

        let default = Namespace::open(&path("kubeconfig"), "default").await?;
        let ready = || default.get("Namespace", "default");
        wait_for("kube-apiserver", TIMEOUT, ready)
            .await
            .with_context(|| {
                last_lines(&fs::read_to_string(path("log")).unwrap_or_default(), 15)
            })?;
        Ok(ApiServer {
            default,
            _server: server,
            _held: (port, pki, folder),
            certificates: None,
        })
    }
}
