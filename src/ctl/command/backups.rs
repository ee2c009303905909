//! `backups`: what can be restored, from the folder itself where that is in reach.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;
use serde_json::{Value, json};

use super::{status::timeline, store};
use crate::{
    agent_api::Retention,
    api::{BackupStatus, EtcdCluster, EtcdClusterStatus, EtcdSnapshot, Reason, names},
    ctl::{
        client::{Cluster, Kube, Manager},
        objects::{Meta, kind, readable},
        options::Options,
        term::{self, BAD, GOOD, PLAIN, Table, WARN, paint, units},
    },
    runtime::agent_pod,
    store::{Folder, History, Rule},
};

#[derive(Args)]
pub struct Backups {
    /// The EtcdCluster; or, with no Kubernetes, a folder: s3://BUCKET/KEY, gs://, az:// or ./PATH
    #[arg(value_name = "CLUSTER|FOLDER")]
    cluster: Option<String>,
    /// List this one of the cluster's spec.backup.mirrors
    #[arg(long, value_name = "NAME")]
    mirror: Option<String>,
}

#[derive(Default, Serialize)]
struct Listing {
    /// Absent where the list comes from Kubernetes.
    folder: Option<String>,
    /// Newest first.
    backups: Vec<Backup>,
    windows: Vec<Window>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Backup {
    /// What `restore --snapshot` takes.
    name: String,
    uri: String,
    time: Timestamp,
    revision: Option<i64>,
    size_bytes: u64,
    timeline: String,
    /// The rules of retention that keep it, if they are known. With none, it is about to go.
    kept_by: Option<Vec<Rule>>,
}

#[derive(Serialize)]
struct Window {
    timeline: String,
    from: Timestamp,
    to: Timestamp,
    revisions: Option<(i64, i64)>,
}

impl Backups {
    pub async fn run(self, options: &Options) -> Result<()> {
        let listing = match self.cluster.as_deref() {
            Some(url)
                if url.contains("://") || url.starts_with(['/', '.']) || url.ends_with('/') =>
            {
                let folder = Folder::open(&store::at(Some(url))?)?;
                listing(&History::read(&folder).await?, None)
            }
            None if options.all_namespaces => return overview(options).await,
            name => {
                let mirror = self.mirror.as_deref().map(str::trim);
                of_cluster(&Cluster::open(options, name).await?, mirror).await?
            }
        };
        term::show(options, &listing, listing.text())
    }
}

async fn of_cluster(cluster: &Cluster, mirror: Option<&str>) -> Result<Listing> {
    let object = cluster
        .object()
        .inspect_err(|error| term::warn(&error.to_string()));
    let folders = object
        .map(|it| it.spec.backup_folders())
        .unwrap_or_default();
    let mirrors = Vec::from_iter(folders.iter().filter_map(|it| it.mirror.as_deref()));
    match mirror {
        Some(name) => ensure!(
            mirrors.contains(&name),
            "{} has no mirror {name:?}; spec.backup.mirrors has [{}]",
            cluster.name,
            mirrors.join(", ")
        ),
        None if mirrors.is_empty() => {}
        None => term::info(format!("--mirror lists a mirror: {}", mirrors.join(", "))),
    }
    if let Some(backup) = folders.iter().find(|it| it.mirror.as_deref() == mirror) {
        match store::history(cluster, &backup.destination).await {
            Ok(history) => return Ok(listing(&history, Some(agent_pod::retention(backup)))),
            Err(error) => term::warn(&format!(
                "the backup folder cannot be read from here ({error:#}); these are the EtcdSnapshots, whose backups may have been pruned"
            )),
        }
    }
    let snapshots = readable::<EtcdSnapshot>(&cluster.owned(&kind::<EtcdSnapshot>()).await?);
    let mut backups = Vec::from_iter(snapshots.into_iter().filter_map(|snapshot| {
        let of = snapshot
            .metadata
            .labels
            .as_ref()
            .and_then(|it| it.get(names::MIRROR_LABEL));
        let is_wanted = of.map(String::as_str) == mirror;
        let artifact = snapshot.status.filter(|_| is_wanted)?.artifact?;
        Some(Backup {
            name: snapshot.metadata.name?,
            uri: artifact.uri,
            time: artifact.time.or(snapshot.metadata.creation_timestamp)?.0,
            revision: artifact.revision,
            size_bytes: artifact.size_bytes.map_or(0, i64::unsigned_abs),
            timeline: artifact.cluster_id.unwrap_or_default(),
            kept_by: None,
        })
    }));
    let status = cluster.status().cloned().unwrap_or_default();
    newest_first(&mut backups, &status);
    let of_mirror = (status.mirrors.iter()).find(|it| Some(&*it.name) == mirror);
    let backup = of_mirror
        .map(|it| &it.backup)
        .or(status.backup.as_ref().filter(|_| mirror.is_none()));
    let window = backup.and_then(BackupStatus::window);
    Ok(Listing {
        folder: None,
        backups,
        windows: Vec::from_iter(window.map(|(from, to)| Window {
            timeline: status.cluster_id.unwrap_or_default(),
            from,
            to,
            revisions: None,
        })),
    })
}

/// The cluster's own IDs go from the latest back, and under one ID the revision decides.
fn newest_first(backups: &mut [Backup], status: &EtcdClusterStatus) {
    let ids = Vec::from_iter(status.cluster_id.iter().chain(&status.previous_cluster_ids));
    backups.sort_by_key(|backup| {
        let place = ids.iter().position(|id| **id == backup.timeline);
        let data = (place.and(backup.revision), backup.time);
        (place.unwrap_or(usize::MAX), std::cmp::Reverse(data))
    });
}

/// Without a `retention`, goes by the one that the newest backup's writer applied.
fn listing(history: &History, retention: Option<Retention>) -> Listing {
    let folder = &history.catalog.folder;
    for flaw in history.catalog.flaws() {
        term::warn(&format!("left out {flaw}"));
    }
    let retention = retention.or_else(|| {
        history
            .catalog
            .backups()
            .find_map(|it| it.retention.clone())
    });
    let judged = retention
        .iter()
        .flat_map(|it| history.catalog.kept_by(it, Timestamp::now()));
    let mut kept_by = BTreeMap::from_iter(judged.map(|(it, rules)| (&it.object, rules)));
    let backups = history.catalog.backups().map(|manifest| Backup {
        name: manifest.object.clone(),
        uri: folder.uri(&manifest.object),
        time: manifest.time,
        revision: Some(manifest.revision.at_least),
        size_bytes: manifest.stored.size,
        timeline: manifest.timeline.clone(),
        kept_by: kept_by.remove(&manifest.object),
    });
    let mut windows = Vec::new();
    for timeline in history.timelines() {
        let stretches = timeline.windows().into_iter();
        let stretches = stretches.filter(|window| window.from.time < window.to.time);
        windows.extend(stretches.map(|window| Window {
            timeline: format!("{:x}", timeline.id),
            from: window.from.time,
            to: window.to.time,
            revisions: Some((window.from.revision, window.to.revision)),
        }));
    }
    Listing {
        folder: Some(folder.uri("")),
        backups: backups.collect(),
        windows,
    }
}

impl Listing {
    fn text(&self) -> String {
        if self.backups.is_empty() && self.windows.is_empty() {
            return match &self.folder {
                Some(folder) => format!("{folder} holds no backup."),
                None => "No EtcdSnapshot is complete; `kubectl etcd snapshot` takes one.".into(),
            };
        }
        let now = Timestamp::now();
        let mut table = Table::new("NAME, TIME, AGE, REVISION, SIZE, TIMELINE, KEPT BY");
        for backup in &self.backups {
            table.row(vec![
                paint(PLAIN, &backup.name),
                units::moment(backup.time),
                units::age(backup.time, now),
                backup.revision.map(|r| r.to_string()).unwrap_or_default(),
                units::size(backup.size_bytes),
                paint(PLAIN, &backup.timeline),
                match backup.kept_by.as_deref() {
                    None => String::new(),
                    Some([]) => paint(WARN, "none"),
                    Some(rules) => Vec::from_iter(rules.iter().map(Rule::to_string)).join(","),
                },
            ]);
        }
        let mut lines = vec![table.to_string(), String::new()];
        lines.extend(
            self.folder
                .iter()
                .map(|folder| format!("In {}", paint(PLAIN, folder))),
        );
        for window in &self.windows {
            // Rounded inwards, so that `--time` takes both.
            let from = window.from + SignedDuration::from_nanos(999_999_999);
            let (from, to) = match from.as_second() <= window.to.as_second() {
                true => (units::moment(from), units::moment(window.to)),
                false => (window.from.to_string(), window.to.to_string()),
            };
            let revisions = window
                .revisions
                .map(|(a, b)| format!(" (revisions {a} to {b})"));
            let (revisions, timeline) = (revisions.unwrap_or_default(), &window.timeline);
            lines.push(format!(
                "Restorable from {from} to {to}{revisions} in timeline {timeline}"
            ));
        }
        let windows = Vec::from_iter(self.windows.iter().map(|window| (window.from, window.to)));
        let snapshots = Vec::from_iter(self.backups.iter().map(|backup| backup.time));
        lines.extend(timeline::draw(&windows, &snapshots, now, term::width()));
        lines.join("\n")
    }
}

async fn overview(options: &Options) -> Result<()> {
    let kube = Kube::connect(options).await?;
    let clusters = Cluster::candidates(&kube, None).await?;
    let unwatched = Manager::warn_where_down(&kube, &clusters).await;
    let mut table = Table::new("NAMESPACE, NAME, SNAPSHOT, ARCHIVED, VERIFIED, STATUS");
    let (now, mut items) = (Timestamp::now(), Vec::<Value>::new());
    for cluster in readable::<EtcdCluster>(&clusters) {
        let backup = cluster.status.as_ref().and_then(|it| it.backup.as_ref());
        let age = |field: fn(&BackupStatus) -> &Option<Time>| {
            let time = backup.and_then(|backup| field(backup).as_ref());
            time.map(|time| units::age(time.0, now)).unwrap_or_default()
        };
        let is_old = unwatched.contains(cluster.namespace());
        let reason = match cluster.condition("BackupHealthy") {
            None => Reason::NotConfigured.as_str(),
            Some(_) if is_old => Reason::ManagerDown.as_str(),
            Some(condition) => &condition.reason,
        };
        table.row(vec![
            cluster.namespace().into(),
            cluster.name().into(),
            age(|it| &it.last_snapshot_time),
            age(|it| &it.restorable_to),
            age(|it| &it.last_verified_time),
            paint(
                if cluster.is("BackupHealthy") && !is_old {
                    GOOD
                } else {
                    BAD
                },
                reason,
            ),
        ]);
        items.push(json!({
            "namespace": cluster.namespace(),
            "name": cluster.name(),
            "status": reason,
            "backup": backup,
        }));
    }
    term::show(options, &json!({"items": items}), table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_data_is_listed_first() {
        let all = [("x", 99, 9), ("a", 50, 8), ("b", 1, 7), ("b", 2, 6)];
        let mut backups = all.map(|(timeline, revision, second)| Backup {
            name: format!("{timeline}{revision}"),
            uri: String::new(),
            time: Timestamp::from_second(second).unwrap(),
            revision: Some(revision),
            size_bytes: 0,
            timeline: timeline.into(),
            kept_by: None,
        });
        let status = json!({"clusterID": "b", "previousClusterIDs": ["a"]});
        newest_first(&mut backups, &serde_json::from_value(status).unwrap());
        assert_eq!(backups.map(|b| b.name), ["b2", "b1", "a50", "x99"]);
    }
}
