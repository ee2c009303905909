//! What the last release made, under today's operator.

use crate::support::*;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use testkit::harness::{self, Harness, MANAGER, Writes, condition, name_of};
use testkit::testbed::{self, Access};
use testkit::{deploy, previous, repository};

async fn install_previous(t: &Harness) -> Result<()> {
    let image =
        std::env::var(previous::IMAGE_VARIABLE).context("run this with `cargo xtask e2e`")?;
    let files = previous::tree().join("deploy");
    let crds = deploy::manifests(files.join("crds").to_str().context("no UTF-8")?)?;
    testbed::replace_crds(&Vec::from_iter(crds.into_values()).join("---\n"))?;
    let values = json!({
        "image": deploy::image_values(&image)?,
        "crds": {"enabled": false},
        "manager": {"watchNamespaces": [t.name]},
    });
    t.apply(&deploy::render(&files.join("chart"), &t.name, &values)?)
        .await?;
    t.wait_rolled_out(MANAGER).await
}

/// Each member's Pod UID and count of restarts.
async fn processes(t: &Harness) -> Result<BTreeMap<String, [Value; 2]>> {
    let pointers = ["/metadata/uid", "/status/containerStatuses/0/restartCount"];
    let of = |pod: &Value| {
        (
            name_of(pod).into(),
            pointers.map(|at| json!(pod.pointer(at))),
        )
    };
    Ok(t.member_pods("c").await?.iter().map(of).collect())
}

async fn some_writes(t: &Harness) -> Result<Writes> {
    let mut writer = t.etcd("c").writer().await?;
    writer.wait_for_writes(20).await?;
    writer.stop().await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_upgrade_from_the_previous_release_restarts_no_member_and_keeps_its_backups() {
    harness::test_without_manager(Access::Exclusive, async |t| {
        install_previous(t).await?;
        let backup = json!({
            "destination": t.s3_location("c"),
            "schedule": "@every 5000w",
            "continuous": {"flushInterval": "200ms"},
        });
        let limit = json!({"limits": {"memory": "1Gi"}});
        let writer = running(t, json!({"backup": backup, "resources": limit})).await?;
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;
        let permissions = json!([{"prefix": "/app/", "access": "ReadWrite"}]);
        let user = json!({"clusterRef": {"name": "c"}, "permissions": permissions});
        t.apply_spec("EtcdUser", "app", user).await?;
        t.wait_ready("EtcdUser", "app").await?;
        let mut app = t.etcd("c").with_tls_secret("app").client().await?;

        let in_snapshot = some_writes(t).await?;
        t.apply_spec("EtcdSnapshot", "old", json!({"clusterRef": {"name": "c"}}))
            .await?;
        let object = stored_object(t, "old").await?;
        let in_log = some_writes(t).await?;
        archived(t, last_revision(&in_log)?).await?;
        let (before, members) = (processes(t).await?, ids(t).await?);
        ensure!(condition(&t.get(CLUSTER, "c").await?, "VersionSafe").is_null());

        testbed::replace_crds(&deploy::crds()?)?;
        t.install_manager(json!({})).await?;
        change(
            t,
            json!({"additionalMetadata": {"labels": {"upgraded": "true"}}}),
        )
        .await?;
        t.wait(CLUSTER, "c", |c| condition(c, "VersionSafe").is_object())
            .await?;
        t.wait("Deployment", "c-log-agent", |agent| {
            agent["spec"]["template"]["spec"]["containers"][0]["image"] == t.image
        })
        .await?;
        t.wait_rolled_out("c-log-agent").await?;
        let since = some_writes(t).await?;
        archived(t, last_revision(&since)?).await?;

        // The last of these needs the log of both releases.
        let at = |writes| {
            anyhow::Ok(
                json!({"source": t.s3_location("c/"), "target": {"revision": last_revision(writes)?}}),
            )
        };
        for (name, restore, writes) in [
            (
                "snapshot",
                json!({"source": t.s3_location(&object)}),
                &in_snapshot,
            ),
            ("log", at(&in_log)?, &in_log),
            ("both", at(&since)?, &since),
        ] {
            restores(t, name, json!({"bootstrap": {"restore": restore}}), writes).await?;
        }
        app.put("/app/key", "by the old certificate", None).await?;
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let after = processes(t).await?;
        ensure!(
            after == before && ids(t).await? == members,
            "{before:?} became {after:?}"
        );
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_first_releases_resources_are_still_accepted() {
    harness::test_without_manager(Access::Shared, async |t| {
        let sample =
            std::fs::read_to_string(repository().join("testdata/resources-v1alpha2.yaml"))?;
        // A site is no part of a namespace, and nobody may create one that is accepted.
        for mut object in deploy::parse(&sample)?
            .into_iter()
            .filter(|o| o["kind"] != "EtcdSite")
        {
            let status = object
                .as_object_mut()
                .context("no object")?
                .remove("status");
            t.apply_json(object.clone()).await?;
            if let Some(status) = status {
                let kind = object["kind"].as_str().context("no kind")?;
                t.patch_status(kind, name_of(&object), status).await?;
            }
        }
        Ok(())
    });
}
