//! Damages a database at random and does to it all that the product would. Any answer
//! but a panic or a hang will do, and editing a sound file must leave a sound file.

use std::io::Write;
use std::path::Path;

use fastrand::Rng;

use super::super::bolt::Meta;
use super::super::{Change, Database, Draft, Extractor, error::Result};
use super::{lone_member, real_snapshot, sample};

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let meta = Meta::current(bytes).unwrap();
    let (pages, size) = (meta.pages as usize, meta.page_size);
    for _ in 0..rng.usize(1..5) {
        // The roots and branches are written last, and headers come first in a page.
        let page = if rng.bool() {
            pages - rng.usize(1..12)
        } else {
            rng.usize(..pages)
        };
        let reach = [16, 96, size - 8][rng.usize(..3)];
        let at = page * size + rng.usize(..reach);
        match rng.u8(..6) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes[at] = rng.u8(..),
            2 => bytes[at & !3..][..4].fill([0, 0xff][rng.usize(..2)]),
            3 => bytes[at & !7..][..8].copy_from_slice(&rng.u64(..meta.pages + 2).to_le_bytes()),
            4 => {
                let from = rng.usize(..pages) * size;
                bytes.copy_within(from + 8..from + size, page * size + 8);
            }
            _ if rng.u8(..4) == 0 => {
                // A meta that lies under a valid checksum.
                let mut forged = meta;
                let value = if rng.bool() {
                    rng.u64(..meta.pages + 2)
                } else {
                    rng.u64(..)
                };
                *[&mut forged.root, &mut forged.pages, &mut forged.txid][rng.usize(..3)] = value;
                let (page, offset) = forged.encode();
                bytes[offset as usize..][..size].copy_from_slice(&page);
            }
            _ => bytes[at] = bytes[at].wrapping_add(1),
        }
    }
    if rng.u8(..50) == 0 {
        bytes.truncate(rng.usize(..bytes.len()));
    }
}

fn edit(path: &Path) -> Result<()> {
    let mut draft = Draft::open(path)?;
    draft.append(
        draft.revision().saturating_add(1),
        &[Change::Delete("k".into())],
    )?;
    draft.grant(9, None, 5)?;
    draft.raise_revision(draft.revision().saturating_add(1000))?;
    draft.set_membership(&lone_member())?;
    draft.commit()
}

fn extract(bytes: &[u8], rng: &mut Rng) -> anyhow::Result<i64> {
    let mut extractor = Extractor::new(|key| key.ends_with(b"4"))?;
    (bytes.chunks(rng.usize(500..50_000))).try_for_each(|chunk| extractor.write_all(chunk))?;
    extractor.finish()?.each_change(|_, _| Ok(()))
}

/// Whether the damaged file still passed for sound.
fn exercise(path: &Path) -> bool {
    let Ok(database) = Database::open(path) else {
        return false;
    };
    let sound = database.verify().is_ok();
    let _ = database.summary();
    let _ = database
        .revision()
        .and_then(|revision| database.hash_kv(revision));
    let compact = |path: &Path| {
        let mut draft = Draft::open(path)?;
        draft.compact()?;
        draft.commit()
    };
    for change in [edit, compact] {
        if change(path).is_err() {
            break;
        }
        if sound {
            Database::open(path).unwrap().verify().unwrap();
        }
    }
    sound
}

#[test]
fn fuzz() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let plain = sample(&path);
    edit(&path).unwrap();
    let edited = std::fs::read(&path).unwrap();
    let corpus = [plain, edited, real_snapshot()];
    let refused = crate::fuzz::run(500, |rng| {
        let mut bytes = corpus[rng.usize(..corpus.len())].clone();
        mutate(&mut bytes, rng);
        let _ = extract(&bytes, rng);
        std::fs::remove_file(&path).unwrap();
        std::fs::write(&path, bytes).unwrap();
        exercise(&path)
    });
    assert!(refused > 0.2, "{refused} of the cases were refused");
}
