//! Where nothing else compacts, drops the oldest history when the size in use nears the quota.

use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Compaction, Space, View, history},
        plan::{
            gate,
            step::{Next, Step},
        },
    },
    etcd::AlarmKind,
};
use std::time::Duration;

/// Above this share of the quota, a defragmentation alone does not end NOSPACE for long.
const FULL_PERCENT: u64 = 85;
/// A step that frees less of the quota than this had no effect,
const LITTLE_PERCENT: u64 = 1;
/// After such a step, the next waits until this much more is in use.
const GROWTH_PERCENT: u64 = 5;
const AFTER_FAILURE: Duration = Duration::from_secs(30);

pub fn next(view: &View) -> Option<Next> {
    view.membership?;
    let stored = &view.state.maintenance;
    let mut state = view.state.clone();
    let Some(space) = history::near_quota(view).filter(|_| history::is_managed(view)) else {
        state.maintenance.compaction.take()?;
        return Next::quietly(vec![state.into()]);
    };

    let working =
        (stored.compaction).is_some_and(|last| !view.has_passed(time_to_work(space), last.at));
    if stored.current_member.is_some() || working {
        return None;
    }
    let full = !view.alarmed(AlarmKind::NoSpace).is_empty() && space.uses_over(FULL_PERCENT);
    let revision = target(view, space, full)?;
    state.maintenance.compaction = Some(Compaction {
        revision,
        at: view.now,
        in_use_before: space.in_use,
        full,
    });
    let message = format!(
        "Compacting the history up to revision {revision}, because {}% of the quota is in use and options.autoCompactionRetention is unset",
        space.in_use.saturating_mul(100) / space.quota
    );
    // The record comes first, or a call that times out would at once be followed by a further step.
    let steps = vec![state.into(), Step::Compact(gate::compact(view, revision)?)];
    Next::with_event(steps, Reason::Compacting, message)
}

/// etcd frees pages batch by batch, so a step shows its effect only after a while.
fn time_to_work(space: Space) -> Duration {
    Duration::from_secs(3 + space.in_use / (32 << 20))
}

fn target(view: &View, space: Space, full: bool) -> Option<i64> {
    let history = view.observation.maintenance.history;
    let oldest = history.oldest?;
    let newest = view.leader()?.answer()?.revision;
    let last = view.state.maintenance.compaction;
    let share = |percent: u64| space.quota / 100 * percent;
    let ineffective = last.filter(|last| space.in_use + share(LITTLE_PERCENT) > last.in_use_before);
    let oldest_part = |parts: i64| oldest + ((newest - oldest) / parts).max(1);
    let revision = match (last, ineffective) {
        // The call was lost or refused.
        (Some(last), _) if last.revision > oldest => view
            .has_passed(AFTER_FAILURE, last.at)
            .then_some(last.revision)?,
        // Writes are refused, and what a person deletes to make room is the newest history.
        (_, Some(last)) if full && last.full => newest,
        _ if full => oldest_part(2),
        (_, Some(last)) if space.in_use < last.in_use_before + share(GROWTH_PERCENT) => {
            return None;
        }
        _ => oldest_part(4).min(history.expendable?),
    };
    Some(revision.min(newest)).filter(|revision| *revision > oldest)
}
