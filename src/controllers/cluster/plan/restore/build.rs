//! Up to the point where the new data is built and verified. Whatever goes wrong here, the cluster
//! is left as it was.

use super::{Run, discard};
use crate::{
    agent_api::RestoreReport,
    api::{Reason, RestorePhase},
    controllers::cluster::{
        model::{
            BackupSource, BuildState, Check, Fault, NodeState, Part, Phase, PodFacts, PodState,
            RestoreRequest,
        },
        plan::{
            gate,
            membership::pods::touch_restored,
            step::{Next, Step},
            wait::Wait,
        },
    },
};
use jiff::Timestamp;
use std::time::Duration;

/// How long the new first member may stand still. A running agent has its own limit.
const STANDSTILL: Duration = Duration::from_mins(5);
/// The cluster does not heal while its restore cannot be read, so that wait must end.
const UNREADABLE: Duration = Duration::from_hours(1);
const TO_BE_ADMITTED: Duration = Duration::from_secs(30);

impl Run<'_> {
    pub(super) fn cancel(&self) -> Option<Next> {
        if let (None, Some(object)) = (self.request, self.view.observation.unreadable_restore())
            && Check::UnreadableExists.is_on()
        {
            return match self.view.has_passed(UNREADABLE, self.record.since) {
                true => self.abandon(Reason::Expired, object.to_string()),
                false => Some(Next::Wait(Wait::RestoreUnreadable(object.clone()))),
            };
        }
        if !self.request.is_some_and(RestoreRequest::is_open) {
            return self.abandon(Reason::Deleted, "The EtcdRestore was deleted".into());
        }
        let revived = self.view.membership.is_some();
        if self.record.recover && revived {
            return self.abandon(
                Reason::HasQuorum,
                "The quorum has returned, so nothing was replaced".into(),
            );
        }
        // Before any object is made, so that a lost cluster state cannot make the request look new.
        if self.request?.phase() == RestorePhase::Pending {
            return self.wait(Reason::Starting, "Starting");
        }
        // The disruption budget may refuse for ever, and then the build's own timeout must apply.
        if revived && self.view.has_passed(STANDSTILL, self.record.since) {
            return None;
        }
        let to_stop = self.view.members.iter().filter(|member| {
            let runs = member.has_staying_pod();
            runs && self.view.state.restores.has_stopped(member.name())
        });
        let steps = to_stop.filter_map(|member| {
            let permit = gate::stop_for_restore(self.view, member, self.is_forced())?;
            Some(match self.view.membership {
                Some(_) => Step::EvictPod(permit),
                None => Step::KillPod(permit),
            })
        });
        Next::quietly(self.view.observation.unskipped(steps))
    }

    pub(super) fn build(&self) -> Option<Next> {
        let (view, name) = (self.view, &self.record.member.name);
        let facts = view
            .observation
            .members
            .get(name)
            .cloned()
            .unwrap_or_default();
        if facts.pod.as_ref().is_some_and(|pod| pod.retained.is_none()) {
            return self.abandon(
                Reason::CannotStart,
                format!("Another Pod has taken the name {name}"),
            );
        }
        let (Some(pod), Some(build)) = (&facts.pod, &view.observation.restores.build) else {
            return self.create_first_member(facts.volume.is_some());
        };
        let lost_volume = !view.spec.in_memory() && facts.volume.is_none_or(|v| v.terminating);
        if lost_volume || view.node(&pod.node) != NodeState::Alive {
            return self.abandon(
                Reason::MemberLost,
                format!("{name} lost its volume or its node"),
            );
        }
        if pod.state == PodState::Ended && !pod.terminating {
            return Next::quietly(discard(view, name, &[Part::Pod]));
        }
        let since = match build {
            BuildState::Failed(cause) => return self.abandon(Reason::RestoreFailed, cause.clone()),
            BuildState::Done(at, report)
                if pod.state == PodState::WaitingToStart && !pod.terminating =>
            {
                return self.commit(report, *at);
            }
            BuildState::Running => {
                return self.wait(Reason::Building, format!("Building the data of {name}"));
            }
            BuildState::Waiting(since) | BuildState::Done(since, _) => *since,
        };
        let problem = match &pod.state {
            PodState::Failing(_, cause) => format!(": {cause}"),
            _ => String::new(),
        };
        if view.has_passed(STANDSTILL, since) {
            let message = format!("{name} did not start within five minutes{problem}");
            return self.abandon(Reason::CannotStart, message);
        }
        let step = touch_restored(view, pod).or_else(|| self.make_room(pod));
        step.or_else(|| {
            self.wait(
                Reason::Building,
                format!("Building the data of {name}{problem}"),
            )
        })
    }

    fn create_first_member(&self, has_volume: bool) -> Option<Next> {
        let (view, name) = (self.view, &self.record.member.name);
        let lack = match &self.request?.source {
            BackupSource::Unusable(why) | BackupSource::Awaited(why) => Some(why.clone()),
            BackupSource::None if !self.record.recover => Some("spec.backup was removed".into()),
            BackupSource::None
                if self.record.survivors.is_empty() && view.running_sources().next().is_none() =>
            {
                let why = "No member has data that can be read, and the cluster has no spec.backup; \
                           name a backup in the spec.source of another EtcdRestore";
                Some(why.into())
            }
            _ => None,
        };
        if let Some(why) = lack {
            return self.abandon(Reason::NoSource, why);
        }
        if let Some(plan) = self.serve() {
            return Some(plan);
        }
        if let Some(message) = view.observation.cannot_create(name).map(String::from) {
            return match view.has_passed(TO_BE_ADMITTED, self.record.since) {
                true => self.abandon(Reason::CannotStart, message),
                false => self.wait(Reason::Building, message),
            };
        }
        let volume = (!has_volume && !view.spec.in_memory()).then_some(Part::Volume);
        let parts = volume.into_iter().chain([Part::Pod]);
        Next::quietly(
            parts
                .map(|part| Step::CreateFirst {
                    member: name.clone(),
                    part,
                })
                .collect(),
        )
    }

    /// Under required anti-affinity with no spare node, one old member gives up its place.
    fn make_room(&self, pod: &PodFacts) -> Option<Next> {
        if pod.fault() != Some(Fault::Crowded) || !self.record.stopped.is_empty() {
            return None;
        }
        let placed = self.view.members.iter().filter(|member| {
            let on_a_node = member.pod().is_some_and(|pod| !pod.node.is_empty());
            on_a_node && gate::may_stop_for_restore(self.view, member, false)
        });
        let name = placed
            .min_by_key(|m| (m.votes(), m.healthy, m.leads))?
            .name();
        let state = self.with(|record| record.stopped.push(name.into()));
        let message = format!(
            "Stopping {name} to make room for {}",
            self.record.member.name
        );
        Next::with_event(vec![state.into()], Reason::Restoring, message)
    }

    fn commit(&self, report: &RestoreReport, built: Timestamp) -> Option<Next> {
        let (view, record) = (self.view, self.record);
        if record.recover && view.known_revision() > record.floor.max(report.restored_revision) {
            let message =
                "The cluster has taken writes since the recovery began, so nothing was replaced";
            return self.abandon(Reason::HasQuorum, message.into());
        }
        let (restored, expected) = (report.restored_revision, record.expected);
        let shortfall = if restored < expected && Check::NewestState.is_on() {
            Some(format!("A survivor had revision {expected}"))
        } else if report.backup_may_be_newer && Check::BackupRead.is_on() {
            Some("The backup folder may hold a later revision".into())
        } else {
            None
        };
        if let Some(shortfall) = shortfall.filter(|_| !self.is_forced()) {
            let causes = record.warnings.iter().chain(&report.warnings);
            let message = format!(
                "{shortfall}, but only {restored} could be restored; create the EtcdRestore again, with spec.force to accept losing the revisions after {restored}{}",
                String::from_iter(causes.map(|cause| format!("; {cause}"))),
            );
            return self.abandon(Reason::RestoreFailed, message);
        }
        if let Some((reason, message)) = view
            .fencing_obstacle(record.recover)
            .filter(|_| !self.is_forced())
        {
            return self.wait(reason, message);
        }
        let unsaved = match self.save(built) {
            Ok(warning) => warning,
            Err(plan) => return plan,
        };
        let state = self.entering(Phase::Stopping, |record| {
            record.stopped = view.members.iter().map(|m| m.name().into()).collect();
            record.report = Some(report.clone());
            record
                .warnings
                .extend(report.warnings.iter().cloned().chain(unsaved));
        });
        if state.restores.current.as_ref()?.new_id().is_none() {
            return self.abandon(
                Reason::RestoreFailed,
                format!("The volume of {} was not blank", record.member.name),
            );
        }
        let message = format!(
            "The data of {} is verified; stopping the old members",
            record.member.name
        );
        Next::with_event(vec![state.into()], Reason::Restoring, message)
    }
}
