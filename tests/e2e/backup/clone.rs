//! A copy of a cluster's manifest, restored from its backups and pointed at the same folder.

use testkit::harness;

use super::*;

const RESTORE: &str = "EtcdRestore";

async fn snapshot(t: &Harness, cluster: &str, name: &str) -> Result<()> {
    let spec = json!({"clusterRef": {"name": cluster}});
    t.apply_spec(SNAPSHOT, name, spec).await?;
    t.wait_ready(SNAPSHOT, name).await.map(drop)
}

/// Waits until the folder has a snapshot under the cluster's present ID, and gives that ID.
async fn backed_up(t: &Harness, cluster: &str) -> Result<Value> {
    let cluster = t.wait(CLUSTER, cluster, |cluster| {
        let status = &cluster["status"];
        status["backup"]["lastSnapshotClusterID"] == status["clusterID"]
            && condition(cluster, HEALTHY)["status"] == "True"
    });
    Ok(cluster.await?["status"]["clusterID"].take())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_clone_takes_the_originals_folder_only_when_told_to() {
    harness::test(async |t| {
        let backup = json!({
            "destination": t.s3_location("c"),
            "schedule": SELDOM,
            "retention": {"maxCount": 1},
        });
        let mut spec = json!({"replicas": 1, "backup": backup});
        t.create_cluster("c", spec.clone()).await?;
        let first_id = backed_up(t, "c").await?;
        let mut original = t.etcd("c").client().await?;
        original.put("k", "original", None).await?;
        snapshot(t, "c", "original").await?;

        let stray = json!({"clusterRef": {"name": "c"}, "final": true, "destination": t.s3_location("other")});
        t.apply_spec(SNAPSHOT, "stray", stray).await?;
        let refused = |s: &Value| condition(s, "Ready")["reason"] == "NotOwnFolder";
        t.wait(SNAPSHOT, "stray", refused).await?;

        spec["bootstrap"] = json!({"restore": {"source": t.s3_location("c/")}});
        t.create_cluster("clone", spec).await?;
        backed_up(t, "clone").await?;
        let clone = t.wait_ready(CLUSTER, "clone").await?;
        assert_eq!(clone["status"]["restoredFrom"]["clusterID"], first_id);
        let mut clone = t.etcd("clone").client().await?;
        clone.put("k", "clone", None).await?;
        snapshot(t, "clone", "clone").await?;
        assert_eq!(stored(t, "c").await?.len(), 2);

        let rollback = json!({"clusterRef": {"name": "c"}, "clusterID": first_id});
        t.apply_spec(RESTORE, "back", rollback).await?;
        t.wait_ready(RESTORE, "back").await?;
        let rolled_back = t.wait_ready(CLUSTER, "c").await?;
        assert_eq!(rolled_back["status"]["previousClusterIDs"][0], first_id);
        let mut original = t.etcd("c").client().await?;
        assert_eq!(
            value(&mut original, "k").await?.as_deref(),
            Some("original")
        );
        let second_id = backed_up(t, "c").await?;
        assert_eq!(stored(t, "c").await?.len(), 2);

        t.apply_spec(SNAPSHOT, "late", json!({"clusterRef": {"name": "clone"}}))
            .await?;
        complains(t, "clone", HEALTHY, "takeOverFrom").await?;
        t.delete(SNAPSHOT, "late").await?;
        let told = json!({"spec": {"backup": {"takeOverFrom": second_id}}});
        t.patch(CLUSTER, "clone", told).await?;
        snapshot(t, "clone", "told").await?;
        assert_eq!(stored(t, "c").await?.len(), 1);
        Ok(())
    });
}
