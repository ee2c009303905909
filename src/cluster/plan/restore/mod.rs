//! Rollback and recovery from lost quorum, which are one mechanism: build and verify a new first
//! member, stop the old members, and start the new one in a new timeline. The ordinary rules then
//! grow the cluster.

mod admit;
mod automatic;
mod build;
mod proof;
mod switch;

pub use admit::refuse;

use super::{
    gate,
    step::{Part, Plan, Step},
    view::View,
    wait::Wait,
};
use crate::{
    api::RestorePhase,
    cluster::{
        restore::{Account, Action, BUILDING, Phase, Request, Restoration, kept_for},
        roster::Roster,
    },
};

pub fn next(view: &View) -> Option<Plan> {
    let Some(record) = &view.roster.restores.current else {
        return view.roster.born.then(|| {
            admit::accept(view)
                .or_else(|| dispose_of_unneeded(view))
                .or_else(|| automatic::recover(view))
        })?;
    };
    let requests = &view.observation.restores.requests;
    let request = requests.iter().find(|request| request.uid == record.uid);
    let run = Run {
        view,
        record,
        request,
    };
    run.end_reads().or_else(|| match &record.phase {
        Phase::Reading => run.call_off().or_else(|| run.read()),
        Phase::Building => run.call_off().or_else(|| run.build()),
        Phase::Stopping => run.stop(),
        Phase::Starting => run.start(),
        Phase::Abandoned { reason, message } => run.clear_up(reason, message),
    })
}

/// The restore that is under way.
struct Run<'a> {
    view: &'a View<'a>,
    record: &'a Restoration,
    /// `None` once it is deleted.
    request: Option<&'a Request>,
}

impl Run<'_> {
    fn is_forced(&self) -> bool {
        self.request.is_some_and(|request| request.force)
    }

    fn with(&self, change: impl FnOnce(&mut Restoration)) -> Roster {
        let mut roster = self.view.roster.clone();
        change(roster.restores.current.insert(self.record.clone()));
        roster
    }

    fn entering(&self, phase: Phase, change: impl FnOnce(&mut Restoration)) -> Roster {
        self.with(|record| {
            (record.phase, record.since) = (phase, self.view.now);
            change(record);
        })
    }

    fn report(&self, phase: RestorePhase, reason: &str, message: &str) -> Option<Step> {
        report(self.request?, Account::new(phase, reason, message))
    }

    /// Says the same on the EtcdRestore and on the cluster. No other change to the cluster begins.
    fn wait(&self, reason: &str, doing: impl Into<String>) -> Option<Plan> {
        let doing = doing.into();
        let wait = Wait::Restoring {
            name: self.record.name.clone(),
            doing: doing.clone(),
        };
        Some(match self.report(RestorePhase::Started, reason, &doing) {
            Some(step) => Plan::Do(vec![step], None),
            None => Plan::Wait(wait),
        })
    }

    fn abandon(&self, reason: &str, message: String) -> Option<Plan> {
        let note = format!("giving up the restore {}: {message}", self.record.name);
        let reason = reason.into();
        let roster = self.entering(Phase::Abandoned { reason, message }, |record| {
            record.report = None;
        });
        Plan::noting(vec![roster.into()], "RestoreAbandoned", note)
    }

    fn clear_up(&self, reason: &str, message: &str) -> Option<Plan> {
        let mut steps = discard(
            self.view,
            &self.record.seat.name,
            &[Part::Pod, Part::Volume],
        );
        steps.extend(self.finish(RestorePhase::Failed, reason, message));
        Plan::quietly(steps)
    }

    /// The status comes first: a request that has started and has no record is taken for lost.
    fn finish(&self, phase: RestorePhase, reason: &str, message: &str) -> Vec<Step> {
        let mut roster = self.view.roster.clone();
        roster.restores.current = None;
        let report = self.report(phase, reason, message);
        report.into_iter().chain([roster.into()]).collect()
    }
}

fn report(request: &Request, account: Account) -> Option<Step> {
    let news = request.is_open() && request.account.as_ref() != Some(&account);
    let uid = request.uid.clone();
    news.then_some(Step::Restore(Action::Report { uid, account }))
}

/// Deletes these objects of a name that has no seat.
fn discard(view: &View, member: &str, parts: &[Part]) -> Vec<Step> {
    let seen = view.observation.members.get(member);
    let steps = parts.iter().filter_map(|&part| {
        let seen = seen?;
        let present = match part {
            // One on a dead node goes only by force, so a terminating Pod is deleted again.
            Part::Pod => seen.pod.is_some(),
            Part::Volume => !seen.volume.as_ref()?.terminating,
            Part::Object => !seen.object.as_ref()?.terminating,
        };
        let permit = gate::discard(view, member, part).filter(|_| present)?;
        let member = member.into();
        Some(Step::Delete {
            member,
            part,
            permit,
        })
    });
    steps.collect()
}

/// The volumes of a restore whose EtcdRestore is deleted, and a first member that a lost roster
/// has left behind.
fn dispose_of_unneeded(view: &View) -> Option<Plan> {
    view.membership?;
    let requests = &view.observation.restores.requests;
    view.observation.members.iter().find_map(|(name, seen)| {
        let label = seen.kept()?;
        let released = kept_for(label).is_some_and(|uid| requests.iter().all(|r| r.uid != uid));
        let unneeded = released || label == BUILDING;
        // A call that timed out may have made a Pod for an old member after it was put away.
        let has_pod = seen.pod.as_ref().is_some_and(|pod| !pod.terminating);
        let pod = (has_pod && (unneeded || kept_for(label).is_some())).then_some(Part::Pod);
        let parts = Vec::from_iter(pod.into_iter().chain(unneeded.then_some(Part::Volume)));
        let steps = Some(discard(view, name, &parts)).filter(|steps| !steps.is_empty())?;
        let message = format!("deleting what a restore has left of {name}");
        Plan::noting(steps, "CleaningUp", message)
    })
}
