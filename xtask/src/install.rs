//! `cargo xtask install-check`: each way to install the executable, followed by the demo.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use testkit::process::{output, run};
use testkit::{cargo, repository};

use crate::{demo, suite::run_cargo};

pub fn check(debug: bool) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    // The package comes first, since it fails at once on changes that are not committed.
    let sources = [
        ("its package", from_package(scratch.path())?),
        ("git", from_git()?),
    ];
    for (index, (source, mut install)) in sources.into_iter().enumerate() {
        eprintln!("==> Installing etcd-operator from {source}");
        let root = scratch.path().join(index.to_string());
        install.arg("--root").arg(&root);
        if debug {
            // In one target folder, cargo takes the work tree's build for a copy's, and the reverse.
            let forget = || run_cargo("clean --package=etcd-operator");
            forget()?;
            run(install.args(["--debug", "--target-dir=target"])).and(forget())?;
        } else {
            run(&mut install)?;
        }
        demo::run_with(root.join("bin/etcd-operator"))?;
        println!("Installed from {source}, and the demo passed.");
    }
    Ok(())
}

fn from_git() -> Result<Command> {
    let mut git = Command::new("git");
    let commit = output(git.current_dir(repository()).args(["rev-parse", "HEAD"]))?;
    let url = format!("file://{}", repository().display());
    let mut install = cargo::command();
    install.args(["install", "--locked", "--git", &url, "--rev", commit.trim()]);
    install.arg("etcd-operator");
    Ok(install)
}

/// Cargo leaves `[patch]` out of a package, so there etcd-client's build script runs `build/protoc`.
fn from_package(scratch: &Path) -> Result<Command> {
    let mut package = cargo::command();
    package.args(["package", "--package=etcd-operator", "--no-verify"]);
    run(package.args(["--locked", "--target-dir"]).arg(scratch))?;
    let made = std::fs::read_dir(scratch.join("package"))?.flatten();
    let archive = (made.map(|entry| entry.path()))
        .find(|path| path.extension().is_some_and(|suffix| suffix == "crate"))
        .context("cargo made no package")?;
    run((Command::new("tar").current_dir(scratch).arg("-xzf")).arg(&archive))?;
    let folder = scratch.join(archive.file_stem().unwrap_or_default());

    let mut install = cargo::command();
    install.args(["install", "--locked", "--path"]).arg(folder);
    // This process has the checkout's value, which would hide a package without the script.
    install.env_remove("PROTOC");
    Ok(install)
}
