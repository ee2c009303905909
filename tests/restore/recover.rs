//! After quorum is lost, the newest state wins, wherever it is.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};
use etcd_operator::agent_api::{Report, RestoreReport, RestoreSource, SurvivorReport};
use testkit::harness::Damage;
use testkit::local::Etcd;
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, wait_for, wait_until};

use crate::archive::Archive;
use crate::support::*;

#[tokio::test]
async fn the_newest_of_the_survivors_and_the_backups_is_restored() -> Result<()> {
    let (build, archive) = (tools::etcd(Release::Newest)?, Archive::on_disk()?);
    let mut old = Etcd::cluster(&build, 3).await?;
    let client = old[0].client().await?;
    let write = || {
        wait_for("a write", TIMEOUT, || async {
            put(&client, "key", "value").await
        })
    };

    // The third member stops first, then the log, and only two members see the last write.
    let in_third = write().await?;
    revision(&old[2].client().await?).await?;
    old[2].stop().await?;
    write().await?;
    archive.snapshot(&old[0], "first", &[])?;
    let log = archive.log_agent(&old)?;
    let in_log = write().await?;
    log.archived(in_log).await?;
    drop(log);
    let newest = write().await?;
    let expected = contents(&old[1].client().await?, 0).await?;
    old[1].stop().await?;
    wait_until("the loss of quorum", TIMEOUT, || async {
        Ok(client.clone().status().await?.leader() == 0)
    })
    .await?;

    let endpoints = format!(
        "--endpoints={},{}",
        old[2].client_url(),
        old[0].client_url()
    );
    let dirs = old
        .iter()
        .map(|member| member.data_dir.display().to_string())
        .collect::<Vec<_>>();
    let recover = |flags: &[&str]| {
        let member = Etcd::new(&build)?;
        let report = restored(
            archive
                .restore(&member)
                .args(["--revision-floor=0", "--bump-revision=1000"])
                .args(flags),
        )?;
        assert_eq!(
            (report.revision, report.lineage.as_deref()),
            (report.restored_revision + 1000, Some("ours"))
        );
        anyhow::Ok((report, member))
    };
    let origin = |report: &RestoreReport| {
        (
            report.source,
            report.restored_revision,
            report.warnings.len(),
        )
    };

    // The member that does not answer may be the newest.
    let one_is_mute = ["--from-members", &endpoints, "--from-data-dirs", &dirs[2]];
    let member = Etcd::new(&build)?;
    assert_refused(
        archive.restore(&member).args(one_is_mute),
        &member.data_dir,
        &[&old[2].client_url(), "may be newer", "--force"],
    );
    let (from_live, live) = recover(&[&one_is_mute[..], &["--force"]].concat())?;
    assert!(!from_live.backup_may_be_newer);
    assert_eq!(origin(&from_live), (RestoreSource::Member, newest, 1));
    assert_eq!(from_live.uri, old[0].client_url());
    let (from_disk, stopped) = recover(&["--force", "--from-data-dirs", &dirs.join(":")])?;
    assert_eq!(origin(&from_disk), (RestoreSource::DataDir, newest, 1));
    assert!(
        from_disk.warnings[0].contains("is running"),
        "{from_disk:?}"
    );
    // Endpoints alone, as a shell may still hold them, are not a source.
    let (from_backup, _) = recover(&["--from-data-dirs", &dirs[2], &endpoints])?;
    assert_eq!(origin(&from_backup), (RestoreSource::Backup, in_log, 0));

    for (report, member) in [(from_live, live), (from_disk, stopped)] {
        let again = restored(&mut archive.restore(&member))?;
        assert_eq!(
            again,
            RestoreReport {
                skipped: true,
                ..report.clone()
            }
        );
        let member = member.started().await?;
        let client = member.client().await?;
        assert_eq!(contents(&client, 0).await?, expected);
        assert_eq!(
            put(&client, "alone", "with quorum").await?,
            report.revision + 1
        );
    }

    // A damaged survivor gives way to an older one, and no store is needed.
    let file = std::fs::OpenOptions::new()
        .write(true)
        .open(old[1].data_dir.join("member/snap/db"))?;
    file.set_len(9000)?;
    let member = Etcd::new(&build)?;
    assert_refused(
        restore_into(&member).args(["--from-data-dirs", &dirs[1]]),
        &member.data_dir,
        &["truncated"],
    );
    let flags = ["--from-members", &endpoints, "--timeline=abc"];
    assert_refused(
        restore_into(&member).args(flags),
        &member.data_dir,
        &["no source", "another cluster"],
    );
    let report = restored(restore_into(&member).args(["--from-data-dirs", &dirs[1..].join(":")]))?;
    assert_eq!(origin(&report), (RestoreSource::DataDir, in_third, 1));
    Ok(())
}

#[tokio::test]
async fn a_backup_that_may_be_newer_is_passed_over_only_by_force() -> Result<()> {
    let (build, archive) = (tools::etcd(Release::Newest)?, Archive::on_disk()?);
    let mut old = Etcd::new(&build)?.started().await?;
    let dir = old.data_dir.display().to_string();
    let survivor = ["--from-data-dirs", &dir];
    let on_disk = put(&old.client().await?, "key", "old").await?;
    old.stop().await?;

    // A folder that is known to hold nothing is no loss.
    let report = restored(archive.restore(&Etcd::new(&build)?).args(survivor))?;
    assert_eq!(report.restored_revision, on_disk);
    assert!(!report.backup_may_be_newer, "{report:?}");

    let later = Etcd::new(&build)?.started().await?;
    for value in ["newer", "newest"] {
        put(&later.client().await?, "key", value).await?;
    }
    let keys = tempfile::tempdir()?;
    let (recipient, _) = age_key(keys.path(), "lost")?;
    archive.snapshot(&later, "locked", &["--age-recipients", &recipient])?;
    let member = Etcd::new(&build)?;
    assert_refused(
        archive.restore(&member).args(survivor),
        &member.data_dir,
        &["encrypted", "may be newer"],
    );
    let report = restored(archive.restore(&member).args(survivor).arg("--force"))?;
    assert_eq!(report.restored_revision, on_disk);
    assert!(report.backup_may_be_newer, "{report:?}");
    Ok(())
}

#[tokio::test]
async fn a_survivor_with_a_damaged_wal_is_checked_and_served() -> Result<()> {
    let build = tools::etcd(Release::Newest)?;
    let mut old = Etcd::new(&build)?.started().await?;
    let client = old.client().await?;
    let newest = put(&client, "key", &"value".repeat(100_000)).await?;
    let (expected, dir) = (contents(&client, 0).await?, old.data_dir.clone());
    let check = || match run(agent("survivor-agent").arg("--data-dir").arg(&dir))? {
        Report::Survivor(report) => Ok(report),
        other => anyhow::bail!("{other:?}"),
    };
    assert!(check().unwrap_err().to_string().contains("is running"));
    old.stop().await?;
    Damage::Log.inflict(&dir)?;
    assert_eq!(check()?, SurvivorReport::Revision(newest));

    let keys = tempfile::tempdir()?;
    let (key, other) = (
        age_key(keys.path(), "key")?.1,
        age_key(keys.path(), "other")?.1,
    );
    let mut server = agent("survivor-agent");
    server.args(["--listen=127.0.0.1:0", "--timeout=3m", "--data-dir"]);
    let server = server.arg(&dir).arg("--survivor-key").arg(&key);
    let mut server = server.stdout(Stdio::piped()).spawn()?;
    let mut said = String::new();
    BufReader::new(server.stdout.take().context("no output")?).read_line(&mut said)?;
    let address = said.split_whitespace().last().context("no address")?;
    let member = Etcd::new(&build)?;
    let fetch = |key| {
        let mut command = restore_into(&member);
        command.args(["--from-survivor", address, "--survivor-key"]);
        restored(command.arg(key))
    };
    let (refused, report) = (fetch(&other), fetch(&key));
    server.kill()?;
    server.wait()?;
    assert!(refused.unwrap_err().to_string().contains("the same key"));
    assert_eq!(report?.restored_revision, newest);
    let member = member.started().await?;
    assert_eq!(contents(&member.client().await?, 0).await?, expected);

    for (damage, why) in [(Damage::Database, "bbolt"), (Damage::Wipe, "no database")] {
        damage.inflict(&dir)?;
        let report = check()?;
        let is_named = matches!(&report, SurvivorReport::NoData(cause) if cause.contains(why));
        assert!(is_named, "{report:?}");
    }
    // A volume that is not there is not blank.
    std::fs::remove_dir(&dir)?;
    assert!(check().unwrap_err().to_string().contains("cannot open"));
    Ok(())
}

#[tokio::test]
async fn in_a_pod_a_member_that_is_unreachable_at_first_is_asked_again() -> Result<()> {
    let mut old = Etcd::start().await?;
    let newest = put(&old.client().await?, "key", "value").await?;
    old.stop().await?;
    let url = old.client_url();
    let stranger = tokio::net::TcpListener::bind(url.trim_start_matches("http://")).await?;

    let member = Etcd::new(&tools::etcd(Release::Newest)?)?;
    let mut restore = restore_into(&member);
    restore.args(["--from-members", "--endpoints", &url]);
    restore.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    let report = tokio::task::spawn_blocking(move || restored(&mut restore));
    tokio::time::timeout(TIMEOUT, stranger.accept()).await??;
    drop(stranger);
    old.restart().await?;
    assert_eq!(report.await??.restored_revision, newest);
    Ok(())
}
