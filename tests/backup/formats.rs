//! Snapshots as other tools pack them.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use testkit::local::{Etcd, Minio};
use testkit::tools;
use zip::write::SimpleFileOptions;

use crate::folder::{edit, flip_a_bit};
use crate::support::{AgeKey, Store, fill, stdout};

/// Saves the file `plain` with etcdctl, and returns its revision.
pub async fn save(folder: &Path, mib: usize) -> Result<i64> {
    let etcd = Etcd::start().await?;
    let revision = fill(&etcd, mib).await?;
    etcd.etcdctl(["snapshot", "save", &folder.join("plain").to_string_lossy()])?;
    Ok(revision)
}

/// Runs the stock tools in `folder`.
pub fn shell(folder: &Path, script: &str) -> Result<()> {
    let mut path = Vec::new();
    for package in ["age", "zstd", "zip"] {
        path.push(tools::conda(&[package])?.join("bin"));
    }
    path.extend(std::env::split_paths(
        &std::env::var_os("PATH").unwrap_or_default(),
    ));
    let mut shell = Command::new("sh");
    shell
        .env("PATH", std::env::join_paths(path)?)
        .current_dir(folder);
    stdout(shell.args(["-ec", script])).map(drop)
}

/// As Go writes one: each entry's size comes after its data.
fn streamed_zip(entries: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let mut zip = zip::ZipWriter::new_stream(Vec::new());
    for (name, bytes) in entries {
        zip.start_file(
            *name,
            SimpleFileOptions::default().compression_level(Some(1)),
        )?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}

#[tokio::test]
async fn a_snapshot_restores_however_it_is_packed_and_named() -> Result<()> {
    let (files, minio, key) = (TempDir::new()?, Minio::start().await?, AgeKey::new(&[])?);
    let (files, revision) = (files.path(), save(files.path(), 4).await?);
    let plain = fs::read(files.join("plain"))?;
    let state = "{}\n".repeat(9999);
    let rke1 = [
        ("/etc/kubernetes/n.rkestate", state.as_bytes()),
        ("/backup/n", &plain),
    ];
    fs::write(files.join("rke1.zip"), streamed_zip(&rke1)?)?;
    fs::write(
        files.join("k3s.zip"),
        streamed_zip(&[("../../etcd-snapshot-n-1", &plain)])?,
    )?;
    let lzw = weezl::encode::Encoder::new(weezl::BitOrder::Lsb, 8).encode(&plain)?;
    fs::write(files.join("Full-0-9-1.Z"), lzw)?;
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&plain)?;
    fs::write(files.join("Full-0-9-1.zlib.final"), zlib.finish()?)?;
    shell(files, &format!(
        "gzip -1 <plain >etcd.backup.gz; cp etcd.backup.gz gzip.db
         (head -c 99999 plain | gzip -1; tail -c +100000 plain | gzip -1) >members.gz
         zstd -q plain; pzstd -q plain -o pzstd; zstd --long=31 <plain >long
         zip -q deflated.zip plain; zip -q0 stored.zip plain; zip -q -fz 64.zip plain
         mkdir d; cp plain d/snapshot.db; echo notes >d/z; echo notes >d/a
         tar cf plain.tar d; tar czf gnu.tar.gz d; tar c --format=pax d | zstd >pax.tar.zst; rm -r d
         for f in plain plain.zst etcd.backup.gz rke1.zip plain.tar gnu.tar.gz; do age -r {} $f >$f.age; done",
        key.recipient.trim()
    ))?;

    let identity = key.identity.display().to_string();
    let store = Store::s3(&minio.s3).with("RESTORE_AGE_IDENTITY_PATH", &identity);
    let names = Store::disk(files).names("").await?;
    assert_eq!(names.len(), 23);
    for name in names {
        store
            .folder("f")?
            .put(&name, fs::read(files.join(&name))?.into())
            .await?;
        let report = store.restore(&format!("f/{name}")).restores().await;
        let report = report.map_err(|error| error.context(name.clone()))?;
        assert_eq!(
            (report.revision, report.warnings),
            (revision, vec![]),
            "{name}"
        );
        let path = files.join(&name).display().to_string();
        let summary = store.plugin(&["inspect", &path, "-i", &identity, "-ojson"])?;
        assert!(summary.contains(&crate::support::sha256(&plain)), "{name}");
    }
    store
        .restore("f/")
        .fails("name one Full, such as")
        .await
        .map(drop)
}

#[tokio::test]
async fn an_archive_without_exactly_one_whole_snapshot_is_refused() -> Result<()> {
    let files = TempDir::new()?;
    let (files, store) = (files.path(), Store::disk(files.path()));
    save(files, 4).await?;
    shell(
        files,
        "cp plain second; seq 99999 >notes; cp notes \"$(printf 'a\\033b')\"
        zip -q none.zip notes a?b; tar czf none.tgz notes a?b
        zip -q1 two.zip plain notes second; tar cf two.tar plain notes second
        zip -q1 one.zip plain; gzip -1 <plain >one.gz; tar c plain | gzip -1 >one.tgz
        zip -q1 -P secret locked.zip plain
        cp plain plaim; zip -q0 twins.zip plain plaim; LC_ALL=C sed -i s/plaim/plain/g twins.zip",
    )?;
    let names = Vec::from_iter((0..40_000).map(|n| format!("{n:020}")));
    let empty = Vec::from_iter(names.iter().map(|name| (name.as_str(), &[][..])));
    fs::write(files.join("many.zip"), streamed_zip(&empty)?)?;
    store.restore("many.zip").fails("too many files").await?;
    store.restore("twins.zip").fails("of one name").await?;
    for name in ["none.zip", "none.tgz"] {
        let said = store.restore(name).fails("holds no etcd snapshot").await?;
        assert!(
            said.ends_with(r#"its entries: "notes", "a\u{1b}b""#),
            "{said}"
        );
    }
    for name in ["two.zip", "two.tar"] {
        let said = store
            .restore(name)
            .fails("holds several etcd snapshots")
            .await?;
        assert!(said.ends_with(r#""plain", "second", "notes""#), "{said}");
    }
    store.restore("locked.zip").fails("unpack it first").await?;
    for name in ["one.zip", "one.gz", "one.tgz"] {
        let small = store.restore(name).args(["--quota-backend-bytes=2000000"]);
        small.fails("unpacks to").await?;
        flip_a_bit(files.join(name))?;
        store.restore(name).fails("is damaged").await?;
        edit(files.join(name), |bytes| bytes.truncate(bytes.len() / 2))?;
        store
            .restore(name)
            .fails("is damaged: it is truncated")
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn nothing_unpacks_past_the_database_and_its_preallocation() -> Result<()> {
    let files = TempDir::new()?;
    let (files, store) = (files.path(), Store::disk(files.path()));
    let revision = save(files, 0).await?;
    // The first two hold 100 GiB.
    shell(files, "head -c 100M /dev/zero >zeros; zstd -q zeros; tar cf plain.tar plain
        for f in plain plain.tar; do (zstd <$f; for i in $(seq 1024); do cat zeros.zst; done) >$f.zst; done
        cat plain zeros >long; zip -q1 long.zip long; gzip -1 long
        head -c -32 plain >db; head -c 16M zeros >>db; gzip -1 db
        truncate -s 2G huge; tar cS huge plain | gzip -1 >huge.tgz")?;
    for name in ["plain.zst", "long.zip", "long.gz"] {
        let cause = "it unpacks to more than the database's own header says";
        store.restore(name).fails(cause).await?;
    }
    store
        .restore("plain.tar.zst")
        .fails("padding is over 1 MiB")
        .await?;
    store.restore("huge.tgz").fails("over 1 GiB beside").await?;
    assert_eq!(store.restore("db.gz").restores().await?.revision, revision);
    Ok(())
}
