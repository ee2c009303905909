//! Finds slow members from the metrics that the manager reads anyway.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Key, by_key::ByKey};
use crate::etcd::{
    MemberId,
    latency::{Latencies, Timing},
};

/// Of the mean. etcd wants its syncs under 10 ms, and a round trip within its heartbeat of 100 ms.
pub const SLOW: Duration = Duration::from_millis(100);
/// So many comparisons in a row must be slow, so that one stall changes no status.
const IN_A_ROW: u8 = 2;
const SHORTEST_SPAN: Duration = Duration::from_secs(5);
/// An idle member syncs nothing, and what was last measured counts for this long.
const REMEMBERED: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slowness {
    Disk,
    Network,
}

#[derive(Clone, Copy)]
struct Signal {
    baseline: Timing,
    at: Instant,
    slow_in_a_row: u8,
}

impl Signal {
    fn new(baseline: Timing, at: Instant) -> Self {
        Self {
            baseline,
            at,
            slow_in_a_row: 0,
        }
    }

    fn update(&mut self, timing: Timing, now: Instant) {
        match timing.since(self.baseline).map(Timing::mean) {
            Some(_) if now < self.at + SHORTEST_SPAN => {}
            Some(None) if now < self.at + REMEMBERED => {}
            Some(Some(mean)) if mean > SLOW => {
                (self.baseline, self.at) = (timing, now);
                self.slow_in_a_row = self.slow_in_a_row.saturating_add(1);
            }
            _ => *self = Self::new(timing, now),
        }
    }

    fn is_slow(&self) -> bool {
        self.slow_in_a_row >= IN_A_ROW
    }
}

#[derive(Default)]
pub struct Signals {
    /// By member: its syncs, and its round trips to each peer.
    members: BTreeMap<MemberId, (Signal, BTreeMap<MemberId, Signal>)>,
    readings: u8,
    last: Option<Instant>,
}

impl Signals {
    fn record(&mut self, read: &[(MemberId, Latencies)], now: Instant) {
        self.members
            .retain(|id, _| read.iter().any(|it| it.0 == *id));
        for (id, latencies) in read {
            let first = || (Signal::new(latencies.fsync, now), BTreeMap::new());
            let (disk, peers) = self.members.entry(*id).or_insert_with(first);
            disk.update(latencies.fsync, now);
            // etcd keeps the series of a member that has left.
            peers.retain(|id, _| read.iter().any(|it| it.0 == *id));
            for (peer, _) in read {
                if let Some(&timing) = latencies.round_trips.get(peer) {
                    let signal = peers.entry(*peer).or_insert(Signal::new(timing, now));
                    signal.update(timing, now);
                }
            }
        }
        if self.last.is_none_or(|last| now >= last + SHORTEST_SPAN) {
            (self.readings, self.last) = (self.readings.saturating_add(1), Some(now));
        }
    }

    /// A slow link shows at both its ends, so it counts against a member whose links all are.
    fn slow(&self) -> Option<Vec<(MemberId, Slowness)>> {
        let slow = self.members.iter().filter_map(|(id, (disk, peers))| {
            let is_far = !peers.is_empty() && peers.values().all(Signal::is_slow);
            let slowness = disk.is_slow().then_some(Slowness::Disk);
            Some((*id, slowness.or(is_far.then_some(Slowness::Network))?))
        });
        (self.readings > IN_A_ROW).then(|| slow.collect())
    }
}

pub type SlowMembers = ByKey<Signals>;

impl SlowMembers {
    pub fn record(&self, cluster: &Key, read: &[(MemberId, Latencies)]) {
        (self.lock().entry(cluster.clone()).or_default()).record(read, Instant::now());
    }

    /// `None` until this process has watched for long enough.
    pub fn of(&self, cluster: &Key) -> Option<Vec<(MemberId, Slowness)>> {
        self.lock().get(cluster)?.slow()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_member_that_stays_slow_is_named() {
        let (mut signals, mut now) = (Signals::default(), Instant::now());
        let mut read = [1, 2, 3].map(|id| (MemberId(id), Latencies::default()));
        // The milliseconds of member 1's syncs, if it makes any, and of member 3's links.
        let mut after = |sync: Option<u64>, link: u64| {
            let add = |timing: &mut Timing, millis: u64| {
                (timing.count, timing.micros) = (timing.count + 1, timing.micros + millis * 1000);
            };
            sync.inspect(|millis| add(&mut read[0].1.fsync, *millis));
            for (own, latencies) in &mut read {
                for peer in [1, 2, 3].into_iter().filter(|it| *it != own.0) {
                    let timing = latencies.round_trips.entry(MemberId(peer)).or_default();
                    add(timing, if own.0 == 3 || peer == 3 { link } else { 1 });
                }
            }
            now += Duration::from_secs(30);
            signals.record(&read, now);
            (signals.slow()).map(|slow| Vec::from_iter(slow.iter().map(|it| (it.0.0, it.1))))
        };
        assert_eq!(after(Some(9000), 1), None);
        assert_eq!(after(Some(900), 1), None);
        assert_eq!(after(Some(2), 300), Some(vec![]));
        assert_eq!(after(Some(200), 300), Some(vec![(3, Slowness::Network)]));
        assert_eq!(after(Some(200), 1), Some(vec![(1, Slowness::Disk)]));
        assert_eq!(after(None, 1), Some(vec![(1, Slowness::Disk)]));
        assert_eq!(after(Some(2), 1), Some(vec![]));
    }
}
