//! Lists, raises and disarms alarms.
//!
//! Before 3.6, a running member enforces only the kind of alarm that was raised last, and nothing
//! once either kind has been disarmed. A restarted member enforces all that are stored. So changing
//! one kind while the other stands lets members apply different writes.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Connection, Error, MemberId, Result, freeze, maintenance::release, wire};

const ACTIVATE: i32 = 1;
const DEACTIVATE: i32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alarm {
    pub member: MemberId,
    pub kind: AlarmKind,
}

/// The values are etcd's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AlarmKind {
    NoSpace = 1,
    Corrupt = 2,
}

impl Alarm {
    /// From one of a status's errors, such as `memberID:7 alarm:NOSPACE`.
    pub(super) fn parse(error: &str) -> Option<Self> {
        let field = |name| {
            error
                .split_whitespace()
                .find_map(|word| word.strip_prefix(name))
        };
        let kind = match field("alarm:")? {
            "NOSPACE" => AlarmKind::NoSpace,
            "CORRUPT" => AlarmKind::Corrupt,
            _ => return None,
        };
        let member = MemberId(field("memberID:").map_or(Ok(0), str::parse).ok()?);
        Some(Self { member, kind })
    }
}

/// Every alarm, those of a freeze too.
pub(super) struct Standing {
    pub alarms: Vec<Alarm>,
    /// Some member may run a release before 3.6.
    pub share_one_switch: bool,
}

impl Standing {
    pub fn of(&self, kind: AlarmKind) -> Vec<Alarm> {
        Vec::from_iter(
            self.alarms
                .iter()
                .copied()
                .filter(|alarm| alarm.kind == kind),
        )
    }
}

impl Connection {
    /// The whole cluster's alarms as of now, without those of a freeze. It needs a quorum.
    pub async fn alarms(&self) -> Result<Vec<Alarm>> {
        let mut alarms = self.standing_alarms().await?.alarms;
        alarms.retain(|alarm| !freeze::is_mark(*alarm));
        Ok(alarms)
    }

    pub(super) async fn standing_alarms(&self) -> Result<Standing> {
        self.linearizable_revision().await?;
        let status: wire::StatusResponse = self.call(wire::STATUS, ()).await?;
        Ok(Standing {
            alarms: status
                .errors
                .iter()
                .filter_map(|error| Alarm::parse(error))
                .collect(),
            // The storage version follows the cluster's, which is that of the oldest member.
            share_one_switch: release(&status.storage_version) < [3, 6, 0],
        })
    }

    /// Leaves the other alarms enforced, or refuses.
    pub async fn disarm(&self, alarm: Alarm) -> Result<()> {
        let standing = self.standing_alarms().await?;
        if !standing.share_one_switch || standing.of(alarm.kind) != [alarm] {
            return self.deactivate(alarm).await;
        }
        let full = standing.of(AlarmKind::NoSpace);
        match alarm.kind {
            AlarmKind::NoSpace if standing.of(AlarmKind::Corrupt).is_empty() => self.deactivate(alarm).await,
            AlarmKind::NoSpace => Err(Error::Refused(
                "NOSPACE stays while the cluster is frozen or has a CORRUPT alarm, since etcd before 3.6 would lift that too; end that first".into(),
            )),
            AlarmKind::Corrupt => {
                // NOSPACE goes first: if this is cut short, etcd raises it again by itself.
                for alarm in full.iter().chain([&alarm]) {
                    self.deactivate(*alarm).await?;
                }
                for alarm in full.into_iter().filter(|alarm| !freeze::is_mark(*alarm)) {
                    self.activate(alarm).await?;
                }
                Ok(())
            }
        }
    }

    /// Lengthens the raft log and changes nothing, as each request for the list of alarms does.
    pub async fn append_entries(&self, count: u64) -> Result<()> {
        const AT_ONCE: usize = 100;
        let list = |_| self.call::<_, ()>(wire::ALARM, wire::AlarmRequest::default());
        stream::iter(0..count)
            .map(list)
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await
    }

    pub(super) async fn activate(&self, alarm: Alarm) -> Result<()> {
        self.change_alarm(ACTIVATE, alarm).await
    }

    pub(super) async fn deactivate(&self, alarm: Alarm) -> Result<()> {
        self.change_alarm(DEACTIVATE, alarm).await
    }

    async fn change_alarm(&self, action: i32, alarm: Alarm) -> Result<()> {
        let request = wire::AlarmRequest {
            action,
            member_id: alarm.member.0,
            alarm: alarm.kind as i32,
        };
        self.call(wire::ALARM, request).await
    }
}
