//! Decides which cluster's voluntary work starts next.
//!
//! The clusters' statuses are the record: a cluster begins only once its own says Running, so a
//! manager that restarts counts the same clusters.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use super::{Context, Key};
use crate::api::{AskedVersion, EtcdCluster, Reason, RolloutPhase, RolloutStatus, change};

/// Longer than a reconcile takes to write the status.
const TO_BEGIN: Duration = Duration::from_secs(120);
/// How many of the next clusters are woken when a rollout ends. The others notice as they poll.
const WOKEN: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    Granted,
    /// No message names another cluster, which may be another tenant's.
    Denied(Reason, String),
}

/// When each was given, and for which status. It serves no later one.
type Grants = HashMap<Key, (Instant, Option<RolloutStatus>)>;

/// The turns that the cache does not show yet.
#[derive(Default)]
pub struct Rollouts(Mutex<Grants>);

/// `None` unless the cache shows that only other clusters keep this one waiting.
pub fn ask(context: &Context, key: &Key) -> Option<Turn> {
    let mut granted = (context.rollouts.0.lock()).unwrap_or_else(PoisonError::into_inner);
    let limit = context.settings.max_concurrent_rollouts;
    turn(key, &context.clusters.all(), &mut granted, limit)
}

/// The changes that other clusters have halted.
pub fn halted(context: &Context, key: &Key) -> Vec<String> {
    let others =
        (context.clusters.each()).filter(|it| it.halt().is_some() && Key::of(&**it) != *key);
    others
        .filter_map(|it| Some(it.halt()?.changes.clone()))
        .flatten()
        .collect()
}

/// Wakes the next clusters, once after the cache has shown that this one's rollout no longer runs.
pub fn wake_next_after(context: &Context, cluster: &EtcdCluster) {
    const RUNNING: &str = "rollout";
    let key = Key::of(cluster);
    if (cluster.rollout()).is_some_and(|it| it.phase == RolloutPhase::Running) {
        let granted = context.rollouts.0.lock();
        granted.unwrap_or_else(PoisonError::into_inner).remove(&key);
        return context.checked.pass(&key, RUNNING, ());
    }
    if !context.checked.lately(&key, RUNNING, ()) {
        return;
    }
    context.checked.forget(&key, RUNNING);
    let mut waiting = Vec::from_iter(context.clusters.each().filter(|it| awaits_turn(it)));
    waiting.sort_by_key(|it| it.rollout_order());
    for cluster in waiting.iter().take(WOKEN) {
        context.wakers.clusters.wake(Key::of(&**cluster));
    }
}

fn awaits_turn(cluster: &EtcdCluster) -> bool {
    cluster.rollout().is_some_and(|it| it.awaits_turn())
}

fn turn(
    key: &Key,
    all: &[Arc<EtcdCluster>],
    granted: &mut Grants,
    limit: Option<usize>,
) -> Option<Turn> {
    let find = |key: &Key| {
        let mut all = all.iter().filter(|it| awaits_turn(it));
        all.find(|it| Key::of(&***it) == *key)
    };
    granted.retain(|key, (at, status)| {
        let same = |it: &RolloutStatus| (it.since.clone(), it.changes.clone());
        let now = find(key).and_then(|it| it.rollout()).map(same);
        at.elapsed() < TO_BEGIN && now.is_some() && now == status.as_ref().map(same)
    });
    let own = find(key)?;
    if granted.contains_key(key) {
        return Some(Turn::Granted);
    }
    let others = || all.iter().filter(|it| !Arc::ptr_eq(it, own));
    if others().any(|it| it.halt().is_some_and(|halt| shares(own, &halt.changes))) {
        let message = "the same change has left another cluster unhealthy; `kubectl etcd rollout status -A` shows which, and `kubectl etcd rollout resume` on that one goes on";
        return Some(Turn::Denied(Reason::RolloutHalted, message.into()));
    }
    let earlier = || others().filter(|it| it.rollout_order() < own.rollout_order());
    let first = earlier().filter(|it| goes_first(it, own));
    if let Some(order) = first.map(|it| it.rollout_order()).min() {
        let message = format!("the clusters with rollout-order {order} get it first");
        return Some(Turn::Denied(Reason::WaitingForRolloutOrder, message));
    }
    let is_running =
        |it: &&Arc<EtcdCluster>| (it.rollout()).is_some_and(|it| it.phase == RolloutPhase::Running);
    let is_in_line = |it: &&Arc<EtcdCluster>| {
        (it.rollout()).is_some_and(|it| it.reason == Reason::WaitingForRolloutSlot)
            && is_observed(it)
            && !granted.contains_key(&Key::of(&***it))
    };
    let ahead =
        others().filter(is_running).count() + granted.len() + earlier().filter(is_in_line).count();
    if let Some(limit) = limit.filter(|limit| ahead >= *limit) {
        let message = format!("it starts when one of the {limit} rollouts that may run has ended");
        return Some(Turn::Denied(Reason::WaitingForRolloutSlot, message));
    }
    granted.insert(key.clone(), (Instant::now(), own.rollout().cloned()));
    Some(Turn::Granted)
}

fn shares(cluster: &EtcdCluster, changes: &[String]) -> bool {
    let own = cluster.rollout().map_or(&[][..], |it| &it.changes);
    (changes.iter()).any(|it| change::has_value(it) && own.contains(it))
}

/// One whose reconcile fails keeps its last status, and must not keep a place in line.
fn is_observed(cluster: &EtcdCluster) -> bool {
    (cluster.condition("Available")).is_none_or(|it| it.status != "Unknown")
}

/// Whether `earlier` has the same change ahead of it, or may have and has yet to say so.
fn goes_first(earlier: &EtcdCluster, own: &EtcdCluster) -> bool {
    let (Some(status), Some(own_status)) = (&earlier.status, &own.status) else {
        return false;
    };
    let version = own.spec.members.version;
    let lags_catalog = matches!(version, AskedVersion::Minor(_))
        && earlier.spec.members.version == version
        && status.catalog.release != own_status.catalog.release
        && shares(own, std::slice::from_ref(&own_status.catalog.release));
    let has_it = (status.rollout.as_ref()).is_some_and(|it| {
        // One that its change has left unhealthy speaks through its halt.
        let has_tried = it.phase == RolloutPhase::Done || it.reason == Reason::MembersUnhealthy;
        !has_tried && shares(own, &it.changes)
    });
    has_it || lags_catalog || status.observed_generation != earlier.metadata.generation
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names;
    use serde_json::{Value, json};

    const NEW: &str = "version 3.6.15";
    const TIME: &str = "2027-01-01T00:00:00Z";

    fn cluster(name: &str, order: &str, phase: &str, reason: &str, change: &str) -> Value {
        let rollout = json!({"phase": phase, "reason": reason, "message": "", "changes": [change], "since": TIME});
        json!({
            "metadata": {"name": name, "namespace": "n", "labels": {names::ROLLOUT_ORDER_LABEL: order}},
            "spec": {"version": "3.6"},
            "status": {"rollout": rollout, "catalog": {"release": NEW}},
        })
    }

    fn waiting(name: &str, order: &str) -> Value {
        cluster(name, order, "Waiting", "StartingRollout", NEW)
    }

    /// What each is told, if they ask in this order of a manager that has just started.
    fn turns(all: &[Value], limit: usize) -> String {
        let parse = |it: &Value| Arc::new(serde_json::from_value(it.clone()).unwrap());
        let all: Vec<Arc<EtcdCluster>> = all.iter().map(parse).collect();
        let mut granted = HashMap::new();
        let told =
            (all.iter()).map(
                |it| match turn(&Key::of(&**it), &all, &mut granted, Some(limit)) {
                    None => "-",
                    Some(Turn::Granted) => "Granted",
                    Some(Turn::Denied(reason, _)) => reason.as_str(),
                },
            );
        Vec::from_iter(told).join(" ")
    }

    #[test]
    fn the_limit_counts_those_that_run_and_those_that_are_about_to() {
        let running = cluster("a", "", "Running", "RollingOut", NEW);
        assert_eq!(
            turns(&[running, waiting("b", ""), waiting("c", "")], 2),
            "- Granted WaitingForRolloutSlot"
        );
        let in_line = cluster("b", "1", "Waiting", "WaitingForRolloutSlot", "restart");
        assert_eq!(
            turns(&[waiting("a", "2"), in_line], 1),
            "WaitingForRolloutSlot Granted"
        );
    }

    #[test]
    fn a_turn_does_not_serve_the_next_change() {
        let (key, mut granted) = (Key::new("n", "a"), Grants::new());
        let mut ask = |all: &[Value]| {
            let parse = |it: &Value| Arc::new(serde_json::from_value(it.clone()).unwrap());
            turn(
                &key,
                &Vec::from_iter(all.iter().map(parse)),
                &mut granted,
                None,
            )
        };
        assert_eq!(ask(&[waiting("a", "1")]), Some(Turn::Granted));
        let next =
            |name, order| cluster(name, order, "Waiting", "StartingRollout", "version 3.6.16");
        assert_ne!(ask(&[next("a", "1"), next("b", "0")]), Some(Turn::Granted));
    }

    #[test]
    fn a_canary_goes_first_even_before_it_has_read_the_catalog() {
        let mut unaware = cluster("b", "0", "Done", "RolledOut", "version 3.6.14");
        unaware["status"]["catalog"]["release"] = "version 3.6.14".into();
        let closed = cluster("b", "9", "Waiting", "WaitingForWindow", NEW);
        for canary in [unaware, closed] {
            assert_eq!(
                turns(&[waiting("a", "10"), canary], 3),
                "WaitingForRolloutOrder -"
            );
        }
        let unrelated = cluster("b", "0", "Waiting", "WaitingForWindow", "resources #1");
        assert_eq!(turns(&[waiting("a", "1"), unrelated], 3), "Granted -");
    }

    #[test]
    fn a_halt_stops_the_same_change_alone_until_it_is_resumed() {
        let mut stuck = cluster("a", "0", "Stuck", "MembersUnhealthy", NEW);
        stuck["status"]["rollout"]["halt"] =
            json!({"changes": [NEW], "since": TIME, "message": ""});
        let other = cluster("c", "", "Waiting", "StartingRollout", "resources #1");
        assert_eq!(
            turns(&[stuck.clone(), waiting("b", ""), other], 1),
            "- RolloutHalted Granted"
        );
        for (time, told) in [
            ("2026-01-01T00:00:00Z", "- RolloutHalted"),
            (TIME, "- Granted"),
        ] {
            stuck["metadata"]["annotations"] = json!({names::ROLLOUT_RESUME_ANNOTATION: time});
            assert_eq!(turns(&[stuck.clone(), waiting("b", "")], 1), told);
        }
    }
}
