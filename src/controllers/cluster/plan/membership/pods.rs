//! Keeps a volume, a Pod and an EtcdMember for each member, and none for a retired one.

use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Fault, Member, PodFacts, PodState, Stage, View},
        plan::{
            gate,
            step::{MaintenanceAction, Next, Part, Step},
            wait::Wait,
        },
    },
};
use std::time::Duration;

/// The kubelet may look at a touched Pod before it has seen the ConfigMap change.
const TOUCH_AGAIN: Duration = Duration::from_secs(1);

/// A rebuilt cluster state has no proven member. Its members get this long to find each other as they are.
const REGROUPING: Duration = Duration::from_secs(60);

pub fn dispose_of_retired(view: &View) -> Option<Next> {
    view.state.members.iter().find_map(|member_state| {
        let permit = gate::dispose(member_state)?;
        let seen = view.observation.members.get(&member_state.name);
        let present = seen.into_iter().flat_map(|seen| {
            [
                (Part::Pod, seen.pod.is_some()),
                (
                    Part::Volume,
                    seen.volume
                        .as_ref()
                        .is_some_and(|volume| !volume.terminating),
                ),
                (
                    Part::Object,
                    seen.object
                        .as_ref()
                        .is_some_and(|object| !object.terminating),
                ),
            ]
        });
        let deletions = present.filter(|(_, present)| *present);
        let (member, keep) = (
            || member_state.name.clone(),
            view.state.maintenance.corrupt.contains(&member_state.name),
        );
        let mut steps = Vec::from_iter(deletions.map(|(part, _)| match part {
            Part::Volume if keep => {
                Step::Maintenance(MaintenanceAction::RetainVolume { member: member() })
            }
            _ => Step::Delete {
                member: member(),
                part,
                permit,
            },
        }));
        let but = if keep { ", but keeping its volume" } else { "" };
        let mut state = view.state.clone();
        state
            .members
            .retain(|other| other.name != member_state.name);
        steps.push(state.into());
        Next::with_event(
            steps,
            Reason::CleaningUp,
            format!(
                "deleting the objects of {}, which is not a member{but}",
                member_state.name
            ),
        )
    })
}

/// Stops every Pod and leaves membership and volumes as they are.
pub fn pause(view: &View) -> Option<Next> {
    let permit = gate::pause(view)?;
    let running = view
        .members
        .iter()
        .filter(|member| member.pod().is_some_and(|pod| !pod.terminating));
    let (free, bound): (Vec<_>, Vec<_>) = running.partition(|m| gate::keeps_data(view, m));
    let steps = Vec::from_iter(free.iter().map(|m| Step::Delete {
        member: m.name().into(),
        part: Part::Pod,
        permit,
    }));
    match steps.is_empty() {
        true => Some(Next::Wait(bound.first().map_or(Wait::Paused, |member| {
            Wait::CannotPause {
                member: member.name().into(),
            }
        }))),
        false => Next::with_event(
            steps,
            Reason::Pausing,
            "stopping every member, and keeping the data".into(),
        ),
    }
}

/// Makes a Pod again in which etcd does not run, where that can help. It needs no quorum, so
/// correcting the spec mends a cluster whose members all fail.
pub fn mend(view: &View) -> Option<Next> {
    view.members
        .iter()
        .filter(|member| !member.is_lost())
        .find_map(|member| {
            let name = member.name();
            let retemplate = should_try_wanted(view, member);
            let mut steps = Vec::new();
            if retemplate && member.state.template != *view.wanted {
                steps.push(
                    view.state
                        .with_member(name, |member_state| member_state.adopt(view.wanted))
                        .into(),
                );
            }
            let Some(pod) = member.pod() else {
                return Next::quietly(steps);
            };
            let why = match pod.state {
                _ if pod.terminating => return None,
                _ if pod.restoring && member.state.stage != Stage::Restoring => {
                    "without its restore container"
                }
                PodState::Ended => "after its node stopped it",
                PodState::Failing(..) if retemplate && !member.runs(view.wanted) => {
                    "with the current spec"
                }
                // With a quorum, the roll does this.
                PodState::Running
                    if retemplate
                        && !member.runs(view.wanted)
                        && view.membership.is_none()
                        && member.is_alone()
                        && view.has_passed(REGROUPING, member.state.since) =>
                {
                    "with the current spec"
                }
                _ if must_give_way(view, member) => "later, so that a voter can have its node",
                _ => return None,
            };
            steps.push(Step::Delete {
                member: name.into(),
                part: Part::Pod,
                permit: gate::idle(view, member)?,
            });
            Next::with_event(
                steps,
                Reason::RecreatingPod,
                format!("making the Pod of {name} again {why}"),
            )
        })
}

/// A new member may have taken the one node that has a voter's volume, and without that voter there is
/// no quorum to let it join.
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
    let in_trouble =
        member.fault().is_some() || member.seen.refused.is_some() || !member.state.known_good;
    let suspect = view.is_untried_beside(member);
    // Without a quorum nothing can prove the template, and only a spec that mends all can help.
    let all_failing =
        view.membership.is_none() && !matches!(member.fault(), None | Some(Fault::Crashed));
    // While the spec is refused, the wanted template is that of another member.
    let allowed = view.refusal.is_none() || view.is_known_good(view.wanted);
    allowed && in_trouble && (!suspect || !member.state.known_good || all_failing)
}

pub fn provide(view: &View) -> Option<Next> {
    let mut steps = Vec::new();
    let mut returning = Vec::new();
    for member in view
        .members
        .iter()
        .filter(|member| member.seen.refused.is_none())
        .filter(|member| !view.state.restores.has_stopped(member.name()))
    {
        let (member_state, seen) = (member.state, member.seen);
        let mut create = |part| {
            steps.push(Step::Create {
                member: member_state.name.clone(),
                part,
            })
        };
        // An established member never gets a second volume: with a blank one it is somebody else.
        let new_volume = seen.volume.is_none()
            && !view.spec.in_memory()
            && member_state.stage != Stage::Established;
        if new_volume {
            create(Part::Volume);
        }
        let has_home = new_volume
            || seen.volume.as_ref().is_some_and(|v| !v.terminating)
            || view.spec.in_memory();
        if seen.pod.is_none() && has_home && !member.is_lost() && !must_give_way(view, member) {
            create(Part::Pod);
            returning.extend((member_state.stage == Stage::Established).then_some(member.name()));
        }
        if seen.object.is_none() && !member_state.listed {
            create(Part::Object);
        }
        let released = !matches!(member_state.stage, Stage::Planned | Stage::Restoring);
        let due = |pod: &&PodFacts| {
            !pod.restoring
                && pod
                    .touched
                    .is_none_or(|at| view.has_passed(TOUCH_AGAIN, at))
        };
        if released && member.is_waiting_to_start() && member.pod().filter(due).is_some() {
            steps.push(Step::Touch {
                member: member_state.name.clone(),
            });
        }
    }
    if !returning.is_empty() {
        return Next::with_event(
            steps,
            Reason::CreatingPod,
            format!("starting {} on the existing data", returning.join(", ")),
        );
    }
    Next::quietly(steps).or_else(|| {
        let member = view
            .members
            .iter()
            .find(|member| view.state.initialized && member.seen.refused.is_some())?;
        Some(Next::Wait(Wait::Refused {
            member: member.name().into(),
            cause: member.seen.refused.clone()?,
        }))
    })
}
