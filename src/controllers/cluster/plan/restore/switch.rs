//! From one timeline to the next. Old and new never serve at once.

use super::{Run, align_users, discard, keep};
use crate::{
    agent_api::{Ancestry, ClusterId},
    api::RestorePhase,
    controllers::cluster::{
        observation::PodState,
        plan::{
            gate, security,
            step::{Part, Plan, Step},
        },
        restore::{Action, Phase},
        roster::Stage,
    },
};
use std::time::Duration;

/// How long a forced restore waits for the kubelets that do report.
const TO_STOP: Duration = Duration::from_secs(15);
/// After this the restore is over, so that another can follow.
const TO_START: Duration = Duration::from_mins(5);
const NAMES_REMEMBERED: usize = 32;

impl Run<'_> {
    pub(super) fn stop(&self) -> Option<Plan> {
        let (view, first) = (self.view, &self.record.seat.name);
        let Some(permit) = gate::supersede(view, self.record) else {
            return self.abandon(
                "MemberLost",
                format!("{first} lost its data before it could start"),
            );
        };
        let running = view
            .members
            .iter()
            .filter(|member| member.pod().is_some_and(|pod| !pod.terminating));
        let stops = running.map(|member| {
            let member = member.name().into();
            Step::Restore(Action::Stop { member, permit })
        });
        if let Some(plan) = Plan::quietly(stops.collect()) {
            return Some(plan);
        }
        let hidden = view.could_be_a_quorum(|member| view.hiding_place(member).is_some());
        let in_reach =
            view.could_be_a_quorum(|m| view.may_run(m) && view.hiding_place(m).is_none());
        let forced = self.is_forced() && (!in_reach || view.has_passed(TO_STOP, self.record.since));
        match gate::succeed(view, forced) {
            Some(_) => self.switch(),
            None if hidden && !self.is_forced() => {
                self.wait("WaitingForProof", view.lack_of_proof())
            }
            None => self.wait("Stopping", "waiting for the old members to stop"),
        }
    }

    fn switch(&self) -> Option<Plan> {
        let (view, record) = (self.view, self.record);
        let (first, report) = (&record.seat.name, record.report.as_ref()?);
        let seen = view.observation.members.get(first)?;
        // The labels go first. Were the roster lost, the new timeline would then be the one found.
        let labelled = [
            (
                Part::Volume,
                seen.volume
                    .as_ref()
                    .is_some_and(|volume| volume.kept.is_some()),
            ),
            (
                Part::Pod,
                seen.pod.as_ref().is_some_and(|pod| pod.kept.is_some()),
            ),
        ];
        let labelled = labelled.into_iter().filter(|(_, labelled)| *labelled);
        let mut steps = Vec::from_iter(labelled.map(|(part, _)| keep(first, part, None)));

        let old = self.entering(Phase::Starting, |record| {
            record.stopped = view
                .roster
                .seats
                .iter()
                .map(|seat| seat.name.clone())
                .collect();
        });
        let mut roster = record.successor(&old).with_seat(first, |seat| {
            seat.enter_as_voter(Stage::Sealed, view.now);
        });
        roster.cluster_id = record.new_id();
        let lineage = report.lineage.clone().filter(|_| record.inherits_lineage);
        let ancestry = &mut roster.restores.ancestry;
        // Within its lineage a cluster stays the same one, whichever backup it goes back to.
        let is_new = |lineage: &String| *lineage != roster.lineage || record.replaced_id.is_none();
        if lineage.as_ref().is_some_and(is_new) {
            ancestry.parent = report.parent;
        }
        (ancestry.predecessors).splice(..0, record.replaced_id.map(ClusterId));
        ancestry.predecessors.truncate(Ancestry::REMEMBERED);
        roster.lineage = lineage.unwrap_or(roster.lineage);
        let ledger = &mut roster.restores;
        (ledger.first_revision, ledger.quorum_lost_since) = (report.revision, None);
        ledger.stale_users = true;
        ledger.done.insert(0, record.name.clone());
        ledger.done.truncate(NAMES_REMEMBERED);
        steps.push(roster.into());
        Plan::noting(
            steps,
            "Restoring",
            format!("starting {first} in timeline {}", record.timeline),
        )
    }

    pub(super) fn start(&self) -> Option<Plan> {
        let (view, record) = (self.view, self.record);
        if !record.stopped.is_empty() {
            return self.put_away();
        }
        // The data may be from before authentication was on, or root's password changed.
        if let Some(plan) = security::authenticate(view).or_else(|| align_users(view)) {
            return Some(plan);
        }
        let security = &view.observation.security;
        let (name, report) = (&record.seat.name, record.report.as_ref()?);
        let first = view.members.iter().find(|member| member.name() == name);
        let serves = first
            .is_some_and(|first| first.healthy && first.pod().is_some_and(|pod| pod.serving_label));
        if serves {
            let caveat = match record.recover {
                true => "; writes that were acknowledged after that revision are lost",
                false => "",
            };
            let message = format!(
                "restored revision {} from {}, and continued at revision {}{caveat}",
                report.restored_revision,
                record.origin(report),
                report.revision,
            );
            let steps = self.finish(RestorePhase::Complete, "Restored", &message);
            return Plan::noting(steps, "Restored", message);
        }
        let trouble = match security.obstacle() {
            Some(problem) => format!("refuses the operator: {problem}"),
            None => first.map_or("is gone".into(), |first| first.trouble()),
        };
        if first.is_none_or(|first| first.is_lost()) || view.has_passed(TO_START, record.since) {
            let message = format!(
                "the old members are given up, and the new one, {name}, {trouble}; their volumes stay while this EtcdRestore does"
            );
            return Plan::quietly(self.finish(RestorePhase::Failed, "CannotStart", &message));
        }
        let failing = first
            .and_then(|first| first.pod())
            .is_some_and(|pod| matches!(pod.state, PodState::Failing(..)));
        match failing || security.obstacle().is_some() {
            true => self.wait("Switching", format!("starting {name}, which {trouble}")),
            false => self.wait("Switching", format!("starting {name}")),
        }
    }

    /// A Pod that lingers on a silent node goes by force, so that no Service or DNS record names it.
    fn put_away(&self) -> Option<Plan> {
        let mut steps = Vec::new();
        for member in &self.record.stopped {
            let seen = self.view.observation.members.get(member);
            let volume = seen.and_then(|seen| seen.volume.as_ref());
            if volume.is_some_and(|volume| volume.kept.is_none()) {
                steps.push(keep(member, Part::Volume, Some(self.record.keeper())));
            }
            steps.extend(discard(self.view, member, &[Part::Pod, Part::Object]));
        }
        steps.push(self.with(|record| record.stopped.clear()).into());
        Plan::quietly(steps)
    }
}
