//! Damaged files, on every etcd release, since each has its own way to fail on them.

use crate::support::*;
use anyhow::{Context, Result};
use serde_json::json;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use testkit::harness::{self, Harness, condition};
use testkit::{TIMEOUT, tools, wait_until};

#[derive(Clone, Copy, Debug)]
enum Damage {
    DatabaseTruncated,
    DatabaseZeroed,
    DatabaseHalfZeroed,
    LogCutShort,
    LogEmptied,
    LogZeroedInTheMiddle,
    LogMissing,
    SnapFilesMissing,
}

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let found = Vec::from_iter(paths.filter(|path| path.extension() == Some(extension.as_ref())));
    anyhow::ensure!(
        !found.is_empty(),
        "{} has no .{extension}",
        folder.display()
    );
    Ok(found)
}

/// The file, and the page in the middle of what etcd has written to it.
fn open(path: &Path) -> Result<(File, u64)> {
    let mut head = Vec::new();
    std::io::Read::read_to_end(
        &mut std::io::Read::take(File::open(path)?, 8 << 20),
        &mut head,
    )?;
    let written = head
        .iter()
        .rposition(|byte| *byte != 0)
        .context("the file is blank")?;
    Ok((
        File::options().write(true).open(path)?,
        written as u64 / 8192 * 4096,
    ))
}

impl Damage {
    fn inflict(self, member: &Path) -> Result<()> {
        let logs = files(&member.join("wal"), "wal")?;
        let (log, log_middle) = open(logs.iter().max().context("no log")?)?;
        let (database, middle) = open(&member.join("snap/db"))?;
        let zeros = |count: u64| vec![0; count as usize];
        match self {
            Self::DatabaseTruncated => database.set_len(middle)?,
            Self::DatabaseZeroed => database.write_all_at(&zeros(database.metadata()?.len()), 0)?,
            Self::DatabaseHalfZeroed => database.write_all_at(&zeros(middle), middle)?,
            Self::LogCutShort => log.set_len(log_middle + 100)?,
            Self::LogEmptied => log.set_len(0)?,
            Self::LogZeroedInTheMiddle => log.write_all_at(&zeros(4096), log_middle)?,
            Self::LogMissing => logs.iter().try_for_each(fs::remove_file)?,
            Self::SnapFilesMissing => files(&member.join("snap"), "snap")?
                .iter()
                .try_for_each(fs::remove_file)?,
        }
        Ok(())
    }
}

/// Damages the oldest member, and waits until it has been replaced or is back with every write.
async fn survives(t: &Harness, damage: Damage) -> Result<()> {
    // Enough for a raft snapshot, and for a log that has a middle.
    let mut client = t.etcd("c").client().await?;
    for n in 0..60 {
        client
            .put(format!("/bulk/{n}"), vec![b'x'; 3000], None)
            .await?;
    }
    let writer = t.etcd("c").writer().await?;
    let pod = t.member_pods("c").await?.remove(0);
    let member = harness::name_of(&pod);
    let restarts =
        |pod: &serde_json::Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
    let folder = t
        .claim_folder(&format!("data-{member}"))
        .await?
        .join("member");
    t.signal_container(member, "etcd", "STOP").await?;
    damage.inflict(&folder)?;
    t.kill_container(member, "etcd").await?;

    wait_until("the member to be replaced or repaired", TIMEOUT, || async {
        let Some(now) = t.find("Pod", member).await? else {
            return Ok(true);
        };
        let started =
            restarts(&now) > restarts(&pod) && condition(&now, "Ready")["status"] == "True";
        Ok(started
            && t.etcd("c")
                .member(member)
                .await?
                .get("/bulk/0", None)
                .await?
                .count()
                == 1)
    })
    .await?;
    replaced(t, &[]).await?;
    let outcome = if t.find("Pod", member).await?.is_some() {
        "repaired"
    } else {
        "replaced"
    };
    eprintln!("{damage:?}: {outcome}");
    writer.finish().await.map(drop)
}

async fn survives_all(t: &Harness, version: &str, damages: &[Damage]) -> Result<()> {
    // Far longer than the test may take, so that only detected damage can replace a member.
    let spec = json!({"version": version, "healing": {"replaceAfter": "1d"}, "options": {"snapshotCount": 40}});
    let writer = running(t, spec).await?;
    for damage in damages {
        let outcome = survives(t, *damage).await;
        outcome.with_context(|| format!("{damage:?} on {version}"))?;
    }
    writer.finish().await.map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_member_with_a_truncated_database_is_replaced() {
    harness::test(async |t| {
        let version = tools::etcd(tools::Release::Newest)?.version;
        survives_all(t, &version, &[Damage::DatabaseTruncated]).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_every_release_heals_from_every_kind_of_damage() {
    use Damage::*;
    let all = [
        DatabaseTruncated,
        DatabaseZeroed,
        DatabaseHalfZeroed,
        LogCutShort,
        LogEmptied,
        LogZeroedInTheMiddle,
        LogMissing,
        SnapFilesMissing,
    ];
    for build in tools::etcds().unwrap() {
        eprintln!("etcd {}", build.version);
        harness::test(async |t| survives_all(t, &build.version, &all).await);
    }
}
