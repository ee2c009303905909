//! Finds the snapshot and the stretch of log that lead to a target.

use anyhow::{Context, Result, bail, ensure};

use super::{Log, Reader, Timeline, parse_timeline};
use crate::contract::Target;
use crate::store::{Catalog, Folder, Identities, Manifest};

/// All that a backup folder can restore.
pub struct History {
    pub catalog: Catalog,
    /// The one with the newest snapshot first.
    timelines: Vec<Timeline>,
}

pub struct Route {
    /// The snapshots that the log leads on from, best first; never empty.
    pub bases: Vec<Manifest>,
    /// Replay ends with this revision, or for a time perhaps before it.
    pub last_revision: i64,
    log: Log,
}

impl History {
    pub async fn read(folder: &Folder) -> Result<Self> {
        let catalog = Catalog::read(folder).await?;
        let with_snapshots = catalog
            .manifests
            .iter()
            .filter_map(|snapshot| parse_timeline(&snapshot.timeline));
        let mut timelines: Vec<Timeline> = Vec::new();
        for id in Vec::from_iter(with_snapshots.chain(Log::timelines(folder).await?)) {
            if timelines.iter().all(|known| known.id != id) {
                timelines.push(Timeline::read(&catalog, id).await?);
            }
        }
        Ok(Self { catalog, timelines })
    }

    /// The highest revision that any timeline is known to have reached.
    pub fn highest_revision(&self) -> i64 {
        let snapshots = self
            .catalog
            .manifests
            .iter()
            .map(|snapshot| snapshot.revision.at_most);
        snapshots
            .chain(self.timelines.iter().map(Timeline::end_of_log))
            .max()
            .unwrap_or(0)
    }

    /// The one with the newest snapshot first.
    pub fn timelines(&self) -> &[Timeline] {
        &self.timelines
    }

    pub fn has_timeline(&self, id: u64) -> bool {
        self.timelines.iter().any(|timeline| timeline.id == id)
    }

    /// Adds to the error of a damaged snapshot the newest one that is whole.
    pub async fn with_last_good(&self, error: anyhow::Error, damaged: &Manifest) -> anyhow::Error {
        self.catalog.with_last_good(error, Some(damaged)).await
    }

    pub async fn route(&self, target: Target, timeline: Option<u64>) -> Result<Route> {
        let uri = self.catalog.folder.uri("");
        // This also refuses a folder that is empty, or shared by unrelated clusters.
        let newest = match timeline {
            None => self.catalog.newest().await?,
            Some(id) => (self.catalog.manifests.iter())
                .find(|snapshot| parse_timeline(&snapshot.timeline) == Some(id))
                .with_context(|| {
                    format!(
                        "{uri} holds no backup of timeline {id:x}{}",
                        self.offer(None)
                    )
                })?,
        };
        let wanted = match target {
            Target::Newest => return self.route_to_newest(newest),
            Target::Revision(revision) => format!("revision {revision}"),
            Target::Time(time) => time.to_string(),
        };
        let eligible = self
            .timelines
            .iter()
            .filter(|candidate| timeline.is_none_or(|id| id == candidate.id));
        let mut found: Vec<_> = eligible
            .map(|t| (t, bases(t, target)))
            .filter(|(_, bases)| !bases.is_empty())
            .collect();
        let ids: Vec<_> = found
            .iter()
            .map(|(timeline, _)| format!("{:x}", timeline.id))
            .collect();
        ensure!(
            ids.len() < 2,
            "{wanted} is in timelines {} of {uri}; choose one with RESTORE_TIMELINE (--timeline)",
            ids.join(" and ")
        );
        let Some((found, bases)) = found.pop() else {
            bail!(
                "{wanted} is outside what {uri} can restore{}",
                self.offer(timeline)
            );
        };
        let log = Log::new(&self.catalog.folder, found.id);
        let last_revision = match target {
            Target::Time(time) => {
                // The segments after the first that is complete up to `time` are not needed.
                let ends = log.entries().await?.into_iter().map(|entry| entry.end());
                let ends = ends.filter(|end| end.time >= time).map(|end| end.revision);
                ends.fold(found.reach(&bases[0]).revision, i64::min)
                    .max(bases[0].revision.at_least)
            }
            Target::Revision(revision) => revision,
            Target::Newest => found.end_of_log(),
        };
        Ok(Route {
            bases,
            last_revision,
            log,
        })
    }

    /// The way to the last revision that anything names, so that a hole before it is an error.
    fn route_to_newest(&self, newest: &Manifest) -> Result<Route> {
        let id = parse_timeline(&newest.timeline);
        let timeline = self
            .timelines
            .iter()
            .find(|timeline| Some(timeline.id) == id);
        let timeline = timeline
            .with_context(|| format!("the manifest of {} names no timeline", newest.object))?;
        let last_revision = timeline.end_of_log().max(newest.revision.at_least);
        let as_far = last_revision.max(newest.revision.at_most);
        let older = timeline
            .snapshots
            .iter()
            .filter(|older| *older != newest && timeline.reach(older).revision >= as_far);
        Ok(Route {
            bases: [newest].into_iter().chain(older).cloned().collect(),
            last_revision,
            log: Log::new(&self.catalog.folder, timeline.id),
        })
    }

    fn offer(&self, only: Option<u64>) -> String {
        let timelines = self
            .timelines
            .iter()
            .filter(|timeline| only.is_none_or(|id| id == timeline.id));
        timelines
            .take(3)
            .map(|timeline| format!("; {timeline}"))
            .collect()
    }
}

fn bases(timeline: &Timeline, target: Target) -> Vec<Manifest> {
    let leads_there = |snapshot: &&Manifest| {
        let (reach, own) = (timeline.reach(snapshot), snapshot.revision);
        match target {
            Target::Newest => true,
            Target::Revision(revision) => {
                (own.at_least..=reach.revision.max(own.at_most)).contains(&revision)
            }
            Target::Time(time) => (snapshot.time..=reach.time.max(snapshot.time)).contains(&time),
        }
    };
    let mut bases: Vec<_> = timeline
        .snapshots
        .iter()
        .filter(leads_there)
        .cloned()
        .collect();
    if let Target::Revision(revision) = target {
        // A snapshot that may already be past the revision is the last resort.
        bases.sort_by_key(|snapshot| snapshot.revision.at_most > revision);
    }
    bases
}

impl Route {
    /// The segments that hold the revisions after `revision`, up to the route's last.
    pub async fn read_after(&self, revision: i64, identities: &Identities) -> Result<Reader> {
        let entries = if revision < self.last_revision {
            self.log.entries().await?
        } else {
            Vec::new()
        };
        Ok(Reader::new(
            self.log.clone(),
            entries,
            revision..self.last_revision,
            identities.clone(),
        ))
    }
}
