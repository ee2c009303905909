//! The cluster state's part for a standby, and for the way there and back.

use crate::agent_api::{AuthRevision, ClusterId, DemotionToken};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The retained label of the volume that a standby keeps current.
pub const STANDBY: &str = "standby";
/// That of a former primary's volumes. They go once the other site is seen to have all their data.
pub const DEMOTED: &str = "demoted";
/// That of such volumes with writes that the other site lacks. A person deletes them.
pub const DIVERGED: &str = "diverged";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StandbyState {
    pub role: Role,
    /// The timelines whose tokens have promoted this cluster, the latest first.
    pub used_tokens: Vec<ClusterId>,
    /// The last promotion was a failover, so a revert may bring `forcePromotion` back.
    pub was_forced: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Primary,
    /// It can still be called off.
    Demoting(Demotion),
    /// It has no members.
    Standby(Following),
    /// Its first member has yet to serve.
    Promoted { since: Timestamp, node: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demotion {
    pub phase: DemotionPhase,
    /// When the last snapshots were asked for, which names them.
    pub since: Timestamp,
    /// What they were asked for at.
    pub auth: AuthRevision,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DemotionPhase {
    /// Every folder gets a snapshot, while writes go on.
    Saving,
    Freezing,
    /// Every log reaches the last revision.
    Archiving(DemotionToken),
    /// Without a token if the quorum was lost for good.
    Stopping(Option<DemotionToken>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Following {
    /// Whose volume is kept current. It becomes the first member.
    pub member: Option<String>,
    /// When that was named.
    pub since: Timestamp,
    /// Until the other site is seen to have gone on from this cluster's data.
    pub demoted: Option<Demoted>,
    /// A failover has found this cluster's own last data to be the newest.
    pub from_own_folder: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demoted {
    pub token: Option<DemotionToken>,
    pub at: Timestamp,
    pub members: Vec<String>,
}

impl StandbyState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn following(&self) -> Option<&Following> {
        match &self.role {
            Role::Standby(following) => Some(following),
            _ => None,
        }
    }

    pub fn demotion(&self) -> Option<&Demotion> {
        match &self.role {
            Role::Demoting(demotion) => Some(demotion),
            _ => None,
        }
    }

    pub fn freezes(&self) -> bool {
        (self.demotion()).is_some_and(|it| it.phase != DemotionPhase::Saving)
    }
}
