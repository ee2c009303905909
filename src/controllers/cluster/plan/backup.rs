//! Holds a change of version until a snapshot has been taken.

use super::view::Member;
use crate::{
    api::{Version, names},
    controllers::cluster::observation::Spec,
};

/// Why no member may move to `target` yet. Once one has, or where the present version never
/// worked and so can give no snapshot, nothing is held.
pub fn hold(spec: &Spec, members: &[Member], target: Version) -> Option<String> {
    let untouched = (members.iter()).all(|member| member.state.template.version() != target);
    let works = members.iter().any(|member| member.state.known_good);
    (spec.backup_first && untouched && works).then(|| {
        format!(
            "the move to {target} waits for a snapshot, on which BackupHealthy reports; to go on without one, annotate the cluster with {}={target}",
            names::SKIP_BACKUP_ANNOTATION
        )
    })
}
