//! A namespace that is restored as Velero does it, by hand: new UIDs, no owners and no status, and
//! Pods before custom resources.

use super::*;

const CLAIM: &str = "PersistentVolumeClaim";
const IN_ORDER: [&str; 14] = [
    CLAIM,
    "Secret",
    "ConfigMap",
    "Pod",
    "Service",
    "Deployment",
    "EtcdBackupCopy",
    CLUSTER,
    "EtcdDefrag",
    "EtcdMember",
    RESTORE,
    SNAPSHOT,
    "EtcdUser",
    "PodDisruptionBudget",
];

/// The objects of the cluster, as Velero would create them.
async fn back_up(t: &Harness) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for kind in IN_ORDER {
        for mut object in t.list(kind, "").await? {
            let old = object["metadata"].take();
            let is_agent = kind == "Pod" && old["labels"]["app.kubernetes.io/name"] != "etcd";
            let is_ours = kind.starts_with("Etcd")
                || old["name"] == "u"
                || old["labels"]["app.kubernetes.io/instance"] == "c";
            if is_agent || !is_ours {
                continue;
            }
            let kept =
                ["name", "labels", "annotations", "finalizers"].map(|key| (key, old[key].clone()));
            object["metadata"] = Value::from_iter(kept);
            object["kind"] = kind.into();
            let dropped = match kind {
                "Pod" => json!({"nodeName": null}),
                CLAIM => json!({"volumeName": null}),
                "Service" if object["spec"]["clusterIP"] != "None" => {
                    json!({"clusterIP": null, "clusterIPs": null})
                }
                _ => json!({}),
            };
            if object["spec"].is_object() {
                harness::merge(&mut object["spec"], dropped);
            }
            harness::merge(&mut object, json!({"status": null}));
            all.push(object);
        }
    }
    Ok(all)
}

/// Claims that stay stand for restored volumes.
async fn lose_and_restore(t: &Harness, backup: &[Value], with_volumes: bool) -> Result<()> {
    t.stop_manager().await?;
    let lost = Vec::from_iter(
        backup
            .iter()
            .filter(|it| !with_volumes || it["kind"] != CLAIM),
    );
    let kind = |object: &Value| object["kind"].as_str().unwrap_or_default().to_owned();
    for object in lost.iter().rev() {
        if object["kind"] == "EtcdUser" {
            t.patch(
                "EtcdUser",
                name_of(object),
                json!({"metadata": {"finalizers": null}}),
            )
            .await?;
        }
        t.delete(&kind(object), name_of(object)).await?;
    }
    for object in &lost {
        t.wait_gone(&kind(object), name_of(object)).await?;
    }
    t.start_manager().await?;
    for mut object in lost.into_iter().cloned() {
        // The marks of the operator alone must do where there is no such label.
        if !with_volumes {
            object["metadata"]["labels"]["velero.io/restore-name"] = "r".into();
        }
        if object["kind"] == CLAIM {
            let bindings = [
                "pv.kubernetes.io/bind-completed",
                "pv.kubernetes.io/bound-by-controller",
                "volume.kubernetes.io/selected-node",
            ];
            harness::merge(
                &mut object["metadata"]["annotations"],
                Value::from_iter(bindings.map(|key| (key, Value::Null))),
            );
        }
        let api = t.api(&kind(&object))?;
        match api
            .create(&Default::default(), &serde_json::from_value(object)?)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created?),
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_restored_namespace_comes_back_with_its_data_and_runs_no_old_request() {
    harness::test(async |t| {
        let backup =
            json!({"destination": t.s3_location("own"), "schedule": "0 0 1 1 *", "continuous": {}});
        t.create_cluster("c", json!({"backup": backup})).await?;
        t.wait_ready(CLUSTER, "c").await?;
        let permissions = json!([{"prefix": "/app/", "access": "ReadWrite"}]);
        let copy = json!({"source": t.s3_location("manual"), "target": t.s3_location("copy")});
        roll_back(t, "old").await?;
        t.wait_ready(CLUSTER, "c").await?;
        for (kind, name, spec) in [
            (
                "EtcdUser",
                "u",
                json!({"clusterRef": {"name": "c"}, "permissions": permissions}),
            ),
            ("EtcdDefrag", "old", of_c()),
            ("EtcdBackupCopy", "old", copy),
        ] {
            t.apply_spec(kind, name, spec).await?;
            t.wait_ready(kind, name).await?;
        }
        let mut writer = t.etcd("c").writer().await?;
        writer.wait_for_writes(20).await?;
        let writes = writer.stop().await?;
        let before = t.wait_ready(CLUSTER, "c").await?;
        let (members, volumes) = (ids(t).await?, claims(t).await?);
        let password = t.get("Secret", "u").await?["data"]["password"].take();
        for kind in [SNAPSHOT, RESTORE, "EtcdDefrag", "EtcdBackupCopy"] {
            t.wait(kind, "old", |it| {
                it["metadata"]["annotations"]["etcd-operator.cozystack.io/seen"].is_string()
            })
            .await?;
        }

        lose_and_restore(t, &back_up(t).await?, true).await?;
        let after = t.wait_ready(CLUSTER, "c").await?;
        ensure!(after["status"]["clusterID"] == before["status"]["clusterID"]);
        t.etcd("c").verify(&writes).await?;
        for kind in [SNAPSHOT, RESTORE, "EtcdDefrag", "EtcdBackupCopy"] {
            t.wait_condition(kind, "old", ("Ready", "NotRunAgain"))
                .await?;
        }
        t.wait_ready("EtcdUser", "u").await?;
        let secret = t.get("Secret", "u").await?;
        ensure!(secret["data"]["password"] == password);
        for (kind, name) in [
            ("Secret", "u"),
            ("Deployment", "c-log-agent"),
            ("PodDisruptionBudget", "c"),
        ] {
            t.wait(kind, name, |it| {
                it["metadata"]["ownerReferences"].is_array()
            })
            .await?;
        }
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;
        ensure!(ids(t).await? == members && claims(t).await? == volumes);
        let old = t.get(CLAIM, "data-c-0").await?;
        ensure!(old["metadata"]["labels"]["etcd-operator.cozystack.io/kept"] == "superseded");
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_namespace_that_is_restored_without_volumes_never_starts_empty() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1})).await?;
        t.wait_ready(CLUSTER, "c").await?;
        let mut backup = back_up(t).await?;
        lose_and_restore(t, &backup, false).await?;
        never_ready_as(t, "True", says(t, "has lost its data")).await?;

        // As with --include-resources, of which the custom resource alone returns.
        for object in backup.iter().rev() {
            t.delete(object["kind"].as_str().context("no kind")?, name_of(object))
                .await?;
        }
        t.wait_gone(CLAIM, "data-c-0").await?;
        backup.retain(|it| it["kind"] == CLUSTER);
        lose_and_restore(t, &backup, false).await?;
        t.wait_condition(CLUSTER, "c", ("Stalled", "DataGone"))
            .await?;
        ensure!(claims(t).await?.is_empty());
        Ok(())
    });
}
