//! OpenShift's `restricted-v2`, as a webhook that fills in IDs and a policy that demands them.
//! The namespace's Pod Security level makes its other demands.

use super::*;
use testkit::harness::Webhook;

const USER: u32 = 1_000_680_000;
const GROUP: u32 = 1_000_690_000;

async fn assign_ids(t: &Harness) -> Result<()> {
    let annotations = json!({
        "openshift.io/sa.scc.uid-range": format!("{USER}/10000"),
        "openshift.io/sa.scc.supplemental-groups": format!("{GROUP}/10000"),
    });
    let patch = json!({"metadata": {"annotations": annotations}});
    t.patch("Namespace", &t.name, patch).await
}

async fn restricted_v2(t: &Harness) -> Result<Webhook> {
    assign_ids(t).await?;
    let in_range = |list: &str| {
        format!(
            "object.spec.?{list}.orValue([]).all(c, \
             [c.?securityContext.?runAsUser.orValue(object.spec.securityContext.runAsUser)]\
             .all(user, user >= {USER} && user < {USER} + 10000))"
        )
    };
    let volumes = "object.spec.?volumes.orValue([]).all(v, has(v.configMap) || has(v.downwardAPI) || \
                   has(v.emptyDir) || has(v.persistentVolumeClaim) || has(v.projected) || has(v.secret))";
    let group = format!("object.spec.securityContext.fsGroup == {GROUP}");
    t.require_of_pods(&[
        &in_range("containers"),
        &in_range("initContainers"),
        &group,
        volumes,
    ])
    .await?;
    t.mutate_pods(|pod| {
        for (field, id) in [("runAsUser", USER), ("fsGroup", GROUP)] {
            if pod["securityContext"][field].is_null() {
                pod["securityContext"][field] = id.into();
            }
        }
    })
    .await
}

fn on_openshift(body: impl AsyncFnOnce(&Harness) -> Result<()>) {
    harness::test_without_manager(Access::Shared, async |t| {
        let _webhook = restricted_v2(t).await?;
        // With Roles alone.
        let values = json!({"rbac": {"readClusterResources": false}});
        t.install_manager(values).await?;
        body(t).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn manager_members_and_agents_take_the_assigned_ids() {
    on_openshift(async |t| {
        let mut backup = backup(t);
        backup["continuous"] = json!({"flushInterval": "200ms"});
        let writer = running(t, json!({"replicas": 1, "backup": backup})).await?;
        let writes = writer.finish().await?;
        ensure!(owner_of(t, "c-0").await? == USER);
        let status = t.get(CLUSTER, "c").await?["status"].take();
        ensure!(
            status["assignedIDs"] == json!({"user": USER, "group": GROUP}),
            "{status}"
        );
        archived(t, last_revision(&writes)?).await?;
        restores(t, "copy", snapshot(t).await?, &writes).await?;
        let copy = json!({"source": t.s3_location("s"), "target": t.s3_location("other")});
        t.apply_spec("EtcdBackupCopy", "copy", copy).await?;
        t.wait_ready("EtcdBackupCopy", "copy").await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_under_assigned_ids_a_cluster_heals_recovers_and_resumes() {
    on_openshift(async |t| {
        let spec = json!({"healing": {"replaceAfter": "1d"}, "storage": {"whenDeleted": "Retain"}});
        let writer = running(t, spec.clone()).await?;
        // Only the check Pod can show the loss within a day.
        t.wipe_member("c-0").await?;
        replaced(t, &["c-0"]).await?;
        let writes = writer.finish().await?;
        recover_from_a_volume(t, &writes).await?;

        let members = t.members("c").await?;
        t.delete(CLUSTER, "c").await?;
        for member in &members {
            t.wait_gone("Pod", member).await?;
        }
        t.create_cluster("c", spec).await?;
        t.wait_ready(CLUSTER, "c").await?;
        t.etcd("c").verify(&writes).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_that_has_run_keeps_its_user_and_one_that_never_did_gets_the_assigned() {
    harness::test(async |t| {
        let spec = json!({"replicas": 1, "storage": {"whenDeleted": "Retain"}});
        let writes = running(t, spec.clone()).await?.finish().await?;
        let before = pod_uids(t).await?;
        assign_ids(t).await?;
        change(t, json!({"replicas": 2})).await?;
        ensure!(pod_uids(t).await?["c-0"] == before["c-0"]);
        snapshot(t).await?;

        // Only its volumes are left to tell.
        t.delete(CLUSTER, "c").await?;
        for member in ["c-0", "c-1"] {
            t.wait_gone("Pod", member).await?;
        }
        t.create_cluster("c", json!({"replicas": 2})).await?;
        t.wait_ready(CLUSTER, "c").await?;
        t.etcd("c").verify(&writes).await?;
        for pod in t.member_pods("c").await? {
            ensure!(pod["spec"]["securityContext"]["fsGroup"] == 65532, "{pod}");
            ensure!(owner_of(t, name_of(&pod)).await? == 65532);
        }

        // As under a manager that did not read the namespace.
        let _webhook = restricted_v2(t).await?;
        let hidden = json!({"metadata": {"annotations": {"openshift.io/sa.scc.uid-range": null}}});
        t.patch("Namespace", &t.name, hidden).await?;
        t.create_cluster("new", json!({"replicas": 1})).await?;
        let is_denied = |new: &Value| new["status"].to_string().contains(harness::DENIED);
        t.wait(CLUSTER, "new", is_denied).await?;
        assign_ids(t).await?;
        t.wait_ready(CLUSTER, "new").await?;
        ensure!(owner_of(t, &t.members("new").await?[0]).await? == USER);
        Ok(())
    });
}
