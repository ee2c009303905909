//! `kubectl etcd doctor`, under each real fault.

use crate::{plugin::Plugin, support::*};
use anyhow::{Context, Result, ensure};
use etcd_client::GetOptions;
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition};
use testkit::{TIMEOUT, wait_for};
use tokio::task::JoinSet;

/// Waits until its only finding is this reason for this member, or with `None` until it has none.
async fn finds(k: &Plugin<'_>, wanted: Option<(&str, &str)>) -> Result<Value> {
    wait_for("the diagnosis", TIMEOUT, || async {
        let (text, _) = k
            .ends(if wanted.is_some() { 3 } else { 0 }, "doctor -o json")
            .await?;
        let findings = serde_json::from_str::<Value>(&text)?["items"][0]["findings"].take();
        let all = findings.as_array().context("no findings")?.iter();
        let found = Vec::from_iter(all.map(|it| (it["reason"].clone(), it["member"].clone())));
        let wanted = wanted.map(|(reason, member)| (json!(reason), json!(member)));
        ensure!(found == Vec::from_iter(wanted), "{findings}");
        Ok(findings[0].clone())
    })
    .await
}

async fn follower(t: &Harness) -> Result<String> {
    let (leader, members) = (t.etcd("c").leader().await?, t.members("c").await?);
    (members.into_iter().find(|it| *it != leader)).context("no follower")
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn it_names_what_will_hurt_later() {
    harness::test(async |t| {
        let options = json!({"quotaBackendBytes": 1 << 30});
        let k = Plugin::with_cluster(t, json!({"replicas": 1, "options": options})).await?;
        let (text, _) = k.ends(3, "doctor").await?;
        for reason in ["TooFewMembers", "NoBackup", "QuotaTooLarge"] {
            ensure!(text.contains(reason));
        }
        ensure!(!text.contains("NotExamined"));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_it_tells_disk_from_link_from_cpu_from_load() {
    harness::exclusive_test(async |t| {
        let backup = json!({"destination": t.s3_location("c"), "verifySchedule": "@every 20s"});
        let spec = json!({"tls": null, "backup": backup, "storage": {"size": "4Gi"}});
        let k = Plugin::with_cluster(t, spec).await?;
        t.wait(CLUSTER, "c", |it| {
            it["status"]["backup"]["lastVerifiedTime"].is_string()
        })
        .await?;
        change(t, json!({"backup": {"verifySchedule": null}})).await?;
        let writer = t.etcd("c").writer().await?;
        finds(&k, None).await?;

        let leader = t.etcd("c").leader().await?;
        t.limit_disk(&leader, Some(25)).await?;
        let finding = finds(&k, Some(("SlowDisk", &leader))).await?;
        ensure!(finding["node"] == t.get("Pod", &leader).await?["spec"]["nodeName"]);
        let slow = t
            .wait_condition(CLUSTER, "c", ("LatencyHealthy", "SlowDisk"))
            .await?;
        let message = condition(&slow, "LatencyHealthy")["message"].to_string();
        let command = format!("forfeit-leadership c -n {} -p {leader}", t.name);
        ensure!(message.contains(&command), "{message}");
        k.says(&command, &["handed over"]).await?;
        t.limit_disk(&leader, None).await?;
        finds(&k, None).await?;
        t.wait_condition(CLUSTER, "c", ("LatencyHealthy", "NoSlowMember"))
            .await?;

        let member = follower(t).await?;
        t.limit_cpu(&member, Some(10)).await?;
        finds(&k, Some(("StarvedCPU", &member))).await?;
        t.limit_cpu(&member, None).await?;
        finds(&k, None).await?;

        let member = follower(t).await?;
        let (node, mut load) = (t.node_of(&member).await?, JoinSet::<Result<()>>::new());
        let mut client = t.etcd("c").member(&t.etcd("c").leader().await?).await?;
        node.throttle(4000)?;
        load.spawn(async move {
            let mut pace = tokio::time::interval(std::time::Duration::from_millis(100));
            loop {
                pace.tick().await;
                client.put("large", vec![0; 55_000], None).await?;
            }
        });
        finds(&k, Some(("SlowNetwork", &member))).await?;
        load.shutdown().await;
        node.reconnect()?;
        finds(&k, None).await?;

        let client = t.etcd("c").member(&member).await?;
        for batch in 0..300 {
            let put = |n| etcd_client::TxnOp::put(format!("many/{batch}/{n}"), "v", None);
            let txn = etcd_client::Txn::new().and_then(Vec::from_iter((0..128).map(put)));
            client.clone().txn(txn).await?;
        }
        for _ in 0..8 {
            let mut client = client.clone();
            // To sort them, etcd reads them all.
            let sorted = (GetOptions::new().with_prefix().with_limit(1)).with_sort(
                etcd_client::SortTarget::Value,
                etcd_client::SortOrder::Descend,
            );
            load.spawn(async move {
                loop {
                    client.get("many/", Some(sorted.clone())).await?;
                }
            });
        }
        finds(&k, Some(("Overloaded", &member))).await?;
        load.shutdown().await;
        finds(&k, None).await?;
        writer.finish().await.map(drop)
    });
}
