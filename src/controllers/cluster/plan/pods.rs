//! Keeps a volume, a Pod and an EtcdMember for each seat, and none for a retired one.

use super::{
    gate,
    step::{Part, Plan, Step},
    view::{Member, View},
    wait::Wait,
};
use crate::controllers::cluster::{
    care::Action,
    observation::{Fault, PodState},
    roster::Stage,
};
use std::time::Duration;

/// The kubelet may look at a nudged Pod before it has seen the ConfigMap change.
const NUDGE_AGAIN: Duration = Duration::from_secs(1);

/// A rebuilt roster has no proven seat. Its members get this long to find each other as they are.
const REGROUPING: Duration = Duration::from_secs(60);

pub fn dispose_of_retired(view: &View) -> Option<Plan> {
    view.roster.seats.iter().find_map(|seat| {
        let permit = gate::dispose(seat)?;
        let seen = view.observation.members.get(&seat.name);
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
            || seat.name.clone(),
            view.roster.care.corrupt.contains(&seat.name),
        );
        let mut steps = Vec::from_iter(deletions.map(|(part, _)| match part {
            Part::Volume if keep => Step::Care(Action::KeepVolume { member: member() }),
            _ => Step::Delete {
                member: member(),
                part,
                permit,
            },
        }));
        let but = if keep { ", but keeping its volume" } else { "" };
        let mut roster = view.roster.clone();
        roster.seats.retain(|other| other.name != seat.name);
        steps.push(roster.into());
        Plan::noting(
            steps,
            "CleaningUp",
            format!(
                "deleting the objects of {}, which is not a member{but}",
                seat.name
            ),
        )
    })
}

/// Stops every Pod and leaves membership and volumes as they are.
pub fn pause(view: &View) -> Option<Plan> {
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
        true => Some(Plan::Wait(bound.first().map_or(Wait::Paused, |member| {
            Wait::CannotPause {
                member: member.name().into(),
            }
        }))),
        false => Plan::noting(
            steps,
            "Pausing",
            "stopping every member, and keeping the data".into(),
        ),
    }
}

/// Makes a Pod again in which etcd does not run, where that can help. It needs no quorum, so
/// correcting the spec mends a cluster whose members all fail.
pub fn mend(view: &View) -> Option<Plan> {
    view.members
        .iter()
        .filter(|member| !member.is_lost())
        .find_map(|member| {
            let name = member.name();
            let retemplate = should_try_wanted(view, member);
            let mut steps = Vec::new();
            if retemplate && member.seat.template != *view.wanted {
                steps.push(
                    view.roster
                        .with_seat(name, |seat| seat.adopt(view.wanted))
                        .into(),
                );
            }
            let Some(pod) = member.pod() else {
                return Plan::quietly(steps);
            };
            let why = match pod.state {
                _ if pod.terminating => return None,
                _ if pod.restoring && member.seat.stage != Stage::Restoring => {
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
                        && view.has_passed(REGROUPING, member.seat.since) =>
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
            Plan::noting(
                steps,
                "RecreatingPod",
                format!("making the Pod of {name} again {why}"),
            )
        })
}

/// A joiner may have taken the one node that has a voter's volume, and without that voter there is
/// no quorum to let it join.
fn must_give_way(view: &View, member: &Member) -> bool {
    view.membership.is_none()
        && member.is_unsealed_joiner()
        && (view.members.iter())
            .filter(|other| other.may_vote())
            .any(|voter| voter.fault() == Some(Fault::Crowded))
}

/// A member that fails, or whose template never worked, has nothing to lose by the wanted one:
/// unless another member is already failing on it.
fn should_try_wanted(view: &View, member: &Member) -> bool {
    let in_trouble =
        member.fault().is_some() || member.seen.refused.is_some() || !member.seat.proven;
    let suspect = view.is_on_trial_beside(member);
    // Without a quorum nothing can prove the template, and only a spec that mends all can help.
    let all_failing =
        view.membership.is_none() && !matches!(member.fault(), None | Some(Fault::Crashed));
    // While the spec is refused, the wanted template is that of another member.
    let allowed = view.refusal.is_none() || view.is_proven(view.wanted);
    allowed && in_trouble && (!suspect || !member.seat.proven || all_failing)
}

pub fn provide(view: &View) -> Option<Plan> {
    let mut steps = Vec::new();
    let mut returning = Vec::new();
    for member in view
        .members
        .iter()
        .filter(|member| member.seen.refused.is_none())
        .filter(|member| !view.roster.restores.has_stopped(member.name()))
    {
        let (seat, seen) = (member.seat, member.seen);
        let mut create = |part| {
            steps.push(Step::Create {
                member: seat.name.clone(),
                part,
            })
        };
        // A sealed member never gets a second volume: with a blank one it is somebody else.
        let new_volume =
            seen.volume.is_none() && !view.spec.in_memory() && seat.stage != Stage::Sealed;
        if new_volume {
            create(Part::Volume);
        }
        let has_home = new_volume
            || seen.volume.as_ref().is_some_and(|v| !v.terminating)
            || view.spec.in_memory();
        if seen.pod.is_none() && has_home && !member.is_lost() && !must_give_way(view, member) {
            create(Part::Pod);
            returning.extend((seat.stage == Stage::Sealed).then_some(member.name()));
        }
        if seen.object.is_none() && !seat.listed {
            create(Part::Object);
        }
        let released = !matches!(seat.stage, Stage::Planned | Stage::Restoring);
        let due = |pod: &&crate::controllers::cluster::observation::PodFacts| {
            !pod.restoring && pod.nudged.is_none_or(|at| view.has_passed(NUDGE_AGAIN, at))
        };
        if released && member.is_held() && member.pod().filter(due).is_some() {
            steps.push(Step::Nudge {
                member: seat.name.clone(),
            });
        }
    }
    if !returning.is_empty() {
        return Plan::noting(
            steps,
            "CreatingPod",
            format!("starting {} on the existing data", returning.join(", ")),
        );
    }
    Plan::quietly(steps).or_else(|| {
        let member = view
            .members
            .iter()
            .find(|member| view.roster.born && member.seen.refused.is_some())?;
        Some(Plan::Wait(Wait::Refused {
            member: member.name().into(),
            cause: member.seen.refused.clone()?,
        }))
    })
}
