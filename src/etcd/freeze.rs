//! Stops all writes of a cluster, and lets them go on.
//!
//! Under a CORRUPT alarm etcd refuses puts, deletes, leases and compactions as it applies them, so
//! on every connection, and goes on serving reads and watches. NOSPACE would let deletes through.

use super::{AlarmKind, Connection, Result, wire};

/// The alarm accuses no real member, which tells it from real corruption. This spells "frozen".
pub(super) const ACCUSED: u64 = 0x66_72_6f_7a_65_6e;
const ALARM_ACTIVATE: i32 = 1;

/// Whether one of a status's errors is this alarm.
pub(super) fn is_mark(error: &str) -> bool {
    error.contains(&format!("memberID:{ACCUSED} "))
}

impl Connection {
    /// As of now, so it needs a quorum.
    pub async fn is_frozen(&self) -> Result<bool> {
        self.linearizable_revision().await?;
        let status: wire::StatusResponse = self.call(wire::STATUS, ()).await?;
        Ok(status.errors.iter().any(|error| is_mark(error)))
    }

    /// The alarm outlasts restarts, and is part of a snapshot. A repeat is harmless.
    pub async fn set_frozen(&self, frozen: bool) -> Result<()> {
        let request = wire::AlarmRequest {
            action: match frozen {
                true => ALARM_ACTIVATE,
                false => wire::ALARM_DEACTIVATE,
            },
            member_id: ACCUSED,
            alarm: AlarmKind::Corrupt as i32,
        };
        self.call(wire::ALARM, request).await
    }
}
