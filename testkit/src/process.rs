//! Running other programs.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::{LazyLock, mpsc};

use anyhow::{Context, Result, anyhow, ensure};

/// Runs a command to its end and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let result = command.stdin(Stdio::null()).output();
    stdout_of(command, result)
}

/// The standard output of a command that succeeded, or an error with its stderr.
fn stdout_of(command: &Command, result: std::io::Result<Output>) -> Result<String> {
    let output = result.with_context(|| format!("cannot run {}", describe(command)))?;
    ensure!(
        output.status.success(),
        "{} failed ({}): {}",
        describe(command),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    format!("`{}`", words.join(" "))
}

/// Appends all that a command prints to `log`.
pub fn log_to(command: &mut Command, log: &Path) -> Result<()> {
    let file = File::options().create(true).append(true).open(log);
    let file = file.with_context(|| format!("cannot open {}", log.display()))?;
    command.stdin(Stdio::null());
    command.stdout(file.try_clone()?).stderr(file);
    Ok(())
}

pub fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// A server that is killed on drop and, on Linux, when this process is killed.
pub struct Server(Child);

impl Server {
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        type Request = (Command, mpsc::Sender<std::io::Result<Child>>);
        // The parent-death signal follows the spawning thread, so that thread must never end.
        static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
            let (sender, requests) = mpsc::channel::<Request>();
            std::thread::spawn(move || {
                for (mut command, reply) in requests {
                    let _ = reply.send(command.spawn());
                }
            });
            sender
        });

        log_to(&mut command, log)?;
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe {
            use rustix::process::{Signal, set_parent_process_death_signal};
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        let what = describe(&command);
        let (reply, answer) = mpsc::channel();
        let sent = SPAWNER.send((command, reply));
        sent.map_err(|_| anyhow!("the spawning thread has ended"))?;
        let child = answer.recv()?;
        Ok(Self(child.with_context(|| format!("cannot run {what}"))?))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) -> Result<()> {
        let pid = rustix::process::Pid::from_child(&self.0);
        Ok(rustix::process::kill_process(pid, signal)?)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command on this terminal.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status();
    let status = status.with_context(|| format!("cannot run {}", describe(command)))?;
    ensure!(status.success(), "{} failed ({status})", describe(command));
    Ok(())
}

/// [`output`] that does not block its thread, and kills the command when dropped.
pub async fn output_async(command: Command) -> Result<String> {
    let mut command = tokio::process::Command::from(command);
    let result = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let result = result.await;
    stdout_of(command.as_std(), result)
}
