//! Dates revisions, which etcd does not. The agent asks for the cluster's revision
//! twice a second, so dates stay close even while the watch is held up.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::agent_api::LogPoint;

/// About half a day of readings. Past that, dates are less precise but still correct.
const MAX_READINGS: usize = 100_000;

struct Reading {
    revision: i64,
    first_answered: Timestamp,
    last_asked: Timestamp,
}

pub struct Clock {
    /// Every write acknowledged before this time is among the revisions passed so far.
    complete_until: Timestamp,
    passed: i64,
    /// Readings above `passed`, ascending.
    ahead: VecDeque<Reading>,
}

impl Clock {
    pub fn new(start: LogPoint) -> Self {
        Self {
            complete_until: start.time,
            passed: start.revision,
            ahead: VecDeque::new(),
        }
    }

    /// The last revision that was passed, and until when that is all there was.
    pub fn position(&self) -> LogPoint {
        LogPoint {
            revision: self.passed,
            time: self.complete_until,
        }
    }

    pub fn behind_since(&self) -> Option<Timestamp> {
        self.ahead.front().map(|reading| reading.first_answered)
    }

    /// Notes the answer to a linearizable read.
    pub fn record(&mut self, revision: i64, asked: Timestamp, answered: Timestamp) {
        let full = self.ahead.len() >= MAX_READINGS;
        match self.ahead.back_mut() {
            _ if revision <= self.passed => self.complete_until = self.complete_until.max(asked),
            Some(last) if last.revision >= revision => last.last_asked = asked,
            _ if full => {}
            _ => self.ahead.push_back(Reading {
                revision,
                first_answered: answered,
                last_asked: asked,
            }),
        }
    }

    /// Moves on by one revision, and returns the times between which it was committed.
    pub fn pass(&mut self, now: Timestamp) -> (Timestamp, Timestamp) {
        let not_before = self.complete_until;
        let not_after = self
            .ahead
            .front()
            .map_or(now, |next| next.first_answered.min(now));
        self.passed += 1;
        if let Some(reading) = self.ahead.pop_front_if(|next| next.revision <= self.passed) {
            self.complete_until = self.complete_until.max(reading.last_asked);
        }
        (not_before, not_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revisions_that_arrive_late_keep_their_dates() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let point = |revision, second| LogPoint {
            revision,
            time: at(second),
        };
        let mut clock = Clock::new(point(10, 0));
        for (revision, second) in [(10, 10), (12, 20), (12, 30), (13, 40)] {
            clock.record(revision, at(second), at(second + 1));
        }
        assert_eq!(clock.position(), point(10, 10));
        let dates = [(); 4].map(|()| clock.pass(at(900)));
        let expected = [(10, 21), (10, 21), (30, 41), (40, 900)];
        assert_eq!(dates, expected.map(|(from, to)| (at(from), at(to))));
        assert_eq!(clock.position(), point(14, 40));
    }
}
