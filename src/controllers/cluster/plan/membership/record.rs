//! Brings the cluster state up to date with what was observed.

use crate::{
    api::{MemberTls, names},
    controllers::cluster::{
        model::{
            ClusterState, MemberState, Observation, PodState, Spec, Stage, Template, View,
            VolumeFacts,
        },
        plan::{
            gate,
            step::{Next, Step},
        },
    },
};

/// Retires a member that has started, and that etcd no longer lists.
pub fn retire(view: &View) -> Option<Next> {
    let mut started = view
        .members
        .iter()
        .filter(|m| m.state.stage != Stage::Planned);
    let permit = started.find_map(|member| gate::retire(view, member, view.state))?;
    Next::quietly(vec![Step::Retire(permit)])
}

pub fn record(view: &View) -> Option<Next> {
    let mut state = view.state.clone();
    state.assigned_ids = view.observation.assigned_ids.or(state.assigned_ids);
    for (stored, member) in state
        .members
        .iter_mut()
        .filter(|stored| stored.stage != Stage::Retired)
        .zip(&view.members)
    {
        stored.listed |= member.facts.object.is_some();
        if stored.stage != Stage::Planned {
            stored.id = stored.id.or(member.id());
            stored.voter = member.votes();
        }
        if let Some(answer) = member
            .answer()
            .filter(|answer| Some(answer.member_id) == stored.id)
        {
            stored.ran = answer.version.parse().ok().or(stored.ran);
        }
        match member.pod().map(|pod| (&pod.state, &pod.node)) {
            Some((PodState::Running, node)) => stored.node = Some(node.clone()),
            Some((PodState::Ended, node)) if stored.node.as_ref() == Some(node) => {
                stored.node = None
            }
            _ => {}
        }
        // The spec has taken back a template that the member was given and never ran.
        if member.healthy && !member.runs(&stored.template) && member.runs(&view.wanted) {
            stored.adopt(&view.wanted);
        }
        // A learner is healthy without being ready, and its sidecar may never let it be.
        let held_up = member.pod().is_some_and(|pod| pod.holdup.is_some());
        stored.known_good |= member.healthy && member.runs(&stored.template) && !held_up;

        // A member that its peers hear and its kubelet finds ready is only out of our own reach.
        // Without a quorum the clock stops, so that after a blackout nobody is replaced at once.
        let fine = member.healthy || (view.is_connected(member) && member.is_ready());
        let is_defragmenting = (view.state.maintenance.current_member.iter())
            .any(|current| current.member == stored.name);
        let down = !fine
            && !is_defragmenting
            && member.votes()
            && view.membership.is_some()
            && !view.has_shared_fault(member);
        if fine && view.is_down_for_good(member) {
            stored.returned = Some(view.now);
        }
        stored.down_since = down.then(|| stored.down_since.unwrap_or(view.now));
    }
    if state.initialized {
        add_unknown_members(view.observation, &mut state);
        if let Some(membership) = view.membership {
            state.cluster_id = Some(membership.cluster_id);
            state.size = state
                .size
                .max(membership.voters().count())
                .min(view.spec.replicas.max(1));
            if view.new_members().next().is_none()
                && membership.voters().count() >= view.spec.replicas
            {
                state.failed_joins = 0;
            }
        }
    }
    (state != *view.state).then(|| Next::Do(vec![state.into()], None))
}

/// Adds an established member for each Pod, volume or EtcdMember that the state does not list. If
/// etcd then says that it is no member, it retires like any other.
pub fn add_unknown_members(observation: &Observation, state: &mut ClusterState) {
    let spec = &observation.spec;
    let asked = spec.template_for(state);
    for (name, facts) in &observation.members {
        let other_timeline = facts
            .volume
            .as_ref()
            .is_some_and(|volume| volume.timeline != state.timeline);
        let leaving = facts
            .volume
            .as_ref()
            .is_none_or(|volume| volume.terminating)
            && facts.pod.as_ref().is_none_or(|pod| pod.terminating)
            && facts
                .object
                .as_ref()
                .is_none_or(|object| object.terminating);
        let apart = facts.retained().is_some() || state.restores.accounts_for(name);
        if other_timeline
            || apart
            || observation.unreadable_member(name)
            || leaving
            || state.member(name).is_some()
        {
            continue;
        }
        let ran = facts.volume.as_ref().and_then(|volume| volume.ran);
        let template = match &facts.object {
            Some(object) => object.template.clone(),
            None => template_for_volume(spec, asked, facts.volume.as_ref()),
        };
        let mut member =
            MemberState::new(name.clone(), Stage::Established, template, observation.now);
        member.ran = ran;
        // Until etcd can say, assume what keeps clients and the disruption budget as they are.
        member.voter = facts.pod.as_ref().is_none_or(|pod| pod.voter_label);
        state.members.push(member);
        let ordinal = names::ordinal(&spec.name, name);
        state.next_ordinal = state
            .next_ordinal
            .max(ordinal.map_or(0, |n| n.saturating_add(1)));
    }
}

/// `asked`, but for what would keep a member from starting on this volume and finding its peers.
fn template_for_volume(spec: &Spec, asked: &Template, volume: Option<&VolumeFacts>) -> Template {
    let newer = (volume.and_then(|it| it.ran)).filter(|it| it.series() > asked.version().series());
    let template = newer.map_or(asked.clone(), |it| {
        asked.with_release(it, Default::default())
    });
    match volume.and_then(|it| it.peer_https) {
        Some(https) if asked.tls.has_peer_certificate() && https != asked.tls.peer_https() => {
            let tls = MemberTls {
                peer_plaintext: !https,
                ..(*asked.tls).clone()
            };
            template.with_other_tls(tls, spec.restart.as_ref())
        }
        _ => template,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::fixture::Fixture;

    #[test]
    fn a_member_that_only_its_claim_tells_of_listens_with_that_claims_scheme() {
        let mut cluster = Fixture::running(serde_json::json!({"version": "3.6.14"}));
        let spec = &mut cluster.0.spec;
        spec.template = spec.template.with_tls(MemberTls {
            peer_auto_tls: true,
            peer_plaintext: true,
            ..Default::default()
        });
        for (member, https) in [Some(true), Some(false), None].into_iter().enumerate() {
            let facts = cluster.facts(member);
            (facts.object, facts.volume.as_mut().unwrap().peer_https) = (None, https);
        }
        let mut state = ClusterState {
            default_quota: true,
            members: Vec::new(),
            ..cluster.state().clone()
        };
        add_unknown_members(&cluster.0, &mut state);
        let schemes = state.members.iter().map(|it| it.template.tls.peer_scheme());
        assert_eq!(Vec::from_iter(schemes), ["https", "http", "http"]);
    }
}
