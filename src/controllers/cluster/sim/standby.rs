//! One site of two: its folder, its standby's agent, and the manager's steps for them.

use super::{
    manager::Basis,
    world::{Claim, Data, SECOND, Time, World, trace},
};
use crate::{
    agent_api::{
        AuthRevision, ClusterId, DemotionToken, Parent, Promoted, Promotion, RestoreReport,
        StandbyData, StandbyReport,
    },
    controllers::cluster::{
        act::error::StepError,
        model::{
            Asked, Demotion, DemotionPhase, ObjectRef, Observation, Part, STANDBY, Snapshots,
            StandbyAgent, StandbyFacts, View, agent_name,
        },
    },
    etcd::KvHash,
};
use jiff::{SignedDuration, Timestamp};
use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

const BUMP: i64 = 1_000_000_000;

/// All that the two sites have in common.
#[derive(Default)]
pub struct Shared {
    /// The newest timeline in each site's folder.
    pub folders: [Option<Archive>; 2],
    /// The cluster that took the last write, with its revision and that of its users.
    pub last_write: Option<(u64, i64, u64)>,
    /// A person has forced a promotion, and so given up the promise until the other site has stopped.
    pub is_forced: bool,
}

#[derive(Clone, Debug)]
pub struct Archive {
    data: StandbyData,
    /// As of its last snapshot.
    users: u64,
}

#[derive(Default)]
pub struct Standby {
    pub shared: Rc<RefCell<Shared>>,
    /// `None` for a cluster without another site.
    pub site: Option<usize>,
    pub asked: Option<Asked>,
    pub agent: Option<StandbyAgent>,
    /// Until then the agent, and the log agent, are down.
    pub agent_down_until: Time,
    pub log_down_until: Time,
    /// The status.
    pub token: Option<DemotionToken>,
    restored_from: Option<ClusterId>,
    /// By cluster ID: its auth revision, and what it was promoted from.
    pub users: BTreeMap<u64, u64>,
    parents: BTreeMap<u64, Parent>,
    /// By the demotion's time: when the snapshot ends, and the users in it.
    snapshots: BTreeMap<Timestamp, (Time, Option<u64>)>,
    /// The claim's UID, and what is on it.
    volume: Option<(u64, Option<Archive>, Option<Promoted>)>,
    slot: usize,
    own_folder: bool,
    next_poll: Time,
    next_flush: Time,
}

impl World {
    fn id_of(&self, raft: usize) -> u64 {
        self.rafts[raft].membership.cluster_id
    }

    fn users_of(&self, raft: usize) -> u64 {
        self.standby
            .users
            .get(&self.id_of(raft))
            .copied()
            .unwrap_or(0)
    }

    fn archive_of(&self, raft: usize, users: u64) -> Archive {
        let id = self.id_of(raft);
        let data = StandbyData {
            timeline: ClusterId(id),
            parent: self.standby.parents.get(&id).copied(),
            revision: self.rafts[raft].revision(),
            time: self.timestamp(),
            ..Default::default()
        };
        Archive { data, users }
    }

    pub fn run_standby(&mut self) -> Option<()> {
        let site = self.standby.site?;
        self.run_backups(site);
        self.run_agent(site)
    }

    fn run_backups(&mut self, site: usize) -> Option<()> {
        let raft = self
            .the_raft()
            .filter(|&raft| self.working_leader(raft).is_some())?;
        let (now, users, id) = (self.now, self.users_of(raft), self.id_of(raft));
        let shared = self.standby.shared.clone();
        let folder = &mut shared.borrow_mut().folders[site];
        if now < self.faults.no_store_until {
            return None;
        }
        let mut due = folder.as_ref().is_none_or(|it| it.data.timeline.0 != id);
        for (_, taken) in self
            .standby
            .snapshots
            .values_mut()
            .filter(|it| it.0 <= now && it.1.is_none())
        {
            (*taken, due) = (Some(users), true);
        }
        if due {
            *folder = Some(self.archive_of(raft, users));
        } else if now >= self.standby.log_down_until.max(self.standby.next_flush) {
            *folder = Some(self.archive_of(raft, folder.as_ref()?.users));
            self.standby.next_flush = self.within(10 * SECOND);
        }
        Some(())
    }

    fn run_agent(&mut self, site: usize) -> Option<()> {
        let order = self.standby.agent.as_ref()?.promotion.clone();
        let uid = self.slots[self.standby.slot].claim.as_ref()?.uid;
        if self.now < self.standby.agent_down_until.max(self.standby.next_poll) {
            return None;
        }
        self.standby.next_poll = self.within(3 * SECOND);
        let source = if self.standby.own_folder {
            site
        } else {
            1 - site
        };
        let newest = self.standby.shared.borrow().folders[source].clone();
        self.standby.volume.take_if(|it| it.0 != uid);
        let (_, held, promoted) = self.standby.volume.get_or_insert((uid, None, None));
        if promoted.is_some() {
            return None;
        }
        *held = newest;
        let (Archive { data, users }, order) = held.clone().zip(order)?;
        let proven = |token: DemotionToken| {
            (token.timeline, token.revision, token.auth.revision)
                == (data.timeline, data.revision, users)
        };
        order
            .token
            .is_none_or(proven)
            .then(|| self.promote_data(order, data, users))
    }

    fn promote_data(&mut self, promotion: Promotion, data: StandbyData, users: u64) {
        let raft = self.bootstrap("", &[&promotion.peer_url]);
        let (id, revision) = (
            self.id_of(raft),
            data.revision + promotion.token.map_or(BUMP, |_| 0),
        );
        trace!(
            self,
            "  revision {} of {} is promoted as {id:x}", data.revision, data.timeline
        );
        self.rafts[raft].base = revision - 1;
        let parent = Parent {
            timeline: data.timeline,
            revision: data.revision,
            time: self.timestamp(),
        };
        self.standby.parents.insert(id, parent);
        self.standby.users.insert(id, users);
        let member = self.rafts[raft].membership.members[0].id;
        self.slots[self.standby.slot].data = Some(Data {
            raft,
            id: member,
            index: 1,
            ..Default::default()
        });
        let report = RestoreReport {
            restored_revision: data.revision,
            revision,
            cluster_id: Some(format!("{id:x}")),
            parent: Some(parent),
            ..Default::default()
        };
        if let Some((.., promoted)) = &mut self.standby.volume {
            *promoted = Some(Promoted { promotion, report });
        }
    }

    pub fn observe_standby(&mut self, observation: &mut Observation) -> Option<()> {
        let (site, own) = (self.standby.site?, &self.standby);
        let mut facts = StandbyFacts {
            asked: own.asked.clone(),
            allowed_lag: SignedDuration::from_mins(2),
            published_token: own.token,
            restored_from: own.restored_from,
            agents: Vec::from_iter(own.agent.clone()),
            ..Default::default()
        };
        let following = observation.following();
        let member = following.and_then(|it| it.member.as_deref());
        if let Some(agent) = facts
            .agents
            .first_mut()
            .filter(|it| member.map(agent_name).as_ref() == Some(&it.reference.name))
        {
            agent.outdated = following?.from_own_folder != own.own_folder;
            let uid = self.slots[own.slot].claim.as_ref().map(|it| it.uid);
            facts.report = Some(match &own.volume {
                Some((on, held, promoted))
                    if Some(*on) == uid && self.now >= own.agent_down_until =>
                {
                    Ok(StandbyReport {
                        data: held.clone().map(|it| it.data),
                        is_settled: true,
                        failure: None,
                        promoted: promoted.clone(),
                    })
                }
                _ => Err("its agent does not run".into()),
            });
        }
        let id = observation.membership.as_ref().map(|it| it.cluster_id);
        let raft = (0..self.rafts.len()).find(|&raft| Some(self.id_of(raft)) == id);
        if let Some((raft, state)) = raft.zip(observation.state.as_ref()) {
            facts.auth = Some(AuthRevision {
                enabled: false,
                revision: self.users_of(raft),
            });
            facts.snapshots =
                state
                    .standby
                    .demotion()
                    .map(|it| match own.snapshots.get(&it.since) {
                        None => Snapshots::Missing,
                        Some((_, None)) => Snapshots::Running(String::new()),
                        Some(_) => Snapshots::Complete,
                    });
            facts.last_revision = Some(self.rafts[raft].revision());
            facts.hash = Some(KvHash {
                hash: 0,
                compact_revision: -1,
            });
            let folder = own.shared.borrow().folders[site].clone();
            facts.archived = folder
                .filter(|it| Some(it.data.timeline.0) == id)
                .map(|it| it.data.revision);
        }
        observation.standby = facts;
        Some(())
    }

    pub fn publish_standby(&mut self, observation: &Observation) {
        if let Some(state) = observation
            .state
            .as_ref()
            .filter(|_| self.standby.site.is_some())
        {
            self.standby.token = View::new(observation, state).demotion_token();
            let parent = state.restores.ancestry.parent.map(|it| it.timeline);
            self.standby.restored_from = parent.or(self.standby.restored_from);
        }
    }

    pub fn take_demotion_snapshot(&mut self, basis: &Basis) -> Result<(), StepError> {
        let since = basis
            .view()?
            .state
            .standby
            .demotion()
            .ok_or(StepError::Stale)?
            .since;
        let end = self.within(20 * SECOND);
        self.standby.snapshots.entry(since).or_insert((end, None));
        Ok(())
    }

    pub fn create_standby(
        &mut self,
        basis: &Basis,
        member: &str,
        part: Part,
    ) -> Result<(), StepError> {
        let (view, slot, uid) = (basis.view()?, self.slot_of(member), self.next_serial());
        if part == Part::Volume {
            let storage = &view.spec.template.settings.storage;
            self.slots[slot].claim.get_or_insert(Claim {
                uid,
                class: storage.storage_class_name.clone(),
                requested: storage.size.bytes(),
                timeline: view.state.timeline + 1,
                retained: Some(STANDBY.into()),
                ..Default::default()
            });
        } else if self.standby.agent.is_none() {
            let reference = ObjectRef {
                name: agent_name(member),
                uid: Some(uid.to_string()),
                resource_version: None,
            };
            self.standby.agent = Some(StandbyAgent {
                reference,
                ..Default::default()
            });
            let own_folder = view
                .state
                .standby
                .following()
                .is_some_and(|it| it.from_own_folder);
            (self.standby.slot, self.standby.own_folder) = (slot, own_folder);
        }
        Ok(())
    }

    pub fn order_promotion(
        &mut self,
        basis: &Basis,
        promotion: &Option<Promotion>,
    ) -> Result<(), StepError> {
        let seen = basis
            .observation
            .standby
            .agents
            .first()
            .map(|it| &it.reference);
        let agent = self
            .standby
            .agent
            .as_mut()
            .filter(|it| Some(&it.reference) == seen);
        agent
            .ok_or(StepError::Stale)?
            .promotion
            .clone_from(promotion);
        Ok(())
    }

    /// The eighth promise. Each write goes on from the last one at either site, in the same cluster or
    /// in one that was promoted from it with its users.
    pub fn judge_site(&mut self, raft: usize) -> Option<()> {
        self.standby.site?;
        let (id, users) = (self.id_of(raft), self.users_of(raft));
        let parent = self.standby.parents.get(&id).copied();
        if parent.is_some() && self.the_raft() < Some(raft) {
            (self.audit.acknowledged, self.audit.stopped, self.audit.size) = (None, None, 0);
            self.audit.disturbances.faults += 1;
        }
        let (last, revision, last_users) = self.standby.shared.borrow().last_write?;
        let goes_on = parent.is_some_and(|it| it.timeline.0 == last && it.revision >= revision);
        if self.standby.shared.borrow().is_forced || last == id {
            return None;
        }
        if !goes_on {
            self.violate(
                8,
                format!("{id:x} takes a write without revision {revision} of {last:x}"),
            );
        } else if users < last_users {
            self.violate(8, format!("{id:x} lacks a change to the users of {last:x}"));
        }
        Some(())
    }

    /// Whether the other site's backups descend from all that this member's cluster has.
    pub fn has_successor(&self, slot: usize) -> bool {
        let descends = || {
            let (site, raft) = (self.standby.site?, self.slots[slot].data?.raft);
            let shared = self.standby.shared.borrow();
            let parent = shared.folders[1 - site].as_ref()?.data.parent?;
            Some(
                parent.timeline.0 == self.id_of(raft)
                    && parent.revision >= self.rafts[raft].revision(),
            )
        };
        descends() == Some(true)
    }

    pub fn note_write(&mut self, raft: usize) {
        if self.standby.site.is_some() {
            let write = (
                self.id_of(raft),
                self.rafts[raft].revision(),
                self.users_of(raft),
            );
            self.standby.shared.borrow_mut().last_write = Some(write);
        }
    }

    /// A person changes a user in the cluster that serves.
    pub fn change_users(&mut self) -> Option<()> {
        let raft = self
            .the_raft()
            .filter(|&raft| self.working_leader(raft).is_some())?;
        let id = self.id_of(raft);
        // The last look at the users and the stop are not one step.
        let is_stopping = |it: &Demotion| matches!(it.phase, DemotionPhase::Stopping(_));
        let role = &self.state()?.standby;
        if role.following().is_some() || role.demotion().is_some_and(is_stopping) {
            return None;
        }
        *self.standby.users.entry(id).or_default() += 1;
        let shared = self.standby.shared.clone();
        let mut shared = shared.borrow_mut();
        shared.last_write.as_mut().filter(|it| it.0 == id)?.2 = self.users_of(raft);
        Some(())
    }
}
