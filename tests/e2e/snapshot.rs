//! EtcdSnapshots: what reaches their status when all goes well, and when it does not.

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use testkit::{
    harness::{self, Harness, condition},
    testbed,
};

const KIND: &str = "EtcdSnapshot";
const BAD_KEY: &str = "SignatureDoesNotMatch";

async fn request(t: &Harness, name: &str, cluster: &str, destination: Value) -> Result<()> {
    let spec = json!({"clusterRef": {"name": cluster}, "destination": destination});
    t.apply_spec(KIND, name, spec).await
}

async fn wait_told(t: &Harness, name: &str, phase: &str, cause: &str) -> Result<Value> {
    t.wait(KIND, name, |snapshot| {
        let message = condition(snapshot, "Ready")["message"].as_str();
        snapshot["status"]["phase"] == phase && message.is_some_and(|m| m.contains(cause))
    })
    .await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_snapshot_runs_once_and_names_what_holds_it_up() {
    harness::test(async |t| {
        let with_secret = |name: &str| {
            let mut location = t.s3_location("backups");
            location["s3"]["credentialsSecretRef"]["name"] = name.into();
            location
        };
        let keys = |secret| {
            [
                ("AWS_ACCESS_KEY_ID", testbed::s3().access_key),
                ("AWS_SECRET_ACCESS_KEY", secret),
            ]
        };
        t.create_cluster("c", json!({"replicas": 1})).await?;
        t.create_cluster("paused", json!({"replicas": 0})).await?;
        t.create_secret("wrong", &keys("not-the-key")).await?;
        let long = format!("nightly.{}", "x".repeat(70));
        let volume = json!({"pvc": {"claimName": "backups", "subPath": "a $(HOME) $$"}});
        request(t, &long, "c", volume).await?;
        request(t, "late", "c", with_secret("late")).await?;
        request(t, "wrong", "c", with_secret("wrong")).await?;
        request(t, "orphan", "none", with_secret("s3")).await?;
        request(t, "paused", "paused", with_secret("s3")).await?;

        wait_told(t, "orphan", "Failed", "no EtcdCluster \"none\"").await?;
        wait_told(t, "paused", "Pending", "is paused").await?;
        wait_told(t, "late", "Started", "secret \"late\" not found").await?;
        wait_told(
            t,
            &long,
            "Started",
            "persistentvolumeclaim \"backups\" not found",
        )
        .await?;
        let refused = |snapshot: &Value| snapshot["status"].to_string().contains(BAD_KEY);
        t.wait(KIND, "wrong", refused).await?;
        // Spares the test the Job's further retries.
        t.patch(
            "Job",
            "wrong-snapshot",
            json!({"spec": {"backoffLimit": 0}}),
        )
        .await?;
        wait_told(t, "wrong", "Failed", BAD_KEY).await?;

        // What was missing arrives, and the same snapshots go on, under another manager.
        t.stop_manager().await?;
        t.start_manager().await?;
        t.create_secret("late", &keys(testbed::s3().secret_key))
            .await?;
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        t.apply_spec("PersistentVolumeClaim", "backups", claim)
            .await?;
        let artifact = t.wait_ready(KIND, &long).await?["status"]["artifact"].take();
        let file = t
            .claim_folder("backups")
            .await?
            .join(format!("a $(HOME) $$/{long}.db"));
        let bytes = std::fs::read(file)?;
        assert_eq!(artifact["sizeBytes"], bytes.len());
        assert_eq!(
            artifact["checksum"],
            format!("sha256:{}", hex::encode(digest(&SHA256, &bytes)))
        );
        let done = t.wait_ready(KIND, "late").await?;
        let uri = format!("s3://{}/{}/backups/late.db", testbed::s3().bucket, t.name);
        assert_eq!(done["status"]["artifact"]["uri"], uri);

        // A whole snapshot later, the finished one has been neither run again nor written to.
        t.delete("Job", "late-snapshot").await?;
        let spec = json!({"clusterRef": {"name": "c"}, "destination": with_secret("s3"), "ttlSecondsAfterFinished": 0});
        t.apply_spec(KIND, "brief", spec).await?;
        t.wait_gone(KIND, "brief").await?;
        t.wait_gone("Job", "brief-snapshot").await?;
        let kept = format!("{}/backups/brief.db", t.name);
        object_store::ObjectStoreExt::head(&testbed::s3().client()?, &kept.into()).await?;
        assert_eq!(t.find("Job", "late-snapshot").await?, None);
        assert_eq!(t.get(KIND, "late").await?, done);
        Ok(())
    });
}
