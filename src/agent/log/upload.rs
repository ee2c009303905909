//! Moves the buffered revisions into the store, one segment at a time and in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::RETRY_PAUSE;
use super::buffer::Buffer;
use super::status::{Component, Reporter};
use crate::agent_api::LogPoint;
use crate::store::Encoder;
use crate::store::log::{Entry, Log};

/// While nothing is written, an empty segment says so once in this many flush intervals.
const QUIET_FLUSHES: u32 = 6;

pub struct Uploader<'a> {
    pub log: Log,
    pub encoder: Arc<Encoder>,
    pub buffer: &'a Buffer,
    pub reporter: &'a Reporter,
    pub flush_interval: Duration,
}

impl Uploader<'_> {
    /// Once `closed` is set, uploads the rest and returns. A store that fails is tried for ever.
    pub async fn run(&self, start: LogPoint, closed: &CancellationToken) -> Result<()> {
        let mut archived = start;
        let mut last_empty: Option<(Entry, Instant)> = None;
        let mut due = Instant::now() + self.flush_interval;
        loop {
            tokio::select! {
                () = sleep_until(due) => {}
                () = self.buffer.due() => {}
                () = closed.cancelled() => {}
            }
            due = Instant::now() + self.flush_interval;
            let is_last = closed.is_cancelled();
            let (segment, end) = self.buffer.take();
            let is_empty = segment.revisions.is_empty();
            let sent_recently = last_empty
                .is_some_and(|(_, at)| at.elapsed() < self.flush_interval * QUIET_FLUSHES);
            if !is_empty || (end.time > archived.time && (is_last || !sent_recently)) {
                let encoder = self.encoder.clone();
                let (entry, stored) =
                    spawn_blocking(move || Log::encode(&segment, end, &encoder)).await??;
                self.write(&entry, stored).await;
                archived = entry.end();
                let superseded =
                    std::mem::replace(&mut last_empty, is_empty.then(|| (entry, Instant::now())));
                if let Some((old, _)) = superseded.filter(|(old, _)| *old != entry) {
                    // Not waited for: a bucket that forbids deletes only keeps a tiny object more.
                    let log = self.log.clone();
                    tokio::spawn(async move { log.delete(&old).await });
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn write(&self, entry: &Entry, stored: Bytes) {
        while let Err(error) = self.log.write(entry, stored.clone()).await {
            self.reporter.fail(Component::Store, &error);
            sleep(RETRY_PAUSE).await;
        }
        self.reporter.archived(entry.end(), stored.len());
    }
}
