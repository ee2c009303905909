//! `doctor`: why a cluster is slow, and what will hurt it later.

mod fitness;
mod speed;

use std::fmt::Write;

use anyhow::Result;
use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    api::{Size, names},
    ctl::{
        Exit,
        client::{Cluster, Kube, Manager},
        objects::{Meta, PodExt},
        options::{Options, Which},
        term::{self, BAD, GOOD, PLAIN, STRONG, WARN, paint},
    },
    etcd::probe,
};
use speed::Watched;

/// 1 is a failure of the command itself, and 2 a mistake in its arguments.
const FOUND: u8 = 3;
const CLUSTERS_AT_ONCE: usize = 32;

#[derive(Debug, Serialize)]
pub struct Finding {
    reason: Cause,
    member: Option<String>,
    node: Option<String>,
    evidence: String,
    remedy: String,
}

/// Those that hurt now come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Cause {
    Unhealthy,
    SlowDisk,
    SlowNetwork,
    StarvedCPU,
    Overloaded,
    NotExamined,
    ManagerDown,
    RolloutStuck,
    LowOnSpace,
    TooFewMembers,
    SharedNodeOrZone,
    NoBackup,
    BackupFailing,
    BackupStale,
    BackupNeverTested,
    QuotaTooLarge,
    KnownDefect,
    CertificateNearItsEnd,
}

impl Finding {
    fn new(reason: Cause, evidence: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            reason,
            member: None,
            node: None,
            evidence: evidence.into(),
            remedy: remedy.into(),
        }
    }

    fn of(mut self, member: &str, node: &str) -> Self {
        (self.member, self.node) = (Some(member.into()), Some(node.into()));
        self
    }
}

#[derive(Serialize)]
struct Report {
    namespace: String,
    name: String,
    findings: Vec<Finding>,
}

pub async fn run(which: Which, options: &Options) -> Result<()> {
    let kube = Kube::connect(options).await?;
    let all = Cluster::candidates(&kube, which.cluster.as_deref()).await?;
    let reports = stream::iter(&all).map(|object| report(&kube, options, object));
    let (mut reports, down) = tokio::join!(
        reports.buffered(CLUSTERS_AT_ONCE).collect::<Vec<_>>(),
        Manager::down_for(&kube, &all)
    );
    for report in &mut reports {
        report
            .findings
            .extend(down.get(&report.namespace).map(|cause| {
                let evidence =
                    format!("{cause}: nothing is healed or backed up, and the status may be old");
                Finding::new(Cause::ManagerDown, evidence, "Start the manager")
            }));
        report.findings.sort_by_key(|finding| finding.reason);
    }
    term::show(options, &json!({"items": reports}), text(&reports)?)?;
    match reports.iter().all(|report| report.findings.is_empty()) {
        true => Ok(()),
        false => Err(Exit(FOUND).into()),
    }
}

async fn report(kube: &Kube, options: &Options, object: &DynamicObject) -> Report {
    let examined = async { examine(&Cluster::of(kube, options, object.clone()).await?).await };
    let findings = examined.await.unwrap_or_else(|error| {
        let remedy = "Correct that, and run this again";
        vec![Finding::new(
            Cause::NotExamined,
            format!("{error:#}"),
            remedy,
        )]
    });
    Report {
        namespace: object.namespace().into(),
        name: object.name().into(),
        findings,
    }
}

async fn examine(cluster: &Cluster) -> Result<Vec<Finding>> {
    let (object, arguments) = (cluster.object()?, cluster.as_arguments());
    let (mut findings, mut watched) = (Vec::new(), Vec::new());
    let outcomes = join_all(cluster.pods.iter().map(|pod| watch(cluster, pod))).await;
    for (pod, outcome) in cluster.pods.iter().zip(outcomes) {
        match outcome {
            Ok(member) => watched.push(member),
            Err(error) => {
                let remedy = format!("See `kubectl etcd status {arguments}`");
                let finding = Finding::new(Cause::NotExamined, format!("{error:#}"), remedy);
                findings.push(finding.of(pod.name(), pod.node().unwrap_or_default()));
            }
        }
    }
    if speed::has_late_reply(&watched) {
        for member in &mut watched {
            let start = Instant::now();
            let forward = cluster
                .kube
                .forward(&member.name, names::METRICS_PORT)
                .await;
            member.to_node = start.elapsed();
            forward.iter().for_each(|it| it.abort());
        }
    }
    findings.extend(speed::diagnose(&watched, &arguments));
    let certificates = cluster.secrets().await.certificates(&cluster.pods);
    findings.extend(fitness::check(
        object,
        &certificates,
        jiff::Timestamp::now(),
    ));
    Ok(findings)
}

async fn watch(cluster: &Cluster, pod: &Pod) -> Result<Watched> {
    let tunnel = cluster.tunnel(pod, names::METRICS_PORT).await?;
    let sample = probe::sample(tunnel.address, 2 * cluster.options.short_timeout()).await;
    let limits = pod
        .etcd()
        .and_then(|it| it.resources.as_ref()?.limits.as_ref());
    Ok(Watched {
        name: pod.name().into(),
        node: pod.node().unwrap_or_default().into(),
        cpu_limit: limits.and_then(|it| Some(Size(it.get("cpu")?.clone()).amount())),
        sample: sample.map_err(|error| tunnel.explain(error))?,
        to_node: Default::default(),
    })
}

fn text(reports: &[Report]) -> Result<String> {
    let mut text = String::new();
    for Report {
        namespace,
        name,
        findings,
    } in reports
    {
        let verdict = match findings.len() {
            0 => paint(GOOD, "no finding"),
            1 => paint(WARN, "1 finding"),
            count => paint(WARN, format!("{count} findings")),
        };
        writeln!(
            text,
            "{}: {verdict}",
            paint(STRONG, format!("{namespace}/{name}"))
        )?;
        for finding in findings {
            let style = if finding.reason <= Cause::Overloaded {
                BAD
            } else {
                WARN
            };
            let place = (finding.member.as_ref().zip(finding.node.as_ref()))
                .map(|(member, node)| format!(": {member} on node {node}"));
            writeln!(
                text,
                "  {}{}\n    Evidence: {}\n    Remedy:   {}",
                paint(style, format!("{:?}", finding.reason)),
                paint(PLAIN, place.unwrap_or_default()),
                paint(PLAIN, &finding.evidence),
                paint(PLAIN, &finding.remedy)
            )?;
        }
    }
    Ok(text.trim_end().into())
}
