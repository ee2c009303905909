//! etcd: how a member starts, who reaches whom, elections and the log.

use super::{
    faults,
    restore::Origin,
    settings::Flaw,
    world::{Data, Process, SECOND, World, trace},
};
use crate::{
    api::Version,
    controllers::cluster::{
        model::{Fault, member_in},
        render::config_map::Boot,
    },
    etcd::{Alarm, Freeze, Member, MemberId, Membership},
};
use std::collections::BTreeSet;

/// A member that trails by no more than this catches up at once.
const SMALL_LAG: u64 = 1000;

#[derive(Default)]
pub struct Raft {
    /// The initial cluster, from which etcd derives every ID. Empty for a restore.
    pub initial_cluster: String,
    pub membership: Membership,
    /// A slot.
    pub leader: Option<usize>,
    pub term: u64,
    pub commit: u64,
    /// The cluster version.
    pub series: Option<Version>,
    /// The minor version to which a downgrade is enabled.
    pub downgrade: Option<Version>,
    /// Its revision, less the length of its log.
    pub base: i64,
    /// The newest revision in the backup folder.
    pub backed_up: Option<i64>,
    /// What an EtcdRestore has built it from.
    pub origin: Option<Origin>,
    /// Its data has users that were revoked since the backup, or while it did not run.
    pub revoked_users: bool,
    /// It has had a leader.
    pub ran: bool,
    pub alarms: BTreeSet<Alarm>,
    pub freeze: Option<Freeze>,
    /// Root's, while authentication is on.
    pub password: Option<String>,
}

pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

fn peer_urls(peers: &str) -> impl Iterator<Item = &str> {
    peers
        .split(',')
        .filter_map(|pair| Some(pair.split_once('=')?.1))
}

impl Raft {
    pub fn voters(&self) -> usize {
        self.membership.voters().count()
    }

    pub fn revision(&self) -> i64 {
        self.base + self.commit as i64
    }

    pub fn add(&mut self, id: u64, peer_url: &str, is_learner: bool) {
        self.membership.members.push(Member {
            id: MemberId(id),
            peer_urls: vec![peer_url.into()],
            is_learner,
            ..Default::default()
        });
    }

    pub fn entry_mut(&mut self, id: MemberId) -> Option<&mut Member> {
        self.membership
            .members
            .iter_mut()
            .find(|entry| entry.id == id)
    }

    pub fn accepts(&self, version: Version) -> bool {
        self.series
            .is_none_or(|series| (series.minor..=series.minor + 1).contains(&version.minor))
    }
}

impl World {
    /// The member whose data is in this slot, unless it has been removed.
    pub fn entry(&self, slot: usize) -> Option<&Member> {
        let data = self.slots[slot].data?;
        self.rafts[data.raft].membership.get(data.id)
    }

    pub fn votes(&self, slot: usize) -> bool {
        self.entry(slot).is_some_and(|entry| !entry.is_learner)
    }

    /// The slots in which a member of this cluster runs.
    pub fn running(&self, raft: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.slots.len()).filter(move |&slot| {
            self.process(slot).is_some_and(|process| !process.hung)
                && self.slots[slot].data.is_some_and(|data| data.raft == raft)
        })
    }

    /// Whether two running members reach each other. It is enough that one can dial the other.
    pub fn linked(&self, a: usize, b: usize) -> bool {
        let resolves = |slot| self.pod(slot).is_some_and(|pod| self.now >= pod.resolves);
        let (until, pair) = self.faults.severed;
        let severed = self.now < until && (pair == [a, b] || pair == [b, a]);
        a == b
            || (self.is_reachable(a)
                && self.is_reachable(b)
                && (resolves(a) || resolves(b))
                && !severed
                && (!self.env.has_secrets || self.can_dial(a, b) || self.can_dial(b, a)))
    }

    /// What `a` itself believes of that link.
    pub fn counts_as_active(&self, a: usize, b: usize) -> bool {
        self.linked(a, b)
            && self
                .process(a)
                .is_some_and(|a| a.marked_inactive != Some(b))
    }

    pub fn index(&self, slot: usize) -> u64 {
        self.slots[slot].data.map_or(0, |data| data.index)
    }

    pub fn is_caught_up(&self, slot: usize) -> bool {
        let data = self.slots[slot].data;
        data.is_some_and(|data| data.index + SMALL_LAG >= self.rafts[data.raft].commit)
    }

    /// The leader, if it can commit right now.
    pub fn working_leader(&self, raft: usize) -> Option<usize> {
        let leader = self.rafts[raft]
            .leader
            .filter(|&slot| self.process(slot).is_some())?;
        let backers = self.running(raft);
        let backers =
            backers.filter(|&s| self.votes(s) && self.linked(leader, s) && self.is_caught_up(s));
        (backers.count() >= quorum(self.rafts[raft].voters())).then_some(leader)
    }

    pub fn bootstrap(&mut self, initial_cluster: &str, urls: &[&str]) -> usize {
        let mut raft = Raft {
            initial_cluster: initial_cluster.into(),
            revoked_users: initial_cluster.is_empty(),
            commit: 1,
            ..Default::default()
        };
        raft.membership.cluster_id = self.next_serial();
        for url in urls {
            raft.add(self.next_serial(), url, false);
        }
        self.rafts.push(raft);
        self.rafts.len() - 1
    }

    /// The init container, which leaves existing data alone.
    pub fn restore(&mut self, slot: usize) {
        if self.slots[slot].data.is_none() {
            trace!(
                self,
                "  the backup is restored to {}", self.slots[slot].name
            );
            let raft = self.bootstrap("", &[&self.peer_url(slot)]);
            self.judge_bootstrap(slot);
            self.slots[slot].data = Some(Data {
                raft,
                id: self.rafts[raft].membership.members[0].id,
                index: 1,
                ..Default::default()
            });
        }
    }

    pub fn start_etcd(&mut self, slot: usize, boot: &Boot) -> Result<(), Fault> {
        let template = &self.pod(slot).ok_or(Fault::Crashed)?.template;
        let (version, flaw) = (template.version(), Flaw::of(template));
        let outgrown = self.slots[slot].outgrown.as_ref() == Some(template);
        match flaw {
            _ if outgrown => return Err(Fault::OutOfMemory),
            Some(Flaw::BadFlag) => return Err(Fault::Crashed),
            Some(Flaw::TooLittleMemory) => return Err(Fault::OutOfMemory),
            _ => {}
        }
        let data = match self.slots[slot].data {
            Some(data) if data.corrupt && self.env.file_checks => return Err(Fault::Crashed),
            Some(data) if data.corrupt => return Err(Fault::DataLost),
            Some(data) => data,
            None if boot.state == "new" => self.start_as_initial_member(slot, &boot.peers)?,
            None => self.start_as_new_member(slot, &boot.peers)?,
        };
        let raft = &self.rafts[data.raft];
        let own_trouble = self.faults.crashing == Some(slot);
        if !raft.accepts(version) || raft.membership.get(data.id).is_none() || own_trouble {
            return Err(Fault::Crashed);
        }
        let differs = |peer: usize| {
            self.slots[peer]
                .data
                .is_some_and(|it| it.diverged != data.diverged)
                && self.linked(slot, peer)
        };
        let checks = self.env.initial_check
            && data.index > 0
            && self.pod(slot).is_some_and(|pod| !pod.skips_initial_check);
        if checks && self.running(data.raft).any(differs) {
            return Err(Fault::FailedInitialCheck);
        }
        self.slots[slot].data = Some(data);
        self.pod_mut(slot).ok_or(Fault::Crashed)?.process = Some(Process {
            version,
            started: self.now,
            hung: flaw == Some(Flaw::Hangs),
            ..Default::default()
        });
        Ok(())
    }

    fn blank(&self, slot: usize, raft: usize) -> Result<(Data, &Member), Fault> {
        let url = self.peer_url(slot);
        let entry = self.rafts[raft]
            .membership
            .with_peer_url(&url)
            .ok_or(Fault::Crashed)?;
        let data = Data {
            raft,
            id: entry.id,
            index: 0,
            ..Default::default()
        };
        Ok((data, entry))
    }

    fn start_as_initial_member(&mut self, slot: usize, peers: &str) -> Result<Data, Fault> {
        let known = self
            .rafts
            .iter()
            .position(|raft| raft.initial_cluster == peers);
        let raft =
            known.unwrap_or_else(|| self.bootstrap(peers, &Vec::from_iter(peer_urls(peers))));
        let (data, entry) = self.blank(slot, raft)?;
        if entry.is_started() && self.running(raft).any(|peer| self.linked(slot, peer)) {
            // "has already been bootstrapped"
            return Err(Fault::DataLost);
        }
        self.judge_bootstrap(slot);
        Ok(data)
    }

    fn start_as_new_member(&mut self, slot: usize, peers: &str) -> Result<Data, Fault> {
        let asked = (0..self.slots.len()).find(|&peer| {
            self.process(peer).is_some_and(|process| !process.hung)
                && self.linked(slot, peer)
                && peer_urls(peers).any(|url| member_in(url) == Some(&self.slots[peer].name))
        });
        // "cannot fetch cluster info from peer urls"
        let raft = asked
            .and_then(|peer| self.slots[peer].data)
            .ok_or(Fault::DataLost)?
            .raft;
        let membership = &self.rafts[raft].membership;
        if self.rafts[raft].downgrade.is_some() {
            // "incompatible with current running cluster"
            return Err(Fault::Crashed);
        }
        if peer_urls(peers).count() != membership.members.len()
            || peer_urls(peers).any(|url| membership.with_peer_url(url).is_none())
        {
            // "member count is unequal"
            return Err(Fault::Crashed);
        }
        let (data, entry) = self.blank(slot, raft)?;
        let (returning, votes) = (entry.is_started(), !entry.is_learner);
        // It panics, unless the leader has changed: then it rejoins, having forgotten its votes.
        if returning && self.one_in(2) {
            return Err(Fault::DataLost);
        }
        if returning && votes {
            self.violate(
                3,
                format!("{} votes again on a blank disk", self.slots[slot].name),
            );
        }
        Ok(data)
    }

    pub fn kill(&mut self, slot: usize) {
        if let Some(pod) = self.pod_mut(slot).filter(|pod| pod.process.is_some()) {
            (pod.process, pod.exit) = (None, Some(Fault::Crashed));
        }
    }

    pub fn run_etcd(&mut self) {
        for raft in 0..self.rafts.len() {
            let running = Vec::from_iter(self.running(raft));
            self.elect(raft, &running);
            self.replicate(raft, &running);
            self.agree_on_version(raft, &running);
        }
    }

    fn elect(&mut self, raft: usize, running: &[usize]) {
        let needed = quorum(self.rafts[raft].voters());
        let wins = |&candidate: &usize| {
            let backers = running.iter().filter(|&&s| {
                self.votes(s) && self.linked(candidate, s) && self.index(s) <= self.index(candidate)
            });
            running.contains(&candidate) && self.votes(candidate) && backers.count() >= needed
        };
        if self.rafts[raft].leader.as_ref().is_some_and(wins) {
            return;
        }
        let candidates = Vec::from_iter(running.iter().copied().filter(wins));
        let winner = self.rng.choice(candidates);
        if winner != self.rafts[raft].leader {
            self.audit.transfers = 0;
            self.lead(raft, winner);
        }
    }

    pub fn lead(&mut self, raft: usize, leader: Option<usize>) {
        trace!(
            self,
            "  {} leads",
            leader.map_or("nobody", |slot| &self.slots[slot].name)
        );
        let index = leader.map(|slot| self.index(slot));
        let state = &mut self.rafts[raft];
        state.leader = leader;
        if let Some(index) = index {
            (state.term, state.commit, state.ran) = (state.term + 1, index, true);
            self.judge_log(raft);
        }
    }

    fn replicate(&mut self, raft: usize, running: &[usize]) {
        let (now, leader) = (self.now, self.rafts[raft].leader);
        let lagger = Some(self.faults.slow.1)
            .filter(|&slot| now < self.faults.slow.0 && Some(slot) != leader);
        let mut caught_up = Vec::with_capacity(running.len());
        for &slot in running {
            let follows = leader.is_some_and(|leader| self.linked(leader, slot));
            let is_caught_up = self.is_caught_up(slot);
            // Copying a large database over a slow link takes minutes.
            let slow =
                !is_caught_up && self.index(slot) == 0 && self.faults.ongoing() && self.one_in(8);
            let catches_up_at = self.within(if slow { 200 * SECOND } else { 2 * SECOND });
            let Some(process) = self.pod_mut(slot).and_then(|pod| pod.process.as_mut()) else {
                continue;
            };
            process.heard = leader
                .filter(|_| follows)
                .map(|leader| (leader, now))
                .or(process.heard);
            process.following = follows.then(|| process.following.unwrap_or(now));
            process.catches_up_at =
                (follows && !is_caught_up).then(|| process.catches_up_at.unwrap_or(catches_up_at));
            if follows && lagger != Some(slot) && process.catches_up_at.is_none_or(|at| now >= at) {
                caught_up.push(slot);
            }
        }
        let backers = caught_up.iter().filter(|&&slot| self.votes(slot)).count();
        let commits = backers >= quorum(self.rafts[raft].voters());
        let writable =
            self.rafts[raft].alarms.is_empty() && self.rafts[raft].freeze != Some(Freeze::Enforced);
        if commits && writable && caught_up.iter().any(|&slot| self.takes_clients(slot)) {
            if self.rafts[raft].revoked_users {
                self.violate(3, "revoked users are let in".into());
            }
            if lagger.is_some_and(|slot| self.is_caught_up(slot)) {
                self.rafts[raft].commit += SMALL_LAG;
                self.note_fault(faults::Fault::SlowDisk);
            }
            self.judge_site(raft);
            if !self.env.idle {
                self.rafts[raft].commit += self.rng.u64(1..SMALL_LAG);
            }
            self.judge_write(raft);
            self.note_write(raft);
            self.back_up(raft);
        }
        for slot in caught_up {
            let (slot, state) = (&mut self.slots[slot], &mut self.rafts[raft]);
            let process = slot.pod.as_mut().and_then(|pod| pod.process.as_mut());
            let (Some(process), Some(data)) = (process, &mut slot.data) else {
                continue;
            };
            data.index = state.commit;
            if commits && process.defragments_until.is_none() {
                (process.published, process.served) = (true, Some(now));
                if let Some(entry) = state.entry_mut(data.id).filter(|entry| !entry.is_started()) {
                    entry.name = slot.name.clone();
                }
            }
        }
    }

    /// Whether the client Service lists it.
    fn takes_clients(&self, slot: usize) -> bool {
        self.pod(slot).is_some_and(|pod| {
            pod.serving_label && pod.timeline == self.selected && pod.ready && !pod.terminating
        })
    }

    /// The cluster version rises once every member runs a newer minor version, and falls only in a
    /// downgrade, which ends once they all run its target.
    fn agree_on_version(&mut self, raft: usize, running: &[usize]) {
        let state = &self.rafts[raft];
        let all_known = running.len() == state.membership.members.len();
        if state.leader.is_some() && (all_known || state.series.is_none()) {
            let versions = running.iter().filter_map(|&slot| self.process(slot));
            let series = versions.map(|process| process.version.series());
            let (lowest, highest) = (series.clone().min(), series.max());
            let state = &mut self.rafts[raft];
            state.series = state.downgrade.or(state.series.max(lowest));
            state.downgrade.take_if(|target| Some(*target) == highest);
        }
    }
}
