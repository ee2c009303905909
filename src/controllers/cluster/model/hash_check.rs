//! Whose data can be compared now.

use super::View;
use crate::{
    api::DefragPhase,
    etcd::{AlarmKind, MemberId},
};
use std::fmt::Debug;

#[derive(Clone, Debug)]
pub struct HashCheck {
    /// A finding holds only for the members and the alarms that this names.
    pub tag: String,
    pub members: Vec<(MemberId, String)>,
    pub voters: usize,
}

impl View<'_> {
    fn suspects_a_member(&self) -> bool {
        !self.alarmed(AlarmKind::Corrupt).is_empty() || !self.state.maintenance.unchecked.is_empty()
    }

    /// Whether a comparison may not wait for its interval.
    pub fn suspects_corruption(&self) -> bool {
        self.suspects_a_member() || self.state.maintenance.split.is_some()
    }

    pub fn hash_check(&self) -> Option<HashCheck> {
        let (facts, stored) = (&self.observation.maintenance, &self.state.maintenance);
        let healthy = Vec::from_iter(self.voters().filter(|member| member.healthy));
        // Releases differ in what they hash.
        let one_release = healthy.iter().all(|m| m.state.ran == healthy[0].state.ran);
        let defragmenting =
            (facts.defrag_run.iter()).any(|run| run.status.phase == Some(DefragPhase::Running));
        let busy = defragmenting || stored.current_member.is_some() || !stored.corrupt.is_empty();
        let wanted = !facts.check_interval.is_zero() || self.suspects_a_member();
        if healthy.len() < 2 || !one_release || busy || !wanted {
            return None;
        }
        let members = Vec::from_iter(
            healthy
                .iter()
                .filter_map(|m| Some((m.id()?, m.name().into()))),
        );
        let (voters, alarmed) = (
            self.membership?.voters().count(),
            self.alarmed(AlarmKind::Corrupt),
        );
        let tag = format!(
            "{members:?} of {voters}, {alarmed:?}, {:?}",
            stored.unchecked
        );
        Some(HashCheck {
            tag,
            members,
            voters,
        })
    }
}
