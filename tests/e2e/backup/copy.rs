//! EtcdBackupCopy, and the move that it serves.

use etcd_client::GetOptions;
use testkit::harness::{self, Namespace};
use testkit::tools::{self, Release};

use super::*;
use crate::support::{pod_uids, running};

const COPY: &str = "EtcdBackupCopy";

/// A second namespace under the test's manager, which goes with the first.
async fn other_namespace(t: &Harness) -> Result<Namespace> {
    let other = t.sibling(&format!("{}-b", t.name));
    other.create(json!({})).await?;
    let uid = t.get("Namespace", &t.name).await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": t.name, "uid": uid});
    let owned = json!({"metadata": {"ownerReferences": [owner]}});
    other.patch("Namespace", &other.name, owned).await?;
    let keys = [
        ("AWS_ACCESS_KEY_ID", testbed::s3().access_key),
        ("AWS_SECRET_ACCESS_KEY", testbed::s3().secret_key),
    ];
    other.create_secret(S3_SECRET, &keys).await?;
    t.install_manager(json!({"manager": {"watchNamespaces": [t.name, other.name]}}))
        .await?;
    Ok(other)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_moves_under_a_writer_and_loses_nothing() {
    harness::test_without_manager(testbed::Access::Shared, async |t| {
        let there = other_namespace(t).await?;
        let backup = json!({"destination": t.s3_location("old"), "schedule": SELDOM});
        let mut writer = running(t, json!({"backup": backup})).await?;
        let (mut held, pods) = (t.etcd("c").client().await?, pod_uids(t).await?);
        held.put("k", "v", None).await?;
        let copy = json!({
            "source": t.s3_location("old"),
            "target": t.s3_location("new"),
            "waitForFinalSnapshot": {"enabled": true, "timeout": "10m"},
        });
        there.apply_spec(COPY, "move", copy).await?;
        writer.wait_for_writes(20).await?;

        let last = json!({"clusterRef": {"name": "c"}, "final": true});
        t.apply_spec(SNAPSHOT, "last", last).await?;
        let last = t.wait_ready(SNAPSHOT, "last").await?["status"]["artifact"].take();
        assert!(held.put("k", "late", None).await.is_err());
        assert!(held.delete("k", None).await.is_err());
        let copied = there.wait_ready(COPY, "move").await?;
        assert_eq!(condition(&copied, "Succeeded")["status"], "True");
        let newest = copied["status"]["newestURI"].as_str().unwrap_or_default();
        assert!(newest.ends_with("/new/last.db.zst"), "{copied}");

        // The data brings its authentication along.
        let mut spec = there.secure_spec().await?;
        spec["replicas"] = 1.into();
        spec["version"] = tools::etcd(Release::Newest)?.version.into();
        spec["bootstrap"] = json!({"restore": {"source": t.s3_location("new/")}});
        there.apply_spec(CLUSTER, "c", spec).await?;
        there.wait_ready(CLUSTER, "c").await?;
        let mut moved = there.etcd("c").client().await?;
        moved.put("after", "the move", None).await?;

        // All this while the old cluster was well, served reads, and took no write.
        let old = t.wait_ready(CLUSTER, "c").await?;
        assert_eq!(condition(&old, "Frozen")["status"], "True");
        assert_eq!(condition(&old, "Degraded")["status"], "False");
        assert_eq!(pod_uids(t).await?, pods);
        let read = t.etcd("c").client().await?.get("k", None).await?;
        let frozen_at = read.header().context("no header")?.revision();
        assert_eq!(last["revision"], frozen_at);

        let unfreeze = [
            "annotate",
            "etcdcluster",
            "c",
            "etcd-operator.cozystack.io/frozen-by-",
        ];
        t.kubectl(&unfreeze).await?;
        let writes = writer.finish().await?;
        let all = GetOptions::new().with_prefix();
        let found = moved.get(writes.prefix, Some(all)).await?;
        let mut acknowledged = writes.acknowledged;
        acknowledged.retain(|(_, revision)| *revision <= frozen_at);
        assert!(acknowledged.len() > 20 && writes.failed > 0);
        for (key, revision) in acknowledged {
            let pair = found.kvs().iter().find(|pair| pair.key() == key.as_bytes());
            assert_eq!(
                pair.map(|pair| pair.mod_revision()),
                Some(revision),
                "{key}"
            );
        }
        let went_on = |c: &Value| {
            let newest = c["status"]["backup"]["lastSnapshotURI"].to_string();
            condition(c, "Frozen").is_null() && newest.contains("-thaw-")
        };
        t.wait(CLUSTER, "c", went_on).await?;
        t.delete("Namespace", &there.name).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_copy_can_be_repeated_stopped_and_time_out() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("c"), "schedule": SELDOM});
        t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
            .await?;
        let size = json!({"requests": {"storage": "1Gi"}});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": size});
        t.apply_spec("PersistentVolumeClaim", "b", claim).await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        t.apply_spec(SNAPSHOT, "second", json!({"clusterRef": {"name": "c"}}))
            .await?;
        t.wait_ready(SNAPSHOT, "second").await?;
        let copy = |more: (&str, Value)| {
            let target = json!({"pvc": {"claimName": "b", "subPath": "c"}});
            json!({"source": t.s3_location("c"), "target": target, more.0: more.1})
        };
        for (name, limit, counts) in [("newest", 1, [1, 0]), ("rest", 9, [1, 1])] {
            t.apply_spec(COPY, name, copy(("maxBackups", limit.into())))
                .await?;
            let status = t.wait_ready(COPY, name).await?["status"].take();
            assert_eq!(json!([status["copied"], status["skipped"]]), json!(counts));
            assert!(t.claim_folder("b").await?.join("c/second.db.zst").exists());
        }

        let waiting = |timeout| {
            let wait = json!({"enabled": true, "timeout": timeout});
            copy(("waitForFinalSnapshot", wait))
        };
        t.apply_spec(COPY, "brief", waiting("1s")).await?;
        t.apply_spec(COPY, "patient", waiting("1h")).await?;
        let failed = t.wait_condition(COPY, "brief", ("Failed", "True")).await?;
        let cause = failed["status"]["lastError"].to_string();
        assert!(cause.contains("no final snapshot appeared"), "{cause}");
        t.wait_condition(COPY, "patient", ("Ready", "JobRunning"))
            .await?;
        t.delete(COPY, "patient").await?;
        t.wait_gone(COPY, "patient").await?;
        assert!(t.list("Pod", "job-name=patient-copy").await?.is_empty());
        Ok(())
    });
}
