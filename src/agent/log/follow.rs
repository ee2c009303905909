//! Reads revisions from whichever member has quorum, into the buffer.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use super::buffer::{Buffer, OVERHEAD};
use super::status::{Component, Reporter};
use super::{End, RETRY_PAUSE};
use crate::agent::access;
use crate::agent_api::EtcdAccess;
use crate::etcd::{self, Connection, SnapshotSource, Watch, WatchEvent, WatchReply};
use crate::store::log::{Event, Lease, MAX_REVISION_BYTES};

/// A member that is slower than this is left for another.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A watch is given up if it sends nothing for this long while etcd has newer revisions.
const STALL: SignedDuration = SignedDuration::from_secs(20);
/// After so many watches in a row that delivered nothing, the next revision counts as a gap.
const MAX_EMPTY_WATCHES: u32 = 3;
/// A lease's ID can be used again, so its TTL is not remembered for long.
const LEASE_MEMORY: Duration = Duration::from_secs(10);
const PARALLEL_LOOKUPS: usize = 32;

/// The fields of etcd's `KeyValue` that the agent looks at.
#[derive(Message)]
struct EventHeader {
    #[prost(int64, tag = "3")]
    revision: i64,
    #[prost(int64, tag = "6")]
    lease: i64,
}

/// A member that has quorum does not deliver its revisions.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Undelivered(String);

/// A caught-up member with quorum, a follower if possible. The certificates are read
/// anew each time, since the agent outlives them.
pub async fn choose_member(etcd: &EtcdAccess) -> Result<SnapshotSource> {
    Ok(access::cluster(etcd)?
        .with_timeout(TIMEOUT)
        .snapshot_source()
        .await?)
}

pub struct Follower<'a> {
    pub access: &'a EtcdAccess,
    pub buffer: &'a Buffer,
    pub reporter: &'a Reporter,
    pub reading_interval: Duration,
}

impl Follower<'_> {
    /// Goes on through every failure of a member or of the network.
    pub async fn run(&self, first: Connection) -> End {
        let (mut member, mut empty_watches) = (Ok(first), 0);
        loop {
            let before = self.buffer.revision();
            let error = match async { self.follow(member?).await }.await {
                Ok(end) => return end,
                Err(error) => error,
            };
            self.reporter.fail(Component::Etcd, &error);
            if self.buffer.revision() > before {
                empty_watches = 0;
            } else if error.is::<Undelivered>() && self.buffer.behind_since().is_some() {
                empty_watches += 1;
            }
            if empty_watches == MAX_EMPTY_WATCHES {
                let up_to = before + 1;
                let cause = format!("etcd does not deliver revision {up_to}: {error:#}");
                return End::Gap { up_to, cause };
            }
            sleep(RETRY_PAUSE.min(self.reading_interval)).await;
            member = choose_member(self.access)
                .await
                .map(|source| source.connection);
        }
    }

    async fn follow(&self, member: Connection) -> Result<End> {
        let member = member.with_timeout(TIMEOUT);
        // One revision early: older releases drop the deletions of a revision that they have
        // compacted to, yet let a watch start there.
        let watch = member.watch_all(self.buffer.revision()).await?;
        if watch.cluster_id != self.buffer.timeline {
            return Ok(End::Replan);
        }
        if let Some(end) = self.take_reading(&member).await? {
            return Ok(end);
        }
        self.reporter.succeed(Component::Etcd);
        let readings = async {
            loop {
                sleep(self.reading_interval).await;
                if let Some(end) = self.take_reading(&member).await? {
                    return Ok(end);
                }
            }
        };
        tokio::select! {
            end = readings => end,
            end = self.receive(&member, watch) => end,
        }
    }

    /// Also proves that the member still has quorum, which a quiet watch does not.
    async fn take_reading(&self, member: &Connection) -> Result<Option<End>> {
        let (received, asked) = (self.buffer.revision(), Timestamp::now());
        let (cluster_id, revision) = member.cluster_revision().await?;
        if cluster_id != self.buffer.timeline {
            return Ok(Some(End::Replan));
        }
        if revision < received {
            return Ok(Some(End::Rewound { revision }));
        }
        self.buffer.record_reading(revision, asked);
        self.reporter
            .update(|status| status.etcd_revision = revision);
        // In a switchover, clients wait for the last revisions to reach the other site.
        let is_last = revision == received && !self.buffer.is_empty();
        if is_last && member.has_freeze_alarm().await.unwrap_or(false) {
            self.buffer.hurry();
        }
        Ok(None)
    }

    async fn receive(&self, member: &Connection, mut watch: Watch) -> Result<End> {
        let mut ttls = Ttls {
            known: HashMap::new(),
            since: Instant::now(),
        };
        let mut open = OpenRevision::default();
        loop {
            let (events, continued) = match self.next_reply(&mut watch).await? {
                WatchReply::Events { events, continued } => (events, continued),
                WatchReply::Compacted(revision) => {
                    return Ok(End::Gap {
                        up_to: revision,
                        cause: format!("etcd has compacted its history up to revision {revision}"),
                    });
                }
            };
            let header = |event: &WatchEvent| EventHeader::decode(&event.key_value[..]);
            let headers = events
                .iter()
                .map(header)
                .collect::<Result<Vec<_>, _>>()
                .map_err(|_| Undelivered("etcd sent a malformed event".into()))?;
            ttls.look_up(member, &headers).await?;
            for (
                WatchEvent {
                    is_delete,
                    key_value,
                },
                EventHeader { revision, lease },
            ) in events.into_iter().zip(headers)
            {
                if revision != open.number {
                    self.close(&mut open).await;
                }
                let expected = self.buffer.revision() + 1;
                if revision < expected {
                    continue;
                }
                if revision > expected {
                    let up_to = revision - 1;
                    return Ok(End::Gap {
                        up_to,
                        cause: format!("etcd's watch skipped revisions {expected} to {up_to}"),
                    });
                }
                open.number = revision;
                open.bytes += OVERHEAD + key_value.len();
                if open.bytes > MAX_REVISION_BYTES {
                    let cause = format!(
                        "revision {revision} changes more than the {} MiB that the log takes",
                        MAX_REVISION_BYTES >> 20
                    );
                    return Ok(End::Gap {
                        up_to: revision,
                        cause,
                    });
                }
                open.events.push(Event {
                    is_delete,
                    key_value,
                });
                open.leases
                    .extend(ttls.known.get(&lease).map(|&ttl| Lease { id: lease, ttl }));
            }
            if !continued {
                self.close(&mut open).await;
            }
        }
    }

    async fn next_reply(&self, watch: &mut Watch) -> Result<WatchReply> {
        loop {
            match timeout(STALL.unsigned_abs(), watch.next()).await {
                // Such as a reply past the 2 GiB that etcd sends at most.
                Ok(Err(etcd::Error::Other(cause))) => bail!(Undelivered(cause)),
                Ok(reply) => return Ok(reply?),
                Err(_) => {}
            }
            if self
                .buffer
                .behind_since()
                .is_some_and(|since| Timestamp::now().duration_since(since) > STALL)
            {
                bail!(Undelivered(format!(
                    "etcd has revisions after {}, but its watch has sent nothing for {STALL:#}",
                    self.buffer.revision()
                )));
            }
        }
    }

    async fn close(&self, open: &mut OpenRevision) {
        let OpenRevision { events, leases, .. } = std::mem::take(open);
        if !events.is_empty() {
            self.buffer.push(events, leases).await;
        }
    }
}

/// A revision of which more events may come.
#[derive(Default)]
struct OpenRevision {
    number: i64,
    events: Vec<Event>,
    leases: Vec<Lease>,
    bytes: usize,
}

/// Watches do not carry grants, so each lease is looked up when a key first uses it.
struct Ttls {
    known: HashMap<i64, Option<i64>>,
    since: Instant,
}

impl Ttls {
    async fn look_up(&mut self, member: &Connection, headers: &[EventHeader]) -> Result<()> {
        if self.since.elapsed() > LEASE_MEMORY {
            (self.known, self.since) = (HashMap::new(), Instant::now());
        }
        let is_unknown = |id: &i64| *id != 0 && !matches!(self.known.get(id), Some(Some(_)));
        let mut unknown: Vec<_> = headers
            .iter()
            .map(|header| header.lease)
            .filter(is_unknown)
            .collect();
        unknown.sort_unstable();
        unknown.dedup();
        let look_up = |id| async move { member.granted_ttl(id).await.map(|ttl| (id, ttl)) };
        let found: Vec<_> = stream::iter(unknown)
            .map(look_up)
            .buffer_unordered(PARALLEL_LOOKUPS)
            .try_collect()
            .await?;
        self.known.extend(found);
        Ok(())
    }
}
