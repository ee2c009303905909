//! `status`: what the members say now, beside what the operator last wrote.

mod facts;
mod screen;
pub mod timeline;

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::ctl::{
    client::{Cluster, Kube},
    json::Object,
    options::{Format, Options, Which},
    term::{self, BAD, GOOD, PLAIN, Table, WARN, paint, units},
};
pub use facts::{Alarm, Facts, Health, alarms};
pub use screen::screen;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    which: Which,
    /// Look again every two seconds
    #[arg(short, long)]
    watch: bool,
}

enum Subject {
    One(Box<Cluster>),
    Many(Kube),
}

impl Status {
    pub async fn run(self, options: &Options) -> Result<()> {
        let mut subject = self.subject(options).await?;
        let (data, text) = subject.poll().await?;
        if !self.watch {
            return term::show(options, &data, text);
        }
        let mut frame = Ok((data, text));
        loop {
            match options.output {
                None if std::io::stdout().is_terminal() => print!("\x1b[H\x1b[2J"),
                None => term::say("")?,
                Some(Format::Yaml) => term::say("---")?,
                Some(Format::Json) => {}
            }
            match frame {
                Ok((data, text)) => term::show(options, &data, text)?,
                Err(error) => term::warn(&format!("{error:#}")),
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
            frame = subject.poll_again().await;
        }
    }

    async fn subject(&self, options: &Options) -> Result<Subject> {
        let name = self.which.cluster.as_deref();
        if options.pod.is_some() {
            return Ok(Subject::One(Cluster::open(options, name).await?.into()));
        }
        let kube = Kube::connect(options).await?;
        let found = Cluster::candidates(&kube, name).await?;
        if name.is_none() && (options.all_namespaces || found.len() > 1) {
            return Ok(Subject::Many(kube));
        }
        let object = Cluster::only(&kube, found)?;
        Ok(Subject::One(
            Cluster::of(&kube, options, object).await?.into(),
        ))
    }
}

impl Subject {
    async fn poll(&self) -> Result<(Value, String)> {
        match self {
            Self::Many(kube) => Ok(overview(kube, &Cluster::candidates(kube, None).await?)),
            Self::One(cluster) if cluster.chosen.is_some() => one_member(cluster).await,
            Self::One(cluster) => {
                let facts = Facts::gather(cluster).await;
                Ok((json!(facts), screen(&facts, term::width())))
            }
        }
    }

    async fn poll_again(&mut self) -> Result<(Value, String)> {
        if let Self::One(cluster) = self {
            cluster.refresh().await?;
        }
        self.poll().await
    }
}

/// From the operator's status alone, so that it takes one request however many there are.
fn overview(kube: &Kube, clusters: &[Value]) -> (Value, String) {
    let skip = usize::from(!kube.namespace.is_empty());
    let headings = [
        "NAMESPACE",
        "NAME",
        "READY",
        "LEADER",
        "VERSION",
        "BACKUP",
        "STATUS",
    ];
    let mut table = Table::new(&headings[skip..]);
    let (now, mut items) = (Timestamp::now(), Vec::new());
    for cluster in clusters {
        let ready = cluster.condition("Ready");
        let failing = cluster.condition("BackupHealthy")["status"] == "False";
        let degraded = cluster.condition("Degraded");
        let (style, reason) = match (cluster.is("Available"), cluster.is("Ready")) {
            (true, _) if cluster.is("Degraded") => (WARN, degraded.text("/reason")),
            (true, true) => (GOOD, "Ready"),
            (true, false) => (WARN, ready.text("/reason")),
            (false, _) => (BAD, cluster.condition("Available").text("/reason")),
        };
        let backup = cluster.time("/status/backup/lastSnapshotTime");
        let (up, wanted) = (
            cluster.count("/status/readyMembers"),
            cluster.count("/spec/replicas"),
        );
        let row = [
            cluster.namespace().into(),
            cluster.name().into(),
            format!("{up}/{wanted}"),
            cluster.text("/status/leader").into(),
            cluster.text("/spec/version").into(),
            paint(
                if failing { BAD } else { PLAIN },
                backup.map(|time| units::age(time, now)).unwrap_or_default(),
            ),
            paint(style, reason),
        ];
        table.row(row[skip..].to_vec());
        items.push(json!({
            "namespace": cluster.namespace(),
            "name": cluster.name(),
            "replicas": wanted,
            "readyMembers": up,
            "leader": cluster.at("/status/leader"),
            "version": cluster.at("/spec/version"),
            "lastSnapshotTime": backup,
            "status": reason,
            "message": ready["message"],
        }));
    }
    (json!({"items": items}), table.to_string())
}

/// The columns of cozystack's plugin, which scripts read.
async fn one_member(cluster: &Cluster) -> Result<(Value, String)> {
    let (link, status) = cluster.best().await?;
    let leader = status.leader.map_or("0".into(), |id| id.to_string());
    let share = 100.0 * status.db_size_in_use as f64 / status.db_size.max(1) as f64;
    let mut table = Table::new(&[
        "MEMBER",
        "DB SIZE",
        "IN USE",
        "LEADER",
        "RAFT INDEX",
        "RAFT APPLIED INDEX",
        "LEARNER",
        "ERRORS",
    ]);
    let mut row = vec![
        status.member_id.to_string(),
        units::decimal_size(status.db_size),
        format!(
            "{} ({share:.2}%)",
            units::decimal_size(status.db_size_in_use)
        ),
        leader.clone(),
        status.raft_index.to_string(),
        status.applied_index.to_string(),
        status.is_learner.to_string(),
    ];
    row.extend((!status.errors.is_empty()).then(|| paint(BAD, status.errors.join(", "))));
    table.row(row);
    let data = json!({
        "name": link.pod,
        "id": status.member_id.to_string(),
        "dbSize": status.db_size,
        "dbSizeInUse": status.db_size_in_use,
        "leader": leader,
        "revision": status.revision,
        "raftIndex": status.raft_index,
        "raftAppliedIndex": status.applied_index,
        "learner": status.is_learner,
        "errors": status.errors,
    });
    Ok((data, table.to_string()))
}
