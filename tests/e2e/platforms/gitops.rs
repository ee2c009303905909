//! What Helm, Flux and Argo CD make of our objects. Helm 4 and Flux judge them with one library.

use super::*;
use std::{collections::BTreeMap, fs, process::Command};
use testkit::process::{output, output_async};
use testkit::testbed::Access;

/// Installs these objects as a release, with `--wait`.
async fn helm_wait(t: &Harness, release: &str, objects: &[Value], timeout: &str) -> Result<()> {
    let chart = tempfile::tempdir()?;
    fs::write(
        chart.path().join("Chart.yaml"),
        "{apiVersion: v2, name: c, version: 1.0.0}",
    )?;
    fs::create_dir(chart.path().join("templates"))?;
    for (n, object) in objects.iter().enumerate() {
        fs::write(
            chart.path().join(format!("templates/{n}.yaml")),
            serde_yaml::to_string(object)?,
        )?;
    }
    let mut helm = deploy::helm(t)?;
    helm.args([
        "upgrade",
        "--install",
        "--wait",
        "--timeout",
        timeout,
        release,
    ]);
    helm.arg(chart.path());
    output_async(helm).await.map(drop)
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("([====[{text}]====])"),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(k, v)| format!("[{k:?}]={}", lua(v)))
                .collect(),
        ),
        other => other.to_string(),
    }
}

/// Runs the shipped check, with no library, as Argo CD does by default.
async fn argo_health(t: &Harness, kind: &str, name: &str) -> Result<String> {
    let patch = fs::read_to_string(deploy::path("argocd/health.yaml"))?;
    let patch: BTreeMap<String, BTreeMap<String, String>> = serde_yaml::from_str(&patch)?;
    let check = &patch["data"]
        [&format!("resource.customizations.health.etcd-operator.cozystack.io_{kind}")];
    let object = t.get(kind, name).await?;
    let seen = json!({"metadata": {"generation": object["metadata"]["generation"]}, "status": object["status"]});
    let script = format!(
        "io.write(load([====[{check}]====], 'health', 't', {{ipairs = ipairs, obj = {}}})().status)",
        lua(&seen)
    );
    output(Command::new(tools::lua()?).args(["-e", &script]))
}

async fn all_are(t: &Harness, objects: &[Value], health: &str) -> Result<()> {
    for object in objects {
        let kind = object["kind"].as_str().context("no kind")?;
        let found = argo_health(t, kind, name_of(object)).await?;
        ensure!(found == health, "{kind} is {found}, not {health}");
    }
    Ok(())
}

async fn stays_in_progress(t: &Harness, objects: &[Value]) -> Result<()> {
    let waited = helm_wait(t, "all", objects, "10s").await;
    let said = format!("{:#}", waited.err().context("Helm took them for ready")?);
    for kind in objects.iter().filter_map(|it| it["kind"].as_str()) {
        ensure!(
            said.contains(kind),
            "Helm did not wait for the {kind}: {said}"
        );
    }
    all_are(t, objects, "Progressing").await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn helm_and_argo_cd_wait_for_every_kind_and_stop_at_a_failure() {
    harness::test_without_manager(Access::Shared, async |t| {
        let mut spec = t.secure_spec().await?;
        spec["replicas"] = 1.into();
        spec["version"] = tools::etcd(tools::Release::Newest)?.version.into();
        let permissions = json!([{"prefix": "/a/", "access": "Read"}]);
        let mut objects = vec![
            object(CLUSTER, "c", spec),
            object(
                "EtcdUser",
                "u",
                json!({"clusterRef": {"name": "c"}, "permissions": permissions}),
            ),
            object(
                SNAPSHOT,
                "s",
                json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("a")}),
            ),
            object("EtcdDefrag", "d", of_c()),
        ];
        stays_in_progress(t, &objects).await?;
        t.install_manager(json!({})).await?;
        helm_wait(t, "all", &objects, "4m").await?;
        all_are(t, &objects, "Healthy").await?;
        ensure!(argo_health(t, "EtcdMember", "c-0").await? == "Healthy");

        let absent = json!({"clusterRef": {"name": "absent"}});
        let folder = t.s3_location("a");
        for failing in [
            object(SNAPSHOT, "f", absent.clone()),
            object("EtcdDefrag", "f", absent.clone()),
            object(RESTORE, "f", absent),
            object(
                "EtcdBackupCopy",
                "f",
                json!({"source": folder, "target": folder}),
            ),
            object(
                "EtcdUser",
                "f",
                json!({"clusterRef": {"name": "c"}, "secretName": "c-ca", "permissions": permissions}),
            ),
            object(CLUSTER, "f", json!({"version": "3.5.0"})),
        ] {
            let release = failing["kind"].as_str().context("no kind")?.to_lowercase();
            let failing = [failing];
            let waited = helm_wait(t, &release, &failing, "2m").await;
            let said = format!(
                "{:#}",
                waited.err().context("Helm took a failure for ready")?
            );
            ensure!(
                said.contains("Failed") && !said.contains("deadline exceeded"),
                "{said}"
            );
            all_are(t, &failing, "Degraded").await?;
        }

        t.stop_manager().await?;
        objects.truncate(2);
        objects[0]["spec"]["replicas"] = 0.into();
        objects[1]["spec"]["permissions"][0]["access"] = "ReadWrite".into();
        stays_in_progress(t, &objects).await?;
        t.start_manager().await?;
        t.wait_condition(CLUSTER, "c", ("Ready", "Paused")).await?;
        all_are(t, &objects[..1], "Suspended").await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_every_example_keeps_its_spec_under_both_ways_of_applying() {
    harness::test_without_manager(Access::Shared, async |t| {
        let folder = tempfile::tempdir()?;
        let mut examples = deploy::manifests("examples")?;
        let backup = json!({"destination": t.s3_location("a"), "continuous": {}});
        let empty = json!({"version": "3.6.6", "backup": backup, "healing": {}, "storage": {}, "maintenance": {"defrag": {}}});
        examples.insert("empty".into(), object(CLUSTER, "empty", empty).to_string());
        for (name, text) in examples {
            let mut objects = deploy::parse(&text)?;
            objects.retain(|it| it["apiVersion"] == API_VERSION);
            for mut object in objects {
                object["metadata"]["namespace"] = t.name.clone().into();
                let path = folder.path().join("example.json");
                fs::write(&path, object.to_string())?;
                let file = format!("--filename={}", path.display());
                for order in [["false", "true"], ["true", "false"]] {
                    let mut specs = Vec::new();
                    for server_side in order {
                        let way = format!("--server-side={server_side}");
                        let applied = t.kubectl(&["apply", &way, &file]).await;
                        applied.with_context(|| format!("{name:?} in the order {order:?}"))?;
                        specs.push(
                            t.kubectl(&["get", &file, "--output=jsonpath={.spec}"])
                                .await?,
                        );
                    }
                    ensure!(specs[0] == specs[1], "{name:?} changed: {specs:?}");
                    t.kubectl(&["delete", &file]).await?;
                }
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_no_prune_takes_a_volume_and_no_lost_secret_shuts_a_client_out() {
    harness::test(async |t| {
        let writer = running(t, json!({"storage": {"whenDeleted": "Retain"}})).await?;
        let ours = "app.kubernetes.io/instance=c";
        let mut unowned = 0;
        for kind in [
            "PersistentVolumeClaim",
            "Secret",
            "ConfigMap",
            "Pod",
            "Service",
        ] {
            for object in t.list(kind, ours).await? {
                let metadata = &object["metadata"];
                let options =
                    metadata["annotations"]["argocd.argoproj.io/sync-options"].to_string();
                unowned += usize::from(metadata["ownerReferences"].is_null());
                ensure!(
                    metadata["ownerReferences"].is_array() || options.contains("Prune=false"),
                    "{metadata}"
                );
            }
        }
        ensure!(
            unowned == 4,
            "three claims and the CA have no owner, not {unowned}"
        );

        let pods = pod_uids(t).await?;
        let ca = t.get("Secret", "c-ca").await?["data"].take();
        let client = serde_json::from_value(t.get("Secret", "c-operator-client-tls").await?)?;
        let old_client = t.etcd("c").with_tls(harness::client_tls(&client)?);
        for kind in ["Secret", "ConfigMap"] {
            for object in t.list(kind, ours).await? {
                t.delete(kind, name_of(&object)).await?;
                let is_new = |it: &Value| it["metadata"]["uid"] != object["metadata"]["uid"];
                t.wait(kind, name_of(&object), is_new).await?;
                t.wait_ready(CLUSTER, "c").await?;
                old_client
                    .client()
                    .await?
                    .put("after", name_of(&object), None)
                    .await?;
            }
        }
        ensure!(t.get("Secret", "c-ca").await?["data"] == ca && pod_uids(t).await? == pods);
        writer.finish().await.map(drop)
    });
}
