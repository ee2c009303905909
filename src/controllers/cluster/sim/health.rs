//! How the cluster really is: who is fit, whether a quorum is left, and what the spec still lacks.

use super::{etcd::quorum, world::World};

impl World {
    pub fn the_raft(&self) -> Option<usize> {
        self.audit.acknowledged.map(|(raft, _)| raft)
    }

    /// A voter that runs, has caught up and is not on its way down.
    pub fn is_fit(&self, slot: usize) -> bool {
        let staying = self.pod(slot).is_some_and(|pod| !pod.terminating);
        let works = self.process(slot).is_some_and(|process| !process.hung);
        staying
            && works
            && !self.is_defragmenting(slot)
            && self.votes(slot)
            && self.is_caught_up(slot)
    }

    /// Whether some fit voter reaches a quorum of them.
    pub fn has_quorum(&self, raft: usize) -> bool {
        let fit = self.running(raft).filter(|&slot| self.is_fit(slot));
        let reach = |from| fit.clone().filter(|&to| self.linked(from, to)).count();
        fit.clone()
            .any(|from| reach(from) >= quorum(self.rafts[raft].voters()))
    }

    /// Whether it has the data of a member of the cluster that clients use.
    pub fn holds_data(&self, slot: usize) -> bool {
        let data = self.slots[slot].data.filter(|data| !data.corrupt);
        self.entry(slot).is_some() && data.is_some_and(|data| Some(data.raft) == self.the_raft())
    }

    /// No other Pod can ever use a tmpfs or a deleted claim.
    pub fn loses_data_with_pod(&self, slot: usize) -> bool {
        let claim = self.slots[slot].claim.as_ref();
        self.spec.in_memory() || claim.is_some_and(|claim| claim.terminating)
    }

    /// Whether too few voters have their data for any quorum to return.
    pub fn is_beyond_repair(&self) -> bool {
        let Some(raft) = self.the_raft() else {
            return self.audit.damaged_before_use;
        };
        let trapped = |slot: usize| {
            self.loses_data_with_pod(slot) && self.process(slot).is_none_or(|process| process.hung)
        };
        let whole = (0..self.slots.len())
            .filter(|&slot| self.votes(slot) && self.holds_data(slot) && !trapped(slot));
        whole.count() < quorum(self.rafts[raft].voters())
    }

    /// How the truth differs from the spec.
    pub fn shortfall(&self) -> Option<String> {
        let Some(raft) = self.the_raft() else {
            return Some("no client has been served".into());
        };
        if let Some(open) = self.restores.requests.iter().find(|r| r.facts.is_open()) {
            return Some(format!("{} has not ended", open.facts.name));
        }
        if !self.is_maintained(raft) || !self.is_secured(raft) {
            return Some("maintenance, TLS or authentication is unfinished".into());
        }
        if !self.knows_ancestry(raft) {
            return Some("the cluster state has the wrong ancestry".into());
        }
        let template = self.spec.template.with_tls(self.security.wanted.clone());
        if self.is_misplaced() {
            return Some("two voters share a node, and another is free".into());
        }
        let (replicas, storage) = (self.spec.replicas, &self.spec.template.settings.storage);
        let mut members = 0;
        for (n, slot) in self.slots.iter().enumerate() {
            let claim = slot
                .claim
                .as_ref()
                .filter(|claim| !self.is_rightly_retained(claim));
            if slot.pod.is_none() && claim.is_none() && slot.object.is_none() {
                continue;
            }
            let pod = slot.pod.as_ref().is_some_and(|pod| {
                pod.template == template
                    && pod.serving_label
                    && pod.voter_label
                    && pod.timeline == self.selected
                    && !pod.restoring
                    && pod.init.is_none()
            });
            let volume = slot.claim.as_ref().map_or(storage.in_memory(), |claim| {
                !claim.terminating
                    && claim.class == storage.storage_class_name
                    && claim.capacity >= Some(self.volume_bytes())
            });
            if !(self.is_fit(n) && pod && volume && slot.object.is_some()) {
                return Some(format!("{} is not as the spec asks", slot.name));
            }
            members += 1;
        }
        let entries = self.rafts[raft].membership.members.len();
        ((members, entries, self.budget) != (replicas, replicas, Some(quorum(replicas)))).then(
            || {
                format!(
                    "{members} members, {entries} in etcd, and a budget of {:?}",
                    self.budget
                )
            },
        )
    }
}
