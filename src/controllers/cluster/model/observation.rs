//! Everything that a decision rests on, as one plain value.

use super::{
    BootstrapFacts, ClusterState, MaintenanceFacts, MemberState, Place, RestoreFacts,
    SecurityFacts, Template,
};
use crate::{
    api::{AssignedIds, Origin, Version, names},
    etcd::{MemberId, Membership, Status},
    runtime::{
        refusals::{Refusal, Refusals, Write},
        slow_members::Slowness,
        untyped::Unreadable,
    },
};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    time::Duration,
};

#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub now: Timestamp,
    pub spec: Spec,
    pub maintenance: MaintenanceFacts,
    pub state: Option<ClusterState>,
    /// The EtcdCluster's annotation says that it has formed.
    pub marked_initialized: bool,
    /// The cluster ID in the EtcdCluster's status, which says the same.
    pub recorded_id: Option<u64>,
    /// Objects of an earlier cluster of this name still await the garbage collector.
    pub leftovers: bool,
    /// There are Pods, and none is of this operator's making.
    pub inherited: bool,
    /// By member name, whether or not the cluster state knows it.
    pub members: BTreeMap<String, MemberFacts>,
    /// From a linearizable read, so it proves a quorum. `None` is no answer, never no members.
    pub membership: Option<Membership>,
    /// The disruption budget's `minAvailable`.
    pub budget: Option<usize>,
    pub security: SecurityFacts,
    pub restores: RestoreFacts,
    pub standby: super::StandbyFacts,
    pub rollout: super::RolloutFacts,
    /// `None` is not measured yet.
    pub slow_members: Option<Vec<(MemberId, Slowness)>>,
    pub bootstrap: BootstrapFacts,
    /// Where a member may run. Filled only while two share a node or a zone.
    pub eligible_nodes: Vec<Place>,
    pub refusals: Refusals,
    /// The cluster's EtcdMembers and EtcdRestores that exist and cannot be parsed.
    pub unreadable: Vec<Unreadable>,
    /// A member that cluster DNS should know by now, and does not.
    pub not_in_dns: Option<String>,
    /// When the Services were last touched for that.
    pub services_touched: Option<Timestamp>,
    /// The namespace's IDs, if this cluster is to run under them. `None` changes nothing.
    pub assigned_ids: Option<AssignedIds>,
}

#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub name: String,
    pub namespace: String,
    /// The token that a cluster bootstrapped now would get.
    pub token: String,
    /// The lineage that a cluster has if nothing says otherwise.
    pub lineage: String,
    pub replicas: usize,
    pub template: Template,
    /// The same, with an unset quota left to etcd.
    pub template_without_quota: Template,
    /// Why the members may not get the spec's `podTemplate` or `image`.
    pub template_refusal: Option<String>,
    /// The catalog's entry, and the images that have come from it.
    pub catalog: crate::api::CatalogStatus,
    /// Why the catalog gives no release for `spec.version`.
    pub catalog_problem: Option<String>,
    /// No member has a release of it either, so the templates' version means nothing.
    pub lacks_release: bool,
    /// What agents do not get of `agents.podTemplate`, and why.
    pub agents_refusal: Option<String>,
    /// The value of the annotation that asks for a restart.
    pub restart: Option<String>,
    pub replace_after: Duration,
    pub restore: bool,
    /// A change of version must wait for a snapshot.
    pub backup_first: bool,
    pub suspend: bool,
    /// The headless Service, if it is not named like the cluster.
    pub service: Option<String>,
    /// By member, for those that were taken over.
    pub origins: BTreeMap<String, Origin>,
}

impl Observation {
    pub fn refusal(&self, write: &Write) -> Option<&Refusal> {
        self.refusals.get(write, self.now)
    }

    /// Why this write is refused, if that has lasted.
    pub fn refused(&self, write: &Write) -> Option<&str> {
        self.refusal(write)
            .filter(|it| !it.brief)
            .map(|it| &*it.message)
    }

    /// Why a member's Pod or volume cannot be created.
    pub fn cannot_create(&self, member: &str) -> Option<&str> {
        if self.refusals.is_empty() {
            return None;
        }
        [Part::Volume, Part::Pod]
            .into_iter()
            .find_map(|part| self.refused(&Write::new("create", part.of(member))))
    }

    pub fn unreadable_member(&self, member: &str) -> bool {
        self.unreadable
            .iter()
            .any(|it| it.kind == "EtcdMember" && it.name == member)
    }

    pub fn unreadable_restore(&self) -> Option<&Unreadable> {
        self.unreadable.iter().find(|it| it.kind == "EtcdRestore")
    }

    pub fn may_touch_services(&self) -> bool {
        (self.services_touched).is_none_or(|at| self.now.duration_since(at).as_secs() >= 15)
    }

    /// `suspend` postpones a takeover's roll, but not its bookkeeping.
    pub fn forbids_sync(&self) -> bool {
        self.spec.suspend && !self.inherited
    }
}

impl Spec {
    /// The template that the spec asks for in this cluster.
    pub fn template_for(&self, state: &ClusterState) -> &Template {
        match state.default_quota {
            true => &self.template,
            false => &self.template_without_quota,
        }
    }

    pub fn origin(&self, member: &str) -> Origin {
        self.origins.get(member).cloned().unwrap_or_default()
    }

    pub fn claim(&self, member: &str) -> String {
        self.origin(member)
            .claim
            .unwrap_or_else(|| names::claim(member))
    }

    pub fn service_of(&self, member: &str) -> &str {
        let own = self.origins.get(member).and_then(|o| o.service.as_ref());
        own.or(self.service.as_ref()).unwrap_or(&self.name)
    }

    pub fn host(&self, member: &str) -> String {
        names::member_host(member, self.service_of(member), &self.namespace)
    }

    /// Of a member that would be made now.
    #[cfg(test)]
    pub fn peer_url(&self, member: &str) -> String {
        self.peer_url_under(&self.template, member)
    }

    /// Its scheme follows the member's own template, which may not be the wanted one yet.
    pub fn peer_url_of(&self, member: &MemberState) -> String {
        self.peer_url_under(&member.template, &member.name)
    }

    fn peer_url_under(&self, template: &Template, member: &str) -> String {
        let scheme = template.tls.peer_scheme();
        format!("{scheme}://{}:{}", self.host(member), names::PEER_PORT)
    }

    pub fn in_memory(&self) -> bool {
        self.template.settings.storage.in_memory()
    }
}

/// The member that a peer URL names: the first label of its host.
pub fn member_in(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split(['.', ':']).next()
}

/// What exists under one member's name.
#[derive(Clone, Debug, Default)]
pub struct MemberFacts {
    pub pod: Option<PodFacts>,
    pub volume: Option<VolumeFacts>,
    pub object: Option<ObjectFacts>,
    /// `None` is no answer.
    pub answer: Option<Status>,
    /// Why there is no answer.
    pub error: Option<crate::etcd::Error>,
    /// `None` is not measured.
    pub metrics: Option<PeerMetrics>,
    /// Its metrics port was asked, and did not answer.
    pub metrics_failed: bool,
}

impl MemberFacts {
    /// Why these objects are there, if they are no member's.
    pub fn retained(&self) -> Option<&str> {
        match &self.volume {
            Some(volume) => volume.retained.as_deref(),
            None => self.pod.as_ref()?.retained.as_deref(),
        }
    }
}

/// What the metrics port says, which answers without quorum or login.
#[derive(Clone, Debug, Default)]
pub struct PeerMetrics {
    /// The members that this one has a connection with.
    pub peers: BTreeSet<MemberId>,
    pub cluster_version: Option<Version>,
}

#[derive(Clone, Debug, Default)]
pub struct PodFacts {
    pub reference: ObjectRef,
    pub state: PodState,
    /// What it waits for although nothing has failed, such as a volume or a sidecar.
    pub holdup: Option<String>,
    /// The kubelet itself reports that the etcd container does not run.
    pub stopped: bool,
    pub ready: bool,
    pub terminating: bool,
    /// The hash of the template that it was made from.
    pub template: String,
    /// `None` if another operator made it.
    pub tls: Option<crate::api::MemberTls>,
    /// It has the init container of a restore.
    pub restoring: bool,
    /// The lineage of the backup that its init container has restored.
    pub restored_lineage: Option<String>,
    /// Its restore container has finished.
    pub is_restored: bool,
    /// The point in that backup's timeline.
    pub restored_from: Option<crate::agent_api::Parent>,
    pub voter_label: bool,
    pub serving_label: bool,
    /// The value of that label.
    pub timeline: u32,
    pub retained: Option<String>,
    pub touched: Option<Timestamp>,
    pub node: String,
    pub zone: String,
    pub cordoned: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodState {
    /// On its way, with nothing wrong so far.
    #[default]
    Starting,
    /// Its container waits for its keys in the cluster state's ConfigMap, and its name resolves.
    WaitingToStart,
    Running,
    Failing(Fault, String),
    /// The kubelet has given it up, as on an eviction for pressure or a node's shutdown.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unschedulable,
    /// Unschedulable because every node that would do already has a member.
    Crowded,
    /// The image, or something that the container refers to, is missing.
    CannotStart,
    OutOfMemory,
    RestoreFailed,
    /// etcd cannot start on its files, which are blank or damaged.
    DataLost,
    /// A peer holds other data. That does not say which of the two is wrong.
    FailedInitialCheck,
    /// Its raft log has an entry that this release cannot parse, as 3.7 cannot a v2 request.
    UnknownRaftEntry,
    Crashed,
}

impl PodFacts {
    pub fn fault(&self) -> Option<Fault> {
        match self.state {
            PodState::Failing(fault, _) => Some(fault),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct VolumeFacts {
    pub reference: ObjectRef,
    pub terminating: bool,
    pub timeline: u32,
    pub retained: Option<String>,
    pub class: Option<String>,
    pub requested: u64,
    /// `None` until it is bound.
    pub capacity: Option<u64>,
    /// Its class or its driver has refused to grow it to the size in the spec.
    pub cannot_grow: bool,
    /// Its file system grows only when it is mounted again.
    pub needs_remount: bool,
    pub default_quota: bool,
    pub ran: Option<Version>,
    /// Whether its member's peer URL has TLS.
    pub peer_https: Option<bool>,
    pub lineage: Option<String>,
    pub ancestry: Option<crate::agent_api::Ancestry>,
}

#[derive(Clone, Debug, Default)]
pub struct ObjectFacts {
    pub reference: ObjectRef,
    pub terminating: bool,
    pub template: Template,
    pub token: String,
}

/// The Kubernetes objects of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Volume,
    Pod,
    Object,
}

impl Part {
    /// This object of a member, as a message names it.
    pub fn of(self, member: &str) -> String {
        match self {
            Self::Volume => format!("the PersistentVolumeClaim of {member}"),
            Self::Pod => format!("Pod {member}"),
            Self::Object => format!("EtcdMember {member}"),
        }
    }
}

/// One object as it was observed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectRef {
    pub name: String,
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

impl ObjectRef {
    pub fn of(object: &impl Resource) -> Self {
        Self {
            name: object.name_any(),
            uid: object.uid(),
            resource_version: object.resource_version(),
        }
    }

    /// The same object, however it has changed since.
    #[must_use]
    pub fn any_version(self) -> Self {
        Self {
            resource_version: None,
            ..self
        }
    }
}
