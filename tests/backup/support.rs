//! Running agents, and looking at what they stored.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use etcd_operator::agent_api::{
    CopyReport, Invocation, Location, Report, RestoreJob, RestoreReport, SnapshotReport,
};
use etcd_operator::store::{Catalog, Folder};
use tempfile::TempDir;
use testkit::TIMEOUT;
use testkit::local::{Etcd, S3};
use tokio::process::{Child, Command};

/// The root of a store: its URL, and the variables that reach it.
#[derive(Clone)]
pub struct Store {
    pub root: String,
    pub env: Vec<(&'static str, String)>,
}

impl Store {
    pub fn s3(s3: &S3) -> Self {
        Self {
            root: format!("s3://{}", s3.bucket),
            env: s3.agent_env(),
        }
    }

    pub fn disk(path: &Path) -> Self {
        Self {
            root: path.display().to_string(),
            env: Vec::new(),
        }
    }

    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut store = self.clone();
        store.env.retain(|(other, _)| *other != name);
        store.env.push((name, value.to_string()));
        store
    }

    pub fn url(&self, key: &str) -> String {
        format!("{}/{key}", self.root)
    }

    pub fn location(&self, key: &str) -> Result<Location> {
        let lookup = |name: &str| {
            self.env
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.into())
        };
        let job = Invocation::<RestoreJob>::parse([self.url(key).into()], lookup)?.job;
        job.location.context("no location")
    }

    pub fn folder(&self, key: &str) -> Result<Folder> {
        Folder::open(&self.location(key)?)
    }

    pub async fn names(&self, key: &str) -> Result<Vec<String>> {
        Ok(self
            .folder(key)?
            .list()
            .await?
            .into_iter()
            .map(|entry| entry.name)
            .collect())
    }

    /// The names of the good backups, newest first.
    pub async fn backups(&self, key: &str) -> Result<Vec<String>> {
        Ok(Catalog::read(&self.folder(key)?)
            .await?
            .backups()
            .map(|backup| backup.name().to_owned())
            .collect())
    }

    pub fn snapshot(&self, etcd: &Etcd, folder: &str, name: &str) -> Agent {
        Agent::new("snapshot").envs("", &self.env).args([
            &self.url(folder),
            "--endpoints",
            &etcd.client_url(),
            "--name",
            name,
        ])
    }

    /// Restores into a folder that goes with the agent, and keeps the revisions.
    pub fn restore(&self, key: &str) -> Agent {
        let agent = Agent::new("restore").envs("", &self.env);
        let data_dir = agent.scratch.path().join("data");
        let peer = "http://127.0.0.1:2380";
        let cluster = format!("m={peer}");
        agent.env("ETCD_DATA_DIR", data_dir).args([
            &self.url(key),
            "--name=m",
            "--bump-revision=0",
            "--initial-cluster",
            &cluster,
            "--initial-advertise-peer-urls",
            peer,
        ])
    }

    /// What `kubectl etcd` prints.
    pub fn plugin(&self, args: &[&str]) -> Result<String> {
        let mut plugin = std::process::Command::new(std::env::var("CARGO_BIN_EXE_etcd-operator")?);
        plugin
            .env_clear()
            .envs(self.env.clone())
            .arg("ctl")
            .args(args);
        Ok(String::from_utf8(stdout(&mut plugin)?)?)
    }

    pub fn copy(&self, from: &str, target: &Store, to: &str) -> Agent {
        Agent::new("copy")
            .envs("SOURCE_", &self.env)
            .envs("TARGET_", &target.env)
            .args([&*self.url(from), &target.url(to)])
    }
}

pub struct Agent {
    role: &'static str,
    wrapper: Vec<String>,
    args: Vec<String>,
    env: Vec<(String, std::ffi::OsString)>,
    scratch: TempDir,
}

pub struct Running {
    role: &'static str,
    pub child: Child,
    scratch: TempDir,
}

pub struct Success {
    pub stdout: String,
    pub stderr: String,
    pub report: Report,
}

impl Agent {
    pub fn new(role: &'static str) -> Self {
        Self {
            role,
            wrapper: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
            scratch: TempDir::new().unwrap(),
        }
    }

    pub fn args<'a>(mut self, args: impl IntoIterator<Item = &'a str>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<std::ffi::OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn envs(self, prefix: &str, env: &[(&str, String)]) -> Self {
        env.iter().fold(self, |agent, (name, value)| {
            agent.env(&format!("{prefix}{name}"), value)
        })
    }

    /// Runs the agent as the last arguments of another command.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    pub fn spawn(self) -> Result<Running> {
        let words = [
            self.wrapper,
            vec![
                std::env::var("CARGO_BIN_EXE_etcd-operator")?,
                format!("{}-agent", self.role),
            ],
            self.args,
        ]
        .concat();
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
            .envs(self.env)
            .env("AGENT_REPORT_PATH", self.scratch.path().join("report"));
        let child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Running {
            role: self.role,
            child,
            scratch: self.scratch,
        })
    }

    pub async fn succeeds(self) -> Result<Success> {
        self.spawn()?.succeeds().await
    }

    pub async fn fails(self, cause: &str) -> Result<String> {
        self.spawn()?.fails(cause).await
    }

    pub async fn uploads(self) -> Result<SnapshotReport> {
        let Report::Snapshot(report) = self.succeeds().await?.report else {
            anyhow::bail!("not a snapshot's report")
        };
        Ok(report)
    }

    pub async fn restores(self) -> Result<RestoreReport> {
        let Report::Restore(report) = self.succeeds().await?.report else {
            anyhow::bail!("not a restore's report")
        };
        Ok(report)
    }

    pub async fn copies(self) -> Result<CopyReport> {
        let Report::Copy(report) = self.succeeds().await?.report else {
            anyhow::bail!("not a copy's report")
        };
        Ok(report)
    }
}

impl Running {
    /// The exit code, both outputs and the termination message.
    async fn finish(self) -> Result<(Option<i32>, String, String, String)> {
        let output = tokio::time::timeout(TIMEOUT, self.child.wait_with_output())
            .await
            .context("the agent hangs")??;
        let message =
            std::fs::read_to_string(self.scratch.path().join("report")).unwrap_or_default();
        Ok((
            output.status.code(),
            String::from_utf8(output.stdout)?,
            String::from_utf8(output.stderr)?,
            message,
        ))
    }

    pub async fn succeeds(self) -> Result<Success> {
        let (code, stdout, stderr, message) = self.finish().await?;
        ensure!(code == Some(0), "exit {code:?}: {stderr}");
        Ok(Success {
            stderr,
            stdout,
            report: Report::from_message(&message).map_err(anyhow::Error::msg)?,
        })
    }

    /// Expects exit 1, and one line with `cause` on stderr and as the termination message.
    pub async fn fails(self, cause: &str) -> Result<String> {
        let prefix = format!("{} agent failed: ", self.role);
        let (code, stdout, stderr, message) = self.finish().await?;
        ensure!(
            code == Some(1) && stdout.is_empty(),
            "wanted {cause:?}, got exit {code:?}: {stdout}{stderr}"
        );
        ensure!(
            message.starts_with(&prefix) && message.contains(cause),
            "wanted {cause:?}, got: {stderr}"
        );
        ensure!(stderr.lines().any(|line| line == message), "{stderr}");
        ensure!(
            !stderr.contains("testpassword")
                && !stderr.contains("AGE-SECRET-KEY-1")
                && !stderr.contains("X-Amz-"),
            "a secret leaked: {stderr}"
        );
        Ok(message)
    }
}

/// Writes about `mib` MiB that does not compress, and returns the revision.
pub async fn fill(etcd: &Etcd, mib: usize) -> Result<i64> {
    let mut client = etcd.client().await?;
    let mut value = vec![0; 1 << 20];
    for index in 0..mib {
        fastrand::Rng::with_seed(index as u64).fill(&mut value);
        client
            .put(format!("filler/{index}"), value.clone(), None)
            .await?;
    }
    write(etcd, 1).await
}

/// Makes `count` small writes, and returns the revision.
pub async fn write(etcd: &Etcd, count: usize) -> Result<i64> {
    let mut client = etcd.client().await?;
    let mut revision = 0;
    for _ in 0..count {
        revision = client
            .put("key", "value", None)
            .await?
            .header()
            .context("no header")?
            .revision();
    }
    Ok(revision)
}

/// A key pair made by the stock `age-keygen`.
pub struct AgeKey {
    pub identity: PathBuf,
    pub recipient: String,
    _folder: TempDir,
}

impl AgeKey {
    pub fn new(flags: &[&str]) -> Result<Self> {
        let folder = TempDir::new()?;
        let identity = folder.path().join("identity");
        let keygen = testkit::tools::conda_program("age", "age-keygen")?;
        stdout(
            std::process::Command::new(&keygen)
                .args(flags)
                .arg("-o")
                .arg(&identity),
        )?;
        let recipient = String::from_utf8(stdout(
            std::process::Command::new(keygen).arg("-y").arg(&identity),
        )?)?;
        Ok(Self {
            identity,
            recipient,
            _folder: folder,
        })
    }
}

pub fn stdout(command: &mut std::process::Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output.stdout)
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

pub async fn unfinished_uploads(s3: &S3) -> Result<usize> {
    Ok(s3
        .request("GET", &format!("{}?uploads=", s3.bucket), &[], "")
        .await?
        .matches("<UploadId>")
        .count())
}
