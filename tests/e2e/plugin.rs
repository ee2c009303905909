//! Runs `kubectl etcd` through the real kubectl.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testkit::{
    TIMEOUT,
    harness::Harness,
    tools::{self, Release},
    wait_for,
};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::CLUSTER;

/// The plugin, installed in a folder that is also where it runs.
pub struct Plugin<'a> {
    t: &'a Harness,
    pub home: tempfile::TempDir,
}

impl<'a> Plugin<'a> {
    /// With a ready cluster `c`, which has TLS and a login unless `spec` says otherwise.
    pub async fn with_cluster(t: &'a Harness, spec: Value) -> Result<Self> {
        t.create_cluster("c", spec).await?;
        t.wait_ready(CLUSTER, "c").await?;
        Self::new(t)
    }

    pub fn new(t: &'a Harness) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let link = |to: &Path, name| std::os::unix::fs::symlink(to, home.path().join(name));
        let executable = Path::new(env!("CARGO_BIN_EXE_etcd-operator"));
        link(executable, "kubectl-etcd")?;
        link(executable, "kubectl_complete-etcd")?;
        link(&tools::kubectl()?, "kubectl")?;
        link(&tools::etcd(Release::Newest)?.etcdctl(), "etcdctl")?;
        Ok(Self { t, home })
    }

    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        let path = format!("{}:/usr/bin:/bin", self.home.path().display());
        command.env_clear().env("PATH", path).env("TERM", "xterm");
        command
            .env("KUBECONFIG", &self.t.kubeconfig)
            .env("HOME", self.home.path())
            // Its own 5 s do not hold on a loaded machine.
            .env("ETCDCTL_COMMAND_TIMEOUT", "60s")
            .env("TMPDIR", self.home.path());
        command
            .current_dir(&self.home)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// A loaded machine may take longer than a member is usually given.
    fn words(&self, line: &str) -> String {
        let timeout = if line.contains("--request-timeout") {
            ""
        } else {
            "--request-timeout=30s"
        };
        format!("etcd -n {} {timeout} {line}", self.t.name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut kubectl = self.program("kubectl");
        kubectl.args(self.words(line).split_whitespace());
        kubectl
    }

    /// Stdout and stderr, once it has ended with `code`.
    pub async fn ends(&self, code: i32, line: &str) -> Result<(String, String)> {
        let output = self.command(line).output().await?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8_lossy(&b).into_owned());
        let both = format!("$ kubectl etcd {line}\n{stderr}{stdout}");
        println!("{both}");
        ensure!(
            output.status.code() == Some(code) && !both.contains('\x1b'),
            "{}: {both}",
            output.status
        );
        Ok((stdout, stderr))
    }

    pub async fn says(&self, line: &str, words: &[&str]) -> Result<String> {
        let (text, _) = self.ends(0, line).await?;
        let flat = Vec::from_iter(text.split_whitespace()).join(" ");
        ensure!(
            words.iter().all(|w| flat.contains(w)),
            "wanted {words:?} from {line}: {text}"
        );
        Ok(text)
    }

    pub async fn comes_to_say(&self, line: &str, words: &[&str]) -> Result<String> {
        wait_for(line, TIMEOUT, || self.says(line, words)).await
    }

    pub async fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.ends(0, &format!("-o json {line}")).await?.0,
        )?)
    }

    pub async fn refuses(&self, line: &str, words: &str) -> Result<()> {
        let (_, error) = self.ends(1, line).await?;
        ensure!(
            error.contains(words) && error.lines().count() == 1,
            "wanted {words:?}: {error}"
        );
        Ok(())
    }

    /// All that a terminal shows when `typed` is typed into it.
    pub async fn on_a_terminal(&self, line: &str, typed: &str) -> Result<String> {
        let mut script = self.program("script");
        script.args(["-qc", &format!("kubectl {}", self.words(line)), "/dev/null"]);
        let mut child = script
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut keyboard = child.stdin.take().context("no stdin")?;
        keyboard.write_all(typed.as_bytes()).await?;
        Ok(String::from_utf8(child.wait_with_output().await?.stdout)?)
    }

    pub async fn put(&self, value: &str) -> Result<i64> {
        let reply = self
            .says(
                &format!("connect -- etcdctl put /app/key {value} -w json"),
                &[],
            )
            .await?;
        let revision = serde_json::from_str::<Value>(&reply)?["header"]["revision"].as_i64();
        revision.context("no revision")
    }

    pub async fn holds(&self, value: &str) -> Result<()> {
        let line = "connect -- etcdctl get /app/key --print-value-only";
        self.says(line, &[value]).await.map(drop)
    }
}
