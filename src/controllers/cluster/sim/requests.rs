//! EtcdRestores, and what people do with them.

use super::{
    faults,
    history::Setup,
    kubernetes::NODE_UNREADY,
    observe::letter,
    world::{Node, SECOND, Time, World, trace},
};
use crate::{
    api::OnQuorumLoss,
    controllers::cluster::{
        act::error::StepError,
        model::{BackupSource, Backups, RestoreRequest, Stage},
    },
};
use fastrand::Rng;
use std::fmt::Debug;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RollBack,
    /// To a backup that cannot be restored.
    RollBackToDamage,
    Recover,
    Force,
    /// An EtcdRestore is deleted, be it open or finished.
    Withdraw,
    /// A GitOps tool deletes an EtcdRestore and creates it again.
    Reapply,
    /// A node is switched off and tainted out of service.
    Fence,
    /// The Pods on unreachable nodes are deleted by force, and run on.
    ForcePods,
    StoreOutage,
    /// etcd cannot start, but its database is whole.
    DamageWal,
    /// Disks take long to move, or the agents may not read their files.
    SlowAttach,
    /// A Pod on another node holds the ReadWriteOnce claim of the backup folder.
    HoldBackupClaim,
    /// A node is deleted, and its disks wait for an autoscaler to add another to their zone.
    ReplaceNode,
    /// No manager runs for up to three hours.
    NoManager,
}

#[derive(Clone)]
pub struct Object {
    pub facts: RestoreRequest,
    /// Its backup is damaged.
    pub damaged: bool,
}

impl Setup {
    pub fn add_restores(&mut self, rng: &mut Rng) {
        use Fault::*;
        let continuous = Backups::Continuous { healthy: true };
        self.env.backups = [Backups::None, Backups::Snapshots, continuous][rng.usize(..3)];
        self.env.on_quorum_loss = (rng.u8(..3) == 0).then_some(OnQuorumLoss::Recover);
        (self.env.needs_login, self.env.attended) = (rng.u8(..4) == 0, true);
        let others = [
            RollBack,
            RollBackToDamage,
            Recover,
            Force,
            Withdraw,
            Reapply,
            Fence,
            ForcePods,
            StoreOutage,
            DamageWal,
            SlowAttach,
            HoldBackupClaim,
            ReplaceNode,
            NoManager,
        ];
        let others = Vec::from_iter((0..rng.usize(..4)).map(|_| others[rng.usize(..others.len())]));
        let kinds = [[RollBack, RollBack, Recover][rng.usize(..3)]]
            .into_iter()
            .chain(others);
        self.kinds.extend(kinds.map(faults::Fault::Restore));
    }
}

impl World {
    pub fn new_request(&mut self, recover: bool, cluster_id: Option<u64>) -> Object {
        let source = match self.env.backups {
            Backups::None if recover => BackupSource::None,
            Backups::None => BackupSource::Foreign,
            _ => BackupSource::Own,
        };
        let name = format!(
            "{}-{}",
            if recover { "recover" } else { "rollback" },
            self.next_serial()
        );
        let facts = RestoreRequest {
            name,
            recover,
            cluster_id,
            source,
            ..Default::default()
        };
        Object {
            facts,
            damaged: false,
        }
    }

    /// `None` if its name is taken.
    pub fn apply(&mut self, mut request: Object) -> Option<()> {
        let mut requests = self.restores.requests.iter();
        requests
            .all(|other| other.facts.name != request.facts.name)
            .then_some(())?;
        trace!(self, "the EtcdRestore {} is created", request.facts.name);
        (request.facts.uid, request.facts.created) =
            (self.next_serial().to_string(), self.timestamp());
        self.restores.requests.push(request);
        Some(())
    }

    pub fn request_mut(&mut self, uid: &str) -> Result<&mut Object, StepError> {
        let mut requests = self.restores.requests.iter_mut();
        requests
            .find(|request| request.facts.uid == uid)
            .ok_or(StepError::Stale)
    }

    pub fn delete_request(&mut self, uid: &str) {
        let restores = &mut self.restores;
        restores.requests.retain(|request| request.facts.uid != uid);
        restores.readers.retain(|(owner, _), _| owner != uid);
        restores.servers.remove(uid);
    }

    /// `None` if the fault finds no target.
    pub fn inject_restore(&mut self, fault: Fault, node: Option<usize>, until: Time) -> Option<()> {
        let newest = self.restores.requests.last().map(|r| r.facts.uid.clone());
        match fault {
            Fault::RollBack | Fault::RollBackToDamage | Fault::Recover => {
                let cluster_id = self.recorded_id.filter(|_| self.rng.bool());
                let mut request = self.new_request(fault == Fault::Recover, cluster_id);
                request.damaged = fault == Fault::RollBackToDamage;
                self.restores.manifest = Some(request.clone());
                self.apply(request)?;
            }
            Fault::Force => {
                let mut requests = self.restores.requests.iter_mut();
                let request = &mut requests.find(|r| r.facts.is_open())?.facts;
                request.force = true;
                self.audit.timelines.forced.insert(request.uid.clone());
            }
            Fault::Withdraw => self.delete_request(&newest?),
            Fault::Reapply => {
                let manifest = self.restores.manifest.clone()?;
                let mut requests = self.restores.requests.iter();
                if let Some(old) = requests.find(|r| r.facts.name == manifest.facts.name) {
                    self.delete_request(&old.facts.uid.clone());
                }
                self.apply(manifest)?;
            }
            Fault::Fence => {
                let state = &mut self.nodes[node?];
                (state.off_until, state.out_of_service) = (until, true);
                self.stop_node(node?);
                self.give_up_volumes(node?);
            }
            Fault::ForcePods => (0..self.slots.len()).for_each(|slot| {
                self.force_pod(slot);
            }),
            Fault::StoreOutage => self.faults.no_store_until = until,
            Fault::DamageWal => {
                let hit = |&slot: &usize| self.holds_data(slot) && self.slots[slot].claim.is_some();
                let slots = Vec::from_iter((0..self.slots.len()).filter(hit));
                let slot = self.rng.choice(slots)?;
                self.damage_wal(slot)?;
            }
            Fault::SlowAttach => self.faults.no_attach_until = until,
            Fault::HoldBackupClaim => self.faults.claim_held_until = until,
            Fault::ReplaceNode => {
                let zonal = !self.env.local_volumes && !self.spec.in_memory();
                self.replace_node(node.filter(|_| zonal)?, until);
            }
            Fault::NoManager => {
                // A reconcile does not go on where it stood, so this falls between two.
                self.restores.absence = self.rng.u64(..3 * 3600 * SECOND);
            }
        }
        Some(())
    }

    pub fn damage_wal(&mut self, slot: usize) -> Option<()> {
        self.kill(slot);
        self.slots[slot].data.as_mut()?.corrupt = true;
        self.slots[slot].damaged = true;
        self.restores.whole_databases.insert(slot);
        Some(())
    }

    pub fn replace_node(&mut self, node: usize, until: Time) {
        self.nodes[node].deleted = true;
        self.stop_node(node);
        for slot in &mut self.slots {
            let was_there = slot.pod.as_ref().is_some_and(|pod| pod.node == Some(node));
            if let Some(claim) = slot.claim.as_mut().filter(|_| was_there) {
                claim.node = Some(self.nodes.len());
            }
        }
        self.nodes.push(Node {
            off_until: until,
            ..Default::default()
        });
    }

    /// Lets the time pass for which no manager runs.
    pub fn await_manager(&mut self) {
        let absence = std::mem::take(&mut self.restores.absence);
        if absence > 0 {
            trace!(self, "no manager runs for {} s", absence / SECOND);
            self.elapse(absence);
        }
    }

    /// Only where the manager can know: the node is marked, and the cluster state names it.
    fn force_pod(&mut self, slot: usize) -> Option<()> {
        let node = self.pod(slot)?.node.filter(|_| self.env.local_volumes)?;
        let member_state = self.state()?.member(&self.slots[slot].name)?;
        let unreachable = self.now >= self.nodes[node].heard + NODE_UNREADY;
        (unreachable && member_state.node == Some(letter(node))).then_some(())?;
        self.slots[slot].lingers_on =
            (self.process(slot).is_some() && self.votes(slot)).then_some(node);
        self.remove_pod(slot);
        Some(())
    }

    /// The newest state that a recovery can read from a volume or the backup folder.
    pub fn best_source(&self) -> Option<i64> {
        let established = |slot: usize| {
            let member_state = self.state().and_then(|r| r.member(&self.slots[slot].name));
            member_state.is_some_and(|member_state| member_state.stage == Stage::Established)
        };
        let survivors = (0..self.slots.len()).filter(|&slot| {
            self.is_of_the_cluster(slot) && self.is_mountable(slot) && established(slot)
        });
        let revisions = survivors.filter_map(|slot| self.revision_in(slot));
        revisions
            .chain(self.rafts[self.the_raft()?].backed_up)
            .max()
    }

    /// Whether its data, sound or not, is a member's of the cluster that clients use.
    pub fn is_of_the_cluster(&self, slot: usize) -> bool {
        let raft = self.slots[slot].data.map(|data| data.raft);
        self.entry(slot).is_some() && raft == self.the_raft() && !self.is_quarantined(slot)
    }

    pub fn can_be_recovered(&self) -> bool {
        self.env.attended && self.best_source().is_some()
    }

    /// A person follows the advice in the condition, and gives it a second try.
    pub fn recover_by_hand(&mut self) -> bool {
        // With the faults over, only a member whose data goes with its Pod or its node is still out of reach.
        let mut claims = self.slots.iter().filter_map(|slot| slot.claim.as_ref());
        let trapped = self.spec.in_memory()
            || claims.any(|it| it.terminating || it.node.is_some_and(|n| self.nodes[n].deleted));
        let mut requests = self.restores.requests.iter_mut().map(|r| &mut r.facts);
        let stuck = requests.find(|request| {
            let progress = request.progress.as_ref();
            trapped && !request.force && progress.is_some_and(|a| a.reason == "WaitingForSurvivor")
        });
        if let Some(request) = stuck {
            request.force = true;
            self.audit.timelines.forced.insert(request.uid.clone());
            return true;
        }
        let busy = self.restores.requests.iter().any(|r| r.facts.is_open())
            || self.state().is_some_and(|it| it.restores.current.is_some());
        if busy || self.restores.manual == 2 || !self.is_beyond_repair() || !self.can_be_recovered()
        {
            return false;
        }
        // A member whose data would go with its Pod keeps its node, so the new one needs another.
        self.env.one_per_node &= !trapped;
        let mut request = self.new_request(true, None);
        // Such a member cannot be read at all where that takes a login, or if it is a learner.
        let learns = |slot| {
            self.loses_data_with_pod(slot) && self.entry(slot).is_some_and(|it| it.is_learner)
        };
        let has_failed = self.restores.manual > 0 && (0..self.slots.len()).any(learns);
        request.facts.force = (self.env.needs_login && trapped) || has_failed;
        self.restores.manual += 1;
        let forced = request.facts.force;
        self.apply(request);
        if let Some(applied) = self.restores.requests.last().filter(|_| forced) {
            self.audit
                .timelines
                .forced
                .insert(applied.facts.uid.clone());
        }
        true
    }

    /// The operator tries for ever. A person who sees it fail takes over.
    pub fn end_failing_recoveries(&mut self) {
        if self.restores.automatic > 2 {
            self.env.on_quorum_loss = Some(OnQuorumLoss::Wait);
        }
    }
}
