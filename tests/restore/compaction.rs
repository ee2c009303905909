//! Disk and quota follow the live keys, not the length of the log.

use anyhow::Result;
use etcd_client::{CompactionOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp};
use etcd_operator::agent_api::Report;
use testkit::local::Etcd;
use testkit::tools::{self, EtcdBuild};

use crate::archive::Archive;
use crate::support::*;

const QUOTA: u64 = 8 << 20;
const VALUE: usize = 60 << 10;
const KEYS: usize = 50;

async fn replays_ten_quotas(build: &EtcdBuild) -> Result<()> {
    let (source, archive) = (Etcd::new(build)?.started().await?, Archive::on_disk()?);
    let mut client = source.client().await?;
    for key in ["/kept", "/deleted", "/deleted last", "/hot/0"] {
        put(&client, key, "in the snapshot").await?;
    }
    archive.snapshot(&source, "first", &[])?;
    let log = archive.log_agent([&source])?;
    client.delete("/deleted", None).await?;
    let id = LeaseGrantOptions::new().with_id(77);
    client.lease_grant(3600, Some(id)).await?;
    let leased = PutOptions::new().with_lease(77);
    client.put("/leased", "x", Some(leased)).await?;
    for first in (0..=10 * QUOTA as usize / VALUE).step_by(10) {
        let put = |n: usize| TxnOp::put(format!("/hot/{}", n % KEYS), vec![n as u8; VALUE], None);
        let puts = Vec::from_iter((first..first + 10).map(put));
        client.txn(Txn::new().and_then(puts)).await?;
    }
    client.delete("/deleted last", None).await?;
    let (last, expected) = (revision(&client).await?, contents(&client, 0).await?);
    log.archived(last).await?;
    let physical = CompactionOptions::new().with_physical();
    client.compact(last, Some(physical)).await?;
    let hash = client.hash_kv(0).await?.hash();
    drop((log, source));

    let quota = format!("--quota-backend-bytes={QUOTA}");
    let member = Etcd::new(build)?.with_arg(&quota);
    let Report::RestoreTest(restore_test) =
        run(archive.restore(&member).args(["--trial", &quota]))?
    else {
        panic!("not a restore test's report");
    };
    assert_eq!(
        (restore_test.revision, restore_test.keys),
        (last, expected.len() as u64)
    );
    let report = restored(archive.restore(&member).arg(&quota))?;
    let live = (KEYS * VALUE) as u64;
    assert!(report.db_size < live * 12 / 10, "{report:?}");
    assert_eq!(database(&member)?.hash_kv(last)?, hash);

    let member = member.started().await?;
    let mut client = member.client().await?;
    assert!(contents(&client, 0).await? == expected);
    assert_eq!(client.hash_kv(0).await?.hash(), hash);
    let refusal = contents(&client, last - 1).await.unwrap_err();
    assert!(refusal.to_string().contains("compacted"), "{refusal}");
    let lease = client.lease_time_to_live(77, None).await?;
    assert_eq!(lease.granted_ttl(), 3600);
    assert_eq!(put(&client, "/after", "restore").await?, last + 1);

    // Without a quota, and with no room for a second copy of the live keys.
    let Some(volume) = Volume::mount(live * 3 / 2)? else {
        return Ok(());
    };
    let cramped = Etcd::new(build)?.with_data_dir(volume.data_dir());
    restored(&mut archive.restore(&cramped))?;
    assert_eq!(database(&cramped)?.hash_kv(last)?, hash);
    Ok(())
}

#[tokio::test]
async fn ten_quotas_of_log_need_the_disk_and_the_quota_of_the_live_keys() -> Result<()> {
    let mut builds = tools::etcds()?;
    builds.dedup_by_key(|build| build.version[..3].to_owned());
    for build in builds {
        replays_ten_quotas(&build).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_snapshot_that_history_has_filled_fits_its_quota_again() -> Result<()> {
    let (dir, source) = (tempfile::tempdir()?, Etcd::start().await?);
    let mut client = source.client().await?;
    for round in 0..10 {
        client.put("key", vec![round; 1 << 20], None).await?;
    }
    let (snapshot, expected) = (save(&source, dir.path())?, contents(&client, 0).await?);

    let quota = format!("--quota-backend-bytes={QUOTA}");
    let member = Etcd::new(&source.build)?.with_arg(&quota);
    let mut restore = restore_into(&member);
    restore.arg(snapshot).arg("--quota-backend-bytes=1000000");
    assert_refused(&mut restore, &member.data_dir, &["raise the quota"]);
    restored(restore.args([&quota, "--bump-revision=1000"]))?;
    let member = member.started().await?;
    let client = member.client().await?;
    assert!(contents(&client, 0).await? == expected);
    assert_eq!(put(&client, "writable", "again").await?, 1012);
    Ok(())
}
