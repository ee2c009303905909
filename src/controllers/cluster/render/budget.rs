use crate::{
    api::{EtcdCluster, names},
    runtime::metadata,
};
use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::ResourceExt;

pub fn budget(cluster: &EtcdCluster, min_available: usize) -> PodDisruptionBudget {
    let name = cluster.name_any();
    let voters = super::selector(&name, [(names::ROLE_LABEL, names::VOTER)]);
    PodDisruptionBudget {
        metadata: metadata::for_object(cluster, &name, None, &[]),
        spec: Some(PodDisruptionBudgetSpec {
            min_available: Some(IntOrString::Int(min_available as i32)),
            selector: Some(LabelSelector {
                match_labels: Some(voters),
                ..Default::default()
            }),
            ..Default::default()
        }),
        status: None,
    }
}
