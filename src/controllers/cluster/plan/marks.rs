//! The labels that the client Service and the disruption budget select, and the budget itself.

use super::{
    Check,
    gate::quorum,
    step::{Plan, Step},
    view::{Member, View},
};
use crate::controllers::cluster::state::{Purpose, Stage};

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
        let draining = self
            .state
            .draining
            .as_ref()
            .filter(|draining| draining.member == member.name());
        // A drain may evict a Pod that the budget does not count, so one that the quorum needs is
        // counted until it has left, and from just before it votes.
        let needed = |voters| {
            let others = self
                .voters()
                .filter(|m| m.healthy && m.name() != member.name());
            others.count() < quorum(voters) && Check::BudgetCoversNeeded.is_on()
        };
        let voters = voters(self);
        // One that is frozen stays ready for some seconds, and must not be counted on either.
        let frozen = draining.is_some_and(|draining| draining.purpose == Purpose::Defragment);
        // Without a quorum nobody can say whether the promotion that the budget awaited took place.
        let maybe_promoted = self.membership.is_none()
            && member.state.stage == Stage::Established
            && self.observation.budget >= Some(quorum(voters + 1));
        let voter = match member.votes() {
            true => !frozen || needed(voters),
            false => {
                (is_about_to_vote(member) || maybe_promoted)
                    && quorum(voters + 1) > quorum(voters)
                    && needed(voters + 1)
            }
        };
        let established = self.state.initialized
            && (member.state.stage == Stage::Established
                || Check::EstablishInitialMembers.is_off());
        let open = !super::security::awaits_users(self)
            && !self.observation.security.keep_out
            && !member.corrupt
            && !self.awaits_comparison(member);
        (
            voter,
            member.votes() && established && open && draining.is_none(),
        )
    }
}

/// A quorum of the largest cluster that is in view: with the learner that is about to vote, and
/// with the voters that were lost and are not yet replaced.
fn min_available(view: &View) -> usize {
    let about_to_vote = view
        .new_members()
        .filter(|member| is_about_to_vote(member))
        .count();
    let voters = voters(view);
    let reached = if Check::BudgetKeepsSize.is_on() {
        view.state.size
    } else {
        0
    };
    // A voter that is about to be removed stays ready for some seconds, and is no help by then.
    let leaving = view.state.draining.iter().any(|draining| {
        draining.purpose == Purpose::Remove
            && view.voters().any(|voter| voter.name() == draining.member)
            && Check::BudgetAllowsForLeaver.is_on()
    });
    let needed = quorum((voters + about_to_vote).max(reached)) + usize::from(leaving);
    match view.membership {
        Some(_) => needed,
        None => needed.max(view.observation.budget.unwrap_or(0)),
    }
}

fn is_about_to_vote(learner: &Member) -> bool {
    learner.state.stage == Stage::Established
        && learner.healthy
        && Check::BudgetCountsLearner.is_on()
}

/// Strays count too, since a quorum is of all that etcd lists.
fn voters(view: &View) -> usize {
    view.membership
        .map_or(view.voters().count(), |m| m.voters().count())
}
