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
    /// The cluster IDs that lost a quorum of their disks.
    pub ruined: BTreeSet<u64>,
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
