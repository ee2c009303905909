//! One cluster under test, and all that the campaign knows of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use etcd_client::{Client, GetOptions};

use super::history::{Operation, Reply};
use super::journal::Time;
use super::quorum::{Probe, QuorumChecker};

/// Each write sets this key, and a key of its own under [`WRITES`], to a new number.
pub const REGISTER: &str = "/register";
pub const WRITES: &str = "/ledger/";

pub struct TestCluster {
    pub name: String,
    /// The EtcdCluster of that name and, if it has a standby, that one's.
    pub sites: Vec<String>,
    record: Mutex<Record>,
}

#[derive(Default)]
pub struct Record {
    pub operations: Vec<Operation>,
    pub probe: Probe,
    pub leader: Option<String>,
    pub checker: QuorumChecker,
    /// The members whose disk was wiped or damaged, with the time, until they have served again.
    pub destroyed: BTreeMap<String, Time>,
    pub recoveries: usize,
    /// The cluster ID that the open EtcdRestore replaces.
    pub recovering: Option<u64>,
    /// The tokens that were handed over. The sites take turns as the primary.
    pub tokens: Vec<String>,
    pub switchover: Option<Switchover>,
    /// By the name of each EtcdKeyRestore that is yet to be checked, the recoveries before it.
    pub key_restores: BTreeMap<String, usize>,
    /// Its `spec.version` when it last converged.
    pub version: String,
    /// The cluster IDs that were recovered from, each with the last revision that was saved.
    pub lost: BTreeMap<u64, i64>,
    /// At the last loss of a quorum of disks, the members with a whole disk, and the revisions that they had served.
    pub survivors: BTreeMap<String, i64>,
    /// The acknowledged writes that went with those disks.
    pub lost_with_quorum: BTreeSet<u64>,
}

/// One that is under way.
#[derive(Clone, Copy)]
pub struct Switchover {
    /// The cluster ID that ends with it.
    pub from: u64,
    pub is_handed_over: bool,
}

impl TestCluster {
    pub fn new(name: String, has_standby: bool) -> Self {
        let standby = has_standby.then(|| format!("{name}x"));
        Self {
            sites: [name.clone()].into_iter().chain(standby).collect(),
            name,
            record: Mutex::default(),
        }
    }

    /// The EtcdCluster that serves, or is about to.
    pub fn primary(&self) -> &str {
        &self.sites[self.record().tokens.len() % self.sites.len()]
    }

    pub fn standby(&self) -> Option<&str> {
        let primary = self.primary();
        (self.sites.iter().map(String::as_str)).find(|site| *site != primary)
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no panic under this lock")
    }
}

impl Record {
    /// The acknowledged writes that the cluster must hold.
    pub fn must_hold(&self) -> Vec<Reply> {
        let writes = self.operations.iter().filter(|o| o.wrote.is_some());
        let acknowledged = writes.filter_map(|operation| operation.reply);
        Vec::from_iter(acknowledged.filter(|reply| !self.lost_with_quorum.contains(&reply.value)))
    }

    pub fn cluster_id(&self) -> Option<u64> {
        let mut replies = self.operations.iter().rev().filter_map(|o| o.reply);
        replies.next().map(|reply| reply.cluster_id)
    }

    /// The newest revision that each voter with a whole disk had served by then.
    pub fn served_by_survivors(&self, until: Time) -> BTreeMap<String, i64> {
        let survives = |m| self.probe.voters.contains(m) && !self.destroyed.contains_key(m);
        let reads = (self.operations.iter()).filter(|o| o.end < until && survives(&o.via));
        BTreeMap::from_iter(reads.filter_map(|o| Some((o.via.clone(), o.reply?.revision))))
    }

    /// Whether a recovery or a switchover has yet to replace the cluster.
    pub fn awaits_successor(&self) -> bool {
        let old = self.recovering.or(self.switchover.map(|it| it.from));
        old.is_some() && old == self.cluster_id()
    }

    /// Every voter has its data, and no recovery or switchover is under way.
    pub fn is_whole(&self) -> bool {
        self.whole_disks() == self.probe.voters.len()
            && self.recovering.is_none()
            && self.switchover.is_none()
    }

    pub fn whole_disks(&self) -> usize {
        let voters = self.probe.voters.iter();
        voters.filter(|v| !self.destroyed.contains_key(*v)).count()
    }
}

/// Those of `writes` that one etcd does not hold at their revision.
pub async fn missing(client: &Client, writes: &[Reply]) -> Result<Vec<Reply>> {
    let mut kv = client.kv_client().max_decoding_message_size(1 << 28);
    let all = GetOptions::new().with_prefix().with_keys_only();
    let reply = kv.get(WRITES, Some(all)).await?;
    let held = reply.kvs().iter().map(|kv| (kv.key(), kv.mod_revision()));
    let held: HashMap<_, _> = held.collect();
    let lacks = |write: &&Reply| {
        held.get(format!("{WRITES}{}", write.value).as_bytes()) != Some(&write.revision)
    };
    Ok(writes.iter().filter(lacks).copied().collect())
}
