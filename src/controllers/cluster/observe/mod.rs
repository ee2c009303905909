//! Turns a cluster's objects and its members' answers into an [`Observation`].

mod ask;
mod bootstrap;
mod crash;
pub mod dns;
pub mod health_check;
mod history;
mod maintenance;
mod nodes;
mod objects;
mod placement;
mod pod;
pub mod restore;
pub mod security;

use super::{
    model::{ClusterState, ObjectFacts, Objects, Observation, Seen, Spec, Template, VolumeFacts},
    render,
};
use crate::{
    api::{EtcdCluster, Origin, Size, names, parse_cluster_id},
    etcd::Connection,
    runtime::{Context, Key, access},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, Pod},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use restore::RestoreObjects;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

/// An observation, with the objects and connections that it was made from.
pub struct Observed {
    pub observation: Observation,
    pub objects: Objects,
    pub connections: BTreeMap<String, Connection>,
    /// No member's answer is older.
    pub asked: Instant,
    pub security: security::Material,
    pub restores: RestoreObjects,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Enough to confirm that all is well.
    Quick,
    /// Also which members reach each other and which names resolve, as acting needs.
    Full,
}

pub async fn observe(
    context: &Context,
    objects: Objects,
    depth: Depth,
) -> anyhow::Result<Observed> {
    let cluster = &*objects.cluster;
    let mut spec = spec(cluster);
    spec.backup_first = crate::runtime::backups::comes_first(context, cluster);
    for (name, claim) in &objects.claims {
        let origin = Origin::read(claim.annotations());
        if origin != Origin::default() {
            spec.origins.insert(name.clone(), origin);
        }
    }
    let now = Timestamp::now();
    let starting = objects.pods.values().any(|pod| {
        pod.status
            .as_ref()
            .is_some_and(|s| s.phase.as_deref() == Some("Pending") && s.pod_ip.is_some())
    });
    let resolving = match depth == Depth::Full && starting {
        true => dns::listed(context, cluster).await?,
        false => BTreeSet::new(),
    };

    let mut members: BTreeMap<String, Seen> = BTreeMap::new();
    for (name, pod) in &objects.pods {
        let node = pod::node_name(pod).and_then(|node| context.nodes.get(&Key::new("", node)));
        let resolves = pod
            .metadata
            .uid
            .as_ref()
            .is_some_and(|uid| resolving.contains(uid));
        members.entry(name.clone()).or_default().pod =
            Some(pod::facts(pod, node.as_deref(), resolves));
    }
    for (name, claim) in &objects.claims {
        let pod = objects.pods.get(name).map(|pod| &**pod);
        members.entry(name.clone()).or_default().volume = Some(volume(claim, pod, &spec, now));
    }
    for (name, member) in &objects.members {
        members.entry(name.clone()).or_default().object = Some(ObjectFacts {
            terminating: member.metadata.deletion_timestamp.is_some(),
            template: Template::new(member.spec.settings.clone()).with_tls(member.spec.tls.clone()),
            token: member.spec.cluster_token.clone(),
        });
    }
    let status = cluster.status.as_ref();
    let mut observation = Observation {
        now,
        maintenance: Default::default(),
        state: objects
            .state
            .as_deref()
            .and_then(render::config_map::text)
            .map(ClusterState::parse)
            .transpose()?,
        marked_initialized: cluster
            .annotations()
            .get(names::INITIALIZED_ANNOTATION)
            .is_some_and(|uid| Some(uid) == cluster.metadata.uid.as_ref()),
        recorded_id: status.and_then(|status| parse_cluster_id(status.cluster_id.as_ref()?)),
        leftovers: objects.leftovers,
        inherited: !objects.pods.is_empty()
            && objects.pods.values().all(|pod| pod::is_foreign(pod)),
        members,
        membership: None,
        security: Default::default(),
        budget: objects.budget.as_ref().and_then(|budget| {
            match budget.spec.as_ref()?.min_available {
                Some(IntOrString::Int(count)) => count.try_into().ok(),
                _ => None,
            }
        }),
        restores: Default::default(),
        bootstrap: Default::default(),
        eligible_nodes: Vec::new(),
        spec,
    };
    let restores = restore::observe(context, &objects, depth, &mut observation).await?;
    observation.bootstrap = bootstrap::observe(context, &objects, &observation).await?;
    observation.eligible_nodes = placement::eligible_nodes(context, &observation);
    let security = access::security(context, cluster).await?;
    let asked = Instant::now();
    let connections = ask::ask(
        context,
        &objects,
        &security,
        depth == Depth::Full,
        &mut observation,
    )
    .await?;
    let security = security::observe(context, &objects, &connections, &mut observation).await?;
    let mut observed = Observed {
        security,
        observation,
        objects,
        connections,
        asked,
        restores,
    };
    observed.observation.maintenance = maintenance::gather(context, &observed, depth).await?;
    super::status::metrics::of_members(context, &observed.observation);
    Ok(observed)
}

fn spec(cluster: &EtcdCluster) -> Spec {
    let Key { namespace, name } = Key::of(cluster);
    let uid = cluster.uid().unwrap_or_default();
    let restart = cluster.annotations().get(names::RESTART_ANNOTATION);
    Spec {
        token: format!("{namespace}-{name}-{uid}"),
        lineage: cluster
            .status
            .as_ref()
            .and_then(|status| status.lineage.clone())
            .unwrap_or(uid),
        name,
        namespace,
        replicas: cluster.spec.replicas.try_into().unwrap_or(0),
        template: Template::with_default_quota(cluster.spec.members.clone()).restarted(restart),
        template_without_quota: Template::new(cluster.spec.members.clone()).restarted(restart),
        replace_after: cluster.spec.healing.replace_after.duration(),
        backup_first: false,
        restore: cluster.spec.restore().is_some(),
        suspend: cluster.spec.suspend,
        service: cluster.spec.headless_service_name.clone(),
        origins: BTreeMap::new(),
    }
}

fn volume(
    claim: &PersistentVolumeClaim,
    pod: Option<&Pod>,
    spec: &Spec,
    now: Timestamp,
) -> VolumeFacts {
    /// A file system that can grow while mounted has done so by then.
    const ONLINE_RESIZE: SignedDuration = SignedDuration::from_mins(5);
    let (asked, status) = (
        claim.spec.clone().unwrap_or_default(),
        claim.status.clone().unwrap_or_default(),
    );
    let bytes =
        |sizes: Option<BTreeMap<_, _>>| sizes?.remove("storage").map(|size| Size(size).bytes());
    let annotation = |key| claim.annotations().get(key);
    let resize_pending = status
        .conditions
        .iter()
        .flatten()
        .find(|c| c.type_ == "FileSystemResizePending" && c.status == "True");
    let pending_since =
        resize_pending.and_then(|condition| condition.last_transition_time.as_ref());
    let pod_created = pod.and_then(|pod| pod.metadata.creation_timestamp.as_ref());
    VolumeFacts {
        terminating: claim.metadata.deletion_timestamp.is_some(),
        timeline: claim
            .labels()
            .get(names::TIMELINE_LABEL)
            .and_then(|n| n.parse().ok())
            .unwrap_or(0),
        retained: claim.labels().get(names::RETAINED_LABEL).cloned(),
        class: asked.storage_class_name,
        requested: bytes(asked.resources.and_then(|resources| resources.requests)).unwrap_or(0),
        capacity: bytes(status.capacity),
        cannot_grow: annotation(names::CANNOT_GROW_ANNOTATION).and_then(|n| n.parse().ok())
            == Some(spec.template.settings.storage.size.bytes()),
        needs_remount: pending_since
            .zip(pod_created)
            .is_some_and(|(since, created)| {
                created < since && now.duration_since(since.0) > ONLINE_RESIZE
            }),
        default_quota: annotation(names::DEFAULT_QUOTA_ANNOTATION).is_some(),
        ran: annotation(names::VERSION_ANNOTATION).and_then(|version| version.parse().ok()),
        lineage: annotation(names::LINEAGE_ANNOTATION).cloned(),
        ancestry: annotation(names::ANCESTRY_ANNOTATION)
            .and_then(|json| serde_json::from_str(json).ok()),
    }
}
