//! The demo inside the testbed, which ends in a shell that has the plugin.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;
use testkit::deploy;
use testkit::harness::{Harness, Namespace};
use testkit::testbed::{self, Access};
use testkit::tools::{self, Release};

use super::accident::{self, Archived};
use super::kubernetes::{self, MainJob, ORIGINAL};
use super::stages::{Stages, show_running};
use super::{Afterwards, PREFIX, shell};

pub const STAGES: usize = kubernetes::STAGES + accident::STAGES;

struct Terminal<'a> {
    namespace: &'a Namespace,
    script: &'a Path,
}

impl Archived for Terminal<'_> {
    async fn etcdctl(&self, args: &[&str]) -> Result<String> {
        kubernetes::etcdctl(self.namespace, &format!("{ORIGINAL}-0"), args).await
    }

    fn plugin(&self) -> Command {
        let mut plugin = Command::new(self.script);
        plugin.args(["kubectl", "etcd"]);
        plugin
    }

    fn source(&self) -> String {
        format!("--cluster={ORIGINAL}")
    }

    async fn restore(&self, time: &str) -> Result<()> {
        let args = [
            "keys",
            "restore",
            PREFIX,
            &self.source(),
            "--time",
            time,
            "--yes",
        ];
        show_running("kubectl etcd", self.plugin(), &args)
    }
}

/// `chart` is a release's, which names its own image.
pub async fn run(
    stages: &mut Stages,
    (image, operator): (&str, &Path),
    chart: Option<&Path>,
    afterwards: Afterwards,
) -> Result<()> {
    let harness = Harness::start("demo", image, Access::Shared).await?;
    let etcd = tools::etcd(Release::Newest)?;
    let programs = TempDir::with_prefix_in("demo-", testbed::state_dir())?;
    let script = &shell::install(programs.path(), operator, &etcd)?;
    harness.write_kubeconfig(&script.with_file_name("kubeconfig"))?;
    let terminal = Terminal {
        namespace: &harness,
        script,
    };
    let mut values =
        json!({"crds": {"enabled": false}, "manager": {"watchNamespaces": [harness.name]}});
    if chart.is_none() {
        values["image"] = deploy::image_values(image)?;
    }
    let folder = harness.s3_location(ORIGINAL);
    let job = MainJob {
        namespace: &harness,
        chart: chart.map_or_else(|| deploy::path("chart"), Into::into),
        values,
        version: &etcd.version,
        backup: json!({"destination": folder, "continuous": {"flushInterval": "1s"}}),
        destination: harness.s3_location("by-hand"),
        source: harness.s3_location("by-hand/first.db"),
    };
    let outcome = async {
        job.show(stages).await?;
        // The log begins at the folder's first snapshot.
        let backed_up = ("BackupHealthy", "True");
        (harness.wait_condition("EtcdCluster", ORIGINAL, backed_up)).await?;
        accident::show_recovery(stages, &terminal).await
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        eprintln!("{}", harness.dump().await);
    }

    let ideas = format!(
        "
    kubectl etcd status {ORIGINAL} --watch
    kubectl etcd connect {ORIGINAL} -- etcdctl get --prefix {PREFIX}
    kubectl etcd backups {ORIGINAL}
    kubectl etcd replace {ORIGINAL}-1

The manager watches the shell's namespace alone. A new cluster there can run etcd {}.",
        etcd.version
    );
    match afterwards {
        Afterwards::Keep => {
            let _ = programs.keep();
            println!(
                "\nThe clusters are still running. To open a shell with the plugin, and to end them:\n"
            );
            println!("    cargo xtask testbed exec {}", script.display());
            println!("    cargo xtask testbed down\n\nIn that shell, try:\n{ideas}");
            return outcome.and(harness.keep().await);
        }
        _ if outcome.is_err() => {}
        Afterwards::Shell => shell::open(Command::new(script), &ideas)?,
        Afterwards::Remove => println!(
            "\nTo try `kubectl etcd` on the result, run this on a terminal or with --keep."
        ),
    }
    outcome.and(harness.finish().await)
}
