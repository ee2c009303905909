//! Whatever the workload, a replay to any revision is the source at that revision.

use std::collections::BTreeMap;

use anyhow::Result;
use etcd_client::{Client, CompactionOptions, DeleteOptions, PutOptions, Txn, TxnOp};
use fastrand::Rng;
use futures::future::try_join_all;
use testkit::local::Etcd;
use testkit::tools::{self, EtcdBuild, Release};
use testkit::{TIMEOUT, wait_until};

use crate::archive::Archive;
use crate::support::*;

const SHORT_TTL: i64 = 2;

struct Workload {
    rng: Rng,
    client: Client,
    /// TTLs by ID.
    leases: BTreeMap<i64, i64>,
}

/// What the source said of one revision.
struct Truth {
    revision: i64,
    contents: Contents,
    hash: u32,
    compacted: i64,
}

impl Workload {
    fn key(&mut self) -> String {
        format!("/{}/{}", self.rng.u8(..6), self.rng.u8(..12))
    }

    fn value(&mut self) -> Vec<u8> {
        let length = [0, 10, 900, 9000][self.rng.usize(..4)];
        vec![self.rng.u8(..); length]
    }

    async fn step(&mut self) -> Result<()> {
        let (key, value) = (self.key(), self.value());
        match self.rng.u8(..20) {
            0 => drop(
                self.client
                    .delete(&key[..3], Some(DeleteOptions::new().with_prefix()))
                    .await?,
            ),
            1 | 2 => drop(self.client.delete(key, None).await?),
            3..=6 => {
                let mut operations = BTreeMap::new();
                for _ in 0..self.rng.u8(2..8) {
                    let (key, value) = (self.key(), self.value());
                    let operation = if self.rng.bool() {
                        TxnOp::put(&*key, value, None)
                    } else {
                        TxnOp::delete(&*key, None)
                    };
                    operations.insert(key, operation);
                }
                self.client
                    .txn(Txn::new().and_then(Vec::from_iter(operations.into_values().rev())))
                    .await?;
            }
            7..=9 => {
                let ttl = if self.rng.bool() {
                    SHORT_TTL
                } else {
                    self.rng.i64(1000..2000)
                };
                let id = self.client.lease_grant(ttl, None).await?.id();
                self.leases.insert(id, ttl);
                for key in [key, self.key()] {
                    // On a slow machine a short lease may be gone already.
                    let written = self
                        .client
                        .put(key, "leased", Some(PutOptions::new().with_lease(id)))
                        .await;
                    assert!(written.is_ok() || ttl == SHORT_TTL, "{written:?}");
                }
            }
            _ => drop(self.client.put(key, value, None).await?),
        }
        Ok(())
    }

    /// A deletion so large that etcd sends its one revision in several replies.
    async fn fragmented_revision(&mut self) -> Result<()> {
        for batch in 0..20 {
            let puts = (0..10).map(|i| TxnOp::put(format!("/wide/{batch}/{i:04000}"), "", None));
            self.client
                .txn(Txn::new().and_then(Vec::from_iter(puts)))
                .await?;
        }
        self.client
            .delete("/wide/", Some(DeleteOptions::new().with_prefix()))
            .await?;
        Ok(())
    }

    async fn truth(&mut self) -> Result<Truth> {
        let revision = put(&self.client, "/mark", "").await?;
        let hash = self.client.hash_kv(revision).await?;
        let contents = contents(&self.client, revision).await?;
        Ok(Truth {
            revision,
            contents,
            hash: hash.hash(),
            compacted: hash.compact_version(),
        })
    }
}

async fn assert_restores(
    archive: &Archive,
    build: &EtcdBuild,
    truth: &Truth,
    leases: &BTreeMap<i64, i64>,
) -> Result<Etcd> {
    let member = Etcd::new(build)?;
    let report = restored(
        archive
            .restore(&member)
            .env("RESTORE_REVISION", truth.revision.to_string()),
    )?;
    assert_eq!(
        (report.restored_revision, report.revision),
        (truth.revision, truth.revision)
    );
    database(&member)?.verify()?;
    let compacted = database(&member)?.compact_revision()?;
    let member = member.started().await?;
    let mut client = member.client().await?;
    assert_eq!(
        contents(&client, truth.revision).await?,
        truth.contents,
        "at {}",
        truth.revision
    );
    if truth.compacted > compacted {
        client
            .compact(
                truth.compacted,
                Some(CompactionOptions::new().with_physical()),
            )
            .await?;
    }
    assert_eq!(
        client.hash_kv(truth.revision).await?.hash(),
        truth.hash,
        "at {}",
        truth.revision
    );
    for (_, _, [.., lease]) in &truth.contents {
        if let Some(&ttl) = leases.get(lease).filter(|&&ttl| ttl != SHORT_TTL) {
            assert_eq!(
                client.lease_time_to_live(*lease, None).await?.granted_ttl(),
                ttl
            );
        }
    }
    Ok(member)
}

async fn replays_a_random_workload(release: Release, seed: u64) -> Result<()> {
    let (build, archive) = (tools::etcd(release)?, Archive::on_disk()?);
    let source = Etcd::new(&build)?
        .with_arg("--max-request-bytes=100000")
        .started()
        .await?;
    let mut workload = Workload {
        rng: Rng::with_seed(seed),
        client: source.client().await?,
        leases: BTreeMap::new(),
    };
    archive.snapshot(&source, "empty", &[])?;
    let mut agents = vec![archive.log_agent([&source])?];
    let mut truths = Vec::new();
    for round in 0..8 {
        for _ in 0..40 {
            workload.step().await?;
        }
        match round {
            1 => workload.fragmented_revision().await?,
            2 => agents.push(archive.log_agent([&source])?),
            3 => agents = vec![archive.log_agent([&source])?],
            5 => drop(archive.snapshot(&source, "later", &["--compression=zstd"])?),
            _ => {}
        }
        let truth = workload.truth().await?;
        let now = truth.revision;
        truths.push(truth);
        if round == 3 {
            // Until the first compaction, the source can vouch for any revision.
            agents[0].archived(now).await?;
            for _ in 0..25 {
                let (revision, member) = (workload.rng.i64(1..=now), Etcd::new(&build)?);
                restored(
                    archive
                        .restore(&member)
                        .arg(format!("--revision={revision}")),
                )?;
                let (restored, hash) = (
                    database(&member)?,
                    workload.client.hash_kv(revision).await?.hash(),
                );
                assert_eq!(
                    (restored.revision()?, restored.hash_kv(revision)?),
                    (revision, hash)
                );
            }
        }
        if round == 3 || round == 6 {
            agents[0].archived(now).await?;
            workload
                .client
                .compact(now - 9, Some(CompactionOptions::new().with_physical()))
                .await?;
        }
    }

    // Keys that are on a short lease at the target must expire there too.
    let id = workload.client.lease_grant(SHORT_TTL, None).await?.id();
    let _ = workload
        .client
        .put("/expiring", "", Some(PutOptions::new().with_lease(id)))
        .await;
    truths.push(workload.truth().await?);
    let expired = |client: Client| async move {
        Ok(client.clone().get("/expiring", None).await?.count() == 0)
    };
    wait_until("the lease's end", TIMEOUT, || {
        expired(workload.client.clone())
    })
    .await?;
    truths.push(workload.truth().await?);
    let status = agents[0].archived(truths[9].revision).await?;
    assert_eq!(
        (status.gap, status.window.map(|window| window.from.revision)),
        (None, Some(1))
    );
    drop((agents, source));

    let restores = truths
        .iter()
        .map(|truth| assert_restores(&archive, &build, truth, &workload.leases));
    let members = try_join_all(restores).await?;
    let client = members[8].client().await?;
    wait_until("the restored lease's end", TIMEOUT, || {
        expired(client.clone())
    })
    .await
}

#[tokio::test]
async fn a_replay_matches_the_newest_etcd() -> Result<()> {
    replays_a_random_workload(Release::Newest, 1).await
}

#[tokio::test]
async fn a_replay_matches_the_oldest_etcd() -> Result<()> {
    replays_a_random_workload(Release::Oldest, 2).await
}
