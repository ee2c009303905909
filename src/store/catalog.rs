//! The backups that a folder holds, by what their manifests say.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::digest::Hasher;
use super::manifest::{self, Manifest};
use super::{Damaged, Entry, Folder, succession};

const PARALLEL_READS: usize = 16;

pub struct Catalog {
    pub(super) folder: Folder,
    /// The newest data first: each timeline before those that it follows, and within one by revision.
    pub(super) manifests: Vec<Manifest>,
    pub(super) objects: BTreeMap<String, Entry>,
    /// When each unreadable manifest was written, and what is wrong with it.
    pub(super) unreadable: Vec<(Timestamp, String)>,
}

impl Catalog {
    pub async fn read(folder: &Folder) -> Result<Self> {
        let objects: BTreeMap<_, _> = folder
            .list()
            .await?
            .into_iter()
            .map(|entry| (entry.name.clone(), entry))
            .collect();
        let files: Vec<_> = objects
            .values()
            .filter(|entry| entry.name.ends_with(manifest::SUFFIX))
            .cloned()
            .collect();
        let read = |entry: Entry| async move {
            let too_large = entry.size > manifest::SIZE_LIMIT;
            let bytes = if too_large {
                Some(Default::default())
            } else {
                folder.get(&entry.name, manifest::SIZE_LIMIT).await?
            };
            anyhow::Ok(bytes.map(|bytes| (entry, bytes)))
        };
        let mut files = stream::iter(files)
            .map(read)
            .buffer_unordered(PARALLEL_READS);
        let (mut manifests, mut unreadable) = (Vec::new(), Vec::new());
        while let Some(file) = files.try_next().await? {
            let Some((entry, bytes)) = file else { continue };
            match Manifest::parse(
                entry
                    .name
                    .strip_suffix(manifest::SUFFIX)
                    .unwrap_or_default(),
                &bytes,
            ) {
                Ok(manifest) => manifests.push(manifest),
                // Without an object of its name, it is some other program's file.
                Err(error) if has_object(&objects, &entry.name) => {
                    unreadable.push((
                        entry.modified,
                        format!("{}: {error:#}", folder.uri(&entry.name)),
                    ));
                }
                Err(_) => {}
            }
        }
        succession::sort(&mut manifests);
        Ok(Self {
            folder: folder.clone(),
            manifests,
            objects,
            unreadable,
        })
    }

    /// The backups whose object is there at its full size, newest first.
    pub fn backups(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests
            .iter()
            .filter(|manifest| self.entry(manifest).is_ok())
    }

    /// What is wrong with each backup that [`Self::backups`] leaves out.
    pub fn flaws(&self) -> impl Iterator<Item = String> {
        let damaged = self.manifests.iter().filter_map(|manifest| {
            let flaw = self.entry(manifest).err()?;
            Some(format!("{}: {}", self.folder.uri(&manifest.object), flaw.0))
        });
        damaged.chain(self.unreadable.iter().map(|(_, why)| why.clone()))
    }

    /// The backup's object, if it has the size that it should.
    pub(super) fn entry(&self, manifest: &Manifest) -> Result<&Entry, Damaged> {
        let entry = self
            .objects
            .get(&manifest.object)
            .ok_or_else(|| Damaged("it has a manifest, but the object is gone".into()))?;
        check_size(entry, manifest).map(|()| entry)
    }

    /// The newest backup, whole or not. It never falls back: an older state is a person's choice.
    pub(super) async fn newest(&self) -> Result<&Manifest> {
        let uri = self.folder.uri("");
        let newest = self.manifests.first();
        if let Err(error) = self.check_is_newest(newest) {
            return Err(self.with_last_good(error, None).await);
        }
        let lineages: BTreeSet<_> = self
            .manifests
            .iter()
            .map(|manifest| &manifest.lineage)
            .collect();
        ensure!(
            lineages.len() < 2,
            "{uri} holds the backups of {} unrelated clusters; name one snapshot's object",
            lineages.len()
        );
        let timelines = self.succession(None).await?.newest();
        let newest = Vec::from_iter(timelines.into_iter().filter_map(|id| self.newest_of(id)));
        let describe = |last: &&Manifest| {
            let cluster = last.cluster.as_deref().unwrap_or("an unnamed cluster");
            format!("{} ({cluster}, last at {})", last.timeline, last.time)
        };
        ensure!(
            newest.len() < 2,
            "timelines {} of {uri} went on side by side, as a cluster and its clone do; \
             choose one with RESTORE_TIMELINE (--timeline)",
            Vec::from_iter(newest.iter().take(4).map(describe)).join(" and ")
        );
        let snapshots = self
            .objects
            .values()
            .filter(|entry| manifest::backup_name(&entry.name).is_some());
        match (
            newest.first().copied(),
            snapshots.max_by_key(|entry| entry.modified),
        ) {
            (Some(newest), _) => Ok(newest),
            (None, None) => bail!("{uri} holds no backup"),
            (None, Some(entry)) => bail!(
                "{uri} holds no backup with a manifest; name one snapshot's object, such as {}",
                self.folder.uri(&entry.name)
            ),
        }
    }

    /// Fails if an unreadable manifest may be newer than `newest`. A copy writes in any
    /// order, so only one that was there before that snapshot was taken is known to be older.
    pub(super) fn check_is_newest(&self, newest: Option<&Manifest>) -> Result<()> {
        let taken = newest.and_then(|manifest| {
            let file = self.objects.get(&Manifest::file_name(manifest.name()))?;
            Some(file.modified.min(manifest.time))
        });
        match self
            .unreadable
            .iter()
            .find(|(modified, _)| taken.is_none_or(|taken| *modified >= taken))
        {
            Some((_, why)) => bail!("cannot read {why}"),
            None => Ok(()),
        }
    }

    /// Refuses a folder with backups of a cluster that `lineage` does not descend from.
    pub(super) fn check_lineage(&self, lineage: &str) -> Result<()> {
        let Some(other) = self
            .manifests
            .iter()
            .find(|manifest| manifest.lineage != lineage)
        else {
            return Ok(());
        };
        bail!(
            "{} holds backups of another cluster (lineage {}, last at {}), and this one (lineage {lineage}) was not restored from them; \
             restore from that folder, back up to another or, if it does descend from them, give it their lineage",
            self.folder.uri(""),
            other.lineage,
            other.time
        )
    }

    /// Adds to `error` the newest backup, other than `failed`, whose every byte checks out.
    pub(super) async fn with_last_good(
        &self,
        error: anyhow::Error,
        failed: Option<&Manifest>,
    ) -> anyhow::Error {
        // Its own timeline comes first, since another may be a clone's.
        let is_older = |manifest: &&Manifest| {
            failed.is_none_or(|failed| *manifest != failed && manifest.timeline == failed.timeline)
        };
        let (older, others): (Vec<_>, Vec<_>) = self.backups().partition(is_older);
        let others = others.into_iter().filter(|other| Some(*other) != failed);
        for manifest in older.into_iter().chain(others) {
            let uri = self.folder.uri(&manifest.object);
            match self.verify(manifest).await {
                Ok(()) => {
                    return anyhow!(
                        "{error:#}; the last good backup is {uri}, of {}: name it to restore it",
                        manifest.time
                    );
                }
                Err(cause) if cause.is::<Damaged>() => {}
                Err(cause) => {
                    return anyhow!(
                        "{error:#}; the backup before it could not be checked: {cause:#}"
                    );
                }
            }
        }
        anyhow!("{error:#}; the folder holds no good backup")
    }

    /// Reads a backup and compares its hash, which needs no key.
    async fn verify(&self, manifest: &Manifest) -> Result<()> {
        let mut chunks = self.folder.read(self.entry(manifest)?);
        let mut hasher = Hasher::new();
        while let Some(chunk) = chunks.try_next().await? {
            hasher.update(&chunk);
        }
        ensure!(
            hasher.finish() == manifest.stored,
            Damaged("its hash is not the one in its manifest".into())
        );
        Ok(())
    }
}

fn has_object(objects: &BTreeMap<String, Entry>, manifest_file: &str) -> bool {
    let name = manifest_file.strip_suffix(manifest::SUFFIX);
    objects
        .keys()
        .any(|object| manifest::backup_name(object) == name)
}

pub(super) fn check_size(entry: &Entry, manifest: &Manifest) -> Result<(), Damaged> {
    let (found, written) = (entry.size, manifest.stored.size);
    let how = if found < written {
        "truncated"
    } else {
        "altered"
    };
    if found == written {
        Ok(())
    } else {
        Err(Damaged(format!(
            "it is {how}: it has {found} bytes, and its manifest says {written}"
        )))
    }
}
