//! One cluster's Kubernetes objects.

use crate::api::{EtcdCluster, EtcdMember};
use k8s_openapi::api::{
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service},
    policy::v1::PodDisruptionBudget,
};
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
    /// Some object belongs to an earlier EtcdCluster of this name.
    pub leftovers: bool,
}
