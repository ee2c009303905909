//! The revision at which a restored cluster starts.

use jiff::Timestamp;

use super::RestoreJob;

const LEAST_BUMP: u64 = 1_000_000_000;
/// 2025-01-01. Counting from here keeps revisions far below 2^53, where JSON and metrics round them.
const EPOCH: Timestamp = Timestamp::constant(1_735_689_600, 0);
/// 100,000 revisions a second, which is more than etcd can write.
const MICROSECONDS_PER_REVISION: u64 = 10;

/// Grows with the clock, so that a second restore of a snapshot lands above all that the first
/// has written since.
pub fn default_bump(now: Timestamp) -> u64 {
    let elapsed = u64::try_from(now.duration_since(EPOCH).as_micros()).unwrap_or(0);
    LEAST_BUMP + elapsed / MICROSECONDS_PER_REVISION
}

impl RestoreJob {
    /// `highest` is the highest revision that any source knows, in any timeline.
    pub fn start_revision(&self, restored: i64, highest: i64, now: Timestamp) -> i64 {
        let floor = match (self.revision_floor, self.bump_revision) {
            (None, Some(_)) => 0,
            (floor, _) => floor.unwrap_or(0).max(highest),
        };
        let bump = self.bump_revision.unwrap_or_else(|| default_bump(now));
        restored.max(floor).saturating_add_unsigned(bump)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bump_that_is_given_ignores_the_clock_and_other_timelines() {
        let at = |bump_revision, second| {
            let job = RestoreJob {
                bump_revision,
                ..RestoreJob::default()
            };
            job.start_revision(7, 50, Timestamp::from_second(second).unwrap())
        };
        let now = 1_800_000_000;
        assert_eq!([at(Some(0), now), at(Some(3), now)], [7, 10]);
        assert_eq!(at(None, now + 1) - at(None, now), 100_000);
        // A clock that was never set.
        assert_eq!(at(None, 0), 1_000_000_050);
    }
}
