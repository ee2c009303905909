//! One cluster under test, and all that the campaign knows of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use etcd_client::{Client, GetOptions};

use super::blame::{Census, Judge};
use super::history::{Operation, Reply};
use super::journal::Time;

/// Each write sets this key, and a key of its own under [`LEDGER`], to a new number.
pub const REGISTER: &str = "/register";
pub const LEDGER: &str = "/ledger/";

pub struct Subject {
    pub name: String,
    record: Mutex<Record>,
}

#[derive(Default)]
pub struct Record {
    pub operations: Vec<Operation>,
    pub census: Census,
    pub leader: Option<String>,
    pub judge: Judge,
    /// The members whose disk was wiped or damaged, with the time, until they have served again.
    pub destroyed: BTreeMap<String, Time>,
    pub recoveries: usize,
    /// The cluster ID that the open EtcdRestore replaces.
    pub recovering: Option<u64>,
    /// The cluster IDs that were recovered from, each with the last revision that was saved.
    pub ruined: BTreeMap<u64, i64>,
    /// At the last ruin, the members with a whole disk, and the revisions that they had served.
    pub survivors: BTreeMap<String, i64>,
    /// The acknowledged writes that went with those disks.
    pub forfeited: BTreeSet<u64>,
}

impl Subject {
    pub fn new(name: String) -> Self {
        let record = Mutex::default();
        Self { name, record }
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no panic under this lock")
    }
}

impl Record {
    /// The acknowledged writes that the cluster owes.
    pub fn owed(&self) -> Vec<Reply> {
        let writes = self.operations.iter().filter(|o| o.wrote.is_some());
        let acknowledged = writes.filter_map(|operation| operation.reply);
        Vec::from_iter(acknowledged.filter(|reply| !self.forfeited.contains(&reply.value)))
    }

    pub fn cluster_id(&self) -> Option<u64> {
        let mut replies = self.operations.iter().rev().filter_map(|o| o.reply);
        replies.next().map(|reply| reply.cluster_id)
    }

    /// The newest revision that each voter with a whole disk had served by then.
    pub fn served_by_survivors(&self, until: Time) -> BTreeMap<String, i64> {
        let survives = |m| self.census.voters.contains(m) && !self.destroyed.contains_key(m);
        let reads = (self.operations.iter()).filter(|o| o.end < until && survives(&o.via));
        BTreeMap::from_iter(reads.filter_map(|o| Some((o.via.clone(), o.reply?.revision))))
    }

    /// Whether the cluster that lost its disks has yet to be replaced.
    pub fn is_in_ruins(&self) -> bool {
        self.recovering.is_some() && self.recovering == self.cluster_id()
    }

    pub fn whole_disks(&self) -> usize {
        let voters = self.census.voters.iter();
        voters.filter(|v| !self.destroyed.contains_key(*v)).count()
    }
}

/// Those of `writes` that one etcd does not hold at their revision.
pub async fn missing(client: &Client, writes: &[Reply]) -> Result<Vec<Reply>> {
    let mut kv = client.kv_client().max_decoding_message_size(1 << 28);
    let all = GetOptions::new().with_prefix().with_keys_only();
    let reply = kv.get(LEDGER, Some(all)).await?;
    let held = reply.kvs().iter().map(|kv| (kv.key(), kv.mod_revision()));
    let held: HashMap<_, _> = held.collect();
    let lacks = |write: &&Reply| {
        held.get(format!("{LEDGER}{}", write.value).as_bytes()) != Some(&write.revision)
    };
    Ok(writes.iter().filter(lacks).copied().collect())
}
