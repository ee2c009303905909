//! Each kind of restore, with the manager killed at each of its writes.

use super::{
    script::{at_every_write, formed},
    world::{Environment, SECOND, World},
};
use crate::{
    api::{OnQuorumLoss, RestorePhase},
    controllers::cluster::model::Backups,
};
use std::fmt::Debug;

#[derive(Clone, Copy, Debug, PartialEq)]
enum CrashTest {
    Rollback,
    /// Under required anti-affinity, with no spare node.
    CrowdedRollback,
    DamagedBackup,
    RunningSurvivor,
    StoppedSurvivor,
    /// The operator recovers by itself from the loss of two nodes.
    LostNodes,
    /// The same from the loss of every Pod, with the data in memory.
    LostMemory,
}

impl CrashTest {
    fn world(self) -> World {
        let in_memory = self == Self::LostMemory;
        let env = Environment {
            nodes: 3,
            local_volumes: true,
            one_per_node: matches!(self, Self::CrowdedRollback | Self::LostNodes),
            backups: match in_memory {
                true => Backups::Continuous { healthy: true },
                false => Backups::Snapshots,
            },
            on_quorum_loss: (self == Self::LostNodes).then_some(OnQuorumLoss::Recover),
            ..Default::default()
        };
        formed(&env, |world| world.settings.members.in_memory = in_memory)
    }

    fn begin(self, world: &mut World) {
        let recover = matches!(self, Self::RunningSurvivor | Self::StoppedSurvivor);
        match self {
            Self::LostMemory => return (0..3).for_each(|slot| world.remove_pod(slot)),
            Self::LostNodes => {
                for slot in [1, 2] {
                    let node = world.pod(slot).and_then(|pod| pod.node).unwrap();
                    world.wipe(slot);
                    world.nodes[node].deleted = true;
                    world.nodes.push(Default::default());
                }
                return;
            }
            _ if recover => [1, 2].into_iter().for_each(|slot| world.wipe(slot)),
            _ => {}
        }
        if self == Self::StoppedSurvivor {
            world.kill(0);
        }
        world.elapse(30 * SECOND);
        let mut request = world.new_request(recover, world.recorded_id);
        request.damaged = self == Self::DamagedBackup;
        world.apply(request);
    }

    fn run(self, interruption: Option<(u32, u8)>) -> World {
        let mut world = self.world();
        let old = world.the_raft().unwrap();
        self.begin(&mut world);
        let newest = world.best_source();
        world.restores.interruption = interruption;
        world.settle();

        let transcript = format!("{self:?}, {interruption:?}\n{}", world.last_lines());
        let phases = Vec::from_iter(world.restores.requests.iter().map(|r| r.facts.phase()));
        let new = world.the_raft().unwrap();
        if self == Self::DamagedBackup {
            assert_eq!(
                (&phases[..], new),
                (&[RestorePhase::Failed][..], old),
                "{transcript}"
            );
            assert!((0..3).all(|slot| world.is_fit(slot)), "{transcript}");
        } else {
            assert_eq!(phases, [RestorePhase::Complete], "{transcript}");
            let origin = world.rafts[new].origin.as_ref().expect(&transcript);
            let reached = Some(origin.report.restored_revision);
            assert!(
                !origin.request.facts.recover || reached == newest,
                "{transcript}"
            );
            let retained = |slot: usize| {
                world.slots[slot]
                    .claim
                    .as_ref()
                    .is_some_and(|c| c.retained.is_some())
            };
            assert!(
                self == Self::LostMemory || (0..3).all(retained),
                "{transcript}"
            );
        }
        world
    }
}

#[test]
fn the_manager_can_die_at_every_write_of_a_restore() {
    use CrashTest::*;
    let crash_tests = [
        Rollback,
        CrowdedRollback,
        DamagedBackup,
        RunningSurvivor,
        StoppedSurvivor,
        LostNodes,
        LostMemory,
    ];
    for crash_test in crash_tests {
        at_every_write(5, |interruption| crash_test.run(interruption));
    }
}
