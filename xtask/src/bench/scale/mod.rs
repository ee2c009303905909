//! One manager with up to a thousand clusters. See docs/scale.md.
//!
//! Apart from [`real`], the API server is real, and the nodes and members are stand-ins.

mod copies;
pub mod faults;
mod manager;
pub mod managers;
mod node;
pub mod real;
pub mod rest;
mod world;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Bench, block_on};
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, cargo, testbed};
use world::World;

const MANY: usize = 1000;
/// Names the stand-in's executable to a process that is already in its network namespace.
const STAND_IN: &str = "BENCH_STAND_IN";

/// Runs a benchmark in a world with one cluster and no manager. Its members need etcd's own ports,
/// so this process starts itself again in a network namespace that has nothing but loopback.
pub fn with_stand_ins(
    bench: &Bench,
    name: &str,
    body: impl AsyncFnOnce(&Bench, &mut World) -> Result<()>,
) -> Result<()> {
    if let Some(stand_in) = std::env::var_os(STAND_IN) {
        return block_on(async {
            let mut world = World::start(&bench.executable, stand_in.as_ref()).await?;
            body(bench, &mut world).await
        });
    }
    if let Some(obstacle) = testbed::obstacle() {
        println!("  skipped: {obstacle}");
        return Ok(());
    }
    // Nothing can be installed from in there.
    tools::system(&[("ip", "iproute2")])?;
    tools::etcd(Release::Middle)?;
    let mut isolated = testbed::tool("unshare")?;
    let script = r#"ip link set lo up && ulimit -n "$(ulimit -Hn)" && exec "$0" "$@""#;
    isolated.args(["--net", "sh", "-c", script]);
    isolated.arg(std::env::current_exe()?);
    isolated.env(STAND_IN, build_stand_in()?);
    bench.run_again(name, isolated)
}

pub fn is_isolated() -> bool {
    std::env::var_os(STAND_IN).is_some()
}

fn build_stand_in() -> Result<PathBuf> {
    let mut build = cargo::command();
    // With the operator's package, so that the dependencies get its features and are not built twice.
    build.args(["build", "--release", "--bin=stand-in"]);
    build.args(["--package=stand-in", "--package=etcd-operator"]);
    cargo::executable(build, "stand-in", &[])
}

/// The seconds from `start` until `holds`, which is asked often enough to time it.
async fn seconds_until(
    what: &str,
    start: Instant,
    holds: impl AsyncFn() -> Result<bool>,
) -> Result<f64> {
    while !holds().await? {
        ensure!(start.elapsed() < TIMEOUT, "waited {TIMEOUT:?} for {what}");
        tokio::time::sleep((start.elapsed() / 25).max(Duration::from_millis(20))).await;
    }
    Ok(start.elapsed().as_secs_f64())
}
