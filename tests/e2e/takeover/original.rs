//! cozystack/etcd-operator itself, swapped for this operator and back by the commands of the manual.

use super::*;
use crate::support::{of_pods, stored_object};
use testkit::deploy;
use testkit::harness::{self, EtcdAccess, MANAGER, MANAGER_PODS};
use testkit::local::{Order, Signer};
use testkit::testbed::Access;

/// A checkout of that operator, with its executable as `manager` at the top.
const CHECKOUT: &str = "COZYSTACK_ETCD_OPERATOR";
const PAGE: &str = include_str!("../../../docs/migration.md");

struct Migration<'a> {
    t: &'a Harness,
    checkout: PathBuf,
    /// Only a test that is alone may change the CRDs.
    alone: bool,
}

impl Migration<'_> {
    fn values(&self, image: &str) -> Result<Value> {
        Ok(json!({
            "image": deploy::image_values(image)?,
            "crds": {"enabled": self.alone},
            "kubeRbacProxy": {"enabled": false},
            "manager": {"watchNamespaces": [self.t.name], "resources": {"limits": {"memory": "512Mi"}}},
        }))
    }

    /// Runs the one command of the page that has these words, with this test's names.
    async fn run(&self, words: &str) -> Result<()> {
        let page = PAGE.replace("\\\n", "");
        let mut lines = page
            .lines()
            .map(str::trim)
            .filter(|line| line.contains(words));
        let line = lines.find(|line| line.starts_with("kubectl ") || line.starts_with("helm "));
        let line = line.with_context(|| format!("the page has no command with {words:?}"))?;
        let chart = self.checkout.join("charts/etcd-operator");
        let image = match line.contains("OLD_CHART") {
            true => testbed::load_operator(&self.checkout.join("manager"))?,
            false => self.t.image.clone(),
        };
        let values = tempfile::NamedTempFile::new()?;
        serde_json::to_writer(&values, &self.values(&image)?)?;
        let values = values.path().display().to_string();
        let line = line
            .replace("etcd-operator-system", &self.t.name)
            .replace("example", "c")
            .replace("OLD_CHART", &chart.display().to_string())
            .replace("old-values.yaml", "values.yaml")
            .replace("values.yaml", &values);
        let config = tempfile::NamedTempFile::new()?;
        let mut kubeconfig: Value = serde_yaml::from_slice(&std::fs::read(&self.t.kubeconfig)?)?;
        kubeconfig["contexts"][0]["context"]["namespace"] = self.t.name.clone().into();
        serde_json::to_writer(&config, &kubeconfig)?;
        let programs = [tools::kubectl()?, tools::helm()?];
        let path = programs.iter().filter_map(|program| program.parent());
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", &line]).env("KUBECONFIG", config.path());
        shell
            .env("PATH", std::env::join_paths(path)?)
            .current_dir(testkit::repository());
        println!("$ {line}\n{}", testkit::process::output_async(shell).await?);
        Ok(())
    }

    async fn snapshot(&self, name: &str) -> Result<Value> {
        let spec =
            json!({"clusterRef": {"name": "c"}, "destination": self.t.s3_location("backups")});
        self.t.apply_spec(SNAPSHOT, name, spec).await?;
        let complete = |snapshot: &Value| snapshot["status"]["phase"] == "Complete";
        self.t.wait(SNAPSHOT, name, complete).await
    }

    /// Has the old operator form `c`. Its new members wait for cluster DNS, one after another.
    async fn form(&self, spec: &Value) -> Result<()> {
        self.t.wait_rolled_out(MANAGER).await?;
        self.t.apply_spec(CLUSTER, "c", spec.clone()).await?;
        wait_for(
            "the old operator to form the cluster",
            2 * TIMEOUT,
            || async {
                let cluster = self.t.get(CLUSTER, "c").await?;
                let status = &cluster["status"];
                let formed =
                    status["readyMembers"] == spec["replicas"] && status["authEnabled"] == true;
                ensure!(
                    formed && condition(&cluster, "Progressing")["status"] == "False",
                    "{status}"
                );
                Ok(())
            },
        )
        .await
    }

    async fn there_and_back(&self) -> Result<()> {
        let t = self.t;
        // The old operator's own Pod has no seccomp profile.
        let baseline = json!({"pod-security.kubernetes.io/enforce": "baseline"});
        t.patch(
            "Namespace",
            &t.name,
            json!({"metadata": {"labels": baseline}}),
        )
        .await?;
        self.run("OLD_CHART").await?;
        let mut spec = secure_spec(t).await?;
        self.form(&spec).await?;
        let access = t.etcd("c").with_tls_secret("operator");
        let members = t.members("c").await?;
        let pods = ready(t, &Vec::from_iter(members.iter().map(String::as_str))).await?;
        let (writer, before) = (access.writer().await?, identity(&access).await?);

        // Its members crash a few times while they join.
        let running = processes(t).await?;

        let saved = self.snapshot("before").await?;
        self.run("kubectl scale").await?;
        let stopped = || async { Ok(t.list("Pod", MANAGER_PODS).await?.is_empty()) };
        testkit::wait_until("the old operator to stop", TIMEOUT, stopped).await?;
        if self.alone {
            self.run("-f deploy/crds").await?;
        }
        self.run(r#""suspend": true"#).await?;
        self.run("deploy/chart").await?;
        t.wait_condition(CLUSTER, "c", ("Ready", "Suspended"))
            .await?;
        t.wait_condition(CLUSTER, "c", ("Available", "QuorumHealthy"))
            .await?;
        ensure!(processes(t).await? == running, "a member was restarted");
        self.run(r#""suspend": false"#).await?;
        rolled_once(t, &pods, "data").await?;
        self.run("--for=condition=Ready").await?;
        ensure!(identity(&access).await? == before);
        for member in t.list("EtcdMember", "").await? {
            ensure!(condition(&member, "VersionDrifted").is_null(), "{member}");
        }
        ensure!(t.get(SNAPSHOT, "before").await?["status"] == saved["status"]);
        let writes = never_stalled(writer).await?;
        println!(
            "{} writes; the longest gap was {:?}",
            writes.acknowledged.len(),
            writes.longest_gap
        );
        access.verify(&writes).await?;

        self.snapshot("after").await?;
        let source = t.s3_location(&stored_object(t, "after").await?);
        self.run("kubectl delete etcdcluster example").await?;
        self.run("--for=delete").await?;
        self.run("OLD_CHART").await?;
        spec["replicas"] = 1.into();
        spec["bootstrap"] = json!({"restore": {"source": source}});
        self.form(&spec).await?;
        access.verify(&writes).await
    }
}

/// Mutual TLS on both ports, and authentication.
async fn secure_spec(t: &Harness) -> Result<Value> {
    let short = ["*.c", "c", "c-client"].map(|stem| format!("{stem}.{}.svc", t.name));
    let long = short.clone().map(|name| format!("{name}.cluster.local"));
    let member = Order::new(
        "member",
        &[&short[..], &long, &["localhost".into()]].concat(),
    );
    let (clients, peers) = (Signer::new()?, Signer::new()?);
    for (secret, issued) in [
        ("server", clients.issue(&member)?),
        ("operator", clients.issue(&Order::client("root"))?),
        ("peer", peers.issue(&member)?),
    ] {
        t.create_secret(secret, &issued.values()).await?;
    }
    Ok(json!({
        "replicas": 3,
        "version": tools::etcd(Release::Newest)?.version,
        "storage": {"size": "1Gi"},
        "auth": t.secure_spec().await?["auth"],
        "tls": {
            "client": {"serverSecretRef": {"name": "server"}, "operatorClientSecretRef": {"name": "operator"}},
            "peer": {"secretRef": {"name": "peer"}},
        },
    }))
}

async fn processes(t: &Harness) -> Result<BTreeMap<String, String>> {
    of_pods(t, "/status/containerStatuses/0/containerID").await
}

/// The cluster's ID, and each member's by name.
async fn identity(access: &EtcdAccess) -> Result<(u64, BTreeMap<String, u64>)> {
    let list = access.client().await?.member_list().await?;
    let members = list.members().iter().map(|it| (it.name().into(), it.id()));
    Ok((
        list.header().context("no header")?.cluster_id(),
        members.collect(),
    ))
}

fn migrate(access: Access) {
    let Some(checkout) = std::env::var_os(CHECKOUT).map(PathBuf::from) else {
        return eprintln!("skipped: this needs cozystack/etcd-operator in {CHECKOUT}");
    };
    harness::test_without_manager(access, async |t| {
        let alone = access == Access::Exclusive;
        if alone {
            // Noted, so that the next test gets this checkout's CRDs back.
            let folder = checkout.join("charts/etcd-operator/crd-bases");
            let crds = deploy::manifests(folder.to_str().context("no UTF-8")?)?;
            testbed::replace_crds(&Vec::from_iter(crds.into_values()).join("---\n"))?;
        }
        let outcome = Migration { t, checkout, alone }.there_and_back().await;
        // Its name lacks the namespace, and differs from its binding's.
        outcome.and(t.delete("ClusterRole", "etcd-operator-manager-role").await)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_original_hands_over_and_takes_back_with_its_own_crds() {
    migrate(Access::Exclusive);
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_original_hands_over_and_takes_back_with_our_crds() {
    migrate(Access::Shared);
}
