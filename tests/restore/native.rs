//! The data directory that the agent writes, held against `etcdutl`'s and against etcd itself.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use etcd_client::{AlarmAction, AlarmType, CompactionOptions, PutOptions, WatchOptions};
use etcd_operator::agent_api::Report;
use etcd_operator::datadir::{Database, Version};
use futures::future::try_join_all;
use testkit::local::{Etcd, Minio};
use testkit::tools::{self, EtcdBuild, Release};
use testkit::{TIMEOUT, wait_for, wait_until};

use crate::archive::Archive;
use crate::support::*;

const WAL: &str = "member/wal/0000000000000000-0000000000000000.wal";
/// The WAL's first two records, of which the second holds the cluster's and the member's ID.
const UP_TO_THE_IDS: usize = 56;

/// A cluster with history, a compaction, a deletion, a lease and a value of many pages.
async fn source(build: &EtcdBuild) -> Result<Etcd> {
    let etcd = Etcd::new(build)?.started().await?;
    let mut client = etcd.client().await?;
    let puts = (0..400).map(|i| {
        let mut client = client.clone();
        async move {
            client
                .put(format!("/k/{}", i % 150), vec![b'v'; i * 13], None)
                .await
        }
    });
    try_join_all(puts).await?;
    client
        .compact(200, Some(CompactionOptions::new().with_physical()))
        .await?;
    client.delete("/k/7", None).await?;
    client.put("/large", vec![7; 1 << 20], None).await?;
    client
        .lease_grant(
            3600,
            Some(etcd_client::LeaseGrantOptions::new().with_id(77)),
        )
        .await?;
    client
        .put("/leased", "x", Some(PutOptions::new().with_lease(77)))
        .await?;
    Ok(etcd)
}

/// Restores with stock tools, as `member` of `cluster`, and checks that the agent's WAL
/// is the same. The WAL holds the cluster's ID and every member's.
fn assert_same_wal(member: &Etcd, cluster: &str, snapshot: &Path, theirs: &Path) -> Result<()> {
    let mut etcdutl = Command::new(member.build.etcdutl());
    etcdutl
        .args(["snapshot", "restore"])
        .arg(snapshot)
        .arg("--data-dir")
        .arg(theirs);
    etcdutl.args(["--name", &member.name, "--initial-cluster", cluster]);
    etcdutl.args([
        "--initial-cluster-token=restored",
        "--initial-advertise-peer-urls",
        &member.peer_url(),
    ]);
    ensure!(etcdutl.output()?.status.success(), "{etcdutl:?} failed");
    let mut ours = std::fs::read(member.data_dir.join(WAL))?;
    ours.extend([0; 64]);
    // 3.4's last record lacks the voters, and 3.7 leaves out two fields that are zero.
    if !(Version(3, 5)..=Version(3, 6)).contains(&member.build.version.parse()?) {
        ours.truncate(UP_TO_THE_IDS);
    }
    assert_eq!(ours, std::fs::read(theirs.join(WAL))?[..ours.len()]);
    Ok(())
}

async fn identity_and_hash(etcd: &Etcd) -> Result<(u64, u64, i64, u32)> {
    let reply = etcd.client().await?.hash_kv(0).await?;
    let header = reply.header().unwrap();
    Ok((
        header.cluster_id(),
        header.member_id(),
        header.revision(),
        reply.hash(),
    ))
}

/// It refuses reads until it has applied its own promotion.
async fn contents_of_joiner(member: &Etcd) -> Result<Contents> {
    let client = member.client().await?;
    wait_for("a read from the new member", TIMEOUT, || {
        contents(&client, 0)
    })
    .await
}

async fn restores_like_etcdutl_then_grows_and_restarts(build: EtcdBuild) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let source = source(&build).await?;
    let mut client = source.client().await?;
    let expected = contents(&client, 0).await?;
    let snapshot = save(&source, dir.path())?;

    let mut first = Etcd::new(&build)?;
    let report = restored(restore_into(&first).envs([
        ("RESTORE_ETCD_VERSION", build.version.as_ref()),
        ("SNAPSHOT_DEST_KIND", "pvc".as_ref()),
        ("PVC_MOUNT_PATH", dir.path()),
        ("PVC_SUBPATH", "saved.db".as_ref()),
    ]))?;
    let theirs = dir.path().join("theirs");
    assert_same_wal(&first, &first.initial_cluster(), &snapshot, &theirs)?;
    let offline_hash =
        Database::open(&first.data_dir.join("member/snap/db"))?.hash_kv(report.revision)?;
    let stock = Etcd::new(&build)?.with_data_dir(&theirs).started().await?;
    first.restart().await?;
    let ours = identity_and_hash(&first).await?;
    assert_eq!(ours, identity_and_hash(&stock).await?);
    assert_eq!(
        (report.cluster_id, report.revision),
        (Some(format!("{:x}", ours.0)), ours.2)
    );
    assert_eq!([ours.3, offline_hash], [client.hash_kv(0).await?.hash(); 2]);
    drop((stock, source));

    // A new member gets the restored keys only if the snap file is right.
    let mut second = first.add_member().await?;
    assert_eq!(contents_of_joiner(&second).await?, expected);
    second
        .client()
        .await?
        .put("/after", "restore", None)
        .await?;
    assert!(restored(restore_into(&first).arg(dir.path().join("absent.db")))?.skipped);
    first.spawn()?;
    second.restart().await?;
    first.wait_until_serving().await?;
    for member in [&first, &second] {
        let mut client = member.client().await?;
        assert_eq!(contents(&client, ours.2).await?, expected);
        assert_eq!(revision(&client).await?, ours.2 + 1);
        assert_eq!(
            client.lease_time_to_live(77, None).await?.granted_ttl(),
            3600
        );
    }
    Ok(())
}

#[tokio::test]
async fn every_etcd_runs_on_a_restore_as_on_etcdutls() -> Result<()> {
    let builds = tools::etcds()?.into_iter();
    try_join_all(builds.map(restores_like_etcdutl_then_grows_and_restarts)).await?;
    Ok(())
}

#[tokio::test]
async fn three_members_restore_from_one_encrypted_object() -> Result<()> {
    let (dir, build) = (tempfile::tempdir()?, tools::etcd(Release::Newest)?);
    let (source, minio) = tokio::try_join!(source(&build), Minio::start())?;
    let (recipient, identity) = age_key(dir.path(), "key")?;
    run(snapshot_of(&source, "a b")
        .envs(minio.s3.agent_env())
        .envs([
            ("S3_KEY", "prod"),
            ("SNAPSHOT_COMPRESSION", "zstd"),
            ("SNAPSHOT_AGE_RECIPIENTS", &recipient),
            ("BACKUP_LINEAGE", "family"),
        ]))?;

    let mut members = [Etcd::new(&build)?, Etcd::new(&build)?, Etcd::new(&build)?];
    let cluster = members.each_ref().map(Etcd::initial_cluster).join(",");
    for (member, key) in members
        .iter()
        .zip(["prod/a b.db.zst.age", "prod/", "/prod//"])
    {
        let mut restore = restore_into(member);
        restore
            .envs(minio.s3.agent_env())
            .env("RESTORE_AGE_IDENTITY_PATH", &identity);
        restore.envs([("S3_KEY", key), ("ETCD_INITIAL_CLUSTER", &cluster)]);
        if key.ends_with('/') {
            assert_refused(&mut restore, &member.data_dir, &["the very same state"]);
            restore.env("RESTORE_REVISION", "404");
        }
        let report = restored(&mut restore)?;
        assert_eq!(report.lineage.as_deref(), Some("family"));
    }
    assert_same_wal(
        &members[1],
        &cluster,
        &save(&source, dir.path())?,
        &dir.path().join("theirs"),
    )?;
    members.iter_mut().try_for_each(Etcd::spawn)?;
    let expected = contents(&source.client().await?, 0).await?;
    for member in &mut members {
        member.wait_until_serving().await?;
        let mut client = member.client().await?;
        assert_eq!(contents(&client, 0).await?, expected);
        assert_eq!(client.member_list().await?.members().len(), 3);
    }

    let scratch = dir.path().join("scratch");
    let mut restore_test = agent("restore-agent");
    restore_test
        .envs(minio.s3.agent_env())
        .args(["--trial", "--s3-key=prod/", "--age-identity"]);
    let Report::RestoreTest(report) =
        run(restore_test.arg(identity).arg("--data-dir").arg(&scratch))?
    else {
        panic!("not a restore test's report");
    };
    assert_eq!((report.revision, report.keys), (404, expected.len() as u64));
    assert_eq!(std::fs::read_dir(scratch)?.count(), 0);
    Ok(())
}

/// Restores a cluster that ran out of space, with a bump.
async fn bump_ends_old_watches_and_alarms(build: &EtcdBuild, with_etcdutl: bool) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut source = source(build)
        .await?
        .with_arg("--quota-backend-bytes=1000000");
    source.restart().await?;
    let mut client = source.client().await?;
    assert!(client.put("over", "quota", None).await.is_err());
    wait_until("the alarm", TIMEOUT, || async {
        Ok(!client
            .clone()
            .alarm(AlarmAction::Get, AlarmType::None, None)
            .await?
            .alarms()
            .is_empty())
    })
    .await?;
    let (expected, before) = (contents(&client, 0).await?, revision(&client).await?);
    let snapshot = save(&source, dir.path())?;

    let mut member = Etcd::new(build)?;
    let mut restore = restore_into(&member);
    if with_etcdutl {
        // As in a Pod: the executable copies itself to where the etcd image can run it.
        let tools = dir.path().join("tools");
        ensure!(
            agent("install-tools")
                .env("TOOLS_DEST_DIR", &tools)
                .output()?
                .status
                .success()
        );
        let variables: Vec<_> = restore
            .get_envs()
            .filter_map(|(k, v)| Some((k.to_owned(), v?.to_owned())))
            .collect();
        restore = Command::new(tools.join("manager"));
        restore
            .env_clear()
            .envs(variables)
            .arg("restore-agent")
            .env("ETCDUTL_PATH", build.etcdutl());
    }
    let report = restored(
        restore
            .arg(snapshot)
            .env("RESTORE_BUMP_REVISION", "1000000000"),
    )?;
    let preallocated = std::fs::metadata(member.data_dir.join(WAL))?.len() > 1 << 20;
    assert_eq!(preallocated, with_etcdutl);
    assert_eq!(std::fs::read_dir(&member.data_dir)?.count(), 1);
    assert_eq!(report.revision, before + 1_000_000_000);

    member.restart().await?;
    let mut client = member.client().await?;
    assert_eq!(
        (contents(&client, 0).await?, revision(&client).await?),
        (expected, report.revision)
    );
    assert_eq!(
        report.cluster_id,
        Some(format!("{:x}", identity_and_hash(&member).await?.0))
    );
    let mut watch = client
        .watch(
            "/k/1",
            Some(WatchOptions::new().with_start_revision(before + 5)),
        )
        .await?;
    let mut replies = 0;
    while watch.message().await?.unwrap().compact_revision() != report.revision {
        replies += 1;
        assert!(replies < 2, "an old watch goes on");
    }
    // Compacting rebalances the pages that the agent wrote.
    client.put("writable", "again", None).await?;
    client
        .compact(
            report.revision + 1,
            Some(CompactionOptions::new().with_physical()),
        )
        .await?;
    member.restart().await?;
    let expected = contents(&member.client().await?, 0).await?;

    // The mark of the first bump is still there when a second is made.
    let again = Etcd::new(build)?;
    restored(
        restore_into(&again)
            .arg(save(&member, dir.path())?)
            .arg("--bump-revision=5"),
    )?;
    let again = again.started().await?;
    let client = again.client().await?;
    assert_eq!(
        (contents(&client, 0).await?, revision(&client).await?),
        (expected, report.revision + 6)
    );
    Ok(())
}

#[tokio::test]
async fn a_bump_ends_old_watches_and_alarms_do_not_carry_over() -> Result<()> {
    let (oldest, newest) = (tools::etcd(Release::Oldest)?, tools::etcd(Release::Newest)?);
    tokio::try_join!(
        bump_ends_old_watches_and_alarms(&oldest, false),
        bump_ends_old_watches_and_alarms(&newest, false),
        bump_ends_old_watches_and_alarms(&newest, true),
    )?;
    Ok(())
}

fn newest_etcd() -> Result<EtcdBuild> {
    Ok(tools::etcds()?.pop().expect("there is a release"))
}

#[tokio::test]
async fn a_restore_to_a_time_needs_no_etcdutl_and_a_twentieth_to_spare() -> Result<()> {
    let (build, archive) = (newest_etcd()?, Archive::on_disk()?);
    if build.version.parse::<Version>()? < Version::NEWEST_NATIVE {
        eprintln!("skipped for etcd {}: it is absent", Version::NEWEST_NATIVE);
    }
    let source = Etcd::new(&build)?.started().await?;
    let mut client = source.client().await?;
    let mut log = None;
    for i in 0..160 {
        if i == 120 {
            archive.snapshot(&source, "first", &[])?;
            log = Some(archive.log_agent([&source])?);
        }
        client.put([i + 1], vec![i; 256 << 10], None).await?;
    }
    let (expected, log) = (contents(&client, 0).await?, log.unwrap());
    log.archived(161).await?;
    let time = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2);
    log.until("a later window", |status| {
        status.window.is_some_and(|window| window.to.time > time)
    })
    .await?;

    let size = std::fs::metadata(save(&source, archive.scratch.path())?)?.len();
    let Some(volume) = Volume::mount(size * 105 / 100)? else {
        return Ok(());
    };
    let member = Etcd::new(&build)?.with_data_dir(volume.data_dir());
    let flags = [
        "--etcd-version",
        &build.version,
        "--time",
        &time.to_string(),
    ];
    let report = restored(archive.restore(&member).args(flags))?;
    assert_eq!((report.restored_revision, report.replayed), (161, 40));
    // etcd itself preallocates its WAL.
    volume.remount("size=512m")?;
    let member = member.started().await?;
    assert!(contents(&member.client().await?, 0).await? == expected);
    Ok(())
}

/// Restores `snapshot`, which holds one key, and adds a second member.
async fn restores_and_grows(snapshot: &Path, build: &EtcdBuild) -> Result<()> {
    let first = Etcd::new(build)?;
    let flags = ["--etcd-version", &build.version];
    restored(restore_into(&first).arg(snapshot).args(flags))?;
    let first = first.started().await?;
    let second = first.add_member().await?;
    assert_eq!(contents_of_joiner(&second).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_of_every_etcd_restores_to_the_newest() -> Result<()> {
    let newest = newest_etcd()?;
    for build in tools::etcds()? {
        let (dir, source) = (tempfile::tempdir()?, Etcd::new(&build)?.started().await?);
        source.etcdctl(["put", "key", "value"])?;
        restores_and_grows(&save(&source, dir.path())?, &newest).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_taken_during_a_downgrade_restores_to_a_cluster_that_grows() -> Result<()> {
    let builds = tools::etcds()?;
    let series = |build: &EtcdBuild| build.version.parse::<Version>().unwrap();
    let able = Vec::from_iter(builds.iter().filter(|it| series(it) >= Version(3, 6)));
    if able.is_empty() {
        eprintln!("skipped: a downgrade needs etcd 3.6 or later");
    }
    for build in able {
        let (dir, source) = (tempfile::tempdir()?, Etcd::new(build)?.started().await?);
        let target = Version(3, series(build).1 - 1);
        source.etcdctl(["put", "key", "value"])?;
        // Refused until the cluster has settled on its version.
        wait_for("the downgrade's start", TIMEOUT, || async {
            source.etcdctl(["downgrade", "enable", &target.to_string()])
        })
        .await?;
        wait_until("the storage's conversion", TIMEOUT, || async {
            Ok(source.log().contains("The server is ready to downgrade"))
        })
        .await?;
        let snapshot = save(&source, dir.path())?;
        let older = builds.iter().rfind(|it| series(it) == target);
        for build in [build].into_iter().chain(older) {
            restores_and_grows(&snapshot, build).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn by_default_each_restore_starts_above_all_that_clients_have_seen() -> Result<()> {
    let (dir, source) = (tempfile::tempdir()?, Etcd::start().await?);
    put(&source.client().await?, "key", "saved").await?;
    let snapshot = save(&source, dir.path())?;
    let by_default = |member: &Etcd| {
        let mut restore = restore_into(member);
        restore.env_remove("RESTORE_BUMP_REVISION").arg(&snapshot);
        restore
    };
    let mut seen = put(&source.client().await?, "key", "later").await?;
    for _ in 0..2 {
        let member = Etcd::new(&source.build)?;
        let start = restored(&mut by_default(&member))?.revision;
        assert!(start > seen.max(1_000_000_000), "{start} after {seen}");
        let member = member.started().await?;
        let mut client = member.client().await?;
        let resumed = WatchOptions::new().with_start_revision(seen + 1);
        let mut watch = client.watch("key", Some(resumed)).await?;
        let told = async {
            while watch.message().await?.unwrap().compact_revision() != start {}
            anyhow::Ok(())
        };
        tokio::time::timeout(TIMEOUT, told).await??;
        for _ in 0..20 {
            seen = put(&client, "key", "later").await?;
        }
    }

    // Members that each read their own clock would start at different revisions.
    let member = Etcd::new(&source.build)?;
    let cluster = format!("{},other=http://127.0.0.1:1", member.initial_cluster());
    assert_refused(
        by_default(&member).env("ETCD_INITIAL_CLUSTER", cluster),
        &member.data_dir,
        &["the same revision", "--bump-revision="],
    );
    Ok(())
}
