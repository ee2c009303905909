//! Finds the snapshot and the stretch of log that lead to a target.

mod dating;
mod sync;
mod timeline;

pub(super) use sync::{copy_log, prune_log};
pub use timeline::Timeline;

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::dating::Dating;
use super::log::{Log, Reader, parse_timeline};
use crate::agent_api::{ClusterId, Parent, Rollback, Target};
use crate::store::succession::Succession;
use crate::store::{Catalog, Folder, Identities, Manifest};

const CHOOSE: &str = "choose one with RESTORE_TIMELINE (--timeline)";

/// Which timelines a restore may take its data from.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// The newest one or, for a revision or a time, the only one that has it.
    Newest,
    Timeline(ClusterId),
    /// That cluster's own or, for a revision or a time, the nearest of its ancestors that has it.
    Rollback(&'a Rollback),
}

/// All that a backup folder can restore.
pub struct History {
    pub catalog: Catalog,
    /// The newest first.
    timelines: Vec<Timeline>,
}

pub struct Route {
    /// The snapshots that the log leads on from, best first; never empty.
    pub bases: Vec<Manifest>,
    /// Replay ends with this revision.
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
                timelines.push(Timeline::read(&catalog, id, &mut Default::default()).await?);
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

    /// The newest first.
    pub fn timelines(&self) -> &[Timeline] {
        &self.timelines
    }

    pub fn has_timeline(&self, id: u64) -> bool {
        self.timelines.iter().any(|timeline| timeline.id == id)
    }

    /// Fails, with what can be restored, if no timeline or not the named one leads to `target`.
    pub fn check_holds(&self, target: Target, named: Option<u64>) -> Result<()> {
        if let Some(id) = named.filter(|id| !self.has_timeline(*id)) {
            return Err(self.lacks(ClusterId(id)));
        }
        let mut eligible = (self.timelines.iter()).filter(|it| named.is_none_or(|id| id == it.id));
        ensure!(
            target == Target::Newest || eligible.any(|it| !it.bases(target).is_empty()),
            "that is outside what {} can restore{}",
            self.catalog.folder.uri(""),
            self.offer(named)
        );
        Ok(())
    }

    pub async fn route(
        &self,
        target: Target,
        choice: Choice<'_>,
        identities: &Identities,
    ) -> Result<Route> {
        let uri = self.catalog.folder.uri("");
        let has_lineage =
            |lineage: &String| self.catalog.manifests.iter().any(|m| m.lineage == *lineage);
        let (eligible, is_chosen) = match choice {
            Choice::Timeline(id) => (vec![(id, None)], true),
            Choice::Rollback(own) if own.lineage.as_ref().is_none_or(has_lineage) => {
                let succession = Succession::of(&self.catalog.manifests);
                (succession.past(own.timeline, &own.ancestry), true)
            }
            Choice::Newest | Choice::Rollback(_) => (self.newest_first().await?, false),
        };
        let (first, _) = eligible[0];
        let wanted = match target {
            Target::Newest => return self.route_to_newest(self.newest_of(first).await?),
            Target::Revision(revision) => format!("revision {revision}"),
            Target::Time(time) => time.to_string(),
        };
        let mut found = Vec::new();
        for &(id, fork) in &eligible {
            let Some(timeline) = self.timelines.iter().find(|known| known.id == id.0) else {
                continue;
            };
            let is_shared = fork.is_none_or(|fork| match target {
                Target::Revision(revision) => revision <= fork.revision,
                Target::Time(time) => time <= fork.time,
                Target::Newest => false,
            });
            if is_shared && !timeline.bases(target).is_empty() {
                found.push((timeline, fork));
            }
        }
        let ids = Vec::from_iter(found.iter().map(|(found, _)| format!("{:x}", found.id)));
        ensure!(
            is_chosen || ids.len() < 2,
            "{wanted} is in timelines {} of {uri}; {CHOOSE}",
            ids.join(" and ")
        );
        let Some(&(timeline, fork)) = found.first() else {
            match choice {
                Choice::Rollback(_) if is_chosen => bail!(
                    "{wanted} is outside what {uri} can restore of timeline {first} and its ancestors{}; \
                     for another timeline's data, {CHOOSE}",
                    self.offer(None)
                ),
                Choice::Timeline(id) if self.has_timeline(id.0) => bail!(
                    "{wanted} is outside what {uri} can restore{}",
                    self.offer(Some(id.0))
                ),
                Choice::Timeline(id) => return Err(self.lacks(id)),
                _ => bail!(
                    "{wanted} is outside what {uri} can restore{}",
                    self.offer(None)
                ),
            }
        };
        let log = Log::new(&self.catalog.folder, timeline.id);
        let (bases, last_revision) = match target {
            Target::Time(time) => {
                let dating = Dating::new(log.clone(), timeline, identities).await?;
                dating.resolve(time).await?
            }
            Target::Revision(revision) => (timeline.bases(target), revision),
            Target::Newest => (timeline.bases(target), timeline.end_of_log()),
        };
        if let Some(fork) = fork.filter(|fork| last_revision > fork.revision) {
            bail!(
                "at {wanted} timeline {} of {uri} was past revision {}, which this cluster's data comes from; \
                 to restore it all the same, name it in RESTORE_TIMELINE (--timeline)",
                fork.timeline,
                fork.revision
            );
        }
        Ok(Route {
            bases,
            last_revision,
            log,
        })
    }

    /// All timelines, where one is known to be the newest.
    async fn newest_first(&self) -> Result<Vec<(ClusterId, Option<Parent>)>> {
        // This refuses a folder that is empty, or in use by several clusters.
        let newest = self.catalog.newest().await?.cluster_id();
        let mut ids = vec![newest];
        let all = self.timelines.iter().map(|timeline| ClusterId(timeline.id));
        ids.extend(all.filter(|&id| id != newest));
        Ok(ids.into_iter().map(|id| (id, None)).collect())
    }

    async fn newest_of(&self, id: ClusterId) -> Result<&Manifest> {
        let newest = self.catalog.newest_of(id);
        match self.catalog.check_is_newest(newest) {
            Ok(()) => newest.ok_or_else(|| self.lacks(id)),
            Err(error) => Err(self.catalog.with_last_good(error, None).await),
        }
    }

    fn lacks(&self, id: ClusterId) -> anyhow::Error {
        let uri = self.catalog.folder.uri("");
        match self.offer(None) {
            offer if offer.is_empty() => anyhow!("{uri} holds no backup"),
            offer => anyhow!("{uri} holds no backup of timeline {id}{offer}; {CHOOSE}"),
        }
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
        let offers = timelines.take(3).map(ToString::to_string);
        String::from_iter((offers.chain(self.catalog.warning())).map(|it| format!("; {it}")))
    }

    /// Whether all that the folder has of the route's timeline comes before `target`.
    pub fn ends_before(&self, route: &Route, target: Target) -> bool {
        let id = route.bases[0].cluster_id();
        let snapshots = (self.catalog.manifests.iter()).filter(|it| it.cluster_id() == id);
        let timelines = self.timelines.iter().filter(|it| it.id == id.0);
        let mut ends = (snapshots.map(|it| (it.revision.at_most, it.time)))
            .chain((timelines.flat_map(|it| &it.runs)).map(|run| (run.last, run.end().time)));
        ends.all(|(revision, time)| match target {
            Target::Newest => false,
            Target::Revision(wanted) => revision < wanted,
            Target::Time(wanted) => time < wanted,
        })
    }
}

impl Route {
    /// The segments that hold the revisions after `revision`, up to the route's last.
    pub async fn read_after(&self, revision: i64, identities: &Identities) -> Result<Reader> {
        let entries = if revision < self.last_revision {
            self.log.entries_from(revision).await?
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

#[cfg(test)]
mod tests;
