//! Metrics of the process itself, under the names that Go controllers' dashboards expect.

use std::{fmt, fs};

use http::{Method, StatusCode};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

type Label = (&'static str, String);

#[derive(Clone, Default)]
pub struct Metrics {
    requests: Family<[Label; 2], Counter>,
    leading: Family<[Label; 1], Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "rest_client_requests",
            "Requests to the Kubernetes API, by method and status",
            metrics.requests.clone(),
        );
        registry.register(
            "leader_election_master_status",
            "1 while this manager runs the controllers, 0 on a standby",
            metrics.leading.clone(),
        );
        let build = Family::<[Label; 1], Gauge>::default();
        let version = ("version", super::VERSION.into());
        build.get_or_create(&[version]).set(1);
        registry.register("etcd_operator_build_info", "The running release", build);
        registry.register_collector(Box::new(Process {
            started: jiff::Timestamp::now().as_second(),
        }));
        metrics
    }

    pub fn leading(&self, lease: &str) -> Gauge {
        self.leading.get_or_create_owned(&[("name", lease.into())])
    }

    pub fn count_request(&self, method: &Method, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        let labels = [("code", code.into()), ("method", method.to_string())];
        self.requests.get_or_create(&labels).inc();
    }
}

/// Read from `/proc` at each scrape; where there is none, only the start time is given.
#[derive(Debug)]
struct Process {
    started: i64,
}

impl Collector for Process {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let mut emit = |name: &str, help: &str, metric: &dyn EncodeMetric| {
            metric.encode(out.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        let started = ConstGauge::new(self.started);
        emit(
            "process_start_time_seconds",
            "Unix time of the start.",
            &started,
        )?;
        if let Some((seconds, bytes)) = cpu_and_memory() {
            let (cpu, memory) = (ConstCounter::new(seconds), ConstGauge::new(bytes));
            emit("process_cpu_seconds", "User and system time.", &cpu)?;
            emit("process_resident_memory_bytes", "Resident memory.", &memory)?;
        }
        if let Ok(descriptors) = fs::read_dir("/proc/self/fd") {
            let open = ConstGauge::new(descriptors.count() as i64);
            emit("process_open_fds", "Open files and sockets.", &open)?;
        }
        Ok(())
    }
}

fn cpu_and_memory() -> Option<(f64, i64)> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // Numbered as in proc(5). The second field, the name, may hold spaces.
    let (_, from_third) = stat.rsplit_once(") ")?;
    let field = |number: usize| from_third.split(' ').nth(number - 3)?.parse::<i64>().ok();
    let ticks = field(14)? + field(15)?;
    Some((
        ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
        field(24)? * rustix::param::page_size() as i64,
    ))
}
