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
use crate::store::{Choice, Damaged, Download, Folder, History, Identities, Route};

/// For a lease that had ended before the log agent could ask for its TTL.
const FALLBACK_TTL: i64 = 60;

pub struct Backup {
    folder: Folder,
    identities: Identities,
    plan: Plan,
}

enum Plan {
    Object {
        name: String,
        folder: Option<History>,
    },
    Folder {
        history: History,
        route: Route,
    },
}

impl Backup {
    pub async fn find(
        job: &RestoreJob,
        location: &Location,
        timeline: Option<u64>,
    ) -> Result<Self> {
        let identities = Identities::load(job.identity_path.as_deref())?;
        let (folder, object) = Folder::locate(location)?;
        let plan = match object {
            Some(name) => {
                ensure!(
                    job.target == Target::Newest,
                    "a revision or a time needs a backup folder, and {} names one object; end the folder's name with `/`",
                    folder.uri(&name)
                );
                // A policy may allow the one object alone, so its folder is listed only if need be.
                let wanted = job.revision_floor.is_some() || job.has_survivors();
                let folder = if wanted {
                    Some(History::read(&folder).await?)
                } else {
                    None
                };
                Plan::Object { name, folder }
            }
            None => {
                let history = History::read(&folder).await?;
                let choice = match (timeline, &job.rollback) {
                    (Some(id), _) => Choice::Timeline(ClusterId(id)),
                    (None, Some(own)) => Choice::Rollback(own),
                    (None, None) => Choice::Newest,
                };
                let route = history.route(job.target, choice, &identities).await?;
                Plan::Folder { history, route }
            }
        };
        Ok(Self {
            folder,
            identities,
            plan,
        })
    }

    fn history(&self) -> Option<&History> {
        match &self.plan {
            Plan::Object { folder, .. } => folder.as_ref(),
            Plan::Folder { history, .. } => Some(history),
        }
    }

    /// What it would restore, as far as is known before a download.
    pub fn revision(&self) -> i64 {
        match &self.plan {
            Plan::Folder { route, .. } => route.last_revision,
            Plan::Object { name, folder } => {
                let mut backups = folder.iter().flat_map(|history| history.catalog.backups());
                backups
                    .find(|backup| backup.object == *name)
                    .map_or(0, |backup| backup.revision.at_least)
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
        match &self.plan {
            Plan::Folder { route, .. } => route.bases.first().map(|base| base.lineage.clone()),
            Plan::Object { .. } => None,
        }
    }

    pub async fn stage(&self, job: &RestoreJob, staging: &Staging) -> Result<Staged> {
        match &self.plan {
            Plan::Object { name, .. } => {
                receive(
                    job,
                    staging,
                    Download::open_object(&self.folder, name, &self.identities).await?,
                )
                .await
            }
            Plan::Folder { history, route } => {
                let mut staged = self.receive_base(job, staging, history, route).await?;
                let base = staged.draft.revision();
                ensure!(
                    job.target != Target::Revision(route.last_revision)
                        || base <= route.last_revision,
                    "revision {} is outside what {} can restore: {} is already at revision {base}",
                    route.last_revision,
                    self.folder.uri(""),
                    staged.report.uri,
                );
                let segments = route.read_after(base, &self.identities).await?;
                replay(&mut staged.draft, segments, route.last_revision).await?;
                staged.report.replayed = staged.draft.revision() - base;
                if let Some(parent) = &mut staged.report.parent {
                    parent.revision = staged.draft.revision();
                    let seen = history.catalog.newest_of(parent.timeline);
                    parent.time =
                        seen.map_or(parent.time, |seen| parent.time.max(after(seen.time)));
                }
                Ok(staged)
            }
        }
    }

    /// In place of a damaged snapshot, takes an older one from which the log leads to the same state.
    async fn receive_base(
        &self,
        job: &RestoreJob,
        staging: &Staging,
        history: &History,
        route: &Route,
    ) -> Result<Staged> {
        let mut damage = None;
        for base in &route.bases {
            let download = Download::open_backup(&history.catalog, base, &self.identities);
            match async { receive(job, staging, download.await?).await }.await {
                Ok(mut staged) => {
                    if let Some((error, _)) = damage {
                        staged
                            .report
                            .warn(format!("replayed from an older snapshot: {error:#}"));
                    }
                    return Ok(staged);
                }
                Err(error) if error.is::<Damaged>() => drop(damage.get_or_insert((error, base))),
                Err(error) => return Err(error),
            }
        }
        let (error, base) = damage.context("no snapshot leads to the target")?;
        Err(history.with_last_good(error, base).await)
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
