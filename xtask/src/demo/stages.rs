//! What the demo prints: each stage, its progress, and how long it took.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const HEARTBEAT: Duration = Duration::from_secs(20);

pub struct Stages {
    pub begun: usize,
    pub total: usize,
}

impl Stages {
    /// For work that reports its own progress.
    pub fn begin(&mut self, what: &str) -> Instant {
        self.begun += 1;
        println!("\n[{}/{}] {what}", self.begun, self.total);
        Instant::now()
    }

    pub fn end(start: Instant) {
        show(&format!("Done in {:.1} s", start.elapsed().as_secs_f64()));
    }

    pub async fn run<T>(&mut self, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let start = self.begin(what);
        // A thread, since some work blocks.
        let (running, ended) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                show(&format!("{} s so far", start.elapsed().as_secs()));
            }
        });
        let outcome = work.await;
        drop(running);
        outcome.inspect(|_| Self::end(start))
    }
}

pub fn show(text: &str) {
    text.lines().for_each(|line| println!("    {line}"));
}

/// Shows a command as one would type it after `program`, and its output as it comes.
pub fn show_running(program: &str, mut command: Command, args: &[&str]) -> Result<()> {
    show(&format!("$ {program} {}", args.join(" ")));
    let (reader, writer) = std::io::pipe()?;
    command.args(args).stdin(Stdio::null());
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // It holds the pipe open.
    drop(command);
    for line in BufReader::new(reader).lines() {
        println!("    {}", line?);
    }
    ensure!(child.wait()?.success(), "{program} failed");
    Ok(())
}
