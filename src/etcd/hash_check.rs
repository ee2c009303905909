//! Compares the members' keys by their hashes at one revision.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;

use super::{Connection, Consistency, Error, MemberId, Result, Status, rewrite_allowance};

/// Lets a compaction that some members have begun reach the others.
const RECHECK_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Agree,
    /// These differ from a majority of the voters.
    Differ(Vec<MemberId>),
    /// The groups that agree among themselves. None is a majority.
    Split(Vec<Vec<MemberId>>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fingerprint {
    Hash(u32),
    /// It has applied the whole log, and yet its revision is only this.
    Short(i64),
}

/// Compares `members`, which are some or all of a cluster's `voters`. A difference counts only if
/// a second comparison finds the same. An error says nothing about the data.
pub async fn compare(members: &[(MemberId, Connection)], voters: usize) -> Result<Finding> {
    let first = compare_once(members, voters).await?;
    if first == Finding::Agree {
        return Ok(first);
    }
    tokio::time::sleep(RECHECK_DELAY).await;
    match compare_once(members, voters).await? {
        second if second == first => Ok(second),
        _ => Err(Error::Refused("two comparisons in a row disagreed".into())),
    }
}

async fn compare_once(members: &[(MemberId, Connection)], voters: usize) -> Result<Finding> {
    // The median is a revision that every healthy member reaches, whatever a minority claims.
    let mut revisions = Vec::from_iter(caught_up(members).await?.iter().map(|s| s.revision));
    revisions.sort_unstable();
    let revision = *revisions
        .get(revisions.len().saturating_sub(1) / 2)
        .ok_or_else(|| Error::Invalid("no members to compare".into()))?;
    let statuses = caught_up(members).await?;
    let hashes = |at| {
        let each = members.iter().zip(&statuses);
        try_join_all(each.map(move |((_, connection), status)| async move {
            let connection = connection.with_timeout(rewrite_allowance(status.db_size));
            match status.revision < revision {
                true => Ok(None),
                false => connection.hash_kv(at).await.map(Some),
            }
        }))
    };
    // At the very revision of a compaction, etcd refuses or gives a remembered hash. Only a
    // cluster without writes stays there, and that one can hash all that it has.
    let is_idle = |statuses: &[Status]| statuses.iter().all(|s| s.revision <= revision);
    let mut found = None;
    if is_idle(&statuses) {
        let whole = hashes(0).await?;
        found = is_idle(&caught_up(members).await?).then_some(whole);
    }
    let found = match found {
        Some(found) => found,
        None => hashes(revision).await?,
    };
    let mut compacted = found.iter().flatten().map(|hash| hash.compact_revision);
    let first = compacted.next();
    if compacted.any(|other| Some(other) != first) {
        let why = "the members are compacted to different revisions";
        return Err(Error::Refused(why.into()));
    }
    let fingerprints = statuses.iter().zip(found).map(|(status, found)| {
        let fingerprint = found.map_or(Fingerprint::Short(status.revision), |kv| {
            Fingerprint::Hash(kv.hash)
        });
        (status.member_id, fingerprint)
    });
    Ok(classify(fingerprints, voters))
}

/// Each member's status, once it has applied all that was committed before this call.
async fn caught_up(members: &[(MemberId, Connection)]) -> Result<Vec<Status>> {
    try_join_all(members.iter().map(|(id, connection)| async move {
        connection.members(Consistency::Linearizable).await?;
        let status = connection.status().await?;
        match status.member_id == *id {
            true => Ok(status),
            false => Err(Error::Refused(format!("another member answers for {id}"))),
        }
    }))
    .await
}

fn classify(fingerprints: impl Iterator<Item = (MemberId, Fingerprint)>, voters: usize) -> Finding {
    let mut by_fingerprint: BTreeMap<Fingerprint, Vec<MemberId>> = BTreeMap::new();
    for (id, fingerprint) in fingerprints {
        by_fingerprint.entry(fingerprint).or_default().push(id);
    }
    // Hashes change between comparisons; the groups must not.
    let mut groups = Vec::from_iter(by_fingerprint.into_values());
    groups.sort();
    match groups.iter().position(|group| group.len() * 2 > voters) {
        _ if groups.len() <= 1 => Finding::Agree,
        Some(majority) => {
            groups.remove(majority);
            Finding::Differ(groups.concat())
        }
        None => Finding::Split(groups),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_of_all_voters_marks_a_member_as_different() {
        let of = |hashes: &[u32], voters| {
            let fingerprints = hashes.iter().map(|hash| Fingerprint::Hash(*hash));
            classify((0..).map(MemberId).zip(fingerprints), voters)
        };
        let ids = |ids: &[u64]| Vec::from_iter(ids.iter().copied().map(MemberId));
        assert_eq!(of(&[7, 7, 7], 3), Finding::Agree);
        assert_eq!(of(&[7, 1, 7], 3), Finding::Differ(ids(&[1])));
        assert_eq!(of(&[2, 7, 7, 1, 7], 5), Finding::Differ(ids(&[0, 3])));
        assert_eq!(of(&[7, 1], 3), Finding::Split(vec![ids(&[0]), ids(&[1])]));
        assert_eq!(
            of(&[7, 1, 7], 5),
            Finding::Split(vec![ids(&[0, 2]), ids(&[1])])
        );
    }
}
