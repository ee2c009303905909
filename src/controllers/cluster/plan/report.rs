//! The rules that have nothing to do, and say why the cluster is not as its spec asks.

use super::{step::Next, wait::Wait};
use crate::controllers::cluster::model::{Check, Member, View};

pub fn lost_quorum(view: &View) -> Option<Next> {
    view.without_quorum().map(Next::Wait)
}

/// A refusal comes first: it holds back the rest of the spec, which may be what would repair a
/// member.
pub fn unhealthy(view: &View) -> Option<Next> {
    if let Some(wait) = view.spec_refused() {
        return Some(Next::Wait(wait));
    }
    let member = view.members.iter().find(|member| !member.healthy)?;
    Some(Next::Wait(Wait::Member {
        member: member.name().into(),
        problem: member.problem(),
    }))
}

pub fn unreadable(view: &View) -> Option<Next> {
    let object = view.observation.unreadable.first()?;
    Some(Next::Wait(Wait::Unreadable(object.clone())))
}

/// Says so from the start, and not only when a member must be replaced.
pub fn metrics_unreachable(view: &View) -> Option<Next> {
    view.metrics_unreachable().map(Next::Wait)
}

/// Ready must mean that the Pods match the spec, and not that no rule had anything to do.
pub fn outdated(view: &View) -> Option<Next> {
    // Backups and healing need agents, so those go on without the refused fields.
    if let Some(refusal) = view.spec.agents_refusal.clone() {
        return Some(Next::Wait(Wait::AgentTemplateRefused(refusal)));
    }
    let (voters, replicas) = (view.voters().count(), view.spec.replicas);
    let difference = |member: &Member| match view.replacement_reason(member) {
        Some(reason) => Some(format!("it must be replaced because {reason}")),
        None if !member.runs(&view.wanted) => Some("its Pod is out of date".into()),
        None if !member.votes() => Some("it does not vote".into()),
        None => None,
    };
    let (member, difference) = (view.members.iter())
        .find_map(|member| Some((member.name().into(), difference(member)?)))
        .or_else(|| {
            (voters != replicas).then(|| {
                (
                    view.spec.name.clone(),
                    format!("it has {voters} of {replicas} voters"),
                )
            })
        })?;
    Some(Next::Wait(Wait::Outdated { member, difference }))
        .filter(|_| Check::ComparesWithSpec.is_on())
}
