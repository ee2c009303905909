//! The first member of a new timeline, and the Job that reads a survivor.

use super::{BUILDING, Restoration, observe::reader_name};
use crate::{
    api::{EtcdCluster, EtcdRestore, Location, Origin, names, parse_cluster_id},
    cluster::{plan::View, render},
    contract::RestoreJob,
    control::{
        Settings,
        access::AgentAccess,
        agent_pod::{self, Attachments, RestoreTarget, StoreUse},
        backups::ancestry,
    },
};
use anyhow::{Context, Result};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{
        ConfigMapKeySelector, EmptyDirVolumeSource, EnvVar, EnvVarSource, PersistentVolumeClaim,
        PersistentVolumeClaimVolumeSource, Pod, Volume, VolumeMount,
    },
};
use kube::ResourceExt;
use std::path::PathBuf;

/// Far more revisions than the old cluster can issue after its last known one.
const BUMP: u64 = 1_000_000_000;

pub struct Order<'a> {
    pub cluster: &'a EtcdCluster,
    pub view: &'a View<'a>,
    pub record: &'a Restoration,
    pub request: &'a EtcdRestore,
    pub manager: &'a Settings,
}

impl Order<'_> {
    pub fn claim(&self) -> PersistentVolumeClaim {
        let roster = self.record.successor(self.view.roster);
        let mut claim = render::volume::claim(self.cluster, &roster, &self.record.seat);
        claim
            .labels_mut()
            .insert(names::KEPT_LABEL.into(), BUILDING.into());
        claim.annotations_mut().extend(self.owner().annotations());
        claim
    }

    /// Only its own user may be able to read an adopted survivor, and the successor stays that user.
    fn owner(&self) -> Origin {
        let mut survivors = self.record.survivors.iter();
        let user = survivors.find_map(|member| self.view.spec.origin(member).user);
        Origin {
            user,
            ..Origin::default()
        }
    }

    /// An ordinary held Pod with an init container, so that etcd starts the moment that it may.
    pub fn pod(&self, source: Option<&Location>, members: AgentAccess) -> Result<Pod> {
        let (record, spec) = (self.record, self.view.spec);
        let roster = record.successor(self.view.roster);
        let future = View::new(self.view.observation, &roster);
        let mut pod = render::pod::pod(self.cluster, &future, &future.members[0], self.manager)?;
        pod.labels_mut()
            .insert(names::KEPT_LABEL.into(), BUILDING.into());
        // No template has this hash, so the Pod is rolled once the cluster has grown.
        pod.annotations_mut()
            .insert(names::TEMPLATE_ANNOTATION.into(), "restored".into());

        let (work, attached) = self.work(source, members);
        let version = record.seat.template.version();
        let target = RestoreTarget {
            name: record.seat.name.clone(),
            peer_url: spec.peer_url_of(&record.seat),
            token: record.token.clone(),
            etcd_image: self.manager.etcd_image(version),
            version,
        };
        let mut resolved = self.cluster.clone();
        resolved.spec.members = (*record.seat.template.settings).clone();
        let init = agent_pod::init_parts(&resolved, work, attached, &target, self.image()?);
        let parts = pod.spec.get_or_insert_default();
        parts.service_account_name = init.service_account;
        parts.init_containers = Some(init.containers);
        parts.volumes.get_or_insert_default().extend(init.volumes);
        render::pod::run_as(Some(parts), self.owner().user);
        Ok(pod)
    }

    fn work(&self, source: Option<&Location>, members: AgentAccess) -> (RestoreJob, Attachments) {
        let (record, asked) = (self.record, &self.request.spec);
        let mut attached = Attachments::default();
        let licence = ConfigMapKeySelector {
            name: names::roster(&self.view.spec.name),
            key: self.view.roster.restores.licence().unwrap_or_default(),
            optional: None,
        };
        attached.env.push(EnvVar {
            name: "RESTORE_REQUEST".into(),
            value: None,
            value_from: Some(EnvVarSource {
                config_map_key_ref: Some(licence),
                ..Default::default()
            }),
        });
        let identity = asked.identity_secret_ref.as_ref();
        let identity = source.and(identity.or(self.cluster.spec.backup_identity()));
        let work = RestoreJob {
            location: source.map(|source| attached.store(source, StoreUse::Read)),
            identity_path: attached.identity(identity),
            from_members: (!members.endpoints.is_empty()).then(|| attached.etcd(members)),
            from_data_dirs: Vec::from_iter(
                (record.survivors.iter())
                    .map(|member| attach_survivor(&mut attached, self.view, member)),
            ),
            timeline: match record.recover {
                true => record.replaced_id,
                false => asked.timeline.as_deref().and_then(parse_cluster_id),
            },
            rollback: ancestry::rollback(self.cluster, record.replaced_id)
                .filter(|_| record.inherits_lineage),
            target: agent_pod::target(asked.target),
            revision_floor: Some(record.floor),
            bump_revision: BUMP,
            ..RestoreJob::default()
        };
        (work, attached)
    }

    /// A trial restore, which checks the survivor's database and names its revision.
    pub fn reader(&self, member: &str) -> Result<Job> {
        const SCRATCH: &str = "/scratch";
        let mut attached = Attachments::default();
        let work = RestoreJob {
            from_data_dirs: vec![attach_survivor(&mut attached, self.view, member)],
            data_dir: SCRATCH.into(),
            trial: true,
            ..RestoreJob::default()
        };
        attached.volumes.push(Volume {
            name: "scratch".into(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Default::default()
        });
        attached.mounts.push(VolumeMount {
            name: "scratch".into(),
            mount_path: SCRATCH.into(),
            ..Default::default()
        });
        // It goes where the volume is, which is where members go.
        let mut placed = self.cluster.clone();
        placed.spec.agents.node_selector.clear();
        placed.spec.agents.tolerations = placed.spec.members.tolerations.clone();
        let (name, image) = (reader_name(self.record, member), self.image()?);
        let mut job = agent_pod::job(&name, self.request, &placed, &work, attached, image);
        let pod = job.spec.as_mut().and_then(|job| job.template.spec.as_mut());
        render::pod::run_as(pod, self.view.spec.origin(member).user);
        Ok(job)
    }

    fn image(&self) -> Result<&str> {
        self.manager.operator_image.as_deref().context(
            "a restore needs the operator's image: start the manager with --operator-image or OPERATOR_IMAGE",
        )
    }
}

/// The mount's path names the member, and so does the report.
fn attach_survivor(attached: &mut Attachments, view: &View, member: &str) -> PathBuf {
    let path = format!("/survivors/{member}");
    attached.volumes.push(Volume {
        name: "survivor".into(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: view.spec.claim(member),
            read_only: Some(true),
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
