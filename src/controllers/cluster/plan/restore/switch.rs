//! From one timeline to the next. Old and new never serve at once.

use super::{Run, align_users, discard, retain};
use crate::{
    agent_api::{Ancestry, ClusterId},
    api::{Reason, RestorePhase},
    controllers::cluster::{
        model::{Part, Phase, PodState, Stage},
        plan::{
            gate, security,
            step::{Next, Step},
        },
    },
};
use std::time::Duration;

/// How long a forced restore waits for the kubelets that do report.
const TO_STOP: Duration = Duration::from_secs(15);
/// After this the restore is over, so that another can follow.
const TO_START: Duration = Duration::from_mins(5);
const NAMES_REMEMBERED: usize = 32;

impl Run<'_> {
    pub(super) fn stop(&self) -> Option<Next> {
        let (view, first) = (self.view, &self.record.member.name);
        if !gate::has_successor(view, self.record) {
            return self.abandon(
                Reason::MemberLost,
                format!("{first} lost its data before it could start"),
            );
        }
        let running = view
            .members
            .iter()
            .filter(|member| member.has_staying_pod());
        let stops = running
            .filter_map(|member| gate::supersede(view, self.record, member).map(Step::KillPod));
        let (refused, stops): (Vec<_>, _) = stops.partition(|step| view.observation.skips(step));
        if let Some(plan) = Next::quietly(stops) {
            return Some(plan);
        }
        let unreachable = view.could_be_a_quorum(|member| view.unreachable_node(member).is_some());
        let in_reach =
            view.could_be_a_quorum(|m| view.may_run(m) && view.unreachable_node(m).is_none());
        // Not even force leaves a quorum running that was never told to stop.
        if in_reach && !refused.is_empty() {
            return Next::quietly(refused);
        }
        let forced = self.is_forced() && (!in_reach || view.has_passed(TO_STOP, self.record.since));
        match self.switch(forced) {
            Some(next) => Some(next),
            None if unreachable && !self.is_forced() => {
                self.wait(Reason::WaitingForProof, view.lack_of_fencing())
            }
            None => self.wait(Reason::Stopping, "Waiting for the old members to stop"),
        }
    }

    fn switch(&self, forced: bool) -> Option<Next> {
        let (view, record) = (self.view, self.record);
        let (first, report) = (&record.member.name, record.report.as_ref()?);
        let facts = view.observation.members.get(first)?;
        // The labels go first. Were the cluster state lost, the new timeline would then be the one
        // found.
        let labelled = [
            (
                Part::Volume,
                facts
                    .volume
                    .as_ref()
                    .is_some_and(|volume| volume.retained.is_some()),
            ),
            (
                Part::Pod,
                facts.pod.as_ref().is_some_and(|pod| pod.retained.is_some()),
            ),
        ];
        let labelled = labelled.into_iter().filter(|(_, labelled)| *labelled);
        let mut steps = Vec::from_iter(labelled.map(|(part, _)| retain(first, part, None)));

        let old = self.entering(Phase::Starting, |record| {
            record.stopped = view
                .state
                .members
                .iter()
                .map(|member| member.name.clone())
                .collect();
        });
        let mut state = record.successor(&old).with_member(first, |member| {
            member.enter_as_voter(Stage::Established, view.now);
        });
        state.cluster_id = record.new_id();
        let lineage = report.lineage.clone().filter(|_| record.inherits_lineage);
        let ancestry = &mut state.restores.ancestry;
        // Within its lineage a cluster stays the same one, whichever backup it goes back to.
        let is_new = |lineage: &String| *lineage != state.lineage || record.replaced_id.is_none();
        if lineage.as_ref().is_some_and(is_new) {
            ancestry.parent = report.parent;
        }
        (ancestry.predecessors).splice(..0, record.replaced_id.map(ClusterId));
        ancestry.predecessors.truncate(Ancestry::REMEMBERED);
        state.lineage = lineage.unwrap_or(state.lineage);
        let restores = &mut state.restores;
        (restores.first_revision, restores.quorum_lost_since) = (report.revision, None);
        restores.stale_users = true;
        restores.done.insert(0, record.name.clone());
        restores.done.truncate(NAMES_REMEMBERED);
        steps.push(Step::SwitchTimeline(gate::switch(view, forced, state)?));
        Next::with_event(
            steps,
            Reason::Restoring,
            format!("Starting {first} in timeline {}", record.timeline),
        )
    }

    pub(super) fn start(&self) -> Option<Next> {
        let (view, record) = (self.view, self.record);
        if !record.stopped.is_empty() {
            return self.clean_up_old_members();
        }
        // The data may be from before authentication was on, or root's password changed.
        if let Some(plan) = security::authenticate(view).or_else(|| align_users(view)) {
            return Some(plan);
        }
        let security = &view.observation.security;
        let (name, report) = (&record.member.name, record.report.as_ref()?);
        let first = view.member(name);
        let serves = first
            .is_some_and(|first| first.healthy && first.pod().is_some_and(|pod| pod.serving_label));
        if serves {
            let caveat = match record.recover {
                true => "; writes that were acknowledged after that revision are lost",
                false => "",
            };
            let message = format!(
                "Restored revision {} from {}, and continued at revision {}{caveat}",
                report.restored_revision,
                record.origin(report),
                report.revision,
            );
            let steps = self.finish(RestorePhase::Complete, Reason::Restored, &message);
            return Next::with_event(steps, Reason::Restored, message);
        }
        let problem = match security.obstacle() {
            Some(problem) => format!("refuses the operator: {problem}"),
            None => first.map_or("is gone".into(), |first| first.problem()),
        };
        if first.is_none_or(|first| first.is_lost()) || view.has_passed(TO_START, record.since) {
            let message = format!(
                "The old members were stopped, and the new member {name} {problem}; the old volumes are retained until this EtcdRestore is deleted"
            );
            return Next::quietly(self.finish(RestorePhase::Failed, Reason::CannotStart, &message));
        }
        let failing = first
            .and_then(|first| first.pod())
            .is_some_and(|pod| matches!(pod.state, PodState::Failing(..)));
        match failing || security.obstacle().is_some() {
            true => self.wait(
                Reason::Switching,
                format!("Starting {name}, which {problem}"),
            ),
            false => self.wait(Reason::Switching, format!("Starting {name}")),
        }
    }

    /// A Pod that lingers on an unreachable node goes by force, so that no Service or DNS record
    /// names it.
    fn clean_up_old_members(&self) -> Option<Next> {
        let mut steps = Vec::new();
        for member in &self.record.stopped {
            let facts = self.view.observation.members.get(member);
            let volume = facts.and_then(|facts| facts.volume.as_ref());
            if volume.is_some_and(|volume| volume.retained.is_none()) {
                steps.extend(self.view.observation.unskipped([retain(
                    member,
                    Part::Volume,
                    Some(self.record.retained_by()),
                )]));
            }
            steps.extend(discard(self.view, member, &[Part::Pod, Part::Object]));
        }
        steps.push(self.with(|record| record.stopped.clear()).into());
        Next::quietly(steps)
    }
}
