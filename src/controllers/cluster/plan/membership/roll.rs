//! Brings running members to the spec: their volumes in place, their Pods one at a time.

use super::{pods::REGROUPING, raft_log, snapshot_count};
use crate::{
    api::{Reason, change},
    controllers::cluster::{
        model::{Check, Member, PodState, Purpose, View},
        plan::{
            disrupt::after_drain,
            gate,
            step::{Next, Step},
            wait::Wait,
        },
    },
};

pub fn grow_volumes(view: &View) -> Option<Next> {
    let bytes = view.spec.template.settings.storage.size.bytes();
    let small = view
        .voters()
        .filter(|m| view.is_too_small(m) && view.replacement_reason(m).is_none())
        .filter(|m| !view.needs_new_volume(m))
        .filter(|m| {
            !(m.volume().is_some_and(|it| it.needs_remount) && view.holds(change::VOLUMES))
        });
    let refused = |member: &str| {
        view.observation.skips(&Step::GrowVolume {
            member: member.into(),
            bytes,
        })
    };
    let (requested, member) = small
        .filter(|m| !refused(m.name()))
        .filter_map(|m| Some((m.volume()?.requested, m.name().to_owned())))
        .min_by_key(|(requested, _)| *requested)?;
    if requested >= bytes {
        return Some(Next::Wait(Wait::VolumeGrowing { member }));
    }
    let message = format!("Growing the volume of {member}");
    Next::with_event(
        vec![Step::GrowVolume { member, bytes }],
        Reason::GrowingVolume,
        message,
    )
}

/// Followers first, the leader last.
pub fn restart(view: &View) -> Option<Next> {
    let joining = view
        .new_members()
        .any(|new_member| new_member.entry.is_some() || new_member.is_waiting_to_start());
    // The budget counts the voters that await replacement, and would refuse for ever.
    let short = view.voters().count() < view.state.size;
    let refused = view.refusal.is_some();
    if (refused && !view.is_known_good(&view.wanted))
        || view.spec.in_memory()
        || !view.state.initialized
    {
        return None;
    }
    let needs_remount = |member: &Member| {
        member.volume().is_some_and(|volume| volume.needs_remount) && !view.holds(change::VOLUMES)
    };
    // A Pod of another operator's making is out of date under any template.
    let is_held = |member: &Member| {
        view.is_held
            && member.pod().is_some_and(|pod| pod.template.is_empty())
            && !view.observation.security.is_urgent
            && *view.wanted_for(member) == member.state.template
    };
    let stopping = (view.voters()).any(|member| member.pod().is_some_and(|pod| pod.terminating));
    let outdated = view.voters().filter(|member| {
        let running = member
            .pod()
            .is_some_and(|pod| pod.state == PodState::Running && !pod.terminating);
        let wanted = view.wanted_for(member);
        let waits = view.is_too_small(member) && Check::OnlyQuotaWaits.is_off();
        let due = needs_remount(member) || !(member.runs(&wanted) || waits);
        // A member that is merely unreachable keeps its Pod; one that its settings broke does not.
        let can_restart = if member.healthy {
            let waits = refused || joining || short || (is_held(member) && !needs_remount(member));
            !waits && view.replacement_reason(member).is_none()
        } else {
            let is_regrouping =
                view.is_connected(member) && !view.has_passed(REGROUPING, member.state.since);
            !member.state.known_good && !stopping && !is_regrouping
        };
        // A member may have been given the template just before the manager died.
        let is_next = member.state.template == *wanted || !view.is_untried_beside(member);
        running && due && can_restart && is_next && gate::keeps_data(view, member)
    });
    let draining = |member: &Member| view.is_draining(member);
    let member = outdated.min_by_key(|m| {
        (
            m.healthy,
            m.state.template != *view.wanted_for(m),
            m.leads,
            !draining(m),
        )
    })?;
    let name = member.name();
    let verdict = gate::restart(view, member)?;
    if let Some(extension) =
        snapshot_count::missing_entries(view, member).and_then(raft_log::append)
    {
        return Some(extension);
    }

    after_drain(view, member, Purpose::Restart, verdict, |permit| {
        let small = view.voters().count() <= 2;
        let state = view
            .state
            .with_member(name, |stored| stored.adopt(&view.wanted_for(member)));
        let mut steps = Vec::from_iter((state != *view.state).then(|| state.into()));
        // Through the budget, so that a roll and a node drain cannot each take one.
        steps.push(
            match small || !member.pod()?.ready || Check::Eviction.is_off() {
                true => Step::DeletePod(permit),
                false => Step::EvictPod(permit),
            },
        );
        let outage = if small {
            "; with fewer than three voters, the cluster is unavailable until it is back"
        } else {
            ""
        };
        Next::with_event(
            steps,
            Reason::Restarting,
            format!("Restarting {name} to apply the spec{outage}"),
        )
    })
}
