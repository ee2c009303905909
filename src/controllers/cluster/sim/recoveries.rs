//! Histories, too rare to wait for, in which a restore could settle for older data, drop its last
//! snapshot or run when it is stale. Each breaks the second promise with its check taken out.

use super::{
    requests::Fault,
    script::{MINUTE, formed, needs},
    world::{Environment, SECOND, Time, World},
};
use crate::{
    api::OnQuorumLoss,
    controllers::cluster::model::{Backups, Check, Phase},
};

const LOG: Backups = Backups::Continuous { healthy: true };

fn env(backups: Backups) -> Environment {
    Environment {
        nodes: 4,
        backups,
        ..Default::default()
    }
}

fn three_members(env: &Environment, in_memory: bool) -> World {
    formed(env, |world| world.settings.members.in_memory = in_memory)
}

impl World {
    #[track_caller]
    fn run_until(&mut self, reached: impl Fn(&Self) -> bool) {
        for _ in 0..400 {
            if reached(self) {
                return;
            }
            self.reconcile();
            self.elapse(SECOND);
        }
        panic!("{}", self.last_lines());
    }

    fn ask(&mut self, recover: bool) {
        let request = self.new_request(recover, self.recorded_id);
        self.apply(request);
    }

    fn is_in(&self, phase: Phase) -> bool {
        let record = self.state().and_then(|r| r.restores.current.as_ref());
        record.is_some_and(|record| record.phase == phase)
    }

    #[track_caller]
    fn assert_says(&self, reason: &str) {
        let newest = self.restores.requests.last();
        let progress = newest.and_then(|request| request.facts.progress.as_ref());
        let said = progress.map(|progress| progress.reason.as_str());
        assert_eq!(said, Some(reason), "{}", self.last_lines());
    }

    fn force(&mut self) {
        self.inject_restore(Fault::Force, None, 0);
        self.run_for(5 * MINUTE);
        self.assert_says("Restored");
    }

    /// `c-0` is lost, `c-1` has fallen behind, and only `c-2` has the last writes.
    fn leave_one_ahead(&mut self) {
        let node = self.pod(1).and_then(|pod| pod.node).unwrap();
        self.nodes[node].cut_until = self.now + 25 * SECOND;
        (0..20).for_each(|_| self.elapse(SECOND));
        self.wipe(0);
        assert!(self.index(2) > self.index(1));
    }

    fn lose_two(&mut self) {
        [0, 1].into_iter().for_each(|slot| self.wipe(slot));
    }
}

#[test]
fn a_whole_database_beside_a_damaged_wal_is_read() {
    let world = || three_members(&env(Backups::Snapshots), false);
    needs(Check::ReadsEveryVolume, 2, world, |world| {
        world.leave_one_ahead();
        world.damage_wal(2);
        world.run_for(MINUTE);
        world.ask(true);
        world.run_for(5 * MINUTE);
    })
    .assert_says("Restored");
}

#[test]
fn a_slow_volume_is_waited_for_and_skipped_only_by_force() {
    let world = || three_members(&env(Backups::Snapshots), false);
    let play = |world: &mut World| {
        world.lose_two();
        let node = world.pod(2).and_then(|pod| pod.node).unwrap();
        world.replace_node(node, world.now + 60 * MINUTE);
        world.run_for(MINUTE);
        world.ask(true);
        world.run_for(10 * MINUTE);
    };
    let waiting = |check| {
        let world = needs(check, 2, world, play);
        world.assert_says("WaitingForSurvivor");
        world
    };
    let mut attached = waiting(Check::WaitsForSurvivor);
    attached.stop_faults();
    attached.run_for(5 * MINUTE);
    attached.assert_says("Restored");
    assert_eq!(attached.audit.violation, None);

    waiting(Check::VolumeAffinity).force();

    let mut stuck = waiting(Check::WaitsForSurvivor);
    stuck.run_for(12 * MINUTE);
    stuck.assert_says("SurvivorUnreadable");
}

#[test]
fn a_volume_that_the_agent_may_not_read_is_not_skipped() {
    let world = || three_members(&env(Backups::Snapshots), false);
    needs(Check::WaitsForSurvivor, 2, world, |world| {
        world.lose_two();
        world.damage_wal(2);
        world.faults.no_attach_until = Time::MAX;
        world.run_for(MINUTE);
        world.ask(true);
        world.run_for(5 * MINUTE);
    })
    .assert_says("WaitingForSurvivor");
}

#[test]
fn a_rollback_fails_while_another_node_holds_the_backup_claim() {
    let world = || three_members(&env(Backups::Snapshots), false);
    needs(Check::LastSnapshot, 2, world, |world| {
        world.faults.claim_held_until = Time::MAX;
        world.ask(false);
        world.run_for(13 * MINUTE);
    })
    .assert_says("SnapshotFailed");
}

#[test]
fn a_node_that_the_cache_lacks_is_not_taken_for_fenced() {
    let mut world = three_members(&env(Backups::Snapshots), false);
    world.lose_two();
    world.run_for(MINUTE);
    world.faults.hidden = (Time::MAX, Some(2));
    world.faults.obstacles.uncached_node = (Time::MAX, world.pod(2).unwrap().node.unwrap());
    world.ask(true);
    world.run_for(5 * MINUTE);
    assert!(world.process(2).is_some() && world.rafts.len() == 1);
    world.stop_faults();
    world.settle();
    world.assert_says("Restored");
}

#[test]
fn a_survivor_on_an_unreachable_node_is_waited_for() {
    let five = || {
        let mut world = three_members(&env(Backups::Snapshots), false);
        world.edit(|settings| settings.replicas = 5);
        world.settle();
        world
    };
    let mut world = needs(Check::WaitsForSurvivor, 2, five, |world| {
        (0..4).for_each(|slot| world.wipe(slot));
        let node = world.pod(4).and_then(|pod| pod.node).unwrap();
        world.nodes[node].cut_until = Time::MAX;
        world.run_for(2 * MINUTE);
        world.ask(true);
        world.run_for(10 * MINUTE);
    });
    world.assert_says("WaitingForSurvivor");
    world.force();
}

#[test]
fn disks_that_wait_for_a_node_start_no_recovery() {
    let env = Environment {
        on_quorum_loss: Some(OnQuorumLoss::Recover),
        ..env(Backups::Snapshots)
    };
    let mut world = needs(
        Check::VolumeAffinity,
        2,
        || three_members(&env, false),
        |world| {
            let nodes = [0, 1, 2].map(|slot| world.pod(slot).and_then(|pod| pod.node).unwrap());
            for node in nodes {
                world.replace_node(node, world.now + 15 * MINUTE);
            }
            world.run_for(10 * MINUTE);
        },
    );
    world.settle();
    assert!(world.restores.requests.is_empty());
}

#[test]
fn a_store_that_is_away_may_hold_the_newest_data() {
    let world = || three_members(&env(LOG), false);
    needs(Check::BackupRead, 2, world, |world| {
        world.leave_one_ahead();
        world.wipe(2);
        world.faults.no_store_until = Time::MAX;
        world.run_for(MINUTE);
        world.ask(true);
        world.run_for(5 * MINUTE);
    })
    .assert_says("RestoreFailed");
}

#[test]
fn a_rollback_keeps_its_last_snapshot() {
    let world = || three_members(&env(Backups::Snapshots), false);
    let hidden_for = |span: Time| {
        needs(Check::LastSnapshot, 2, world, |world| {
            world.ask(false);
            world.run_until(|world| world.is_in(Phase::Building));
            world.faults.hidden = (world.now + span, None);
            world.run_for(3 * MINUTE);
        })
    };
    let mut passing = hidden_for(2 * MINUTE);
    passing.assert_says("Restored");
    passing.settle();

    let mut lasting = hidden_for(60 * MINUTE);
    lasting.assert_says("Saving");
    lasting.run_for(5 * MINUTE);
    lasting.assert_says("SnapshotFailed");

    needs(Check::LastSnapshot, 2, world, |world| {
        world.ask(false);
        world.run_until(|world| world.slots.iter().any(|slot| slot.built.is_some()));
        world.faults.no_store_until = Time::MAX;
        world.run_for(3 * MINUTE);
    })
    .assert_says("SnapshotFailed");
}

#[test]
fn a_suspension_or_a_pause_ends_a_rollback() {
    let world = || three_members(&env(LOG), false);
    for (suspend, replicas, reason) in [(true, 3, "ClusterSuspended"), (false, 0, "ClusterPaused")]
    {
        let mut world = needs(Check::StillWanted, 2, world, |world| {
            world.ask(false);
            world.run_until(|world| world.slots.len() > 3 && world.pod(3).is_some());
            world.edit(|settings| (settings.suspend, settings.replicas) = (suspend, replicas));
            world.run_for(2 * MINUTE);
            world.stop_faults();
            world.run_for(5 * MINUTE);
        });
        world.assert_says(reason);
        world.settle();
    }
}

#[test]
fn a_request_does_not_wait_for_an_absent_manager() {
    let world = || three_members(&env(LOG), false);
    for (begun, absence) in [(false, 10 * MINUTE), (true, 90 * MINUTE)] {
        let mut world = needs(Check::Expiry, 2, world, |world| {
            world.ask(false);
            world.run_until(|world| !begun || world.is_in(Phase::Building));
            world.elapse(absence);
            world.run_for(5 * MINUTE);
        });
        world.assert_says("Expired");
        world.settle();
    }

    let mut world = world();
    let old = world.the_raft();
    world.ask(false);
    world.run_until(|world| world.is_in(Phase::Stopping));
    world.elapse(10 * MINUTE);
    world.settle();
    world.assert_says("Expired");
    assert_eq!(world.the_raft(), old);
}

#[test]
fn memory_is_not_recovered_from_a_log_that_stopped() {
    let world = || three_members(&env(LOG), true);
    let mut world = needs(Check::LogCurrent, 2, world, |world| {
        world.faults.no_store_until = world.now + 10 * MINUTE + 30 * SECOND;
        world.run_for(10 * MINUTE);
        (0..3).for_each(|slot| world.remove_pod(slot));
        world.run_for(5 * MINUTE);
    });
    assert!(world.restores.requests.is_empty());
    world.ask(true);
    world.settle();
    world.assert_says("Restored");
}
