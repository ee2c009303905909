use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use prost::Message;

use super::super::compact::{Live, next_size};
use super::super::{Change, Database, Draft, KeyValue};
use super::{real_snapshot, sample};

fn versions(database: &Database) -> Vec<(bool, KeyValue)> {
    let mut versions = Vec::new();
    let visited = database.each_version(i64::MAX, |at, _, stored| {
        versions.push((at.tombstone, KeyValue::decode(stored).unwrap()));
        Ok(())
    });
    visited.map(|()| versions).unwrap()
}

fn present(database: &Database) -> BTreeMap<Bytes, KeyValue> {
    let mut keys = BTreeMap::new();
    for (is_deleted, version) in versions(database) {
        match is_deleted {
            true => keys.remove(&version.key),
            false => keys.insert(version.key.clone(), version),
        };
    }
    keys
}

#[test]
fn a_long_history_stays_within_the_quota_and_keeps_the_live_keys_and_their_leases() {
    const QUOTA: u64 = 600 << 10;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    std::fs::write(&path, real_snapshot()).unwrap();
    let mut model = present(&Database::open(&path).unwrap());
    let (mut draft, mut rng) = (Draft::open(&path).unwrap(), Rng::with_seed(1));
    draft.set_quota(QUOTA).unwrap();
    let (mut written, mut granted) = (0, 1000);
    while written < 10 * QUOTA {
        // As a segment does: first its leases, then the revisions that use them.
        let leases = granted..granted + 30;
        granted = leases.end;
        for id in leases.clone() {
            draft.grant(id, Some(id), 1).unwrap();
        }
        for lease in leases {
            let revision = draft.revision() + 1;
            let key = Bytes::from(format!("/k/{}", rng.u8(..100)));
            let change = if rng.u8(..4) == 0 && model.remove(&key).is_some() {
                Change::Delete(key)
            } else {
                let version = KeyValue {
                    key: key.clone(),
                    mod_revision: revision,
                    value: vec![rng.u8(..); [0, 50, 6000][rng.usize(..3)]].into(),
                    lease,
                    ..KeyValue::default()
                };
                written += version.value.len() as u64;
                model.insert(key, version.clone());
                Change::Put(version)
            };
            draft.append(revision, &[change]).unwrap();
            assert!(draft.size() < QUOTA + (32 << 10), "{}", draft.size());
        }
    }
    let (last, (deleted, _)) = (draft.revision() + 1, model.pop_last().unwrap());
    draft.append(last, &[Change::Delete(deleted)]).unwrap();
    draft.compact().unwrap();
    draft.commit().unwrap();

    let database = Database::open(&path).unwrap();
    database.verify().unwrap();
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
    assert_eq!(database.revision().unwrap(), last);
    assert_eq!(database.compact_revision().unwrap(), last);
    assert!(present(&database) == model);
    assert_eq!(versions(&database).len(), model.len() + 1);
    let exists = |id: i64| database.get("lease", &id.to_be_bytes()).unwrap().is_some();
    for id in 1000..granted - 30 {
        let is_used = model.values().any(|version| version.lease == id);
        assert_eq!(exists(id), is_used, "lease {id}");
    }
    assert!((granted - 30..granted).all(exists));
}

#[test]
fn the_live_versions_are_the_same_however_few_keys_fit_in_memory() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    sample(&path);
    let database = Database::open(&path).unwrap();
    // Each of 40 keys is written three times, but the last write is a deletion.
    for keys_at_once in [1, 7, 39, 40, 1000] {
        let live = Live::find(&database, i64::MAX, keys_at_once).unwrap();
        let found = Vec::from_iter((0..200).filter(|&index| live.contains(index)));
        assert_eq!(found, Vec::from_iter(80..119), "{keys_at_once} at once");
    }
}

#[test]
fn a_tight_quota_or_volume_makes_compactions_more_frequent_but_not_constant() {
    const GIB: u64 = 1 << 30;
    assert_eq!(next_size(2 * GIB, u64::MAX, None), 3 * GIB);
    assert_eq!(next_size(4 * GIB, 5 * GIB, Some(9 * GIB)), 5 * GIB);
    assert_eq!(next_size(8 * GIB, GIB, None), 9 * GIB);
    assert!(next_size(20 * GIB, u64::MAX, Some(GIB)) < 21 * GIB);
    assert_eq!(next_size(64 * GIB, u64::MAX, Some(0)), 65 * GIB);
}
