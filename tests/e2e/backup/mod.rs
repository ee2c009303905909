//! `spec.backup`, copies, and the move of a cluster.

mod clone;
mod continuous;
mod copy;
mod faults;
mod schedule;

use age::secrecy::ExposeSecret;
use anyhow::{Context, Result};
use etcd_client::Client;
use object_store::path::Path;
use serde_json::{Value, json};
use testkit::harness::{Harness, MANAGER, S3_SECRET, condition};
use testkit::testbed;

use crate::support::CLUSTER;

const SNAPSHOT: &str = "EtcdSnapshot";
const HEALTHY: &str = "BackupHealthy";
/// Far enough apart that no test meets a slot.
const SELDOM: &str = "@every 5000w";

/// Stores a new age identity in a Secret, and returns `spec.backup.encryption` for it.
async fn new_key(t: &Harness, secret: &str) -> Result<Value> {
    let identity = age::pq::Identity::generate();
    let text = format!("{}\r\n", identity.to_string().expose_secret());
    t.create_secret(secret, &[("identity", &text)]).await?;
    let recipient = format!("{}\n", identity.to_public());
    Ok(json!({"recipients": [recipient], "identitySecretRef": {"name": secret}}))
}

async fn set_store_key(t: &Harness, key: &str) -> Result<()> {
    let keys = [
        ("AWS_ACCESS_KEY_ID", testbed::s3().access_key),
        ("AWS_SECRET_ACCESS_KEY", key),
    ];
    t.create_secret(S3_SECRET, &keys).await
}

/// The snapshots in a folder of the test's, oldest first.
async fn stored(t: &Harness, folder: &str) -> Result<Vec<Path>> {
    let (store, folder) = (testbed::s3().client()?, format!("{}/{folder}", t.name));
    let listing = store.list_with_delimiter(Some(&folder.into())).await?;
    let mut objects = listing.objects;
    objects.retain(|object| object.location.extension() != Some("json"));
    objects.sort_by_key(|object| object.last_modified);
    Ok(objects.into_iter().map(|object| object.location).collect())
}

/// Waits until a condition of a cluster is false, with these words in its message.
async fn complains(t: &Harness, cluster: &str, kind: &str, words: &str) -> Result<Value> {
    let said = t.wait(CLUSTER, cluster, |cluster| {
        let found = condition(cluster, kind);
        found["status"] == "False" && found["message"].to_string().contains(words)
    });
    said.await.with_context(|| format!("wanted {words:?}"))
}

/// Waits until a time in `status.backup` is after this moment, and returns that status.
async fn passes_now(t: &Harness, cluster: &str, field: &str) -> Result<Value> {
    let now = jiff::Timestamp::now();
    let passed = t.wait(CLUSTER, cluster, |cluster| {
        let time = cluster["status"]["backup"][field].as_str();
        time.and_then(|time| time.parse().ok()) > Some(now)
    });
    let mut cluster = passed.await.with_context(|| format!("wanted {field}"))?;
    Ok(cluster["status"]["backup"].take())
}

async fn value(client: &mut Client, key: &str) -> Result<Option<String>> {
    let reply = client.get(key, None).await?;
    let value = reply.kvs().first().map(|pair| pair.value_str());
    Ok(value.transpose()?.map(String::from))
}

/// One backup metric of cluster `c`.
async fn metric(t: &Harness, name: &str) -> Result<Option<f64>> {
    let service = format!("/api/v1/namespaces/{}/services/{MANAGER}:metrics", t.name);
    let raw = format!("--raw={service}/proxy/metrics");
    let page = t.kubectl(&["get", &raw]).await?;
    let labels = format!("namespace=\"{}\",cluster=\"c\"", t.name);
    let series = format!("etcd_operator_backup_{name}{{{labels}}} ");
    let sample = page.lines().find_map(|line| line.strip_prefix(&series));
    Ok(sample.map(str::parse).transpose()?)
}
