//! The LatencyHealthy condition. Its message holds no measurement, so it changes only with its cause.

use crate::{
    api::Reason,
    controllers::cluster::model::{Member, View},
    runtime::{
        conditions::Condition,
        slow_members::{SLOW, Slowness},
    },
};

pub const HEALTHY: &str = "LatencyHealthy";

pub fn slow_members<'a>(view: &'a View) -> impl Iterator<Item = (&'a Member<'a>, Slowness)> {
    let slow = view.observation.slow_members.iter().flatten();
    slow.filter_map(|&(id, slowness)| {
        Some((
            view.members.iter().find(|it| it.state.id == Some(id))?,
            slowness,
        ))
    })
}

pub fn condition(view: &View) -> Condition {
    let mut slow = Vec::from_iter(slow_members(view));
    slow.sort_by_key(|(member, _)| (!member.leads, member.name()));
    let Some((first, slowness)) = slow.first() else {
        return Condition::yes(Reason::NoSlowMember, "No member is known to be slow");
    };
    let described = slow.iter().map(|(member, slowness)| {
        let node = member.pod().map_or("", |pod| &pod.node);
        let what = match slowness {
            Slowness::Disk => "sync its disk",
            Slowness::Network => "reach each peer",
        };
        format!(
            "{} on node {node} takes over {SLOW:?} to {what}",
            member.name()
        )
    });
    let described = Vec::from_iter(described).join("; ");
    let target = format!("{} -n {}", view.spec.name, view.spec.namespace);
    let advice = match first.leads && slow.len() < view.voters().count() {
        true => format!(
            "{name} leads, which slows every write: run `kubectl etcd forfeit-leadership {target} -p {name}`. ",
            name = first.name()
        ),
        false => String::new(),
    };
    let reason = match slowness {
        Slowness::Disk => Reason::SlowDisk,
        Slowness::Network => Reason::SlowNetwork,
    };
    Condition::no(
        reason,
        format!("{described}. {advice}`kubectl etcd doctor {target}` tells more"),
    )
}
