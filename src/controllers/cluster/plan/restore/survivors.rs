//! Where a recovery looks for the old members' data. Without `force` it skips a member only if that
//! is known to have no data.

use super::Run;
use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Check, Member, Phase, PodState, Stage, SurvivorRead, SurvivorServer, View},
        plan::{
            gate,
            step::{Next, Step},
        },
    },
};
use std::time::Duration;

/// How long a Pod usually takes to stop, and another to start on its volume. After that the message
/// suggests `spec.force`, and a forced recovery skips the volume.
const USUALLY: Duration = Duration::from_secs(90);
/// A cloud disk may need a new node, and a detach by force. Meanwhile the stopped members cannot
/// form a quorum, so the wait must end.
const TO_READ: Duration = Duration::from_mins(20);
/// A disk that fails can hang a read. A healthy one finishes long before this.
const HUNG: Duration = Duration::from_mins(10);
const WAITING: Reason = Reason::WaitingForSurvivor;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Data {
    /// It never had any, or that is deleted or corrupt.
    None,
    /// Only its node could read it, and a person has said that the node is off.
    OnFencedNode,
    /// An agent can read it, whether or not etcd can start.
    OnVolume,
    /// In memory or on a deleted claim, which no other Pod can mount.
    InPod,
}

impl<'a> View<'a> {
    pub(super) fn data_of(&self, member: &Member<'a>) -> Data {
        let started = !matches!(member.state.stage, Stage::Planned | Stage::Restoring);
        let volume = member.volume();
        let pod = member.pod().filter(|pod| !pod.node.is_empty());
        let runs = pod.is_some_and(|pod| {
            member.state.stage == Stage::Established || pod.state == PodState::Running
        });
        if member.corrupt || !started || (member.is_lost() && Check::ReadsEveryVolume.is_off()) {
            Data::None
        } else if self.is_on_fenced_node(member) {
            Data::OnFencedNode
        } else if volume.is_some_and(|volume| !volume.terminating) {
            Data::OnVolume
        } else if runs && !member.is_lost() {
            Data::InPod
        } else {
            Data::None
        }
    }

    /// Why a recovery may not begin: a member neither tells its revision nor can be stopped and
    /// read.
    pub(super) fn unreadable_survivor(&self) -> Option<(Reason, String)> {
        let mut unanswered = self.members.iter().filter(|m| m.facts.answer.is_none());
        let member = unanswered.find(|member| match self.data_of(member) {
            Data::None | Data::OnFencedNode => false,
            Data::OnVolume => !gate::may_stop_for_restore(self, member, false),
            Data::InPod => true,
        })?;
        let (name, problem) = (member.name(), member.problem());
        let message = match self.unreachable_node(member) {
            Some(node) => format!(
                "{name} may have the newest data, but its node is unreachable; bring {node} back, or if it is certainly off run \
                 `kubectl taint node {node} node.kubernetes.io/out-of-service=:NoExecute`, or else set spec.force to go on without {name}"
            ),
            None => format!(
                "{name} may have the newest data, but it {problem} and cannot be stopped to be read; set spec.force to go on without it"
            ),
        };
        Some((WAITING, message)).filter(|_| Check::WaitsForSurvivor.is_on())
    }
}

impl Run<'_> {
    /// An agent that starts late would hold a volume that its member needs again.
    pub(super) fn end_jobs(&self) -> Option<Next> {
        let (facts, phase) = (&self.view.observation.restores, &self.record.phase);
        let reads = facts.reads.keys().filter(|_| *phase != Phase::Reading);
        let mut ends = Vec::from_iter(reads.cloned().map(|member| Step::EndRead { member }));
        let needed = *phase == Phase::Building && !self.record.survivors.is_empty();
        ends.extend((facts.server.is_some() && !needed).then_some(Step::EndServing));
        Next::quietly(self.view.observation.unskipped(ends))
    }

    /// No Pod can mount the volumes of several nodes, so each is read alone to find the newest.
    pub(super) fn read(&self) -> Option<Next> {
        let observation = self.view.observation;
        let (mut found, mut warnings) = (Vec::new(), Vec::new());
        let (mut running, mut blocked) = (Vec::new(), Vec::new());
        for member in &self.record.survivors {
            let facts = observation.members.get(member);
            let read = match (self.loss_of(member), observation.restores.reads.get(member)) {
                (Some(why), _) => SurvivorRead::NoData(why.into()),
                (_, Some(SurvivorRead::Running))
                    if self.view.has_passed(HUNG, self.record.since) =>
                {
                    SurvivorRead::Waiting("its Job has not finished".into())
                }
                (_, Some(read)) => read.clone(),
                _ if facts.is_some_and(|facts| facts.pod.is_some()) => {
                    SurvivorRead::Waiting("its Pod has not stopped".into())
                }
                _ => {
                    let step = Step::ReadSurvivor {
                        member: member.clone(),
                    };
                    match observation.refused(&step.write()) {
                        Some(cause) => SurvivorRead::Waiting(cause.into()),
                        None => return Next::quietly(vec![step]),
                    }
                }
            };
            match read {
                SurvivorRead::Revision(revision) => found.push((revision, member.clone())),
                SurvivorRead::Running => running.push(member.as_str()),
                SurvivorRead::Waiting(why) if !self.may_skip() => {
                    blocked.push(format!("{member} ({why})"))
                }
                SurvivorRead::Waiting(why) | SurvivorRead::NoData(why) => {
                    warnings.push(skipped(member, &why))
                }
            }
        }
        if !blocked.is_empty() {
            return self.wait_for_volume(Reason::Reading, &blocked.join(", "));
        }
        if !running.is_empty() {
            let doing = format!("Reading the volume of {}", running.join(", "));
            return self.wait(Reason::Reading, doing);
        }
        let best = found.into_iter().max();
        let state = self.entering(Phase::Building, |record| {
            record.expected = record.expected.max(best.as_ref().map_or(0, |best| best.0));
            record.floor = record.floor.max(record.expected);
            record.survivors = Vec::from_iter(best.map(|best| best.1));
            record.warnings.extend(warnings);
        });
        Next::quietly(vec![state.into()])
    }

    /// The new member's volume may fit no node that the survivor's does, so a Job sends the data.
    /// `None` once the new member can fetch it, or needs none.
    pub(super) fn serve(&self) -> Option<Next> {
        let (observation, member) = (self.view.observation, self.record.survivors.first()?);
        let step = Step::ServeSurvivor {
            member: member.clone(),
        };
        let refused = observation.refused(&step.write());
        let loss = self.loss_of(member);
        let why = match (&observation.restores.server, loss.or(refused)) {
            (Some(SurvivorServer::Listening(_)), _) => return None,
            (_, Some(why)) => why,
            (Some(SurvivorServer::Waiting(why)), _) => why,
            (None, None) => return Next::quietly(vec![step]),
        };
        if loss.is_none() && !self.may_skip() {
            return self.wait_for_volume(Reason::Building, &format!("{member} ({why})"));
        }
        // Its revision is still expected of the other sources.
        let state = self.with(|record| {
            record.survivors.clear();
            record.warnings.push(skipped(member, why));
        });
        Next::quietly(vec![state.into()])
    }

    /// Why a volume that was there when the recovery began can no longer be read.
    fn loss_of(&self, name: &str) -> Option<&'static str> {
        let member = self.view.member(name);
        match member.map(|member| self.view.data_of(member)) {
            Some(Data::OnVolume) => None,
            Some(Data::OnFencedNode) => Some(ON_FENCED_NODE),
            _ => Some("its claim was deleted"),
        }
    }

    fn may_skip(&self) -> bool {
        let allowed = self.is_forced() || Check::WaitsForSurvivor.is_off();
        allowed && self.view.has_passed(USUALLY, self.record.since)
    }

    fn wait_for_volume(&self, reason: Reason, whose: &str) -> Option<Next> {
        let passed = |span| self.view.has_passed(span, self.record.since);
        if passed(TO_READ) {
            let message = format!(
                "Nothing was replaced: the volume of {whose} may have the newest data, and could not be read within 20 minutes; \
                 create the EtcdRestore again, with spec.force to go on without it"
            );
            self.abandon(Reason::SurvivorUnreadable, message)
        } else if passed(USUALLY) {
            let message = format!(
                "Waiting to read the volume of {whose}, which may have the newest data; set spec.force to go on without it"
            );
            self.wait(WAITING, message)
        } else {
            self.wait(reason, format!("Reading the volume of {whose}"))
        }
    }
}

pub(super) const ON_FENCED_NODE: &str = "it is local to a node that is deleted or out of service";

pub(super) fn skipped(member: &str, why: &str) -> String {
    format!("Skipped the volume of {member}, which may hold newer data: {why}")
}
