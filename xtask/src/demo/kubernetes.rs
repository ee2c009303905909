//! The demo on Kubernetes. It reaches etcd through `kubectl exec`, which works from anywhere.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{Harness, MANAGER, Namespace};
use testkit::testbed::Access;
use testkit::tools::{self, Release};
use testkit::{deploy, wait_for};

use super::{KEYS, READ_KEYS, ensure_same_keys, show, step};

const CLUSTERS: [&str; 2] = ["original", "restored"];

pub async fn on_testbed(image: &str, keep: bool) -> Result<()> {
    let harness = Harness::start("demo", image, Access::Exclusive).await?;
    let mut values = json!({"image": deploy::image_values(image)?, "crds": {"enabled": false}});
    let version = tools::etcd(Release::Newest)?.version;
    let locations = ["demo", "demo/first.db"].map(|key| harness.s3_location(key));
    let outcome = show_main_job(&harness, &values, &version, locations).await;
    if !keep {
        return outcome.and(harness.finish().await);
    }
    // A manager of all namespaces would meddle with later tests.
    values["manager"] = json!({"watchNamespaces": [harness.name]});
    deploy::install(&harness, &values, &[]).await?;
    println!("\nThe clusters are still running. To look at them, and to end them:");
    println!(
        "    cargo xtask testbed exec kubectl -n {} get etcdclusters,pods",
        harness.name
    );
    println!("    cargo xtask testbed down");
    outcome.and(harness.keep().await)
}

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
    let values = json!({
        "image": image,
        "crds": {"keep": false},
        "manager": {"watchNamespaces": [namespace.name]},
    });
    let locations = ["demo", "demo/first.db"]
        .map(|path| json!({"pvc": {"claimName": "backups", "subPath": path}}));
    let outcome = async {
        let size = json!({"requests": {"storage": "1Gi"}});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": size});
        (namespace.apply_spec("PersistentVolumeClaim", "backups", claim)).await?;
        show_main_job(&namespace, &values, version, locations).await
    };
    let outcome = outcome.await;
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
    outcome.and(step("Remove all that the demo made", clean_up).await)
}

async fn etcdctl(namespace: &Namespace, pod: &str, args: &[&str]) -> Result<String> {
    let exec = ["exec", pod, "--container=etcd", "--", "etcdctl"];
    namespace.kubectl(&[&exec, args].concat()).await
}

/// Runs the steps, and on failure shows the state that they left.
async fn show_main_job(
    namespace: &Namespace,
    values: &Value,
    version: &str,
    [destination, source]: [Value; 2],
) -> Result<()> {
    let [original, restored] = CLUSTERS;
    let form = async |name: &str, spec: Value| {
        namespace.apply_spec("EtcdCluster", name, spec).await?;
        namespace.wait_ready("EtcdCluster", name).await?;
        namespace.members(name).await
    };
    let show_pods = async |cluster: &str| {
        let selector = format!("--selector=app.kubernetes.io/instance={cluster}");
        let columns =
            "--output=custom-columns=POD:.metadata.name,NODE:.spec.nodeName,IP:.status.podIP";
        show(
            &namespace
                .kubectl(&["get", "pods", &selector, columns])
                .await?,
        );
        anyhow::Ok(())
    };
    let steps = async {
        step(
            "Install the manager from the chart",
            deploy::install(namespace, values, &[]),
        )
        .await?;

        let spec = json!({"replicas": 3, "version": version});
        let what = format!("Form the EtcdCluster {original}: three members of etcd {version}");
        let members = step(&what, form(original, spec)).await?;
        show_pods(original).await?;
        let first = members.first().context("the cluster has no Pods")?;

        let what = format!("Write {KEYS} keys");
        let keys = step(&what, async {
            for n in 0..KEYS {
                etcdctl(namespace, first, &["put", &format!("/demo/{n}"), "x"]).await?;
            }
            etcdctl(namespace, first, &READ_KEYS).await
        });
        let keys = keys.await?;

        let snapshot = step("Take the EtcdSnapshot first, in a Job", async {
            let spec = json!({"clusterRef": {"name": original}, "destination": destination});
            namespace.apply_spec("EtcdSnapshot", "first", spec).await?;
            namespace.wait_ready("EtcdSnapshot", "first").await
        });
        let artifact = &snapshot.await?["status"]["artifact"];
        let uri = artifact["uri"].as_str().unwrap_or_default();
        show(&format!("{uri}, {} bytes", artifact["sizeBytes"]));

        let bootstrap = json!({"restore": {"source": source}});
        let spec = json!({"replicas": 3, "version": version, "bootstrap": bootstrap});
        let what = format!("Restore it into the EtcdCluster {restored}, and grow that to three");
        let members = step(&what, form(restored, spec)).await?;
        ensure!(
            members.len() == 3,
            "the restored cluster has the members {members:?}"
        );
        show_pods(restored).await?;

        step(
            "Compare keys and revisions on each restored member",
            async {
                for member in &members {
                    let same = || async {
                        ensure_same_keys(&keys, &etcdctl(namespace, member, &READ_KEYS).await?)
                    };
                    wait_for("the same keys", testkit::TIMEOUT / 6, same).await?;
                }
                Ok(())
            },
        )
        .await?;
        show(&namespace.kubectl(&["get", "etcdclusters"]).await?);
        anyhow::Ok(())
    };
    let outcome = steps.await;
    if outcome.is_err() {
        eprintln!("{}", namespace.dump().await);
    }
    outcome
}
