//! Processes that outlive their starter. Each is PID 1 of a PID namespace, so that one kill ends
//! all that it started, and its mounts with it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{network, retry, state_dir, tool};
use crate::process::log_to;

/// A process ID with its start time, which tells it from a later process of the same number.
#[derive(PartialEq)]
struct Process {
    pid: i32,
    started: String,
}

impl Process {
    /// Reads the format of `/proc/PID/stat`. A zombie is no process.
    fn parse(stat: &str) -> Option<Self> {
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| *state != "Z")?;
        Some(Self {
            pid: stat.split(' ').next()?.parse().ok()?,
            started: fields.nth(18)?.into(),
        })
    }

    fn find(pid: i32) -> Option<Self> {
        Self::parse(&fs::read_to_string(format!("/proc/{pid}/stat")).ok()?)
    }

    fn lives(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }
}

fn record(name: &str) -> PathBuf {
    state_dir().join("daemons").join(name)
}

fn running(name: &str) -> Option<Process> {
    Process::parse(&fs::read_to_string(record(name)).ok()?).filter(Process::lives)
}

pub fn is_running(name: &str) -> bool {
    running(name).is_some()
}

pub fn names() -> Vec<String> {
    let entries = fs::read_dir(state_dir().join("daemons"));
    let entries = entries.into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.collect()
}

/// Starts `program` in a network namespace, unless it runs already. Says whether it did.
pub fn start(name: &str, namespace: &str, program: &Command) -> Result<bool> {
    if is_running(name) {
        return Ok(false);
    }
    fs::create_dir_all(state_dir().join("daemons"))?;
    // The daemon records itself, so a starter that is killed leaves none unrecorded.
    let record_self = r#"cat /proc/$$/stat > "$0" && exec "$@""#;
    let mut launch = tool("setsid")?;
    launch
        .args(["--fork", "sh", "-c", record_self])
        .arg(record(name))
        .args(["nsenter", &network::enter(namespace)])
        .args(["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .arg(program.get_program())
        .args(program.get_args())
        .envs((program.get_envs()).filter_map(|(name, value)| Some((name, value?))))
        .current_dir(state_dir());
    log_to(&mut launch, &state_dir().join(format!("logs/{name}.log")))?;
    ensure!(launch.status()?.success(), "cannot start {name}");
    retry(name, || {
        ensure!(is_running(name), "it does not run");
        Ok(true)
    })
}

pub fn kill(name: &str) -> Result<()> {
    let Some(outer) = running(name) else {
        return Ok(());
    };
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.pid));
    let init = (children.ok()).and_then(|pids| Process::find(pids.trim().parse().ok()?));
    if let Some(pid) = Pid::from_raw(outer.pid) {
        let _ = kill_process(pid, Signal::KILL);
    }
    // A namespace's first process is the last to end.
    retry(&format!("{name} to end"), || {
        let lives = outer.lives() || init.as_ref().is_some_and(Process::lives);
        ensure!(!lives, "it still runs");
        Ok(())
    })
}

pub fn kill_all() -> Result<()> {
    names().iter().try_for_each(|name| kill(name))
}
