//! A manager under measurement, and what its metrics say.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::seconds_until;
use crate::bench::measure;
use testkit::http::get;
use testkit::local::Port;
use testkit::process::{Server, last_lines};
use testkit::{TIMEOUT, testbed, wait_for};

pub const MIB: f64 = (1 << 20) as f64;
/// As often as an eager Prometheus would.
const SCRAPE_EVERY: Duration = Duration::from_secs(10);

pub struct Manager {
    pub started: Instant,
    pub metrics: String,
    probes: String,
    process: Server,
    log: PathBuf,
    _ports: [Port; 2],
}

impl Manager {
    pub fn start(executable: &Path, folder: &Path, flags: &[&str]) -> Result<Self> {
        let ports = [Port::reserve()?, Port::reserve()?];
        let [metrics, probes] = ports.each_ref().map(Port::address);
        let log = folder.join(format!("manager-{}.log", ports[0].number()));
        // The soft limit that newer container runtimes give.
        let mut command = testbed::tool("prlimit")?;
        command.arg("--nofile=1024:").arg(executable);
        command.current_dir(folder).args(flags).args([
            "--leader-elect",
            "--kubeconfig=kubeconfig",
            "--cluster-domain=cluster.local",
            &format!(
                "--leader-election-namespace={}",
                testkit::deploy::INSTALL_NAMESPACE
            ),
            &format!("--metrics-bind-address={metrics}"),
            &format!("--health-probe-bind-address={probes}"),
        ]);
        Ok(Self {
            started: Instant::now(),
            process: Server::spawn(command, &log)?,
            metrics,
            probes,
            log,
            _ports: ports,
        })
    }

    pub async fn page(&self) -> Result<Page> {
        Page::of(&self.metrics).await
    }

    pub async fn wait_ready(&self) -> Result<()> {
        let ready = wait_for("the manager", TIMEOUT, || get(&self.probes, "/readyz"));
        ready
            .await
            .map(drop)
            .with_context(|| self.termination_message())
    }

    /// The seconds from its start until it has asked so many clusters' members and found them well.
    pub async fn wait_seen(&self, clusters: usize) -> Result<f64> {
        self.wait_ready().await?;
        let seen = async || Ok(self.page().await?.healthy().len() == clusters);
        let seconds = seconds_until("every cluster to be seen", self.started, seen).await;
        seconds.with_context(|| self.termination_message())
    }

    pub fn peak_mebibytes(&self) -> f64 {
        measure::peak_memory(self.process.id()) as f64 / MIB
    }

    pub fn private_mebibytes(&self) -> f64 {
        measure::private_memory(self.process.id()) as f64 / MIB
    }

    pub fn terminate(&self) -> Result<()> {
        self.process.signal(Signal::TERM)
    }

    /// Cleanly, so that the next one need not wait for the Lease.
    pub async fn stop(mut self) -> Result<()> {
        self.terminate()?;
        let ended = || std::future::ready(Ok(self.process.has_ended()));
        testkit::wait_until("the manager to stop", TIMEOUT, ended).await
    }

    pub fn termination_message(&self) -> String {
        last_lines(&std::fs::read_to_string(&self.log).unwrap_or_default(), 20)
    }
}

pub struct Page(String);

impl Page {
    pub async fn of(address: &str) -> Result<Self> {
        get(address, "/metrics").await.map(Self)
    }

    /// The labels and the value of each series of a metric.
    fn series(&self, metric: &str) -> impl Iterator<Item = (&str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(metric)?.rsplit_once(' ')?;
            Some((labels, value.parse().ok()?))
        })
    }

    pub fn value(&self, metric: &str) -> Result<f64> {
        let first = self.series(metric).next();
        Ok(first.with_context(|| format!("there is no {metric}"))?.1)
    }

    /// Requests to the API server whose labels hold `text`.
    pub fn requests(&self, text: &str) -> f64 {
        let all = self.series("rest_client_requests_total");
        all.filter(|(labels, _)| labels.contains(text))
            .fold(0.0, |sum, (_, count)| sum + count)
    }

    /// The clusters that had three healthy voters when they were last asked.
    pub fn healthy(&self) -> BTreeSet<&str> {
        let all = self.series("etcd_operator_cluster_healthy_voters");
        all.filter_map(|(cluster, voters)| (voters == 3.0).then_some(cluster))
            .collect()
    }

    /// The seconds since the least recent look at a cluster began.
    pub fn staleness(&self) -> f64 {
        let now = jiff::Timestamp::now().as_second() as f64;
        let all = self.series("etcd_operator_cluster_observed_timestamp_seconds");
        all.map(|(_, at)| now - at).fold(0.0, f64::max)
    }
}

/// What a manager used over a span of time in which it was scraped.
#[derive(Default)]
pub struct Usage {
    pub core_percent: f64,
    pub reads_per_second: f64,
    /// With those of the Lease.
    pub writes: f64,
    /// These three are the highest of the scrapes.
    pub mebibytes: f64,
    pub files: f64,
    pub staleness: f64,
}

impl Usage {
    pub async fn over(span: Duration, address: &str) -> Result<Self> {
        let (first, start) = (Page::of(address).await?, Instant::now());
        let mut usage = Self::default();
        while start.elapsed() < span {
            tokio::time::sleep(SCRAPE_EVERY).await;
            let (page, seconds) = (Page::of(address).await?, start.elapsed().as_secs_f64());
            let cpu = |page: &Page| page.value("process_cpu_seconds_total");
            let requests = |text| page.requests(text) - first.requests(text);
            let memory = page.value("process_resident_memory_bytes")? / MIB;
            usage = Self {
                core_percent: 100.0 * (cpu(&page)? - cpu(&first)?) / seconds,
                reads_per_second: requests("GET") / seconds,
                writes: requests("") - requests("GET"),
                mebibytes: usage.mebibytes.max(memory),
                files: usage.files.max(page.value("process_open_fds")?),
                staleness: usage.staleness.max(page.staleness()),
            };
        }
        Ok(usage)
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.1} reads a second, {} open files, every member asked within {} s",
            self.reads_per_second, self.files, self.staleness
        )
    }
}
