//! Continuous backup, and new clusters that start from a point in time.

use etcd_client::GetOptions;
use jiff::Timestamp;
use testkit::harness;
use testkit::{TIMEOUT, wait_for, wait_until};

use super::*;
use crate::support::edit;

const AGENTS: &str = "app.kubernetes.io/component=log-agent";

/// Waits until an agent has stored all writes so far. The status shows that only once a minute.
async fn archived(t: &Harness) -> Result<()> {
    let now = Timestamp::now();
    wait_for("the log to catch up", TIMEOUT, || async {
        let pod = t.list("Pod", AGENTS).await?.pop().context("no agent")?;
        let pod = format!("{}/pods/{}:8080", t.name, harness::name_of(&pod));
        let raw = format!("--raw=/api/v1/namespaces/{pod}/proxy/status");
        let said: Value = serde_json::from_str(&t.kubectl(&["get", &raw]).await?)?;
        let end: Timestamp = serde_json::from_value(said["window"]["to"]["time"].clone())?;
        anyhow::ensure!(end > now, "{said}");
        Ok(())
    })
    .await
}

async fn start(t: &Harness, backup: Value) -> Result<Client> {
    t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
        .await?;
    let has_window = |c: &Value| c["status"]["backup"]["restorableTo"].is_string();
    t.wait(CLUSTER, "c", has_window).await?;
    t.etcd("c").client().await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_new_cluster_starts_from_a_time_or_a_revision() {
    harness::test(async |t| {
        let backup = json!({
            "destination": t.s3_location("c"),
            "schedule": SELDOM,
            "encryption": new_key(t, "age").await?,
            "continuous": {"flushInterval": "500ms"},
        });
        let mut client = start(t, backup).await?;
        let first = client.put("k", "first", None).await?;
        let revision = first.header().context("no header")?.revision();
        client.put("k", "second", None).await?;
        archived(t).await?;
        let time = Timestamp::now();
        client.put("k", "third", None).await?;
        archived(t).await?;
        assert!(metric(t, "log_lag_seconds").await?.is_some());
        assert_eq!(stored(t, "c").await?.len(), 1);

        for (name, target, bump) in [
            ("revision", json!({"revision": revision}), 1000),
            ("time", json!({"time": time}), 0),
            ("future", json!({"revision": 99_999}), 0),
        ] {
            let restore = json!({
                "source": t.s3_location("c/"),
                "target": target,
                "identitySecretRef": {"name": "age"},
                "bumpRevision": bump,
            });
            let spec = json!({"replicas": 1, "bootstrap": {"restore": restore}});
            t.create_cluster(name, spec).await?;
        }
        complains(t, "future", "Available", "99999").await?;
        t.wait_ready(CLUSTER, "time").await?;
        let mut restored = t.etcd("time").client().await?;
        assert_eq!(value(&mut restored, "k").await?.as_deref(), Some("second"));
        t.wait_ready(CLUSTER, "revision").await?;
        let mut restored = t.etcd("revision").client().await?;
        assert_eq!(value(&mut restored, "k").await?.as_deref(), Some("first"));
        let then = GetOptions::new().with_revision(revision);
        let refusal = restored.get("k", Some(then)).await.unwrap_err();
        assert!(refusal.to_string().contains("compacted"), "{refusal}");

        edit(t, json!({"backup": null})).await?;
        t.wait_gone("Deployment", "c-log-agent").await?;
        let has_no_backup_status =
            |c: &Value| c["status"]["backup"].is_null() && condition(c, HEALTHY).is_null();
        t.wait(CLUSTER, "c", has_no_backup_status).await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_log_outlives_new_keys_and_a_gap() {
    harness::test(async |t| {
        let backup = json!({
            "destination": t.s3_location("c"),
            "schedule": SELDOM,
            "continuous": {"flushInterval": "500ms"},
        });
        let mut client = start(t, backup).await?;
        set_store_key(t, "revoked").await?;
        let old = t.list("Pod", AGENTS).await?.remove(0);
        t.delete("Pod", harness::name_of(&old)).await?;
        t.wait_gone("Pod", harness::name_of(&old)).await?;
        client.put("k", "lost to the log", None).await?;
        let last = client.put("k", "kept", None).await?;
        let last = last.header().context("no header")?.revision();
        client.compact(last, None).await?;
        let before = complains(t, "c", HEALTHY, "SignatureDoesNotMatch").await?;

        set_store_key(t, testbed::s3().secret_key).await?;
        let closed = || async { Ok(stored(t, "c").await?.len() > 1) };
        wait_until("a snapshot to close the gap", TIMEOUT, closed).await?;
        let start = |c: &Value| {
            c["status"]["backup"]["restorableFrom"]
                .as_str()
                .map(String::from)
        };
        t.wait(CLUSTER, "c", |c| start(c) > start(&before)).await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        assert!(stored(t, "c").await?[1].as_ref().contains("-gap-"));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_backups_that_log_in_outlive_a_change_of_password() {
    harness::test(async |t| {
        let mut spec = t.secure_spec().await?;
        spec["tls"]["client"]["managed"]["requireClientCert"] = false.into();
        spec["replicas"] = 1.into();
        spec["backup"] = json!({
            "destination": t.s3_location("c"),
            "schedule": SELDOM,
            "continuous": {"flushInterval": "500ms"},
        });
        t.create_cluster("c", spec).await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        archived(t).await?;

        t.create_secret(harness::ROOT_SECRET, &[("password", "second\n")])
            .await?;
        let root = t.etcd("c").with_tls_secret("c-server-tls");
        root.with_login("root", "second").client().await?;
        // The agent's open watch ends with the member, and it must log in again.
        t.kill_container("c-0", "etcd").await?;
        archived(t).await?;
        t.apply_spec(SNAPSHOT, "after", json!({"clusterRef": {"name": "c"}}))
            .await?;
        t.wait_ready(SNAPSHOT, "after").await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_log_on_a_volume_needs_read_write_many() {
    harness::test(async |t| {
        for (name, mode) in [("once", "ReadWriteOnce"), ("many", "ReadWriteMany")] {
            let size = json!({"requests": {"storage": "1Gi"}});
            let claim = json!({"accessModes": [mode], "resources": size});
            t.apply_spec("PersistentVolumeClaim", name, claim).await?;
        }
        let pvc = json!({"pvc": {"claimName": "once"}});
        let backup = json!({"destination": pvc, "schedule": "0 25 * * *", "continuous": {}});
        t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
            .await?;
        complains(t, "c", HEALTHY, "five cron fields").await?;
        edit(t, json!({"backup": {"schedule": SELDOM}})).await?;
        complains(t, "c", HEALTHY, "needs a ReadWriteMany claim").await?;
        assert_eq!(t.find("Deployment", "c-log-agent").await?, None);

        let many =
            json!({"destination": {"pvc": {"claimName": "many"}}, "verifySchedule": "@every 15s"});
        edit(t, json!({"backup": many})).await?;
        passes_now(t, "c", "restorableTo").await?;
        passes_now(t, "c", "lastVerifiedTime").await?;
        let healthy = t.wait_condition(CLUSTER, "c", (HEALTHY, "True"));
        healthy.await.map(drop)
    });
}
