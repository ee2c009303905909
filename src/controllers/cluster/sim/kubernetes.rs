//! The scheduler, the kubelets, the volume controllers and the Eviction API.

use super::{
    settings::Flaw,
    world::{Pod, SECOND, Time, World, trace},
};
use crate::{
    api::Version,
    controllers::cluster::{
        model::{Fault, MemberState, PodState, Stage},
        render,
    },
};

pub const NODE_UNREADY: Time = 40 * SECOND;
const NODE_EVICTS: Time = 340 * SECOND;
const PROBE_FAILS: Time = 3 * SECOND;
const DNS_CACHE: Time = 30 * SECOND;
/// When a name resolves that no EndpointSlice lists.
pub const UNLISTED: Time = Time::MAX;
/// How often the kubelet looks at a waiting container if nobody touches it.
const KUBELET_SYNC: Time = 60 * SECOND;

impl World {
    pub fn run_kubernetes(&mut self) {
        let now = self.now;
        for node in self.nodes.iter_mut().filter(|node| node.is_reachable(now)) {
            (node.heard, node.out_of_service) = (now, false);
        }
        for slot in 0..self.slots.len() {
            let cut_off = |&n: &usize| self.nodes[n].is_on(now) && !self.nodes[n].is_reachable(now);
            self.slots[slot].lingers_on = self.slots[slot].lingers_on.filter(cut_off);
            if self.pod(slot).is_some() {
                self.run_pod(slot);
            }
            self.run_claim(slot);
        }
    }

    fn run_pod(&mut self, slot: usize) -> Option<()> {
        let (now, pod) = (self.now, self.pod(slot)?);
        let Some(node) = pod.node.map(|node| &self.nodes[node]) else {
            return self.schedule(slot);
        };
        if node.deleted || (node.out_of_service && now >= node.heard + NODE_UNREADY + 20 * SECOND) {
            self.remove_pod(slot);
        } else if !node.is_reachable(now) {
            if now >= node.heard + NODE_EVICTS {
                self.delete_pod(slot);
            }
        } else if pod.terminating {
            if now >= pod.due {
                self.remove_pod(slot);
            }
        } else if pod.ended {
            self.report(slot, PodState::Ended);
        } else if let Some(fault) = pod.exit {
            let due = self.within(10 * SECOND);
            let pod = self.pod_mut(slot)?;
            (pod.exit, pod.due) = (None, due);
            self.fail(slot, fault);
        } else if pod.process.is_none() && now >= pod.due {
            self.start_container(slot);
        }
        Some(())
    }

    fn schedule(&mut self, slot: usize) -> Option<()> {
        let (pod, claim) = (self.pod(slot)?, self.slots[slot].claim.as_ref());
        let has_home = self.spec.in_memory() || claim.is_some_and(|claim| !claim.terminating);
        let possible = has_home && Flaw::of(&pod.template) != Some(Flaw::FitsNoNode);
        let bound = claim.and_then(|claim| claim.node);
        let load = |node| {
            let pods = self.slots.iter().filter_map(|slot| slot.pod.as_ref());
            pods.filter(|pod| pod.node == Some(node) && !pod.ended)
                .count()
        };
        let open = (0..self.nodes.len()).filter(|&n| {
            let node = &self.nodes[n];
            let usable = !node.deleted && self.now < node.heard + NODE_UNREADY;
            possible && usable && self.now >= node.drained_until && bound.is_none_or(|b| b == n)
        });
        match self.choose_node(open.map(|node| (load(node), node))) {
            None => self.fail(slot, Fault::Unschedulable),
            Some((1.., _)) if self.env.one_per_node => self.fail(slot, Fault::Crowded),
            Some((_, node)) => {
                let stale = self.env.stale_dns && self.slots[slot].data.is_some();
                let resolves = self.within(if stale { DNS_CACHE } else { 0 });
                let stalled = self.now < self.faults.no_slices_until;
                let resolves = if stalled { UNLISTED } else { resolves };
                let due = self.within(SECOND);
                let pod = self.pod_mut(slot)?;
                (pod.node, pod.due, pod.resolves) = (Some(node), due, resolves);
                if let Some(claim) = &mut self.slots[slot].claim {
                    claim.node = self.env.local_volumes.then_some(node);
                    if claim.capacity.is_none() || claim.needs_remount {
                        (claim.capacity, claim.needs_remount) = (Some(claim.requested), false);
                    }
                }
                self.report(slot, PodState::Starting);
            }
        }
        Some(())
    }

    fn start_container(&mut self, slot: usize) -> Option<()> {
        let pod = self.pod(slot)?;
        let no_registry = !pod.initialized && self.now < self.faults.no_registry_until;
        if no_registry
            || !self.security.can_mount(&pod.template.tls)
            || Flaw::of(&pod.template) == Some(Flaw::MissingImage)
        {
            self.fail(slot, Fault::CannotStart);
            return None;
        }
        if pod.restoring && !pod.initialized {
            self.restore(slot);
        }
        if !self.run_init(slot) {
            return None;
        }
        self.pod_mut(slot)?.initialized = true;
        let (pod, name) = (self.pod(slot)?, &self.slots[slot].name);
        let boot = if pod.restoring {
            None
        } else if pod.established {
            let member_state = MemberState::new(
                name.clone(),
                Stage::Established,
                pod.template.clone(),
                self.timestamp(),
            );
            render::config_map::boot(&self.spec, &member_state)
        } else {
            let member_state = self.state().and_then(|state| state.member(name));
            member_state.and_then(|member_state| render::config_map::boot(&self.spec, member_state))
        };
        let Some(boot) = boot else {
            if pod.resolves != UNLISTED {
                self.pod_mut(slot)?.due = self.now + KUBELET_SYNC;
                self.report(slot, PodState::WaitingToStart);
            }
            return None;
        };
        match self.start_etcd(slot, &boot) {
            Ok(()) => self.report(slot, PodState::Running),
            // A container that is about to crash may be seen running.
            Err(fault) if self.faults.ongoing() && self.one_in(4) => {
                self.pod_mut(slot)?.exit = Some(fault);
                self.report(slot, PodState::Running);
            }
            Err(fault) => {
                self.pod_mut(slot)?.due = self.within(10 * SECOND);
                self.fail(slot, fault);
            }
        }
        Some(())
    }

    /// A Service has changed. Cluster DNS may remember the misses until now.
    pub fn list_pods(&mut self) {
        for slot in 0..self.slots.len() {
            let unlisted = self.pod(slot).is_some_and(|pod| pod.resolves == UNLISTED);
            if unlisted && self.now >= self.faults.no_slices_until {
                trace!(self, "  {} is listed", self.slots[slot].name);
                let resolves = self.within(DNS_CACHE);
                self.change_pod(slot, |pod| pod.resolves = resolves);
            }
        }
    }

    pub fn fail(&mut self, slot: usize, fault: Fault) {
        self.report(slot, PodState::Failing(fault, String::new()));
    }

    pub fn report(&mut self, slot: usize, state: PodState) {
        if self.pod(slot).is_some_and(|pod| pod.state != state) {
            trace!(self, "  {} is {state:?}", self.slots[slot].name);
            self.change_pod(slot, |pod| (pod.state, pod.ready) = (state, false));
        }
    }

    pub fn change_pod(&mut self, slot: usize, change: impl FnOnce(&mut Pod)) {
        let resource_version = self.next_serial();
        if let Some(pod) = self.pod_mut(slot) {
            change(pod);
            pod.resource_version = resource_version;
        }
    }

    pub fn report_readiness(&mut self) {
        for slot in 0..self.slots.len() {
            let Some((pod, node)) = self.pod(slot).and_then(|pod| Some((pod, pod.node?))) else {
                continue;
            };
            let ready = if self.nodes[node].is_reachable(self.now) {
                let served = pod.process.and_then(|process| process.served);
                // From 3.5.19 a learner is never ready.
                let learns = self.entry(slot).is_some_and(|entry| entry.is_learner);
                let barred = learns && pod.template.version() >= Version::new(3, 5, 19);
                let (until, unready) = self.faults.obstacles.unready;
                let sidecar = self.now < until && unready == slot;
                !barred && !sidecar && served.is_some_and(|at| self.now < at + PROBE_FAILS)
            } else {
                pod.ready && self.now < self.nodes[node].heard + NODE_UNREADY
            };
            if ready != pod.ready {
                self.change_pod(slot, |pod| pod.ready = ready);
            }
        }
    }

    fn run_claim(&mut self, slot: usize) -> Option<()> {
        let slot = &mut self.slots[slot];
        let claim = slot.claim.as_mut()?;
        let in_use = slot.pod.as_ref().is_some_and(|pod| pod.node.is_some());
        if claim.terminating && !in_use {
            (slot.claim, slot.data) = (None, None);
        } else if claim.capacity.is_some_and(|has| has < claim.requested)
            && !claim.needs_remount
            && self.now >= self.faults.obstacles.no_growth_until
        {
            match self.rng.u8(..4) {
                0 => claim.needs_remount = true,
                _ => claim.capacity = Some(claim.requested),
            }
        }
        Some(())
    }

    /// A graceful deletion: etcd runs on for a while.
    pub fn delete_pod(&mut self, slot: usize) {
        match self.pod(slot) {
            Some(pod) if pod.node.is_none() => self.remove_pod(slot),
            Some(pod) if !pod.terminating => {
                let due = self.within(8 * SECOND);
                self.change_pod(slot, |pod| (pod.terminating, pod.due) = (true, due));
            }
            _ => {}
        }
    }

    pub fn remove_pod(&mut self, slot: usize) {
        trace!(self, "  the Pod of {} is gone", self.slots[slot].name);
        self.slots[slot].pod = None;
        if self.spec.in_memory() {
            self.slots[slot].data = None;
        }
    }

    /// Whether the disruption budget lets this Pod go.
    pub fn may_evict(&self, slot: usize) -> bool {
        let (Some(pod), Some(min_available)) = (self.pod(slot), self.budget) else {
            return true;
        };
        let counts = |pod: &Pod| pod.voter_label && pod.ready && !pod.terminating;
        let pods = self.slots.iter().filter_map(|slot| slot.pod.as_ref());
        let healthy = pods.filter(|pod| counts(pod)).count();
        let exempt = !pod.voter_label || !pod.initialized || pod.ended;
        exempt || healthy - usize::from(counts(pod)) >= min_available
    }

    /// `kubectl drain` keeps trying to evict every Pod of its node.
    pub fn drain_nodes(&mut self) {
        for slot in 0..self.slots.len() {
            let pod = self.pod(slot).filter(|pod| !pod.terminating);
            let node = pod.and_then(|pod| pod.node);
            if node.is_some_and(|n| {
                self.now < self.nodes[n].drained_until && !self.nodes[n].only_cordoned
            }) && self.may_evict(slot)
            {
                trace!(self, "  a drain evicts {}", self.slots[slot].name);
                self.judge_drain(slot);
                self.delete_pod(slot);
            }
        }
    }
}
