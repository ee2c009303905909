//! The planner's safety checks, by name. A test turns each off, and the simulator must then
//! fail. Outside tests none can be off.

use std::fmt::Debug;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// A restart leaves a quorum.
    RestartQuorum,
    /// A healthy voter restarts only when all the others are healthy.
    OneAtATime,
    /// A removal leaves a quorum.
    RemoveQuorum,
    /// A promotion leaves a quorum.
    PromoteQuorum,
    /// The voters that remain reach each other.
    ActivePeers,
    /// A connection counts if either side reports it.
    OneSideConnected,
    /// A change of members that the leader declines goes to the other voters.
    FallbackEndpoints,
    /// When all decline for links that work, one of them restarts.
    Redials,
    /// Kubernetes is asked again to list a member that it has left out of DNS.
    WakeSlices,
    /// A member that trails the leader is not healthy.
    CaughtUp,
    /// A Pod that is stopping is not healthy.
    Stopping,
    /// Only this cluster's member list counts.
    ClusterId,
    /// A Pod that holds the only way to its data is not deleted.
    KeepsData,
    /// A member retires only when a quorum confirms that it is no member.
    RetireConfirmed,
    /// An initial member is established before clients come.
    EstablishInitialMembers,
    /// A learner is established before it votes.
    EstablishLearners,
    /// The mark on the EtcdCluster shows that it has formed.
    InitializedByMark,
    /// So does the cluster ID in its status.
    InitializedByStatus,
    /// So does a volume or a Pod.
    InitializedByData,
    /// So do the backups in its folder.
    InitializedByBackups,
    /// An earlier cluster's claims do not take the place of a restore.
    RestoreOverClaims,
    /// Only the kubelet's report makes a Pod count as stopped.
    KubeletStopped,
    /// History goes before it fills the quota.
    Compaction,
    /// Five minutes of it stay.
    KeepsRecent,
    /// So does what the log lacks.
    KeepsUnarchived,
    /// A voter that shares a node or zone is moved.
    Relocation,
    /// Its replacement joins only on a better node.
    BetterPlace,
    /// NOSPACE is disarmed only when every voter has answered that it has room.
    EveryVoterHasRoom,
    /// The leadership does not return to a member that is draining.
    OneLeaderChoice,
    /// Other work goes on without a write that is refused.
    WorksAround,
    /// A volume that has yet to grow holds back only the larger quota.
    OnlyQuotaWaits,
    /// The cluster is settled only when every member is as the spec asks.
    ComparesWithSpec,
    /// An object that cannot be parsed is not absent.
    UnreadableExists,
    /// A restart goes through the disruption budget.
    Eviction,
    /// The budget does not refill as voters are lost.
    BudgetKeepsSize,
    /// The budget counts the learner that is about to vote.
    BudgetCountsLearner,
    /// The budget does not count on a voter that is about to leave etcd.
    BudgetAllowsForLeaver,
    /// The budget covers every Pod that the quorum needs.
    BudgetCoversNeeded,
    /// A change of voters waits for the budget that it needs.
    BudgetFirst,
    /// A fault that a new member would share replaces nobody.
    SharedFault,
    /// An untried template goes to one member only.
    OneUntried,
    /// etcd's rules for versions.
    Versions,
    /// A new timeline starts only when the old members are known to be stopped.
    Fencing,
    /// A member may still run on an unreachable node after its Pod was deleted by force.
    UnreachableNodes,
    /// The old members stop only while their successor has its data.
    Successor,
    /// A ready Pod shows a quorum that the manager cannot reach, and blocks a recovery.
    ReadyPodShowsQuorum,
    /// The operator recovers by itself only when the old voters are known to be stopped.
    QuorumGone,
    /// Superseded volumes stay as long as their EtcdRestore.
    RetainedForRequest,
    /// They also stay until the new timeline has a quorum.
    RetainedForQuorum,
    /// An EtcdRestore that is created again is refused.
    RestoreOnce,
    /// A new timeline starts above the old one's revision.
    RevisionFloor,
    /// A recovery restores no older revision than a survivor had.
    NewestState,
    /// Restored data takes no client until its users match their EtcdUsers.
    UsersFirst,
    /// A rollback starts on a template that works.
    KnownGoodStart,
    /// A recovery reads the volume of a member that cannot start.
    ReadsEveryVolume,
    /// A survivor that cannot be read yet is skipped only by force.
    WaitsForSurvivor,
    /// So is a backup folder that may be newer.
    BackupRead,
    /// Only a local volume is given up with its node.
    VolumeAffinity,
    /// A rollback goes without its last snapshot only by force.
    LastSnapshot,
    /// A suspension or a pause ends a restore that has stopped no quorum yet.
    StillWanted,
    /// So does its age.
    Expiry,
    /// A cluster in memory recovers by itself only from a log that was current.
    LogCurrent,
    /// A demotion's token names a revision that was read under the freeze.
    FreezeBeforeToken,
    /// The members stop only when the log has that revision.
    ArchivesLastRevision,
    /// A snapshot is taken again if users or roles have changed since the last.
    UsersInSnapshot,
    /// No lost cluster state can start a demoted cluster's members once its token is out.
    RetainedBeforeToken,
    /// A token promotes once.
    TokenOnce,
    /// A `forcePromotion` that a revert brings back promotes nothing.
    FailoverOnce,
    /// A former primary's volumes go only if the other site has all their writes.
    KeepsDiverged,
}

#[cfg(not(test))]
impl Check {
    pub const fn is_on(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local!(static OFF: std::cell::Cell<Option<Check>> = const { std::cell::Cell::new(None) });

#[cfg(test)]
impl Check {
    pub fn is_on(self) -> bool {
        OFF.get() != Some(self)
    }

    /// Runs `work` with this check out, on this thread alone.
    pub fn without<T>(self, work: impl FnOnce() -> T) -> T {
        OFF.set(Some(self));
        let outcome = work();
        OFF.set(None);
        outcome
    }
}

impl Check {
    pub fn is_off(self) -> bool {
        !self.is_on()
    }
}
