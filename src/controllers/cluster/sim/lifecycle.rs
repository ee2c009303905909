//! An EtcdCluster that is made again, the Job that looks into its folder, the scheduler's choice
//! among nodes, and the history that fills a database.

use super::{
    faults::{Evidence, Fault},
    kubernetes::NODE_UNREADY,
    manager::Basis,
    observe::letter,
    settings::QUOTA,
    world::{SECOND, Time, World, trace},
};
use crate::{
    controllers::cluster::{
        act::error::StepError,
        model::{
            BackupFolder, Backups, BootstrapFacts, History, Log, Observation, Place, View, history,
            would_start_empty,
        },
    },
    etcd::AlarmKind,
    runtime::revisions::Ages,
};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Lifecycle {
    /// Stands for the EtcdCluster's UID.
    pub recreations: u32,
    /// When the Job that looks into the folder ends.
    pub inspection: Option<Time>,
    /// The spec names a folder that no cluster has written to.
    pub other_folder: bool,
    /// The spec names a restore that the claims did not come from.
    pub other_restore: bool,
    /// The manager's memory of how old revisions are.
    pub ages: Ages,
    /// By cluster.
    pub histories: BTreeMap<usize, Revisions>,
}

#[derive(Default)]
pub struct Revisions {
    pub compactions: Vec<i64>,
    /// When each was first seen.
    seen: Vec<(Time, i64)>,
    /// The newest that was seen under NOSPACE.
    alarmed: i64,
    /// When the log last had them all.
    archived: Option<Timestamp>,
}

/// The faults of this file that are in force.
#[derive(Default)]
pub struct LifecycleFaults {
    pub packing_until: Time,

    pub churn: Option<Churn>,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Churn {
    pub live: u64,
    pub per_revision: u64,
}

impl World {
    /// `None` if the fault finds no target.
    pub fn inject_lifecycle(&mut self, fault: Fault, until: Time) -> Option<()> {
        match fault {
            Fault::Recreate => {
                let backed_up = self.rafts[self.the_raft()?].backed_up.is_some();
                let restoring = self.restores.requests.iter().any(|r| r.facts.is_open())
                    || self.state()?.restores.current.is_some();
                // The new cluster waits for the old Pods to go, which takes their kubelets.
                let heard = self.nodes.iter().all(|n| n.is_reachable(self.now));
                (backed_up && heard && !restoring && !self.env.restore).then_some(())?;
                let retained = self.faults.keeps == Evidence::Volumes || self.rng.bool();
                self.recreate(retained);
            }
            Fault::Pack => self.faults.lifecycle.packing_until = until,

            _ => {
                let live = QUOTA / 100 * [0, 60, 80, 97][self.rng.usize(..4)];
                let per_revision = QUOTA / [20_000, 200_000][self.rng.usize(..2)];
                self.faults.lifecycle.churn = Some(Churn { live, per_revision });
            }
        }
        Some(())
    }

    /// The EtcdCluster is deleted with all that it owns, and created again.
    pub fn recreate(&mut self, claims_retained: bool) {
        for slot in 0..self.slots.len() {
            self.remove_pod(slot);
            let slot = &mut self.slots[slot];
            slot.object = None;
            if let Some(claim) = &mut slot.claim {
                claim.terminating |= !claims_retained;
            }
        }
        (self.state, self.budget, self.lifecycle.inspection) = (None, None, None);
        (self.marked_initialized, self.recorded_id) = (false, None);
        self.late.clear();
        self.lifecycle.recreations += 1;
        self.security.delete_with_cluster();
        self.maintenance = Default::default();
        self.rafts
            .iter_mut()
            .for_each(|raft| raft.revoked_users = true);
        self.note_fault(Fault::DeleteEverything);
    }

    pub fn inspect_folder(&mut self) {
        let end = self.within(20 * SECOND);
        self.lifecycle.inspection.get_or_insert(end);
    }

    fn folder(&self, observation: &Observation) -> BackupFolder {
        let used = self.rafts.iter().any(|raft| raft.backed_up.is_some());
        match self.lifecycle.inspection {
            _ if self.env.backups == Backups::None => BackupFolder::Irrelevant,
            _ if !would_start_empty(observation) => BackupFolder::Irrelevant,
            None => BackupFolder::Unchecked,
            Some(end) if self.now < end => BackupFolder::Checking,
            _ if self.now < self.faults.no_store_until => {
                BackupFolder::Unreadable("it is away".into())
            }
            _ if used && !self.lifecycle.other_folder => BackupFolder::HasBackups {
                uri: "s3://b/c/".into(),
            },
            _ => BackupFolder::Empty,
        }
    }

    fn eligible_nodes(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&n| {
            let node = &self.nodes[n];
            !node.deleted && self.now < node.heard + NODE_UNREADY && self.now >= node.drained_until
        })
    }

    /// Among the nodes that would do, each with its number of Pods: the emptiest, in the emptiest zone.
    pub fn choose_node(
        &self,
        open: impl Iterator<Item = (usize, usize)>,
    ) -> Option<(usize, usize)> {
        if self.now < self.faults.lifecycle.packing_until && !self.env.one_per_node {
            return open.max();
        }
        let used = self.slots.iter().filter_map(|slot| slot.pod.as_ref()?.node);
        let in_zone = |node: usize| used.clone().filter(|other| other % 3 == node % 3).count();
        open.min_by_key(|&(load, node)| (load, in_zone(node), node))
    }

    pub fn nodes_of_voters(&self) -> Vec<usize> {
        let voters = (0..self.slots.len()).filter(|&slot| self.votes(slot));
        voters.filter_map(|slot| self.pod(slot)?.node).collect()
    }

    /// After a failed move the manager may rest, and try again later.
    pub fn has_failed_move(&self) -> bool {
        (self.state()).is_some_and(|state| state.maintenance.relocation.failure.is_some())
    }

    pub fn is_misplaced(&self) -> bool {
        let used = self.nodes_of_voters();
        let shared = BTreeSet::from_iter(&used).len() < used.len();
        shared && self.eligible_nodes().any(|node| !used.contains(&node)) && !self.has_failed_move()
    }

    pub fn observe_lifecycle(&mut self, observation: &mut Observation) {
        observation.bootstrap = BootstrapFacts {
            folder: self.folder(observation),
            claims_are_restored: !self.lifecycle.other_restore,
            ..Default::default()
        };
        let places = self.eligible_nodes().map(|node| Place {
            node: letter(node),
            zone: letter(node % 3),
        });
        observation.eligible_nodes = places.collect();
        self.observe_history(observation);
    }

    fn oldest(&self, raft: usize) -> i64 {
        let history = self.lifecycle.histories.get(&raft);
        let last = history.and_then(|history| history.compactions.last());
        last.copied().unwrap_or(self.rafts[raft].base)
    }

    pub fn in_use(&self) -> u64 {
        let Some((churn, raft)) = self.faults.lifecycle.churn.zip(self.the_raft()) else {
            return 1 << 20;
        };
        let retained = (self.rafts[raft].revision() - self.oldest(raft)).max(0);
        (churn.live + retained.unsigned_abs() * churn.per_revision).min(QUOTA)
    }

    fn observe_history(&mut self, observation: &mut Observation) -> Option<()> {
        let raft = self.faults.lifecycle.churn.and(self.the_raft())?;
        let (now, oldest, state) = (self.timestamp(), self.oldest(raft), &self.rafts[raft]);
        let history = self.lifecycle.histories.entry(raft).or_default();
        history.seen.push((self.now, state.revision()));
        if state
            .alarms
            .iter()
            .any(|alarm| alarm.kind == AlarmKind::NoSpace)
        {
            history.alarmed = state.revision();
        }
        if state.backed_up >= Some(state.revision()) {
            history.archived = Some(now);
        }
        let log = match self.env.backups {
            Backups::Continuous { .. } => Log::Until(history.archived),
            _ => Log::Off,
        };
        let view = View::new(observation, observation.state.as_ref()?);
        (view.membership?.cluster_id == state.membership.cluster_id).then_some(())?;
        observation.maintenance.history = History {
            oldest: Some(oldest),
            expendable: history::expendable(&mut self.lifecycle.ages, &view, log, now),
        };
        Some(())
    }

    /// Short of NOSPACE, five minutes stay, and so does what the log lacks.
    pub fn compact(&mut self, basis: &Basis, revision: i64) -> Result<(), StepError> {
        let raft = self.raft_called(basis)?;
        let state = &self.rafts[raft];
        if revision <= self.oldest(raft) {
            return Ok(());
        }
        let logged = matches!(self.env.backups, Backups::Continuous { .. });
        let unarchived = logged && state.backed_up < Some(revision);
        trace!(self, "  the history before {revision} is gone");
        let history = self.lifecycle.histories.entry(raft).or_default();
        history.compactions.push(revision);
        let mut seen = history.seen.iter();
        let old = seen.any(|&(at, had)| had >= revision && at + 300 * SECOND <= self.now);
        if revision > history.alarmed && (unarchived || !old) {
            let what = if old { "unarchived" } else { "recent" };
            self.violate(2, format!("a compaction drops {what} history"));
        }
        Ok(())
    }
}
