//! `kubectl etcd keys` on a running cluster, and EtcdKeyRestore.

mod requests;
mod tenants;

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, DeleteOptions, GetOptions};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition};

use crate::plugin::Plugin;
use crate::support::{CLUSTER, archived};

const KEY_RESTORE: &str = "EtcdKeyRestore";

/// One member, whose first snapshot is its only one.
async fn cluster(t: &Harness, mut spec: Value) -> Result<Plugin<'_>> {
    spec["replicas"] = 1.into();
    spec["backup"]["destination"] = t.s3_location("c");
    spec["backup"]["schedule"] = "@every 5000w".into();
    let plugin = Plugin::with_cluster(t, spec).await?;
    let has_snapshot = |it: &Value| it["status"]["backup"]["lastSnapshotTime"].is_string();
    t.wait(CLUSTER, "c", has_snapshot).await?;
    Ok(plugin)
}

fn with_log() -> Value {
    json!({"backup": {"continuous": {"flushInterval": "500ms"}}})
}

async fn put(client: &Client, key: &str, value: &str) -> Result<i64> {
    let reply = client.clone().put(key, value, None).await?;
    Ok(reply.header().context("no header")?.revision())
}

async fn delete_prefix(client: &Client, prefix: &str) -> Result<i64> {
    let all = Some(DeleteOptions::new().with_prefix());
    let reply = client.clone().delete(prefix, all).await?;
    Ok(reply.header().context("no header")?.revision())
}

/// Such as `/a/x=1 /a/y=2`.
async fn pairs(client: &Client, prefix: &str) -> Result<String> {
    let reply = (client
        .clone()
        .get(prefix, Some(GetOptions::new().with_prefix())))
    .await?;
    let pairs = reply.kvs().iter();
    let pairs = pairs.map(|it| Ok(format!("{}={}", it.key_str()?, it.value_str()?)));
    Ok(pairs.collect::<Result<Vec<_>>>()?.join(" "))
}
