//! Restores on volumes that do not all fit one node.

use super::*;
use testkit::harness::{self, Damage};
use testkit::testbed::NODES;

/// The kubelet gives a read-only claim no `fsGroup` and no SELinux label.
fn mounts_read_only(pod: &Value) -> Result<()> {
    let pod = &pod["spec"];
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let containers = [items(&pod["containers"]), items(&pod["initContainers"])].concat();
    let mut claims = items(&pod["volumes"]);
    claims.retain(|volume| volume["persistentVolumeClaim"].is_object() && volume["name"] != "data");
    ensure!(!claims.is_empty(), "{pod}");
    for claim in claims {
        ensure!(
            claim["persistentVolumeClaim"]["readOnly"].is_null(),
            "{claim}"
        );
        let mut mounts = containers.iter().flat_map(|c| items(&c["volumeMounts"]));
        ensure!(mounts.any(|mount| mount["name"] == claim["name"] && mount["readOnly"] == true));
    }
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_database_beside_a_damaged_wal_is_recovered_onto_another_node() {
    harness::test(async |t| {
        t.provide_volume("data-c-0", &NODES[..1]).await?;
        t.provide_volume("data-c-1", &NODES[1..2]).await?;
        let backup = json!({"destination": t.s3_location("own"), "schedule": "0 0 1 1 *"});
        t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
            .await?;
        t.wait(CLUSTER, "c", |c| {
            c["status"]["backup"]["lastSnapshotTime"].is_string()
        })
        .await?;
        let newest = put(t, "in no backup").await?;
        let folder = t.claim_folder("data-c-0").await?;
        wait_for("etcd to write its database", TIMEOUT, || async {
            let database = etcd_operator::datadir::Database::open(&folder.join("member/snap/db"))?;
            ensure!(database.revision()? >= newest);
            Ok(())
        })
        .await?;
        Damage::Log.inflict(&folder)?;
        t.kill_container("c-0", "etcd").await?;
        t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
            .await?;

        request(t, "recover", json!({})).await?;
        let reader = t.wait("Job", "c-0-read-for-1", |_| true).await?;
        mounts_read_only(&reader["spec"]["template"])?;
        let status = restored(t, "recover").await?;
        ensure!(status["source"] == "the volume of c-0", "{status}");
        ensure!(of_pods(t, "/spec/nodeName").await?["c-1"] == NODES[1].to_string());
        let jobs = t.list("Job", "app.kubernetes.io/component=survivor-agent");
        ensure!(jobs.await?.is_empty());
        all_hold(t, "in no backup").await
    });
}

/// The harness fails this if Pods on two nodes hold the claim.
#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_rollback_shares_its_backup_claim_on_one_node_and_ends_when_suspended() {
    harness::test(async |t| {
        t.provide_volume("backups", &NODES).await?;
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        t.apply_spec("PersistentVolumeClaim", "backups", claim)
            .await?;
        let on = |node: usize| json!({"kubernetes.io/hostname": NODES[node].to_string()});
        let backup =
            json!({"destination": {"pvc": {"claimName": "backups"}}, "schedule": "0 0 1 1 *"});
        let spec = json!({"replicas": 1, "backup": backup, "nodeSelector": on(0), "agents": {"nodeSelector": on(1)}});
        t.create_cluster("c", spec).await?;
        t.wait_ready(CLUSTER, "c").await?;
        put(t, "good").await?;
        t.apply_spec("EtcdSnapshot", "good", json!({"clusterRef": {"name": "c"}}))
            .await?;
        t.wait_ready("EtcdSnapshot", "good").await?;
        put(t, "bad").await?;
        let rollback = json!({"clusterRef": {"name": "c"}, "snapshotRef": {"name": "good"}});

        // With a key that is missing, the new member cannot start.
        let mut stuck = rollback.clone();
        stuck["identitySecretRef"] = json!({"name": "missing"});
        t.apply_spec(RESTORE, "suspended", stuck).await?;
        mounts_read_only(&t.wait("Pod", "c-1", |_| true).await?)?;
        edit(t, json!({"suspend": true})).await?;
        refused(t, "suspended", "ClusterSuspended").await?;
        change(t, json!({"suspend": false})).await?;
        t.wait_gone("Pod", "c-1").await?;
        all_hold(t, "bad").await?;

        t.apply_spec(RESTORE, "rollback", rollback).await?;
        let status = restored(t, "rollback").await?;
        ensure!(status["warnings"].is_null(), "{status}");
        let mut snapshots = t.list("EtcdSnapshot", "").await?;
        snapshots.retain(|snapshot| name_of(snapshot).starts_with("rollback-before-"));
        ensure!(matches!(&snapshots[..], [last] if last["status"]["phase"] == "Complete"));
        all_hold(t, "good").await
    });
}
