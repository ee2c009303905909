//! How old each cluster's revisions are, which etcd does not record.
//!
//! This lives in memory. A manager that has just started knows no revision to be old.

use super::{Key, by_key::ByKey};
use jiff::{SignedDuration, Timestamp};

const INTERVAL: SignedDuration = SignedDuration::from_secs(30);
const MOST_SAMPLES: usize = 24;

#[derive(Clone, Debug, Default)]
pub struct Ages {
    cluster_id: u64,
    /// Each revision was reached by its time. Oldest first.
    samples: Vec<(Timestamp, i64)>,
    passed: Option<i64>,
}

impl Ages {
    /// `now` is after the member gave that revision.
    pub fn record(&mut self, cluster_id: u64, revision: i64, now: Timestamp) {
        if self.cluster_id != cluster_id {
            *self = Self {
                cluster_id,
                ..Self::default()
            };
        }
        let is_news =
            |&(at, last): &(Timestamp, i64)| revision > last && now.duration_since(at) >= INTERVAL;
        if self.samples.last().is_none_or(is_news) {
            if self.samples.len() == MOST_SAMPLES {
                self.samples.remove(MOST_SAMPLES / 4);
            }
            self.samples.push((now, revision));
        }
    }

    /// The newest revision known to have been reached by `time`, or by a time asked for earlier.
    pub fn reached_by(&mut self, time: Option<Timestamp>) -> Option<i64> {
        let due = self.samples.partition_point(|(at, _)| Some(*at) <= time);
        let newest = self.samples.drain(..due).next_back();
        self.passed = self.passed.max(newest.map(|(_, revision)| revision));
        self.passed
    }
}

pub type Revisions = ByKey<Ages>;

impl Revisions {
    pub fn with<T>(&self, cluster: &Key, work: impl FnOnce(&mut Ages) -> T) -> T {
        work(self.lock().entry(cluster.clone()).or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_revision_counts_as_older_than_it_is_and_memory_is_bounded() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut ages = Ages::default();
        (1..10_000).for_each(|second| ages.record(1, second, at(second)));
        assert_eq!(ages.samples.len(), MOST_SAMPLES);
        assert_eq!(ages.reached_by(None), None);
        assert_eq!(ages.reached_by(Some(at(70))), Some(61));
        assert_eq!(ages.reached_by(None), Some(61));
        assert_eq!(ages.reached_by(Some(at(9700))), Some(9691));
        ages.record(2, 5, at(10_000));
        assert_eq!(ages.reached_by(Some(at(9999))), None);
    }
}
