//! The two files that describe the others: the krew manifest and the checksums.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use testkit::digest;

use super::{Release, plugin};

/// krew wants the plugin's name.
pub const KREW_MANIFEST: &str = "etcd.yaml";
pub const CHECKSUMS: &str = "SHA256SUMS";

pub fn name_of(file: &Path) -> String {
    (file.file_name().unwrap_or_default().to_string_lossy()).into()
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Writes both for all that the folder holds, and lists it.
pub fn write(release: &Release, homepage: Option<&str>) -> Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(&release.folder)? {
        let file = entry?.path();
        files.push((name_of(&file), digest(&read(&file)?)));
    }
    files.sort();
    let manifest = plugin::krew_manifest(&release.version, homepage, &files)?;
    fs::write(release.folder.join(KREW_MANIFEST), &manifest)?;
    files.push((KREW_MANIFEST.into(), digest(manifest.as_bytes())));

    let lines = files.iter().map(|(name, sum)| format!("{sum}  {name}\n"));
    fs::write(release.folder.join(CHECKSUMS), String::from_iter(lines))?;
    println!("{}", release.folder.display());
    for name in files.iter().map(|file| &*file.0).chain([CHECKSUMS]) {
        let size = fs::metadata(release.folder.join(name))?.len();
        println!("{:>8} KiB  {name}", size.div_ceil(1024));
    }
    Ok(())
}

/// The files that the two describe, if each has its checksum.
pub fn verified(release: &Release) -> Result<Vec<PathBuf>> {
    let list = String::from_utf8(read(&release.folder.join(CHECKSUMS))?)?;
    let mut files = Vec::new();
    for (sum, name) in list.lines().filter_map(|line| line.split_once("  ")) {
        let file = release.folder.join(name);
        ensure!(
            digest(&read(&file)?) == sum,
            "{} does not have the checksum that {CHECKSUMS} gives",
            file.display()
        );
        files.extend((name != KREW_MANIFEST).then_some(file));
    }
    ensure!(
        files.contains(&release.chart()),
        "{} holds no release of version {}",
        release.folder.display(),
        release.version
    );
    Ok(files)
}
