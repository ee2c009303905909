//! Objects that exist, but that the manager cannot parse or does not find by label.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition};
use testkit::{TIMEOUT, wait_for};

use crate::support::*;

const RESTORE: &str = "EtcdRestore";
const CLAIM: &str = "PersistentVolumeClaim";
/// An enum value that a later release might add.
const NEWER: &str = "FromANewerRelease";

/// Sets a field, such as `status.phase`, to [`NEWER`], after adding that value to the CRD. No other
/// test uses the value, so the CRD stays so.
async fn make_unreadable(t: &Harness, kind: &str, name: &str, field: &str) -> Result<()> {
    let crd = format!("{}s.etcd-operator.cozystack.io", kind.to_lowercase());
    let path = format!(
        "/spec/versions/0/schema/openAPIV3Schema/properties/{}/enum",
        field.replace('.', "/properties/")
    );
    let installed = t.get("CustomResourceDefinition", &crd).await?;
    let values = installed.pointer(&path).and_then(Value::as_array);
    if !values
        .context("the field is no enum")?
        .contains(&NEWER.into())
    {
        let add = json!([{"op": "add", "path": format!("{path}/-"), "value": NEWER}]);
        t.kubectl(&[
            "patch",
            "crd",
            &crd,
            "--type=json",
            &format!("--patch={add}"),
        ])
        .await?;
    }
    let accepted = || set(t, kind, name, field, NEWER.into());
    wait_for("the wider schema to apply", TIMEOUT, accepted).await
}

async fn set(t: &Harness, kind: &str, name: &str, field: &str, value: Value) -> Result<()> {
    let patch = (field.rsplit('.')).fold(value, |inner, key| json!({key: inner}));
    match patch.get("status") {
        Some(status) => t.patch_status(kind, name, status.clone()).await,
        None => t.patch(kind, name, patch).await,
    }
}

/// Waits until `Ready` names the unreadable object. Fails at once if `intact` does.
async fn reported(t: &Harness, name: &str, intact: impl AsyncFn() -> Result<()>) -> Result<()> {
    wait_for(&format!("Ready to name {name}"), TIMEOUT, || async {
        let cluster = t.get(CLUSTER, "c").await?;
        let intact = intact().await;
        let named = is_not_ready(&cluster, "ObjectUnreadable", &[name]);
        ensure!(named || intact.is_err(), "{}", condition(&cluster, "Ready"));
        Ok(intact)
    })
    .await?
}

/// The UID of an object that exists and is not being deleted.
async fn live_uid(t: &Harness, kind: &str, name: &str) -> Result<Value> {
    let mut object = t.get(kind, name).await?;
    ensure!(
        object["metadata"]["deletionTimestamp"].is_null(),
        "{kind} {name} is being deleted"
    );
    Ok(object["metadata"]["uid"].take())
}

async fn single_member(t: &Harness) -> Result<()> {
    t.create_cluster("c", json!({"replicas": 1})).await?;
    t.wait_ready(CLUSTER, "c").await.map(drop)
}

/// A cluster of one, and the spec of a rollback to a snapshot of it.
async fn with_snapshot(t: &Harness) -> Result<Value> {
    single_member(t).await?;
    let snapshot = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("manual")});
    t.apply_spec("EtcdSnapshot", "s", snapshot).await?;
    t.wait_ready("EtcdSnapshot", "s").await?;
    Ok(json!({"clusterRef": {"name": "c"}, "snapshotRef": {"name": "s"}}))
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_unreadable_member_is_named_and_not_replaced() {
    harness::test(async |t| {
        single_member(t).await?;
        let (members, pods) = (ids(t).await?, pod_uids(t).await?);
        let field = "spec.options.autoCompactionMode";
        make_unreadable(t, "EtcdMember", "c-0", field).await?;
        let intact = async || {
            ensure!(
                t.find("EtcdMember", "c-1").await?.is_none(),
                "c-0 is being replaced"
            );
            Ok(())
        };
        reported(t, "c-0", intact).await?;

        set(t, "EtcdMember", "c-0", field, Value::Null).await?;
        t.wait_ready(CLUSTER, "c").await?;
        ensure!(ids(t).await? == members && pod_uids(t).await? == pods);
        intact().await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_unreadable_cluster_says_so() {
    harness::test(async |t| {
        single_member(t).await?;
        let pods = pod_uids(t).await?;
        let field = "spec.options.autoCompactionMode";
        make_unreadable(t, CLUSTER, "c", field).await?;
        not_ready(t, "ObjectUnreadable", &[]).await?;

        set(t, CLUSTER, "c", field, Value::Null).await?;
        t.wait_ready(CLUSTER, "c").await?;
        ensure!(pod_uids(t).await? == pods);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_unreadable_restore_is_not_cancelled() {
    harness::test(async |t| {
        // The new member waits for this Secret.
        let mut rollback = with_snapshot(t).await?;
        rollback["identitySecretRef"] = json!({"name": "missing"});
        t.apply_spec(RESTORE, "undo", rollback).await?;
        t.wait("Pod", "c-1", |_| true).await?;
        let claim = live_uid(t, CLAIM, "data-c-1").await?;
        let intact = async || {
            let now = live_uid(t, CLAIM, "data-c-1").await.ok();
            ensure!(now.as_ref() == Some(&claim), "the restore was cancelled");
            Ok(())
        };

        // Stopped, so that no status write of the manager's undoes the change.
        t.stop_manager().await?;
        make_unreadable(t, RESTORE, "undo", "status.phase").await?;
        t.start_manager().await?;
        reported(t, "undo", intact).await?;

        set(t, RESTORE, "undo", "status.phase", "Started".into()).await?;
        let readable = |c: &Value| condition(c, "Ready")["reason"] != "ObjectUnreadable";
        t.wait(CLUSTER, "c", readable).await?;
        ensure!(t.get(RESTORE, "undo").await?["status"]["phase"] == "Started");
        intact().await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_unreadable_restore_keeps_its_retained_volumes() {
    harness::test(async |t| {
        let rollback = with_snapshot(t).await?;
        t.apply_spec(RESTORE, "undo", rollback).await?;
        t.wait_ready(RESTORE, "undo").await?;
        t.wait_ready(CLUSTER, "c").await?;
        let intact = async || {
            let retained = live_uid(t, CLAIM, "data-c-0").await;
            retained
                .map(drop)
                .context("the retained volume was deleted")
        };
        intact().await?;

        make_unreadable(t, RESTORE, "undo", "status.phase").await?;
        reported(t, "undo", intact).await?;
        set(t, RESTORE, "undo", "status.phase", "Complete".into()).await?;
        t.wait_ready(CLUSTER, "c").await?;
        intact().await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_claim_whose_labels_were_changed_is_still_its_members() {
    harness::test(async |t| {
        let writer = running(t, json!({})).await?;
        let members = ids(t).await?;
        let mut pods = pod_uids(t).await?;
        pods.retain(|name, _| name == "c-0");
        let labels = t.get(CLAIM, "data-c-0").await?["metadata"]["labels"].take();

        t.stop_manager().await?;
        let changed = json!({"etcd-operator.cozystack.io/cluster": null, "app.kubernetes.io/component": "other"});
        t.patch(CLAIM, "data-c-0", json!({"metadata": {"labels": changed}}))
            .await?;
        t.delete("Pod", "c-0").await?;
        t.wait_gone("Pod", "c-0").await?;
        t.start_manager().await?;
        let relabelled = wait_for("the claim's labels to return", TIMEOUT, || async {
            let replaced = t.find("EtcdMember", "c-3").await?.is_some();
            ensure!(replaced || t.get(CLAIM, "data-c-0").await?["metadata"]["labels"] == labels);
            Ok(!replaced)
        });
        ensure!(relabelled.await?, "c-0 was replaced");
        returned(t, &pods).await?;
        ensure!(ids(t).await? == members);
        writer.finish().await.map(drop)
    });
}
