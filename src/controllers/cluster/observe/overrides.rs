//! What this manager refuses of a cluster's Pod templates and image.

use crate::{
    api::EtcdCluster,
    runtime::{
        Settings,
        pod_template::{self, PodOverrides, Subject},
    },
};

pub fn of_members(cluster: &EtcdCluster, manager: &Settings) -> Option<String> {
    let members = &cluster.spec.members;
    if !members.image.is_empty() && manager.pod_overrides != PodOverrides::All {
        return Some("spec.image needs a manager with --pod-overrides=all: remove it, or ask its administrator".into());
    }
    if !members.image.is_empty() && manager.operator_image.is_none() {
        return Some("spec.image is checked with the operator's image: start the manager with --operator-image or OPERATOR_IMAGE".into());
    }
    let (path, template) = ("spec.podTemplate", &members.pod_template);
    pod_template::refusal(path, template, Subject::Member, manager.pod_overrides)
}

pub fn of_agents(cluster: &EtcdCluster, manager: &Settings) -> Option<String> {
    let (path, template) = ("spec.agents.podTemplate", &cluster.spec.agents.pod_template);
    pod_template::refusal(path, template, Subject::Agent, manager.pod_overrides)
}
