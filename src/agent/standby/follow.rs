//! Keeps the current generation level with the log, while the next one is made from each new snapshot.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::promote::{self, Unproven};
use super::replica::Replica;
use super::source::{Snapshots, Source, is_newer};
use crate::agent_api::{DemotionToken, Promotion, StandbyData, StandbyJob, StandbyReport};
use crate::datadir::{Generation, StandbyDir, Version};
use crate::etcd::DEFAULT_QUOTA;
use crate::store::{Damaged, Manifest};

const PATIENCE: Duration = Duration::from_secs(30);
/// In a failover the store may be gone with the primary.
const PATIENCE_IF_FORCED: Duration = Duration::from_secs(3);
const AFTER_FAILED_DOWNLOAD: Duration = Duration::from_secs(10);

pub struct Follower<'a> {
    job: &'a StandbyJob,
    status: &'a watch::Sender<StandbyReport>,
    etcd_version: Option<Version>,
    quota: u64,
    dir: StandbyDir,
    source: Option<Source>,
    snapshots: Option<Snapshots>,
    current: Option<Replica>,
    loading: Option<Loading>,
    /// It has been downloaded, and has yet to reach the current one.
    next: Option<Replica>,
    /// By name and time.
    damaged: BTreeSet<(String, Timestamp)>,
    /// Why the last snapshot was not taken up, and when to try again.
    failure: Option<(String, Instant)>,
    proof: Proof,
}

struct Loading {
    manifest: Manifest,
    generation: Generation,
    /// A set, because it stops its task when dropped.
    task: JoinSet<Result<StandbyData>>,
    outcome: Option<Result<StandbyData>>,
}

#[derive(Default)]
enum Proof {
    #[default]
    Untried,
    /// The data is made again from the newest snapshot, with all its history.
    Reloading,
    Reloaded,
    Failed(DemotionToken, Unproven),
}

impl<'a> Follower<'a> {
    pub fn open(job: &'a StandbyJob, status: &'a watch::Sender<StandbyReport>) -> Result<Self> {
        let quota = job
            .quota_bytes
            .filter(|it| *it > 0)
            .unwrap_or(DEFAULT_QUOTA);
        let (dir, found) = StandbyDir::open(&job.data_dir)?;
        let current = found.map(|(generation, record)| Replica::resume(generation, &record, quota));
        let current = current.transpose()?.flatten();
        status.send_modify(|it| it.data = current.as_ref().map(|it| it.data.clone()));
        Ok(Self {
            job,
            status,
            etcd_version: job.etcd_version.as_deref().map(str::parse).transpose()?,
            quota,
            dir,
            source: None,
            snapshots: None,
            current,
            loading: None,
            next: None,
            damaged: BTreeSet::new(),
            failure: None,
            proof: Proof::Untried,
        })
    }

    pub fn is_loading(&self) -> bool {
        self.loading.is_some() || self.next.is_some()
    }

    /// Resolves when a download ends.
    pub async fn downloaded(&mut self) {
        if let Some(loading) = &mut self.loading
            && let Some(joined) = loading.task.join_next().await
        {
            loading.outcome = Some(joined.unwrap_or_else(|error| Err(error.into())));
            return;
        }
        std::future::pending().await
    }

    /// Looks at the folder once, and gives the report if it has then promoted. It can be cancelled.
    pub async fn step(&mut self, order: Option<&Promotion>) -> Result<Option<StandbyReport>> {
        if let Some(report) = self.finish_promotion()? {
            return Ok(Some(report));
        }
        let followed = self.follow(order).await;
        let Some(order) = order else {
            self.proof = Proof::Untried;
            return followed.and_then(|()| self.check_version()).map(|()| None);
        };
        let is_ready = match &order.token {
            Some(token) => self.prove(token, followed)?,
            None => self.has_the_newest(followed)?,
        };
        if !is_ready {
            return Ok(None);
        }
        self.check_version()?;
        let loading = self.loading.take().map(|it| it.generation);
        for unused in loading
            .into_iter()
            .chain(self.next.take().map(|it| it.generation))
        {
            unused.remove()?;
        }
        let uri = self.source.as_ref().map(Source::uri).unwrap_or_default();
        let highest = self
            .snapshots
            .as_ref()
            .map_or(0, Snapshots::highest_revision);
        let current = self.current.as_mut().context("it has no data")?;
        promote::begin(current, order, uri, highest, self.quota)?;
        self.finish_promotion()
    }

    fn finish_promotion(&mut self) -> Result<Option<StandbyReport>> {
        let Some(current) = &mut self.current else {
            return Ok(None);
        };
        let promoted = current.promoting.clone();
        promoted
            .map(|it| promote::finish(&self.dir, current, it))
            .transpose()
    }

    fn check_version(&self) -> Result<()> {
        let current = self.current.as_ref();
        current.map_or(Ok(()), |it| promote::check_version(it, self.etcd_version))
    }

    /// The log and the snapshots are each followed whatever becomes of the other.
    async fn follow(&mut self, order: Option<&Promotion>) -> Result<()> {
        let has_token = order.is_some_and(|it| it.token.is_some());
        let patience = match order.is_some() && !has_token && self.may_go_without_store() {
            true => PATIENCE_IF_FORCED,
            false => PATIENCE,
        };
        let source = match &mut self.source {
            Some(source) => source,
            none => none.insert(Source::open(self.job, patience)?),
        };
        source.patience = patience;
        let source = source.clone();
        for replica in self.current.iter_mut().chain(&mut self.next) {
            replica.keeps_history = has_token;
        }
        if let Err(error) = self.take_up(&source, has_token).await {
            self.failure = Some((format!("{error:#}"), Instant::now() + AFTER_FAILED_DOWNLOAD));
        }
        let show = |data: &StandbyData| self.status.send_modify(|it| it.data = Some(data.clone()));
        let log = async {
            match &mut self.current {
                Some(current) => current.catch_up(&source, show).await,
                None => Ok(()),
            }
        };
        let (log, snapshots) = tokio::join!(
            log,
            source.snapshots(self.job.timeline, self.snapshots.take())
        );
        self.snapshots = Some(snapshots?);
        self.load(&source)?;
        match &self.failure {
            Some((cause, _)) => Err(anyhow!("{cause}")),
            None => log,
        }
    }

    /// Starts the download of the newest snapshot that is better than the current one.
    fn load(&mut self, source: &Source) -> Result<()> {
        let may_retry = (self.failure.as_ref()).is_none_or(|(_, at)| *at <= Instant::now());
        let Some(snapshots) = self
            .snapshots
            .as_ref()
            .filter(|_| may_retry && !self.is_loading())
        else {
            return Ok(());
        };
        let data = self.current.as_ref().map(|it| &it.data);
        if let Some(data) = data.filter(|_| self.job.timeline.is_none()) {
            snapshots.check_follows(data)?;
        }
        let data = data.filter(|_| !matches!(self.proof, Proof::Reloading));
        let manifests = snapshots.manifests.iter();
        let better =
            Vec::from_iter(manifests.filter(|it| data.is_none_or(|data| is_newer(it, data))));
        let name = |manifest: &Manifest| (manifest.object.clone(), manifest.time);
        self.damaged
            .retain(|it| better.iter().any(|manifest| name(manifest) == *it));
        let Some(&manifest) = better.iter().find(|it| !self.damaged.contains(&name(it))) else {
            match better.first() {
                Some(it) => {
                    _ = self.failure.get_or_insert((
                        format!("the snapshot {} is damaged", it.object),
                        Instant::now(),
                    ))
                }
                None => self.failure = None,
            }
            return Ok(());
        };
        tracing::info!("taking up the snapshot {}", manifest.object);
        let (generation, receiver) = self.dir.begin()?;
        let mut task = JoinSet::new();
        task.spawn(source.download(snapshots, manifest.clone(), receiver));
        self.loading = Some(Loading {
            manifest: manifest.clone(),
            generation,
            task,
            outcome: None,
        });
        self.status.send_modify(|it| it.is_settled = false);
        Ok(())
    }

    /// Makes a finished download current, once it has all that the current generation has.
    async fn take_up(&mut self, source: &Source, keeps_history: bool) -> Result<()> {
        if let Some(Loading {
            manifest,
            generation,
            outcome: Some(outcome),
            ..
        }) = self.loading.take_if(|it| it.outcome.is_some())
        {
            let data = outcome.inspect_err(|error| {
                let _ = generation.remove();
                let is_damaged = error.is::<Damaged>();
                self.damaged
                    .extend(is_damaged.then_some((manifest.object, manifest.time)));
            })?;
            self.next
                .insert(Replica::new(generation, data, self.quota))
                .keeps_history = keeps_history;
        }
        let Some(next) = &mut self.next else {
            return Ok(());
        };
        let current = self.current.as_ref().map(|it| &it.data);
        if let Some(current) = current.filter(|it| it.timeline == next.data.timeline) {
            let outcome = next.catch_up(source, |_| {}).await;
            if next.data.revision < current.revision {
                next.generation.remove()?;
                self.next = None;
                outcome?;
                bail!(
                    "the log does not lead from the newest snapshot to revision {}",
                    current.revision
                );
            }
            next.data.time = next.data.time.max(current.time);
        }
        next.replace(self.current.as_ref())?;
        self.status
            .send_modify(|it| it.data = Some(next.data.clone()));
        (self.current, self.failure) = (self.next.take(), None);
        self.proof = match self.proof {
            Proof::Reloading => Proof::Reloaded,
            _ => Proof::Untried,
        };
        Ok(())
    }

    fn prove(&mut self, token: &DemotionToken, followed: Result<()>) -> Result<bool> {
        // Only a listing shows that the primary has not been promoted again since.
        let (Some(current), Some(snapshots)) = (&self.current, &self.snapshots) else {
            return followed.map(|()| false);
        };
        ensure!(
            snapshots.timeline() == token.timeline,
            "the token is of cluster ID {}, and the newest backups in the folder are of {}",
            token.timeline,
            snapshots.timeline()
        );
        match &self.proof {
            Proof::Reloading => return followed.map(|()| false),
            Proof::Failed(failed, error) if failed == token => bail!(error.clone()),
            _ => {}
        }
        let Err(error) = promote::prove(current, token) else {
            return Ok(true);
        };
        let Some(unproven) = error.downcast_ref::<Unproven>() else {
            return Err(followed.err().unwrap_or(error));
        };
        if matches!(self.proof, Proof::Reloaded) {
            self.proof = Proof::Failed(*token, unproven.clone());
            return Err(error);
        }
        tracing::warn!("starting again from a snapshot: {error}");
        self.proof = Proof::Reloading;
        Ok(false)
    }

    /// A named timeline has ended, and is wanted up to its end.
    fn may_go_without_store(&self) -> bool {
        self.current.is_some() && self.job.timeline.is_none()
    }

    /// A failover waits for later data that is on its way, and for no store that fails.
    fn has_the_newest(&self, followed: Result<()>) -> Result<bool> {
        let current = self.current.as_ref().map(|it| &it.data);
        let Some(data) = current.filter(|it| self.job.timeline.is_none_or(|id| id == it.timeline))
        else {
            return followed.map(|()| false);
        };
        let is_later = |Loading { manifest, .. }: &Loading| {
            manifest.cluster_id() != data.timeline || manifest.revision.at_most > data.revision
        };
        if let Err(error) = followed {
            if !self.may_go_without_store() {
                return Err(error);
            }
            tracing::warn!(
                "the folder may hold more than revision {}: {error:#}",
                data.revision
            );
        }
        Ok(self.snapshots.is_none() || !self.loading.as_ref().is_some_and(is_later))
    }
}
