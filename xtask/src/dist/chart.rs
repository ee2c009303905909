//! The packaged chart, and the manifests for those who have no Helm.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use testkit::process::output;
use testkit::{deploy, repository, tools};

use super::{LOCAL_IMAGE, Release};

/// The manifest that names the image.
pub const MANAGER_FILE: &str = "operator.yaml";

pub fn pack(image: &str, release: &Release) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let chart = scratch.path().join("chart");
    // The copy holds the CRDs in place of the link to them.
    output((Command::new("cp").arg("-RL")).args([&deploy::path("chart"), &chart]))?;
    fs::copy(repository().join("LICENSE"), chart.join("LICENSE"))?;

    // As text, to keep the comments that `helm show values` prints.
    let values = fs::read_to_string(chart.join("values.yaml"))?;
    let [local, released] = [LOCAL_IMAGE, image].map(|name| format!("repository: {name}\n"));
    ensure!(values.contains(&local), "values.yaml lacks {local}");
    fs::write(chart.join("values.yaml"), values.replace(&local, &released))?;

    let mut helm = Command::new(tools::helm()?);
    helm.arg("package").arg(chart).arg("--destination");
    output(helm.arg(&release.folder))?;

    let heading = format!("# etcd-operator {}\n", release.version);
    for (name, text) in deploy::install_manifests(&release.chart(), &heading)? {
        fs::write(release.folder.join(name), text)?;
    }
    Ok(())
}
