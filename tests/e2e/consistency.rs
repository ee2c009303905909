//! Members whose data differs.

use crate::support::*;
use anyhow::{Context, Result, ensure};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use serde_json::json;
use std::os::unix::fs::FileExt;
use testkit::harness::{self, Harness};
use testkit::{TIMEOUT, wait_until};

const CANARY: &[u8] = b"a value that only the disk will change";

/// Changes one byte of the value in a running member's database file, as a failing disk might.
async fn alter(t: &Harness, member: &str, byte: u8) -> Result<()> {
    let path = t
        .claim_folder(&format!("data-{member}"))
        .await?
        .join("member/snap/db");
    wait_until("the member to serve the altered value", TIMEOUT, || async {
        // With a commit under way, the bytes would land in pages that hold something else.
        let mut client = t.etcd("c").member(member).await?;
        client.get("/canary", None).await?;
        client.hash_kv(0).await?;
        let (bytes, file) = (
            std::fs::read(&path)?,
            std::fs::File::options().write(true).open(&path)?,
        );
        for (at, _) in bytes
            .windows(CANARY.len())
            .enumerate()
            .filter(|(_, w)| *w == CANARY)
        {
            file.write_all_at(&[byte], at as u64)?;
        }
        // etcd serves its latest write from memory.
        client.put("/later", "", None).await?;
        let read = client.get("/canary", None).await?;
        Ok(read.kvs().first().is_some_and(|kv| kv.value()[0] == byte))
    })
    .await
}

async fn replaced_and_retained(t: &Harness, member: &str) -> Result<()> {
    t.wait_gone("EtcdMember", member).await?;
    t.wait_ready(CLUSTER, "c").await?;
    let claim = t
        .get("PersistentVolumeClaim", &format!("data-{member}"))
        .await?;
    let metadata = &claim["metadata"];
    ensure!(
        metadata["labels"]["etcd-operator.cozystack.io/kept"] == "corrupt"
            && metadata["deletionTimestamp"].is_null()
    );
    let members = ids(t).await?;
    ensure!(
        members.len() == 3 && !members.contains_key(member),
        "{members:?}"
    );
    for member in members.keys() {
        let read = t
            .etcd("c")
            .member(member)
            .await?
            .get("/canary", None)
            .await?;
        ensure!(
            read.kvs()[0].value() == CANARY,
            "{member} inherited the damage"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_member_that_differs_is_replaced_but_not_without_a_majority() {
    harness::test(async |t| {
        let every = |interval| json!({"maintenance": {"consistencyCheckInterval": interval}});
        t.create_cluster("c", every("0s")).await?;
        t.wait_ready(CLUSTER, "c").await?;
        t.etcd("c")
            .client()
            .await?
            .put("/canary", CANARY, None)
            .await?;
        // The leader is the hard case: a new member would copy its data.
        let leader = t.etcd("c").leader().await?;
        alter(t, &leader, b'1').await?;
        edit(t, every("2s")).await?;
        replaced_and_retained(t, &leader).await?;

        change(t, every("0s")).await?;
        let members = ids(t).await?;
        for (member, byte) in members.keys().zip([b'2', b'3']) {
            alter(t, member, byte).await?;
        }
        edit(t, every("2s")).await?;
        says(t, "no majority agrees").await?;
        t.wait_condition(CLUSTER, "c", ("Degraded", "Inconsistent"))
            .await?;
        ensure!(ids(t).await? == members && events(t, "MemberCorrupt").await?.len() == 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_corrupt_alarm_is_disarmed_once_its_member_is_replaced() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("c"), "schedule": "@every 5000w"});
        let writer = running(t, json!({"backup": backup})).await?;
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;
        let mut client = t.etcd("c").client().await?;
        client.put("/canary", CANARY, None).await?;
        let mut alarmed = AlarmOptions::new();
        alarmed.with_member(ids(t).await?["c-1"]);
        client
            .alarm(AlarmAction::Activate, AlarmType::Corrupt, Some(alarmed))
            .await?;
        replaced_and_retained(t, "c-1").await?;
        t.wait(CLUSTER, "c", |cluster| {
            let newest = cluster["status"]["backup"]["lastSnapshotURI"].as_str();
            newest.is_some_and(|uri| uri.contains("-repair-"))
        })
        .await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_intact_member_that_fails_the_initial_check_keeps_its_volume() {
    harness::test(async |t| {
        // Before its first raft snapshot, a member asks no peer.
        let options = json!({"snapshotCount": 2, "extraArgs": {"experimental-initial-corrupt-check": "true"}});
        let never = json!({"consistencyCheckInterval": "0s"});
        let writer = running(t, json!({"options": options, "maintenance": never})).await?;
        t.etcd("c")
            .client()
            .await?
            .put("/canary", CANARY, None)
            .await?;
        let before = ids(t).await?;
        alter(t, "c-2", b'1').await?;
        t.kill_container("c-1", "etcd").await?;

        replaced_and_retained(t, "c-2").await?;
        let restarts = events(t, "RecreatingPod").await?;
        let restart = restarts.first().context("c-1 passed the check")?;
        ensure!(
            restart.contains("c-1 without etcd's initial corruption check"),
            "{restart}"
        );
        ensure!(ids(t).await?["c-1"] == before["c-1"]);
        writer.finish().await.map(drop)
    });
}
