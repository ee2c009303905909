//! A second Kubernetes beside the testbed's, with RBAC and an etcd of its own, and no nodes.

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::Namespace;
use crate::apiserver::{self, RBAC, STANDALONE};
use crate::local::{Etcd, Pki, Port};
use crate::process::Server;
use crate::testbed::{self, HUB_ADDRESS};
use crate::tools::{self, Release};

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
        let names = ["127.0.0.1", HUB_ADDRESS];
        let guest_token = apiserver::configure(folder.path(), &pki, &port.address(), &names)?;
        let mut plane = Self {
            admin: Namespace::open(&folder.path().join("kubeconfig"), "default").await?,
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
        apiserver::replace_account_key(self.folder.path())?;
        let flags = format!(
            "{RBAC} {STANDALONE} --secure-port={} --advertise-address={HUB_ADDRESS} {}",
            self.port.number(),
            self.flags
        );
        let command = apiserver::command(&etcd.client_url(), &flags)?;
        let server = apiserver::start(self.folder.path(), command, "readyz").await?;
        self.running = Some((server, etcd));
        Ok(())
    }

    /// Runs kube-controller-manager with these flags, such as `--controllers=csrsigning`.
    pub fn run_controllers(&mut self, flags: &str) -> Result<()> {
        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0
            --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key";
        let mut command = testbed::tool("kube-controller-manager")?;
        command.current_dir(&self.folder);
        command.args(common.split_whitespace().chain(flags.split_whitespace()));
        let log = self.folder.path().join("kube-controller-manager.log");
        self.controllers = Some(Server::spawn(command, &log)?);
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
        apiserver::kubeconfig(&self.port.address(), &self.pki.ca(), token)
    }
}
