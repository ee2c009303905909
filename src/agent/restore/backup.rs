//! A snapshot from a store, and the log that leads on from it.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use prost::Message;
use tokio::task::spawn_blocking;

use super::quota;
use super::source::Staged;
use crate::agent_api::{
    ClusterId, Location, Parent, RestoreJob, RestoreReport, RestoreSource, Target,
};
use crate::datadir::{Change, Draft, KeyValue, Staging, Trailer};
use crate::store::log::{Reader, Revision};
use crate::store::{Choice, Download, Found, History, Identities, Selection};

/// For a lease that had ended before the log agent could ask for its TTL.
const FALLBACK_TTL: i64 = 60;

pub struct Backup {
    selection: Selection,
    /// The folder of a named object, or why it cannot be listed. Read only where it matters.
    listing: Option<Result<History>>,
}

impl Backup {
    pub async fn find(
        job: &RestoreJob,
        location: &Location,
        timeline: Option<u64>,
    ) -> Result<Self> {
        let choice = match (timeline, &job.rollback) {
            (Some(id), _) => Choice::Timeline(ClusterId(id)),
            (None, Some(own)) => Choice::Rollback(own),
            (None, None) => Choice::Newest,
        };
        let identities = Identities::load(job.identity_path.as_deref())?;
        let selection = Selection::find(location, job.target, choice, identities).await?;
        let listing = match selection.found {
            Found::Object(_) if job.revision_floor.is_some() || job.has_survivors() => {
                Some(Ok(History::read(&selection.folder).await?))
            }
            // Each restore adds the default bump, so a later timeline can be ahead of the clock.
            Found::Object(_) if job.bump_revision.is_none() && !job.restore_test => {
                Some(History::read(&selection.folder).await)
            }
            _ => None,
        };
        Ok(Self { selection, listing })
    }

    fn history(&self) -> Option<&History> {
        match &self.selection.found {
            Found::Object(_) => self.listing.as_ref()?.as_ref().ok(),
            Found::Route(history, _) => Some(history),
        }
    }

    /// What it would restore, as far as is known before a download.
    pub fn revision(&self) -> i64 {
        match &self.selection.found {
            Found::Route(_, route) => route.last_revision,
            Found::Object(name) => {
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

    pub fn lineage(&self) -> Option<String> {
        match &self.selection.found {
            Found::Route(_, route) => route.bases.first().map(|base| base.lineage.clone()),
            Found::Object(_) => None,
        }
    }

    pub async fn stage(&self, job: &RestoreJob, staging: &Staging) -> Result<Staged> {
        let Selection {
            folder,
            identities,
            found,
        } = &self.selection;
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
        let Found::Route(history, route) = found else {
            return Ok(staged);
        };
        let base = staged.draft.revision();
        ensure!(
            job.target != Target::Revision(route.last_revision) || base <= route.last_revision,
            "revision {} is outside what {} can restore: {} is already at revision {base}",
            route.last_revision,
            folder.uri(""),
            staged.report.uri,
        );
        let segments = route.read_after(base, identities).await?;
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

/// The next whole second, which is what a cluster's status can hold.
fn after(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + 1).unwrap_or(time)
}

async fn replay(draft: &mut Draft, mut segments: Reader, last: i64) -> Result<()> {
    while let Some(segment) = segments.next().await? {
        // The next segment is often ready, and signals and the time limit need their turn.
        tokio::task::yield_now().await;
        for lease in &segment.leases {
            // One that only a later revision uses has no keys here, and expires unnoticed.
            draft.grant(lease.id, lease.ttl, FALLBACK_TTL)?;
        }
        let reached = draft.revision();
        for revision in segment
            .revisions
            .iter()
            .filter(|r| (reached + 1..=last).contains(&r.number))
        {
            draft.append(revision.number, &changes(revision)?)?;
        }
    }
    Ok(())
}

fn changes(revision: &Revision) -> Result<Vec<Change>> {
    let changes = revision.events.iter().map(|event| {
        let version = KeyValue::decode(event.key_value.clone());
        let version = version
            .map_err(|_| anyhow!("revision {} of the log cannot be decoded", revision.number))?;
        Ok(if event.is_delete {
            Change::Delete(version.key)
        } else {
            Change::Put(version)
        })
    });
    changes.collect()
}
