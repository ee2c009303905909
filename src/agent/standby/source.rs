//! The folder that a standby follows, and which of its snapshots it takes up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::task::spawn_blocking;

use crate::agent_api::{ClusterId, LogPoint, StandbyData, StandbyJob};
use crate::datadir::{Receiver, Trailer};
use crate::store::log::{Log, Reader};
use crate::store::{Catalog, Download, Folder, Identities, Manifest};

#[derive(Clone)]
pub struct Source {
    folder: Folder,
    identities: Identities,
    /// How long a listing may take.
    pub patience: Duration,
}

/// The snapshots of the timeline to follow.
pub struct Snapshots {
    catalog: Arc<Catalog>,
    /// The newest first; never empty.
    pub manifests: Vec<Manifest>,
}

impl Source {
    pub fn open(job: &StandbyJob, patience: Duration) -> Result<Self> {
        Ok(Self {
            folder: Folder::open(&job.location)?,
            identities: Identities::load(job.identity_path.as_deref())?,
            patience,
        })
    }

    pub fn uri(&self) -> String {
        self.folder.uri("")
    }

    pub async fn tail(&self, data: &StandbyData) -> Result<Option<(Reader, LogPoint)>> {
        let log = Log::new(&self.folder, data.timeline.0);
        self.in_time(log.tail(data.revision, &self.identities))
            .await
    }

    /// Takes one request while the folder's manifests stay as in `known`.
    pub async fn snapshots(
        &self,
        named: Option<ClusterId>,
        known: Option<Snapshots>,
    ) -> Result<Snapshots> {
        self.in_time(async {
            let catalog = Catalog::read(&self.folder).await?;
            let is_same = |known: &Snapshots| {
                catalog.warning().is_none() && known.catalog.backups().eq(catalog.backups())
            };
            if let Some(known) = known.filter(is_same) {
                return Ok(known);
            }
            let manifests = catalog
                .of_timeline(named)
                .await?
                .into_iter()
                .cloned()
                .collect();
            Ok(Snapshots {
                catalog: catalog.into(),
                manifests,
            })
        })
        .await
    }

    async fn in_time<T>(&self, listing: impl Future<Output = Result<T>>) -> Result<T> {
        let listed = tokio::time::timeout(self.patience, listing).await;
        listed.map_err(|_| anyhow!("the store of {} does not answer", self.uri()))?
    }

    pub fn download(
        &self,
        snapshots: &Snapshots,
        manifest: Manifest,
        receiver: Receiver,
    ) -> impl Future<Output = Result<StandbyData>> + use<> {
        let (catalog, identities) = (snapshots.catalog.clone(), self.identities.clone());
        async move {
            let download = Download::open_backup(&catalog, &manifest, &identities).await?;
            let uri = download.uri.clone();
            let (receiver, verified) = download.write_to(receiver).await?;
            let trailer = if verified.has_trailer {
                Trailer::Verified
            } else {
                Trailer::Missing
            };
            let revision = spawn_blocking(move || receiver.finish(trailer)?.revision()).await?;
            Ok(StandbyData {
                revision: revision.with_context(|| format!("cannot use {uri}"))?,
                timeline: manifest.cluster_id(),
                parent: manifest.ancestry.parent,
                time: manifest.start().time,
                snapshot_time: manifest.time,
                snapshot_revision: manifest.revision.at_least,
                lineage: manifest.lineage,
            })
        }
    }
}

impl Snapshots {
    pub fn timeline(&self) -> ClusterId {
        self.manifests[0].cluster_id()
    }

    /// In any timeline.
    pub fn highest_revision(&self) -> i64 {
        let revisions = self.catalog.backups().map(|it| it.revision.at_most);
        revisions.max().unwrap_or(0)
    }

    /// Fails if this timeline does not come after `data`, which may then be the last copy.
    pub fn check_follows(&self, data: &StandbyData) -> Result<()> {
        let (newest, own) = (&self.manifests[0], data.timeline);
        let (uri, id) = (self.catalog.folder.uri(""), newest.cluster_id());
        let mut replaced = newest.ancestry.predecessors.iter().chain(&newest.replaces);
        let is_later = id == own
            || newest.revision.at_most >= data.revision
            || replaced.any(|id| *id == own)
            || newest.ancestry.parent.is_some_and(|it| it.timeline == own);
        ensure!(
            is_later && newest.lineage == data.lineage,
            "the newest backups in {uri} are of cluster ID {id}, which does not descend from this standby's data of {own}; \
             to drop that data and follow them, give the standby a blank volume"
        );
        Ok(())
    }
}

/// Whether a snapshot is later than the one that `data` began with.
pub fn is_newer(manifest: &Manifest, data: &StandbyData) -> bool {
    manifest.cluster_id() != data.timeline
        || (manifest.revision.at_least, manifest.time)
            > (data.snapshot_revision, data.snapshot_time)
}
