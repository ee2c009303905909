//! Stops all writes of a cluster, and lets them go on.
//!
//! Under a CORRUPT alarm etcd refuses puts, deletes, leases and compactions as it applies them, so
//! on every connection, and goes on serving reads and watches. NOSPACE would let deletes through.
//!
//! Before 3.6, the first NOSPACE alarm that is raised, and the last that is disarmed, end that. So
//! there a freeze raises one of its own beforehand, and no other is the first or the last.

use super::{Alarm, AlarmKind, Connection, Error, MemberId, Result, wire};

/// The alarms name no real member, which tells them from real ones. This spells "frozen".
const NOBODY: MemberId = MemberId(0x66_72_6f_7a_65_6e);
const CORRUPT: Alarm = Alarm {
    member: NOBODY,
    kind: AlarmKind::Corrupt,
};
const NO_SPACE: Alarm = Alarm {
    member: NOBODY,
    kind: AlarmKind::NoSpace,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freeze {
    Off,
    /// An alarm of a freeze is stored, but a member applies writes.
    Lapsed,
    Enforced,
}

pub(super) fn is_mark(alarm: Alarm) -> bool {
    alarm.member == NOBODY
}

impl Connection {
    /// On this member and as of now, so it needs a quorum.
    pub async fn freeze(&self) -> Result<Freeze> {
        let standing = self.standing_alarms().await?;
        if !standing.alarms.contains(&CORRUPT) {
            let begun = standing.alarms.contains(&NO_SPACE);
            return Ok(if begun { Freeze::Lapsed } else { Freeze::Off });
        }
        if !standing.share_one_switch {
            return Ok(Freeze::Enforced);
        }
        // The range is empty, so this deletes nothing and makes no revision.
        let nothing = wire::DeleteRangeRequest {
            key: "b".into(),
            range_end: "a".into(),
        };
        match self.call(wire::DELETE_RANGE, nothing).await {
            Ok(()) => Ok(Freeze::Lapsed),
            Err(error) if error.says("corrupt cluster") => Ok(Freeze::Enforced),
            Err(error) => Err(error),
        }
    }

    /// Whether this member has a freeze's alarm. Unlike [`Self::freeze`], it adds no raft entry.
    pub async fn has_freeze_alarm(&self) -> Result<bool> {
        let status: wire::StatusResponse = self.call(wire::STATUS, ()).await?;
        Ok((status.errors.iter()).any(|error| Alarm::parse(error) == Some(CORRUPT)))
    }

    /// The alarms outlast restarts, and are part of a snapshot. A repeat is harmless.
    pub async fn set_frozen(&self, frozen: bool) -> Result<()> {
        let standing = self.standing_alarms().await?;
        let corrupt = standing.of(AlarmKind::Corrupt);
        if frozen {
            if standing.share_one_switch && corrupt.is_empty() {
                self.activate(NO_SPACE).await?;
            }
            return self.activate(CORRUPT).await;
        }
        let really_corrupt = corrupt.iter().any(|alarm| !is_mark(*alarm));
        if standing.share_one_switch && really_corrupt && standing.alarms.contains(&NO_SPACE) {
            let why = "a member has a CORRUPT alarm, which etcd before 3.6 would lift too";
            return Err(Error::Refused(why.into()));
        }
        self.disarm(CORRUPT).await?;
        self.disarm(NO_SPACE).await
    }

    /// Raises a lapsed freeze anew, since etcd ignores an alarm that it already has.
    pub async fn renew_freeze(&self) -> Result<()> {
        self.deactivate(CORRUPT).await?;
        self.set_frozen(true).await
    }
}
