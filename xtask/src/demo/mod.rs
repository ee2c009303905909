//! `cargo xtask demo`: form a cluster, snapshot and restore it, then undo an accident to the second.

mod accident;
mod kubernetes;
mod local;
mod on_testbed;
mod shell;
mod stages;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use testkit::harness::IMAGE_VARIABLE;
use testkit::{cargo, testbed, tools};

use crate::block_on;
use crate::dist::Release;
use stages::Stages;

/// How many keys the demo writes, and where.
const KEYS: usize = 10;
const PREFIX: &str = "/demo/";
/// The stages before the demo starts itself again, inside the testbed.
const OUTSIDE: usize = 3;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Leave the clusters running afterwards; needs Kubernetes
    #[arg(long, conflicts_with = "local")]
    keep: bool,
    /// On a terminal, end without opening a shell
    #[arg(long)]
    no_shell: bool,
    /// Use local etcd processes and no Kubernetes, as happens without Linux and root
    #[arg(long, conflicts_with = "kubeconfig")]
    local: bool,
    /// Show this etcd-operator executable, and build none
    #[arg(long, value_name = "FILE", conflicts_with = "kubeconfig")]
    executable: Option<PathBuf>,
    /// Show the image, the chart and the plugin that `cargo xtask dist` has made
    #[arg(long, value_name = "FOLDER", conflicts_with = "kubeconfig")]
    dist: Option<PathBuf>,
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

#[derive(Clone, Copy, PartialEq)]
enum Afterwards {
    Remove,
    /// Open a shell, and remove all once it ends.
    Shell,
    Keep,
}

impl Options {
    fn afterwards(&self) -> Afterwards {
        let on_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        if self.keep {
            Afterwards::Keep
        } else if on_terminal && !self.no_shell {
            Afterwards::Shell
        } else {
            Afterwards::Remove
        }
    }
}

/// The demo of an executable that is already built.
pub fn run_with(executable: PathBuf) -> Result<()> {
    run(Options {
        executable: Some(executable),
        no_shell: true,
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
    let release = options.dist.as_deref().map(Release::at).transpose()?;
    if let (Ok(image), Some(operator)) = (std::env::var(IMAGE_VARIABLE), &options.executable) {
        let mut stages = Stages {
            begun: OUTSIDE,
            total: OUTSIDE + on_testbed::STAGES,
        };
        let (chart, afterwards) = (release.map(|it| it.chart()), options.afterwards());
        let demo = on_testbed::run(
            &mut stages,
            (&image, operator),
            chart.as_deref(),
            afterwards,
        );
        return block_on(demo);
    }

    let obstacle = testbed::obstacle().filter(|_| !options.local);
    if let Some(obstacle) = obstacle {
        ensure!(
            !options.keep,
            "--keep needs Kubernetes, and {obstacle}: leave it out, or pass --kubeconfig and --image"
        );
        println!("No Kubernetes here ({obstacle}), so the agents run against local processes.");
        println!("For the operator on a cluster of yours, pass --kubeconfig and --image.");
    }
    let is_local = options.local || obstacle.is_some();
    let total = match is_local {
        true => 2 + local::STAGES,
        false => OUTSIDE + on_testbed::STAGES,
    };
    let mut stages = Stages { begun: 0, total };
    // Read now: once cargo has linked this executable anew, the path is marked as deleted.
    let xtask = std::env::current_exe()?;
    let scratch = tempfile::tempdir()?;

    let afterwards = options.afterwards();
    let install = async { install_programs(is_local, afterwards) };
    block_on(stages.run("Install the programs that are missing", install))?;

    let start = stages.begin(match (&options.executable, &release) {
        (None, None) => "Build etcd-operator, which takes minutes the first time",
        _ => "Take the etcd-operator that is already built",
    });
    let operator = match (&options.executable, &release) {
        (Some(executable), _) => std::path::absolute(executable)?,
        (None, Some(release)) => release.unpack_executable(scratch.path())?,
        (None, None) if is_local => cargo::build_operator()?,
        (None, None) => testbed::build_operator(false)?,
    };
    ensure!(operator.is_file(), "{} is no file", operator.display());
    Stages::end(start);
    if is_local {
        return block_on(local::run(&mut stages, &operator, afterwards));
    }

    let was_up = testbed::is_up();
    let outcome = (|| {
        let start = async {
            let Some(release) = &release else {
                return testbed::up_with(&operator);
            };
            testbed::up()?;
            testbed::load_image_archive(&release.image())?;
            // The chart names the image.
            Ok(String::new())
        };
        let what = "Start Kubernetes with three nodes, and load the image";
        let image = block_on(stages.run(what, start))?;
        let mut inside = testbed::command(xtask)?;
        inside.env(IMAGE_VARIABLE, image);
        inside.args(["demo", "--executable"]).arg(&operator);
        inside.args(options.keep.then_some("--keep"));
        inside.args(options.no_shell.then_some("--no-shell"));
        if let Some(folder) = &options.dist {
            inside.arg("--dist").arg(folder);
        }
        ensure!(inside.status()?.success(), "the demo failed");
        Ok(())
    })();
    if was_up || options.keep {
        outcome
    } else {
        println!("Stopping Kubernetes");
        outcome.and(testbed::down())
    }
}

/// Before the build, so that a missing prerequisite shows at once.
fn install_programs(is_local: bool, afterwards: Afterwards) -> Result<()> {
    tools::etcd(tools::Release::Newest)?;
    tools::conda_program("minio-server", "minio")?;
    if !is_local {
        tools::etcds()?;
        // Making a command installs all that is on the testbed's PATH.
        testbed::tool("kubectl")?;
    } else if afterwards == Afterwards::Shell {
        tools::kubectl()?;
    }
    Ok(())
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
    PREFIX,
    "--consistency=s",
    "--write-out=json",
];
