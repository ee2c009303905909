//! A second Kubernetes beside the testbed's, with RBAC and an etcd of its own, and no nodes.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Namespace;
use crate::local::{Etcd, Pki, Port};
use crate::process::{Server, last_lines};
use crate::testbed::{self, HUB_ADDRESS};
use crate::tools::{self, Release};
use crate::{TIMEOUT, wait_for};

/// Listens on loopback and where the testbed's Pods reach it, until it is dropped.
pub struct ControlPlane {
    /// Its namespace `default`, as an administrator.
    pub admin: Namespace,
    /// A static token of the user `guest`, who has no rights.
    pub guest_token: String,
    pub port: Port,
    pub pki: Pki,
    flags: String,
    controllers: Option<Server>,
    running: Option<(Server, Etcd)>,
    folder: TempDir,
}

impl ControlPlane {
    pub async fn start() -> Result<Self> {
        ensure!(
            testbed::is_inside(),
            "it must listen inside the testbed only"
        );
        Self::with_flags("").await
    }

    /// Listens on loopback alone, and so needs no testbed. `flags` override kube-apiserver's.
    pub async fn on_loopback(flags: &str) -> Result<Self> {
        Self::with_flags(&format!("{flags} --bind-address=127.0.0.1")).await
    }

    async fn with_flags(flags: &str) -> Result<Self> {
        let (port, pki, folder) = (Port::reserve()?, Pki::new()?, tempfile::tempdir()?);
        let [admin, guest_token] = [(); 2].map(|()| format!("{:032x}", fastrand::u128(..)));
        let tokens = format!("{admin},admin,admin,system:masters\n{guest_token},guest,guest\n");
        fs::write(folder.path().join("tokens.csv"), tokens)?;
        let path = folder.path().join("kubeconfig");
        fs::write(&path, kubeconfig(&port, &pki, &admin).to_string())?;
        let mut plane = Self {
            admin: Namespace::open(&path, "default").await?,
            guest_token,
            port,
            pki,
            flags: flags.into(),
            controllers: None,
            running: None,
            folder,
        };
        plane.rebuild().await?;
        Ok(plane)
    }

    /// Starts again with no objects and no controllers. The address, CA and static tokens stay.
    pub async fn rebuild(&mut self) -> Result<()> {
        (self.controllers, self.running) = (None, None);
        let etcd = Etcd::new(&tools::etcd(Release::Middle)?)?.with_arg("--unsafe-no-fsync");
        let etcd = etcd.started().await?;
        let accounts = rcgen::KeyPair::generate()?;
        fs::write(self.path("accounts.key"), accounts.serialize_pem())?;
        fs::write(self.path("accounts.pub"), accounts.public_key_pem())?;
        let serving = self.pki.issue("apiserver", &["127.0.0.1", HUB_ADDRESS])?;
        let flags = format!(
            "--etcd-servers={} --secure-port={} --advertise-address={HUB_ADDRESS}
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.80.0.0/24
             --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement
             --enable-priority-and-fairness=false --profiling=false {}",
            etcd.client_url(),
            self.port.number(),
            self.flags,
        );
        let files = [
            ("--client-ca-file", self.pki.ca()),
            ("--tls-cert-file", serving.cert),
            ("--tls-private-key-file", serving.key),
        ];
        self.running = Some((self.spawn("kube-apiserver", &flags, &files)?, etcd));
        let ready = || async {
            let request = kube::core::Request::new("").get("readyz", &Default::default())?;
            Ok(self.admin.client.request_text(request).await?)
        };
        let waited = wait_for("kube-apiserver", TIMEOUT, ready).await;
        let log = || fs::read_to_string(self.path("kube-apiserver.log")).unwrap_or_default();
        waited.map(drop).with_context(|| last_lines(&log(), 15))
    }

    /// Runs kube-controller-manager with these flags, such as `--controllers=csrsigning`.
    pub fn run_controllers(&mut self, flags: &str) -> Result<()> {
        let flags = format!("--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 {flags}");
        let files = [
            ("--cluster-signing-cert-file", self.pki.ca()),
            ("--cluster-signing-key-file", self.pki.ca_key()),
        ];
        self.controllers = Some(self.spawn("kube-controller-manager", &flags, &files)?);
        Ok(())
    }

    /// Frozen, the API server accepts connections and never answers.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        let (server, _) = self.running.as_ref().context("it is not running")?;
        server.signal(if frozen { Signal::STOP } else { Signal::CONT })
    }

    /// The etcd that holds its objects.
    pub async fn store(&self) -> Result<etcd_client::Client> {
        let (_, etcd) = self.running.as_ref().context("it is not running")?;
        etcd.client().await
    }

    /// Reaches it on loopback, and names its CA by path.
    pub fn kubeconfig(&self, token: &str) -> Value {
        kubeconfig(&self.port, &self.pki, token)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn spawn(&self, program: &str, flags: &str, files: &[(&str, PathBuf)]) -> Result<Server> {
        let mut command = testbed::tool(program)?;
        command
            .current_dir(&self.folder)
            .args(flags.split_whitespace());
        for (flag, file) in files {
            command.arg(flag).arg(file);
        }
        Server::spawn(command, &self.path(&format!("{program}.log")))
    }
}

fn kubeconfig(port: &Port, pki: &Pki, token: &str) -> Value {
    json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "users": [{"name": "test", "user": {"token": token.trim()}}],
        "clusters": [{"name": "test", "cluster": {
            "server": format!("https://{}", port.address()),
            "certificate-authority": pki.ca(),
        }}],
    })
}
