//! A replay that has to compact: its disk, memory and speed.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use tempfile::TempDir;

use super::log::{kept_log, updates_to};
use super::measure::{Cost, cost, summary};
use super::{Bench, Target};
use testkit::local::Etcd;
use testkit::tools;

const MIB: f64 = (1 << 20) as f64;
const QUOTA: usize = 64 << 20;
/// About half of the quota.
const PODS: usize = 4000;
/// The baseline writes this many, since the whole log would take it minutes.
const SAMPLE: usize = 4000;
/// More than a compaction holds in memory at once.
const SMALL_KEYS: usize = 600_000;
const PUTS_IN_A_TXN: usize = 100;

pub async fn replay(bench: &Bench) -> Result<()> {
    let ten_quotas = || {
        updates_to(PODS).scan(0, |written, put| {
            let is_wanted = *written < 10 * QUOTA;
            *written += put.1.len();
            is_wanted.then(|| vec![put])
        })
    };
    let folder = kept_log(bench, "log-of-ten-quotas", ten_quotas()).await?;
    let revisions = ten_quotas().count();
    let (replay, size) = restore(bench, &folder, QUOTA)?;
    let fed = seconds_for_each_put(bench).await? * revisions as f64;
    bench.figure(
        "ten quotas: speed over etcd's",
        fed / replay.seconds,
        "x",
        Target::AtLeast(10.0),
        format!(
            "{revisions} revisions in {:.2} s, against {fed:.0} s at the rate of {SAMPLE}",
            replay.seconds
        ),
    );
    show_space(bench, "ten quotas", replay, size);

    let txn = |first: usize| {
        let put = |n: usize| (format!("/small/{}", n % SMALL_KEYS), format!("{n:020}"));
        Vec::from_iter((first..first + PUTS_IN_A_TXN).map(put))
    };
    let twice = (0..2 * SMALL_KEYS).step_by(PUTS_IN_A_TXN).map(txn);
    let folder = kept_log(bench, "log-of-small-keys", twice).await?;
    let (replay, size) = restore(bench, &folder, 2 * QUOTA)?;
    show_space(bench, "600,000 keys", replay, size);
    Ok(())
}

/// The cost, and the size of the restored database, which holds only the live keys.
fn restore(bench: &Bench, folder: &Path, quota: usize) -> Result<(Cost, u64)> {
    let (mut costs, mut size) = (Vec::new(), 0);
    for _ in 0..bench.options.runs {
        let scratch = TempDir::new_in(tools::home())?;
        let mut restore = Command::new(&bench.executable);
        restore.env_clear().arg("restore-agent");
        restore.arg(folder.join(""));
        restore.arg(format!("--quota-backend-bytes={quota}"));
        restore.arg("--data-dir").arg(scratch.path());
        let _quiet = bench.quiet()?;
        costs.push(cost(&mut restore, scratch.path())?);
        size = std::fs::metadata(scratch.path().join("member/snap/db"))?.len();
    }
    Ok((summary(&costs), size))
}

async fn seconds_for_each_put(bench: &Bench) -> Result<f64> {
    let etcd = Etcd::start().await?;
    let mut client = etcd.client().await?;
    let writes = Vec::from_iter(updates_to(PODS).take(SAMPLE));
    let (_quiet, started) = (bench.quiet()?, Instant::now());
    for (key, value) in writes {
        client.put(key, value, None).await?;
    }
    Ok(started.elapsed().as_secs_f64() / SAMPLE as f64)
}

fn show_space(bench: &Bench, what: &str, replay: Cost, size: u64) {
    let (peak, size) = (replay.peak_disk as f64 / MIB, size as f64 / MIB);
    bench.figure(
        format!("{what}: peak disk over the live keys'"),
        peak / size,
        "x",
        Target::AtMost(1.6),
        format!("{peak:.0} MiB against {size:.0} MiB"),
    );
    bench.figure(
        format!("{what}: peak memory"),
        replay.peak_memory as f64 / MIB,
        "MiB",
        Target::AtMost(96.0),
        format!("in {:.2} s", replay.seconds),
    );
}
