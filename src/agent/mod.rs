//! The agents: short pipelines over etcd, the stores and the data directory.

mod access;
pub mod check;
pub mod check_image;
pub mod copy;
pub mod inspect;
pub mod keys;
pub mod log;
mod replay;
pub mod restore;
pub mod snapshot;
pub mod standby;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::agent_api::{Contract, Invocation, REFUSED_STATUS, Report, text};
use crate::store;

const TERMINATION_LOG: &str = "/dev/termination-log";
/// The kubelet keeps 4096 bytes of a termination message.
const MESSAGE_LIMIT: usize = 4000;
/// Twice this fits in a Pod's default grace period.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(10);

/// A failure that another attempt would only repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

/// Runs one agent as the whole process. `args` follow the role's name.
///
/// At the time limit or on a signal the future is dropped, so `work` cleans up in `Drop`.
pub fn main<C: Contract>(
    args: impl IntoIterator<Item = OsString>,
    work: impl AsyncFnOnce(C) -> Result<Report>,
) -> ExitCode {
    let mut report_path = Path::new(TERMINATION_LOG)
        .exists()
        .then(|| PathBuf::from(TERMINATION_LOG));
    let outcome =
        Invocation::<C>::parse(args, |name| std::env::var_os(name)).and_then(|invocation| {
            report_path = invocation.report_path.or(report_path.take());
            supervise(
                work(invocation.job),
                C::HANDLES_SIGNALS,
                invocation.timeout.or(C::TIME_LIMIT),
            )
        });
    let (message, code) = match outcome {
        Ok(report) => (report.to_message(), ExitCode::SUCCESS),
        Err(error) => {
            let cause = match error.downcast_ref::<clap::Error>() {
                Some(help) if !help.use_stderr() => {
                    let _ = help.print();
                    return ExitCode::SUCCESS;
                }
                Some(usage) => {
                    let usage = usage.to_string();
                    format!(
                        "{}; see --help",
                        usage
                            .lines()
                            .next()
                            .unwrap_or_default()
                            .trim_start_matches("error: ")
                    )
                }
                None => format!("{error:#}").replace('\n', " "),
            };
            let mut line = format!("{} agent failed: {cause}", C::AGENT);
            let _ = writeln!(std::io::stderr(), "{line}");
            line.truncate(line.floor_char_boundary(MESSAGE_LIMIT));
            match error.is::<Refused>() {
                true => (line, REFUSED_STATUS.into()),
                false => (line, ExitCode::FAILURE),
            }
        }
    };
    if let Some(path) = report_path
        && let Err(error) = std::fs::write(&path, message)
    {
        let _ = writeln!(
            std::io::stderr(),
            "cannot write the report to {}: {error}",
            path.display()
        );
    }
    code
}

/// Prints a line of result. Unlike `println!`, it survives a closed pipe.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Listens on `HOST:PORT` or `:PORT`. `setting` tells the reader of an error what to change.
async fn listen(address: &str, setting: &str) -> Result<TcpListener> {
    let listener = match address.strip_prefix(':') {
        // Some hosts have no IPv6.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    listener.with_context(|| format!("listen on {address:?} ({setting})"))
}

fn supervise(
    work: impl Future<Output = Result<Report>>,
    handles_signals: bool,
    limit: Option<Duration>,
) -> Result<Report> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let filter = tracing_subscriber::EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| "error,etcd_operator=info".into());
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(false)
        .try_init();
    // A thread for each core of a large node would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .context("start the runtime")?;
    let outcome = runtime.block_on(async {
        let outcome = until_stopped(work, handles_signals, limit).await;
        let _ = tokio::time::timeout(CLEAN_UP_LIMIT, store::finish_clean_ups()).await;
        outcome
    });
    runtime.shutdown_timeout(CLEAN_UP_LIMIT);
    outcome
}

/// Resolves to the name of the first signal that asks the process to end.
fn stop_signal() -> Result<impl Future<Output = &'static str>> {
    // PID 1 has no default action for signals: without handlers it would ignore them.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        }
    })
}

async fn until_stopped(
    work: impl Future<Output = Result<Report>>,
    handles_signals: bool,
    limit: Option<Duration>,
) -> Result<Report> {
    let signal = stop_signal()?;
    let limit = limit.unwrap_or(Duration::MAX);
    tokio::select! {
        outcome = work => outcome,
        name = signal, if !handles_signals => bail!("stopped by {name}"),
        () = tokio::time::sleep(limit) => bail!("gave up after {}; --timeout (AGENT_TIMEOUT) allows longer", text::show_duration(limit)),
    }
}
