//! The log of a backup folder: every revision since a snapshot, in immutable segments
//! under `log/TIMELINE/HOUR/`. Names say what segments hold, so planning needs no key.

mod reader;
mod segment;

pub use reader::Reader;
pub(super) use reader::{fetch, open};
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

    fn parse(hour: &str, name: &str) -> Option<Self> {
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

    /// The segments of each hour, oldest hour first.
    pub(super) async fn hours(
        &self,
    ) -> Result<impl Stream<Item = Result<(String, Vec<Entry>)>> + use<>> {
        let folder = self.folder.clone();
        let list = move |hour: String| {
            let folder = folder.child(&hour);
            async move {
                let objects = folder.list().await?;
                let entries = objects
                    .iter()
                    .filter_map(|object| Entry::parse(&hour, &object.name));
                let entries = entries.collect();
                Ok((hour, entries))
            }
        };
        Ok(stream::iter(self.folder.subfolders().await?)
            .map(list)
            .buffered(PARALLEL))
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

    /// Every segment, by first revision.
    pub(super) async fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries: Vec<_> = self
            .hours()
            .await?
            .map_ok(|(_, entries)| entries)
            .try_concat()
            .await?;
        entries.sort();
        Ok(entries)
    }

    /// The stretches without a hole, in memory that does not grow with their length.
    pub(super) async fn runs(&self) -> Result<Vec<Entry>> {
        let add = |runs: Vec<Entry>, (_, hour): (String, Vec<Entry>)| async {
            Ok(join([runs, hour].concat()))
        };
        self.hours().await?.try_fold(Vec::new(), add).await
    }
}

/// Joins entries that touch or overlap, as those of two agents do.
fn join(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort();
    entries.dedup_by(|next, run| {
        let touches = next.first <= run.last + 1;
        if touches {
            (run.last, run.until) = (run.last.max(next.last), run.until.max(next.until));
        }
        touches
    });
    entries
}

pub(super) fn parse_timeline(hex: &str) -> Option<u64> {
    u64::from_str_radix(hex, 16).ok()
}

#[cfg(test)]
mod tests;
