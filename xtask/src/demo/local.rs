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
use super::{KEYS, PREFIX, READ_KEYS, ensure_same_keys};

pub const STAGES: usize = 4 + accident::STAGES;

struct Servers<'a> {
    operator: &'a Path,
    etcd: Etcd,
    minio: Minio,
}

impl Servers<'_> {
    fn agent(&self, role: &str) -> Command {
        let mut agent = Command::new(self.operator);
        agent.arg(role).env_clear().envs(self.minio.s3.agent_env());
        agent.env("ETCD_ENDPOINTS", self.etcd.client_url());
        agent.env("S3_KEY", "demo/");
        agent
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
        format!("--from=s3://{}/demo/", self.minio.s3.bucket)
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

pub async fn run(stages: &mut Stages, operator: &Path) -> Result<()> {
    let start = async {
        let build = tools::etcd(Release::Newest)?;
        tools::conda_program("minio-server", "minio")?;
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

    accident::show_recovery(stages, &servers).await
}
