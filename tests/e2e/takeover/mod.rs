//! Clusters that another operator or a StatefulSet has formed.

mod aenix;
mod original;
mod reference;
mod statefulset;
mod weakening;

use crate::support::{CLUSTER, events, returned};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::PathBuf, process::Stdio, time::Duration};
use testkit::harness::{Harness, Writer, Writes, condition, name_of};
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, testbed, wait_for};

const CLAIM: &str = "PersistentVolumeClaim";
const BUDGET: &str = "PodDisruptionBudget";
const SNAPSHOT: &str = "EtcdSnapshot";
const SET: &str = "StatefulSet";
/// The Pods of a StatefulSet `c`.
const PODS: [&str; 3] = ["c-0", "c-1", "c-2"];
/// Room for an election on a loaded machine, but not for a member to return through cluster DNS.
const LONGEST_GAP: Duration = Duration::from_secs(20);

fn object(api_version: &str, kind: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// The owner references of what this object controls.
fn controlled_by(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name_of(owner),
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    }])
}

fn owner_kinds(object: &Value) -> Vec<&str> {
    let owners = object["metadata"]["ownerReferences"].as_array();
    let kinds = owners.into_iter().flatten().map(|o| o["kind"].as_str());
    kinds.flatten().collect()
}

fn image(release: Release) -> Result<String> {
    Ok(testbed::etcd_image(&tools::etcd(release)?))
}

fn pod_security(user: i64) -> Value {
    json!({
        "runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "fsGroup": user,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

fn container_security() -> Value {
    json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}})
}

fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

fn headless_spec(selector: &Value) -> Value {
    json!({
        "clusterIP": "None",
        "publishNotReadyAddresses": true,
        "selector": selector,
        "ports": [{"name": "client", "port": 2379}, {"name": "peer", "port": 2380}],
    })
}

fn client_spec(selector: &Value) -> Value {
    json!({"selector": selector, "ports": [{"name": "client", "port": 2379}]})
}

fn from_field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// etcd's `--initial-cluster`. `domain` is what follows each name in its URL.
fn peers(scheme: &str, members: &[&str], domain: &str) -> String {
    let entry = |name: &&str| format!("{name}={scheme}://{name}.{domain}:2380");
    Vec::from_iter(members.iter().map(entry)).join(",")
}

/// Waits until a Service lists these Pods, which is when cluster DNS knows their names.
async fn listed(t: &Harness, service: &str, pods: &[&str]) -> Result<()> {
    let selector = format!("kubernetes.io/service-name={service}");
    wait_for(&format!("{service} to list {pods:?}"), TIMEOUT, || async {
        let slices = t.list("EndpointSlice", &selector).await?;
        let endpoints = slices.iter().filter_map(|s| s["endpoints"].as_array());
        let found = Vec::from_iter(endpoints.flatten().map(|e| &e["targetRef"]["name"]));
        let all = (pods.iter()).all(|pod| found.iter().any(|name| name.as_str() == Some(*pod)));
        ensure!(all, "it lists {found:?}");
        Ok(())
    })
    .await
}

/// Creates the ConfigMap that these Pods wait for.
///
/// Every fixture waits like this until its names resolve, since DNS remembers a miss for 30 s.
async fn start(t: &Harness, metadata: Value, data: Value, pods: &[&str]) -> Result<()> {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    t.apply_json(map).await?;
    wait_for(&format!("{pods:?} to start"), TIMEOUT, || async {
        let mut waiting = Vec::new();
        for pod in pods {
            let status = t.get("Pod", pod).await?["status"].take();
            if !status["containerStatuses"][0]["state"]["running"].is_object() {
                // A change makes the kubelet look again.
                let second = jiff::Timestamp::now().as_second().to_string();
                let touch = json!({"metadata": {"annotations": {"testbed.invalid/touch": second}}});
                t.patch("Pod", pod, touch).await?;
                waiting.push(status["containerStatuses"].clone());
            }
        }
        ensure!(waiting.is_empty(), "{}", json!(waiting));
        Ok(())
    })
    .await
}

/// Waits until these Pods are ready, and gives their UIDs.
async fn ready(t: &Harness, pods: &[&str]) -> Result<BTreeMap<String, String>> {
    let mut uids = BTreeMap::new();
    for name in pods {
        let is_ready = |pod: &Value| condition(pod, "Ready")["status"] == "True";
        let pod = t.wait("Pod", name, is_ready).await?;
        let uid = pod["metadata"]["uid"].as_str().context("no UID")?;
        uids.insert(name.to_string(), uid.to_owned());
    }
    Ok(uids)
}

async fn undisturbed(t: &Harness, pods: &BTreeMap<String, String>) -> Result<()> {
    for (name, uid) in pods {
        let pod = t.get("Pod", name).await?;
        ensure!(
            pod["metadata"]["uid"] == *uid
                && pod["metadata"]["deletionTimestamp"].is_null()
                && pod["status"]["containerStatuses"][0]["restartCount"] == 0,
            "{name} was restarted"
        );
    }
    Ok(())
}

/// Waits until the Pods of `c` are the operator's, each after one restart and on its old claim.
async fn rolled_once(t: &Harness, old: &BTreeMap<String, String>, stem: &str) -> Result<()> {
    returned(t, old).await?;
    ensure!(t.members("c").await?.iter().eq(old.keys()));
    for pod in t.member_pods("c").await? {
        let claim = &pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"];
        ensure!(*claim == format!("{stem}-{}", name_of(&pod)), "{claim}");
        ensure!(owner_kinds(&pod) == [CLUSTER]);
    }
    let restarts = events(t, "Restarting").await?;
    ensure!(restarts.len() <= old.len(), "{restarts:?}");
    Ok(())
}

/// Each name, such as `c-0.c`, resolves in the namespace.
async fn resolve(t: &Harness, names: &[&str]) -> Result<()> {
    for name in names {
        let host = format!("{name}.{}.svc.cluster.local:2379", t.name);
        wait_for(&host, TIMEOUT, || async {
            let mut addresses = tokio::net::lookup_host(host.as_str()).await?;
            addresses.next().context("it has no address")
        })
        .await?;
    }
    Ok(())
}

/// Stops a writer that the cluster has never kept waiting for long.
async fn never_stalled(writer: Writer) -> Result<Writes> {
    let writes = writer.stop().await?;
    let gap = writes.longest_gap;
    ensure!(gap < LONGEST_GAP, "no write succeeded for {gap:?}");
    Ok(writes)
}

/// `kubectl etcd adopt`, in a folder of its own.
struct Adopt<'a> {
    t: &'a Harness,
    home: tempfile::TempDir,
}

impl<'a> Adopt<'a> {
    fn new(t: &'a Harness) -> Result<Self> {
        let home = tempfile::tempdir()?;
        Ok(Self { t, home })
    }

    /// Its exit status, stdout and stderr.
    async fn run(&self, line: &str) -> Result<(Option<i32>, String, String)> {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_etcd-operator"));
        command
            .args(["ctl", "-n", &self.t.name, "--request-timeout=30s", "adopt"])
            .args(line.split_whitespace())
            .env_clear()
            .env("KUBECONFIG", &self.t.kubeconfig)
            .env("HOME", self.home.path())
            .current_dir(&self.home)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = command.output().await?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8_lossy(&b).into_owned());
        println!("$ kubectl etcd adopt {line}\n{stderr}{stdout}");
        Ok((output.status.code(), stdout, stderr))
    }

    /// Its stdout. It waits for another test's aenix operator, which counts in every namespace.
    async fn succeeds(&self, line: &str) -> Result<String> {
        let (code, stdout, stderr) = wait_for(line, 2 * TIMEOUT, || async {
            let outcome = self.run(line).await?;
            ensure!(!outcome.2.contains(aenix::STILL_RUNNING), "{}", outcome.2);
            Ok(outcome)
        })
        .await?;
        ensure!(code == Some(0), "adopt {line}: {stderr}");
        Ok(stdout)
    }

    async fn refuses(&self, line: &str, words: &str) -> Result<()> {
        let (code, _, stderr) = self.run(line).await?;
        ensure!(
            code == Some(1) && stderr.contains(words),
            "wanted {words:?}: {stderr}"
        );
        self.changed_nothing().await
    }

    /// The dry run, which must list each of `losses`. Gives the manifest.
    async fn preview(&self, losses: &[&str]) -> Result<Value> {
        let mut preview: Value = serde_json::from_str(&self.succeeds("c -o json").await?)?;
        let lost = preview["notCarriedOver"].to_string();
        ensure!(losses.iter().all(|loss| lost.contains(loss)), "{lost}");
        let first = preview["steps"][0].to_string();
        ensure!(first.contains("Save a snapshot"), "{first}");
        self.changed_nothing().await?;
        Ok(preview["manifest"].take())
    }

    async fn changed_nothing(&self) -> Result<()> {
        ensure!(self.t.list(CLUSTER, "").await?.is_empty());
        ensure!(std::fs::read_dir(&self.home)?.next().is_none());
        self.t.get(SET, "c").await.map(drop)
    }

    fn saved(&self, file: &str) -> PathBuf {
        self.home.path().join("c-before-adoption").join(file)
    }
}
