//! Whether a cluster runs under the IDs that its namespace assigns.

use crate::{
    api::{AssignedIds, names},
    controllers::cluster::model::{MemberState, Objects, Observation, Stage},
    runtime::{Context, assigned_ids},
};
use kube::ResourceExt;

/// `None` for a cluster whose members have run as the operator's usual user, who owns their files.
pub async fn observe(
    context: &Context,
    objects: &Objects,
    observation: &Observation,
) -> kube::Result<Option<AssignedIds>> {
    let (state, spec) = (observation.state.as_ref(), &observation.spec);
    let never_ran = |member: &MemberState| {
        matches!(member.stage, Stage::Planned | Stage::Restoring) && member.ran.is_none()
    };
    let follows = match state {
        Some(state) => {
            state.assigned_ids.is_some()
                || (objects.pods.is_empty() && state.members.iter().all(never_ran))
        }
        None => {
            let mut claims = objects.claims.values();
            (objects.pods.is_empty() && objects.claims.is_empty())
                || claims.any(|it| {
                    it.annotations()
                        .contains_key(names::ASSIGNED_IDS_ANNOTATION)
                })
                || (objects.cluster.status.iter()).any(|status| status.assigned_ids.is_some())
        }
    };
    // Members that are being adopted may have run under the namespace's IDs all along.
    let adopted = (spec.origins.values()).filter(|_| state.is_none());
    let adopted = Vec::from_iter(adopted.filter_map(|origin| origin.user));
    if !follows && adopted.is_empty() {
        return Ok(None);
    }
    let assignment = assigned_ids::read(context, &spec.namespace).await?;
    Ok(assignment
        .filter(|it| follows || adopted.iter().all(|user| it.users.contains(user)))
        .map(|it| it.ids))
}
