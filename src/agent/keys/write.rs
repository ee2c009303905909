//! Writes a plan in small transactions, each only if its keys are still as they were compared.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::plan::{Action, Plan, Step, is_exempt};
use super::report;
use crate::agent::replay::FALLBACK_TTL;
use crate::agent_api::KeyMode;
use crate::etcd::{Commit, GuardedWrite};
use crate::keys::{Live, Scope, State, escape};

/// etcd's default limit.
const MAX_OPERATIONS: usize = 128;
/// Other clients wait while etcd applies one. It takes 1.5 MiB at most.
const MAX_BYTES: u64 = 1 << 20;
/// For one transaction whose leases keep ending, or whose exempt keys keep changing.
const MAX_ATTEMPTS: usize = 20;

struct Writer<'a> {
    mode: KeyMode,
    scope: &'a Scope,
    wanted: &'a State,
    live: &'a Live,
    plan: &'a mut Plan,
    granted: BTreeSet<i64>,
}

pub async fn all(
    mode: KeyMode,
    scope: &Scope,
    groups: Vec<Vec<Step>>,
    wanted: &State,
    live: &Live,
    plan: &mut Plan,
) -> Result<()> {
    let mut writer = Writer {
        mode,
        scope,
        wanted,
        live,
        plan,
        granted: BTreeSet::new(),
    };
    let mut batches = batches(groups, wanted);
    while let Some(batch) = batches.pop_front() {
        let written = writer.write(batch).await;
        let mut rest = written.with_context(|| report::stopped(writer.plan))?;
        if !rest.is_empty() {
            batches.push_front(rest.split_off(rest.len() / 2));
            batches.push_front(rest);
        }
        if mode == KeyMode::Replace && !writer.plan.written_since.is_empty() {
            bail!(report::conflict(writer.plan));
        }
    }
    Ok(())
}

/// Splits a group only if it is too large for a transaction of its own.
fn batches(groups: Vec<Vec<Step>>, wanted: &State) -> VecDeque<Vec<Step>> {
    let size =
        |it: &Step| 2 * it.key.len() as u64 + wanted.keys.get(&it.key).map_or(0, |it| it.size);
    let (mut batches, mut open, mut bytes) = (VecDeque::new(), Vec::new(), 0);
    for group in groups {
        let mut coming = (group.len(), group.iter().map(size).sum());
        for step in group {
            let (count, more) = (coming.0.max(1), size(&step).max(coming.1));
            if !open.is_empty() && (open.len() + count > MAX_OPERATIONS || bytes + more > MAX_BYTES)
            {
                batches.push_back(std::mem::take(&mut open));
                bytes = 0;
            }
            (bytes, coming) = (bytes + size(&step), (0, 0));
            open.push(step);
        }
    }
    batches.extend(Some(open).filter(|open| !open.is_empty()));
    batches
}

impl Writer<'_> {
    /// Gives the batch back if it is too large for this etcd.
    async fn write(&mut self, mut batch: Vec<Step>) -> Result<Vec<Step>> {
        let mut attempts = 0..MAX_ATTEMPTS;
        while let Some(first) = batch.first().map(|step| escape(&step.key)) {
            ensure!(
                attempts.next().is_some(),
                "{first} or a key beside it keeps changing"
            );
            let mut writes = Vec::new();
            for step in &batch {
                writes.push(self.prepare(step).await?);
            }
            // A repeat of one that was committed fails its comparison, and is then recognised.
            match self.live.call(async |it| it.commit(&writes).await).await? {
                Commit::Done(_) => self.plan.done.append(&mut batch),
                Commit::TooLarge if batch.len() > 1 => break,
                Commit::TooLarge => bail!("{first} is too large for etcd; raise max-request-bytes"),
                Commit::LeaseEnded => self.granted.clear(),
                Commit::Conflict => batch = self.compare_again(batch).await?,
            }
        }
        Ok(batch)
    }

    /// A lease gets its old ID, so that a holder that still runs can keep it alive.
    async fn prepare(&mut self, step: &Step) -> Result<GuardedWrite> {
        let version = self.wanted.keys.get(&step.key);
        let lease = version.map_or(0, |it| it.lease);
        if lease != 0 && self.granted.insert(lease) {
            let ttl = version
                .and_then(|it| it.ttl)
                .map_or(FALLBACK_TTL, i64::from);
            (self.live.call(async |it| it.grant_lease(lease, ttl).await)).await?;
        }
        Ok(GuardedWrite {
            key: Bytes::copy_from_slice(&step.key),
            expected: step.expected,
            put: self.wanted.value(&step.key)?.map(|value| (value, lease)),
        })
    }

    /// Returns the steps that are still to be written.
    async fn compare_again(&mut self, batch: Vec<Step>) -> Result<Vec<Step>> {
        let mut rest = Vec::new();
        for step in batch {
            let (key, then) = (&step.key, self.wanted.keys.get(&step.key));
            let now = self.live.get(key, 0).await?;
            let expected = now.as_ref().map_or(0, |it| it.mod_revision);
            let (is_done, lease) = match &now {
                Some(now) => (self.wanted.holds(key, &now.value, now.lease)?, now.lease),
                None => (step.action == Action::Delete, then.map_or(0, |it| it.lease)),
            };
            let value = match &now {
                Some(now) => now.value.clone(),
                None => self.wanted.value(key)?.unwrap_or_default(),
            };
            if is_done {
                self.plan.done.push(step);
            } else if expected == step.expected
                || (self.mode == KeyMode::Replace && is_exempt(self.scope, key, &value, lease))
            {
                rest.push(Step { expected, ..step });
            } else {
                self.plan.written_since.push(step.key);
            }
        }
        // Replace writes nothing more after a conflict.
        if self.mode == KeyMode::Replace && !self.plan.written_since.is_empty() {
            rest.clear();
        }
        Ok(rest)
    }
}
