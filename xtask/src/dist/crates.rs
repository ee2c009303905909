//! The crates in the executable: their SBOM and their licence texts.
//!
//! Scanners of Cargo.lock would also list the crates of tests, build scripts and other targets.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use testkit::cargo;
use testkit::process::output;

use super::index::name_of;

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    manifest_path: PathBuf,
    #[serde(skip)]
    needs: BTreeSet<String>,
}

/// By package URL.
pub struct Crates {
    root: String,
    all: BTreeMap<String, Package>,
}

fn purl(name: &str, version: &str) -> String {
    format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"))
}

/// Every package of the workspace and of its dependencies.
fn packages() -> Result<BTreeMap<String, Package>> {
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let mut metadata = cargo::command();
    metadata.args(["metadata", "--locked", "--format-version=1"]);
    let printed = output(metadata.args(["--filter-platform", host.trim()]))?;
    let packages = serde_json::from_str::<Value>(&printed)?["packages"].take();
    let packages: Vec<Package> = serde_json::from_value(packages)?;
    let by_purl = |it: Package| (purl(&it.name, &it.version), it);
    Ok(packages.into_iter().map(by_purl).collect())
}

impl Crates {
    pub fn linked() -> Result<Self> {
        // `cargo metadata` resolves features for the whole workspace, and so links too much.
        let mut tree = cargo::command();
        tree.args([
            "tree",
            "--locked",
            "--package=etcd-operator",
            "--color=never",
        ]);
        let tree = output(tree.args(["--edges=normal,no-proc-macro", "--prefix=depth"]))?;
        let (mut known, mut all) = (packages()?, BTreeMap::new());
        let mut parents: Vec<String> = Vec::new();
        for line in tree.lines() {
            let (depth, id) = parse(line).with_context(|| format!("cargo tree says {line:?}"))?;
            all.extend(known.remove_entry(&id));
            parents.truncate(depth);
            if let Some(parent) = parents.last().and_then(|parent| all.get_mut(parent)) {
                parent.needs.insert(id.clone());
            }
            parents.push(id);
        }
        let root = parents.into_iter().next().context("cargo tree is empty")?;
        Ok(Self { root, all })
    }

    fn others(&self) -> impl Iterator<Item = (&String, &Package)> {
        self.all.iter().filter(|(id, _)| **id != self.root)
    }

    /// In CycloneDX 1.5.
    pub fn sbom(&self, commit: &str) -> Value {
        let component = |(id, package): (&String, &Package)| {
            // Older crates write a slash, which SPDX lacks.
            let licence = (package.license.iter()).map(|it| it.replace('/', " OR "));
            json!({
                "type": "library",
                "bom-ref": id,
                "purl": id,
                "name": package.name,
                "version": package.version,
                "licenses": Value::from_iter(licence.map(|it| json!({"expression": it}))),
            })
        };
        let mut root = component((&self.root, &self.all[&self.root]));
        root["type"] = "application".into();
        root["pedigree"] = json!({"commits": [{"uid": commit}]});
        let edges = (self.all.iter()).map(|(id, it)| json!({"ref": id, "dependsOn": it.needs}));
        json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "version": 1,
            "metadata": {"component": root},
            "components": Value::from_iter(self.others().map(component)),
            "dependencies": Value::from_iter(edges),
        })
    }

    /// Each distinct licence file once, under the crates that have it.
    pub fn notices(&self) -> Result<String> {
        let mut users: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (_, package) in self.others() {
            let mut texts = licence_files(&package.manifest_path.with_file_name(""))?;
            if texts.is_empty() {
                let licence = package.license.as_deref().unwrap_or("no licence");
                texts.push(format!("Published under {licence}, with no licence file."));
            }
            for text in texts {
                let user = format!("{} {}", package.name, package.version);
                users.entry(text).or_default().insert(user);
            }
        }
        let section = |(text, users): (String, BTreeSet<String>)| {
            format!("==== {}\n\n{text}\n\n", Vec::from_iter(users).join(", "))
        };
        Ok(users.into_iter().map(section).collect())
    }
}

/// The depth and the package URL in a line such as `2bytes v1.11.0 (*)`.
fn parse(line: &str) -> Option<(usize, String)> {
    let (depth, rest) = line.split_at(line.find(|c: char| !c.is_ascii_digit())?);
    let mut words = rest.split(' ');
    let id = purl(words.next()?, words.next()?.strip_prefix('v')?);
    Some((depth.parse().ok()?, id))
}

fn licence_files(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let file = entry?.path();
        let name = name_of(&file).to_uppercase();
        let starts = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
        if file.is_file() && starts.iter().any(|start| name.starts_with(start)) {
            texts.push(String::from_utf8_lossy(&fs::read(file)?).trim().into());
        }
    }
    Ok(texts)
}
