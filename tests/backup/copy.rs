//! Copies between stores.

use anyhow::Result;
use tempfile::TempDir;
use testkit::local::{Etcd, Minio};

use crate::folder::{backdate, edit, flip_a_bit};
use crate::proxy::{Action, Proxy};
use crate::support::{AgeKey, Store, fill, unfinished_uploads, write};
use crate::timelines::log_goes_on;

#[tokio::test]
async fn a_copy_takes_what_is_asked_for_and_can_be_run_again() -> Result<()> {
    let (etcd, minio, volume, key) = (
        Etcd::start().await?,
        Minio::start().await?,
        TempDir::new()?,
        AgeKey::new(&[])?,
    );
    let revision = fill(&etcd, 6).await?;
    let (source, target) = (Store::disk(volume.path()), Store::s3(&minio.s3));
    source
        .copy("", &target, "f")
        .fails("holds no backup")
        .await?;
    for (name, days) in [("d", 9), ("c", 8), ("b", 6), ("a", 0)] {
        source
            .snapshot(&etcd, "", name)
            .env("SNAPSHOT_AGE_RECIPIENTS", &key.recipient)
            .uploads()
            .await?;
        backdate(volume.path(), name, days)?;
    }
    let copy = async |flag| {
        source
            .copy("", &target, "f")
            .args([flag])
            .copies()
            .await
            .map(|report| (report.copied, report.skipped))
    };

    let proxy = Proxy::holding_parts(&minio.s3.endpoint).await?;
    let mut killed = source
        .copy("", &target.with("S3_ENDPOINT", &proxy.url), "f")
        .spawn()?;
    proxy.until_holding().await?;
    killed.child.kill().await?;
    assert_eq!(copy("--max-count=1").await?, (1, 0));
    assert_eq!(copy("--max-age=7d").await?, (1, 1));
    target
        .folder("f")?
        .put("a.db.age", "cut short".into())
        .await?;
    assert_eq!(copy("--max-count=2").await?, (1, 1));
    assert_eq!(
        target
            .restore("f/")
            .env("RESTORE_AGE_IDENTITY_PATH", &key.identity)
            .restores()
            .await?
            .revision,
        revision
    );

    flip_a_bit(volume.path().join("c.db.age"))?;
    source
        .copy("", &target, "f")
        .fails("c.db.age is damaged: its hash is not the one in its manifest; the 3 good")
        .await?;
    assert_eq!(target.backups("f").await?, ["a", "b", "d"]);
    assert_eq!(
        (
            target.names("f").await?.len(),
            unfinished_uploads(&minio.s3).await?
        ),
        (6, 0)
    );
    edit(volume.path().join("a.db.age"), Vec::clear)?;
    source
        .copy("", &target, "g")
        .args(["--max-count=1"])
        .fails("a.db.age is damaged: it is truncated")
        .await?;

    write(&etcd, 1).await?;
    target.snapshot(&etcd, "same-name", "b").uploads().await?;
    source
        .copy("", &target, "same-name")
        .fails("a different backup of the same name")
        .await?;
    target
        .snapshot(&etcd, "taken", "x")
        .args(["--lineage=other"])
        .uploads()
        .await?;
    source
        .copy("", &target, "taken")
        .fails("holds backups of another cluster")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_copy_waits_for_the_final_snapshot() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    let store = Store::s3(&minio.s3);
    store
        .snapshot(&etcd, "old", "called-off")
        .args(["--final"])
        .uploads()
        .await?;
    let revision = write(&etcd, 3).await?;
    store.snapshot(&etcd, "old", "hourly").uploads().await?;
    store
        .copy("old", &store, "new")
        .args(["--wait-for-final=200ms"])
        .fails("no final snapshot appeared")
        .await?;
    // Each side has its own keys.
    store
        .copy("old", &store.with("AWS_SECRET_ACCESS_KEY", "wrong"), "new")
        .args(["--wait-for-final=1h"])
        .fails("list s3://backups/new/")
        .await?;

    let mut listings = 0;
    let fail_once_then_hold = move |request: &mut object_store::client::HttpRequest| {
        listings += usize::from(
            request
                .uri()
                .query()
                .is_some_and(|query| query.contains("list-type")),
        );
        match listings {
            2 => Action::Refuse(403, "AccessDenied"),
            3 => Action::Hold,
            _ => Action::Pass,
        }
    };
    let proxy = Proxy::start(&minio.s3.endpoint, fail_once_then_hold).await?;
    let copy = store
        .with("S3_ENDPOINT", &proxy.url)
        .copy("old", &store, "new")
        .args(["--wait-for-final=1h"])
        .spawn()?;
    proxy.until_holding().await?;
    assert_eq!(store.names("new").await?, [""; 0]);
    store
        .snapshot(&etcd, "old", "last")
        .args(["--final"])
        .uploads()
        .await?;
    proxy.release();
    assert!(
        copy.succeeds()
            .await?
            .stdout
            .contains(r#"newest="s3://backups/new/last.db""#)
    );
    assert_eq!(store.restore("new/").restores().await?.revision, revision);
    Ok(())
}

#[tokio::test]
async fn a_copy_replaces_a_short_segment_and_clears_what_a_killed_one_left() -> Result<()> {
    let (etcd, from, to) = (Etcd::start().await?, TempDir::new()?, TempDir::new()?);
    let (source, target) = (Store::disk(from.path()), Store::disk(to.path()));
    let snapshot = source.snapshot(&etcd, "", "s").uploads().await?;
    log_goes_on(&source, &snapshot).await?;
    source.copy("", &target, "").copies().await?;
    let mut segment = to.path().join("log");
    while segment.is_dir() {
        segment = segment.read_dir()?.next().unwrap()?.path();
    }
    let whole = std::fs::read(&segment)?;
    edit(&segment, |bytes| bytes.truncate(9))?;
    let claim =
        r#"{"format":1,"writer":"w","uid":"u","object":"gone.db","upload":"1","size":null}"#;
    let left = [
        to.path().join("gone.pending.json"),
        to.path().join("gone.pending.1.json"),
        to.path().join(".1.etcd-partial"),
        segment.with_file_name(".2.etcd-partial"),
    ];
    for path in &left {
        std::fs::write(path, claim)?;
        std::fs::File::open(path)?.set_modified(std::time::UNIX_EPOCH)?;
    }
    let report = source.copy("", &target, "").copies().await?;
    assert_eq!(
        (report.bytes, std::fs::read(&segment)?),
        (whole.len() as u64, whole)
    );
    assert!(left.iter().all(|path| !path.exists()));
    Ok(())
}
