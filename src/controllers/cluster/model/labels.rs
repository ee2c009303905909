//! Which members the client Service and the disruption budget select, and what the budget must be.

use super::{Check, Member, Purpose, Stage, View, quorum};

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
            true => !frozen || needed(voters.max(self.state.size)),
            false => {
                let size = (voters + 1).max(self.state.size);
                (is_about_to_vote(member) || maybe_promoted)
                    && quorum(size) > quorum(voters)
                    && needed(size)
            }
        };
        let established = self.state.initialized
            && (member.state.stage == Stage::Established
                || Check::EstablishInitialMembers.is_off());
        // Without a record that the cluster has formed, it could start again empty.
        let recorded = self.observation.marked_initialized
            || self.observation.recorded_id.is_some()
            || member.pod().is_some_and(|pod| pod.serving_label);
        let open = recorded
            && !awaits_users(self)
            && !self.observation.security.keep_out
            && !member.corrupt
            && !self.awaits_comparison(member);
        (
            voter,
            member.votes() && established && open && draining.is_none(),
        )
    }

    /// Whether clients stay with the others until this member's data has been compared.
    pub fn awaits_comparison(&self, member: &Member) -> bool {
        let unchecked = |m: &Member| {
            self.state
                .maintenance
                .unchecked
                .iter()
                .any(|name| name == m.name())
        };
        // Where most fail the check, the one that has not is the more likely to be wrong.
        let others = self.voters().filter(|m| !unchecked(m)).count();
        unchecked(member) && others >= quorum(self.voters().count())
    }
}

/// A quorum of the largest cluster that is in view: with the learner that is about to vote, and
/// with the voters that were lost and are not yet replaced.
pub fn min_available(view: &View) -> usize {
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

/// Unmanaged members count too, since a quorum is of all that etcd lists.
fn voters(view: &View) -> usize {
    view.membership
        .map_or(view.voters().count(), |m| m.voters().count())
}

/// Whether clients stay out because the data may hold credentials that were revoked. Those that
/// are being served already are not turned away.
pub fn awaits_users(view: &View) -> bool {
    let mut pods = view.members.iter().filter_map(|member| member.pod());
    view.state.restores.stale_users
        && !pods.any(|p| p.serving_label && p.timeline == view.state.timeline && !p.terminating)
        && Check::UsersFirst.is_on()
}
