//! `podTemplate`, `image` and `--pod-overrides`.

use super::*;
use testkit::tools::{self, Release};

const REFUSED: &str = "PodTemplateRefused";

fn with_all_overrides(body: impl AsyncFnOnce(&Harness) -> Result<()>) {
    harness::test_without_manager(Access::Shared, async |t| {
        let values = json!({"manager": {"podOverrides": "all"}});
        t.install_manager(values).await?;
        body(t).await
    });
}

/// Mounts the ConfigMap `extra` in one container.
fn mounting(container: &str) -> Value {
    let mount = json!({"name": "extra", "mountPath": "/etc/extra"});
    json!({
        "volumes": [{"name": "extra", "configMap": {"name": "extra"}}],
        "containers": [{"name": container, "volumeMounts": [mount]}],
    })
}

fn has_extra(pod: &Value) -> bool {
    let mounts = &pod["spec"]["containers"][0]["volumeMounts"];
    mounts.to_string().contains("/etc/extra")
}

fn sidecar(script: &str) -> Value {
    let security = json!({
        "runAsNonRoot": true, "runAsUser": 1, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    json!({"name": "mine", "image": BUSYBOX, "command": ["busybox", "sh", "-c", script], "securityContext": security})
}

/// Applies a change that no member can run, sees that it reaches only one, and takes it back.
async fn stops_at_one(t: &Harness, bad: Value, words: &str, undo: Value) -> Result<()> {
    let (before, members) = (pod_uids(t).await?, ids(t).await?);
    edit(t, bad).await?;
    says(t, words).await?;
    change(t, undo).await?;
    let after = pod_uids(t).await?;
    let restarted = before
        .iter()
        .filter(|(name, uid)| after.get(*name) != Some(uid));
    ensure!(
        restarted.count() == 1,
        "{words}: {before:?} became {after:?}"
    );
    ensure!(ids(t).await? == members, "{words}: a member was replaced");
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_template_shapes_members_and_agents() {
    harness::test(async |t| {
        t.kubectl(&["create", "configmap", "extra"]).await?;
        let template =
            |container| json!({"metadata": {"labels": {"team": "a"}}, "spec": mounting(container)});
        let mut spec = json!({"replicas": 1, "podTemplate": template("etcd"), "agents": {"podTemplate": template("agent")}});
        spec["additionalMetadata"] = json!({"labels": {"team": "b"}});
        spec["podTemplate"]["spec"]["hostPID"] = true.into();
        t.create_cluster("c", spec).await?;
        not_ready(
            t,
            REFUSED,
            &["spec.podTemplate.spec.hostPID", "--pod-overrides=all"],
        )
        .await?;
        ensure!(t.members("c").await?.is_empty());

        let security = json!({"runAsUser": 1234, "fsGroup": 1234});
        let corrected = json!({"hostPID": null, "securityContext": security});
        change(t, json!({"podTemplate": {"spec": corrected}})).await?;
        ensure!(owner_of(t, "c-0").await? == 1234);

        // A refused field keeps no backup from being taken.
        let account = json!({"podTemplate": {"spec": {"serviceAccountName": harness::MANAGER}}});
        edit(t, json!({"agents": account})).await?;
        not_ready(
            t,
            REFUSED,
            &["spec.agents.podTemplate.spec.serviceAccountName"],
        )
        .await?;
        snapshot(t).await?;
        for pod in [
            t.member_pods("c").await?,
            agents(t, "snapshot-agent").await?,
        ]
        .concat()
        {
            ensure!(
                has_extra(&pod) && pod["metadata"]["labels"]["team"] == "a",
                "{pod}"
            );
            ensure!(pod["spec"]["serviceAccountName"] == "default", "{pod}");
        }

        let copy = |to, agents| json!({"source": t.s3_location("s"), "target": t.s3_location(to), "agents": agents});
        t.apply_spec("EtcdBackupCopy", "bad", copy("bad", account))
            .await?;
        t.wait_condition("EtcdBackupCopy", "bad", ("Failed", REFUSED))
            .await?;
        let good = copy("good", json!({"podTemplate": template("agent")}));
        t.apply_spec("EtcdBackupCopy", "good", good).await?;
        t.wait_ready("EtcdBackupCopy", "good").await?;
        ensure!(agents(t, "copy-agent").await?.iter().all(has_extra));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_refused_template_stops_no_healing_and_an_allowed_one_rolls() {
    harness::test(async |t| {
        let writer = running(t, json!({"healing": {"replaceAfter": "1d"}})).await?;
        let before = pod_uids(t).await?;
        change(
            t,
            json!({"podTemplate": {"metadata": {}, "spec": {}}, "image": ""}),
        )
        .await?;
        let command = json!({"containers": [{"name": "etcd", "command": ["sh"]}]});
        for (spec, field) in [
            (json!({"image": "vendor/etcd:1"}), "spec.image"),
            (
                json!({"image": null, "podTemplate": {"spec": {"containers": 3}}}),
                "spec.containers is malformed",
            ),
            (
                json!({"podTemplate": {"spec": command}}),
                "containers[etcd].command",
            ),
        ] {
            edit(t, spec).await?;
            not_ready(t, REFUSED, &[field]).await?;
        }
        ensure!(
            edit(t, json!({"image": "registry:5000/etcd"}))
                .await
                .is_err()
        );
        ensure!(pod_uids(t).await? == before);

        t.wipe_member("c-0").await?;
        left_etcd(t, "c-0").await?;
        not_ready(t, REFUSED, &["containers[etcd].command"]).await?;

        let security = json!({"runAsUser": 1234, "runAsGroup": 1234, "fsGroup": 1234});
        let other_user = json!({"containers": null, "securityContext": security});
        change(t, json!({"podTemplate": {"spec": other_user}})).await?;
        for pod in t.member_pods("c").await? {
            let user = &pod["status"]["containerStatuses"][0]["user"]["linux"]["uid"];
            ensure!(pod["spec"]["securityContext"]["runAsUser"] == 1234, "{pod}");
            ensure!(user.is_null() || *user == 1234, "{pod}");
        }
        recover_from_a_volume(t, &writer.finish().await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_bad_template_stops_at_one_member_and_is_undone() {
    with_all_overrides(async |t| {
        let writer = running(t, json!({})).await?;
        let mut unready = sidecar(IDLE);
        unready["readinessProbe"] = json!({"exec": {"command": ["busybox", "false"]}});
        let host_path = json!([{"name": "host", "hostPath": {"path": "/nowhere"}}]);
        for (spec, words) in [
            (mounting("etcd"), "configmap \"extra\" not found"),
            (json!({"volumes": host_path}), "violates PodSecurity"),
            (json!({"schedulerName": "none"}), "no scheduler"),
            (
                json!({"initContainers": [sidecar(IDLE)]}),
                "its init container mine",
            ),
            (
                json!({"containers": [unready]}),
                "its container mine is not ready",
            ),
        ] {
            let bad = json!({"podTemplate": {"spec": spec}});
            stops_at_one(t, bad, words, json!({"podTemplate": null})).await?;
        }
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_image_of_another_release_never_opens_the_data() {
    with_all_overrides(async |t| {
        let (old, new) = (tools::etcd(Release::Middle)?, tools::etcd(Release::Newest)?);
        let writer = running(t, json!({"version": old.version})).await?;
        let holds = format!(
            "holds etcd {}, and spec.version is {}",
            new.version, old.version
        );
        for (image, words) in [
            (testbed::etcd_image(&new), &*holds),
            (BUSYBOX.into(), "etcd on its PATH"),
        ] {
            stops_at_one(t, json!({"image": image}), words, json!({"image": null})).await?;
        }
        all_run(t, &old.version).await?;

        let own = testbed::Image::default().program(old.bin.join("etcd"), "/bin/etcd");
        let image = format!("testbed.invalid/vendor-etcd:{}-r1", old.version);
        own.load(&image)?;
        let template = json!({"spec": {"containers": [sidecar(IDLE)]}});
        let shaped = json!({"version": old.version, "image": image, "podTemplate": template});
        change(t, shaped.clone()).await?;
        let images = of_pods(t, "/spec/containers/0/image").await?;
        ensure!(images.values().all(|it| *it == image), "{images:?}");
        let writes = writer.finish().await?;
        let mut restored = snapshot(t).await?;
        harness::merge(&mut restored, shaped);
        restores(t, "copy", restored, &writes).await?;

        // The administrator takes the right back. No member restarts, and a new Pod lacks both.
        let before = pod_uids(t).await?;
        t.install_manager(json!({})).await?;
        not_ready(t, REFUSED, &["spec.image"]).await?;
        ensure!(pod_uids(t).await? == before);
        t.delete("Pod", "c-1").await?;
        let is_back = |pod: &Value| {
            pod["metadata"]["uid"] != before["c-1"]
                && harness::condition(pod, "Ready")["status"] == "True"
        };
        let containers = t.wait("Pod", "c-1", is_back).await?["spec"]["containers"].take();
        ensure!(containers[0]["image"] == testbed::etcd_image(&old) && containers[1].is_null());
        Ok(())
    });
}
