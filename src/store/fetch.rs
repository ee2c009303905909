//! An object's bytes in order, with bounded memory, by whichever way is faster.
//!
//! One long request is cheapest for a store nearby, and parallel ranges fill a long link. So a
//! read tries the first, and changes to the second for good as soon as that is slow or breaks.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::buffer::Pool;
use super::{Entry, Folder, MIB};

/// Under the 4 MiB to which Linux grows a send buffer, so that a range takes one round trip.
const RANGE_SIZE: usize = 3 * MIB;
/// In bytes a second. A stream must bring this much while it is waited for.
const FAST: f64 = (200 * MIB) as f64;
/// How far a stream may fall behind that, at first and at most.
const FIRST_SLACK: Duration = Duration::from_millis(80);
const MOST_SLACK: Duration = Duration::from_secs(1);

impl Folder {
    /// The object's bytes. The first chunk is a whole range, and a broken transfer resumes.
    pub fn read(&self, entry: &Entry) -> BoxStream<'static, Result<Bytes>> {
        self.read_from(entry, 0)
    }

    pub(super) fn read_from(&self, entry: &Entry, start: u64) -> BoxStream<'static, Result<Bytes>> {
        let source = Source {
            folder: self.clone(),
            entry: entry.clone(),
            pool: Pool::new(RANGE_SIZE),
        };
        let (sender, chunks) = mpsc::channel(1);
        // A set, because it stops its task when dropped.
        let mut task = JoinSet::new();
        task.spawn(async move { source.send_all(start, &sender).await });
        let next = |(mut chunks, mut task): (mpsc::Receiver<Bytes>, JoinSet<Result<()>>)| async move {
            match chunks.recv().await {
                Some(chunk) => Ok(Some((chunk, (chunks, task)))),
                None => task
                    .join_next()
                    .await
                    .context("the read was lost")??
                    .map(|()| None),
            }
        };
        stream::try_unfold((chunks, task), next).boxed()
    }
}

#[derive(Clone)]
struct Source {
    folder: Folder,
    entry: Entry,
    pool: Pool,
}

impl Source {
    async fn send_all(&self, start: u64, chunks: &mpsc::Sender<Bytes>) -> Result<()> {
        let size = self.entry.size;
        let mut offset = size.min(start.saturating_add(RANGE_SIZE as u64));
        self.send_ranges(start..offset, chunks).await?;
        if offset < size
            && let Err(why) = self.send_stream(&mut offset, chunks).await
        {
            tracing::debug!("reading ranges from byte {offset}: {why:#}");
        }
        self.send_ranges(offset..size, chunks).await
    }

    async fn send_stream(&self, offset: &mut u64, chunks: &mpsc::Sender<Bytes>) -> Result<()> {
        let Self { folder, entry, .. } = self;
        let key = folder.key(&entry.name);
        let Some(mut body) =
            timeout(FIRST_SLACK, folder.backend.stream(&key, entry, *offset)).await??
        else {
            return Ok(());
        };
        let mut slack = FIRST_SLACK;
        while *offset < entry.size {
            let asked = Instant::now();
            let chunk = timeout(slack, body.try_next()).await??;
            let chunk = chunk
                .filter(|chunk| chunk.len() as u64 <= entry.size - *offset)
                .context("the reply has the wrong length")?;
            let earned = Duration::from_secs_f64(chunk.len() as f64 / FAST);
            slack = (slack + earned)
                .checked_sub(asked.elapsed())
                .context("the stream is slow")?
                .min(MOST_SLACK);
            *offset += chunk.len() as u64;
            if !chunk.is_empty() {
                chunks.send(chunk).await?;
            }
        }
        Ok(())
    }

    async fn send_ranges(&self, span: Range<u64>, chunks: &mpsc::Sender<Bytes>) -> Result<()> {
        let end = span.end;
        let fetch = |start: u64| {
            let mut task = JoinSet::new();
            task.spawn(
                self.clone()
                    .range(start..end.min(start + RANGE_SIZE as u64)),
            );
            async move {
                task.join_next()
                    .await
                    .ok_or_else(|| anyhow!("the range was lost"))??
            }
        };
        let mut ranges = stream::iter(span.step_by(RANGE_SIZE))
            .map(fetch)
            .buffered(self.folder.parallel * 3 / 2);
        // Room comes first, so that no finished range waits here while another is begun.
        while let Ok(room) = chunks.reserve().await
            && let Some(chunk) = ranges.try_next().await?
        {
            room.send(chunk);
        }
        Ok(())
    }

    async fn range(self, range: Range<u64>) -> Result<Bytes> {
        let Self {
            folder,
            entry,
            pool,
        } = &self;
        let filled = folder
            .backend
            .read(&folder.key(&entry.name), entry, range, pool.take())
            .await;
        Ok(filled
            .with_context(|| format!("read {}", folder.uri(&entry.name)))?
            .freeze())
    }
}
