//! Reads segments in order, a few ahead, and steps around a bad one where others overlap it.

use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::future::{FutureExt, RemoteHandle};

use super::{Entry, Log, MAX_STORED_BYTES, Segment, segment};
use crate::store::{Identities, codec};

const READ_AHEAD: usize = 6;

pub struct Reader {
    log: Log,
    identities: Identities,
    /// By first revision.
    entries: Vec<Entry>,
    /// How many of `entries` have been considered for the queue.
    considered: usize,
    queue: VecDeque<(Entry, RemoteHandle<Result<Segment>>)>,
    reached: i64,
    wanted: i64,
}

impl Reader {
    pub(in crate::store) fn new(
        log: Log,
        entries: Vec<Entry>,
        span: Range<i64>,
        identities: Identities,
    ) -> Self {
        Self {
            log,
            identities,
            entries,
            considered: 0,
            queue: VecDeque::new(),
            reached: span.start,
            wanted: span.end,
        }
    }

    /// A segment that holds the next revision. It may start earlier and go on further than wanted.
    pub async fn next(&mut self) -> Result<Option<Segment>> {
        let mut failure = None;
        while self.reached < self.wanted {
            self.fill_queue();
            let Some((entry, fetch)) = self.queue.pop_front() else {
                let (reached, uri) = (self.reached, self.log.folder.uri(""));
                let cause = failure.unwrap_or_else(|| {
                    anyhow!("{uri} has no segment with revision {}", reached + 1)
                });
                return Err(cause.context(format!(
                    "the last reachable revision is {reached}, which RESTORE_REVISION (--revision) restores"
                )));
            };
            match fetch.await {
                Ok(segment) => {
                    self.reached = entry.last;
                    return Ok(Some(segment));
                }
                Err(error) => {
                    let uri = self.log.folder.uri(&entry.path());
                    failure.get_or_insert(error.context(format!("cannot use {uri}")));
                    self.entries.retain(|other| *other != entry);
                    self.queue.clear();
                    self.considered = 0;
                }
            }
        }
        Ok(None)
    }

    fn fill_queue(&mut self) {
        let mut queued = self
            .queue
            .back()
            .map_or(self.reached, |(entry, _)| entry.last);
        while self.queue.len() < READ_AHEAD && queued < self.wanted {
            let rest = &self.entries[self.considered..];
            let touching = &rest[..rest.partition_point(|entry| entry.first <= queued + 1)];
            let longest = touching.iter().max_by_key(|entry| entry.last);
            let Some(&entry) = longest.filter(|entry| entry.last > queued) else {
                return;
            };
            self.considered += touching.len();
            // Dropping the handle ends the task.
            let (task, handle) =
                fetch(self.log.clone(), entry, self.identities.clone()).remote_handle();
            tokio::spawn(task);
            self.queue.push_back((entry, handle));
            queued = entry.last;
        }
    }
}

pub(in crate::store) async fn fetch(
    log: Log,
    entry: Entry,
    identities: Identities,
) -> Result<Segment> {
    let stored = log.folder.get(&entry.path(), MAX_STORED_BYTES).await?;
    let stored = stored.context("it was deleted meanwhile")?;
    open(stored, log.timeline, &entry, &identities)
}

/// Decodes and checks a segment as it is stored.
pub(in crate::store) fn open(
    stored: Bytes,
    timeline: u64,
    entry: &Entry,
    identities: &Identities,
) -> Result<Segment> {
    if !codec::is_encoded(&stored) {
        return Segment::from_bytes(stored, timeline, entry);
    }
    // These few milliseconds stay on the runtime's two threads. Spread over the blocking pool,
    // each of its threads would keep a heap of its own, which doubles the peak memory.
    let mut plain = Vec::with_capacity(segment::TARGET_BYTES * 9 / 8);
    let decoded = identities
        .decode(&stored[..])?
        .take(segment::MAX_BYTES as u64)
        .read_to_end(&mut plain);
    decoded.context("it is truncated or altered")?;
    Segment::from_bytes(plain.into(), timeline, entry)
}
