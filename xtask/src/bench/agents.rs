//! The agents against the stock tools, with etcd and MinIO on the same machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use object_store::ObjectStoreExt;
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use super::link::Link;
use super::measure::{Cost, cost, cpu, cpu_of_children, median, summary};
use super::store::Store;
use super::{Bench, Target, data};
use testkit::local::{Etcd, Identity, Pki};
use testkit::process::output;
use testkit::tools::{self, EtcdBuild};

const MIB: f64 = (1 << 20) as f64;
/// Time for each GiB may grow this much from the smallest size to the largest, or as the floor's does.
const LINEAR: f64 = 1.25;
const MEMBER: [&str; 3] = [
    "--name=m",
    "--initial-cluster=m=http://127.0.0.1:2380",
    "--initial-advertise-peer-urls=http://127.0.0.1:2380",
];

pub async fn snapshot(bench: &Bench) -> Result<()> {
    let mut races = Vec::new();
    for &gib in &bench.options.gib {
        let rig = Rig::start(bench, gib).await?;
        let baseline = || {
            vec![
                rig.etcdctl_save(),
                rig.upload(&rig.store.minio.s3.endpoint, "stock.db"),
            ]
        };
        let held = TempDir::new_in(tools::home())?;
        output(rig.etcdctl_save().current_dir(&held))?;
        let floor = || {
            let mut upload = rig.upload(&rig.store.minio.s3.endpoint, "stock.db");
            upload.current_dir(&held);
            vec![vec![rig.discard_stream()], vec![upload]]
        };
        let race = rig.race(baseline, floor, || rig.snapshot("run/")).await?;
        race.report(bench, gib, Target::None, 64.0);
        bench.figure(
            format!("{gib} GiB: time over the floor's"),
            race.ours.seconds / race.floor,
            "x",
            Target::AtMost(1.15),
            format!("{:.2} s against {:.2} s", race.ours.seconds, race.floor),
        );
        bench.figure(
            format!("{gib} GiB: written to local disk"),
            race.ours.written as f64 / MIB,
            "MiB",
            // Starting a program can dirty a block of access times.
            Target::AtMost(0.05),
            "",
        );
        races.push((gib, race));
    }
    report_linearity(bench, &races);
    Ok(())
}

pub async fn restore(bench: &Bench) -> Result<()> {
    let mut races = Vec::new();
    for &gib in &bench.options.gib {
        let mut rig = Rig::start(bench, gib).await?;
        let size = rig.keep_snapshot().await?;
        let baseline = || {
            let mut etcdutl = rig.command(rig.build.etcdutl());
            etcdutl
                .args(["snapshot", "restore", "stock.db", "--data-dir=data"])
                .args(MEMBER);
            vec![rig.download(&rig.store.minio.s3.endpoint), etcdutl]
        };
        let floor = || {
            let mut sync = rig.command("/bin/sync");
            sync.arg("stock.db");
            vec![vec![rig.download(&rig.store.minio.s3.endpoint), sync]]
        };
        let race = rig.race(baseline, floor, || rig.restore()).await?;
        race.report(bench, gib, Target::AtLeast(2.5), 64.0);
        let stock = race
            .steps
            .iter()
            .map(|step| step.peak_disk)
            .max()
            .unwrap_or(0) as f64
            / size;
        let detail = format!("stock tools {stock:.2}");
        bench.figure(
            format!("{gib} GiB: peak disk over the database's size"),
            race.ours.peak_disk as f64 / size,
            "x",
            Target::AtMost(1.05),
            detail,
        );
        races.push((gib, race));
    }
    report_linearity(bench, &races);
    Ok(())
}

pub async fn codecs(bench: &Bench) -> Result<()> {
    let (age, zstd) = (
        tools::conda_program("age", "age")?,
        tools::conda_program("zstd", "zstd")?,
    );
    let keys = TempDir::new()?;
    let (identity, keygen) = (
        keys.path().join("identity"),
        age.with_file_name("age-keygen"),
    );
    output(Command::new(&keygen).arg("-o").arg(&identity))?;
    let recipient = output(Command::new(&keygen).arg("-y").arg(&identity))?
        .trim()
        .to_owned();
    let mut races = Vec::new();
    for &gib in &bench.options.gib {
        let mut rig = Rig::start(bench, gib).await?;
        let baseline = || {
            let (mut compress, mut encrypt) = (rig.command(&zstd), rig.command(&age));
            compress.args(["-3", "-q", "stock.db"]);
            encrypt.args(["-r", &recipient, "-o", "stock.db.zst.age", "stock.db.zst"]);
            vec![
                rig.etcdctl_save(),
                compress,
                encrypt,
                rig.upload(&rig.store.minio.s3.endpoint, "stock.db.zst.age"),
            ]
        };
        let encoded = |rig: &Rig, folder| {
            let mut agent = rig.snapshot(folder);
            agent.args(["--compression=zstd", "--age-recipients", &recipient]);
            agent
        };
        let race = rig
            .race(baseline, Vec::new, || encoded(&rig, "run/"))
            .await?;
        race.report(bench, gib, Target::AtLeast(2.0), 96.0);
        races.push((gib, race));

        output(&mut encoded(&rig, "kept/"))?;
        rig.etcd.kill();
        let stored = rig
            .store
            .client
            .head(&"kept/snapshot.db.zst.age".into())
            .await?
            .size;
        rig.reset().await?;
        let _quiet = bench.quiet()?;
        let back = cost(
            rig.restore().arg("--age-identity").arg(&identity),
            rig.scratch.path(),
        )?;
        let detail = format!(
            "restored in {:.2} s from {:.0} MiB",
            back.seconds,
            stored as f64 / MIB
        );
        bench.figure(
            format!("{gib} GiB: peak memory of its restore"),
            back.peak_memory as f64 / MIB,
            "MiB",
            Target::AtMost(96.0),
            detail,
        );
    }
    report_linearity(bench, &races);
    Ok(())
}

/// The link sets the pace, so each side runs once.
pub async fn latency(bench: &Bench) -> Result<()> {
    for &gib in &bench.options.gib {
        let mut rig = Rig::start(bench, gib).await?;
        let link = Link::to(&rig.store.minio.s3.endpoint).await?;
        let scratch = rig.scratch.path().to_owned();
        let ours = |mut agent: Command| {
            let _quiet = bench.quiet()?;
            cost(agent.env("S3_ENDPOINT", &link.url), &scratch)
        };
        let up = ours(rig.snapshot("kept/"))?;
        rig.etcd.kill();
        let down = ours(rig.restore())?;
        rig.reset().await?;
        let single_down = cost(&mut rig.download(&link.url), &scratch)?;
        let single_up = cost(&mut rig.upload(&link.url, "stock.db"), &scratch)?;
        let mib = scratch.join("stock.db").metadata()?.len() as f64 / MIB;
        for (what, ours, single) in [("snapshot", up, single_up), ("restore", down, single_down)] {
            let detail = format!(
                "{:.0} against {:.0} MiB/s",
                mib / ours.seconds,
                mib / single.seconds
            );
            bench.figure(
                format!("{gib} GiB: {what} over one stream"),
                single.seconds / ours.seconds,
                "x",
                Target::AtLeast(3.0),
                detail,
            );
            bench.figure(
                format!("{gib} GiB: {what}'s peak memory"),
                ours.peak_memory as f64 / MIB,
                "MiB",
                Target::AtMost(96.0),
                "",
            );
        }
    }
    Ok(())
}

fn report_linearity(bench: &Bench, races: &[(u64, Race)]) {
    if let [(small, first), .., (large, last)] = races {
        let growth = |seconds: fn(&Race) -> f64| {
            (seconds(last) / *large as f64) / (seconds(first) / *small as f64)
        };
        let floor = Some(growth(|race| race.floor)).filter(|_| first.floor > 0.0);
        let detail = format!(
            "{}stock tools {:.2}, the agent's CPU {:.2}",
            floor.map_or(String::new(), |floor| format!("floor {floor:.2}, ")),
            growth(Race::stock_seconds),
            growth(|race| race.our_cpu[0])
        );
        bench.figure(
            format!("time for each GiB, {large} GiB over {small} GiB"),
            growth(|race| race.ours.seconds),
            "x",
            Target::AtMost((floor.unwrap_or(0.0).max(LINEAR) * 100.0).round() / 100.0),
            detail,
        );
    }
}

/// CPU seconds of the commands, of etcd and of MinIO.
type Cpu = [f64; 3];

struct Race {
    steps: Vec<Cost>,
    ours: Cost,
    /// The seconds that the servers and the disk need for the same bytes; 0 where that is not measured.
    floor: f64,
    stock_cpu: Cpu,
    our_cpu: Cpu,
}

impl Race {
    fn stock_seconds(&self) -> f64 {
        self.steps.iter().map(|step| step.seconds).sum()
    }

    fn report(&self, bench: &Bench, gib: u64, speed_up: Target, memory: f64) {
        let steps: Vec<_> = self
            .steps
            .iter()
            .map(|step| format!("{:.2}", step.seconds))
            .collect();
        let detail = format!("{:.2} s against {} s", self.ours.seconds, steps.join(" + "));
        bench.figure(
            format!("{gib} GiB: speed over the stock tools'"),
            self.stock_seconds() / self.ours.seconds,
            "x",
            speed_up,
            detail,
        );
        bench.figure(
            format!("{gib} GiB: peak memory"),
            self.ours.peak_memory as f64 / MIB,
            "MiB",
            Target::AtMost(memory),
            "",
        );
        for (who, cpu) in [("agent", self.our_cpu), ("stock tools", self.stock_cpu)] {
            let [client, etcd, minio] = cpu;
            bench.figure(
                format!("{gib} GiB: CPU with the {who}"),
                client + etcd + minio,
                "s",
                Target::None,
                format!("{who} {client:.2}, etcd {etcd:.2}, MinIO {minio:.2}"),
            );
        }
    }
}

/// A full etcd, a MinIO, and the folder that every command runs in. Objects under `run/` last for
/// one measurement, and those under `kept/` for the rig's life.
struct Rig<'a> {
    bench: &'a Bench,
    etcd: Etcd,
    build: EtcdBuild,
    store: Store,
    /// The certificate of both servers and of their clients.
    tls: Option<Identity>,
    _pki: Pki,
    scratch: TempDir,
    curl: PathBuf,
}

impl<'a> Rig<'a> {
    async fn start(bench: &'a Bench, gib: u64) -> Result<Self> {
        let curl = tools::which("curl").map_or_else(|| tools::conda_program("curl", "curl"), Ok)?;
        let pki = Pki::new()?;
        let tls = bench
            .options
            .tls
            .then(|| pki.loopback("bench"))
            .transpose()?;
        let etcd = data::etcd(gib, tls.as_ref()).await?;
        Ok(Self {
            bench,
            build: etcd.build.clone(),
            etcd,
            store: Store::start(tls.as_ref()).await?,
            tls,
            _pki: pki,
            scratch: TempDir::new_in(tools::home())?,
            curl,
        })
    }

    /// Runs the baseline's steps, the floor and our command in turns.
    async fn race(
        &self,
        baseline: impl Fn() -> Vec<Command>,
        floor: impl Fn() -> Vec<Vec<Command>>,
        ours: impl Fn() -> Command,
    ) -> Result<Race> {
        let (mut stock, mut floors, mut own) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..self.bench.options.runs {
            stock.push(self.measure(baseline()).await?);
            floors.push(self.time_together(floor()).await?);
            own.push(self.measure(vec![ours()]).await?);
        }
        let step = |runs: &[(Vec<Cost>, Cpu)], index: usize| {
            summary(&runs.iter().map(|run| run.0[index]).collect::<Vec<_>>())
        };
        let cpu = |runs: &[(Vec<Cost>, Cpu)]| {
            std::array::from_fn(|who| median(runs.iter().map(|run| run.1[who])))
        };
        Ok(Race {
            steps: (0..stock[0].0.len())
                .map(|index| step(&stock, index))
                .collect(),
            ours: step(&own, 0),
            floor: median(floors.into_iter()),
            stock_cpu: cpu(&stock),
            our_cpu: cpu(&own),
        })
    }

    async fn measure(&self, mut steps: Vec<Command>) -> Result<(Vec<Cost>, Cpu)> {
        let _quiet = self.bench.quiet()?;
        self.reset().await?;
        let before = self.cpu();
        let costs = steps.iter_mut().map(|step| cost(step, self.scratch.path()));
        let (costs, after) = (costs.collect::<Result<_>>()?, self.cpu());
        Ok((costs, std::array::from_fn(|who| after[who] - before[who])))
    }

    /// The seconds until all of these series of commands have ended.
    async fn time_together(&self, all: Vec<Vec<Command>>) -> Result<f64> {
        let _quiet = self.bench.quiet()?;
        self.reset().await?;
        let start = Instant::now();
        let threads = Vec::from_iter(all.into_iter().map(|mut series| {
            spawn_blocking(move || {
                (series.iter_mut()).try_for_each(|command| output(command).map(drop))?;
                anyhow::Ok(start.elapsed().as_secs_f64())
            })
        }));
        let mut seconds = try_join_all(threads).await?.into_iter();
        seconds.try_fold(0.0, |longest, seconds| Ok(seconds?.max(longest)))
    }

    fn cpu(&self) -> Cpu {
        let [etcd, minio] = [self.etcd.pid(), self.store.pid()].map(|pid| pid.map_or(0.0, cpu));
        [cpu_of_children(), etcd, minio]
    }

    /// Removes what the last run made, and waits until the disk has nothing left to do for it.
    async fn reset(&self) -> Result<()> {
        let client = &self.store.client;
        let objects = client
            .list(Some(&"run".into()))
            .map_ok(|object| object.location);
        client
            .delete_stream(objects.boxed())
            .try_collect::<Vec<_>>()
            .await?;
        // MinIO would free the space minutes later, in the middle of some other run.
        for folder in [
            self.scratch.path(),
            &self.store.minio.data_dir().join(".minio.sys/tmp/.trash"),
        ] {
            for entry in std::fs::read_dir(folder).into_iter().flatten() {
                let path = entry?.path();
                let _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
            }
        }
        rustix::fs::sync();
        Ok(())
    }

    /// Stores a snapshot under `kept/`, stops etcd, and returns the snapshot's size.
    async fn keep_snapshot(&mut self) -> Result<f64> {
        output(&mut self.snapshot("kept/"))?;
        self.etcd.kill();
        Ok(self
            .store
            .client
            .head(&"kept/snapshot.db".into())
            .await?
            .size as f64)
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().current_dir(self.scratch.path());
        if let Some(Identity { ca, cert, key }) = &self.tls {
            command.envs([
                ("STORE_CA_PATH", ca),
                ("CURL_CA_BUNDLE", ca),
                ("ETCD_TLS_CA_PATH", ca),
                ("ETCD_TLS_CERT_PATH", cert),
                ("ETCD_TLS_KEY_PATH", key),
                ("ETCDCTL_CACERT", ca),
                ("ETCDCTL_CERT", cert),
                ("ETCDCTL_KEY", key),
            ]);
        }
        command
    }

    fn agent(&self, role: &str, key: &str) -> Command {
        let mut agent = self.command(&self.bench.executable);
        agent
            .arg(role)
            .envs(self.store.minio.s3.agent_env())
            .env("S3_KEY", key);
        agent
    }

    fn snapshot(&self, folder: &str) -> Command {
        let mut agent = self.agent("snapshot-agent", folder);
        agent.env("ETCD_ENDPOINTS", self.etcd.client_url());
        agent
    }

    fn restore(&self) -> Command {
        let mut agent = self.agent("restore-agent", "kept/");
        agent.arg("--data-dir=data").args(MEMBER);
        agent
    }

    fn etcdctl_save(&self) -> Command {
        let mut etcdctl = self.command(self.build.etcdctl());
        etcdctl.args([
            "--endpoints",
            &self.etcd.client_url(),
            "snapshot",
            "save",
            "stock.db",
        ]);
        etcdctl
    }

    /// Calls etcd's Snapshot with the empty message of gRPC, and neither decodes nor keeps the answer.
    fn discard_stream(&self) -> Command {
        let mut curl = self.command("/bin/sh");
        let script = r#"bytes=$(printf '\0\0\0\0\0' | "$0" "$@") && [ "$bytes" -gt 1000000000 ]"#;
        curl.args(["-c", script]).arg(&self.curl);
        curl.args(["--silent", "--show-error", "--http2-prior-knowledge"]);
        curl.args(["--header", "content-type: application/grpc"]);
        curl.args(["--data-binary", "@-", "--output", "/dev/null"]);
        curl.args(["--write-out", "%{size_download}"]);
        if let Some(Identity { cert, key, .. }) = &self.tls {
            curl.arg("--cert").arg(cert).arg("--key").arg(key);
        }
        let url = self.etcd.client_url();
        curl.arg(format!("{url}/etcdserverpb.Maintenance/Snapshot"));
        curl
    }

    /// One request, whose body curl neither hashes nor signs.
    fn curl(&self, endpoint: &str, key: &str) -> Command {
        let s3 = &self.store.minio.s3;
        let mut curl = self.command(&self.curl);
        curl.args([
            "--silent",
            "--show-error",
            "--fail",
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        curl.args([
            "--aws-sigv4",
            &format!("aws:amz:{}:s3", s3.region),
            "--user",
            &format!("{}:{}", s3.access_key, s3.secret_key),
        ]);
        curl.arg(format!("{endpoint}/{}/{key}", s3.bucket));
        curl
    }

    fn upload(&self, endpoint: &str, file: &str) -> Command {
        let mut curl = self.curl(endpoint, &format!("run/{file}"));
        curl.args(["--upload-file", file]);
        curl
    }

    fn download(&self, endpoint: &str) -> Command {
        let mut curl = self.curl(endpoint, "kept/snapshot.db");
        curl.args(["--output", "stock.db"]);
        curl
    }
}
