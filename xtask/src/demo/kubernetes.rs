//! The demo on any Kubernetes. It reaches etcd through `kubectl exec`, which works from anywhere.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{MANAGER, Namespace, condition};
use testkit::{deploy, wait_for};

use super::stages::{Stages, show};
use super::{KEYS, PREFIX, READ_KEYS, ensure_same_keys};

pub const STAGES: usize = 5;
pub const ORIGINAL: &str = "original";
const RESTORED: &str = "restored";
const CLAIM: &str = "demo-backups";

pub async fn on_given(kubeconfig: &Path, image: &str, version: &str, keep: bool) -> Result<()> {
    let image = deploy::image_values(image)?;
    let namespace = Namespace::open(kubeconfig, "etcd-operator-demo").await?;
    let crd = "etcdclusters.etcd-operator.cozystack.io";
    let existing = namespace.find("CustomResourceDefinition", crd);
    let existing = tokio::time::timeout(testkit::TIMEOUT / 6, existing).await;
    ensure!(
        existing
            .context("the API server does not answer")??
            .is_none(),
        "this Kubernetes has the CRD {crd}, and the demo would disturb the operator that uses it"
    );
    namespace.create(json!({})).await?;
    let on_volume = |path| json!({"pvc": {"claimName": CLAIM, "subPath": path}});
    let job = MainJob {
        namespace: &namespace,
        chart: deploy::path("chart"),
        values: json!({
            "image": image,
            "crds": {"keep": false},
            "manager": {"watchNamespaces": [namespace.name]},
        }),
        version,
        backup: Value::Null,
        destination: on_volume("demo"),
        source: on_volume("demo/first.db"),
    };
    let total = STAGES + usize::from(!keep);
    let mut stages = Stages { begun: 0, total };
    let outcome = async {
        let size = json!({"requests": {"storage": "1Gi"}});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": size});
        (namespace.apply_spec("PersistentVolumeClaim", CLAIM, claim)).await?;
        job.show(&mut stages).await
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        eprintln!("{}", namespace.dump().await);
    }
    if keep {
        println!("\nThe clusters are still running. To remove all that the demo made:");
        println!(
            "    kubectl -n {} delete etcdsnapshots,etcdclusters --all",
            namespace.name
        );
        println!("    helm -n {} uninstall {MANAGER}", namespace.name);
        println!("    kubectl delete namespace {}", namespace.name);
        return outcome;
    }
    let clean_up = async {
        // This fails where the chart was never installed, and then there is nothing to delete.
        let _ = (namespace.kubectl(&[
            "delete",
            "etcdsnapshots,etcdclusters",
            "--all",
            "--timeout=3m",
        ]))
        .await;
        deploy::uninstall(&namespace).await?;
        namespace.delete("Namespace", &namespace.name).await
    };
    outcome.and(stages.run("Remove all that the demo made", clean_up).await)
}

pub async fn etcdctl(namespace: &Namespace, pod: &str, args: &[&str]) -> Result<String> {
    let exec = ["exec", pod, "--container=etcd", "--", "etcdctl"];
    namespace.kubectl(&[&exec, args].concat()).await
}

/// Installs the manager, forms a cluster, snapshots it and restores it into another.
pub struct MainJob<'a> {
    pub namespace: &'a Namespace,
    pub chart: PathBuf,
    pub values: Value,
    pub version: &'a str,
    /// The first cluster's `spec.backup`, or null.
    pub backup: Value,
    pub destination: Value,
    pub source: Value,
}

impl MainJob<'_> {
    /// Creates an object, and shows what its `Ready` condition says until that is true.
    async fn create(&self, kind: &str, name: &str, spec: Value) -> Result<Value> {
        self.namespace.apply_spec(kind, name, spec).await?;
        let narrate = async {
            let mut shown = String::new();
            loop {
                let object = self.namespace.get(kind, name).await.unwrap_or_default();
                let message = condition(&object, "Ready")["message"].as_str();
                if let Some(message) = message.filter(|it| *it != shown) {
                    show(message);
                    shown = message.into();
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            ready = self.namespace.wait_ready(kind, name) => ready,
            never = narrate => never,
        }
    }

    async fn form(&self, name: &str, more: Value) -> Result<Vec<String>> {
        let mut spec = json!({"replicas": 3, "version": self.version});
        testkit::harness::merge(&mut spec, more);
        self.create("EtcdCluster", name, spec).await?;
        let members = self.namespace.members(name).await?;
        ensure!(members.len() == 3, "{name} has the members {members:?}");
        let columns =
            "--output=custom-columns=POD:.metadata.name,NODE:.spec.nodeName,IP:.status.podIP";
        let mut get = vec!["get", "pods", columns];
        get.extend(members.iter().map(String::as_str));
        show(&self.namespace.kubectl(&get).await?);
        Ok(members)
    }

    pub async fn show(&self, stages: &mut Stages) -> Result<()> {
        let (namespace, version) = (self.namespace, self.version);
        let install = deploy::install_chart(namespace, &self.chart, &self.values, &[]);
        (stages.run("Install the manager from the chart", install)).await?;

        let what = format!("Form the EtcdCluster {ORIGINAL}: three members of etcd {version}");
        let form = self.form(ORIGINAL, json!({"backup": self.backup}));
        let first = &stages.run(&what, form).await?[0];

        let snapshot = async {
            for n in 0..KEYS {
                etcdctl(namespace, first, &["put", &format!("{PREFIX}{n}"), "x"]).await?;
            }
            let spec = json!({"clusterRef": {"name": ORIGINAL}, "destination": self.destination});
            let snapshot = self.create("EtcdSnapshot", "first", spec).await?;
            let artifact = &snapshot["status"]["artifact"];
            let uri = artifact["uri"].as_str().unwrap_or_default();
            show(&format!("{uri}, {} bytes", artifact["sizeBytes"]));
            etcdctl(namespace, first, &READ_KEYS).await
        };
        let what = format!("Write {KEYS} keys, and take the EtcdSnapshot first");
        let keys = stages.run(&what, snapshot).await?;

        let bootstrap = json!({"bootstrap": {"restore": {"source": self.source}}});
        let what = format!("Restore it into the EtcdCluster {RESTORED}, and grow that to three");
        let members = stages.run(&what, self.form(RESTORED, bootstrap)).await?;

        let compare = async {
            for member in &members {
                let same = || async {
                    ensure_same_keys(&keys, &etcdctl(namespace, member, &READ_KEYS).await?)
                };
                wait_for("the same keys", testkit::TIMEOUT / 6, same).await?;
            }
            show(&namespace.kubectl(&["get", "etcdclusters"]).await?);
            Ok(())
        };
        let what = "Compare keys and revisions on each restored member";
        stages.run(what, compare).await
    }
}
