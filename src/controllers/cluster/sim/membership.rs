//! etcd's rules for the calls that change the membership or the leader.

use super::{
    etcd::quorum,
    world::{SECOND, Time, World},
};
use crate::etcd::MemberId;

/// A member counts as connected for a membership change only after this long.
const SETTLED_LINK: Time = 5 * SECOND;

impl World {
    /// The voters that the member which takes a call counts as connected.
    fn connected(&self, raft: usize, via: usize) -> impl Iterator<Item = usize> {
        let settled = move |slot| {
            let since = self.process(slot).and_then(|process| process.following);
            since.is_some_and(|since| self.now >= since + SETTLED_LINK)
        };
        self.running(raft).filter(move |&slot| {
            slot == via
                || (self.votes(slot)
                    && self.counts_as_active(via, slot)
                    && settled(slot)
                    && settled(via))
        })
    }

    /// The cluster that a call to this member reaches, if that can commit.
    pub fn raft_behind(&self, via: usize) -> Result<usize, &'static str> {
        let data = self.slots[via].data.filter(|_| self.process(via).is_some());
        let raft = data.ok_or("connection refused")?.raft;
        let leader = self
            .working_leader(raft)
            .filter(|&leader| self.linked(leader, via));
        leader.map(|_| raft).ok_or("no leader")
    }

    /// The members that had caught up stay so, since the call returns only when all is committed.
    pub fn append_entries(&mut self, via: usize, count: u64) -> Result<(), &'static str> {
        let raft = self.raft_behind(via)?;
        let leader = self.working_leader(raft).ok_or("no leader")?;
        let follows = |slot: &usize| {
            self.is_caught_up(*slot)
                && self.raft_behind(*slot) == Ok(raft)
                && self.linked(leader, *slot)
        };
        let followers = Vec::from_iter((0..self.slots.len()).filter(follows));
        self.rafts[raft].commit += count;
        for slot in followers {
            if let Some(data) = &mut self.slots[slot].data {
                data.index = self.rafts[raft].commit;
            }
        }
        Ok(())
    }

    pub fn add_learner(&mut self, via: usize, peer_url: &str) -> Result<(), &'static str> {
        let raft = self.raft_behind(via)?;
        let (membership, voters) = (&self.rafts[raft].membership, self.rafts[raft].voters());
        let needed = if self.env.lenient_add {
            quorum(voters + 1)
        } else {
            voters
        };
        if voters > 1 && self.connected(raft, via).count() < needed {
            return Err("unhealthy cluster");
        }
        if membership.with_peer_url(peer_url).is_some() {
            return Err("Peer URLs already exists");
        }
        if membership.members.len() > voters {
            return Err("too many learner members in cluster");
        }
        let id = self.next_serial();
        self.rafts[raft].add(id, peer_url, true);
        Ok(())
    }

    pub fn slot_with(&self, id: MemberId) -> Option<usize> {
        self.slots
            .iter()
            .position(|slot| slot.data.is_some_and(|data| data.id == id))
    }

    pub fn promote(&mut self, via: usize, id: MemberId) -> Result<(), &'static str> {
        let raft = self.raft_behind(via)?;
        let index = self.slot_with(id).map_or(0, |slot| self.index(slot));
        let state = &mut self.rafts[raft];
        let started = state
            .membership
            .voters()
            .filter(|entry| entry.is_started())
            .count();
        let (in_sync, needed) = (index * 10 >= state.commit * 9, quorum(state.voters() + 1));
        match state.entry_mut(id).ok_or("member not found")? {
            entry if !entry.is_learner => Err("can only promote a learner member"),
            _ if !in_sync => Err("not in sync with leader"),
            _ if started + 1 < needed => Err("not enough started members"),
            entry => {
                entry.is_learner = false;
                Ok(())
            }
        }
    }

    pub fn remove(&mut self, via: usize, id: MemberId) -> Result<(), &'static str> {
        let raft = self.raft_behind(via)?;
        let (membership, slot) = (&self.rafts[raft].membership, self.slot_with(id));
        if !membership.get(id).ok_or("member not found")?.is_learner {
            let needed = quorum(self.rafts[raft].voters() - 1);
            let others = membership.voters().filter(|entry| entry.id != id);
            if others.filter(|entry| entry.is_started()).count() < needed {
                return Err("not enough started members");
            }
            let is_active = self
                .running(raft)
                .any(|s| Some(s) == slot && self.counts_as_active(via, s));
            if is_active && self.connected(raft, via).count() - 1 < needed {
                return Err("unhealthy cluster");
            }
        }
        self.rafts[raft]
            .membership
            .members
            .retain(|entry| entry.id != id);
        slot.into_iter().for_each(|slot| self.kill(slot));
        Ok(())
    }

    pub fn move_leader(&mut self, via: usize, to: MemberId) -> Result<(), &'static str> {
        let raft = self.raft_behind(via)?;
        if self.rafts[raft].leader != Some(via) {
            return Err("not leader");
        }
        let transferee = self
            .slot_with(to)
            .filter(|&s| self.votes(s))
            .ok_or("bad leader transferee")?;
        if !self
            .running(raft)
            .any(|s| s == transferee && self.linked(via, s))
            || self.index(transferee) < self.index(via)
        {
            return Err("request timed out");
        }
        self.lead(raft, Some(transferee));
        self.run_etcd();
        Ok(())
    }
}
