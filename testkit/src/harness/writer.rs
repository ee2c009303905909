//! A client that writes throughout a test, to show what an application would have seen.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, GetOptions};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::EtcdAccess;
use crate::{TIMEOUT, wait_for};

const PAUSE: Duration = Duration::from_millis(50);
/// After this long the writer gives a write up and dials again, perhaps to another member.
const ATTEMPT: Duration = Duration::from_secs(2);

/// What a [`Writer`] saw.
#[derive(Clone, Debug, Default)]
pub struct Writes {
    pub prefix: String,
    /// Each acknowledged key, with the revision that etcd gave it.
    pub acknowledged: Vec<(String, i64)>,
    pub failed: usize,
    /// The longest time between two acknowledgements.
    pub longest_gap: Duration,
}

/// Writes new keys through the client Service until finished or dropped.
pub struct Writer {
    access: EtcdAccess,
    writes: watch::Receiver<Writes>,
    _task: JoinSet<()>,
}

impl EtcdAccess {
    /// Starts a writer, and returns after its first acknowledged write.
    pub async fn writer(&self) -> Result<Writer> {
        self.writer_with(PAUSE).await
    }

    /// The same with another pause between writes, where many must share a machine.
    pub async fn writer_with(&self, pause: Duration) -> Result<Writer> {
        let (sender, writes) = watch::channel(Writes {
            prefix: format!("/writer/{:08x}/", fastrand::u32(..)),
            ..Writes::default()
        });
        let mut task = JoinSet::new();
        task.spawn(write(self.clone(), sender, pause));
        let mut writer = Writer {
            access: self.clone(),
            writes,
            _task: task,
        };
        writer.wait_for_writes(1).await?;
        Ok(writer)
    }

    /// Checks that every member holds every acknowledged write, at its revision.
    pub async fn verify(&self, writes: &Writes) -> Result<()> {
        let members = self.namespace.members(&self.cluster).await?;
        ensure!(!members.is_empty(), "{} has no members", self.cluster);
        for member in members {
            let check = || async { holds(self.member(&member).await?, writes).await };
            wait_for(&format!("{member} to hold every write"), TIMEOUT, check).await?;
        }
        Ok(())
    }
}

impl Writer {
    /// Waits for `count` more acknowledged writes.
    pub async fn wait_for_writes(&mut self, count: usize) -> Result<()> {
        let target = self.writes.borrow().acknowledged.len() + count;
        let reached = (self.writes).wait_for(|writes| writes.acknowledged.len() >= target);
        let reached = timeout(TIMEOUT, reached).await;
        reached.context("the cluster takes no writes")??;
        Ok(())
    }

    /// What it has seen so far.
    pub fn writes(&self) -> Writes {
        self.writes.borrow().clone()
    }

    /// Stops after one more acknowledged write, so that an outage under way is counted.
    pub async fn stop(mut self) -> Result<Writes> {
        self.wait_for_writes(1).await?;
        Ok(self.writes())
    }

    /// [`Writer::stop`], then [`EtcdAccess::verify`].
    pub async fn finish(self) -> Result<Writes> {
        let access = self.access.clone();
        let writes = self.stop().await?;
        access.verify(&writes).await?;
        Ok(writes)
    }
}

async fn write(access: EtcdAccess, writes: watch::Sender<Writes>, pause: Duration) {
    let prefix = writes.borrow().prefix.clone();
    let (mut connection, mut last) = (None, None);
    for number in 0_u64.. {
        let key = format!("{prefix}{number:08}");
        let put = async {
            let mut client = match connection.take() {
                Some(client) => client,
                None => access.dial_service().await?,
            };
            let reply = client.put(key.as_str(), key.as_str(), None).await?;
            anyhow::Ok((client, reply.header().context("no header")?.revision()))
        };
        match timeout(ATTEMPT, put).await {
            Ok(Ok((client, revision))) => {
                connection = Some(client);
                let gap = last.replace(Instant::now()).map(|last| last.elapsed());
                writes.send_modify(|writes| {
                    writes.acknowledged.push((key, revision));
                    writes.longest_gap = writes.longest_gap.max(gap.unwrap_or_default());
                });
            }
            _ => writes.send_modify(|writes| writes.failed += 1),
        }
        sleep(pause).await;
    }
}

async fn holds(client: Client, writes: &Writes) -> Result<()> {
    // Serializable, to read this member's own copy.
    let own = GetOptions::new().with_prefix().with_serializable();
    let mut kv = client.kv_client().max_decoding_message_size(1 << 28);
    let reply = kv.get(writes.prefix.as_str(), Some(own)).await?;
    let intact = reply.kvs().iter().filter(|pair| pair.key() == pair.value());
    let held: HashMap<_, _> = intact
        .map(|pair| (pair.key(), pair.mod_revision()))
        .collect();
    for (key, revision) in &writes.acknowledged {
        let found = held.get(key.as_bytes());
        ensure!(
            found == Some(revision),
            "{key}, written at {revision}, is at {found:?}"
        );
    }
    Ok(())
}
