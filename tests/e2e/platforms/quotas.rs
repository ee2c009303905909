//! Quotas and storage classes that refuse a Pod or a volume.

use super::*;

async fn set_quota(t: &Harness, hard: Value) -> Result<()> {
    t.apply_spec("ResourceQuota", "q", json!({"hard": hard}))
        .await?;
    let counts =
        |quota: &Value| quota["status"]["hard"] == hard && quota["status"]["used"].is_object();
    t.wait("ResourceQuota", "q", counts).await.map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_refused_volume_or_job_is_named_and_follows_the_corrected_spec() {
    harness::test(async |t| {
        let agents = |memory| json!({"resources": {"requests": {"memory": memory}, "limits": {"memory": memory}}});
        let spec = json!({"replicas": 1, "storage": {"storageClassName": "missing"}, "agents": agents("8Gi")});
        t.create_cluster("c", spec).await?;
        says(t, r#""missing" not found"#).await?;
        change(t, json!({"storage": {"storageClassName": "local"}})).await?;

        set_quota(t, json!({"requests.memory": "2Gi"})).await?;
        snapshot(t, "s").await?;
        let quotes = |it: &Value| {
            condition(it, "Ready")["message"]
                .to_string()
                .contains("exceeded quota")
        };
        t.wait(SNAPSHOT, "s", quotes).await?;
        edit(t, json!({"agents": agents("256Mi")})).await?;
        t.wait_ready(SNAPSHOT, "s").await?;
        let job = t.get("Job", "s-snapshot").await?;
        ensure!(
            job["spec"]["template"]["metadata"]["labels"]["velero.io/exclude-from-backup"]
                == "true"
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_retained_claims_that_hold_the_quota_are_named() {
    harness::test(async |t| {
        t.create_cluster("c", json!({})).await?;
        t.wait_ready(CLUSTER, "c").await?;
        set_quota(t, json!({"persistentvolumeclaims": "4"})).await?;
        roll_back(t, "back").await?;
        says(
            t,
            "the retained claims data-c-0, data-c-1, data-c-2 count too",
        )
        .await?;
        t.delete(RESTORE, "back").await?;
        t.wait_ready(CLUSTER, "c").await.map(drop)
    });
}
