//! The stretches of a log that have no hole, without listing a year of hours each time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::TryStreamExt;

use super::{Entry, Log};

/// Pruning changes the first hours, and the agents the last.
const AT_EACH_END: usize = 2;
/// So that a segment that was lost long ago is noticed too.
const IN_TURN: usize = 24;

/// What the hours of one timeline held when each was last listed.
#[derive(Default)]
pub struct ListedHours {
    timeline: u64,
    turn: u64,
    /// With the turn of that listing.
    runs: BTreeMap<String, (u64, Vec<Entry>)>,
}

impl Log {
    /// Lists the hours that are new, that go on past the revision `base`, or whose turn has come.
    pub(in crate::store) async fn runs(
        &self,
        listed: &mut ListedHours,
        base: i64,
    ) -> Result<Vec<Entry>> {
        let hours = self.folder.subfolders().await?;
        let is_same = std::mem::replace(&mut listed.timeline, self.timeline) == self.timeline;
        (listed.runs).retain(|hour, _| is_same && hours.binary_search(hour).is_ok());
        listed.turn += 1;
        let by_turn = BTreeSet::from_iter(listed.runs.iter().map(|(hour, it)| (it.0, hour)));
        let mut due = BTreeSet::from_iter(by_turn.into_iter().take(IN_TURN).map(|it| it.1));
        due.extend(hours.iter().take(AT_EACH_END));
        due.extend(hours.iter().rev().take(AT_EACH_END));
        due.extend(hours.iter().filter(|hour| {
            (listed.runs.get(*hour)).is_none_or(|(_, runs)| runs.iter().any(|run| run.last > base))
        }));
        let mut listings = std::pin::pin!(self.list(due.into_iter().cloned().collect()));
        while let Some((hour, objects)) = listings.try_next().await? {
            let entries = objects
                .iter()
                .filter_map(|it| Entry::parse(&hour, &it.name));
            let mut runs = join(entries.collect());
            runs.shrink_to_fit();
            listed.runs.insert(hour, (listed.turn, runs));
        }
        let all = listed.runs.values().flat_map(|(_, runs)| runs);
        Ok(join(all.copied().collect()))
    }
}

/// Joins entries that touch or overlap, as those of two agents do.
pub(super) fn join(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort();
    entries.dedup_by(|next, run| {
        let touches = next.first <= run.last + 1;
        if touches {
            (run.last, run.until) = (run.last.max(next.last), run.until.max(next.until));
        }
        touches
    });
    entries
}
