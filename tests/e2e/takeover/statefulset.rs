//! StatefulSets that no operator controls.

use super::*;
use crate::support::{change, ids, of_pods, replaced};
use testkit::{harness, tools::EtcdBuild};

pub fn stateful_set(service: &str, labels: &Value, pod: Value, claims: &str) -> Value {
    json!({
        "replicas": 3,
        "serviceName": service,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": claims}, "spec": claim_spec()}],
    })
}

/// One that is written by hand, with flags. It waits for the ConfigMap `go`.
async fn create_plain(t: &Harness, etcd: &EtcdBuild) -> Result<()> {
    let (labels, domain) = (json!({"app": "c"}), format!("c.{}.svc", t.name));
    let etcd = json!({
        "name": "etcd",
        "image": testbed::etcd_image(etcd),
        "command": [
            "etcd",
            "--name=$(POD)",
            "--data-dir=/var/lib/etcd/default.etcd",
            "--listen-client-urls=http://0.0.0.0:2379",
            "--listen-peer-urls=http://0.0.0.0:2380",
            "--listen-metrics-urls=http://0.0.0.0:2381",
            format!("--advertise-client-urls=http://$(POD).{domain}:2379"),
            format!("--initial-advertise-peer-urls=http://$(POD).{domain}:2380"),
            format!("--initial-cluster={}", peers("http", &PODS, &domain)),
        ],
        "env": [from_field("POD", "metadata.name")],
        "envFrom": [{"configMapRef": {"name": "go"}}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 2381}, "periodSeconds": 1, "timeoutSeconds": 10},
        "securityContext": container_security(),
        "volumeMounts": [{"name": "data", "mountPath": "/var/lib/etcd"}],
    });
    let apart =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}});
    let pod = json!({
        "securityContext": pod_security(65532),
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [etcd],
    });
    t.apply_spec("Service", "c", headless_spec(&labels)).await?;
    t.apply_spec("Service", "c-client", client_spec(&labels))
        .await?;
    t.apply_spec(SET, "c", stateful_set("c", &labels, pod, "data"))
        .await
}

/// A healthy etcd `odd` whose log is in a folder that the operator would not find.
async fn create_odd(t: &Harness) -> Result<()> {
    let etcd = json!({
        "name": "etcd",
        "image": image(Release::Middle)?,
        "command": [
            "etcd",
            "--data-dir=/data/etcd",
            "--wal-dir=/data/log",
            "--listen-client-urls=http://0.0.0.0:2379",
            "--advertise-client-urls=http://127.0.0.1:2379",
        ],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 2379}, "periodSeconds": 1, "timeoutSeconds": 10},
        "securityContext": container_security(),
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let pod = json!({"securityContext": pod_security(65532), "containers": [etcd]});
    let mut set = stateful_set("odd", &json!({"app": "odd"}), pod, "data");
    set["replicas"] = 1.into();
    t.apply_spec(SET, "odd", set).await
}

/// One in the manner of Bitnami's chart: settings in variables, user 1001, no metrics port, and
/// labels that the operator needs for itself. Its claims are not named as the operator's are.
async fn form_charted(t: &Harness) -> Result<BTreeMap<String, String>> {
    let labels = json!({
        "app.kubernetes.io/name": "etcd",
        "app.kubernetes.io/instance": "c",
        "app.kubernetes.io/component": "etcd",
    });
    let domain = format!("c-headless.{}.svc.cluster.local", t.name);
    let url = |port: u16| format!("http://$(MY_POD_NAME).{domain}:{port}");
    let etcd = json!({
        "name": "etcd",
        "image": image(Release::Newest)?,
        "command": ["etcd"],
        "env": [
            from_field("MY_POD_NAME", "metadata.name"),
            {"name": "ALLOW_NONE_AUTHENTICATION", "value": "yes"},
            {"name": "ETCD_NAME", "value": "$(MY_POD_NAME)"},
            {"name": "ETCD_ADVERTISE_CLIENT_URLS", "value": url(2379)},
            {"name": "ETCD_INITIAL_ADVERTISE_PEER_URLS", "value": url(2380)},
        ],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "ports": [{"name": "api", "containerPort": 2379}, {"name": "peer", "containerPort": 2380}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 2379}, "periodSeconds": 1, "timeoutSeconds": 10},
        "securityContext": container_security(),
        "volumeMounts": [{"name": "store", "mountPath": "/bitnami/etcd"}],
    });
    let pod = json!({"securityContext": pod_security(1001), "containers": [etcd]});
    let mut client = client_spec(&labels);
    client["ports"][0]["targetPort"] = "api".into();
    t.apply_spec("Service", "c-headless", headless_spec(&labels))
        .await?;
    // The harness dials `NAME-client`, so the writer gets a Service of the user's own.
    for name in ["c", "app-client"] {
        t.apply_spec("Service", name, client.clone()).await?;
    }
    t.apply_spec(SET, "c", stateful_set("c-headless", &labels, pod, "store"))
        .await?;
    listed(t, "c-headless", &PODS).await?;
    let settings = json!({
        "ETCD_DATA_DIR": "/bitnami/etcd/data",
        "ETCD_LISTEN_CLIENT_URLS": "http://0.0.0.0:2379",
        "ETCD_LISTEN_PEER_URLS": "http://0.0.0.0:2380",
        "ETCD_INITIAL_CLUSTER": peers("http", &PODS, &domain),
        "ETCD_INITIAL_CLUSTER_STATE": "new",
        "ETCD_INITIAL_CLUSTER_TOKEN": "etcd-cluster-k8s",
        "ETCD_LOG_LEVEL": "info",
    });
    start(t, json!({"name": "settings"}), settings, &PODS).await?;
    ready(t, &PODS).await
}

/// Runs the commands under "Back to a StatefulSet" in the manual.
async fn go_back(t: &Harness, adopt: &Adopt<'_>) -> Result<()> {
    let page = include_str!("../../../docs/migration.md");
    let section = page.split("### Back to a StatefulSet").nth(1);
    let block = section.and_then(|text| text.split("```").nth(1));
    let commands = block.context("the page has no way back")?.lines();
    let folder = adopt.saved("").display().to_string();
    for command in commands.filter_map(|line| line.strip_prefix("kubectl ")) {
        let command = command
            .replace("example", "c")
            .replace("c-before-adoption/", &folder);
        t.kubectl(&Vec::from_iter(command.split_whitespace()))
            .await?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_adopted_cluster_heals_upgrades_and_backs_up() {
    harness::test(async |t| {
        let adopt = Adopt::new(t)?;
        let Some([old, new]) = tools::upgrade()? else {
            eprintln!("skipped: an upgrade needs two etcd versions");
            return Ok(());
        };
        create_plain(t, &old).await?;
        create_odd(t).await?;
        listed(t, "c", &PODS).await?;
        adopt.refuses("c --apply", "c-0 is not ready").await?;
        start(t, json!({"name": "go"}), json!({}), &PODS).await?;
        ready(t, &["odd-0"]).await?;
        let remedy = "take a snapshot and restore it";
        adopt.refuses("odd --apply", remedy).await?;
        t.delete(SET, "odd").await?;

        let pods = ready(t, &PODS).await?;
        let (writer, members) = (t.etcd("c").writer().await?, ids(t).await?);
        let manifest = adopt.preview(&["readinessProbe"]).await?;
        ensure!(manifest["spec"]["version"] == old.version);
        let printed: Value = serde_yaml::from_str(&adopt.succeeds("c").await?)?;
        ensure!(printed == manifest, "{printed}");

        ensure!(adopt.succeeds("c --apply").await?.contains("is adopted"));
        ensure!(std::fs::metadata(adopt.saved("snapshot.db"))?.len() > 0);
        ensure!(t.find(SET, "c").await?.is_none());
        rolled_once(t, &pods, "data").await?;
        ensure!(ids(t).await? == members);
        resolve(t, &["c", "c-client", "c-0.c"]).await?;

        change(t, json!({"version": new.version})).await?;
        let (newest, images) = (
            testbed::etcd_image(&new),
            of_pods(t, "/spec/containers/0/image").await?,
        );
        ensure!(images.values().all(|image| *image == newest), "{images:?}");
        t.wipe_member("c-1").await?;
        replaced(t, &["c-1"]).await?;
        let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("backups")});
        t.apply_spec(SNAPSHOT, "now", spec).await?;
        t.wait_ready(SNAPSHOT, "now").await?;
        t.etcd("c").verify(&never_stalled(writer).await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_charts_cluster_is_adopted_given_back_and_adopted_again() {
    harness::test(async |t| {
        let pods = form_charted(t).await?;
        let mut writer = t.etcd("app").writer().await?;
        let adopt = Adopt::new(t)?;
        let spec = adopt.preview(&["ALLOW_NONE_AUTHENTICATION"]).await?["spec"].take();
        ensure!(
            spec["headlessServiceName"] == "c-headless"
                && spec["options"] == json!({"extraArgs": {"log-level": "info"}}),
            "{spec}"
        );
        adopt.succeeds("c --apply --suspend").await?;
        t.wait_condition(CLUSTER, "c", ("Ready", "Suspended"))
            .await?;
        let members = ids(t).await?;
        undisturbed(t, &pods).await?;

        go_back(t, &adopt).await?;
        t.wait(SET, "c", |set| set["status"]["readyReplicas"] == 3)
            .await?;
        for pod in PODS {
            t.wait("Pod", pod, |pod| owner_kinds(pod) == [SET]).await?;
        }
        writer.wait_for_writes(5).await?;
        ready(t, &PODS).await?;
        undisturbed(t, &pods).await?;

        adopt.succeeds("c --apply --wait=false").await?;
        rolled_once(t, &pods, "store").await?;
        ensure!(ids(t).await? == members);
        for pod in t.member_pods("c").await? {
            let etcd = &pod["spec"]["containers"][0];
            ensure!(etcd["securityContext"]["runAsUser"] == 1001, "{etcd}");
        }
        t.delete("EtcdMember", "c-2").await?;
        t.wait_gone(CLAIM, "store-c-2").await?;
        replaced(t, &["c-2"]).await?;
        listed(t, "c", &["c-0", "c-1", "c-3"]).await?;
        resolve(t, &["c", "c-0.c-headless", "c-3.c-headless"]).await?;
        t.etcd("c").verify(&never_stalled(writer).await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_charts_cluster_keeps_its_password_without_tls_if_that_is_allowed() {
    harness::test(async |t| {
        let pods = form_charted(t).await?;
        let mut client = t.etcd("app").client().await?;
        client.user_add("root", "chart", None).await?;
        client.user_grant_role("root", "root").await?;
        client.auth_enable().await?;
        t.create_secret("root", &[("password", "chart")]).await?;
        let writer = t.etcd("app").with_login("root", "chart").writer().await?;

        let (adopt, apply) = (Adopt::new(t)?, "c --apply --wait=false -s root");
        let flags = ["--allow-plaintext-password", "--peer-tls=plaintext"];
        adopt.refuses("c --apply", "with -s").await?;
        for (given, missing) in [(flags[0], flags[1]), (flags[1], flags[0])] {
            adopt.refuses(&format!("{apply} {given}"), missing).await?;
        }
        adopt
            .succeeds(&format!("{apply} {}", flags.join(" ")))
            .await?;
        rolled_once(t, &pods, "store").await?;
        t.delete("EtcdMember", "c-2").await?;
        t.wait_gone(CLAIM, "store-c-2").await?;
        ready(t, &["c-3"]).await?;
        ensure!(t.wait_ready(CLUSTER, "c").await?["status"]["authEnabled"] == true);

        let root = t.etcd("c").with_login("root", "chart");
        root.verify(&never_stalled(writer).await?).await?;
        let refusal = format!(
            "{:?}",
            t.etcd("c").dial_service().await?.get("key", None).await
        );
        ensure!(refusal.contains("user name is empty"), "{refusal}");
        Ok(())
    });
}
