//! The edits that turn a snapshot into a new cluster's database.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;

use super::bolt::{Editor, TreeBuilder};
use super::compact::{self, KEYS_AT_ONCE, Live};
use super::database::{
    Change, Database, FINISHED_COMPACTION, KeyValue, Position, SCHEDULED_COMPACTION,
};
use super::error::{Error, Result};
use super::leases::Leases;
use super::membership::Membership;
use super::raft::TERM;

/// Leaves etcd room to count on for ever.
const MAX_REVISION: i64 = 1 << 62;

/// A database being edited. Unless it is durable, the file is of no use until [`Draft::commit`].
pub struct Draft {
    editor: Editor,
    keys: TreeBuilder,
    revision: i64,
    meta: BTreeMap<&'static [u8], Vec<u8>>,
    leases: Leases,
    quota: u64,
    /// An append that would pass this size compacts first.
    next_compaction: u64,
    compacted: bool,
}

impl Draft {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(Editor::open(path)?, Leases::default())
    }

    /// After a crash, the file is as of the last [`Draft::flush`] or later.
    pub fn open_durable(path: &Path) -> Result<Self> {
        let editor = Editor::open_durable(path)?;
        let leases = Leases::read(editor.before())?;
        Self::new(editor, leases)
    }

    fn new(editor: Editor, leases: Leases) -> Result<Self> {
        let mut draft = Self {
            revision: Database::new(editor.before().clone())?.revision()?,
            keys: editor.extend("key")?,
            editor,
            meta: BTreeMap::new(),
            leases,
            quota: u64::MAX,
            next_compaction: 0,
            compacted: false,
        };
        draft.schedule_compaction()?;
        Ok(draft)
    }

    /// Makes appends compact often enough to stay within `quota`, while the live keys leave room.
    pub fn set_quota(&mut self, quota: u64) -> Result<()> {
        self.quota = quota;
        self.schedule_compaction()
    }

    /// Puts the next compaction off for good.
    pub fn keep_history(&mut self) {
        self.next_compaction = u64::MAX;
    }

    pub fn was_compacted(&self) -> bool {
        self.compacted
    }

    pub fn revision(&self) -> i64 {
        self.revision
    }

    pub fn size(&self) -> u64 {
        self.editor.size() + self.keys.unwritten()
    }

    /// Adds the next revision, whole. Once the history has grown large, it is compacted first.
    pub fn append(&mut self, revision: i64, changes: &[Change]) -> Result<()> {
        if self.revision.checked_add(1) != Some(revision) || changes.is_empty() {
            return Err(Error::Invalid(format!(
                "revision {revision} with {} changes cannot follow revision {}",
                changes.len(),
                self.revision
            )));
        }
        let bytes = changes.iter().map(|change| match change {
            Change::Put(version) => version.key.len() + version.value.len(),
            Change::Delete(key) => key.len(),
        });
        let grown = self.size() + bytes.sum::<usize>() as u64;
        if grown > self.next_compaction || self.leases.have_piled_up() {
            self.compact()?;
        }
        for (sub, change) in (0..).zip(changes) {
            let (tombstone, stored) = match change {
                Change::Put(version) => (false, version.encode_to_vec()),
                Change::Delete(key) => {
                    let bare = KeyValue {
                        key: key.clone(),
                        ..KeyValue::default()
                    };
                    (true, bare.encode_to_vec())
                }
            };
            let at = Position {
                main: revision,
                sub,
                tombstone,
            };
            self.keys.push(&mut self.editor, &at.encode(), &stored)?;
        }
        self.revision = revision;
        Ok(())
    }

    /// Writes out what has been appended.
    pub fn flush(&mut self) -> Result<()> {
        let keys = std::mem::replace(&mut self.keys, self.editor.replace("key")?);
        self.editor.install("key", keys)?;
        if !self.meta.is_empty() {
            self.editor
                .put_all("meta", std::mem::take(&mut self.meta))?;
        }
        if self.editor.is_durable() && self.leases.take_change() {
            let mut tree = self.editor.replace("lease")?;
            for (id, lease) in self.leases.entries() {
                tree.push(&mut self.editor, &id, &lease)?;
            }
            self.editor.install("lease", tree)?;
        }
        self.editor.commit()?;
        self.keys = self.editor.extend("key")?;
        Ok(())
    }

    /// Drops all history before the present revision, as etcd's compaction and defragmentation do.
    pub fn compact(&mut self) -> Result<()> {
        // The marks go first, so that no crash leaves a database that claims history which it lacks.
        for mark in [SCHEDULED_COMPACTION, FINISHED_COMPACTION] {
            let at = Position::start_of(self.revision);
            self.meta.insert(mark, at.encode());
        }
        self.flush()?;
        let database = Database::new(self.editor.before().clone())?;
        let live = Live::find(&database, i64::MAX, KEYS_AT_ONCE)?;
        drop(database);
        let mut index = 0;
        self.editor.rewrite("key", |entry| {
            let is_live = live.contains(index);
            index += 1;
            if is_live {
                self.leases.keep_for(entry.value)?;
                return Ok(true);
            }
            // A watch may start at the compacted revision, and must see its deletions.
            let at = Position::parse(entry.key)?;
            Ok(at.tombstone && at.main == self.revision)
        })?;
        self.leases.drop_unused();
        self.keys = self.editor.extend("key")?;
        self.compacted = true;
        self.schedule_compaction()
    }

    fn schedule_compaction(&mut self) -> Result<()> {
        let room = self.editor.room()?;
        let room = room.map(|room| room.saturating_sub(self.keys.unwritten()));
        self.next_compaction = match self.editor.is_durable() {
            true => compact::next_size_of_standby(self.size(), self.quota, room),
            false => compact::next_size(self.size(), self.quota, room),
        };
        Ok(())
    }

    /// Records a lease for the keys that are appended from now on, until the next grants.
    /// Without it they would never expire. `ttl` is `None` if the lease had ended before
    /// anyone could ask; it then gets `fallback`, unless its TTL is known from before.
    pub fn grant(&mut self, id: i64, ttl: Option<i64>, fallback: i64) -> Result<()> {
        let (before, ttl) = (self.editor.before(), ttl.or(self.leases.ttl(id)));
        let in_snapshot = || match before.bucket("lease")? {
            Some(bucket) => Ok::<_, Error>(before.get(&bucket, &id.to_be_bytes())?.is_some()),
            None => Ok(false),
        };
        if ttl.is_some() || !in_snapshot()? {
            (self.leases).grant(id, ttl.unwrap_or(fallback), self.revision);
        }
        Ok(())
    }

    /// Moves the revision up to `revision` and marks all before it compacted, so that
    /// a client that watches from an older one is told to read again.
    pub fn raise_revision(&mut self, revision: i64) -> Result<()> {
        if revision <= self.revision {
            return Ok(());
        }
        if revision > MAX_REVISION {
            return Err(Error::Invalid(format!(
                "the revision cannot be raised above {MAX_REVISION}; use a smaller bump"
            )));
        }
        let mark = Position::start_of(revision).encode();
        self.keys.push(&mut self.editor, &mark, &[])?;
        self.meta.insert(SCHEDULED_COMPACTION, mark);
        self.revision = revision;
        Ok(())
    }

    /// Replaces the old cluster's members, and rewinds raft to the new cluster's start.
    pub(super) fn set_membership(&mut self, membership: &Membership) -> Result<()> {
        let members = membership.members().iter();
        let by_hex_id: BTreeMap<_, _> =
            members.map(|m| (format!("{:x}", m.id), m.json())).collect();
        let mut tree = self.editor.replace("members")?;
        for (id, json) in &by_hex_id {
            tree.push(&mut self.editor, id.as_bytes(), json.as_bytes())?;
        }
        self.editor.install("members", tree)?;
        self.clear("members_removed")?;
        let index = by_hex_id.len() as u64;
        self.meta
            .insert(b"consistent_index", index.to_be_bytes().into());
        self.meta.insert(b"term", TERM.to_be_bytes().into());
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        // An alarm of a member that no longer exists would still refuse all writes.
        self.clear("alarm")?;
        // The new cluster would resume the old one's downgrade, during which nobody can join.
        self.remove("cluster", b"downgrade")?;
        self.editor.install("key", self.keys)?;
        self.editor.put_all("meta", self.meta)?;
        let leases = self.leases.entries();
        if leases.len() > 0 {
            self.editor.put_all("lease", leases)?;
        }
        self.editor.commit()
    }

    fn remove(&mut self, bucket: &str, key: &[u8]) -> Result<()> {
        let Some(old) = self.editor.before().bucket(bucket)? else {
            return Ok(());
        };
        let mut entries = self.editor.before().cursor(&old)?;
        let mut rest = self.editor.replace(bucket)?;
        while let Some(entry) = entries.advance()? {
            if entry.key != key {
                rest.push(&mut self.editor, entry.key, entry.value)?;
            }
        }
        self.editor.install(bucket, rest)
    }

    fn clear(&mut self, bucket: &str) -> Result<()> {
        let empty = self.editor.replace(bucket)?;
        self.editor.install(bucket, empty)
    }
}
