//! What one process costs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const SAMPLE_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub seconds: f64,
    /// The kernel's high-water mark of resident memory, in bytes.
    pub peak_memory: u64,
    /// Bytes that the process sent to a disk.
    pub written: u64,
    /// The most that the watched folder took on disk.
    pub peak_disk: u64,
}

/// Runs a command that must succeed, watching the size of `folder`.
pub fn cost(command: &mut Command, folder: &Path) -> Result<Cost> {
    let started = Instant::now();
    let child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let pid = child.id();
    let waiter = std::thread::spawn(move || (child.wait_with_output(), started.elapsed()));
    let mut cost = Cost::default();
    loop {
        let finished = waiter.is_finished();
        cost.peak_disk = cost.peak_disk.max(disk_use(folder));
        if finished {
            break;
        }
        cost.peak_memory = cost.peak_memory.max(peak_memory(pid));
        cost.written = cost.written.max(proc_field(pid, "io", "write_bytes:"));
        std::thread::sleep(SAMPLE_EVERY);
    }
    let (output, elapsed) = waiter.join().expect("waiting does not panic");
    let output = output?;
    ensure!(
        output.status.success(),
        "{:?} failed: {}",
        command.get_program(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(Cost {
        seconds: elapsed.as_secs_f64(),
        ..cost
    })
}

/// The median time, and the worst of everything else.
pub fn summary(costs: &[Cost]) -> Cost {
    let worst = |field: fn(&Cost) -> u64| costs.iter().map(field).max().unwrap_or(0);
    Cost {
        seconds: median(costs.iter().map(|cost| cost.seconds)),
        peak_memory: worst(|cost| cost.peak_memory),
        written: worst(|cost| cost.written),
        peak_disk: worst(|cost| cost.peak_disk),
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

/// The most resident memory that a running process has had, in bytes.
pub fn peak_memory(pid: u32) -> u64 {
    proc_field(pid, "status", "VmHWM:") << 10
}

/// The resident memory of a running process that is not mapped from a file, in bytes.
pub fn private_memory(pid: u32) -> u64 {
    proc_field(pid, "status", "RssAnon:") << 10
}

/// The CPU seconds that a running process has used so far, in the kernel too.
pub fn cpu(pid: u32) -> f64 {
    clock_ticks(pid, 14)
}

/// The same for all the children that this process has waited for.
pub fn cpu_of_children() -> f64 {
    clock_ticks(std::process::id(), 16)
}

/// The sum, in seconds, of the field that proc_pid_stat(5) numbers `first` and the next.
fn clock_ticks(pid: u32, first: usize) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    // The second field is the name, which may hold spaces.
    let from_third = text.rsplit(')').next().unwrap_or_default();
    let fields = from_third.split_whitespace().skip(first - 3).take(2);
    let ticks: f64 = fields.filter_map(|field| field.parse::<f64>().ok()).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

fn proc_field(pid: u32, file: &str, label: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    text.lines()
        .find_map(|line| {
            line.strip_prefix(label)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .unwrap_or(0)
}

fn disk_use(path: &Path) -> u64 {
    let below: u64 = std::fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| disk_use(&entry.path()))
        .sum();
    below
        + path
            .symlink_metadata()
            .map_or(0, |metadata| metadata.blocks() * 512)
}
