//! An observation of three members, for tests of single rules to change by hand.

use super::{Plan, Step, View, plan};
use crate::{
    controllers::cluster::{
        observation::{
            Fault, Links, ObjectFacts, Observation, PodFacts, PodState, Seen, VolumeFacts,
        },
        roster::{Roster, Seat, Stage},
        template::Template,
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
        let seats =
            (0..3).map(|n| Seat::new(name(n), Stage::Planned, template.clone(), this.0.now));
        let seats = seats.collect();
        (this.roster().seats, this.roster().next_ordinal) = (seats, 3);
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
        (self.0.marked_born, self.0.budget, self.roster().born) = (true, Some(2), true);
        for member in 0..3 {
            self.roster().seats[member].stage = Stage::Sealed;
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

    /// Takes the planner's steps for as long as they only write the roster.
    pub fn record(&mut self) {
        while let Plan::Do(steps, note) = plan(&self.0)
            && let [Step::Record(roster)] = &steps[..]
            && note.is_none_or(|note| !["Forming", "Draining"].contains(&note.reason))
        {
            self.0.roster = Some((**roster).clone());
        }
    }

    pub fn give_wanted(&mut self, member: usize) {
        let wanted = self.view().wanted.clone();
        self.roster().seats[member].adopt(&wanted);
        self.start(member);
    }

    /// The member comes back healthy on the wanted template.
    pub fn roll(&mut self, member: usize) {
        self.give_wanted(member);
        self.record();
    }

    /// Gives the member a healthy Pod of its own template.
    pub fn start(&mut self, member: usize) {
        let template = self.roster().seats[member].template.clone();
        let answers = self.0.members.values().flat_map(|seen| &seen.answer);
        let index = answers.map(|answer| answer.raft_index).max().unwrap_or(20);
        let seen = Seen {
            pod: Some(PodFacts {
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
            links: Some(Links {
                peers: IDS.into(),
                cluster_version: None,
            }),
            object: Some(ObjectFacts {
                template,
                ..Default::default()
            }),
            ..Default::default()
        };
        self.0.members.insert(name(member), seen);
        for links in self.0.members.values_mut().flat_map(|seen| &mut seen.links) {
            links.peers.insert(IDS[member]);
        }
    }

    /// Every member applies so many more entries.
    pub fn append(&mut self, entries: u64) {
        for answer in self
            .0
            .members
            .values_mut()
            .flat_map(|seen| &mut seen.answer)
        {
            answer.raft_index += entries;
            answer.applied_index += entries;
        }
    }

    pub fn crash(&mut self, member: usize, fault: Fault) {
        let seen = self.seen(member);
        (seen.answer, seen.links) = (None, None);
        let pod = seen.pod.as_mut().unwrap();
        (pod.state, pod.ready) = (PodState::Failing(fault, String::new()), false);
        pod.stopped = true;
        for links in self.0.members.values_mut().flat_map(|seen| &mut seen.links) {
            links.peers.remove(&IDS[member]);
        }
    }

    pub fn seen(&mut self, member: usize) -> &mut Seen {
        self.0.members.get_mut(&name(member)).unwrap()
    }

    pub fn answer(&mut self, member: usize) -> &mut Status {
        self.seen(member).answer.as_mut().unwrap()
    }

    pub fn roster(&mut self) -> &mut Roster {
        self.0.roster.as_mut().unwrap()
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.0, self.0.roster.as_ref().unwrap())
    }

    /// The reason of the next plan, as the Progressing condition would give it.
    pub fn reason(&self) -> &'static str {
        match plan(&self.0) {
            Plan::Do(_, note) => note.map_or("Updating", |note| note.reason),
            Plan::Wait(wait) => wait.reason(),
            Plan::Settled => "Reconciled",
        }
    }
}
