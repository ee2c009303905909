//! Merges a user's `podTemplate` over one of the operator's Pods.

mod check;
mod rules;
#[cfg(test)]
mod tests;

use crate::api::names::RESTORE_CONTAINER;
use crate::api::{MemberSettings, PodTemplate, names};
pub use check::refusal;
use k8s_openapi::{
    DeepMerge,
    api::core::v1::{Container, PodSpec},
};

/// In `agents.podTemplate`, the agent's container, whichever role it has.
const ANY_AGENT: &str = "agent";

/// What the author of a template may set.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum PodOverrides {
    /// Only fields that run no other program and give no access to the node or the API server
    #[default]
    Restricted,
    /// Also images, containers, host paths and ServiceAccounts
    All,
}

/// Whose Pod a template is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Member,
    Agent,
}

impl Subject {
    /// Whether a template's container of this name stands for one of the operator's.
    fn owns(self, container: &str) -> bool {
        match self {
            Self::Member => container == names::CONTAINER,
            Self::Agent => container == ANY_AGENT || rules::AGENT_ROLES.contains(&container),
        }
    }
}

/// Leaves out what is refused: a template also comes from EtcdMembers and the cluster state, which
/// may have been edited, or stored under another `--pod-overrides`. The Pod's first container is
/// the operator's own.
pub fn apply(pod: &mut PodSpec, template: &PodTemplate, subject: Subject, overrides: PodOverrides) {
    if template.spec.is_empty() {
        return;
    }
    let (mut theirs, _) = check::allowed(template, subject, overrides);
    let ours = pod.clone();
    let Some(main) = ours.containers.first() else {
        return;
    };
    let our_init = ours.init_containers.as_deref().unwrap_or_default();
    let is_our_init = |name: &str| our_init.iter().any(|it| it.name == name);

    // What is for an agent's role goes over what is for any agent.
    theirs.containers.sort_by_key(|it| it.name != ANY_AGENT);
    for container in &mut theirs.containers {
        if subject == Subject::Agent && container.name == ANY_AGENT {
            container.name.clone_from(&main.name);
        }
    }
    (theirs.containers).retain(|it| it.name == main.name || !subject.owns(&it.name));
    if let Some(init) = &mut theirs.init_containers {
        init.retain(|it| {
            subject == Subject::Agent || it.name != RESTORE_CONTAINER || is_our_init(&it.name)
        });
    }
    yield_to_pod_security(pod, &theirs);
    pod.merge_from(theirs);

    // Workload identity needs the account that the location names.
    pod.service_account_name = (ours.service_account_name).or(pod.service_account_name.take());
    if subject == Subject::Agent {
        keep_variables(&mut pod.containers[0], main);
    }
    let security = pod.containers[0].security_context.clone();
    if let Some(init) = &mut pod.init_containers {
        // A restore may need the user's sidecar, such as a proxy.
        init.sort_by_key(|it| is_our_init(&it.name));
        for (merged, own) in init.iter_mut().rev().zip(our_init.iter().rev()) {
            keep_variables(merged, own);
            // etcd must be able to read the files that a restore writes.
            merged.security_context.clone_from(&security);
        }
    }
}

/// A container's setting wins over the Pod's, so ours would hide the user's.
fn yield_to_pod_security(pod: &mut PodSpec, theirs: &PodSpec) {
    let Some(given) = &theirs.security_context else {
        return;
    };
    for own in (pod.containers.iter_mut()).filter_map(|it| it.security_context.as_mut()) {
        own.run_as_user.take_if(|_| given.run_as_user.is_some());
        own.run_as_group.take_if(|_| given.run_as_group.is_some());
        (own.run_as_non_root).take_if(|_| given.run_as_non_root.is_some());
        (own.seccomp_profile).take_if(|_| given.seccomp_profile.is_some());
    }
}

/// As with `agents.env`: the operator's win, and come last so that no `$(NAME)` reaches a Secret.
fn keep_variables(merged: &mut Container, ours: &Container) {
    let own = ours.env.as_deref().unwrap_or_default();
    let env = merged.env.get_or_insert_default();
    env.retain(|var| own.iter().all(|other| other.name != var.name));
    env.extend_from_slice(own);
}

/// The settings with what their template says of placement and of etcd's resources.
pub fn effective<V: Clone>(settings: &MemberSettings<V>) -> MemberSettings<V> {
    let mut settings = settings.clone();
    if settings.pod_template.spec.is_empty() {
        return settings;
    }
    let (theirs, _) = check::allowed(&settings.pod_template, Subject::Member, PodOverrides::All);
    let mut pod = PodSpec {
        affinity: Some(settings.affinity),
        node_selector: Some(settings.node_selector),
        tolerations: Some(settings.tolerations),
        topology_spread_constraints: Some(settings.topology_spread_constraints),
        containers: vec![Container {
            name: names::CONTAINER.into(),
            resources: Some(settings.resources),
            ..Container::default()
        }],
        ..PodSpec::default()
    };
    pod.merge_from(theirs);
    settings.affinity = pod.affinity.unwrap_or_default();
    settings.node_selector = pod.node_selector.unwrap_or_default();
    settings.tolerations = pod.tolerations.unwrap_or_default();
    settings.topology_spread_constraints = pod.topology_spread_constraints.unwrap_or_default();
    settings.resources = pod.containers[0].resources.take().unwrap_or_default();
    settings
}
