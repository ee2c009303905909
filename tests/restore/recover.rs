//! After quorum is lost, the newest state wins, wherever it is.

use anyhow::Result;
use etcd_operator::contract::{RestoreReport, RestoreSource};
use xtask::local::Etcd;
use xtask::tools::{self, Release};
use xtask::{PATIENCE, wait_for, wait_until};

use crate::archive::Archive;
use crate::support::*;

#[tokio::test]
async fn the_newest_of_the_survivors_and_the_backups_is_restored() -> Result<()> {
    let (build, archive) = (tools::etcd(Release::Newest)?, Archive::on_disk()?);
    let mut old = Etcd::cluster(&build, 3).await?;
    let client = old[0].client().await?;
    let write = || {
        wait_for("a write", PATIENCE, || async {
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
    wait_until("the loss of quorum", PATIENCE, || async {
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

    let (from_live, live) = recover(&["--from-members", &endpoints, "--from-data-dirs", &dirs[2]])?;
    assert_eq!(origin(&from_live), (RestoreSource::Member, newest, 1));
    assert_eq!(from_live.uri, old[0].client_url());
    let (from_disk, stopped) = recover(&["--from-data-dirs", &dirs.join(":")])?;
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
