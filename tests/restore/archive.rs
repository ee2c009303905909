//! A backup folder with its agents.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_operator::agent_api::{LogStatus, Report, SnapshotReport};
use tempfile::TempDir;
use testkit::local::{Etcd, Minio, Port};
use testkit::process::Server;
use testkit::{TIMEOUT, wait_for, wait_until};

use crate::support::*;

pub struct Archive {
    pub scratch: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

impl Archive {
    pub fn on_disk() -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let variables = vec![(
            "STORE_URL",
            format!("{}/backups/", scratch.path().display()),
        )];
        Ok(Self { scratch, variables })
    }

    /// Compressed and encrypted.
    pub fn sealed_in(minio: &Minio) -> Result<Self> {
        let (scratch, mut variables) = (tempfile::tempdir()?, minio.s3.agent_env());
        let (recipient, identity) = age_key(scratch.path(), "key")?;
        variables.extend([
            ("S3_KEY", "backups/".into()),
            ("STORE_RETRY_FOR", "1s".into()),
            ("SNAPSHOT_COMPRESSION", "zstd".into()),
            ("SNAPSHOT_AGE_RECIPIENTS", recipient),
            ("RESTORE_AGE_IDENTITY_PATH", identity.display().to_string()),
        ]);
        Ok(Self { scratch, variables })
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("backups")
    }

    /// The segments on disk that hold revisions, with the first and last of them, in order.
    pub fn segments(&self) -> Result<Vec<(i64, i64, PathBuf)>> {
        fn files(path: &Path) -> Vec<PathBuf> {
            match std::fs::read_dir(path) {
                Ok(entries) => entries
                    .flatten()
                    .flat_map(|entry| files(&entry.path()))
                    .collect(),
                Err(_) => vec![path.into()],
            }
        }
        let span = |path: PathBuf| {
            let mut numbers = path
                .file_name()?
                .to_str()?
                .split('-')
                .map(|n| n.parse().ok());
            let (first, last) = (numbers.next()??, numbers.next()??);
            (first <= last).then_some((first, last, path))
        };
        let mut segments = Vec::from_iter(
            files(&self.folder().join("log"))
                .into_iter()
                .filter_map(span),
        );
        segments.sort();
        Ok(segments)
    }

    pub fn snapshot(&self, etcd: &Etcd, name: &str, flags: &[&str]) -> Result<SnapshotReport> {
        let mut command = snapshot_of(etcd, name);
        match run(command
            .envs(self.variables.clone())
            .arg("--lineage=ours")
            .args(flags))?
        {
            Report::Snapshot(report) => Ok(report),
            other => panic!("not a snapshot's report: {other:?}"),
        }
    }

    pub fn restore(&self, member: &Etcd) -> Command {
        let mut command = restore_into(member);
        command.envs(self.variables.clone());
        command
    }

    pub fn log_agent<'a>(&self, members: impl IntoIterator<Item = &'a Etcd>) -> Result<LogAgent> {
        let port = Port::reserve()?;
        let output = self.scratch.path().join(format!("agent-{}", port.number()));
        let endpoints = Vec::from_iter(members.into_iter().map(Etcd::client_url));
        let mut command = agent("log-agent");
        command.envs(self.variables.clone()).envs([
            ("ETCD_ENDPOINTS", endpoints.join(",")),
            ("LOG_METRICS_BIND_ADDRESS", port.address()),
        ]);
        if self
            .variables
            .iter()
            .all(|(name, _)| *name != "LOG_FLUSH_INTERVAL")
        {
            command.env("LOG_FLUSH_INTERVAL", "100ms");
        }
        Ok(LogAgent {
            process: Server::spawn(command, &output)?,
            port,
            output,
        })
    }
}

/// Killed on drop.
pub struct LogAgent {
    pub process: Server,
    port: Port,
    output: PathBuf,
}

impl LogAgent {
    pub async fn get(&self, path: &str) -> Result<String> {
        testkit::http::get(&self.port.address(), path).await
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&LogStatus) -> bool) -> Result<LogStatus> {
        let status = wait_for(what, TIMEOUT, || async {
            let status = serde_json::from_str(&self.get(LogStatus::PATH).await?)?;
            ensure!(holds(&status), "{status:?}");
            Ok(status)
        });
        status
            .await
            .with_context(|| std::fs::read_to_string(&self.output).unwrap_or_default())
    }

    pub async fn archived(&self, revision: i64) -> Result<LogStatus> {
        let reached =
            |status: &LogStatus| status.archived.is_some_and(|end| end.revision >= revision);
        self.until(&format!("revision {revision} in the store"), reached)
            .await
    }

    /// Ends it as Kubernetes would.
    pub async fn stop(mut self) -> Result<()> {
        self.process.signal(rustix::process::Signal::TERM)?;
        wait_until("the agent's end", TIMEOUT, || {
            std::future::ready(Ok(self.process.has_ended()))
        })
        .await?;
        let output = std::fs::read_to_string(&self.output)?;
        ensure!(!output.contains("agent failed"), "{output}");
        Ok(())
    }
}
