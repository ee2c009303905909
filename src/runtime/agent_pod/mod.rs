//! Pure builders for whatever runs an agent: Jobs, and a member's init containers.

mod attachments;
pub mod image_check;

use k8s_openapi::{
    api::{
        batch::v1::{Job, JobSpec},
        core::v1::{
            Capabilities, Container, EmptyDirVolumeSource, EnvVar, LocalObjectReference,
            PodSecurityContext, PodSpec, PodTemplateSpec, ResourceRequirements, SeccompProfile,
            SecurityContext, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use kube::{Resource, ResourceExt};

pub use self::attachments::{Attachments, StoreUse, codecs, retention, target};
use super::{
    Settings, assigned_ids, metadata,
    pod_template::{self, PodOverrides, Subject},
};
use crate::{
    agent_api::{self, Contract, RestoreJob},
    api::{self, Agents, AssignedIds, EtcdCluster, Version, names},
};

const EXECUTABLE: &str = "/manager";
/// Not "etcd", which would make an agent's Pod look like a member.
pub const APP: &str = "etcd-agent";
const TOOLS_VOLUME: &str = "restore-tools";
const TOOLS_MOUNT: &str = "/tools";
/// From this version on, the member's own `etcdutl` writes the data directory.
const FIRST_NOT_NATIVE: Version = Version::new(3, 8, 0);
const JOB_RETRIES: i32 = 3;
/// What a Job may take beyond its agent's own limit, to be scheduled and pull its image.
const JOB_START_SECONDS: i64 = 300;

/// What the manager and the namespace decide about an agent's Pod.
#[derive(Clone, Copy, Debug, Default)]
pub struct Platform<'a> {
    pub image: &'a str,
    pub overrides: PodOverrides,
    pub ids: Option<AssignedIds>,
}

impl<'a> Platform<'a> {
    pub fn new(image: &'a str, manager: &Settings, ids: Option<AssignedIds>) -> Self {
        Self {
            image,
            overrides: manager.pod_overrides,
            ids,
        }
    }

    /// An agent runs under the IDs of its cluster.
    pub fn of(image: &'a str, manager: &Settings, cluster: &EtcdCluster) -> Self {
        let ids = cluster.status.as_ref().and_then(|it| it.assigned_ids);
        Self::new(image, manager, ids)
    }
}

/// The member that a restore creates.
#[derive(Clone, Debug)]
pub struct RestoreTarget {
    pub name: String,
    pub peer_url: String,
    pub token: String,
    pub etcd_image: String,
    pub version: Version,
}

#[derive(Debug, Default)]
pub struct InitParts {
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    /// The Pod must run as this, for workload identity.
    pub service_account: Option<String>,
}

/// Fills the Pod's data volume from a backup before etcd starts. The last container reports.
pub fn restore_init(
    cluster: &EtcdCluster,
    restore: &api::Restore,
    member: &RestoreTarget,
    operator_image: &str,
) -> InitParts {
    let mut attached = Attachments::default();
    let identity = restore.identity_secret_ref.as_ref();
    let work = RestoreJob {
        target: target(restore.target),
        timeline: restore.timeline.as_deref().and_then(api::parse_cluster_id),
        identity_path: attached.identity(identity.or(cluster.spec.backup_identity())),
        bump_revision: restore.bump_revision.map(i64::unsigned_abs),
        ..RestoreJob::new(attached.store(&restore.source, StoreUse::Read))
    };
    init_parts(cluster, work, attached, member, operator_image)
}

/// The same for any sources, which `work` names.
pub fn init_parts(
    cluster: &EtcdCluster,
    work: RestoreJob,
    mut attached: Attachments,
    member: &RestoreTarget,
    operator_image: &str,
) -> InitParts {
    let agents = &cluster.spec.agents;
    let quota = cluster.spec.members.options.quota_backend_bytes;
    let work = RestoreJob {
        data_dir: names::DATA_DIR.into(),
        member_name: Some(member.name.clone()),
        initial_cluster: Some(format!("{}={}", member.name, member.peer_url)),
        initial_cluster_token: Some(member.token.clone()),
        peer_urls: vec![member.peer_url.clone()],
        etcd_version: Some(member.version.to_string()),
        quota_bytes: quota.filter(|&bytes| bytes > 0).map(i64::unsigned_abs),
        ..work
    };
    attached
        .mounts
        .push(mount(names::DATA_VOLUME, names::DATA_DIR));
    // No memory limit: a data volume in memory counts against the container that fills it.
    let resources = resources(agents, None);
    let mut restore = Container {
        name: names::RESTORE_CONTAINER.into(),
        resources: Some(resources.clone()),
        ..container(&work, agents, &attached, operator_image)
    };
    let mut parts = InitParts {
        containers: Vec::new(),
        volumes: attached.volumes,
        service_account: attached.service_account,
    };
    if member.version >= FIRST_NOT_NATIVE {
        let tools = mount(TOOLS_VOLUME, TOOLS_MOUNT);
        parts.volumes.push(Volume {
            name: TOOLS_VOLUME.into(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Volume::default()
        });
        parts.containers.push(Container {
            resources: Some(resources),
            ..install_tools(TOOLS_VOLUME, operator_image)
        });
        restore.image = Some(member.etcd_image.clone());
        restore.command = Some(vec![
            format!("{TOOLS_MOUNT}{EXECUTABLE}"),
            role::<RestoreJob>(),
        ]);
        restore
            .volume_mounts
            .get_or_insert_default()
            .push(VolumeMount {
                read_only: Some(true),
                ..tools
            });
    }
    parts.containers.push(restore);
    parts
}

/// etcd's image has no shell, so the executable copies itself to where that image can run it.
fn install_tools(volume: &str, operator_image: &str) -> Container {
    Container {
        env: Some(vec![literal("TOOLS_DEST_DIR", TOOLS_MOUNT)]),
        volume_mounts: Some(vec![mount(volume, TOOLS_MOUNT)]),
        ..confined(names::TOOLS_CONTAINER, operator_image)
    }
}

/// The Job `name`, which does `work` for `task` and is owned by it.
pub fn job<C: Contract, T: Resource<DynamicType = ()>>(
    name: &str,
    task: &T,
    cluster: &EtcdCluster,
    work: &C,
    attached: Attachments,
    platform: Platform,
) -> Job {
    let mut meta = cluster_metadata::<C>(cluster, name);
    meta.owner_references = Some(metadata::owned_by(task));
    let annotations = meta.annotations.get_or_insert_default();
    let generation = cluster.metadata.generation;
    annotations.extend(generation.map(|it| (names::GENERATION_ANNOTATION.into(), it.to_string())));
    annotations.insert(
        names::TASK_ANNOTATION.into(),
        format!("{}/{}", T::kind(&()), task.name_any()),
    );
    let pod = cluster_pod(work, cluster, attached, platform);
    job_of::<C>(meta, pod, &cluster.spec.agents)
}

/// The metadata of an agent that works for a cluster.
pub fn cluster_metadata<C: Contract>(cluster: &EtcdCluster, name: &str) -> ObjectMeta {
    let agents = &cluster.spec.agents;
    let extra = [&agents.metadata, &agents.pod_template.metadata];
    let mut meta = metadata::for_object(cluster, name, Some(&role::<C>()), &extra);
    let labels = meta.labels.get_or_insert_default();
    labels.insert(names::APP_LABEL.into(), APP.into());
    meta
}

/// The Pod of an agent that works for a cluster.
pub fn cluster_pod<C: Contract>(
    work: &C,
    cluster: &EtcdCluster,
    attached: Attachments,
    platform: Platform,
) -> PodSpec {
    let mut pod = pod(work, &cluster.spec.agents, attached, platform);
    let secrets = pod.image_pull_secrets.get_or_insert_default();
    for secret in &cluster.spec.members.image_pull_secrets {
        let name = secret.name.clone();
        secrets.push(LocalObjectReference { name });
    }
    pod
}

/// A Pod whose first container does `work`.
pub fn pod<C: Contract>(
    work: &C,
    agents: &Agents,
    attached: Attachments,
    platform: Platform,
) -> PodSpec {
    let mut pod = PodSpec {
        containers: vec![Container {
            resources: Some(resources(agents, Some("256Mi"))),
            ..container(work, agents, &attached, platform.image)
        }],
        volumes: Some(attached.volumes),
        service_account_name: attached.service_account,
        automount_service_account_token: Some(false),
        // A Service called "etcd" or "s3" would otherwise add variables that look like ours.
        enable_service_links: Some(false),
        node_selector: Some(agents.node_selector.clone()),
        tolerations: Some(agents.tolerations.clone()),
        security_context: Some(pod_security()),
        ..PodSpec::default()
    };
    assigned_ids::apply(&mut pod, platform.ids);
    pod_template::apply(
        &mut pod,
        &agents.pod_template,
        Subject::Agent,
        platform.overrides,
    );
    pod
}

/// The Pods get the labels and annotations of `meta`.
pub fn template(meta: &ObjectMeta, pod: PodSpec) -> PodTemplateSpec {
    PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: meta.labels.clone(),
            annotations: meta.annotations.clone(),
            ..ObjectMeta::default()
        }),
        spec: Some(pod),
    }
}

/// A Job that runs `pod` until it succeeds, with a few retries.
pub fn job_of<C: Contract>(mut meta: ObjectMeta, mut pod: PodSpec, agents: &Agents) -> Job {
    // A Job that is restored without its status would run again.
    let labels = meta.labels.get_or_insert_default();
    labels.insert("velero.io/exclude-from-backup".into(), "true".into());
    pod.restart_policy = Some("Never".into());
    Job {
        spec: Some(JobSpec {
            backoff_limit: Some(JOB_RETRIES),
            active_deadline_seconds: job_deadline::<C>(agents),
            template: template(&meta, pod),
            ..JobSpec::default()
        }),
        metadata: meta,
        status: None,
    }
}

/// Follows an `AGENT_TIMEOUT` in `spec.agents.env`, or the Job would cut a longer limit short.
fn job_deadline<C: Contract>(agents: &Agents) -> Option<i64> {
    let custom = agents.env.iter().rfind(|var| var.name == "AGENT_TIMEOUT");
    let custom = custom.and_then(|var| agent_api::text::duration(var.value.as_ref()?.trim()).ok());
    let seconds = i32::try_from(custom.or(C::TIME_LIMIT)?.as_secs()).ok()?;
    Some(i64::from(seconds) + JOB_START_SECONDS)
}

pub fn role<C: Contract>() -> String {
    format!("{}-agent", C::AGENT)
}

fn container<C: Contract>(
    work: &C,
    agents: &Agents,
    attached: &Attachments,
    image: &str,
) -> Container {
    let mut own: Vec<_> = work
        .to_env()
        .iter()
        .map(|(name, value)| literal(name, value))
        .collect();
    own.retain(|var| attached.env.iter().all(|other| other.name != var.name));
    own.extend(attached.env.iter().cloned());
    // The user's come first: `$(NAME)` in them can reach only earlier variables, so no Secret.
    let mut env = agents.env.clone();
    env.retain(|var| own.iter().all(|other| other.name != var.name));
    env.extend(own);
    Container {
        env: Some(env),
        volume_mounts: Some(attached.mounts.clone()),
        ..confined(&role::<C>(), image)
    }
}

pub fn pod_security() -> PodSecurityContext {
    PodSecurityContext {
        fs_group: Some(names::USER_ID),
        fs_group_change_policy: Some("OnRootMismatch".into()),
        ..PodSecurityContext::default()
    }
}

pub fn container_security() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities {
            add: None,
            drop: Some(vec!["ALL".into()]),
        }),
        read_only_root_filesystem: Some(true),
        run_as_non_root: Some(true),
        run_as_user: Some(names::USER_ID),
        run_as_group: Some(names::USER_ID),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".into(),
            localhost_profile: None,
        }),
        ..SecurityContext::default()
    }
}

/// Runs `role` within the `restricted` Pod Security level, whatever the Pod's own settings.
fn confined(role: &str, image: &str) -> Container {
    Container {
        name: role.into(),
        image: Some(image.into()),
        command: Some(vec![EXECUTABLE.into(), role.into()]),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(container_security()),
        ..Container::default()
    }
}

fn resources(agents: &Agents, memory_limit: Option<&str>) -> ResourceRequirements {
    if agents.resources != ResourceRequirements::default() {
        return agents.resources.clone();
    }
    let amount = |name: &str, amount: &str| (name.to_owned(), Quantity(amount.into()));
    ResourceRequirements {
        requests: Some([amount("cpu", "50m"), amount("memory", "64Mi")].into()),
        limits: memory_limit.map(|limit| [amount("memory", limit)].into()),
        claims: None,
    }
}

/// The kubelet expands `$(NAME)` in a value and turns `$$` into `$`.
fn literal(name: &str, value: &str) -> EnvVar {
    EnvVar {
        name: name.into(),
        value: Some(value.replace('$', "$$")),
        value_from: None,
    }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        ..VolumeMount::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::agent_api::Invocation;

    fn init(version: Version, source: Value) -> InitParts {
        let env = json!([{"name": "ETCD_MEMBER_NAME", "value": "mine"}, {"name": "NO_PROXY", "value": "*"}]);
        let spec = json!({"version": version, "agents": {"env": env}});
        let cluster =
            serde_json::from_value(json!({"metadata": {"name": "c"}, "spec": spec})).unwrap();
        let restore = serde_json::from_value(json!({"source": source, "bumpRevision": 0})).unwrap();
        let member = RestoreTarget {
            name: "c-0".into(),
            peer_url: "http://c-0.c.n.svc:2380".into(),
            token: "t".into(),
            etcd_image: "etcd".into(),
            version,
        };
        restore_init(&cluster, &restore, &member, "operator")
    }

    #[test]
    fn the_agent_reads_back_what_the_user_wrote() {
        let key = "a/$(AWS_SECRET_ACCESS_KEY)/$$.db";
        let s3 = json!({"endpoint": "http://s3", "bucket": "b", "key": key, "credentialsSecretRef": {"name": "keys"}});
        let parts = init(Version::new(3, 7, 99), json!({"s3": s3}));
        let [restore] = &parts.containers[..] else {
            panic!("3.7 is restored natively");
        };
        let var = |name: &str| restore.env.iter().flatten().find(|var| var.name == name);
        let value = |name: &str| var(name)?.value.clone();
        assert_eq!(
            value("S3_KEY").unwrap(),
            "a/$$(AWS_SECRET_ACCESS_KEY)/$$$$.db"
        );
        assert_eq!(value("NO_PROXY").unwrap(), "*");
        let secret = json!(var("AWS_SECRET_ACCESS_KEY"));
        assert_eq!(secret["valueFrom"]["secretKeyRef"]["name"], "keys");

        let expanded = |name: &str| Some(value(name)?.replace("$$", "$").into());
        let job = Invocation::<RestoreJob>::parse([], expanded).unwrap().job;
        assert_eq!(job.location.unwrap().key, key);
        assert_eq!(job.member_name.unwrap(), "c-0");
        assert_eq!(job.bump_revision, Some(0));
    }

    #[test]
    fn a_newer_etcd_restores_in_its_own_image() {
        let source = json!({"pvc": {"claimName": "old", "subPath": "a.db"}});
        let parts = init(Version::new(3, 8, 0), source);
        let runs = parts.containers.iter().map(|c| json!([c.image, c.command]));
        assert_eq!(
            Value::from_iter(runs),
            json!([
                ["operator", ["/manager", "install-tools"]],
                ["etcd", ["/tools/manager", "restore-agent"]],
            ])
        );
        for mount in parts.containers[1].volume_mounts.iter().flatten() {
            let is_data = mount.name == names::DATA_VOLUME;
            assert_eq!(parts.volumes.iter().any(|v| v.name == mount.name), !is_data);
            assert_eq!(mount.read_only.is_some(), !is_data);
        }
    }
}
