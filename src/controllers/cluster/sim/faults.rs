//! What goes wrong, and what people do. A new fault is a variant and an arm of `inject`.

use super::{
    requests,
    settings::{Flaw, VERSIONS},
    world::{Node, SECOND, Time, World, trace},
};
use std::fmt::Debug;

/// With a margin.
pub const CA_LIFE: Time = 3700 * 24 * 3600 * SECOND;

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Fault { $($(#[$doc])* $name,)* Restore(requests::Fault) }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

faults! {
    Scale,
    Pause,
    Suspend,
    Reconfigure,
    BadTemplate,
    Revert,
    ChangeVersion,
    GrowStorage,
    ChangeClass,
    Drain,
    KillProcess,
    /// One member crashes at every start, for a reason of its own.
    CrashLoop,
    /// One member outgrows its memory limit, until its template changes.
    Outgrow,
    /// The kubelet gives a Pod up.
    EndPod,
    DeletePod,
    DeleteAllPods,
    DeleteClaim,
    DeleteObject,
    DeleteAllObjects,
    DeleteState,
    /// The EtcdCluster loses its status or its annotations.
    Forget,
    /// Everything with the cluster's label is deleted.
    DeleteEverything,
    WipeDisk,
    CorruptDisk,
    /// A member falls behind under a burst of writes.
    SlowDisk,
    PowerOff,
    CutNode,
    LoseNode,
    /// Two members cannot reach each other.
    SeverLink,
    /// A late error makes one member count another as inactive, until it restarts.
    MarkInactive,
    /// The manager cannot reach one member, or any.
    Hide,
    /// Another cluster answers at a member's address.
    Impostor,
    UnmanagedMember,
    RemoveByHand,
    /// The EndpointSlice controller fails, and then backs off until a Service changes.
    StallSlices,
    RegistryOutage,
    QuotaExceeded,
    /// An EtcdCluster with backups is deleted and created again, with or without its claims.
    Recreate,
    /// The scheduler prefers the fullest node.
    Pack,

    /// Keys are rewritten, and nothing else compacts.
    Churn,
    /// The nodes of all members, or of all followers, take no new Pod.
    Cordon,
    /// The manager stands still between two calls, for so long that permits lapse.
    Stall,
    /// A person creates an EtcdDefrag.
    Defragment,
    DefragFails,
    /// Free pages fill a database file, or all of them.
    Fragment,
    /// One member's data differs, with or without a CORRUPT alarm.
    Diverge,
    /// A final snapshot asks for a freeze or ends it, or the freeze loses its effect.
    Freeze,
    /// One kind of write is refused, or has no effect.
    RefuseWrite,
    SidecarUnready,
    /// A running member's Pod looks failed.
    SidecarFails,
    CloseMetrics,
    UnreadableMember,
    UnreadableRestores,
    /// The spec asks for larger volumes, and they do not grow.
    StallGrowth,
    /// The manager's cache lacks a Node.
    UncachedNode,
    // These need `has_secrets`.
    TogglePeerTls,
    ToggleAuth,
    ChangePassword,
    RotateCa,
    /// No manager runs until the CAs have expired.
    ExpireCa,
}

/// The sign of having formed that no fault takes from a cluster. With none left it cannot be known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Evidence {
    #[default]
    Mark,
    Status,
    Volumes,
}

#[derive(Default)]
pub struct ActiveFaults {
    pub kinds: Vec<Fault>,
    /// How many faults are still to come.
    pub left: u32,
    /// The reads and writes until the next one.
    pub countdown: u32,
    pub keeps: Evidence,
    pub severed: (Time, [usize; 2]),
    pub hidden: (Time, Option<usize>),
    pub slow: (Time, usize),
    pub crashing: Option<usize>,
    pub impostor_until: Time,
    pub no_slices_until: Time,
    pub no_registry_until: Time,
    pub no_quota_until: Time,
    pub no_store_until: Time,
    pub no_defrag_until: Time,
    /// No agent can read a member's volume.
    pub no_attach_until: Time,
    /// No snapshot's Pod can mount the backup claim.
    pub claim_held_until: Time,
    pub obstacles: super::obstacles::Obstacles,
    pub lifecycle: super::lifecycle::LifecycleFaults,
    /// The variant before the last bad template.
    pub good_variant: u8,
}

impl ActiveFaults {
    pub fn ongoing(&self) -> bool {
        self.left > 0
    }
}

impl World {
    /// A point between two of the manager's reads or writes, where anything may happen.
    pub fn interleave(&mut self) {
        if !self.faults.ongoing() {
            return;
        }
        match self.faults.countdown.checked_sub(1) {
            Some(countdown) => self.faults.countdown = countdown,
            None => self.next_fault(),
        }
        if self.one_in(12) {
            let lag = self.rng.u64(..2 * SECOND);
            self.elapse(lag);
        }
    }

    pub fn next_fault(&mut self) {
        self.faults.left -= 1;
        let longest = [4, 30, 120][self.rng.usize(..3)];
        self.faults.countdown = self.rng.u32(..longest);
        // The last round injects nothing, so that the fault before it has time to act.
        if self.faults.ongoing() {
            let fault = self.faults.kinds[self.rng.usize(..self.faults.kinds.len())];
            let present = (0..self.slots.len()).filter(|&slot| self.pod(slot).is_some());
            let victim = self.rng.choice(Vec::from_iter(present));
            let longest = [5, 60, 900][self.rng.usize(..3)];
            let until = self.within(longest * SECOND);
            trace!(
                self,
                "FAULT {fault:?} (victim {}, until {})",
                victim.map_or("none", |slot| &self.slots[slot].name),
                until / SECOND
            );
            if self.change_spec(fault).is_none() && self.inject(fault, victim, until).is_some() {
                self.note_fault(fault);
            }
        }
        if self.faults.left == 1 && self.faults.obstacles.lasting {
            // Long enough for a hot loop to show.
            self.faults.countdown = 400;
        }
    }

    /// `None` if this is no edit of the spec.
    fn change_spec(&mut self, fault: Fault) -> Option<()> {
        let (mut settings, rng) = (self.settings, &mut self.rng);
        let members = &mut settings.members;
        match fault {
            Fault::Scale => settings.replicas = rng.usize(1..=self.env.nodes.min(5)),
            Fault::Pause if members.in_memory => {}
            Fault::Pause => settings.replicas = if settings.replicas == 0 { 3 } else { 0 },
            Fault::Suspend => settings.suspend ^= true,
            Fault::Reconfigure => {
                (members.variant, members.flaw) = ((members.variant + 1) % 4, None);
                self.faults.good_variant = members.variant;
            }
            Fault::BadTemplate => members.flaw = rng.choice(Flaw::ALL),
            Fault::Revert => (members.variant, members.flaw) = (self.faults.good_variant, None),
            Fault::ChangeVersion => {
                let at = VERSIONS
                    .iter()
                    .position(|&version| version == members.version)?;
                let to = at.saturating_add_signed([-2, -1, -1, 1, 1, 1, 2, 3][rng.usize(..8)]);
                members.version = VERSIONS[to.min(VERSIONS.len() - 1)];
            }
            Fault::GrowStorage => members.gibibytes = (members.gibibytes + 1).min(3),
            Fault::ChangeClass => members.class ^= 1,
            Fault::TogglePeerTls => settings.peer_tls ^= true,
            Fault::ToggleAuth => settings.password = settings.password.xor(Some(0)),
            Fault::ChangePassword => settings.password = Some(rng.u8(..)),
            Fault::RotateCa => settings.rotation += 1,
            _ => return None,
        }
        self.edit(|old| *old = settings);
        Some(())
    }

    /// `None` if the fault finds no target.
    fn inject(&mut self, fault: Fault, victim: Option<usize>, until: Time) -> Option<()> {
        let node = victim.and_then(|slot| self.pod(slot)?.node);
        let everyone = 0..self.slots.len();
        let keeps = self.faults.keeps;
        match fault {
            Fault::Drain => self.nodes[node?].cordon(until, true),
            Fault::Cordon => {
                let leader = self.rafts[self.the_raft()?].leader;
                let spared = leader.filter(|_| !self.one_in(4));
                self.cordon_all_but(spared, until);
            }
            Fault::Stall => {
                let span = self.rng.u64(..150 * SECOND);
                self.note_fault(fault);
                self.elapse(span);
            }
            Fault::ExpireCa => self.restores.absence = CA_LIFE,
            Fault::DefragFails => self.faults.no_defrag_until = until,
            Fault::Defragment | Fault::Fragment | Fault::Diverge | Fault::Freeze => {
                self.inject_maintenance(fault, victim?)?
            }
            Fault::RefuseWrite
            | Fault::SidecarUnready
            | Fault::SidecarFails
            | Fault::CloseMetrics
            | Fault::UnreadableMember
            | Fault::UnreadableRestores
            | Fault::StallGrowth
            | Fault::UncachedNode => self.inject_obstacle(fault, victim, until)?,
            Fault::KillProcess => self.kill(victim?),
            Fault::CrashLoop => {
                self.faults.crashing = victim;
                self.kill(victim?);
            }
            Fault::Outgrow => {
                self.slots[victim?].outgrown = Some(self.pod(victim?)?.template.clone());
                self.kill(victim?);
            }
            Fault::EndPod => {
                let pod = self.pod_mut(victim?).filter(|pod| pod.node.is_some())?;
                (pod.process, pod.ended) = (None, true);
                if self.spec.in_memory() {
                    self.wipe(victim?);
                }
            }
            Fault::DeletePod => self.delete_pod(victim?),
            Fault::DeleteAllPods => everyone.for_each(|slot| self.delete_pod(slot)),
            Fault::DeleteClaim if keeps != Evidence::Volumes => {
                self.slots[victim?].claim.as_mut()?.terminating = true;
                if self.one_in(2) {
                    self.delete_pod(victim?);
                }
            }
            Fault::DeleteObject => self.slots[victim?].object = None,
            Fault::DeleteAllObjects => everyone.for_each(|slot| self.slots[slot].object = None),
            Fault::DeleteState => {
                self.note_state_loss();
                self.state = None;
            }
            Fault::Forget => self.forget(),
            Fault::DeleteEverything => {
                for slot in everyone {
                    self.delete_pod(slot);
                    self.slots[slot].object = None;
                    if let Some(claim) = &mut self.slots[slot].claim {
                        claim.terminating |= keeps != Evidence::Volumes;
                    }
                }
                (self.state, self.budget) = (None, None);
                self.forget();
                let away = self.rng.u64(..10 * SECOND);
                self.note_fault(fault);
                self.elapse(away);
            }
            Fault::WipeDisk => self.wipe(victim?),
            Fault::CorruptDisk => {
                self.kill(victim?);
                self.slots[victim?].data.as_mut()?.corrupt = true;
                self.slots[victim?].damaged = true;
            }
            Fault::SlowDisk => {
                self.faults.slow = (until, victim?);
                self.run_etcd();
            }
            Fault::PowerOff => {
                self.nodes[node?].off_until = until;
                self.stop_node(node?);
            }
            Fault::CutNode => self.nodes[node?].cut_until = until,
            Fault::LoseNode => {
                self.nodes[node?].deleted = true;
                self.stop_node(node?);
                for slot in everyone {
                    if self.slots[slot]
                        .claim
                        .as_ref()
                        .is_some_and(|claim| claim.node == node)
                    {
                        self.wipe(slot);
                    }
                }
                self.nodes.push(Node {
                    heard: self.now,
                    ..Default::default()
                });
            }
            Fault::SeverLink => {
                let other = everyone
                    .rev()
                    .find(|&s| Some(s) != victim && self.votes(s))?;
                self.faults.severed = (until, [victim?, other]);
            }
            Fault::MarkInactive => {
                let marks = |slot| {
                    self.process(slot)
                        .is_some_and(|p| p.marked_inactive.is_some())
                };
                (!everyone.clone().any(marks)).then_some(())?;
                let peers =
                    Vec::from_iter(everyone.filter(|&s| Some(s) != victim && self.votes(s)));
                let peer = self.rng.choice(peers);
                self.pod_mut(victim?)?.process.as_mut()?.marked_inactive = peer;
            }
            Fault::Hide => self.faults.hidden = (until, victim.filter(|_| self.rng.bool())),
            Fault::Impostor => self.faults.impostor_until = until,
            Fault::UnmanagedMember => {
                let (raft, id) = (self.raft_behind(victim?).ok()?, self.next_serial());
                let state = &mut self.rafts[raft];
                let has_learner = state.membership.members.len() > state.voters();
                let is_learner = !has_learner && (state.voters() < 3 || self.rng.bool());
                (is_learner || state.voters() >= 3).then_some(())?;
                state.add(id, &format!("http://unmanaged{id}:2380"), is_learner);
            }
            Fault::RemoveByHand => {
                let via = self.rafts[self.raft_behind(victim?).ok()?].leader?;
                self.remove(via, self.slots[victim?].data?.id).ok()?;
            }
            Fault::StallSlices => self.faults.no_slices_until = until,
            Fault::RegistryOutage => self.faults.no_registry_until = until,
            Fault::QuotaExceeded => self.faults.no_quota_until = until,
            Fault::Recreate | Fault::Pack | Fault::Churn => self.inject_lifecycle(fault, until)?,
            Fault::Restore(fault) => self.inject_restore(fault, node, until)?,
            _ => return None,
        }
        Some(())
    }

    pub fn cordon_all_but(&mut self, spared: Option<usize>, until: Time) {
        let slots = (0..self.slots.len()).filter(|&slot| Some(slot) != spared);
        for node in Vec::from_iter(slots.filter_map(|slot| self.pod(slot)?.node)) {
            self.nodes[node].cordon(until, false);
        }
    }

    pub fn wipe(&mut self, slot: usize) {
        self.kill(slot);
        self.slots[slot].damaged |= self.slots[slot].data.is_some();
        self.slots[slot].data = None;
    }

    pub fn stop_node(&mut self, node: usize) {
        for slot in 0..self.slots.len() {
            if self.pod(slot).is_some_and(|pod| pod.node == Some(node)) {
                self.reset_init(slot);
                match self.spec.in_memory() {
                    true => self.wipe(slot),
                    false => self.kill(slot),
                }
            }
        }
    }

    fn forget(&mut self) {
        match self.faults.keeps {
            Evidence::Mark => self.recorded_id = None,
            Evidence::Status => self.marked_initialized &= self.recorded_id.is_none(),
            Evidence::Volumes => (self.marked_initialized, self.recorded_id) = (false, None),
        }
    }

    /// Ends every fault that can end, and corrects the spec.
    pub fn stop_faults(&mut self) {
        trace!(self, "FAULTS STOP");
        (self.faults, self.maintenance.frozen_by) = Default::default();
        for node in &mut self.nodes {
            (node.off_until, node.cut_until, node.drained_until) = (0, 0, 0);
            node.heard = if node.deleted { node.heard } else { self.now };
        }
        let outgrown = self.slots.iter().any(|slot| slot.outgrown.is_some());
        self.edit(|settings| {
            if outgrown {
                settings.members.variant = 4;
            }
            (settings.suspend, settings.members.flaw) = (false, None);
            if settings.replicas == 0 {
                settings.replicas = 3;
            }
        });
    }
}
