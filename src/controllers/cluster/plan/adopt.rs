//! Makes what cozystack's operator has left into the objects that this one would have made.
//!
//! That is all of a takeover. The cluster state is then rebuilt as if it had been lost, and the
//! Pods, which carry no template's hash, are rolled like any that are out of date.

use super::step::Step;
use crate::{
    api::{EtcdMember, Origin, names},
    controllers::cluster::{
        model::{MEMBER_FINALIZER, Objects, has_member_finalizer, is_owned_by_a_member},
        render::change::{Change, Typed},
    },
    runtime::metadata,
};
use kube::ResourceExt;
use serde_json::{Value, json};

/// An EtcdMember loses its finalizer only once nothing would be collected along with it.
pub fn steps(objects: &Objects) -> Vec<Step> {
    let (cluster, mut changes) = (&*objects.cluster, Vec::new());
    if objects.leftovers {
        return Vec::new();
    }
    let owners = metadata::owned_by(cluster);
    // The headless Service of members that came from the aenix operator belongs to those members.
    for service in (objects.inherited_services.iter()).filter(|it| is_owned_by_a_member(&***it)) {
        let labels = metadata::for_object(cluster, &service.name_any(), None, &[]).labels;
        changes.push(amend(
            &**service,
            json!({"labels": labels, "ownerReferences": owners}),
        ));
    }
    for (name, member) in &objects.members {
        let pod = objects.pods.get(name);
        if let Some(claim) = objects
            .claims
            .get(name)
            .filter(|it| is_owned_by_a_member(&***it))
        {
            let origin = Origin {
                claim: None,
                user: pod.and_then(|pod| Origin::user_of(pod, names::CONTAINER)),
                ..Origin::read(member.annotations())
            };
            let mut annotations = origin.annotations();
            // That operator never rolls a member, so the cluster's spec may be versions ahead.
            let ran = member.status.as_ref().and_then(|s| s.version.clone());
            let ran = ran.unwrap_or_else(|| member.spec.settings.version.to_string());
            annotations.insert(names::VERSION_ANNOTATION.into(), ran);
            let owners = (!cluster.spec.retains_data()).then_some(&owners);
            changes.push(amend(
                &**claim,
                json!({"annotations": annotations, "ownerReferences": owners}),
            ));
        }
        let pod = pod.filter(|it| is_owned_by_a_member(&***it));
        changes.extend(pod.map(|pod| amend(&**pod, json!({"ownerReferences": owners}))));
        changes.extend(remove_finalizer(member));
    }
    changes.into_iter().map(Step::from).collect()
}

pub fn remove_finalizer(member: &EtcdMember) -> Option<Change> {
    let others = Vec::from_iter(
        member
            .finalizers()
            .iter()
            .filter(|name| *name != MEMBER_FINALIZER),
    );
    let without = json!({"finalizers": others, "resourceVersion": member.resource_version()});
    has_member_finalizer(member).then(|| amend(member, without))
}

fn amend(object: &impl Typed, metadata: Value) -> Change {
    Change::patch(object, json!({"metadata": metadata}))
}
