//! Keys from a running cluster.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout};

use super::{Change, Record, Scope, State, Values, decode_event};
use crate::datadir::KeyValue;
use crate::etcd::{self, Connection, Range, WatchReply};
use crate::objects::Folder;

/// An election, or a member's restart, takes less.
const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// For revisions that are known to exist.
const WATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// etcd counts the rest of the range for each page, so few pages are cheaper.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_KEYS: std::ops::RangeInclusive<usize> = 64..=2000;

pub struct Live {
    pub members: Vec<Connection>,
    current: Cell<usize>,
}

impl Live {
    /// `members` is not empty.
    pub fn new(members: Vec<Connection>) -> Self {
        let current = Cell::new(0);
        Self { members, current }
    }

    /// Repeats `call` on one member after the other while it fails in passing.
    pub async fn call<T>(
        &self,
        call: impl AsyncFn(&Connection) -> etcd::Result<T>,
    ) -> etcd::Result<T> {
        let (mut since, mut failures) = (None, 0);
        loop {
            match call(&self.members[self.current.get()]).await {
                Err(error) if error.is_transient() => {
                    failures += 1;
                    let failing_for = since.get_or_insert_with(Instant::now).elapsed();
                    if failing_for > RETRY_FOR && failures >= self.members.len() {
                        return Err(error);
                    }
                }
                result => return result,
            }
            self.current.update(|at| (at + 1) % self.members.len());
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The cluster's ID and its revision.
    pub async fn revision(&self) -> etcd::Result<(u64, i64)> {
        self.call(async |it| it.cluster_revision().await).await
    }

    /// At `revision`, or now for 0.
    pub async fn get(&self, key: &[u8], revision: i64) -> etcd::Result<Option<KeyValue>> {
        self.first(key, Vec::new(), revision).await
    }

    async fn first(
        &self,
        start: &[u8],
        end: Vec<u8>,
        revision: i64,
    ) -> etcd::Result<Option<KeyValue>> {
        let range = Range {
            start: start.into(),
            end,
            limit: 1,
            revision,
        };
        let page = self.call(async |it| it.page_of_keys(range.clone()).await);
        Ok(page.await?.keys.pop())
    }

    /// The resources that have a key under a kube-apiserver's prefix, at one request each.
    pub async fn folders(&self, prefix: &str, revision: i64) -> Result<Vec<String>> {
        let (mut start, end) = (Vec::from(prefix), end_of(prefix.as_bytes()));
        let mut folders = Vec::new();
        while let Some(found) = self.first(&start, end.clone(), revision).await? {
            let rest = found.key.get(prefix.len()..).unwrap_or_default();
            start = match str::from_utf8(rest).ok().and_then(Folder::split) {
                Some((Folder(folder), _)) => {
                    folders.push(folder.to_owned());
                    end_of(format!("{prefix}{folder}/").as_bytes())
                }
                None => [&found.key[..], &[0]].concat(),
            };
        }
        Ok(folders)
    }

    pub async fn state(&self, scope: &Scope, revision: i64, values: Values) -> Result<State> {
        let (mut keys, mut prefixes) = (scope.keys.clone(), scope.prefixes.clone());
        for objects in &scope.objects {
            let prefix = &objects.prefix;
            let folders = self.folders(prefix, revision).await?;
            for folder in folders.iter().filter(|it| objects.has_folder(Folder(it))) {
                prefixes.push(match (&objects.namespace, &objects.resource) {
                    (Some(namespace), None) => {
                        keys.insert(format!("{prefix}namespaces/{namespace}").into());
                        format!("{prefix}{folder}/{namespace}/").into()
                    }
                    _ => format!("{prefix}{folder}/").into(),
                });
            }
        }
        let mut state = State::new(values)?;
        state.revision = revision;
        for key in &keys {
            if let Some(found) = self.get(key, revision).await? {
                state.apply(&Change::Put(found), None)?;
            }
        }
        for prefix in &prefixes {
            self.read_prefix(prefix, scope, &mut state).await?;
        }
        Ok(state)
    }

    async fn read_prefix(&self, prefix: &[u8], scope: &Scope, state: &mut State) -> Result<()> {
        let mut range = Range {
            // etcd has no empty key, and takes this for the first.
            start: if prefix.is_empty() { &[0] } else { prefix }.into(),
            end: end_of(prefix),
            limit: *PAGE_KEYS.start() as i64,
            revision: state.revision,
        };
        loop {
            let page = self.call(async |it| it.page_of_keys(range.clone()).await);
            let page = page.await?;
            let next = page.keys.last().map(|it| [&it.key[..], &[0]].concat());
            let bytes: usize = page.keys.iter().map(|it| it.value.len()).sum();
            let fitting = PAGE_BYTES.saturating_mul(page.keys.len()) / bytes.max(1);
            range.limit = fitting.clamp(1, *PAGE_KEYS.end()) as i64;
            for version in page.keys.into_iter().filter(|it| scope.contains(&it.key)) {
                state.apply(&Change::Put(version), None)?;
            }
            match next.filter(|_| page.more) {
                Some(next) => range.start = next,
                None => return Ok(()),
            }
        }
    }

    /// The oldest revision that can be read. `now` is one that the cluster has reached.
    pub async fn oldest_revision(&self, now: i64) -> Result<i64> {
        let (mut low, mut high) = (1, now);
        while low < high {
            // Most clusters that have never been compacted are settled by the first read.
            let middle = if low == 1 { 1 } else { low.midpoint(high) };
            match self.get(&[0], middle).await {
                Ok(_) => high = middle,
                Err(etcd::Error::Compacted(_)) => low = middle + 1,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(low)
    }

    /// Visits the changes after the revision `after`, up to `last`, which must exist.
    pub async fn changes(
        &self,
        scope: &Scope,
        after: i64,
        last: i64,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        if after >= last {
            return Ok(());
        }
        // All keys, since only an event shows that a revision has been passed. From one revision
        // early: older releases drop the deletions of a revision that they have compacted to.
        let mut watch = self.call(async |it| it.watch_all(after).await).await?;
        let mut reached = after;
        loop {
            let reply = timeout(WATCH_TIMEOUT, watch.next()).await;
            let silent = || etcd::Error::Timeout(format!("etcd sends no revision after {reached}"));
            let (events, continued) = match reply.map_err(|_| silent())?? {
                WatchReply::Events { events, continued } => (events, continued),
                WatchReply::Compacted(oldest) => {
                    let cause = format!("etcd has compacted its history up to revision {oldest}");
                    return Err(etcd::Error::Compacted(cause).into());
                }
            };
            for event in events {
                let (revision, change) =
                    decode_event(event.is_delete, event.key_value).context("watch etcd")?;
                if revision > last {
                    return Ok(());
                }
                reached = revision;
                let record = Record {
                    revision,
                    time: None,
                    change,
                };
                if revision > after && scope.contains(record.key()) {
                    visit(record)?;
                }
            }
            if reached == last && !continued {
                return Ok(());
            }
        }
    }
}

/// The first key after all those with this prefix.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|&byte| byte < u8::MAX) {
        Some(at) => [&prefix[..at], &[prefix[at] + 1]].concat(),
        None => vec![0],
    }
}
