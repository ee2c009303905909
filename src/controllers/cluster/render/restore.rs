//! The first member of a new timeline, and the Jobs that read a survivor.

use crate::{
    agent_api::{RestoreJob, SurvivorJob, SurvivorLink},
    api::{EtcdCluster, EtcdRestore, names, parse_cluster_id},
    controllers::cluster::{
        model::{BUILDING, Restoration, SurvivorServer, View, reader_name, server_name},
        render::{
            self,
            restore_source::{self, RestoreFrom},
        },
    },
    runtime::{
        Settings,
        access::{self, AgentAccess},
        agent_pod::{self, Attachments, Platform, RestoreTarget},
        backups::ancestry,
        metadata, pod_template,
    },
};
use age::secrecy::ExposeSecret;
use anyhow::{Context, Result};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{
        ConfigMapKeySelector, EnvVar, EnvVarSource, PersistentVolumeClaim,
        PersistentVolumeClaimVolumeSource, Pod, Secret, Toleration, Volume, VolumeMount,
    },
};
use kube::ResourceExt;
use std::path::{Path, PathBuf};

/// Far more revisions than the old cluster can issue after its last known one.
const BUMP: u64 = 1_000_000_000;
const KEY_FOLDER: &str = "/secrets/survivor";
const KEY_FILE: &str = "identity";

pub struct RestoreInputs<'a> {
    pub cluster: &'a EtcdCluster,
    pub view: &'a View<'a>,
    pub record: &'a Restoration,
    pub request: &'a EtcdRestore,
    pub manager: &'a Settings,
}

impl RestoreInputs<'_> {
    pub fn claim(&self) -> PersistentVolumeClaim {
        let state = self.record.successor(self.view.state);
        let mut claim = render::volume::claim(self.cluster, &state, &self.record.member);
        claim
            .labels_mut()
            .insert(names::RETAINED_LABEL.into(), BUILDING.into());
        claim
    }

    /// An ordinary Pod that waits to start, with an init container, so that etcd starts the moment
    /// that it may.
    pub fn pod(&self, source: &[RestoreFrom], members: AgentAccess) -> Result<Pod> {
        let (record, spec) = (self.record, self.view.spec);
        let state = record.successor(self.view.state);
        let future = View::new(self.view.observation, &state);
        let (work, attached) = self.work(source, members);
        let version = record.member.template.version();
        let target = RestoreTarget {
            name: record.member.name.clone(),
            peer_url: spec.peer_url_of(&record.member),
            token: record.token.clone(),
            etcd_image: self
                .manager
                .etcd_image(&record.member.template.settings, &spec.catalog.images),
            version,
        };
        let mut resolved = self.cluster.clone();
        resolved.spec.members = record.member.template.settings.asked();
        let init = agent_pod::init_parts(&resolved, work, attached, &target, image(self.manager)?);
        let mut pod = render::pod::with_init(
            self.cluster,
            &future,
            &future.members[0],
            self.manager,
            init,
        )?;
        pod.labels_mut()
            .insert(names::RETAINED_LABEL.into(), BUILDING.into());
        // No template has this hash, so the Pod is rolled once the cluster has grown.
        pod.annotations_mut()
            .insert(names::TEMPLATE_ANNOTATION.into(), "restored".into());
        Ok(pod)
    }

    fn work(&self, source: &[RestoreFrom], members: AgentAccess) -> (RestoreJob, Attachments) {
        let (record, asked) = (self.record, &self.request.spec);
        let (backups, mut attached) =
            restore_source::attach(source, asked.identity_secret_ref.as_ref());
        let restore_key = ConfigMapKeySelector {
            name: names::state_config_map(&self.view.spec.name),
            key: self.view.state.restores.restore_key().unwrap_or_default(),
            optional: None,
        };
        attached.env.push(EnvVar {
            name: "RESTORE_REQUEST".into(),
            value: None,
            value_from: Some(EnvVarSource {
                config_map_key_ref: Some(restore_key),
                ..Default::default()
            }),
        });
        let work = RestoreJob {
            from_members: (!members.endpoints.is_empty()).then(|| attached.etcd(members)),
            from_survivor: match &self.view.observation.restores.server {
                Some(SurvivorServer::Listening(address)) if !record.survivors.is_empty() => {
                    Some(self.link(&mut attached, address.to_string()))
                }
                _ => None,
            },
            // The planner judges the report, since spec.force can be set while the agent runs.
            force: true,
            timeline: match record.recover {
                true => record.replaced_id,
                false => asked.timeline.as_deref().and_then(parse_cluster_id),
            },
            rollback: ancestry::rollback(self.cluster, record.replaced_id)
                .filter(|_| record.inherits_lineage),
            target: agent_pod::target(asked.target),
            revision_floor: Some(record.floor),
            // A cluster that was created again has no floor, so the agent goes by its clock and
            // folder.
            bump_revision: record.replaced_id.map(|_| BUMP),
            ..backups
        };
        (work, attached)
    }

    /// Checks the survivor's database and names its revision.
    pub fn reader(&self, member: &str) -> Result<Job> {
        self.on_volume(member, &reader_name(self.record, member), None)
    }

    /// Sends the survivor's database to the new first member.
    pub fn server(&self, member: &str) -> Result<Job> {
        let address = format!(":{}", SurvivorJob::PORT);
        self.on_volume(member, &server_name(self.record), Some(address))
    }

    /// The key under which it is sent, which goes with the EtcdRestore.
    pub fn key(&self) -> Secret {
        let mut metadata = metadata::for_object(self.cluster, &server_name(self.record), None, &[]);
        metadata.owner_references = Some(metadata::owned_by(self.request));
        let identity = age::pq::Identity::generate().to_string();
        Secret {
            metadata,
            string_data: Some([(KEY_FILE.into(), identity.expose_secret().into())].into()),
            ..Default::default()
        }
    }

    fn link(&self, attached: &mut Attachments, address: String) -> SurvivorLink {
        let secret = server_name(self.record);
        let (volume, mount) = access::secret_files("survivor-key", &secret, Vec::new(), KEY_FOLDER);
        attached.volumes.push(volume);
        attached.mounts.push(mount);
        let key_path = Path::new(KEY_FOLDER).join(KEY_FILE);
        SurvivorLink { address, key_path }
    }

    fn on_volume(&self, member: &str, name: &str, listen: Option<String>) -> Result<Job> {
        let mut attached = Attachments::default();
        let work = SurvivorJob {
            data_dir: attach_survivor(&mut attached, self.view, member),
            serve: listen.map(|address| self.link(&mut attached, address)),
        };
        let platform = Platform::new(
            image(self.manager)?,
            self.manager,
            self.view.state.assigned_ids,
        );
        let mut job = agent_pod::job(name, self.request, self.cluster, &work, attached, platform);
        let template = &mut job.spec.get_or_insert_default().template;
        let pod = template.spec.get_or_insert_default();
        // It goes where the volume is, which is where members go, even if that node is cordoned.
        (pod.node_selector, pod.affinity) = (None, None);
        pod.topology_spread_constraints = None;
        let mut tolerations = pod_template::effective(&self.cluster.spec.members).tolerations;
        tolerations.push(Toleration {
            key: Some("node.kubernetes.io/unschedulable".into()),
            operator: Some("Exists".into()),
            ..Default::default()
        });
        pod.tolerations = Some(tolerations);
        render::pod::read_as(pod, &render::pod::owner(self.view, member, self.manager));
        Ok(job)
    }
}

/// Only the mount is read-only: the kubelet gives a read-only claim no `fsGroup` or SELinux label.
fn attach_survivor(attached: &mut Attachments, view: &View, member: &str) -> PathBuf {
    let path = format!("/survivors/{member}");
    attached.volumes.push(Volume {
        name: "survivor".into(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: view.spec.claim(member),
            read_only: None,
        }),
        ..Default::default()
    });
    attached.mounts.push(VolumeMount {
        name: "survivor".into(),
        mount_path: path.clone(),
        sub_path: view.spec.origin(member).sub_path,
        read_only: Some(true),
        ..Default::default()
    });
    path.into()
}

pub(super) fn image(manager: &Settings) -> Result<&str> {
    manager.operator_image.as_deref().context(
"A restore needs the operator's image: start the manager with --operator-image or OPERATOR_IMAGE",
)
}
