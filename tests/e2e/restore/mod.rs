//! Restores in place, made with the manifests and commands of docs/disaster-recovery.md.

mod mirrors;
mod quorum;
mod rollback;
mod sources;
mod volumes;

use crate::support::*;
use anyhow::{Context, Result, ensure};
use etcd_client::GetOptions;
use serde_json::{Value, json};
use testkit::harness::{Harness, condition, name_of};
use testkit::{TIMEOUT, deploy, wait_for};

const PAGE: &str = include_str!("../../../docs/disaster-recovery.md");
const RESTORE: &str = "EtcdRestore";
const RETAINED: &str = "etcd-operator.cozystack.io/kept";

/// The spec of the page's manifest of this name.
fn documented(name: &str) -> Result<Value> {
    let blocks = PAGE.split("```yaml\n").skip(1);
    let blocks = blocks.filter_map(|rest| rest.split("```").next());
    let mut objects = deploy::parse(&Vec::from_iter(blocks).join("---\n"))?.into_iter();
    let object = objects.find(|object| name_of(object) == name);
    Ok(object.context("the page has no such manifest")?["spec"].take())
}

/// Applies the page's EtcdRestore to the cluster `c`. A null in `changes` drops a field.
async fn request(t: &Harness, name: &str, changes: Value) -> Result<()> {
    let mut spec = documented(name)?;
    spec["clusterRef"]["name"] = "c".into();
    let fields = spec.as_object_mut().context("no spec")?;
    fields.extend(changes.as_object().cloned().unwrap_or_default());
    fields.retain(|_, value| !value.is_null());
    t.apply_spec(RESTORE, name, spec).await
}

/// Runs the page's command that starts like this, on the cluster `c`.
async fn run(t: &Harness, start: &str) -> Result<String> {
    run_on_node(t, start, "").await
}

async fn run_on_node(t: &Harness, start: &str, node: &str) -> Result<String> {
    let mut commands = PAGE
        .lines()
        .filter_map(|line| line.strip_prefix("kubectl "));
    let command = commands.find(|command| command.starts_with(start));
    let command = command.with_context(|| format!("the page has no `kubectl {start}`"))?;
    let command = command
        .replace("example", "c")
        .replace("NODE", node)
        .replace('\\', "");
    t.kubectl(&Vec::from_iter(command.split(' '))).await
}

async fn cluster_id(t: &Harness) -> Result<String> {
    run(t, "get etcdcluster").await
}

/// Waits for a restore to fail for this reason, and gives its message.
async fn refused(t: &Harness, name: &str, reason: &str) -> Result<String> {
    let over = |restore: &Value| {
        matches!(
            restore["status"]["phase"].as_str(),
            Some("Failed" | "Complete")
        )
    };
    let restore = t.wait(RESTORE, name, over).await?;
    let ready = condition(&restore, "Ready");
    ensure!(
        ready["reason"] == reason && ready["status"] == "False",
        "{ready}"
    );
    Ok(ready["message"].as_str().unwrap_or_default().into())
}

/// Waits until the cluster is whole under the restore's ID, and gives the restore's status.
async fn restored(t: &Harness, name: &str) -> Result<Value> {
    let status = t.wait_ready(RESTORE, name).await?["status"].take();
    let cluster = t.wait_ready(CLUSTER, "c").await?;
    ensure!(cluster["status"]["clusterID"] == status["clusterID"]);
    ensure!(status["clusterID"] != status["replacedClusterID"]);
    let voters = ids(t).await?;
    ensure!(cluster["spec"]["replicas"] == voters.len(), "{voters:?}");
    for pod in t.member_pods("c").await? {
        ensure!(
            pod["spec"]["initContainers"].is_null(),
            "{} can restore",
            name_of(&pod)
        );
    }
    Ok(status)
}

async fn put(t: &Harness, value: &str) -> Result<i64> {
    let reply = t
        .etcd("c")
        .client()
        .await?
        .put("state", value, None)
        .await?;
    Ok(reply.header().context("no header")?.revision())
}

/// Checks each member's own copy.
async fn all_hold(t: &Harness, value: &str) -> Result<()> {
    for member in t.members("c").await? {
        wait_for(&format!("{member} to hold {value}"), TIMEOUT, || async {
            let own = Some(GetOptions::new().with_serializable());
            let reply = t.etcd("c").member(&member).await?.get("state", own).await?;
            let held = reply.kvs().first().context("no key")?.value_str()?;
            ensure!(held == value, "it holds {held}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn snapshot(t: &Harness, name: &str) -> Result<()> {
    let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("manual")});
    t.apply_spec("EtcdSnapshot", name, spec).await?;
    t.wait_ready("EtcdSnapshot", name).await.map(drop)
}

fn continuous(t: &Harness) -> Value {
    json!({"destination": t.s3_location("own"), "schedule": "0 0 1 1 *", "continuous": {"flushInterval": "200ms"}})
}
