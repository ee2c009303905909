//! What is known about whether the old members run. Deleting a Pod does not stop it on a node that
//! is cut off, and a member that the manager cannot reach may be serving others.

use super::{Check, Member, NodeState, PodFacts, PodState, View, quorum};
use crate::api::Reason;

impl<'a> View<'a> {
    pub fn node(&self, name: &str) -> NodeState {
        let nodes = &self.observation.restores.nodes;
        nodes.get(name).copied().unwrap_or_default()
    }

    /// Its Pod, if etcd may be running in that.
    fn live_pod(&self, member: &Member<'a>) -> Option<&'a PodFacts> {
        member.pod().filter(|pod| {
            !pod.node.is_empty()
                && pod.state != PodState::Ended
                && self.node(&pod.node) != NodeState::Fenced
        })
    }

    /// The unreachable node on which it may be running, even after its Pod was deleted by force.
    pub fn unreachable_node(&self, member: &Member<'a>) -> Option<&'a str> {
        let nodes = self.live_pod(member).map(|pod| &pod.node);
        let last = (member.state.node.as_ref()).filter(|_| Check::UnreachableNodes.is_on());
        let mut nodes = nodes.into_iter().chain(last);
        let unreachable = nodes.find(|node| self.node(node) == NodeState::Unreachable);
        unreachable.map(String::as_str)
    }

    pub fn may_run(&self, member: &Member<'a>) -> bool {
        self.live_pod(member).is_some() || self.unreachable_node(member).is_some()
    }

    /// Whether the old members of which this holds could be a quorum. The cluster state may be one
    /// change behind etcd: a learner may have been promoted, or a voter removed.
    pub fn could_be_a_quorum(&self, holds: impl Fn(&Member<'a>) -> bool) -> bool {
        let members = self.members.iter();
        let count = members.filter(|m| m.may_vote() && holds(m)).count();
        count >= quorum(self.voters().count().saturating_sub(1))
    }

    /// A voter whose Pod is ready, which needs a quorum.
    pub fn ready_voter(&self) -> Option<&'a str> {
        let ready = |pod: &PodFacts| pod.ready && self.node(&pod.node) == NodeState::Alive;
        let mut voters = self.voters();
        let ready = voters.find(|member| self.live_pod(member).is_some_and(ready));
        ready
            .map(Member::name)
            .filter(|_| Check::ReadyPodShowsQuorum.is_on())
    }

    /// Whether so many voters are known to be stopped, and to stay so, that the rest are no quorum.
    /// One that crashes does not count: its kubelet starts it again, and a new member would crash
    /// too. Nor does one that fits no node: an autoscaler may be adding one.
    pub fn is_quorum_gone(&self) -> bool {
        let stopped = |member: &&Member<'a>| {
            let for_good = member.is_lost() || self.is_on_fenced_node(member);
            for_good && self.unreachable_node(member).is_none() && member.facts.answer.is_none()
        };
        let voters = self.voters().count();
        voters - self.voters().filter(stopped).count() < quorum(voters)
            || Check::QuorumGone.is_off()
    }

    /// The members that a recovery can stream from.
    pub fn running_sources(&self) -> impl Iterator<Item = &'a str> {
        let running = self.members.iter().filter(|member| {
            let runs = |pod: &PodFacts| pod.state == PodState::Running && !pod.terminating;
            let in_reach = member.facts.answer.is_some() || self.unreachable_node(member).is_none();
            self.live_pod(member).is_some_and(runs)
                && in_reach
                && member.votes()
                && !member.corrupt
                && !self.state.restores.has_stopped(member.name())
        });
        running.map(Member::name)
    }

    /// The highest revision that a member of this cluster tells of.
    pub fn known_revision(&self) -> i64 {
        self.revision_among(|_| true)
    }

    pub fn revision_among(&self, counts: impl Fn(&Member<'a>) -> bool) -> i64 {
        let members = self.members.iter().filter(|member| counts(member));
        let answers = members.filter_map(|member| member.answer());
        let ours =
            answers.filter(|answer| self.cluster_id().is_none_or(|id| id == answer.cluster_id));
        ours.map(|answer| answer.revision).max().unwrap_or(0)
    }

    /// A state that was rebuilt without a quorum has no cluster ID.
    pub fn cluster_id(&self) -> Option<u64> {
        let mut answers = self.members.iter().filter_map(|m| m.answer());
        let told = answers.next().map(|answer| answer.cluster_id);
        (self.state.cluster_id.or(told)).or(self.observation.recorded_id)
    }

    /// Why the old members may not be touched yet, as a reason and a message. If their Pods were
    /// deleted before fencing, a majority behind a partition would stop when the partition heals.
    pub fn fencing_obstacle(&self, recover: bool) -> Option<(Reason, String)> {
        if self.could_be_a_quorum(|member| self.unreachable_node(member).is_some()) {
            return Some((Reason::WaitingForProof, self.lack_of_fencing()));
        }
        if let Some(member) = self.stalling_member().filter(|_| recover) {
            let message = format!(
                "{member} is being defragmented, which stalls a cluster of this size; wait for that, or set spec.force"
            );
            return Some((Reason::MayHaveQuorum, message));
        }
        let ready = self.ready_voter().filter(|_| recover)?;
        let message = format!(
            "The operator sees no quorum, but Pod {ready} is Ready, so one may exist; \
             check that the operator can reach the members, or set spec.force"
        );
        Some((Reason::MayHaveQuorum, message))
    }

    /// The voter whose defragmentation alone explains the lack of a quorum.
    fn stalling_member(&self) -> Option<&'a str> {
        let current = self.state.maintenance.current_member.as_ref()?;
        let runs = |it: &Member<'a>| {
            self.live_pod(it)
                .is_some_and(|pod| pod.state == PodState::Running)
        };
        let stalls = self.voters().count() <= 2 && self.voters().all(runs);
        stalls.then_some(&current.member)
    }

    pub fn lack_of_fencing(&self) -> String {
        let unreachable = self.members.iter().filter_map(|member| {
            Some(format!(
                "{} on {}",
                member.name(),
                self.unreachable_node(member)?
            ))
        });
        format!(
            "{} may still be serving, since the nodes are unreachable; for each node that is certainly off, run \
             `kubectl taint node NODE node.kubernetes.io/out-of-service=:NoExecute` or delete the Node, or else set spec.force",
            Vec::from_iter(unreachable).join(" and ")
        )
    }

    /// A disk that other nodes can attach outlives its node, however long its Pod fits none.
    pub fn is_on_fenced_node(&self, member: &Member<'a>) -> bool {
        let local = self.spec.in_memory()
            || (self.observation.restores.local_volumes).contains(member.name())
            || Check::VolumeAffinity.is_off();
        let placed = member.pod().map(|pod| &pod.node);
        let node = (placed.filter(|node| !node.is_empty())).or(member.state.node.as_ref());
        local && node.is_some_and(|node| self.node(node) == NodeState::Fenced)
    }
}
