//! Clusters of one lineage in one folder: clones, rollbacks, moves, and clocks that are wrong.

use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use etcd_operator::agent_api::{LogPoint, SnapshotReport};
use etcd_operator::store::Encoder;
use etcd_operator::store::log::{Event, Log, Revision, Segment};
use jiff::Timestamp;
use tempfile::TempDir;
use testkit::local::{Etcd, Minio};

use crate::folder::{backdate, edit};
use crate::proxy::{Action, Proxy};
use crate::support::{Store, write};

/// A folder as a cluster's own agents use it.
fn own_folder(volume: &TempDir, max_count: usize) -> Store {
    Store::disk(volume.path())
        .with("BACKUP_LINEAGE", "prod")
        .with("BACKUP_MAX_COUNT", max_count)
}

/// For a cluster that has just been restored from `source`.
fn restored_from(store: &Store, source: &SnapshotReport) -> Store {
    let (timeline, revision) = (&source.timeline, source.revision);
    let parent = format!("{timeline},{revision},{}", Timestamp::now());
    store.with("BACKUP_RESTORED_FROM", parent)
}

async fn sorted(store: &Store) -> Result<Vec<String>> {
    let mut names = store.backups("").await?;
    names.sort();
    Ok(names)
}

async fn restores(store: &Store, flags: &[&str]) -> Result<String> {
    let restore = store.restore("").args(flags.iter().copied());
    let uri = restore.restores().await?.uri;
    Ok(uri.rsplit('/').next().unwrap_or_default().into())
}

/// Archives the revision after a snapshot's, as a log agent would.
pub async fn log_goes_on(store: &Store, snapshot: &SnapshotReport) -> Result<()> {
    let timeline = u64::from_str_radix(&snapshot.timeline, 16)?;
    let (revision, time) = (snapshot.revision + 1, Timestamp::now());
    let segment = Segment {
        timeline,
        revisions: vec![Revision {
            number: revision,
            events: vec![Event {
                is_delete: true,
                // In protobuf, the key `k`.
                key_value: b"\x0a\x01k"[..].into(),
            }],
            ..Revision::default()
        }],
        leases: Vec::new(),
    };
    let encoder = Encoder::new(&Default::default())?;
    let (entry, stored) = Log::encode(&segment, LogPoint { revision, time }, &encoder)?;
    let key = snapshot.uri.split_once(&store.root).map_or("", |it| it.1);
    let folder = key.rsplit_once('/').map_or("", |it| it.0);
    let log = Log::new(&store.folder(folder.trim_matches('/'))?, timeline);
    log.write(&entry, stored).await
}

#[tokio::test]
async fn a_clone_writes_to_a_folder_that_went_on_only_when_told_to() -> Result<()> {
    let (original, clone) = tokio::try_join!(Etcd::start(), Etcd::start())?;
    let volume = TempDir::new()?;
    let store = own_folder(&volume, 2);
    let source = store.snapshot(&original, "", "o1").uploads().await?;
    let cloned = restored_from(&store, &source);
    let remedy = format!("(--take-over-from) to {}", source.timeline);
    log_goes_on(&store, &source).await?;
    cloned.snapshot(&clone, "", "c1").fails(&remedy).await?;
    fs::remove_dir_all(volume.path().join("log"))?;
    write(&original, 1).await?;
    store.snapshot(&original, "", "o2").uploads().await?;
    cloned.snapshot(&clone, "", "c1").fails(&remedy).await?;
    let parent = store.restore("o1.db").restores().await?.parent;
    let parent = parent.context("the report names no parent")?;
    assert_eq!(
        (parent.timeline.to_string(), parent.revision),
        (source.timeline.clone(), source.revision)
    );

    let told = cloned.with("BACKUP_TAKE_OVER_FROM", format!("0x{}\n", source.timeline));
    let taker = told.snapshot(&clone, "", "c1").uploads().await?.timeline;
    assert_eq!(store.backups("").await?, ["c1", "o2"]);
    // The folder remembers, and the order does not rest on the clock.
    backdate(volume.path(), "c1", 1)?;
    assert_eq!(restores(&store, &[]).await?, "c1.db");
    cloned.snapshot(&clone, "", "c2").uploads().await?;
    assert_eq!(store.backups("").await?, ["c2", "c1"]);
    let refusal = format!("{taker}, which has taken the folder over");
    store.snapshot(&original, "", "o3").fails(&refusal).await?;

    let back = store.with("BACKUP_TAKE_OVER_FROM", &taker);
    back.snapshot(&original, "", "o3").uploads().await?;
    assert_eq!(store.backups("").await?, ["o3", "c2"]);
    // The setting stays in both specs, also once the clone's backups are pruned.
    for name in ["o4", "o5"] {
        let refused = told.snapshot(&clone, "", "c3");
        refused.fails("has taken the folder over").await?;
        back.snapshot(&original, "", name).uploads().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_made_again_with_its_old_take_over_is_refused() -> Result<()> {
    let (first, second, third) = tokio::try_join!(Etcd::start(), Etcd::start(), Etcd::start())?;
    let volume = TempDir::new()?;
    let store = own_folder(&volume, 9);
    let source = store.snapshot(&first, "", "a").uploads().await?;
    let told = restored_from(&store, &source).with("BACKUP_TAKE_OVER_FROM", &source.timeline);
    let successor = told.snapshot(&second, "", "b").uploads().await?;
    told.snapshot(&third, "", "c")
        .fails(&successor.timeline)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_clone_under_another_name_is_not_the_newest_and_holds_up_no_move() -> Result<()> {
    let (original, clone) = tokio::try_join!(Etcd::start(), Etcd::start())?;
    let (volume, elsewhere) = (TempDir::new()?, TempDir::new()?);
    let store = own_folder(&volume, 9).with("SNAPSHOT_CLUSTER", "shop/etcd");
    let source = store.snapshot(&original, "", "o1").uploads().await?;
    let cloned = restored_from(&store, &source).with("SNAPSHOT_CLUSTER", "test/etcd");
    cloned.snapshot(&clone, "", "c1").uploads().await?;
    store.restore("").fails("side by side").await?;

    let last = store.snapshot(&original, "", "last").args(["--final"]);
    last.uploads().await?;
    let target = Store::disk(elsewhere.path());
    let copy = store.copy("", &target, "").args(["--wait-for-final=100ms"]);
    assert!(copy.copies().await?.newest_is_final);
    Ok(())
}

#[tokio::test]
async fn a_clone_of_an_idle_cluster_costs_it_no_backup_and_no_rollback() -> Result<()> {
    let (original, clone, sibling) = tokio::try_join!(Etcd::start(), Etcd::start(), Etcd::start())?;
    let volume = TempDir::new()?;
    let store = own_folder(&volume, 1);
    let source = store.snapshot(&original, "", "o1").uploads().await?;
    let cloned = restored_from(&store, &source);
    write(&clone, 4).await?;
    cloned.snapshot(&clone, "", "c1").uploads().await?;
    let report = cloned.snapshot(&clone, "", "c2").uploads().await?;
    assert_eq!(sorted(&store).await?, ["c2", "o1"]);
    let notice = report.folder.and_then(|folder| folder.warning);
    assert!(notice.is_some_and(|notice| notice.contains(&source.timeline)));
    let second_clone = cloned.snapshot(&sibling, "", "s1");
    second_clone.fails(&report.timeline).await?;

    let rollback = store.with("RESTORE_ROLLBACK_OF", &source.timeline);
    assert_eq!(restores(&rollback, &[]).await?, "o1.db");
    let only_the_clones = rollback.restore("").args(["--revision=5"]);
    only_the_clones.fails("and its ancestors").await?;
    assert_eq!(restores(&store, &[]).await?, "c2.db");

    // Once the original goes on, the folder is its own again, but neither is the newer.
    write(&original, 1).await?;
    store.snapshot(&original, "", "o2").uploads().await?;
    cloned.snapshot(&clone, "", "c3").fails("gone on").await?;
    assert_eq!(sorted(&store).await?, ["c2", "o2"]);
    store.restore("").fails("side by side").await?;
    let clones_rollback = cloned.with("RESTORE_ROLLBACK_OF", &report.timeline);
    let after_the_fork = clones_rollback.restore("").args(["--revision=2"]);
    after_the_fork.fails("and its ancestors").await?;
    let named = ["--timeline", &source.timeline];
    assert_eq!(restores(&clones_rollback, &named).await?, "o2.db");

    let elsewhere = TempDir::new()?;
    let copy = Store::disk(elsewhere.path());
    store.copy("", &copy, "").copies().await?;
    assert_eq!(sorted(&copy).await?, ["c2", "o2"]);
    Ok(())
}

#[tokio::test]
async fn a_cluster_keeps_its_folder_through_a_rollback_and_a_move() -> Result<()> {
    let (before, after, moved) = tokio::try_join!(Etcd::start(), Etcd::start(), Etcd::start())?;
    let volume = TempDir::new()?;
    let store = own_folder(&volume, 2);
    write(&before, 2).await?;
    let old = store.snapshot(&before, "", "before").uploads().await?;
    let store = store.with("BACKUP_PREDECESSORS", &old.timeline);
    let last = store.snapshot(&after, "", "last").args(["--final"]);
    let last = last.uploads().await?;
    backdate(volume.path(), "last", 1)?;
    let rollback = store.with("RESTORE_ROLLBACK_OF", &last.timeline);
    assert_eq!(restores(&rollback, &[]).await?, "last.db");
    assert_eq!(restores(&rollback, &["--revision=3"]).await?, "before.db");

    let there = restored_from(&own_folder(&volume, 2), &last);
    there.snapshot(&moved, "", "moved").uploads().await?;
    assert_eq!(store.backups("").await?, ["moved", "last"]);
    Ok(())
}

#[tokio::test]
async fn the_newest_data_wins_over_a_later_time() -> Result<()> {
    let (mut etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let store = own_folder(&volume, 9).with("BACKUP_MAX_AGE", "7d");
    for (name, writes) in [("c", 0), ("b", 1), ("a", 0)] {
        write(&etcd, writes).await?;
        store.snapshot(&etcd, "", name).uploads().await?;
    }
    backdate(volume.path(), "b", 30)?;
    backdate(volume.path(), "a", 31)?;
    assert_eq!(restores(&store, &[]).await?, "a.db");
    store.snapshot(&etcd, "", "d").uploads().await?;
    assert_eq!(store.backups("").await?, ["d", "a", "b", "c"]);

    // A copy stores the newest first, so its manifest is the oldest file.
    let elsewhere = TempDir::new()?;
    let copy = Store::disk(elsewhere.path());
    store.copy("", &copy, "").copies().await?;
    let newest = elsewhere.path().join("d.manifest.json");
    edit(&newest, |bytes| bytes.truncate(100))?;
    let file = fs::File::options().write(true).open(newest)?;
    file.set_modified(SystemTime::now() - Duration::from_hours(1))?;
    copy.restore("").fails("d.manifest.json").await?;

    etcd.kill();
    fs::remove_dir_all(&etcd.data_dir)?;
    etcd.restart().await?;
    let rewound = store.snapshot(&etcd, "", "e");
    rewound.fails("went back from revision 2").await.map(drop)
}

#[tokio::test]
async fn a_snapshot_is_not_final_once_the_cluster_has_gone_on() -> Result<()> {
    let (etcd, volume, elsewhere) = (Etcd::start().await?, TempDir::new()?, TempDir::new()?);
    let (store, target) = (own_folder(&volume, 9), Store::disk(elsewhere.path()));
    let copy = || store.copy("", &target, "").args(["--wait-for-final=100ms"]);
    let last = store.snapshot(&etcd, "", "last").args(["--final"]);
    let last = last.uploads().await?;
    assert!(copy().copies().await?.newest_is_final);
    log_goes_on(&store, &last).await?;
    copy().fails("no final snapshot appeared").await?;

    fs::remove_dir_all(volume.path().join("log"))?;
    store.snapshot(&etcd, "", "thaw").uploads().await?;
    backdate(volume.path(), "thaw", 1)?;
    copy().fails("no final snapshot appeared").await.map(drop)
}

#[tokio::test]
async fn a_copy_of_a_final_snapshot_stops_being_final_once_the_source_goes_on() -> Result<()> {
    let (etcd, volume, elsewhere) = (Etcd::start().await?, TempDir::new()?, TempDir::new()?);
    let (store, target) = (own_folder(&volume, 9), Store::disk(elsewhere.path()));
    let last = store.snapshot(&etcd, "", "last").args(["--final"]);
    let last = last.uploads().await?;
    let wait = ["--wait-for-final=100ms"];
    store.copy("", &target, "early").copies().await?;
    let onward = |folder| target.copy(folder, &target, "onward").args(wait);
    assert!(onward("early").copies().await?.newest_is_final);
    log_goes_on(&store, &last).await?;

    // A run that only waits copies nothing later.
    let waiting = store.copy("", &target, "early").args(wait);
    waiting.fails("no final snapshot appeared").await?;
    onward("early").fails("no final snapshot appeared").await?;

    // Nor does one that is cut short before the log.
    let report = store.copy("", &target, "late").copies().await?;
    assert!(!report.newest_is_final);
    fs::remove_dir_all(elsewhere.path().join("late/log"))?;
    onward("late").fails("no final snapshot appeared").await?;
    Ok(())
}

#[tokio::test]
async fn a_restore_of_one_object_starts_above_the_later_timelines_of_its_folder() -> Result<()> {
    let (etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let store = Store::disk(volume.path());
    for name in ["old", "later"] {
        store.snapshot(&etcd, "", name).uploads().await?;
    }
    // Each restore adds the clock's bump, so a cluster that was restored twice is ahead of it.
    let reached = 1 << 50;
    let path = volume.path().join("later.manifest.json");
    let mut later: serde_json::Value = serde_json::from_slice(&fs::read(&path)?)?;
    later["timeline"] = "abc".into();
    later["revision"] = serde_json::json!({"atLeast": reached, "atMost": reached});
    fs::write(path, later.to_string())?;
    let restore = store.restore("old.db").args(["--bump-revision="]);
    assert!(restore.restores().await?.revision > reached);
    Ok(())
}

#[tokio::test]
async fn the_plugin_inspects_the_snapshot_and_the_log_that_a_restore_takes() -> Result<()> {
    let (etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let store = Store::disk(volume.path());
    let snapshot = store.snapshot(&etcd, "", "s").uploads().await?;
    log_goes_on(&store, &snapshot).await?;
    let output = store.plugin(&["inspect", &store.url(""), "-ojson"])?;
    let summary: serde_json::Value = serde_json::from_str(&output)?;
    assert_eq!(summary["uri"], snapshot.uri);
    assert_eq!(summary["logRevision"], snapshot.revision + 1);
    Ok(())
}

#[tokio::test]
async fn a_missing_key_file_does_not_prove_that_a_survivor_has_no_data() -> Result<()> {
    let (etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let store = Store::disk(volume.path());
    store.snapshot(&etcd, "", "s").uploads().await?;
    let survivor = store.with("SURVIVOR_ADDRESS", etcd.client_url().replace("http://", ""));
    let survivor = survivor.with("SURVIVOR_KEY_PATH", volume.path().join("missing").display());
    survivor.restore("").fails("may be newer").await.map(drop)
}

#[tokio::test]
async fn a_conflict_with_no_object_behind_it_stores_no_segment() -> Result<()> {
    let (etcd, minio, volume) = (Etcd::start().await?, Minio::start().await?, TempDir::new()?);
    let source = Store::disk(volume.path());
    let snapshot = source.snapshot(&etcd, "", "s").uploads().await?;
    log_goes_on(&source, &snapshot).await?;
    let proxy = Proxy::start(&minio.s3.endpoint, |request| {
        match request.method() == "PUT" && request.uri().path().ends_with(".seg") {
            true => Action::Refuse(409, "ContainerBeingDeleted"),
            false => Action::Pass,
        }
    });
    let proxy = proxy.await?;
    let target = Store::s3(&minio.s3).with("S3_ENDPOINT", &proxy.url);
    let copy = source.copy("", &target, "f");
    copy.fails("409 ContainerBeingDeleted").await.map(drop)
}
