//! Appends the log to a database.

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use prost::Message;

use crate::datadir::{Change, Draft, KeyValue};
use crate::store::log::{Revision, Segment};

/// For a lease that had ended before the log agent could ask for its TTL.
pub const FALLBACK_TTL: i64 = 60;

/// Appends the revisions that `draft` lacks, up to `last`.
pub fn segment(draft: &mut Draft, segment: &Segment, last: i64) -> Result<()> {
    for lease in &segment.leases {
        // One that only a later revision uses has no keys here, and expires unnoticed.
        draft.grant(lease.id, lease.ttl, FALLBACK_TTL)?;
    }
    let wanted = draft.revision() + 1..=last;
    for revision in (segment.revisions.iter()).filter(|it| wanted.contains(&it.number)) {
        draft.append(revision.number, &changes(revision)?)?;
    }
    Ok(())
}

fn changes(revision: &Revision) -> Result<Vec<Change>> {
    let changes = revision.events.iter().map(|event| {
        let version = KeyValue::decode(event.key_value.clone());
        let version = version
            .map_err(|_| anyhow!("revision {} of the log cannot be decoded", revision.number))?;
        Ok(if event.is_delete {
            Change::Delete(version.key)
        } else {
            Change::Put(version)
        })
    });
    changes.collect()
}

/// The next whole second, which is what a cluster's status can hold.
pub fn after(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + 1).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent_api::{Codecs, Compression, Location, LogPoint, Place};
    use crate::datadir::{Database, StandbyDir, Trailer};
    use crate::fuzz;
    use crate::store::log::{Event, Lease, Log};
    use crate::store::{Encoder, Folder, Identities};
    use std::io::Write;

    fn sample(after: i64, rng: &mut fastrand::Rng) -> Segment {
        let revision = |number| {
            let version = KeyValue {
                key: vec![rng.alphabetic() as u8; rng.usize(1..40)].into(),
                mod_revision: number,
                lease: fuzz::edge(rng),
                ..KeyValue::default()
            };
            let event = Event {
                is_delete: rng.u8(..4) == 0,
                key_value: version.encode_to_vec().into(),
            };
            Revision {
                number,
                not_before: fuzz::edge(rng),
                not_after: fuzz::edge(rng),
                events: vec![event],
            }
        };
        let revisions = (after + 1..after + 5).map(revision).collect();
        let leases = vec![Lease {
            id: fuzz::edge(rng),
            ttl: Some(fuzz::edge(rng)),
        }];
        Segment {
            timeline: 1,
            revisions,
            leases,
        }
    }

    /// A segment is altered before it gets its hash, or as it is stored.
    async fn store_and_replay(draft: &mut Draft, rng: &mut fastrand::Rng) -> Result<()> {
        let (root, after) = (tempfile::tempdir()?, draft.revision());
        let place = Place::Pvc {
            mount: root.path().into(),
        };
        let log = Log::new(&Folder::open(&Location::new(place, ""))?, 1);
        let (mut bytes, is_in_store) = (sample(after, rng).encode_to_vec(), rng.u8(..4) == 0);
        if !is_in_store {
            fuzz::mutate(&mut bytes, rng);
        }
        let end = LogPoint {
            revision: after + 4,
            time: Timestamp::now(),
        };
        let compression = [Compression::None, Compression::Zstd][rng.usize(..2)];
        let encoder = Encoder::new(&Codecs {
            compression,
            recipients: Vec::new(),
        })?;
        let (entry, stored) = Log::encode(&Segment::decode(&bytes[..])?, end, &encoder)?;
        let mut stored = stored.to_vec();
        if is_in_store {
            fuzz::mutate(&mut stored, rng);
        }
        log.write(&entry, stored.into()).await?;
        let (mut reader, end) =
            (log.tail(after, &Identities::default()).await?).ok_or(anyhow!("no log"))?;
        while let Some(next) = reader.next().await? {
            segment(draft, &next, end.revision)?;
        }
        Ok(())
    }

    #[test]
    fn fuzz() -> Result<()> {
        let snapshot = zstd::decode_all(&include_bytes!("../../testdata/etcd-3.5.db.zst")[..])?;
        let scratch = tempfile::tempdir()?;
        let (generation, mut receiver) = StandbyDir::open(scratch.path())?.0.begin()?;
        receiver.write_all(&snapshot)?;
        receiver.finish(Trailer::Verified)?;
        let (path, runtime) = (
            generation.database_path(),
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?,
        );
        let plain = std::fs::read(&path)?;
        fuzz::run(300, |rng| {
            std::fs::remove_file(&path)
                .and_then(|()| std::fs::write(&path, &plain))
                .unwrap();
            let mut draft = Draft::open(&path).unwrap();
            let is_replayed = runtime.block_on(store_and_replay(&mut draft, rng)).is_ok();
            if is_replayed {
                draft.commit().unwrap();
                Database::open(&path).unwrap().verify().unwrap();
            }
            is_replayed
        });
        Ok(())
    }
}
