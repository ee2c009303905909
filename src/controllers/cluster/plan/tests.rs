//! The kinds of fault that no single rule shows: rules that undo each other, refused writes,
//! missing answers and objects that cannot be read.

use super::{
    fixture::Fixture,
    step::{Next, Step},
};
use crate::{
    api::Reason,
    controllers::cluster::{
        model::{
            BackupSource, CORRUPT, Check, Draining, Fault, Part, PodState, Purpose, RestoreRequest,
        },
        plan,
    },
    etcd::Freeze,
    runtime::untyped::Unreadable,
};
use serde_json::json;

fn running() -> Fixture {
    Fixture::running(json!({"version": "3.6.14"}))
}

fn steps(cluster: &Fixture) -> Vec<Step> {
    match plan::next(&cluster.0) {
        Next::Do(steps, _) => steps,
        other => panic!("{other:?}"),
    }
}

fn refuse(cluster: &mut Fixture, step: &Step) {
    let now = cluster.0.now;
    cluster
        .0
        .refusals
        .refused(step.write(), Reason::ObjectRefused, "denied", now);
}

/// Holds with the check, and fails without.
fn needs(check: Check, holds: impl Fn() -> bool) {
    assert!(holds());
    assert!(!check.without(holds), "{check:?} makes no difference");
}

#[test]
fn the_leadership_leaves_a_draining_member_once_even_for_a_cordoned_node() {
    needs(Check::OneLeaderChoice, || {
        let mut cluster = running();
        (1..3).for_each(|member| cluster.facts(member).pod.as_mut().unwrap().cordoned = true);
        let (member, purpose, since) = ("c-0".into(), Purpose::Defragment, cluster.0.now);
        cluster.state().draining = Some(Draining {
            member,
            purpose,
            since,
        });
        let mut moves = 0;
        while let Some(Next::Do(steps, _)) = super::leader::transfer(&cluster.view())
            && let [Step::MoveLeader(permit)] = &steps[..]
            && moves < 10
        {
            (0..3).for_each(|member| cluster.answer(member).leader = Some(permit.action().0));
            moves += 1;
        }
        moves == 1
    });
}

#[test]
fn nospace_stays_while_a_voter_does_not_answer() {
    needs(Check::EveryVoterHasRoom, || {
        let mut cluster = running();
        cluster
            .answer(0)
            .errors
            .push("memberID:3 alarm:NOSPACE".into());
        assert_eq!(cluster.reason(), "AlarmDisarmed");
        cluster.facts(2).answer = None;
        cluster.record();
        cluster.reason() == "NoSpace"
    });
}

#[test]
fn a_refused_deletion_holds_up_no_other_work() {
    needs(Check::WorksAround, || {
        let mut cluster = running();
        cluster.0.membership.as_mut().unwrap().members.pop();
        cluster.facts(2).volume = None;
        cluster.facts(2).pod = None;
        cluster.record();
        let deletion = steps(&cluster).remove(0);
        assert_eq!(deletion.write().to_string(), "delete EtcdMember c-2");
        refuse(&mut cluster, &deletion);
        cluster.facts(1).pod = None;
        cluster.record();
        cluster.reason() == "CreatingPod"
    });
}

#[test]
fn a_refusal_is_named_once_all_else_is_done() {
    let mut cluster = running();
    cluster.0.budget = None;
    let budget = steps(&cluster).remove(0);
    refuse(&mut cluster, &budget);
    let Next::Wait(wait) = plan::next(&cluster.0) else {
        panic!()
    };
    assert_eq!(
        wait.to_string(),
        "Cannot write the PodDisruptionBudget: denied"
    );
    cluster.ask_for(json!({"version": "3.6.15"}));
    assert_eq!(cluster.reason(), "Draining");
}

#[test]
fn a_healthy_voter_stays_while_the_budget_cannot_be_raised() {
    needs(Check::BudgetFirst, || {
        let mut cluster = running();
        cluster.0.spec.replicas = 1;
        cluster.record();
        assert_eq!(cluster.reason(), "Draining");
        refuse(&mut cluster, &Step::Budget { min_available: 3 });
        cluster.reason() == "ObjectRefused"
    });
}

#[test]
fn an_old_restore_does_not_run_on_a_cluster_that_resumes_from_its_claims() {
    for (cluster_id, expected) in [(Some(1), "WaitingForMember"), (None, "AlreadyRestored")] {
        let mut cluster = running();
        (cluster.0.state, cluster.0.membership) = (None, None);
        for facts in cluster.0.members.values_mut() {
            (facts.answer, facts.metrics) = (None, None);
            let pod = facts.pod.as_mut().unwrap();
            (pod.state, pod.ready) = (PodState::Starting, false);
        }
        cluster.0.bootstrap.restores_done = vec!["old".into()];
        cluster.record();
        cluster.0.restores.requests.push(RestoreRequest {
            name: "old".into(),
            cluster_id,
            force: true,
            source: BackupSource::Own,
            ..Default::default()
        });
        let view = cluster.view();
        let next = super::restore::refuse(&view).or_else(|| super::restore::next(&view));
        assert!(format!("{next:?}").contains(expected), "{next:?}");
    }
}

#[test]
fn nothing_is_disrupted_while_the_state_cannot_be_written() {
    let mut cluster = running();
    cluster.crash(2, Fault::DataLost);
    cluster.record();
    assert_eq!(cluster.reason(), "RemovingMember");
    let record = Step::from(cluster.state().clone());
    refuse(&mut cluster, &record);
    assert_eq!(cluster.reason(), "ObjectRefused");
    cluster.facts(1).pod = None;
    assert_eq!(cluster.reason(), "CreatingPod");
}

#[test]
fn a_volume_that_does_not_grow_holds_back_only_the_quota() {
    needs(Check::OnlyQuotaWaits, || {
        let spec = |version, size, quota: u64| json!({"version": version, "storage": {"size": size}, "options": {"quotaBackendBytes": quota}});
        let mut cluster = Fixture::running(spec("3.6.14", "1Gi", 100 << 20));
        for member in 0..3 {
            let volume = cluster.facts(member).volume.as_mut().unwrap();
            (volume.capacity, volume.requested) = (Some(1 << 30), 2 << 30);
        }
        cluster.ask_for(spec("3.6.14", "2Gi", 200 << 20));
        assert_eq!(cluster.reason(), "GrowingVolume");
        cluster.ask_for(spec("3.6.15", "2Gi", 200 << 20));
        let view = cluster.view();
        let wanted = view.wanted_for(&view.members[1]);
        assert_eq!(
            (wanted.version().to_string(), wanted.quota()),
            ("3.6.15".into(), 100 << 20)
        );
        cluster.reason() == "Draining"
    });
}

#[test]
fn a_member_that_no_rule_can_update_keeps_the_cluster_from_being_ready() {
    needs(Check::ComparesWithSpec, || {
        let mut cluster = running();
        let pod = cluster.facts(1).pod.as_mut().unwrap();
        (pod.state, pod.template) = (
            PodState::Failing(Fault::RestoreFailed, String::new()),
            "old".into(),
        );
        cluster.reason() == "WaitingForMember"
    });
}

#[test]
fn a_closed_metrics_port_is_named_before_and_when_it_is_needed() {
    let mut cluster = running();
    for member in 0..3 {
        let facts = cluster.facts(member);
        (facts.metrics, facts.metrics_failed) = (None, true);
    }
    assert_eq!(cluster.reason(), "MetricsUnreachable");
    cluster.ask_for(json!({"version": "3.6.15"}));
    assert_eq!(cluster.reason(), "MetricsUnreachable");
}

#[test]
fn an_unreadable_etcdmember_is_not_a_deleted_one() {
    needs(Check::UnreadableExists, || {
        let mut cluster = running();
        cluster.facts(1).object = None;
        let (kind, name, cause) = ("EtcdMember".into(), "c-1".into(), "unknown variant".into());
        cluster.0.unreadable.push(Unreadable {
            kind,
            name,
            cluster: None,
            cause,
        });
        cluster.reason() == "ObjectUnreadable"
    });
}

#[test]
fn writes_stop_and_go_on_with_the_annotation() {
    let mut cluster = running();
    for (frozen_by, found, expected) in [
        (
            Some("final"),
            Some(Freeze::Off),
            "[Freeze(StopWrites { renew: false })]",
        ),
        (
            Some("final"),
            Some(Freeze::Lapsed),
            "[Freeze(StopWrites { renew: true })]",
        ),
        (None, Some(Freeze::Enforced), "[Unfreeze]"),
        (Some("final"), Some(Freeze::Enforced), "Settled"),
        (Some("final"), None, "Settled"),
    ] {
        let facts = &mut cluster.0.maintenance;
        (facts.frozen_by, facts.freeze) = (frozen_by.map(String::from), found);
        let next = format!("{:?}", plan::next(&cluster.0));
        assert!(next.contains(expected), "{next}");
    }
}

#[test]
fn a_pod_that_lands_late_on_a_corrupt_volume_is_deleted() {
    let mut cluster = running();
    let mut late = cluster.facts(2).clone();
    (late.answer, late.metrics, late.object) = (None, None, None);
    late.volume.as_mut().unwrap().retained = Some(CORRUPT.into());
    cluster.0.members.insert("c-9".into(), late);
    let steps = steps(&cluster);
    let [Step::Destroy(permit)] = &steps[..] else {
        panic!("{steps:?}");
    };
    assert_eq!(permit.action().part, Part::Pod);
}

#[test]
fn the_budget_keeps_a_member_under_defragmentation_while_a_voter_is_missing() {
    let mut cluster = running();
    let (member, purpose, since) = ("c-1".into(), Purpose::Defragment, cluster.0.now);
    cluster.state().draining = Some(Draining {
        member,
        purpose,
        since,
    });
    let is_counted = [3, 4].map(|size| {
        cluster.state().size = size;
        let view = cluster.view();
        view.labels(&view.members[1]).0
    });
    assert_eq!(is_counted, [false, true]);
}
