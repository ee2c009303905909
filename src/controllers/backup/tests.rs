//! The schedule and the status over simulated days, with snapshots that take time and may fail.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use super::{
    health,
    history::{History, carried_over},
    log,
    plan::{self, Need},
    restore_test,
};
use crate::{
    agent_api::{LogPoint, LogState, LogStatus, LogWindow},
    api::{BackupFailure, BackupStatus, EtcdCluster, EtcdSnapshot, names},
    runtime::{backups, conditions, schedule::Schedule},
};

fn at(time: &str) -> Timestamp {
    format!("2027-01-01T{time}Z").parse().unwrap()
}

fn condition(kind: &str, status: &str, reason: &str, now: Timestamp) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": "why", "lastTransitionTime": now, "observedGeneration": 1})
}

struct World {
    cluster: EtcdCluster,
    snapshots: Vec<Arc<EtcdSnapshot>>,
    status: Option<BackupStatus>,
    now: Timestamp,
    takes: SignedDuration,
    store_is_down: bool,
    log_needs_one: bool,
    log: Option<LogStatus>,
    /// How far the clock of the snapshots' node is ahead.
    skew: SignedDuration,
    revision: i64,
    reason: &'static str,
    /// Each request, as its minute and cause.
    asked: Vec<String>,
    names: Vec<String>,
}

impl World {
    fn new(schedule: &str) -> Self {
        let now = at("00:20:00");
        let backup = json!({"destination": {"pvc": {"claimName": "b"}}, "schedule": schedule});
        let cluster = json!({
            "metadata": {"name": "c", "uid": "1", "generation": 1, "creationTimestamp": now},
            "spec": {"version": "3.5.30", "backup": backup},
            "status": {"clusterID": "a", "conditions": [condition("Available", "True", "Up", now)]},
        });
        Self {
            cluster: from_value(cluster).unwrap(),
            snapshots: Vec::new(),
            status: None,
            now,
            takes: SignedDuration::from_secs(10),
            store_is_down: false,
            log_needs_one: false,
            log: None,
            skew: SignedDuration::ZERO,
            revision: 1,
            reason: "",
            asked: Vec::new(),
            names: Vec::new(),
        }
    }

    fn finish_snapshots(&mut self) {
        let id = self.cluster.status.clone().unwrap().cluster_id;
        for snapshot in self.snapshots.iter_mut().filter(|s| s.status.is_none()) {
            let began = snapshot.creation_timestamp().unwrap().0;
            if self.now.duration_since(began) >= self.takes {
                let ready = [condition("Ready", "False", "Why", self.now)];
                let artifact = json!({"uri": snapshot.name_any(), "time": began + self.skew, "clusterID": id, "revision": self.revision});
                let status = match self.store_is_down {
                    true => json!({"phase": "Failed", "conditions": ready}),
                    false => {
                        json!({"phase": "Complete", "conditions": ready, "artifact": artifact})
                    }
                };
                Arc::make_mut(snapshot).status = from_value(status).unwrap();
            }
        }
    }

    fn reconcile(&mut self) {
        let (now, backup) = (self.now, self.cluster.spec.backup.as_ref().unwrap());
        let schedule = Schedule::parse(&backup.schedule, &backup.time_zone).unwrap();
        let mut status = carried_over(self.status.take(), backup, now);
        let history = History::new(&self.cluster, backup, &status, &self.snapshots);
        history.merge_into(&mut status);
        let need = |now| plan::need(&history, &status, Some(&schedule), self.log_needs_one, now);
        let due = need(now);
        let name = |need: Option<Need>| Some(need?.name);
        let by_another_manager = need(now + SignedDuration::from_millis(1));
        assert!(due.is_none() || name(due.clone()) == name(by_another_manager));
        let facts = health::Facts {
            history: &history,
            status: &status,
            need: due.as_ref(),
            invalid: None,
            refused: None,
            log: (self.log.clone().and_then(log::problem_in)).map(|problem| (problem, now)),
            now,
        };
        self.reason = health::condition(&facts).reason.as_str();
        let due = due.filter(|_| plan::may_start(&history));
        let created = due.map(|need| plan::snapshot(&history, &need));
        let surplus = Vec::from_iter(history.surplus().iter().map(|s| s.name_any()));
        self.snapshots.retain(|s| !surplus.contains(&s.name_any()));
        if let Some(mut snapshot) = created {
            assert!(!self.names.contains(&snapshot.name_any()));
            self.names.push(snapshot.name_any());
            let cause = &snapshot.annotations()[names::CAUSE_ANNOTATION];
            self.asked
                .push(format!("{} {cause}", now.strftime("%H:%M")));
            snapshot.metadata.creation_timestamp = Some(conditions::time(now));
            self.snapshots.push(snapshot.into());
        }
        self.status = Some(status);
    }

    /// What was asked for until then.
    fn until(&mut self, time: &str) -> String {
        while self.now < at(time) {
            self.finish_snapshots();
            self.reconcile();
            self.now += SignedDuration::from_secs(1);
        }
        std::mem::take(&mut self.asked).join(", ")
    }

    fn status(&self) -> BackupStatus {
        self.status.clone().unwrap()
    }
}

#[test]
fn downtime_costs_one_catch_up_and_slow_snapshots_never_overlap() {
    let mut world = World::new("0 * * * *");
    assert_eq!(world.until("01:10:00"), "00:20 first, 01:00 schedule");
    assert_eq!(world.names[1], "c-20270101-010000");
    world.now = at("05:30:00");
    assert_eq!(world.until("05:59:00"), "05:30 schedule");
    world.takes = SignedDuration::from_mins(130);
    assert_eq!(world.until("08:30:00"), "06:00 schedule, 08:10 schedule");
}

#[test]
fn a_snapshot_follows_once_a_corrupt_member_has_left() {
    let mut world = World::new("0 6 * * *");
    let degraded = |world: &mut World, status, reason| {
        let conditions = &mut world.cluster.status.as_mut().unwrap().conditions;
        conditions.truncate(1);
        conditions.push(from_value(condition("Degraded", status, reason, world.now)).unwrap());
    };
    degraded(&mut world, "True", "MembersUnhealthy");
    assert_eq!(world.until("00:25:00"), "00:20 first");
    degraded(&mut world, "True", "Inconsistent");
    assert_eq!(world.until("00:30:00"), "");
    degraded(&mut world, "False", "MembersHealthy");
    assert_eq!(world.until("00:50:00"), "00:30 repair");
}

#[test]
fn a_schedule_keeps_the_time_of_its_zone() {
    let mut world = World::new("0 6 * * *");
    world.cluster.spec.backup.as_mut().unwrap().time_zone = "Asia/Kolkata".into();
    assert_eq!(world.until("01:00:00"), "00:20 first, 00:30 schedule");
}

#[test]
fn the_status_outlives_a_bounded_history() {
    let mut world = World::new("* * * * *");
    assert_eq!(world.until("00:40:00").split(", ").count(), 20);
    assert_eq!(world.snapshots.len(), 5);
    world.store_is_down = true;
    world.until("00:50:00");
    let status = world.status();
    assert_eq!((world.snapshots.len(), status.failures), (8, 10));
    world.snapshots.clear();
    world.now -= SignedDuration::from_secs(1);
    world.reconcile();
    assert_eq!((world.status(), world.reason), (status, "SnapshotFailed"));
}

#[test]
fn failures_are_retried_ever_slower_and_at_once_after_an_edit() {
    let mut world = World::new("@daily");
    world.store_is_down = true;
    let asked = world.until("00:30:00");
    assert_eq!(asked, "00:20 first, 00:21 retry, 00:23 retry, 00:27 retry");
    (world.store_is_down, world.cluster.metadata.generation) = (false, Some(2));
    assert_eq!(world.until("01:00:00"), "00:30 retry");
    assert_eq!((world.status().failures, world.reason), (0, "BackedUp"));
}

#[test]
fn a_new_id_folder_or_version_gets_a_snapshot_and_gaps_cannot_flood() {
    let mut world = World::new("@daily");
    world.until("00:21:00");
    let status = world.cluster.status.as_mut().unwrap();
    status.cluster_id = Some("b".into());
    assert_eq!(world.until("00:22:00"), "00:21 first");

    let backup = world.cluster.spec.backup.as_mut().unwrap();
    backup.destination.pvc.as_mut().unwrap().sub_path = "other".into();
    world.cluster.metadata.generation = Some(2);
    assert_eq!(world.until("00:23:00"), "00:22 first");

    let mut held = condition("Ready", "False", backups::WAITING.as_str(), world.now);
    held["observedGeneration"] = 3.into();
    world.cluster.metadata.generation = Some(3);
    let status = world.cluster.status.as_mut().unwrap();
    status.conditions.push(from_value(held).unwrap());
    assert_eq!(world.until("00:25:00"), "00:23 upgrade");

    world.log_needs_one = true;
    assert_eq!(world.until("01:00:00"), "00:25 gap, 00:27 gap, 00:35 gap");
}

#[test]
fn a_frozen_cluster_takes_none_and_a_suspended_one_says_that_it_is_late() {
    let mut world = World::new("*/10 * * * *");
    world.until("00:21:00");
    let mark = backups::freeze_mark("last", &world.cluster);
    let annotations = world.cluster.annotations_mut();
    annotations.insert(names::FROZEN_ANNOTATION.into(), mark);
    assert_eq!((&*world.until("00:45:00"), world.reason), ("", "BackedUp"));
    world.cluster.annotations_mut().clear();
    world.cluster.spec.suspend = true;
    assert_eq!((&*world.until("00:46:00"), world.reason), ("", "Overdue"));
}

#[test]
fn a_final_snapshot_is_superseded_even_when_its_object_is_gone() {
    let mut world = World::new("@daily");
    world.until("00:20:05");
    Arc::make_mut(&mut world.snapshots[0]).spec.is_final = true;
    let mark = backups::freeze_mark("last", &world.cluster);
    let annotations = world.cluster.annotations_mut();
    annotations.insert(names::FROZEN_ANNOTATION.into(), mark);
    assert_eq!(world.until("00:21:00"), "");
    world.snapshots.clear();
    world.cluster.annotations_mut().clear();
    assert_eq!(world.until("00:25:00"), "00:21 thaw");
}

#[test]
fn a_nodes_clock_neither_stops_the_schedule_nor_hides_a_snapshot() {
    let mut world = World::new("0 * * * *");
    world.skew = SignedDuration::from_hours(99);
    assert_eq!(world.until("01:05:00"), "00:20 first, 01:00 schedule");

    // This one waited in line behind the last, and is dated before it.
    (world.skew, world.revision) = (-world.skew, 2);
    let mut by_hand = (*world.snapshots[1]).clone();
    (by_hand.metadata.annotations, by_hand.status) = (None, None);
    by_hand.metadata.name = Some("by-hand".into());
    by_hand.metadata.creation_timestamp = Some(conditions::time(at("01:00:00")));
    world.snapshots.push(by_hand.into());
    assert_eq!(world.until("01:06:00"), "");
    assert_eq!(world.status().last_snapshot_uri.unwrap(), "by-hand");
}

#[test]
fn a_log_that_is_behind_is_unhealthy_at_once() {
    let mut world = World::new("@daily");
    for (state, until, reason) in [
        (LogState::Archiving, "00:21:00", "BackedUp"),
        (LogState::Behind, "00:21:01", "LogFailing"),
    ] {
        world.log = Some(LogStatus {
            state,
            ..LogStatus::default()
        });
        world.until(until);
        assert_eq!(world.reason, reason);
    }
}

#[test]
fn a_snapshot_that_never_begins_is_a_failure() {
    let mut world = World::new("0 * * * *");
    world.until("00:21:00");
    world.takes = SignedDuration::from_hours(99);
    assert_eq!(
        (&*world.until("01:02:00"), world.reason),
        ("01:00 schedule", "BackedUp")
    );
    assert_eq!(
        (&*world.until("01:05:00"), world.reason),
        ("", "SnapshotFailing")
    );
}

#[test]
fn a_restore_test_needs_a_snapshot_and_a_failed_one_is_repeated() {
    let time = |text| Some(conditions::time(at(text)));
    let schedule = Schedule::parse("0 4 * * *", "").unwrap();
    let minute = |status: &BackupStatus, has_job| {
        Some(
            restore_test::due(status, &schedule, "1", has_job)?
                .strftime("%d %H:%M")
                .to_string(),
        )
    };
    let mut status = BackupStatus {
        since: time("00:00:00"),
        ..BackupStatus::default()
    };
    assert_eq!(minute(&status, false), None);
    status.last_snapshot_time = time("00:01:00");
    assert_eq!(minute(&status, false).unwrap(), "01 04:00");
    status.last_verified_time = time("04:00:30");
    assert_eq!(minute(&status, true).unwrap(), "02 04:00");
    status.verify_failure = time("06:00:00").map(|time| BackupFailure {
        time,
        message: String::new(),
    });
    assert_eq!(minute(&status, true).unwrap(), "01 07:00");
    assert_eq!(minute(&status, false).unwrap(), "01 06:00");
}

#[test]
fn the_window_is_never_wider_than_the_truth_and_moves_once_a_minute() {
    let mut status = BackupStatus::default();
    let mut show = |from, to| {
        let point = |time| LogPoint {
            revision: 1,
            time: at(time),
        };
        let (from, to) = (point(from), point(to));
        log::show(Some(LogWindow { from, to }), &mut status);
        let ends = [&status.restorable_from, &status.restorable_to].into_iter();
        Vec::from_iter(ends.flatten().map(|t| t.0.strftime("%M:%S").to_string())).join(" ")
    };
    assert_eq!(show("00:00:00.2", "00:00:00.9"), "");
    assert_eq!(show("00:00:00.2", "00:00:05.9"), "00:01 00:05");
    assert_eq!(show("00:00:00.2", "00:01:04"), "00:01 00:05");
    assert_eq!(show("00:00:00.2", "00:01:05"), "00:01 01:05");
    assert_eq!(show("00:00:00.2", "00:01:00"), "00:01 01:00");
    assert_eq!(show("00:00:30", "00:01:10"), "00:30 01:10");
}
