//! The demo without Kubernetes: the agents as backup tools for any etcd.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testkit::local::{Etcd, Minio};
use testkit::process::{Server, output_async};
use testkit::tools::{self, Release};

use super::accident::{self, Archived};
use super::stages::{Stages, show, show_running};
use super::{Afterwards, KEYS, PREFIX, READ_KEYS, ensure_same_keys, shell};

pub const STAGES: usize = 4 + accident::STAGES;

struct Servers<'a> {
    operator: &'a Path,
    etcd: Etcd,
    minio: Minio,
}

impl Servers<'_> {
    /// Without the user's own variables, which may name another store or a proxy.
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.minio.s3.agent_env());
        command.env("ETCD_ENDPOINTS", self.etcd.client_url());
        command.env("S3_KEY", "demo/");
        command
    }

    fn agent(&self, role: &str) -> Command {
        let mut agent = self.command(self.operator);
        agent.arg(role);
        agent
    }

    fn url(&self) -> String {
        format!("s3://{}/demo/", self.minio.s3.bucket)
    }

    fn open_shell(&self) -> Result<()> {
        let programs = tempfile::tempdir()?;
        let script = shell::install(programs.path(), self.operator, &self.etcd.build)?;
        let mut script = self.command(&script);
        script.env("ETCDCTL_ENDPOINTS", self.etcd.client_url());
        for name in ["PATH", "HOME", "TERM", "LANG", "TMPDIR"] {
            script.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        let url = self.url();
        let ideas = format!(
            "
    etcdctl put {PREFIX}1 changed
    kubectl etcd keys log {PREFIX}1 --from {url}
    etcd-operator snapshot-agent --name second
    kubectl etcd backups {url}
    kubectl etcd inspect {url}

There is no Kubernetes here, so commands that name an EtcdCluster do not work."
        );
        shell::open(script, &ideas)
    }
}

impl Archived for Servers<'_> {
    async fn etcdctl(&self, args: &[&str]) -> Result<String> {
        self.etcd.etcdctl(args)
    }

    fn plugin(&self) -> Command {
        self.agent("kubectl-etcd")
    }

    fn source(&self) -> String {
        format!("--from={}", self.url())
    }

    async fn restore(&self, time: &str) -> Result<()> {
        let status = self.etcd.etcdctl(READ_KEYS)?;
        let revision = serde_json::from_str::<Value>(&status)?["header"]["revision"].as_i64();
        let revision = revision.context("etcd gave no revision")?.to_string();
        let select = json!({"prefix": PREFIX}).to_string();
        let args = [
            "--select",
            &select,
            "--time",
            time,
            "--as-of-revision",
            &revision,
        ];
        let role = "key-restore-agent";
        show_running(&format!("etcd-operator {role}"), self.agent(role), &args)
    }
}

pub async fn run(stages: &mut Stages, operator: &Path, afterwards: Afterwards) -> Result<()> {
    let start = async {
        let build = tools::etcd(Release::Newest)?;
        let (etcd, minio) = tokio::try_join!(Etcd::new(&build)?.started(), Minio::start())?;
        for n in 0..KEYS {
            etcd.etcdctl(["put", &format!("{PREFIX}{n}"), "x"])?;
        }
        Ok((
            build,
            Servers {
                operator,
                etcd,
                minio,
            },
        ))
    };
    let what = format!("Start etcd and MinIO, and write {KEYS} keys");
    let (build, servers) = stages.run(&what, start).await?;

    let log = tempfile::NamedTempFile::new()?;
    let back_up = async {
        let mut snapshot = servers.agent("snapshot-agent");
        snapshot.arg("--name=first");
        show(&output_async(snapshot).await?);
        let mut archiver = servers.agent("log-agent");
        archiver.args(["--flush-interval=1s", "--metrics-bind-address=0"]);
        Server::spawn(archiver, log.path())
    };
    let what = "Stream a snapshot to MinIO, and archive every revision from now on";
    let _archiver = stages.run(what, back_up).await?;

    let copy = Etcd::new(&build)?;
    let mut restore = servers.agent("restore-agent");
    restore.env("ETCD_DATA_DIR", &copy.data_dir).envs([
        ("S3_KEY", "demo/first.db"),
        ("ETCD_MEMBER_NAME", &copy.name),
        ("ETCD_PEER_URLS", &copy.peer_url()),
        ("ETCD_INITIAL_CLUSTER", &copy.initial_cluster()),
        ("ETCD_INITIAL_CLUSTER_TOKEN", "restored"),
    ]);
    let restore = async { output_async(restore).await.map(|report| show(&report)) };
    (stages.run("Restore the snapshot into a new data directory", restore)).await?;

    let compare = async {
        let copy = copy.started().await?;
        ensure_same_keys(&servers.etcd.etcdctl(READ_KEYS)?, &copy.etcdctl(READ_KEYS)?)
    };
    (stages.run("Start etcd on it, and compare keys and revisions", compare)).await?;

    accident::show_recovery(stages, &servers).await?;
    if afterwards == Afterwards::Shell {
        return servers.open_shell();
    }
    println!("\nTo try `kubectl etcd` on the result, run this on a terminal.");
    Ok(())
}
