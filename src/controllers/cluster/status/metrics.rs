//! The metrics of each cluster, from what a reconcile has observed anyway.

use crate::{
    api::{DefragPhase, EtcdCluster, EtcdDefrag, RolloutPhase},
    controllers::cluster::model::{CORRUPT, Observation, Space, View},
    etcd::AlarmKind,
    runtime::{cluster_metrics::*, gauges::Sample},
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use std::sync::Arc;

/// What the object says, which is known even when observing fails.
pub fn of_object(
    cluster: &EtcdCluster,
    defrags: &[Arc<EtcdDefrag>],
    claims: &[Arc<PersistentVolumeClaim>],
) -> Vec<Sample> {
    let conditions = cluster.status.iter().flat_map(|status| &status.conditions);
    // Anyone who may write the status could put anything in these.
    let sanitized =
        |text: &str| String::from_iter(text.chars().filter(char::is_ascii_alphanumeric));
    let mut samples = Vec::from_iter(conditions.map(|condition| {
        (CONDITION.is(condition.status == "True"))
            .with("type", sanitized(&condition.type_))
            .with("reason", sanitized(&condition.reason))
    }));

    let finished = defrags.iter().filter_map(|defrag| {
        let at = defrag.status.as_ref()?.completed_at.as_ref()?.0;
        Some((at, defrag.phase() == DefragPhase::Failed))
    });

    let retained = claims.iter().filter(|claim| {
        let mut labels = claim.metadata.labels.iter().flatten();
        labels.any(|(key, why)| key == crate::api::names::RETAINED_LABEL && why == CORRUPT)
    });
    let phase = cluster.rollout().map_or(RolloutPhase::Done, |it| it.phase);
    samples.extend([
        ROLLOUT.is(true).with("phase", format!("{phase:?}")),
        HALTED.is(cluster.halt().is_some()),
        REPLICAS.is(cluster.spec.replicas),
        DEFRAG_FAILED.is(finished.max().is_some_and(|(_, failed)| failed)),
        CORRUPT_VOLUMES.is(retained.count() as f64),
    ]);
    samples
}

pub fn of_members(observation: &Observation) -> Vec<Sample> {
    let mut samples = vec![OBSERVED.is(observation.now.as_second() as f64)];
    if observation.following().is_some() && observation.spec.replicas > 0 {
        let (facts, lag) = (&observation.standby, observation.standby_lag());
        samples.extend(
            facts
                .data()
                .map(|data| STANDBY_REVISION.is(data.revision as f64)),
        );
        samples.extend(
            facts
                .complete_until()
                .map(|time| STANDBY_TIME.is(time.as_second() as f64)),
        );
        samples.extend(lag.map(|lag| STANDBY_LAG.is(lag.as_secs_f64())));
        return samples;
    }
    let running = |initialized| initialized && observation.spec.replicas > 0;
    if let Some(state) = observation
        .state
        .as_ref()
        .filter(|r| running(r.initialized))
    {
        let view = View::new(observation, state);
        let voters = view.voters().count();
        let healthy = view.voters().filter(|member| member.healthy).count() as f64;
        let raised = |kind| !view.alarmed(kind).is_empty();
        let answers = view.voters().filter_map(|member| member.answer());
        let term = answers.map(|answer| answer.term).max();
        // Without a quorum the newest term may be out of sight, and a counter must not go back.
        samples.extend((view.membership.and(term)).map(|term| ELECTIONS.is(term as f64)));
        samples.extend([
            VOTERS.is(voters as f64),
            HEALTHY.is(healthy),
            MARGIN.is(healthy - (voters / 2 + 1) as f64),
            ALARM
                .is(raised(AlarmKind::NoSpace))
                .with("alarm", "NOSPACE"),
            ALARM
                .is(raised(AlarmKind::Corrupt))
                .with("alarm", "CORRUPT"),
            INCONSISTENT.is(view.inconsistency().is_some()),
        ]);
        let slow = Vec::from_iter(super::latency::slow_members(&view).map(|it| it.0.name()));
        for member in &view.members {
            let sizes = Space::of(member).into_iter().flat_map(|space| {
                [
                    (SIZE, space.size),
                    (IN_USE, space.in_use),
                    (QUOTA, space.quota),
                ]
            });
            let own = [
                UP.is(member.healthy),
                LEADS.is(member.leads),
                SLOW.is(slow.contains(&member.name())),
            ]
            .into_iter();
            let own = own.chain(sizes.map(|(metric, bytes)| metric.is(bytes as f64)));
            samples.extend(own.map(|sample| sample.with("member", member.name())));
        }
    }
    samples
}
