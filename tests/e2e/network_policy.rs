//! Which clusters get a NetworkPolicy, and what a blocked port does.
//! The testbed enforces no policy, so these tests read the objects, and block ports by routing.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, MANAGER_PODS, name_of};

use crate::support::{CLUSTER, change, edit, never_ready_as, not_ready};

const POLICY: &str = "NetworkPolicy";

/// Creates a cluster of one with no TLS, and waits until it is ready.
async fn plain(t: &Harness, name: &str, mut spec: Value) -> Result<()> {
    (spec["replicas"], spec["tls"]) = (1.into(), Value::Null);
    t.create_cluster(name, spec).await?;
    t.wait_ready(CLUSTER, name).await.map(drop)
}

async fn policies(t: &Harness) -> Result<Vec<String>> {
    let all = t.list(POLICY, "").await?;
    Ok(all.iter().map(|policy| name_of(policy).into()).collect())
}

fn selects(selector: &Value, pod: &Value) -> bool {
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_new_cluster_without_tls_admits_only_its_namespace_and_the_manager() {
    harness::test(async |t| {
        plain(t, "c", json!({"storage": {"whenDeleted": "Retain"}})).await?;
        let made = t.get(POLICY, "c-ingress").await?;
        let member = t.get("Pod", "c-0").await?;
        let created = |object: &Value| object["metadata"]["creationTimestamp"].to_string();
        ensure!(created(&made) <= created(&member));
        ensure!(selects(&made["spec"]["podSelector"], &member));
        let manager = &made["spec"]["ingress"][1]["from"][0];
        let namespace = t.get("Namespace", &t.name).await?;
        ensure!(selects(&manager["namespaceSelector"], &namespace));
        let managers = t.list("Pod", MANAGER_PODS).await?;
        ensure!(selects(&manager["podSelector"], &managers[0]));
        ensure!(!selects(&manager["podSelector"], &member));

        // It is recreated, also once another policy adds to it.
        let extra = json!({"podSelector": {"matchLabels": {"app.kubernetes.io/instance": "c"}}});
        t.apply_spec(POLICY, "extra", extra).await?;
        t.delete(POLICY, "c-ingress").await?;
        t.wait(POLICY, "c-ingress", |it| it["spec"] == made["spec"])
            .await?;
        t.delete(POLICY, "extra").await?;

        // Kubernetes drops the empty `matchLabels`, which must not keep the cluster from resting.
        let from = json!([{"namespaceSelector": {"matchLabels": {}}}]);
        change(t, json!({"networkPolicy": {"from": from}})).await?;
        let widened = t.get(POLICY, "c-ingress").await?;
        ensure!(widened["spec"]["ingress"][3]["from"] == json!([{"namespaceSelector": {}}]));
        edit(t, json!({"networkPolicy": {"enabled": false}})).await?;
        t.wait_gone(POLICY, "c-ingress").await?;
        edit(t, json!({"networkPolicy": null})).await?;
        t.wait(POLICY, "c-ingress", |it| it["spec"] == made["spec"])
            .await?;

        // A cluster that resumes has clients already, and nobody knows where.
        t.delete(CLUSTER, "c").await?;
        t.wait_gone(POLICY, "c-ingress").await?;
        t.wait_gone("Pod", "c-0").await?;
        let theirs = json!({"matchLabels": {"app.kubernetes.io/instance": "guarded"}});
        t.apply_spec(POLICY, "theirs", json!({"podSelector": theirs}))
            .await?;
        tokio::try_join!(
            plain(t, "c", json!({})),
            plain(t, "guarded", json!({})),
            plain(t, "exposed", json!({"clientService": {"type": "NodePort"}})),
        )?;
        ensure!(policies(t).await? == ["theirs"]);
        change(t, json!({"networkPolicy": {"enabled": true}})).await?;
        ensure!(policies(t).await? == ["c-ingress", "theirs"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_blocked_metrics_port_is_named_before_the_cluster_is_ever_ready() {
    harness::test(async |t| {
        let manager = t.list("Pod", MANAGER_PODS).await?.remove(0);
        let firewall = t.block_port(name_of(&manager), 2381).await?;
        never_ready_as(t, "True", async {
            t.create_cluster("c", json!({})).await?;
            not_ready(t, "MetricsUnreachable", &["2381"]).await
        })
        .await?;
        drop(firewall);
        t.wait_ready(CLUSTER, "c").await.map(drop)
    });
}
