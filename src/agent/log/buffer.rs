//! The revisions that have been received and not yet handed to the uploader.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::clock::Clock;
use crate::agent_api::LogPoint;
use crate::store::log::{Event, Lease, Revision, Segment, TARGET_BYTES};

/// What an event or a revision costs beyond its key and value.
pub const OVERHEAD: usize = 48;

pub struct Buffer {
    pub timeline: u64,
    state: Mutex<State>,
    pushed: Notify,
    filled: Notify,
    emptied: Notify,
}

struct State {
    clock: Clock,
    revisions: Vec<Revision>,
    leases: BTreeMap<i64, Option<i64>>,
    bytes: usize,
    is_urgent: bool,
}

impl Buffer {
    pub fn new(timeline: u64, start: LogPoint) -> Self {
        let state = State {
            clock: Clock::new(start),
            revisions: Vec::new(),
            leases: BTreeMap::new(),
            bytes: 0,
            is_urgent: false,
        };
        Self {
            timeline,
            state: Mutex::new(state),
            pushed: Notify::new(),
            filled: Notify::new(),
            emptied: Notify::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The last revision received.
    pub fn revision(&self) -> i64 {
        self.state().clock.position().revision
    }

    /// Notes the answer to a linearizable read that began at `asked`.
    pub fn record_reading(&self, revision: i64, asked: Timestamp) {
        self.state().clock.record(revision, asked, Timestamp::now());
    }

    /// Since when etcd is known to have a revision that has not been received.
    pub fn behind_since(&self) -> Option<Timestamp> {
        self.state().clock.behind_since()
    }

    /// Adds the next revision. While a full segment waits for the store, so does this, and so
    /// does etcd: that is what bounds memory.
    pub async fn push(&self, events: Vec<Event>, leases: impl IntoIterator<Item = Lease>) {
        while self.state().bytes >= TARGET_BYTES {
            self.emptied.notified().await;
        }
        let mut state = self.state();
        let (not_before, not_after) = state.clock.pass(Timestamp::now());
        let number = state.clock.position().revision;
        state.bytes += OVERHEAD
            + events
                .iter()
                .map(|event| OVERHEAD + event.key_value.len())
                .sum::<usize>();
        let (not_before, not_after) = (not_before.as_microsecond(), not_after.as_microsecond());
        state.revisions.push(Revision {
            number,
            not_before,
            not_after,
            events,
        });
        for Lease { id, ttl } in leases {
            let known = state.leases.entry(id).or_default();
            *known = ttl.or(*known);
        }
        self.pushed.notify_one();
        if state.bytes >= TARGET_BYTES {
            self.filled.notify_one();
        }
    }

    pub async fn received(&self, revision: i64) {
        while self.revision() < revision {
            self.pushed.notified().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state().revisions.is_empty()
    }

    /// Has what it holds uploaded now.
    pub fn hurry(&self) {
        self.state().is_urgent = true;
        self.filled.notify_one();
    }

    pub async fn due(&self) {
        let is_due = |state: MutexGuard<State>| state.is_urgent || state.bytes >= TARGET_BYTES;
        while !is_due(self.state()) {
            self.filled.notified().await;
        }
    }

    /// Everything received so far, and where it ends.
    pub fn take(&self) -> (Segment, LogPoint) {
        let mut state = self.state();
        let leases = std::mem::take(&mut state.leases)
            .into_iter()
            .map(|(id, ttl)| Lease { id, ttl });
        let segment = Segment {
            timeline: self.timeline,
            revisions: std::mem::take(&mut state.revisions),
            leases: leases.collect(),
        };
        (state.bytes, state.is_urgent) = (0, false);
        self.emptied.notify_one();
        (segment, state.clock.position())
    }
}
