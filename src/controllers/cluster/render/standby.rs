//! A standby's volume and its agent's Pod, and the snapshots before a demotion.

use crate::{
    agent_api::{ClusterId, StandbyJob},
    api::{
        Backup, EtcdCluster, EtcdSnapshot, EtcdSnapshotSpec, Location, Reference, SecretFile, names,
    },
    controllers::cluster::{
        model::{ClusterState, Demotion, STANDBY, View, agent_name},
        render,
    },
    runtime::{
        Settings,
        agent_pod::{self, Attachments, Platform, StoreUse},
        job, metadata, pod_template,
    },
};
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{
    Affinity, DownwardAPIVolumeFile, DownwardAPIVolumeSource, ObjectFieldSelector,
    PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, Volume,
};
use kube::ResourceExt;

const ORDER_VOLUME: &str = "promotion";
const ORDER_FOLDER: &str = "/promotion";
const ORDER_FILE: &str = "order.json";
const KEEP_SNAPSHOT_SECONDS: i32 = 3600;

/// It goes with its cluster, whatever becomes of members' volumes.
pub fn claim(cluster: &EtcdCluster, view: &View, member: &str) -> PersistentVolumeClaim {
    let state = ClusterState {
        timeline: view.state.timeline + 1,
        initialized: false,
        ..view.state.clone()
    };
    let mut claim = render::volume::claim(cluster, &state, &view.future_member(member));
    claim
        .labels_mut()
        .insert(names::RETAINED_LABEL.into(), STANDBY.into());
    claim
}

/// The folder that the agent reads, and its key.
pub fn source<'a>(
    cluster: &'a EtcdCluster,
    view: &View,
) -> Option<(&'a Location, Option<&'a SecretFile>)> {
    let (spec, own_identity) = (&cluster.spec, cluster.spec.backup_identity());
    let standby = spec.standby.as_ref()?;
    let identity = standby.identity_secret_ref.as_ref();
    Some(match view.state.standby.following()?.from_own_folder {
        true => (
            &spec.backup.as_ref()?.destination,
            own_identity.or(identity),
        ),
        false => (&standby.source, identity.or(own_identity)),
    })
}

pub fn pod(cluster: &EtcdCluster, view: &View, member: &str, manager: &Settings) -> Result<Pod> {
    let (folder, identity) = source(cluster, view).context("spec.standby was removed")?;
    let is_own = (view.state.standby.following()).is_some_and(|it| it.from_own_folder);
    let mut attached = Attachments::default();
    let work = StandbyJob {
        location: attached.store(&folder.as_folder(), StoreUse::Read),
        identity_path: attached.identity(identity),
        data_dir: names::DATA_DIR.into(),
        timeline: view.cluster_id().filter(|_| is_own).map(ClusterId),
        etcd_version: Some(view.wanted.version().series().to_string()),
        quota_bytes: Some(view.wanted.quota()),
        poll_interval: None,
        promotion_path: Some(format!("{ORDER_FOLDER}/{ORDER_FILE}").into()),
        status_address: format!(":{}", StandbyJob::PORT),
    };
    // A failover must not depend on the keys to a site that is lost.
    attached.make_secrets_optional();
    attach_volumes(&mut attached, view.spec.claim(member));
    let platform = Platform::new(
        render::restore::image(manager)?,
        manager,
        view.state.assigned_ids,
    );
    let mut spec = agent_pod::cluster_pod(&work, cluster, attached, platform);
    // Its volume is bound where it runs, and a member must be able to run there.
    let members = pod_template::effective(&view.wanted.settings);
    spec.affinity = Some(Affinity {
        node_affinity: members.affinity.node_affinity,
        ..Affinity::default()
    });
    (spec.node_selector, spec.tolerations) =
        (Some(members.node_selector), Some(members.tolerations));
    spec.topology_spread_constraints = None;
    render::pod::read_as(&mut spec, &render::pod::owner(view, member, manager));
    let mut metadata = agent_pod::cluster_metadata::<StandbyJob>(cluster, &agent_name(member));
    let hash = job::fingerprint(&serde_json::to_string(&spec)?);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(names::TEMPLATE_ANNOTATION.into(), hash);
    render::pod::allow_eviction(&mut metadata);
    Ok(Pod {
        metadata,
        spec: Some(spec),
        status: None,
    })
}

/// The order comes in an annotation, which the kubelet passes on at once and with no restart.
fn attach_volumes(attached: &mut Attachments, claim_name: String) {
    let order = DownwardAPIVolumeFile {
        path: ORDER_FILE.into(),
        field_ref: Some(ObjectFieldSelector {
            field_path: format!("metadata.annotations['{}']", names::PROMOTION_ANNOTATION),
            api_version: None,
        }),
        ..Default::default()
    };
    attached.volumes.extend([
        Volume {
            name: names::DATA_VOLUME.into(),
            persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
                claim_name,
                read_only: None,
            }),
            ..Default::default()
        },
        Volume {
            name: ORDER_VOLUME.into(),
            downward_api: Some(DownwardAPIVolumeSource {
                items: Some(vec![order]),
                default_mode: None,
            }),
            ..Default::default()
        },
    ]);
    attached.mounts.extend([
        agent_pod::mount(names::DATA_VOLUME, names::DATA_DIR),
        agent_pod::mount(ORDER_VOLUME, ORDER_FOLDER),
    ]);
}

/// One for each folder, since the other site may follow any of them.
pub fn snapshots(cluster: &EtcdCluster, demotion: &Demotion) -> Vec<EtcdSnapshot> {
    let snapshot = |backup: Backup| {
        let unique = format!(
            "{:?} {} {}",
            cluster.uid(),
            demotion.since,
            backup.destination.folder_id()
        );
        let suffix = format!("{}-{}", names::SWITCHOVER, job::fingerprint(&unique));
        let mut metadata =
            metadata::for_object(cluster, &job::name(&cluster.name_any(), &suffix), None, &[]);
        let mirror = backup.mirror.map(|name| (names::MIRROR_LABEL.into(), name));
        metadata.labels.get_or_insert_default().extend(mirror);
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(names::CAUSE_ANNOTATION.into(), names::SWITCHOVER.into());
        let spec = EtcdSnapshotSpec {
            cluster_ref: Reference {
                name: cluster.name_any(),
            },
            destination: Some(backup.destination),
            ttl_seconds_after_finished: Some(KEEP_SNAPSHOT_SECONDS),
            ..Default::default()
        };
        EtcdSnapshot {
            metadata,
            spec,
            status: None,
        }
    };
    cluster
        .spec
        .backup_folders()
        .into_iter()
        .map(snapshot)
        .collect()
}
