//! New clusters: what their objects look like, and where their members run.

use anyhow::{Context, ensure};
use serde_json::json;
use std::collections::BTreeSet;
use testkit::harness::{self, condition};

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_cluster_has_what_its_spec_asks_for() {
    harness::test(async |t| {
        let spec = json!({
            "options": {"snapshotCount": 5000, "autoCompactionMode": "revision", "autoCompactionRetention": "1000",
                        "extraArgs": {"max-txn-ops": "512"}},
            "resources": {"requests": {"cpu": "10m"}, "limits": {"memory": 536_870_912}},
            "additionalMetadata": {"labels": {"team": "a"}, "annotations": {"note": "$(HOME)"}},
            "imagePullSecrets": [{"name": "registry"}],
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        });
        t.create_cluster("c", spec).await?;
        let cluster = t.wait_ready("EtcdCluster", "c").await?;
        ensure!(condition(&cluster, "Available")["reason"] == "QuorumHealthy");
        ensure!(condition(&cluster, "Progressing")["reason"] == "Reconciled");
        ensure!(condition(&cluster, "Degraded")["status"] == "False");
        ensure!(condition(&cluster, "Initialized")["status"] == "True");
        ensure!(cluster["status"]["readyMembers"] == 3);

        let listed = t.etcd("c").client().await?.member_list().await?;
        let id = listed.header().context("no header")?.cluster_id();
        ensure!(cluster["status"]["clusterID"] == format!("{id:016x}"));

        let pods = t.member_pods("c").await?;
        let nodes = BTreeSet::from_iter(pods.iter().map(|pod| pod["spec"]["nodeName"].as_str()));
        ensure!(nodes.len() == 3, "members share nodes: {nodes:?}");
        for pod in &pods {
            let etcd = &pod["spec"]["containers"][0];
            let command = etcd["command"].as_array().context("no command")?;
            for flag in [
                "--snapshot-count=5000",
                "--auto-compaction-mode=revision",
                "--max-txn-ops=512",
                "--quota-backend-bytes=241172480",
            ] {
                ensure!(
                    command.contains(&json!(flag)),
                    "{flag} is not in {command:?}"
                );
            }
            ensure!(etcd["resources"]["requests"]["cpu"] == "10m");
            ensure!(pod["spec"]["imagePullSecrets"] == json!([{"name": "registry"}]));
            ensure!(pod["metadata"]["labels"]["etcd-operator.cozystack.io/role"] == "voter");
        }
        for (kind, name) in [
            ("Pod", "c-0"),
            ("PersistentVolumeClaim", "data-c-0"),
            ("EtcdMember", "c-0"),
            ("Service", "c"),
            ("Service", "c-client"),
            ("PodDisruptionBudget", "c"),
        ] {
            let metadata = &t.get(kind, name).await?["metadata"];
            ensure!(
                metadata["labels"]["team"] == "a" && metadata["annotations"]["note"] == "$(HOME)",
                "{kind} {name}: {metadata}"
            );
        }
        ensure!(t.get("PodDisruptionBudget", "c").await?["spec"]["minAvailable"] == 2);
        ensure!(t.get("EtcdMember", "c-0").await?["status"]["isVoter"] == true);
        ensure!(t.kubectl(&["get", "events"]).await?.contains("has formed"));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn three_members_in_memory_run_on_one_node() {
    harness::test(async |t| {
        let spec = json!({"nodeSelector": {"kubernetes.io/hostname": "node2"}, "storage": {"medium": "Memory", "size": "512Mi"}});
        t.create_cluster("c", spec).await?;
        t.wait_ready("EtcdCluster", "c").await?;
        let pods = t.member_pods("c").await?;
        ensure!(pods.len() == 3 && pods.iter().all(|pod| pod["spec"]["nodeName"] == "node2"));
        ensure!(t.list("PersistentVolumeClaim", "").await?.is_empty());
        t.etcd("c")
            .client()
            .await?
            .put("key", "value", None)
            .await?;
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_member_that_cannot_be_scheduled_holds_up_no_other() {
    harness::test(async |t| {
        let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app.kubernetes.io/instance": "c"}}});
        let affinity =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
        t.create_cluster("c", json!({"replicas": 4, "affinity": affinity}))
            .await?;
        t.wait("EtcdCluster", "c", |cluster| {
            let message = condition(cluster, "Progressing")["message"]
                .as_str()
                .unwrap_or_default();
            cluster["status"]["readyMembers"] == 3 && message.contains("cannot be scheduled")
        })
        .await?;
        t.etcd("c")
            .client()
            .await?
            .put("key", "value", None)
            .await?;

        t.patch("EtcdCluster", "c", json!({"spec": {"replicas": 3}}))
            .await?;
        t.wait_ready("EtcdCluster", "c").await?;
        ensure!(t.members("c").await?.len() == 3);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn an_object_that_cannot_be_parsed_stops_no_other() {
    harness::test(async |t| {
        t.stop_manager().await?;
        t.create_cluster("unreadable", json!({})).await?;
        // The schema admits a time that is past the last one of the manager's calendar.
        let patch = r#"--patch={"status":{"progressDeadline":"9999-12-31T23:59:59Z"}}"#;
        let words = "patch etcdcluster unreadable --subresource=status --type=merge";
        t.kubectl(&Vec::from_iter(words.split(' ').chain([patch])))
            .await?;
        t.start_manager().await?;
        t.create_cluster("c", json!({"replicas": 1})).await?;
        t.wait_ready("EtcdCluster", "c").await?;
        ensure!(t.members("unreadable").await?.is_empty());
        Ok(())
    });
}
