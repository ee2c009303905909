//! `kubectl etcd keys` on folders and files, and `key-restore-agent`.

mod decoding;
mod namespaces;
mod reading;
mod restoring;

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use etcd_client::{Client, DeleteOptions, Txn, TxnOp};
use etcd_operator::agent_api::{KeyRestoreReport, Report};
use serde_json::{Value, json};
use testkit::local::Etcd;

use crate::archive::Archive;
use crate::support::*;

/// With no Kubernetes to find.
fn plugin(line: &str, from: &str) -> Command {
    let mut command = agent("ctl");
    command.arg("keys").args(line.split_whitespace());
    command.args(["--from", from]).env("HOME", "/nonexistent");
    command
}

/// Its standard output, which is checked for control characters; or else its error.
fn printed(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
    let (stdout, stderr) = (stdout?, stderr?);
    let is_control = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    assert!(!stdout.contains(is_control) && !stderr.contains(is_control));
    ensure!(output.status.success(), "{stderr}");
    Ok(stdout)
}

fn items(command: &mut Command) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&printed(command.arg("-ojson"))?)?)
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(outcome: Result<T>, words: &[&str]) {
    let message = format!("{:#}", outcome.expect_err("it succeeded"));
    assert!(words.iter().all(|it| message.contains(it)), "{message}");
}

/// A `key-restore-agent` that writes to `etcd`.
fn key_restore(archive: &Archive, etcd: &Etcd, select: Value, flags: &str) -> Command {
    let mut command = agent("key-restore-agent");
    command.envs(archive.variables.clone());
    command.env("ETCD_ENDPOINTS", etcd.client_url());
    command.env("KEYS_SELECT", select.to_string());
    command.args(flags.split_whitespace());
    command
}

/// A failure must be a refusal, which a Job does not try again.
fn keys_restored(command: &mut Command) -> Result<KeyRestoreReport> {
    let report = tempfile::NamedTempFile::new()?;
    let status = command
        .env("AGENT_REPORT_PATH", report.path())
        .output()?
        .status;
    let message = std::fs::read_to_string(report.path())?;
    assert!(message.len() <= 4096);
    match Report::from_message(&message) {
        Ok(Report::KeyRestore(report)) => Ok(report),
        other => {
            assert_eq!(status.code(), Some(3), "{other:?}");
            bail!(message)
        }
    }
}

async fn put_all(client: &Client, pairs: impl Iterator<Item = (String, String)>) -> Result<()> {
    let puts = Vec::from_iter(pairs.map(|(key, value)| TxnOp::put(key, value, None)));
    for some in puts.chunks(8) {
        client.clone().txn(Txn::new().and_then(some)).await?;
    }
    Ok(())
}

async fn delete_prefix(client: &Client, prefix: &str) -> Result<i64> {
    let all = Some(DeleteOptions::new().with_prefix());
    client.clone().delete(prefix, all).await?;
    revision(client).await
}

/// The values under a prefix at `revision`, or now for 0.
async fn values(client: &Client, prefix: &str, revision: i64) -> Result<BTreeMap<String, String>> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let all = contents(client, revision).await?;
    let ours = all.iter().filter(|it| it.0.starts_with(prefix.as_bytes()));
    Ok(ours.map(|it| (text(&it.0), text(&it.1))).collect())
}
