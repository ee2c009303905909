//! The writes that have lately failed or had no effect, and when each is tried again.
//!
//! This lives in memory. A manager that has just started tries everything once.

use super::{Key, by_key::ByKey};
use crate::api::Reason;
use jiff::Timestamp;
use std::{collections::BTreeMap, fmt::Display, time::Duration};

const SOON: Duration = Duration::from_millis(300);
/// etcd declines a change of members for five seconds after the last, and that is no fault.
const QUICK_RETRIES: u32 = 30;
/// A try that times out takes long, and other work waits meanwhile.
const QUICK_FOR: Duration = Duration::from_secs(12);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A refused write that is not tried again by then is no longer wanted.
const FORGET_AFTER: Duration = Duration::from_secs(20);
/// A write that is made so often, with no longer pause than `REPEAT_WITHIN`, has no effect.
const REPEATS: u32 = 5;
const REPEAT_WITHIN: Duration = Duration::from_secs(5);
/// Up to so many times, it may be a cache that lags.
const LAGGING_CACHE: u32 = 6;

/// A write as a message names it, such as "delete Pod c-0".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{0}")]
pub struct Write(String);

impl Write {
    pub fn new(verb: &str, object: impl Display) -> Self {
        Self(format!("{verb} {object}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
    /// It may end in a moment, so other work waits for it.
    pub brief: bool,
    attempts: u32,
    since: Timestamp,
    retry_at: Timestamp,
}

/// Those of one cluster.
#[derive(Clone, Debug, Default)]
pub struct Refusals {
    by_write: BTreeMap<Write, Refusal>,
    /// By fingerprint: how often the same write was made, and until when another counts.
    repeats: BTreeMap<u64, (u32, Timestamp)>,
}

impl Refusals {
    /// `None` if the write may be tried now.
    pub fn get(&self, write: &Write, now: Timestamp) -> Option<&Refusal> {
        self.by_write.get(write).filter(|it| now < it.retry_at)
    }

    /// Whether the last try failed, even if the next is due.
    pub fn has_failed(&self, write: &Write) -> bool {
        self.by_write.contains_key(write)
    }

    /// Since when a write has been failing, last with these words.
    pub fn since(&self, words: &str) -> Option<Timestamp> {
        let matching = self
            .by_write
            .values()
            .filter(|it| it.message.contains(words));
        matching.map(|it| it.since).min()
    }

    /// The first that other work goes on without.
    pub fn lasting(&self, now: Timestamp) -> Option<&Refusal> {
        (self.by_write.values()).find(|it| now < it.retry_at && !it.brief)
    }

    pub fn next_retry(&self, now: Timestamp) -> Option<Duration> {
        let waits = self
            .by_write
            .values()
            .map(|it| it.retry_at.duration_since(now));
        waits.filter_map(|wait| wait.try_into().ok()).min()
    }

    pub fn is_empty(&self) -> bool {
        self.by_write.is_empty()
    }

    pub fn prune(&mut self, now: Timestamp) {
        (self.by_write).retain(|_, it| now < it.retry_at + FORGET_AFTER);
        self.repeats.retain(|_, (_, until)| now < *until);
    }

    /// The write was accepted, or was out of date. A `fingerprint` identifies what it wrote.
    pub fn made(&mut self, write: Write, fingerprint: Option<u64>, now: Timestamp) {
        let before = fingerprint.and_then(|it| self.repeats.get(&it));
        let mut repeats = before.map_or(1, |(repeats, _)| repeats + 1);
        let mut until = now + REPEAT_WITHIN;
        if repeats >= REPEATS {
            let cause = "it has no effect; look for a webhook or a controller that undoes it";
            let message = format!("Cannot {write}: {cause}");
            until = self.back_off(write, Reason::ObjectRefused, message, LAGGING_CACHE, now)
                + FORGET_AFTER;
            // The next try may work, so only a further one counts against it.
            repeats = REPEATS - 2;
        } else if repeats == 1 {
            self.by_write.remove(&write);
        }
        self.repeats
            .extend(fingerprint.map(|it| (it, (repeats, until))));
    }

    /// etcd or a disruption budget says "not now". Returns whether other work waits for it.
    pub fn declined(
        &mut self,
        write: Write,
        reason: Reason,
        message: String,
        now: Timestamp,
    ) -> bool {
        self.back_off(write, reason, message, QUICK_RETRIES, now) == now + SOON
    }

    pub fn refused(&mut self, write: Write, reason: Reason, cause: &str, now: Timestamp) {
        let message = format!("Cannot {write}: {cause}");
        self.back_off(write, reason, message, 0, now);
    }

    fn back_off(
        &mut self,
        write: Write,
        reason: Reason,
        message: String,
        quick: u32,
        now: Timestamp,
    ) -> Timestamp {
        let earlier = self.by_write.get(&write).filter(|it| it.reason == reason);
        let attempts = earlier.map_or(0, |it| it.attempts.saturating_add(1));
        let since = earlier.map_or(now, |it| it.since);
        let attempts = attempts.max(if now < since + QUICK_FOR { 0 } else { quick });
        let slow = attempts.checked_sub(quick);
        let retry_at = now
            + slow.map_or(SOON, |n| {
                (FIRST_BACKOFF * (1 << n.min(5))).min(LONGEST_BACKOFF)
            });
        let brief = slow.is_none();
        self.by_write.insert(
            write,
            Refusal {
                reason,
                message,
                brief,
                attempts,
                since,
                retry_at,
            },
        );
        retry_at
    }
}

/// The refusals of each cluster, for the generation of its spec that they were met under.
pub type RefusalsByCluster = ByKey<(Option<i64>, Refusals)>;

impl RefusalsByCluster {
    /// An edit of the spec may be the remedy, so it ends every backoff.
    pub fn get(&self, cluster: &Key, generation: Option<i64>) -> Refusals {
        let stored = self
            .lock()
            .get(cluster)
            .filter(|it| it.0 == generation)
            .cloned();
        let mut refusals = stored.unwrap_or_default().1;
        refusals.prune(Timestamp::now());
        refusals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often the write is made in ten minutes, if it is asked for whenever it may be.
    fn writes(
        mut attempt: impl FnMut(&mut Refusals, Write, Timestamp),
    ) -> (u32, Refusals, Timestamp) {
        let (mut refusals, mut now, mut count) = (Refusals::default(), Timestamp::UNIX_EPOCH, 0);
        let write = Write::new("patch", "Pod c-0");
        while now.as_second() < 600 || refusals.get(&write, now).is_none() {
            refusals.prune(now);
            if refusals.get(&write, now).is_none() {
                attempt(&mut refusals, write.clone(), now);
                count += 1;
            }
            now += Duration::from_millis(10);
        }
        (count, refusals, now)
    }

    #[test]
    fn no_write_is_repeated_in_a_hot_loop() {
        for ((count, refusals, now), message) in [
            (
                writes(|r, write, now| r.made(write, Some(1), now)),
                "Cannot patch Pod c-0: it has no effect",
            ),
            (
                writes(|r, write, now| r.refused(write, Reason::Error, "denied", now)),
                "Cannot patch Pod c-0: denied",
            ),
            (
                writes(|r, write, now| {
                    _ = r.declined(write, Reason::Promoting, "not yet".into(), now)
                }),
                "not yet",
            ),
        ] {
            assert!((20..70).contains(&count), "{message}: {count}");
            assert!(refusals.lasting(now).unwrap().message.starts_with(message));
        }
    }

    #[test]
    fn other_work_does_not_wait_for_tries_that_time_out() {
        let mut refusals = Refusals::default();
        let brief = [0, 10, 20].map(|second| {
            let (write, now) = (
                Write::new("create", "Pod c-0"),
                Timestamp::constant(second, 0),
            );
            refusals.declined(write, Reason::CreatingPod, "timeout".into(), now)
        });
        assert_eq!(brief, [true, true, false]);
    }

    #[test]
    fn a_success_ends_the_backoff() {
        let (mut refusals, now) = (Refusals::default(), Timestamp::UNIX_EPOCH);
        let write = Write::new("create", "Pod c-0");
        refusals.refused(write.clone(), Reason::ObjectRefused, "quota", now);
        assert_eq!(refusals.next_retry(now), Some(FIRST_BACKOFF));
        refusals.made(write, Some(1), now);
        assert!(refusals.is_empty());
    }
}
