use super::*;
use crate::{
    api::MemberTls,
    controllers::cluster::{model::Fault, plan::fixture::Fixture},
};
use serde_json::{Value, json};

fn release(version: &str) -> Value {
    json!({"version": version})
}

impl Fixture {
    /// Writes the status, and gives its phase and reason.
    fn publish(&mut self) -> String {
        self.record();
        let status = status(&self.view()).unwrap();
        self.0.rollout.last = Some(status.clone());
        format!("{:?} {}", status.phase, status.reason)
    }

    fn versions(&self) -> String {
        let view = self.view();
        let wanted = view
            .members
            .iter()
            .map(|it| view.wanted_for(it).version().patch);
        format!(
            "{:?} and {}",
            Vec::from_iter(wanted),
            view.wanted.version().patch
        )
    }
}

fn held(spec: Value) -> Fixture {
    let mut cluster = Fixture::running(release("3.6.13"));
    cluster.0.rollout.window = Openness::Closed(Some("2027-01-02T01:00:00Z".parse().unwrap()));
    cluster.ask_for(spec);
    cluster
}

#[test]
fn a_change_waits_for_its_window_and_a_replacement_does_not_get_it() {
    let mut cluster = held(release("3.6.14"));
    assert_eq!(cluster.reason(), "WaitingForWindow");
    assert_eq!(cluster.publish(), "Waiting WaitingForWindow");
    let message = &cluster.0.rollout.last.as_ref().unwrap().message;
    assert!(
        message
            .contains("version 3.6.14: the next maintenance window opens at 2027-01-02T01:00:00Z")
    );

    cluster.facts(2).object = None;
    cluster.record();
    assert_eq!(cluster.versions(), "[13, 13, 13, 13] and 13");
}

#[test]
fn the_member_in_hand_is_finished_and_no_other_begins() {
    let mut cluster = held(release("3.6.14"));
    let closed = std::mem::take(&mut cluster.0.rollout.window);
    assert_eq!(cluster.publish(), "Running RollingOut");
    cluster.give_wanted(1);
    cluster.facts(1).answer = None;
    cluster.0.rollout.window = closed;
    assert_eq!(cluster.publish(), "Running RollingOut");
    cluster.start(1);
    assert_eq!(cluster.publish(), "Waiting WaitingForWindow");
    assert_eq!(cluster.versions(), "[13, 14, 13] and 13");
    assert_eq!(cluster.reason(), "WaitingForWindow");

    cluster.0.rollout.is_forced = true;
    assert_eq!(cluster.reason(), "Draining");
    cluster.ask_for(release("3.6.15"));
    assert_eq!(cluster.reason(), "WaitingForWindow");
}

#[test]
fn room_and_certificates_do_not_wait_and_bring_nothing_else_along() {
    let quota = json!({"version": "3.6.14", "options": {"quotaBackendBytes": 4_i64 << 30}});
    let mut cluster = held(quota);
    assert_eq!(cluster.reason(), "WaitingForWindow");
    cluster.answer(0).db_size = 2 << 30;
    assert_eq!(cluster.reason(), "Draining");
    assert_eq!(cluster.view().wanted.quota(), 4 << 30);
    assert_eq!(cluster.versions(), "[13, 13, 13] and 13");

    let mut cluster = held(release("3.6.14"));
    let tls = MemberTls {
        client_trust: Some("new".into()),
        ..MemberTls::default()
    };
    cluster.0.spec.template = cluster.0.spec.template.with_tls(tls.clone());
    assert_eq!(cluster.reason(), "WaitingForWindow");
    cluster.0.security.is_urgent = true;
    assert_eq!(cluster.reason(), "Draining");
    assert_eq!(*cluster.view().wanted.tls, tls);
    assert_eq!(cluster.versions(), "[13, 13, 13] and 13");
}

#[test]
fn a_member_that_fails_gets_the_edit_alone_unless_that_is_halted() {
    let spec = json!({"version": "3.6.14", "resources": {"limits": {"memory": "1Gi"}}});
    let mut cluster = held(spec);
    cluster.0.spec.backup_first = true;
    cluster.crash(1, Fault::OutOfMemory);
    assert_eq!(cluster.publish(), "Waiting WaitingForMember");
    let changes = cluster.0.rollout.last.clone().unwrap().changes;
    cluster.0.rollout.halted = changes.clone();
    assert_eq!(cluster.reason(), "WaitingForMember");

    cluster.0.rollout.halted = changes[1..].into();
    assert_eq!(cluster.reason(), "RecreatingPod");
    assert_eq!(cluster.versions(), "[13, 13, 13] and 13");
    let view = cluster.view();
    let repair = view.wanted_for(&view.members[1]).into_owned();
    assert!(repair.settings.resources.limits.is_some());
    cluster.state().members[1].adopt(&repair);
    cluster.start(1);
    assert_eq!(cluster.publish(), "Waiting WaitingForWindow");
    assert_eq!(cluster.state().members[1].template, repair);
    assert_eq!(cluster.reason(), "WaitingForWindow");
}

#[test]
fn a_replacement_whose_image_is_gone_gets_the_new_release() {
    let mut cluster = held(release("3.6.14"));
    cluster.crash(1, Fault::CannotStart);
    cluster.state().members[1].known_good = false;
    cluster.publish();
    assert_eq!(cluster.versions(), "[13, 14, 13] and 13");
}

#[test]
fn the_roll_before_a_minor_upgrade_is_part_of_it() {
    let mut cluster = Fixture::running(release("3.5.30"));
    cluster.state().maintenance.v2_requests = Default::default();
    cluster.0.rollout.is_limited = true;
    cluster.ask_for(release("3.6.14"));
    cluster.publish();
    cluster.0.rollout.turn = Some(Turn::Granted);
    cluster.publish();
    let begun = cluster.0.rollout.last.clone();
    (cluster.0.rollout.turn, cluster.0.now) = (None, cluster.0.now + FAILING);
    cluster.record();
    cluster.roll(1);
    assert_eq!(
        cluster.state().members[1]
            .template
            .settings
            .options
            .snapshot_count,
        Some(1)
    );
    cluster.publish();
    assert_eq!(cluster.0.rollout.last, begun);
}

#[test]
fn a_snapshot_that_fails_frees_the_slot_and_halts_nothing() {
    let mut cluster = Fixture::running(release("3.6.13"));
    let facts = &mut cluster.0.rollout;
    (facts.is_limited, facts.backup_fails, facts.turn) = (true, true, Some(Turn::Granted));
    cluster.0.spec.backup_first = true;
    cluster.ask_for(release("3.6.14"));
    cluster.publish();
    assert_eq!(cluster.publish(), "Running RollingOut");
    (cluster.0.rollout.turn, cluster.0.now) = (None, cluster.0.now + HELD_UP);
    for _ in 0..2 {
        assert_eq!(cluster.publish(), "Stuck WaitingForBackup");
    }
    assert_eq!(cluster.0.rollout.last.as_ref().unwrap().halt, None);
    cluster.0.spec.backup_first = false;
    assert_eq!(cluster.publish(), "Waiting StartingRollout");
}

#[test]
fn a_volume_that_waits_for_its_window_leaves_the_cluster_ready() {
    for cannot_grow in [false, true] {
        let mut cluster = held(release("3.6.13"));
        let volume = cluster.facts(1).volume.as_mut().unwrap();
        (volume.requested, volume.capacity) = (1 << 30, Some(1 << 29));
        (volume.cannot_grow, volume.needs_remount) = (cannot_grow, !cannot_grow);
        assert_eq!(cluster.reason(), "WaitingForWindow");
    }
}

#[test]
fn a_paced_change_starts_from_its_status_and_halts_when_it_fails() {
    let mut cluster = Fixture::running(release("3.6.13"));
    cluster.0.rollout.follows_catalog = true;
    cluster.ask_for(release("3.6.14"));
    assert_eq!(cluster.publish(), "Waiting StartingRollout");
    cluster.0.rollout.turn = Some(Turn::Granted);
    assert_eq!(cluster.reason(), "StartingRollout");
    assert_eq!(cluster.publish(), "Running RollingOut");
    cluster.0.rollout.turn = None;
    assert_eq!(cluster.reason(), "Draining");

    cluster.give_wanted(1);
    cluster.crash(1, Fault::CannotStart);
    assert_eq!(cluster.publish(), "Running RollingOut");
    cluster.0.now += FAILING;
    assert_eq!(cluster.publish(), "Stuck MembersUnhealthy");

    // Going back needs no turn, and does not end the halt.
    cluster.ask_for(release("3.6.13"));
    cluster.publish();
    assert_eq!(cluster.reason(), "RecreatingPod");
    cluster.roll(1);
    assert_eq!(cluster.publish(), "Done Reconciled");
    let halted = |it: &Fixture| Some(status(&it.view())?.halt?.changes);
    assert_eq!(halted(&cluster).unwrap(), ["version 3.6.14"]);
    cluster.0.rollout.is_resumed = true;
    assert_eq!(halted(&cluster), None);
}
