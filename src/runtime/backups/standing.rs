//! How each of a cluster's backup folders is doing, for whoever must choose among them.

use jiff::Timestamp;

use crate::{
    api::{Backup, BackupStatus, EtcdCluster},
    runtime::Context,
};

pub struct Standing<'a> {
    pub backup: Backup,
    pub status: Option<&'a BackupStatus>,
    /// Without the grace that its condition gives a failing log agent.
    pub is_healthy: bool,
    pub log_failing_since: Option<Timestamp>,
}

/// The first folder, and then each mirror.
pub fn of<'a>(context: &Context, cluster: &'a EtcdCluster) -> Vec<Standing<'a>> {
    let reports = context.backups.get(cluster).unwrap_or_default().folders;
    let folders = cluster.spec.backup_folders().into_iter();
    Vec::from_iter(folders.map(|backup| {
        let id = backup.destination.folder_id();
        let mut statuses = cluster.status.iter().flat_map(|status| status.backups());
        let report =
            (reports.iter()).find(|it| it.mirror == backup.mirror && it.status.folder == id);
        Standing {
            status: statuses.find(|status| status.folder == id),
            is_healthy: cluster.is(&backup.condition_type())
                && report.is_some_and(|it| it.log_failing_since.is_none()),
            log_failing_since: report.and_then(|it| it.log_failing_since),
            backup,
        }
    }))
}
