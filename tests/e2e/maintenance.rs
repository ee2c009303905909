//! Defragmentation, and a full quota.

use crate::support::*;
use anyhow::{Context, Result, ensure};
use etcd_client::{Client, CompactionOptions, DeleteOptions};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition, name_of};
use testkit::{TIMEOUT, wait_for, wait_until};

const DEFRAG: &str = "EtcdDefrag";
const MIB: i64 = 1 << 20;

/// Writes a quarter of a mebibyte. False if the quota is full.
async fn put(client: &mut Client, key: &str) -> Result<bool> {
    match client.put(key, vec![b'x'; 256 << 10], None).await {
        Err(error) if error.to_string().contains("space exceeded") => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

/// Deletes `/junk` with its history, which leaves free pages.
async fn drop_junk(client: &mut Client) -> Result<()> {
    let all = Some(DeleteOptions::new().with_prefix());
    let deleted = client.delete("/junk", all).await?;
    let revision = deleted.header().context("no header")?.revision();
    let physical = Some(CompactionOptions::new().with_physical());
    Ok(client.compact(revision, physical).await.map(drop)?)
}

async fn defrag(t: &Harness, name: &str, mut spec: Value) -> Result<()> {
    spec["clusterRef"] = json!({"name": "c"});
    t.apply_spec(DEFRAG, name, spec).await
}

fn rows(defrag: &Value) -> &[Value] {
    defrag["status"]["members"]
        .as_array()
        .map_or(&[], |rows| rows)
}

/// Fails if the Events show one member's defragmentation starting before the last has ended.
async fn turns_in_order(t: &Harness) -> Result<Vec<String>> {
    let mut events = t.list("Event", "").await?;
    events.sort_by_key(|event| event["eventTime"].as_str().map(str::to_owned));
    let (mut order, mut frozen) = (Vec::new(), None);
    for note in events.iter().filter_map(|event| event["message"].as_str()) {
        match Vec::from_iter(note.split([' ', ',']))[..] {
            ["Defragmenting", member, ..] => {
                ensure!(
                    frozen.is_none_or(|other| other == member),
                    "{member} beside {frozen:?}"
                );
                frozen = Some(member);
                order.push(member.to_owned());
            }
            ["Defragmented", ..] => frozen = None,
            _ => {}
        }
    }
    Ok(order)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_defrag_takes_one_member_at_a_time_and_the_leader_last() {
    harness::test(async |t| {
        t.apply_spec(DEFRAG, "lost", json!({"clusterRef": {"name": "../nobody"}}))
            .await?;
        for (rule, words) in [
            (
                json!({"all": true, "freeSpaceAbove": "1Mi"}),
                "all takes every member",
            ),
            (json!({"freeSpaceAbove": 0}), "above zero"),
            (json!({"minReclaim": "1Mi"}), "only with quotaUsageAbove"),
            (json!({"quotaUsageAbove": "80"}), "quotaUsageAbove"),
            (
                json!({"quotaUsageAbove": "80%", "minReclaim": "2Mi", "freeSpaceAbove": "1Mi"}),
                "cannot be more",
            ),
        ] {
            let refusal = defrag(t, "bad", json!({"rule": rule})).await.err();
            ensure!(
                format!("{refusal:?}").contains(words),
                "{rule}: {refusal:?}"
            );
        }
        let writer = running(t, json!({})).await?;
        let mut client = t.etcd("c").client().await?;
        for n in 0..24 {
            put(&mut client, &format!("/junk/{n}")).await?;
        }
        drop_junk(&mut client).await?;
        let (pods, leader) = (pod_uids(t).await?, t.etcd("c").leader().await?);

        defrag(t, "a-default", json!({})).await?;
        defrag(t, "b-eager", json!({"rule": {"freeSpaceAbove": "1Mi"}})).await?;
        let skipped = t.wait_ready(DEFRAG, "a-default").await?;
        ensure!(
            rows(&skipped)
                .iter()
                .filter(|row| row["reason"] == "BelowThreshold")
                .count()
                == 3,
            "{skipped}"
        );
        let done = t.wait_ready(DEFRAG, "b-eager").await?;
        let shrunk = |row: &&Value| row["reclaimedBytes"].as_i64() > Some(4 * MIB);
        ensure!(rows(&done).iter().filter(shrunk).count() == 3, "{done}");
        let order = turns_in_order(t).await?;
        ensure!(
            order.len() == 3 && order[2] == leader,
            "{order:?} under {leader}"
        );
        let drained = events(t, "Draining").await?;
        let was_drained = |member: &String| drained.iter().any(|note| note.contains(member));
        ensure!(order.iter().all(was_drained), "{drained:?}");
        ensure!(t.etcd("c").leader().await? != leader && pod_uids(t).await? == pods);

        let cluster = t.wait_ready(CLUSTER, "c").await?;
        let first = &cluster["status"]["endpoints"][0];
        let host = format!("://c-0.c.{}.svc:2379", t.name);
        ensure!(
            first["serving"] == true && first["url"].to_string().contains(&host),
            "{first}"
        );
        t.patch(
            DEFRAG,
            "b-eager",
            json!({"spec": {"ttlSecondsAfterFinished": 0}}),
        )
        .await?;
        t.wait_gone(DEFRAG, "b-eager").await?;
        let lost = t
            .wait(DEFRAG, "lost", |d| d["status"]["phase"] == "Failed")
            .await?;
        ensure!(condition(&lost, "Ready")["reason"] == "ClusterNotFound");
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_scheduled_defrag_restarts_large_members_and_outlives_the_manager() {
    harness::test(async |t| {
        let writer = running(t, json!({})).await?;
        let (members, pods) = (ids(t).await?, pod_uids(t).await?);
        let policy = |schedule| json!({"maintenance": {"disconnectClientsAbove": 1, "defrag": {"rule": {"all": true}, "schedule": schedule}}});
        edit(t, policy("at night")).await?;
        says(t, "not five cron fields").await?;
        edit(t, policy("@every 10s")).await?;
        let run = wait_for("a scheduled run", TIMEOUT, || async {
            t.list(DEFRAG, "").await?.pop().context("none yet")
        })
        .await?;
        edit(t, json!({"maintenance": {"defrag": null}})).await?;
        says(t, "is restarting").await?;
        t.stop_manager().await?;
        t.start_manager().await?;
        let done = t.wait_ready(DEFRAG, name_of(&run)).await?;
        ensure!(done["status"]["defragmented"] == 3, "{done}");
        returned(t, &pods).await?;
        ensure!(ids(t).await? == members);
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_full_quota_warns_first_restarts_nothing_and_clears_once_there_is_room() {
    harness::test(async |t| {
        t.create_cluster(
            "c",
            json!({"replicas": 1, "options": {"quotaBackendBytes": 16 * MIB, "autoCompactionRetention": "0"}}),
        )
        .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let client = || async { t.etcd("c").client().await };
        // A new key each time fills it with data, and one key with history.
        let fill = async |key: fn(u32) -> String| -> Result<()> {
            let n = std::cell::Cell::new(0);
            // Again and again, since a defragmentation may find room at first.
            wait_until("the quota to stay full", TIMEOUT, || async {
                let mut client = client().await?;
                while put(&mut client, &key(n.replace(n.get() + 1))).await? {}
                let cluster = t.get(CLUSTER, "c").await?;
                let advice = condition(&cluster, "Ready")["message"].to_string();
                Ok(advice.contains("raise options.quotaBackendBytes")
                    && condition(&cluster, "Degraded")["reason"] == "NoSpace")
            })
            .await
        };
        let cleared = async || -> Result<()> {
            t.wait_ready(CLUSTER, "c").await?;
            t.wait_condition(CLUSTER, "c", ("SpaceHealthy", "True"))
                .await?;
            Ok(client()
                .await?
                .put("/kept", "value", None)
                .await
                .map(drop)?)
        };
        cleared().await?;
        let mut early = client().await?;
        while early.status().await?.db_size() < 13 * MIB {
            early
                .put(
                    format!("/junk/{}", fastrand::u64(..)),
                    vec![0; 64 << 10],
                    None,
                )
                .await?;
            // The size shows only what is committed, which a hash brings about.
            early.hash_kv(0).await?;
        }
        t.wait_condition(CLUSTER, "c", ("SpaceHealthy", "QuotaNearlyFull"))
            .await?;

        fill(|n| format!("/junk/{n}")).await?;
        ensure!(early.get("/kept", None).await?.count() == 1);
        drop_junk(&mut early).await?;
        cleared().await?;
        let pod = t.get("Pod", "c-0").await?;
        ensure!(pod["status"]["containerStatuses"][0]["restartCount"] == 0);
        ensure!(events(t, "Restarting").await?.is_empty());

        fill(|_| "/history".into()).await?;
        ensure!(
            events(t, "Compacting").await?.is_empty(),
            "history went unasked"
        );
        let retention = json!({"autoCompactionMode": "revision", "autoCompactionRetention": "3"});
        edit(t, json!({"options": retention})).await?;
        cleared().await?;

        fill(|n| format!("/data/{n}")).await?;
        edit(t, json!({"options": {"quotaBackendBytes": 64 * MIB}})).await?;
        cleared().await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_churn_of_several_quotas_stays_bounded_and_marks_no_member_corrupt() {
    harness::test(async |t| {
        const QUOTA: i64 = 24 * MIB;
        let options = json!({"quotaBackendBytes": QUOTA, "autoCompactionMode": "periodic", "autoCompactionRetention": "3s"});
        let maintenance = json!({"defrag": {"rule": {"freeSpaceAbove": "4Mi"}}, "consistencyCheckInterval": "1s"});
        let writer = running(t, json!({"options": options, "maintenance": maintenance})).await?;
        let members = ids(t).await?;
        // A tenant can neither compact nor defragment.
        let keys = json!([{"prefix": "/churn/", "access": "ReadWrite"}]);
        let tenant = json!({"clusterRef": {"name": "c"}, "permissions": keys});
        t.apply_spec("EtcdUser", "tenant", tenant).await?;
        t.wait_ready("EtcdUser", "tenant").await?;
        let client = t.etcd("c").with_tls_secret("tenant").client().await?;
        for n in 0..4 * 3 * QUOTA / MIB {
            let key = format!("/churn/{}", n % 4);
            let write = || async { put(&mut client.clone(), &key).await };
            wait_until("room for a write", TIMEOUT, write).await?;
        }
        for member in members.keys() {
            wait_until("the space to be given back", TIMEOUT, || async {
                let status = t.etcd("c").member(member).await?.status().await?;
                Ok(status.db_size() < QUOTA / 3 && status.errors().is_empty())
            })
            .await?;
        }
        ensure!(turns_in_order(t).await?.len() >= 3);
        ensure!(ids(t).await? == members && events(t, "Inconsistent").await?.is_empty());
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_defrag_waits_for_a_snapshot_and_for_room_on_the_volume() {
    harness::test(async |t| {
        let options = json!({"quotaBackendBytes": 100 * MIB});
        let spec = json!({"replicas": 1, "storage": {"size": "32Mi"}, "options": options});
        t.create_cluster("c", spec).await?;
        t.wait_condition(CLUSTER, "c", ("SpaceHealthy", "True"))
            .await?;
        // The testbed's volumes take more than their size.
        let mut client = t.etcd("c").client().await?;
        for n in 0..72 {
            put(&mut client, &format!("/data/{n}")).await?;
        }
        t.wait_condition(CLUSTER, "c", ("SpaceHealthy", "VolumeNearlyFull"))
            .await?;

        // A store that refuses connections keeps the agent trying.
        let mut nowhere = t.s3_location("c");
        nowhere["s3"]["endpoint"] = "http://127.0.0.1:1".into();
        let spec = json!({"clusterRef": {"name": "c"}, "destination": nowhere});
        t.apply_spec("EtcdSnapshot", "slow", spec).await?;
        t.wait_condition("EtcdSnapshot", "slow", ("Ready", "JobRunning"))
            .await?;
        defrag(t, "all", json!({"rule": {"all": true}})).await?;
        says(t, "waits for the EtcdSnapshot slow").await?;
        t.delete("EtcdSnapshot", "slow").await?;
        t.wait_condition(DEFRAG, "all", ("Ready", "NoRoomForCopy"))
            .await?;
        ensure!(turns_in_order(t).await?.is_empty());
        Ok(())
    });
}
