//! The files under `deploy/`: reading, rendering and generating them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::harness::{MANAGER, Namespace};
use crate::process::{output, output_async};
use crate::{reference, repository, tools};

/// Where `operator.yaml` puts the manager.
pub const INSTALL_NAMESPACE: &str = "etcd-operator-system";

pub fn path(name: &str) -> PathBuf {
    repository().join("deploy").join(name)
}

/// The text of each `.yaml` file in a folder under `deploy/`.
pub fn manifests(folder: &str) -> Result<BTreeMap<PathBuf, String>> {
    let entries = fs::read_dir(path(folder)).into_iter().flatten().flatten();
    (entries.map(|entry| entry.path()))
        .filter(|file| file.extension().is_some_and(|suffix| suffix == "yaml"))
        .map(|file| Ok((file.clone(), fs::read_to_string(file)?)))
        .collect()
}

/// The committed CRDs, as one YAML stream.
pub fn crds() -> Result<String> {
    let files: Vec<_> = manifests("crds")?.into_values().collect();
    Ok(files.join("---\n"))
}

/// The objects in a YAML stream.
pub fn parse(yaml: &str) -> Result<Vec<Value>> {
    let documents = serde_yaml::Deserializer::from_str(yaml).map(Value::deserialize);
    let mut objects = documents.collect::<Result<Vec<_>, _>>()?;
    objects.retain(|object| !object.is_null());
    Ok(objects)
}

/// What `helm install etcd-operator` would apply.
pub fn render_chart(namespace: &str, values: &Value) -> Result<String> {
    render(&path("chart"), namespace, values)
}

/// The same for any release's chart.
pub fn render(chart: &Path, namespace: &str, values: &Value) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(&file, values)?;
    let mut helm = Command::new(tools::helm()?);
    helm.args(["template", "etcd-operator"]).arg(chart);
    helm.args(["--namespace", namespace, "--kube-version=1.34.0"]);
    output(helm.arg("--values").arg(file.path()))
}

pub fn helm(namespace: &Namespace) -> Result<Command> {
    let mut helm = Command::new(tools::helm()?);
    helm.arg("--kubeconfig").arg(&namespace.kubeconfig);
    helm.args(["--namespace", &namespace.name]);
    Ok(helm)
}

/// Installs or upgrades the chart with Helm, and waits until the manager is rolled out.
pub async fn install(namespace: &Namespace, values: &Value, flags: &[&str]) -> Result<()> {
    install_chart(namespace, &path("chart"), values, flags).await
}

/// The same for any release's chart.
pub async fn install_chart(
    namespace: &Namespace,
    chart: &Path,
    values: &Value,
    flags: &[&str],
) -> Result<()> {
    let mut install = helm(namespace)?;
    install.args(["upgrade", "--install", MANAGER]);
    install.arg(chart).args(flags);
    install.arg(format!("--set-json={values}"));
    output_async(install).await?;
    namespace.wait_rolled_out(MANAGER).await
}

pub async fn uninstall(namespace: &Namespace) -> Result<()> {
    let mut uninstall = helm(namespace)?;
    uninstall.args(["uninstall", MANAGER, "--ignore-not-found"]);
    output_async(uninstall).await.map(drop)
}

/// The chart's values for an image such as `example.com/etcd-operator:1`.
pub fn image_values(image: &str) -> Result<Value> {
    let parts = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = parts.with_context(|| format!("the image {image} needs a tag"))?;
    Ok(serde_json::json!({"repository": repository, "tag": tag}))
}

/// What `deploy/crds` must hold, according to the `operator` executable.
pub fn expected_crds(operator: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let stream = format!("\n{}", output(Command::new(operator).arg("crds"))?);
    let mut files = BTreeMap::new();
    for text in stream
        .split("\n---\n")
        .filter(|text| !text.trim().is_empty())
    {
        let crd: Value = serde_yaml::from_str(text)?;
        let plural = crd["spec"]["names"]["plural"].as_str();
        let name = format!("crds/{}.yaml", plural.context("a CRD has no plural")?);
        files.insert(path(&name), format!("{}\n", text.trim()));
    }
    Ok(files)
}

/// What `crds.yaml` and `operator.yaml` must hold. They are apart because deleting a CRD deletes
/// its objects: `kubectl delete -f operator.yaml` must leave the clusters.
pub fn expected_rendered() -> Result<[(PathBuf, String); 2]> {
    let heading = "# Made from deploy/chart by `cargo xtask generate`.\n";
    let files = install_manifests(&path("chart"), heading)?;
    Ok(files.map(|(name, text)| (path(name), text)))
}

/// The names and texts of those two files, for any release's chart.
pub fn install_manifests(chart: &Path, heading: &str) -> Result<[(&'static str, String); 2]> {
    let values = serde_json::json!({"namespace": {"create": true}});
    let rendered = render(chart, INSTALL_NAMESPACE, &values)?;
    let (mut crds, mut operator) = (heading.to_owned(), heading.to_owned());
    for object in parse(&rendered)? {
        let file = if object["kind"] == "CustomResourceDefinition" {
            &mut crds
        } else {
            &mut operator
        };
        // Written anew, so that Helm's version does not show in the layout.
        *file += &format!("---\n{}", serde_yaml::to_string(&object)?);
    }
    Ok([("crds.yaml", crds), ("operator.yaml", operator)])
}

/// Rewrites the CRDs, their reference page and the rendered chart.
pub fn generate(operator: &Path) -> Result<()> {
    let crds = expected_crds(operator)?;
    fs::create_dir_all(path("crds"))?;
    manifests("crds")?.keys().try_for_each(fs::remove_file)?;
    for (file, text) in crds {
        fs::write(file, text)?;
    }
    fs::write(reference::path(), reference::expected()?)?;
    for (file, text) in expected_rendered()? {
        fs::write(file, text)?;
    }
    Ok(())
}
