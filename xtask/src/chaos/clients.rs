//! The load on a cluster: a writer and a reader on its Service, and a health probe of its members.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::{Client, Txn, TxnOp};
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Shared;
use super::cache::Placed;
use super::cluster::{REGISTER, TestCluster, WRITES};
use super::history::{Operation, Reply};
use super::quorum::{PodProbe, Probe};

const ATTEMPT: Duration = Duration::from_millis(1500);
const WRITE_PAUSE: Duration = Duration::from_millis(200);
const READ_PAUSE: Duration = Duration::from_millis(700);
/// Enough for the database to need new pages within seconds, and so to notice a full disk.
const PADDING: usize = 500;

/// They run until the result is dropped.
pub fn start(shared: &Arc<Shared>, subject: &Arc<TestCluster>) -> JoinSet<()> {
    let clients = || Clients {
        shared: shared.clone(),
        subject: subject.clone(),
    };
    let mut tasks = JoinSet::new();
    tasks.spawn(clients().use_service(true));
    tasks.spawn(clients().use_service(false));
    tasks.spawn(clients().probe_members());
    tasks
}

struct Clients {
    shared: Arc<Shared>,
    subject: Arc<TestCluster>,
}

impl Clients {
    async fn use_service(self, writes: bool) {
        let (mut connection, mut sites) = (None, self.subject.sites.iter().cycle());
        for number in 1_u64.. {
            // A new connection may go to any member that the Service lists, and tries the sites in turn.
            let kept = connection.take().filter(|_| number % 16 != 0);
            let dial = async {
                let site = sites.next().context("no site")?;
                self.shared.cache.dial_service(site).await
            };
            let value = writes.then_some(number);
            connection = self.attempt("service", kept, dial, value).await;
            sleep(if writes { WRITE_PAUSE } else { READ_PAUSE }).await;
        }
    }

    /// Writes `wrote` or reads, records the outcome, and gives the connection if it worked.
    async fn attempt(
        &self,
        via: &str,
        kept: Option<Client>,
        dial: impl Future<Output = Result<Client>>,
        wrote: Option<u64>,
    ) -> Option<Client> {
        let journal = &self.shared.journal;
        let start = journal.now();
        let call = async {
            let mut client = match kept {
                Some(client) => client,
                None => dial.await?,
            };
            let reply = match wrote {
                Some(value) => write(&mut client, value).await?,
                None => read(&mut client).await?,
            };
            anyhow::Ok((client, reply))
        };
        let outcome = timeout(ATTEMPT, call).await.ok().and_then(Result::ok);
        let (client, reply) = outcome.unzip();
        let operation = Operation {
            wrote,
            via: via.into(),
            start,
            end: journal.now(),
            reply,
        };
        journal.record(&self.subject.name, "operation", &operation);
        self.subject.record().operations.push(operation);
        client
    }

    async fn probe_members(self) {
        let shared = &self.shared;
        let mut connections = HashMap::<String, Client>::new();
        let mut listed_at = (0, 0);
        let mut since = shared.journal.now();
        loop {
            let start = shared.journal.now();
            let was_lost = self.subject.record().awaits_successor();
            let pods = shared.cache.members(self.subject.primary());
            let reads = pods.iter().map(|pod| {
                let dial = shared.cache.dial_member(pod);
                self.attempt(&pod.name, connections.remove(&pod.uid), dial, None)
            });
            let answered = join_all(reads).await.into_iter().zip(&pods);
            connections =
                (answered.filter_map(|(client, pod)| Some((pod.uid.clone(), client?)))).collect();
            let following = self.following(&pods, listed_at.1).await;
            let voters = self.voters(&pods, &connections, &mut listed_at).await;

            let presence = |pod: &Placed| PodProbe {
                address: pod.address.clone(),
                stopping: pod.stopping,
                serves: connections.contains_key(&pod.uid),
                follows: following.contains(&pod.name),
            };
            let probe = Probe {
                voters: voters.unwrap_or_else(|| self.subject.record().probe.voters.clone()),
                pods: (pods.iter().map(|pod| (pod.name.clone(), presence(pod)))).collect(),
                faulted: shared.active_faults.faulted_since(since, &pods),
                recovering: was_lost || self.subject.record().awaits_successor(),
            };
            self.note(start, probe);
            since = start;
            sleep(READ_PAUSE).await;
        }
    }

    fn note(&self, start: f64, probe: Probe) {
        let (journal, cluster) = (&self.shared.journal, &self.subject.name);
        let mut record = self.subject.record();
        if probe.voters != record.probe.voters {
            journal.say(cluster, format!("  voters: {:?}", probe.voters));
        }
        if probe != record.probe {
            journal.record(cluster, "census", &probe);
        }
        (record.destroyed).retain(|member, at| {
            *at >= start || probe.faulted.contains(member) || !probe.serves(member)
        });
        record.checker.check(journal.now(), probe.clone());
        record.probe = probe;
    }

    /// A learner refuses a linearizable read, and so does a new voter without a quorum.
    async fn following(&self, pods: &[Placed], index: u64) -> BTreeSet<String> {
        let is_asked = |pod: &&Placed| self.subject.record().checker.needs_index_of(&pod.name);
        let follows = pods.iter().filter(is_asked).map(|pod| {
            timeout(ATTEMPT, async {
                let client = self.shared.cache.dial_member(pod).await;
                let status = client.ok()?.status().await.ok()?;
                (status.raft_applied_index() >= index).then(|| pod.name.clone())
            })
        });
        join_all(follows)
            .await
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    /// The voters according to the member that has applied most, unless an earlier list, of the
    /// cluster ID and index in `listed_at`, was newer.
    async fn voters(
        &self,
        pods: &[Placed],
        serving: &HashMap<String, Client>,
        listed_at: &mut (u64, u64),
    ) -> Option<BTreeSet<String>> {
        let one = pods.iter().find(|pod| serving.contains_key(&pod.uid));
        let statuses = one.map_or(pods, std::slice::from_ref).iter().map(|pod| {
            timeout(ATTEMPT, async {
                let mut client = match serving.get(&pod.uid) {
                    Some(client) => client.clone(),
                    None => (self.shared.cache.dial_member(pod)).await?,
                };
                let status = client.status().await?;
                let id = status.header().context("no header")?.cluster_id();
                anyhow::Ok(((id, status.raft_applied_index()), status.leader(), client))
            })
        });
        let answers = join_all(statuses).await.into_iter().flatten().flatten();
        let is_news = |at: (u64, u64)| one.is_some() || (at.0 == listed_at.0 && at >= *listed_at);
        let news = answers.filter(|(at, ..)| is_news(*at));
        let (at, leader, mut client) = news.max_by_key(|(at, ..)| *at)?;
        let list = timeout(ATTEMPT, client.member_list()).await.ok()?.ok()?;
        *listed_at = at;

        let voters = || list.members().iter().filter(|member| !member.is_learner());
        let leader = voters().find(|member| member.id() == leader);
        self.subject.record().leader = leader.map(|member| member.name().into());
        Some(voters().map(|member| member.name().into()).collect())
    }
}

async fn write(client: &mut Client, value: u64) -> Result<Reply> {
    let both = [
        TxnOp::put(format!("{WRITES}{value}"), vec![b'.'; PADDING], None),
        TxnOp::put(REGISTER, value.to_string(), None),
    ];
    let reply = client.txn(Txn::new().and_then(both)).await?;
    let header = reply.header().context("no header")?;
    Ok(Reply {
        cluster_id: header.cluster_id(),
        revision: header.revision(),
        value,
    })
}

async fn read(client: &mut Client) -> Result<Reply> {
    let reply = client.get(REGISTER, None).await?;
    let (revision, value) = match reply.kvs().first() {
        // Garbage must reach the check as a value, and not pass for a failed read.
        Some(pair) => {
            let number = String::from_utf8_lossy(pair.value()).parse();
            (pair.mod_revision(), number.unwrap_or(u64::MAX))
        }
        None => (0, 0),
    };
    Ok(Reply {
        cluster_id: reply.header().context("no header")?.cluster_id(),
        revision,
        value,
    })
}
