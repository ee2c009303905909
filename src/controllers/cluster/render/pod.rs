use super::{config_map, flags};
use crate::controllers::cluster::model::Role;
use crate::{
    api::{EtcdCluster, MemberSettings, Size, names},
    controllers::cluster::model::{Member, MemberState, Stage, View},
    runtime::{
        Settings,
        agent_pod::{self, InitParts, RestoreTarget, image_check},
        assigned_ids, metadata,
        pod_template::{self, Subject},
    },
};
use anyhow::Context as _;
use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PreferredSchedulingTerm,
};
use k8s_openapi::{
    api::core::v1::{
        Affinity, ConfigMapKeySelector, Container, ContainerPort, EmptyDirVolumeSource, EnvVar,
        EnvVarSource, HTTPGetAction, LocalObjectReference, PersistentVolumeClaimVolumeSource, Pod,
        PodAffinityTerm, PodAntiAffinity, PodSpec, Probe, ResourceRequirements, Volume,
        VolumeMount, WeightedPodAffinityTerm,
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, LabelSelectorRequirement, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use kube::ResourceExt;

pub fn pod(
    cluster: &EtcdCluster,
    view: &View,
    member: &Member,
    manager: &Settings,
) -> anyhow::Result<Pod> {
    let stored = member.state;
    let restore = cluster.spec.restore();
    let Some(restore) = restore.filter(|_| stored.stage == Stage::Restoring) else {
        return with_init(cluster, view, member, manager, InitParts::default());
    };
    let settings = &*stored.template.settings;
    let target = RestoreTarget {
        name: stored.name.clone(),
        peer_url: view.spec.peer_url_of(stored),
        token: view.state.token.clone(),
        etcd_image: manager.etcd_image(settings, &view.spec.catalog.images),
        version: settings.version,
    };
    // The agent refuses a backup that would not fit the quota, be it the default one.
    let mut resolved = cluster.clone();
    resolved.spec.members = settings.asked();
    let init =
        agent_pod::restore_init(&resolved, restore, &target, super::restore::image(manager)?);
    let mut pod = with_init(cluster, view, member, manager, init)?;
    (pod.annotations_mut()).insert(names::RESTORING_ANNOTATION.into(), "true".into());
    Ok(pod)
}

/// What a member's Pod has of its cluster and its template, and keeps while it runs.
pub fn metadata(cluster: &EtcdCluster, member: &MemberState) -> ObjectMeta {
    let template = &member.template.settings.pod_template.metadata;
    let mut metadata = metadata::for_object(cluster, &member.name, Some(&member.name), &[template]);
    allow_eviction(&mut metadata);
    metadata
}

/// cluster-autoscaler removes no node with a Pod whose controller it does not know.
pub fn allow_eviction(metadata: &mut ObjectMeta) {
    let annotations = metadata.annotations.get_or_insert_default();
    (annotations.entry("cluster-autoscaler.kubernetes.io/safe-to-evict".into()))
        .or_insert("true".into());
}

pub fn with_init(
    cluster: &EtcdCluster,
    view: &View,
    member: &Member,
    manager: &Settings,
    init: InitParts,
) -> anyhow::Result<Pod> {
    let (stored, settings) = (member.state, &*member.state.template.settings);
    let mut metadata = metadata(cluster, stored);
    let (voter, serving) = view.labels(member);
    let labels = metadata.labels.get_or_insert_default();
    labels.extend(voter.then(|| (names::ROLE_LABEL.into(), names::VOTER.into())));
    labels.extend(serving.then(|| (names::SERVING_LABEL.into(), view.state.timeline.to_string())));
    metadata.annotations.get_or_insert_default().insert(
        names::TEMPLATE_ANNOTATION.into(),
        stored.template.hash.to_string(),
    );

    let pull_secrets = settings
        .image_pull_secrets
        .iter()
        .map(|secret| LocalObjectReference {
            name: secret.name.clone(),
        });
    let spec = PodSpec {
        hostname: Some(stored.name.clone()),
        subdomain: Some(view.spec.service_of(&stored.name).into()),
        service_account_name: init.service_account,
        automount_service_account_token: Some(false),
        // A Service named etcd would inject ETCD_* variables, which etcd reads as flags.
        enable_service_links: Some(false),
        security_context: Some(agent_pod::pod_security()),
        affinity: Some(affinity(view, member, settings)),
        topology_spread_constraints: Some(settings.topology_spread_constraints.clone()),
        node_selector: Some(settings.node_selector.clone()),
        tolerations: Some(settings.tolerations.clone()),
        priority_class_name: Some(settings.priority_class_name.clone())
            .filter(|name| !name.is_empty()),
        image_pull_secrets: Some(pull_secrets.collect()),
        init_containers: Some(init.containers),
        containers: vec![container(
            view,
            stored,
            manager.etcd_image(settings, &view.spec.catalog.images),
        )],
        volumes: Some(
            [data_volume(view, stored)]
                .into_iter()
                .chain(init.volumes)
                .collect(),
        ),
        ..Default::default()
    };
    let mut pod = Pod {
        metadata,
        spec: Some(spec),
        status: None,
    };
    super::tls::attach(&mut pod, &view.spec.name, &stored.template.tls);
    let spec = pod.spec.get_or_insert_default();
    customize(spec, view, &stored.name, settings, manager);
    if manager.uses_own_image(settings, &view.spec.catalog.images) {
        let image = (manager.operator_image.as_deref()).context(
            "an image from spec.image or the catalog needs the manager's --operator-image",
        )?;
        image_check::add(spec, settings.version, image);
    }
    Ok(pod)
}

/// Each of these goes over those before it.
fn customize(
    spec: &mut PodSpec,
    view: &View,
    member: &str,
    settings: &MemberSettings,
    manager: &Settings,
) {
    assigned_ids::apply(spec, view.state.assigned_ids);
    run_as(spec, view.spec.origin(member).user);
    pod_template::apply(
        spec,
        &settings.pod_template,
        Subject::Member,
        manager.pod_overrides,
    );
}

/// The part of a member's Pod that decides who owns its files.
pub fn owner(view: &View, member: &str, manager: &Settings) -> PodSpec {
    let mut spec = PodSpec {
        security_context: Some(agent_pod::pod_security()),
        containers: vec![Container {
            name: names::CONTAINER.into(),
            security_context: Some(agent_pod::container_security()),
            ..Default::default()
        }],
        ..Default::default()
    };
    let template = (view.state.member(member)).map_or(&view.wanted, |it| &it.template);
    customize(&mut spec, view, member, &template.settings, manager);
    spec
}

/// Only a member's own user may be able to read its files, and another fsGroup or SELinux level
/// would take them from it.
pub fn read_as(agent: &mut PodSpec, member: &PodSpec) {
    agent.security_context.clone_from(&member.security_context);
    let etcd = (member.containers.iter()).find(|it| it.name == names::CONTAINER);
    let etcd = etcd.and_then(|etcd| etcd.security_context.as_ref());
    if let Some((agent, etcd)) = agent.containers.first_mut().zip(etcd) {
        let own = agent.security_context.get_or_insert_default();
        (own.run_as_user, own.run_as_group) = (etcd.run_as_user, etcd.run_as_group);
        own.run_as_non_root = etcd.run_as_non_root;
        own.se_linux_options.clone_from(&etcd.se_linux_options);
        // It may have left that to the Pod's context, which is now the member's.
        own.seccomp_profile = own.seccomp_profile.take().or(etcd.seccomp_profile.clone());
    }
}

/// Gives every container the user that owns an adopted member's files.
pub fn run_as(spec: &mut PodSpec, user: Option<i64>) {
    let Some(user) = user else {
        return;
    };
    let init = spec.init_containers.iter_mut().flatten();
    for container in init.chain(&mut spec.containers) {
        let security = container.security_context.get_or_insert_default();
        (security.run_as_user, security.run_as_non_root) = (Some(user), Some(user != 0));
    }
}

/// There is no liveness probe: etcd hangs its probes while it defragments or catches up.
fn container(view: &View, member: &MemberState, image: String) -> Container {
    let settings = &member.template.settings;
    let ports = [
        ("client", names::CLIENT_PORT),
        ("peer", names::PEER_PORT),
        ("metrics", names::METRICS_PORT),
    ];
    let requests = [("cpu", "100m"), ("memory", "128Mi")]
        .map(|(name, amount)| (name.into(), Quantity(amount.into())));
    Container {
        name: names::CONTAINER.into(),
        image: Some(image),
        command: Some(flags::command(view.spec, view.state, member)),
        env: Some(variables(view, member)),
        ports: Some(
            ports
                .map(|(name, port)| ContainerPort {
                    name: Some(name.into()),
                    container_port: port.into(),
                    ..Default::default()
                })
                .into(),
        ),
        resources: Some(
            match settings.resources == ResourceRequirements::default() {
                true => ResourceRequirements {
                    requests: Some(requests.into()),
                    ..Default::default()
                },
                false => settings.resources.clone(),
            },
        ),
        readiness_probe: Some(Probe {
            http_get: Some(HTTPGetAction {
                path: Some(flags::readiness_path(settings.version).into()),
                port: IntOrString::Int(names::METRICS_PORT.into()),
                ..Default::default()
            }),
            period_seconds: Some(1),
            timeout_seconds: Some(2),
            failure_threshold: Some(3),
            ..Default::default()
        }),
        volume_mounts: Some(vec![VolumeMount {
            name: names::DATA_VOLUME.into(),
            mount_path: names::DATA_DIR.into(),
            ..Default::default()
        }]),
        security_context: Some(agent_pod::container_security()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Default::default()
    }
}

fn variables(view: &View, member: &MemberState) -> Vec<EnvVar> {
    let literal = |name: &str, value: &str| EnvVar {
        name: name.into(),
        value: Some(value.into()),
        value_from: None,
    };
    let from_config_map = |name: &str, key| {
        let selector = ConfigMapKeySelector {
            name: names::state_config_map(&view.spec.name),
            key,
            optional: None,
        };
        let source = EnvVarSource {
            config_map_key_ref: Some(selector),
            ..Default::default()
        };
        EnvVar {
            name: name.into(),
            value: None,
            value_from: Some(source),
        }
    };
    const STATE: &str = "ETCD_INITIAL_CLUSTER_STATE";
    const PEERS: &str = "ETCD_INITIAL_CLUSTER";
    // The Pod that restores waits on a key that is never written.
    let owner = if member.stage == Stage::Restoring {
        "restoring"
    } else {
        &member.name
    };
    let mut variables =
        match config_map::boot(view.spec, member).filter(|_| member.stage == Stage::Established) {
            // A member stays established, so this Pod need not depend on the ConfigMap.
            Some(boot) => vec![literal(STATE, boot.state), literal(PEERS, &boot.peers)],
            None => vec![
                from_config_map(STATE, config_map::state_key(owner)),
                from_config_map(PEERS, config_map::peers_key(owner)),
            ],
        };
    // A stack dump would push the cause of a crash out of the termination message.
    variables.push(literal("GOTRACEBACK", "none"));
    // Go's collector does not see the container's limit, and would let the heap grow past it.
    let resources = pod_template::effective(&member.template.settings).resources;
    let limit = (resources.limits.as_ref())
        .and_then(|limits| limits.get("memory"))
        .map(|limit| Size(limit.clone()).bytes());
    variables.extend(
        limit
            .filter(|bytes| *bytes > 0)
            .map(|bytes| literal("GOMEMLIMIT", &(bytes / 10 * 9).to_string())),
    );
    variables
}

fn data_volume(view: &View, member: &MemberState) -> Volume {
    let storage = &member.template.settings.storage;
    let mut volume = Volume {
        name: names::DATA_VOLUME.into(),
        ..Default::default()
    };
    if storage.in_memory() {
        volume.empty_dir = Some(EmptyDirVolumeSource {
            medium: Some("Memory".into()),
            size_limit: Some(storage.size.0.clone()),
        });
    } else {
        volume.persistent_volume_claim = Some(PersistentVolumeClaimVolumeSource {
            claim_name: view.spec.claim(&member.name),
            read_only: None,
        });
    }
    volume
}

/// Unless the user says how members spread, they prefer separate nodes and zones. It is only a
/// preference, so three still run on one node.
fn affinity(view: &View, member: &Member, settings: &MemberSettings) -> Affinity {
    // A replacement does not avoid the member that it replaces, whose node would be left empty.
    let leaving =
        (view.voters()).filter(|old| !member.votes() && view.replacement_reason(old).is_some());
    let leaving = Vec::from_iter(leaving.map(|old| old.name().to_owned()));
    let staying = (!leaving.is_empty()).then(|| {
        vec![LabelSelectorRequirement {
            key: names::MEMBER_LABEL.into(),
            operator: "NotIn".into(),
            values: Some(leaving),
        }]
    });
    let mut affinity = settings.affinity.clone();
    if affinity.pod_anti_affinity.is_none() && settings.topology_spread_constraints.is_empty() {
        let apart =
            ["kubernetes.io/hostname", names::ZONE_LABEL].map(|key| WeightedPodAffinityTerm {
                weight: 100,
                pod_affinity_term: PodAffinityTerm {
                    topology_key: key.into(),
                    label_selector: Some(LabelSelector {
                        match_labels: Some(super::selector(&view.spec.name, [])),
                        match_expressions: staying.clone(),
                    }),
                    ..Default::default()
                },
            });
        affinity.pod_anti_affinity = Some(PodAntiAffinity {
            preferred_during_scheduling_ignored_during_execution: Some(apart.into()),
            ..Default::default()
        });
    }
    // Elsewhere, clients would wait for the volume to be detached and attached.
    if let Role::Promoted { node, .. } = &view.state.standby.role {
        let same_node = NodeSelectorRequirement {
            key: "metadata.name".into(),
            operator: "In".into(),
            values: Some(vec![node.clone()]),
        };
        let preference = NodeSelectorTerm {
            match_fields: Some(vec![same_node]),
            match_expressions: None,
        };
        let nodes = affinity.node_affinity.get_or_insert_default();
        let preferred = nodes
            .preferred_during_scheduling_ignored_during_execution
            .get_or_insert_default();
        preferred.push(PreferredSchedulingTerm {
            weight: 100,
            preference,
        });
    }
    affinity
}
