//! `log-agent`: archives every revision into a backup folder.
//!
//! All that it knows is in the folder, so it can be killed at any moment, and two
//! at once only write the same revisions twice.

mod buffer;
mod clock;
mod follow;
mod status;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::buffer::Buffer;
use self::follow::{Follower, choose_member};
use self::status::{Component, Reporter};
use self::upload::Uploader;
use crate::agent_api::{ClusterId, LogJob, LogPoint, LogState, LogStatus, Report};
use crate::etcd::Connection;
use crate::store::log::{ListedHours, Log};
use crate::store::{Catalog, Encoder, Folder, InUse, Timeline};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Revisions are dated to this, and to the time that a read takes. Both must fit in 2 s.
const READING_INTERVAL: Duration = Duration::from_millis(500);
/// The folder's listing is compared once in this many flush intervals.
const FLUSHES_PER_CHECK: u32 = 6;
/// The log is listed when the snapshots change, and this often.
const LOG_LIST_INTERVAL: Duration = Duration::from_hours(1);
/// Each look at the folder is a request that the store charges for.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Only a person ends a refusal.
const LONGEST_PAUSE_IF_REFUSED: Duration = Duration::from_mins(1);
/// Fits in a Pod's default grace period.
const LAST_FLUSH_LIMIT: Duration = Duration::from_secs(15);
/// The part of that for which the watch may still deliver.
const LAST_WATCH_LIMIT: Duration = Duration::from_secs(5);

/// Why a stretch of archiving ended.
enum End {
    /// The revisions up to this one cannot be had from etcd.
    Gap { up_to: i64, cause: String },
    /// The cluster or the folder is no longer what it was.
    Replan,
    /// etcd is at an earlier revision than the log, under the same cluster ID.
    Rewound { revision: i64 },
}

/// Why a timeline's log cannot continue.
#[derive(Clone, Copy)]
enum Blocker {
    Gap { up_to: i64 },
    Rewound { from: i64, to: i64 },
}

struct Agent {
    job: LogJob,
    folder: Folder,
    encoder: Arc<Encoder>,
    reporter: Reporter,
    stop: CancellationToken,
    hours: Mutex<ListedHours>,
}

pub async fn run(job: LogJob) -> Result<Report> {
    let signal = super::stop_signal()?;
    // Settings that can never work end the process; all else is retried.
    super::access::cluster(&job.etcd)?;
    let agent = Agent {
        folder: Folder::open(&job.location)?,
        encoder: Encoder::new(&job.codecs)?.into(),
        reporter: Reporter::new(job.flush_interval),
        stop: CancellationToken::new(),
        hours: Mutex::default(),
        job,
    };
    agent.reporter.serve(&agent.job.metrics_address).await?;
    let stopping = async {
        signal.await;
        agent.stop.cancel();
        sleep(LAST_FLUSH_LIMIT).await;
    };
    tokio::select! {
        () = agent.run() => Ok(Report::Log(agent.reporter.status())),
        () = stopping => bail!("stopped before the store took the last revisions; the next run fetches them again"),
    }
}

impl Agent {
    async fn run(&self) {
        let (mut blocker, mut failing_since) = (None, None);
        while let Some(prepared) = self
            .stop
            .run_until_cancelled(self.prepare(&mut blocker))
            .await
        {
            let ended = async {
                let (member, timeline, start) = prepared?;
                failing_since = None;
                self.archive(member, timeline, start)
                    .await
                    .map(|met| met.map(|met| (timeline, met)))
            };
            match ended.await {
                Ok(met) => blocker = met,
                Err(error) => self.reporter.fail(Component::Folder, &error),
            }
            let since = *failing_since.get_or_insert_with(Instant::now);
            let pause = self.pause(since, LONGEST_PAUSE);
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Grows with the time for which nothing has changed.
    fn pause(&self, since: Instant, longest: Duration) -> Duration {
        (since.elapsed() / 5).clamp(self.poll_interval(), longest)
    }

    fn poll_interval(&self) -> Duration {
        POLL_INTERVAL.min(self.job.flush_interval / 2)
    }

    /// Waits until there is a member to follow and a point in the folder to go on from.
    async fn prepare(
        &self,
        blocker: &mut Option<(u64, Blocker)>,
    ) -> Result<(Connection, u64, LogPoint)> {
        let (mut examined, mut refusal, since) = (None, None, Instant::now());
        loop {
            let source = choose_member(&self.job.etcd).await?;
            self.reporter.succeed(Component::Etcd);
            let id = source.status.cluster_id;
            blocker.take_if(|(timeline, _)| *timeline != id);
            self.reporter.update(|status| {
                let timeline = Some(format!("{id:x}"));
                if status.timeline != timeline {
                    *status = LogStatus {
                        timeline,
                        ..Default::default()
                    };
                }
                status.etcd_revision = source.status.revision;
            });
            let gap = match blocker.map(|(_, blocker)| blocker) {
                None => None,
                Some(Blocker::Gap { up_to }) => Some(up_to),
                Some(Blocker::Rewound { from, to }) => bail!(
                    "etcd went back from revision {from} to {to} and kept its cluster ID, so this log cannot go on; \
                     restore with a new initial cluster token, or back up to another folder"
                ),
            };
            let now = Some((id, self.listing().await?));
            if now != examined {
                examined = now;
                let (timeline, admission) = self.timeline(id).await?;
                let start = timeline.resume_point(gap).filter(|_| admission.is_ok());
                self.publish_window(&timeline, start);
                refusal = admission.err();
                match (start, &refusal) {
                    (Some(start), _) => {
                        self.reporter.succeed(Component::Folder);
                        tracing::info!(
                            "archiving timeline {id:x} after revision {}",
                            start.revision
                        );
                        return Ok((source.connection, id, start));
                    }
                    (None, Some(refusal)) if refusal.is::<InUse>() => tracing::warn!("{refusal}"),
                    (None, Some(_)) => {}
                    (None, None) => tracing::info!(
                        "waiting for a snapshot of timeline {id:x} in {}",
                        self.folder.uri("")
                    ),
                }
            }
            // Where another timeline has the folder, a snapshot may yet take it over.
            let longest = match refusal.as_ref().filter(|it| !it.is::<InUse>()) {
                Some(refusal) => {
                    self.reporter.fail(Component::Folder, refusal);
                    LONGEST_PAUSE_IF_REFUSED
                }
                None => {
                    self.reporter.succeed(Component::Folder);
                    LONGEST_PAUSE
                }
            };
            sleep(self.poll_interval() + self.pause(since, longest)).await;
        }
    }

    async fn archive(
        &self,
        member: Connection,
        timeline: u64,
        start: LogPoint,
    ) -> Result<Option<Blocker>> {
        let (buffer, reporter, closed) = (
            &Buffer::new(timeline, start),
            &self.reporter,
            CancellationToken::new(),
        );
        let follower = Follower {
            access: &self.job.etcd,
            buffer,
            reporter,
            reading_interval: READING_INTERVAL.min(self.poll_interval()),
        };
        let (log, encoder) = (Log::new(&self.folder, timeline), self.encoder.clone());
        let uploader = Uploader {
            log,
            encoder,
            buffer,
            reporter,
            flush_interval: self.job.flush_interval,
        };
        let receiving = async {
            let _closing = closed.drop_guard_ref();
            tokio::select! {
                end = follower.run(member) => Ok(end),
                () = self.watch_folder(timeline) => Ok(End::Replan),
                () = self.stopped(buffer) => Ok(End::Replan),
            }
        };
        let (end, ()) = tokio::try_join!(receiving, uploader.run(start, &closed))?;
        Ok(match end {
            End::Replan => None,
            End::Rewound { revision } => Some(Blocker::Rewound {
                from: buffer.revision(),
                to: revision,
            }),
            End::Gap { up_to, cause } => {
                reporter.gap(buffer.revision(), cause);
                Some(Blocker::Gap { up_to })
            }
        })
    }

    /// A watch trails the readings, and the last flush should hold every revision that they saw.
    async fn stopped(&self, buffer: &Buffer) {
        self.stop.cancelled().await;
        let known = self.reporter.status().etcd_revision;
        let received = timeout(LAST_WATCH_LIMIT, buffer.received(known));
        if received.await.is_err() {
            tracing::warn!("stopping before revision {known} has arrived; the next run fetches it");
        }
    }

    /// Keeps the window true while snapshots come and go. Returns if the folder
    /// has lost the snapshot or a segment that the newest state needs.
    async fn watch_folder(&self, id: u64) {
        let (mut examined, mut due) = (None, Instant::now());
        loop {
            sleep(self.job.flush_interval * FLUSHES_PER_CHECK).await;
            let check = async {
                let now = Some(self.listing().await?);
                if now == examined && Instant::now() < due {
                    return Ok(true);
                }
                let archived = self.reporter.status().archived.unwrap_or_default();
                let (timeline, admission) = self.timeline(id).await?;
                (examined, due) = (now, Instant::now() + LOG_LIST_INTERVAL);
                let whole = admission.is_ok() && timeline.reaches(archived.revision);
                if whole {
                    self.publish_window(&timeline, self.reporter.status().archived);
                }
                anyhow::Ok(whole)
            };
            match check.await {
                Ok(true) => self.reporter.succeed(Component::Folder),
                Ok(false) => {
                    return tracing::warn!(
                        "{} has lost a snapshot or a part of the log, or is now another cluster's",
                        self.folder.uri("")
                    );
                }
                Err(error) => self.reporter.fail(Component::Folder, &error),
            }
        }
    }

    /// Changes whenever the folder's snapshots do, and takes one request.
    async fn listing(&self) -> Result<Vec<(String, Timestamp)>> {
        Ok(self
            .folder
            .list()
            .await?
            .into_iter()
            .map(|object| (object.name, object.modified))
            .collect())
    }

    /// Also says why the log may not go on in this folder.
    async fn timeline(&self, id: u64) -> Result<(Timeline, Result<()>)> {
        let catalog = Catalog::read(&self.folder).await?;
        let admission = match &self.job.lineage {
            None => Ok(()),
            Some(lineage) => match catalog.check_lineage(lineage) {
                Ok(()) => match catalog.admit_recorded(lineage, ClusterId(id)).await {
                    Err(error) if !error.is::<InUse>() => return Err(error),
                    admission => admission,
                },
                refused => refused,
            },
        };
        let timeline = Timeline::read(&catalog, id, &mut *self.hours.lock().await).await;
        Ok((timeline.context("read the log")?, admission))
    }

    /// Publishes the window that ends at `archived` or, if the log cannot go on, the newest one.
    fn publish_window(&self, timeline: &Timeline, archived: Option<LogPoint>) {
        let windows = timeline.windows();
        self.reporter.update(|status| {
            let Some(archived) = archived else {
                (status.state, status.window) = (LogState::NeedsSnapshot, windows.last().copied());
                return;
            };
            (status.state, status.archived) = (LogState::Archiving, Some(archived));
            status.window = windows
                .into_iter()
                .rfind(|window| window.from.revision <= archived.revision);
            if let Some(window) = &mut status.window {
                window.to = window.to.max(archived);
            }
            if let Some(gap) = &mut status.gap {
                gap.closed_at_revision.get_or_insert(archived.revision);
            }
        });
    }
}
