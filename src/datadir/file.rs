//! Helpers for the files that a restore writes.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::error::{IoContext, Result};

pub(super) fn create_private(path: &Path) -> Result<File> {
    let created = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    created.during("create", path)
}

/// The free bytes on the volume of `file`. Some network and memory file systems report no size.
pub(super) fn free_space(file: &File, path: &Path) -> Result<Option<u64>> {
    let volume = rustix::fs::fstatvfs(file).during("inspect", path)?;
    Ok((volume.f_blocks > 0).then(|| volume.f_bavail.saturating_mul(volume.f_frsize)))
}

/// Asks the kernel to start writing `range` out, so that the final sync has little left to do.
pub(super) fn start_writeback(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    if let Some(length) = std::num::NonZeroU64::new(range.end - range.start) {
        // Linux starts writeback for this advice, and keeps the pages that are still dirty.
        // It is only a hint, so a file system that refuses it is no error.
        let advice = rustix::fs::Advice::DontNeed;
        let _ = rustix::fs::fadvise(file, range.start, Some(length), advice);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, range);
}

/// Removes a file or a folder, if it exists.
pub(super) fn remove_all(path: &Path) -> Result<()> {
    let removed = match path.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.during("remove", path),
    }
}

pub(super) fn rename_durably(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).during("create", to)?;
    sync(to.parent().unwrap_or(to))
}

pub(super) fn create_dirs(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.during("create", path)
}

pub(super) fn sync_tree(path: &Path) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path).during("list", path)? {
            sync_tree(&entry.during("list", path)?.path())?;
        }
    }
    sync(path)
}

pub(super) fn sync(path: &Path) -> Result<()> {
    let file = File::open(path).during("open", path)?;
    file.sync_all().during("sync", path)
}
