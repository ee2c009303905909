//! From a standby to a primary. The agent proves and builds the data, and one write to the cluster
//! state then makes its volume the first member's.

use super::{
    follow::{obstacle, with},
    wait,
};
use crate::{
    agent_api::{Ancestry, ClusterId, DemotionToken, Promoted, Promotion},
    api::{Reason, names, parse_cluster_id},
    controllers::cluster::{
        model::{
            Asked, Check, ClusterState, Following, Part, Role, Stage, StandbyAgent, UNCLAIMED, View,
        },
        plan::{
            gate,
            restore::{align_users, retain},
            security,
            step::{Next, Step},
        },
    },
};
use std::time::Duration;

/// After this the first member is left to the ordinary rules.
const TO_START: Duration = Duration::from_mins(1);

/// `None` if the standby is only to follow, and does.
pub(super) fn next(
    view: &View,
    following: &Following,
    member: &str,
    agent: &StandbyAgent,
    asked: &Asked,
) -> Option<Next> {
    let facts = &view.observation.standby;
    let allowed = allowed(view, following, asked);
    let is_forced = allowed == Ok(Some(None));
    let from_own_folder = match is_forced {
        true if following.from_own_folder => Some(true),
        true => is_own_data_newer(view, following),
        false => Some(false),
    };
    if let Some(from_own_folder) = from_own_folder.filter(|it| *it != following.from_own_folder) {
        return Next::quietly(vec![with(
            view,
            Following {
                from_own_folder,
                ..following.clone()
            },
        )]);
    }
    let wanted = allowed.clone().ok().flatten().map(|token| Promotion {
        token,
        name: member.into(),
        peer_url: view.spec.peer_url_of(&view.future_member(member)),
        cluster_token: format!("{}-{}", view.spec.token, following.since.as_millisecond()),
    });
    if let Some(promoted) = facts.reported().and_then(|it| it.promoted.as_ref()) {
        let is_same = |it: &Promotion| {
            (it.token, &it.peer_url) == (promoted.promotion.token, &promoted.promotion.peer_url)
        };
        return match wanted.as_ref().is_some_and(is_same) {
            true => switch(view, member, agent, promoted),
            false => abandon(view, following, member),
        };
    }
    let is_due = from_own_folder.is_some_and(|own| !own || has_own_last_revision(view, following));
    let promotion = wanted.filter(|_| is_due && view.refusal.is_none());
    if agent.promotion != promotion && !agent.terminating {
        let agent = agent.reference.name.clone();
        return Next::quietly(vec![Step::OrderPromotion { agent, promotion }]);
    }
    match allowed {
        Ok(None) => None,
        Err(refusal) => Some(wait(Reason::PromotionRefused, refusal)),
        Ok(Some(_)) => view.spec_refused().map(Next::Wait).or_else(|| {
            let cause = obstacle(view, Duration::ZERO).map(|cause| format!(": {cause}"));
            Some(wait(
                Reason::PromotingStandby,
                format!("Promoting the standby{}", cause.unwrap_or_default()),
            ))
        }),
    }
}

/// The promotion that the spec asks for, with its token unless it is forced.
fn allowed(
    view: &View,
    following: &Following,
    asked: &Asked,
) -> Result<Option<Option<DemotionToken>>, String> {
    let (state, is_demoted) = (&view.state.standby, view.state.initialized);
    match asked {
        Asked::Follow => Ok(None),
        Asked::Switchover(Err(why)) => Err(format!("spec.standby.promotionToken is no token: {why}")),
        Asked::Switchover(Ok(token)) if Some(token.timeline.0) == view.cluster_id() => {
            let remedy = following.demoted.as_ref().map_or("", |_| "; if that site will never serve, set forcePromotion here");
            Err(format!("spec.standby.promotionToken is this cluster's own, and is for the other site{remedy}"))
        }
        Asked::Switchover(Ok(token)) if state.used_tokens.contains(&token.timeline) && Check::TokenOnce.is_on() => Err(
            "spec.standby.promotionToken has promoted this cluster before, and a token works once; remove it, or give the other site's present demotionToken".into(),
        ),
        Asked::Switchover(Ok(token)) => Ok(Some(Some(*token))),
        Asked::Failover { is_confirmed: false } if state.was_forced && is_demoted && Check::FailoverOnce.is_on() => Err(format!(
            "forcePromotion has promoted this cluster before, and may have come back with a revert; remove it or, \
             to fail over again, run `kubectl etcd promote {} -n {}` or set the annotation {} to status.clusterID",
            view.spec.name,
            view.spec.namespace,
            names::CONFIRM_FAILOVER_ANNOTATION
        )),
        Asked::Failover { .. } => Ok(Some(None)),
    }
}

/// Whether the other site has nothing later than what this cluster stopped with. `None` is not known yet.
fn is_own_data_newer(view: &View, following: &Following) -> Option<bool> {
    let Some(demoted) = &following.demoted else {
        return Some(false);
    };
    let report = view
        .observation
        .standby
        .reported()
        .filter(|it| it.is_settled)?;
    Some(report.data.as_ref().is_none_or(|data| {
        let has_ended = view.state.standby.used_tokens.contains(&data.timeline)
            || Some(data.timeline.0) == view.cluster_id();
        view.succeeded_at().is_none() && (has_ended || data.time < demoted.at)
    }))
}

/// A snapshot alone lacks the writes that came between it and the freeze.
fn has_own_last_revision(view: &View, following: &Following) -> bool {
    let token = following.demoted.as_ref().and_then(|it| it.token);
    let data = view.observation.standby.data();
    token.is_none_or(|token| {
        data.is_some_and(|it| it.timeline == token.timeline && it.revision >= token.revision)
    })
}

/// The agent has carried out an order that the spec no longer gives, and follows nothing now.
fn abandon(view: &View, following: &Following, member: &str) -> Option<Next> {
    let steps = vec![
        retain(member, Part::Volume, Some(UNCLAIMED.into())),
        with(
            view,
            Following {
                member: None,
                ..following.clone()
            },
        ),
    ];
    let message = format!(
        "The promotion was changed after the data of {member} had been built; retaining its volume, and following on a new one"
    );
    Next::with_event(steps, Reason::Standby, message)
}

fn switch(view: &View, name: &str, agent: &StandbyAgent, promoted: &Promoted) -> Option<Next> {
    let Promoted { promotion, report } = promoted;
    let mut member = view.future_member(name);
    member.enter_as_voter(Stage::Established, view.now);
    let mut state = ClusterState {
        token: promotion.cluster_token.clone(),
        timeline: view.state.timeline + 1,
        initialized: true,
        cluster_id: report.cluster_id.as_deref().and_then(parse_cluster_id),
        size: 0,
        failed_joins: 0,
        members: vec![member],
        ..view.with_role(Role::Promoted {
            since: view.now,
            node: agent.node.clone(),
        })
    };
    // Its own folder belongs to the lineage that it has.
    let lineage = report.lineage.clone().filter(|_| !view.state.initialized);
    state.lineage = lineage.unwrap_or(state.lineage);
    let (restores, standby) = (&mut state.restores, &mut state.standby);
    restores.ancestry.parent = report.parent;
    (restores.ancestry.predecessors).splice(..0, view.cluster_id().map(ClusterId));
    restores
        .ancestry
        .predecessors
        .truncate(Ancestry::REMEMBERED);
    (restores.first_revision, restores.stale_users) = (report.revision, true);
    (standby.used_tokens).splice(..0, promotion.token.map(|token| token.timeline));
    standby.used_tokens.truncate(Ancestry::REMEMBERED);
    standby.was_forced = promotion.token.is_none();
    let (restored, raised) = (report.restored_revision, report.revision);
    let message = match promotion.token {
        Some(_) => format!(
            "Promoted at revision {restored}, with the very data that the old primary stopped with"
        ),
        None => format!(
            "Promoted by force with revision {restored}, to go on from revision {raised}; later writes are lost"
        ),
    };
    // The label goes first. Were the cluster state lost, the new timeline would then be the one found.
    let steps = vec![
        retain(name, Part::Volume, None),
        Step::SwitchTimeline(gate::switch(view, false, state)?),
    ];
    Next::with_event(steps, Reason::PromotingStandby, message)
}

/// Lets clients in before the cluster grows, since they are waiting.
pub fn start(view: &View) -> Option<Next> {
    let agents = view
        .observation
        .standby
        .agents
        .iter()
        .filter(|it| !it.terminating);
    let ends = agents.map(|agent| Step::EndStandbyAgent(agent.reference.clone()));
    let ends = view.observation.unskipped(ends);
    let Role::Promoted { since, .. } = view.state.standby.role else {
        return Next::quietly(ends).or_else(|| remember(view));
    };
    let serves =
        (view.members.iter()).any(|it| it.healthy && it.pod().is_some_and(|pod| pod.serving_label));
    if serves || view.has_passed(TO_START, since) {
        return Next::quietly(vec![view.with_role(Role::Primary).into()]);
    }
    (Next::quietly(ends).or_else(|| security::authenticate(view)))
        .or_else(|| align_users(view))
        .or_else(|| view.between_roles().map(Next::Wait))
}

/// What a primary's spec asks has been spent, even if not on it: a revert may bring it back.
fn remember(view: &View) -> Option<Next> {
    let mut state = view.state.clone();
    let standby = &mut state.standby;
    match view
        .observation
        .standby
        .asked
        .as_ref()
        .filter(|_| view.state.initialized)?
    {
        Asked::Failover { .. } => standby.was_forced = true,
        Asked::Switchover(Ok(token)) if !standby.used_tokens.contains(&token.timeline) => {
            standby.used_tokens.insert(0, token.timeline);
            standby.used_tokens.truncate(Ancestry::REMEMBERED);
        }
        _ => {}
    }
    (state != *view.state).then(|| Next::Do(vec![state.into()], None))
}
