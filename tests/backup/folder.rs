//! A folder over time: retention, lineage, and damage.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use etcd_operator::agent_api::Retention;
use etcd_operator::store::{Catalog, Manifest};
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;
use testkit::local::{Etcd, Minio};

use crate::proxy::{Action, Proxy, is_part};
use crate::support::{AgeKey, Store, fill, unfinished_uploads, write};

pub fn edit(path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let mut bytes = fs::read(&path)?;
    change(&mut bytes);
    Ok(fs::write(path, bytes)?)
}

pub fn flip_a_bit(path: impl AsRef<Path>) -> Result<()> {
    edit(path, |bytes| {
        let at = bytes.len() * 3 / 4;
        bytes[at] ^= 1;
    })
}

pub fn backdate(folder: &Path, name: &str, days: i64) -> Result<()> {
    let path = folder.join(format!("{name}.manifest.json"));
    let mut manifest: Manifest = serde_json::from_slice(&fs::read(&path)?)?;
    manifest.time -= SignedDuration::from_hours(24 * days);
    Ok(fs::write(path, serde_json::to_vec(&manifest)?)?)
}

#[tokio::test]
async fn a_failed_run_leaves_an_older_backup_beside_one_that_is_damaged() -> Result<()> {
    let (etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let store = Store::disk(volume.path());
    for name in ["older", "newer"] {
        store.snapshot(&etcd, "", name).uploads().await?;
    }
    fs::write(volume.path().join("taken.db"), "another program's")?;
    flip_a_bit(volume.path().join("newer.db"))?;
    let only_one = store.with("BACKUP_MAX_COUNT", 1);
    only_one
        .snapshot(&etcd, "", "taken")
        .fails("taken.db")
        .await?;
    assert_eq!(store.backups("").await?, ["newer", "older"]);
    only_one.snapshot(&etcd, "", "newest").uploads().await?;
    assert_eq!(store.backups("").await?, ["newest"]);
    Ok(())
}

#[tokio::test]
async fn a_count_of_one_makes_room_before_the_snapshot() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    let store = Store::s3(&minio.s3);
    for name in ["older", "newer"] {
        store.snapshot(&etcd, "f", name).uploads().await?;
    }
    let full = Proxy::start(&minio.s3.endpoint, |request| {
        match request.method() == "PUT" {
            true => Action::Refuse(507, "XMinioStorageFull"),
            false => Action::Pass,
        }
    });
    let full = full.await?;
    let only_one = store
        .with("BACKUP_MAX_COUNT", 1)
        .with("S3_ENDPOINT", &full.url);
    only_one
        .snapshot(&etcd, "f", "next")
        .fails("StorageFull")
        .await?;
    assert_eq!(store.backups("f").await?, ["newer"]);
    Ok(())
}

#[tokio::test]
async fn tiers_prune_and_the_plugin_names_the_rule_that_keeps_each_backup() -> Result<()> {
    let (etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let store = Store::disk(volume.path());
    for (name, days) in [("a", 200), ("b", 100), ("c", 60), ("d", 60), ("e", 0)] {
        write(&etcd, 1).await?;
        store.snapshot(&etcd, "", name).uploads().await?;
        backdate(volume.path(), name, days)?;
    }
    let rules = [
        "--keep-monthly=3",
        "--max-count=2",
        "--time-zone=Asia/Tokyo",
    ];
    store.snapshot(&etcd, "", "f").args(rules).uploads().await?;
    assert_eq!(store.backups("").await?, ["f", "e", "d", "b"]);
    let table = store.plugin(&["backups", &store.url("")])?;
    let rules = table.lines().skip(1).take(4);
    assert_eq!(
        Vec::from_iter(rules.filter_map(|row| row.split_whitespace().last())),
        ["newest,maxCount,monthly", "maxCount", "monthly", "monthly"]
    );
    Ok(())
}

#[tokio::test]
async fn retention_keeps_the_latest_good_backups_of_its_own_lineage() -> Result<()> {
    let (etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let store = Store::disk(volume.path())
        .with("BACKUP_LINEAGE", "prod")
        .with("BACKUP_MAX_COUNT", 3);
    let foreign = ["etcdctl.db", "helm.manifest.json", "notes.pending.json"];
    for name in foreign {
        fs::File::create(volume.path().join(name))?
            .set_modified(SystemTime::now() - Duration::from_hours(999))?;
    }
    write(&etcd, 95).await?;
    let mut timeline = String::new();
    for _ in 97..=101 {
        let name = format!("r{}", write(&etcd, 1).await?);
        timeline = store.snapshot(&etcd, "", &name).uploads().await?.timeline;
    }
    assert_eq!(store.backups("").await?, ["r101", "r100", "r99"]);

    // Bootstrapped empty over the same folder, a cluster neither writes nor prunes.
    let other = Etcd::start().await?;
    store
        .with("BACKUP_LINEAGE", "empty")
        .snapshot(&other, "", "r1")
        .fails("holds backups of another cluster (lineage prod")
        .await?;
    // Restored, it has the lineage and a lower revision. A truncated backup is not one of the three.
    assert_eq!(
        store.restore("r99.db").restores().await?.lineage.as_deref(),
        Some("prod")
    );
    edit(volume.path().join("r101.db"), |bytes| bytes.truncate(4096))?;
    let store = store.with("BACKUP_TAKE_OVER_FROM", &timeline);
    let report = store.snapshot(&other, "", "r1").uploads().await?;
    assert_eq!(store.backups("").await?, ["r1", "r100", "r99"]);
    let folder = report.folder.context("no report")?;
    assert_eq!(
        (
            folder.backups,
            folder.deleted,
            folder.newest,
            folder.warning
        ),
        (3, 0, Some(report.time), None)
    );

    for (name, days) in [("r1", 29), ("r101", 31), ("r100", 32), ("r99", 33)] {
        backdate(volume.path(), name, days)?;
    }
    assert_eq!(
        store
            .snapshot(&other, "", "r2")
            .args(["--max-age=30d", "--max-count=9"])
            .uploads()
            .await?
            .folder
            .context("no report")?
            .deleted,
        3
    );
    backdate(volume.path(), "r2", 2)?;
    let an_hour = Retention {
        max_age: Some(Duration::from_hours(1)),
        ..Retention::default()
    };
    Catalog::read(&store.folder("")?)
        .await?
        .prune("prod", &an_hour, "", Timestamp::now())
        .await?;
    assert_eq!(
        store.names("").await?,
        [&foreign[..], &["r2.db", "r2.manifest.json"]].concat()
    );

    // One-off snapshots may share a folder, which then has no "newest".
    Store::disk(volume.path())
        .snapshot(&etcd, "", "one-off")
        .uploads()
        .await?;
    store
        .restore("")
        .fails("2 unrelated clusters")
        .await
        .map(drop)
}

#[tokio::test]
async fn retention_clears_what_killed_runs_left() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    fill(&etcd, 6).await?;
    let store = Store::s3(&minio.s3);
    for name in ["in-a-part", "before-the-manifest"] {
        let rule = move |request: &mut object_store::client::HttpRequest| {
            let is_manifest =
                request.method() == "PUT" && request.uri().path().ends_with("manifest.json");
            if is_manifest || (is_part(request) && name == "in-a-part") {
                Action::Hold
            } else {
                Action::Pass
            }
        };
        let proxy = Proxy::start(&minio.s3.endpoint, rule).await?;
        let mut agent = store
            .with("S3_ENDPOINT", &proxy.url)
            .snapshot(&etcd, "f", name)
            .spawn()?;
        proxy.until_holding().await?;
        agent.child.kill().await?;
    }
    // They could still be running.
    let lineage = store
        .snapshot(&etcd, "f", "good")
        .args(["--exclusive"])
        .uploads()
        .await?
        .lineage;
    assert_eq!(
        (
            store.names("f").await?.len(),
            unfinished_uploads(&minio.s3).await?
        ),
        (8, 1)
    );

    let tomorrow = Timestamp::now() + SignedDuration::from_hours(24);
    let report = Catalog::read(&store.folder("f")?)
        .await?
        .prune(&lineage, &Retention::default(), "", tomorrow)
        .await?;
    assert_eq!(store.names("f").await?, ["good.db", "good.manifest.json"]);
    assert_eq!(
        (report.warning, unfinished_uploads(&minio.s3).await?),
        (None, 0)
    );
    Ok(())
}

#[tokio::test]
async fn a_damaged_newest_backup_fails_and_names_the_last_good_one() -> Result<()> {
    let (etcd, volume, key) = (Etcd::start().await?, TempDir::new()?, AgeKey::new(&[])?);
    fill(&etcd, 2).await?;
    let plain =
        Store::disk(volume.path()).with("RESTORE_AGE_IDENTITY_PATH", key.identity.display());
    let compressed = plain.with("SNAPSHOT_COMPRESSION", "zstd");
    let encrypted = compressed.with("SNAPSHOT_AGE_RECIPIENTS", &key.recipient);
    for (folder, store, suffix) in [
        ("a/", plain, ".db"),
        ("b/", compressed, ".db.zst"),
        ("c/", encrypted, ".db.zst.age"),
    ] {
        for name in ["good", "rotten", "newest"] {
            write(&etcd, 1).await?;
            store.snapshot(&etcd, folder, name).uploads().await?;
        }
        let path = |name: &str| volume.path().join(format!("{folder}{name}"));
        let (newest, manifest) = (
            path(&format!("newest{suffix}")),
            path("newest.manifest.json"),
        );
        flip_a_bit(path(&format!("rotten{suffix}")))?;
        assert!(
            store
                .restore(folder)
                .restores()
                .await?
                .uri
                .ends_with(&format!("newest{suffix}"))
        );

        let last_good = format!(
            "the last good backup is file://{}",
            path(&format!("good{suffix}")).display()
        );
        let fails = async |cause: &str| {
            let message = store.restore(folder).fails(cause).await?;
            anyhow::ensure!(message.contains(&last_good), "{message}");
            Ok(())
        };
        flip_a_bit(&newest)?;
        fails("is damaged").await?;
        edit(&newest, |bytes| bytes.truncate(1 << 20))?;
        fails("it is truncated").await?;
        fs::rename(&newest, path("bare"))?;
        fails("the object is gone").await?;
        store
            .restore(&format!("{folder}bare"))
            .fails("truncated")
            .await?;
        fs::rename(path("bare"), &newest)?;
        edit(&manifest, |bytes| bytes.truncate(100))?;
        fails("not a backup's manifest").await?;
        fs::write(&manifest, r#"{"format": 2}"#)?;
        fails("it has format 2").await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_sample_of_format_1_restores() -> Result<()> {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/backup-v1");
    let store = Store::disk(&sample).with(
        "RESTORE_AGE_IDENTITY_PATH",
        sample.join("identity.txt").display(),
    );
    let report = store.restore("").restores().await?;
    assert_eq!(
        (report.revision, report.lineage.as_deref()),
        (4, Some("sample"))
    );

    let volume = TempDir::new()?;
    let unfinished = [
        "killed.pending.json",
        "uploaded.pending.json",
        "uploaded.db.zst",
    ];
    for name in unfinished {
        fs::copy(sample.join(name), volume.path().join(name))?;
    }
    let folder = Store::disk(volume.path()).folder("")?;
    Catalog::read(&folder)
        .await?
        .prune("sample", &Retention::default(), "", Timestamp::MAX)
        .await?;
    assert!(
        unfinished
            .iter()
            .all(|name| !volume.path().join(name).exists())
    );
    Ok(())
}

#[tokio::test]
async fn a_restore_starts_again_when_its_snapshot_is_pruned() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    let store = Store::s3(&minio.s3).with("BACKUP_MAX_COUNT", 1);
    store.snapshot(&etcd, "f", "old").uploads().await?;
    let rule = |request: &mut object_store::client::HttpRequest| match request
        .uri()
        .path()
        .ends_with("old.db")
    {
        true => Action::Hold,
        false => Action::Pass,
    };
    let proxy = Proxy::start(&minio.s3.endpoint, rule).await?;
    let restore = store
        .with("S3_ENDPOINT", &proxy.url)
        .restore("f/")
        .spawn()?;
    proxy.until_holding().await?;
    let revision = write(&etcd, 1).await?;
    store.snapshot(&etcd, "f", "new").uploads().await?;
    proxy.release();
    let said = restore.succeeds().await?.stdout;
    assert!(
        said.contains(&format!("new.db\" at revision {revision};")),
        "{said}"
    );
    Ok(())
}
