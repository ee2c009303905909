//! Continuous backup: how fast the log is replayed, and how closely it follows etcd.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::{Txn, TxnOp};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tempfile::TempDir;

use super::measure::{cost, peak_memory, summary};
use super::{Bench, Target, data};
use testkit::local::{Etcd, Minio, Port};
use testkit::process::{Server, output};
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, wait_until};

const MIB: f64 = (1 << 20) as f64;
const REVISIONS: usize = 50_000;
const WRITES_PER_SECOND: u32 = 2000;
const WRITE_FOR: u32 = 20;
const FLUSH_SECONDS: f64 = 5.0;
const WRITES_IN_FLIGHT: usize = 256;

type Variables = Vec<(&'static str, String)>;

/// Updates to 10,000 Pods, the same ones every time.
fn pods() -> impl Iterator<Item = (String, String)> {
    updates_to(10_000)
}

pub(super) fn updates_to(count: usize) -> impl Iterator<Item = (String, String)> {
    let mut rng = Rng::with_seed(2);
    let objects = std::iter::repeat_with(move || data::object(&mut rng));
    let pods = objects.filter(|(key, _)| key.starts_with("/registry/pods/"));
    (pods.enumerate())
        .map(move |(i, (_, pod))| (format!("/registry/pods/team/pod-{}", i % count), pod))
}

pub async fn replay(bench: &Bench) -> Result<()> {
    let revisions = pods().take(10 * REVISIONS).map(|put| vec![put]);
    let folder = kept_log(bench, "log", revisions).await?;
    let measure = |revisions: usize| {
        let once = |_| {
            let scratch = TempDir::new_in(tools::home())?;
            let mut restore = Command::new(&bench.executable);
            restore
                .env_clear()
                .arg("restore-agent")
                .arg(folder.join(""));
            restore.arg(format!("--revision={}", revisions + 1));
            let _quiet = bench.quiet()?;
            cost(
                restore.arg("--data-dir").arg(scratch.path()),
                scratch.path(),
            )
        };
        anyhow::Ok(summary(
            &(0..bench.options.runs)
                .map(once)
                .collect::<Result<Vec<_>>>()?,
        ))
    };
    let (short, long) = (measure(REVISIONS)?, measure(10 * REVISIONS)?);

    let etcd = Etcd::start().await?;
    let (mut client, writes) = (etcd.client().await?, Vec::from_iter(pods().take(REVISIONS)));
    let bytes: usize = writes.iter().map(|(_, value)| value.len()).sum();
    let mut fed = 0.0;
    // In parts, so that other jobs get the machine in between.
    for part in writes.chunks(REVISIONS / 5) {
        let _quiet = bench.quiet()?;
        let started = Instant::now();
        for (key, value) in part {
            client.put(key.as_str(), value.as_str(), None).await?;
        }
        fed += started.elapsed().as_secs_f64();
    }

    let detail = format!(
        "{:.2} s against {fed:.1} s, values of {} bytes",
        short.seconds,
        bytes / REVISIONS
    );
    bench.figure(
        "50,000 revisions: speed over etcd's",
        fed / short.seconds,
        "x",
        Target::AtLeast(20.0),
        detail,
    );
    let (growth, detail) = (
        long.seconds / short.seconds / 10.0,
        format!("{:.2} s", long.seconds),
    );
    bench.figure(
        "500,000: time for each, over 50,000",
        growth,
        "x",
        Target::AtMost(1.25),
        detail,
    );
    let detail = format!("{:.0} MiB at 50,000", short.peak_memory as f64 / MIB);
    bench.figure(
        "500,000: peak memory",
        long.peak_memory as f64 / MIB,
        "MiB",
        Target::AtMost(96.0),
        detail,
    );
    Ok(())
}

/// A backup folder with an empty snapshot and these transactions in its log, made once and kept.
pub(super) async fn kept_log(
    bench: &Bench,
    name: &str,
    revisions: impl Iterator<Item = Vec<(String, String)>>,
) -> Result<PathBuf> {
    let folder = tools::home().join("bench").join(name);
    let _lock = tools::lock("bench-log")?;
    if folder.join("generated").exists() {
        return Ok(folder);
    }
    eprintln!("Generating a log in {}", folder.display());
    let _ = std::fs::remove_dir_all(&folder);
    let etcd = Etcd::new(&tools::etcd(Release::Newest)?)?.with_arg("--unsafe-no-fsync");
    let etcd = etcd
        .with_arg("--quota-backend-bytes=8589934592")
        .with_arg("--snapshot-count=5000")
        .started()
        .await?;
    let agent = Agent::start(
        bench,
        &etcd,
        vec![("STORE_URL", folder.display().to_string())],
    )
    .await?;
    let client = etcd.client().await?;
    let mut last = 1;
    let commit = |puts: Vec<(String, String)>| {
        last += 1;
        let mut client = client.kv_client();
        let puts = (puts.into_iter()).map(|(key, value)| TxnOp::put(key, value, None));
        let txn = Txn::new().and_then(Vec::from_iter(puts));
        async move { client.txn(txn).await.map(drop) }
    };
    stream::iter(revisions)
        .map(Ok)
        .try_for_each_concurrent(WRITES_IN_FLIGHT, commit)
        .await?;
    agent.wait_for(last).await?;
    std::fs::write(folder.join("generated"), "")?;
    Ok(folder)
}

pub async fn lag(bench: &Bench) -> Result<()> {
    let count = (WRITES_PER_SECOND * WRITE_FOR) as usize;
    // Pods fill segments long before the interval ends; small values have to wait for it.
    let small = (0..count).map(|i| (format!("/small/{}", i % 10_000), format!("{i:0100}")));
    for (what, writes) in [
        ("Pods", Vec::from_iter(pods().take(count))),
        ("100 bytes", small.collect()),
    ] {
        let (etcd, minio) = tokio::try_join!(Etcd::start(), Minio::start())?;
        let mut location = minio.s3.agent_env();
        location.push(("S3_KEY", "backups/".into()));
        let agent = Agent::start(bench, &etcd, location.clone()).await?;
        let _quiet = bench.quiet()?;
        let (rate, lag) = write_and_follow(&etcd, || agent.archived(), writes).await?;
        let memory = peak_memory(agent.process.id()) as f64 / MIB;
        ensure_restores(bench, location, count as i64 + 1)?;
        let steady = Target::AtLeast(f64::from(WRITES_PER_SECOND) * 0.98);
        bench.figure(format!("{what}: writes a second"), rate, "", steady, "");
        let detail = format!("flush interval {FLUSH_SECONDS} s");
        bench.figure(
            format!("{what}: longest wait for the store"),
            lag,
            "s",
            Target::AtMost(FLUSH_SECONDS + 1.0),
            detail,
        );
        bench.figure(
            format!("{what}: peak memory"),
            memory,
            "MiB",
            Target::AtMost(48.0),
            "",
        );
    }
    Ok(())
}

/// Each folder has a store and an agent of its own, as the manager deploys them.
pub async fn mirror_lag(bench: &Bench) -> Result<()> {
    let count = (WRITES_PER_SECOND * WRITE_FOR) as usize;
    for (what, first_is_down) in [("both stores up", false), ("first store down", true)] {
        let (etcd, mut first, mirror) =
            tokio::try_join!(Etcd::start(), Minio::start(), Minio::start())?;
        let folder = |minio: &Minio| [minio.s3.agent_env(), vec![("S3_KEY", "c/".into())]].concat();
        let _first_agent = Agent::start(bench, &etcd, folder(&first)).await?;
        let agent = Agent::start(bench, &etcd, folder(&mirror)).await?;
        if first_is_down {
            first.kill();
        }
        let _quiet = bench.quiet()?;
        let writes = (0..count).map(|i| (format!("/small/{}", i % 10_000), format!("{i:01000}")));
        let (rate, lag) = write_and_follow(&etcd, || agent.archived(), writes.collect()).await?;
        ensure_restores(bench, folder(&mirror), count as i64 + 1)?;
        let steady = Target::AtLeast(f64::from(WRITES_PER_SECOND) * 0.98);
        bench.figure(
            format!("{what}: writes a second"),
            rate,
            "",
            steady,
            "values of 1,000 bytes",
        );
        let (target, detail) = (
            Target::AtMost(FLUSH_SECONDS + 10.0),
            format!("flush interval {FLUSH_SECONDS} s"),
        );
        bench.figure(
            format!("{what}: the mirror's longest wait"),
            lag,
            "s",
            target,
            detail,
        );
    }
    Ok(())
}

/// The standby polls as it does in its Pod.
pub async fn standby_lag(bench: &Bench) -> Result<()> {
    let count = (WRITES_PER_SECOND * WRITE_FOR) as usize;
    let small = (0..count).map(|i| (format!("/small/{}", i % 10_000), format!("{i:01000}")));
    for (what, writes) in [
        ("Pods", Vec::from_iter(pods().take(count))),
        ("1,000 bytes", small.collect()),
    ] {
        let (etcd, minio) = tokio::try_join!(Etcd::start(), Minio::start())?;
        let location = [minio.s3.agent_env(), vec![("S3_KEY", "c/".into())]].concat();
        let _log = Agent::start(bench, &etcd, location.clone()).await?;
        let (port, scratch) = (Port::reserve()?, TempDir::new_in(tools::home())?);
        let mut standby = command(&bench.executable, "standby-agent", &location);
        standby.args(["--status-bind-address", &port.address(), "--data-dir"]);
        standby.arg(scratch.path().join("data"));
        let standby = Server::spawn(standby, &scratch.path().join("log"))?;
        let reached = || async {
            let status = testkit::http::get(&port.address(), "/status").await?;
            let status: Value = serde_json::from_str(&status)?;
            status["standby"]["data"]["revision"]
                .as_i64()
                .context(status)
        };
        testkit::wait_for("the standby's data", TIMEOUT, reached).await?;
        let _quiet = bench.quiet()?;
        let (rate, lag) = write_and_follow(&etcd, reached, writes).await?;
        let steady = Target::AtLeast(f64::from(WRITES_PER_SECOND) * 0.98);
        bench.figure(format!("{what}: writes a second"), rate, "", steady, "");
        let (target, detail) = (
            Target::AtMost(FLUSH_SECONDS + 5.0),
            format!("flush interval {FLUSH_SECONDS} s"),
        );
        bench.figure(
            format!("{what}: the standby's longest lag"),
            lag,
            "s",
            target,
            detail,
        );
        let memory = peak_memory(standby.id()) as f64 / MIB;
        bench.figure(
            format!("{what}: peak memory"),
            memory,
            "MiB",
            Target::AtMost(96.0),
            "",
        );
    }
    Ok(())
}

/// The rate that etcd kept up, and the longest time from a write's reply until its revision was `reached`.
async fn write_and_follow<F: Future<Output = Result<i64>>>(
    etcd: &Etcd,
    reached: impl Fn() -> F,
    writes: Vec<(String, String)>,
) -> Result<(f64, f64)> {
    let (client, count) = (etcd.client().await?, writes.len());
    let (waiting, done, started) = (RefCell::new(Vec::new()), Cell::new(false), Instant::now());
    let put = |(index, (key, value))| {
        let (mut client, waiting) = (client.kv_client(), &waiting);
        async move {
            tokio::time::sleep_until(
                (started + Duration::from_secs(1) * index / WRITES_PER_SECOND).into(),
            )
            .await;
            let reply = client.put(key, value, None).await?;
            waiting.borrow_mut().push((
                reply.header().context("no header")?.revision(),
                Instant::now(),
            ));
            anyhow::Ok(())
        }
    };
    let write = async {
        stream::iter((0..).zip(writes))
            .map(Ok)
            .try_for_each_concurrent(WRITES_IN_FLIGHT, put)
            .await?;
        done.set(true);
        Ok(count as f64 / started.elapsed().as_secs_f64())
    };
    let follow = async {
        let mut longest = Duration::ZERO;
        while !done.get() || !waiting.borrow().is_empty() {
            ensure!(started.elapsed() < TIMEOUT, "the log does not catch up");
            tokio::time::sleep(Duration::from_millis(20)).await;
            let archived = reached().await?;
            let mut waiting = waiting.borrow_mut();
            let stored = waiting.extract_if(.., |(revision, _)| *revision <= archived);
            longest = stored
                .map(|(_, acknowledged)| acknowledged.elapsed())
                .fold(longest, Duration::max);
        }
        Ok(longest.as_secs_f64())
    };
    tokio::try_join!(write, follow)
}

/// The lag is what the agent says, so its word is checked against the store.
fn ensure_restores(bench: &Bench, location: Variables, revision: i64) -> Result<()> {
    let scratch = TempDir::new_in(tools::home())?;
    let mut restore = command(&bench.executable, "restore-agent", &location);
    output(
        restore
            .arg(format!("--revision={revision}"))
            .arg("--data-dir")
            .arg(scratch.path()),
    )
    .map(drop)
}

fn command(executable: &Path, role: &str, variables: &Variables) -> Command {
    let mut command = Command::new(executable);
    command.env_clear().arg(role).envs(variables.clone());
    command
}

/// A `log-agent` that compresses, and the snapshot that it starts from.
pub(super) struct Agent {
    process: Server,
    port: Port,
    _output: TempDir,
}

impl Agent {
    pub async fn start(bench: &Bench, etcd: &Etcd, mut variables: Variables) -> Result<Self> {
        let (port, folder) = (Port::reserve()?, TempDir::new()?);
        variables.extend([
            ("ETCD_ENDPOINTS", etcd.client_url()),
            ("SNAPSHOT_COMPRESSION", "zstd".into()),
            ("LOG_FLUSH_INTERVAL", format!("{FLUSH_SECONDS}s")),
            ("LOG_METRICS_BIND_ADDRESS", port.address()),
        ]);
        output(&mut command(
            &bench.executable,
            "snapshot-agent",
            &variables,
        ))?;
        let process = Server::spawn(
            command(&bench.executable, "log-agent", &variables),
            &folder.path().join("log"),
        )?;
        let agent = Self {
            process,
            port,
            _output: folder,
        };
        agent.wait_for(1).await.map(|()| agent)
    }

    async fn archived(&self) -> Result<i64> {
        let status = testkit::http::get(&self.port.address(), "/status").await?;
        let status: Value = serde_json::from_str(&status)?;
        Ok(status["archived"]["revision"].as_i64().unwrap_or(0))
    }

    pub async fn wait_for(&self, revision: i64) -> Result<()> {
        wait_until("the log to catch up", TIMEOUT, || async {
            Ok(self.archived().await? >= revision)
        })
        .await
    }
}
