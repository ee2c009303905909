//! Turns a standby's data into the data directory of a new cluster.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::replica::Replica;
use crate::agent::replay::after;
use crate::agent_api::{
    AuthRevision, DemotionToken, Parent, Promoted, Promotion, Report, RestoreReport, StandbyData,
    StandbyReport, default_bump,
};
use crate::datadir::{Membership, StandbyDir, Version};

/// The data has the token's revision and is not shown to be the same, which a fresh start may cure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unproven(String);

/// Fails unless the data is the very data that the primary stopped with.
pub fn prove(replica: &Replica, token: &DemotionToken) -> Result<()> {
    let StandbyData {
        timeline, revision, ..
    } = replica.data;
    let (wanted, database) = (token.revision, replica.database()?);
    ensure!(
        timeline == token.timeline,
        "the token is of cluster ID {}, and the standby has the data of {timeline}",
        token.timeline
    );
    ensure!(
        revision >= wanted,
        "waiting for the log to reach revision {wanted}"
    );
    ensure!(
        revision == wanted,
        "cluster ID {timeline} has gone on after the token's revision {wanted}, so the token is void"
    );
    let auth = AuthRevision {
        enabled: database.auth_enabled()?,
        revision: database.auth_revision()?,
    };
    ensure!(
        auth == token.auth,
        "waiting for the snapshot that has the primary's last users and roles"
    );
    ensure!(
        database.compact_revision()? <= token.compacted,
        Unproven(
            "the standby has less history than the primary, so their hashes cannot be compared"
                .into()
        )
    );
    let hash = database.hash_kv_after(token.compacted, revision)?;
    ensure!(
        hash == token.hash,
        Unproven(format!(
            "at revision {revision} the standby's data has the hash {hash:x}, and the primary's had {:x}",
            token.hash
        ))
    );
    Ok(())
}

pub fn check_version(replica: &Replica, etcd: Option<Version>) -> Result<()> {
    let needed = replica.database()?.storage_version()?;
    if let Some((needed, actual)) = needed.zip(etcd) {
        ensure!(
            needed <= actual,
            "the data needs etcd {needed} or later, and the standby would run {actual}"
        );
    }
    let newest = Version::NEWEST_NATIVE;
    ensure!(
        needed.max(etcd) <= Some(newest),
        "a standby can be promoted only for etcd up to {newest}; restore from the folder"
    );
    Ok(())
}

/// Records the promotion. From then on the data follows nothing. `highest` is the highest revision
/// that the folder at `uri` is known to have.
pub fn begin(
    replica: &mut Replica,
    promotion: &Promotion,
    uri: String,
    highest: i64,
    quota: u64,
) -> Result<()> {
    let (membership, mut draft) = (membership(promotion)?, replica.take_draft()?);
    if draft.size() > quota - quota / 10 {
        draft.compact()?;
    }
    let (size, restored, now) = (draft.size(), draft.revision(), Timestamp::now());
    ensure!(
        size <= quota,
        "the database has {size} bytes without its history, and etcd's quota is {quota}; raise the quota"
    );
    let data = &replica.data;
    let report = RestoreReport {
        uri,
        restored_revision: restored,
        replayed: restored - data.snapshot_revision,
        revision: match promotion.token {
            Some(_) => restored,
            None => restored
                .max(highest)
                .saturating_add_unsigned(default_bump(now)),
        },
        db_size: size,
        cluster_id: Some(format!("{:x}", membership.cluster_id())),
        lineage: Some(data.lineage.clone()),
        parent: Some(Parent {
            timeline: data.timeline,
            revision: restored,
            time: after(now.max(data.snapshot_time)),
        }),
        ..RestoreReport::default()
    };
    replica.promoting = Some(Promoted {
        promotion: promotion.clone(),
        report,
    });
    Ok(())
}

pub fn finish(
    dir: &StandbyDir,
    replica: &mut Replica,
    promoted: Promoted,
) -> Result<StandbyReport> {
    replica.save()?;
    let (membership, mut draft) = (membership(&promoted.promotion)?, replica.take_draft()?);
    draft.raise_revision(promoted.report.revision)?;
    let report = StandbyReport {
        data: Some(replica.data.clone()),
        is_settled: true,
        failure: None,
        promoted: Some(promoted),
    };
    let saved = Report::Standby(report.clone().into()).to_message();
    dir.promote(&replica.generation, draft, &membership, &saved)?;
    Ok(report)
}

fn membership(promotion: &Promotion) -> Result<Membership> {
    let Promotion {
        name,
        peer_url,
        cluster_token,
        ..
    } = promotion;
    Ok(Membership::new(name, "", cluster_token, peer_url)?)
}
