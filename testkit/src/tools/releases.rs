//! The etcd releases that tests run on: Debian's, and those in the folders of `ETCD_RELEASES`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::debian;
use crate::process::output;

/// The minor versions that the operator supports.
const SERIES: [&str; 4] = ["3.4", "3.5", "3.6", "3.7"];

/// With `ETCD_BINARIES=DIR`, each means the one in `DIR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Debian 12's: 3.4.
    Oldest,
    /// Debian 13's: 3.5.16.
    Middle,
    /// The newest among Debian unstable's and those in `ETCD_RELEASES`.
    Newest,
}

/// One etcd's programs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdBuild {
    pub bin: PathBuf,
    /// Such as `3.5.16`.
    pub version: String,
}

impl EtcdBuild {
    fn open(bin: PathBuf) -> Result<Self> {
        // Unstable's build may come to need a newer C library than this machine has.
        let banner = output(Command::new(bin.join("etcd")).arg("--version")).context(
            "this etcd does not run here: set ETCD_BINARIES to a folder with etcd, etcdctl and etcdutl",
        )?;
        let version = banner.split_whitespace().nth(2);
        let version = version
            .context("`etcd --version` printed no version")?
            .into();
        Ok(Self { bin, version })
    }

    /// Such as `[3, 5, 16]`, to compare by.
    pub fn number(&self) -> [u32; 3] {
        let mut parts = self.version.split(['.', '-']);
        [(); 3].map(|()| parts.next().and_then(|n| n.parse().ok()).unwrap_or(0))
    }

    /// Such as `3.5`.
    pub fn series(&self) -> &str {
        (self.version.rsplit_once('.')).map_or(&self.version, |(series, _)| series)
    }

    /// Before 3.5 there is no `etcdutl`, and `etcdctl` has its subcommands.
    pub fn etcdutl(&self) -> PathBuf {
        let etcdutl = self.bin.join("etcdutl");
        if etcdutl.exists() {
            etcdutl
        } else {
            self.etcdctl()
        }
    }

    pub fn etcdctl(&self) -> PathBuf {
        self.bin.join("etcdctl")
    }

    pub fn etcd(&self) -> PathBuf {
        self.bin.join("etcd")
    }
}

fn folder_in(variable: &str) -> Result<Option<PathBuf>> {
    let folder = std::env::var_os(variable).filter(|folder| !folder.is_empty());
    Ok(folder.map(std::path::absolute).transpose()?)
}

fn packaged(suite: &str) -> Result<EtcdBuild> {
    EtcdBuild::open(match folder_in("ETCD_BINARIES")? {
        Some(folder) => folder,
        None => debian(suite, &["etcd-server", "etcd-client"])?,
    })
}

fn extra() -> Result<Vec<EtcdBuild>> {
    let Some(folder) = folder_in("ETCD_RELEASES")? else {
        return Ok(Vec::new());
    };
    let advice = format!(
        "ETCD_RELEASES is {}: give it one folder for each release, with etcd, etcdctl and etcdutl",
        folder.display()
    );
    let entries = fs::read_dir(&folder).context(advice.clone())?.flatten();
    let bins = Vec::from_iter(
        entries
            .map(|entry| entry.path())
            .filter(|bin| bin.join("etcd").is_file()),
    );
    ensure!(!bins.is_empty(), advice);
    bins.into_iter().map(EtcdBuild::open).collect()
}

pub fn etcd(release: Release) -> Result<EtcdBuild> {
    match release {
        Release::Oldest => packaged("bookworm"),
        Release::Middle => packaged("trixie"),
        Release::Newest if folder_in("ETCD_BINARIES")?.is_some() => packaged("sid"),
        Release::Newest => {
            let newest = extra()?.into_iter().chain([packaged("sid")?]);
            newest.max_by_key(EtcdBuild::number).context("no etcd")
        }
    }
}

/// Every distinct etcd, oldest first.
pub fn etcds() -> Result<Vec<EtcdBuild>> {
    let mut builds = extra()?;
    for suite in ["bookworm", "trixie", "sid"] {
        builds.push(packaged(suite)?);
    }
    builds.sort_by_key(EtcdBuild::number);
    builds.dedup_by(|a, b| a.version == b.version);
    Ok(builds)
}

/// The newest release of a minor version such as `3.6`. Without one, says that the test skips.
pub fn etcd_of(series: &str) -> Result<Option<EtcdBuild>> {
    let found = etcds()?.into_iter().rfind(|build| build.series() == series);
    if found.is_none() {
        eprintln!("skipped: this needs etcd {series} in ETCD_RELEASES");
    }
    Ok(found)
}

/// The supported minor versions that no test can run on here.
pub fn missing_series() -> Result<Vec<&'static str>> {
    let builds = etcds()?;
    let missing = |series: &&str| builds.iter().all(|build| build.series() != *series);
    Ok(SERIES.into_iter().filter(missing).collect())
}

/// The newest two releases that a cluster can move between in one step, the older first.
pub fn upgrade() -> Result<Option<[EtcdBuild; 2]>> {
    Ok(newest_step(&etcds()?))
}

fn newest_step(builds: &[EtcdBuild]) -> Option<[EtcdBuild; 2]> {
    let allowed = |[old, new]: &&[EtcdBuild; 2]| match (old.number(), new.number()[1]) {
        ([_, from, _], to) if from == to => true,
        ([_, 5, patch], 6) => patch >= 26,
        ([_, 6, patch], 7) => patch >= 11,
        ([_, from, _], to) => from + 1 == to,
    };
    builds.array_windows().rfind(allowed).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upgrade_is_one_that_etcd_allows() {
        for (installed, expected) in [
            ("3.4.23 3.5.16 3.5.30", Some(["3.5.16", "3.5.30"])),
            ("3.4.23 3.5.16 3.6.6", Some(["3.4.23", "3.5.16"])),
            ("3.4.23 3.5.30 3.6.14 3.7.1", Some(["3.6.14", "3.7.1"])),
            ("3.5.16 3.5.30 3.7.1", Some(["3.5.16", "3.5.30"])),
            ("3.6.6", None),
        ] {
            let builds = Vec::from_iter(installed.split(' ').map(|version| EtcdBuild {
                bin: PathBuf::new(),
                version: version.into(),
            }));
            let step = newest_step(&builds).map(|pair| pair.map(|build| build.version));
            assert_eq!(step, expected.map(|pair| pair.map(String::from)));
        }
    }
}
