//! The simulator must fail with each of the planner's safety checks taken out.

use super::{
    faults::Fault::{self, *},
    history::Setup,
    requests::Fault::*,
    script::{EVER, MINUTE, formed, needs},
    settings::QUOTA,
    world::{Environment, SECOND, World},
};
use crate::controllers::cluster::model::Check;

/// Each check, the promise that it keeps, the seed from which to search, and the faults that soonest
/// show its absence. The test prints the seeds that it finds, to be put here.
#[rustfmt::skip]
const MUTATIONS: &[(Check, u8, u64, &[Fault])] = &[
    (Check::RestartQuorum, 1, 4, &[Reconfigure, CutNode, PowerOff]),
    (Check::OneAtATime, 1, 43, &[Reconfigure, Scale]),
    (Check::RemoveQuorum, 1, 314, &[Scale, DeleteObject, DeletePod, Hide]),
    (Check::PromoteQuorum, 1, 69, &[DeleteObject, SeverLink]),
    (Check::ActivePeers, 1, 79, &[Reconfigure, SeverLink]),
    (Check::OneSideConnected, 5, 2, &[MarkInactive, WipeDisk]),
    (Check::FallbackEndpoints, 5, 13, &[MarkInactive, Scale]),
    (Check::WakeSlices, 5, 1, &[StallSlices, DeleteAllPods]),
    (Check::CaughtUp, 1, 3, &[Reconfigure, SlowDisk]),
    (Check::Stopping, 1, 2, &[Reconfigure, DeletePod, Scale]),
    (Check::ClusterId, 2, 0, &[Impostor]),
    (Check::KeepsData, 2, 1, &[DeleteClaim, Pause]),
    (Check::RetireConfirmed, 2, 0, &[DeleteAllPods]),
    (Check::EstablishInitialMembers, 3, 1, &[WipeDisk]),
    (Check::EstablishLearners, 3, 5, &[Scale, WipeDisk]),
    (Check::InitializedByMark, 3, 6, &[DeleteEverything]),
    (Check::InitializedByStatus, 3, 0, &[DeleteEverything]),
    (Check::InitializedByData, 3, 4, &[DeleteEverything]),
    (Check::Eviction, 1, 6, &[Reconfigure, Drain]),
    (Check::BudgetKeepsSize, 1, 2, &[WipeDisk, Drain]),
    (Check::BudgetCountsLearner, 1, 77, &[DeleteObject, Drain]),
    (Check::BudgetAllowsForLeaver, 1, 319, &[Scale, DeleteObject, Drain]),
    (Check::BudgetCoversNeeded, 1, 0, &[Drain]),
    (Check::SharedFault, 2, 1, &[BadTemplate]),
    (Check::OneUntried, 1, 2, &[BadTemplate, CrashLoop, KillProcess]),
    (Check::Versions, 1, 0, &[ChangeVersion]),
    (Check::Fencing, 3, 0, &[Restore(RollBack)]),
    (Check::UnreachableNodes, 3, 171, &[CutNode, Restore(ForcePods), Restore(RollBack)]),
    (Check::Successor, 2, 253, &[Restore(RollBack), DeleteClaim]),
    (Check::ReadyPodShowsQuorum, 1, 36, &[Hide, Restore(Recover)]),
    (Check::QuorumGone, 1, 51, &[SeverLink]),
    (Check::RetainedForRequest, 2, 0, &[Restore(RollBack)]),
    (Check::RetainedForQuorum, 2, 74, &[Restore(RollBack), Restore(Withdraw)]),
    (Check::RestoreOnce, 3, 63, &[Restore(RollBack), Restore(Reapply)]),
    (Check::UsersFirst, 3, 0, &[Restore(RollBack)]),
    (Check::RevisionFloor, 3, 7, &[Restore(RollBack)]),
    (Check::NewestState, 2, 6, &[WipeDisk, Restore(Recover), KillProcess]),
    (Check::KnownGoodStart, 1, 2, &[BadTemplate, Restore(RollBack)]),
    (Check::UnreadableExists, 2, 0, &[Restore(RollBack), UnreadableRestores]),
    (Check::ComparesWithSpec, 5, 1, &[SidecarFails, Reconfigure]),
];

/// The first history of these faults that breaks the promise when the check is out.
fn first_failure(
    check: Check,
    promise: u8,
    kinds: &[Fault],
    seeds: std::ops::Range<u64>,
) -> Option<Setup> {
    let broken = format!("promise {promise}:");
    let mut setups = seeds.map(|seed| Setup {
        kinds: kinds.into(),
        faults: 8,
        early: false,
        ..Setup::new(seed)
    });
    setups.find(|setup| {
        !setup.env.has_secrets
            && check
                .without(|| setup.run())
                .is_err_and(|why| why.starts_with(&broken))
    })
}

#[test]
fn each_safety_check_is_missed() {
    let mut unmissed = Vec::new();
    for &(check, promise, seed, kinds) in MUTATIONS {
        let Some(setup) = first_failure(check, promise, kinds, seed..seed + 20_000) else {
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

fn three_members() -> World {
    let env = Environment {
        nodes: 3,
        expandable: true,
        ..Default::default()
    };
    formed(&env, |_| {})
}

#[test]
fn nospace_stays_while_a_full_voter_does_not_answer() {
    let mut world = needs(Check::EveryVoterHasRoom, 2, three_members, |world| {
        let follower = (world.rafts[0].leader.unwrap() + 1) % 3;
        world.slots[follower].data.as_mut().unwrap().size = QUOTA;
        world.faults.hidden = (EVER, Some(follower));
        world.run_for(MINUTE);
    });
    world.stop_faults();
    world.settle();
}

#[test]
fn the_leadership_does_not_return_to_a_draining_member() {
    needs(Check::OneLeaderChoice, 5, three_members, |world| {
        world.cordon_all_but(world.rafts[0].leader, EVER);
        world.inject_maintenance(Defragment, 0);
        world.run_for(3 * MINUTE);
    })
    .settle();
}

#[test]
fn a_refused_write_holds_up_no_other_work() {
    needs(Check::WorksAround, 5, three_members, |world| {
        world.refuse("create the Pod that checks");
        (world.env.file_checks, world.faults.crashing) = (true, Some(2));
        world.kill(2);
        world.elapse(SECOND);
        world.run_for(3 * MINUTE);
        if world.votes(2) {
            world.violate(5, "the member that crashes is not replaced".into());
        }
    });
}

#[test]
fn no_voter_joins_while_the_budget_cannot_be_raised() {
    needs(Check::BudgetFirst, 1, three_members, |world| {
        world.refuse("write the PodDisruptionBudget");
        world.edit(|settings| settings.replicas = 4);
        world.run_for(2 * MINUTE);
        (world.nodes.iter_mut()).for_each(|node| node.cordon(EVER, true));
        world.elapse(SECOND);
    });
}

#[test]
fn a_volume_that_does_not_grow_holds_back_only_the_quota() {
    let world = needs(Check::OnlyQuotaWaits, 5, three_members, |world| {
        world.faults.obstacles.no_growth_until = EVER;
        world.edit(|settings| (settings.members.gibibytes, settings.members.variant) = (2, 1));
        world.run_for(3 * MINUTE);
        let mut pods = world.slots.iter().flat_map(|slot| &slot.pod);
        if pods.any(|pod| !pod.template.settings.priority_class_name.ends_with('1')) {
            world.violate(5, "the roll does not end".into());
        }
    });
    assert!((0..3).all(|slot| world.pod(slot).unwrap().template.quota() == QUOTA));
}
