//! What alarms, space and defragmentation add to a cluster's status.

use crate::{
    api::{EtcdCluster, MemberEndpoint, Reason, names},
    controllers::cluster::{
        model::{DefragStage, Member, Observation, Space, View},
        plan::step::Step,
    },
    etcd::{AlarmKind, Freeze},
    runtime::{Key, conditions::Condition, refusals::Write},
};

/// Corrects Available and Degraded, which are otherwise judged by the members' health alone.
pub fn amend(view: &View, available: &mut Condition, degraded: &mut Condition) {
    if let Some(current) = &view.state.maintenance.current_member {
        let stalls_all = current.stage == DefragStage::Called && view.voters().count() <= 2;
        let message = format!("{} is being defragmented", current.member);
        if stalls_all && !available.holds {
            *available = Condition::no(Reason::Defragmenting, &message);
        }
        let others_are_well = view
            .voters()
            .all(|m| m.healthy || m.name() == current.member);
        if degraded.holds && (stalls_all || others_are_well) {
            *degraded = Condition::no(Reason::Defragmenting, message);
        }
    }
    if view.membership.is_none() {
        return;
    }
    if let Some(problem) = view.inconsistency() {
        *degraded = problem;
    } else if let Some(advice) = view.lack_of_space() {
        *degraded = Condition::yes(Reason::NoSpace, advice);
    }
}

/// SpaceHealthy, or `None` to leave it as it is. A warning ends five points below where it began,
/// and its text holds no size, so that a database at the threshold causes no writes.
pub fn space(view: &View, cluster: &EtcdCluster) -> Option<Condition> {
    view.membership?;
    if !view.alarmed(AlarmKind::NoSpace).is_empty() {
        return Some(Condition::no(Reason::NoSpace, view.lack_of_space()?));
    }
    let warned = cluster.condition("SpaceHealthy");
    let slack = warned.map_or(0, |c| if c.status == "False" { 5 } else { 0 });
    let any =
        |holds: &dyn Fn(Space) -> bool| Space::of_answering(view).any(|(_, space)| holds(space));
    Some(if any(&|space| space.is_over(80 - slack)) {
        let advice = view.how_to_make_room();
        let message = format!("A database is near its quota, at which writes stop: {advice}");
        Condition::no(Reason::QuotaNearlyFull, message)
    } else if any(&|space| space.crowds_volume(90 - slack)) {
        let message = "A volume will soon be too small for its database, the write-ahead log and a defragmentation's copy: raise storage.size";
        Condition::no(Reason::VolumeNearlyFull, message)
    } else {
        // The one that does not answer may be the full one.
        Space::of_all(view)?;
        Condition::yes(Reason::EnoughSpace, "The quota and the volumes have room")
    })
}

/// Each voter's URL as it gave it to etcd or, without a quorum, as it was last known.
pub fn endpoints(view: &View, known: &[MemberEndpoint]) -> Vec<MemberEndpoint> {
    let endpoint = |member: &Member| {
        let told = member.entry.and_then(|entry| entry.client_urls.first());
        let earlier = known.iter().find(|known| known.member == member.name());
        Some(MemberEndpoint {
            member: member.name().into(),
            url: told.or(earlier.map(|known| &known.url))?.clone(),
            serving: member.healthy && view.labels(member).1,
        })
    };
    view.voters().filter_map(endpoint).collect()
}

/// The Frozen condition, which is absent while etcd takes writes and should.
pub fn frozen(cluster: &EtcdCluster, observation: &Observation) -> Option<Condition> {
    if observation.following().is_some() {
        return None;
    }
    let facts = &observation.maintenance;
    let refusal = [Write::new("stop", "writes"), Step::Unfreeze.write()];
    let obstacle = match refusal.iter().find_map(|write| observation.refusal(write)) {
        _ if observation.spec.suspend => "spec.suspend is set",
        Some(refusal) => &refusal.message,
        None if facts.freeze.is_none() => "the cluster is not available",
        None => "other work on the cluster comes first",
    };
    let enforced = facts
        .freeze
        .map_or(facts.frozen, |it| it == Freeze::Enforced);
    let wanted = observation.wants_freeze();
    match &facts.frozen_by {
        None if wanted && enforced => {
            let message = "Writes are refused, to become a standby; to allow them again, undo the change to spec.standby";
            Some(Condition::yes(Reason::Freezing, message))
        }
        Some(snapshot) if enforced => {
            let (Key { namespace, name }, annotation) =
                (Key::of(cluster), names::FROZEN_ANNOTATION);
            let message = format!(
                "Writes are refused for the final EtcdSnapshot {snapshot}; to allow them again: kubectl annotate etcdcluster -n {namespace} {name} {annotation}-"
            );
            Some(Condition::yes(Reason::FinalSnapshot, message))
        }
        _ if wanted && facts.freeze == Some(Freeze::Lapsed) => Some(Condition::no(
            Reason::CannotFreeze,
            format!(
                "A member still applies writes, as when another alarm overrides the freeze (see `kubectl etcd alarm list`): {obstacle}"
            ),
        )),
        _ if wanted => Some(Condition::no(
            Reason::CannotFreeze,
            format!("Writes cannot be stopped: {obstacle}"),
        )),
        _ if facts.frozen => Some(Condition::yes(
            Reason::CannotThaw,
            format!("Writes cannot be allowed again: {obstacle}"),
        )),
        _ => None,
    }
}
