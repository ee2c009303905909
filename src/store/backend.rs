//! What a store must be able to do. Keys are whole paths without a leading slash.

use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use jiff::Timestamp;

use super::buffer::Buffer;

pub(super) type Reply<'a, T> = BoxFuture<'a, Result<T>>;

pub(super) type Chunks = BoxStream<'static, Result<Bytes>>;

/// One object of a folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    /// By the store's clock.
    pub modified: Timestamp,
    pub(super) etag: Option<String>,
}

/// One piece of an unfinished upload.
pub(super) struct Part {
    pub index: usize,
    pub offset: u64,
    pub bytes: Bytes,
}

pub(super) trait Backend: Send + Sync {
    /// The objects directly under `folder`.
    fn list<'a>(&'a self, folder: &'a str) -> Reply<'a, Vec<Entry>>;
    fn subfolders<'a>(&'a self, folder: &'a str) -> Reply<'a, Vec<String>>;
    fn stat<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Entry>>;
    /// A whole object of at most `limit` bytes.
    fn get<'a>(&'a self, key: &'a str, limit: u64) -> Reply<'a, Option<Bytes>>;
    /// Fills the empty `buffer` with `range` of the object that `entry` describes.
    fn read<'a>(
        &'a self,
        key: &'a str,
        entry: &'a Entry,
        range: Range<u64>,
        buffer: Buffer,
    ) -> Reply<'a, Buffer>;
    /// The object from `offset` on in one request that is not retried, where that costs less than ranges.
    fn stream<'a>(
        &'a self,
        _key: &'a str,
        _entry: &'a Entry,
        _offset: u64,
    ) -> Reply<'a, Option<Chunks>> {
        Box::pin(async { Ok(None) })
    }
    /// Writes a whole object at once. Says false if it exists and `replace` is off.
    fn put<'a>(&'a self, key: &'a str, bytes: Bytes, replace: bool) -> Reply<'a, bool>;
    /// Succeeds if the object is already gone.
    fn delete<'a>(&'a self, key: &'a str) -> Reply<'a, ()>;

    /// For a store that keeps a folder which has no objects.
    fn remove_if_empty<'a>(&'a self, _folder: &'a str) -> Reply<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Starts an upload that stays invisible until it is completed, and returns its ID.
    fn start<'a>(&'a self, key: &'a str) -> Reply<'a, String>;
    /// Returns the part's receipt.
    fn put_part<'a>(&'a self, key: &'a str, upload: &'a str, part: Part) -> Reply<'a, String>;
    fn complete<'a>(
        &'a self,
        key: &'a str,
        upload: &'a str,
        receipts: Vec<String>,
    ) -> Reply<'a, ()>;
    /// Succeeds if the upload is already gone.
    fn abort<'a>(&'a self, key: &'a str, upload: &'a str) -> Reply<'a, ()>;
}
