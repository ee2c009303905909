//! `keys restore`: has the operator say what it would do, asks, and follows the EtcdKeyRestore.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kube::api::{DeleteParams, DynamicObject};

use super::{
    super::restore::from_snapshot,
    origin::{self, Moment},
    selection::Selection,
};
use crate::{
    api::{
        EtcdKeyRestore, EtcdKeyRestoreSpec, EtcdKeyRestoreStatus, Included, KeyChanges,
        KeyRestoreMode, KeySelect, PointInTime, Reference, SecretFile,
    },
    ctl::{
        client::Cluster,
        follow::{BY_PHASE, Waiting},
        objects::{Meta, Object, kind},
        options::Options,
        term::{self, PLAIN, Table, paint},
    },
    keys::{Objects, escape},
    objects::Path,
};

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    selection: Selection,
    /// The EtcdCluster [default: the namespace's only one]
    #[arg(short, long, value_name = "[NAMESPACE/]NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    moment: Moment,
    /// From an EtcdSnapshot, or a name that `backups` lists
    #[arg(long, value_name = "NAME", conflicts_with_all = ["time", "timeline"])]
    snapshot: Option<String>,
    /// Go back to where this EtcdKeyRestore began
    #[arg(long, value_name = "NAME")]
    #[arg(conflicts_with_all = ["names", "key", "prefix", "etcd_prefix", "time", "revision", "timeline", "snapshot", "mode", "include"])]
    undo: Option<String>,
    /// missing only creates what is gone; replace also changes and deletes
    #[arg(long, value_parser = ["missing", "replace"], default_value = "missing", ignore_case = true)]
    mode: String,
    /// With a namespace, restore these too
    #[arg(long, value_parser = ["pods", "events", "leases"], value_delimiter = ',', ignore_case = true)]
    include: Vec<String>,
    /// The Secret whose entry `identity` decrypts the backups [default: the cluster's]
    #[arg(long, value_name = "NAME")]
    identity_secret: Option<String>,
    /// Leave out the objects whose owners are gone, in place of refusing
    #[arg(long)]
    skip_orphans: bool,
    /// Begin although no backup holds the present state, so that it cannot be undone
    #[arg(long)]
    skip_backup: bool,
    /// Only show what it would do
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Restore {
    pub async fn run(self, options: &Options) -> Result<()> {
        let select = self
            .undo
            .is_none()
            .then(|| self.select(options))
            .transpose()?;
        let name = self.cluster.as_deref();
        let cluster = match self.undo {
            // It names no objects, so -n is the cluster's.
            Some(_) if name.is_none_or(|it| !it.contains('/')) => {
                Cluster::open(options, name).await?
            }
            _ => origin::cluster(options, name, &self.selection).await?,
        };
        ensure!(
            cluster.object()?.standby().is_none(),
            "{} is a standby; restore the keys at the site that serves",
            cluster.name
        );
        let preview = self.waiting.always();
        match self.dry_run {
            true => preview.check_manager(&cluster).await?,
            false => preview.check_can_change(&cluster).await?,
        }
        let mut spec = match select {
            Some(select) => self.request(&cluster, select).await?,
            None => undo(&cluster, self.undo.as_deref().unwrap_or_default()).await?,
        };
        spec.cluster_ref.name.clone_from(&cluster.name);
        spec.skip_orphans |= self.skip_orphans;
        spec.skip_backup = self.skip_backup;
        if let Some(name) = &self.identity_secret {
            spec.identity_secret_ref = Some(SecretFile {
                name: name.trim().into(),
                key: None,
            });
        }

        let looked = dry_run(&cluster, &spec, &preview).await?;
        let status = looked.status.clone().unwrap_or_default();
        status.warnings.iter().for_each(|it| term::warn(it));
        spec.as_of_revision = Some(
            status
                .as_of_revision
                .context("the dry run left no report; try again")?,
        );
        let (namespace, name) = (&cluster.kube.namespace, &cluster.name);
        let [created, changed, deleted] = numbers(status.counts);
        let summary = paint(
            PLAIN,
            format!(
                "For {} in {namespace}/{name} this creates {created} keys, changes {changed} and deletes {deleted}, from revision {} of {}.",
                describe(&spec.select),
                status.restored_revision.unwrap_or(0),
                status.source.as_deref().unwrap_or_default()
            ),
        );
        if created + changed + deleted == 0 {
            return term::show(options, &looked.raw, "There is nothing to restore.");
        } else if self.dry_run {
            return term::show(
                options,
                &looked.raw,
                format!("{}\n{summary}", details(&status)),
            );
        }
        term::info(details(&status));
        term::confirm(options, &summary).await?;
        let task = EtcdKeyRestore::new("", spec);
        let task = cluster.kube.submit(task, &format!("{name}-keys")).await?;
        self.follow(&cluster, &task).await
    }

    fn select(&self, options: &Options) -> Result<KeySelect> {
        ensure!(
            !self.selection.is_empty(options),
            "name what to restore: a prefix such as /tenant-a/, keys, objects, or a namespace with -n"
        );
        let mut scope = self.selection.scope(options, false)?;
        let text = |key: Vec<u8>| {
            let shown = escape(&key);
            (String::from_utf8(key).ok())
                .with_context(|| format!("{shown} is not UTF-8; name a prefix of it that is"))
        };
        let mut select = KeySelect::default();
        // `namespace/shop` takes its objects along, as deleting it does.
        let only = scope
            .keys
            .first()
            .filter(|_| scope.keys.len() == 1 && self.selection.takes_namespace());
        let only = only.and_then(|key| Path::under(&self.selection.objects_prefix(), key));
        if let Some(path) = only.filter(|it| it.folder.0 == "namespaces") {
            select.namespace = Some(path.name.into());
            scope.keys.clear();
        }
        for objects in scope.objects {
            match objects {
                Objects { resource: None, namespace, .. } => select.namespace = namespace,
                _ => select.keys.push(objects.custom_key().context(
                    "name each object as TYPE/NAME with -n, and a custom resource as PLURAL.GROUP/NAME",
                )?),
            }
        }
        select.keys.extend(
            scope
                .keys
                .into_iter()
                .map(text)
                .collect::<Result<Vec<_>>>()?,
        );
        ensure!(
            scope.prefixes.len()
                + usize::from(!select.keys.is_empty())
                + usize::from(select.namespace.is_some())
                == 1,
            "restore one prefix, one namespace or a list of keys at a time"
        );
        select.prefix = scope.prefixes.pop().map(text).transpose()?;
        ensure!(
            self.include.is_empty() || select.namespace.is_some(),
            "--include goes with a namespace; a prefix leaves nothing out"
        );
        if select.namespace.is_some() {
            select.etcd_prefix = self
                .selection
                .etcd_prefix
                .as_ref()
                .map(|_| self.selection.objects_prefix());
            let is_asked = |it: &Included| {
                self.include
                    .iter()
                    .any(|asked| asked.eq_ignore_ascii_case(&it.to_string()))
            };
            select.include = [Included::Pods, Included::Events, Included::Leases]
                .into_iter()
                .filter(is_asked)
                .collect();
        }
        Ok(select)
    }

    async fn request(&self, cluster: &Cluster, select: KeySelect) -> Result<EtcdKeyRestoreSpec> {
        let Moment {
            time,
            revision,
            timeline,
        } = self.moment;
        let mut spec = EtcdKeyRestoreSpec {
            select,
            target: (time.is_some() || revision.is_some())
                .then_some(PointInTime { revision, time }),
            timeline: timeline.map(|id| id.to_string()),
            ..EtcdKeyRestoreSpec::default()
        };
        if self.mode.eq_ignore_ascii_case("replace") {
            spec.mode = KeyRestoreMode::Replace;
        }
        match &self.snapshot {
            Some(name) => {
                let (named, _) = from_snapshot(cluster, name.trim()).await?;
                (spec.source, spec.snapshot_ref) = (named.source, named.snapshot_ref);
            }
            None if spec.target.is_none() => bail!(
                "name the moment with --time, --revision or --snapshot; `kubectl etcd keys log` shows what changed when"
            ),
            None => {}
        }
        Ok(spec)
    }

    async fn follow(&self, cluster: &Cluster, task: &DynamicObject) -> Result<()> {
        let (name, namespace) = (task.name(), task.namespace());
        let undo = format!(
            "kubectl etcd keys restore --undo {name} --cluster {namespace}/{}",
            cluster.name
        );
        let done = self
            .waiting
            .task::<EtcdKeyRestore>(cluster, task, BY_PHASE)
            .await;
        let done = match done {
            Ok(Some(done)) => done,
            Ok(None) => return Ok(()),
            Err(error) => {
                let failed = cluster.kube.get::<EtcdKeyRestore>(name).await.ok();
                let has_begun = failed.is_some_and(|it| {
                    it.status
                        .as_ref()
                        .is_some_and(|it| it.start_revision.is_some())
                });
                let is_untouched = error.to_string().contains("nothing was written");
                ensure!(
                    is_untouched || !has_begun,
                    "{error:#}; to undo what it has written: {undo}"
                );
                return Err(error);
            }
        };
        let status = done.status.clone().unwrap_or_default();
        status.warnings.iter().for_each(|it| term::warn(it));
        let [created, changed, deleted] = numbers(status.counts);
        let mut text =
            format!("Restored: {created} keys created, {changed} changed, {deleted} deleted.");
        text.extend(
            status
                .start_revision
                .map(|it| format!("\nIt began at revision {it}. To undo it: {undo}")),
        );
        term::show(&cluster.options, &done.raw, text)
    }
}

/// A Job reads the backup, since the store may be out of reach from here.
async fn dry_run(
    cluster: &Cluster,
    spec: &EtcdKeyRestoreSpec,
    waiting: &Waiting,
) -> Result<Object<EtcdKeyRestore>> {
    let spec = EtcdKeyRestoreSpec {
        dry_run: true,
        ..spec.clone()
    };
    let prefix = format!("{}-keys-dry-run", cluster.name);
    let task = cluster
        .kube
        .submit(EtcdKeyRestore::new("", spec), &prefix)
        .await?;
    let looked = waiting.task(cluster, &task, BY_PHASE).await;
    let (kind, with_its_job) = (kind::<EtcdKeyRestore>(), DeleteParams::background());
    if let Err(error) = cluster.kube.delete(&kind, &task, with_its_job).await {
        term::warn(&format!(
            "the dry run {} is left over: {error:#}",
            task.name()
        ));
    }
    looked?.context("the dry run was not waited for")
}

async fn undo(cluster: &Cluster, name: &str) -> Result<EtcdKeyRestoreSpec> {
    let EtcdKeyRestore { spec, status, .. } = cluster.kube.get::<EtcdKeyRestore>(name).await?.typed;
    let (status, of) = (status.unwrap_or_default(), &spec.cluster_ref.name);
    ensure!(
        *of == cluster.name,
        "{name} is of the EtcdCluster {of}; name that with --cluster"
    );
    ensure!(
        status.phase.is_some_and(|it| it.is_final()),
        "{name} is under way; wait for it"
    );
    let revision = status.start_revision.with_context(|| {
        format!(
            "{name} recorded no revision to go back to: it wrote nothing, or had skipBackup set"
        )
    })?;
    // In the cluster's own folder the revision alone finds it, also once the EtcdSnapshot is gone.
    let snapshot = status
        .start_snapshot
        .filter(|_| cluster.object().is_ok_and(|it| it.spec.backup.is_none()));
    Ok(EtcdKeyRestoreSpec {
        select: spec.select,
        identity_secret_ref: spec.identity_secret_ref,
        mode: KeyRestoreMode::Replace,
        target: Some(PointInTime {
            revision: Some(revision),
            time: None,
        }),
        timeline: status.cluster_id.filter(|_| snapshot.is_none()),
        snapshot_ref: snapshot.map(|name| Reference { name }),
        ..EtcdKeyRestoreSpec::default()
    })
}

fn describe(select: &KeySelect) -> String {
    match (&select.prefix, &select.namespace) {
        (Some(prefix), _) => format!("all keys under {}", escape(prefix.as_bytes())),
        (_, Some(namespace)) => format!("the namespace {namespace}"),
        _ => "the named keys".into(),
    }
}

fn numbers(counts: KeyChanges) -> [i64; 3] {
    [counts.created, counts.changed, counts.deleted].map(|count| count.unwrap_or(0))
}

fn details(status: &EtcdKeyRestoreStatus) -> String {
    let mut table = Table::new("RESOURCE, CREATE, CHANGE, DELETE");
    for it in &status.resources {
        let counts = numbers(it.counts).map(|count| count.to_string());
        table.row([&[paint(PLAIN, &it.resource)][..], &counts].concat());
    }
    let mut text =
        String::from_iter((!status.resources.is_empty()).then(|| format!("{table}\n\n")));
    text.extend(status.keys.iter().map(|key| paint(PLAIN, key) + "\n"));
    let more = numbers(status.counts).iter().sum::<i64>() - status.keys.len() as i64;
    text.extend(
        (more > 0).then(|| format!("and {more} more, which `kubectl etcd keys diff` lists\n")),
    );
    text
}
