//! The labels that the client Service and the disruption budget select, and the budget itself.

use crate::controllers::cluster::{
    model::{View, min_available},
    plan::step::{Next, Step},
};

pub fn sync(view: &View) -> Option<Next> {
    let min_available = min_available(view);
    let budget_is_low = view.observation.cannot_raise_budget(min_available);
    let (mut dropping, mut adding) = (Vec::new(), Vec::new());
    for member in &view.members {
        let Some(pod) = member.pod().filter(|pod| !pod.terminating) else {
            continue;
        };
        let (voter, serving) = view.labels(member);
        let voter = voter && (member.votes() || pod.voter_label || !budget_is_low);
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
    let budget =
        (view.observation.budget != Some(min_available)).then_some(Step::Budget { min_available });
    Next::quietly(
        view.observation
            .unskipped(dropping.into_iter().chain(budget).chain(adding)),
    )
}
