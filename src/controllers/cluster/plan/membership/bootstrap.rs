//! A cluster is bootstrapped once: its first state, its initial members, and the marks that it is
//! initialized.

use super::{existing_data, record};
use crate::controllers::cluster::model::Asked;
use crate::{
    api::Reason,
    controllers::cluster::{
        model::{
            Check, ClusterState, FORMAT, Fault, Member, Observation, Preparation, RestoreRequest,
            Stage, View, version,
        },
        plan::{
            step::{Event, Next, Step},
            wait::Wait,
        },
    },
};
use std::time::Duration;

/// How long initial members wait for each other's Pods. Those that take longer join as learners.
const GATHERING: Duration = Duration::from_secs(10);
/// How long a cluster with a quorum waits for its last initial members to start before it
/// establishes them.
const STARTING: Duration = Duration::from_secs(30);

/// Without a cluster state, anything that may hold data is taken to be a member of a cluster that
/// has formed. Only where there is no trace of one does a new cluster begin.
pub fn first_state(observation: &Observation) -> Next {
    let spec = &observation.spec;
    let facts = || {
        observation
            .members
            .values()
            .filter(|facts| facts.retained().is_none())
    };
    let volumes = || facts().filter_map(|facts| facts.volume.as_ref());
    let pods = || facts().filter_map(|facts| facts.pod.as_ref());
    let restoring = || pods().filter(|pod| pod.restoring);
    let has_data = has_data(observation);
    let marked = observation.marked_initialized && Check::InitializedByMark.is_on();
    let recorded = observation.recorded_id.is_some() && Check::InitializedByStatus.is_on();
    if observation.leftovers {
        return Next::Wait(Wait::Leftovers);
    }
    if let Some(object) = observation.unreadable.first() {
        return Next::Wait(Wait::Unreadable(object.clone()));
    }
    let initialized = has_data || marked || recorded;
    let is_asked = initialized && observation.standby.asked == Some(Asked::Follow);
    let is_standby = !has_data && (is_asked || observation.standby_volume().is_some());
    // A restore needs a cluster state to work in, be it one without members.
    if initialized
        && !has_data
        && !is_standby
        && !observation
            .restores
            .requests
            .iter()
            .any(RestoreRequest::is_open)
    {
        return Next::Wait(Wait::DataGone);
    }
    // With only volumes left, every member would start on the spec's version at once.
    let bare = facts().all(|facts| facts.pod.is_none() && facts.object.is_none());
    if bare && let Some(wait) = existing_data::check_claims(observation) {
        return wait;
    }
    let ran = volumes().filter_map(|volume| volume.ran).min();
    if let Some(problem) = (spec.catalog_problem.clone()).filter(|_| bare && spec.lacks_release) {
        return Next::Wait(Wait::VersionRefused(problem));
    }
    if bare && let Some(refusal) = version::check(ran, None, spec.template.version()) {
        return Next::Wait(Wait::VersionRefused(refusal));
    }
    if bare && let Some(refusal) = &spec.template_refusal {
        return Next::Wait(Wait::TemplateRefused(refusal.clone()));
    }
    let token = facts()
        .find_map(|facts| facts.object.as_ref())
        .filter(|_| has_data)
        .map_or(&spec.token, |o| &o.token);
    let mut state = ClusterState {
        format: FORMAT,
        token: token.clone(),
        lineage: (restoring().find_map(|pod| pod.restored_lineage.clone()))
            .or_else(|| volumes().find_map(|volume| volume.lineage.clone()))
            .unwrap_or(spec.lineage.clone()),
        timeline: (volumes().map(|volume| volume.timeline))
            .chain(pods().map(|pod| pod.timeline))
            .max()
            .unwrap_or(0),
        initialized,
        cluster_id: None,
        default_quota: !has_data
            || volumes().any(|volume| volume.default_quota)
            || pods().any(|pod| *pod.template == *spec.template.hash),
        assigned_ids: observation.assigned_ids,
        next_ordinal: 0,
        size: 0,
        failed_joins: 0,
        redialled: None,
        draining: None,
        maintenance: Default::default(),
        members: Vec::new(),
        restores: Default::default(),
        standby: observation.rebuilt_standby(is_standby),
    };
    state.restores.stale_users = (has_data || spec.restore) && !observation.inherited;
    if !has_data {
        return Next::Do(vec![state.into()], None);
    }
    state.restores.ancestry =
        (volumes().find_map(|volume| volume.ancestry.clone())).unwrap_or_default();
    // A claim learns where its data came from only after the restore.
    let parent = &mut state.restores.ancestry.parent;
    *parent = parent.or_else(|| restoring().find_map(|pod| pod.restored_from));
    state
        .restores
        .done
        .clone_from(&observation.bootstrap.restores_done);
    record::add_unknown_members(observation, &mut state);
    let message = format!("Resuming from {} existing members", state.members.len());
    Next::Do(
        vec![state.into()],
        Some(Event {
            reason: Reason::Resuming,
            message,
        }),
    )
}

fn has_data(observation: &Observation) -> bool {
    let mut members = (observation.members.values()).filter(|facts| facts.retained().is_none());
    members.any(|facts| facts.volume.is_some() || facts.pod.is_some())
        && Check::InitializedByData.is_on()
}

/// A state that has never had a member, beside data that exists, is a first write that landed late,
/// after its successor was deleted.
pub fn is_stale(state: &ClusterState, observation: &Observation) -> bool {
    !state.initialized && state.next_ordinal == 0 && has_data(observation)
}

/// The mark outlives the cluster state and the status. It comes before the first client does.
pub fn mark_initialized(view: &View) -> Option<Next> {
    (view.state.initialized && !view.observation.marked_initialized)
        .then(|| Next::Do(vec![Step::MarkInitialized], None))
}

pub fn bootstrap(view: &View) -> Option<Next> {
    if view.state.initialized || view.state.restores.current.is_some() {
        return None;
    }
    if let Some(plan) = existing_data::check_folder(view) {
        return Some(plan);
    }
    let started = || {
        view.members
            .iter()
            .filter(|m| m.state.stage != Stage::Planned)
    };
    let progress = match started().next() {
        None if view.members.len() < initial_size(view) => plan_initial_members(view),
        None => start_initial_members(view),
        Some(member) if member.state.stage == Stage::Restoring => finish_restore(view, member),
        Some(first) => {
            let all_up = started().all(|member| member.facts.answer.is_some());
            (all_up || view.has_passed(STARTING, first.state.since))
                .then(|| establish_initial_members(view))
                .flatten()
        }
    };
    progress.or_else(|| {
        let failing = |m: &Member| {
            m.refused.is_some() || m.fault().is_some_and(|f| f != Fault::Unschedulable)
        };
        let mut problems = view.problems();
        if view.awaits == Some(Preparation::Downgrade) {
            problems += "; a lower minor version needs healthy members, so go back to the higher one, or delete the cluster and create it again";
        }
        Some(Next::Wait(match view.members.iter().any(failing) {
            true => Wait::BootstrapFailed {
                problems: problems.replace(
                    "RESTORE_TIMELINE (--timeline)",
                    "bootstrap.restore.timeline",
                ),
            },
            false => Wait::Forming { problems },
        }))
    })
}

/// A backup is restored once, and the other members copy it from the first.
fn initial_size(view: &View) -> usize {
    if view.spec.restore {
        1
    } else {
        view.spec.replicas
    }
}

fn plan_initial_members(view: &View) -> Option<Next> {
    if let Some(wait) = view.spec_refused() {
        return Some(Next::Wait(wait));
    }
    let stage = if view.spec.restore {
        Stage::Restoring
    } else {
        Stage::Planned
    };
    let (state, names) =
        super::join::with_new_members(view, initial_size(view) - view.members.len(), &stage);
    let (reason, doing) = if view.spec.restore {
        (Reason::Restoring, "Restoring the backup to")
    } else {
        (Reason::Forming, "Creating")
    };
    Next::with_event(vec![state.into()], reason, format!("{doing} {names}"))
}

/// Cluster DNS remembers a miss for 30 s, so nobody starts before all initial members' names
/// resolve.
fn start_initial_members(view: &View) -> Option<Next> {
    let waiting: Vec<_> = view
        .members
        .iter()
        .filter(|member| member.is_waiting_to_start())
        .collect();
    let gathered = waiting.len() == view.members.len()
        || view.has_passed(GATHERING, waiting.first()?.state.since);
    if !gathered {
        return None;
    }
    let peers = Vec::from_iter(
        waiting
            .iter()
            .map(|m| format!("{}={}", m.name(), view.spec.peer_url_of(m.state))),
    )
    .join(",");
    let mut state = view.state.clone();
    for stored in state
        .members
        .iter_mut()
        .filter(|stored| waiting.iter().any(|m| m.name() == stored.name))
    {
        let peers = peers.clone();
        stored.enter_as_voter(Stage::Bootstrapping { peers }, view.now);
    }
    let names = Vec::from_iter(waiting.iter().map(|m| m.name())).join(", ");
    Next::with_event(
        vec![state.into()],
        Reason::Forming,
        format!("Starting {names}"),
    )
}

/// etcd never runs in the Pod that restored it: that Pod is made again without its init
/// container, so that no later restart can replay the restore.
fn finish_restore(view: &View, member: &Member) -> Option<Next> {
    if !member.is_waiting_to_start() {
        return super::pods::touch_restored(view, member.pod()?);
    }
    let mut state = view.state.with_member(member.name(), |stored| {
        stored.enter_as_voter(Stage::Established, view.now);
    });
    state.restores.ancestry.parent = member.pod()?.restored_from;
    state.lineage = member
        .pod()?
        .restored_lineage
        .clone()
        .unwrap_or(state.lineage);
    Next::with_event(
        vec![state.into()],
        Reason::Restored,
        format!("Restored the backup to {}", member.name()),
    )
}

fn establish_initial_members(view: &View) -> Option<Next> {
    let cluster_id = view.membership?.cluster_id;
    // The budget must cover every initial member before the first client comes.
    let mut pods = view.voters().filter_map(Member::pod);
    let budget = Step::Budget { min_available: 0 };
    let awaits_budget = view.observation.budget.is_none() && !view.observation.skips(&budget);
    if awaits_budget || pods.any(|pod| !pod.voter_label && !pod.terminating) {
        return None;
    }
    let mut state = ClusterState {
        initialized: true,
        cluster_id: Some(cluster_id),
        ..view.state.clone()
    };
    for member in state.members.iter_mut().filter(|member| {
        matches!(member.stage, Stage::Bootstrapping { .. })
            && Check::EstablishInitialMembers.is_on()
    }) {
        member.enter(Stage::Established, view.now);
    }
    Next::with_event(
        vec![state.into()],
        Reason::Formed,
        format!("Cluster {cluster_id:016x} has formed"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::{model::Template, plan};

    fn recorded(observation: &Observation) -> ClusterState {
        match &plan::next(observation) {
            Next::Do(steps, _) if let [Step::Record(state)] = &steps[..] => (**state).clone(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_state_that_is_lost_during_the_restore_keeps_the_lineage() {
        let mut cluster = plan::fixture::Fixture::running(serde_json::json!({"version": "3.6.14"}));
        let pod = cluster.facts(0).pod.as_mut().unwrap();
        (pod.restoring, pod.restored_lineage) = (true, Some("of the backup".into()));
        cluster.0.state = None;
        assert_eq!(recorded(&cluster.0).lineage, "of the backup");
    }

    #[test]
    fn a_first_state_that_lands_late_starts_no_second_cluster() {
        let mut observation = Observation::default();
        (observation.spec.name, observation.spec.replicas) = ("c".into(), 1);
        let settings = serde_json::from_value(serde_json::json!({"version": "3.5.30"}));
        observation.spec.template = Template::new(settings.unwrap());
        observation.state = Some(recorded(&observation));
        let facts = observation.members.entry("c-0".into()).or_default();
        facts.volume = Some(Default::default());
        let state = recorded(&observation);
        assert!(state.initialized);
        assert_eq!(state.members[0].name, "c-0");
    }
}
