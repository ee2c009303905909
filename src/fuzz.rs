//! Runs the seeded mutation fuzzers of the readers, each a test named `fuzz`.
//!
//! A case may refuse its input, and may not panic, hang or take much memory. With `FUZZ_SECONDS` a
//! fuzzer runs for so long, from `FUZZ_SEED` or a random seed.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;

const HANG: Duration = Duration::from_mins(2);
/// Every input is under 1 MiB.
const MEMORY: u64 = 64 << 20;

/// `case` says whether its input was accepted. Both must happen, or the mutations show nothing.
/// Returns the share that was refused.
pub fn run(brief: u64, mut case: impl FnMut(&mut Rng) -> bool) -> f64 {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let (start, seconds) = (Instant::now(), setting("FUZZ_SECONDS"));
    let first = setting("FUZZ_SEED").or(seconds.map(|_| fastrand::u64(..1 << 62)));
    let first = first.unwrap_or(0);
    let goes_on = |seed: &u64| match seconds {
        Some(seconds) => start.elapsed().as_secs() < seconds,
        None => seed - first < brief,
    };
    let (watchdog, mut cases, mut accepted, mut peak) = (watchdog(), 0, 0, 0);
    for seed in (first..).take_while(goes_on) {
        watchdog.send(seed).unwrap();
        let mut outcome = Ok(false);
        let memory = allocation_counter::measure(|| {
            outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        });
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("failed with FUZZ_SEED={seed}")));
        (cases, peak) = (cases + 1, memory.bytes_max.max(peak));
        assert!(peak < MEMORY, "took {peak} bytes with FUZZ_SEED={seed}");
    }
    let summary =
        format!("{cases} cases from seed {first}, {accepted} accepted, in at most {peak} bytes");
    println!("{summary}");
    assert!(
        accepted > cases / 100 && accepted < cases - cases / 100,
        "{summary}"
    );
    (cases - accepted) as f64 / cases as f64
}

/// Ends the process if no further seed comes.
fn watchdog() -> mpsc::SyncSender<u64> {
    let (sender, seeds) = mpsc::sync_channel(1024);
    std::thread::spawn(move || {
        let mut last = 0;
        loop {
            match seeds.recv_timeout(HANG) {
                Ok(seed) => last = seed,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // Past the test harness, which would keep it back.
                    let _ = writeln!(std::io::stderr(), "hangs with FUZZ_SEED={last}");
                    std::process::abort();
                }
            }
        }
    });
    sender
}

/// Alters, inserts, repeats or drops bytes in a few places.
pub fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        if bytes.is_empty() {
            return;
        }
        let at = rng.usize(..bytes.len());
        let span = at..bytes.len().min(at + rng.usize(1..12));
        match rng.u8(..10) {
            0..=2 => bytes[at] ^= 1 << rng.u8(..8),
            3 | 4 => bytes[at] = rng.u8(..),
            5 => bytes[span].fill([0, 0x7f, 0xff][rng.usize(..3)]),
            6 => drop(bytes.splice(at..at, bytes[span].repeat(1 << rng.u8(..10)))),
            7 => drop(bytes.splice(at..at, [0xff; 9].into_iter().take(rng.usize(1..10)))),
            8 => drop(bytes.drain(span)),
            _ => bytes.truncate(at),
        }
    }
}

/// A number that is small, or at the edge of a type.
pub fn edge(rng: &mut Rng) -> i64 {
    let edges = [0, 5, 1 << 31, 1 << 32, i64::MAX, i64::MIN];
    edges[rng.usize(..edges.len())].saturating_add(rng.i64(-2..3))
}
