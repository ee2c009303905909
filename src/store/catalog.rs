//! The backups that a folder holds, by what their manifests say.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::digest::Hasher;
use super::manifest::{self, Manifest};
use super::retry::{Failure, is_unreachable};
use super::{Damaged, Entry, Folder, succession};
use crate::agent_api::ClusterId;

const PARALLEL_READS: usize = 16;
/// More manifests than this that get no answer mean that the store is down.
const MAX_UNANSWERED: usize = 3;

/// What each manifest file held when it was listed as this, so that it is read once.
pub(super) type ManifestCache = Arc<Mutex<BTreeMap<String, (Entry, Content)>>>;

#[derive(Clone)]
pub(super) enum Content {
    Manifest(Box<Manifest>),
    Unparsable(String),
    Archived(String),
}

pub struct Catalog {
    pub folder: Folder,
    /// The newest data first: each timeline before those that it follows, and within one by revision.
    pub(super) manifests: Vec<Manifest>,
    pub(super) objects: BTreeMap<String, Entry>,
    /// When each unreadable manifest was written, and what is wrong with it.
    pub(super) unreadable: Vec<(Timestamp, String)>,
}

impl Catalog {
    pub async fn read(folder: &Folder) -> Result<Self> {
        let objects = folder.list().await?.into_iter();
        let objects = BTreeMap::from_iter(objects.map(|entry| (entry.name.clone(), entry)));
        let mut cache = folder.manifests.lock().await;
        cache.retain(|name, (entry, _)| objects.get(name) == Some(entry));
        let is_new =
            |it: &&Entry| it.name.ends_with(manifest::SUFFIX) && !cache.contains_key(&it.name);
        let read = |entry: Entry| async move { (read_manifest(folder, &entry).await, entry) };
        let new = Vec::from_iter(objects.values().filter(is_new).cloned());
        let mut files = stream::iter(new).map(read).buffer_unordered(PARALLEL_READS);
        let (mut manifests, mut unreadable, mut unanswered) = (Vec::new(), Vec::new(), 0);
        while let Some((content, entry)) = files.next().await {
            match content {
                Ok(content) => cache.extend(content.map(|it| (entry.name.clone(), (entry, it)))),
                Err(error) => {
                    unanswered += usize::from(is_unreachable(&error));
                    if unanswered > MAX_UNANSWERED {
                        return Err(error);
                    }
                    let why = format!("{}: {}", folder.uri(&entry.name), error.root_cause());
                    unreadable.push((entry.modified, why));
                }
            }
        }
        let names = BTreeSet::from_iter(objects.keys().filter_map(|it| manifest::backup_name(it)));
        for (file, (entry, content)) in cache.iter() {
            match content {
                Content::Manifest(manifest) => manifests.push((**manifest).clone()),
                // Without an object of its name, it is some other program's file.
                Content::Unparsable(_) if !names.contains(backup_of(file)) => {}
                Content::Unparsable(why) | Content::Archived(why) => {
                    unreadable.push((entry.modified, format!("{}: {why}", folder.uri(file))));
                }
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
        match self.check_is_newest(self.manifests.first()) {
            Ok(()) => self.newest_readable().await,
            Err(error) => Err(self.with_last_good(error, None).await),
        }
    }

    /// The backups of one timeline, the newest unless `named`, with the newest first.
    pub(crate) async fn of_timeline(&self, named: Option<ClusterId>) -> Result<Vec<&Manifest>> {
        let id = match named {
            Some(id) => id,
            None => {
                self.check_is_newest(self.manifests.first())?;
                self.newest_readable().await?.cluster_id()
            }
        };
        let backups = Vec::from_iter(self.backups().filter(|it| it.cluster_id() == id));
        ensure!(
            !backups.is_empty(),
            "{} holds no whole backup of timeline {id}",
            self.folder.uri("")
        );
        Ok(backups)
    }

    async fn newest_readable(&self) -> Result<&Manifest> {
        let uri = self.folder.uri("");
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
        newest
            .first()
            .copied()
            .ok_or_else(|| self.has_no_manifest())
    }

    /// Other programs' backups have no manifest to say which is the newest.
    fn has_no_manifest(&self) -> anyhow::Error {
        let uri = self.folder.uri("");
        let is_gardeners = |entry: &&Entry| entry.name.starts_with("Full-");
        let is_snapshot = |entry: &&Entry| entry.size > 0 && !entry.name.ends_with(".json");
        let likely = |entry: &&Entry| {
            let is_db = manifest::backup_name(&entry.name).is_some();
            (is_gardeners(entry), is_db, entry.modified)
        };
        match self.objects.values().filter(is_snapshot).max_by_key(likely) {
            None => anyhow!("{uri} holds no backup"),
            Some(full) if is_gardeners(&full) => anyhow!(
                "{uri} is a store of Gardener's etcd-backup-restore, whose Incr objects cannot be replayed; \
                 name one Full, such as {}, which lacks the writes after it",
                self.folder.uri(&full.name)
            ),
            Some(entry) => anyhow!(
                "{uri} holds no backup with a manifest; name one snapshot's object, such as {}",
                self.folder.uri(&entry.name)
            ),
        }
    }

    /// Whether the manifest of the backup `name` is there, in a class that cannot be read.
    pub(super) async fn has_archived(&self, name: &str) -> bool {
        let cache = self.folder.manifests.lock().await;
        matches!(
            cache.get(&Manifest::file_name(name)),
            Some((_, Content::Archived(_)))
        )
    }

    /// Names a manifest that cannot be read, if there is one.
    pub fn warning(&self) -> Option<String> {
        let ((_, why), count) = (self.unreadable.first()?, self.unreadable.len());
        Some(format!(
            "{count} of the manifests cannot be read, and their backups stay; the first: {why}"
        ))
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
    pub fn check_lineage(&self, lineage: &str) -> Result<()> {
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
                Err(cause) if Failure::behind(&cause).is_some_and(Failure::is_archived) => {}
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
    pub(super) async fn verify(&self, manifest: &Manifest) -> Result<()> {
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

fn backup_of(manifest_file: &str) -> &str {
    (manifest_file.strip_suffix(manifest::SUFFIX)).unwrap_or_default()
}

/// Nothing if it has been deleted since the listing.
async fn read_manifest(folder: &Folder, file: &Entry) -> Result<Option<Content>> {
    let bytes = match file.size {
        ..=manifest::SIZE_LIMIT => folder.get(&file.name, manifest::SIZE_LIMIT).await,
        _ => Ok(Some(Default::default())),
    };
    if let Err(error) = &bytes
        && let Some(failure) = Failure::behind(error).filter(|it| it.is_archived())
    {
        return Ok(Some(Content::Archived(failure.to_string())));
    }
    Ok(bytes?.map(
        |bytes| match Manifest::parse(backup_of(&file.name), &bytes) {
            Ok(manifest) => Content::Manifest(manifest.into()),
            Err(error) => Content::Unparsable(format!("{error:#}")),
        },
    ))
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
