//! Injects one fault, and undoes it when its time is up.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Campaign;
use super::active::{Hold, Target};
use super::cache::{CLUSTER_LABEL, Placed};
use super::cluster::TestCluster;
use super::schedule::{Action, Fault};
use testkit::harness::{Damage, name_of};
use testkit::testbed::{self, NODES, Node, Part};

const MANAGER_LEASE: &str = "aa20b3a9.etcd-operator.cozystack.io";

/// A fault that is in effect.
struct Injected<'a> {
    target: String,
    undo: Box<dyn FnOnce() -> Result<()> + Send>,
    _holds: Vec<Hold<'a>>,
}

impl<'a> Injected<'a> {
    fn new(target: impl ToString, holds: impl IntoIterator<Item = Hold<'a>>) -> Self {
        Self {
            target: target.to_string(),
            undo: Box::new(|| Ok(())),
            _holds: holds.into_iter().collect(),
        }
    }

    fn undone_by(self, undo: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        let undo = Box::new(undo);
        Self { undo, ..self }
    }
}

impl Campaign<'_> {
    /// Says whether the fault was injected. One that finds no target tries the other clusters.
    pub(super) async fn inject(&self, fault: Fault, action: &Action) -> Result<bool> {
        let (journal, count) = (&self.shared.journal, self.subjects.len());
        let mut subjects = (0..count).map(|n| &self.subjects[(action.cluster + n) % count]);
        let injected = loop {
            let Some(subject) = subjects.next() else {
                return Ok(false);
            };
            match self.begin(fault, subject, action.pick).await {
                Ok(injected) => break injected,
                Err(why) => journal.record(&subject.name, "missed", format!("{fault:?}: {why:#}")),
            }
        };
        let (target, lasts) = (&injected.target, action.lasts);
        journal.say("", format!("{fault:?} {target}, for {lasts:?}"));
        sleep(lasts).await;
        let undone = spawn_blocking(injected.undo).await?;
        undone.with_context(|| format!("cannot undo {fault:?} of {target}"))?;
        journal.record("", "undone", format!("{fault:?} {target}"));
        Ok(true)
    }

    async fn begin(
        &self,
        fault: Fault,
        subject: &TestCluster,
        pick: usize,
    ) -> Result<Injected<'_>> {
        use Fault::*;
        match fault {
            Crash | DeletePod | EvictPod | FreezeMember | Isolate => {
                let pod = self.target(subject, pick)?;
                self.fault_pod(fault, subject, pod).await
            }
            DeleteMember => {
                let pod = self.target(subject, pick)?;
                self.delete("EtcdMember", &pod.name).await?;
                Ok(Injected::new(pod.name, None))
            }
            DeleteClusterState => {
                let state = format!("{}-roster", subject.sites[pick % subject.sites.len()]);
                self.delete("ConfigMap", &state).await?;
                Ok(Injected::new(state, None))
            }
            DeleteClaim | Wipe | CorruptDatabase | CorruptLog | WipeQuorum => {
                self.fault_disks(fault, subject, pick).await
            }
            KillAgent => self.kill_agent(subject, pick).await,
            PowerOff | CutNode | FillDisk => self.fault_node(fault, NODES[pick % 3]).await,
            KillManager | FreezeManager => self.fault_manager(fault, pick).await,
            ApiServerAway => self.start_outage(Target::ApiServer, Part::ApiServer).await,
            StoreAway => self.start_outage(Target::Store, Part::Store).await,
        }
    }

    fn hold(&self, target: Target) -> Result<Hold<'_>> {
        let held = self.shared.active_faults.hold(target, &self.shared.journal);
        held.context("another fault holds it")
    }

    /// Unlike the harness, this takes a missing object for an error.
    async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.t.api(kind)?.delete(name, &Default::default()).await?;
        Ok(())
    }

    /// The leader one time in four, and else any member.
    fn target(&self, subject: &TestCluster, pick: usize) -> Result<Placed> {
        let mut pods = self.shared.cache.members(subject.primary());
        let is_held = |pod: &Placed| {
            self.shared
                .active_faults
                .holds(Target::Member(pod.name.clone()))
        };
        pods.retain(|pod| !pod.stopping && !is_held(pod));
        let leader = (subject.record().leader.clone()).filter(|_| pick.is_multiple_of(4));
        let leader = pods.iter().find(|pod| Some(&pod.name) == leader.as_ref());
        let any = pods.get(pick / 4 % pods.len().max(1));
        leader.or(any).cloned().context("it has no Pod")
    }

    async fn fault_pod(
        &self,
        fault: Fault,
        subject: &TestCluster,
        pod: Placed,
    ) -> Result<Injected<'_>> {
        let hold = self.hold(Target::Member(pod.name.clone()))?;
        let injected = Injected::new(&pod.name, [hold]);
        match fault {
            Fault::Crash => signal(&pod, "KILL").await?,
            Fault::DeletePod => self.delete("Pod", &pod.name).await?,
            Fault::EvictPod => ensure!(
                self.t.evict(&pod.name, false).await?,
                "the disruption budget refused"
            ),
            Fault::FreezeMember => {
                signal(&pod, "STOP").await?;
                return Ok(injected.undone_by(move || unfreeze(&pod)));
            }
            _ => {
                let mut peers = self.shared.cache.members(subject.primary());
                peers.retain(|peer| peer.name != pod.name && !peer.address.is_empty());
                ensure!(
                    !pod.address.is_empty() && !peers.is_empty(),
                    "it has no peer"
                );
                let pass = move |pass| {
                    (peers.iter()).try_for_each(|peer| {
                        let selector = format!("from {} to {}", pod.address, peer.address);
                        pod.node.pass_packets(&selector, pass)
                    })
                };
                pass(false)?;
                return Ok(injected.undone_by(move || pass(true)));
            }
        }
        Ok(injected)
    }

    /// Leaves a quorum of disks whole, but for the one fault that is meant not to.
    async fn fault_disks(
        &self,
        fault: Fault,
        subject: &TestCluster,
        pick: usize,
    ) -> Result<Injected<'_>> {
        let first = self.target(subject, pick)?;
        let mut targets = self.shared.cache.members(subject.primary());
        targets.sort_by_key(|pod| pod.name != first.name);
        let mut holds = Vec::new();
        {
            let mut record = subject.record();
            let (voters, quorum) = (record.probe.voters.clone(), record.probe.quorum());
            ensure!(
                record.is_whole() && voters.len() >= 3,
                "it has no disk to spare"
            );
            let spared = match fault {
                Fault::WipeQuorum => quorum - 1,
                _ => voters.len() - 1,
            };
            targets.retain(|pod| voters.contains(&pod.name));
            targets.truncate(voters.len() - spared);
            ensure!(targets.len() + spared == voters.len(), "Pods are missing");
            for pod in &targets {
                holds.push(self.hold(Target::Member(pod.name.clone()))?);
            }
            for pod in &targets {
                (record.destroyed).insert(pod.name.clone(), self.shared.journal.now());
            }
        }
        for pod in &targets {
            let claim = format!("data-{}", pod.name);
            let damage = match fault {
                Fault::CorruptDatabase => Damage::Database,
                Fault::CorruptLog => Damage::Log,
                Fault::Wipe | Fault::WipeQuorum => Damage::Wipe,
                _ => {
                    self.delete("PersistentVolumeClaim", &claim).await?;
                    self.delete("Pod", &pod.name).await?;
                    continue;
                }
            };
            damage.inflict(&self.t.claim_folder(&claim).await?)?;
            // A member that does not run meets the damage at its next start.
            let _ = signal(pod, "KILL").await;
        }
        let names = Vec::from_iter(targets.into_iter().map(|pod| pod.name));
        Ok(Injected::new(names.join(" and "), holds))
    }

    async fn kill_agent(&self, subject: &TestCluster, pick: usize) -> Result<Injected<'_>> {
        let ours = format!("{CLUSTER_LABEL} in ({})", subject.sites.join(","));
        let mut pods = self.t.list("Pod", &ours).await?;
        pods.extend(self.t.list("Pod", &format!("!{CLUSTER_LABEL}")).await?);
        pods.retain(|pod| {
            name_of(pod).starts_with(&subject.name)
                && pod["spec"]["containers"][0]["name"] != "etcd"
                && pod["status"]["phase"] == "Running"
        });
        let pod = pods
            .get(pick % pods.len().max(1))
            .context("no agent runs")?;
        let container = pod["spec"]["containers"][0]["name"].as_str();
        (self.t)
            .kill_container(name_of(pod), container.unwrap_or_default())
            .await?;
        Ok(Injected::new(name_of(pod), None))
    }

    async fn fault_node(&self, fault: Fault, node: Node) -> Result<Injected<'_>> {
        ensure!(
            self.shared.active_faults.nodes_held() < 2,
            "one node must stay"
        );
        let injected = Injected::new(node, [self.hold(Target::Node(node))?]);
        type Switch = fn(Node) -> Result<()>;
        let (begin, undo): (Switch, Switch) = match fault {
            Fault::PowerOff => (Node::power_off, Node::power_on),
            Fault::CutNode => (Node::cut, Node::reconnect),
            _ => (Node::fill_disk, Node::free_disk),
        };
        spawn_blocking(move || begin(node)).await??;
        if fault == Fault::FillDisk {
            join_all(self.subjects.iter().map(|it| self.outgrow_free_pages(it))).await;
        }
        Ok(injected.undone_by(move || undo(node)))
    }

    /// Small writes go into pages that the database already has, and never meet the full disk.
    async fn outgrow_free_pages(&self, subject: &TestCluster) {
        let write = async {
            let mut client = self.shared.cache.dial_service(subject.primary()).await?;
            anyhow::Ok(client.put("/large", vec![b'.'; 1 << 20], None).await?)
        };
        // It fails where it has its effect on the leader, or meets another fault.
        let _ = timeout(Duration::from_secs(3), write).await;
    }

    async fn fault_manager(&self, fault: Fault, pick: usize) -> Result<Injected<'_>> {
        let hold = self.hold(Target::Manager)?;
        let lease = self.t.get("Lease", MANAGER_LEASE).await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let mut managers = self.shared.cache.managers().into_iter();
        let pod = (managers.find(|pod| holder.starts_with(&pod.name))).context("none leads")?;
        let injected = Injected::new(&pod.name, [hold]);
        if fault == Fault::FreezeManager {
            signal(&pod, "STOP").await?;
            return Ok(injected.undone_by(move || unfreeze(&pod)));
        }
        if pick.is_multiple_of(2) {
            signal(&pod, "KILL").await?;
        }
        // A new Pod also spares the campaign the kubelet's growing back-off.
        self.delete("Pod", &pod.name).await?;
        Ok(injected)
    }

    async fn start_outage(&self, target: Target, part: Part) -> Result<Injected<'_>> {
        let hold = self.hold(target)?;
        let outage = spawn_blocking(move || testbed::Outage::begin(part)).await??;
        Ok(Injected::new("", [hold]).undone_by(|| outage.end()))
    }
}

async fn signal(pod: &Placed, signal: &'static str) -> Result<()> {
    let (node, uid) = (pod.node, pod.uid.clone());
    spawn_blocking(move || node.signal_pod(&uid, signal)).await?
}

fn unfreeze(pod: &Placed) -> Result<()> {
    // The Pod or its node may have gone meanwhile.
    let _ = pod.node.signal_pod(&pod.uid, "CONT");
    Ok(())
}
