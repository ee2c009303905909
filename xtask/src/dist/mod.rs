//! `cargo xtask dist`: the files of a release, for the target that this machine is.

mod chart;
mod crates;
mod index;
mod plugin;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::process::output;
use testkit::testbed::{self, CA_ROOTS, Image};
use testkit::{cargo, deploy, repository, tools};

use crates::Crates;

/// The image that the committed chart names.
const LOCAL_IMAGE: &str = "localhost/etcd-operator";

#[derive(clap::Args)]
pub struct Options {
    /// The repository of the image that the chart and the manifests name
    #[arg(long, value_name = "REPOSITORY", default_value = LOCAL_IMAGE)]
    image: String,
    /// Fail unless this git tag, such as v0.2.0, names the version
    #[arg(long)]
    tag: Option<String>,
    /// Pack this etcd-operator executable, and build none
    #[arg(long, value_name = "FILE")]
    executable: Option<PathBuf>,
    /// Go on although there are changes that are not committed
    #[arg(long)]
    allow_dirty: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct MergeOptions {
    /// What `cargo xtask dist` made for each target
    #[arg(required = true)]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
struct Output {
    /// The project on GitHub, from whose releases krew downloads the plugin
    #[arg(long, value_name = "URL")]
    homepage: Option<String>,
    /// A new or empty folder for the files [default: target/dist, emptied first]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Output {
    fn folder(&self) -> PathBuf {
        (self.out.clone()).unwrap_or_else(|| repository().join("target/dist"))
    }

    fn create(&self) -> Result<PathBuf> {
        let folder = self.folder();
        if self.out.is_none() && folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        ensure!(
            fs::read_dir(&folder)?.next().is_none(),
            "{} is not empty: give --out a new folder",
            folder.display()
        );
        Ok(folder)
    }
}

/// Such as `linux-amd64`, in the words of OCI and krew.
fn platform() -> String {
    let os = std::env::consts::OS.replace("macos", "darwin");
    let arch = std::env::consts::ARCH.replace("x86_64", "amd64");
    format!("{os}-{}", arch.replace("aarch64", "arm64"))
}

/// The files of one version in one folder.
pub struct Release {
    folder: PathBuf,
    version: String,
}

impl Release {
    /// This checkout's version in `folder`.
    pub fn at(folder: &Path) -> Result<Self> {
        let chart = deploy::parse(&fs::read_to_string(deploy::path("chart/Chart.yaml"))?)?;
        let version = chart[0]["appVersion"].as_str();
        let version = version.context("the chart has no appVersion")?.to_owned();
        ensure!(
            chart[0]["version"] == version,
            "Chart.yaml's version is not its appVersion, {version}"
        );
        let folder = std::path::absolute(folder)?;
        Ok(Self { folder, version })
    }

    fn file(&self, stem: &str, suffix: &str) -> PathBuf {
        let name = format!("{stem}-{}-{}.{suffix}", self.version, platform());
        self.folder.join(name)
    }

    pub fn image(&self) -> PathBuf {
        self.file("etcd-operator", "image.tar")
    }

    fn plugin(&self) -> PathBuf {
        self.file(plugin::NAME, "tar.gz")
    }

    pub fn chart(&self) -> PathBuf {
        (self.folder).join(format!("etcd-operator-{}.tgz", self.version))
    }

    /// Checks the files, and gives the executable from the plugin's archive.
    pub fn unpack_executable(&self, into: &Path) -> Result<PathBuf> {
        index::verified(self)?;
        let mut tar = Command::new("tar");
        output(tar.current_dir(into).arg("-xzf").arg(self.plugin()))?;
        Ok(into.join(plugin::NAME))
    }

    fn sbom(&self) -> PathBuf {
        self.file("etcd-operator", "cdx.json")
    }
}

fn git(args: &[&str]) -> Result<String> {
    let printed = output(Command::new("git").current_dir(repository()).args(args))?;
    Ok(printed.trim_end().into())
}

pub fn run(options: Options) -> Result<()> {
    let changes = git(&["status", "--porcelain"])?;
    ensure!(
        changes.is_empty() || options.allow_dirty,
        "a release is made from a commit: commit these changes, or pass --allow-dirty\n{changes}"
    );
    let dirty = if changes.is_empty() { "" } else { "-dirty" };
    let commit = git(&["rev-parse", "HEAD"])? + dirty;
    let name = options.image.rsplit('/').next().unwrap_or_default();
    ensure!(
        !options.image.split('/').any(str::is_empty)
            && !name.contains([':', '@'])
            && options.image.to_lowercase() == options.image,
        "--image takes a repository in lower case and without a tag, such as example.com/etcd-operator, and not {:?}",
        options.image
    );

    let release = Release::at(&options.output.folder())?;
    let version = &release.version;
    if let Some(tag) = options.tag.filter(|tag| *tag != format!("v{version}")) {
        anyhow::bail!("the tag is {tag}, but the chart's version is {version}");
    }
    // Before the build, so that a missing prerequisite shows at once.
    tools::helm()?;
    ensure!(
        !cfg!(target_os = "linux") || Path::new(CA_ROOTS).exists(),
        "the image needs {CA_ROOTS}: install ca-certificates"
    );
    options.output.create()?;
    let executable = match options.executable {
        Some(executable) => std::path::absolute(executable)?,
        None => build()?,
    };
    check(&executable, version)?;

    eprintln!("==> Packing etcd-operator {version} for {}", platform());
    let crates = Crates::linked()?;
    fs::write(release.sbom(), format!("{:#}\n", crates.sbom(&commit)))?;
    let scratch = tempfile::tempdir()?;
    let notices = scratch.path().join("THIRD-PARTY-LICENSES");
    fs::write(&notices, crates.notices()?)?;
    let licences = [repository().join("LICENSE"), notices];

    plugin::pack(&executable, &licences, &release.plugin())?;
    chart::pack(&options.image, &release)?;
    let homepage = options.output.homepage.as_deref();
    if cfg!(target_os = "linux") {
        let labels = [("version", &**version), ("revision", &commit)].into_iter();
        let labels = labels.chain([("licenses", "Apache-2.0")]);
        let mut image = Image::operator(&executable);
        for (name, value) in labels.chain(homepage.map(|url| ("source", url))) {
            image = image.label(&format!("org.opencontainers.image.{name}"), value);
        }
        for file in &licences {
            image = image.file(file, format!("/licenses/{}", index::name_of(file)));
        }
        image.write_archive(&format!("{}:{version}", options.image), &release.image())?;
    }
    index::write(&release, homepage)
}

fn build() -> Result<PathBuf> {
    if cfg!(target_os = "linux") {
        return testbed::build_operator(true);
    }
    let mut build = cargo::command();
    build.args(["build", "--release", "--package=etcd-operator"]);
    cargo::executable(build, "etcd-operator", &[])
}

fn check(executable: &Path, version: &str) -> Result<()> {
    let banner = output(Command::new(executable).arg("--version"))?;
    ensure!(
        banner.trim() == format!("etcd-operator {version}"),
        "the executable is {:?}, but the chart's version is {version}",
        banner.trim()
    );
    let libraries = testbed::shared_libraries(executable);
    ensure!(
        libraries.is_empty(),
        "{} must be static to run on any Linux, but it needs {libraries:?}",
        executable.display()
    );
    Ok(())
}

pub fn merge(options: MergeOptions) -> Result<()> {
    let release = Release::at(&options.output.folder())?;
    let mut files = Vec::new();
    for folder in &options.folders {
        let part = Release::at(folder)?;
        ensure!(
            part.folder != release.folder,
            "{} is also the result's folder: give --out another",
            folder.display()
        );
        files.extend(index::verified(&part)?);
    }
    options.output.create()?;
    for file in files {
        let name = index::name_of(&file);
        let target = release.folder.join(&name);
        if !target.exists() {
            fs::copy(file, target)?;
        } else if name == chart::MANAGER_FILE {
            ensure!(
                fs::read(file)? == fs::read(target)?,
                "the folders differ in {name}: make each from one commit, with one --image"
            );
        }
    }
    index::write(&release, options.output.homepage.as_deref())
}
