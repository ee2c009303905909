//! A snapshot on its way out. Receiving, hashing and encoding, and uploading all overlap, and the
//! object appears only once its content has been checked.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use super::backend::Part;
use super::buffer::{Buffer, Pool};
use super::digest::{Hasher, SnapshotHasher};
use super::{Damaged, Digest, Draft, Encoder, MIB};

/// S3's limits. Parts are all of one size, since some S3-compatible stores demand that.
const SMALLEST_PART: usize = 5 * MIB;
const MOST_PARTS: u64 = 10_000;
/// A store whose quickest part takes longer is far away, and gets more parts at once.
const NEAR: Duration = Duration::from_millis(150);
/// Small chunks cross to the encoder's thread together, to wake it less often.
const BATCH: usize = MIB / 4;

pub struct Uploaded {
    pub stored: Digest,
    pub snapshot: Digest,
}

impl Draft {
    /// Uploads etcd's snapshot stream, of about `expected_size` bytes, if its trailer checks out.
    pub async fn upload_snapshot(
        &mut self,
        chunks: impl Stream<Item = Result<Bytes>>,
        encoder: Encoder,
        expected_size: u64,
    ) -> Result<Uploaded> {
        self.upload(chunks, expected_size, move |chunks, parts| {
            let is_plain = encoder.suffix().is_empty();
            let mut output = Hashing {
                inner: parts,
                hasher: (!is_plain).then(Hasher::new),
            };
            let snapshot = encoder.encode(&mut output, |encoded| {
                let mut hasher = SnapshotHasher::new();
                for chunk in chunks {
                    hasher.update(&chunk);
                    encoded.write_all(&chunk)?;
                }
                let (snapshot, has_trailer) =
                    hasher.finish().context("etcd sent a damaged snapshot")?;
                ensure!(
                    has_trailer,
                    "etcd's stream ended after {} bytes, without its hash",
                    snapshot.size
                );
                Ok(snapshot)
            })?;
            Ok(Uploaded {
                stored: output
                    .hasher
                    .map_or_else(|| snapshot.clone(), Hasher::finish),
                snapshot,
            })
        })
        .await
    }

    /// Uploads another store's object as it is, if it has the digest that it should.
    pub(super) async fn upload_copy(
        &mut self,
        chunks: impl Stream<Item = Result<Bytes>>,
        expected: Digest,
    ) -> Result<()> {
        self.upload(chunks, expected.size, move |chunks, parts| {
            let mut hasher = Hasher::new();
            for chunk in chunks {
                hasher.update(&chunk);
                parts.write_all(&chunk)?;
            }
            ensure!(
                hasher.finish() == expected,
                Damaged("its hash is not the one in its manifest".into())
            );
            Ok(())
        })
        .await
    }

    /// Runs `transform` on a thread of its own, between the source and the store.
    async fn upload<T: Send + 'static>(
        &mut self,
        chunks: impl Stream<Item = Result<Bytes>>,
        expected_size: u64,
        transform: impl FnOnce(&mut dyn Iterator<Item = Bytes>, &mut dyn Write) -> Result<T>
        + Send
        + 'static,
    ) -> Result<T> {
        let pool = Pool::new(part_size(expected_size));
        let (batch_sender, mut batches) = mpsc::channel(2);
        let (part_sender, parts) = mpsc::channel(1);
        let mut writer = PartWriter {
            runtime: Handle::current(),
            part: pool.take(),
            pool,
            parts: part_sender,
        };
        let transformer = spawn_blocking(move || {
            let result = transform(
                &mut std::iter::from_fn(|| batches.blocking_recv()),
                &mut writer,
            )?;
            anyhow::Ok((result, writer.part.freeze()))
        });
        // An error at either end comes first, since it is the cause of the thread's own.
        let ((), mut sent) = tokio::try_join!(feed(chunks, batch_sender), self.send_parts(parts))?;
        let (result, last) = transformer.await??;

        let (folder, object) = (self.folder.clone(), self.claim.object.clone());
        let Some(upload) = self.claim.upload.clone() else {
            self.prepare_to_publish(last.len() as u64).await?;
            return if folder.create(&object, last).await? {
                Ok(result)
            } else {
                Err(self.yield_name())
            };
        };
        if !last.is_empty() {
            sent.start(self, &upload, last)?;
        }
        while sent.finish_one().await? {}
        self.prepare_to_publish(sent.size).await?;
        let completed = folder
            .backend
            .complete(&folder.key(&object), &upload, sent.receipts)
            .await;
        completed.with_context(|| format!("complete the upload of {}", folder.uri(&object)))?;
        Ok(result)
    }

    async fn send_parts(&mut self, mut parts: mpsc::Receiver<Bytes>) -> Result<Sent> {
        let mut sent = Sent::default();
        loop {
            tokio::select! {
                biased;
                finished = sent.finish_one(), if !sent.in_flight.is_empty() => drop(finished?),
                part = parts.recv(), if sent.has_room(self.folder.parallel) => {
                    let Some(part) = part else { return Ok(sent) };
                    let upload = match &self.claim.upload {
                        Some(upload) => upload.clone(),
                        None => self.start_upload().await?,
                    };
                    sent.start(self, &upload, part)?;
                }
            }
        }
    }
}

/// Leaves a tenth for the database to grow between being measured and being streamed.
fn part_size(expected_size: u64) -> usize {
    (expected_size.div_ceil(MOST_PARTS / 10 * 9) as usize)
        .next_multiple_of(MIB)
        .max(SMALLEST_PART)
}

/// Copies small chunks together. Freed at once, on the thread that made them, they all reuse the
/// same warm memory.
async fn feed(
    chunks: impl Stream<Item = Result<Bytes>>,
    batches: mpsc::Sender<Bytes>,
) -> Result<()> {
    let mut chunks = std::pin::pin!(chunks);
    let pool = Pool::new(BATCH);
    let mut batch = pool.take();
    while let Some(chunk) = chunks.try_next().await? {
        if chunk.len() > batch.room()
            && batches
                .send(std::mem::replace(&mut batch, pool.take()).freeze())
                .await
                .is_err()
        {
            return Ok(());
        }
        if chunk.len() <= batch.room() {
            batch.extend_from_slice(&chunk);
        } else if batches.send(chunk).await.is_err() {
            return Ok(());
        }
    }
    let _ = batches.send(batch.freeze()).await;
    Ok(())
}

#[derive(Default)]
struct Sent {
    in_flight: JoinSet<Result<(usize, String, Duration)>>,
    quickest: Option<Duration>,
    receipts: Vec<String>,
    size: u64,
}

impl Sent {
    fn has_room(&self, parallel: usize) -> bool {
        let far = self.quickest.is_some_and(|took| took > NEAR);
        self.in_flight.len() < if far { 2 * parallel - 1 } else { parallel }
    }

    fn start(&mut self, draft: &Draft, upload: &str, bytes: Bytes) -> Result<()> {
        let (index, offset) = (self.receipts.len(), self.size);
        ensure!(
            (index as u64) < MOST_PARTS,
            "the snapshot is far larger than etcd said, and needs over {MOST_PARTS} parts"
        );
        self.receipts.push(String::new());
        self.size += bytes.len() as u64;
        let (folder, object, upload) = (
            draft.folder.clone(),
            draft.claim.object.clone(),
            upload.to_owned(),
        );
        self.in_flight.spawn(async move {
            let began = Instant::now();
            let receipt = folder
                .backend
                .put_part(
                    &folder.key(&object),
                    &upload,
                    Part {
                        index,
                        offset,
                        bytes,
                    },
                )
                .await;
            Ok((
                index,
                receipt.with_context(|| format!("write {}", folder.uri(&object)))?,
                began.elapsed(),
            ))
        });
        Ok(())
    }

    /// Says false when no part is in flight.
    async fn finish_one(&mut self) -> Result<bool> {
        let Some(finished) = self.in_flight.join_next().await else {
            return Ok(false);
        };
        let (index, receipt, took) = finished??;
        self.quickest = Some(self.quickest.map_or(took, |quickest| quickest.min(took)));
        self.receipts[index] = receipt;
        Ok(true)
    }
}

/// Cuts a stream into parts, and blocks while the store is behind.
struct PartWriter {
    runtime: Handle,
    pool: Pool,
    part: Buffer,
    parts: mpsc::Sender<Bytes>,
}

impl Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.room() == 0 {
            let stopped = || io::Error::other("the upload stopped");
            let full = std::mem::replace(&mut self.part, Pool::new(0).take());
            self.parts
                .blocking_send(full.freeze())
                .map_err(|_| stopped())?;
            // Waits for the part to be taken, so that just one buffer exists beside those in flight.
            drop(
                self.runtime
                    .block_on(self.parts.reserve())
                    .map_err(|_| stopped())?,
            );
            self.part = self.pool.take();
        }
        let count = bytes.len().min(self.part.room());
        self.part.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Hashing<'a> {
    inner: &'a mut dyn Write,
    hasher: Option<Hasher>,
}

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&bytes[..count]);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
