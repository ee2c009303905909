//! Keeps a volume, a Pod and an EtcdMember for each member, and none for a retired one.

use crate::{
    api::Reason,
    controllers::cluster::{
        model::{
            CORRUPT, Fault, Member, MemberState, Part, PodFacts, PodState, Stage, View, quorum,
        },
        plan::{
            gate,
            step::{Next, Step},
            wait::Wait,
        },
    },
};
use std::time::Duration;

/// The kubelet may look at a touched Pod before it has seen the ConfigMap change.
const TOUCH_AGAIN: Duration = Duration::from_secs(1);

/// A rebuilt cluster state has no member that is known good. Its members get this long to find each
/// other as they are.
pub const REGROUPING: Duration = Duration::from_secs(60);

pub fn dispose_of_retired(view: &View) -> Option<Next> {
    let mut retired = view
        .state
        .members
        .iter()
        .filter(|it| it.stage == Stage::Retired);
    retired.find_map(|MemberState { name, .. }| {
        let corrupt = view.state.maintenance.corrupt.contains(name);
        let volume = view.volume_of(name);
        let retained = volume.is_some_and(|volume| volume.retained.is_some());
        let wanted = Vec::from_iter(
            [Part::Pod, Part::Volume, Part::Object]
                .into_iter()
                .filter_map(|part| {
                    let permit = gate::destroy(view, name, part)?;
                    match part {
                        Part::Volume if retained => None,
                        Part::Volume if corrupt => Some(Step::Retain {
                            member: name.clone(),
                            part,
                            label: Some(CORRUPT.into()),
                        }),
                        _ => Some(Step::Destroy(permit)),
                    }
                }),
        );
        // Objects that the state does not list would be added as a member again, so it stays listed
        // while they exist.
        let stays = wanted.iter().any(|step| view.observation.skips(step))
            || view.observation.unreadable_member(name);
        let mut steps = view.observation.unskipped(wanted);
        if !stays {
            let mut state = view.state.clone();
            state.members.retain(|other| other.name != *name);
            steps.push(state.into());
        }
        let but = if corrupt {
            ", but retaining its volume"
        } else {
            ""
        };
        let message = format!("Deleting the objects of {name}, which is not a member{but}");
        Next::with_event(steps, Reason::CleaningUp, message)
    })
}

/// Stops every Pod and leaves membership and volumes as they are.
pub fn pause(view: &View) -> Option<Next> {
    if view.spec.replicas > 0 || view.spec.in_memory() {
        return None;
    }
    let running = || {
        view.members
            .iter()
            .filter(|member| member.has_staying_pod())
    };
    let stops = running().filter_map(|member| gate::pause(view, member).map(Step::DeletePod));
    let message = "Stopping every member, and keeping the data".into();
    let next = Next::with_event(view.observation.unskipped(stops), Reason::Pausing, message)
        .unwrap_or_else(|| {
            let bound = running().find(|member| !gate::keeps_data(view, member));
            Next::Wait(bound.map_or(Wait::Paused, |member| Wait::CannotPause {
                member: member.name().into(),
            }))
        });
    Some(view.observation.or_blocked(next))
}

/// Makes a Pod again in which etcd does not run, where that can help. It needs no quorum, so
/// correcting the spec repairs a cluster whose members all fail.
pub fn recreate(view: &View) -> Option<Next> {
    view.members
        .iter()
        .filter(|member| !member.is_lost())
        .find_map(|member| {
            let (name, wanted) = (member.name(), view.wanted_for(member));
            let retemplate = should_try_wanted(view, member);
            let mut steps = Vec::new();
            if retemplate && member.state.template != *wanted {
                steps.push(
                    view.state
                        .with_member(name, |stored| stored.adopt(&wanted))
                        .into(),
                );
            }
            let Some(pod) = member.pod() else {
                return Next::quietly(steps);
            };
            let why = match pod.state {
                _ if pod.terminating => return None,
                _ if pod.restoring && member.state.stage != Stage::Restoring => {
                    "to recreate it without its restore container"
                }
                PodState::Ended => "to recreate it, since its node stopped it",
                PodState::Failing(..) if retemplate && !member.runs(&wanted) => {
                    "to recreate it with the current spec"
                }
                PodState::Starting
                    if pod.holdup.is_some() && retemplate && !member.runs(&wanted) =>
                {
                    "to recreate it with the current spec"
                }
                // With a quorum, the roll does this.
                PodState::Running
                    if retemplate
                        && !member.runs(&wanted)
                        && view.membership.is_none()
                        && member.is_alone()
                        && view.has_passed(REGROUPING, member.state.since) =>
                {
                    "to recreate it with the current spec"
                }
                _ if must_give_way(view, member) => "to free its node for a voting member",
                _ => return None,
            };
            steps.push(Step::DeletePod(gate::idle(view, member)?));
            if steps.iter().any(|step| view.observation.skips(step)) {
                return None;
            }
            Next::with_event(
                steps,
                Reason::RecreatingPod,
                format!("Deleting Pod {name} {why}"),
            )
        })
}

/// A new member may have taken the one node that has a voter's volume, and without that voter there
/// is no quorum to let it join.
fn must_give_way(view: &View, member: &Member) -> bool {
    view.membership.is_none()
        && member.is_surely_no_voter()
        && (view.members.iter())
            .filter(|other| other.may_vote())
            .any(|voter| voter.fault() == Some(Fault::Crowded))
}

/// A member that fails, or whose template never worked, has nothing to lose by the wanted one:
/// unless another member is already failing on it.
fn should_try_wanted(view: &View, member: &Member) -> bool {
    if crashes_alone(view, member) && !view.is_known_good(&view.wanted) {
        return false;
    }
    let failing = member.fault().is_some() || member.refused.is_some() || !member.state.known_good;
    let suspect = view.is_untried_beside(member);
    // Without a quorum the template cannot become known good, and only a spec that repairs all
    // members can help.
    let all_failing =
        view.membership.is_none() && !matches!(member.fault(), None | Some(Fault::Crashed));
    // While the spec is refused, the wanted template is that of another member.
    let allowed = view.refusal.is_none()
        || view.is_known_good(&view.wanted)
        || view.repair_before_downgrade(member).is_some();
    allowed && failing && (!suspect || !member.state.known_good || all_failing)
}

/// Its template has worked, and still does for a quorum. On an untried one its crash would be
/// blamed on that, and it would be neither replaced nor followed by another member.
fn crashes_alone(view: &View, member: &Member) -> bool {
    let crashes = |m: &Member| m.fault() == Some(Fault::Crashed);
    let alike = |m: &&Member| m.state.template == member.state.template && !crashes(m);
    let voters = || view.voters();
    member.state.known_good
        && crashes(member)
        && voters().filter(alike).count() >= quorum(voters().count())
}

/// The kubelet says that etcd's container waits only when it next looks at the Pod, which after an
/// init container takes over 10 s.
pub fn touch_restored(view: &View, pod: &PodFacts) -> Option<Next> {
    let is_due = pod.is_restored && pod.state == PodState::Starting && pod.touched.is_none();
    let touch = is_due.then(|| Step::Touch {
        member: pod.reference.name.clone(),
    });
    Next::quietly(view.observation.unskipped(touch))
}

pub fn provide(view: &View) -> Option<Next> {
    let mut steps = Vec::new();
    let mut returning = Vec::new();
    for member in view
        .members
        .iter()
        .filter(|member| member.refused.is_none())
        .filter(|member| !view.state.restores.has_stopped(member.name()))
    {
        let (stored, facts) = (member.state, member.facts);
        let mut create = |part| {
            steps.push(Step::Create {
                member: stored.name.clone(),
                part,
            })
        };
        // An established member never gets a second volume: on a blank one it would have lost its
        // votes and its log.
        let new_volume =
            facts.volume.is_none() && !view.spec.in_memory() && stored.stage != Stage::Established;
        if new_volume {
            create(Part::Volume);
        }
        let has_home = new_volume
            || facts.volume.as_ref().is_some_and(|v| !v.terminating)
            || view.spec.in_memory();
        if facts.pod.is_none() && has_home && !member.is_lost() && !must_give_way(view, member) {
            create(Part::Pod);
            returning.extend((stored.stage == Stage::Established).then_some(member.name()));
        }
        if facts.object.is_none()
            && !stored.listed
            && !view.observation.unreadable_member(member.name())
        {
            create(Part::Object);
        }
        let may_start = !matches!(stored.stage, Stage::Planned | Stage::Restoring);
        let due = |pod: &&PodFacts| {
            !pod.restoring
                && pod
                    .touched
                    .is_none_or(|at| view.has_passed(TOUCH_AGAIN, at))
        };
        if may_start && member.is_waiting_to_start() && member.pod().filter(due).is_some() {
            steps.push(Step::Touch {
                member: stored.name.clone(),
            });
        }
    }
    let steps = view.observation.unskipped(steps);
    if !returning.is_empty() {
        return Next::with_event(
            steps,
            Reason::CreatingPod,
            format!("Starting {} on the existing data", returning.join(", ")),
        );
    }
    Next::quietly(steps)
}

#[cfg(test)]
mod tests {
    use crate::controllers::cluster::{
        model::{Fault, PodState},
        plan::fixture::Fixture,
    };
    use serde_json::{Value, json};

    fn spec(template: Value) -> Value {
        json!({"version": "3.5.30", "podTemplate": {"spec": template}})
    }

    #[test]
    fn a_refused_template_reaches_no_member_and_a_lost_one_is_replaced() {
        let mut cluster = Fixture::running(spec(json!({})));
        let working = cluster.view().wanted.clone();
        cluster.0.spec.template_refusal = Some("refused".into());
        cluster.ask_for(spec(json!({"hostPID": true})));
        assert_eq!(cluster.reason(), "PodTemplateRefused");

        cluster.crash(1, Fault::Crashed);
        cluster.facts(1).pod = None;
        cluster.record();
        assert_eq!(cluster.reason(), "CreatingPod");
        cluster.start(1);
        cluster.facts(2).object = None;
        cluster.record();
        let members = &cluster.state().members;
        assert!(members.len() == 4 && members.iter().all(|it| it.template == working));
    }

    #[test]
    fn a_member_that_crashes_alone_is_given_no_untried_template() {
        let mut cluster = Fixture::running(spec(json!({})));
        cluster.ask_for(spec(json!({"priorityClassName": "other"})));
        cluster.crash(2, Fault::Crashed);
        cluster.record();
        assert_ne!(cluster.reason(), "RecreatingPod");
        cluster.crash(1, Fault::Crashed);
        cluster.record();
        assert_eq!(cluster.reason(), "RecreatingPod");
    }

    #[test]
    fn a_pod_that_its_template_holds_up_is_made_again_once_the_spec_is_corrected() {
        let mut cluster = Fixture::running(spec(json!({})));
        cluster.ask_for(spec(json!({"volumes": [{"name": "missing"}]})));
        cluster.give_wanted(1);
        cluster.crash(1, Fault::CannotStart);
        let pod = cluster.facts(1).pod.as_mut().unwrap();
        (pod.state, pod.holdup) = (PodState::Starting, Some("no such ConfigMap".into()));
        cluster.record();
        assert_ne!(cluster.reason(), "RecreatingPod");
        assert!(cluster.view().problems().contains("no such ConfigMap"));

        cluster.ask_for(spec(json!({})));
        assert_eq!(cluster.reason(), "RecreatingPod");
    }
}
