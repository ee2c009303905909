//! One cluster's Kubernetes objects.

use crate::{
    api::{EtcdCluster, EtcdMember, EtcdRestore},
    runtime::untyped::Unreadable,
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::{Resource, ResourceExt};
use std::{collections::BTreeMap, sync::Arc};

pub struct Objects {
    pub cluster: Arc<EtcdCluster>,
    pub state: Option<Arc<ConfigMap>>,
    pub budget: Option<Arc<PodDisruptionBudget>>,
    pub services: BTreeMap<String, Arc<Service>>,
    /// These four are keyed by member.
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// The Pods that read members' files.
    pub checks: BTreeMap<String, Arc<Pod>>,

    pub claims: BTreeMap<String, Arc<PersistentVolumeClaim>>,
    pub members: BTreeMap<String, Arc<EtcdMember>>,
    pub standby_agents: Vec<Arc<Pod>>,
    pub network_policy: Option<Arc<NetworkPolicy>>,
    /// Every NetworkPolicy of the namespace, read only where they decide on the default one.
    pub namespace_policies: Vec<Arc<NetworkPolicy>>,
    /// The Services in inherited members' names that are not this cluster's yet. No cache has them.
    pub inherited_services: Vec<Arc<Service>>,
    pub jobs: Vec<Arc<Job>>,
    pub unreadable: Vec<Unreadable>,
    /// Some object belongs to an earlier EtcdCluster of this name.
    pub leftovers: bool,
}

/// What still names a cluster that does not exist.
#[derive(Default)]
pub struct Orphans {
    pub members: Vec<Arc<EtcdMember>>,
    /// Only those that have not ended.
    pub restores: Vec<Arc<EtcdRestore>>,
}

/// cozystack's operator puts this on its EtcdMembers.
pub const MEMBER_FINALIZER: &str = "etcd-operator.cozystack.io/member-cleanup";

pub fn has_member_finalizer(member: &EtcdMember) -> bool {
    member
        .finalizers()
        .iter()
        .any(|name| name == MEMBER_FINALIZER)
}

pub fn is_owned_by_a_member(object: &impl Resource) -> bool {
    let mut owners = object.owner_references().iter();
    owners.any(|owner| owner.kind == "EtcdMember")
}
