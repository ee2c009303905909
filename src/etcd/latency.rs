//! The counters that tell why a member is slow. They only grow, so two readings give a span.

use std::{collections::BTreeMap, time::Duration};

use super::MemberId;

/// A histogram's count and sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub count: u64,
    pub micros: u64,
}

impl Timing {
    /// `None` if the member has restarted meanwhile.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            count: self.count.checked_sub(earlier.count)?,
            micros: self.micros.checked_sub(earlier.micros)?,
        })
    }

    pub fn mean(self) -> Option<Duration> {
        (self.micros.checked_div(self.count)).map(Duration::from_micros)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    /// Of the write-ahead log.
    pub fsync: Timing,
    /// Of the database.
    pub commit: Timing,
    /// Smoothed by etcd, with one sample every 30 s.
    pub round_trips: BTreeMap<MemberId, Timing>,
    /// Requests, reads among them, that took over 100 ms.
    pub slow_applies: u64,
    pub committed_index: u64,
    /// Proposals that wait for their commit at this moment.
    pub pending: u64,
    pub requests: u64,
    pub cpu: Duration,
}

impl Latencies {
    /// Takes one line of the metrics page. `peer` is its label `To`.
    pub(super) fn sample(&mut self, name: &str, peer: Option<MemberId>, value: f64) -> Option<()> {
        let (whole, micros) = (value as u64, (value * 1e6) as u64);
        match name {
            "etcd_server_slow_apply_total" => self.slow_applies = whole,
            "etcd_server_proposals_committed_total" => self.committed_index = whole,
            "etcd_server_proposals_pending" => self.pending = whole,
            "grpc_server_started_total" => self.requests = self.requests.saturating_add(whole),
            "process_cpu_seconds_total" => self.cpu = Duration::from_micros(micros),
            _ => {}
        }
        let (histogram, part) = name.rsplit_once("_seconds_")?;
        let timing = match histogram {
            "etcd_disk_wal_fsync_duration" => &mut self.fsync,
            "etcd_disk_backend_commit_duration" => &mut self.commit,
            "etcd_network_peer_round_trip_time" => self.round_trips.entry(peer?).or_default(),
            _ => return None,
        };
        match part {
            "count" => timing.count = whole,
            "sum" => timing.micros = micros,
            _ => {}
        }
        Some(())
    }
}
