//! Damages a database at random and does to it all that the product would. Any answer
//! but a panic or a hang will do, and editing a sound file must leave a sound file.

use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::super::bolt::Meta;
use super::super::{Change, Database, Draft, error::Result};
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

/// Returns how many cases ran, and how many of them were refused.
fn fuzz(seeds: impl Iterator<Item = u64>) -> (usize, usize) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let plain = sample(&path);
    edit(&path).unwrap();
    let edited = std::fs::read(&path).unwrap();
    let corpus = [plain, edited, real_snapshot()];
    let (mut cases, mut refused) = (0, 0);
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = corpus[rng.usize(..corpus.len())].clone();
        mutate(&mut bytes, &mut rng);
        std::fs::remove_file(&path).unwrap();
        std::fs::write(&path, bytes).unwrap();
        let sound = std::panic::catch_unwind(|| exercise(&path));
        refused += usize::from(!sound.unwrap_or_else(|_| panic!("failed with FUZZ_SEED={seed}")));
        cases += 1;
    }
    (cases, refused)
}

#[test]
fn briefly() {
    let (cases, refused) = fuzz(0..500);
    assert!(
        refused > cases / 5 && refused < cases,
        "{refused} of {cases} refused"
    );
}

#[test]
#[ignore = "runs for FUZZ_SECONDS, 120 by default"]
fn at_length() {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    let first = setting("FUZZ_SEED").unwrap_or_else(|| fastrand::u64(..1 << 62));
    let deadline = Instant::now() + Duration::from_secs(setting("FUZZ_SECONDS").unwrap_or(120));
    let (cases, refused) = fuzz((first..).take_while(|_| Instant::now() < deadline));
    println!("{cases} cases from seed {first}, {refused} refused");
    assert!(refused > 0);
}
