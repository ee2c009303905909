//! The labels that the client Service and the disruption budget select, and the budget itself.

use super::{
    gate::quorum,
    step::{Plan, Step},
    view::{Member, View},
};
use crate::cluster::roster::{Purpose, Stage};

pub fn sync(view: &View) -> Option<Plan> {
    let (mut dropping, mut adding) = (Vec::new(), Vec::new());
    for member in &view.members {
        let Some(pod) = member.pod().filter(|pod| !pod.terminating) else {
            continue;
        };
        let (voter, serving) = view.labels(member);
        if (voter, serving) != (pod.voter_label, pod.serving_label) {
            let list = if pod.voter_label && !voter {
                &mut dropping
            } else {
                &mut adding
            };
            list.push(Step::Label {
                member: member.name().into(),
                voter,
                serving,
            });
        }
    }
    // In this order the budget never allows more evictions than it should.
    let min_available = min_available(view);
    let budget =
        (view.observation.budget != Some(min_available)).then_some(Step::Budget { min_available });
    Plan::quietly(dropping.into_iter().chain(budget).chain(adding).collect())
}

impl View<'_> {
    /// Whether a member's Pod counts towards the budget, and whether it is sent clients.
    pub fn labels(&self, member: &Member) -> (bool, bool) {
        let aside = self
            .roster
            .aside
            .as_ref()
            .filter(|aside| aside.member == member.name());
        let voter = member.votes() && aside.is_none_or(|aside| aside.purpose != Purpose::Remove);
        let sealed = self.roster.born && member.seat.stage == Stage::Sealed;
        (voter, voter && sealed && aside.is_none())
    }
}

/// A quorum of the largest cluster that is in view: with the learner that is about to vote, and
/// with the voters that were lost and are not yet replaced.
fn min_available(view: &View) -> usize {
    let about_to_vote = view
        .joiners()
        .filter(|member| member.seat.stage == Stage::Sealed && member.healthy)
        .count();
    let voters = view
        .membership
        .map_or(view.voters().count(), |m| m.voters().count());
    let needed = quorum((voters + about_to_vote).max(view.roster.size));
    match view.membership {
        Some(_) => needed,
        None => needed.max(view.observation.budget.unwrap_or(0)),
    }
}
