//! Finds the revision that a time stands for.
//!
//! The log knows only two times between which each revision was written, and they lie far apart
//! where an agent was away. Segments overlap, so the closest times of any of them count.

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};

use super::Timeline;
use crate::agent_api::{LogPoint, Target};
use crate::store::log::{Entry, Log, Reader, Segment, fetch};
use crate::store::{Identities, Manifest};

/// A restore to a time holds every write that is this much older.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(2);
/// More unreadable segments than this have a common cause, such as the key.
const MAX_FAILURES: usize = 3;
/// How many stretches without times the search for an earlier time steps over.
const MAX_STEPS_BACK: usize = 8;

pub(super) struct Dating<'a> {
    log: Log,
    timeline: &'a Timeline,
    identities: &'a Identities,
    /// By first revision.
    entries: Vec<Entry>,
    failures: Vec<anyhow::Error>,
}

impl<'a> Dating<'a> {
    pub async fn new(log: Log, timeline: &'a Timeline, identities: &'a Identities) -> Result<Self> {
        Ok(Self {
            entries: log.entries_from(i64::MIN).await?,
            log,
            timeline,
            identities,
            failures: Vec::new(),
        })
    }

    /// The snapshots to start from, best first, and the revision to replay to.
    pub async fn resolve(mut self, time: Timestamp) -> Result<(Vec<Manifest>, i64)> {
        let Some((bases, found)) = self.locate(time).await else {
            return Err(anyhow!(
                "by the log, each snapshot that is dated before {time} holds a later write, so an agent's clock was wrong; \
                 restore a revision or one snapshot's object; {}",
                self.timeline
            ));
        };
        if is_close(found.time, time) {
            return Ok((bases, found.revision));
        }
        if let Some(failure) = self.failures.drain(..).next() {
            return Err(failure.context(format!("cannot tell the state at {time}")));
        }
        let later = self.nearest_after(time, found.revision, &bases[0]).await;
        let earlier = self.nearest_before(found.time).await;
        let nearest = match (earlier, later) {
            (Some(earlier), Some(later)) => {
                format!("the nearest times that can be restored are {earlier} and {later}; ")
            }
            (Some(only), None) | (None, Some(only)) => {
                format!("the nearest time that can be restored is {only}; ")
            }
            (None, None) => String::new(),
        };
        Err(anyhow!(
            "cannot tell the state at {time}, since no log agent saw when the revisions after {0} were written; \
             {nearest}revision {0} is the last known to be earlier",
            found.revision
        ))
    }

    /// The last revision known to be written by `time`, until when that is known to be all, and the
    /// snapshots that lead there.
    async fn locate(&mut self, time: Timestamp) -> Option<(Vec<Manifest>, LogPoint)> {
        let timeline = self.timeline;
        let mut bases = timeline.bases(Target::Time(time));
        while let Some(base) = bases.first() {
            let Some(revision) = self.last_written_by(time, base).await else {
                bases.remove(0);
                continue;
            };
            let time = self.complete_until(revision, time, base).await;
            bases.retain(|base| timeline.reach(base).revision >= revision);
            return Some((bases, LogPoint { revision, time }));
        }
        None
    }

    /// Nothing if the log shows that `base` holds a later write.
    async fn last_written_by(&mut self, time: Timestamp, base: &Manifest) -> Option<i64> {
        let (time, lowest) = (time.as_microsecond(), base.revision.at_least);
        let covering = self.entries.iter().filter(|entry| entry.until >= time);
        let highest =
            (covering.map(|entry| entry.last)).fold(self.timeline.reach(base).revision, i64::min);
        if highest < lowest {
            return None;
        }
        let mut entries = self.entries.clone();
        entries.retain(|entry| {
            let says_more = entry.last > lowest || (entry.last == lowest && entry.until > time);
            says_more && entry.first <= entry.last.min(highest)
        });
        entries.sort_by_key(|entry| entry.last);
        let mut found = None;
        while let Some(entry) = entries.pop_if(|entry| Some(entry.last) > found) {
            let revisions = self.read(entry).await.revisions;
            if (revisions.iter()).any(|r| r.number <= lowest && r.not_before > time) {
                return None;
            }
            let written = revisions.iter().take_while(|r| r.not_after <= time);
            found = found.max(written.last().map(|revision| revision.number));
        }
        Some(found.unwrap_or(lowest).clamp(lowest, highest))
    }

    /// Until when there was no revision after `revision`. It looks no further than `wanted` needs.
    async fn complete_until(
        &mut self,
        revision: i64,
        wanted: Timestamp,
        base: &Manifest,
    ) -> Timestamp {
        let ends = self.entries.iter().filter(|entry| entry.last <= revision);
        let mut until = (ends.map(|entry| entry.end().time)).fold(base.start().time, Ord::max);
        let holds_next = |entry: &Entry| (entry.first..=entry.last).contains(&(revision + 1));
        for entry in Vec::from_iter(self.entries.iter().copied().filter(holds_next)) {
            if is_close(until, wanted) {
                break;
            }
            let revisions = self.read(entry).await.revisions;
            let next = revisions.iter().find(|next| next.number == revision + 1);
            until = next.map_or(until, |next| until.max(micros(next.not_before)));
        }
        until
    }

    /// One that cannot be read says nothing.
    async fn read(&mut self, entry: Entry) -> Segment {
        if self.failures.len() >= MAX_FAILURES {
            return Segment::default();
        }
        let segment = fetch(self.log.clone(), entry, self.identities.clone()).await;
        segment.unwrap_or_else(|error| {
            let uri = self.log.folder.uri(&entry.path());
            self.failures
                .push(error.context(format!("cannot use {uri}")));
            Segment::default()
        })
    }

    async fn nearest_before(&mut self, mut complete_until: Timestamp) -> Option<Timestamp> {
        for _ in 0..MAX_STEPS_BACK {
            let time = complete_until.checked_add(TOLERANCE).ok()?;
            complete_until = self.locate(time).await?.1.time;
            if is_close(complete_until, time) {
                return Some(time);
            }
        }
        None
    }

    /// The next snapshot or, if that is sooner, when an agent had caught up.
    async fn nearest_after(
        &self,
        time: Timestamp,
        last: i64,
        base: &Manifest,
    ) -> Option<Timestamp> {
        let snapshots = self.timeline.snapshots.iter();
        let snapshots = snapshots.filter(|s| s.time > time && is_close(s.start().time, s.time));
        let snapshot = snapshots.map(|snapshot| snapshot.time).min();
        let reach = self.timeline.reach(base);
        let limit = snapshot.map_or(reach.time, |snapshot| snapshot.min(reach.time));
        let (log, entries) = (self.log.clone(), self.entries.clone());
        let mut segments = Reader::new(log, entries, last..reach.revision, self.identities.clone());
        let (mut passed, mut seen) = (last, None);
        loop {
            let revisions = match segments.next().await {
                Ok(Some(segment)) => segment.revisions,
                Ok(None) => return seen.or(snapshot),
                Err(_) => return snapshot,
            };
            for revision in &revisions {
                if revision.number <= passed {
                    continue;
                }
                if seen.is_some_and(|seen| is_close(micros(revision.not_before), seen)) {
                    return seen;
                }
                (passed, seen) = (revision.number, seen.max(Some(micros(revision.not_after))));
                if seen > Some(limit) {
                    return snapshot;
                }
            }
        }
    }
}

fn is_close(complete_until: Timestamp, time: Timestamp) -> bool {
    time.duration_since(complete_until) <= TOLERANCE
}

fn micros(time: i64) -> Timestamp {
    Timestamp::from_microsecond(time).unwrap_or_default()
}
