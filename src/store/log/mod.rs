//! The log of a backup folder: every revision since a snapshot, in immutable segments
//! under `log/TIMELINE/HOUR/`. Names say what segments hold, so planning needs no key.

mod reader;
mod runs;
mod segment;
mod tail;

pub use reader::Reader;
pub(super) use reader::{fetch, open};
pub use runs::ListedHours;
pub use segment::{Event, Lease, MAX_REVISION_BYTES, Revision, Segment, TARGET_BYTES};

use anyhow::Result;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{Encoder, Folder};
use crate::agent_api::LogPoint;

const ROOT: &str = "log";
const EXTENSIONS: [&str; 4] = ["seg", "seg.zst", "seg.age", "seg.zst.age"];
pub(super) const PARALLEL: usize = 8;
/// Compression and encryption add a little to what does not compress.
pub(super) const MAX_STORED_BYTES: u64 = 2 * segment::MAX_BYTES as u64;

/// One segment, as its name describes it. An empty one, whose `first` is `last + 1`,
/// records that nothing was written for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub first: i64,
    pub last: i64,
    /// In microseconds. Every write acknowledged before this has a revision of at most `last`.
    pub(super) until: i64,
    extension: u8,
}

impl Entry {
    pub fn end(&self) -> LogPoint {
        LogPoint {
            revision: self.last,
            time: Timestamp::from_microsecond(self.until).unwrap_or_default(),
        }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        EXTENSIONS[usize::from(self.extension)].ends_with(".age")
    }

    /// A folder an hour keeps each listing small, however long the log is.
    fn hour(&self) -> String {
        self.end().time.strftime("%Y-%m-%dT%H").to_string()
    }

    pub(super) fn path(&self) -> String {
        let Self {
            first, last, until, ..
        } = self;
        let extension = EXTENSIONS[usize::from(self.extension)];
        format!("{}/{first:019}-{last:019}-{until}.{extension}", self.hour())
    }

    pub(super) fn parse(hour: &str, name: &str) -> Option<Self> {
        let (numbers, extension) = name.split_once('.')?;
        let mut numbers = numbers.split('-').map(|number| number.parse().ok());
        let entry = Self {
            first: numbers.next()??,
            last: numbers.next()??,
            until: numbers.next()??,
            extension: EXTENSIONS.iter().position(|known| *known == extension)? as u8,
        };
        let sane = entry.first - 1 <= entry.last && entry.last < i64::MAX;
        (sane && entry.path() == format!("{hour}/{name}")).then_some(entry)
    }
}

/// The segments of one timeline.
#[derive(Clone)]
pub struct Log {
    pub(super) folder: Folder,
    timeline: u64,
}

impl Log {
    pub fn new(backup_folder: &Folder, timeline: u64) -> Self {
        let folder = backup_folder.child(ROOT).child(&format!("{timeline:x}"));
        Self { folder, timeline }
    }

    pub(super) async fn timelines(backup_folder: &Folder) -> Result<Vec<u64>> {
        let names = backup_folder.child(ROOT).subfolders().await?;
        Ok(names
            .iter()
            .filter_map(|name| parse_timeline(name))
            .collect())
    }

    /// Compresses and encrypts a segment that ends at `end`. This blocks.
    pub fn encode(segment: &Segment, end: LogPoint, encoder: &Encoder) -> Result<(Entry, Bytes)> {
        let extension = format!("seg{}", encoder.suffix());
        let entry = Entry {
            first: end.revision + 1 - segment.revisions.len() as i64,
            last: end.revision,
            until: end.time.as_microsecond(),
            extension: EXTENSIONS
                .iter()
                .position(|known| *known == extension)
                .unwrap_or(0) as u8,
        };
        let mut stored = Vec::new();
        encoder.encode(&mut stored, |plain| {
            Ok(plain.write_all(&segment.to_bytes())?)
        })?;
        Ok((entry, stored.into()))
    }

    /// A repeat is harmless: one name always stands for the same revisions.
    pub async fn write(&self, entry: &Entry, stored: Bytes) -> Result<()> {
        self.folder.create(&entry.path(), stored).await.map(drop)
    }

    pub async fn delete(&self, entry: &Entry) -> Result<()> {
        self.folder.delete(&entry.path()).await
    }

    /// Lists each of these hours, in their order.
    pub(super) fn list(
        &self,
        hours: Vec<String>,
    ) -> impl Stream<Item = Result<(String, Vec<super::Entry>)>> + use<> {
        let folder = self.folder.clone();
        let list = move |hour: String| {
            let folder = folder.child(&hour);
            async move { Ok((hour, folder.list().await?)) }
        };
        stream::iter(hours).map(list).buffered(PARALLEL)
    }

    /// The highest revision and the latest time in the last hour that has a segment.
    pub(super) async fn end(&self) -> Result<Option<LogPoint>> {
        for hour in self.folder.subfolders().await?.iter().rev() {
            let objects = self.folder.child(hour).list().await?;
            let entries = (objects.iter()).filter_map(|object| Entry::parse(hour, &object.name));
            let furthest = entries.reduce(|a, b| Entry {
                last: a.last.max(b.last),
                until: a.until.max(b.until),
                ..a
            });
            if let Some(furthest) = furthest {
                return Ok(Some(furthest.end()));
            }
        }
        Ok(None)
    }

    /// The segments that end at `revision` or later, by first revision.
    pub(super) async fn entries_from(&self, revision: i64) -> Result<Vec<Entry>> {
        let mut hours = std::pin::pin!(self.list(self.folder.subfolders().await?));
        let mut entries = Vec::new();
        while let Some((hour, objects)) = hours.try_next().await? {
            let all = objects
                .iter()
                .filter_map(|it| Entry::parse(&hour, &it.name));
            entries.extend(all.filter(|entry| entry.last >= revision));
        }
        entries.sort();
        Ok(entries)
    }
}

pub(super) fn parse_timeline(hex: &str) -> Option<u64> {
    u64::from_str_radix(hex, 16).ok()
}

#[cfg(test)]
mod tests;
