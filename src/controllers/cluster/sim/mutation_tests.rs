//! The simulator must fail with each of the planner's safety checks taken out.

use super::{
    faults::Fault::{self, *},
    history::Setup,
    requests::Fault::*,
};
use crate::controllers::cluster::model::Check;

/// Each check, the promise that it keeps, and the faults that soonest show its absence.
const MUTATIONS: &[(Check, u8, &[Fault])] = &[
    (Check::RestartQuorum, 1, &[Reconfigure, CutNode, PowerOff]),
    (Check::OneAtATime, 1, &[Reconfigure, Scale]),
    (
        Check::RemoveQuorum,
        1,
        &[Scale, DeleteObject, DeletePod, Hide],
    ),
    (Check::PromoteQuorum, 1, &[DeleteObject, SeverLink]),
    (Check::ActivePeers, 1, &[Reconfigure, SeverLink]),
    (Check::OneSideConnected, 5, &[MarkInactive, WipeDisk]),
    (Check::FallbackEndpoints, 5, &[MarkInactive, Scale]),
    (Check::WakeSlices, 5, &[StallSlices, DeleteAllPods]),
    (Check::CaughtUp, 1, &[Reconfigure, SlowDisk]),
    (Check::Stopping, 1, &[Reconfigure, DeletePod, Scale]),
    (Check::ClusterId, 2, &[Impostor]),
    (Check::KeepsData, 2, &[DeleteClaim, Pause]),
    (Check::RetireConfirmed, 2, &[DeleteAllPods]),
    (Check::EstablishInitialMembers, 3, &[WipeDisk]),
    (Check::EstablishLearners, 3, &[Scale, WipeDisk]),
    (Check::InitializedByMark, 3, &[DeleteEverything]),
    (Check::InitializedByStatus, 3, &[DeleteEverything]),
    (Check::InitializedByData, 3, &[DeleteEverything]),
    (Check::Eviction, 1, &[Reconfigure, Drain]),
    (Check::BudgetKeepsSize, 1, &[WipeDisk, Drain]),
    (Check::BudgetCountsLearner, 1, &[DeleteObject, Drain]),
    (
        Check::BudgetAllowsForLeaver,
        1,
        &[Scale, DeleteObject, Drain],
    ),
    (Check::BudgetCoversNeeded, 1, &[Drain]),
    (Check::SharedFault, 2, &[BadTemplate]),
    (Check::OneUntried, 1, &[BadTemplate, CrashLoop, KillProcess]),
    (Check::Versions, 1, &[ChangeVersion]),
    (Check::Fencing, 3, &[Restore(RollBack)]),
    (
        Check::UnreachableNodes,
        3,
        &[CutNode, Restore(ForcePods), Restore(RollBack)],
    ),
    (Check::Successor, 2, &[Restore(RollBack), DeleteClaim]),
    (Check::ReadyPodShowsQuorum, 1, &[Hide, Restore(Recover)]),
    (Check::QuorumGone, 1, &[SeverLink]),
    (Check::RetainedForRequest, 2, &[Restore(RollBack)]),
    (
        Check::RetainedForQuorum,
        2,
        &[Restore(RollBack), Restore(Withdraw)],
    ),
    (
        Check::RestoreOnce,
        3,
        &[Restore(RollBack), Restore(Reapply)],
    ),
    (Check::UsersFirst, 3, &[Restore(RollBack)]),
    (Check::RevisionFloor, 3, &[Restore(RollBack)]),
    (
        Check::NewestState,
        2,
        &[WipeDisk, Restore(Recover), KillProcess],
    ),
    (Check::KnownGoodStart, 1, &[BadTemplate, Restore(RollBack)]),
];

/// The first history of these faults that breaks the promise when the check is out.
fn first_failure(check: Check, promise: u8, kinds: &[Fault], seeds: std::ops::Range<u64>) -> Option<Setup> {
    let broken = format!("promise {promise}:");
    let mut setups = seeds.map(|seed| Setup {
        kinds: kinds.into(),
        faults: 8,
        early: false,
        ..Setup::new(seed)
    });
    setups.find(|setup| {
        check
            .without(|| setup.run())
            .is_err_and(|why| why.starts_with(&broken))
    })
}

#[test]
fn each_safety_check_is_missed() {
    let mut unmissed = Vec::new();
    for &(check, promise, kinds) in MUTATIONS {
        let Some(setup) = first_failure(check, promise, kinds, 0..20_000) else {
            unmissed.push(check);
            continue;
        };
        println!("{check:?}: seed {}", setup.seed);
        assert!(
            setup.run().is_ok(),
            "it fails with {check:?} too:\n{}",
            setup.transcript()
        );
    }
    assert!(unmissed.is_empty(), "no history misses {unmissed:?}");
}
