//! A data directory in the making. It is built beside its final place and appears
//! there by one rename, so `member/` is either absent or complete.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::error::{Error, IoContext, Result};
use super::file::{create_dirs, create_private, remove_all, rename_durably, sync_tree};
use super::membership::Membership;
use super::raft;
use super::receive::Receiver;

const STAGING: &str = ".restore";
const REPORT: &str = "restore-report.json";

pub struct Staging {
    data_dir: PathBuf,
    root: PathBuf,
    /// The data directory, locked against a second restore until this process ends.
    _lock: File,
}

impl Staging {
    pub fn is_initialized(data_dir: &Path) -> Result<bool> {
        let member = data_dir.join("member");
        member.try_exists().during("inspect", &member)
    }

    /// The report of the restore that made this data directory.
    pub fn saved_report(data_dir: &Path) -> Option<String> {
        fs::read_to_string(data_dir.join("member").join(REPORT)).ok()
    }

    /// Clears what killed runs left. `None` if the directory already holds a member.
    pub fn begin(data_dir: &Path) -> Result<Option<Self>> {
        let _lock = lock(data_dir)?;
        if Self::is_initialized(data_dir)? {
            return Ok(None);
        }
        for entry in fs::read_dir(data_dir).during("list", data_dir)? {
            let entry = entry.during("list", data_dir)?;
            // The download of a killed cozystack/etcd-operator agent, which would take up our room.
            let name = entry.file_name().to_string_lossy().into_owned();
            let stem = name
                .strip_prefix("etcd-restore-")
                .and_then(|n| n.strip_suffix(".db"));
            if stem.is_some_and(|stem| stem.parse::<u32>().is_ok()) {
                fs::remove_file(entry.path()).during("remove", &entry.path())?;
            }
        }
        let staging = Self {
            data_dir: data_dir.into(),
            root: data_dir.join(STAGING),
            _lock,
        };
        staging.clear()?;
        Ok(Some(staging))
    }

    /// Starts the database file, in place of any earlier attempt.
    pub fn receive(&self) -> Result<Receiver> {
        self.clear()?;
        create_dirs(&self.root.join("member/snap"))?;
        Receiver::create(&self.database_path())
    }

    pub fn database_path(&self) -> PathBuf {
        self.root.join("member/snap/db")
    }

    /// Completes the data directory around `draft`, and puts it in place.
    pub fn commit(&self, draft: Draft, membership: &Membership, report: &str) -> Result<()> {
        let member = self.root.join("member");
        complete(&member, draft, membership)?;
        publish(&member, &self.data_dir, report)
    }

    /// A folder that does not exist yet, in which another tool may build the data directory.
    pub fn external_dir(&self) -> PathBuf {
        self.root.join("external")
    }

    /// Puts in place what was built in [`Staging::external_dir`].
    pub fn commit_external(&self, report: &str) -> Result<()> {
        publish(&self.external_dir().join("member"), &self.data_dir, report)
    }

    fn clear(&self) -> Result<()> {
        remove_all(&self.root)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What stays behind is never read, and the next run removes it.
        let _ = self.clear();
    }
}

/// Keeps a second agent out of the data directory for as long as the result is held.
pub(super) fn lock(data_dir: &Path) -> Result<File> {
    create_dirs(data_dir)?;
    let lock = File::open(data_dir).during("open", data_dir)?;
    // A file system that cannot lock a folder is no reason to refuse a restore.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Err(Error::Invalid(format!(
            "another restore is writing to {}; wait for it to end",
            data_dir.display()
        )));
    }
    Ok(lock)
}

/// Gives the database in the folder `member` its members, and its WAL and snap file.
pub(super) fn complete(member: &Path, mut draft: Draft, membership: &Membership) -> Result<()> {
    draft.set_membership(membership)?;
    draft.commit()?;
    create_dirs(&member.join("wal"))?;
    let wal = member.join("wal").join(raft::WAL_NAME);
    let snap = member.join("snap").join(raft::snap_name(membership));
    write(&wal, &raft::wal(membership))?;
    write(&snap, &raft::snap(membership))
}

pub(super) fn publish(member: &Path, data_dir: &Path, report: &str) -> Result<()> {
    write(&member.join(REPORT), report.as_bytes())?;
    sync_tree(member)?;
    rename_durably(member, &data_dir.join("member"))
}

pub(super) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    remove_all(path)?;
    create_private(path)?.write_all(bytes).during("write", path)
}
