//! Scheduled snapshots, from the first one to the restore of a cluster that is gone.

use std::collections::BTreeSet;

use jiff::Timestamp;
use testkit::harness::{self, name_of};
use testkit::tools;
use testkit::{TIMEOUT, wait_for, wait_until};

use super::*;
use crate::support::{edit, of_pods, says};

async fn delete_cluster(t: &Harness) -> Result<()> {
    t.delete(CLUSTER, "c").await?;
    let gone = || async {
        let jobs = t.list("Pod", "app.kubernetes.io/name=etcd-agent").await?;
        Ok(jobs.is_empty() && t.list(SNAPSHOT, "").await?.is_empty())
    };
    wait_until("the cluster's snapshots to go", TIMEOUT, gone).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn backups_run_themselves_and_the_bucket_is_enough() {
    harness::test(async |t| {
        let mut backup = json!({
            "destination": t.s3_location("c"),
            "schedule": "@every 10s",
            "verifySchedule": "@every 20s",
            "retention": {"maxCount": 2},
            "encryption": new_key(t, "age").await?,
        });
        let one = |backup: &Value| json!({"replicas": 1, "backup": backup, "storage": {"whenDeleted": "Delete"}});
        t.create_cluster("c", one(&backup)).await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        let first = stored(t, "c").await?.remove(0);
        assert!(first.as_ref().ends_with(".db.zst.age"), "{first}");
        t.etcd("c").client().await?.put("k", "v", None).await?;
        passes_now(t, "c", "lastSnapshotTime").await?;
        passes_now(t, "c", "lastSnapshotTime").await?;
        let verified =
            |cluster: &Value| cluster["status"]["backup"]["lastVerifiedTime"].is_string();
        t.wait(CLUSTER, "c", verified).await?;

        // At rest, neither a new manager nor the loss of the history changes the status.
        edit(
            t,
            json!({"backup": {"schedule": SELDOM, "verifySchedule": null}}),
        )
        .await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        t.apply_spec(SNAPSHOT, "by-hand", json!({"clusterRef": {"name": "c"}}))
            .await?;
        let artifact = t.wait_ready(SNAPSHOT, "by-hand").await?["status"]["artifact"].take();
        let counted = |c: &Value| c["status"]["backup"]["lastSnapshotURI"] == artifact["uri"];
        let status = t.wait(CLUSTER, "c", counted).await?["status"]["backup"].take();
        let retained = stored(t, "c").await?;
        assert!(
            retained.len() == 2 && !retained.contains(&first),
            "{retained:?}"
        );
        assert!(retained[1].as_ref().ends_with("/by-hand.db.zst.age"));
        t.stop_manager().await?;
        for snapshot in t.list(SNAPSHOT, "").await? {
            t.delete(SNAPSHOT, name_of(&snapshot)).await?;
        }
        t.start_manager().await?;
        let healthy = || async { Ok(metric(t, "healthy").await? == Some(1.0)) };
        wait_until("the metrics", TIMEOUT, healthy).await?;
        assert_eq!(
            metric(t, "size_bytes").await?,
            artifact["sizeBytes"].as_f64()
        );
        assert_eq!(t.get(CLUSTER, "c").await?["status"]["backup"], status);
        assert_eq!(t.list(SNAPSHOT, "").await?, [Value::Null; 0]);

        // A cluster that is made again with no data leaves the real backups alone, and says why.
        delete_cluster(t).await?;
        assert_eq!(metric(t, "healthy").await?, None);
        backup["retention"]["maxCount"] = 1.into();
        backup["verifySchedule"] = Value::Null;
        t.create_cluster("c", one(&backup)).await?;
        says(t, "holds backups").await?;
        delete_cluster(t).await?;
        assert_eq!(stored(t, "c").await?, retained);

        // One request restores three members, and they carry the folder on.
        let restore = json!({"restore": {"source": t.s3_location("c/")}});
        backup["schedule"] = SELDOM.into();
        t.create_cluster("c", json!({"backup": backup, "bootstrap": restore}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let mut client = t.etcd("c").client().await?;
        assert_eq!(value(&mut client, "k").await?.as_deref(), Some("v"));
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_upgrade_waits_for_its_snapshot_through_revoked_keys() {
    harness::test(async |t| {
        let Some([old, new]) = tools::upgrade()? else {
            eprintln!("skipped: an upgrade needs two etcd versions");
            return Ok(());
        };
        let backup = json!({"destination": t.s3_location("c"), "schedule": SELDOM});
        let spec = json!({"replicas": 1, "version": old.version, "backup": backup});
        t.create_cluster("c", spec).await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        t.wait_ready(CLUSTER, "c").await?;
        let images = of_pods(t, "/spec/containers/0/image").await?;

        set_store_key(t, "revoked").await?;
        edit(t, json!({"version": new.version})).await?;
        says(t, "waits for a snapshot").await?;
        complains(t, "c", HEALTHY, "SignatureDoesNotMatch").await?;
        assert_eq!(metric(t, "healthy").await?, Some(0.0));
        assert_eq!(of_pods(t, "/spec/containers/0/image").await?, images);

        set_store_key(t, testbed::s3().secret_key).await?;
        t.wait_ready(CLUSTER, "c").await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        assert_ne!(of_pods(t, "/spec/containers/0/image").await?, images);
        let retained = stored(t, "c").await?;
        assert!(
            retained.len() == 2 && retained[1].as_ref().contains("-upgrade-"),
            "{retained:?}"
        );

        // A user can waive the snapshot.
        set_store_key(t, "revoked").await?;
        let next = format!("{}.999", new.series());
        edit(t, json!({"version": next})).await?;
        says(t, "skip-backup-for-version").await?;
        let waiver = json!({"etcd-operator.cozystack.io/skip-backup-for-version": next});
        t.patch(CLUSTER, "c", json!({"metadata": {"annotations": waiver}}))
            .await?;
        let moved = |pod: &Value| pod["spec"]["containers"].to_string().contains(&next);
        t.wait("Pod", "c-0", moved).await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_new_manager_finishes_the_running_snapshot_and_takes_no_slot_twice() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("c"), "schedule": "@every 10s"});
        t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
            .await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        for _ in 0..3 {
            let running = wait_for("a running snapshot", TIMEOUT, || async {
                let mut all = t.list(SNAPSHOT, "").await?;
                all.retain(|snapshot| snapshot["status"]["phase"] == "Started");
                assert!(all.len() <= 1, "they overlap: {all:?}");
                all.pop().context("none runs")
            });
            let running = running.await?;
            t.stop_manager().await?;
            t.start_manager().await?;
            let done = t.wait_ready(SNAPSHOT, name_of(&running)).await?;
            assert_eq!(done["metadata"]["uid"], running["metadata"]["uid"]);
        }
        let (mut slots, mut count) = (BTreeSet::new(), 0);
        for snapshot in t.list(SNAPSHOT, "").await? {
            assert_ne!(snapshot["status"]["phase"], "Failed", "{snapshot}");
            if !name_of(&snapshot).contains("-first-") {
                let created = snapshot["metadata"]["creationTimestamp"].clone();
                slots.insert(serde_json::from_value::<Timestamp>(created)?.as_second() / 10);
                count += 1;
            }
        }
        assert!(count >= 3 && slots.len() == count, "{count} in {slots:?}");
        Ok(())
    });
}
