mod compaction;
mod fuzz;

use std::io::Write;
use std::path::Path;

use bytes::Bytes;

use super::bolt::Editor;
use super::*;

/// A small database with a deep tree: 120 revisions over 40 keys, and a lease.
fn sample(path: &Path) -> Vec<u8> {
    let mut editor = Editor::create(path, 1024).unwrap();
    editor.put_all("key", [(b"", b""); 0]).unwrap();
    editor
        .put_all("meta", [("storageVersion", "3.6.0")])
        .unwrap();
    editor.commit().unwrap();
    let mut draft = Draft::open(path).unwrap();
    for revision in 2..=121 {
        let kind = if revision % 4 == 0 { "pods" } else { "events" };
        let key = Bytes::from(format!("/registry/{kind}/ns/{}", revision % 40));
        let change = match revision {
            121 => Change::Delete(key),
            _ => Change::Put(KeyValue {
                key,
                mod_revision: revision,
                value: vec![b'v'; if kind == "pods" { 1500 } else { 300 }].into(),
                ..KeyValue::default()
            }),
        };
        draft.append(revision, &[change]).unwrap();
    }
    draft.grant(7, Some(60), 1).unwrap();
    draft.commit().unwrap();
    std::fs::read(path).unwrap()
}

/// Written by etcd itself, so it has inline buckets and free pages.
fn real_snapshot() -> Vec<u8> {
    zstd::decode_all(&include_bytes!("../../../testdata/etcd-3.5.db.zst")[..]).unwrap()
}

fn receive(
    staging: &Staging,
    stream: &[u8],
    chunk: usize,
    trailer: Trailer,
) -> anyhow::Result<Database> {
    let mut receiver = staging.receive()?;
    stream
        .chunks(chunk)
        .try_for_each(|chunk| receiver.write_all(chunk))?;
    Ok(receiver.finish(trailer)?)
}

fn lone_member() -> Membership {
    Membership::new("m", "m=http://127.0.0.1:32380", "golden", "").unwrap()
}

#[test]
fn summarises_a_database_before_and_after_a_bump() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    sample(&path);
    let summary = Database::open(&path).unwrap().summary().unwrap();
    assert_eq!(
        (summary.revision, summary.keys, summary.auth_enabled),
        (121, 39, false)
    );
    assert_eq!(summary.storage_version.as_deref(), Some("3.6"));
    let prefixes = summary
        .largest_prefixes
        .iter()
        .map(|p| (p.prefix.as_str(), p.keys));
    assert_eq!(
        Vec::from_iter(prefixes),
        [("/registry/pods/", 10), ("/registry/events/", 29)]
    );

    let mut draft = Draft::open(&path).unwrap();
    assert!(draft.append(123, &[Change::Delete("k".into())]).is_err());
    assert!(draft.raise_revision(i64::MAX).is_err());
    draft.raise_revision(5000).unwrap();
    draft.commit().unwrap();
    let bumped = Database::open(&path).unwrap().summary().unwrap();
    assert_eq!(
        (bumped.revision, bumped.compact_revision, bumped.keys),
        (5000, 5000, 39)
    );
}

#[test]
fn a_stream_is_judged_alike_however_it_is_cut() {
    let dir = tempfile::tempdir().unwrap();
    let pages = sample(&dir.path().join("db"));
    let (snapshot, member_file) = (
        [&pages[..], &[1; 32]].concat(),
        [&pages[..], &[0; 4096]].concat(),
    );
    let mut broken = member_file.clone();
    broken[20 << 10..30 << 10].fill(0);
    let mut other = Editor::create(&dir.path().join("other"), 4096).unwrap();
    other.put_all("users", [("a", "b")]).unwrap();
    other.commit().unwrap();
    let other = std::fs::read(dir.path().join("other")).unwrap();
    let staging = Staging::begin(&dir.path().join("data")).unwrap().unwrap();

    for chunk in [31, 4096, 1 << 20] {
        for (stream, trailer) in [
            (&snapshot, Trailer::Verified),
            (&member_file, Trailer::Missing),
            (&pages, Trailer::Waived),
        ] {
            receive(&staging, stream, chunk, trailer).unwrap();
            assert_eq!(std::fs::read(staging.database_path()).unwrap(), pages);
        }
        for (stream, trailer, cause) in [
            (&pages[..8192], Trailer::Waived, "truncated"),
            (&pages[..], Trailer::Missing, "without its SHA-256 trailer"),
            (&broken[..], Trailer::Missing, "damaged"),
            (&[][..], Trailer::Missing, "empty"),
            (&other[..], Trailer::Waived, "another program"),
        ] {
            let error = receive(&staging, stream, chunk, trailer).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

#[test]
fn staging_is_exclusive_and_trusts_no_leftovers() {
    let dir = tempfile::tempdir().unwrap();
    let snapshot = real_snapshot();
    let data = dir.path().join("data");
    std::fs::create_dir_all(data.join(".restore/member/wal")).unwrap();
    for leftover in [
        ".restore/member/wal/stale.wal",
        "etcd-restore-123.db",
        "etcd-restore-mine.db",
    ] {
        std::fs::write(data.join(leftover), "x").unwrap();
    }
    let staging = Staging::begin(&data).unwrap().unwrap();
    assert!(Staging::begin(&data).is_err());
    receive(&staging, &snapshot, 4096, Trailer::Verified).unwrap();
    let draft = Draft::open(&staging.database_path()).unwrap();
    staging.commit(draft, &lone_member(), "").unwrap();
    drop(staging);
    let names = |dir: &Path| {
        let entries = std::fs::read_dir(dir).unwrap();
        let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
        names.sort();
        names
    };
    assert_eq!(names(&data), ["etcd-restore-mine.db", "member"]);
    assert_eq!(names(&data.join("member/wal")), [raft::WAL_NAME]);
    assert!(Staging::is_initialized(&data).unwrap());
}

#[test]
fn membership_takes_lists_as_typed_and_names_mistakes() {
    assert_eq!(lone_member().local().id, 0xf96b_36ef_9c15_ecec);
    let clean =
        Membership::new("a", "a=http://a:1,a=http://[::1]:1,b=https://b:2", "t", "").unwrap();
    let typed = " b = HTTPS://b:2/ ,a=http://[::1]:1,\r\na=http://a:1,\n";
    let typed = Membership::new("a", typed, "t", "http://a:1, http://[::1]:1").unwrap();
    assert_eq!(
        (clean.members(), clean.cluster_id()),
        (typed.members(), typed.cluster_id())
    );
    for (cluster, urls, cause) in [
        ("b=http://b:1", "", "not in the initial cluster"),
        ("http://a:1", "", "NAME=URL"),
        ("a=http://a", "", "not a peer URL"),
        ("a=a:2380", "", "not a peer URL"),
        ("a=http://a:1,b=http://a:1", "", "twice"),
        ("a=http://a:1", "http://a:2", "make them equal"),
    ] {
        let error = Membership::new("a", cluster, "t", urls).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// Compares with what etcdutl 3.6.6 made of a snapshot, since no package offers that etcd.
#[test]
fn restores_a_3_6_snapshot_as_its_etcdutl_does() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/golden");
    let Ok(compressed) = std::fs::read(golden.join("etcd-3.6.6.db.zst")) else {
        eprintln!("skipped: no etcd 3.6 samples in {}", golden.display());
        return;
    };
    let dir = tempfile::tempdir().unwrap();
    let (ours, theirs) = (dir.path().join("ours"), dir.path());
    let archive = std::fs::File::open(golden.join("etcd-3.6.6-restored.tar.zst")).unwrap();
    let unpacked = std::fs::File::create(theirs.join("restored.tar")).unwrap();
    zstd::stream::copy_decode(archive, unpacked).unwrap();
    let tar = std::process::Command::new("tar")
        .args(["-xf", "restored.tar"])
        .current_dir(theirs)
        .status();
    assert!(tar.unwrap().success());

    let staging = Staging::begin(&ours).unwrap().unwrap();
    let snapshot = zstd::decode_all(&compressed[..]).unwrap();
    receive(&staging, &snapshot, 32 << 10, Trailer::Verified).unwrap();
    let draft = Draft::open(&staging.database_path()).unwrap();
    staging.commit(draft, &lone_member(), "").unwrap();

    let wal = |dir: &Path| std::fs::read(dir.join("member/wal").join(raft::WAL_NAME)).unwrap();
    let mut padded = wal(&ours);
    padded.extend_from_slice(&[0; 4096]);
    assert_eq!(padded, wal(theirs)[..padded.len()]);
    assert!(
        theirs
            .join("member/snap")
            .join(raft::snap_name(&lone_member()))
            .exists()
    );

    let [ours, theirs] =
        [&ours, theirs].map(|dir| Database::open(&dir.join("member/snap/db")).unwrap());
    ours.verify().unwrap();
    let summary = ours.summary().unwrap();
    assert_eq!(
        (summary.revision, summary.compact_revision, summary.keys),
        (123, 60, 76)
    );
    assert_eq!(ours.hash_kv(123).unwrap(), 3_140_417_634);
    for name in [
        "key",
        "meta",
        "lease",
        "members",
        "members_removed",
        "cluster",
        "alarm",
        "auth",
    ] {
        let [ours, theirs] = [&ours, &theirs].map(|database| {
            let bucket = database.bolt.bucket(name).unwrap().unwrap();
            let mut cursor = database.bolt.cursor(&bucket).unwrap();
            let next = || {
                cursor
                    .advance()
                    .unwrap()
                    .map(|e| (e.key.to_vec(), e.value.to_vec()))
            };
            Vec::from_iter(std::iter::from_fn(next))
        });
        assert_eq!(ours, theirs, "bucket {name}");
    }
}

/// The figures are those that etcd 3.5.30 gave when it made the sample.
#[test]
fn reads_a_snapshot_as_the_etcd_that_wrote_it() {
    let dir = tempfile::tempdir().unwrap();
    let staging = Staging::begin(dir.path()).unwrap().unwrap();
    let database = receive(&staging, &real_snapshot(), 32 << 10, Trailer::Verified).unwrap();
    let summary = database.summary().unwrap();
    assert_eq!(
        (summary.revision, summary.compact_revision, summary.keys),
        (43, 20, 25)
    );
    assert_eq!(database.hash_kv(43).unwrap(), 634_785_828);
}
