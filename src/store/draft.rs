//! A backup between its first byte and its manifest.
//!
//! A writer first leaves a [`Claim`]. A second writer of the same name takes it over, and the first
//! then fails.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;

use super::claim::Claim;
use super::{Folder, Manifest, manifest};

/// Each running clean-up holds a receiver.
static CLEAN_UPS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// Waits until the drafts that were dropped unfinished have cleared up after themselves.
pub async fn finish_clean_ups() {
    CLEAN_UPS.closed().await;
}

/// Dropped before [`Draft::commit`], it removes its upload and its claim.
pub struct Draft {
    pub(super) folder: Folder,
    pub(super) claim: Claim,
}

impl Draft {
    /// The whole backup that an earlier attempt with this `uid` made. Another's backup of that
    /// name is an error, and a damaged one of its own is removed.
    pub async fn finished(
        folder: &Folder,
        name: &str,
        uid: Option<&str>,
    ) -> Result<Option<Manifest>> {
        let Some(manifest) = Manifest::load(folder, name).await? else {
            return Ok(None);
        };
        ensure!(
            uid.is_some() && uid == manifest.uid.as_deref(),
            taken(folder, &manifest.object)
        );
        if folder
            .stat(&manifest.object)
            .await?
            .is_some_and(|entry| entry.size == manifest.stored.size)
        {
            return Ok(Some(manifest));
        }
        folder.delete(&manifest.object).await?;
        folder
            .delete(&Manifest::file_name(name))
            .await
            .map(|()| None)
    }

    /// Claims `object`, which is `NAME.db` and the codecs' suffixes. Whatever exists under that
    /// name is refused, unless `uid` shows it to be the leftover of an earlier attempt.
    pub async fn begin(folder: &Folder, object: &str, uid: Option<&str>) -> Result<Self> {
        let name = manifest::backup_name(object)
            .with_context(|| format!("{object:?} is not the name of a snapshot's object"))?;
        let is_own = |other: &Option<String>| uid.is_some() && uid == other.as_deref();
        let manifest = Manifest::file_name(name);
        ensure!(
            folder.stat(&manifest).await?.is_none(),
            taken(folder, &manifest)
        );
        let (earlier, files) = Claim::load(folder, name).await?;
        if let Some(entry) = folder.stat(object).await? {
            ensure!(
                earlier
                    .as_ref()
                    .is_some_and(|claim| is_own(&claim.uid) && claim.wrote(&entry)),
                taken(folder, object)
            );
            folder.delete(object).await?;
        }
        if let Some(earlier) = earlier
            && let Err(error) = earlier.abort_upload(folder).await
        {
            tracing::warn!("{error:#}");
        }
        let mut draft = Self {
            folder: folder.clone(),
            claim: Claim::new(object, uid, files),
        };
        draft.claim.save(folder).await?;
        Ok(draft)
    }

    /// Starts the multipart upload and returns its ID. The claim names it before any part is sent,
    /// so that retention can clear it.
    pub(super) async fn start_upload(&mut self) -> Result<String> {
        let Self { folder, claim, .. } = self;
        let upload = folder.backend.start(&folder.key(&claim.object)).await;
        let upload =
            upload.with_context(|| format!("start the upload of {}", folder.uri(&claim.object)))?;
        claim.upload = Some(upload.clone());
        claim.save(folder).await.map(|()| upload)
    }

    /// The last check before the object appears: multipart uploads have no put-if-absent.
    pub(super) async fn prepare_to_publish(&mut self, size: u64) -> Result<()> {
        let Self { folder, claim, .. } = self;
        ensure!(claim.is_held(folder).await?, claim.lost(folder));
        ensure!(
            folder.stat(&claim.object).await?.is_none(),
            taken(folder, &claim.object)
        );
        claim.size = Some(size);
        claim.save(folder).await
    }

    /// Undoes [`Self::prepare_to_publish`] where the name turned out to be taken.
    pub(super) fn yield_name(&mut self) -> anyhow::Error {
        self.claim.size = None;
        anyhow::anyhow!(taken(&self.folder, &self.claim.object))
    }

    /// Removes an uploaded object that is not to become a backup.
    pub async fn discard(mut self) {
        match self.folder.delete(&self.claim.object).await {
            Ok(()) => self.claim.size = None,
            Err(error) => tracing::warn!("{error:#}"),
        }
    }

    /// Writes the manifest, which makes the uploaded object a backup.
    pub async fn commit(mut self, manifest: &Manifest) -> Result<()> {
        self.claim.upload = None;
        let Self { folder, claim, .. } = &self;
        let stored = folder.stat(&claim.object).await?.map(|entry| entry.size);
        let size = manifest.stored.size;
        ensure!(
            stored == Some(size),
            "the store took {size} bytes for {}, but now shows {}",
            folder.uri(&claim.object),
            stored.unwrap_or(0)
        );
        if !folder
            .create(&Manifest::file_name(claim.name()), manifest.to_bytes()?)
            .await?
        {
            bail!(taken(folder, &Manifest::file_name(claim.name())));
        }
        // Keys that may not delete still make good backups.
        if let Err(error) = claim.remove(folder).await {
            tracing::warn!("{error:#}");
        }
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let (folder, claim) = (self.folder.clone(), self.claim.clone());
        let clean_up = async move {
            claim.abort_upload(&folder).await?;
            // Once the object may exist the claim stays, to say whose it is.
            if claim.size.is_none() && claim.is_held(&folder).await? {
                claim.remove(&folder).await?;
            }
            anyhow::Ok(())
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let running = CLEAN_UPS.subscribe();
            runtime.spawn(async move {
                if let Err(error) = clean_up.await {
                    tracing::warn!("leftovers stay for a later run to clear: {error:#}");
                }
                drop(running);
            });
        }
    }
}

fn taken(folder: &Folder, object: &str) -> String {
    format!(
        "{} already exists and was not written by this snapshot; refusing to overwrite (use another name or folder)",
        folder.uri(object)
    )
}
