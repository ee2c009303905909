use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use etcd_client::{Client, ConnectOptions, MemberAddOptions};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Identity, Port};
use crate::process::{Server, last_lines, output};
use crate::tools::{self, EtcdBuild, Release};
use crate::{TIMEOUT, wait_for};

/// One etcd process, killed on drop. Its URLs are known, and its own, from [`Etcd::new`] on.
pub struct Etcd {
    server: Option<Server>,
    pub build: EtcdBuild,
    pub name: String,
    pub data_dir: PathBuf,
    peer_url: String,
    /// The initial cluster, for a member that joins one.
    joins: Option<String>,
    args: Vec<String>,
    tls: Option<Identity>,
    folder: TempDir,
    client_port: Port,
    metrics_port: Port,
    _peer_port: Port,
}

impl Etcd {
    /// A running one-member cluster of the newest release.
    pub async fn start() -> Result<Self> {
        Self::new(&tools::etcd(Release::Newest)?)?.started().await
    }

    /// A running cluster of `size` voters.
    pub async fn cluster(build: &EtcdBuild, size: usize) -> Result<Vec<Self>> {
        let members = (0..size).map(|_| Self::new(build));
        let mut members = members.collect::<Result<Vec<_>>>()?;
        let peers: Vec<_> = members.iter().map(Self::initial_cluster).collect();
        for member in &mut members {
            (member.args).push(format!("--initial-cluster={}", peers.join(",")));
            member.spawn()?;
        }
        for member in &mut members {
            member.wait_until_serving().await?;
        }
        Ok(members)
    }

    /// A member that is not yet started, and whose data directory does not yet exist.
    pub fn new(build: &EtcdBuild) -> Result<Self> {
        let (folder, peer_port) = (TempDir::new()?, Port::reserve()?);
        Ok(Self {
            server: None,
            build: build.clone(),
            name: format!("m{}", peer_port.number()),
            data_dir: folder.path().join("data"),
            peer_url: format!("http://{}", peer_port.address()),
            joins: None,
            args: Vec::new(),
            tls: None,
            folder,
            client_port: Port::reserve()?,
            metrics_port: Port::reserve()?,
            _peer_port: peer_port,
        })
    }

    pub fn with_name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    pub fn with_data_dir(mut self, data_dir: impl AsRef<Path>) -> Self {
        self.data_dir = data_dir.as_ref().into();
        self
    }

    /// Listens for peers at `url`, whose port the caller holds as a [`Port`].
    pub fn with_peer_url(mut self, url: &str) -> Self {
        self.peer_url = url.into();
        self
    }

    /// Adds a flag, which overrides this fixture's own.
    pub fn with_arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Serves clients over TLS and asks them for a certificate of the same authority.
    pub fn with_tls(mut self, server: Identity) -> Self {
        self.tls = Some(server);
        self
    }

    /// Makes this member join `initial_cluster`, to which the caller has added it.
    pub fn joining(mut self, initial_cluster: &str) -> Self {
        self.joins = Some(initial_cluster.into());
        self
    }

    pub fn client_url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.client_port.address())
    }

    pub fn metrics_url(&self) -> String {
        format!("http://{}", self.metrics_port.address())
    }

    pub fn peer_url(&self) -> String {
        self.peer_url.clone()
    }

    /// `NAME=PEER_URL`
    pub fn initial_cluster(&self) -> String {
        format!("{}={}", self.name, self.peer_url)
    }

    pub fn pid(&self) -> Option<u32> {
        self.server.as_ref().map(Server::id)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub async fn started(mut self) -> Result<Self> {
        self.restart().await?;
        Ok(self)
    }

    /// Kills the process if it runs, starts it, and waits until it has a leader.
    pub async fn restart(&mut self) -> Result<()> {
        self.spawn()?;
        self.wait_until_serving().await
    }

    /// Starts without waiting, for a member that needs others for its quorum.
    pub fn spawn(&mut self) -> Result<()> {
        self.kill();
        let (client, peer) = (self.client_url(), &self.peer_url);
        let (state, peers) = match &self.joins {
            Some(peers) => ("existing", peers.clone()),
            None => ("new", self.initial_cluster()),
        };
        let mut etcd = Command::new(self.build.etcd());
        etcd.env_clear().arg("--data-dir").arg(&self.data_dir);
        etcd.args([
            format!("--name={}", self.name),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--listen-metrics-urls={}", self.metrics_url()),
            format!("--initial-cluster={peers}"),
            format!("--initial-cluster-state={state}"),
        ]);
        if let Some(tls) = &self.tls {
            etcd.arg("--client-cert-auth");
            etcd.arg("--trusted-ca-file").arg(&tls.ca);
            etcd.arg("--cert-file").arg(&tls.cert);
            etcd.arg("--key-file").arg(&tls.key);
        }
        etcd.args(&self.args);
        self.server = Some(Server::spawn(etcd, &self.folder.path().join("log"))?);
        Ok(())
    }

    /// Waits until the member knows a leader. Fails at once, with its log, if it exits.
    pub async fn wait_until_serving(&mut self) -> Result<()> {
        let deadline = tokio::time::Instant::now() + TIMEOUT;
        while self.server.as_mut().is_some_and(|etcd| !etcd.has_ended()) {
            let status = async { anyhow::Ok(self.client().await?.status().await?) };
            match tokio::time::timeout(Duration::from_secs(5), status).await {
                Ok(Ok(status)) if status.leader() != 0 => return Ok(()),
                // With auth on, some releases need a login for their status.
                Ok(Err(error)) if error.to_string().contains("etcdserver: ") => return Ok(()),
                _ if tokio::time::Instant::now() > deadline => break,
                _ => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
        let log = last_lines(&self.log(), 15);
        bail!("etcd {} does not serve:\n{log}", self.build.version)
    }

    /// Ends the process as a crash would.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Ends the process cleanly.
    pub async fn stop(&mut self) -> Result<()> {
        let Some(mut server) = self.server.take() else {
            return Ok(());
        };
        if !server.has_ended() {
            server.signal(Signal::TERM)?;
        }
        let ended = || std::future::ready(Ok(server.has_ended()));
        crate::wait_until("etcd to stop", TIMEOUT, ended).await
    }

    /// Freezes or resumes the process. Frozen, it accepts connections and never answers.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        let server = self.server.as_ref().context("etcd is not running")?;
        server.signal(if frozen { Signal::STOP } else { Signal::CONT })
    }

    /// A client of this member alone. Under TLS it presents the server's own certificate.
    pub async fn client(&self) -> Result<Client> {
        self.client_with(ConnectOptions::new()).await
    }

    pub async fn client_with(&self, mut options: ConnectOptions) -> Result<Client> {
        if let Some(tls) = &self.tls {
            options = options.with_tls(tls.client_tls()?);
        }
        Ok(Client::connect([self.client_url()], Some(options)).await?)
    }

    /// Starts another member of the same release, which joins as a learner and is then promoted.
    pub async fn add_member(&self) -> Result<Self> {
        let (member, id) = self.add_learner().await?;
        let client = self.client().await?;
        let promote = || async { Ok(client.clone().member_promote(id).await?) };
        wait_for("the learner's promotion", TIMEOUT, promote).await?;
        Ok(member)
    }

    /// Starts a learner of the same release, and gives its member ID.
    pub async fn add_learner(&self) -> Result<(Self, u64)> {
        let mut member = Self::new(&self.build)?;
        member.tls = self.tls.clone();
        // Until then, a new member takes the cluster for an incompatible one, and exits.
        let decided = || async {
            let address = self.peer_url.trim_start_matches("http://");
            Ok(!crate::http::get(address, "/version")
                .await?
                .contains("not_decided"))
        };
        crate::wait_until("the cluster's version", TIMEOUT, decided).await?;
        let client = self.client().await?;
        let added = wait_for("etcd to accept a learner", TIMEOUT, || async {
            let learner = Some(MemberAddOptions::new().with_is_learner());
            Ok(client
                .clone()
                .member_add([member.peer_url()], learner)
                .await?)
        })
        .await?;
        let id = added.member().context("etcd named no new member")?.id();
        let others = added.member_list().iter().filter(|peer| peer.id() != id);
        let mut peers: Vec<_> = others
            .map(|peer| format!("{}={}", peer.name(), peer.peer_urls()[0]))
            .collect();
        peers.push(member.initial_cluster());
        Ok((member.joining(&peers.join(",")).started().await?, id))
    }

    /// Runs this release's `etcdctl` against this member and returns what it printed.
    pub fn etcdctl(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        let mut etcdctl = Command::new(self.build.etcdctl());
        etcdctl.args(["--endpoints", &self.client_url(), "--dial-timeout=30s"]);
        if let Some(tls) = &self.tls {
            etcdctl.arg("--cacert").arg(&tls.ca);
            etcdctl.arg("--cert").arg(&tls.cert);
            etcdctl.arg("--key").arg(&tls.key);
        }
        output(etcdctl.arg("--command-timeout=180s").args(args))
    }

    /// Runs this release's `etcdutl` (on 3.4, `etcdctl`) and returns what it printed.
    pub fn etcdutl(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        output(Command::new(self.build.etcdutl()).args(args))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::local::Pki;

    #[tokio::test]
    async fn a_member_added_under_tls_keeps_the_keys_across_a_restart() -> Result<()> {
        let pki = Pki::new()?;
        let first = Etcd::new(&tools::etcd(Release::Oldest)?)?;
        let first = first.with_tls(pki.loopback("server")?).started().await?;
        first.etcdctl(["put", "key", "value"])?;
        let mut second = first.add_member().await?;
        second.stop().await?;
        second.restart().await?;
        assert_eq!(second.etcdctl(["get", "key"])?, "key\nvalue\n");
        Ok(())
    }
}
