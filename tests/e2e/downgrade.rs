//! Going back by a minor version.

use crate::{support::*, versions::releases};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, MANAGER_PODS, Writer, condition, name_of};
use testkit::{TIMEOUT, wait_until};

async fn finish(writer: Writer, what: &str) -> Result<()> {
    let writes = writer.finish().await?;
    eprintln!(
        "{what}: {} writes acknowledged and none lost, {} failed; the longest wait was {:?}",
        writes.acknowledged.len(),
        writes.failed,
        writes.longest_gap
    );
    Ok(())
}

async fn storage_is(t: &Harness, series: &str) -> Result<()> {
    wait_until("the storage to be converted", TIMEOUT, || async {
        let mut all = true;
        for member in t.members("c").await? {
            let status = t.etcd("c").member(&member).await?.status().await?;
            all &= status.storage_version().starts_with(series);
        }
        Ok(all)
    })
    .await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_cluster_goes_from_3_7_to_3_5_with_a_backup_before_each_step() {
    harness::test(async |t| {
        let Some(versions) = releases(["3.7", "3.6", "3.5"])? else {
            return Ok(());
        };
        let backup = json!({"destination": t.s3_location("c"), "schedule": "@every 5000w"});
        let throughout = running(t, json!({"version": versions[0], "backup": backup})).await?;
        let members = ids(t).await?;
        edit(t, json!({"version": versions[2]})).await?;
        says(t, "one minor version at a time").await?;
        for version in &versions[1..] {
            let writer = t.etcd("c").writer().await?;
            change(t, json!({"version": version})).await?;
            all_run(t, version).await?;
            finish(writer, &format!("down to {version}")).await?;
        }
        let snapshots = t.list("EtcdSnapshot", "").await?;
        let before = snapshots
            .iter()
            .filter(|it| name_of(it).contains("-upgrade-"));
        ensure!(before.count() >= 1 && events(t, "Downgrading").await?.len() >= 3);
        ensure!(ids(t).await? == members);
        for pod in t.member_pods("c").await? {
            ensure!(pod["status"]["containerStatuses"][0]["restartCount"] == 0);
        }
        // Members can join again.
        change(t, json!({"replicas": 4})).await?;
        finish(throughout, "throughout").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_downgrade_is_cancelled_before_the_first_member_and_outlives_a_lost_one() {
    harness::test(async |t| {
        let Some([new, old]) = releases(["3.6", "3.5"])? else {
            return Ok(());
        };
        let writer = running(t, json!({"version": new})).await?;
        let pods = pod_uids(t).await?;
        t.deny("CREATE", "pods/eviction").await?;
        edit(t, json!({"version": old})).await?;
        storage_is(t, "3.5").await?;
        // The member that was about to restart has its template, and is given the other again.
        edit(t, json!({"version": new})).await?;
        storage_is(t, "3.6").await?;
        ensure!(pod_uids(t).await? == pods);

        edit(t, json!({"version": old})).await?;
        storage_is(t, "3.5").await?;
        let leader = t.etcd("c").leader().await?;
        t.wipe_member(&leader).await?;
        left_etcd(t, &leader).await?;
        t.allow().await?;
        t.wait_ready(CLUSTER, "c").await?;
        all_run(t, &old).await?;
        ensure!(ids(t).await?.len() == 3);
        finish(writer, "with a lost member").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_downgrade_goes_on_when_the_manager_is_killed_at_each_step() {
    harness::test(async |t| {
        let Some([new, old]) = releases(["3.7", "3.6"])? else {
            return Ok(());
        };
        let values = json!({"manager": {"extraArgs": ["--leader-elect=false"]}});
        t.install_manager(values).await?;
        let writer = running(t, json!({"version": new})).await?;
        edit(t, json!({"version": old})).await?;
        let mut seen = vec![json!("The cluster matches its spec")];
        loop {
            let is_done = |it: &Value| {
                it["status"]["version"] == old && condition(it, "Ready")["status"] == "True"
            };
            let is_new = |it: &Value| !seen.contains(&condition(it, "Ready")["message"]);
            let cluster = t.wait(CLUSTER, "c", |it| is_done(it) || is_new(it)).await?;
            if is_done(&cluster) {
                break;
            }
            seen.push(condition(&cluster, "Ready")["message"].clone());
            for pod in t.list("Pod", MANAGER_PODS).await? {
                // It may have ended already. A new Pod spares the kubelet's back-off.
                let _ = t.kill_container(name_of(&pod), "manager").await;
                t.delete("Pod", name_of(&pod)).await?;
            }
        }
        eprintln!("killed at {seen:#?}");
        ensure!(seen.len() > 4);
        all_run(t, &old).await?;
        finish(writer, "with a manager that is killed").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_in_memory_is_not_downgraded() {
    harness::test(async |t| {
        let Some([new, old]) = releases(["3.6", "3.5"])? else {
            return Ok(());
        };
        let storage = json!({"medium": "Memory", "size": "512Mi"});
        running(
            t,
            json!({"replicas": 1, "version": new, "storage": storage}),
        )
        .await?;
        edit(t, json!({"version": old})).await?;
        not_ready(t, "VersionRefused", &["in memory"])
            .await
            .map(drop)
    });
}
