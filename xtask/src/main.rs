//! `cargo xtask`: the project's own tasks.

mod bench;
mod chaos;
mod demo;
mod dist;
mod fields;
mod install;
mod suite;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use testkit::testbed::{self, Node};
use testkit::{cargo, deploy};

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask",
    about = "Tests, shows and measures etcd-operator"
)]
enum Task {
    /// Form, back up and restore a cluster, and undo a deletion, installing what is missing
    Demo(demo::Options),
    /// Run every check and test, installing what is missing
    Test,
    /// Check formatting, clippy, licences, banned and duplicate crates, and the workflows
    Lint,
    /// Run the end-to-end tests on the testbed, which is started if need be and left up
    E2e {
        /// Name filters and flags for the test executable, such as --nocapture
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Drive the planner through simulated histories of faults, in an optimised build
    Simulate {
        #[arg(long, default_value_t = 1_000_000)]
        histories: u64,
        /// The first history's seed. A single history prints its trace
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Inject seeded faults into clusters on the testbed, and check the guarantees
    Chaos(chaos::Options),
    /// Measure against the stock tools, in the same run
    Bench(bench::Options),
    /// Rewrite deploy/crds, deploy/crds.yaml, deploy/operator.yaml and docs/api.md
    Generate,
    /// Rewrite src/objects/fields.txt, the field numbers of Kubernetes' protobuf
    GenerateFields,
    /// Install the last commit with `cargo install --git` and from its package, and run the demo on each
    InstallCheck {
        /// Build without optimisation, reusing the dependencies in target/
        #[arg(long)]
        debug: bool,
    },
    /// Make a release for this machine's system and architecture
    Dist(dist::Options),
    /// Join the releases of several targets, with one krew manifest and one list of checksums
    DistMerge(dist::MergeOptions),
    /// Manage the three-node Kubernetes on this machine (Linux, root)
    #[command(subcommand)]
    Testbed(Testbed),
}

#[derive(Subcommand)]
enum Testbed {
    /// Start whatever is not running
    Up,
    /// Stop everything and remove its state
    Down,
    /// Show the nodes, the images and the object store
    Status,
    /// Run a command inside, where kubectl, helm, Pod addresses and cluster names work
    Exec {
        program: OsString,
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Build the operator's image, load it on the nodes and print its name
    Image {
        /// Build with optimisation
        #[arg(long)]
        release: bool,
    },
    /// Fault a node, or undo the fault
    Node { action: NodeAction, node: Node },
    #[command(hide = true)]
    Provision,
}

#[derive(Clone, clap::ValueEnum)]
enum NodeAction {
    PowerOff,
    PowerOn,
    Cut,
    Mend,
}

fn main() -> ExitCode {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match Task::parse() {
        Task::Demo(options) => demo::run(options),
        Task::Test => suite::test(),
        Task::Lint => suite::lint(),
        Task::E2e { args } => suite::e2e(&args),
        Task::Simulate { histories, seed } => suite::simulate(histories, seed),
        Task::Chaos(options) => chaos::run(options),
        Task::Bench(options) => bench::run(options),
        Task::Generate => cargo::build_operator().and_then(|operator| deploy::generate(&operator)),
        Task::GenerateFields => fields::generate(),
        Task::InstallCheck { debug } => install::check(debug),
        Task::Dist(options) => dist::run(options),
        Task::DistMerge(options) => dist::merge(options),
        Task::Testbed(task) => manage_testbed(task),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

fn manage_testbed(task: Testbed) -> Result<()> {
    if matches!(task, Testbed::Exec { .. } | Testbed::Node { .. }) {
        ensure!(
            testbed::is_up(),
            "the testbed is down: run `cargo xtask testbed up`"
        );
    }
    match task {
        Testbed::Up => {
            testbed::up()?;
            print!("{}", testbed::status()?);
        }
        Testbed::Down => testbed::down()?,
        Testbed::Status => print!("{}", testbed::status()?),
        Testbed::Exec { program, args } => Err(testbed::command(program)?.args(args).exec())?,
        Testbed::Image { release } => println!("{}", testbed::up_with_operator(release)?),
        Testbed::Node { action, node } => match action {
            NodeAction::PowerOff => node.power_off()?,
            NodeAction::PowerOn => node.power_on()?,
            NodeAction::Cut => node.cut()?,
            NodeAction::Mend => node.reconnect()?,
        },
        Testbed::Provision => block_on(testbed::volumes::serve())?,
    }
    Ok(())
}
