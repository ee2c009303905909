//! Restores from a folder that has a mirror.

use std::process::Command;

use anyhow::{Context, Result};
use jiff::Timestamp;
use testkit::local::{Etcd, Minio};

use crate::archive::Archive;
use crate::support::*;

/// Writes a key, and returns its revision and a time at which it was the last.
async fn archived_write(etcd: &Etcd, archives: &[&Archive]) -> Result<(i64, Timestamp)> {
    let mut agents = Vec::new();
    for archive in archives {
        let agent = archive.log_agent([etcd])?;
        agent.archived(1).await?;
        agents.push(agent);
    }
    let revision = put(&etcd.client().await?, "k", "v").await?;
    for agent in &agents {
        agent.archived(revision).await?;
    }
    let time = Timestamp::now();
    for agent in agents {
        agent
            .until("a later time", |it| {
                it.archived.is_some_and(|end| end.time > time)
            })
            .await?;
        agent.stop().await?;
    }
    Ok((revision, time))
}

#[tokio::test]
async fn a_mirror_stands_in_where_it_reaches_the_target_and_otherwise_needs_force() -> Result<()> {
    let (etcd, mut minio) = (Etcd::start().await?, Minio::start().await?);
    let (first, mirror) = (Archive::sealed_in(&minio)?, Archive::on_disk()?);
    for archive in [&first, &mirror] {
        archive.snapshot(&etcd, "s", &[])?;
    }
    let (shared, shared_time) = archived_write(&etcd, &[&first, &mirror]).await?;
    let (last, last_time) = archived_write(&etcd, &[&first]).await?;
    let command = |first: &Archive, mirror: &Archive, flags: &[&str]| -> Result<(Command, Etcd)> {
        let member = Etcd::new(&etcd.build)?;
        let mut command = first.restore(&member);
        for (name, value) in &mirror.variables {
            command.env(format!("MIRROR1_{name}"), value);
        }
        command.arg("--mirror1-name=offsite").args(flags);
        Ok((command, member))
    };
    let reaches = |first, mirror, flags: &[&str]| {
        let (mut command, _member) = command(first, mirror, flags)?;
        let report = restored(&mut command)?;
        let says_so = report
            .warnings
            .first()
            .is_some_and(|it| it == "restored from the mirror offsite");
        assert_eq!(says_so, report.mirror.is_some());
        anyhow::Ok((
            report.restored_revision,
            says_so,
            report.backup_may_be_newer,
        ))
    };
    let refused = |first, mirror, flags: &[&str], cause| {
        let (mut command, member) = command(first, mirror, flags)?;
        assert_refused(&mut command, &member.data_dir, &[cause]);
        anyhow::Ok(())
    };
    let (early, late) = (
        format!("--time={shared_time}"),
        format!("--time={last_time}"),
    );
    assert_eq!(reaches(&first, &mirror, &[])?, (last, false, false));
    assert_eq!(reaches(&first, &mirror, &[&early])?, (shared, false, false));
    assert_eq!(reaches(&mirror, &first, &[])?, (last, true, false));
    for (first, mirror) in [(&first, &mirror), (&mirror, &first)] {
        refused(first, mirror, &["--revision=999", "--force"], "is outside")?;
    }

    minio.kill();
    let (held_shared, held_last) = (
        format!("--held-up-to={shared}"),
        format!("--held-up-to={last}"),
    );
    assert_eq!(reaches(&first, &mirror, &[&early])?, (shared, true, false));
    assert_eq!(
        reaches(&first, &mirror, &[&held_shared])?,
        (shared, true, false)
    );
    refused(&first, &mirror, &[], "may be newer")?;
    refused(&first, &mirror, &[&held_last], "may be newer")?;
    refused(&first, &mirror, &[&late], "no folder reaches the target")?;
    assert_eq!(
        reaches(&first, &mirror, &[&late, "--force"])?,
        (shared, true, true)
    );
    assert_eq!(
        reaches(&mirror, &first, &["--mirror1-held-up-to=0"])?,
        (shared, false, false)
    );

    minio.restart().await?;
    let (_, _, segment) = mirror.segments()?.pop().context("no segment")?;
    std::fs::write(segment, "damaged")?;
    assert_eq!(
        reaches(&mirror, &first, &[&format!("--revision={shared}")])?,
        (shared, true, false)
    );
    std::fs::remove_dir_all(mirror.folder())?;
    assert_eq!(reaches(&mirror, &first, &[&late])?, (last, true, false));
    refused(
        &mirror,
        &first,
        &["--rollback-of=1", "--lineage=other"],
        "another cluster",
    )
}
