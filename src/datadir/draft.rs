//! The edits that turn a snapshot into a new cluster's database.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;

use super::bolt::{Editor, TreeBuilder};
use super::database::{Change, Database, KeyValue, Position, SCHEDULED_COMPACTION};
use super::error::{Error, Result};
use super::membership::Membership;
use super::raft::TERM;

/// Leaves etcd room to count on for ever.
const MAX_REVISION: i64 = 1 << 62;

#[derive(Message)]
struct Lease {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(int64, tag = "2")]
    ttl: i64,
}

/// A database being edited. The file means what it did until [`Draft::commit`].
pub struct Draft {
    editor: Editor,
    keys: TreeBuilder,
    revision: i64,
    meta: BTreeMap<&'static [u8], Vec<u8>>,
    /// TTLs by lease ID, in the order of the bucket.
    leases: BTreeMap<[u8; 8], i64>,
}

impl Draft {
    pub fn open(path: &Path) -> Result<Self> {
        let editor = Editor::open(path)?;
        Ok(Self {
            revision: Database::new(editor.before().clone())?.revision()?,
            keys: editor.extend("key")?,
            editor,
            meta: BTreeMap::new(),
            leases: BTreeMap::new(),
        })
    }

    pub fn revision(&self) -> i64 {
        self.revision
    }

    pub fn size(&self) -> u64 {
        self.editor.size()
    }

    /// Adds the next revision, whole.
    pub fn append(&mut self, revision: i64, changes: &[Change]) -> Result<()> {
        if self.revision.checked_add(1) != Some(revision) || changes.is_empty() {
            return Err(Error::Invalid(format!(
                "revision {revision} with {} changes cannot follow revision {}",
                changes.len(),
                self.revision
            )));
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

    /// Records a lease that appended keys use. Without it they would never expire.
    /// `ttl` is `None` if the lease had ended before anyone could ask; it then gets
    /// `fallback`, unless its TTL is known from before.
    pub fn grant(&mut self, id: i64, ttl: Option<i64>, fallback: i64) -> Result<()> {
        let id = id.to_be_bytes();
        let before = self.editor.before();
        let known = || match before.bucket("lease")? {
            Some(bucket) => Ok::<_, Error>(before.get(&bucket, &id)?.is_some()),
            None => Ok(false),
        };
        if ttl.is_some() || !(self.leases.contains_key(&id) || known()?) {
            self.leases.insert(id, ttl.unwrap_or(fallback));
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
        if !self.leases.is_empty() {
            let leases = self.leases.into_iter().map(|(key, ttl)| {
                let id = i64::from_be_bytes(key);
                (key, Lease { id, ttl }.encode_to_vec())
            });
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
