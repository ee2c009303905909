//! One late error makes etcd count a working link as down until it is next dialled. Once each voter
//! has such a link, all decline to change the members. A voter that restarts dials its peers again.

use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Check, ClusterState, Member, Purpose, View},
        plan::{
            disrupt::after_drain,
            gate,
            step::{Next, Step},
        },
    },
};
use std::time::Duration;

/// Longer than cluster DNS keeps an old address, which has the same look.
const DECLINED_FOR: Duration = Duration::from_secs(90);
/// A link that is blocked one way has that look too, and no restart cures it.
const BETWEEN_RESTARTS: Duration = Duration::from_mins(10);

pub fn redial(view: &View) -> Option<Next> {
    let since = view.observation.refusals.since("unhealthy cluster")?;
    let is_due = view.has_passed(DECLINED_FOR, since)
        && (view.state.redialled).is_none_or(|at| view.has_passed(BETWEEN_RESTARTS, at));
    let lacks_link = |member: &Member| {
        let mut peers = view.voters().filter(|peer| peer.name() != member.name());
        peers.any(|peer| peer.id().is_some_and(|id| !member.is_connected_to(id)))
    };
    let is_stuck =
        view.voters().count() > 2 && view.voters().all(|it| it.healthy && lacks_link(it));
    if !(is_due && is_stuck) || Check::Redials.is_off() {
        return None;
    }
    let candidates = view.voters().filter(|it| gate::keeps_data(view, it));
    let (member, permit) = candidates
        .filter_map(|member| Some((member, gate::restart(view, member)?.ok()?)))
        .min_by_key(|(member, _)| (!view.is_draining(member), member.leads))?;
    after_drain(view, member, Purpose::Restart, Ok(permit), |permit| {
        let redialled = Some(view.now);
        let state = ClusterState {
            redialled,
            ..view.state.clone()
        };
        let message = format!(
            "Restarting {}, since every voter counts a working link as down and declines to change the members",
            member.name()
        );
        Next::with_event(
            vec![Step::EvictPod(permit), state.into()],
            Reason::Restarting,
            message,
        )
    })
}
