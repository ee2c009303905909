//! Each fault is named, leaves nothing behind, and does not stand in the way of a rerun.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use etcd_operator::datadir::{Database, bolt::Editor};
use testkit::local::{Etcd, Minio};
use testkit::tools::{self, Release};

use crate::support::*;

fn sample() -> Vec<u8> {
    zstd::decode_all(&include_bytes!("../../testdata/etcd-3.5.db.zst")[..]).unwrap()
}

fn restore(data_dir: &Path) -> Command {
    let mut command = agent("restore-agent");
    command.arg("--bump-revision=0");
    command.arg("--data-dir").arg(data_dir);
    command
}

/// Writes the sample with `edit` applied and a fresh trailer.
fn edited_sample(path: &Path, edit: impl FnOnce(&mut Editor) -> Result<()>) -> Result<()> {
    std::fs::write(path, sample())?;
    let mut editor = Editor::open(path)?;
    edit(&mut editor)?;
    editor.commit()?;
    let mut bytes = std::fs::read(path)?;
    bytes.extend(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &bytes).as_ref());
    Ok(std::fs::write(path, bytes)?)
}

fn large_sample(path: &Path) -> Result<()> {
    let filler = (0..48u8).map(|i| ([i], vec![i; 1 << 20]));
    edited_sample(path, |editor| Ok(editor.put_all("filler", filler)?))
}

#[test]
fn bad_files_and_settings_are_named() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (data, file, good) = (dir.path().join("data"), dir.path().join("s.db"), sample());
    let mut altered = good.clone();
    altered[50_000] ^= 1;
    let compressed = zstd::encode_all(&good[..], 3)?;
    for (bytes, cause) in [
        (&good[..good.len() / 2], "truncated"),
        (&good[..good.len() - 32], "RESTORE_SKIP_HASH_CHECK"),
        (&compressed[..compressed.len() - 10], "truncated"),
        (&altered[..], "does not match the hash"),
        (&b"apiVersion: v1\n"[..], "not an etcd snapshot"),
        (&[][..], "empty"),
    ] {
        std::fs::write(&file, bytes)?;
        assert_refused(restore(&data).arg(&file), &data, &[cause, "s.db"]);
    }
    assert_refused(
        restore(&data).arg(dir.path().join("no.db")),
        &data,
        &["no.db"],
    );

    edited_sample(&file, |editor| {
        Ok(editor.put_all("meta", [("storageVersion", "3.8.0")])?)
    })?;
    for (flag, cause) in [
        ("--trial=false", "etcdutl"),
        ("--etcd-version=v3.7.1", "etcd 3.8 or later"),
        ("--etcdutl=/absent/etcdutl", "/absent/etcdutl"),
        (
            "--initial-cluster=other=http://a:1",
            "not in the initial cluster",
        ),
        ("--revision=10", "folder"),
    ] {
        assert_refused(restore(&data).arg(&file).arg(flag), &data, &[cause]);
    }

    std::fs::write(&file, &good)?;
    let quota = "--quota-backend-bytes=4096";
    assert_refused(restore(&data).arg(&file).arg(quota), &data, &["quota"]);

    std::fs::write(&file, &good[..good.len() - 32])?;
    assert_eq!(
        restored(restore(&data).arg(&file).arg("--skip-hash-check"))?.revision,
        43
    );
    Ok(())
}

#[tokio::test]
async fn a_wrong_key_a_damaged_backup_and_a_dead_store_are_named() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let data = dir.path().join("data");
    let (etcd, mut minio) = tokio::try_join!(Etcd::start(), Minio::start())?;
    let ((recipient, right), (_, wrong)) =
        (age_key(dir.path(), "right")?, age_key(dir.path(), "wrong")?);
    let mut store = minio.s3.agent_env();
    store.extend([("S3_KEY", "c/".into()), ("STORE_RETRY_FOR", "1s".into())]);
    for name in ["older", "newer"] {
        etcd.etcdctl(["put", "key", name])?;
        run(snapshot_of(&etcd, name)
            .envs(store.clone())
            .env("SNAPSHOT_AGE_RECIPIENTS", &recipient))?;
    }
    let from_store = |identity: &Path| {
        let mut command = restore(&data);
        command
            .envs(store.clone())
            .env("RESTORE_AGE_IDENTITY_PATH", identity);
        command
    };
    assert_refused(&mut from_store("".as_ref()), &data, &["encrypted"]);
    assert_refused(&mut from_store(&wrong), &data, &["identit"]);
    assert_refused(
        from_store(&right).env("S3_KEY", "d/"),
        &data,
        &["no backup"],
    );
    assert_refused(
        from_store(&right).env("AWS_SECRET_ACCESS_KEY", "wrong"),
        &data,
        &["credentials"],
    );
    minio.kill();
    assert_refused(&mut from_store(&right), &data, &["refused"]);
    minio.restart().await?;

    use object_store::ObjectStoreExt;
    let (bucket, newer) = (minio.s3.client()?, "c/newer.db.age".into());
    let whole = bucket.get(&newer).await?.bytes().await?;
    bucket
        .put(&newer, whole.slice(..whole.len() - 100).into())
        .await?;
    assert_refused(
        &mut from_store(&right),
        &data,
        &["newer.db.age", "older.db.age"],
    );
    bucket.put(&newer, whole.into()).await?;
    assert_eq!(restored(&mut from_store(&right))?.revision, 3);
    Ok(())
}

#[tokio::test]
async fn a_kill_at_any_moment_leaves_all_or_nothing() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("large.db");
    large_sample(&file)?;
    let mut member = Etcd::new(&tools::etcd(Release::Newest)?)?;
    let (data, size) = (member.data_dir.clone(), std::fs::metadata(&file)?.len());
    let mut interrupted = 0;
    // Each run starts on what the one before left, and dies once a staged file has this size.
    let moments = [
        ("snap/db", 0),
        ("snap/db", size / 2),
        ("snap/db", size - 32),
        ("snap/db", size),
        ("wal", 0),
    ];
    for (staged, length) in moments {
        let staged = data.join(".restore/member").join(staged);
        let stale = || {
            std::fs::metadata(&staged)
                .and_then(|file| file.modified())
                .ok()
        };
        let leftover = stale();
        let mut child = restore_into(&member)
            .arg(&file)
            .stdout(Stdio::null())
            .spawn()?;
        let reached = || {
            stale() != leftover && std::fs::metadata(&staged).is_ok_and(|file| file.len() >= length)
        };
        while !reached() && child.try_wait()?.is_none() {
            std::thread::yield_now();
        }
        child.kill()?;
        child.wait()?;
        if data.join("member").exists() {
            Database::open(&data.join("member/snap/db"))?.verify()?;
            assert_eq!(std::fs::read_dir(data.join("member/wal"))?.count(), 1);
            std::fs::remove_dir_all(data.join("member"))?;
        } else {
            interrupted += 1;
        }
    }
    assert!(interrupted > 0);
    assert!(!restored(restore_into(&member).arg(&file))?.skipped);
    assert_eq!(std::fs::read_dir(&data)?.count(), 1);
    member.restart().await?;
    assert_eq!(contents(&member.client().await?, 0).await?.len(), 25);
    Ok(())
}

#[test]
fn a_small_volume_is_named_and_a_twentieth_to_spare_is_enough() -> Result<()> {
    let Some(volume) = Volume::mount(8 << 20)? else {
        return Ok(());
    };
    let dir = tempfile::tempdir()?;
    let (file, data) = (dir.path().join("large.db"), volume.data_dir());
    large_sample(&file)?;
    assert_refused(
        restore(&data).arg(&file),
        &data,
        &["no space", "are free", "enlarge"],
    );

    // With bytes to spare but no inodes, the volume fills up after the check, in mid-restore.
    let size = std::fs::metadata(&file)?.len() * 105 / 100;
    volume.remount(&format!("size={size},nr_inodes=7"))?;
    assert_refused(
        restore(&data).arg(&file),
        &data,
        &["the volume is full", "enlarge"],
    );
    volume.remount("nr_inodes=100")?;
    assert_eq!(restored(restore(&data).arg(&file))?.revision, 43);
    Ok(())
}
