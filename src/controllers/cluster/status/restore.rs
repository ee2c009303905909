//! An EtcdRestore's status.

use crate::{
    api::{EtcdRestore, EtcdRestoreStatus, RestorePhase},
    controllers::cluster::model::{Restoration, RestoreProgress},
    runtime::conditions::{self, Condition},
};
use jiff::Timestamp;

pub fn of_restore(
    restore: &EtcdRestore,
    progress: &RestoreProgress,
    record: Option<&Restoration>,
    now: Timestamp,
) -> EtcdRestoreStatus {
    let mut status = restore.status.clone().unwrap_or_default();
    let hex = |id: u64| format!("{id:016x}");
    status.phase = Some(progress.phase);
    let ready = Condition {
        holds: progress.phase == RestorePhase::Complete,
        reason: progress.reason,
        message: progress.message.clone(),
    };
    status.conditions.retain(|ready| ready.type_ == "Ready");
    conditions::set_ready(
        &mut status.conditions,
        ready,
        progress.phase == RestorePhase::Failed,
        restore.metadata.generation,
        now,
    );
    if let Some(record) = record {
        status.replaced_cluster_id = record.replaced_id.map(hex);
        status.warnings = record.warnings.clone();
        let built = record.report.as_ref();
        status.cluster_id = record.new_id().map(hex);
        status.source = built.map(|report| record.origin(report));
        status.restored_revision = built.map(|report| report.restored_revision);
        status.revision = built.map(|report| report.revision);
    }
    let ended = matches!(
        progress.phase,
        RestorePhase::Complete | RestorePhase::Failed
    );
    status.completion_time = ended.then(|| conditions::time(now));
    status
}
