//! Finds the damage on which etcd dies without saying why.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use prost::Message;

use super::error::{Error, IoContext, Result};
use super::stopped::{IfRunning, LockedDatabase};

/// Far more than etcd takes in one request.
const LONGEST_RECORD: u64 = 32 << 20;
/// A write that a power loss has torn leaves one of these blank.
const SECTOR: usize = 512;

/// Of the write-ahead log.
#[derive(prost::Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(uint32, tag = "2")]
    crc: u32,
    #[prost(bytes = "bytes", tag = "3")]
    data: bytes::Bytes,
}

/// What is wrong with a member's files. It waits for as long as etcd has them open.
/// A file that cannot be read is an error, and no damage.
pub fn find_damage(data_dir: &Path) -> Result<Option<String>> {
    // Held to the end, so that etcd changes neither the database nor the log meanwhile.
    let database = match LockedDatabase::open(data_dir, IfRunning::Wait) {
        Err(Error::NoDatabase) => None,
        database => Some(database?),
    };
    // etcd takes an empty file for a new database.
    if let Some(database) = &database
        && database
            .file
            .metadata()
            .during("inspect", &database.path)?
            .len()
            > 0
    {
        let finding = match database.verify() {
            Ok(()) => None,
            Err(Error::Truncated { actual, expected }) => {
                Some(format!("it has {actual} of {expected} bytes"))
            }
            Err(Error::Damaged(why) | Error::Foreign(why)) => Some(why),
            Err(error) => return Err(error),
        };
        if let Some(why) = finding {
            return Ok(Some(format!("member/snap/db is damaged: {why}")));
        }
    }
    let folder = data_dir.join("member/wal");
    let mut finding = Some("it has no write-ahead log".into());
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(finding),
        entries => entries.during("list", &folder)?,
    };
    for entry in entries {
        let entry = entry.during("list", &folder)?;
        if entry.path().extension() != Some("wal".as_ref()) {
            continue;
        }
        if let Some(flaw) = flaw_in_log(&entry.path()).during("read", &entry.path())? {
            let name = entry.file_name();
            return Ok(Some(format!("member/wal/{} {flaw}", name.display())));
        }
        finding = None;
    }
    Ok(finding)
}

/// etcd itself names a wrong checksum, and mends a last record that is cut short or torn.
fn flaw_in_log(path: &Path) -> io::Result<Option<String>> {
    let (mut log, mut offset, mut count) = (BufReader::new(File::open(path)?), 0, 0);
    while let Some((padded, length)) = next_record(&mut log)? {
        let (head, rest) = padded.split_at(padded.len().min(SECTOR - (offset + 8) % SECTOR));
        let mut sectors = [head].into_iter().chain(rest.chunks(SECTOR));
        if Record::decode(&padded[..length]).is_err() {
            if sectors.any(|sector| sector.iter().all(|byte| *byte == 0)) {
                break;
            }
            return Ok(Some(format!("has a damaged record at byte {offset}")));
        }
        (offset, count) = (offset + 8 + padded.len(), count + 1);
    }
    // etcd gives a file its name only after it has written the CRC record and the metadata record.
    Ok((count < 2).then(|| "has lost its first records".into()))
}

/// With its padding, and its length without. `None` where no whole one follows.
fn next_record(log: &mut impl Read) -> io::Result<Option<(Vec<u8>, usize)>> {
    let mut read = |count: u64| {
        let mut bytes = Vec::new();
        log.take(count).read_to_end(&mut bytes)?;
        io::Result::Ok((bytes.len() as u64 == count).then_some(bytes))
    };
    let frame = read(8)?.and_then(|frame| frame.try_into().ok());
    // The top byte counts the padding, to a multiple of 8.
    let length = frame.map_or(0, u64::from_le_bytes) << 8 >> 8;
    if !(1..=LONGEST_RECORD).contains(&length) {
        return Ok(None);
    }
    Ok(read(length.next_multiple_of(8))?.map(|padded| (padded, length as usize)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;
    use testkit::{local::Etcd, tools};

    #[tokio::test]
    async fn fuzz() -> anyhow::Result<()> {
        let mut etcd = Etcd::start().await?;
        etcd.stop().await?;
        fs::remove_file(etcd.data_dir.join("member/snap/db"))?;
        let path = (etcd.data_dir).join("member/wal/0000000000000000-0000000000000000.wal");
        let mut head = vec![0; 256];
        File::open(&path)?.read_exact(&mut head)?;
        crate::fuzz::run(500, |rng| {
            let mut bytes = head.clone();
            crate::fuzz::mutate(&mut bytes, rng);
            fs::remove_file(&path)
                .and_then(|()| fs::write(&path, bytes))
                .unwrap();
            find_damage(&etcd.data_dir).unwrap().is_none()
        });
        Ok(())
    }

    #[tokio::test]
    async fn damage_is_found_and_an_unreadable_file_is_none() -> anyhow::Result<()> {
        for build in tools::etcds()? {
            let mut etcd = Etcd::new(&build)?.started().await?;
            etcd.client()
                .await?
                .put("key", vec![7; 100_000], None)
                .await?;
            etcd.stop().await?;
            let found = || find_damage(&etcd.data_dir).map(Option::unwrap_or_default);
            let path = |name: &str| etcd.data_dir.join("member").join(name);
            let open = |name| File::options().write(true).open(path(name));
            assert_eq!(found()?, "");

            let log = open("wal/0000000000000000-0000000000000000.wal")?;
            log.write_all_at(&[0; 1024], 50_000)?;
            assert_eq!(found()?, "", "etcd names a wrong checksum");
            // The third record is the first snapshot's.
            let whole = fs::read(path("wal/0000000000000000-0000000000000000.wal"))?;
            let third = (24 + usize::from(whole[16])).next_multiple_of(8) + 8;
            log.write_all_at(&[0xa5; 11], third as u64)?;
            assert!(found()?.contains("has a damaged record at byte"));
            log.write_all_at(&whole[third..][..11], third as u64)?;
            log.set_len(300)?;
            assert_eq!(found()?, "", "etcd mends a log that is cut short");
            log.set_len(30)?;
            assert!(found()?.contains("has lost its first records"));

            let database = open("snap/db")?;
            database.write_all_at(&vec![0; 200_000], 8192)?;
            assert!(found()?.contains("db is damaged: page"));
            database.set_len(8192)?;
            assert!(found()?.contains("it has 8192 of"));
            database.write_all_at(&[0; 8192], 0)?;
            assert!(found()?.contains("db is damaged"));

            fs::remove_file(path("snap/db"))?;
            fs::create_dir(path("snap/db"))?;
            assert!(matches!(found(), Err(Error::Io { .. })));
            fs::remove_dir_all(path(""))?;
            assert_eq!(found()?, "it has no write-ahead log");
            fs::create_dir(path(""))?;
            fs::write(path("wal"), "")?;
            assert!(matches!(found(), Err(Error::Io { .. })));
        }
        Ok(())
    }
}
