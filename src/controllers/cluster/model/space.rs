//! How full a member is.

use super::{Member, View, log_allowance};
use std::fmt::Debug;

const ETCD_DEFAULT_QUOTA: u64 = 2 << 30;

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
        let (answer, settings) = (
            member.seen.answer.as_ref()?,
            &member.state.template.settings,
        );
        let capacity = member.seen.volume.as_ref().and_then(|v| v.capacity);
        let quota = settings.options.quota_backend_bytes.filter(|q| *q > 0);
        Some(Self {
            size: answer.db_size,
            in_use: answer.db_size_in_use,
            quota: quota.map_or(ETCD_DEFAULT_QUOTA, i64::unsigned_abs),
            volume: capacity.unwrap_or(settings.storage.size.bytes()),
        })
    }

    pub fn of_voters<'a>(view: &'a View) -> impl Iterator<Item = (&'a Member<'a>, Self)> {
        view.voters().filter_map(|m| Some((m, Self::of(m)?)))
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
