//! Rollback and recovery from lost quorum, which are one mechanism: build and verify a new first
//! member, stop the old members, and start the new one in a new timeline. The ordinary rules then
//! grow the cluster.

mod admit;
mod automatic;
mod build;
mod save;
mod stale;
mod survivors;
mod switch;

use super::{
    gate,
    maintenance::defrag,
    step::{Next, Step},
    wait::Wait,
};
use crate::{
    api::{Reason, RestorePhase},
    controllers::cluster::model::{
        BUILDING, CORRUPT, Check, ClusterState, Part, Phase, Restoration, RestoreProgress,
        RestoreRequest, UNCLAIMED, View, retained_for,
    },
};

/// Fails what may not run now. If it waited, it could run weeks later.
pub fn refuse(view: &View) -> Option<Next> {
    stale::cancel(view).or_else(|| admit::refuse(view))
}

pub fn next(view: &View) -> Option<Next> {
    if !view.takes_restores() {
        return None;
    }
    let observation = view.observation;
    let possible = |next| observation.unless_refused(next);
    clean_up(view)
        .and_then(possible)
        .or_else(|| match Run::current(view) {
            // No other change to the cluster may overtake a restore.
            Some(run) => go_on(view, &run).map(|next| observation.or_blocked(next)),
            None => admit::accept(view)
                .and_then(possible)
                .or_else(|| automatic::recover(view)),
        })
}

/// Waits for as long as it takes: root's password may be unknown until a person supplies it.
pub fn align_users(view: &View) -> Option<Next> {
    let security = &view.observation.security;
    let can = view.state.initialized && view.membership.is_some() && !security.auth_unsettled;
    if !can || !view.state.restores.stale_users {
        return None;
    }
    let mut state = view.state.clone();
    state.restores.stale_users = false;
    Next::quietly(vec![Step::AlignUsers, state.into()])
}

fn go_on(view: &View, run: &Run) -> Option<Next> {
    let current_member = view.membership.and_then(|_| defrag::follow(view));
    if let Some(plan) = current_member.or_else(|| defrag::abort(view)) {
        return Some(plan);
    }
    run.end_jobs().or_else(|| match &run.record.phase {
        Phase::Reading => run.cancel().or_else(|| run.read()),
        Phase::Building => run.cancel().or_else(|| run.build()),
        Phase::Stopping => run.stop(),
        Phase::Starting => run.start(),
        Phase::Abandoned { reason, message } => run.finish_abandoned(*reason, message),
    })
}

/// The restore that is under way.
struct Run<'a> {
    view: &'a View<'a>,
    record: &'a Restoration,
    /// `None` once it is deleted.
    request: Option<&'a RestoreRequest>,
}

impl<'a> Run<'a> {
    fn current(view: &'a View<'a>) -> Option<Self> {
        let record = view.state.restores.current.as_ref()?;
        let requests = &view.observation.restores.requests;
        Some(Self {
            view,
            record,
            request: requests.iter().find(|request| request.uid == record.uid),
        })
    }

    fn is_forced(&self) -> bool {
        self.request.is_some_and(|request| request.force)
    }

    fn with(&self, change: impl FnOnce(&mut Restoration)) -> ClusterState {
        let mut state = self.view.state.clone();
        change(state.restores.current.insert(self.record.clone()));
        state
    }

    fn entering(&self, phase: Phase, change: impl FnOnce(&mut Restoration)) -> ClusterState {
        self.with(|record| {
            (record.phase, record.since) = (phase, self.view.now);
            change(record);
        })
    }

    fn report(&self, phase: RestorePhase, reason: Reason, message: &str) -> Option<Step> {
        let step = report(self.request?, RestoreProgress::new(phase, reason, message))?;
        // A request that has not been marked as started could run twice.
        let needed = self.request?.phase() == RestorePhase::Pending;
        (needed || !self.view.observation.skips(&step)).then_some(step)
    }

    /// Says the same on the EtcdRestore and on the cluster. No other change to the cluster begins.
    fn wait(&self, reason: Reason, doing: impl Into<String>) -> Option<Next> {
        let doing = doing.into();
        let wait = Wait::Restoring {
            name: self.record.name.clone(),
            doing: doing.clone(),
        };
        Some(match self.report(RestorePhase::Started, reason, &doing) {
            Some(step) => Next::Do(vec![step], None),
            None => Next::Wait(wait),
        })
    }

    fn abandon(&self, reason: Reason, message: String) -> Option<Next> {
        let event = format!("Giving up EtcdRestore {}: {message}", self.record.name);

        let state = self.entering(Phase::Abandoned { reason, message }, |record| {
            record.report = None;
        });
        Next::with_event(vec![state.into()], Reason::RestoreAbandoned, event)
    }

    fn finish_abandoned(&self, reason: Reason, message: &str) -> Option<Next> {
        let mut steps = discard(
            self.view,
            &self.record.member.name,
            &[Part::Pod, Part::Volume],
        );
        steps.extend(self.finish(RestorePhase::Failed, reason, message));
        Next::quietly(steps)
    }

    /// The status comes first: a request that has started and has no record is taken for lost.
    fn finish(&self, phase: RestorePhase, reason: Reason, message: &str) -> Vec<Step> {
        let mut state = self.view.state.clone();
        state.restores.current = None;
        let report = self.report(phase, reason, message);
        let requests = &self.view.observation.restores.requests;
        let unreported = &mut state.restores.unreported;
        unreported.retain(|uid, _| requests.iter().any(|it| it.uid == *uid && it.is_open()));
        if report.is_none() && self.request.is_some_and(RestoreRequest::is_open) {
            unreported.insert(
                self.record.uid.clone(),
                RestoreProgress::new(phase, reason, message),
            );
        }
        report.into_iter().chain([state.into()]).collect()
    }
}

fn report(request: &RestoreRequest, progress: RestoreProgress) -> Option<Step> {
    let news = request.is_open() && request.progress.as_ref() != Some(&progress);
    let (uid, name) = (request.uid.clone(), request.name.clone());
    news.then_some(Step::ReportRestore {
        uid,
        name,
        progress,
    })
}

/// Deletes these objects of a name that the cluster state lacks. One that cannot be deleted is left
/// to [`clean_up`].
pub(super) fn discard(view: &View, member: &str, parts: &[Part]) -> Vec<Step> {
    let permits = parts
        .iter()
        .filter_map(|&part| gate::destroy(view, member, part));
    view.observation.unskipped(permits.map(Step::Destroy))
}

pub(super) fn retain(member: &str, part: Part, label: Option<String>) -> Step {
    let member = member.into();
    Step::Retain {
        member,
        part,
        label,
    }
}

/// Deals with the objects of former members: the volumes of a restore whose EtcdRestore is
/// deleted, and whatever a lost cluster state or a call that timed out has left behind.
fn clean_up(view: &View) -> Option<Next> {
    let (state, requests) = (view.state, &view.observation.restores.requests);
    view.observation.members.iter().find_map(|(name, facts)| {
        let (label, volume) = (facts.retained(), facts.volume.as_ref());
        let (unused, retained_by) = (label == Some(BUILDING), label.and_then(retained_for));
        let foreign = volume.is_some_and(|volume| volume.timeline != state.timeline);
        let known = state.member(name).is_some() || state.restores.accounts_for(name);
        if known || !(foreign || unused || retained_by.is_some() || label == Some(CORRUPT)) {
            return None;
        }
        let unknown =
            view.observation.unreadable_restore().is_some() && Check::UnreadableExists.is_on();
        let is_needed = |uid| {
            (unknown || requests.iter().any(|r| r.uid == uid)) && Check::RetainedForRequest.is_on()
        };
        let mut parts = vec![Part::Object];
        parts.extend((facts.pod.iter().find(|pod| !pod.terminating)).map(|_| Part::Pod));
        parts.extend(
            (unused || retained_by.is_some_and(|uid| !is_needed(uid))).then_some(Part::Volume),
        );
        let mut steps = discard(view, name, &parts);
        if label.is_none() && volume.is_some_and(|volume| !volume.terminating) {
            steps.push(retain(name, Part::Volume, Some(UNCLAIMED.into())));
        }
        let message = format!("Cleaning up {name}, which is not a member");
        Next::with_event(
            view.observation.unskipped(steps),
            Reason::CleaningUp,
            message,
        )
    })
}
