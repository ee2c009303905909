//! What the aenix operator leaves when it is stopped, as of its release 0.4.5.

use super::*;
use crate::support::{change, ids};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use testkit::harness;
use testkit::local::{Issued, Order, Signer};
use testkit::wait_until;

pub const STILL_RUNNING: &str = "the aenix operator is still running";
const GROUP: &str = "etcd.aenix.io";
const VERSION: &str = "etcd.aenix.io/v1alpha1";
const SCHEDULE: &str = "EtcdBackupSchedule";

/// One of its objects. The harness takes every `Etcd*` kind for ours.
async fn find(t: &Harness, kind: &str, name: &str) -> Result<Option<Value>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1alpha1", kind));
    let api = Api::<DynamicObject>::namespaced_with(t.client.clone(), &t.name, &resource);
    let found = api.get_opt(name).await?;
    Ok(found.map(serde_json::to_value).transpose()?)
}

/// Creates one, and a CRD that stays, since other tests may be using it.
async fn create(t: &Harness, kind: &str, name: &str, spec: Value) -> Result<Value> {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{
            "name": "v1alpha1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": schema},
        }],
    });
    let crd = format!("{plural}.{GROUP}");
    t.apply_spec("CustomResourceDefinition", &crd, definition)
        .await?;
    let wanted = object(VERSION, kind, json!({"name": name}), spec);
    wait_for(&crd, TIMEOUT, || t.apply_json(wanted.clone())).await?;
    find(t, kind, name).await?.context("it has gone")
}

fn labels() -> Value {
    json!({
        "app.kubernetes.io/name": "etcd",
        "app.kubernetes.io/instance": "c",
        "app.kubernetes.io/managed-by": "etcd-operator",
    })
}

/// A cluster `c` with these two Services. Returns the UIDs of its Pods, which are ready.
async fn form(
    t: &Harness,
    (headless, client): (&str, &str),
    secure: bool,
) -> Result<BTreeMap<String, String>> {
    let mut spec = json!({
        "replicas": 3,
        "options": {"max-txn-ops": "256"},
        "storage": {"volumeClaimTemplate": {"spec": claim_spec()}},
        "podTemplate": {"metadata": {"labels": {"team": "storage"}}},
    });
    let (scheme, domain) = (
        if secure { "https" } else { "http" },
        format!("{headless}.$(POD_NAMESPACE).svc"),
    );
    let mut args = vec![
        "--name=$(POD_NAME)".to_owned(),
        "--listen-metrics-urls=http://0.0.0.0:2381".into(),
        "--listen-peer-urls=https://0.0.0.0:2380".into(),
        format!("--listen-client-urls={scheme}://0.0.0.0:2379"),
        format!("--initial-advertise-peer-urls=https://$(POD_NAME).{domain}:2380"),
        "--data-dir=/var/run/etcd/default.etcd".into(),
        format!("--advertise-client-urls={scheme}://$(POD_NAME).{domain}:2379"),
        "--auto-compaction-retention=5m".into(),
        "--snapshot-count=10000".into(),
        "--max-txn-ops=256".into(),
    ];
    let mut mounts = vec![json!({"name": "data", "mountPath": "/var/run/etcd"})];
    let mut volumes = Vec::new();
    if secure {
        spec["security"] = json!({"tls": {
            "peerSecret": "peer", "peerTrustedCASecret": "peer-ca",
            "serverSecret": "server", "serverTrustedCASecret": "server-ca",
            "clientSecret": "client", "clientTrustedCASecret": "client-ca",
        }});
        for (name, secret, folder) in [
            ("peer-trusted-ca-certificate", "peer-ca", "peer/ca"),
            ("peer-certificate", "peer", "peer/cert"),
            ("server-certificate", "server", "server/cert"),
            ("client-trusted-ca-certificate", "client-ca", "client/ca"),
        ] {
            let path = format!("/etc/etcd/pki/{folder}");
            mounts.push(json!({"name": name, "mountPath": path, "readOnly": true}));
            volumes.push(json!({"name": name, "secret": {"secretName": secret}}));
        }
        let flags = [
            "--peer-trusted-ca-file=/etc/etcd/pki/peer/ca/ca.crt",
            "--peer-cert-file=/etc/etcd/pki/peer/cert/tls.crt",
            "--peer-key-file=/etc/etcd/pki/peer/cert/tls.key",
            "--peer-client-cert-auth",
            "--cert-file=/etc/etcd/pki/server/cert/tls.crt",
            "--key-file=/etc/etcd/pki/server/cert/tls.key",
            "--trusted-ca-file=/etc/etcd/pki/client/ca/ca.crt",
            "--client-cert-auth",
        ];
        args.extend(flags.map(String::from));
    } else {
        args.push("--peer-auto-tls".into());
    }
    let owners = controlled_by(&create(t, CLUSTER, "c", spec).await?);
    let metadata =
        |name: &str| json!({"name": name, "labels": labels(), "ownerReferences": owners});

    let etcd = json!({
        "name": "etcd",
        "image": image(Release::Newest)?,
        "command": ["etcd"],
        "args": args,
        "env": [
            from_field("POD_NAME", "metadata.name"),
            from_field("POD_NAMESPACE", "metadata.namespace"),
        ],
        "envFrom": [{"configMapRef": {"name": "c-cluster-state"}}],
        "ports": [{"name": "peer", "containerPort": 2380}, {"name": "client", "containerPort": 2379}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 2381}, "periodSeconds": 5},
        "securityContext": container_security(),
        "volumeMounts": mounts,
    });
    let mut of_pods = labels();
    of_pods["team"] = "storage".into();
    let pod =
        json!({"securityContext": pod_security(65532), "containers": [etcd], "volumes": volumes});
    let set = json!({
        "replicas": 3,
        "serviceName": headless,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels()},
        "template": {"metadata": {"labels": of_pods}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}],
    });
    let budget = json!({"minAvailable": 2, "selector": {"matchLabels": labels()}});
    for (version, kind, name, spec) in [
        ("v1", "Service", headless, headless_spec(&labels())),
        ("v1", "Service", client, client_spec(&labels())),
        ("policy/v1", BUDGET, "c", budget),
        ("apps/v1", SET, "c", set),
    ] {
        t.apply_json(object(version, kind, metadata(name), spec))
            .await?;
    }
    listed(t, headless, &PODS).await?;
    let state = json!({
        "ETCD_INITIAL_CLUSTER_STATE": "new",
        "ETCD_INITIAL_CLUSTER": peers("https", &PODS, &format!("{headless}.{}.svc", t.name)),
        "ETCD_INITIAL_CLUSTER_TOKEN": format!("c-{}", t.name),
    });
    start(t, metadata("c-cluster-state"), state, &PODS).await?;
    let pods = ready(t, &PODS).await?;
    let formed = json!({"data": {"ETCD_INITIAL_CLUSTER_STATE": "existing"}});
    t.patch("ConfigMap", "c-cluster-state", formed).await?;
    Ok(pods)
}

/// Three CAs, each in a Secret apart from what it has signed. The Secret `app` is for the test.
async fn issue_certificates(t: &Harness) -> Result<()> {
    let mut names = vec!["localhost".to_owned()];
    for stem in [
        "c",
        "*.c",
        "c-headless",
        "*.c-headless",
        "c-client",
        "app-client",
    ] {
        names.push(format!("{stem}.{}.svc", t.name));
        names.push(format!("{stem}.{}.svc.cluster.local", t.name));
    }
    let peer = Signer::new()?.issue(&Order::new("peer", &names))?;
    let server = Signer::new()?.issue(&Order::new("server", &names))?;
    let client = Signer::new()?.issue(&Order::client("root"))?;
    for (name, issued) in [("peer", &peer), ("server", &server), ("client", &client)] {
        let values = issued.values();
        t.create_secret(name, &values[..2]).await?;
        t.create_secret(&format!("{name}-ca"), &values[2..]).await?;
    }
    let app = Issued {
        ca: server.ca,
        ..client
    };
    t.create_secret("app", &app.values()).await
}

async fn forgotten(t: &Harness, kind: &str, name: &str) -> Result<()> {
    let gone = || async { Ok(find(t, kind, name).await?.is_none()) };
    wait_until(&format!("aenix's {kind} to go"), TIMEOUT, gone).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_an_adoption_may_stop_after_every_step() {
    harness::test(async |t| {
        let pods = form(t, ("c", "c-client"), false).await?;
        let (mut writer, members) = (t.etcd("c").writer().await?, ids(t).await?);
        let adopt = Adopt::new(t)?;
        let spec = adopt.preview(&["PodDisruptionBudget c"]).await?["spec"].take();
        let options = json!({
            "autoCompactionRetention": "5m",
            "snapshotCount": 10000,
            "extraArgs": {"max-txn-ops": "256"},
        });
        ensure!(
            spec["replicas"] == 3
                && spec["options"] == options
                && spec["storage"]["size"] == "1Gi"
                && spec["additionalMetadata"]["labels"] == json!({"team": "storage"}),
            "{spec}"
        );

        let (step, mut stops) = ("c --apply --max-steps=1 --wait=false", 0);
        while adopt.succeeds(step).await?.contains("Stopped before") {
            stops += 1;
            ensure!(stops < 30, "the steps do not end");
            ensure!(std::fs::metadata(adopt.saved("snapshot.db"))?.len() > 0);
            undisturbed(t, &pods).await?;
            let has_set = t.find(SET, "c").await?.is_some();
            for kind in ["Pod", CLAIM] {
                let found = t.list(kind, "app.kubernetes.io/instance=c").await?;
                ensure!(found.len() == 3, "{} of kind {kind}", found.len());
                for object in &found {
                    let owners = owner_kinds(object);
                    ensure!(
                        object["metadata"]["deletionTimestamp"].is_null()
                            && (owners.is_empty() || (has_set && owners == [SET])),
                        "{object}"
                    );
                }
            }
            writer.wait_for_writes(1).await?;
        }
        ensure!(stops > 10, "it stopped only {stops} times");
        rolled_once(t, &pods, "data").await?;
        ensure!(ids(t).await? == members);
        forgotten(t, CLUSTER, "c").await?;
        ensure!(adopt.succeeds("c --apply").await?.contains("is adopted"));

        change(t, json!({"replicas": 4})).await?;
        ensure!(ids(t).await?.contains_key("c-3"));
        resolve(t, &["c", "c-client", "c-0.c", "c-3.c"]).await?;
        t.etcd("c").verify(&never_stalled(writer).await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_certificates_services_and_the_schedule_carry_over() {
    harness::test(async |t| {
        issue_certificates(t).await?;
        let pods = form(t, ("c-headless", "c"), true).await?;
        let schedule = json!({
            "clusterRef": {"name": "c"},
            "schedule": "0 3 1 7 *",
            "destination": t.s3_location("old"),
        });
        create(t, SCHEDULE, "yearly", schedule).await?;
        // The harness dials `NAME-client`, so the writer gets a Service of the user's own.
        t.apply_spec("Service", "app-client", client_spec(&labels()))
            .await?;
        let writer = t.etcd("app").with_tls_secret("app").writer().await?;
        let address = t.get("Service", "c").await?["spec"]["clusterIP"].take();

        // Paused, so that it makes no Pod.
        let old = json!({"app": "aenix"});
        let manager = json!({
            "name": "manager",
            "image": "localhost/aenix-io/etcd-operator:v0.4.1",
            "imagePullPolicy": "Never",
        });
        let operator = json!({
            "replicas": 1,
            "paused": true,
            "selector": {"matchLabels": old},
            "template": {"metadata": {"labels": old}, "spec": {"containers": [manager]}},
        });
        t.apply_spec("Deployment", "aenix", operator).await?;
        let adopt = Adopt::new(t)?;
        let refused = adopt.refuses("c --apply", STILL_RUNNING).await;
        t.patch("Deployment", "aenix", json!({"spec": {"replicas": 0}}))
            .await?;
        refused?;

        let spec = adopt.preview(&["the separate CAs"]).await?["spec"].take();
        let (tls, backup) = (&spec["tls"], &spec["backup"]);
        ensure!(
            spec["headlessServiceName"] == "c-headless"
                && tls["client"]["serverSecretRef"]["name"] == "server"
                && tls["client"]["operatorClientSecretRef"]["name"] == "client"
                && tls["peer"]["secretRef"]["name"] == "peer"
                && backup["schedule"] == "0 3 1 7 *"
                && backup["destination"] == t.s3_location("old/c"),
            "{spec}"
        );
        adopt
            .succeeds("c --apply --wait=false --allow-merging-cas")
            .await?;
        ensure!(adopt.saved("aenix.yaml").exists());
        rolled_once(t, &pods, "data").await?;
        forgotten(t, SCHEDULE, "yearly").await?;

        t.apply_spec(SNAPSHOT, "now", json!({"clusterRef": {"name": "c"}}))
            .await?;
        t.wait_ready(SNAPSHOT, "now").await?;
        t.delete("EtcdMember", "c-0").await?;
        t.wait_gone(CLAIM, "data-c-0").await?;
        ready(t, &["c-3"]).await?;
        t.wait_ready(CLUSTER, "c").await?;

        ensure!(t.get("Service", "c").await?["spec"]["clusterIP"] == address);
        listed(t, "c", &["c-1", "c-2", "c-3"]).await?;
        resolve(t, &["c", "c-client", "c-1.c-headless", "c-3.c-headless"]).await?;
        let access = t.etcd("c").with_tls_secret("app");
        access.verify(&never_stalled(writer).await?).await
    });
}
