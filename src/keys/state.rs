//! The keys of one moment. Memory follows their number; their values are in a scratch file.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::Change;

/// About 1 GiB of memory.
const MAX_KEYS: usize = 5_000_000;
/// Superseded values may take this much of the scratch file, beyond what the present ones take.
const SPARE_BYTES: u64 = 64 << 20;
const SCRATCH: &str = "write a scratch file; make room in TMPDIR";

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Keep,
    Discard,
}

#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
    /// Of the lease, where the backups know it.
    pub ttl: Option<u32>,
    pub size: u64,
    offset: u64,
}

#[derive(Default)]
pub struct State {
    pub revision: i64,
    /// The snapshot that it started from. Empty for a running cluster.
    pub uri: String,
    pub warnings: Vec<String>,
    pub keys: BTreeMap<Box<[u8]>, Version>,
    /// Has no name, so that nothing is left of it however the process ends.
    scratch: Option<File>,
    written: u64,
    in_use: u64,
}

impl State {
    pub fn new(values: Values) -> Result<Self> {
        let scratch = (values == Values::Keep).then(tempfile::tempfile);
        Ok(Self {
            scratch: scratch.transpose().context(SCRATCH)?,
            ..Self::default()
        })
    }

    pub fn apply(&mut self, change: &Change, ttl: Option<i64>) -> Result<()> {
        let old = self.keys.remove(super::key_of(change));
        self.in_use -= old.map_or(0, |old| old.size);
        let Change::Put(new) = change else {
            return Ok(());
        };
        ensure!(
            self.keys.len() < MAX_KEYS,
            "that is more than {MAX_KEYS} keys; choose a longer prefix"
        );
        if self.written > 2 * self.in_use + SPARE_BYTES {
            self.rewrite()?;
        }
        let (size, offset) = (new.value.len() as u64, self.written);
        if let Some(scratch) = &self.scratch {
            scratch.write_all_at(&new.value, offset).context(SCRATCH)?;
            self.written += size;
        }
        self.in_use += size;
        let known = old
            .filter(|old| old.lease == new.lease)
            .and_then(|it| it.ttl);
        let version = Version {
            create_revision: new.create_revision,
            mod_revision: new.mod_revision,
            version: new.version,
            lease: new.lease,
            ttl: ttl.and_then(|ttl| ttl.try_into().ok()).or(known),
            size,
            offset,
        };
        self.keys.insert(new.key[..].into(), version);
        Ok(())
    }

    /// Drops the superseded values, so that the scratch file does not grow with the log.
    fn rewrite(&mut self) -> Result<()> {
        let new = tempfile::tempfile().context(SCRATCH)?;
        self.written = 0;
        for version in self.keys.values_mut() {
            let value = read(self.scratch.as_ref(), version)?;
            new.write_all_at(&value, self.written).context(SCRATCH)?;
            version.offset = self.written;
            self.written += version.size;
        }
        self.scratch = Some(new);
        Ok(())
    }

    pub fn value(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let version = self.keys.get(key);
        (version.map(|it| read(self.scratch.as_ref(), it))).transpose()
    }

    /// Whether `key` has this value, and a lease or none. Which lease does not count.
    pub fn holds(&self, key: &[u8], value: &[u8], lease: i64) -> Result<bool> {
        let may = |it: &Version| it.size == value.len() as u64 && (it.lease == 0) == (lease == 0);
        Ok(self.keys.get(key).is_some_and(may) && self.value(key)?.is_some_and(|it| it == value))
    }

    /// Every key of either state, in order.
    pub fn union<'a>(&'a self, other: &'a Self) -> Vec<&'a [u8]> {
        let more = other.keys.keys().filter(|it| !self.keys.contains_key(*it));
        let mut all = Vec::from_iter(self.keys.keys().chain(more).map(|key| &**key));
        all.sort();
        all
    }

    pub fn agrees_with(&self, other: &Self, key: &[u8]) -> Result<bool> {
        match other.keys.get(key).zip(other.value(key)?) {
            Some((version, value)) => self.holds(key, &value, version.lease),
            None => Ok(!self.keys.contains_key(key)),
        }
    }
}

fn read(scratch: Option<&File>, version: &Version) -> Result<Bytes> {
    let mut value = vec![0; version.size as usize];
    let scratch = scratch.context("the values were not kept")?;
    (scratch.read_exact_at(&mut value, version.offset)).context("read the scratch file")?;
    Ok(value.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datadir::KeyValue;

    #[test]
    fn the_scratch_file_follows_the_present_values() -> Result<()> {
        let mut state = State::new(Values::Keep)?;
        for turn in 0..=200u8 {
            let put = KeyValue {
                key: vec![if turn == 0 { 9 } else { turn % 2 }].into(),
                value: vec![turn; 1 << 20].into(),
                ..KeyValue::default()
            };
            state.apply(&Change::Put(put), None)?;
            assert!(state.written <= SPARE_BYTES + (6 << 20));
        }
        for (key, turn) in [(9, 0), (1, 199), (0, 200)] {
            assert!(state.holds(&[key], &vec![turn; 1 << 20], 0)?);
        }
        Ok(())
    }
}
