//! Karpenter and cluster-autoscaler taint a node, and evict its Pods without a cordon.

use super::*;

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_leadership_leaves_a_tainted_node_and_the_budget_holds() {
    harness::exclusive_test(async |t| {
        let writer = running(t, json!({})).await?;
        for pod in t.member_pods("c").await? {
            let annotations = &pod["metadata"]["annotations"];
            ensure!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "true");
        }
        for key in ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"] {
            let leader = t.etcd("c").leader().await?;
            let node = t.node_of(&leader).await?.to_string();
            t.kubectl(&["taint", "node", &node, &format!("{key}:NoSchedule")])
                .await?;
            let has_moved = |c: &Value| {
                c["status"]["leader"]
                    .as_str()
                    .is_some_and(|it| it != leader)
            };
            t.wait(CLUSTER, "c", has_moved).await?;

            testkit::wait_until("the eviction", TIMEOUT, || t.evict(&leader, false)).await?;
            for other in t.members("c").await?.iter().filter(|it| **it != leader) {
                ensure!(
                    !t.evict(other, true).await?,
                    "the budget lets {other} go too"
                );
            }
            says(t, "cannot be scheduled").await?;
            t.kubectl(&["taint", "node", &node, &format!("{key}-")])
                .await?;
            t.wait_ready(CLUSTER, "c").await?;
        }
        writer.finish().await.map(drop)
    });
}
