//! Pure builders for whatever runs an agent: Jobs, and a member's init containers.

use k8s_openapi::{
    api::{
        batch::v1::{Job, JobSpec},
        core::v1::{
            Capabilities, Container, EmptyDirVolumeSource, EnvVar, EnvVarSource,
            LocalObjectReference, PersistentVolumeClaimVolumeSource, PodSecurityContext, PodSpec,
            PodTemplateSpec, ResourceRequirements, SeccompProfile, SecretKeySelector,
            SecurityContext, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use kube::{Resource, ResourceExt};

use super::metadata;
use crate::{
    api::{self, Agents, EtcdCluster, Version, names},
    contract::{self, Contract, Place, RestoreJob, secret},
};

const EXECUTABLE: &str = "/manager";
const STORE_VOLUME: &str = "backups";
const STORE_MOUNT: &str = "/snapshot/data";
const TOOLS_VOLUME: &str = "restore-tools";
const TOOLS_MOUNT: &str = "/tools";
/// From this version on, the member's own `etcdutl` writes the data directory.
const FIRST_NOT_NATIVE: Version = Version::new(3, 7, 0);
const JOB_RETRIES: i32 = 3;
/// What a Job may take beyond its agent's own limit, to be scheduled and pull its image.
const JOB_START_SECONDS: i64 = 300;

/// What an agent's container needs beside its contract: Secrets and volumes.
#[derive(Debug, Default)]
pub struct Attachments {
    pub env: Vec<EnvVar>,
    pub volumes: Vec<Volume>,
    pub mounts: Vec<VolumeMount>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreUse {
    Read,
    Write,
}

impl Attachments {
    /// Attaches a store, and returns its location as the agent will see it.
    pub fn store(&mut self, location: &api::Location, usage: StoreUse) -> contract::Location {
        if let Some(pvc) = &location.pvc {
            let read_only = (usage == StoreUse::Read).then_some(true);
            self.volumes.push(Volume {
                name: STORE_VOLUME.into(),
                persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
                    claim_name: pvc.claim_name.clone(),
                    read_only,
                }),
                ..Volume::default()
            });
            self.mounts.push(VolumeMount {
                read_only,
                ..mount(STORE_VOLUME, STORE_MOUNT)
            });
            let mount = STORE_MOUNT.into();
            return contract::Location::new(Place::Pvc { mount }, &pvc.sub_path);
        }
        // The schema demands one store. Were there none, the agent would say that it lacks a bucket.
        let s3 = location.s3.clone().unwrap_or_default();
        let place = Place::S3(contract::S3 {
            endpoint: Some(s3.endpoint),
            bucket: s3.bucket,
            region: Some(s3.region),
            force_path_style: s3.force_path_style,
            ..contract::S3::default()
        });
        // The keys are required, so that the kubelet names a missing Secret and waits for it.
        let from_secret = |&key: &&str| EnvVar {
            name: key.into(),
            value_from: Some(EnvVarSource {
                secret_key_ref: Some(SecretKeySelector {
                    name: s3.credentials_secret_ref.name.clone(),
                    key: key.into(),
                    optional: (key == secret::AWS_SESSION_TOKEN).then_some(true),
                }),
                ..EnvVarSource::default()
            }),
            ..EnvVar::default()
        };
        self.env
            .extend(place.secret_variables().iter().map(from_secret));
        contract::Location::new(place, s3.key)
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
}

/// Fills the Pod's data volume from a backup before etcd starts. The last container reports.
pub fn restore_init(
    cluster: &EtcdCluster,
    restore: &api::Restore,
    member: &RestoreTarget,
    operator_image: &str,
) -> InitParts {
    let agents = &cluster.spec.agents;
    let mut attached = Attachments::default();
    let quota = cluster.spec.members.options.quota_backend_bytes;
    let work = RestoreJob {
        data_dir: names::DATA_DIR.into(),
        member_name: Some(member.name.clone()),
        initial_cluster: Some(format!("{}={}", member.name, member.peer_url)),
        initial_cluster_token: Some(member.token.clone()),
        peer_urls: vec![member.peer_url.clone()],
        bump_revision: restore.bump_revision.try_into().unwrap_or(0),
        etcd_version: Some(member.version.to_string()),
        quota_bytes: quota.filter(|&bytes| bytes > 0).map(i64::unsigned_abs),
        ..RestoreJob::new(attached.store(&restore.source, StoreUse::Read))
    };
    attached
        .mounts
        .push(mount(names::DATA_VOLUME, names::DATA_DIR));
    // No memory limit: a data volume in memory counts against the container that fills it.
    let resources = resources(agents, None);
    let mut restore = Container {
        name: "restore".into(),
        resources: Some(resources.clone()),
        ..container(&work, agents, &attached, operator_image)
    };
    let mut parts = InitParts {
        containers: Vec::new(),
        volumes: attached.volumes,
    };
    if member.version >= FIRST_NOT_NATIVE {
        // etcd's image has no shell, so the agent copies itself to where that image can run it.
        let tools = mount(TOOLS_VOLUME, TOOLS_MOUNT);
        parts.volumes.push(Volume {
            name: TOOLS_VOLUME.into(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Volume::default()
        });
        parts.containers.push(Container {
            env: Some(vec![literal("TOOLS_DEST_DIR", TOOLS_MOUNT)]),
            volume_mounts: Some(vec![tools.clone()]),
            resources: Some(resources),
            ..confined("install-tools", operator_image)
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

/// The Job `name`, which does `work` for `task` and is owned by it.
pub fn job<C: Contract, T: Resource<DynamicType = ()>>(
    name: &str,
    task: &T,
    cluster: &EtcdCluster,
    work: &C,
    attached: Attachments,
    operator_image: &str,
) -> Job {
    let agents = &cluster.spec.agents;
    let mut meta = metadata::for_object(cluster, name, Some(&role::<C>()), &[&agents.metadata]);
    meta.owner_references = Some(metadata::owned_by(task));
    // Not "etcd", which would make the Pod look like a member.
    let labels = meta.labels.get_or_insert_default();
    labels.insert(names::APP_LABEL.into(), "etcd-agent".into());
    meta.annotations.get_or_insert_default().insert(
        names::TASK_ANNOTATION.into(),
        format!("{}/{}", T::kind(&()), task.name_any()),
    );
    let pull_secrets = cluster.spec.members.image_pull_secrets.iter();
    let pull_secrets = pull_secrets.map(|secret| LocalObjectReference {
        name: secret.name.clone(),
    });
    let pod = PodSpec {
        containers: vec![Container {
            resources: Some(resources(agents, Some("256Mi"))),
            ..container(work, agents, &attached, operator_image)
        }],
        volumes: Some(attached.volumes),
        restart_policy: Some("Never".into()),
        automount_service_account_token: Some(false),
        // A Service called "etcd" or "s3" would otherwise add variables that look like ours.
        enable_service_links: Some(false),
        image_pull_secrets: Some(pull_secrets.collect()),
        node_selector: Some(agents.node_selector.clone()),
        tolerations: Some(agents.tolerations.clone()),
        security_context: Some(pod_security()),
        ..PodSpec::default()
    };
    Job {
        spec: Some(JobSpec {
            backoff_limit: Some(JOB_RETRIES),
            active_deadline_seconds: job_deadline::<C>(agents),
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta {
                    labels: meta.labels.clone(),
                    annotations: meta.annotations.clone(),
                    ..ObjectMeta::default()
                }),
                spec: Some(pod),
            },
            ..JobSpec::default()
        }),
        metadata: meta,
        status: None,
    }
}

/// Follows an `AGENT_TIMEOUT` in `spec.agents.env`, or the Job would cut a longer limit short.
fn job_deadline<C: Contract>(agents: &Agents) -> Option<i64> {
    let custom = agents.env.iter().rfind(|var| var.name == "AGENT_TIMEOUT");
    let custom = custom.and_then(|var| contract::text::duration(var.value.as_ref()?.trim()).ok());
    let seconds = i32::try_from(custom.or(C::TIME_LIMIT)?.as_secs()).ok()?;
    Some(i64::from(seconds) + JOB_START_SECONDS)
}

fn role<C: Contract>() -> String {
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

fn mount(volume: &str, path: &str) -> VolumeMount {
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
    use crate::contract::Invocation;

    fn init(version: Version, source: Value) -> InitParts {
        let env = json!([{"name": "ETCD_MEMBER_NAME", "value": "mine"}, {"name": "NO_PROXY", "value": "*"}]);
        let spec = json!({"version": version, "agents": {"env": env}});
        let cluster =
            serde_json::from_value(json!({"metadata": {"name": "c"}, "spec": spec})).unwrap();
        let restore = serde_json::from_value(json!({"source": source, "bumpRevision": 7})).unwrap();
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
        let parts = init(Version::new(3, 6, 99), json!({"s3": s3}));
        let [restore] = &parts.containers[..] else {
            panic!("3.6 is restored natively");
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
        assert_eq!(job.bump_revision, 7);
    }

    #[test]
    fn a_newer_etcd_restores_in_its_own_image() {
        let source = json!({"pvc": {"claimName": "old", "subPath": "a.db"}});
        let parts = init(Version::new(3, 7, 0), source);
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
