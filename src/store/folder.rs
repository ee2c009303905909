//! One folder of one store, and the plain operations on its objects.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;

use super::backend::{Backend, Entry};
use super::catalog::ManifestCache;
use super::disk::Disk;
use super::remote::Remote;
use super::retry::is_unreachable;
use super::{client, endpoint};
use crate::agent_api::{Location, Place};

pub(super) const RETRY_FOR: Duration = Duration::from_mins(1);
const PARALLEL: usize = 6;

/// Cheap to clone. Every request has a deadline and is retried.
#[derive(Clone)]
pub struct Folder {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) parallel: usize,
    pub(super) manifests: ManifestCache,
    /// What to change if a listing fails.
    remedy: Option<Arc<str>>,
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
        let timeout = location.retry_for.unwrap_or(RETRY_FOR);
        let remote = |clients| -> Arc<dyn Backend> { Arc::new(Remote::new(clients, timeout)) };
        let (root_uri, backend) = match &location.place {
            Place::S3(s3) => (
                format!("s3://{}", s3.bucket),
                remote(client::s3(location, s3)?),
            ),
            Place::Gcs { bucket, endpoint } => (
                format!("gs://{bucket}"),
                remote(client::gcs(location, bucket, endpoint.as_deref())?.into()),
            ),
            Place::Azure {
                account,
                container,
                endpoint,
            } => (
                format!("az://{container}"),
                remote(client::azure(
                    location,
                    account,
                    container,
                    endpoint.as_deref(),
                )?),
            ),
            Place::Url => bail!(
                "a folder starts with s3://, gs:// or az://, or is a path, and a URL can only name one snapshot to read; \
                 a service's address goes in S3_ENDPOINT (--s3-endpoint)"
            ),
            Place::Pvc { mount } => {
                let disk = Disk::open(mount)?;
                (disk.uri(), Arc::new(disk) as _)
            }
        };
        let path = segments.join("/");
        Ok(Self {
            backend,
            manifests: ManifestCache::default(),
            remedy: endpoint::remedy(&location.place, &path).map(Into::into),
            parallel: location.parallel.unwrap_or(PARALLEL),
            root_uri,
            path,
        })
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            path: self.key(name),
            manifests: ManifestCache::default(),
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
            .map_err(|error| self.cannot_list(error))?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub async fn subfolders(&self) -> Result<Vec<String>> {
        let mut names = self
            .backend
            .subfolders(&self.path)
            .await
            .map_err(|error| self.cannot_list(error))?;
        names.sort();
        Ok(names)
    }

    /// Where the endpoint may take objects that it cannot list, finds that out.
    pub async fn check_endpoint(&self) -> Result<()> {
        match self.remedy {
            Some(_) => self.list().await.map(drop),
            None => Ok(()),
        }
    }

    fn cannot_list(&self, error: anyhow::Error) -> anyhow::Error {
        let error = error.context(format!("list {}", self.uri("")));
        match &self.remedy {
            Some(remedy) if !is_unreachable(&error) => anyhow!("{error:#}; {remedy}"),
            _ => error,
        }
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
}
