//! `defrag`, `compact`, `alarm` and `forfeit-leadership`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::status::alarms;
use crate::{
    api::{DefragOutcome, DefragRule, EtcdDefrag, EtcdDefragSpec, Reference, Size},
    ctl::{
        client::{Cluster, bare_name},
        follow::Waiting,
        objects::{Object, Task, parse},
        options::{Options, Which},
        term::{self, Progress, Table, units},
    },
    etcd::AlarmKind,
};

const DEFRAG_TTL_SECONDS: i32 = 24 * 3600;
/// etcd answers only once it has freed the pages, which takes long on a large history.
const COMPACTION_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Defrag {
    #[command(flatten)]
    which: Which,
    /// Only the members that would give back more than this, such as 200Mi [default: all]
    #[arg(long, value_name = "SIZE", conflicts_with = "pod")]
    free_space_above: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

impl Defrag {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        if cluster.chosen.is_some() {
            return defragment_now(&cluster).await;
        }
        self.waiting.check_can_change(&cluster).await?;
        let spec = EtcdDefragSpec {
            cluster_ref: Reference {
                name: cluster.name.clone(),
            },
            rule: Some(DefragRule {
                all: self.free_space_above.is_none(),
                free_space_above: self.free_space_above.map(|size| Size::new(size.trim())),
                ..DefragRule::default()
            }),
            ttl_seconds_after_finished: Some(DEFRAG_TTL_SECONDS),
        };
        let task = EtcdDefrag::new("", spec);
        let task = cluster.kube.submit(task, &cluster.name).await?;
        let done = |task: &Object<Task>| {
            let status = parse::<EtcdDefrag>(&task.raw).ok().and_then(|it| it.status);
            let members = status.into_iter().flat_map(|status| status.members);
            members
                .filter(|it| it.outcome != DefragOutcome::Pending)
                .count() as u64
        };
        let following =
            self.waiting
                .task::<EtcdDefrag>(&cluster, &task, (cluster.replicas()?, done));
        let Some(task) = following.await? else {
            return Ok(());
        };
        let mut table = Table::new("MEMBER, OUTCOME, BEFORE, AFTER, REASON");
        for member in task
            .typed
            .status
            .into_iter()
            .flat_map(|status| status.members)
        {
            let size = |bytes: Option<i64>| {
                bytes
                    .map(|n| units::size(n.unsigned_abs()))
                    .unwrap_or_default()
            };
            table.row(vec![
                member.name,
                format!("{:?}", member.outcome),
                size(member.db_size_before),
                size(member.db_size_after),
                member.reason.unwrap_or_default(),
            ]);
        }
        term::show(options, &task.raw, table)
    }
}

async fn defragment_now(cluster: &Cluster) -> Result<()> {
    let (link, before) = cluster.best().await?;
    let mut progress = Progress::steps(1);
    progress.event(&format!(
        "defragmenting {}, which serves no requests meanwhile",
        link.pod
    ));
    link.call(link.etcd.defragment(before.db_size)).await?;
    let after = link.call(link.etcd.status()).await?;
    drop(progress);
    let (name, before, after) = (&link.pod, before.db_size, after.db_size);
    let data = json!({"name": name, "dbSizeBefore": before, "dbSizeAfter": after});
    let text = format!(
        "Defragmented {name} from {} to {}",
        units::size(before),
        units::size(after)
    );
    term::show(&cluster.options, &data, text)
}

#[derive(Args)]
pub struct Compact {
    #[command(flatten)]
    which: Which,
    /// Keep the history from this revision on [default: the present one]
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..))]
    revision: Option<i64>,
}

impl Compact {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        let (link, status) = cluster.with_quorum().await?;
        let (name, present) = (&cluster.name, status.revision);
        let revision = self.revision.unwrap_or(present);
        ensure!(
            revision <= present,
            "{name} is only at revision {present}; give that or an earlier one"
        );
        let loss = format!(
            "The history of {}/{name} before revision {revision} is lost; present values stay. Watchers that are further behind must list again.",
            cluster.kube.namespace
        );
        term::confirm_unless_scripted(options, &loss).await?;
        let progress = Progress::steps(1);
        let etcd = link
            .etcd
            .with_timeout(options.request_timeout.unwrap_or(COMPACTION_TIMEOUT));
        let text = match etcd.compact_once(revision).await {
            Ok(()) => {
                format!("Compacted {name} at revision {revision}; `defrag` gives the space back")
            }
            Err(crate::etcd::Error::Compacted(_)) if revision == present => {
                format!("{name} was already compacted at revision {revision}")
            }
            Err(crate::etcd::Error::Compacted(_)) => anyhow::bail!(
                "{name} is already compacted at revision {revision} or later, so nothing was done; give a later one, or none"
            ),
            Err(error) => return Err(link.explain(error)),
        };
        drop(progress);
        term::show(options, &json!({"compactRevision": revision}), text)
    }
}

#[derive(Subcommand)]
pub enum Alarm {
    /// List the alarms; works without quorum
    List(Which),
    /// Disarm every alarm; one whose cause remains comes back
    Disarm(Which),
}

impl Alarm {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (Self::List(which) | Self::Disarm(which)) = &self;
        let cluster = Cluster::open(options, which.cluster.as_deref()).await?;
        let (verb, alarms) = match self {
            Self::List(_) => ("Alarm", alarms(&cluster.best().await?.1)),
            Self::Disarm(_) => ("Disarmed", disarm(&cluster).await?),
        };
        if alarms.is_empty() && options.output.is_none() {
            term::info(format_args!("{} has no alarms", cluster.name));
            return Ok(());
        }
        let lines = alarms
            .iter()
            .map(|a| format!("{verb}: {}, MemberID: {}", a.alarm, a.member_id));
        term::show(
            options,
            &json!({"items": alarms}),
            Vec::from_iter(lines).join("\n"),
        )
    }
}

async fn disarm(cluster: &Cluster) -> Result<Vec<super::status::Alarm>> {
    let (link, _) = cluster.with_quorum().await?;
    let mut raised = link.call(link.etcd.alarms()).await?;
    if let Some(corrupt) = raised.iter().find(|alarm| alarm.kind == AlarmKind::Corrupt) {
        let id = corrupt.member;
        let risk = format!(
            "Member {id} is marked CORRUPT. Disarmed, it may serve wrong data; `kubectl etcd replace {id}` repairs it."
        );
        term::confirm_unless_scripted(&cluster.options, &risk).await?;
    }
    // Before 3.6, NOSPACE cannot be disarmed while CORRUPT is raised.
    raised.sort_by_key(|alarm| alarm.kind == AlarmKind::NoSpace);
    let mut disarmed = Vec::new();
    for alarm in raised {
        link.call(link.etcd.disarm(alarm)).await?;
        disarmed.push(super::status::Alarm {
            alarm: format!("{:?}", alarm.kind).to_uppercase(),
            member_id: alarm.member.to_string(),
            member: None,
        });
    }
    Ok(disarmed)
}

#[derive(Args)]
pub struct Forfeit {
    #[command(flatten)]
    which: Which,
    /// The member that takes over [default: the follower that is furthest along]
    #[arg(long, value_name = "MEMBER")]
    to: Option<String>,
}

impl Forfeit {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        let to = self.to.as_deref().map(bare_name).transpose()?;
        let answers = cluster.answering_among(None).await?;
        let leader = answers.iter().find(|(_, status)| status.is_leader());
        let (leader, _) = leader.with_context(|| cluster.no_quorum())?;
        let old = leader.pod.as_str();
        let mut followers =
            (answers.iter()).filter(|(_, s)| s.leader.is_some() && !s.is_leader() && !s.is_learner);
        let transferee = followers.find(|(link, _)| to.is_none_or(|name| name == link.pod));
        let stays = |why: &str| {
            term::show(
                options,
                &json!({"leader": old}),
                format!("{old} leads{why}"),
            )
        };
        if let Some(other) = cluster.chosen.as_ref().filter(|pod| *pod != old) {
            return stays(&format!(", so {other} has nothing to hand over"));
        }
        let (transferee, status) = match (transferee, to) {
            (Some(transferee), _) => transferee,
            (None, Some(name)) if name == old => return stays(" already"),
            (None, Some(name)) => anyhow::bail!(
                "{name} is no healthy voter; see `kubectl etcd status {}`",
                cluster.as_arguments()
            ),
            (None, None) => return stays(", and no other voter can take over"),
        };
        leader
            .call(leader.etcd.move_leader(status.member_id))
            .await?;
        let text = format!("{old} handed over to {}", transferee.pod);
        term::show(options, &json!({"leader": transferee.pod}), text)
    }
}
