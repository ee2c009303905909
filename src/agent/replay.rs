//! Appends the log to a database.

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use prost::Message;

use crate::datadir::{Change, Draft, KeyValue};
use crate::store::log::{Revision, Segment};

/// For a lease that had ended before the log agent could ask for its TTL.
const FALLBACK_TTL: i64 = 60;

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
