//! Pods that users shape, and that platforms change or refuse.

mod mesh;
mod openshift;
mod template;

use crate::support::*;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;
use testkit::harness::{self, Harness, Writes, name_of};
use testkit::testbed::{self, Access, BUSYBOX};

const IDLE: &str = "trap exit TERM; busybox sleep inf & wait";

fn backup(t: &Harness) -> Value {
    json!({"destination": t.s3_location("c"), "schedule": "@every 5000w"})
}

/// Takes the snapshot `s` of `c`, and gives the spec of a cluster that starts from it.
async fn snapshot(t: &Harness) -> Result<Value> {
    let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("s")});
    t.apply_spec("EtcdSnapshot", "s", spec).await?;
    let source = t.s3_location(&stored_object(t, "s").await?);
    Ok(json!({"bootstrap": {"restore": {"source": source}}}))
}

/// The Pods of one kind of agent.
async fn agents(t: &Harness, role: &str) -> Result<Vec<Value>> {
    let selector = format!("app.kubernetes.io/component={role}");
    let pods = t.list("Pod", &selector).await?;
    ensure!(!pods.is_empty(), "there is no {role}");
    Ok(pods)
}

/// Who has made a member's database.
async fn owner_of(t: &Harness, member: &str) -> Result<u32> {
    let folder = t.claim_folder(&format!("data-{member}")).await?;
    Ok(folder.join("member/snap/db").metadata()?.uid())
}

/// Loses the quorum, and recovers from the volume of a member that answers nothing.
async fn recover_from_a_volume(t: &Harness, writes: &Writes) -> Result<()> {
    let members = t.members("c").await?;
    let (survivor, lost) = members.split_first().context("no member")?;
    for member in lost {
        t.signal_container(member, "etcd", "STOP").await?;
    }
    for member in lost {
        t.wipe_member(member).await?;
    }
    let uid = t.get("Pod", survivor).await?["metadata"]["uid"].take();
    t.delete("Pod", survivor).await?;
    t.wait("Pod", survivor, |pod| pod["metadata"]["uid"] != uid)
        .await?;
    let lost = t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"));
    let id = lost.await?["status"]["clusterID"].take();
    let recover = json!({"clusterRef": {"name": "c"}, "clusterID": id, "recover": {}});
    t.apply_spec("EtcdRestore", "r", recover).await?;
    let status = t.wait_ready("EtcdRestore", "r").await?["status"].take();
    ensure!(
        status["source"] == format!("the volume of {survivor}"),
        "{status}"
    );
    t.wait_ready(CLUSTER, "c").await?;
    t.etcd("c").verify(writes).await
}
