//! The arguments that say where and when to read.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::{
    super::{restore::moment, store},
    selection::Selection,
};
use crate::{
    agent_api::{ClusterId, Target},
    api::parse_cluster_id,
    ctl::{
        client::{Cluster, bare_name},
        options::Options,
        term,
    },
    keys::{Live, Origin, Scope, Since, Source, State, Values},
    runtime::backups::ancestry,
    store::Identities,
};

#[derive(Args, Clone)]
#[group(skip)]
pub struct Reading {
    /// The EtcdCluster [default: the namespace's only one]
    #[arg(short, long, value_name = "[NAMESPACE/]NAME")]
    pub cluster: Option<String>,
    /// A backup folder or a snapshot in place of a cluster: a path, s3://BUCKET/KEY, gs://, az:// or https://
    #[arg(
        short = 'f',
        long = "from",
        value_name = "FOLDER|FILE",
        conflicts_with = "cluster"
    )]
    pub source: Option<String>,
    #[command(flatten)]
    pub moment: Moment,
    /// The age identity that decrypts the backups [default: the cluster's]
    #[arg(short, long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

#[derive(Args, Clone)]
#[group(skip)]
pub struct Moment {
    /// At this time, such as 2026-12-25T10:00:00Z or "15m ago"; needs continuous backup
    #[arg(long, value_parser = moment, conflicts_with = "revision")]
    pub time: Option<Timestamp>,
    /// At this revision
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..))]
    pub revision: Option<i64>,
    /// Use the backups made under this cluster ID
    #[arg(long, value_name = "ID")]
    pub timeline: Option<ClusterId>,
}

#[derive(Args)]
#[group(skip)]
pub struct Start {
    /// From this time on, such as 2026-12-25T10:00:00Z or "15m ago"
    #[arg(long, value_name = "TIME", value_parser = since, conflicts_with = "since_revision")]
    since: Option<Timestamp>,
    /// After this revision
    #[arg(long, value_name = "REVISION", value_parser = clap::value_parser!(i64).range(0..))]
    since_revision: Option<i64>,
}

/// Also `1h`, as `kubectl logs` takes it.
fn since(typed: &str) -> Result<Timestamp> {
    moment(typed).or_else(|error| moment(&format!("{typed} ago")).map_err(|_| error))
}

impl Start {
    pub fn since(&self) -> Since {
        let revision = self.since_revision.map(Since::Revision);
        revision
            .or(self.since.map(Since::Time))
            .unwrap_or(Since::Start)
    }
}

impl Moment {
    pub fn target(&self) -> Target {
        let revision = self.revision.map(Target::Revision);
        revision.or(self.time.map(Target::Time)).unwrap_or_default()
    }
}

/// An origin, with the port-forward and the store's CA that it needs.
pub struct Opened {
    pub origin: Origin,
    pub target: Target,
    _held: Option<(Cluster, Option<NamedTempFile>)>,
}

impl Opened {
    pub async fn state(&self, scope: &Scope, values: Values) -> Result<State> {
        let state = self.origin.state(scope, self.target, values).await?;
        state.warnings.iter().for_each(|it| term::warn(it));
        Ok(state)
    }
}

/// `name` is `NAME` or `NAMESPACE/NAME`.
pub async fn cluster(
    options: &Options,
    name: Option<&str>,
    selection: &Selection,
) -> Result<Cluster> {
    let mut options = options.clone();
    let is_taken = selection.takes_namespace() && options.namespace.take().is_some();
    // As `kubectl get -o name` prints it, it has a slash too.
    let name = match name
        .and_then(|it| it.trim().split_once('/').filter(|_| bare_name(it).is_err()))
    {
        Some((namespace, name)) => {
            ensure!(
                options
                    .namespace
                    .as_deref()
                    .is_none_or(|it| it.trim() == namespace),
                "beside a key or a prefix, -n selects no objects; for those of one namespace, name the tenant with --etcd-prefix"
            );
            (options.namespace, options.all_namespaces) = (Some(namespace.into()), false);
            return Cluster::open(&options, Some(name)).await;
        }
        None => name,
    };
    Cluster::open(&options, name).await.map_err(|error| match is_taken {
        true => error.context("-n names the stored objects' namespace here, and --cluster NAMESPACE/NAME the EtcdCluster"),
        false => error,
    })
}

impl Reading {
    pub async fn open(&self, options: &Options, selection: &Selection) -> Result<Opened> {
        let (target, timeline) = (self.moment.target(), self.moment.timeline);
        let identities = Identities::load(self.identity.as_deref())?;
        let source = |location| Source {
            location,
            identities: identities.clone(),
            timeline,
            rollback: None,
            waits_for_log: false,
        };
        if let Some(url) = &self.source {
            let source = Ok(source(store::at(Some(url))?));
            return Ok(Opened {
                origin: Origin { live: None, source },
                target,
                _held: None,
            });
        }
        let cluster = cluster(options, self.cluster.as_deref(), selection).await?;
        let own_folder = async {
            let object = cluster.object()?;
            let backup = object
                .spec
                .backup
                .as_ref()
                .context("it has no spec.backup")?;
            let (location, ca) = store::of(&cluster, &backup.destination).await?;
            let id = cluster
                .status()
                .and_then(|it| parse_cluster_id(it.cluster_id.as_ref()?));
            let mut source = Source {
                rollback: ancestry::rollback(object, id),
                waits_for_log: backup.continuous.is_some(),
                ..source(location)
            };
            if let Some(secret) = backup.identity().filter(|_| self.identity.is_none()) {
                let (name, key) = (&secret.name, secret.key.as_deref().unwrap_or("identity"));
                let entry = cluster
                    .kube
                    .secret(name)
                    .await?
                    .and_then(|mut it| it.remove(key));
                let entry =
                    entry.with_context(|| format!("Secret {name} has no entry {key}; give -i"))?;
                source.identities = Identities::parse(&String::from_utf8_lossy(&entry))?;
            }
            anyhow::Ok((source, ca))
        };
        let (folder, member) = tokio::join!(own_folder, cluster.with_quorum());
        let (source, ca) = match folder {
            Ok((source, ca)) => (Ok(source), Some(ca)),
            Err(why) => {
                let name = &cluster.name;
                (
                    Err(format!(
                        "the backups of {name} cannot be read from here: {why:#}"
                    )),
                    None,
                )
            }
        };
        let live = member.map(|(link, _)| Live::new(vec![link.etcd]));
        let live = Some(live.map_err(|why| format!("{why:#}")));
        Ok(Opened {
            origin: Origin { live, source },
            target,
            _held: Some((cluster, ca)),
        })
    }
}
