//! Copies backups between folders as they are stored, which needs no key.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;

use super::retry::Failure;
use super::{Catalog, Damaged, Draft, Folder, Manifest};
use crate::agent_api::{ClusterId, CopyReport, Retention};

impl Catalog {
    /// Clears `final` in each backup of `target` whose cluster has gone on in this folder.
    pub async fn withdraw_finals(&self, target: &mut Catalog) -> Result<()> {
        for manifest in &mut target.manifests {
            // A long wait may have outlasted the backup, and its manifest must not come back.
            if self.refutes_final(manifest).await?
                && Manifest::load(&target.folder, manifest.name())
                    .await?
                    .as_ref()
                    == Some(manifest)
            {
                manifest.is_final = false;
                let file = Manifest::file_name(manifest.name());
                // A store that forbids overwriting must still get the later data.
                if let Err(error) = target.folder.put(&file, manifest.to_bytes()?).await {
                    tracing::warn!("cannot clear `final` after the cluster went on: {error:#}");
                }
            }
        }
        Ok(())
    }

    /// Copies the backups within `limits` that `target` lacks, newest first. A damaged one fails
    /// the copy, but only after the others have been made safe.
    pub async fn copy_to(
        &self,
        target: &Folder,
        limits: &Retention,
        now: Timestamp,
    ) -> Result<CopyReport> {
        let newest = self
            .manifests
            .first()
            .with_context(|| format!("{} holds no backup with a manifest", self.folder.uri("")))?;
        let mut present = Catalog::read(target).await?;
        let lineages = BTreeSet::from_iter(self.manifests.iter().map(|own| &own.lineage));
        if let Some(other) = (present.manifests.iter()).find(|it| !lineages.contains(&it.lineage)) {
            bail!(
                "{} holds backups of another cluster (lineage {}); copy to a folder of its own",
                target.uri(""),
                other.lineage
            );
        }
        self.withdraw_finals(&mut present).await?;
        let mut report = CopyReport {
            newest_uri: target.uri(&newest.object),
            ..CopyReport::default()
        };
        let mut damage = self.check_is_newest(Some(newest)).err();
        let mut wanted = BTreeSet::new();
        let mut want = |of: &dyn Fn(ClusterId) -> bool| {
            let kept = self.judge(of, limits, now).into_iter();
            wanted.extend(kept.filter_map(|(it, rules)| rules.first().map(|_| &it.object)));
        };
        want(&|_| true);
        // A clone's backups must not crowd out the original's.
        for timeline in self.succession(None).await?.newest() {
            want(&|id| id == timeline);
        }
        let failures = present.clear_leftovers(now).await;
        let warnings = failures.first().map(|error| format!("{error:#}"));
        for warning in [warnings, self.warning(), present.warning()]
            .iter()
            .flatten()
        {
            tracing::warn!("{warning}");
        }
        let twins = BTreeMap::from_iter(present.manifests.iter().map(|it| (it.name(), it)));
        for manifest in (self.manifests.iter()).filter(|it| wanted.contains(&it.object)) {
            let uri = self.folder.uri(&manifest.object);
            let twin = twins.get(manifest.name()).copied();
            match self.copy_one(manifest, twin, &present).await {
                Ok(true) => {
                    tracing::info!("copied {uri}");
                    report.copied += 1;
                    report.bytes += manifest.stored.size;
                }
                Ok(false) => report.skipped += 1,
                // The source's retention was deleting it: the object goes first.
                Err(_)
                    if manifest != newest
                        && matches!(self.folder.stat(&manifest.object).await, Ok(None)) => {}
                Err(error) if error.is::<Damaged>() => {
                    damage = damage.or(Some(anyhow!("{uri} is damaged: {error:#}")))
                }
                Err(error) if Failure::behind(&error).is_some_and(Failure::is_archived) => {
                    damage = damage.or(Some(error))
                }
                Err(error) => return Err(error),
            }
        }
        report.bytes += super::history::copy_log(&self.folder, target, limits, now).await?;
        if newest.is_final {
            // The cluster may have gone on during the copy.
            let source = Catalog::read(&self.folder).await?;
            source
                .withdraw_finals(&mut Catalog::read(target).await?)
                .await?;
            report.newest_is_final = !source.refutes_final(newest).await?;
        }
        match damage {
            Some(damage) => bail!(
                "{damage:#}; the {} good backups are in {}",
                report.copied + report.skipped,
                target.uri("")
            ),
            None => Ok(report),
        }
    }

    /// Says false if the target has it already.
    async fn copy_one(
        &self,
        manifest: &Manifest,
        twin: Option<&Manifest>,
        present: &Catalog,
    ) -> Result<bool> {
        let target = &present.folder;
        if present.entry(manifest).is_ok() && present.has_archived(manifest.name()).await {
            return Ok(false);
        }
        if let Some(twin) = twin {
            ensure!(
                (&twin.object, &twin.stored) == (&manifest.object, &manifest.stored),
                "{} is a different backup of the same name; refusing to overwrite it",
                target.uri(&twin.object)
            );
            if present.entry(twin).is_ok() {
                return Ok(false);
            }
        }
        let entry = self.entry(manifest)?;
        if twin.is_some() {
            target.delete(&manifest.object).await?;
            target.delete(&Manifest::file_name(manifest.name())).await?;
        }
        // The hash serves as the UID by which a rerun knows its own leftovers.
        let mut draft =
            Draft::begin(target, &manifest.object, Some(&manifest.stored.sha256)).await?;
        draft
            .upload_copy(self.folder.read(entry), manifest.stored.clone())
            .await?;
        let manifest = Manifest {
            is_final: manifest.is_final && !self.refutes_final(manifest).await?,
            ..manifest.clone()
        };
        draft.commit(&manifest).await.map(|()| true)
    }
}
