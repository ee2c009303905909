use super::step::Next;
use crate::{
    api::{Reason, names},
    controllers::cluster::model::{
        DemotionPhase, Member, Preparation, Problem, Role, View, quorum,
    },
    runtime::{
        conditions::clipped,
        refusals::{Refusal, Write},
        untyped::Unreadable,
    },
};
use std::{fmt::Debug, time::Duration};

const SLOWEST_POLL: Duration = Duration::from_secs(5);

/// Why nothing can be done now. The text says what is awaited, and what a person can do. It holds
/// no countdown, so a cluster that waits writes nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Wait {
    #[error("spec.suspend is set, and there is work to do; unset it to go on")]
    Suspended,
    #[error("Paused at 0 replicas with the data kept; raise spec.replicas to resume")]
    Paused,
    #[error(
        "{member} keeps running, because its PersistentVolumeClaim is deleted or missing, and its data would go with its Pod; raise spec.replicas to have it replaced"
    )]
    CannotPause { member: String },
    #[error("{0}")]
    Maintenance(MaintenanceWait),
    #[error("Waiting for the objects of an earlier cluster of this name to be deleted")]
    Leftovers,
    #[error("{0}")]
    Bootstrap(BootstrapWait),
    #[error(
        "This cluster has formed before, but none of its volumes or Pods is left, and it will not start again empty; restore a backup with an EtcdRestore, or with `kubectl etcd recover` if it has spec.backup"
    )]
    DataGone,
    #[error("{0}")]
    VersionRefused(String),
    #[error("{0}")]
    TemplateRefused(String),
    #[error("Agents run without part of their template: {0}")]
    AgentTemplateRefused(String),
    #[error("{0}")]
    Security(Problem),
    #[error("{0}")]
    Backup(String),
    #[error("{0}")]
    Downgrade(String),
    #[error("{message}")]
    Rollout { reason: Reason, message: String },
    /// Other work goes on meanwhile.
    #[error("{message}")]
    Demoting { reason: Reason, message: String },
    /// It is a standby, or is stopping to become one or starting after it was one.
    #[error("{message}")]
    Standby { reason: Reason, message: String },
    #[error("Forming the cluster: {problems}")]
    Forming { problems: String },
    #[error("The cluster cannot form: {problems}")]
    BootstrapFailed { problems: String },
    #[error(
        "No quorum, so membership and data are left alone until enough members return: {problems}; if they will not, run `kubectl etcd recover {cluster} -n {namespace}`"
    )]
    NoQuorum {
        problems: String,
        cluster: String,
        namespace: String,
    },
    #[error("EtcdRestore {name} has not begun: {why}")]
    RestorePending { name: String, why: String },
    #[error("EtcdRestore {name} is under way: {doing}")]
    Restoring { name: String, doing: String },
    #[error(
        "The members are ready but do not answer the operator; let it reach ports 2379 and 2381 of their Pods"
    )]
    Unreachable,
    #[error("Waiting for {member}, which {problem}")]
    Member { member: String, problem: String },
    #[error("Waiting for the new member {member}, which {problem}")]
    NewMember { member: String, problem: String },
    #[error("Waiting for clients to leave {member}")]
    Draining { member: String },
    #[error("Cannot {write}: {needed} voting members must be healthy and connected, and only {fit} are{}{problems}", if problems.is_empty() { "" } else { ": " })]
    Gate {
        write: Write,
        fit: usize,
        needed: usize,
        problems: String,
    },
    /// All other work has been done.
    #[error("{}", .0.message)]
    Refused(Refusal),
    /// No other work may be done.
    #[error("{}", .0.message)]
    Blocked(Refusal),
    #[error("{0}")]
    Unreadable(Unreadable),
    /// It may be the restore that is under way.
    #[error("{0}")]
    RestoreUnreadable(Unreadable),
    #[error(
        "The operator cannot reach port 2381 of Pod {member}, so it cannot restart or replace members; allow that port in NetworkPolicies and firewalls"
    )]
    MetricsUnreachable { member: String },
    #[error("{member} does not match the spec yet: {difference}")]
    Outdated { member: String, difference: String },
    #[error(
        "Waiting for the volume of {member} to grow; if its driver cannot grow it, delete EtcdMember {member} to replace it"
    )]
    VolumeGrowing { member: String },
}

impl Wait {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Suspended => Reason::Suspended,
            Self::Paused => Reason::Paused,
            Self::CannotPause { .. } => Reason::CannotPause,
            Self::Maintenance(wait) => wait.reason(),
            Self::Leftovers => Reason::WaitingForCleanup,
            Self::Bootstrap(wait) => wait.reason(),
            Self::DataGone => Reason::DataGone,
            Self::Security(problem) => problem.reason,
            Self::VersionRefused(_) => Reason::VersionRefused,
            Self::TemplateRefused(_) | Self::AgentTemplateRefused(_) => Reason::PodTemplateRefused,
            Self::Backup(_) => crate::runtime::backups::WAITING,
            Self::Downgrade(_) => Reason::Downgrading,
            Self::Rollout { reason, .. }
            | Self::Demoting { reason, .. }
            | Self::Standby { reason, .. } => *reason,
            Self::Forming { .. } => Reason::Forming,
            Self::BootstrapFailed { .. } => Reason::BootstrapFailed,
            Self::NoQuorum { .. } => Reason::QuorumLost,
            Self::RestorePending { .. } => Reason::RestorePending,
            Self::Restoring { .. } => Reason::Restoring,
            Self::Unreachable => Reason::ClusterUnreachable,
            Self::Member { .. } => Reason::WaitingForMember,
            Self::NewMember { .. } => Reason::WaitingForJoiner,
            Self::Draining { .. } => Reason::Draining,
            Self::Gate { .. } => Reason::WaitingForQuorumMargin,
            Self::Refused(refusal) | Self::Blocked(refusal) => refusal.reason,
            Self::Unreadable(_) | Self::RestoreUnreadable(_) => Reason::ObjectUnreadable,
            Self::MetricsUnreachable { .. } => Reason::MetricsUnreachable,
            Self::Outdated { .. } => Reason::WaitingForMember,
            Self::VolumeGrowing { .. } => Reason::GrowingVolume,
        }
    }

    /// No later rule may act during this wait.
    pub(super) fn is_exclusive(&self) -> bool {
        if let Self::Maintenance(wait) = self {
            return wait.is_exclusive();
        }
        matches!(
            self,
            Self::Paused
                | Self::Standby { .. }
                | Self::RestoreUnreadable(_)
                | Self::Blocked(_)
                | Self::CannotPause { .. }
                | Self::Draining { .. }
                | Self::Restoring { .. }
        )
    }

    /// Clients are without writes until a switchover gets past this.
    pub fn holds_up_switchover(&self) -> bool {
        matches!(self, Self::Demoting { .. } | Self::Standby { .. })
            && matches!(
                self.reason(),
                Reason::Freezing | Reason::Archiving | Reason::Stopping | Reason::PromotingStandby
            )
    }

    /// How soon to reconcile again, for changes that cause no Kubernetes event. Work that has
    /// lasted for `age` is unlikely to end in the next moment.
    pub fn poll(&self, age: Duration) -> Duration {
        let soonest = match self {
            _ if self.holds_up_switchover() => Duration::from_millis(150),
            Self::Demoting { .. } => Duration::from_secs(1),
            Self::Maintenance(wait) => wait.poll(),
            Self::Forming { .. } | Self::NewMember { .. } | Self::Draining { .. } => {
                Duration::from_millis(250)
            }
            Self::Restoring { .. } | Self::RestorePending { .. } => Duration::from_secs(1),
            Self::Rollout { reason, .. } if *reason == Reason::StartingRollout => {
                Duration::from_millis(250)
            }
            Self::NoQuorum { .. }
            | Self::Downgrade(_)
            | Self::Member { .. }
            | Self::Gate { .. }
            | Self::Refused(_)
            | Self::Blocked(_) => Duration::from_secs(1),
            _ => SLOWEST_POLL,
        };
        match self.is_exclusive() && !matches!(self, Self::Standby { .. }) {
            true => soonest,
            false => soonest.max((age / 100).min(SLOWEST_POLL)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MaintenanceWait {
    #[error("{member} is restarting, so that no client waits for its defragmentation")]
    Restarting { member: String },
    #[error("{member} is being defragmented, and does not answer meanwhile")]
    Defragmenting { member: String },
    #[error("The defragmentation waits for EtcdSnapshot {name}")]
    Snapshot { name: String },
    #[error("The defragmentation waits for the consistency check")]
    Comparing,
    #[error("maintenance.defrag is ignored: {0}")]
    InvalidSchedule(String),
    #[error("{0}")]
    NoSpace(String),
    #[error("{0}")]
    Inconsistent(String),
}

impl MaintenanceWait {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Restarting { .. } | Self::Defragmenting { .. } => Reason::Defragmenting,
            Self::Snapshot { .. } => Reason::WaitingForSnapshot,
            Self::Comparing => Reason::WaitingForConsistencyCheck,
            Self::InvalidSchedule(_) => Reason::InvalidSchedule,
            Self::NoSpace(_) => Reason::NoSpace,
            Self::Inconsistent(_) => Reason::Inconsistent,
        }
    }

    pub fn is_exclusive(&self) -> bool {
        matches!(self, Self::Restarting { .. } | Self::Defragmenting { .. })
    }

    pub fn poll(&self) -> Duration {
        Duration::from_secs(if self.is_exclusive() { 1 } else { 5 })
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BootstrapWait {
    #[error(
        "The PersistentVolumeClaims of an earlier EtcdCluster {cluster} are still here, and their data did not come from this spec.bootstrap.restore; \
         to restore the backup and lose that data, run `kubectl delete pvc -n {namespace} -l {label}={cluster}`; \
         to resume from them, create the EtcdCluster again without spec.bootstrap",
        label = names::CLUSTER_LABEL
    )]
    RetainedClaims { cluster: String, namespace: String },
    #[error("Checking that no folder of spec.backup holds backups, before starting empty")]
    Checking,
    #[error(
        "A folder of spec.backup cannot be read, and no member starts empty while it may hold backups: {0}; correct the destination or its credentials"
    )]
    Unreadable(String),
    #[error(
        "{uri} holds backups, so this new cluster does not start empty; \
         to fill it from them, create an EtcdRestore or run `kubectl etcd restore {cluster} -n {namespace}`; \
         to start empty, name another folder in spec.backup"
    )]
    BackupsExist {
        uri: String,
        cluster: String,
        namespace: String,
    },
}

impl BootstrapWait {
    pub fn reason(&self) -> Reason {
        match self {
            Self::RetainedClaims { .. } => Reason::RetainedClaimsExist,
            Self::Checking => Reason::CheckingBackupFolder,
            Self::Unreadable(_) => Reason::BackupFolderUnreadable,
            Self::BackupsExist { .. } => Reason::BackupsExist,
        }
    }
}

impl View<'_> {
    /// Why the members do not get the spec's settings, if they do not.
    pub fn spec_refused(&self) -> Option<Wait> {
        let refusal = self.refusal.clone()?;
        Some(match self.awaits {
            Some(Preparation::Backup) => Wait::Backup(refusal),
            Some(Preparation::Downgrade) => Wait::Downgrade(refusal),
            None if self.spec.template_refusal.is_some() => Wait::TemplateRefused(refusal),
            None => Wait::VersionRefused(refusal),
        })
    }

    /// Why no quorum answers, if none does.
    pub fn without_quorum(&self) -> Option<Wait> {
        if self.membership.is_some() {
            return None;
        }
        if let Some(wait) = self.between_roles() {
            return Some(wait);
        }
        if let Some(restore) = self.state.restores.switching() {
            return Some(Wait::Restoring {
                name: restore.name.clone(),
                doing: "Switching to the restored data".into(),
            });
        }
        let ready = self
            .voters()
            .filter(|m| m.pod().is_some_and(|pod| pod.ready))
            .count();
        let unreachable = self.voters().all(|m| m.facts.answer.is_none());
        // The readiness probe needs a quorum, so ready Pods that do not answer point to the
        // operator's network.
        Some(
            match unreachable && ready >= quorum(self.voters().count()) {
                true => Wait::Unreachable,
                false => Wait::NoQuorum {
                    // The command after it must fit into the condition.
                    problems: match self.members.is_empty() {
                        true => "no member is left".into(),
                        false => clipped(self.problems(), 1600),
                    },
                    cluster: self.spec.name.clone(),
                    namespace: self.spec.namespace.clone(),
                },
            },
        )
    }

    /// Why no member answers, if that is as it should be.
    pub fn between_roles(&self) -> Option<Wait> {
        let (reason, message) = match &self.state.standby.role {
            Role::Demoting(it) if matches!(it.phase, DemotionPhase::Stopping(_)) => (
                Reason::Stopping,
                "Stopping the members, to become a standby",
            ),
            Role::Standby(_) => (Reason::Standby, "A standby serves no clients"),
            Role::Promoted { .. } => (
                Reason::PromotingStandby,
                "Starting the first member on the standby's data",
            ),
            Role::Primary | Role::Demoting(_) => return None,
        };
        Some(Wait::Standby {
            reason,
            message: message.into(),
        })
    }

    pub fn metrics_unreachable(&self) -> Option<Wait> {
        let member = self
            .voters()
            .find(|m| m.healthy && m.facts.metrics_failed)?;
        Some(Wait::MetricsUnreachable {
            member: member.name().into(),
        })
    }

    pub fn wait_for_new_member(&self, member: &Member) -> Option<Next> {
        Some(Next::Wait(Wait::NewMember {
            member: member.name().into(),
            problem: member.problem(),
        }))
    }
}
