//! What an EtcdRestore sets going: the first member's init container, the Jobs that read volumes,
//! the backup folder, and the manager's steps for them.

use super::{
    kubernetes::NODE_UNREADY,
    observe::letter,
    requests::Object,
    timelines::PARENT,
    world::{Data, SECOND, Slot, Time, World, trace},
};
use crate::{
    agent_api::{Parent, RestoreReport},
    controllers::cluster::{
        act::error::StepError,
        model::{
            BUILDING, BackupSource, Backups, BuildState, Fault, LastSnapshot, NodeState, Part,
            PodState, RESTORE_KEY_SUFFIX, Restoration, RestoreFacts, SurvivorRead, SurvivorServer,
            View,
        },
    },
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

const BUMP: i64 = 1_000_000_000;

#[derive(Default)]
pub struct Restores {
    pub requests: Vec<Object>,
    /// The last one that a person applied, for a GitOps tool to apply again.
    pub manifest: Option<Object>,
    /// By the request's UID and the survivor's slot: when its reader ends.
    pub readers: BTreeMap<(String, usize), Time>,
    /// By the request's UID: the survivor whose database is served, and from when.
    pub servers: BTreeMap<String, (usize, Time)>,

    /// For how long no manager will run before the next reconcile.
    pub absence: Time,
    /// The slots whose data is corrupt in the WAL alone.
    pub whole_databases: BTreeSet<usize>,
    /// The first and the last write that the log lacks.
    pub unlogged: Option<(Time, Time)>,
    /// By the request's UID: when its last snapshot is asked for, and when that ends.
    pub snapshots: BTreeMap<String, (Time, Time)>,
    /// How many recoveries the operator and the person have asked for since the faults stopped.
    pub automatic: u32,
    pub manual: u32,
    /// After so many more writes, `reconcile` is interrupted in this way.
    pub interruption: Option<(u32, u8)>,
}

impl Restores {
    pub fn next_interruption(&mut self) -> Option<u8> {
        let (writes, kind) = self.interruption.take()?;
        self.interruption = writes.checked_sub(1).map(|writes| (writes, kind));
        (writes == 0).then_some(kind)
    }
}

/// The agent's orders, and how far it has come.
#[derive(Clone)]
pub struct Init {
    request: Object,
    record: Restoration,
    /// The members to stream from, and the one whose database is served.
    running: Vec<usize>,
    survivor: Option<usize>,
    failures: u32,
    state: BuildState,
}

#[derive(Clone)]
pub struct Origin {
    pub request: Object,
    pub report: RestoreReport,
}

impl World {
    pub fn restore_facts(&self) -> RestoreFacts {
        let state = |n: usize| match &self.nodes[n] {
            node if node.deleted => Some(NodeState::Fenced),
            node if self.now < node.heard + NODE_UNREADY => None,
            node if node.out_of_service => Some(NodeState::Fenced),
            _ => Some(NodeState::Unreachable),
        };
        let nodes = (0..self.nodes.len()).filter_map(|n| state(n).map(|state| (letter(n), state)));
        let requests = self.restores.requests.iter();
        let pinned = |slot: &&Slot| slot.claim.is_some() && self.env.local_volumes;
        let behind = self.restores.unlogged.map(|(first, _)| first);
        let mut facts = RestoreFacts {
            local_volumes: (self.slots.iter().filter(pinned).map(|s| s.name.clone())).collect(),
            log_current_until: Some(self.timestamp_of(behind.unwrap_or(self.now))),
            requests: requests.map(|request| request.facts.clone()).collect(),
            nodes: nodes.collect(),
            backups: self.env.backups,
            needs_login: self.env.needs_login,
            one_per_node: self.env.one_per_node,
            on_quorum_loss: self.env.on_quorum_loss,
            quorum_loss_after: Duration::from_secs(self.settings.replace_after),
            ..Default::default()
        };
        let Some(record) = self.state().and_then(|r| r.restores.current.as_ref()) else {
            return facts;
        };
        let first = self
            .slots
            .iter()
            .find(|slot| slot.name == record.member.name);
        facts.build = first.and_then(|slot| Some(slot.pod.as_ref()?.init.as_ref()?.state.clone()));
        for ((uid, slot), end) in &self.restores.readers {
            let name = &self.slots[*slot].name;
            if *uid == record.uid && record.stopped.contains(name) {
                facts.reads.insert(name.clone(), self.read(*slot, *end));
            }
        }
        facts.server = (self.restores.servers.get(&record.uid)).map(|&(slot, _)| {
            match self.is_served(&record.uid, slot) {
                true => SurvivorServer::Listening(([127, 0, 0, 1], 1).into()),
                false => SurvivorServer::Waiting("its Pod has not started".into()),
            }
        });
        facts.last_snapshot =
            (self.restores.snapshots.get(&record.uid)).map(|&(asked, end)| {
                match (self.now < end, end < self.faults.no_store_until) {
                    (true, _) => LastSnapshot::Running(self.timestamp_of(asked)),
                    (false, true) => LastSnapshot::Failed("the store is away".into()),
                    (false, false) => LastSnapshot::Complete(self.timestamp_of(asked)),
                }
            });
        facts
    }

    fn timestamp_of(&self, past: Time) -> Timestamp {
        self.timestamp() - Duration::from_millis(self.now.saturating_sub(past))
    }

    fn is_attachable(&self, slot: usize) -> bool {
        self.is_mountable(slot) && self.now >= self.faults.no_attach_until
    }

    fn is_served(&self, uid: &str, slot: usize) -> bool {
        let server = self.restores.servers.get(uid);
        server.is_some_and(|&(_, from)| self.now >= from) && self.is_attachable(slot)
    }

    /// Whether a new Pod can mount its volume.
    pub fn is_mountable(&self, slot: usize) -> bool {
        let claim = self.slots[slot].claim.as_ref();
        let in_reach = |node: usize| self.nodes[node].is_reachable(self.now);
        claim.is_some_and(|claim| !claim.terminating && claim.node.is_none_or(in_reach))
    }

    /// Of the database on its volume, unless that is damaged.
    pub fn revision_in(&self, slot: usize) -> Option<i64> {
        let whole = |data: &Data| !data.corrupt || self.restores.whole_databases.contains(&slot);
        let data = self.slots[slot].data.filter(whole)?;
        Some(self.rafts[data.raft].base + data.index as i64)
    }

    fn read(&self, slot: usize, end: Time) -> SurvivorRead {
        match self.revision_in(slot) {
            _ if !self.is_attachable(slot) => SurvivorRead::Waiting("it fits no node".into()),
            _ if self.now < end => SurvivorRead::Running,
            Some(revision) => SurvivorRead::Revision(revision),
            None => SurvivorRead::NoData("it has no database".into()),
        }
    }

    /// A timeline's first snapshot follows its first write, and the log follows every one.
    pub fn back_up(&mut self, raft: usize) {
        let raft = &mut self.rafts[raft];
        let due = match self.env.backups {
            Backups::None => false,
            Backups::Snapshots => raft.backed_up.is_none(),
            Backups::Continuous { .. } => true,
        };
        if due && self.now >= self.faults.no_store_until {
            raft.backed_up = Some(raft.revision());
            self.restores.unlogged = None;
        } else {
            self.restores.unlogged.get_or_insert((self.now, 0)).1 = self.now;
        }
    }

    pub fn create_first(
        &mut self,
        view: &View,
        record: &Restoration,
        part: Part,
    ) -> Result<(), StepError> {
        let request = self.request_mut(&record.uid)?.clone();
        let (state, name) = (record.successor(view.state), &record.member.name);
        self.create(&View::new(view.observation, &state), name, part)?;
        let running = view.running_sources().filter(|_| record.recover);
        let init = Init {
            request,
            record: record.clone(),
            running: running.map(|name| self.slot_of(name)).collect(),
            survivor: record.survivors.first().map(|name| self.slot_of(name)),
            failures: 0,
            state: BuildState::Waiting(self.timestamp()),
        };
        let slot = self.slot_of(name);
        if (self.slots[slot].claim.as_ref()).is_some_and(|claim| claim.ran.is_none()) {
            self.violate(5, "a restored volume does not tell its version".into());
        }
        let slot = &mut self.slots[slot];
        if let Some(pod) = slot.pod.as_mut().filter(|_| part == Part::Pod) {
            (pod.retained, pod.init) = (Some(BUILDING.into()), Some(init));
        } else if let Some(claim) = &mut slot.claim {
            claim.retained = Some(BUILDING.into());
        }
        Ok(())
    }

    /// A node that starts again runs its Pods' init containers again.
    pub fn reset_init(&mut self, slot: usize) {
        let now = self.timestamp();
        if let Some(init) = self.pod_mut(slot).and_then(|pod| pod.init.as_mut()) {
            init.state = BuildState::Waiting(now);
        }
    }

    /// Moves the init container on, and says whether etcd may start.
    pub fn run_init(&mut self, slot: usize) -> bool {
        let Some(mut init) = self.pod(slot).and_then(|pod| pod.init.clone()) else {
            return true;
        };
        let restore_key = self.state().map(|state| state.restores.restore_key());
        let own = format!("{}{RESTORE_KEY_SUFFIX}", self.slots[slot].name);
        let mut ended = false;
        match (&init.state, restore_key) {
            (BuildState::Done(..), _) => return true,
            (BuildState::Running, _) => match self.build(slot, &init) {
                Some(report) => init.state = BuildState::Done(self.timestamp(), report),
                None => {
                    init.failures += 1;
                    init.state = match init.failures {
                        1 => BuildState::Waiting(self.timestamp()),
                        _ => BuildState::Failed("no source can be restored".into()),
                    };
                    self.fail(slot, Fault::RestoreFailed);
                }
            },
            (_, None) => self.fail(slot, Fault::CannotStart),
            (_, Some(key)) if key != Some(own) => ended = true,
            (_, Some(_)) => {
                init.state = BuildState::Running;
                self.report(slot, PodState::Starting);
            }
        }
        let due = match init.state {
            BuildState::Running => self.within(20 * SECOND),
            BuildState::Done(..) => self.now,
            // The kubelet doubles its pause after each failure.
            _ => self.now + ((10 * SECOND) << init.failures.min(5)),
        };
        self.change_pod(slot, |pod| {
            (pod.init, pod.due, pod.ended) = (Some(init), due, ended)
        });
        false
    }

    /// The agent, which leaves existing data alone.
    fn build(&mut self, slot: usize, init: &Init) -> Option<RestoreReport> {
        if let Some(data) = self.slots[slot].data {
            return Some(self.rafts[data.raft].origin.as_ref()?.report.clone());
        }
        let (record, asked) = (&init.record, &init.request);
        let store_is_up = self.now >= self.faults.no_store_until;
        let in_folder = |timeline: Option<u64>| {
            let rafts = self
                .rafts
                .iter()
                .filter(|_| store_is_up && asked.facts.source == BackupSource::Own);
            let rafts =
                rafts.filter(|raft| timeline.is_none_or(|id| id == raft.membership.cluster_id));
            rafts.filter_map(|raft| raft.backed_up).max()
        };
        let restored_revision = if record.recover {
            let streams = |&&slot: &&usize| {
                let answers = self.process(slot).is_some_and(|process| process.published);
                answers && self.is_reachable(slot) && !self.env.needs_login
            };
            let served = (init.survivor).filter(|&slot| self.is_served(&record.uid, slot));
            let members = init.running.iter().filter(streams).chain(&served);
            let revisions = members.filter_map(|&slot| self.revision_in(slot));
            revisions.chain(in_folder(record.replaced_id)).max()?
        } else {
            (store_is_up && !asked.damaged).then_some(1)?
        };
        let backup_may_be_newer = !store_is_up && asked.facts.source == BackupSource::Own;
        let known = restored_revision.max(in_folder(None).unwrap_or(0));
        let revision = known.max(record.floor) + BUMP;
        trace!(
            self,
            "  {} has revision {restored_revision}, raised to {revision}", self.slots[slot].name
        );
        self.judge_build(slot, &asked.facts.uid);
        let raft = self.bootstrap("", &[&self.peer_url(slot)]);
        // A backup has the password of its time, and a running member the present one.
        let present = self
            .the_raft()
            .and_then(|old| self.rafts[old].password.clone());
        let password = match self.rng.u8(..3) {
            0 if !record.recover => None,
            1 if !record.recover => present.map(|_| "1".into()),
            _ => present,
        };
        let state = &mut self.rafts[raft];
        state.password = password;
        let report = RestoreReport {
            restored_revision,
            backup_may_be_newer,
            revision,
            lineage: Some(self.spec.lineage.clone()),
            parent: Some(Parent {
                revision: restored_revision,
                ..PARENT
            }),
            cluster_id: Some(format!("{:x}", state.membership.cluster_id)),
            ..Default::default()
        };
        state.base = revision - 1;
        state.origin = Some(Origin {
            request: asked.clone(),
            report: report.clone(),
        });
        let slot = &mut self.slots[slot];
        let id = state.membership.members[0].id;
        (slot.built, slot.damaged) = (Some(raft), false);
        slot.data = Some(Data {
            raft,
            id,
            index: 1,
            ..Default::default()
        });
        Some(report)
    }
}
