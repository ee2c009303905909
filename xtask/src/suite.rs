//! The commands that check the project.

use std::process::Command;

use anyhow::{Result, ensure};
use testkit::harness::IMAGE_VARIABLE;
use testkit::process::{output, run};
use testkit::{cargo, previous, repository, testbed, tools};

pub fn run_cargo(words: &str) -> Result<()> {
    eprintln!("==> cargo {words}");
    run(cargo::command().args(words.split(' ')))
}

const CLIPPY: &str = "clippy --workspace --all-targets --locked -- -D warnings";

pub fn lint() -> Result<()> {
    quick_lints()?;
    run_cargo(CLIPPY)
}

fn quick_lints() -> Result<()> {
    run_cargo("fmt --all --check")?;

    let words = "--workspace --locked check licenses bans sources";
    eprintln!("==> cargo deny {words}");
    let mut deny = Command::new(tools::conda_program("cargo-deny=0.19", "cargo-deny")?);
    run(deny.current_dir(repository()).args(words.split(' ')))?;

    eprintln!("==> actionlint, shellcheck");
    let shellcheck = tools::conda_program("shellcheck", "shellcheck")?;
    let mut actionlint = Command::new(tools::conda_program("actionlint=1.7", "actionlint")?);
    actionlint.arg("-shellcheck").arg(&shellcheck);
    run(actionlint.current_dir(repository()))?;
    let scripts = [".ci/run", ".ci/push", "build/protoc"];
    run((Command::new(shellcheck).current_dir(repository())).args(scripts))
}

pub fn test() -> Result<()> {
    quick_lints()?;
    // Here, so that a missing tool is reported once and not by every test.
    say_releases()?;
    tools::helm()?;
    run_cargo("test --workspace --locked")?;

    if let Some(obstacle) = testbed::obstacle() {
        run_cargo(CLIPPY)?;
        eprintln!("==> Skipped the end-to-end tests: {obstacle}. All the others passed.");
        return Ok(());
    }
    eprintln!("==> cargo xtask e2e --skip=::long_");
    let was_up = testbed::is_up();
    let outcome = e2e_beside_clippy().and_then(|()| short_campaign());
    if was_up {
        outcome
    } else {
        outcome.and(testbed::down())
    }
}

/// From cold, clippy takes minutes, and the tests leave the cores idle while they wait.
fn e2e_beside_clippy() -> Result<()> {
    let mut tests = e2e_command(&["--skip=::long_".into()])?;
    let mut clippy = Command::new("nice");
    clippy
        .args(["-n", "19"])
        .arg(cargo::command().get_program());
    clippy.args(CLIPPY.split(' ')).current_dir(repository());
    for (name, value) in cargo::command().get_envs() {
        match value {
            Some(value) => clippy.env(name, value),
            None => clippy.env_remove(name),
        };
    }
    std::thread::scope(|scope| {
        let linted = scope.spawn(|| run(&mut clippy));
        let tested = run(&mut tests);
        tested.and(linted.join().expect("running a command does not panic"))
    })
}

fn say_releases() -> Result<()> {
    let versions = Vec::from_iter(tools::etcds()?.into_iter().map(|build| build.version));
    eprintln!("==> Testing on etcd {}", versions.join(", "));
    for series in tools::missing_series()? {
        eprintln!(
            "==> Skipped etcd {series} and the tests that need it: put a release of it in ETCD_RELEASES"
        );
    }
    Ok(())
}

/// Without the faults after which Kubernetes itself needs minutes.
fn short_campaign() -> Result<()> {
    run_cargo(
        "xtask chaos --seed=1 --minutes=1 --clusters=2 \
         --without=power-off,cut-node,fill-disk,api-server-away,wipe-quorum",
    )
}

pub fn e2e(args: &[String]) -> Result<()> {
    ensure!(
        e2e_command(args)?.status()?.success(),
        "the end-to-end tests failed"
    );
    Ok(())
}

/// Builds and starts all that the tests need.
fn e2e_command(args: &[String]) -> Result<Command> {
    let (release, args): (Vec<_>, Vec<_>) = args.iter().partition(|it| *it == "--release");
    let args = &args;
    say_releases()?;
    let mut build = cargo::command();
    build.args(["test", "--workspace", "--test=e2e", "--no-run"]);
    let tests = cargo::executable(build, "e2e", &[])?;
    let image = testbed::up_with_operator(!release.is_empty())?;
    // Nothing can be installed from inside the testbed.
    tools::lua()?;
    tools::conda_program("age", "age-keygen")?;
    let chosen = output(
        Command::new(&tests)
            .args(["--ignored", "--list"])
            .args(args),
    )?;
    let mut command = testbed::command(tests)?;
    if chosen.contains("previous_release::long_") {
        command.env(previous::IMAGE_VARIABLE, previous::load_image()?);
    }
    command.env(IMAGE_VARIABLE, image).current_dir(repository());
    // The tests mostly wait, but each runs a manager and several etcds.
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", "3");
    }
    command.arg("--ignored").args(args);
    Ok(command)
}

pub fn simulate(histories: u64, seed: u64) -> Result<()> {
    let mut test = cargo::command();
    test.args(["test", "--workspace", "--locked", "--lib"]);
    // A few histories take less time than an optimised build.
    let optimised = "--config=profile.dev.package.etcd-operator.opt-level=3";
    test.args((histories > 1000).then_some(optimised));
    test.args(["sim::many_histories", "--", "--ignored", "--nocapture"]);
    test.env("SIMULATE_HISTORIES", histories.to_string());
    run(test.env("SIMULATE_SEED", seed.to_string()))
}
