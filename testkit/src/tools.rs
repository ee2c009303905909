//! Finds the programs that tests need, and installs those that are missing under [`home`].

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::output;

mod releases;

pub use releases::{EtcdBuild, Release, etcd, etcd_of, etcds, missing_series, upgrade};

/// Where programs and the testbed's state live: `$ETCD_TESTBED_HOME`, else under `/var/tmp`.
pub fn home() -> PathBuf {
    if let Some(home) = std::env::var_os("ETCD_TESTBED_HOME").filter(|home| !home.is_empty()) {
        return std::path::absolute(&home).unwrap_or_else(|_| home.into());
    }
    match rustix::process::geteuid().as_raw() {
        0 => "/var/tmp/etcd-testbed".into(),
        user => format!("/var/tmp/etcd-testbed-{user}").into(),
    }
}

/// Opens the file behind a machine-wide lock, without taking it.
pub(crate) fn lock_file(name: &str) -> Result<File> {
    let folder = home().join("locks");
    fs::create_dir_all(&folder)
        .and_then(|()| File::create(folder.join(name)))
        .with_context(|| {
            let folder = folder.display();
            format!("cannot write in {folder}; set ETCD_TESTBED_HOME to a folder of yours")
        })
}

/// Takes a machine-wide lock, which lasts until the file is dropped or the process dies.
pub fn lock(name: &str) -> Result<File> {
    let file = lock_file(name)?;
    file.lock()?;
    Ok(file)
}

/// Finds a program on `PATH` or in the system's own folders.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|folder| folder.join(program))
        .find(|candidate| candidate.is_file())
}

/// Runs `install` once for each `name`. A half-made folder is never trusted.
fn installed(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = home().join("tools").join(name);
    let done = folder.join(".installed");
    if !done.exists() {
        let _lock = lock(&format!("install-{name}"))?;
        if !done.exists() {
            eprintln!("Installing {name} in {}", folder.display());
            let _ = fs::remove_dir_all(&folder);
            fs::create_dir_all(home().join("tools"))?;
            install(&folder).with_context(|| format!("cannot install {name}"))?;
            File::create(done)?;
        }
    }
    Ok(folder)
}

/// The prefix that holds conda-forge's `packages`, such as `["minio-server"]` or `["helm=4"]`.
/// Programs are in its `bin`.
pub fn conda(packages: &[&str]) -> Result<PathBuf> {
    let name = packages.join("+").replace('=', "-");
    installed(&name, |prefix| {
        let micromamba = which("micromamba").context(
            "micromamba is missing: get it from https://mamba.readthedocs.io and put it on PATH",
        )?;
        let mut create = Command::new(micromamba);
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge"]);
        output(create.arg("--prefix").arg(prefix).args(packages)).map(drop)
    })
}

/// One program of one conda-forge package: `conda_program("minio-server", "minio")`.
pub fn conda_program(package: &str, program: &str) -> Result<PathBuf> {
    let path = conda(&[package])?.join("bin").join(program);
    ensure!(path.exists(), "the package {package} has no {program}");
    Ok(path)
}

pub fn kubectl() -> Result<PathBuf> {
    conda_program("kubernetes-client=1.34", "kubectl")
}

pub fn lua() -> Result<PathBuf> {
    conda_program("lua=5.4", "lua")
}

pub fn helm() -> Result<PathBuf> {
    conda_program("kubernetes-helm=4", "helm")
}

/// Installs on the system itself, as root, the package of each program that is missing.
pub fn system(programs_and_packages: &[(&str, &str)]) -> Result<()> {
    let missing = programs_and_packages.iter();
    let missing = missing.filter(|(program, _)| which(program).is_none());
    let packages: Vec<_> = missing.map(|(_, package)| *package).collect();
    if !packages.is_empty() {
        let _lock = lock("install-system")?;
        eprintln!("Installing {} with apt", packages.join(", "));
        output(apt()?.arg("update"))?;
        output(apt()?.args(["install", "--yes"]).args(packages))?;
    }
    Ok(())
}

fn apt() -> Result<Command> {
    let apt = which("apt-get").context(
        "apt-get is missing: use Debian 12 or later, or set ETCD_BINARIES to a folder with etcd, \
         etcdctl and etcdutl for the tests that need no testbed",
    )?;
    let mut command = Command::new(apt);
    command.arg("-qq").env("DEBIAN_FRONTEND", "noninteractive");
    Ok(command)
}

/// `$DEBIAN_MIRROR`, else the mirror that this machine's own release comes from.
fn debian_mirror() -> Result<String> {
    const SUITES: [&str; 7] = [
        "bookworm", "trixie", "forky", "sid", "stable", "testing", "unstable",
    ];
    if let Ok(mirror) = std::env::var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let format = "$(REPO_URI) $(RELEASE)";
    let targets = output(apt()?.args(["indextargets", "--no-release-info", "--format", format]))?;
    (targets.lines().filter_map(|line| line.split_once(' ')))
        .find(|(uri, suite)| uri.contains("debian") && SUITES.contains(suite))
        .map(|(uri, _)| uri.to_owned())
        .context("apt knows no Debian mirror: set DEBIAN_MIRROR to the URL of one")
}

/// The `usr/bin` of `packages` from a Debian suite, unpacked without touching the system.
pub fn debian(suite: &str, packages: &[&str]) -> Result<PathBuf> {
    const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
    let root = installed(&format!("{suite}+{}", packages.join("+")), |root| {
        let mirror = debian_mirror()?;
        ensure!(
            Path::new(DEBIAN_KEYRING).exists(),
            "Debian's keys are missing: run `apt-get install debian-archive-keyring`"
        );
        let state = root.join("apt");
        fs::create_dir_all(state.join("lists/partial"))?;
        let source = format!("deb [signed-by={DEBIAN_KEYRING}] {mirror} {suite} main\n");
        fs::write(state.join("sources.list"), source)?;
        let private_apt = || -> Result<Command> {
            let (mut apt, at) = (apt()?, state.display());
            apt.current_dir(&state).args([
                format!("-oDir::Etc::sourcelist={at}/sources.list"),
                format!("-oDir::State::lists={at}/lists"),
                format!("-oDir::Cache={at}"),
                "-oDir::Etc::sourceparts=/dev/null".into(),
                "-oAcquire::Languages=none".into(),
                "-oAPT::Sandbox::User=root".into(),
            ]);
            Ok(apt)
        };
        output(private_apt()?.arg("update"))?;
        output(private_apt()?.arg("download").args(packages))?;
        for entry in fs::read_dir(&state)? {
            let path = entry?.path();
            if path.extension().is_some_and(|suffix| suffix == "deb") {
                output(Command::new("dpkg-deb").arg("-x").arg(path).arg(root))?;
            }
        }
        Ok(fs::remove_dir_all(state)?)
    })?;
    Ok(root.join("usr/bin"))
}
