//! The observation as the rules read it: each member joined with its objects and its entry in etcd.

use super::{
    Check, ClusterState, Fault, FileCheck, MemberFacts, MemberState, Observation, PodFacts,
    PodState, Spec, Stage, Template, VolumeFacts, downgrade, member_in, version,
};
use crate::etcd::{self, AlarmKind, MemberId, Membership};
use jiff::Timestamp;
use std::{borrow::Cow, sync::LazyLock, time::Duration};

/// How many raft entries a member may trail the leader by and count as caught up. The members
/// are asked a moment apart, so under load none is ever level.
const ALLOWED_LAG: u64 = 1000;

pub struct View<'a> {
    pub observation: &'a Observation,
    pub spec: &'a Spec,
    pub now: Timestamp,
    pub state: &'a ClusterState,
    /// Present only with a quorum of this very cluster.
    pub membership: Option<&'a Membership>,
    /// Every member that is not retired, oldest first.
    pub members: Vec<Member<'a>>,
    /// The template that members should have.
    pub wanted: Template,
    /// Why the spec's version or template may not be applied. Meanwhile no member is rolled.
    pub refusal: Option<String>,
    /// What the refusal lasts until, if the operator can end it.
    pub awaits: Option<Preparation>,
    /// The spec's template waits for a window or for its turn, and each member keeps its own.
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preparation {
    Backup,
    Downgrade,
}

pub struct Member<'a> {
    pub state: &'a MemberState,
    pub facts: &'a MemberFacts,
    pub entry: Option<&'a etcd::Member>,
    /// It answers, follows the leader, has caught up and, if it votes, is ready.
    pub healthy: bool,
    pub leads: bool,
    /// Its data is not to be trusted.
    pub corrupt: bool,
    /// Why its Pod or its volume cannot be created.
    pub refused: Option<&'a str>,
    /// What a check of its files has found.
    damage: Option<&'a str>,
    in_memory: bool,
}

impl<'a> View<'a> {
    pub fn new(observation: &'a Observation, state: &'a ClusterState) -> Self {
        static NOTHING: LazyLock<MemberFacts> = LazyLock::new(MemberFacts::default);
        let spec = &observation.spec;
        let membership = observation.membership.as_ref();
        let membership = membership.filter(|m| match state.cluster_id {
            Some(id) => id == m.cluster_id || Check::ClusterId.is_off(),
            // Members that are all stopping may be those that a restore has given up.
            None => observation.members.values().any(|facts| {
                let stays = facts.pod.as_ref().is_some_and(|pod| !pod.terminating);
                stays
                    && facts
                        .answer
                        .as_ref()
                        .is_some_and(|a| a.cluster_id == m.cluster_id)
            }),
        });
        let ours =
            |answer: &&etcd::Status| membership.is_some_and(|m| m.cluster_id == answer.cluster_id);
        let answers = || {
            observation
                .members
                .values()
                .filter_map(|facts| facts.answer.as_ref())
                .filter(ours)
        };
        let leader = answers()
            .max_by_key(|answer| (answer.term, answer.leader))
            .and_then(|answer| answer.leader);
        let newest = answers().map(|answer| answer.raft_index).max().unwrap_or(0);

        let members = state
            .members
            .iter()
            .filter(|member| member.stage != Stage::Retired);
        let members: Vec<_> = members
            .map(|member| {
                let facts = observation.members.get(&member.name).unwrap_or(&NOTHING);
                let entry =
                    membership.and_then(|m| m.members.iter().find(|entry| belongs(entry, member)));
                let corrupt = state.maintenance.corrupt.contains(&member.name);
                let healthy = match (entry, &facts.pod, facts.answer.as_ref().filter(ours)) {
                    (Some(entry), Some(pod), Some(answer)) => {
                        answer.member_id == entry.id
                            && answer.leader.is_some()
                            && answer.leader == leader
                            && (answer.applied_index + ALLOWED_LAG >= newest
                                || Check::CaughtUp.is_off())
                            && (!pod.terminating || Check::Stopping.is_off())
                            && !corrupt
                            // On some releases, one member's CORRUPT alarm makes all unready.
                            && (pod.ready
                                || entry.is_learner
                                || answer.alarms().any(|a| a.kind == etcd::AlarmKind::Corrupt))
                    }
                    _ => false,
                };
                let leads = entry.is_some_and(|entry| Some(entry.id) == leader);
                Member {
                    state: member,
                    facts,
                    entry,
                    healthy,
                    leads,
                    corrupt,
                    refused: observation.cannot_create(&member.name),
                    damage: match observation.maintenance.checks.get(&member.name) {
                        Some(FileCheck::Damage(damage)) => Some(damage),
                        _ => None,
                    },
                    in_memory: spec.in_memory(),
                }
            })
            .collect();

        let mut view = Self {
            observation,
            spec,
            now: observation.now,
            state,
            membership,
            members,
            wanted: spec.template_for(state).clone(),
            refusal: None,
            awaits: None,
            is_held: false,
        };
        view.choose_template();
        view
    }

    /// Puts a template that runs in the place of the spec's, for as long as that cannot be applied.
    fn choose_template(&mut self) {
        let (spec, members, asked) = (self.spec, &self.members, &self.wanted);
        let target = asked.version();
        let unknown = spec.catalog_problem.clone().filter(|_| spec.lacks_release);
        self.refusal = (spec.template_refusal.clone().or(unknown)).or_else(|| {
            version::refusal(members, &asked.settings).filter(|_| Check::Versions.is_on())
        });
        self.is_held = self.refusal.is_none() && self.holds_template();
        let downgraded =
            version::downgraded_from(members, target).filter(|_| Check::Versions.is_on());
        if self.refusal.is_none() && !self.is_held {
            let backup = version::awaited_backup(spec, members, target);
            if let Some(backup) = backup.filter(|_| self.state.initialized) {
                (self.refusal, self.awaits) = (Some(backup), Some(Preparation::Backup));
            } else if downgraded.is_some() && !downgrade::is_converted(members, target.series()) {
                let message = format!(
                    "The downgrade to {target} waits for etcd to convert the storage of every member, which needs them all healthy"
                );
                (self.refusal, self.awaits) = (Some(message), Some(Preparation::Downgrade));
            }
        }
        let ran = members.iter().filter(|m| m.state.ran.is_some());
        let current = version::current(members)
            .filter(|it| self.refusal.is_some() || (self.is_held && *it == target.series()));
        let running = ran.min_by_key(|m| {
            let own = m.state.template.version();
            // Between two minor versions, the newer may be refused, or on its way out.
            let is_too_new = current.is_some_and(|current| own.series() > current);
            (downgraded > Some(own), is_too_new, !m.state.known_good)
        });
        let raft_snapshots = self.state.maintenance.raft_snapshot_template.as_ref();
        let is_above = |it: &Template| downgraded.is_some_and(|from| it.version() >= from);
        self.wanted = match (running.map(|m| &m.state.template), raft_snapshots) {
            (Some(running), _) if self.refusal.is_some() => running.clone(),
            (Some(running), _)
                if self.is_held && (self.is_known_good(running) || is_above(running)) =>
            {
                self.with_urgent(running, true)
            }
            (_, Some(template)) => template.clone(),
            _ => return,
        };
        self.wanted = self.with_live_bundles(&self.wanted);
    }

    /// `template`, with the CAs of now in the place of any that have expired or are lost.
    pub fn with_live_bundles(&self, template: &Template) -> Template {
        let tls = (self.observation.security).without_dead_bundles((*template.tls).clone());
        match tls == *template.tls {
            true => template.clone(),
            false => template.with_other_tls(tls, self.spec.restart.as_ref()),
        }
    }

    /// The spec is refused, and no preparation of the operator's will end that.
    pub fn is_refused(&self) -> bool {
        self.refusal.is_some() && self.awaits.is_none()
    }

    pub fn member(&self, name: &str) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.name() == name)
    }

    /// Also of a name that is retired, or that the cluster state lacks.
    pub fn volume_of(&self, name: &str) -> Option<&'a VolumeFacts> {
        self.observation.members.get(name)?.volume.as_ref()
    }

    pub fn is_draining(&self, member: &Member) -> bool {
        (self.state.draining.iter()).any(|it| it.member == member.name())
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.votes())
    }

    /// The members on their way in.
    pub fn new_members(&self) -> impl DoubleEndedIterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.is_new())
    }

    pub fn leader(&self) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.leads)
    }

    /// Whom to ask when the leader declines to add or remove a member. etcd judges that by the
    /// asked member's own links, and one late error marks a working link as down until it is next
    /// dialled.
    pub fn fallback_endpoints(
        &self,
        leaving: Option<MemberId>,
    ) -> impl Iterator<Item = &Member<'a>> {
        let fit = move |m: &&Member| m.healthy && !m.leads && m.id() != leaving;
        self.voters()
            .filter(fit)
            .filter(|_| Check::FallbackEndpoints.is_on())
    }

    pub fn has_passed(&self, span: Duration, since: Timestamp) -> bool {
        self.now
            .duration_since(since)
            .try_into()
            .is_ok_and(|passed: Duration| passed >= span)
    }

    /// Whether a healthy voter has a connection with this member.
    pub fn is_connected(&self, member: &Member) -> bool {
        member.id().is_some_and(|id| {
            self.voters()
                .any(|voter| voter.healthy && voter.is_connected_to(id))
        })
    }

    /// Whether some member has been healthy on this template, so that it is not at fault.
    pub fn is_known_good(&self, template: &Template) -> bool {
        self.members
            .iter()
            .any(|m| m.state.known_good && m.state.template == *template)
    }

    /// Whether another voter has been given the wanted template, which has yet to work anywhere.
    pub fn is_untried_beside(&self, member: &Member) -> bool {
        let wanted = self.wanted_for(member);
        let tries = |other: &Member| {
            let given = &other.state.template;
            other.name() != member.name()
                && (*given == *self.wanted_for(other) || *given == *wanted)
                && !self.is_known_good(given)
        };
        !self.is_known_good(&wanted) && self.voters().any(tries) && Check::OneUntried.is_on()
    }

    pub fn is_too_small(&self, member: &Member) -> bool {
        let bytes = self.spec.template.settings.storage.size.bytes();
        let capacity = member.volume().and_then(|it| it.capacity);
        capacity.is_some_and(|capacity| capacity < bytes)
    }

    /// Only a quorum can change a peer URL, and two members that listen with another scheme than
    /// their URLs' cannot reach each other. So without one, each keeps the TLS of its peer port.
    pub fn wanted_for(&self, member: &Member) -> Cow<'_, Template> {
        let (own, wanted) = (&member.state.template.tls, self.fitting_template(member));
        let has_url = member.state.stage == Stage::Established && self.members.len() > 1;
        if self.membership.is_some() || !has_url || own.peer_https() == wanted.tls.peer_https() {
            return wanted;
        }
        let tls = (**own).clone().with_client_port_of(&wanted.tls);
        let tls = self.observation.security.without_dead_bundles(tls);
        Cow::Owned(wanted.with_other_tls(tls, self.spec.restart.as_ref()))
    }

    /// A larger quota waits for the larger volume, and no other change does.
    fn fitting_template(&self, member: &Member) -> Cow<'_, Template> {
        let own = &member.state.template;
        if self.is_held {
            return Cow::Owned(self.held_template(member));
        }
        let repair = self.repair_before_downgrade(member);
        let wanted = repair.map_or(Cow::Borrowed(&self.wanted), Cow::Owned);
        if !self.is_too_small(member) || wanted.quota() <= own.quota() {
            return wanted;
        }
        let quota = own.settings.options.quota_backend_bytes;
        Cow::Owned(wanted.with_quota(quota, self.spec.restart.as_ref()))
    }

    /// What is wrong with each member, in one line.
    pub fn problems(&self) -> String {
        let unhealthy = self.members.iter().filter(|member| !member.healthy);
        Vec::from_iter(unhealthy.map(|m| format!("{} {}", m.name(), m.problem()))).join("; ")
    }
}

/// A member that has never started can only be a learner that has never started: anything else
/// under its name is an unmanaged member, whose identity it must not take.
fn belongs(entry: &etcd::Member, member: &MemberState) -> bool {
    let named = || {
        entry
            .peer_urls
            .iter()
            .any(|url| member_in(url) == Some(&member.name))
    };
    match (member.id, &member.stage) {
        (Some(id), _) => id == entry.id,
        (None, Stage::Planned) => named() && entry.is_learner && !entry.is_started(),
        (None, _) => named(),
    }
}

impl<'a> Member<'a> {
    pub fn name(&self) -> &'a str {
        &self.state.name
    }

    pub fn id(&self) -> Option<MemberId> {
        self.entry.map(|entry| entry.id)
    }

    pub fn pod(&self) -> Option<&'a PodFacts> {
        self.facts.pod.as_ref()
    }

    /// It has a Pod that is not being deleted.
    pub fn has_staying_pod(&self) -> bool {
        self.pod().is_some_and(|pod| !pod.terminating)
    }

    pub fn is_ready(&self) -> bool {
        self.pod().is_some_and(|pod| pod.ready && !pod.terminating)
    }

    pub fn volume(&self) -> Option<&'a VolumeFacts> {
        self.facts.volume.as_ref()
    }

    pub fn answer(&self) -> Option<&'a etcd::Status> {
        self.facts.answer.as_ref()
    }

    pub fn fault(&self) -> Option<Fault> {
        match self.pod()?.fault()? {
            Fault::Crashed if self.damage.is_some() => Some(Fault::DataLost),
            fault => Some(fault),
        }
    }

    pub fn votes(&self) -> bool {
        self.entry
            .map_or(self.state.voter, |entry| !entry.is_learner)
    }

    /// The cluster state may not know of the last promotion, but only an established member is
    /// promoted.
    pub fn may_vote(&self) -> bool {
        self.votes() || self.state.stage == Stage::Established
    }

    fn is_new(&self) -> bool {
        match self.state.stage {
            Stage::Planned | Stage::Joining { .. } => !self.votes(),
            _ => self.entry.is_some_and(|entry| entry.is_learner),
        }
    }

    /// A new member that cannot have been promoted, whatever etcd would say.
    pub fn is_surely_no_voter(&self) -> bool {
        self.is_new() && self.state.stage != Stage::Established
    }

    /// etcd runs, but by its own account has no peer, and it serves nobody.
    pub fn is_alone(&self) -> bool {
        let no_peer = self
            .facts
            .metrics
            .as_ref()
            .is_some_and(|l| l.peers.is_empty());
        no_peer && self.facts.answer.is_none() && self.pod().is_some_and(|pod| !pod.ready)
    }

    /// Its Pod has a node, a volume, an image and a name that resolves, and waits only for its keys
    /// in the ConfigMap.
    pub fn is_waiting_to_start(&self) -> bool {
        self.pod()
            .is_some_and(|pod| pod.state == PodState::WaitingToStart && !pod.terminating)
    }

    pub fn is_connected_to(&self, peer: MemberId) -> bool {
        self.facts
            .metrics
            .as_ref()
            .is_some_and(|metrics| metrics.peers.contains(&peer))
    }

    pub fn runs(&self, template: &Template) -> bool {
        self.pod()
            .is_some_and(|pod| *pod.template == *template.hash)
    }

    /// It was adopted with its data in an `emptyDir`, though the spec asks for claims.
    pub fn lacks_claim(&self) -> bool {
        let adopted = self.pod().is_some_and(|pod| pod.template.is_empty());
        adopted && self.facts.volume.is_none() && !self.in_memory
    }

    /// Its data is known to be gone. Being unreachable does not show that.
    pub fn is_lost(&self) -> bool {
        let gone = match (&self.facts.volume, self.pod()) {
            (_, pod) if self.in_memory || self.lacks_claim() => {
                pod.is_none_or(|pod| pod.state == PodState::Ended)
            }
            // No Pod can start on a claim that is being deleted.
            (Some(volume), pod) => {
                volume.terminating
                    && pod.is_none_or(|pod| {
                        pod.terminating || pod.node.is_empty() || pod.state == PodState::Ended
                    })
            }
            (None, pod) => pod.is_none_or(|pod| pod.state != PodState::Running),
        };
        self.state.stage == Stage::Established
            && self.facts.answer.is_none()
            && (gone || self.fault() == Some(Fault::DataLost))
    }

    /// What is wrong with it, to follow its name in a sentence.
    pub fn problem(&self) -> String {
        let Some(pod) = self.pod() else {
            return match self.refused {
                _ if self.is_lost() => "has lost its data".into(),
                Some(cause) => format!("has no Pod. {cause}"),
                None => "has no Pod".into(),
            };
        };
        match &pod.state {
            _ if pod.terminating => "is stopping".into(),
            _ if self.corrupt => "holds corrupt data".into(),
            PodState::Failing(Fault::Crashed, _) if let Some(damage) = self.damage => {
                format!("has lost its data: {damage}")
            }
            PodState::Failing(fault, detail) => match fault {
                Fault::Unschedulable | Fault::Crowded => format!("cannot be scheduled: {detail}"),
                Fault::CannotStart => format!("cannot start: {detail}"),
                Fault::OutOfMemory => "runs out of memory: raise spec.resources".into(),
                Fault::RestoreFailed => format!("could not be restored: {detail}"),
                Fault::DataLost => format!("has lost its data: {detail}"),
                Fault::FailedInitialCheck => format!("differs from a peer: {detail}"),
                Fault::Crashed | Fault::UnknownRaftEntry => format!("crashes: {detail}"),
            },
            _ if let Some(holdup) = &pod.holdup => format!("is not ready: {holdup}"),
            PodState::Starting if pod.restoring => "is being restored".into(),
            PodState::Starting | PodState::WaitingToStart => "is starting".into(),
            PodState::Ended => "was stopped by its node".into(),
            PodState::Running => match &self.facts.answer {
                None => "does not answer".into(),
                Some(answer) if answer.leader.is_none() => "has no leader".into(),
                Some(_) => "is catching up".into(),
            },
        }
    }
}

pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

impl View<'_> {
    /// Whom the alarms of one kind name. They are the whole cluster's, and the leader's answer is
    /// newest.
    pub fn alarmed(&self, kind: AlarmKind) -> Vec<MemberId> {
        let voters = self.voters().filter(|member| member.entry.is_some());
        let answers = voters.filter_map(|member| Some((member.leads, member.answer()?)));
        let newest = answers.max_by_key(|(leads, answer)| (*leads, answer.applied_index));
        let alarms = newest.into_iter().flat_map(|(_, answer)| answer.alarms());
        let mut alarmed = Vec::from_iter(alarms.filter(|a| a.kind == kind).map(|a| a.member));
        alarmed.sort();
        alarmed
    }
}
