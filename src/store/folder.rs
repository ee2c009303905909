//! One folder of one store, and the plain operations on its objects.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::task::JoinSet;

use super::backend::{Backend, Entry};
use super::buffer::Pool;
use super::disk::Disk;
use super::remote::Remote;
use super::{MIB, client};
use crate::contract::{Checksum, Location, Place};

const RETRY_FOR: Duration = Duration::from_mins(1);
const PARALLEL: usize = 6;
const RANGE_SIZE: usize = 4 * MIB;

/// Cheap to clone. Every request has a deadline and is retried.
#[derive(Clone)]
pub struct Folder {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) parallel: usize,
    /// Such as `s3://bucket`.
    root_uri: String,
    /// Without a slash at either end.
    path: String,
}

impl Folder {
    /// The folder that the location's key names. Sends no request.
    pub fn open(location: &Location) -> Result<Self> {
        Self::at(location, &location.segments()?)
    }

    /// The folder that the location names or lies in and, unless it ends in `/`, the object's name.
    pub fn locate(location: &Location) -> Result<(Self, Option<String>)> {
        let mut segments = location.segments()?;
        let object = if location.names_folder() {
            None
        } else {
            segments.pop()
        };
        Ok((Self::at(location, &segments)?, object.map(str::to_owned)))
    }

    fn at(location: &Location, segments: &[&str]) -> Result<Self> {
        let remote = |client, with_checksums| -> Arc<dyn Backend> {
            Arc::new(Remote::new(
                client,
                with_checksums,
                location.retry_for.unwrap_or(RETRY_FOR),
            ))
        };
        let (root_uri, backend) = match &location.place {
            Place::S3(s3) => {
                let client = client::s3(location, s3, s3.checksum == Checksum::Sha256)?;
                let with_checksums = (s3.checksum == Checksum::Auto)
                    .then(|| client::s3(location, s3, true))
                    .transpose()?;
                (
                    format!("s3://{}", s3.bucket),
                    remote(client, with_checksums),
                )
            }
            Place::Gcs { bucket, endpoint } => (
                format!("gs://{bucket}"),
                remote(client::gcs(location, bucket, endpoint.as_deref())?, None),
            ),
            Place::Azure {
                account,
                container,
                endpoint,
            } => (
                format!("az://{container}"),
                remote(
                    client::azure(location, account, container, endpoint.as_deref())?,
                    None,
                ),
            ),
            Place::Pvc { mount } => {
                let disk = Disk::open(mount)?;
                (disk.uri(), Arc::new(disk) as _)
            }
        };
        Ok(Self {
            backend,
            parallel: location.parallel.unwrap_or(PARALLEL),
            root_uri,
            path: segments.join("/"),
        })
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            path: self.key(name),
            ..self.clone()
        }
    }

    /// The URI of an object or, for an empty name, of the folder.
    pub fn uri(&self, name: &str) -> String {
        format!("{}/{}", self.root_uri, self.key(name))
    }

    pub(super) fn key(&self, name: &str) -> String {
        if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}/{name}", self.path)
        }
    }

    /// The objects directly in the folder, by name. A folder that does not exist has none.
    pub async fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = self
            .backend
            .list(&self.path)
            .await
            .with_context(|| format!("list {}", self.uri("")))?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub async fn subfolders(&self) -> Result<Vec<String>> {
        let mut names = self
            .backend
            .subfolders(&self.path)
            .await
            .with_context(|| format!("list {}", self.uri("")))?;
        names.sort();
        Ok(names)
    }

    pub async fn stat(&self, name: &str) -> Result<Option<Entry>> {
        self.backend
            .stat(&self.key(name))
            .await
            .with_context(|| format!("look for {}", self.uri(name)))
    }

    /// A whole object. One larger than `limit` is an error.
    pub async fn get(&self, name: &str, limit: u64) -> Result<Option<Bytes>> {
        self.backend
            .get(&self.key(name), limit)
            .await
            .with_context(|| format!("read {}", self.uri(name)))
    }

    /// Writes a small object atomically, replacing any other.
    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.backend
            .put(&self.key(name), bytes, true)
            .await
            .map(drop)
            .with_context(|| format!("write {}", self.uri(name)))
    }

    /// Writes a small object atomically. Says false, and changes nothing, if the name is taken.
    /// Where it is taken by the same bytes, either answer is possible.
    pub async fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        self.backend
            .put(&self.key(name), bytes, false)
            .await
            .with_context(|| format!("write {}", self.uri(name)))
    }

    /// Succeeds if the object is already gone.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.backend
            .delete(&self.key(name))
            .await
            .with_context(|| format!("delete {}", self.uri(name)))
    }

    /// Tidying only, so a folder that is in use or cannot be removed is no error.
    pub(super) async fn remove_if_empty(&self) {
        let _ = self.backend.remove_if_empty(&self.path).await;
    }

    /// The object's bytes in order, fetched as parallel ranges that resume where they broke off.
    pub fn read(&self, entry: &Entry) -> BoxStream<'static, Result<Bytes>> {
        let (size, pool) = (entry.size, Pool::new(RANGE_SIZE));
        let source = Arc::new((self.clone(), entry.clone()));
        let fetch = move |start: u64| {
            let (source, buffer) = (source.clone(), pool.take());
            // A set, because it stops its task when dropped.
            let mut task = JoinSet::new();
            task.spawn(async move {
                let (folder, entry) = &*source;
                let range = start..size.min(start + RANGE_SIZE as u64);
                let filled = folder
                    .backend
                    .read(&folder.key(&entry.name), entry, range, buffer)
                    .await;
                filled.with_context(|| format!("read {}", folder.uri(&entry.name)))
            });
            async move {
                Ok(task
                    .join_next()
                    .await
                    .context("the read was lost")???
                    .freeze())
            }
        };
        stream::iter((0..size).step_by(RANGE_SIZE))
            .map(fetch)
            .buffered(self.parallel)
            .boxed()
    }
}
