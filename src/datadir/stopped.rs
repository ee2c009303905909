//! The database of a member whose etcd does not run.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::bolt::Reader;
use super::error::{Error, IoContext, Result};

/// What to do while etcd has the database open.
#[derive(Clone, Copy)]
pub enum IfRunning {
    Wait,
    Fail,
}

/// Holds the lock that etcd needs, so that etcd cannot start and change the member's files.
pub struct LockedDatabase {
    pub path: PathBuf,
    pub file: File,
}

impl LockedDatabase {
    pub fn open(data_dir: &Path, if_running: IfRunning) -> Result<Self> {
        let path = data_dir.join("member/snap/db");
        loop {
            let file = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NoDatabase),
                file => file.during("open", &path)?,
            };
            match (file.try_lock_shared(), if_running) {
                (Err(_), IfRunning::Wait) => file.lock_shared().during("lock", &path)?,
                (Err(TryLockError::WouldBlock), IfRunning::Fail) => return Err(Error::Running),
                // etcd cannot run on a file system without locks.
                (Ok(()) | Err(TryLockError::Error(_)), _) => {}
            }
            // A snapshot from the leader or a defragmentation may have replaced the file meanwhile.
            let locked = file.metadata().during("inspect", &path)?.ino();
            if locked == fs::metadata(&path).during("inspect", &path)?.ino() {
                return Ok(Self { path, file });
            }
        }
    }

    /// Reads every page in use.
    pub fn verify(&self) -> Result<()> {
        Reader::open(&self.path)?.verify()
    }
}
