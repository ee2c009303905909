//! From a primary to a standby: a snapshot, the freeze, the last revision in every log, and the stop.

use crate::{
    agent_api::{AuthRevision, ClusterId, DemotionToken},
    api::{Reason, Version, names},
    controllers::cluster::{
        model::{Asked, Check, Demoted, Demotion, DemotionPhase, Following, Role, Snapshots, View},
        plan::{
            gate,
            step::{Next, Step},
            wait::Wait,
        },
    },
    etcd::Freeze,
};
use std::time::Duration;

/// A call that ended an earlier freeze may still be on its way, and must not end this one.
const BEFORE_FREEZE: Duration = Duration::from_secs(10);
const AFTER_FAILED_SNAPSHOT: Duration = Duration::from_secs(60);

fn is_asked(view: &View) -> bool {
    view.observation.standby.asked == Some(Asked::Follow)
}

fn waiting(reason: Reason, message: impl Into<String>) -> Option<Next> {
    Some(Next::Wait(Wait::Demoting {
        reason,
        message: message.into(),
    }))
}

fn enter(
    view: &View,
    demotion: Demotion,
    reason: Reason,
    message: impl Into<String>,
) -> Option<Next> {
    let state = view.with_role(Role::Demoting(demotion));
    Next::with_event(vec![state.into()], reason, message.into())
}

/// The phases in which the members run, and are healed as ever.
pub fn demote(view: &View) -> Option<Next> {
    let facts = &view.observation.standby;
    if !is_asked(view) || !view.state.initialized || view.state.restores.current.is_some() {
        return None;
    }
    if let Some(refusal) = &facts.refusal {
        return waiting(Reason::DemotionRefused, refusal);
    }
    let demotion = view.state.standby.demotion();
    if view.membership.is_none() {
        let phase = DemotionPhase::Stopping(None);
        let stopping = Demotion {
            phase,
            since: view.now,
            auth: AuthRevision::default(),
        };
        let message = "The quorum is lost for good, so this cluster becomes a standby without a demotionToken";
        return enter(view, stopping, Reason::Stopping, message).filter(|_| view.is_quorum_gone());
    }
    if view
        .members
        .iter()
        .any(|it| it.state.ran.is_some_and(|ran| ran < Version::new(3, 5, 0)))
    {
        let message = "etcd 3.4 does not tell when users and roles change, so it cannot hand them over; upgrade to 3.5";
        return waiting(Reason::DemotionRefused, message);
    }
    let (Some(auth), Some(freeze)) = (facts.auth, view.observation.maintenance.freeze) else {
        let reason = if view.state.standby.freezes() {
            Reason::Freezing
        } else {
            Reason::Saving
        };
        return waiting(
            reason,
            "Waiting for the leader to answer, to become a standby",
        );
    };
    let save = |phase, message| {
        enter(
            view,
            Demotion {
                phase,
                since: view.now,
                auth,
            },
            Reason::Saving,
            message,
        )
    };
    let Some(demotion) = demotion else {
        let is_settled = freeze == Freeze::Off || view.observation.wants_freeze();
        return save(
            DemotionPhase::Saving,
            "Taking a snapshot, to become a standby",
        )
        .filter(|_| is_settled);
    };
    let early = match demotion.phase {
        DemotionPhase::Saving => DemotionPhase::Saving,
        _ => DemotionPhase::Freezing,
    };
    if auth != demotion.auth && Check::UsersInSnapshot.is_on() {
        return save(
            early,
            "Taking another snapshot, since users or roles have changed",
        );
    }
    let saving = |message| match early {
        DemotionPhase::Saving => {
            waiting(Reason::Saving, format!("{message}; writes go on meanwhile"))
        }
        _ => waiting(
            Reason::Saving,
            format!("{message}; writes are refused meanwhile, until spec.standby is undone"),
        ),
    };
    match facts.snapshots.as_ref()? {
        Snapshots::Missing => Next::quietly(vec![Step::TakeDemotionSnapshots]),
        Snapshots::Failed(_) if view.has_passed(AFTER_FAILED_SNAPSHOT, demotion.since) => {
            save(early, "Taking the snapshot again")
        }
        Snapshots::Running(state) | Snapshots::Failed(state) => saving(format!(
            "Every backup folder needs a snapshot before this cluster becomes a standby: {state}"
        )),
        Snapshots::Complete => after_snapshots(view, demotion, freeze),
    }
}

fn after_snapshots(view: &View, demotion: &Demotion, freeze: Freeze) -> Option<Next> {
    let facts = &view.observation.standby;
    let go = |phase, reason, message: String| {
        enter(
            view,
            Demotion {
                phase,
                ..demotion.clone()
            },
            reason,
            message,
        )
    };
    let is_frozen = freeze == Freeze::Enforced || Check::FreezeBeforeToken.is_off();
    let last = facts.last_revision.filter(|_| is_frozen);
    match demotion.phase {
        DemotionPhase::Saving if facts.is_held => {
            let annotation = names::HOLD_DEMOTION_ANNOTATION;
            let message = format!(
                "The snapshot is taken, and writes go on until the annotation {annotation} is removed; \
                 `kubectl etcd switchover` does that"
            );
            waiting(Reason::DemotionHeld, message)
        }
        DemotionPhase::Saving if !view.has_passed(BEFORE_FREEZE, demotion.since) => waiting(
            Reason::Saving,
            "The snapshot is taken, and writes are about to stop",
        ),
        DemotionPhase::Saving => go(
            DemotionPhase::Freezing,
            Reason::Freezing,
            "Stopping writes, to become a standby".into(),
        ),
        DemotionPhase::Freezing => {
            let Some((revision, hash)) = last.zip(facts.hash) else {
                return waiting(
                    Reason::Freezing,
                    "Waiting for writes to stop, and for the hash of the data",
                );
            };
            let token = DemotionToken {
                timeline: ClusterId(view.membership?.cluster_id),
                revision,
                compacted: hash.compact_revision.max(0),
                hash: hash.hash,
                auth: demotion.auth,
            };
            go(
                DemotionPhase::Archiving(token),
                Reason::Archiving,
                format!("Writes have stopped at revision {revision}"),
            )
        }
        DemotionPhase::Archiving(token) => match last {
            Some(revision) if revision != token.revision => go(
                DemotionPhase::Freezing,
                Reason::Freezing,
                "The freeze had lapsed, and writes went on".into(),
            ),
            Some(revision) if facts.archived >= last || Check::ArchivesLastRevision.is_off() => {
                let message = format!("Revision {revision} is archived; stopping the members");
                go(
                    DemotionPhase::Stopping(Some(token)),
                    Reason::Stopping,
                    message,
                )
            }
            _ => {
                let message = format!(
                    "Writes are refused until the log of every backup folder has revision {}, or spec.standby is undone",
                    token.revision
                );
                waiting(Reason::Archiving, message)
            }
        },
        DemotionPhase::Stopping(_) => None,
    }
}

/// Calls a demotion off, or ends it.
pub fn stop(view: &View) -> Option<Next> {
    let (demotion, observation) = (view.state.standby.demotion()?, view.observation);
    let next = match demotion.phase {
        _ if !is_asked(view) => {
            let message = "The demotion is called off, and nothing is lost".into();
            Next::with_event(
                vec![view.with_role(Role::Primary).into()],
                Reason::DemotionCancelled,
                message,
            )
        }
        DemotionPhase::Stopping(token) => stop_members(view, demotion, token),
        _ => None,
    };
    next.map(|next| observation.or_blocked(next))
}

fn stop_members(view: &View, demotion: &Demotion, token: Option<DemotionToken>) -> Option<Next> {
    let facts = &view.observation.standby;
    let running = || view.members.iter().filter(|it| it.has_staying_pod());
    // The manager may have been away since the token was made.
    let may_serve = match view.membership {
        Some(_) => running().count() > 0,
        None => token.is_some() && view.could_be_a_quorum(|it| it.has_staying_pod()),
    };
    if may_serve {
        let now = facts.last_revision.zip(facts.auth);
        let is_frozen = view.observation.maintenance.freeze == Some(Freeze::Enforced);
        let is_same = token.is_some_and(|it| now == Some((it.revision, it.auth)));
        if !(is_same && is_frozen) && Check::FreezeBeforeToken.is_on() {
            let phase = if token.is_some() {
                DemotionPhase::Freezing
            } else {
                DemotionPhase::Saving
            };
            let message = "Checking again that no write has been taken";
            return enter(
                view,
                Demotion {
                    phase,
                    ..demotion.clone()
                },
                Reason::Freezing,
                message,
            );
        }
    }
    let stops = running().filter_map(|member| gate::demote(view, member).map(Step::KillPod));
    if let Some(next) = Next::quietly(stops.collect()) {
        return Some(next);
    }
    let members = view
        .state
        .members
        .iter()
        .map(|it| it.name.clone())
        .collect();
    let demoted = Some(Demoted {
        token,
        at: view.now,
        members,
    });
    let mut state = view.with_role(Role::Standby(Following {
        demoted,
        since: view.now,
        ..Following::default()
    }));
    (state.members, state.draining, state.maintenance) = Default::default();
    (state.restores.stale_users, state.restores.quorum_lost_since) = (true, None);
    match gate::switch(view, false, state) {
        Some(permit) => {
            let message = "The members have stopped, and this cluster is a standby".into();
            Next::with_event(vec![Step::SwitchTimeline(permit)], Reason::Demoted, message)
        }
        None if view.could_be_a_quorum(|it| view.unreachable_node(it).is_some()) => {
            let message = "The members cannot be seen to stop, since their nodes are unreachable; for each node that is \
                certainly off, run `kubectl taint node NODE node.kubernetes.io/out-of-service=:NoExecute`";
            Some(super::wait(Reason::WaitingForProof, message))
        }
        None => view.between_roles().map(Next::Wait),
    }
}
