//! What the planner gives: steps, or the reason for waiting.

use super::{
    gate::permit::{
        Compact, Defragment, Destroy, Disarm, Disruption as _, Downgrade, Permit, Promote, Remove,
        Retire, Stop, StopWrites, Switch, Transfer,
    },
    wait::Wait,
};
use crate::{
    agent_api::Promotion,
    api::{DefragRule, EtcdDefragStatus, Reason},
    controllers::cluster::{
        model::{
            AuthChange, ClusterState, HashCheck, ObjectRef, Part, RestoreProgress, agent_name,
        },
        render::change::Change,
    },
    etcd::MemberId,
    runtime::refusals::Write,
};
use std::{borrow::Cow, fmt::Debug};

/// Everything that one observation calls for.
pub struct Plan {
    pub next: Next,
    /// These disturb no member, are independent of each other, and are taken whenever `next` has
    /// no step.
    pub sync: Vec<Step>,
}

#[derive(Debug)]
pub enum Next {
    /// Steps to take in order. The manager may die after any of them. Bookkeeping has no event.
    Do(Vec<Step>, Option<Event>),
    Wait(Wait),
    /// The cluster is as the spec asks.
    Settled,
}

/// What is being done, for the Progressing condition, an Event and the log.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub reason: Reason,
    pub message: String,
}

/// One write. Steps are logged, so they name secrets and never hold them.
#[derive(Debug)]
pub enum Step {
    /// Replaces the cluster state, if it is still as observed.
    Record(Box<ClusterState>),
    Retire(Permit<Retire>),
    SwitchTimeline(Permit<Switch>),
    MarkInitialized,
    /// Starts the Job that lists the backup folder.
    InspectFolder,

    Create {
        member: String,
        part: Part,
    },
    /// Has the kubelet start a container that no longer waits.
    Touch {
        member: String,
    },
    Label {
        member: String,
        voter: bool,
        serving: bool,
    },
    /// Sets or removes the retained label.
    Retain {
        member: String,
        part: Part,
        label: Option<String>,
    },
    Budget {
        min_available: usize,
    },
    GrowVolume {
        member: String,
        bytes: u64,
    },
    /// Through the disruption budget.
    EvictPod(Permit<Stop>),
    DeletePod(Permit<Stop>),
    /// With little grace, but never by force, so that only the kubelet ends it.
    KillPod(Permit<Stop>),
    Destroy(Permit<Destroy>),
    /// Creates the Pod that reads a member's files.
    CheckFiles {
        member: String,
    },
    EndCheck {
        member: String,
    },

    AddLearner {
        peer_url: String,
    },
    Promote(Permit<Promote>),
    RemoveMember(Permit<Remove>),
    UpdatePeerUrl {
        id: MemberId,
        url: String,
    },
    MoveLeader(Permit<Transfer>),
    EnableDowngrade(Permit<Downgrade>),
    /// Through a member whose release can do that.
    CancelDowngrade {
        via: String,
    },
    /// Adds raft entries that change nothing.
    AppendEntries {
        count: u64,
    },

    CreateDefrag {
        name: String,
        rule: DefragRule,
    },
    /// Writes the EtcdDefrag's status, if it is still as observed.
    ReportDefrag(Box<EtcdDefragStatus>),
    /// Starts the call, and does not wait for it.
    Defragment(Permit<Defragment>),
    Compact(Permit<Compact>),
    Disarm(Permit<Disarm>),
    Freeze(Permit<StopWrites>),
    Unfreeze,
    StartHashCheck(HashCheck),

    ReportRestore {
        uid: String,
        name: String,
        progress: RestoreProgress,
    },
    /// Creates an EtcdRestore that recovers this cluster ID.
    CreateRecovery {
        name: String,
        cluster_id: u64,
    },
    /// Deletes an EtcdRestore that the operator made, to try again.
    DeleteRecovery {
        uid: String,
    },
    /// Starts the Job that reads a survivor's volume.
    ReadSurvivor {
        member: String,
    },
    EndRead {
        member: String,
    },
    /// Starts the Job that sends a survivor's database.
    ServeSurvivor {
        member: String,
    },
    EndServing,
    /// Creates the volume or the Pod of a restore's first member.
    CreateFirst {
        member: String,
        part: Part,
    },
    TakeLastSnapshot,
    /// Creates the EtcdSnapshots of a demotion that do not exist.
    TakeDemotionSnapshots,
    /// Creates a standby's volume, or its agent's Pod.
    CreateStandby {
        member: String,
        part: Part,
    },
    EndStandbyAgent(ObjectRef),
    /// Gives a standby's agent the order to promote, or withdraws it.
    OrderPromotion {
        agent: String,
        promotion: Option<Promotion>,
    },
    /// Brings etcd's users back in line with the EtcdUsers.
    AlignUsers,

    ChangeAuth(AuthChange),
    /// Stores the CAs' Secret, with new CAs for these ports.
    StoreAuthorities {
        renew: Vec<&'static str>,
    },
    /// Stores the active TLS Secret, with the certificates that are due.
    IssueCertificates,
    StoreActiveTls,
    PublishCertificates {
        secret: String,
    },
    /// Has Kubernetes list a member that cluster DNS lacks.
    TouchServices {
        member: String,
    },
    /// Writes an object in a way that disturbs no member.
    Apply(Box<Change>),
}

impl Next {
    pub fn quietly(steps: Vec<Step>) -> Option<Self> {
        (!steps.is_empty()).then_some(Self::Do(steps, None))
    }

    pub fn with_event(steps: Vec<Step>, reason: Reason, message: String) -> Option<Self> {
        (!steps.is_empty()).then_some(Self::Do(steps, Some(Event { reason, message })))
    }
}

pub fn state_write() -> Write {
    Write::new("write", "the cluster state's ConfigMap")
}

impl Step {
    /// The state that it writes.
    pub fn state(&self) -> Option<&ClusterState> {
        match self {
            Self::Record(state) => Some(state),
            Self::Retire(permit) => Some(&permit.action().0),
            Self::SwitchTimeline(permit) => Some(&permit.action().0),
            _ => None,
        }
    }

    /// Steps with the same write are refused together.
    pub fn write(&self) -> Write {
        let (verb, object): (_, Cow<str>) = match self {
            Self::Record(_) | Self::Retire(_) | Self::SwitchTimeline(_) => return state_write(),
            Self::Apply(change) => return change.write(),
            Self::MarkInitialized => ("annotate", "the EtcdCluster".into()),
            Self::InspectFolder => ("create", "the Job that lists the backup folder".into()),
            Self::Create { member, part } | Self::CreateFirst { member, part } => {
                ("create", part.of(member).into())
            }
            Self::Touch { member } => ("annotate", Part::Pod.of(member).into()),
            Self::Label { member, .. } => ("label", Part::Pod.of(member).into()),
            Self::Retain { member, part, .. } => {
                ("set the retained label of", part.of(member).into())
            }
            Self::Budget { .. } => ("write", "the PodDisruptionBudget".into()),
            Self::GrowVolume { member, .. } => ("grow", Part::Volume.of(member).into()),
            Self::EvictPod(permit) | Self::DeletePod(permit) | Self::KillPod(permit) => {
                return permit.action().write();
            }
            Self::Destroy(permit) => (
                "delete",
                permit.action().part.of(&permit.action().member).into(),
            ),
            Self::CheckFiles { member } => {
                ("create the Pod that checks the files of", member.into())
            }
            Self::EndCheck { member } => ("delete the Pod that checks the files of", member.into()),
            Self::AddLearner { peer_url } => ("add the learner", peer_url.into()),
            Self::Promote(permit) => ("promote the member", permit.action().0.to_string().into()),
            Self::RemoveMember(permit) => return permit.action().write(),
            Self::UpdatePeerUrl { url, .. } => ("set the peer URL", url.into()),
            Self::MoveLeader(permit) => (
                "move the leadership to",
                permit.action().0.to_string().into(),
            ),
            Self::EnableDowngrade(_) => ("enable", "the downgrade".into()),
            Self::CancelDowngrade { .. } => ("cancel", "the downgrade".into()),
            Self::AppendEntries { .. } => ("append to", "the raft log".into()),
            Self::CreateDefrag { .. } => ("create", "an EtcdDefrag".into()),
            Self::ReportDefrag(_) => ("write the status of", "the EtcdDefrag".into()),
            Self::Defragment(permit) => return permit.action().write(),
            Self::Compact(_) => ("compact", "the history".into()),
            Self::Disarm(permit) => (
                "disarm the alarm of",
                permit.action().0.member.to_string().into(),
            ),
            Self::Freeze(_) => ("stop", "writes".into()),
            Self::Unfreeze => ("allow", "writes again".into()),
            Self::StartHashCheck(_) => ("compare", "the members' data".into()),
            Self::ReportRestore { name, .. } => ("write the status of EtcdRestore", name.into()),
            Self::CreateRecovery { name, .. } => ("create EtcdRestore", name.into()),
            Self::DeleteRecovery { .. } => ("delete", "the failed EtcdRestore".into()),
            Self::ReadSurvivor { member } => ("create the Job that reads", member.into()),
            Self::EndRead { member } => ("delete the Job that reads", member.into()),
            Self::ServeSurvivor { member } => {
                ("create the Job that sends the data of", member.into())
            }
            Self::EndServing => ("delete", "the Job that sends a member's data".into()),
            Self::TakeLastSnapshot => ("create", "the EtcdSnapshot before the restore".into()),
            Self::TakeDemotionSnapshots => {
                ("create", "the EtcdSnapshot before the demotion".into())
            }
            Self::CreateStandby {
                member,
                part: Part::Volume,
            } => ("create", Part::Volume.of(member).into()),
            Self::CreateStandby { member, .. } => {
                ("create", Part::Pod.of(&agent_name(member)).into())
            }
            Self::EndStandbyAgent(pod) => ("delete", Part::Pod.of(&pod.name).into()),
            Self::OrderPromotion { agent, .. } => ("annotate", Part::Pod.of(agent).into()),
            Self::AlignUsers => ("match", "etcd's users with the EtcdUsers".into()),
            Self::ChangeAuth(_) => ("change", "authentication".into()),
            Self::StoreAuthorities { .. } => ("write", "the Secret of the CAs".into()),
            Self::IssueCertificates | Self::StoreActiveTls => {
                ("write", "the active TLS Secret".into())
            }
            Self::PublishCertificates { secret } => ("write Secret", secret.into()),
            Self::TouchServices { .. } => ("annotate", "the Services".into()),
        };
        Write::new(verb, object)
    }

    /// The same for steps that write the same. `None` for those that are meant to be repeated, or
    /// that write other data each time.
    pub fn fingerprint(&self) -> Option<u64> {
        let repeats = matches!(
            self,
            Self::Touch { .. }
                | Self::AppendEntries { .. }
                | Self::IssueCertificates
                | Self::AlignUsers
        );
        (!repeats && self.state().is_none())
            .then(|| crc32c::crc32c(format!("{self:?}").as_bytes()).into())
    }
}

impl From<ClusterState> for Step {
    fn from(state: ClusterState) -> Self {
        Self::Record(Box::new(state))
    }
}

impl From<Change> for Step {
    fn from(change: Change) -> Self {
        Self::Apply(Box::new(change))
    }
}
