//! `cargo xtask demo`: form a cluster, snapshot it, and restore it into a new one.

mod kubernetes;
mod local;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use testkit::harness::IMAGE_VARIABLE;
use testkit::{cargo, testbed};

use crate::block_on;

/// How many keys the demo writes.
const KEYS: usize = 10;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Leave the clusters running afterwards
    #[arg(long, conflicts_with = "local")]
    keep: bool,
    /// Use local etcd processes and no Kubernetes, as happens without Linux and root
    #[arg(long, conflicts_with = "kubeconfig")]
    local: bool,
    /// Show this etcd-operator executable, and build none
    #[arg(long, value_name = "FILE", conflicts_with = "kubeconfig")]
    executable: Option<PathBuf>,
    /// Use this file's current context in place of the testbed, with a volume in place of S3
    #[arg(long, value_name = "FILE", requires = "image")]
    kubeconfig: Option<PathBuf>,
    /// The operator's image, which that Kubernetes must be able to pull
    #[arg(long, value_name = "REPOSITORY:TAG", requires = "kubeconfig")]
    image: Option<String>,
    /// The etcd version to run on that Kubernetes
    #[arg(long, default_value = "3.5.16", requires = "kubeconfig")]
    etcd_version: String,
}

/// The demo of an executable that is already built.
pub fn run_with(executable: PathBuf) -> Result<()> {
    run(Options {
        executable: Some(executable),
        ..Options::default()
    })
}

pub fn run(options: Options) -> Result<()> {
    if let (Some(kubeconfig), Some(image)) = (&options.kubeconfig, &options.image) {
        let version = &options.etcd_version;
        return block_on(kubernetes::on_given(
            kubeconfig,
            image,
            version,
            options.keep,
        ));
    }
    if let Some(obstacle) = testbed::obstacle().filter(|_| !options.local) {
        println!("No Kubernetes here ({obstacle}), so the agents run against local processes.");
        println!("For the whole demo on a cluster of yours, pass --kubeconfig and --image.\n");
    } else if !options.local {
        return on_testbed(options.executable.as_deref(), options.keep);
    }
    let operator = options.executable.map_or_else(cargo::build_operator, Ok)?;
    block_on(local::run(&operator))
}

fn on_testbed(executable: Option<&Path>, keep: bool) -> Result<()> {
    if let Ok(image) = std::env::var(IMAGE_VARIABLE) {
        return block_on(kubernetes::on_testbed(&image, keep));
    }
    // Read now: once cargo has linked this executable anew, the path is marked as deleted.
    let xtask = std::env::current_exe()?;
    let was_up = testbed::is_up();
    let outcome = (|| {
        let start = Instant::now();
        let image = match executable {
            Some(executable) => testbed::up_with(executable)?,
            None => testbed::up_with_operator(false)?,
        };
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "{:<72}{seconds:5.1} s",
            "Build the image, and start Kubernetes with three nodes"
        );
        let mut inside = testbed::command(xtask)?;
        inside.env(IMAGE_VARIABLE, image).arg("demo");
        let status = inside.args(keep.then_some("--keep")).status()?;
        ensure!(status.success(), "the demo failed");
        Ok(())
    })();
    if was_up || keep {
        outcome
    } else {
        outcome.and(testbed::down())
    }
}

/// Announces a step, runs it, and prints how long it took.
async fn step<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    print!("{what:<72}");
    std::io::stdout().flush()?;
    let start = Instant::now();
    let outcome = work.await;
    match &outcome {
        Ok(_) => println!("{:5.1} s", start.elapsed().as_secs_f64()),
        Err(_) => println!(" failed"),
    }
    outcome
}

fn show(text: &str) {
    text.lines().for_each(|line| println!("    {line}"));
}

/// Compares two outputs of `etcdctl get --write-out=json`, which hold each key's revisions.
fn ensure_same_keys(original: &str, restored: &str) -> Result<()> {
    let pairs = |text| serde_json::from_str::<serde_json::Value>(text).map(|it| it["kvs"].clone());
    let (original, restored) = (pairs(original)?, pairs(restored)?);
    ensure!(
        original.as_array().map(Vec::len) == Some(KEYS),
        "the original holds {original}"
    );
    ensure!(
        original == restored,
        "the original holds {original}, and the copy {restored}"
    );
    Ok(())
}

const READ_KEYS: [&str; 5] = [
    "get",
    "--prefix",
    "/demo/",
    "--consistency=s",
    "--write-out=json",
];
