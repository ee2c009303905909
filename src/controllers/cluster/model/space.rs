//! How full a member is.

use super::{Check, Member, View, log_allowance};
use crate::{api::Version, etcd::AlarmKind};
use std::fmt::Debug;

#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// The database file, which is what counts against the quota.
    pub size: u64,
    pub in_use: u64,
    pub quota: u64,
    pub volume: u64,
}

impl Space {
    /// `None` is no answer.
    pub fn of(member: &Member) -> Option<Self> {
        let (answer, settings) = (member.answer()?, &member.state.template.settings);
        let capacity = member.volume().and_then(|v| v.capacity);

        Some(Self {
            size: answer.db_size,
            in_use: answer.db_size_in_use,
            quota: member.state.template.quota(),
            volume: capacity.unwrap_or(settings.storage.size.bytes()),
        })
    }

    /// For a question about any voter. One about all of them needs [`Self::of_all`].
    pub fn of_answering<'a>(view: &'a View) -> impl Iterator<Item = (&'a Member<'a>, Self)> {
        view.voters().filter_map(|m| Some((m, Self::of(m)?)))
    }

    /// `None` unless every voter in etcd's member list answers.
    pub fn of_all<'a>(view: &'a View) -> Option<Vec<(&'a Member<'a>, Self)>> {
        let all = Vec::from_iter(Self::of_answering(view).filter(|(m, _)| m.entry.is_some()));
        (all.len() == view.membership?.voters().count() || Check::EveryVoterHasRoom.is_off())
            .then_some(all)
    }

    /// With less, a NOSPACE alarm would be back with the next few writes.
    pub fn has_room(&self) -> bool {
        !self.is_over(90)
    }

    pub fn is_over(&self, percent: u64) -> bool {
        self.size > self.quota / 100 * percent
    }

    pub fn uses_over(&self, percent: u64) -> bool {
        self.in_use > self.quota / 100 * percent
    }

    /// Whether the database and the copy that a defragmentation makes take over this share of
    /// what the write-ahead log leaves of the volume.
    pub fn crowds_volume(&self, percent: u64) -> bool {
        self.size + self.in_use > (self.volume - log_allowance(self.volume)) / 100 * percent
    }

    /// The log's true size is unknown, so this is true only where the copy cannot possibly fit.
    pub fn has_no_room_for_copy(&self) -> bool {
        self.size + self.in_use > self.volume
    }
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

impl View<'_> {
    /// Before 3.6, lifting NOSPACE would also lift a freeze or a CORRUPT alarm.
    pub fn keeps_nospace(&self) -> bool {
        let stopped =
            self.observation.maintenance.frozen || !self.alarmed(AlarmKind::Corrupt).is_empty();
        stopped && (self.members.iter()).any(|m| m.state.ran < Some(Version::new(3, 6, 0)))
    }
}
