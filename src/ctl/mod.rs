//! `kubectl etcd`: inspect and operate clusters, from outside Kubernetes.
//!
//! What only reads, or is one call to etcd, goes through a port-forward and needs no manager.
//! What disrupts members is asked of the operator, so that it passes the same gate as the rest.
//!
//! A new subcommand is a file in `command/`, a variant of its `Command`, and an arm of `run`.

mod client;
mod command;
mod completion;
mod follow;
mod objects;
mod options;
mod term;

use std::{ffi::OsString, process::ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, error::ErrorKind};
use tokio::signal::unix::{SignalKind, signal};

use command::Command;
pub use completion::complete;
use options::Options;

/// Look at the etcd clusters of etcd-operator, and operate them.
///
/// CLUSTER may be left out where the namespace has only one, or where -p names one of its Pods.
#[derive(Parser)]
#[command(name = "kubectl-etcd", version, no_binary_name = true)]
#[command(args_override_self = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

/// Ends the process with this status, and with no message of ours.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
struct Exit(u8);

/// `name` is what the user typed to get here, and `args` follow it.
pub fn main(name: &'static str, mut args: Vec<OsString>) -> ExitCode {
    if args.first().is_some_and(|first| first == "__complete") {
        return complete(args.split_off(1));
    }
    let matches = Cli::command().bin_name(name).try_get_matches_from(args);
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) => return usage(name, &error),
    };
    let Err(error) = block_on(command::run(cli.command, &cli.options)) else {
        return ExitCode::SUCCESS;
    };
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    term::failure(&format!("{error:#}"));
    ExitCode::FAILURE
}

fn usage(name: &str, error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
    } else {
        let text = error.to_string();
        let parts = text.trim_start_matches("error: ").split("\n\n");
        let cause = parts.take_while(|part| !part.starts_with("Usage") && !part.starts_with("For"));
        let cause = Vec::from_iter(cause.map(str::trim)).join("; ");
        term::failure(&format!("{cause}; see `{name} --help`"));
    }
    ExitCode::from(error.exit_code() as u8)
}

/// A signal drops `work`, which removes its temporary files.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .context("start the runtime")?;
    let outcome = runtime.block_on(async {
        let mut hangup = signal(SignalKind::hangup())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = Box::pin(work) => outcome,
            _ = hangup.recv() => Err(Exit(129).into()),
            _ = interrupt.recv() => Err(Exit(130).into()),
            _ = terminate.recv() => Err(Exit(143).into()),
        }
    });
    // A confirmation prompt may still be waiting for its answer on a thread.
    runtime.shutdown_background();
    outcome
}
