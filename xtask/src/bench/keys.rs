//! Reading one object and restoring one tenant, against restoring everything and starting an etcd.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, DeleteOptions, GetOptions};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::log::{Agent, updates_to};
use super::measure::{Cost, cost, median, summary};
use super::{Bench, Target, data};
use testkit::local::Etcd;
use testkit::process::output;
use testkit::tools::{self, Release};

const MIB: f64 = (1 << 20) as f64;
const REVISIONS: usize = 50_000;
const TENANT: &str = "/tenant-a/";
const TENANT_KEYS: usize = 20_000;
/// The baseline's puts are timed for so many keys, and scaled to all.
const SAMPLE: usize = 500;
const IN_LOG: &str = "/registry/pods/team/pod-7";
const QUOTA: &str = "--quota-backend-bytes=8589934592";

/// A backup folder, made once and kept.
#[derive(Serialize, Deserialize)]
struct Backups {
    folder: PathBuf,
    /// A Pod of the tenant, which only the snapshot has.
    in_snapshot: String,
    /// After 50,000 revisions of log, and after ten times that.
    times: Vec<Timestamp>,
}

pub async fn run(bench: &Bench) -> Result<()> {
    let backups = backups(bench).await?;
    let (time, much_later) = (backups.times[0], backups.times[1]);
    let (mut started, mut reads, mut last) = (Vec::new(), [Vec::new(), Vec::new()], None);
    for _ in 0..bench.options.runs {
        drop(last.take());
        let _quiet = bench.quiet()?;
        let since = Instant::now();
        let etcd = whole_restore(bench, &backups, time).await?;
        etcd.etcdctl(["get", IN_LOG])?;
        started.push(since.elapsed().as_secs_f64());
        for (key, costs) in [&backups.in_snapshot, IN_LOG].into_iter().zip(&mut reads) {
            costs.push(measured(&mut get(bench, &backups, key, time)?)?);
            let expected = etcd.etcdctl(["get", key, "--print-value-only"])?;
            ensure!(
                output(&mut get(bench, &backups, key, time)?)? == expected,
                "{key} differs"
            );
        }
        last = Some(etcd);
    }
    let (started, etcd) = (median(started.into_iter()), last.context("no run")?);
    for (place, costs) in ["snapshot", "log"].into_iter().zip(&reads) {
        let seconds = summary(costs).seconds;
        let (what, detail) = (
            format!("an object in the {place}: speed"),
            format!("{seconds:.2} s against {started:.2} s"),
        );
        bench.figure(what, started / seconds, "x", Target::AtLeast(3.0), detail);
    }
    let long = {
        let _quiet = bench.quiet()?;
        measured(&mut get(bench, &backups, &backups.in_snapshot, much_later)?)?
    };
    memory(bench, "an object", summary(&reads.concat()), long);

    let mut client = etcd.client().await?;
    let (fetched, by_etcdctl, by_client) = key_by_key(bench, &etcd).await?;
    let (mut restores, mut longest) = (Vec::new(), Duration::ZERO);
    let times = (0..bench.options.runs).map(|_| time).chain([much_later]);
    for time in times {
        let (cost, wait) = restore_tenant(bench, &backups, &etcd, time).await?;
        let count = client.get(
            TENANT,
            Some(GetOptions::new().with_prefix().with_count_only()),
        );
        ensure!(
            count.await?.count() == TENANT_KEYS as i64,
            "keys are missing"
        );
        restores.push(cost);
        longest = longest.max(wait);
    }
    let (long, short) = (restores.pop().context("no run")?, summary(&restores));
    for (how, puts, target) in [
        ("etcdctl put", by_etcdctl, Target::AtLeast(10.0)),
        ("one client's puts", by_client, Target::None),
    ] {
        let detail = format!(
            "{:.2} s against {started:.1} + {fetched:.1} + {puts:.0} s",
            short.seconds
        );
        let speed = (started + fetched + puts) / short.seconds;
        bench.figure(
            format!("a tenant: speed over {how}"),
            speed,
            "x",
            target,
            detail,
        );
    }
    memory(bench, "a tenant", short, long);
    let what = "the other tenant's longest wait";
    bench.figure(what, longest.as_secs_f64(), "s", Target::AtMost(0.5), "");
    Ok(())
}

fn memory(bench: &Bench, what: &str, short: Cost, long: Cost) {
    for (log, cost) in [("", short), (", ten times the log", long)] {
        let (what, detail) = (
            format!("{what}{log}: peak memory"),
            format!("in {:.2} s", cost.seconds),
        );
        bench.figure(
            what,
            cost.peak_memory as f64 / MIB,
            "MiB",
            Target::AtMost(128.0),
            detail,
        );
    }
}

fn measured(command: &mut Command) -> Result<Cost> {
    let scratch = TempDir::new_in(tools::home())?;
    cost(command.env("TMPDIR", scratch.path()), scratch.path())
}

fn operator(bench: &Bench, role: &str, time: Timestamp) -> Command {
    let mut command = Command::new(&bench.executable);
    command
        .env_clear()
        .args(role.split(' '))
        .arg(format!("--time={time}"));
    command
}

fn get(bench: &Bench, backups: &Backups, key: &str, time: Timestamp) -> Result<Command> {
    let [_, prefix, _, namespace, name] = Vec::from_iter(key.split('/'))[..] else {
        anyhow::bail!("{key} is no Pod's key");
    };
    let mut get = operator(bench, "ctl keys get", time);
    get.args([
        &format!("pod/{name}"),
        "-n",
        namespace,
        "--etcd-prefix",
        prefix,
    ]);
    get.arg("--from").arg(&backups.folder);
    Ok(get)
}

/// With `restore-agent`, which is faster than `etcdutl` and alone can replay the log.
async fn whole_restore(bench: &Bench, backups: &Backups, time: Timestamp) -> Result<Etcd> {
    let etcd = Etcd::new(&tools::etcd(Release::Newest)?)?.with_arg(QUOTA);
    let mut restore = operator(bench, "restore-agent", time);
    restore
        .arg(&backups.folder)
        .arg("--data-dir")
        .arg(&etcd.data_dir);
    restore.args([
        "--name",
        &etcd.name,
        "--initial-cluster",
        &etcd.initial_cluster(),
    ]);
    output(restore.args(["--initial-advertise-peer-urls", &etcd.peer_url()]))?;
    etcd.started().await
}

/// The seconds to read the tenant, to put it with `etcdctl`, and to put it over one connection.
async fn key_by_key(bench: &Bench, etcd: &Etcd) -> Result<(f64, f64, f64)> {
    let mut client = etcd
        .client()
        .await?
        .kv_client()
        .max_decoding_message_size(usize::MAX);
    let sample = GetOptions::new().with_prefix().with_limit(SAMPLE as i64);
    let sample = client.get(TENANT, Some(sample)).await?;
    let scaled = |since: Instant| since.elapsed().as_secs_f64() * (TENANT_KEYS / SAMPLE) as f64;
    let _quiet = bench.quiet()?;
    let since = Instant::now();
    etcd.etcdctl(["get", TENANT, "--prefix"])?;
    let (fetched, since) = (since.elapsed().as_secs_f64(), Instant::now());
    for pair in sample.kvs() {
        etcd.etcdctl(["put", pair.key_str()?, pair.value_str()?])?;
    }
    let (by_etcdctl, since) = (scaled(since), Instant::now());
    for pair in sample.kvs() {
        client.put(pair.key(), pair.value(), None).await?;
    }
    Ok((fetched, by_etcdctl, scaled(since)))
}

/// Also the longest that another tenant's write took meanwhile.
async fn restore_tenant(
    bench: &Bench,
    backups: &Backups,
    etcd: &Etcd,
    time: Timestamp,
) -> Result<(Cost, Duration)> {
    let mut client = etcd.client().await?;
    let deleted = client
        .delete(TENANT, Some(DeleteOptions::new().with_prefix()))
        .await?;
    let seen = deleted.header().context("no header")?.revision();
    let mut restore = operator(bench, "key-restore-agent", time);
    restore
        .arg(&backups.folder)
        .args(["--endpoints", &etcd.client_url()]);
    restore.arg(format!(r#"--select={{"prefix":"{TENANT}"}}"#));
    restore.arg(format!("--as-of-revision={seen}"));
    let (_quiet, has_ended) = (bench.quiet()?, Cell::new(false));
    let restore = async {
        let cost = tokio::task::spawn_blocking(move || measured(&mut restore)).await?;
        has_ended.set(true);
        cost
    };
    let other_tenant = async {
        let (mut longest, mut ticks) = (
            Duration::ZERO,
            tokio::time::interval(Duration::from_millis(20)),
        );
        while !has_ended.get() {
            ticks.tick().await;
            let asked = Instant::now();
            client.put("/tenant-b/key", "value", None).await?;
            longest = longest.max(asked.elapsed());
        }
        Ok(longest)
    };
    tokio::try_join!(restore, other_tenant)
}

async fn backups(bench: &Bench) -> Result<Backups> {
    let root = tools::home().join("bench/keys");
    let (done, _lock) = (root.join("generated"), tools::lock("bench-keys")?);
    if !done.exists() {
        eprintln!("Generating a backup folder in {}", root.display());
        let _ = fs::remove_dir_all(&root);
        fs::create_dir_all(&root)?;
        serde_json::to_writer(
            File::create(root.join("new"))?,
            &generate(bench, &root).await?,
        )?;
        fs::rename(root.join("new"), &done)?;
    }
    Ok(serde_json::from_reader(File::open(done)?)?)
}

async fn generate(bench: &Bench, root: &Path) -> Result<Backups> {
    let (mut kept, file) = (data::etcd(1, None).await?, root.join("first.db"));
    kept.etcdctl(["snapshot".as_ref(), "save".as_ref(), file.as_os_str()])?;
    kept.stop().await?;
    let etcd = Etcd::new(&kept.build)?
        .with_arg(QUOTA)
        .with_arg("--unsafe-no-fsync");
    let mut restore = Command::new(kept.build.etcdutl());
    restore
        .args(["snapshot", "restore"])
        .arg(&file)
        .arg("--data-dir")
        .arg(&etcd.data_dir);
    output(&mut restore)?;
    fs::remove_file(file)?;
    let etcd = etcd.with_arg("--snapshot-count=5000").started().await?;
    let (client, mut rng) = (etcd.client().await?, Rng::with_seed(3));
    let tenant = (0..TENANT_KEYS).map(|_| data::object(&mut rng));
    let tenant =
        Vec::from_iter(tenant.map(|(key, value)| (key.replace("/registry/", TENANT), value)));
    let pod = tenant.iter().find(|(key, _)| key.contains("/pods/"));
    let in_snapshot = pod.context("the tenant has no Pod")?.0.clone();
    write(&client, tenant.into_iter()).await?;

    let folder = root.join("backups/");
    let agent = Agent::start(
        bench,
        &etcd,
        vec![("STORE_URL", folder.display().to_string())],
    )
    .await?;
    // One turn of values, so that making them does not take longer than writing them.
    let (updates, mut times) = (
        Vec::from_iter(updates_to(10_000).take(REVISIONS)),
        Vec::new(),
    );
    for turn in 1..=10 {
        agent
            .wait_for(write(&client, updates.iter().cloned()).await?)
            .await?;
        times.extend(matches!(turn, 1 | 10).then(Timestamp::now));
    }
    // The log covers a time once it has a later write.
    agent
        .wait_for(write(&client, updates.into_iter().take(1)).await?)
        .await?;
    Ok(Backups {
        folder,
        in_snapshot,
        times,
    })
}

/// One revision for each. Returns the last.
async fn write(client: &Client, pairs: impl Iterator<Item = (String, String)>) -> Result<i64> {
    let put = |(key, value)| {
        let mut client = client.kv_client();
        async move { client.put(key, value, None).await }
    };
    let replies = stream::iter(pairs).map(put).buffer_unordered(256);
    let revisions = replies.map_ok(|reply| reply.header().map_or(0, |it| it.revision()));
    Ok(revisions.try_fold(0, async |a, b| Ok(b.max(a))).await?)
}
