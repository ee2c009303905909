//! Where members run, and the record of moving one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt::Debug;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub node: String,
    /// Empty if it is not known.
    pub zone: String,
}

/// This feature's part of the cluster state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Relocation {
    pub current: Option<Move>,
    pub failure: Option<FailedMove>,
}

impl Relocation {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn moves(&self, member: &str) -> bool {
        self.current.iter().any(|it| it.member == member)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub member: String,
    pub replacement: String,
    pub since: Timestamp,
    /// A hash of where the voters were, the better nodes and the members' settings.
    pub situation: String,
}

/// The last move that was given up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedMove {
    pub at: Timestamp,
    /// Since a move last succeeded.
    pub attempts: u32,
    pub situation: String,
    pub cause: String,
}
