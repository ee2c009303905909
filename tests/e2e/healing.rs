//! Members that stop, lose their data or are deleted, on healthy nodes.

use crate::support::*;
use anyhow::{Context, ensure};
use etcd_client::MemberAddOptions;
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition};
use testkit::{TIMEOUT, wait_for, wait_until};

async fn erase_status(t: &Harness) -> anyhow::Result<()> {
    let words = r#"patch etcdcluster c --subresource=status --type=merge --patch={"status":null}"#;
    t.kubectl(&Vec::from_iter(words.split(' '))).await.map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn deleted_pods_and_objects_return_as_the_same_cluster() {
    harness::test(async |t| {
        let writer = running(t, json!({})).await?;
        let (before, volumes) = (ids(t).await?, claims(t).await?);

        let mut pods = pod_uids(t).await?;
        pods.retain(|name, _| name == "c-1");
        wait_until("the budget to allow an eviction", TIMEOUT, || {
            t.evict("c-1", false)
        })
        .await?;
        returned(t, &pods).await?;

        // A blackout, in which somebody also deletes all that the operator made but the volumes.
        t.stop_manager().await?;
        let pods = pod_uids(t).await?;
        let kinds = "etcdmembers,configmaps,services,poddisruptionbudgets,pods";
        t.kubectl(&[
            "delete",
            kinds,
            "--selector=etcd-operator.cozystack.io/cluster=c",
        ])
        .await?;
        erase_status(t).await?;
        t.start_manager().await?;
        returned(t, &pods).await?;
        ensure!(ids(t).await? == before && claims(t).await? == volumes);
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_blank_a_corrupt_and_a_deleted_volume_are_replaced_at_once() {
    harness::test(async |t| {
        // Far longer than the test may take, so that only lost data can replace a member.
        let writer = running(t, json!({"healing": {"replaceAfter": "1d"}})).await?;
        t.wipe_member("c-0").await?;
        replaced(t, &["c-0"]).await?;
        t.corrupt_member("c-1").await?;
        replaced(t, &["c-1"]).await?;
        t.delete("PersistentVolumeClaim", "data-c-2").await?;
        t.delete("Pod", "c-2").await?;
        replaced(t, &["c-2"]).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_deleting_every_etcdmember_replaces_them_in_turn_and_unmanaged_members_are_removed() {
    harness::test(async |t| {
        let writer = running(t, json!({})).await?;
        let mut orphan = t.get("EtcdMember", "c-0").await?;
        t.kubectl(&["delete", "etcdmembers", "--all"]).await?;
        replaced(t, &["c-0", "c-1", "c-2"]).await?;

        t.stop_manager().await?;
        let members = ids(t).await?;
        wait_for("etcd to take a learner", TIMEOUT, || async {
            let learner = Some(MemberAddOptions::new().with_is_learner());
            Ok(t.etcd("c")
                .client()
                .await?
                .member_add(["http://127.0.0.1:1"], learner)
                .await?)
        })
        .await?;
        orphan["metadata"] =
            json!({"name": "c-orphan", "labels": {"etcd-operator.cozystack.io/cluster": "c"}});
        orphan
            .as_object_mut()
            .context("no object")?
            .remove("status");
        t.apply_json(orphan).await?;
        t.start_manager().await?;
        t.wait_gone("EtcdMember", "c-orphan").await?;
        wait_until("the learner to go", TIMEOUT, || async {
            Ok(ids(t).await? == members)
        })
        .await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_members_in_memory_are_replaced_when_their_pod_goes_or_must_change() {
    harness::test(async |t| {
        let writer = running(t, json!({"storage": {"medium": "Memory", "size": "512Mi"}})).await?;
        t.delete("Pod", "c-1").await?;
        replaced(t, &["c-1"]).await?;
        change(t, json!({"replicas": 1})).await?;
        let last = t.members("c").await?.remove(0);
        edit(t, json!({"options": {"snapshotCount": 777}})).await?;
        replaced(t, &[&last]).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn without_quorum_it_says_so_and_touches_nothing() {
    harness::test(async |t| {
        let writer = running(t, json!({"healing": {"replaceAfter": "1d"}})).await?;
        let (before, pods) = (ids(t).await?, pod_uids(t).await?);
        for signal in ["STOP", "CONT"] {
            for member in ["c-0", "c-1"] {
                t.signal_container(member, "etcd", signal).await?;
            }
            let state = if signal == "STOP" {
                "QuorumLost"
            } else {
                "QuorumHealthy"
            };
            t.wait_condition(CLUSTER, "c", ("Available", state)).await?;
        }
        ensure!(ids(t).await? == before && pod_uids(t).await? == pods);
        writer.finish().await?;

        t.stop_manager().await?;
        t.wipe_member("c-0").await?;
        t.wipe_member("c-1").await?;
        t.start_manager().await?;
        let cluster = t
            .wait(CLUSTER, "c", |cluster| {
                cluster["status"]["brokenMembers"] == 2
            })
            .await?;
        ensure!(condition(&cluster, "Degraded")["reason"] == "QuorumLost");
        ensure!(pod_uids(t).await? == pods && claims(t).await?.len() == 3);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_lone_member_on_a_blank_volume_never_serves_an_empty_keyspace() {
    harness::test(async |t| {
        running(t, json!({"replicas": 1})).await?;
        t.wipe_member("c-0").await?;
        says(t, "c-0 has lost its data").await?;
        ensure!(
            t.etcd("c").member("c-0").await.is_err()
                || t.etcd("c")
                    .member("c-0")
                    .await?
                    .get("any", None)
                    .await
                    .is_err()
        );

        t.stop_manager().await?;
        t.kubectl(&[
            "delete",
            "configmaps,pods,pvc,etcdmembers",
            "--selector=etcd-operator.cozystack.io/cluster=c",
        ])
        .await?;
        erase_status(t).await?;
        t.start_manager().await?;
        t.wait_condition(CLUSTER, "c", ("Ready", "DataGone"))
            .await?;
        ensure!(t.members("c").await?.is_empty());
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_budget_does_not_refill_while_replacements_cannot_start() {
    harness::test(async |t| {
        let mut writer = running(t, json!({"replicas": 5})).await?;
        forbid_new_volumes(t).await?;
        for (member, left) in [("c-0", 4), ("c-1", 3)] {
            t.wipe_member(member).await?;
            t.wait_gone("Pod", member).await?;
            t.wait("PodDisruptionBudget", "c", |budget| {
                budget["status"]["currentHealthy"] == left
            })
            .await?;
        }
        says(t, "exceeded quota").await?;
        for member in ["c-2", "c-3", "c-4"] {
            ensure!(!t.evict(member, true).await?, "{member} may be evicted");
        }
        writer.wait_for_writes(5).await?;

        // The new members were planned beside other peers than those that they now find.
        t.delete("ResourceQuota", "no-volumes").await?;
        replaced(t, &["c-0", "c-1"]).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_replacement_that_keeps_failing_costs_the_others_nothing() {
    harness::test(async |t| {
        let mut writer = running(t, json!({})).await?;
        let mut healthy = pod_uids(t).await?;
        healthy.remove("c-0");
        t.wipe_member("c-0").await?;
        for ordinal in 3..8 {
            // A claim that goes before the manager has seen it is simply made again.
            wait_until("the next new member", TIMEOUT, || async {
                t.delete("PersistentVolumeClaim", &format!("data-c-{ordinal}"))
                    .await?;
                Ok(t.find("EtcdMember", &format!("c-{}", ordinal + 1))
                    .await?
                    .is_some())
            })
            .await?;
            writer.wait_for_writes(1).await?;
        }
        replaced(t, &["c-0", "c-3", "c-4", "c-5", "c-6", "c-7"]).await?;
        let pods = pod_uids(t).await?;
        ensure!(
            healthy
                .iter()
                .all(|(name, uid)| pods.get(name) == Some(uid))
        );
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_service_is_touched_when_kubernetes_has_not_listed_the_members() {
    harness::test(async |t| {
        // Each refusal doubles the EndpointSlice controller's pause.
        let none = json!({"hard": {"count/endpointslices.discovery.k8s.io": "0"}});
        t.apply_spec("ResourceQuota", "no-slices", none).await?;
        let counted = |quota: &Value| quota["status"]["used"].is_object();
        t.wait("ResourceQuota", "no-slices", counted).await?;
        t.create_cluster("c", json!({})).await?;
        let touched = |service: &Value| {
            service["metadata"]["annotations"]["etcd-operator.cozystack.io/released-at"].is_string()
        };
        t.wait("Service", "c", touched).await?;
        t.delete("ResourceQuota", "no-slices").await?;
        t.wait_ready("EtcdCluster", "c").await.map(drop)
    });
}
