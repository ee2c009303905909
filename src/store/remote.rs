//! An object store, with a deadline and retries on every request.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::list::PaginatedListOptions;
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStoreExt, PutMode};
use tokio::sync::Mutex;

use super::backend::{Backend, Chunks, Entry, Part, Reply};
use super::buffer::Buffer;
use super::client::{Client, Clients};
use super::retry::{Failure, IDLE_TIMEOUT, retry, within};

/// For a whole listing, and for joining the parts of an upload.
const LONG_TIMEOUT: Duration = Duration::from_mins(10);
/// In bytes a second. Progress is not visible on the way out, so a write has a deadline instead.
const SLOWEST_LINK: u64 = 32 << 10;

pub(super) struct Remote {
    client: Arc<dyn Client>,
    /// Takes over once the store has demanded checksums.
    with_checksums: Option<Arc<dyn Client>>,
    needs_checksums: AtomicBool,
    lacks_conditional_writes: AtomicBool,
    may_have_directories: bool,
    timeout: Duration,
}

impl Remote {
    pub fn new(clients: Clients, timeout: Duration) -> Self {
        Self {
            client: clients.usual,
            with_checksums: clients.with_sha256,
            needs_checksums: false.into(),
            lacks_conditional_writes: false.into(),
            may_have_directories: clients.may_have_directories,
            timeout,
        }
    }

    fn client(&self) -> &dyn Client {
        self.with_checksums
            .as_deref()
            .filter(|_| self.needs_checksums.load(Relaxed))
            .unwrap_or(&*self.client)
    }

    async fn call<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
        &self,
        limit: Duration,
        request: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let attempt = || async { within(limit, request()).await?.map_err(Into::into) };
        retry(self.timeout, attempt).await
    }

    /// The objects and the folders in `folder`. Each page has its own deadline and retries.
    async fn listing(&self, folder: &str) -> Result<(Vec<ObjectMeta>, BTreeSet<Path>)> {
        let folder = Path::parse(folder)?;
        let prefix = (!folder.as_ref().is_empty()).then(|| format!("{folder}/"));
        let (mut objects, mut folders, mut page_token) = (Vec::new(), BTreeSet::new(), None);
        let start = Instant::now();
        loop {
            let request = || {
                let options = PaginatedListOptions {
                    delimiter: Some("/".into()),
                    page_token: page_token.clone(),
                    ..Default::default()
                };
                self.client().list_paginated(prefix.as_deref(), options)
            };
            let page = self.call(IDLE_TIMEOUT, request).await?;
            objects.extend(page.result.objects);
            folders.extend(page.result.common_prefixes);
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok((objects, folders));
            }
            ensure!(
                start.elapsed() < LONG_TIMEOUT,
                "the listing has not ended after {} objects",
                objects.len()
            );
        }
    }

    /// Where keys may list only one folder, Ceph answers 403 for an object that is not there.
    async fn unless_absent<T>(&self, key: &str, reply: Result<T, Failure>) -> Result<Option<T>> {
        if matches!(&reply, Err(failure) if failure.status == Some(403) && !failure.is_archived()) {
            let request = || {
                let options = PaginatedListOptions {
                    delimiter: Some("/".into()),
                    ..Default::default()
                };
                self.client().list_paginated(Some(key), options)
            };
            // The key sorts before all others that start with it.
            if let Ok(page) = self.call(IDLE_TIMEOUT, request).await
                && (page.page_token.is_none_or(|token| token.is_empty())
                    || !page.result.objects.is_empty())
                && (page.result.objects.iter()).all(|object| object.location.as_ref() != key)
            {
                return Ok(None);
            }
        }
        if_found(reply)
    }

    async fn open_range(
        &self,
        path: &Path,
        entry: &Entry,
        range: Range<u64>,
    ) -> Result<GetResult, Failure> {
        let options = GetOptions {
            range: Some(range.into()),
            ..GetOptions::default()
        };
        let reply = within(IDLE_TIMEOUT, self.client().get_opts(path, options)).await??;
        let etag = |etag: &Option<String>| {
            etag.as_deref()
                .map(|etag| etag.trim_matches('"').to_owned())
        };
        if reply.meta.size != entry.size
            || etag(&reply.meta.e_tag)
                .zip(etag(&entry.etag))
                .is_some_and(|(now, before)| now != before)
        {
            return Err(Failure::permanent(
                "the object was replaced while it was read",
            ));
        }
        Ok(reply)
    }

    /// Reads what `buffer` still lacks of `range`, keeping whatever arrives before a failure.
    async fn read_rest(
        &self,
        path: &Path,
        entry: &Entry,
        range: &Range<u64>,
        buffer: &mut Buffer,
    ) -> Result<(), Failure> {
        let rest = range.start + buffer.len() as u64..range.end;
        let reply = self.open_range(path, entry, rest).await?;
        let length = (range.end - range.start) as usize;
        let mut body = reply.into_stream();
        while let Some(bytes) = within(IDLE_TIMEOUT, body.next()).await? {
            let bytes = bytes?;
            if buffer.len() + bytes.len() > length {
                return Err(Failure::permanent(
                    "the store sent more than the range that was asked for",
                ));
            }
            buffer.extend_from_slice(&bytes);
        }
        if buffer.len() < length {
            Err(Failure::transient("the store's reply ended early"))
        } else {
            Ok(())
        }
    }

    async fn write(&self, key: &str, bytes: Bytes, replace: bool) -> Result<bool> {
        let path = Path::parse(key)?;
        loop {
            let conditional = !replace && !self.lacks_conditional_writes.load(Relaxed);
            if !replace && !conditional && self.stat(key).await?.is_some() {
                return Ok(false);
            }
            let had_checksums = self.needs_checksums.load(Relaxed);
            let mode = if conditional {
                PutMode::Create
            } else {
                PutMode::Overwrite
            };
            let request = || {
                self.client()
                    .put_opts(&path, bytes.clone().into(), mode.clone().into())
            };
            let Err(failure) = self.call(transfer_limit(bytes.len() as u64), request).await else {
                return Ok(true);
            };
            match failure.status {
                // A store that forbids overwriting may say so before it looks at the condition.
                Some(304 | 403 | 409 | 412) if conditional => {
                    // Azure answers 409 for a container that is disabled or being deleted, too.
                    let Ok(Some(existing)) = self.stat(key).await else {
                        return Err(failure.into());
                    };
                    // An earlier try may have arrived though its answer did not.
                    let same_size = existing.size == bytes.len() as u64;
                    return Ok(same_size && self.get(key, bytes.len() as u64).await? == Some(bytes));
                }
                Some(400)
                    if !had_checksums
                        && self.with_checksums.is_some()
                        && (failure.mentions("content-md5") || failure.mentions("checksum")) =>
                {
                    self.needs_checksums.store(true, Relaxed);
                }
                Some(400 | 501) if conditional => {
                    self.lacks_conditional_writes.store(true, Relaxed)
                }
                _ => return Err(failure.into()),
            }
        }
    }
}

impl Backend for Remote {
    fn list<'a>(&'a self, folder: &'a str) -> Reply<'a, Vec<Entry>> {
        Box::pin(async move {
            let (mut objects, _) = self.listing(folder).await?;
            // Consoles mark a folder with an empty object of its name.
            objects.retain(|object| object.location.as_ref() != folder);
            Ok(objects.into_iter().map(entry).collect())
        })
    }

    fn subfolders<'a>(&'a self, folder: &'a str) -> Reply<'a, Vec<String>> {
        Box::pin(async {
            let (_, folders) = self.listing(folder).await?;
            Ok(folders
                .iter()
                .filter_map(Path::filename)
                .map(str::to_owned)
                .collect())
        })
    }

    fn stat<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Entry>> {
        Box::pin(async move {
            let path = Path::parse(key)?;
            let reply = self.call(IDLE_TIMEOUT, || self.client().head(&path)).await;
            Ok(self.unless_absent(key, reply).await?.map(entry))
        })
    }

    fn get<'a>(&'a self, key: &'a str, limit: u64) -> Reply<'a, Option<Bytes>> {
        Box::pin(async move {
            let path = Path::parse(key)?;
            let request = || async {
                let reply = within(IDLE_TIMEOUT, self.client().get(&path)).await??;
                if reply.meta.size > limit {
                    return Err(Failure::permanent(format!(
                        "it is larger than the {limit} bytes expected at most"
                    )));
                }
                let limit = transfer_limit(reply.meta.size);
                Ok(within(limit, reply.bytes()).await??)
            };
            let reply = self.call(Duration::MAX, request).await;
            self.unless_absent(key, reply).await
        })
    }

    fn read<'a>(
        &'a self,
        key: &'a str,
        entry: &'a Entry,
        range: Range<u64>,
        buffer: Buffer,
    ) -> Reply<'a, Buffer> {
        Box::pin(async move {
            let path = Path::parse(key)?;
            let buffer = Mutex::new(buffer);
            let attempt = || async {
                let mut buffer = buffer.lock().await;
                let before = buffer.len();
                match self.read_rest(&path, entry, &range, &mut buffer).await {
                    // Progress restarts the time limit.
                    Err(failure) if failure.transient && buffer.len() > before => {
                        tracing::warn!("{failure}; resuming");
                        Ok(())
                    }
                    outcome => outcome,
                }
            };
            while (buffer.lock().await.len() as u64) < range.end - range.start {
                retry(self.timeout, attempt).await?;
            }
            Ok(buffer.into_inner())
        })
    }

    fn stream<'a>(
        &'a self,
        key: &'a str,
        entry: &'a Entry,
        offset: u64,
    ) -> Reply<'a, Option<Chunks>> {
        Box::pin(async move {
            let reply = self
                .open_range(&Path::parse(key)?, entry, offset..entry.size)
                .await?;
            Ok(Some(reply.into_stream().err_into().boxed()))
        })
    }

    fn put<'a>(&'a self, key: &'a str, bytes: Bytes, replace: bool) -> Reply<'a, bool> {
        Box::pin(self.write(key, bytes, replace))
    }

    fn delete<'a>(&'a self, key: &'a str) -> Reply<'a, ()> {
        Box::pin(async move {
            let path = Path::parse(key)?;
            if_found(
                self.call(IDLE_TIMEOUT, || self.client().delete(&path))
                    .await,
            )
            .map(drop)
        })
    }

    /// Deleting a directory fails while it holds anything.
    fn remove_if_empty<'a>(&'a self, folder: &'a str) -> Reply<'a, ()> {
        match self.may_have_directories {
            true => self.delete(folder),
            false => Box::pin(async { Ok(()) }),
        }
    }

    fn start<'a>(&'a self, key: &'a str) -> Reply<'a, String> {
        Box::pin(async move {
            let path = Path::parse(key)?;
            let create = || self.client().create_multipart(&path);
            Ok(self.call(IDLE_TIMEOUT, create).await?)
        })
    }

    fn put_part<'a>(&'a self, key: &'a str, upload: &'a str, part: Part) -> Reply<'a, String> {
        Box::pin(async move {
            let (path, upload) = (Path::parse(key)?, upload.to_owned());
            let request = || {
                self.client()
                    .put_part(&path, &upload, part.index, part.bytes.clone().into())
            };
            Ok(self
                .call(transfer_limit(part.bytes.len() as u64), request)
                .await?
                .content_id)
        })
    }

    fn complete<'a>(
        &'a self,
        key: &'a str,
        upload: &'a str,
        receipts: Vec<String>,
    ) -> Reply<'a, ()> {
        Box::pin(async move {
            let (path, upload) = (Path::parse(key)?, upload.to_owned());
            let parts: Vec<_> = receipts
                .into_iter()
                .map(|content_id| PartId { content_id })
                .collect();
            let (tries, repeated) = (AtomicBool::new(false), AtomicBool::new(false));
            let request = || {
                repeated.store(tries.swap(true, Relaxed), Relaxed);
                self.client()
                    .complete_multipart(&path, &upload, parts.clone())
            };
            match self.call(LONG_TIMEOUT, request).await {
                Ok(_) => Ok(()),
                // An earlier try arrived though its answer did not.
                Err(failure)
                    if failure.is_absent()
                        && repeated.load(Relaxed)
                        && self.stat(key).await?.is_some() =>
                {
                    Ok(())
                }
                Err(failure) => Err(failure.into()),
            }
        })
    }

    fn abort<'a>(&'a self, key: &'a str, upload: &'a str) -> Reply<'a, ()> {
        Box::pin(async move {
            let (path, upload) = (Path::parse(key)?, upload.to_owned());
            if_found(
                self.call(IDLE_TIMEOUT, || {
                    self.client().abort_multipart(&path, &upload)
                })
                .await,
            )
            .map(drop)
        })
    }
}

fn transfer_limit(size: u64) -> Duration {
    IDLE_TIMEOUT + Duration::from_secs(size / SLOWEST_LINK)
}

fn if_found<T>(reply: Result<T, Failure>) -> Result<Option<T>> {
    match reply {
        Err(failure) if failure.is_absent() => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn entry(object: ObjectMeta) -> Entry {
    Entry {
        name: object.location.filename().unwrap_or_default().to_owned(),
        size: object.size,
        modified: Timestamp::from_millisecond(object.last_modified.timestamp_millis())
            .unwrap_or_default(),
        etag: object.e_tag,
    }
}
