//! Injects one fault, and undoes it when its time is up.

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Campaign;
use super::blows::{Hold, Target};
use super::schedule::{Act, Fault};
use super::sight::{CLUSTER_LABEL, Placed};
use super::subject::Subject;
use testkit::harness::{Damage, name_of};
use testkit::testbed::{self, NODES, Node, Part};

const MANAGER_LEASE: &str = "aa20b3a9.etcd-operator.cozystack.io";

/// A fault that has struck.
struct Struck<'a> {
    victim: String,
    undo: Box<dyn FnOnce() -> Result<()> + Send>,
    _holds: Vec<Hold<'a>>,
}

impl<'a> Struck<'a> {
    fn new(victim: impl ToString, holds: impl IntoIterator<Item = Hold<'a>>) -> Self {
        Self {
            victim: victim.to_string(),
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
    /// Says whether the fault struck. One that finds no victim, or no API server, does not.
    pub(super) async fn inject(&self, fault: Fault, act: &Act) -> Result<bool> {
        let (journal, subject) = (&self.stage.journal, self.subject(act));
        let struck = match self.strike(fault, subject, act.pick).await {
            Ok(struck) => struck,
            Err(why) => {
                journal.record(&subject.name, "missed", format!("{fault:?}: {why:#}"));
                return Ok(false);
            }
        };
        let (victim, lasts) = (&struck.victim, act.lasts);
        journal.say("", format!("{fault:?} {victim}, for {lasts:?}"));
        sleep(lasts).await;
        let undone = spawn_blocking(struck.undo).await?;
        undone.with_context(|| format!("cannot undo {fault:?} of {victim}"))?;
        journal.record("", "undone", format!("{fault:?} {victim}"));
        Ok(true)
    }

    async fn strike(&self, fault: Fault, subject: &Subject, pick: usize) -> Result<Struck<'_>> {
        use Fault::*;
        match fault {
            Crash | DeletePod | EvictPod | FreezeMember | Isolate => {
                let pod = self.victim(subject, pick)?;
                self.strike_pod(fault, subject, pod).await
            }
            DeleteMember => {
                let pod = self.victim(subject, pick)?;
                self.delete("EtcdMember", &pod.name).await?;
                Ok(Struck::new(pod.name, None))
            }
            DeleteRoster => {
                let roster = format!("{}-roster", subject.name);
                self.delete("ConfigMap", &roster).await?;
                Ok(Struck::new(roster, None))
            }
            DeleteClaim | Wipe | CorruptDatabase | CorruptLog | WipeQuorum => {
                self.strike_disks(fault, subject, pick).await
            }
            KillAgent => self.kill_agent(subject, pick).await,
            PowerOff | CutNode | FillDisk => self.strike_node(fault, NODES[pick % 3]).await,
            KillManager | FreezeManager => self.strike_manager(fault, pick).await,
            ApiServerAway => self.take_away(Target::ApiServer, Part::ApiServer).await,
            StoreAway => self.take_away(Target::Store, Part::Store).await,
        }
    }

    fn hold(&self, target: Target) -> Result<Hold<'_>> {
        let held = self.stage.blows.hold(target, &self.stage.journal);
        held.context("another fault holds it")
    }

    /// Unlike the harness, this takes a missing object for an error.
    async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.t.api(kind)?.delete(name, &Default::default()).await?;
        Ok(())
    }

    /// The leader one time in four, and else any member.
    fn victim(&self, subject: &Subject, pick: usize) -> Result<Placed> {
        let mut pods = self.stage.sight.members(&subject.name);
        let is_held = |pod: &Placed| self.stage.blows.holds(Target::Member(pod.name.clone()));
        pods.retain(|pod| !pod.stopping && !is_held(pod));
        let leader = (subject.record().leader.clone()).filter(|_| pick.is_multiple_of(4));
        let leader = pods.iter().find(|pod| Some(&pod.name) == leader.as_ref());
        let any = pods.get(pick / 4 % pods.len().max(1));
        leader.or(any).cloned().context("it has no Pod")
    }

    async fn strike_pod(&self, fault: Fault, subject: &Subject, pod: Placed) -> Result<Struck<'_>> {
        let hold = self.hold(Target::Member(pod.name.clone()))?;
        let struck = Struck::new(&pod.name, [hold]);
        match fault {
            Fault::Crash => signal(&pod, "KILL").await?,
            Fault::DeletePod => self.delete("Pod", &pod.name).await?,
            Fault::EvictPod => ensure!(
                self.t.evict(&pod.name, false).await?,
                "the disruption budget refused"
            ),
            Fault::FreezeMember => {
                signal(&pod, "STOP").await?;
                return Ok(struck.undone_by(move || thaw(&pod)));
            }
            _ => {
                let mut peers = self.stage.sight.members(&subject.name);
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
                return Ok(struck.undone_by(move || pass(true)));
            }
        }
        Ok(struck)
    }

    /// Leaves a quorum of disks whole, but for the one fault that is meant not to.
    async fn strike_disks(
        &self,
        fault: Fault,
        subject: &Subject,
        pick: usize,
    ) -> Result<Struck<'_>> {
        let first = self.victim(subject, pick)?;
        let mut victims = self.stage.sight.members(&subject.name);
        victims.sort_by_key(|pod| pod.name != first.name);
        let mut holds = Vec::new();
        {
            let mut record = subject.record();
            let (voters, quorum) = (record.census.voters.clone(), record.census.quorum());
            let whole = record.whole_disks() == voters.len() && record.recovering.is_none();
            ensure!(whole && voters.len() >= 3, "it has no disk to spare");
            let spared = match fault {
                Fault::WipeQuorum => quorum - 1,
                _ => voters.len() - 1,
            };
            victims.retain(|pod| voters.contains(&pod.name));
            victims.truncate(voters.len() - spared);
            ensure!(victims.len() + spared == voters.len(), "Pods are missing");
            for pod in &victims {
                holds.push(self.hold(Target::Member(pod.name.clone()))?);
            }
            for pod in &victims {
                (record.destroyed).insert(pod.name.clone(), self.stage.journal.now());
            }
        }
        for pod in &victims {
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
        let names = Vec::from_iter(victims.into_iter().map(|pod| pod.name));
        Ok(Struck::new(names.join(" and "), holds))
    }

    async fn kill_agent(&self, subject: &Subject, pick: usize) -> Result<Struck<'_>> {
        let ours = format!("{CLUSTER_LABEL}={}", subject.name);
        let mut pods = self.t.list("Pod", &ours).await?;
        pods.extend(self.t.list("Pod", &format!("!{CLUSTER_LABEL}")).await?);
        pods.retain(|pod| {
            name_of(pod).starts_with(&format!("{}-", subject.name))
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
        Ok(Struck::new(name_of(pod), None))
    }

    async fn strike_node(&self, fault: Fault, node: Node) -> Result<Struck<'_>> {
        ensure!(self.stage.blows.nodes_held() < 2, "one node must stay");
        let struck = Struck::new(node, [self.hold(Target::Node(node))?]);
        type Switch = fn(Node) -> Result<()>;
        let (strike, undo): (Switch, Switch) = match fault {
            Fault::PowerOff => (Node::power_off, Node::power_on),
            Fault::CutNode => (Node::cut, Node::mend),
            _ => (Node::fill_disk, Node::free_disk),
        };
        spawn_blocking(move || strike(node)).await??;
        Ok(struck.undone_by(move || undo(node)))
    }

    async fn strike_manager(&self, fault: Fault, pick: usize) -> Result<Struck<'_>> {
        let hold = self.hold(Target::Manager)?;
        let lease = self.t.get("Lease", MANAGER_LEASE).await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let mut managers = self.stage.sight.managers().into_iter();
        let pod = (managers.find(|pod| holder.starts_with(&pod.name))).context("none leads")?;
        let struck = Struck::new(&pod.name, [hold]);
        if fault == Fault::FreezeManager {
            signal(&pod, "STOP").await?;
            return Ok(struck.undone_by(move || thaw(&pod)));
        }
        if pick.is_multiple_of(2) {
            signal(&pod, "KILL").await?;
        }
        // A new Pod also spares the campaign the kubelet's growing back-off.
        self.delete("Pod", &pod.name).await?;
        Ok(struck)
    }

    async fn take_away(&self, target: Target, part: Part) -> Result<Struck<'_>> {
        let hold = self.hold(target)?;
        let outage = spawn_blocking(move || testbed::Outage::begin(part)).await??;
        Ok(Struck::new("", [hold]).undone_by(|| outage.end()))
    }
}

async fn signal(pod: &Placed, signal: &'static str) -> Result<()> {
    let (node, uid) = (pod.node, pod.uid.clone());
    spawn_blocking(move || node.signal_pod(&uid, signal)).await?
}

fn thaw(pod: &Placed) -> Result<()> {
    // The Pod or its node may have gone meanwhile.
    let _ = pod.node.signal_pod(&pod.uid, "CONT");
    Ok(())
}
