//! Deletes old backups, and nothing that another program wrote.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::rules::{self, Dated, Rule};
use super::succession::Succession;
use super::{Catalog, Manifest};
use crate::agent_api::{ClusterId, FolderReport, Retention};

const PARALLEL_DELETES: usize = 8;

impl Catalog {
    /// The manifests of these timelines, newest first.
    fn dated(&self, of: impl Fn(ClusterId) -> bool) -> (Vec<&Manifest>, Vec<Dated>) {
        let manifests = Vec::from_iter(self.manifests.iter().filter(|m| of(m.cluster_id())));
        // A backup is no older than one with older data, whatever its writer's clock said.
        let mut taken = Timestamp::MIN;
        let mut dated = Vec::from_iter(manifests.iter().rev().map(|manifest| {
            let entry = self.entry(manifest);
            let stored = entry.as_ref().map_or(taken, |entry| entry.modified);
            taken = taken.max(manifest.time.min(stored));
            Dated {
                latest: manifest.time.max(taken),
                taken,
                is_whole: entry.is_ok(),
                timeline: manifest.cluster_id(),
            }
        }));
        dated.reverse();
        (manifests, dated)
    }

    /// The manifests of these timelines, newest first, each with the rules that keep it.
    pub(super) fn judge(
        &self,
        of: impl Fn(ClusterId) -> bool,
        retention: &Retention,
        now: Timestamp,
    ) -> Vec<(&Manifest, Vec<Rule>)> {
        let (manifests, dated) = self.dated(of);
        let kept = rules::apply(&dated, retention, now);
        manifests.into_iter().zip(kept).collect()
    }

    /// Every manifest with the rules that keep it from the newest timeline's next prune.
    pub fn kept_by(&self, retention: &Retention, now: Timestamp) -> Vec<(&Manifest, Vec<Rule>)> {
        let own = self.replaced_by(self.manifests.first());
        let mut all = self.judge(|id| own.contains(&id), retention, self.today(now));
        all.extend(self.judge(|id| !own.contains(&id), &Retention::default(), now));
        all
    }

    /// The revision from which a timeline's backups need the log.
    pub(super) fn log_needed_from(
        &self,
        timeline: ClusterId,
        retention: &Retention,
        now: Timestamp,
    ) -> Option<i64> {
        let (manifests, dated) = self.dated(|id| id == timeline);
        let base = rules::log_base(&dated, retention, self.today(now));
        let needed = manifests.iter().take(base.map_or(usize::MAX, |it| it + 1));
        needed.map(|manifest| manifest.revision.at_least).min()
    }

    /// Whether `logMaxAge` is what decides that.
    pub(super) fn has_log_base(
        &self,
        id: ClusterId,
        retention: &Retention,
        now: Timestamp,
    ) -> bool {
        rules::log_base(&self.dated(|it| it == id).1, retention, self.today(now)).is_some()
    }

    /// One host whose clock runs ahead must not age everything out.
    fn today(&self, now: Timestamp) -> Timestamp {
        let store_time = self.objects.values().map(|entry| entry.modified).max();
        now.min(store_time.unwrap_or(now))
    }

    fn replaced_by(&self, writer: Option<&Manifest>) -> Vec<ClusterId> {
        let writer = Vec::from_iter(writer.map(Manifest::cluster_id));
        Succession::of(&self.manifests).with_replaced(writer)
    }

    /// Applies `retention` for the writer of the object `spare`, which stays, or else for the newest
    /// timeline. That reaches the timelines which it has replaced, and no other.
    pub async fn prune(
        &mut self,
        lineage: &str,
        retention: &Retention,
        spare: &str,
        now: Timestamp,
    ) -> Result<FolderReport> {
        self.check_lineage(lineage)?;
        let written = self.manifests.iter().find(|m| m.object == spare);
        let own = self.replaced_by(written.or(self.manifests.first()));
        Ok(self.prune_timelines(&own, retention, spare, now).await)
    }

    /// Frees a full volume for the next snapshot. The age limit applies only after a success, or
    /// failing runs would delete all but one backup.
    pub async fn make_room(&mut self, own: &[ClusterId], retention: &Retention, now: Timestamp) {
        let mut by_count = Retention::default();
        if let Some(mut count) = retention.max_count {
            let mut backups = self.backups().filter(|it| own.contains(&it.cluster_id()));
            // Only sizes are known to be right, so the last one to stay is read first.
            if let (1, Some(newest), Some(_)) = (count, backups.next(), backups.next())
                && let Err(error) = self.verify(newest).await
            {
                tracing::warn!("{}: {error:#}", self.folder.uri(&newest.object));
                count = 2;
            }
            by_count = Retention {
                max_count: Some(count),
                max_age: None,
                ..retention.clone()
            };
        }
        self.prune_timelines(own, &by_count, "", now).await;
    }

    /// A deletion that fails, as on a locked object, is reported and holds up no other.
    async fn prune_timelines(
        &mut self,
        own: &[ClusterId],
        retention: &Retention,
        spare: &str,
        now: Timestamp,
    ) -> FolderReport {
        let today = self.today(now);
        let past = |judged: Vec<(&Manifest, Vec<Rule>)>| {
            let past = judged.into_iter().filter(|(_, rules)| rules.is_empty());
            Vec::from_iter(past.map(|(manifest, _)| manifest.clone()))
        };
        let mut expired = past(self.judge(|id| own.contains(&id), retention, today));
        expired.retain(|manifest| manifest.object != spare);
        let retained = past(self.judge(|_| true, retention, today));
        let other = (retained.iter().map(Manifest::cluster_id)).find(|id| !own.contains(id));
        let notice = other.map(|other| {
            format!(
                "the backups of cluster ID {other} stay, since this cluster has not replaced it; \
                 if it is given up, set spec.backup.takeOverFrom (--take-over-from) to {other}"
            )
        });
        let folder = &self.folder;
        // The object goes first: if it is locked, the backup stays whole and listed.
        let delete = |manifest: Manifest| async move {
            folder.delete(&manifest.object).await?;
            let file = Manifest::file_name(manifest.name());
            folder.delete(&file).await.map(|()| manifest.object)
        };
        let deletions = stream::iter(expired).map(delete).buffered(PARALLEL_DELETES);
        let (mut gone, mut failures) = (BTreeSet::new(), Vec::new());
        for deletion in deletions.collect::<Vec<_>>().await {
            match deletion {
                Ok(object) => drop(gone.insert(object)),
                Err(error) => failures.push(error),
            }
        }
        failures.extend(self.clear_leftovers(now).await);
        failures.extend((super::history::prune_log(folder, own, retention, now).await).err());
        self.manifests.retain(|it| !gone.contains(&it.object));
        let failure = failures.first().map(|first| {
            let count = failures.len();
            format!("{count} of the deletions failed; the first: {first:#}")
        });
        FolderReport {
            backups: self.backups().count(),
            bytes: self.backups().map(|manifest| manifest.stored.size).sum(),
            oldest: self.backups().last().map(|manifest| manifest.time),
            newest: self.backups().next().map(|manifest| manifest.time),
            deleted: gone.len(),
            warning: self.warning().or(failure).or(notice),
        }
    }
}
