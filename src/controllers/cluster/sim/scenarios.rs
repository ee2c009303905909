//! Chosen histories of a cluster's life. Each is also run without the check that it is about.

use super::{
    history::{Ending, Setup},
    lifecycle::{Churn, QUOTA},
    manager::Outcome,
    settings::VERSIONS,
    world::{SECOND, Environment, Time, World},
};
use crate::{
    api::RestorePhase,
    controllers::cluster::{
        model::{Backups, Check, Template, View},
        plan::step::Next,
    },
    runtime::conditions::Condition,
};
use std::collections::BTreeSet;

const MINUTE: Time = 60 * SECOND;
const EVER: Time = Time::MAX;

/// Three members on volumes, at rest.
fn formed(prepare: impl FnOnce(&mut World)) -> World {
    let mut setup = Setup::new(0);
    setup.env = Environment {
        nodes: 3,
        local_volumes: true,
        ..Default::default()
    };
    let mut world = setup.world();
    world.trace = Some(Vec::new());
    prepare(&mut world);
    world.edit(|settings| {
        (settings.replicas, settings.replace_after) = (3, 300);
        (settings.members.version, settings.members.gibibytes) = (VERSIONS[4], 1);
    });
    world.settle();
    world
}

impl World {
    fn last_lines(&self) -> String {
        let lines = self.trace.as_deref().unwrap_or_default();
        lines[lines.len().saturating_sub(120)..].join("\n")
    }

    #[track_caller]
    fn settle(&mut self) {
        assert_eq!(
            self.converge(),
            Ok(Ending::Settled),
            "{}",
            self.last_lines()
        );
    }

    /// Runs the manager for so long, and returns what it last waited for.
    fn manage_for(&mut self, span: Time, mut check: impl FnMut(&Self)) -> String {
        let (end, mut said) = (self.now + span, String::new());
        while self.now < end {
            let outcome = self.reconcile();
            self.elapse(match outcome {
                Outcome::Idle(Next::Settled) => 8 * SECOND,
                Outcome::Acted => SECOND / 10,
                _ => SECOND,
            });
            match outcome {
                Outcome::Idle(Next::Wait(wait)) => said = format!("{}: {wait}", wait.reason()),
                Outcome::Idle(_) => said = "Settled".into(),
                _ => {}
            }
            check(self);
        }
        said
    }

    #[track_caller]
    fn waits_with(&mut self, words: &[&str]) {
        let said = self.manage_for(2 * MINUTE, |_| {});
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
        assert!(self.slots.iter().all(|slot| slot.pod.is_none()));
    }

    fn broken(&self) -> &str {
        let violation = self.audit.violation.as_deref().unwrap_or_default();
        violation.lines().next().unwrap_or_default()
    }

    fn placement(&mut self) -> Condition {
        let (observation, _) = self.observe();
        let view = View::new(&observation, observation.state.as_ref().unwrap());
        view.placement().unwrap()
    }

    fn compactions(&self) -> usize {
        let histories = self.lifecycle.histories.values();
        histories.map(|history| history.compactions.len()).sum()
    }
}

fn recreated_beside_its_backups() -> World {
    let mut world = formed(|world| world.env.backups = Backups::Snapshots);
    world.recreate(false);
    world
}

const BOTH_WAYS: &[&str] = &["BackupsExist", "EtcdRestore", "another folder"];

#[test]
fn a_cluster_does_not_start_empty_beside_its_backups() {
    let mut world = recreated_beside_its_backups();
    world.faults.no_store_until = EVER;
    world.waits_with(&["BackupFolderUnreadable", "it is away"]);
    world.faults.no_store_until = 0;
    world.waits_with(BOTH_WAYS);

    // Neither a request for the deleted cluster nor a restore that fails closes a way out.
    let old = world.new_request(false, Some(world.rafts[0].membership.cluster_id));
    let mut damaged = world.new_request(false, None);
    damaged.damaged = true;
    for request in [old, damaged] {
        world.apply(request);
        world.manage_for(3 * MINUTE, |_| {});
        let last = world.restores.requests.last().unwrap();
        assert_eq!(last.facts.phase(), RestorePhase::Failed);
        world.waits_with(BOTH_WAYS);
    }
    assert_eq!((world.broken(), world.marked_initialized), ("", false));
    (world.lifecycle.other_folder, world.audit.acknowledged) = (true, None);
    world.settle();

    let mut world = recreated_beside_its_backups();
    Check::InitializedByBackups.without(|| world.manage_for(2 * MINUTE, |_| {}));
    assert!(world.broken().contains("starts the cluster anew"));
}

#[test]
fn a_restore_fills_a_new_cluster_wherever_the_manager_dies() {
    for interruption in 0..3 {
        let fill = |&writes: &u32| {
            let mut world = recreated_beside_its_backups();
            world.waits_with(BOTH_WAYS);
            let request = world.new_request(false, None);
            world.apply(request);
            world.restores.interruption = Some((writes, interruption));
            world.settle();
            let phase = world.restores.requests[0].facts.phase();
            assert_eq!(phase, RestorePhase::Complete, "{}", world.last_lines());
            assert!(world.rafts[world.the_raft().unwrap()].origin.is_some());
            world.restores.interruption.is_none()
        };
        assert!((0..).take_while(fill).count() > 5);
    }
}

#[test]
fn retained_claims_win_only_over_the_restore_that_they_came_from() {
    let recreated = |other_restore| {
        let mut world = formed(|world| world.env.restore = true);
        world.recreate(true);
        world.lifecycle.other_restore = other_restore;
        world
    };
    let resumes = |mut world: World| {
        world.settle();
        assert_eq!(world.the_raft(), Some(0));
    };
    let ways = ["kubectl delete pvc -n n", "without spec.bootstrap"];
    resumes(recreated(false));
    Check::RestoreOverClaims.without(|| resumes(recreated(true)));

    let mut world = recreated(true);
    world.waits_with(&ways);
    world.env.restore = false;
    world.edit(|_| {});
    resumes(world);

    let mut world = recreated(true);
    world.waits_with(&ways);
    world.recreate(false);
    world.audit.acknowledged = None;
    world.settle();
    assert_eq!(world.the_raft(), Some(1));

    // A cluster that has only lost its cluster state, Pods and EtcdMembers keeps its claims.
    let mut world = recreated(true);
    world.marked_initialized = true;
    resumes(world);
}

#[test]
fn a_running_voter_that_looks_failed_is_not_stopped_past_the_quorum_check() {
    let broken = || {
        let mut world = formed(|_| {});
        world.faults.crashing = Some(2);
        world.kill(2);
        world.elapse(10 * SECOND);
        (world.faults.lifecycle.misread, world.faults.hidden) = ((EVER, 0), (EVER, Some(0)));
        world.edit(|settings| settings.members.variant = 1);
        world.manage_for(MINUTE, |_| {});
        world.broken().to_owned()
    };
    assert_eq!(broken(), "");
    assert!(
        Check::KubeletStopped
            .without(broken)
            .contains("costs the quorum")
    );
}

/// Rewrites that would fill the quota in about so many minutes, with this share of it live.
fn churning(backups: Backups, minutes: u64, live_percent: u64) -> World {
    let mut world = formed(|world| world.env.backups = backups);
    world.faults.lifecycle.churn = Some(Churn {
        live: QUOTA / 100 * live_percent,
        per_revision: 0,
    });
    let before = world.rafts[0].revision();
    world.manage_for(MINUTE, |_| {});
    let pace = (world.rafts[0].revision() - before).unsigned_abs();
    world.faults.lifecycle.churn.as_mut().unwrap().per_revision = QUOTA / pace / minutes;
    world
}

/// The highest share of the quota in use.
fn peak(world: &mut World, span: Time) -> u64 {
    let mut peak = 0;
    world.manage_for(span, |world| peak = peak.max(world.in_use().unwrap()));
    peak * 100 / QUOTA
}

#[test]
fn history_is_compacted_near_the_quota_and_no_sooner() {
    let mut world = churning(Backups::None, 60, 1);
    assert!(peak(&mut world, 20 * MINUTE) < 70 && world.compactions() == 0);
    assert!((70..80).contains(&peak(&mut world, 240 * MINUTE)));
    assert!(world.in_use() > Some(QUOTA / 3), "more went than had to");
    assert_eq!(world.broken(), "");

    let mut world = churning(Backups::None, 60, 1);
    let mut settings = (*world.spec.template.settings).clone();
    settings.options.auto_compaction_retention = Some("0".into());
    world.spec.template = Template::new(settings);
    assert_eq!(
        (peak(&mut world, 90 * MINUTE), world.compactions()),
        (100, 0)
    );

    let mut world = churning(Backups::None, 60, 1);
    assert_eq!(
        Check::Compaction.without(|| peak(&mut world, 90 * MINUTE)),
        100
    );
}

#[test]
fn recent_and_unarchived_history_goes_only_under_nospace() {
    let continuous = Backups::Continuous { healthy: true };
    for (check, backups, minutes, what) in [
        (Check::KeepsRecent, Backups::None, 5, "recent"),
        (Check::KeepsUnarchived, continuous, 40, "unarchived"),
    ] {
        let run = || {
            let mut world = churning(backups, minutes, 1);
            world.faults.no_store_until = EVER;
            let peak = peak(&mut world, 2 * minutes * MINUTE);
            (peak, world)
        };
        let (peak, world) = run();
        assert!(peak >= 95 && world.compactions() > 0, "{check:?}: {peak}");
        assert_eq!(world.broken(), "");
        assert!(check.without(run).1.broken().contains(what), "{check:?}");
    }
}

#[test]
fn compaction_stops_when_it_frees_little() {
    let mut world = churning(Backups::None, 20_000, 75);
    world.manage_for(120 * MINUTE, |_| {});
    assert_eq!((world.compactions(), world.broken()), (1, ""));
}

/// All three on the first node, as the others are cordoned.
fn on_one_node() -> World {
    formed(|world| (1..3).for_each(|node| world.nodes[node].drained_until = EVER))
}

fn uncordon(world: &mut World) {
    (world.nodes.iter_mut()).for_each(|node| node.drained_until = 0);
}

fn spread(world: &World, domain: fn(usize) -> usize) -> usize {
    BTreeSet::from_iter(world.nodes_of_voters().into_iter().map(domain)).len()
}

#[test]
fn voters_move_to_free_nodes_one_at_a_time() {
    let mut world = on_one_node();
    let said = world.placement();
    assert_eq!((said.holds, said.reason.as_str()), (false, "SharedNode"));
    assert!(said.message.contains("every copy"), "{said:?}");
    uncordon(&mut world);
    Check::Relocation.without(|| world.manage_for(10 * MINUTE, |_| {}));
    assert_eq!(spread(&world, |node| node), 1);

    world.manage_for(10 * MINUTE, |world| {
        let fit = (0..world.slots.len()).filter(|&slot| world.is_fit(slot));
        assert!(fit.count() >= 3 && world.rafts[0].membership.members.len() <= 4);
    });
    world.settle();
    assert_eq!((spread(&world, |node| node), world.slots.len()), (3, 5));
    assert!(world.placement().holds);
}

#[test]
fn the_manager_can_die_at_every_write_of_a_move() {
    for interruption in 0..3 {
        let moves = |&writes: &u32| {
            let mut world = on_one_node();
            uncordon(&mut world);
            world.restores.interruption = Some((writes, interruption));
            world.settle();
            assert_eq!(spread(&world, |node| node), 3, "{}", world.last_lines());
            world.restores.interruption.is_none()
        };
        assert!((0..).take_while(moves).count() > 10);
    }
}

#[test]
fn a_voter_leaves_a_shared_zone() {
    let mut world = formed(|world| {
        world.nodes.push(Default::default());
        world.nodes[2].drained_until = EVER;
    });
    assert_eq!(world.placement().reason, "SharedZone");
    uncordon(&mut world);
    world.settle();
    assert_eq!((spread(&world, |node| node % 3), world.slots.len()), (3, 4));
}

#[test]
fn a_move_that_cannot_succeed_ends_and_leaves_etcd_alone() {
    let packs = |world: &mut World| world.faults.lifecycle.packing_until = EVER;
    type Obstacle = fn(&mut World);
    let obstacles: [(Obstacle, &str); 3] = [
        (packs, "is no better"),
        (|world| world.faults.no_quota_until = EVER, "exceeded quota"),
        (|world| world.faults.no_registry_until = EVER, "cannot start"),
    ];
    for (obstruct, cause) in obstacles {
        let mut world = on_one_node();
        let members = world.rafts[0].membership.clone();
        obstruct(&mut world);
        uncordon(&mut world);
        let said = world.manage_for(300 * MINUTE, |world| {
            assert_eq!(world.rafts[0].membership.members, members.members);
        });
        let tries = world.state().unwrap().next_ordinal - 3;
        assert_eq!((&*said, tries, world.broken()), ("Settled", 3, ""));
        assert!(world.placement().message.contains(cause), "{cause}");

        world.stop_faults();
        world.nodes.push(Default::default());
        world.settle();
        assert_eq!(spread(&world, |node| node), 3);
    }

    let mut world = on_one_node();
    packs(&mut world);
    uncordon(&mut world);
    Check::BetterPlace.without(|| world.manage_for(10 * MINUTE, |_| {}));
    assert!(world.slots.len() > 10, "{}", world.last_lines());
}
