//! A real Kubernetes with three nodes on one Linux machine, with no container engine or registry.
//!
//! The control plane, CoreDNS and MinIO share one network namespace, the hub, and each node has
//! its own. Nothing links them to the machine's network, so no packet can leave.

mod cgroup;
mod control_plane;
mod crds;
mod daemon;
mod disk;
mod image;
mod lease;
mod network;
mod node;
mod outage;
pub mod volumes;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

pub use crds::replace as replace_crds;
pub(crate) use image::build_static;
pub use image::{
    BUSYBOX, CA_ROOTS, Image, build_operator, etcd_image, load_operator, shared_libraries,
};
pub use lease::{Access, Lease};
pub use network::HUB_ADDRESS;
pub use node::{NODES, Node};
pub use outage::{Outage, Part};

use crate::local::S3;
use crate::process::output;
use crate::{TIMEOUT, tools};

/// Set for commands that run inside the testbed.
const INSIDE: &str = "ETCD_TESTBED_INSIDE";

/// All that a running testbed keeps. It goes at teardown.
pub fn state_dir() -> PathBuf {
    tools::home().join("run")
}

pub fn kubeconfig() -> PathBuf {
    state_dir().join("kubeconfig")
}

/// The testbed's MinIO, which Pods and commands inside reach at the same address.
pub fn s3() -> S3 {
    S3::at(&format!("{}:9000", network::HUB_ADDRESS))
}

/// Why this machine cannot run the testbed, if it cannot.
pub fn obstacle() -> Option<&'static str> {
    if !cfg!(target_os = "linux") {
        Some("the testbed needs Linux")
    } else if !rustix::process::geteuid().is_root() {
        Some("the testbed needs root")
    } else {
        None
    }
}

/// Whether this process can dial Pods and Services and resolve cluster names.
pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Whether a start has completed, with no teardown or reboot since.
pub fn is_up() -> bool {
    state_dir().join("up").exists() && network::exists() && daemon::is_running("apiserver")
}

fn kubernetes_prefix() -> Result<PathBuf> {
    tools::conda(&[
        "kubernetes-server=1.34",
        "kubernetes-node=1.34",
        "runc",
        "cni-plugins",
        "coredns",
    ])
}

/// `PATH` with the testbed's programs first.
fn search_path() -> Result<OsString> {
    let mut folders = vec![
        kubernetes_prefix()?.join("bin"),
        tools::debian("trixie", &["containerd"])?,
    ];
    for program in [tools::kubectl()?, tools::helm()?] {
        folders.extend(program.parent().map(PathBuf::from));
    }
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    folders.extend(std::env::split_paths(&inherited));
    folders.extend(["/usr/sbin", "/sbin"].map(PathBuf::from));
    Ok(std::env::join_paths(folders)?)
}

/// A command that finds the testbed's programs and goes through no proxy.
pub fn tool(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(program);
    command.env("PATH", search_path()?);
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    Ok(command)
}

/// A command that runs inside: in the hub's network, with cluster DNS, `KUBECONFIG` and `PATH`.
pub fn command(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = tool("nsenter")?;
    let with_dns = r#"mount --bind "$0" /etc/resolv.conf && exec "$@""#;
    command
        .arg(network::enter(&network::hub()))
        .args(["unshare", "--mount", "sh", "-c", with_dns])
        .arg(state_dir().join("resolv.conf"))
        .arg(program)
        .env("KUBECONFIG", kubeconfig())
        .env("KUBECACHEDIR", state_dir().join("kubectl-cache"))
        .env(INSIDE, "1");
    Ok(command)
}

fn kubectl(args: &[&str]) -> Result<String> {
    output(command("kubectl")?.arg("--request-timeout=60s").args(args))
}

/// The blocking twin of [`crate::wait_for`].
fn retry<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    let mut pause = Duration::from_millis(10);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(pause),
            result => {
                let logs = state_dir().join("logs");
                return result
                    .with_context(|| format!("waiting for {what}; see {}", logs.display()));
            }
        }
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}

/// Starts whatever is not running, installing what is missing. Says whether it started afresh.
///
/// Only the `xtask` executable may call this, since a copy of it serves as volume provisioner.
pub fn up() -> Result<bool> {
    if let Some(obstacle) = obstacle() {
        bail!(obstacle);
    }
    let _lock = tools::lock("testbed")?;
    tools::system(&[
        ("ip", "iproute2"),
        ("iptables", "iptables"),
        ("nft", "nftables"),
        ("conntrack", "conntrack"),
        ("busybox", "busybox-static"),
    ])?;
    let afresh = !is_up();
    let announce = |what| afresh.then(|| eprintln!("{what}"));
    announce("Starting the control plane, CoreDNS and MinIO");
    if afresh {
        tear_down()?;
        fs::create_dir_all(state_dir().join("logs"))?;
        network::create()?;
        disk::create()?;
        cgroup::record()?;
        control_plane::configure()?;
    }
    control_plane::start()?;
    // A node that a test has powered off stays off.
    if afresh || !lease::is_faulted() {
        announce("Starting the nodes");
        NODES.into_iter().try_for_each(Node::boot)?;
        announce("Loading etcd's images");
        image::load_basics()?;
    }
    if afresh {
        announce("Waiting for the nodes to be ready");
        NODES.into_iter().try_for_each(Node::wait_until_ready)?;
        let account = || kubectl(&["get", "serviceaccount", "default"]);
        retry("the default service account", account)?;
        let class = || kubectl(&[&["get", "storageclass"][..], &volumes::CLASSES].concat());
        retry("the volume provisioner", class)?;
        fs::write(state_dir().join("up"), "")?;
    }
    Ok(afresh)
}

/// Stops everything and removes the state, whatever state that is.
pub fn down() -> Result<()> {
    if let Some(obstacle) = obstacle() {
        bail!(obstacle);
    }
    let _lock = tools::lock("testbed")?;
    tear_down()
}

fn tear_down() -> Result<()> {
    let _ = fs::remove_file(state_dir().join("up"));
    daemon::kill_all()?;
    network::remove()?;
    disk::remove();
    cgroup::remove()?;
    if state_dir().exists() {
        fs::remove_dir_all(state_dir()).context("cannot remove the testbed's state")?;
    }
    Ok(())
}

/// What runs, for people.
pub fn status() -> Result<String> {
    ensure!(is_up(), "the testbed is down: run `cargo xtask testbed up`");
    let mut report = kubectl(&["get", "nodes"])?;
    for name in daemon::names() {
        if !daemon::is_running(&name) {
            report += &format!("{name} is not running\n");
        }
    }
    for build in tools::etcds()? {
        report += &format!("image  {}\n", etcd_image(&build));
    }
    let s3 = s3();
    report += &format!(
        "S3     {}, bucket {}, keys {} / {}\nstate  {}\n",
        s3.endpoint,
        s3.bucket,
        s3.access_key,
        s3.secret_key,
        state_dir().display()
    );
    Ok(report)
}

/// Builds the operator, starts the testbed if need be, loads the image and gives its name.
pub fn up_with_operator(release: bool) -> Result<String> {
    if let Some(obstacle) = obstacle() {
        bail!(obstacle);
    }
    up_with(&build_operator(release)?)
}

/// The same for an executable that is already built.
pub fn up_with(executable: &std::path::Path) -> Result<String> {
    up()?;
    // Every node must be on to take an image.
    let _lease = Lease::on_nodes()?;
    load_operator(executable)
}

/// Loads a file in the format of `docker save` on the running testbed, under the name that it holds.
pub fn load_image_archive(archive: &std::path::Path) -> Result<()> {
    let _lease = Lease::on_nodes()?;
    image::load_archive(archive)
}
