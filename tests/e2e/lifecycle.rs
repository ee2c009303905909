//! What a cluster does with no setting: when it is deleted and made again, when history fills its
//! quota, and when its voters share a node.

use crate::support::*;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use testkit::harness::{self, Harness, condition};
use testkit::{TIMEOUT, wait_until};

async fn delete_cluster(t: &Harness) -> Result<()> {
    let how = ["--cascade=foreground", "--timeout=3m"];
    t.kubectl(&["delete", "etcdcluster", "c", how[0], how[1]])
        .await
        .map(drop)
}

async fn starts_nobody(t: &Harness, reason: &str, words: &[&str]) -> Result<()> {
    let cluster = t.wait_condition(CLUSTER, "c", ("Ready", reason)).await?;
    let message = condition(&cluster, "Ready")["message"].to_string();
    ensure!(words.iter().all(|word| message.contains(word)), "{message}");
    ensure!(t.member_pods("c").await?.is_empty());
    Ok(())
}

async fn holds(t: &Harness, key: &str) -> Result<bool> {
    t.wait_ready(CLUSTER, "c").await?;
    Ok(t.etcd("c").client().await?.get(key, None).await?.count() == 1)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_with_backups_never_comes_back_empty_or_with_other_data_than_asked() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("c"), "schedule": "@every 5000w"});
        let spec = json!({"replicas": 1, "backup": backup, "tls": {"peer": {"managed": {}}}});
        let mut restoring = spec.clone();
        restoring["bootstrap"] = json!({"restore": {"source": t.s3_location("c/")}});
        let ca = async || anyhow::Ok(t.get("Secret", "c-ca").await?["data"].take());
        let delete_claims = async || {
            let ours = "--selector=etcd-operator.cozystack.io/cluster=c";
            t.kubectl(&["delete", "pvc", ours, "--timeout=3m"]).await
        };

        let mut unreadable = spec.clone();
        unreadable["backup"]["destination"]["s3"]["bucket"] = "no-such-bucket".into();
        t.create_cluster("c", unreadable).await?;
        starts_nobody(t, "BackupFolderUnreadable", &["no-such-bucket"]).await?;
        change(t, spec.clone()).await?;
        t.etcd("c").client().await?.put("saved", "", None).await?;
        t.apply_spec("EtcdSnapshot", "s", json!({"clusterRef": {"name": "c"}}))
            .await?;
        t.wait_ready("EtcdSnapshot", "s").await?;
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;
        t.etcd("c").client().await?.put("later", "", None).await?;
        let first_ca: Value = ca().await?;

        // With no `whenDeleted`, the claim and the CA stay. The claim does not pass for the backup.
        delete_cluster(t).await?;
        for (kind, name) in [("PersistentVolumeClaim", "data-c-0"), ("Secret", "c-ca")] {
            let found = t.find(kind, name).await?;
            let retained = found.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null());
            ensure!(retained, "{kind} {name} was deleted with the cluster");
        }
        t.create_cluster("c", restoring.clone()).await?;
        let ways = ["kubectl delete pvc", "without spec.bootstrap"];
        starts_nobody(t, "RetainedClaimsExist", &ways).await?;
        delete_cluster(t).await?;
        t.create_cluster("c", spec.clone()).await?;
        ensure!(holds(t, "later").await? && ca().await? == first_ca);

        // Without them, the folder holds the new cluster back until a restore fills it.
        delete_cluster(t).await?;
        delete_claims().await?;
        t.create_cluster("c", spec.clone()).await?;
        starts_nobody(t, "BackupsExist", &["EtcdRestore", "another folder"]).await?;
        t.apply_spec("EtcdRestore", "r", json!({"clusterRef": {"name": "c"}}))
            .await?;
        t.wait_ready("EtcdRestore", "r").await?;
        ensure!(holds(t, "saved").await?);
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;
        let inspections = || t.list("Job", "app.kubernetes.io/component=inspect-agent");
        let gone = || async { Ok(inspections().await?.is_empty()) };
        wait_until("the Job to go", TIMEOUT, gone).await?;

        // Deleting the claims lets the restore go on, and its own claims resume.
        delete_cluster(t).await?;
        t.create_cluster("c", restoring.clone()).await?;
        starts_nobody(t, "RetainedClaimsExist", &ways).await?;
        delete_claims().await?;
        ensure!(holds(t, "saved").await?);
        let members = ids(t).await?;
        delete_cluster(t).await?;
        t.create_cluster("c", restoring).await?;
        ensure!(holds(t, "saved").await? && ids(t).await? == members);

        change(t, json!({"storage": {"whenDeleted": "Delete"}})).await?;
        delete_cluster(t).await?;
        t.wait_gone("PersistentVolumeClaim", "data-c-0").await?;
        t.wait_gone("Secret", "c-ca").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_rewriting_a_few_keys_never_stops_a_cluster_for_good() {
    harness::test(async |t| {
        const QUOTA: usize = 16 << 20;
        const VALUE: usize = 64 << 10;
        let spec = json!({"replicas": 1, "options": {"quotaBackendBytes": QUOTA}});
        t.create_cluster("c", spec).await?;
        t.wait_ready(CLUSTER, "c").await?;
        let client = t.etcd("c").client().await?;
        for n in 0..3 * QUOTA / VALUE {
            wait_until("room for a write", TIMEOUT, || async {
                let (mut client, key) = (client.clone(), format!("/key/{}", n % 8));
                Ok(client.put(key, vec![b'x'; VALUE], None).await.is_ok())
            })
            .await?;
        }
        t.wait_ready(CLUSTER, "c").await?;
        ensure!(!events(t, "Compacting").await?.is_empty());
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_voters_leave_a_shared_node_and_a_replacement_takes_the_old_members_place() {
    harness::test(async |t| {
        let one_node = json!({"kubernetes.io/hostname": "node2"});
        let writer = running(t, json!({"nodeSelector": one_node})).await?;
        let shared = ("PlacementHealthy", "SharedNode");
        let cluster = t.wait_condition(CLUSTER, "c", shared).await?;
        let message = condition(&cluster, shared.0)["message"].to_string();
        ensure!(message.contains("node2") && message.contains("cost the quorum"));
        let nodes = async || {
            let by_member = of_pods(t, "/spec/nodeName").await?;
            anyhow::Ok(BTreeSet::from_iter(by_member.into_values()).len())
        };

        edit(t, json!({"nodeSelector": null})).await?;
        t.wait("EtcdMember", "c-3", |_| true).await?;
        t.wait("EtcdMember", "c-4", |_| true).await?;
        t.wait_condition(CLUSTER, "c", (shared.0, "True")).await?;
        replaced(t, &[]).await?;
        ensure!(nodes().await? == 3);

        t.delete("EtcdMember", "c-3").await?;
        replaced(t, &["c-3"]).await?;
        ensure!(nodes().await? == 3 && events(t, "MovingMember").await?.len() == 2);
        writer.finish().await.map(drop)
    });
}
