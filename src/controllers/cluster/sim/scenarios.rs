//! Chosen histories of a cluster's life. Each is also run without the check that it is about.

use super::{
    faults::{CA_LIFE, Fault},
    lifecycle::Churn,
    script::{self, EVER, MINUTE, at_every_write},
    settings::{QUOTA, Settings, VERSIONS},
    world::{Environment, SECOND, Time, World},
};
use crate::{
    api::RestorePhase,
    controllers::cluster::model::{Backups, Check, Template, View},
    runtime::conditions::Condition,
};
use std::collections::BTreeSet;

/// Three members on local volumes, at rest.
fn formed(prepare: impl FnOnce(&mut World)) -> World {
    let env = Environment {
        nodes: 3,
        local_volumes: true,
        ..Default::default()
    };
    script::formed(&env, |world| {
        (world.settings.replace_after, world.settings.members.version) = (300, VERSIONS[4]);
        prepare(world);
    })
}

impl World {
    #[track_caller]
    fn waits_with(&mut self, words: &[&str]) {
        let said = self.run_for(2 * MINUTE);
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
        assert!(self.slots.iter().all(|slot| slot.pod.is_none()));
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

/// Makes the rules fire that a few hundred random histories may miss.
pub fn play_rare_histories() {
    let mut world = formed(|world| {
        (world.env.idle, world.settings.members.version) = (true, VERSIONS[2]);
    });
    for version in [VERSIONS[4], VERSIONS[5]] {
        world.edit(|settings| settings.members.version = version);
        world.settle();
    }

    let mut world = formed(|_| {});
    world.faults.obstacles.looks_failed = (EVER, 0);
    world.edit(|settings| settings.members.variant = 1);
    world.run_for(3 * MINUTE);
    world.stop_faults();
    world.settle();

    growing_with_links_marked_down([1, 2, 0]).settle();
}

/// Each voter counts its link to this peer as down.
fn growing_with_links_marked_down(peers: [usize; 3]) -> World {
    let mut world = formed(|_| {});
    for (slot, peer) in peers.into_iter().enumerate() {
        let process = world.pod_mut(slot).and_then(|pod| pod.process.as_mut());
        process.unwrap().marked_inactive = Some(peer);
    }
    world.edit(|settings| settings.replicas = 4);
    world
}

#[test]
fn one_restart_ends_it_when_every_voter_counts_a_link_as_down() {
    for peers in [[1, 2, 0], [1, 0, 0], [2, 2, 1]] {
        let mut world = growing_with_links_marked_down(peers);
        let said = Check::Redials.without(|| world.run_for(20 * MINUTE));
        assert!(said.contains("unhealthy cluster"), "{said}");
        let uids = |world: &World| [0, 1, 2].map(|slot| world.pod(slot).unwrap().uid);
        let before = uids(&world);
        world.settle();
        let restarted = uids(&world).into_iter().filter(|uid| !before.contains(uid));
        assert_eq!((restarted.count(), world.rafts[0].voters()), (1, 4));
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
        world.run_for(3 * MINUTE);
        let last = world.restores.requests.last().unwrap();
        assert_eq!(last.facts.phase(), RestorePhase::Failed);
        world.waits_with(BOTH_WAYS);
    }
    assert_eq!((world.broken(), world.marked_initialized), ("", false));
    (world.lifecycle.other_folder, world.audit.acknowledged) = (true, None);
    world.settle();

    let mut world = recreated_beside_its_backups();
    Check::InitializedByBackups.without(|| world.run_for(2 * MINUTE));
    assert!(world.broken().contains("starts the cluster anew"));
}

#[test]
fn a_restore_fills_a_new_cluster_wherever_the_manager_dies() {
    at_every_write(5, |interruption| {
        let mut world = recreated_beside_its_backups();
        world.waits_with(BOTH_WAYS);
        let request = world.new_request(false, None);
        world.apply(request);
        world.restores.interruption = interruption;
        world.settle();
        let phase = world.restores.requests[0].facts.phase();
        assert_eq!(phase, RestorePhase::Complete, "{}", world.last_lines());
        assert!(world.rafts[world.the_raft().unwrap()].origin.is_some());
        world
    });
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
fn revoked_users_stay_out_after_a_pause_and_on_retained_claims() {
    let pause = |world: &mut World| {
        world.edit(|settings| settings.replicas = 0);
        world.run_for(MINUTE);
        world.stop_faults();
    };
    for stop in [pause, |world: &mut World| world.recreate(true)] {
        let world = || formed(|_| {});
        script::needs(Check::UsersFirst, 3, world, |world| {
            stop(world);
            world.run_for(2 * MINUTE);
        })
        .settle();
    }
}

#[test]
fn tls_and_authentication_come_rotate_and_go() {
    let mut world = formed(|world| world.env.has_secrets = true);
    let edits: [fn(&mut Settings); 4] = [
        |it| (it.peer_tls, it.password) = (true, Some(0)),
        |it| it.password = Some(1),
        |it| it.rotation += 1,
        |it| (it.peer_tls, it.password) = (false, None),
    ];
    for edit in edits {
        world.edit(edit);
        world.settle();
    }
    assert_eq!(world.slots.len(), 3, "a member was replaced");
}

#[test]
fn a_change_of_tls_survives_the_restart_of_all_members_and_an_expired_ca() {
    let restart_all = |world: &mut World| (0..3).for_each(|slot| world.delete_pod(slot));
    let expire = |world: &mut World| world.restores.absence = CA_LIFE;
    let set = |it: &mut Settings, on: bool| (it.peer_tls, it.password) = (on, on.then_some(0));
    for fault in [restart_all, expire] {
        for (was_on, seconds) in [false, true]
            .map(|it| [(it, 5), (it, 25), (it, 50)])
            .concat()
        {
            let mut world = formed(|world| {
                world.env.has_secrets = true;
                set(&mut world.settings, was_on);
            });
            world.edit(|settings| set(settings, !was_on));
            world.run_for(seconds * SECOND);
            fault(&mut world);
            world.note_fault(Fault::DeleteAllPods);
            world.settle();
        }
    }
}

#[test]
fn a_running_voter_that_looks_failed_is_not_stopped_past_the_quorum_check() {
    let world = || formed(|_| {});
    script::needs(Check::KubeletStopped, 1, world, |world| {
        world.faults.crashing = Some(2);
        world.kill(2);
        world.elapse(10 * SECOND);
        (world.faults.obstacles.looks_failed, world.faults.hidden) = ((EVER, 0), (EVER, Some(0)));
        world.edit(|settings| settings.members.variant = 1);
        world.run_for(MINUTE);
    });
}

/// Rewrites that would fill the quota in about so many minutes, with this share of it live.
fn churning(backups: Backups, minutes: u64, live_percent: u64) -> World {
    let mut world = formed(|world| world.env.backups = backups);
    world.faults.lifecycle.churn = Some(Churn {
        live: QUOTA / 100 * live_percent,
        per_revision: 0,
    });
    let before = world.rafts[0].revision();
    world.run_for(MINUTE);
    let pace = (world.rafts[0].revision() - before).unsigned_abs();
    world.faults.lifecycle.churn.as_mut().unwrap().per_revision = QUOTA / pace / minutes;
    world
}

/// The highest share of the quota in use.
fn peak(world: &mut World, span: Time) -> u64 {
    let mut peak = 0;
    world.manage_for(span, |world| peak = peak.max(world.in_use()));
    peak * 100 / QUOTA
}

#[test]
fn history_is_compacted_near_the_quota_and_no_sooner() {
    let mut world = churning(Backups::None, 60, 1);
    assert!(peak(&mut world, 20 * MINUTE) < 70 && world.compactions() == 0);
    assert!((70..80).contains(&peak(&mut world, 240 * MINUTE)));
    assert!(world.in_use() > QUOTA / 3, "more went than had to");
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
    world.run_for(120 * MINUTE);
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
    Check::Relocation.without(|| world.run_for(10 * MINUTE));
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
    at_every_write(10, |interruption| {
        let mut world = on_one_node();
        uncordon(&mut world);
        world.restores.interruption = interruption;
        world.settle();
        assert_eq!(spread(&world, |node| node), 3, "{}", world.last_lines());
        world
    });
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
        (
            |world| world.faults.no_registry_until = EVER,
            "cannot start",
        ),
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
    Check::BetterPlace.without(|| world.run_for(10 * MINUTE));
    assert!(world.slots.len() > 10, "{}", world.last_lines());
}
