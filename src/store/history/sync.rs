//! Keeps the log in step with the snapshots, through retention and copies.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use crate::agent_api::{ClusterId, Retention};
use crate::store::disk::PARTIAL_SUFFIX;
use crate::store::leftovers::is_abandoned_file;
use crate::store::log::{Entry, Log, MAX_STORED_BYTES, PARALLEL, open};
use crate::store::retry::Failure;
use crate::store::{Catalog, Folder, Identities};

/// Up to this many segments are copied in order, so that a routine copy which is cut short
/// leaves no hole. A first copy of a long log would take hours that way.
const COPIED_IN_ORDER: usize = 1000;

/// Deletes the segments that none of the folder's snapshots leads to and, of the timelines `own`,
/// those past the log's age.
pub async fn prune_log(
    folder: &Folder,
    own: &[ClusterId],
    retention: &Retention,
    now: Timestamp,
) -> Result<()> {
    let timelines = Log::timelines(folder).await?;
    if timelines.is_empty() {
        return Ok(());
    }
    // Read second: a timeline's log starts after its first snapshot, so none is taken for an orphan.
    let (catalog, keep_all) = (Catalog::read(folder).await?, Retention::default());
    // A locked segment must not keep the others.
    let mut refusal = None;
    for id in timelines.into_iter().map(ClusterId) {
        let retention = if own.contains(&id) {
            retention
        } else {
            &keep_all
        };
        let needed = catalog.log_needed_from(id, retention, now);
        // A manifest that cannot be read may need any of the log, but for what is past its age.
        let is_unsure = catalog.manifests.is_empty() || !catalog.unreadable.is_empty();
        if is_unsure && !catalog.has_log_base(id, retention, now) {
            continue;
        }
        let (log, needed) = (Log::new(folder, id.0), needed.unwrap_or(i64::MAX));
        for hour in log.folder.subfolders().await? {
            let folder = log.folder.child(&hour);
            let objects = folder.list().await?;
            let segment = |name: &str| Entry::parse(&hour, name);
            let is_last =
                (objects.iter().filter_map(|it| segment(&it.name))).any(|it| it.last >= needed);
            let expired = objects.into_iter().filter(|it| match segment(&it.name) {
                Some(entry) => entry.last < needed,
                // Left by an agent that was killed. One that is alive writes the segment again.
                None => !is_last && it.name.ends_with(PARTIAL_SUFFIX),
            });
            let expired = Vec::from_iter(expired.map(|object| object.name));
            let delete = |name: String| {
                let folder = &folder;
                async move { folder.delete(&name).await }
            };
            let mut deletions = stream::iter(expired).map(delete).buffer_unordered(PARALLEL);
            while let Some(outcome) = deletions.next().await {
                refusal = refusal.or(outcome.err());
            }
            if is_last {
                break;
            }
            folder.remove_if_empty().await;
        }
        if needed == i64::MAX {
            log.folder.remove_if_empty().await;
        }
    }
    refusal.map_or(Ok(()), Err)
}

/// Copies the segments that `target`'s snapshots lead to and that it lacks, or has cut short.
/// Returns their size. A damaged one fails the copy, but only after the others have been made safe.
pub async fn copy_log(
    source: &Folder,
    target: &Folder,
    limits: &Retention,
    now: Timestamp,
) -> Result<u64> {
    let timelines = Log::timelines(source).await?;
    if timelines.is_empty() {
        return Ok(0);
    }
    let catalog = Catalog::read(target).await?;
    let (mut copied, mut damage) = (0, None);
    for timeline in timelines {
        let Some(needed) = catalog.log_needed_from(ClusterId(timeline), limits, now) else {
            continue;
        };
        let (from, to) = (&Log::new(source, timeline), &Log::new(target, timeline));
        let missing = missing(from, to, needed, now).await?;
        let parallel = match missing.len() {
            ..=COPIED_IN_ORDER => 1,
            _ => PARALLEL,
        };
        let copy = |(entry, replaces): (Entry, bool)| async move {
            let stored = match from.folder.get(&entry.path(), MAX_STORED_BYTES).await {
                Ok(Some(stored)) => stored,
                // An agent deletes its empty segments as they are superseded.
                Ok(None) => return Ok(Ok(0)),
                Err(error) if Failure::behind(&error).is_some_and(Failure::is_archived) => {
                    return Ok(Err(error));
                }
                Err(error) => return Err(error),
            };
            // The hash of an encrypted one is inside it.
            if !entry.is_encrypted()
                && let Err(error) = open(stored.clone(), timeline, &entry, &Identities::default())
            {
                let uri = from.folder.uri(&entry.path());
                return Ok(Err(error.context(format!("{uri} is damaged"))));
            }
            let size = stored.len() as u64;
            match replaces {
                true => Ok(to.folder.put(&entry.path(), stored).await.map(|()| size)),
                false => to.write(&entry, stored).await.map(|()| Ok(size)),
            }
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

/// The segments from `needed` on that `to` lacks, each with whether it has a part of it. One that is
/// longer there stays: it is the source's that may be cut short.
async fn missing(from: &Log, to: &Log, needed: i64, now: Timestamp) -> Result<Vec<(Entry, bool)>> {
    let hours = from.folder.subfolders().await?;
    let mut hours = std::pin::pin!(from.list(hours.clone()).zip(to.list(hours)));
    let mut missing = Vec::new();
    while let Some((theirs, ours)) = hours.next().await {
        let ((hour, theirs), (_, ours)) = (theirs?, ours?);
        for file in ours.iter().filter(|it| is_abandoned_file(it, now)) {
            to.folder.child(&hour).delete(&file.name).await?;
        }
        let sizes = BTreeMap::from_iter(ours.iter().map(|it| (&it.name, it.size)));
        missing.extend(theirs.iter().filter_map(|object| {
            let entry = Entry::parse(&hour, &object.name).filter(|it| it.last >= needed)?;
            let size = sizes.get(&object.name);
            (size < Some(&object.size)).then_some((entry, size.is_some()))
        }));
    }
    missing.sort();
    Ok(missing)
}
