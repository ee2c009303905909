//! The last release, built from its commit, for the test of an upgrade.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::output;
use crate::{cargo, repository, testbed};

pub const COMMIT: &str = "f7b2806";
/// Names that release's image to a test process.
pub const IMAGE_VARIABLE: &str = "ETCD_TESTBED_PREVIOUS_IMAGE";

/// Its files, once [`load_image`] has run.
pub fn tree() -> PathBuf {
    repository().join("target/previous-release").join(COMMIT)
}

/// Builds the release, loads its image on the running testbed, and gives the image's name.
pub fn load_image() -> Result<String> {
    let tree = tree();
    if !tree.exists() {
        let staging = tree.with_extension("partial");
        let archive = tree.with_extension("tar");
        std::fs::create_dir_all(&staging)?;
        let mut git = Command::new("git");
        git.current_dir(repository())
            .arg("archive")
            .arg("--output")
            .arg(&archive);
        output(git.arg(COMMIT))
            .context("the last release's commit is missing: run `git fetch --unshallow`")?;
        tar::Archive::new(std::fs::File::open(&archive)?).unpack(&staging)?;
        std::fs::remove_file(archive)?;
        std::fs::rename(staging, &tree)?;
    }
    let mut build = cargo::command();
    build
        .current_dir(&tree)
        .env("CARGO_TARGET_DIR", tree.with_file_name("target"));
    testbed::up_with(&testbed::build_static(build, false)?)
}
