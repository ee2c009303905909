//! An observation of three members, for tests of single rules to change by hand.

use super::step::Next;
use crate::{
    api::Reason,
    controllers::cluster::{
        model::{
            ClusterState, Fault, MemberFacts, MemberState, ObjectFacts, ObjectRef, Observation,
            PeerMetrics, PodFacts, PodState, Stage, Template, View, VolumeFacts,
        },
        plan,
    },
    etcd::{self, MemberId, Membership, Status},
};
use serde_json::Value;

const CLUSTER_ID: u64 = 7;
const IDS: [MemberId; 3] = [MemberId(1), MemberId(2), MemberId(3)];

pub struct Fixture(pub Observation);

fn name(member: usize) -> String {
    format!("c-{member}")
}

impl Fixture {
    /// No member has started yet. `settings` are those of a spec.
    fn planned(settings: Value) -> Self {
        let mut this = Self(Observation::default());
        let spec = &mut this.0.spec;
        (spec.name, spec.replicas) = ("c".into(), 3);
        spec.replace_after = std::time::Duration::from_secs(300);
        this.ask_for(settings);
        let template = &this.0.spec.template;
        let members =
            (0..3).map(|n| MemberState::new(name(n), Stage::Planned, template.clone(), this.0.now));
        let members = members.collect();
        (this.state().members, this.state().next_ordinal) = (members, 3);
        this.record();
        this
    }

    /// All are healthy, and c-0 leads.
    pub fn running(settings: Value) -> Self {
        let mut this = Self::planned(settings);
        this.form();
        this
    }

    fn form(&mut self) {
        let entries = IDS.into_iter().enumerate().map(|(n, id)| etcd::Member {
            id,
            name: name(n),
            peer_urls: vec![self.0.spec.peer_url(&name(n))],
            ..Default::default()
        });
        self.0.membership = Some(Membership {
            cluster_id: CLUSTER_ID,
            members: entries.collect(),
        });
        (
            self.0.marked_initialized,
            self.0.budget,
            self.state().initialized,
        ) = (true, Some(2), true);
        for member in 0..3 {
            self.state().members[member].stage = Stage::Established;
            self.start(member);
        }
        self.record();
    }

    pub fn ask_for(&mut self, settings: Value) {
        let template = Template::new(serde_json::from_value(settings).unwrap());
        self.0.spec.template_without_quota = template.clone();
        self.0.spec.template = template;
        self.record();
    }

    /// Takes the planner's steps for as long as they only write the cluster state.
    pub fn record(&mut self) {
        while let Next::Do(steps, event) = plan::next(&self.0)
            && let [step] = &steps[..]
            && let Some(state) = step.state()
            && event
                .is_none_or(|event| ![Reason::Forming, Reason::Draining].contains(&event.reason))
        {
            self.0.state = Some(state.clone());
        }
    }

    pub fn give_wanted(&mut self, member: usize) {
        let wanted = self.view().wanted.clone();
        self.state().members[member].adopt(&wanted);
        self.start(member);
    }

    /// The member comes back healthy on the wanted template.
    pub fn roll(&mut self, member: usize) {
        self.give_wanted(member);
        self.record();
    }

    /// Gives the member a healthy Pod of its own template.
    pub fn start(&mut self, member: usize) {
        let template = self.state().members[member].template.clone();
        let answers = self.0.members.values().flat_map(|facts| &facts.answer);
        let index = answers.map(|answer| answer.raft_index).max().unwrap_or(20);
        let facts = MemberFacts {
            pod: Some(PodFacts {
                reference: ObjectRef {
                    name: name(member),
                    ..Default::default()
                },
                state: PodState::Running,
                ready: true,
                template: template.hash.to_string(),
                voter_label: true,
                serving_label: true,
                node: format!("node{member}"),
                ..Default::default()
            }),
            volume: Some(VolumeFacts::default()),
            answer: Some(Status {
                member_id: IDS[member],
                cluster_id: CLUSTER_ID,
                leader: Some(IDS[0]),
                version: template.version().to_string(),
                raft_index: index,
                applied_index: index,
                ..Default::default()
            }),
            metrics: Some(PeerMetrics {
                peers: IDS.into(),
                cluster_version: None,
            }),
            object: Some(ObjectFacts {
                template,
                ..Default::default()
            }),
            ..Default::default()
        };
        self.0.members.insert(name(member), facts);
        for metrics in self
            .0
            .members
            .values_mut()
            .flat_map(|facts| &mut facts.metrics)
        {
            metrics.peers.insert(IDS[member]);
        }
    }

    /// Every member applies so many more entries.
    pub fn append(&mut self, entries: u64) {
        for answer in self
            .0
            .members
            .values_mut()
            .flat_map(|facts| &mut facts.answer)
        {
            answer.raft_index += entries;
            answer.applied_index += entries;
        }
    }

    pub fn crash(&mut self, member: usize, fault: Fault) {
        let facts = self.facts(member);
        (facts.answer, facts.metrics) = (None, None);
        let pod = facts.pod.as_mut().unwrap();
        (pod.state, pod.ready) = (PodState::Failing(fault, String::new()), false);
        pod.stopped = true;
        for metrics in self
            .0
            .members
            .values_mut()
            .flat_map(|facts| &mut facts.metrics)
        {
            metrics.peers.remove(&IDS[member]);
        }
    }

    pub fn facts(&mut self, member: usize) -> &mut MemberFacts {
        self.0.members.get_mut(&name(member)).unwrap()
    }

    pub fn answer(&mut self, member: usize) -> &mut Status {
        self.facts(member).answer.as_mut().unwrap()
    }

    pub fn state(&mut self) -> &mut ClusterState {
        self.0.state.as_mut().unwrap()
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.0, self.0.state.as_ref().unwrap())
    }

    /// The reason of the next plan, as the Progressing condition would give it.
    pub fn reason(&self) -> Reason {
        match plan::next(&self.0) {
            Next::Do(_, event) => event.map_or(Reason::Updating, |event| event.reason),
            Next::Wait(wait) => wait.reason(),
            Next::Settled => Reason::Reconciled,
        }
    }
}
