//! The demo inside the testbed, which ends in a shell that has the plugin.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;
use testkit::deploy;
use testkit::harness::{Harness, Namespace};
use testkit::testbed::{self, Access};
use testkit::tools::{self, EtcdBuild, Release};

use super::accident::{self, Archived};
use super::kubernetes::{self, MainJob, ORIGINAL};
use super::stages::{Stages, show_running};
use super::{Afterwards, PREFIX};

pub const STAGES: usize = kubernetes::STAGES + accident::STAGES;

/// A folder with the plugin, `etcdctl`, and a script that runs a command or a shell with those.
struct Terminal<'a> {
    namespace: &'a Namespace,
    folder: TempDir,
}

impl<'a> Terminal<'a> {
    fn new(namespace: &'a Namespace, operator: &Path, etcd: &EtcdBuild) -> Result<Self> {
        let folder = TempDir::with_prefix_in("demo-", testbed::state_dir())?;
        let file = |name| folder.path().join(name);
        // A copy, since the next build replaces the executable.
        fs::copy(operator, file("kubectl-etcd"))?;
        symlink(etcd.etcdctl(), file("etcdctl"))?;
        namespace.write_kubeconfig(&file("kubeconfig"))?;
        let script = r#"#!/bin/sh
here=$(dirname "$0")
export PATH="$here:$PATH" KUBECONFIG="$here/kubeconfig"
[ $# -gt 0 ] || set -- env PS1='demo$ ' bash --norc
exec "$@"
"#;
        fs::write(file("shell"), script)?;
        fs::set_permissions(file("shell"), fs::Permissions::from_mode(0o755))?;
        Ok(Self { namespace, folder })
    }

    fn shell(&self) -> Command {
        Command::new(self.folder.path().join("shell"))
    }
}

impl Archived for Terminal<'_> {
    async fn etcdctl(&self, args: &[&str]) -> Result<String> {
        kubernetes::etcdctl(self.namespace, &format!("{ORIGINAL}-0"), args).await
    }

    fn plugin(&self) -> Command {
        let mut shell = self.shell();
        shell.args(["kubectl", "etcd"]);
        shell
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
    let terminal = Terminal::new(&harness, operator, &etcd)?;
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
            let shell = terminal.folder.keep().join("shell");
            println!(
                "\nThe clusters are still running. To open a shell with the plugin, and to end them:\n"
            );
            println!("    cargo xtask testbed exec {}", shell.display());
            println!("    cargo xtask testbed down\n\nIn that shell, try:\n{ideas}");
            return outcome.and(harness.keep().await);
        }
        _ if outcome.is_err() => {}
        Afterwards::Shell => {
            println!(
                "\nHere is a shell with the plugin. `exit` removes all that the demo made. Try:\n{ideas}"
            );
            terminal.shell().status()?;
        }
        Afterwards::Remove => println!(
            "\nTo try `kubectl etcd` on the result, run this on a terminal or with --keep."
        ),
    }
    outcome.and(harness.finish().await)
}
