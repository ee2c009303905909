//! Why a member must be replaced. This is worked out anew each time and never stored, so a member
//! whose reason goes away stays.

use super::{Check, Fault, Member, Stage, View, VolumeFacts};
use crate::api::change;
use std::fmt::Debug;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplacementReason {
    #[error("its data is lost")]
    Lost,
    #[error("its data is corrupt")]
    Corrupt,
    #[error("its EtcdMember was deleted")]
    Requested,
    #[error("it has been down for longer than healing.replaceAfter")]
    Down,
    #[error("its Pod fits no node that has its volume")]
    Stranded,
    #[error("its PersistentVolumeClaim was deleted")]
    VolumeDeleted,
    #[error("its volume cannot be changed in place")]
    Storage,
    #[error("its Pod is out of date and holds its data in memory")]
    Outdated,
    #[error("its node is cordoned and the cluster is too small to lose a member")]
    Cordoned,
    #[error("it shares its node or zone with another voter")]
    Shared,
}

impl View<'_> {
    pub fn replacement_reason(&self, member: &Member) -> Option<ReplacementReason> {
        let (stored, facts) = (member.state, member.facts);
        let unschedulable = matches!(member.fault(), Some(Fault::Unschedulable | Fault::Crowded));
        if member.is_lost() {
            Some(ReplacementReason::Lost)
        } else if member.corrupt {
            Some(ReplacementReason::Corrupt)
        } else if stored.listed
            && facts
                .object
                .as_ref()
                .is_none_or(|object| object.terminating)
            && (!self.observation.unreadable_member(member.name())
                || Check::UnreadableExists.is_off())
        {
            Some(ReplacementReason::Requested)
        } else if self.is_down_for_good(member) {
            Some(ReplacementReason::Down)
        } else if unschedulable && member.votes() && !stored.known_good && stored.ran.is_some() {
            Some(ReplacementReason::Stranded)
        } else if facts
            .volume
            .as_ref()
            .is_some_and(|volume| volume.terminating)
        {
            Some(ReplacementReason::VolumeDeleted)
        } else if self.needs_new_volume(member) && !self.holds(change::VOLUMES) {
            Some(ReplacementReason::Storage)
        } else if self.spec.in_memory()
            && self.refusal.is_none()
            && member.pod().is_some()
            && !member.runs(&self.wanted_for(member))
            // Its successor would start on the held template again.
            && !(self.is_held && stored.stage == Stage::Planned)
        {
            Some(ReplacementReason::Outdated)
        } else if self.spec.replicas <= 2
            && member.votes()
            && member.pod().is_some_and(|pod| pod.cordoned)
        {
            Some(ReplacementReason::Cordoned)
        } else if self.state.maintenance.relocation.moves(member.name()) {
            Some(ReplacementReason::Shared)
        } else {
            None
        }
    }

    pub fn needs_new_volume(&self, member: &Member) -> bool {
        let asked = &self.spec.template.settings.storage.storage_class_name;
        let is_wrong = |volume: &VolumeFacts| {
            volume.cannot_grow || (asked.is_some() && volume.class != *asked)
        };
        member.volume().is_some_and(is_wrong) || member.lacks_claim()
    }

    pub fn is_down_for_good(&self, member: &Member) -> bool {
        let since = member.state.down_since;
        since.is_some_and(|since| self.has_passed(self.spec.replace_after, since))
    }

    /// A fault that a new member would share is no reason to discard this one's data, so the time
    /// spent in it does not count as down.
    pub fn has_shared_fault(&self, member: &Member) -> bool {
        // By its Pod's template: a rebuilt cluster state may have another for the member.
        let own = member.pod().map(|pod| &pod.template);
        let alike = |other: &Member| other.pod().map(|pod| &pod.template) == own;
        let shared = match member.fault() {
            Some(Fault::OutOfMemory | Fault::CannotStart) => true,
            Some(Fault::UnknownRaftEntry)
                if self.state.maintenance.raft_snapshot_template.is_some() =>
            {
                true
            }
            Some(Fault::Crashed | Fault::UnknownRaftEntry) => {
                !self.voters().any(|other| other.healthy && alike(other))
            }
            // It runs and answers on its metrics port, yet has never worked with these settings.
            None | Some(Fault::RestoreFailed) => {
                let template = &member.state.template;
                member.facts.metrics.is_some()
                    && !(self.is_known_good(template) && member.runs(template))
            }
            Some(_) => false,
        };
        // On a dead node a Pod's last state stays in view for ever.
        shared && member.has_staying_pod() && Check::SharedFault.is_on()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::fixture::Fixture;
    use serde_json::json;

    #[test]
    fn a_member_adopted_in_an_empty_dir_is_replaced_and_never_stopped() {
        let mut cluster = Fixture::running(json!({"version": "3.5.30"}));
        let facts = cluster.facts(1);
        facts.volume = None;
        facts.pod.as_mut().unwrap().template.clear();
        assert_eq!(cluster.reason(), "AddingMember");

        // Its container starts again on the same data.
        cluster.crash(1, Fault::Crashed);
        let view = cluster.view();
        assert_eq!(
            view.replacement_reason(&view.members[1]),
            Some(ReplacementReason::Storage)
        );

        cluster.0.spec.replicas = 0;
        (cluster.facts(0).pod, cluster.facts(2).pod) = (None, None);
        cluster.record();
        assert_eq!(cluster.reason(), "CannotPause");
    }
}
