//! The truth of one history: what exists in Kubernetes, on the nodes and on the disks.

use super::{
    etcd::Raft,
    faults::ActiveFaults,
    manager::Call,
    promises::Audit,
    restore::{Init, Restores},
    settings::Settings,
};
use crate::{
    agent_api::Ancestry,
    api::{OnQuorumLoss, Version, names},
    controllers::cluster::model::{
        Backups, ClusterState, Fault, ObjectFacts, PodState, Spec, Template,
    },
    etcd::MemberId,
    runtime::refusals::Refusals,
};
use fastrand::Rng;
use jiff::Timestamp;
use std::{fmt::Debug, rc::Rc};

/// Milliseconds since the history began.
pub type Time = u64;
pub const SECOND: Time = 1000;
pub const CLUSTER: &str = "c";

/// Adds a line to the trace, which only the second run of a failed history keeps.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        if $world.trace.is_some() {
            let line = format!("{:9.3}  {}", $world.now as f64 / 1e3, format_args!($($line)*));
            $world.trace.get_or_insert_default().push(line);
        }
    };
}
pub(super) use trace;

/// What stays the same throughout a history.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub nodes: usize,
    /// A volume stays on the node where it was first used.
    pub local_volumes: bool,
    /// Required anti-affinity.
    pub one_per_node: bool,
    pub expandable: bool,
    /// A Pod's name may resolve to its predecessor's address for 30 s.
    pub stale_dns: bool,
    /// From 3.5.30 a connected quorum may add a member. Before, all voters must be connected.
    pub lenient_add: bool,
    /// The manager crashes, and its calls lose their replies or land late.
    pub unreliable: bool,
    /// Clients connect, and write nothing.
    pub idle: bool,
    pub restore: bool,
    pub backups: Backups,
    pub on_quorum_loss: Option<OnQuorumLoss>,
    /// An agent must log in, which takes a quorum.
    pub needs_login: bool,
    /// When the faults have stopped, a person recovers from a lost quorum.
    pub attended: bool,
    /// The spec may ask for TLS and authentication. Real keys make such a history slow.
    pub has_secrets: bool,
    pub defrag_policy: bool,
    pub restarts_to_defragment: bool,
    pub hash_checks: bool,
    /// etcd compares its data with a peer's when it starts.
    pub initial_check: bool,
    /// Damaged files show only as a crash, and an agent can read them.
    pub file_checks: bool,
    pub has_windows: bool,
    /// The manager limits how many clusters do voluntary work.
    pub is_limited: bool,
}

#[derive(Default)]
pub struct World {
    pub now: Time,
    pub rng: Rng,
    pub env: Environment,
    pub settings: Settings,
    pub spec: Spec,
    pub marked_initialized: bool,
    pub recorded_id: Option<u64>,
    /// From the cluster's status.
    pub rollout: Option<crate::api::RolloutStatus>,
    /// With its resourceVersion.
    pub state: Option<(Rc<ClusterState>, u64)>,
    pub budget: Option<usize>,
    /// By ordinal.
    pub slots: Vec<Slot>,
    pub nodes: Vec<Node>,
    /// Every etcd cluster that was ever bootstrapped or restored.
    pub rafts: Vec<Raft>,
    /// Calls that the manager has given up on, and when they land.
    pub late: Vec<(Time, Call)>,
    /// In the manager's memory.
    pub refusals: Refusals,
    /// The timeline that the client Service selects.
    pub selected: u32,
    pub restores: Restores,
    pub standby: super::standby::Standby,
    pub lifecycle: super::lifecycle::Lifecycle,
    pub maintenance: super::maintenance::Maintenance,
    pub security: super::security::Security,
    pub faults: ActiveFaults,
    pub audit: Audit,
    pub trace: Option<Vec<String>>,
    pub serial: u64,
}

/// What exists under one member's name.
#[derive(Default)]
pub struct Slot {
    pub name: String,
    pub pod: Option<Pod>,
    pub claim: Option<Claim>,
    pub object: Option<ObjectFacts>,
    /// What is on its volume or in its tmpfs.
    pub data: Option<Data>,
    /// When the manager last saw it broken by its template.
    pub flawed: Option<Timestamp>,
    /// The template on which it runs out of memory.
    pub outgrown: Option<Template>,
    /// The cluster that an EtcdRestore has built here.
    pub built: Option<usize>,
    /// A fault has destroyed its data.
    pub damaged: bool,
    /// The cut node on which it still runs, though its Pod was deleted by force.
    pub lingers_on: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Data {
    pub raft: usize,
    pub id: MemberId,
    /// The length of its log.
    pub index: u64,
    /// etcd cannot start on it.
    pub corrupt: bool,
    /// It differs from the other members' data.
    pub diverged: bool,
    /// Of the database file.
    pub size: u64,
}

#[derive(Default)]
pub struct Pod {
    pub uid: u64,
    pub resource_version: u64,
    pub template: Template,
    /// It has the init container of a restore, and etcd never starts in it.
    pub restoring: bool,
    /// It was made for an established member, so it does not read the cluster state's ConfigMap.
    pub established: bool,
    pub voter_label: bool,
    pub serving_label: bool,
    /// The value of that label.
    pub timeline: u32,
    pub retained: Option<String>,
    /// The init container of an EtcdRestore.
    pub init: Option<Init>,
    pub touched: Option<Timestamp>,
    pub terminating: bool,
    pub node: Option<usize>,
    /// As the kubelet last reported them.
    pub state: PodState,
    pub ready: bool,
    /// When the kubelet next acts on it.
    pub due: Time,
    pub initialized: bool,
    pub ended: bool,
    /// From when its peers can dial it.
    pub resolves: Time,
    pub process: Option<Process>,
    /// Why etcd last exited, until the kubelet has reported it.
    pub exit: Option<Fault>,
    pub skips_initial_check: bool,
    /// When the Pod that reads its files was made, and when that ends.
    pub file_check: Option<(Timestamp, Time)>,
}

#[derive(Clone, Copy, Default)]
pub struct Process {
    pub started: Time,
    /// It answers nobody meanwhile.
    pub defragments_until: Option<Time>,
    pub version: Version,
    /// Its client port answers only once it has had a leader.
    pub published: bool,
    /// Since when it has been in touch with the leader.
    pub following: Option<Time>,
    /// The leader that it last heard from, and when.
    pub heard: Option<(usize, Time)>,
    /// When it will have caught up, if it is far behind.
    pub catches_up_at: Option<Time>,
    /// When it could last serve a linearizable read.
    pub served: Option<Time>,
    /// Its settings keep it from reaching its peers.
    pub hung: bool,
    /// The slot of a peer that it counts as inactive, whatever their link does.
    pub marked_inactive: Option<usize>,
}

#[derive(Default)]
pub struct Claim {
    pub uid: u64,
    pub terminating: bool,
    pub class: Option<String>,
    pub requested: u64,
    pub capacity: Option<u64>,
    pub node: Option<usize>,
    pub cannot_grow_to: Option<u64>,
    pub needs_remount: bool,
    pub ran: Option<Version>,
    /// The scheme of its peer URL.
    pub https: bool,
    pub ancestry: Ancestry,
    pub timeline: u32,
    pub retained: Option<String>,
}

#[derive(Clone, Default)]
pub struct Node {
    pub off_until: Time,
    pub cut_until: Time,
    pub drained_until: Time,
    /// Meanwhile it is cordoned, and no Pod is evicted.
    pub only_cordoned: bool,
    /// The last time that the control plane heard from it.
    pub heard: Time,
    pub deleted: bool,
    /// A person has tainted it, knowing that it is off.
    pub out_of_service: bool,
}

impl Node {
    pub fn cordon(&mut self, until: Time, drain: bool) {
        (self.drained_until, self.only_cordoned) = (until, !drain);
    }

    pub fn is_on(&self, now: Time) -> bool {
        !self.deleted && now >= self.off_until
    }

    pub fn is_reachable(&self, now: Time) -> bool {
        self.is_on(now) && now >= self.cut_until
    }
}

impl World {
    pub fn timestamp(&self) -> Timestamp {
        Timestamp::from_millisecond(1_800_000_000_000 + self.now as i64).unwrap()
    }

    /// A fresh UID, resourceVersion or ID.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    pub fn within(&mut self, span: Time) -> Time {
        self.now + self.rng.u64(..=span)
    }

    pub fn slot_of(&mut self, member: &str) -> usize {
        let ordinal = names::ordinal(CLUSTER, member).expect("a member's name") as usize;
        while self.slots.len() <= ordinal {
            self.slots.push(Slot {
                name: names::member(CLUSTER, self.slots.len() as u32),
                ..Default::default()
            });
        }
        ordinal
    }

    pub fn pod(&self, slot: usize) -> Option<&Pod> {
        self.slots[slot].pod.as_ref()
    }

    pub fn pod_mut(&mut self, slot: usize) -> Option<&mut Pod> {
        self.slots[slot].pod.as_mut()
    }

    pub fn process(&self, slot: usize) -> Option<&Process> {
        self.pod(slot)?.process.as_ref()
    }

    pub fn state(&self) -> Option<&ClusterState> {
        self.state.as_ref().map(|(state, _)| &**state)
    }

    /// Whether its Pod is on a node that has power and a network.
    pub fn is_reachable(&self, slot: usize) -> bool {
        let node = self.pod(slot).and_then(|pod| pod.node);
        node.is_some_and(|node| self.nodes[node].is_reachable(self.now))
    }

    /// Lets everything but the manager run.
    pub fn elapse(&mut self, span: Time) {
        let ticks = 1 + span / (20 * SECOND);
        for _ in 0..ticks.min(4) {
            self.now += span / ticks.min(4);
            self.land_late_calls();
            self.run_kubernetes();
            self.run_etcd();
            self.run_maintenance();
            self.run_standby();
            self.note_returns();
            self.note_service();
            self.report_readiness();
            self.drain_nodes();
        }
    }

    /// One line for each member, for the end of a trace.
    pub fn describe(&self) -> String {
        let mut lines = vec![format!("spec: {:?}", self.settings)];
        for (n, slot) in self.slots.iter().enumerate() {
            let member_state = self.state().and_then(|state| state.member(&slot.name));
            if member_state.is_none() && slot.pod.is_none() && slot.claim.is_none() {
                continue;
            }
            let member_state =
                member_state.map(|s| format!("{:?}, known good {}", s.stage, s.known_good));
            let pod = slot.pod.as_ref().map(|pod| {
                let (state, node, template) = (&pod.state, pod.node, &pod.template);
                let template = super::settings::describe(template);
                let going = if pod.terminating { ", terminating" } else { "" };
                format!(
                    "{state:?}, ready {}, node {node:?}, {template}{going}",
                    pod.ready
                )
            });
            let claim = slot.claim.as_ref().map(|claim| match claim.terminating {
                true => "terminating".to_owned(),
                false => format!("node {:?}, retained {:?}", claim.node, claim.retained),
            });
            let role = self
                .entry(n)
                .map(|e| if e.is_learner { "learner" } else { "voter" });
            let log = slot.data.map(|data| format!("{} entries", data.index));
            let [member_state, pod, claim, role, log] =
                [member_state, pod, claim, role.map(Into::into), log]
                    .map(|part| part.unwrap_or("none".into()));
            lines.push(format!(
                "{}: member {member_state}; Pod {pod}; claim {claim}; etcd {role}; log {log}",
                slot.name
            ));
        }
        lines.join("\n")
    }
}
