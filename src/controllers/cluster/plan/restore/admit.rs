//! Which EtcdRestore begins, which waits, and which is refused.

use super::{
    report, stale,
    survivors::{Data, ON_FENCED_NODE, skipped},
};
use crate::{
    api::{NOT_RUN_AGAIN, Reason, RestorePhase},
    controllers::cluster::{
        model::{
            BackupSource, Check, ClusterState, Member, MemberState, Phase, Restoration,
            RestoreProgress, RestoreRequest, Stage, View,
        },
        plan::{gate, membership::join::with_new_members, step::Next, wait::Wait},
    },
};

/// The open requests, but for the one under way.
fn waiting<'a>(view: &'a View) -> impl Iterator<Item = &'a RestoreRequest> {
    let current = view.state.restores.current.as_ref();
    let requests = view.observation.restores.requests.iter();
    requests
        .filter(move |request| request.is_open() && current.is_none_or(|c| c.uid != request.uid))
}

pub fn refuse(view: &View) -> Option<Next> {
    let steps = waiting(view).filter_map(|request| {
        if let Some(result) = view.state.restores.unreported.get(&request.uid) {
            return report(request, result.clone());
        }
        let (reason, message) = refusal(view, request)?;
        report(
            request,
            RestoreProgress::new(RestorePhase::Failed, reason, message),
        )
    });
    Next::quietly(view.observation.unskipped(steps))
}

fn refusal(view: &View, request: &RestoreRequest) -> Option<(Reason, String)> {
    let (restores, cluster) = (&view.state.restores, &view.spec.name);
    let once = Check::RestoreOnce.is_on();
    let other_id = request.cluster_id.zip(view.cluster_id()).filter(|_| once);
    Some(if request.restored {
        (Reason::NotRunAgain, NOT_RUN_AGAIN.into())
    } else if request.phase() == RestorePhase::Started {
        let message = "The cluster state was lost while this restore ran, so it is not run again; \
                       if the cluster's status.clusterID still equals this restore's status.replacedClusterID, create another EtcdRestore";
        (Reason::RecordLost, message.into())
    } else if let Some((asked, is)) = other_id.filter(|(asked, is)| asked != is) {
        let message = format!(
            "Nothing was done: spec.clusterID is {asked:016x}, and {cluster} has the ID {is:016x}, so it may have been restored already"
        );
        (Reason::ClusterIDChanged, message)
    } else if request.cluster_id.is_none()
        && !request.recover
        && restores.done.contains(&request.name)
        && once
    {
        let message = "Nothing was done: an EtcdRestore of this name has restored the cluster before; \
                       to restore it again, set spec.clusterID or use another name";
        (Reason::AlreadyRestored, message.into())
    } else if let Some(current) = &restores.current {
        let message = format!(
            "EtcdRestore {} is under way; wait for it, or delete it",
            current.name
        );
        (Reason::AnotherRestore, message)
    } else if view.state.standby.following().is_some() || view.state.standby.demotion().is_some() {
        let message = format!(
            "{cluster} is a standby, or is becoming one; restore the primary, or promote this cluster first"
        );
        (Reason::ClusterIsStandby, message)
    } else if !view.takes_restores() {
        let message = format!(
            "{cluster} has not formed; a new cluster starts from a backup with spec.bootstrap.restore, or with an EtcdRestore once it reports BackupsExist"
        );
        (Reason::ClusterNotFormed, message)
    } else if !view.state.initialized && request.cluster_id.is_some() {
        let message = format!(
            "Nothing was done: {cluster} is new and has no ID, so spec.clusterID names another cluster; remove it to restore into this one"
        );
        (Reason::ClusterIDChanged, message)
    } else if let Some(objection) = stale::halted(view).or_else(|| stale::expired(view, request)) {
        objection
    } else if request.recover && view.membership.is_some() {
        let message = format!(
            "{cluster} has a quorum, so there is nothing to recover; to roll it back, leave out spec.recover"
        );
        (Reason::HasQuorum, message)
    } else {
        match &request.source {
            BackupSource::Unusable(why) => (Reason::NoSource, why.clone()),
            BackupSource::None if !request.recover => {
                let message =
                    format!("{cluster} has no spec.backup; set spec.source or spec.snapshotRef");
                (Reason::NoSource, message)
            }
            _ => return None,
        }
    })
}

pub fn accept(view: &View) -> Option<Next> {
    // One that should have failed may still be open, if its status cannot be written.
    let waiting = |view| waiting(view).filter(move |request| refusal(view, request).is_none());
    let obstacle = |request: &RestoreRequest| {
        match &request.source {
        BackupSource::Awaited(what) => Some((Reason::WaitingForSnapshot, what.clone())),
        // A cluster that resumes from its claims may be one that this request has restored already.
        _ if request.cluster_id.is_some() && view.cluster_id().is_none() && !view.members.is_empty() => Some((
            Reason::WaitingForMember,
            "No member has told its cluster ID, so spec.clusterID cannot be checked; if none can start, create an EtcdRestore without it".into(),
        )),
        _ if request.force => None,
        _ => (view.fencing_obstacle(request.recover))
            .or_else(|| view.unreadable_survivor().filter(|_| request.recover)),
    }
    };
    if let Some(request) = waiting(view).find(|request| obstacle(request).is_none()) {
        return begin(view, request);
    }
    let reports = waiting(view).filter_map(|request| {
        let (reason, message) = obstacle(request)?;
        report(
            request,
            RestoreProgress::new(RestorePhase::Pending, reason, message),
        )
    });
    Next::quietly(reports.collect()).or_else(|| {
        let request = waiting(view).next()?;
        Some(Next::Wait(Wait::RestorePending {
            name: request.name.clone(),
            why: obstacle(request)?.1,
        }))
    })
}

fn begin(view: &View, request: &RestoreRequest) -> Option<Next> {
    let (mut state, stored) = first_member(view)?;
    let (mut stopped, mut survivors, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    // A login takes a quorum, and a survivor that runs on may hold the only node that is left.
    let facts = &view.observation.restores;
    let may_stream = !facts.needs_login && !facts.one_per_node;
    // A learner sends no snapshot, so its volume is read.
    let streams = |m: &Member| may_stream && m.facts.answer.is_some() && m.votes();
    for member in (view.members.iter()).filter(|member| request.recover && !streams(member)) {
        let name = member.name();
        let may_stop = gate::may_stop_for_restore(view, member, request.force);
        stopped.extend(may_stop.then(|| name.to_owned()));
        match view.data_of(member) {
            Data::None => {}
            Data::OnFencedNode => warnings.push(skipped(name, ON_FENCED_NODE)),
            Data::OnVolume if may_stop => survivors.push(name.to_owned()),
            // Its revision is known, and expected of the other sources.
            _ if member.facts.answer.is_some() => {}
            _ => warnings.push(format!(
                "{name} may have newer data, but {}",
                member.problem()
            )),
        }
    }
    let phase = match survivors.is_empty() {
        true => Phase::Building,
        false => Phase::Reading,
    };
    let message = format!(
        "Starting EtcdRestore {}, with {} as the new first member",
        request.name, stored.name
    );
    state
        .draining
        .take_if(|_| view.state.maintenance.current_member.is_none());
    let floor = view.known_revision().max(state.restores.first_revision);
    let sound = view.revision_among(|member| request.recover && !member.corrupt);
    state.restores.current = Some(Restoration {
        uid: request.uid.clone(),
        name: request.name.clone(),
        recover: request.recover,
        phase,
        since: view.now,
        token: format!("{}-{}-{}", view.spec.namespace, stored.name, request.uid),
        timeline: state.timeline + 1,
        // Its volume must tell the version from the start, in case the cluster state is lost.
        member: MemberState {
            ran: Some(stored.template.version()),
            ..stored
        },
        replaced_id: view.cluster_id(),
        floor: if Check::RevisionFloor.is_on() {
            floor
        } else {
            0
        },
        expected: sound,
        inherits_lineage: request.source == BackupSource::Own,
        stopped,
        survivors,
        warnings,
        report: None,
    });
    Next::with_event(vec![state.into()], Reason::Restoring, message)
}

/// Its etcd first runs when the old members are gone, so an untried template waits for the roll.
fn first_member(view: &View) -> Option<(ClusterState, MemberState)> {
    let (mut state, _) = with_new_members(view, 1, &Stage::Planned);
    let mut member = state.members.pop()?;
    let untried = !view.is_known_good(&member.template) && Check::KnownGoodStart.is_on();
    if let Some(working) = (view.voters()).find(|m| untried && m.healthy && m.state.known_good) {
        member.template = working.state.template.clone();
    }
    member.known_good = view.is_known_good(&member.template);
    Some((state, member))
}
