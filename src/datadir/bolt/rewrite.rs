//! Writes a database anew without some of its entries. Unless the editor is durable, the old file
//! gives up its disk blocks as it is read, so the two together take little more than it did alone.

use std::fs::{self, File};
use std::ops::Range;

use super::editor::Editor;
use super::page;
use super::reader::{Entry, Reader};
use super::tree::TreeBuilder;
use crate::datadir::error::{Error, IoContext, Result};
use crate::datadir::file::{remove_all, rename_durably};

const RELEASE_STEP: u64 = 256 << 10;

impl Editor {
    /// Keeps all that is committed, but for the entries of the bucket `name` that `keep` refuses.
    /// A failure leaves the editor useless and, unless it is durable, the file too.
    pub fn rewrite(&mut self, name: &str, keep: impl FnMut(Entry) -> Result<bool>) -> Result<()> {
        let (old, durable) = (self.before().clone(), self.durable);
        let path = old.path.clone();
        let other = path.with_extension("rewrite");
        if durable {
            remove_all(&other)?;
            *self = Self::create(&other, old.meta.page_size)?;
            self.durable = true;
            if let Err(error) = self.copy(old, name, keep) {
                let _ = fs::remove_file(&other);
                return Err(error);
            }
            rename_durably(&other, &path)?;
            *self = Self::open_durable(&path)?;
            return Ok(());
        }
        fs::rename(&path, &other).during("create", &other)?;
        *self = Self::create(&path, old.meta.page_size)?;
        self.write_back = false;
        // Closed first: NFS keeps an open file under another name.
        self.copy(old, name, keep)?;
        fs::remove_file(&other).during("remove", &other)
    }

    fn copy(
        &mut self,
        old: Reader,
        name: &str,
        mut keep: impl FnMut(Entry) -> Result<bool>,
    ) -> Result<()> {
        let mut buckets = old.cursor(&old.root())?;
        while let Some(listed) = buckets.advance()? {
            let (bucket, is_filtered) = (listed.bucket()?, listed.key == name.as_bytes());
            let mut entries = old.cursor(&bucket)?;
            entries.consumed = (!self.durable).then(Consumed::default);
            let mut tree = TreeBuilder::new(bucket.sequence);
            while let Some(entry) = entries.advance()? {
                if entry.flags & page::BUCKET != 0 {
                    return Err(Error::Foreign("it has nested buckets".into()));
                }
                if !is_filtered || keep(entry)? {
                    tree.push_entry(self, entry)?;
                }
            }
            self.install(listed.key, tree)?;
        }
        self.commit()
    }
}

/// The parts of a file that have been read for the last time.
#[derive(Default)]
pub(super) struct Consumed {
    ranges: Vec<Range<u64>>,
    bytes: u64,
}

impl Consumed {
    pub fn add(&mut self, file: &File, range: Range<u64>) {
        self.bytes += range.end - range.start;
        self.ranges.push(range);
        if self.bytes < RELEASE_STEP {
            return;
        }
        self.ranges.sort_unstable_by_key(|range| range.start);
        self.ranges.dedup_by(|next, run| {
            let touches = next.start == run.end;
            if touches {
                run.end = next.end;
            }
            touches
        });
        for range in self.ranges.drain(..) {
            punch_hole(file, range);
        }
        self.bytes = 0;
    }
}

/// Where the file system cannot do this, the blocks are freed with the file.
fn punch_hole(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{FallocateFlags, fallocate};
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(file, mode, range.start, range.end - range.start);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, range);
}
