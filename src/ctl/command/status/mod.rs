//! `status`: what the members say now, beside what the operator last wrote.

mod facts;
mod screen;
pub mod timeline;

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::{
    api::{EtcdCluster, Reason},
    ctl::{
        client::{Cluster, Kube, Manager},
        objects::{Meta, parse},
        options::{Format, Options, Which},
        term::{self, BAD, GOOD, PLAIN, Table, WARN, paint, units},
    },
};

pub use facts::{Alarm, Facts, Health, alarms};
pub use screen::screen;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    which: Which,
    /// Refresh every two seconds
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
            Self::Many(kube) => Ok(overview(kube, &Cluster::candidates(kube, None).await?).await),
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

/// From the operator's status alone, so that it takes a few requests however many there are.
async fn overview(kube: &Kube, clusters: &[DynamicObject]) -> (Value, String) {
    let unwatched = Manager::warn_where_down(kube, clusters).await;
    let skip = usize::from(!kube.namespace.is_empty());
    let first = ["NAMESPACE, ", ""][skip];
    let mut table = Table::new(&format!(
        "{first}NAME, READY, LEADER, VERSION, BACKUP, STATUS"
    ));
    let (now, mut items) = (Timestamp::now(), Vec::new());
    for raw in clusters {
        let (namespace, name) = (raw.namespace(), raw.name());
        let (mut item, cells) = match parse::<EtcdCluster>(raw) {
            Ok(cluster) => summary(&cluster, unwatched.contains(namespace), now),
            Err(error) => {
                term::warn(&error.to_string());
                let mut cells = <[String; 5]>::default();
                cells[4] = paint(WARN, Reason::ObjectUnreadable);
                (
                    json!({"status": Reason::ObjectUnreadable, "message": error.to_string()}),
                    cells,
                )
            }
        };
        (item["namespace"], item["name"]) = (namespace.into(), name.into());
        items.push(item);
        let row = [namespace.into(), name.into()].into_iter().chain(cells);
        table.row(row.skip(skip).collect());
    }
    (json!({"items": items}), table.to_string())
}

fn summary(cluster: &EtcdCluster, is_old: bool, now: Timestamp) -> (Value, [String; 5]) {
    let reason = |kind| cluster.condition(kind).map_or("", |it| &it.reason);
    let mut conditions = cluster.status.iter().flat_map(|it| &it.conditions);
    let ailing = conditions.find(|it| it.type_.contains("Healthy") && it.status == "False");
    let (style, reason) = match (cluster.is("Available"), cluster.is("Ready")) {
        _ if is_old => (BAD, Reason::ManagerDown.as_str()),
        (_, true) if cluster.standby().is_some() => (GOOD, Reason::Standby.as_str()),
        _ if cluster.standby().is_some() => (WARN, reason("Ready")),
        (true, _) if cluster.is("Degraded") => (WARN, reason("Degraded")),
        (true, true) if let Some(ailing) = ailing => (WARN, &*ailing.reason),
        (true, true) if Reason::of(reason("Ready")).defers_rollout() => (GOOD, reason("Ready")),
        (true, true) => (GOOD, "Ready"),
        (true, false) => (WARN, reason("Ready")),
        (false, _) => (BAD, reason("Available")),
    };
    let (spec, status) = (&cluster.spec, cluster.status.clone().unwrap_or_default());
    let version = status.version.unwrap_or(spec.members.version.to_string());
    let backup = status.backup.and_then(|it| it.last_snapshot_time);
    let failing = cluster
        .condition("BackupHealthy")
        .is_some_and(|it| it.status == "False");
    let item = json!({
        "replicas": spec.replicas,
        "readyMembers": status.ready_members,
        "leader": status.leader,
        "version": version,
        "lastSnapshotTime": backup,
        "status": reason,
        "message": (ailing.filter(|it| it.reason == reason).or(cluster.condition("Ready"))).map(|it| &it.message),
    });
    let age = backup
        .map(|time| units::age(time.0, now))
        .unwrap_or_default();
    let cells = [
        format!("{}/{}", status.ready_members, spec.replicas),
        status.leader.unwrap_or_default(),
        paint(PLAIN, version),
        paint(if failing { BAD } else { PLAIN }, age),
        paint(style, reason),
    ];
    (item, cells)
}

/// The columns of cozystack's plugin, which scripts read.
async fn one_member(cluster: &Cluster) -> Result<(Value, String)> {
    let (link, status) = cluster.best().await?;
    let leader = status.leader.map_or("0".into(), |id| id.to_string());
    let share = 100.0 * status.db_size_in_use as f64 / status.db_size.max(1) as f64;
    let mut table = Table::new(
        "MEMBER, DB SIZE, IN USE, LEADER, RAFT INDEX, RAFT APPLIED INDEX, LEARNER, ERRORS",
    );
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
