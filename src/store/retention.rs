//! Deletes old backups and the leftovers of failed runs, and nothing that another program wrote.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::disk::PARTIAL_SUFFIX;
use super::draft::{CLAIM_SUFFIX, Claim};
use super::succession::Succession;
use super::{Catalog, Entry, Manifest};
use crate::agent_api::{ClusterId, FolderReport, Retention};

/// A claim or temporary file this old has no running writer.
const ABANDONED_AFTER: Duration = Duration::from_hours(6);
const PARALLEL_DELETES: usize = 8;

impl Catalog {
    /// The manifests of these timelines that are within the limits and those past them, both
    /// newest first. Only whole backups count, and nothing is past a limit until a newer whole one
    /// is within.
    pub(super) fn partition(
        &self,
        of: impl Fn(ClusterId) -> bool,
        limits: Retention,
        now: Timestamp,
    ) -> (Vec<&Manifest>, Vec<&Manifest>) {
        // A backup is no older than one with older data, whatever its writer's clock said.
        let mut earliest = Timestamp::MIN;
        let oldest_first = self.manifests.iter().rev().filter(|m| of(m.cluster_id()));
        let dated = Vec::from_iter(oldest_first.map(|manifest| {
            let stored = self
                .entry(manifest)
                .map_or(earliest, |entry| entry.modified);
            earliest = earliest.max(manifest.time.min(stored));
            (manifest, manifest.time.max(earliest))
        }));
        let (mut within, mut past, mut whole) = (Vec::new(), Vec::new(), 0);
        for (manifest, time) in dated.into_iter().rev() {
            let too_many = limits.max_count.is_some_and(|count| whole >= count);
            let too_old = limits.max_age.is_some_and(|age| is_older(time, age, now));
            if whole == 0 || !(too_many || too_old) {
                whole += usize::from(self.entry(manifest).is_ok());
                within.push(manifest);
            } else {
                past.push(manifest);
            }
        }
        (within, past)
    }

    /// Applies `retention` for the writer of the object `spare`, which stays, or else for the newest
    /// timeline. That reaches the timelines which it has replaced, and no other.
    pub async fn prune(
        &mut self,
        lineage: &str,
        retention: Retention,
        spare: &str,
        now: Timestamp,
    ) -> Result<FolderReport> {
        self.check_lineage(lineage)?;
        let written = self.manifests.iter().find(|m| m.object == spare);
        let writer = written.or(self.manifests.first()).map(Manifest::cluster_id);
        let own = Succession::of(&self.manifests).with_replaced(Vec::from_iter(writer));
        self.prune_timelines(&own, retention, spare, now).await
    }

    /// A deletion that fails, as on a locked object, is reported and holds up no other.
    pub async fn prune_timelines(
        &mut self,
        own: &[ClusterId],
        retention: Retention,
        spare: &str,
        now: Timestamp,
    ) -> Result<FolderReport> {
        // One host whose clock runs ahead must not age everything out.
        let store_time = self.objects.values().map(|entry| entry.modified).max();
        let today = now.min(store_time.unwrap_or(now));
        let (_, expired) = self.partition(|id| own.contains(&id), retention, today);
        let expired: Vec<_> = expired
            .into_iter()
            .filter(|manifest| manifest.object != spare)
            .cloned()
            .collect();
        let (_, past) = self.partition(|_| true, retention, today);
        let mut retained = past.into_iter().map(Manifest::cluster_id);
        let notice = retained.find(|id| !own.contains(id)).map(|other| {
            format!(
                "the backups of cluster ID {other} stay, since this cluster has not replaced it; \
                 if it is given up, set spec.backup.takeOverFrom (--take-over-from) to {other}"
            )
        });
        let folder = &self.folder;
        // The object goes first: if it is locked, the backup stays whole and listed.
        let delete = |manifest: Manifest| async move {
            folder.delete(&manifest.object).await?;
            folder
                .delete(&Manifest::file_name(manifest.name()))
                .await
                .map(|()| manifest)
        };
        let deletions: Vec<_> = stream::iter(expired)
            .map(delete)
            .buffered(PARALLEL_DELETES)
            .collect()
            .await;

        let mut failures = Vec::new();
        for entry in self.objects.values() {
            failures.extend(self.clear_if_leftover(entry, now).await.err());
        }
        let mut deleted = 0;
        for deletion in deletions {
            match deletion {
                Ok(gone) => {
                    self.manifests.retain(|manifest| *manifest != gone);
                    deleted += 1;
                }
                Err(error) => failures.push(error),
            }
        }
        failures.extend(super::history::prune_log(folder).await.err());
        let failure = failures.first().map(|first| {
            let count = failures.len();
            format!("{count} of the deletions failed; the first: {first:#}")
        });
        Ok(FolderReport {
            backups: self.backups().count(),
            bytes: self.backups().map(|manifest| manifest.stored.size).sum(),
            oldest: self.backups().last().map(|manifest| manifest.time),
            newest: self.backups().next().map(|manifest| manifest.time),
            deleted,
            warning: failure.or(notice),
        })
    }

    async fn clear_if_leftover(&self, entry: &Entry, now: Timestamp) -> Result<()> {
        if !is_older(entry.modified, ABANDONED_AFTER, now) {
            return Ok(());
        }
        if entry.name.starts_with('.') && entry.name.ends_with(PARTIAL_SUFFIX) {
            return self.folder.delete(&entry.name).await;
        }
        let Some(name) = entry.name.strip_suffix(CLAIM_SUFFIX) else {
            return Ok(());
        };
        let Some(claim) = Claim::load(&self.folder, name).await? else {
            return Ok(());
        };
        // A retry may have taken the name over since the listing.
        if self
            .folder
            .stat(&entry.name)
            .await?
            .is_none_or(|fresh| !is_older(fresh.modified, ABANDONED_AFTER, now))
        {
            return Ok(());
        }
        if self
            .folder
            .stat(&Manifest::file_name(name))
            .await?
            .is_none()
        {
            claim.abort_upload(&self.folder).await?;
            if self
                .objects
                .get(&claim.object)
                .is_some_and(|object| claim.wrote(object))
            {
                self.folder.delete(&claim.object).await?;
            }
        }
        self.folder.delete(&entry.name).await
    }
}

fn is_older(time: Timestamp, age: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(time)).is_ok_and(|elapsed| elapsed > age)
}
