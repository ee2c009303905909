//! Deletes old backups and the leftovers of failed runs, and nothing that another program wrote.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::disk::PARTIAL_SUFFIX;
use super::draft::{CLAIM_SUFFIX, Claim};
use super::{Catalog, Entry, Manifest};
use crate::contract::{FolderReport, Retention};

/// A claim or temporary file this old has no living writer.
const ABANDONED_AFTER: Duration = Duration::from_hours(6);
const PARALLEL_DELETES: usize = 8;

impl Catalog {
    /// The manifests within the limits and those past them, both newest first. Only whole backups
    /// count, and nothing is past a limit until a newer whole one is within.
    pub(super) fn partition(
        &self,
        limits: Retention,
        now: Timestamp,
    ) -> (Vec<&Manifest>, Vec<&Manifest>) {
        let mut whole = 0;
        self.manifests.iter().partition(|manifest| {
            let too_many = limits.max_count.is_some_and(|count| whole >= count);
            let too_old = limits
                .max_age
                .is_some_and(|age| is_older(manifest.time, age, now));
            let within = whole == 0 || !(too_many || too_old);
            whole += usize::from(within && self.entry(manifest).is_ok());
            within
        })
    }

    /// Applies `retention` to the backups of `lineage`, sparing the object `spare`. A deletion that
    /// fails, as on a locked object, is reported and holds up no other.
    pub async fn prune(
        &mut self,
        lineage: &str,
        retention: Retention,
        spare: &str,
        now: Timestamp,
    ) -> Result<FolderReport> {
        self.check_lineage(lineage)?;
        // One host whose clock runs ahead must not age everything out.
        let store_time = self
            .objects
            .values()
            .map(|entry| entry.modified)
            .max()
            .unwrap_or(now);
        let (_, expired) = self.partition(retention, now.min(store_time));
        let expired: Vec<_> = expired
            .into_iter()
            .filter(|manifest| manifest.object != spare)
            .cloned()
            .collect();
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
        failures.extend(super::log::prune(folder).await.err());
        Ok(FolderReport {
            backups: self.backups().count(),
            bytes: self.backups().map(|manifest| manifest.stored.size).sum(),
            oldest: self.backups().last().map(|manifest| manifest.time),
            newest: self.backups().next().map(|manifest| manifest.time),
            deleted,
            warning: failures.first().map(|first| {
                format!(
                    "{} of the deletions failed; the first: {first:#}",
                    failures.len()
                )
            }),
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
