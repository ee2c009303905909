//! The demo without Kubernetes: the agents as backup tools for any etcd.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use testkit::local::{Etcd, Minio};
use testkit::process::output_async;
use testkit::tools::{self, Release};

use super::{KEYS, READ_KEYS, ensure_same_keys, show, step};

pub async fn run(operator: &Path) -> Result<()> {
    let build = tools::etcd(Release::Newest)?;
    tools::conda_program("minio-server", "minio")?;
    let servers = async { tokio::try_join!(Etcd::new(&build)?.started(), Minio::start()) };
    let (original, minio) =
        step(&format!("Start etcd {} and MinIO", build.version), servers).await?;
    let agent = |role: &str| {
        let mut agent = Command::new(operator);
        agent.arg(role).env_clear().envs(minio.s3.agent_env());
        agent
    };

    step(&format!("Write {KEYS} keys"), async {
        (0..KEYS).try_for_each(|n| {
            original
                .etcdctl(["put", &format!("/demo/{n}"), "x"])
                .map(drop)
        })
    })
    .await?;

    let mut snapshot = agent("snapshot-agent");
    snapshot.env("ETCD_ENDPOINTS", original.client_url());
    snapshot.envs([("S3_KEY", "demo"), ("SNAPSHOT_NAME", "first")]);
    show(&step("Stream a snapshot to MinIO", output_async(snapshot)).await?);

    let copy = Etcd::new(&build)?;
    let mut restore = agent("restore-agent");
    restore.env("ETCD_DATA_DIR", &copy.data_dir).envs([
        ("S3_KEY", "demo/first.db"),
        ("ETCD_MEMBER_NAME", &copy.name),
        ("ETCD_PEER_URLS", &copy.peer_url()),
        ("ETCD_INITIAL_CLUSTER", &copy.initial_cluster()),
        ("ETCD_INITIAL_CLUSTER_TOKEN", "restored"),
    ]);
    show(
        &step(
            "Restore it into a new data directory",
            output_async(restore),
        )
        .await?,
    );

    step("Start etcd on it, and compare keys and revisions", async {
        let copy = copy.started().await?;
        ensure_same_keys(&original.etcdctl(READ_KEYS)?, &copy.etcdctl(READ_KEYS)?)
    })
    .await
}
