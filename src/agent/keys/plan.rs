//! Compares the backup with the cluster, and with what was written since the person looked.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::report;
use crate::agent_api::{KeyMode, KeyRestoreJob};
use crate::keys::{Change, Live, Record, Scope, State, Values};
use crate::objects::{self, Head};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Create,
    Change,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub key: Box<[u8]>,
    pub action: Action,
    /// The key's revision when it was compared; 0 if it was absent.
    pub expected: i64,
}

#[derive(Default)]
pub struct Plan {
    pub as_of: i64,
    /// The revision that was compared.
    pub revision: i64,
    pub steps: Vec<Step>,
    /// At first, what an earlier attempt wrote.
    pub done: Vec<Step>,
    /// How many keys differ, where the mode only creates.
    pub existing: u64,
    /// Left alone, since they were written after `as_of`.
    pub written_since: Vec<Box<[u8]>>,
    pub orphans: Vec<Box<[u8]>>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub async fn new(
        job: &KeyRestoreJob,
        scope: &Scope,
        wanted: &State,
        live: &Live,
        revision: i64,
    ) -> Result<Self> {
        let as_of = job.as_of_revision.unwrap_or(revision);
        let present = live.state(scope, revision, Values::Keep).await?;
        // For each key: what its first write since then did, if that is what this restore does.
        let mut written = HashMap::<Box<[u8]>, _>::new();
        live.changes(scope, as_of, revision, |record| {
            if !written.contains_key(record.key()) {
                written.insert(record.key().into(), own_write(job.mode, wanted, &record)?);
            }
            Ok(())
        })
        .await?;
        let mut plan = Self {
            as_of,
            revision,
            warnings: wanted.warnings.clone(),
            ..Self::default()
        };
        plan.done.extend(written.iter().filter_map(|(key, own)| {
            Some(Step {
                key: key.clone(),
                action: (*own)?,
                expected: 0,
            })
        }));
        let mut rewritten = Vec::new();
        for key in wanted.union(&present) {
            let (then, now) = (wanted.keys.get(key), present.keys.get(key));
            let action = match (then, now) {
                (_, None) => Action::Create,
                (None, _) => Action::Delete,
                _ if wanted.agrees_with(&present, key)? => continue,
                _ => Action::Change,
            };
            let is_guarded = || {
                let value = if now.is_some() {
                    present.value(key)?
                } else {
                    wanted.value(key)?
                };
                let lease = now.or(then).map_or(0, |it| it.lease);
                anyhow::Ok(!is_exempt(scope, key, &value.unwrap_or_default(), lease))
            };
            if matches!(written.get(key), Some(Some(_))) {
                rewritten.extend(is_guarded()?.then(|| Box::<[u8]>::from(key)));
            } else if job.mode == KeyMode::Missing && action != Action::Create {
                plan.existing += u64::from(action == Action::Change);
            } else if written.contains_key(key) && is_guarded()? {
                plan.written_since.push(key.into());
            } else {
                plan.steps.push(Step {
                    key: key.into(),
                    action,
                    expected: now.map_or(0, |it| it.mod_revision),
                });
            }
        }
        plan.judge_rewritten(rewritten);
        if job.mode == KeyMode::Replace && !plan.written_since.is_empty() {
            bail!(report::conflict(&plan));
        }
        Ok(plan)
    }

    /// These were as the backup has them, and have been written again. Unless some such write still
    /// stands, nothing shows that there was an earlier attempt.
    fn judge_rewritten(&mut self, keys: Vec<Box<[u8]>>) {
        if keys.len() == self.done.len() {
            self.done.clear();
            self.written_since.extend(keys);
        } else if !keys.is_empty() {
            let (count, some) = (
                keys.len(),
                report::some_of(&keys, report::WARNING_BYTES / 2),
            );
            self.warnings.push(format!(
                "{count} keys were as in the backup, and others have written them again: {some}"
            ));
        }
    }
}

/// Their holders write these all the time, so a restore could never wait for them to rest.
pub fn is_exempt(scope: &Scope, key: &[u8], value: &[u8], lease: i64) -> bool {
    let is_in_leases = scope
        .path(key)
        .is_some_and(|path| path.folder.0 == "leases");
    lease != 0 || (is_in_leases && !matches!(objects::head(value), Head::Other))
}

/// A write that leaves a key as the backup has it counts as this restore's, whoever made it.
fn own_write(mode: KeyMode, wanted: &State, record: &Record) -> Result<Option<Action>> {
    let action = match &record.change {
        Change::Delete(key) if !wanted.keys.contains_key(&key[..]) => Action::Delete,
        Change::Put(new) if wanted.holds(&new.key, &new.value, new.lease)? => match new.version {
            1 => Action::Create,
            _ => Action::Change,
        },
        _ => return Ok(None),
    };
    Ok(Some(action).filter(|_| mode == KeyMode::Replace || action == Action::Create))
}
