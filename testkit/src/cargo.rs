//! Running cargo from within `cargo run`.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::output;

/// Cargo at the repository's root.
pub fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(crate::repository());
    // Some build scripts watch the variables that `cargo run` sets, and would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs a cargo command that builds, and gives the executable of the target `name`.
pub fn executable(mut build: Command, name: &str, rustc_flags: &[&str]) -> Result<PathBuf> {
    build.args(["--locked", "--message-format=json-render-diagnostics"]);
    if !rustc_flags.is_empty() {
        build.arg("--").args(rustc_flags);
    }
    let messages = output(build.stderr(Stdio::inherit()))?;
    (messages.lines())
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable named {name}"))
}

/// Builds `etcd-operator` as `cargo build` does.
pub fn build_operator() -> Result<PathBuf> {
    let mut build = command();
    build.args(["build", "--bin=etcd-operator"]);
    executable(build, "etcd-operator", &[])
}
