//! Nodes that are drained, cut off or powered off. The testbed's volumes are tied to their nodes.

use crate::support::*;
use anyhow::{Result, ensure};
use serde_json::json;
use testkit::harness::{self, Harness};
use testkit::testbed::{NODES, Node};

/// The manager has several replicas, so that losing a node does not stop it.
async fn with_spare_managers(t: &Harness) -> Result<()> {
    t.install_manager(json!({"replicaCount": 3})).await
}

async fn drain(t: &Harness, node: &str) -> Result<String> {
    let ours = format!(
        "--pod-selector=app.kubernetes.io/instance=c,test={}",
        t.name
    );
    t.kubectl(&["drain", node, &ours, "--timeout=3m"]).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_each_node_drains_in_turn_even_while_a_replacement_is_stuck() {
    harness::exclusive_test(async |t| {
        let mut writer = running(
            t,
            json!({"additionalMetadata": {"labels": {"test": t.name}}}),
        )
        .await?;
        let (before, volumes, nodes) = (
            ids(t).await?,
            claims(t).await?,
            of_pods(t, "/spec/nodeName").await?,
        );
        forbid_new_volumes(t).await?;
        t.delete("EtcdMember", "c-0").await?;
        says(t, "exceeded quota").await?;

        let leader = t.etcd("c").leader().await?;
        t.kubectl(&["cordon", &nodes[&leader]]).await?;
        t.wait(CLUSTER, "c", |cluster| {
            cluster["status"]["leader"]
                .as_str()
                .is_some_and(|now| now != leader)
        })
        .await?;
        t.kubectl(&["uncordon", &nodes[&leader]]).await?;

        for node in nodes.values() {
            drain(t, node).await?;
            t.wait(CLUSTER, "c", |cluster| {
                cluster["status"]["readyMembers"] == 2
            })
            .await?;
            writer.wait_for_writes(5).await?;
            t.kubectl(&["uncordon", node]).await?;
            t.wait(CLUSTER, "c", |cluster| {
                cluster["status"]["readyMembers"] == 3
            })
            .await?;
        }
        ensure!(ids(t).await? == before && claims(t).await? == volumes);
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_lone_member_moves_off_a_drained_node() {
    harness::exclusive_test(async |t| {
        let spec = json!({"replicas": 1, "additionalMetadata": {"labels": {"test": t.name}}});
        let writer = running(t, spec).await?;
        drain(t, &t.node_of("c-0").await?.to_string()).await?;
        replaced(t, &["c-0"]).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_members_move_to_the_node_that_the_spec_selects() {
    harness::test(async |t| {
        let writer = running(t, json!({})).await?;
        change(
            t,
            json!({"nodeSelector": {"kubernetes.io/hostname": "node2"}}),
        )
        .await?;
        let nodes = of_pods(t, "/spec/nodeName").await?;
        ensure!(nodes.values().all(|node| node == "node2"), "{nodes:?}");
        writer.finish().await.map(drop)
    });
}

async fn lose_a_node(t: &Harness, cut_off: bool) -> Result<()> {
    with_spare_managers(t).await?;
    let writer = running(t, json!({"healing": {"replaceAfter": "15s"}})).await?;
    // The control plane reaches Services through the first node.
    let nodes = of_pods(t, "/spec/nodeName").await?;
    let member = nodes
        .iter()
        .find(|(_, node)| *node != "node1")
        .map_or("c-0", |(member, _)| member);
    let node = t.node_of(member).await?;
    if cut_off {
        node.cut()?
    } else {
        node.power_off()?
    }
    replaced(t, &[member]).await?;
    if cut_off {
        node.reconnect()?
    } else {
        node.power_on()?
    }
    writer.finish().await.map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_member_on_a_dead_node_is_replaced() {
    harness::exclusive_test(async |t| lose_a_node(t, false).await);
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_member_on_a_cut_off_node_is_replaced() {
    harness::exclusive_test(async |t| lose_a_node(t, true).await);
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_learner_behind_a_slow_link_gets_all_the_time_that_it_needs() {
    harness::exclusive_test(async |t| {
        let options = json!({"snapshotCount": 100});
        let spec = json!({"replicas": 1, "healing": {"replaceAfter": "1s"}, "options": options});
        let writer = running(t, spec).await?;
        // More entries than etcd keeps for followers, so that the learner needs the database.
        let client = t.etcd("c").client().await?;
        for batch in 0..110 {
            let puts = (0..50).map(|n| {
                let (mut client, key) = (client.kv_client(), format!("/bulk/{batch}/{n}"));
                async move { client.put(key, vec![b'x'; 2000], None).await }
            });
            futures::future::try_join_all(puts).await?;
        }
        // The copy takes 80 s, and a learner that did not copy would be given up after 60.
        let size = client.clone().status().await?.db_size();
        let home = t.node_of("c-0").await?;
        let others = NODES.into_iter().filter(|node| *node != home);
        for node in others.clone() {
            node.throttle((size * 8 / 1000 / 80).try_into()?)?;
        }
        change(t, json!({"replicas": 2})).await?;
        others.into_iter().try_for_each(Node::reconnect)?;

        let learner = t.get("Pod", "c-1").await?;
        ensure!(learner["spec"]["nodeName"] != home.to_string());
        ensure!(learner["status"]["containerStatuses"][0]["restartCount"] == 0);
        ensure!(events(t, "AbandoningJoiner").await?.is_empty());
        for file in std::fs::read_dir(t.claim_folder("data-c-1").await?.join("member/snap"))? {
            let name = file?.file_name();
            ensure!(!name.to_string_lossy().contains("tmp"), "{name:?} is left");
        }
        writer.finish().await.map(drop)
    });
}
