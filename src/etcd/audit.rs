//! Compares the members' keys by their hashes at one revision.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;

use super::{Connection, Consistency, Error, MemberId, Result, Status, rewrite_allowance};

/// Lets a compaction that some members have begun reach the others.
const BEFORE_SECOND_LOOK: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Agree,
    /// These differ from a majority of the voters.
    Differ(Vec<MemberId>),
    /// The groups that agree among themselves. None is a majority.
    Split(Vec<Vec<MemberId>>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Print {
    Hash(u32),
    /// It has applied the whole log, and yet its revision is only this.
    Short(i64),
}

/// Compares `members`, which are some or all of a cluster's `voters`. A difference counts only if
/// a second look finds the same. An error says nothing about the data.
pub async fn compare(members: &[(MemberId, Connection)], voters: usize) -> Result<Finding> {
    let first = look(members, voters).await?;
    if first == Finding::Agree {
        return Ok(first);
    }
    tokio::time::sleep(BEFORE_SECOND_LOOK).await;
    match look(members, voters).await? {
        second if second == first => Ok(second),
        _ => Err(Error::Refused("two comparisons in a row disagreed".into())),
    }
}

async fn look(members: &[(MemberId, Connection)], voters: usize) -> Result<Finding> {
    // The median is a revision that every sound member reaches, whatever a minority claims.
    let mut revisions = Vec::from_iter(caught_up(members).await?.iter().map(|s| s.revision));
    revisions.sort_unstable();
    let revision = *revisions
        .get(revisions.len().saturating_sub(1) / 2)
        .ok_or_else(|| Error::Invalid("no members to compare".into()))?;
    let statuses = caught_up(members).await?;
    let hashes = |at| {
        let each = members.iter().zip(&statuses);
        try_join_all(each.map(move |((_, connection), status)| async move {
            let patient = connection.with_timeout(rewrite_allowance(status.db_size));
            match status.revision < revision {
                true => Ok(None),
                false => patient.hash_kv(at).await.map(Some),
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
    let prints = statuses.iter().zip(found).map(|(status, found)| {
        let print = found.map_or(Print::Short(status.revision), |kv| Print::Hash(kv.hash));
        (status.member_id, print)
    });
    Ok(judge(prints, voters))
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

fn judge(prints: impl Iterator<Item = (MemberId, Print)>, voters: usize) -> Finding {
    let mut by_print: BTreeMap<Print, Vec<MemberId>> = BTreeMap::new();
    for (id, print) in prints {
        by_print.entry(print).or_default().push(id);
    }
    // Hashes change from one look to the next; the groups must not.
    let mut groups = Vec::from_iter(by_print.into_values());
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
    fn only_a_majority_of_all_voters_convicts() {
        let of = |hashes: &[u32], voters| {
            let prints = hashes.iter().map(|hash| Print::Hash(*hash));
            judge((0..).map(MemberId).zip(prints), voters)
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
