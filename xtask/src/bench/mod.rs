//! `cargo xtask bench`: each figure beside its baseline from the same run, and its target.
//!
//! A benchmark is a function that measures and calls [`Bench::figure`], and a line in [`BENCHMARKS`].

mod agents;
pub mod data;
mod defrag;
mod folder;
mod keys;
mod link;
mod log;
pub mod measure;
pub mod members;
mod packed;
mod quotas;
mod restore;
mod scale;
mod store;
mod switchover;

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use scale::with_stand_ins;
use testkit::harness::Harness;
use testkit::testbed::{self, Access};

type Benchmark = (&'static str, &'static str, fn(&Bench) -> Result<()>);

#[rustfmt::skip]
const BENCHMARKS: &[Benchmark] = &[
    ("snapshot", "snapshot-agent to MinIO, against etcdctl and an upload", |bench| block_on(agents::snapshot(bench))),
    ("restore", "restore-agent from MinIO, against a download and etcdutl", |bench| block_on(agents::restore(bench))),
    ("codecs", "snapshot-agent with zstd and age, against the commands", |bench| block_on(agents::codecs(bench))),
    ("packed", "restore-agent on a packed file, against the stock tool and etcdutl", |bench| block_on(packed::restore(bench))),
    ("folder", "listing, copying and pruning ten times the backups", |bench| block_on(folder::growth(bench))),
    ("latency", "parallel parts and ranges over a 100 ms round trip, against one stream", |bench| block_on(agents::latency(bench))),
    ("replay", "replaying the log offline, against feeding it to etcd", |bench| block_on(log::replay(bench))),
    ("quotas", "replaying ten quotas' worth of log, against feeding it to etcd", |bench| block_on(quotas::replay(bench))),
    ("keys", "one object read and one tenant restored, against a whole restore and etcdctl", |bench| block_on(keys::run(bench))),
    ("log-lag", "how far log-agent is behind at 2,000 writes a second", |bench| block_on(log::lag(bench))),
    ("mirror-lag", "the same for a mirror, beside the first folder and while that is down", |bench| block_on(log::mirror_lag(bench))),
    ("standby-lag", "the same for a standby, from a write until its volume has it", |bench| block_on(log::standby_lag(bench))),
    ("form", "three members Ready, against a StatefulSet", |bench| on_testbed(bench, "form", members::form)),
    ("heal", "replacing a wiped member, growing, and noticing lost quorum", |bench| on_testbed(bench, "heal", members::heal)),
    ("roll", "a client's longest wait in a roll, against a StatefulSet's rollout", |bench| on_testbed(bench, "roll", members::roll)),
    ("recover", "from a request to three voters after lost quorum", |bench| on_testbed(bench, "recover", restore::recover)),
    ("rollback", "a client's longest wait in a rollback", |bench| on_testbed(bench, "rollback", restore::rollback)),
    ("switchover", "how long a switchover refuses writes, with 100 MiB", |bench| on_testbed(bench, "switchover", switchover::small)),
    ("move", "the same with 1 GiB, against a final snapshot, a copy and a restore", |bench| on_testbed(bench, "move", switchover::large)),
    ("defrag", "a kube-apiserver's longest wait in a defragmentation, against one by hand", |bench| on_testbed(bench, "defrag", defrag::stall)),
    ("scale-real", "the manager at rest with 1 and 20 real clusters", |bench| on_testbed(bench, "scale-real", scale::real::twenty)),
    ("scale-100", "the manager at rest with 1 and 100 clusters of stand-ins", |bench| with_stand_ins(bench, "scale-100", scale::rest::hundred)),
    ("scale-1000", "the same with 1,000, and with unrelated objects", |bench| with_stand_ins(bench, "scale-1000", scale::rest::thousand)),
    ("scale-fault", "a failure in one of 1,000 clusters of stand-ins, also while 100 hang", |bench| with_stand_ins(bench, "scale-fault", scale::faults::answer)),
    ("scale-start", "a start, a takeover and two selectors with 1,000 clusters of stand-ins", |bench| with_stand_ins(bench, "scale-start", scale::managers::change)),
    ("scale-429", "such a start while the API server sheds requests", |bench| with_stand_ins(bench, "scale-429", scale::managers::shed)),
];

#[derive(clap::Args)]
#[command(after_help = list())]
pub struct Options {
    /// The benchmarks to run (default: all)
    names: Vec<String>,
    /// Sizes of the database
    #[arg(long, value_delimiter = ',', default_value = "1,8")]
    pub gib: Vec<u64>,
    /// How often each side runs; the median counts
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u64).range(1..))]
    pub runs: u64,
    /// Reach etcd and MinIO over TLS, in snapshot, restore, codecs and latency
    #[arg(long)]
    pub tls: bool,
    /// Measure this etcd-operator, and build none
    #[arg(long, env = "BENCH_EXECUTABLE")]
    executable: Option<PathBuf>,
    /// Hold this file's lock while measuring, on a machine where other jobs respect it
    #[arg(long, env = "BENCH_LOCK")]
    lock: Option<PathBuf>,
}

pub struct Bench {
    pub options: Options,
    /// A release build.
    pub executable: PathBuf,
    missed: Cell<usize>,
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// The figure is only reported.
    None,
}

impl Bench {
    /// Prints one result. `detail` says what it was computed from.
    pub fn figure(
        &self,
        what: impl Display,
        value: f64,
        unit: &str,
        target: Target,
        detail: impl Display,
    ) {
        let (met, target) = match target {
            Target::AtLeast(limit) => (value >= limit, format!(">= {limit}")),
            Target::AtMost(limit) => (value <= limit, format!("<= {limit}")),
            Target::None => (true, String::new()),
        };
        self.missed.set(self.missed.get() + usize::from(!met));
        let verdict = if met { "" } else { "MISSED" };
        println!(
            "  {:<44}{value:>8.2} {unit:<5}{target:<8}{verdict:<7}{detail}",
            what.to_string()
        );
    }

    /// Runs one benchmark through `xtask`, which starts this executable somewhere else.
    fn run_again(&self, name: &str, mut xtask: Command) -> Result<()> {
        xtask.args(["bench", name, &format!("--runs={}", self.options.runs)]);
        xtask.env("BENCH_EXECUTABLE", &self.executable);
        xtask.envs(self.options.lock.iter().map(|lock| ("BENCH_LOCK", lock)));
        let failed = !xtask.status()?.success();
        self.missed.set(self.missed.get() + usize::from(failed));
        Ok(())
    }

    /// Keep the result for as long as a measurement runs.
    pub fn quiet(&self) -> Result<Option<File>> {
        let Some(path) = &self.options.lock else {
            return Ok(None);
        };
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("open {}", path.display()))?;
        file.lock()?;
        Ok(Some(file))
    }
}

pub fn run(options: Options) -> Result<()> {
    for name in &options.names {
        ensure!(
            BENCHMARKS.iter().any(|benchmark| benchmark.0 == name),
            "there is no benchmark {name:?}\n\n{}",
            list()
        );
    }
    let executable = match &options.executable {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("find {}", path.display()))?,
        None => testbed::build_operator(true)?,
    };
    let bench = Bench {
        options,
        executable,
        missed: Cell::new(0),
    };
    let names = &bench.options.names;
    for (name, about, run) in BENCHMARKS
        .iter()
        .filter(|benchmark| names.is_empty() || names.iter().any(|name| name == benchmark.0))
    {
        if !testbed::is_inside() && !scale::is_isolated() {
            println!("{name}: {about}");
        }
        run(&bench).with_context(|| format!("the benchmark {name} failed"))?;
    }
    ensure!(
        bench.missed.get() == 0,
        "{} of the targets were missed",
        bench.missed.get()
    );
    Ok(())
}

/// Runs a benchmark in a namespace with a manager. Only a process inside the testbed reaches Pods,
/// so this one starts itself again there.
fn on_testbed(
    bench: &Bench,
    name: &str,
    body: impl AsyncFnOnce(&Bench, &Harness) -> Result<()>,
) -> Result<()> {
    if testbed::is_inside() {
        return block_on(async {
            let image = testbed::load_operator(&bench.executable)?;
            let harness = Harness::start(&format!("bench-{name}"), &image, Access::Shared).await?;
            harness.install_manager(serde_json::json!({})).await?;
            let outcome = body(bench, &harness).await;
            outcome.and(harness.finish().await)
        });
    }
    if let Some(obstacle) = testbed::obstacle() {
        println!("  skipped: {obstacle}");
        return Ok(());
    }
    testbed::up()?;
    bench.run_again(name, testbed::command(std::env::current_exe()?)?)
}

fn list() -> String {
    let lines = BENCHMARKS
        .iter()
        .map(|(name, about, _)| format!("  {name:<12}{about}\n"));
    format!("Benchmarks:\n{}", lines.collect::<String>())
}

fn block_on(benchmark: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(benchmark)
}
