//! A snapshot from a store, and the log that leads on from it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::quota;
use super::source::Staged;
use crate::agent::replay::{self, after};
use crate::agent_api::{
    ClusterId, Location, Parent, RestoreJob, RestoreReport, RestoreSource, Target,
};
use crate::datadir::{Draft, Staging, Trailer};
use crate::store::log::Reader;
use crate::store::{
    Choice, Download, Found, History, Identities, Route, Selection, is_unreachable,
};

/// Retention may delete a snapshot while it is read.
const FRESH_STARTS: usize = 3;

/// Where to look for a backup, and which one.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub job: &'a RestoreJob,
    pub location: &'a Location,
    pub identity_path: Option<&'a Path>,
    pub timeline: Option<u64>,
    pub target: Target,
}

pub struct Backup<'a> {
    search: Search<'a>,
    selection: Selection,
    /// The folder of a named object, or why it cannot be listed. Read only where it matters.
    listing: Option<Result<History>>,
}

impl<'a> Backup<'a> {
    pub async fn find(search: Search<'a>) -> Result<Self> {
        let job = search.job;
        let choice = match (search.timeline, &job.rollback) {
            (Some(id), _) => Choice::Timeline(ClusterId(id)),
            (None, Some(own)) => Choice::Rollback(own),
            (None, None) => Choice::Newest,
        };
        let identities = Identities::load(search.identity_path)?;
        let selection = Selection::find(search.location, search.target, choice, identities).await?;
        let listing = match &selection.found {
            Found::Object(folder, _) if job.revision_floor.is_some() || job.has_survivors() => {
                let history = History::read(folder).await;
                Some(Ok(history.context(
                    "a restore in place must start above every revision in the object's folder, so it needs ListBucket too",
                )?))
            }
            // Each restore adds the default bump, so a later timeline can be ahead of the clock.
            Found::Object(folder, _) if job.bump_revision.is_none() && !job.restore_test => {
                Some(History::read(folder).await)
            }
            _ => None,
        };
        Ok(Self {
            search,
            selection,
            listing,
        })
    }

    fn history(&self) -> Option<&History> {
        match &self.selection.found {
            Found::Object(..) | Found::Url => self.listing.as_ref()?.as_ref().ok(),
            Found::Route(history, _) => Some(history),
        }
    }

    fn route(&self) -> Option<&Route> {
        match &self.selection.found {
            Found::Route(_, route) => Some(route),
            Found::Object(..) | Found::Url => None,
        }
    }

    /// What it would restore, as far as is known before a download.
    pub fn revision(&self) -> i64 {
        match &self.selection.found {
            Found::Route(_, route) => route.last_revision,
            Found::Url => 0,
            Found::Object(_, name) => {
                let mut backups = self
                    .history()
                    .into_iter()
                    .flat_map(|all| all.catalog.backups());
                let named = backups.find(|backup| backup.object == *name);
                named.map_or(0, |backup| backup.revision.at_least)
            }
        }
    }

    pub fn highest_revision(&self) -> i64 {
        self.history().map_or(0, History::highest_revision)
    }

    pub fn has_timeline(&self, id: u64) -> bool {
        self.history()
            .is_some_and(|history| history.has_timeline(id))
    }

    pub fn lineage(&self) -> Option<&String> {
        Some(&self.route()?.bases.first()?.lineage)
    }

    pub fn ends_before(&self, target: Target) -> bool {
        let found = self.history().zip(self.route());
        found.is_some_and(|(history, route)| history.ends_before(route, target))
    }

    /// After a failure, starts again if the folder now leads at least as far from another snapshot.
    pub async fn stage(&self, staging: &Staging) -> Result<Staged> {
        let mut outcome = self.stage_once(staging).await;
        let mut latest = None;
        for _ in 0..FRESH_STARTS {
            let (Err(error), Some(tried)) = (&outcome, latest.as_ref().unwrap_or(self).route())
            else {
                break;
            };
            if is_unreachable(error) {
                break;
            }
            let Ok(again) = Self::find(self.search).await else {
                break;
            };
            let is_other = |route: &Route| {
                let (new, old) = (&route.bases[0], &tried.bases[0]);
                new.object != old.object
                    && new.timeline == old.timeline
                    && route.last_revision >= tried.last_revision
            };
            if !again.route().is_some_and(is_other) {
                break;
            }
            tracing::warn!("the folder has changed, so the restore starts again: {error:#}");
            outcome = again.stage_once(staging).await;
            latest = Some(again);
        }
        outcome
    }

    async fn stage_once(&self, staging: &Staging) -> Result<Staged> {
        let Search { job, target, .. } = self.search;
        let receive = async |download| receive(job, staging, download).await;
        let (mut staged, damage) = self.selection.download(receive).await?;
        if let Some(error) = damage {
            staged
                .report
                .warn(format!("replayed from an older snapshot: {error:#}"));
        }
        if let Some(Err(error)) = &self.listing {
            staged.report.warn(format!(
                "the revision was raised by the clock alone, which may not pass that of a cluster restored twice before: {error:#}"
            ));
        }
        let Found::Route(history, route) = &self.selection.found else {
            return Ok(staged);
        };
        if let Some(warning) = history.catalog.warning() {
            tracing::warn!("{warning}");
        }
        let base = staged.draft.revision();
        ensure!(
            target != Target::Revision(route.last_revision) || base <= route.last_revision,
            "revision {} is outside what {} can restore: {} is already at revision {base}",
            route.last_revision,
            history.catalog.folder.uri(""),
            staged.report.uri,
        );
        let segments = route.read_after(base, &self.selection.identities).await?;
        replay(&mut staged.draft, segments, route.last_revision).await?;
        staged.report.replayed = staged.draft.revision() - base;
        if let Some(parent) = &mut staged.report.parent {
            parent.revision = staged.draft.revision();
            let seen = history.catalog.newest_of(parent.timeline);
            parent.time = seen.map_or(parent.time, |seen| parent.time.max(after(seen.time)));
        }
        Ok(staged)
    }
}

async fn receive(job: &RestoreJob, staging: &Staging, download: Download) -> Result<Staged> {
    // A database that history has filled is a little past its quota, and fits once it is compacted.
    if let (true, Some(size), Some(quota)) =
        (download.is_packed_by_another, download.size, quota(job))
    {
        ensure!(
            size <= quota.saturating_add(quota / 10),
            "{} unpacks to {size} bytes, and etcd's quota is {quota}; raise the quota",
            download.uri
        );
    }
    let manifest = download.manifest.as_ref();
    let mut report = RestoreReport {
        source: RestoreSource::Backup,
        uri: download.uri.clone(),
        lineage: manifest.map(|manifest| manifest.lineage.clone()),
        ..RestoreReport::default()
    };
    let source = manifest.map(|manifest| (manifest.cluster_id(), manifest.time));
    let (receiver, verified) = download.write_to(staging.receive()?).await?;
    let trailer = match (verified.has_trailer, job.skip_hash_check) {
        (true, _) => Trailer::Verified,
        (false, true) => Trailer::Waived,
        (false, false) => Trailer::Missing,
    };
    let database = spawn_blocking(move || receiver.finish(trailer)).await?;
    let database = database.with_context(|| format!("cannot restore {}", report.uri))?;
    if !verified.has_trailer {
        report.warn("the file has no SHA-256 trailer, so only its structure was checked");
    }
    let mut staged = Staged::open(staging, &database, report)?;
    staged.draft.set_quota(quota(job).unwrap_or(u64::MAX))?;
    staged.report.parent = source.map(|(timeline, taken)| Parent {
        timeline,
        revision: staged.draft.revision(),
        time: after(taken.max(Timestamp::now())),
    });
    Ok(staged)
}

async fn replay(draft: &mut Draft, mut segments: Reader, last: i64) -> Result<()> {
    while let Some(segment) = segments.next().await? {
        // The next segment is often ready, and signals and the time limit need their turn.
        tokio::task::yield_now().await;
        replay::segment(draft, &segment, last)?;
    }
    Ok(())
}
