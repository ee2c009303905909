//! The demo's ending: keys are deleted, the log tells the second, and only those keys come back.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;
use testkit::process::output_async;
use testkit::{TIMEOUT, wait_for};

use super::stages::{Stages, show, show_running};
use super::{KEYS, PREFIX};

pub const STAGES: usize = 3;
const KEY: &str = "/demo/0";

/// An etcd with continuous backup.
pub trait Archived {
    async fn etcdctl(&self, args: &[&str]) -> Result<String>;
    /// `kubectl etcd`.
    fn plugin(&self) -> Command;
    /// The plugin's flag for this etcd's backups.
    fn source(&self) -> String;
    /// Writes [`PREFIX`] back as it was at `time`.
    async fn restore(&self, time: &str) -> Result<()>;
}

/// When the log agent saw that happen to [`KEY`].
async fn logged(etcd: &impl Archived, action: &str) -> Result<Timestamp> {
    wait_for(
        &format!("the log to hold the {action}"),
        TIMEOUT,
        || async {
            let mut log = etcd.plugin();
            log.args(["keys", "log", KEY, "--output=json", &etcd.source()]);
            let changes: Vec<Value> = serde_json::from_str(&output_async(log).await?)?;
            let change = changes.iter().rfind(|it| it["action"] == action);
            let time = change.and_then(|it| it["time"].as_str());
            Ok(time.context("it is not archived yet")?.parse()?)
        },
    )
    .await
}

pub async fn show_recovery(stages: &mut Stages, etcd: &impl Archived) -> Result<()> {
    let typed = async |line: &str| {
        let printed = etcd.etcdctl(&Vec::from_iter(line.split(' '))).await?;
        show(&format!("$ etcdctl {line}\n{printed}"));
        anyhow::Ok(printed)
    };
    let read_all = ["get", "--prefix", PREFIX];

    let accident = async {
        typed(&format!("put {KEY} newer-than-the-snapshot")).await?;
        logged(etcd, "update").await?;
        // So that a whole second lies between the two.
        tokio::time::sleep(Duration::from_millis(1100)).await;
        let before = etcd.etcdctl(&read_all).await?;
        let deleted = typed(&format!("del --prefix {PREFIX}")).await?;
        ensure!(deleted.trim() == KEYS.to_string(), "it deleted {deleted}");
        typed("put /orders/1 written-afterwards").await?;
        Ok(before)
    };
    let what = "Delete the keys by accident, while another application goes on writing";
    let before = stages.run(what, accident).await?;

    let search = async {
        let deleted = logged(etcd, "delete").await?;
        let log = ["keys", "log", KEY, &etcd.source()];
        show_running("kubectl etcd", etcd.plugin(), &log)?;
        Ok(Timestamp::from_second(
            (deleted.as_millisecond() - 1) / 1000,
        )?)
    };
    let second = stages.run("Find the second in the log", search).await?;

    let recovery = async {
        etcd.restore(&second.to_string()).await?;
        let after = etcd.etcdctl(&read_all).await?;
        ensure!(after == before, "the keys were\n{before}and are\n{after}");
        typed(&format!("get {KEY} --print-value-only")).await?;
        let later = typed("get /orders/1 --print-value-only").await?;
        ensure!(
            later.trim() == "written-afterwards",
            "a later write is lost"
        );
        Ok(())
    };
    let what = "Bring back those keys as they were at that second, and keep all later writes";
    stages.run(what, recovery).await
}
