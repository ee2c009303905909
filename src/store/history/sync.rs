//! Keeps the log in step with the snapshots, through retention and copies.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::store::disk::PARTIAL_SUFFIX;
use crate::store::log::{Entry, Log, MAX_STORED_BYTES, PARALLEL, open, parse_timeline};
use crate::store::{Catalog, Folder, Identities};

/// Up to this many segments are copied in order, so that a routine copy which is cut short
/// leaves no hole. A first copy of a long log would take hours that way.
const COPIED_IN_ORDER: usize = 1000;

/// The revision from which the oldest snapshot of a timeline needs the log.
fn needed_from(catalog: &Catalog, timeline: u64) -> Option<i64> {
    let snapshots = catalog
        .manifests
        .iter()
        .filter(|snapshot| parse_timeline(&snapshot.timeline) == Some(timeline));
    snapshots.map(|snapshot| snapshot.revision.at_least).min()
}

/// Deletes the segments that none of the folder's snapshots leads to.
pub async fn prune_log(folder: &Folder) -> Result<()> {
    let timelines = Log::timelines(folder).await?;
    if timelines.is_empty() {
        return Ok(());
    }
    // Read second: a timeline's log starts after its first snapshot, so none is taken for an orphan.
    let catalog = Catalog::read(folder).await?;
    if catalog.manifests.is_empty() || !catalog.unreadable.is_empty() {
        return Ok(());
    }
    // A locked segment must not keep the others.
    let mut refusal = None;
    for timeline in timelines {
        let (log, needed) = (
            Log::new(folder, timeline),
            needed_from(&catalog, timeline).unwrap_or(i64::MAX),
        );
        let mut hours = std::pin::pin!(log.hours().await?);
        while let Some((hour, entries)) = hours.try_next().await? {
            let (expired, retained): (Vec<_>, Vec<_>) =
                entries.into_iter().partition(|entry| entry.last < needed);
            let delete = |entry: Entry| {
                let log = &log;
                async move { log.delete(&entry).await }
            };
            let mut deletions = stream::iter(expired).map(delete).buffer_unordered(PARALLEL);
            while let Some(outcome) = deletions.next().await {
                refusal = refusal.or(outcome.err());
            }
            if !retained.is_empty() {
                break;
            }
            remove_expired_hour(&log.folder.child(&hour)).await?;
        }
        log.folder.remove_if_empty().await;
    }
    refusal.map_or(Ok(()), Err)
}

async fn remove_expired_hour(hour: &Folder) -> Result<()> {
    for object in hour.list().await? {
        // Left by an agent that was killed. One that is alive writes the segment again.
        if object.name.ends_with(PARTIAL_SUFFIX) {
            hour.delete(&object.name).await?;
        }
    }
    hour.remove_if_empty().await;
    Ok(())
}

/// Copies the segments that `target`'s snapshots lead to and that it lacks. Returns their size.
/// A damaged one fails the copy, but only after the others have been made safe.
pub async fn copy_log(source: &Folder, target: &Folder) -> Result<u64> {
    let timelines = Log::timelines(source).await?;
    if timelines.is_empty() {
        return Ok(0);
    }
    let catalog = Catalog::read(target).await?;
    let (mut copied, mut damage) = (0, None);
    for timeline in timelines {
        let Some(needed) = needed_from(&catalog, timeline) else {
            continue;
        };
        let (from, to) = (Log::new(source, timeline), Log::new(target, timeline));
        let (present, mut missing) = (to.entries().await?, from.entries().await?);
        missing.retain(|entry| entry.last >= needed && present.binary_search(entry).is_err());
        let parallel = if missing.len() > COPIED_IN_ORDER {
            PARALLEL
        } else {
            1
        };
        let (from, to) = (&from, &to);
        let copy = |entry: Entry| async move {
            // An agent deletes its empty segments as they are superseded.
            let Some(stored) = from.folder.get(&entry.path(), MAX_STORED_BYTES).await? else {
                return Ok(Ok(0));
            };
            // The hash of an encrypted one is inside it.
            if !entry.is_encrypted()
                && let Err(error) = open(stored.clone(), timeline, &entry, &Identities::default())
            {
                let uri = from.folder.uri(&entry.path());
                return Ok(Err(error.context(format!("{uri} is damaged"))));
            }
            let size = stored.len() as u64;
            to.write(&entry, stored).await.map(|()| Ok(size))
        };
        let mut copies = stream::iter(missing).map(copy).buffered(parallel);
        while let Some(outcome) = copies.try_next().await? {
            match outcome {
                Ok(size) => copied += size,
                Err(error) => damage = damage.or(Some(error)),
            }
        }
    }
    damage.map_or(Ok(copied), Err)
}
