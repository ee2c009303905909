//! Writes a database anew without some of its entries. The old file gives up its disk
//! blocks as it is read, so the two together take little more than it did alone.

use std::fs::{self, File};
use std::ops::Range;

use super::editor::Editor;
use super::page;
use super::reader::Entry;
use super::tree::TreeBuilder;
use crate::datadir::error::{Error, IoContext, Result};

const RELEASE_STEP: u64 = 256 << 10;

impl Editor {
    /// Keeps all that is committed, but for the entries of the bucket `name` that `keep` refuses.
    /// A failure leaves no usable database.
    pub fn rewrite(
        &mut self,
        name: &str,
        mut keep: impl FnMut(Entry) -> Result<bool>,
    ) -> Result<()> {
        let old = self.before().clone();
        let backup = old.path.with_extension("old");
        fs::rename(&old.path, &backup).during("create", &backup)?;
        *self = Self::create(&old.path, old.meta.page_size)?;
        self.write_back = false;
        let mut buckets = old.cursor(&old.root())?;
        while let Some(listed) = buckets.advance()? {
            let (bucket, is_filtered) = (listed.bucket()?, listed.key == name.as_bytes());
            let mut entries = old.cursor(&bucket)?;
            entries.consumed = Some(Consumed::default());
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
        // Closed first: NFS keeps an open file under another name.
        drop((buckets, old));
        fs::remove_file(&backup).during("remove", &backup)?;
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
