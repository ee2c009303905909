//! A mounted volume as a store.
//!
//! `object_store`'s own needs hard links, which SMB and FUSE volumes lack, and hides the
//! temporary files that a killed writer leaves, so that nothing could clear them.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::backend::{Backend, Entry, Part, Reply};
use super::buffer::Buffer;

/// Ends the name of a file that is still being written.
pub(super) const PARTIAL_SUFFIX: &str = ".etcd-partial";

pub(super) struct Disk {
    root: PathBuf,
}

impl Disk {
    pub fn open(root: &Path) -> Result<Self> {
        Ok(Self {
            root: std::path::absolute(root)
                .with_context(|| format!("resolve {}", root.display()))?,
        })
    }

    pub fn uri(&self) -> String {
        format!(
            "file://{}",
            self.root.to_string_lossy().trim_end_matches('/')
        )
    }

    fn run<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Reply<'static, T> {
        let path = self.root.join(key);
        Box::pin(async move {
            tokio::task::spawn_blocking(move || work(&path))
                .await?
                .map_err(explain)
        })
    }

    fn children(&self, folder: &str) -> Reply<'static, Vec<(PathBuf, Metadata)>> {
        self.run(folder, |path| {
            let mut children = Vec::new();
            for child in if_found(fs::read_dir(path))?.into_iter().flatten() {
                let path = child?.path();
                children.extend(if_found(fs::metadata(&path))?.map(|metadata| (path, metadata)));
            }
            Ok(children)
        })
    }
}

impl Backend for Disk {
    fn list<'a>(&'a self, folder: &'a str) -> Reply<'a, Vec<Entry>> {
        Box::pin(async {
            let files = self
                .children(folder)
                .await?
                .into_iter()
                .filter(|(_, metadata)| metadata.is_file());
            Ok(files
                .map(|(path, metadata)| entry(&path, &metadata))
                .collect())
        })
    }

    fn subfolders<'a>(&'a self, folder: &'a str) -> Reply<'a, Vec<String>> {
        Box::pin(async {
            let folders = self
                .children(folder)
                .await?
                .into_iter()
                .filter(|(_, metadata)| metadata.is_dir());
            Ok(folders.map(|(path, _)| file_name(&path)).collect())
        })
    }

    fn stat<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Entry>> {
        self.run(key, |path| {
            Ok(if_found(fs::metadata(path))?
                .filter(Metadata::is_file)
                .map(|metadata| entry(path, &metadata)))
        })
    }

    fn get<'a>(&'a self, key: &'a str, limit: u64) -> Reply<'a, Option<Bytes>> {
        self.run(key, move |path| {
            let Some(file) = if_found(File::open(path))? else {
                return Ok(None);
            };
            let mut bytes = Vec::new();
            if file.take(limit.saturating_add(1)).read_to_end(&mut bytes)? as u64 > limit {
                return Err(io::Error::other(format!(
                    "it is larger than the {limit} bytes expected at most"
                )));
            }
            Ok(Some(bytes.into()))
        })
    }

    fn read<'a>(
        &'a self,
        key: &'a str,
        _: &'a Entry,
        range: Range<u64>,
        mut buffer: Buffer,
    ) -> Reply<'a, Buffer> {
        self.run(key, move |path| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(range.start))?;
            let length = range.end - range.start;
            if (file.take(length).read_to_end(&mut buffer)? as u64) < length {
                return Err(io::Error::other("the file shrank while it was read"));
            }
            Ok(buffer)
        })
    }

    fn put<'a>(&'a self, key: &'a str, bytes: Bytes, replace: bool) -> Reply<'a, bool> {
        self.run(key, move |path| {
            let partial = partial_path(path, &super::random_token());
            let written = create(&partial).and_then(|mut file| {
                file.write_all(&bytes)?;
                file.sync_all()?;
                publish(&partial, path, replace)
            });
            if !matches!(written, Ok(true)) {
                let _ = fs::remove_file(&partial);
            }
            written
        })
    }

    fn delete<'a>(&'a self, key: &'a str) -> Reply<'a, ()> {
        self.run(key, remove)
    }

    fn remove_if_empty<'a>(&'a self, folder: &'a str) -> Reply<'a, ()> {
        self.run(folder, |path| fs::remove_dir(path))
    }

    fn start<'a>(&'a self, key: &'a str) -> Reply<'a, String> {
        self.run(key, |path| {
            let upload = super::random_token();
            create(&partial_path(path, &upload))?;
            Ok(upload)
        })
    }

    fn put_part<'a>(&'a self, key: &'a str, upload: &'a str, part: Part) -> Reply<'a, String> {
        let upload = upload.to_owned();
        self.run(key, move |path| {
            let file = OpenOptions::new()
                .write(true)
                .open(partial_path(path, &upload))?;
            file.write_all_at(&part.bytes, part.offset)?;
            // Keeps the disk busy from the start, and dirty pages out of the Pod's memory limit.
            file.sync_data()?;
            Ok(String::new())
        })
    }

    fn complete<'a>(&'a self, key: &'a str, upload: &'a str, _: Vec<String>) -> Reply<'a, ()> {
        let upload = upload.to_owned();
        let published = self.run(key, move |path| {
            publish(&partial_path(path, &upload), path, false)
        });
        Box::pin(async {
            ensure!(
                published.await?,
                "another writer created the file meanwhile; refusing to overwrite it"
            );
            Ok(())
        })
    }

    fn abort<'a>(&'a self, key: &'a str, upload: &'a str) -> Reply<'a, ()> {
        let upload = upload.to_owned();
        self.run(key, move |path| remove(&partial_path(path, &upload)))
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            anyhow!("{error}; enlarge the volume or keep fewer backups")
        }
        ErrorKind::PermissionDenied => anyhow!(
            "{error}; give the folder to user {} or group {}: most drivers apply no fsGroup to a ReadWriteMany claim",
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw()
        ),
        _ => error.into(),
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if_found(fs::remove_file(path)).map(drop)
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn entry(path: &Path, metadata: &Metadata) -> Entry {
    let modified = metadata
        .modified()
        .ok()
        .and_then(|time| time.try_into().ok());
    Entry {
        name: file_name(path),
        size: metadata.len(),
        modified: modified.unwrap_or_default(),
        etag: None,
    }
}

fn partial_path(path: &Path, upload: &str) -> PathBuf {
    // The ID may come from a file in the folder, and must not lead out of it.
    path.with_file_name(format!(".{}{PARTIAL_SUFFIX}", upload.replace('/', "")))
}

fn create(path: &Path) -> io::Result<File> {
    create_parents(path)?;
    // A snapshot holds every Secret of a Kubernetes cluster.
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o640)
        .open(path)
}

fn create_parents(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|parent| !parent.is_dir()) else {
        return Ok(());
    };
    create_parents(parent)?;
    fs::create_dir_all(parent)?;
    sync_parent(parent)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    match path
        .parent()
        .map_or(Ok(()), |parent| File::open(parent)?.sync_all())
    {
        // Some network file systems cannot sync a directory.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        other => other,
    }
}

/// Gives a finished file its name. Says false if that is taken and `replace` is off.
fn publish(partial: &Path, path: &Path, replace: bool) -> io::Result<bool> {
    let flags = if replace {
        RenameFlags::empty()
    } else {
        RenameFlags::NOREPLACE
    };
    match renameat_with(CWD, partial, CWD, path, flags) {
        Ok(()) => {}
        Err(Errno::EXIST) => return Ok(false),
        // NFS takes no flags.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if !replace && path.try_exists()? => {
            return Ok(false);
        }
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => fs::rename(partial, path)?,
        Err(errno) => return Err(errno.into()),
    }
    sync_parent(path).map(|()| true)
}
