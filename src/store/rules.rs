//! Which backups a retention keeps, and by which of its rules.

use std::time::Duration;

use jiff::{Timestamp, Zoned};
use serde::Serialize;

use crate::agent_api::{ClusterId, Retention};

/// Named as the field of `retention`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Rule {
    /// No rule is set, or none that reaches this backup.
    All,
    Newest,
    MaxCount,
    MaxAge,
    Hourly,
    Daily,
    Weekly,
    Monthly,
    LogMaxAge,
    /// The last state of a timeline that a restore has replaced.
    BeforeRestore,
}

/// A backup's times, neither of which is before that of one with older data.
#[derive(Clone, Copy)]
pub(super) struct Dated {
    /// It is at least this old.
    pub latest: Timestamp,
    /// Free of a clock that ran ahead.
    pub taken: Timestamp,
    pub is_whole: bool,
    pub timeline: ClusterId,
}

/// The rules that keep each of `backups`, which have the newest first. Only whole ones count.
pub(super) fn apply(backups: &[Dated], retention: &Retention, now: Timestamp) -> Vec<Vec<Rule>> {
    let tiers = [
        (Rule::Hourly, retention.hourly, "%Y-%j-%H"),
        (Rule::Daily, retention.daily, "%Y-%j"),
        (Rule::Weekly, retention.weekly, "%G-%V"),
        (Rule::Monthly, retention.monthly, "%Y-%m"),
    ];
    let limits = [
        retention.max_count.map(|_| Rule::MaxCount),
        retention.max_age.map(|_| Rule::MaxAge),
    ];
    if limits == [None, None] && !retention.has_tiers() {
        return vec![vec![Rule::All]; backups.len()];
    }
    let (mut kept, mut whole) = (vec![Vec::new(); backups.len()], 0);
    for (backup, rules) in backups.iter().zip(&mut kept) {
        let too_many = retention.max_count.is_some_and(|count| whole >= count);
        let too_old = (retention.max_age).is_some_and(|age| is_older(backup.latest, age, now));
        rules.extend((whole == 0).then_some(Rule::Newest));
        rules.extend(limits.iter().flatten().filter(|_| !too_many && !too_old));
        whole += usize::from(backup.is_whole);
    }
    let (zone, oldest) = (retention.zone(), backups.iter().rposition(|it| it.is_whole));
    for (rule, count, period) in tiers {
        let mut last = None;
        let all = backups.iter().enumerate().filter(|(_, it)| it.is_whole);
        // As in restic: the newest of each period, and the oldest of all if the count is not used up.
        let chosen = all.filter(|&(index, backup)| {
            let period = Zoned::new(backup.taken, zone.clone()).strftime(period);
            let period = Some(period.to_string());
            std::mem::replace(&mut last, period.clone()) != period || Some(index) == oldest
        });
        for (index, _) in chosen.take(count.unwrap_or(0)) {
            kept[index].push(rule);
        }
    }
    // The next timeline's first snapshot shares every period with it, and an undo must not fall
    // back to an older one.
    let mut seen = Vec::new();
    for (index, backup) in backups.iter().enumerate().filter(|(_, it)| it.is_whole) {
        if !seen.contains(&backup.timeline) {
            seen.push(backup.timeline);
            if kept[index].is_empty() && kept[index..].iter().any(|rules| !rules.is_empty()) {
                kept[index].push(Rule::BeforeRestore);
            }
        }
    }
    // The log before it has been pruned, so no older backup could take its place.
    if let Some(base) = log_base(backups, retention, now)
        && kept[base..].iter().any(|rules| !rules.is_empty())
    {
        kept[base].push(Rule::LogMaxAge);
    }
    kept
}

/// The backup from which the log leads through all of `logMaxAge`.
pub(super) fn log_base(backups: &[Dated], retention: &Retention, now: Timestamp) -> Option<usize> {
    let age = retention.log_max_age?;
    (backups.iter()).position(|it| it.is_whole && is_older(it.latest, age, now))
}

pub(super) fn is_older(time: Timestamp, age: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(time)).is_ok_and(|elapsed| elapsed > age)
}

#[cfg(test)]
mod tests;
