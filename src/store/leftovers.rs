//! Clears what killed runs left, and nothing that another program wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::claim::{self, Claim};
use super::disk::PARTIAL_SUFFIX;
use super::rules::is_older;
use super::{Catalog, Entry, Manifest, manifest};

/// A claim or temporary file this old has no running writer.
const ABANDONED_AFTER: Duration = Duration::from_hours(6);
/// A store that forbids deleting keeps every backup's claim, and would be asked for each.
const MAX_FAILURES: usize = 8;

pub(super) fn is_abandoned_file(entry: &Entry, now: Timestamp) -> bool {
    entry.name.starts_with('.')
        && entry.name.ends_with(PARTIAL_SUFFIX)
        && is_older(entry.modified, ABANDONED_AFTER, now)
}

impl Catalog {
    /// Returns what failed.
    pub(super) async fn clear_leftovers(&self, now: Timestamp) -> Vec<anyhow::Error> {
        let (mut claims, mut failures) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
        for entry in self.objects.values() {
            if let Some((name, index)) = claim::parse_file_name(&entry.name) {
                claims.entry(name).or_default().insert(index, entry);
            } else if is_abandoned_file(entry, now) {
                failures.extend(self.folder.delete(&entry.name).await.err());
            }
        }
        let finished = BTreeSet::from_iter(self.manifests.iter().map(Manifest::name));
        let mut claims = Vec::from_iter(claims.into_iter().filter_map(|(name, files)| {
            let written = files.values().map(|file| file.modified).max()?;
            is_older(written, ABANDONED_AFTER, now).then_some((written, name, files))
        }));
        // An unfinished upload costs more than a finished backup's claim, and a lock ends with age.
        claims.sort_by_key(|(written, name, _)| (finished.contains(name), *written));
        for (_, name, files) in claims {
            let files = Vec::from_iter(files.into_values().rev());
            failures.extend(self.clear_claim(name, &files).await.err());
            if failures.len() >= MAX_FAILURES {
                break;
            }
        }
        failures
    }

    /// `files` have the last one first.
    async fn clear_claim(&self, name: &str, files: &[&Entry]) -> Result<()> {
        let folder = &self.folder;
        let bytes = folder.get(&files[0].name, manifest::SIZE_LIMIT).await?;
        let Some(claim) = bytes.and_then(|bytes| Claim::parse(name, &bytes)) else {
            return Ok(());
        };
        // A retry may have taken the name over since the listing.
        let (present, count) = Claim::load(folder, name).await?;
        let is_listed = |index| self.objects.contains_key(&claim::file_name(name, index));
        if present.is_some() && !(0..count).all(is_listed) {
            return Ok(());
        }
        if folder.stat(&Manifest::file_name(name)).await?.is_none() {
            claim.abort_upload(folder).await?;
            if (self.objects.get(&claim.object)).is_some_and(|object| claim.wrote(object)) {
                folder.delete(&claim.object).await?;
            }
        }
        for file in files {
            folder.delete(&file.name).await?;
        }
        Ok(())
    }
}
