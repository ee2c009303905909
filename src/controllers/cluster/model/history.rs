//! How much history a cluster has, and how much of it may go.

use super::{Check, Space, View};
use crate::runtime::revisions::Ages;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt::Debug;

/// As long as kube-apiserver keeps it, and so as long as its watchers may need it.
const KEEP: SignedDuration = SignedDuration::from_mins(5);
/// The log's times are by its agent's clock.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);
/// Below the share at which SpaceHealthy warns, since the file never shrinks by itself.
const NEAR_PERCENT: u64 = 70;

#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// The revision of the last compaction, whoever made it. Measured only near the quota.
    pub oldest: Option<i64>,
    /// The newest revision that is known to be old enough and, where there is a log, archived.
    pub expendable: Option<i64>,
}

/// The operator's last compaction, for as long as the size in use stays near the quota.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Compaction {
    pub revision: i64,
    pub at: Timestamp,
    pub in_use_before: u64,
    /// etcd was refusing writes.
    pub full: bool,
}

#[derive(Clone, Copy)]
pub enum Log {
    Off,
    /// It has every write from before this time. `None` is not known.
    Until(Option<Timestamp>),
}

/// Whether compacting is left to the operator. A retention of 0 leaves it to nobody.
pub fn is_managed(view: &View) -> bool {
    let options = &view.spec.template.settings.options;
    options.auto_compaction_retention.is_none() && Check::Compaction.is_on()
}

/// The fullest voter, if its size in use is near the quota.
pub fn near_quota(view: &View) -> Option<Space> {
    let near = Space::of_answering(view).map(|(_, space)| space);
    near.filter(|space| space.uses_over(NEAR_PERCENT))
        .max_by_key(|space| space.in_use)
}

pub fn expendable(ages: &mut Ages, view: &View, log: Log, now: Timestamp) -> Option<i64> {
    let answer = view.leader()?.answer()?;
    ages.record(view.membership?.cluster_id, answer.revision, now);
    let old = if Check::KeepsRecent.is_on() {
        now - KEEP
    } else {
        now
    };
    ages.reached_by(match log {
        Log::Until(end) if Check::KeepsUnarchived.is_on() => {
            end.and_then(|end| Some(old.min(end.checked_sub(CLOCK_SKEW).ok()?)))
        }
        _ => Some(old),
    })
}
