//! The shell that the demo ends in.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use testkit::tools::{self, EtcdBuild};

/// Where there is no `kubeconfig`, the variable still keeps commands from the user's own clusters.
const SCRIPT: &str = r#"#!/bin/sh
here=$(dirname "$0")
export PATH="$here:$PATH" KUBECONFIG="$here/kubeconfig"
[ $# -gt 0 ] || set -- env PS1='demo$ ' bash --norc
exec "$@"
"#;

/// Puts the programs in `folder`, and gives a script that runs a command or a shell with them.
pub fn install(folder: &Path, operator: &Path, etcd: &EtcdBuild) -> Result<PathBuf> {
    let file = |name| folder.join(name);
    // A copy, since the next build replaces the executable.
    fs::copy(operator, file("etcd-operator"))?;
    symlink("etcd-operator", file("kubectl-etcd"))?;
    symlink(tools::kubectl()?, file("kubectl"))?;
    symlink(etcd.etcdctl(), file("etcdctl"))?;
    fs::write(file("shell"), SCRIPT)?;
    fs::set_permissions(file("shell"), fs::Permissions::from_mode(0o755))?;
    Ok(file("shell"))
}

pub fn open(mut script: Command, ideas: &str) -> Result<()> {
    println!(
        "\nHere is a shell with the plugin. `exit` removes all that the demo made. Try:\n{ideas}"
    );
    // Its status is only that of the last command typed.
    script.status()?;
    Ok(())
}
