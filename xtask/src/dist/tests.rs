//! Releases around a script that answers `--version`, read back by the programs that users have.

use std::os::unix::fs::PermissionsExt;

use clap::Parser;
use serde_json::{Value, json};
use testkit::digest;

use super::index::{CHECKSUMS, KREW_MANIFEST, name_of};
use super::*;
use crate::Task;

const IMAGE: &str = "example.com:5000/team/etcd-operator";
const HOMEPAGE: &str = "https://example.com/team/etcd-operator";

fn script(folder: &Path, version: &str) -> Result<String> {
    let file = folder.join("executable");
    fs::write(&file, format!("#!/bin/sh\necho etcd-operator {version}\n"))?;
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755))?;
    Ok(format!("--executable={}", file.display()))
}

fn xtask(out: &Path, words: &[&str]) -> Result<()> {
    let out = format!("--out={}", out.display());
    match Task::try_parse_from([&["xtask"], words, &[&out]].concat())? {
        Task::Dist(options) => run(options),
        Task::DistMerge(options) => merge(options),
        _ => unreachable!(),
    }
}

fn shell(folder: &Path, line: &str) -> Result<String> {
    output(Command::new("sh").current_dir(folder).args(["-c", line]))
}

fn objects(file: PathBuf) -> Result<Vec<Value>> {
    deploy::parse(&fs::read_to_string(file)?)
}

#[test]
fn a_release_names_its_image_and_merges_with_another_target() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let release = Release::at(&scratch.path().join("here"))?;
    let (folder, version) = (&release.folder, &release.version);
    let executable = script(scratch.path(), version)?;
    let tag = format!("--tag=v{version}");
    xtask(
        folder,
        &["dist", "--allow-dirty", "--image", IMAGE, &tag, &executable],
    )?;

    let image = format!("{IMAGE}:{version}");
    let manager = fs::read_to_string(folder.join(chart::MANAGER_FILE))?;
    let committed = fs::read_to_string(deploy::path(chart::MANAGER_FILE))?;
    assert!(manager.contains(&format!("image: {image}\n")));
    assert_eq!(
        deploy::parse(&manager)?,
        deploy::parse(&committed.replace(LOCAL_IMAGE, IMAGE))?
    );
    assert!(objects(folder.join("crds.yaml"))? == objects(deploy::path("crds.yaml"))?);

    let unpack = format!("tar -xzf here/{}", name_of(&release.plugin()));
    let printed = shell(scratch.path(), &format!("{unpack} && ./kubectl-etcd"))?;
    assert_eq!(printed.trim(), format!("etcd-operator {version}"));
    let notices = fs::read_to_string(scratch.path().join("THIRD-PARTY-LICENSES"))?;
    assert!(notices.contains(" tokio 1.") && notices.contains("Tokio Contributors"));

    let sbom: Value = serde_json::from_slice(&fs::read(release.sbom())?)?;
    let components = sbom["components"].as_array().unwrap();
    let has = |name: &str| components.iter().any(|it| it["name"] == name);
    assert!(has("kube") && has("aws-lc-sys") && !has("proptest") && !has("protox"));
    let edges = sbom["dependencies"].as_array().unwrap().iter();
    for needed in edges.flat_map(|it| it["dependsOn"].as_array().unwrap()) {
        assert!(components.iter().any(|it| it["bom-ref"] == *needed));
    }

    if cfg!(target_os = "linux") {
        let read = |name| format!("tar -xOf {} {name}", name_of(&release.image()));
        assert!(shell(folder, &read("manifest.json"))?.contains(&image));
        let files = shell(folder, &(read("layer.tar") + " | tar -t"))?;
        let expected = "etc/ssl/certs/ca-certificates.crt licenses/LICENSE \
            licenses/THIRD-PARTY-LICENSES manager";
        assert!(files.split_whitespace().eq(expected.split(' ')), "{files}");
    }

    let other = Release::at(&scratch.path().join("other"))?;
    let foreign = format!("kubectl-etcd-{version}-freebsd-riscv64.tar.gz");
    shell(
        scratch.path(),
        "mkdir other; cp here/*.tgz here/operator.yaml other",
    )?;
    fs::write(other.folder.join(&foreign), "plugin")?;
    index::write(&other, None)?;
    let parts = [folder, &other.folder].map(|it| it.to_str().unwrap());
    let words = ["dist-merge", "--homepage", HOMEPAGE, parts[0], parts[1]];
    let merged = scratch.path().join("merged");
    xtask(&merged, &words)?;
    let checked = shell(&merged, &format!("shasum -a 256 -c {CHECKSUMS}"))?;
    assert_eq!(checked.lines().count(), fs::read_dir(&merged)?.count() - 1);
    let platforms = objects(merged.join(KREW_MANIFEST))?[0]["spec"]["platforms"].take();
    let expected = json!({
        "selector": {"matchLabels": {"os": "freebsd", "arch": "riscv64"}},
        "uri": format!("{HOMEPAGE}/releases/download/v{version}/{foreign}"),
        "sha256": digest(b"plugin"),
        "bin": "kubectl-etcd",
    });
    let platforms = platforms.as_array().unwrap();
    assert!(platforms.len() == 2 && platforms.contains(&expected));

    fs::write(other.folder.join(&foreign), "damaged")?;
    let refusal = xtask(&scratch.path().join("again"), &words).unwrap_err();
    assert!(refusal.to_string().contains("checksum"), "{refusal}");
    Ok(())
}

#[test]
fn what_would_make_a_wrong_release_is_refused() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let executable = script(scratch.path(), "0.0.1")?;
    let empty = scratch.path().join("out");
    for (out, flag, cause) in [
        (&*empty, "--tag=v0.0.1", "the tag is v0.0.1"),
        (&empty, "--image=example.com/operator:1", "without a tag"),
        (&empty, "--image=example.com/Team/operator", "lower case"),
        (&empty, "--image=/team/operator", "not \"/team/operator\""),
        (&empty, "--image=operator", "\"etcd-operator 0.0.1\""),
        (scratch.path(), "--image=operator", "is not empty"),
    ] {
        let refusal = xtask(out, &["dist", "--allow-dirty", &executable, flag]).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{flag}: {refusal}");
    }
    Ok(())
}
