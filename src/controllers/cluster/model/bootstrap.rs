//! What a new cluster must know before its first member starts: whether its backup folder holds
//! backups, and where the claims of an earlier cluster came from.

use super::{Observation, Stage};
use crate::api::{EtcdCluster, parse_cluster_id};
use serde_json::json;
use std::fmt::Debug;

#[derive(Clone, Debug, Default)]
pub struct BootstrapFacts {
    pub folder: BackupFolder,
    /// A claim says that its data came from this very `bootstrap.restore`.
    pub claims_are_restored: bool,
    /// The EtcdRestores that the claims name as carried out.
    pub restores_done: Vec<String>,
}

/// What is known of the backup folder of a cluster that would start empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum BackupFolder {
    /// The cluster has none, or does not start empty.
    #[default]
    Irrelevant,
    /// No Job lists it.
    Unchecked,
    Checking,
    /// The Job has failed so far, for this cause.
    Unreadable(String),
    /// The Job has ended with no answer, and must be replaced.
    Unanswered(String),
    Empty,
    HasBackups {
        uri: String,
    },
}

/// The same for all spellings of one `bootstrap.restore`, whatever its credentials.
pub fn restore_id(cluster: &EtcdCluster) -> Option<String> {
    let restore = cluster.spec.restore()?;
    let timeline = restore.timeline.as_deref().and_then(parse_cluster_id);
    let what = json!([restore.source.folder_id(), restore.target, timeline]);
    Some(crate::hash::short(what.to_string(), 8))
}

/// Whether the first members have yet to start, and would do so with no data.
pub fn would_start_empty(observation: &Observation) -> bool {
    let unstarted = observation.state.as_ref().is_some_and(|state| {
        let mut stages = state.members.iter().map(|member| &member.stage);
        !state.initialized && stages.all(|stage| matches!(stage, Stage::Planned | Stage::Retired))
    });
    unstarted && !observation.spec.restore && observation.following().is_none()
}
