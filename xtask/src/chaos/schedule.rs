//! What happens when: a pure function of the seed.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    Crash,
    DeletePod,
    EvictPod,
    FreezeMember,
    Isolate,
    DeleteMember,
    #[value(name = "delete-roster")]
    DeleteClusterState,
    DeleteClaim,
    Wipe,
    CorruptDatabase,
    CorruptLog,
    WipeQuorum,
    KillAgent,
    PowerOff,
    CutNode,
    FillDisk,
    KillManager,
    FreezeManager,
    ApiServerAway,
    StoreAway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Replicas,
    Options,
    Version,
    Labels,
    Storage,
    RotateCa,
    Defragment,
    Snapshot,
    Mirror,
    RestoreKeys,
    Switchover,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionKind {
    Fault(Fault),
    Change(Change),
}

/// Each with its weight, and the range of seconds for which it lasts.
#[rustfmt::skip]
const FAULTS: &[(Fault, u32, u64, u64)] = &[
    (Fault::Crash, 20, 2, 2),
    (Fault::DeletePod, 20, 2, 2),
    (Fault::EvictPod, 14, 2, 2),
    (Fault::FreezeMember, 16, 2, 30),
    (Fault::Isolate, 16, 2, 40),
    (Fault::DeleteMember, 12, 0, 0),
    (Fault::DeleteClusterState, 6, 0, 0),
    (Fault::DeleteClaim, 6, 2, 2),
    (Fault::Wipe, 10, 2, 2),
    (Fault::CorruptDatabase, 6, 2, 2),
    (Fault::CorruptLog, 6, 2, 2),
    (Fault::WipeQuorum, 2, 2, 2),
    (Fault::KillAgent, 10, 0, 0),
    (Fault::PowerOff, 4, 5, 60),
    (Fault::CutNode, 4, 5, 60),
    (Fault::FillDisk, 3, 10, 25),
    (Fault::KillManager, 8, 1, 1),
    (Fault::FreezeManager, 5, 17, 25),
    (Fault::ApiServerAway, 2, 2, 15),
    (Fault::StoreAway, 6, 5, 40),
];

const CHANGES: &[(Change, u32)] = &[
    (Change::Replicas, 12),
    (Change::Options, 6),
    (Change::Version, 5),
    (Change::Labels, 3),
    (Change::Storage, 2),
    (Change::RotateCa, 1),
    (Change::Defragment, 4),
    (Change::Snapshot, 4),
    (Change::Mirror, 3),
    (Change::RestoreKeys, 5),
    (Change::Switchover, 5),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    /// From the start of its phase.
    pub at: Duration,
    pub what: ActionKind,
    pub lasts: Duration,
    /// Modulo their number, these choose the cluster, and the target or the new value.
    pub cluster: usize,
    pub pick: usize,
}

/// The actions of one fault phase, on average `pace` apart.
pub fn fault_phase(
    rng: &mut Rng,
    length: Duration,
    pace: Duration,
    without: &[Fault],
) -> Vec<Action> {
    let faults = FAULTS.iter().filter(|fault| !without.contains(&fault.0));
    let faults = faults.map(|&(fault, weight, a, b)| (ActionKind::Fault(fault), weight, a..=b));
    let changes =
        (CHANGES.iter()).map(|&(change, weight)| (ActionKind::Change(change), weight, 0..=0));
    let weighted = (faults.chain(changes))
        .flat_map(|(what, weight, lasts)| (0..weight).map(move |_| (what, lasts.clone())));
    let weighted = Vec::from_iter(weighted);

    let (mut actions, mut at) = (Vec::new(), Duration::ZERO);
    while at < length {
        let (what, lasts) = weighted[rng.u32(..weighted.len() as u32) as usize].clone();
        actions.push(Action {
            at,
            what,
            lasts: Duration::from_secs(rng.u64(lasts)),
            cluster: rng.u16(..).into(),
            pick: rng.u16(..).into(),
        });
        at += pace.mul_f64(2.0 * rng.f64());
    }
    actions
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn a_seed_repeats_and_brings_every_fault_that_is_not_left_out() {
        let (length, pace) = (Duration::from_secs(2000), Duration::from_secs(1));
        let actions = |seed| fault_phase(&mut Rng::with_seed(seed), length, pace, &[Fault::Wipe]);
        let seventh = actions(7);
        assert_eq!(seventh, actions(7));
        assert_ne!(seventh, actions(8));
        for &fault in Fault::value_variants() {
            let comes = (seventh.iter()).any(|action| action.what == ActionKind::Fault(fault));
            assert_eq!(comes, fault != Fault::Wipe, "{fault:?}");
        }
    }
}
