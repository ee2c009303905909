//! The log through outages, gaps, damage, retention and copies.

use anyhow::{Context, Result};
use etcd_client::{DeleteOptions, Txn, TxnOp};
use etcd_operator::agent_api::{LogState, LogStatus};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use testkit::local::{Etcd, Minio};
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, wait_for, wait_until};

use crate::archive::{Archive, LogAgent};
use crate::support::*;

fn needs_snapshot(status: &LogStatus) -> bool {
    status.state == LogState::NeedsSnapshot
}

/// The revision that a restore with these flags reaches.
fn reached(archive: &Archive, like: &Etcd, flags: &[&str]) -> Result<i64> {
    let member = Etcd::new(&like.build)?;
    let report = restored(archive.restore(&member).args(flags))?;
    assert_eq!(database(&member)?.revision()?, report.revision);
    Ok(report.restored_revision)
}

#[track_caller]
fn assert_no_restore(archive: &Archive, like: &Etcd, flags: &[&str], causes: &[&str]) {
    let member = Etcd::new(&like.build).unwrap();
    assert_refused(
        archive.restore(&member).args(flags),
        &member.data_dir,
        causes,
    );
}

/// Writes one revision, which gets a segment of its own.
async fn put_archived(etcd: &Etcd, agent: &LogAgent) -> Result<i64> {
    let revision = put(&etcd.client().await?, "key", "value").await?;
    agent.archived(revision).await.map(|_| revision)
}

#[tokio::test]
async fn nothing_is_lost_to_dead_or_frozen_members_or_a_dead_store() -> Result<()> {
    let build = tools::etcd(Release::Newest)?;
    let (mut members, mut minio) = tokio::try_join!(Etcd::cluster(&build, 3), Minio::start())?;
    let archive = Archive::sealed_in(&minio)?;
    let agent = archive.log_agent(&members)?;
    agent
        .until("the wish for a snapshot", needs_snapshot)
        .await?;
    archive.snapshot(&members[0], "first", &[])?;
    let write = async |member: &Etcd| {
        let client = member.client().await?;
        wait_for("a write", TIMEOUT, || async {
            put(&client, "key", "secret value").await
        })
        .await
    };

    // Each member takes a turn, so the leader is hit, and so is the one that the agent follows.
    for turn in 0..3 {
        if turn == 1 {
            members[turn].freeze(true)?;
        } else {
            members[turn].kill();
        }
        agent
            .archived(write(&members[(turn + 1) % 3]).await?)
            .await?;
        members[turn].restart().await?;
    }

    minio.kill();
    let in_outage = write(&members[0]).await?;
    let status = agent.until("the store's failure", |status| {
        status.etcd_revision >= in_outage
            && status
                .last_error
                .as_ref()
                .is_some_and(|error| error.contains("s3://"))
    });
    assert!(status.await?.window.unwrap().to.revision < in_outage);
    let between = Timestamp::now();
    let last = write(&members[0]).await?;
    minio.restart().await?;
    agent.archived(last).await?;
    let status = agent
        .until("recovery", |status| {
            status.last_error.is_none() && status.window.unwrap().to.time > between
        })
        .await?;
    assert_eq!(
        (status.gap, status.window.unwrap().from.revision),
        (None, 1)
    );
    assert!(
        agent
            .get("/metrics")
            .await?
            .contains(&format!("etcd_operator_log_archived_revision {last}.0\n"))
    );

    let member = Etcd::new(&build)?;
    assert_eq!(restored(&mut archive.restore(&member))?.replayed, last - 1);
    assert_eq!(
        database(&member)?.hash_kv(last)?,
        members[0].client().await?.hash_kv(last).await?.hash()
    );
    assert_eq!(
        reached(&archive, &member, &[&format!("--time={between}")])?,
        in_outage
    );

    use futures::TryStreamExt;
    let objects: Vec<_> = minio
        .s3
        .client()?
        .list(Some(&"backups/log".into()))
        .try_collect()
        .await?;
    assert!(
        objects.len() > 3
            && objects
                .iter()
                .all(|object| object.location.as_ref().ends_with(".seg.zst.age"))
    );
    Ok(())
}

#[tokio::test]
async fn a_gap_is_reported_refused_and_closed_by_a_snapshot() -> Result<()> {
    let (etcd, mut archive) = (Etcd::start().await?, Archive::on_disk()?);
    let mut client = etcd.client().await?;
    archive.snapshot(&etcd, "first", &[])?;

    // This agent would wait for an hour, so only its last flush can store revision 2.
    archive.variables.push(("LOG_FLUSH_INTERVAL", "1h".into()));
    let agent = archive.log_agent([&etcd])?;
    archive.variables.pop();
    agent.archived(1).await?;
    put(&client, "key", "2").await?;
    agent
        .until("a reading", |status| status.etcd_revision == 2)
        .await?;
    agent.stop().await?;
    assert_eq!(reached(&archive, &etcd, &[])?, 2);

    for _ in 3..=6 {
        put(&client, "key", "lost").await?;
    }
    let in_gap = format!("--time={}", Timestamp::now());
    client.compact(5, None).await?;
    let agent = archive.log_agent([&etcd])?;
    let gap = agent.until("the gap", needs_snapshot).await?.gap.unwrap();
    assert_eq!((gap.after_revision, gap.closed_at_revision), (2, None));
    archive.snapshot(&etcd, "second", &[])?;
    assert_eq!(put_archived(&etcd, &agent).await?, 7);
    let status = agent.archived(7).await?;
    assert_eq!(
        (
            status.gap.unwrap().closed_at_revision,
            status.window.unwrap().from.revision
        ),
        (Some(6), 6)
    );

    for target in [
        "--revision=4",
        "--revision=8",
        &in_gap,
        "--time=2001-01-01 00:00:00 +0000",
        "--time=2999-01-01T00:00Z",
    ] {
        assert_no_restore(
            &archive,
            &etcd,
            &[target],
            &[
                "is outside",
                "revisions 6 to 7 from",
                "revisions 1 to 2 from",
            ],
        );
    }
    for revision in [1, 2, 6, 7] {
        assert_eq!(
            reached(&archive, &etcd, &[&format!("--revision={revision}")])?,
            revision
        );
    }

    // With no writes, the window still follows the clock.
    let quiet = Timestamp::now();
    agent
        .until("a later window", |status| {
            status.window.unwrap().to.time > quiet
        })
        .await?;
    assert_eq!(reached(&archive, &etcd, &[&format!("--time={quiet}")])?, 7);

    std::fs::rename(archive.folder(), archive.scratch.path().join("moved"))?;
    assert_eq!(
        agent
            .until("the loss of the folder", needs_snapshot)
            .await?
            .window,
        None
    );
    Ok(())
}

#[tokio::test]
async fn damage_is_never_a_silently_older_state() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    archive.snapshot(&etcd, "first", &[])?;
    let agent = archive.log_agent([&etcd])?;
    for revision in 2..=6 {
        put_archived(&etcd, &agent).await?;
        if revision == 3 {
            archive.snapshot(&etcd, "second", &[])?;
        }
    }
    agent.stop().await?;

    let second = std::fs::OpenOptions::new()
        .write(true)
        .open(archive.folder().join("second.db"))?;
    std::os::unix::fs::FileExt::write_all_at(&second, b"rot", 9000)?;
    let report = restored(&mut archive.restore(&Etcd::new(&etcd.build)?))?;
    assert_eq!((report.revision, report.replayed), (6, 5));
    assert!(
        report.warnings[0].contains("second.db is damaged"),
        "{report:?}"
    );
    assert_no_restore(&archive, &etcd, &["--trial"], &["second.db is damaged"]);
    std::fs::remove_file(archive.folder().join("second.manifest.json"))?;

    let segments = archive.segments()?;
    let ((5, 5, fifth), (6, 6, sixth)) = (&segments[3], &segments[4]) else {
        panic!("{segments:?}")
    };
    let whole = std::fs::read(fifth)?;
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "SHA-256"),
        (&std::fs::read(sixth)?[..], "its name promises"),
    ] {
        std::fs::write(fifth, bytes)?;
        assert_no_restore(
            &archive,
            &etcd,
            &[],
            &["last reachable revision is 4", cause],
        );
    }
    let copy = Archive::on_disk()?;
    let refusal = run(crate::support::agent("copy-agent").args([archive.folder(), copy.folder()]))
        .unwrap_err();
    assert!(format!("{refusal:#}").contains("is damaged"), "{refusal:#}");
    assert_eq!(copy.segments()?.len(), segments.len() - 1);
    std::fs::remove_file(fifth)?;
    assert_no_restore(
        &archive,
        &etcd,
        &[],
        &["last reachable revision is 4", "no segment with revision 5"],
    );
    assert_no_restore(&archive, &etcd, &["--revision=6"], &["revisions 1 to 4"]);
    assert_eq!(reached(&archive, &etcd, &["--revision=4"])?, 4);

    // An agent fills the hole while etcd still has the revisions, and its segment outranks a bad one.
    let agent = archive.log_agent([&etcd])?;
    put_archived(&etcd, &agent).await?;
    std::fs::write(sixth.with_extension("seg.zst"), "junk")?;
    assert_eq!(reached(&archive, &etcd, &[])?, 7);
    Ok(())
}

#[tokio::test]
async fn retention_keeps_the_log_that_is_needed_and_a_copy_carries_it() -> Result<()> {
    let (etcd, archive, copy) = (
        Etcd::start().await?,
        Archive::on_disk()?,
        Archive::on_disk()?,
    );
    archive.snapshot(&etcd, "at-1", &[])?;
    let log = archive.log_agent([&etcd])?;
    for revision in 2..=8 {
        put_archived(&etcd, &log).await?;
        if revision == 4 || revision == 6 {
            archive.snapshot(&etcd, &format!("at-{revision}"), &["--max-count=2"])?;
        }
    }
    log.until("a shorter window", |status| {
        status.window.unwrap().from.revision == 4
    })
    .await?;
    assert_eq!(archive.segments()?[0].0, 4);
    assert_eq!(reached(&archive, &etcd, &["--revision=5"])?, 5);
    assert_no_restore(&archive, &etcd, &["--revision=3"], &["revisions 4 to 8"]);

    for newest in [8, 9] {
        run(agent("copy-agent")
            .args([archive.folder(), copy.folder()])
            .arg("--max-count=1"))?;
        assert_eq!(
            (copy.segments()?[0].0, reached(&copy, &etcd, &[])?),
            (6, newest)
        );
        put_archived(&etcd, &log).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_rollback_starts_a_timeline_and_can_be_undone() -> Result<()> {
    let (mut etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    let old = archive.snapshot(&etcd, "old", &[])?.timeline;
    let agent = archive.log_agent([&etcd])?;
    for _ in 2..=5 {
        put_archived(&etcd, &agent).await?;
    }
    let roll_back = async |etcd: &mut Etcd, flags: &[&str]| {
        etcd.kill();
        std::fs::remove_dir_all(&etcd.data_dir)?;
        let report = restored(archive.restore(etcd).args(flags))?;
        etcd.restart().await.map(|()| report)
    };

    // Without a bump, revision 4 comes to exist twice.
    let new = roll_back(&mut etcd, &["--revision=3"]).await?.cluster_id;
    agent
        .until("the new timeline", |status| {
            needs_snapshot(status) && status.timeline == new
        })
        .await?;
    archive.snapshot(&etcd, "new", &[])?;
    assert_eq!(put_archived(&etcd, &agent).await?, 4);
    assert_eq!(reached(&archive, &etcd, &[])?, 4);
    assert_no_restore(
        &archive,
        &etcd,
        &["--revision=4"],
        &[&old, new.as_ref().unwrap(), "RESTORE_TIMELINE"],
    );
    assert_no_restore(
        &archive,
        &etcd,
        &["--timeline=abc"],
        &["no backup of timeline abc", &old],
    );
    assert_eq!(reached(&archive, &etcd, &["--timeline", &old])?, 5);
    for (floor, expected) in [("0", 1005), ("70", 1070)] {
        let flags = [
            "--revision=2",
            "--bump-revision=1000",
            "--revision-floor",
            floor,
        ];
        let report = restored(archive.restore(&Etcd::new(&etcd.build)?).args(flags))?;
        assert_eq!((report.restored_revision, report.revision), (2, expected));
    }

    // The same token gives the same cluster ID, under which no revision may exist twice.
    let twin = archive.scratch.path().join("twin");
    let mut again = archive.restore(&etcd);
    again.env("ETCD_DATA_DIR", &twin).arg("--revision=2");
    let causes = ["exist twice", "ETCD_INITIAL_CLUSTER_TOKEN"];
    assert_refused(again.arg("--bump-revision=0"), &twin, &causes);

    // A restore of one object sees no folder, and the log must not go on across that.
    let object = archive.folder().join("new.db").display().to_string();
    roll_back(&mut etcd, &[&object, "--bump-revision=0"]).await?;
    agent
        .until("a refusal", |status| {
            status
                .last_error
                .as_ref()
                .is_some_and(|error| error.contains("went back"))
        })
        .await?;

    let undo = [
        "--timeline",
        &old,
        "--initial-cluster-token=undo",
        "--revision-floor=0",
        "--bump-revision=1000",
    ];
    assert_eq!(roll_back(&mut etcd, &undo).await?.revision, 1005);
    archive.snapshot(&etcd, "undone", &[])?;
    assert_eq!(put_archived(&etcd, &agent).await?, 1006);
    let member = Etcd::new(&etcd.build)?;
    restored(&mut archive.restore(&member))?;
    let replayed = contents(&member.started().await?.client().await?, 0).await?;
    assert_eq!(replayed, [("key".into(), "value".into(), [2, 1006, 5, 0])]);
    Ok(())
}

#[tokio::test]
async fn a_cluster_with_passwords_is_archived_and_restored_with_its_users() -> Result<()> {
    let scenario = async |build| {
        let (etcd, mut archive) = (
            Etcd::new(&build)?
                .with_arg("--bcrypt-cost=4")
                .started()
                .await?,
            Archive::on_disk()?,
        );
        etcd.etcdctl(["user", "add", "root:pass word"])?;
        etcd.etcdctl(["auth", "enable"])?;
        let stranger = archive.log_agent([&etcd])?;
        stranger
            .until("a refusal", |status| {
                status
                    .last_error
                    .as_ref()
                    .is_some_and(|error| error.contains("password"))
            })
            .await?;

        archive.variables.extend([
            ("ETCD_USERNAME", "root".into()),
            ("ETCD_PASSWORD", "pass word\n".into()),
        ]);
        archive.snapshot(&etcd, "first", &[])?;
        let (agent, mut etcd) = (archive.log_agent([&etcd])?, etcd);
        for revision in [2, 3] {
            let root = etcd_client::ConnectOptions::new().with_user("root", "pass word");
            let mut client = etcd.client_with(root).await?;
            let lease = etcd_client::PutOptions::new()
                .with_lease(client.lease_grant(600, None).await?.id());
            client.put("key", "value", Some(lease)).await?;
            agent.archived(revision).await?;
            // Tokens die with the process.
            etcd.restart().await?;
        }
        let member = Etcd::new(&build)?;
        assert_eq!(restored(&mut archive.restore(&member))?.revision, 3);
        assert!(database(&member)?.summary()?.auth_enabled);
        anyhow::Ok(())
    };
    tokio::try_join!(
        scenario(tools::etcd(Release::Oldest)?),
        scenario(tools::etcd(Release::Newest)?)
    )
    .map(drop)
}

#[tokio::test]
async fn many_small_changes_are_archived_and_too_large_a_revision_is_a_gap() -> Result<()> {
    let etcd = Etcd::new(&tools::etcd(Release::Newest)?)?.with_arg("--unsafe-no-fsync");
    let (etcd, archive) = (etcd.started().await?, Archive::on_disk()?);
    let mut client = etcd.client().await?;
    archive.snapshot(&etcd, "first", &[])?;
    for batch in 0..1000 {
        let puts = (0..100).map(|key| TxnOp::put(format!("t/{batch}/{key}"), "v", None));
        client
            .txn(Txn::new().and_then(Vec::from_iter(puts)))
            .await?;
    }
    let agent = archive.log_agent([&etcd])?;
    agent.archived(1001).await?;
    let prefix = || Some(DeleteOptions::new().with_prefix());
    assert_eq!(client.delete("t/", prefix()).await?.deleted(), 100_000);
    assert_eq!(agent.archived(1002).await?.gap, None);
    let member = Etcd::new(&etcd.build)?;
    assert_eq!(restored(&mut archive.restore(&member))?.replayed, 1001);
    let member = member.started().await?;
    assert_eq!(contents(&member.client().await?, 0).await?, []);

    let long = "k".repeat(1 << 20);
    for key in 0..33 {
        put(&client, &format!("long/{key}/{long}"), "v").await?;
    }
    client.delete("long/", prefix()).await?;
    let gap = agent.until("the gap", needs_snapshot).await?.gap.unwrap();
    assert!(gap.cause.contains("revision 1036 changes more"), "{gap:?}");
    archive.snapshot(&etcd, "second", &[])?;
    assert_eq!(put_archived(&etcd, &agent).await?, 1037);
    assert_eq!(reached(&archive, &etcd, &[])?, 1037);
    Ok(())
}

#[tokio::test]
async fn a_log_that_does_not_keep_up_says_that_it_is_behind() -> Result<()> {
    let (etcd, mut minio) = tokio::try_join!(Etcd::start(), Minio::start())?;
    let archive = Archive::sealed_in(&minio)?;
    archive.snapshot(&etcd, "first", &[])?;
    let agent = archive.log_agent([&etcd])?;
    put_archived(&etcd, &agent).await?;
    minio.kill();
    put(&etcd.client().await?, "key", "late").await?;
    let is = |state| move |status: &LogStatus| status.state == state;
    agent.until("the lag", is(LogState::Behind)).await?;
    minio.restart().await?;
    let status = agent.until("its end", is(LogState::Archiving)).await?;
    assert_eq!(status.archived.map(|end| end.revision), Some(3));
    Ok(())
}

/// Writes ten revisions, and one more once they are over 2 s old. Returns the last of the ten, and
/// a time just before the one more.
async fn write_around_a_time(etcd: &Etcd) -> Result<(i64, Timestamp)> {
    let (client, mut revision) = (etcd.client().await?, 0);
    for _ in 0..10 {
        revision = put(&client, "key", "before").await?;
    }
    let time = Timestamp::now() + SignedDuration::from_millis(2100);
    let has_come = || std::future::ready(Ok(Timestamp::now() > time));
    wait_until("the time", TIMEOUT, has_come).await?;
    put(&client, "key", "after").await?;
    Ok((revision, time))
}

#[tokio::test]
async fn a_time_goes_by_the_agent_that_saw_the_writes() -> Result<()> {
    let (etcd, mut archive) = (Etcd::start().await?, Archive::on_disk()?);
    archive.snapshot(&etcd, "first", &[])?;
    let prompt = archive.log_agent([&etcd])?;
    // Its one segment will be the longest.
    archive.variables.push(("LOG_FLUSH_INTERVAL", "1h".into()));
    let paused = archive.log_agent([&etcd])?;
    tokio::try_join!(prompt.archived(1), paused.archived(1))?;
    paused.process.signal(Signal::STOP)?;
    let (revision, time) = write_around_a_time(&etcd).await?;
    prompt.archived(revision + 1).await?;
    paused.process.signal(Signal::CONT)?;
    let last = put_archived(&etcd, &prompt).await?;
    paused
        .until("a reading", |status| status.etcd_revision == last)
        .await?;
    paused.stop().await?;
    let target = format!("--time={time}");
    assert_eq!(reached(&archive, &etcd, &[&target])?, revision);
    Ok(())
}

#[tokio::test]
async fn a_time_that_no_agent_saw_is_refused_with_the_nearest_ones() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    archive.snapshot(&etcd, "first", &[])?;
    let agent = archive.log_agent([&etcd])?;
    let before = put_archived(&etcd, &agent).await?;
    agent.stop().await?;
    let (revision, time) = write_around_a_time(&etcd).await?;
    let agent = archive.log_agent([&etcd])?;
    agent.archived(revision + 1).await?;
    let back = Timestamp::now();
    agent
        .until("a later window", |s| s.window.unwrap().to.time > back)
        .await?;

    let member = Etcd::new(&etcd.build)?;
    let outcome = restored(archive.restore(&member).arg(format!("--time={time}")));
    let refusal = outcome.expect_err("it was restored").to_string();
    let (_, offer) = refusal.split_once("can be restored are").expect(&refusal);
    let nearest = offer.split([' ', ';']).filter_map(|word| word.parse().ok());
    let nearest: Vec<Timestamp> = nearest.collect();
    assert!(nearest[0] < time && time < nearest[1], "{refusal}");
    for (time, revision) in nearest.iter().zip([before, revision + 1]) {
        let target = format!("--time={time}");
        assert_eq!(reached(&archive, &etcd, &[&target])?, revision);
    }
    Ok(())
}

#[tokio::test]
async fn a_snapshot_with_a_slow_clock_brings_no_later_write() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    archive.snapshot(&etcd, "first", &[])?;
    let agent = archive.log_agent([&etcd])?;
    let revision = put_archived(&etcd, &agent).await?;
    let time = Timestamp::now();
    agent
        .until("a later window", |s| s.window.unwrap().to.time > time)
        .await?;
    put_archived(&etcd, &agent).await?;
    archive.snapshot(&etcd, "slow", &[])?;
    let path = archive.folder().join("slow.manifest.json");
    let mut manifest: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)?;
    manifest["time"] = time.to_string().into();
    std::fs::write(path, manifest.to_string())?;
    let target = format!("--time={time}");
    assert_eq!(reached(&archive, &etcd, &[&target])?, revision);
    Ok(())
}

#[tokio::test]
async fn the_window_that_the_plugin_prints_can_be_restored_at_both_ends() -> Result<()> {
    let (etcd, archive) = (Etcd::start().await?, Archive::on_disk()?);
    let agent = archive.log_agent([&etcd])?;
    let taken = archive.snapshot(&etcd, "s", &[])?.time.as_second();
    let is_long = |it: &LogStatus| {
        it.archived
            .is_some_and(|end| end.time.as_second() > taken + 1)
    };
    agent.until("a window", is_long).await?;
    let folder = format!("{}/", archive.folder().display());
    let listing =
        testkit::process::output(crate::support::agent("ctl").args(["backups", &folder]))?;
    let window = listing
        .split_once("Restorable from ")
        .context("no window")?
        .1;
    for time in window.split(' ').step_by(2).take(2) {
        let member = Etcd::new(&etcd.build)?;
        restored(archive.restore(&member).arg(format!("--time={time}")))?;
    }
    Ok(())
}
