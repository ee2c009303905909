//! `rollout`: shows and steers voluntary work.

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use crate::{
    api::{EtcdCluster, Halt, Reason, RolloutPhase, names},
    ctl::{
        client::{Cluster, Kube, Manager},
        objects::{Meta, kind, readable},
        options::{Options, Which},
        term::{self, BAD, GOOD, PLAIN, Table, WARN, paint},
    },
};

#[derive(Subcommand)]
pub enum Rollout {
    /// List the clusters as stuck, running, waiting or done, each with its reason
    Status(Which),
    /// Start the changes that wait, whatever the window, the order and the limit
    Now(Which),
    /// Let other clusters have a change that left this one unhealthy; with -A, every such change
    Resume(Which),
}

impl Rollout {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Status(which) => status(which.cluster.as_deref(), options).await,
            Self::Now(which) => now(which.cluster.as_deref(), options).await,
            Self::Resume(which) => resume(which.cluster.as_deref(), options).await,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    namespace: &'a str,
    name: &'a str,
    order: Option<i64>,
    version: Option<&'a str>,
    phase: RolloutPhase,
    changes: &'a [String],
    reason: &'a str,
    message: &'a str,
    starts_at: Option<jiff::Timestamp>,
    halt: Option<&'a Halt>,
}

impl<'a> Row<'a> {
    fn of(cluster: &'a EtcdCluster) -> Self {
        let rollout = cluster.rollout();
        let (phase, reason, message) = match (rollout, cluster.condition("Stalled")) {
            (Some(it), _) if it.phase != RolloutPhase::Done => {
                (it.phase, &*it.reason, &*it.message)
            }
            (_, Some(it)) if it.status == "True" => {
                (RolloutPhase::Stuck, &*it.reason, &*it.message)
            }
            (Some(it), _) => (it.phase, &*it.reason, &*it.message),
            (None, _) => (RolloutPhase::Done, Reason::Reconciled.as_str(), ""),
        };
        Self {
            namespace: Meta::namespace(cluster),
            name: cluster.name(),
            order: Some(cluster.rollout_order()).filter(|it| *it != i64::MAX),
            version: (cluster.status.as_ref()).and_then(|it| it.version.as_deref()),
            phase,
            changes: rollout.map_or(&[], |it| &it.changes),
            reason,
            message,
            starts_at: rollout.and_then(|it| Some(it.starts_at.as_ref()?.0)),
            halt: cluster.halt(),
        }
    }
}

async fn status(name: Option<&str>, options: &Options) -> Result<()> {
    let kube = Kube::connect(options).await?;
    let raw = Cluster::candidates(&kube, name).await?;
    Manager::warn_where_down(&kube, &raw).await;
    let clusters = readable::<EtcdCluster>(&raw);
    for cluster in clusters.iter().filter(|it| it.rollout_order() == i64::MAX) {
        if let Some(label) = cluster.labels().get(names::ROLLOUT_ORDER_LABEL) {
            let name = cluster.name();
            term::warn(&format!(
                "{name} goes last, because its rollout-order {label:?} is no whole number"
            ));
        }
    }
    let mut rows = Vec::from_iter(clusters.iter().map(Row::of));
    rows.sort_by_key(|row| (row.phase, row.order.unwrap_or(i64::MAX)));
    let mut table = Table::new("NAMESPACE, NAME, ORDER, VERSION, PHASE, REASON, MESSAGE");
    let mut notes = Vec::new();
    for row in &rows {
        let style = match row.phase {
            RolloutPhase::Stuck => BAD,
            RolloutPhase::Done => GOOD,
            _ => WARN,
        };
        table.row(vec![
            row.namespace.into(),
            row.name.into(),
            row.order.map(|it| it.to_string()).unwrap_or_default(),
            paint(PLAIN, row.version.unwrap_or_default()),
            paint(style, format!("{:?}", row.phase)),
            paint(PLAIN, row.reason),
            paint(
                PLAIN,
                row.message.split(". To start").next().unwrap_or_default(),
            ),
        ]);
        notes.extend(row.halt.map(|halt| {
            let Row { name, namespace, .. } = row;
            let text = format!(
                "{} is halted by {namespace}/{name}: {}. To go on, run `kubectl etcd rollout resume {name} -n {namespace}`",
                halt.changes.join(", "),
                halt.message
            );
            format!("\n{}", paint(BAD, text))
        }));
    }
    let count = |phase| rows.iter().filter(|row| row.phase == phase).count();
    let text = format!(
        "{table}\n\n{} done, {} running, {} waiting, {} stuck{}",
        count(RolloutPhase::Done),
        count(RolloutPhase::Running),
        count(RolloutPhase::Waiting),
        count(RolloutPhase::Stuck),
        notes.concat()
    );
    term::show(options, &json!({"items": rows}), text)
}

async fn now(name: Option<&str>, options: &Options) -> Result<()> {
    let cluster = Cluster::open(options, name).await?;
    let (object, name) = (cluster.object()?, &cluster.name);
    if let Some(manager) = Manager::find(&cluster.kube).await.filter(|it| !it.running) {
        bail!(
            "{}, so nothing was asked of it; start it",
            manager.is_down()
        );
    }
    ensure!(
        !object.spec.suspend,
        "{name} has spec.suspend set, so the operator changes nothing; unset it first"
    );
    ensure!(
        cluster.status().and_then(|it| it.observed_generation) == object.metadata.generation,
        "the operator has yet to see the spec of {name}; run this again in a moment"
    );
    let Some(rollout) = object.rollout().filter(|it| it.phase != RolloutPhase::Done) else {
        return term::show(
            options,
            &json!({"changes": []}),
            format!("No change of {name} waits"),
        );
    };
    let changes = paint(PLAIN, rollout.changes.join(", "));
    if rollout.reason == Reason::RolloutHalted {
        let risk =
            format!("{changes} has left another cluster unhealthy, and may do the same to {name}.");
        term::confirm(options, &risk).await?;
    }
    annotate(
        &cluster.kube,
        object,
        names::ROLLOUT_NOW_ANNOTATION,
        rollout.since.0,
    )
    .await?;
    let text = format!("{name} now rolls out {changes}; `kubectl etcd rollout status` follows it");
    term::show(options, &json!({"changes": rollout.changes}), text)
}

async fn resume(name: Option<&str>, options: &Options) -> Result<()> {
    let kube = Kube::connect(options).await?;
    let clusters = readable::<EtcdCluster>(&Cluster::candidates(&kube, name).await?);
    let (mut items, mut lines) = (Vec::new(), Vec::new());
    for (cluster, halt) in clusters.iter().filter_map(|it| Some((it, it.halt()?))) {
        annotate(
            &kube,
            cluster,
            names::ROLLOUT_RESUME_ANNOTATION,
            halt.since.0,
        )
        .await?;
        let (namespace, name) = (Meta::namespace(cluster), cluster.name());
        let changes = paint(PLAIN, halt.changes.join(", "));
        lines.push(format!(
            "Resumed {changes}, which {namespace}/{name} had halted"
        ));
        items.push(json!({"namespace": namespace, "name": name, "changes": halt.changes}));
    }
    ensure!(
        !items.is_empty(),
        "{} halts a change; `kubectl etcd rollout status -A` shows those that do",
        name.map_or(format!("no cluster {}", kube.scope()), |_| {
            "no cluster of that name".into()
        })
    );
    term::show(options, &json!({"items": items}), lines.join("\n"))
}

async fn annotate(
    kube: &Kube,
    cluster: &EtcdCluster,
    key: &str,
    time: jiff::Timestamp,
) -> Result<()> {
    let patch = json!({"metadata": {"uid": cluster.metadata.uid, "annotations": {key: time}}});
    let kube = kube.within(Meta::namespace(cluster));
    (kube
        .patch(&kind::<EtcdCluster>(), cluster.name(), patch)
        .await)
        .map(drop)
}
