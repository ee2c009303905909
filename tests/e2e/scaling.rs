//! Between any sizes, and between volumes.

use crate::support::*;
use anyhow::{Context, ensure};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use testkit::harness;

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn scaling_follows_a_moving_target_and_keeps_leader_and_spread() {
    harness::test(async |t| {
        let writer = running(t, json!({"replicas": 1})).await?;
        t.kubectl(&["scale", "etcdcluster", "c", "--replicas=7"])
            .await?;
        t.wait(CLUSTER, "c", |cluster| {
            cluster["status"]["readyMembers"].as_u64() >= Some(2)
        })
        .await?;
        change(t, json!({"replicas": 5})).await?;
        ensure!(ids(t).await?.len() == 5);
        ensure!(t.get("PodDisruptionBudget", "c").await?["spec"]["minAvailable"] == 3);

        let nodes = async || {
            anyhow::Ok(BTreeSet::from_iter(
                of_pods(t, "/spec/nodeName").await?.into_values(),
            ))
        };
        let (leader, spread) = (t.etcd("c").leader().await?, nodes().await?);
        change(t, json!({"replicas": 3})).await?;
        ensure!(
            ids(t).await?.contains_key(&leader),
            "the leader {leader} was removed"
        );
        ensure!(nodes().await? == spread, "the members left a zone");
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_unhealthy_leave_first_and_zero_keeps_the_data() {
    harness::test(async |t| {
        let writer = running(t, json!({})).await?;
        // The newest would go, were all healthy.
        let sick = if t.etcd("c").leader().await? == "c-0" {
            "c-1"
        } else {
            "c-0"
        };
        t.signal_container(sick, "etcd", "STOP").await?;
        t.wait_condition(CLUSTER, "c", ("Degraded", "MembersUnhealthy"))
            .await?;
        edit(t, json!({"replicas": 2})).await?;
        replaced(t, &[sick]).await?;

        let before = ids(t).await?;
        edit(t, json!({"replicas": 0})).await?;
        t.wait_condition(CLUSTER, "c", ("Available", "Paused"))
            .await?;
        for member in before.keys() {
            t.wait_gone("Pod", member).await?;
        }
        ensure!(claims(t).await?.len() == 2);
        change(t, json!({"replicas": 1})).await?;
        let (name, id) = ids(t).await?.pop_first().context("no member")?;
        ensure!(before.get(&name) == Some(&id));
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_volume_moves_where_it_cannot_grow_and_grows_where_it_can() {
    harness::test(async |t| {
        let writer = running(
            t,
            json!({"replicas": 1, "options": {"quotaBackendBytes": 100_000_000}}),
        )
        .await?;
        edit(t, json!({"storage": {"size": "2Gi"}})).await?;
        replaced(t, &["c-0"]).await?;
        edit(t, json!({"storage": {"storageClassName": "expandable"}})).await?;
        replaced(t, &["c-1"]).await?;

        let pods = pod_uids(t).await?;
        change(t, json!({"storage": {"size": "3Gi"}})).await?;
        let claim = t.get("PersistentVolumeClaim", "data-c-2").await?;
        ensure!(
            claim["status"]["capacity"]["storage"] == "3Gi"
                && claim["spec"]["storageClassName"] == "expandable"
        );
        ensure!(pod_uids(t).await? == pods);
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_retained_volumes_resume_and_deletion_never_hangs() {
    harness::test(async |t| {
        let writer = running(t, json!({})).await?;
        let (before, cluster) = (
            ids(t).await?,
            change(t, json!({"storage": {"whenDeleted": "Retain"}})).await?,
        );
        t.kubectl(&[
            "delete",
            "etcdcluster",
            "c",
            "--cascade=foreground",
            "--timeout=3m",
        ])
        .await?;
        ensure!(claims(t).await?.len() == 3);

        t.create_cluster("c", json!({"version": "3.4.0"})).await?;
        says(t, "cannot be downgraded").await?;
        ensure!(t.members("c").await?.is_empty());
        t.create_cluster("c", json!({})).await?;
        let resumed = t.wait_ready(CLUSTER, "c").await?;
        ensure!(ids(t).await? == before);
        for field in ["clusterID", "lineage"] {
            ensure!(
                resumed["status"][field] == cluster["status"][field],
                "{field} has changed"
            );
        }
        writer.finish().await?;

        t.create_cluster("d", json!({"replicas": 1})).await?;
        t.wait_ready(CLUSTER, "d").await?;
        t.stop_manager().await?;
        t.delete(CLUSTER, "c").await?;
        for member in before.keys() {
            t.wait_gone("EtcdMember", member).await?;
            t.wait_gone("PersistentVolumeClaim", &format!("data-{member}"))
                .await?;
        }
        t.delete("Namespace", &t.name).await?;
        t.wait_gone("Namespace", &t.name).await
    });
}

/// Asks for a larger volume, and waits until the member's claim has accepted the request.
async fn request_growth(t: &harness::Harness, member: &str, size: &str) -> anyhow::Result<()> {
    edit(t, json!({"storage": {"size": size}})).await?;
    let requests = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"] == size;
    let claim = format!("data-{member}");
    t.wait("PersistentVolumeClaim", &claim, requests)
        .await
        .map(drop)
}

fn never_grows() -> Value {
    json!({"replicas": 1, "storage": {"size": "1Gi", "storageClassName": "never-grows"}})
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_volume_that_never_grows_holds_up_only_the_larger_quota() {
    harness::test(async |t| {
        let writer = running(t, never_grows()).await?;
        let quota = async || {
            let container = t.get("Pod", "c-0").await?["spec"]["containers"][0].to_string();
            let value = container.split("--quota-backend-bytes=").nth(1);
            let value = value.and_then(|rest| rest.split('"').next().map(str::to_owned));
            value.ok_or_else(|| anyhow::anyhow!("no quota in {container}"))
        };
        let before = quota().await?;
        request_growth(t, "c-0", "2Gi").await?;
        edit(t, json!({"options": {"snapshotCount": 777}})).await?;
        rolled(t, &["c-0"], "--snapshot-count=777").await?;
        ensure!(quota().await? == before, "the quota outgrew the volume");
        let cluster = t
            .wait_condition(CLUSTER, "c", ("Available", "True"))
            .await?;
        ensure!(harness::condition(&cluster, "Ready")["status"] == "False");
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_member_whose_volume_reports_a_resize_error_is_replaced() {
    harness::test(async |t| {
        let writer = running(t, never_grows()).await?;
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(11);
        let error = json!({"type": "NodeResizeError", "status": "True", "lastTransitionTime": format!("{since:.0}")});
        // What a CSI resizer and a kubelet write.
        for (member, size, status) in [
            (
                "c-0",
                "2Gi",
                json!({"allocatedResourceStatuses": {"storage": "ControllerResizeInfeasible"}}),
            ),
            ("c-1", "3Gi", json!({"conditions": [error]})),
        ] {
            request_growth(t, member, size).await?;
            t.patch_status("PersistentVolumeClaim", &format!("data-{member}"), status)
                .await?;
            replaced(t, &[member]).await?;
        }
        let claim = t.get("PersistentVolumeClaim", "data-c-2").await?;
        ensure!(claim["status"]["capacity"]["storage"] == "3Gi");
        writer.finish().await.map(drop)
    });
}
