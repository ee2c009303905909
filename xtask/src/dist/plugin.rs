//! The archive of `kubectl etcd`, and its manifest for krew.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testkit::process::output;

use super::index::name_of;

pub const NAME: &str = "kubectl-etcd";

/// Writes `archive`, whose name ends in `.tar.gz`.
pub fn pack(executable: &Path, licences: &[PathBuf], archive: &Path) -> Result<()> {
    let plain = archive.with_extension("");
    let mut tar = tar::Builder::new(File::create(&plain)?);
    tar.mode(tar::HeaderMode::Deterministic);
    // The linker leaves holes, and krew cannot unpack a sparse entry.
    tar.sparse(false);
    tar.append_path_with_name(executable, NAME)?;
    for file in licences {
        tar.append_path_with_name(file, name_of(file))?;
    }
    tar.finish()?;
    output(Command::new("gzip").arg("-n").arg(plain)).map(drop)
}

/// `files` are the names and checksums of a release's files.
pub fn krew_manifest(
    version: &str,
    homepage: Option<&str>,
    files: &[(String, String)],
) -> Result<String> {
    let homepage = homepage.map(|url| url.trim_end_matches('/'));
    let platform = |(name, sha256): &(String, String)| {
        let rest = name.strip_prefix(&format!("{NAME}-{version}-"))?;
        let (os, arch) = rest.strip_suffix(".tar.gz")?.split_once('-')?;
        // A bare name serves for `kubectl krew install --manifest --archive`.
        let uri = homepage.map_or(name.clone(), |url| {
            format!("{url}/releases/download/v{version}/{name}")
        });
        Some(json!({
            "selector": {"matchLabels": {"os": os, "arch": arch}},
            "uri": uri,
            "sha256": sha256,
            "bin": NAME,
        }))
    };
    let platforms: Vec<Value> = files.iter().filter_map(platform).collect();
    platforms.first().context("the release has no plugin")?;
    let mut manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "etcd"},
        "spec": {
            "version": format!("v{version}"),
            "shortDescription": "Inspect, back up and restore etcd clusters",
            "description": "Shows the etcd clusters of etcd-operator, also without quorum or with \
                the manager down.\nTakes snapshots, restores to a second, and replaces members.\n",
            "platforms": platforms,
        },
    });
    if let Some(url) = homepage {
        manifest["spec"]["homepage"] = url.into();
    }
    Ok(serde_yaml::to_string(&manifest)?)
}
