//! A data directory in the making. It is built beside its final place and appears
//! there by one rename, so `member/` is either absent or complete.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::error::{Error, IoContext, Result};
use super::file::create_private;
use super::membership::Membership;
use super::raft;
use super::receive::Receiver;

const STAGING: &str = ".restore";
const REPORT: &str = "restore-report.json";

pub struct Staging {
    data_dir: PathBuf,
    root: PathBuf,
    /// The data directory, locked against a second restore until this process ends.
    lock: File,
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
        create_dirs(data_dir)?;
        let lock = File::open(data_dir).during("open", data_dir)?;
        // A file system that cannot lock a folder is no reason to refuse a restore.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Invalid(format!(
                "another restore is writing to {}; wait for it to end",
                data_dir.display()
            )));
        }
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
            lock,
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
    pub fn commit(&self, mut draft: Draft, membership: &Membership, report: &str) -> Result<()> {
        draft.set_membership(membership)?;
        draft.commit()?;
        let member = self.root.join("member");
        create_dirs(&member.join("wal"))?;
        let wal = member.join("wal").join(raft::WAL_NAME);
        let snap = member.join("snap").join(raft::snap_name(membership));
        for (path, bytes) in [(wal, raft::wal(membership)), (snap, raft::snap(membership))] {
            create_private(&path)?
                .write_all(&bytes)
                .during("write", &path)?;
        }
        self.publish(&member, report)
    }

    /// A folder that does not exist yet, in which another tool may build the data directory.
    pub fn external_dir(&self) -> PathBuf {
        self.root.join("external")
    }

    /// Puts in place what was built in [`Staging::external_dir`].
    pub fn commit_external(&self, report: &str) -> Result<()> {
        self.publish(&self.external_dir().join("member"), report)
    }

    fn publish(&self, member: &Path, report: &str) -> Result<()> {
        let path = member.join(REPORT);
        create_private(&path)?
            .write_all(report.as_bytes())
            .during("write", &path)?;
        sync_tree(member)?;
        let target = self.data_dir.join("member");
        fs::rename(member, &target).during("create", &target)?;
        self.lock.sync_all().during("sync", &self.data_dir)
    }

    fn clear(&self) -> Result<()> {
        match fs::remove_dir_all(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.during("remove", &self.root),
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What stays behind is never read, and the next run removes it.
        let _ = self.clear();
    }
}

fn create_dirs(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.during("create", path)
}

fn sync_tree(path: &Path) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path).during("list", path)? {
            sync_tree(&entry.during("list", path)?.path())?;
        }
    }
    let file = File::open(path).during("open", path)?;
    file.sync_all().during("sync", path)
}
