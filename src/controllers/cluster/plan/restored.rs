//! Takes up a cluster that a backup tool has restored with its namespace, under new UIDs.

use super::step::Step;
use crate::{
    api::{is_restored_by_velero, names},
    controllers::cluster::model::{Objects, Observation, Part, UNCLAIMED, retained_for},
};
use kube::ResourceExt;

/// A manifest that was only copied has the old mark too, and starts a new cluster.
pub fn steps(observation: &Observation, objects: &Objects) -> Vec<Step> {
    let cluster = &*objects.cluster;
    let has_old_mark = cluster
        .annotations()
        .contains_key(names::INITIALIZED_ANNOTATION)
        && !observation.marked_initialized;
    let state = observation.state.as_ref();
    let is_unowned = (objects.state.iter()).any(|it| it.owner_references().is_empty());
    if !has_old_mark || !(is_unowned || is_restored_by_velero(cluster)) {
        return Vec::new();
    }
    // Their EtcdRestores have other UIDs now, and would count as deleted.
    let retained = (observation.members.iter()).filter(|(_, facts)| {
        facts.volume.is_some() && facts.retained().and_then(retained_for).is_some()
    });
    let mut steps = Vec::from_iter(retained.map(|(member, _)| Step::Retain {
        member: member.clone(),
        part: Part::Volume,
        label: Some(UNCLAIMED.into()),
    }));
    // The EtcdMembers come later or never, and their absence asks for no replacement.
    if let Some(mut state) = state
        .filter(|state| state.members.iter().any(|it| it.listed))
        .cloned()
    {
        state.members.iter_mut().for_each(|it| it.listed = false);
        steps.push(state.into());
    }
    steps.push(Step::MarkInitialized);
    steps
}
