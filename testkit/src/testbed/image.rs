//! Builds one-layer images from local files and loads them on every node.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::{NODES, state_dir};
use crate::process::output;
use crate::tools::{self, EtcdBuild};
use crate::{cargo, digest};

pub(super) const PAUSE: &str = "testbed.invalid/pause:1";
/// For Pods that tests run beside the product's: `command: [busybox, sh, -c, ...]`.
pub const BUSYBOX: &str = "testbed.invalid/busybox:1";
const OPERATOR: &str = "testbed.invalid/etcd-operator";
pub const CA_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
/// An operator image goes once nobody has asked for it for this long.
const UNUSED: Duration = Duration::from_secs(2 * 3600);

#[derive(Default)]
pub struct Image {
    /// From the path in the image to the path here.
    files: BTreeMap<PathBuf, PathBuf>,
    entrypoint: Vec<String>,
    user: String,
    labels: BTreeMap<String, String>,
}

impl Image {
    /// What the Containerfile makes, around `executable`.
    pub fn operator(executable: &Path) -> Self {
        Self::default()
            .program(executable, "/manager")
            .file(CA_ROOTS, CA_ROOTS)
            .entrypoint(&["/manager"])
            .user("65532:65532")
    }

    pub fn file(mut self, source: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        (self.files).insert(target.as_ref().into(), source.as_ref().into());
        self
    }

    /// Adds a program with the shared libraries that it needs.
    pub fn program(mut self, source: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        for library in shared_libraries(source.as_ref()) {
            self = self.file(&library, &library);
        }
        self.file(source, target)
    }

    pub fn entrypoint(mut self, words: &[&str]) -> Self {
        self.entrypoint = words.iter().map(|word| word.to_string()).collect();
        self
    }

    pub fn user(mut self, user: &str) -> Self {
        self.user = user.into();
        self
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    fn layer(&self) -> Result<Vec<u8>> {
        let mut layer = tar::Builder::new(Vec::new());
        layer.mode(tar::HeaderMode::Deterministic);
        // The linker leaves holes, and containerd cannot unpack a sparse entry.
        layer.sparse(false);
        for (target, source) in &self.files {
            layer
                .append_path_with_name(source, target.strip_prefix("/")?)
                .with_context(|| format!("cannot read {}", source.display()))?;
        }
        Ok(layer.into_inner()?)
    }

    /// Loads the image on every node as `reference`, unless that name is loaded already.
    pub fn load(&self, reference: &str) -> Result<()> {
        let _lock = tools::lock("images")?;
        let loaded = loaded_images()?.join(&digest(reference.as_bytes())[..16]);
        if !loaded.exists() {
            let archive = state_dir().join("image.tar");
            self.write_archive(reference, &archive)?;
            load_archive(&archive)?;
            fs::remove_file(archive)?;
        }
        Ok(fs::write(loaded, reference)?)
    }

    /// Writes the format of `docker save`.
    pub fn write_archive(&self, reference: &str, path: &Path) -> Result<()> {
        let layer = self.layer()?;
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", digest(&layer))]},
            "config": {
                "Env": ["PATH=/usr/local/bin:/bin"],
                "Entrypoint": self.entrypoint,
                "User": self.user,
                "Labels": self.labels,
            },
        });
        let manifest =
            json!([{"RepoTags": [reference], "Config": "config.json", "Layers": ["layer.tar"]}]);
        let mut archive = tar::Builder::new(File::create(path)?);
        for (name, content) in [
            ("manifest.json", manifest.to_string().into_bytes()),
            ("config.json", config.to_string().into_bytes()),
            ("layer.tar", layer),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, content.as_slice())?;
        }
        Ok(archive.finish()?)
    }
}

/// The files that a program loads at its start. A static one has none.
pub fn shared_libraries(program: &Path) -> Vec<PathBuf> {
    let listing = output(Command::new("ldd").arg(program)).unwrap_or_default();
    let paths = listing.split_whitespace().filter(|it| it.starts_with('/'));
    paths.map(PathBuf::from).collect()
}

pub(super) fn load_archive(archive: &Path) -> Result<()> {
    for node in NODES {
        output((node.ctr()?.args(["images", "import", "--no-unpack"])).arg(archive))?;
    }
    Ok(())
}

/// Holds a file for each loaded image, with its name, touched at each use.
fn loaded_images() -> Result<PathBuf> {
    let folder = state_dir().join("images");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// The name of the official image, which the operator asks for by default.
pub fn etcd_image(build: &EtcdBuild) -> String {
    format!("quay.io/coreos/etcd:v{}", build.version)
}

pub(super) fn load_basics() -> Result<()> {
    let busybox = tools::which("busybox").context("busybox is missing")?;
    let busybox = Image::default().program(busybox, "/bin/busybox");
    busybox.load(BUSYBOX)?;
    let idle = "trap exit TERM; busybox sleep inf & wait";
    (busybox.entrypoint(&["/bin/busybox", "sh", "-c", idle])).load(PAUSE)?;
    for build in tools::etcds()? {
        let mut image = Image::default();
        for name in ["etcd", "etcdctl", "etcdutl"] {
            if build.bin.join(name).exists() {
                image = image.program(build.bin.join(name), format!("/usr/local/bin/{name}"));
            }
        }
        image.load(&etcd_image(&build))?;
    }
    Ok(())
}

/// Builds the static executable. The flags reach only the last link, so nothing else is rebuilt.
pub fn build_operator(release: bool) -> Result<PathBuf> {
    build_static(cargo::command(), release)
}

/// The same in the tree that `build`, a cargo command, runs in.
pub(crate) fn build_static(mut build: Command, release: bool) -> Result<PathBuf> {
    build.args(["rustc", "--package=etcd-operator", "--bin=etcd-operator"]);
    build.args(release.then_some("--release"));
    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Cstrip=symbols"];
    // As in the Containerfile. It needs glibc 2.36.
    flags.extend(release.then_some("-Clink-arg=-Wl,-z,pack-relative-relocs"));
    let built = cargo::executable(build, "etcd-operator", &flags)?;
    // The next ordinary build puts its own executable at that path.
    let kept = built.with_file_name("etcd-operator-static");
    let _ = fs::remove_file(&kept);
    fs::hard_link(built, &kept)?;
    Ok(kept)
}

/// Loads an image like the Containerfile's around `executable`, and gives its name.
pub fn load_operator(executable: &Path) -> Result<String> {
    let reference = format!("{OPERATOR}:sha-{}", &digest(&fs::read(executable)?)[..12]);
    Image::operator(executable).load(&reference)?;
    remove_unused_operators()?;
    Ok(reference)
}

fn remove_unused_operators() -> Result<()> {
    let _lock = tools::lock("images")?;
    for entry in fs::read_dir(loaded_images()?)?.flatten() {
        let reference = fs::read_to_string(entry.path())?;
        let age = entry.metadata()?.modified()?.elapsed().unwrap_or_default();
        if reference.starts_with(OPERATOR) && age > UNUSED {
            fs::remove_file(entry.path())?;
            for node in NODES {
                // containerd also lists an image under its ID, which would keep the layer.
                let names = output(node.ctr()?.args(["images", "list"]))?;
                let rows = names.lines().map(|row| row.split_whitespace().collect());
                let rows: Vec<Vec<_>> = rows.filter(|row: &Vec<_>| row.len() > 2).collect();
                let target = rows
                    .iter()
                    .find(|row| row[0] == reference)
                    .map(|row| row[2]);
                let aliases = rows.iter().filter(|row| Some(row[2]) == target);
                for row in aliases {
                    output(node.ctr()?.args(["images", "remove", row[0]]))?;
                }
            }
        }
    }
    Ok(())
}
