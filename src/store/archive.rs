//! The one snapshot among the entries of a zip or tar file. Their names serve only in messages.

use std::cell::Cell;
use std::io::{self, BufRead, Read, Seek};

use anyhow::{Result, anyhow, ensure};
use flate2::{CrcReader, bufread::DeflateDecoder};
use zip::{CompressionMethod, ZipArchive, result::ZipError};

use super::Damaged;
use super::codec::peek;
use super::unpack::{Consumer, HEAD, is_database};

/// bbolt's four first pages.
const SMALLEST_DATABASE: u64 = 4 << 10;
/// Of those in a zip file that are large enough to be one. Looking at each may be a request.
const MAX_CANDIDATES: usize = 100;
/// What a tar file may unpack to beside the snapshot, since all of it is read.
const MAX_OTHER_BYTES: u64 = 1 << 30;
/// The tar reader holds an entry's long name and attributes in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The zip reader holds the whole directory in memory.
const MAX_DIRECTORY_BYTES: u64 = 2 << 20;
const SHOWN: usize = 12;

#[derive(Default)]
struct Listing {
    /// The snapshots, and the first of the other files.
    snapshots: Vec<String>,
    others: Vec<String>,
    files: usize,
}

impl Listing {
    fn add(&mut self, name: &[u8], is_snapshot: bool) {
        let list = match is_snapshot {
            true => &mut self.snapshots,
            false => &mut self.others,
        };
        if list.len() < SHOWN {
            let name = String::from_utf8_lossy(&name[..name.len().min(120)]);
            list.push(format!("{name:?}"));
        }
        self.files += 1;
    }

    fn refuse(&self, what: &str) -> anyhow::Error {
        let mut names = [&self.snapshots[..], &self.others].concat();
        names.truncate(SHOWN);
        let entries = match self.files - names.len() {
            _ if names.is_empty() => "none".into(),
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        };
        anyhow!("the archive {what}; its entries: {entries}")
    }

    fn check(&self) -> Result<()> {
        match self.snapshots.len() {
            0 => Err(self.refuse("holds no etcd snapshot, so name another file")),
            1 => Ok(()),
            _ => Err(self.refuse("holds several etcd snapshots, so unpack the one to restore")),
        }
    }
}

/// Where a zip file has its snapshot.
pub(super) struct ZipEntry {
    start: u64,
    stored_size: u64,
    is_deflated: bool,
    crc: u32,
}

/// By the directory at the file's end: Go's writers give an entry's size only after its data.
pub(super) fn find_in_zip(file: impl Read + Seek) -> Result<ZipEntry> {
    let left = &Cell::new(MAX_DIRECTORY_BYTES);
    let mut archive = match ZipArchive::new(Limited(file, left)) {
        Err(_) if left.get() == 0 => {
            let why = "it is truncated, or holds too many files: unpack the snapshot";
            return Err(Damaged(why.into()).into());
        }
        archive => archive.map_err(explain)?,
    };
    left.set(u64::MAX);
    ensure!(
        !archive.has_duplicate_names(),
        "the zip file has several entries of one name, so unpack the one to restore"
    );
    let (mut listing, mut found, mut candidates) = (Listing::default(), None, 0);
    let entries = archive.metadata();
    for index in 0..archive.len() {
        let entry = entries.entry(index).map_err(explain)?;
        if entry.size() < SMALLEST_DATABASE {
            listing.add(entry.name_raw(), false);
            continue;
        }
        candidates += 1;
        if candidates > MAX_CANDIDATES {
            return Err(listing.refuse("holds too many files, so unpack the snapshot"));
        }
        let (head, file) = peek(archive.by_index(index).map_err(explain)?, HEAD)?;
        listing.add(entry.name_raw(), is_database(&head));
        if is_database(&head) {
            let file = file.into_inner().1;
            found = file.data_start().map(|start| ZipEntry {
                start,
                stored_size: file.compressed_size(),
                is_deflated: file.compression() != CompressionMethod::Stored,
                crc: file.crc32(),
            });
        }
    }
    listing.check()?;
    found.ok_or_else(|| Damaged("its zip directory does not say where the data is".into()).into())
}

fn explain(error: ZipError) -> anyhow::Error {
    match error {
        ZipError::Io(error) => error.into(),
        ZipError::InvalidArchive(why) => {
            Damaged(format!("it is truncated or altered: {why}")).into()
        }
        other => anyhow!("{other}; unpack it first"),
    }
}

impl ZipEntry {
    /// Reads the file from its start, so that a checksum of the whole covers these very bytes.
    pub fn read(&self, mut file: impl BufRead, consume: Consumer) -> Result<()> {
        io::copy(&mut file.by_ref().take(self.start), &mut io::sink())?;
        let stored = file.take(self.stored_size);
        let mut content = CrcReader::new(match self.is_deflated {
            true => Box::new(DeflateDecoder::new(stored)) as Box<dyn Read>,
            false => Box::new(stored),
        });
        consume(&mut content)?;
        ensure!(
            content.crc().sum() == self.crc,
            Damaged("it is altered: the zip entry's checksum does not match".into())
        );
        Ok(())
    }
}

pub(super) fn read_tar(content: impl Read, consume: Consumer) -> Result<()> {
    let (allowed, mut other_bytes) = (Cell::new(MAX_HEADER_BYTES), 0_u64);
    let mut archive = tar::Archive::new(Limited(content, &allowed));
    let mut listing = Listing::default();
    for entry in archive.entries()? {
        let entry = entry?;
        other_bytes += MAX_HEADER_BYTES.saturating_sub(allowed.replace(u64::MAX));
        let (name, size) = (entry.path_bytes().into_owned(), entry.size());
        let is_folder = entry.header().entry_type().is_dir();
        let (head, mut entry) = peek(entry, HEAD)?;
        if !is_folder {
            listing.add(&name, is_database(&head));
        }
        if is_database(&head) && listing.snapshots.len() == 1 {
            consume(&mut entry)?;
        } else {
            other_bytes = other_bytes.saturating_add(size);
            if other_bytes > MAX_OTHER_BYTES {
                return Err(
                    listing.refuse("holds over 1 GiB beside one etcd snapshot, so unpack that")
                );
            }
            io::copy(&mut entry, &mut io::sink())?;
        }
        allowed.set(MAX_HEADER_BYTES);
    }
    listing.check()?;
    // The compression's checksum comes after the padding.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}

/// Fails once more is read than the cell allows.
struct Limited<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.unwrap_or(0));
        left.ok_or_else(|| io::Error::other("a tar header or the padding is over 1 MiB"))?;
        Ok(count)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
