//! Drives the real planner through seeded histories of a model of etcd and Kubernetes, and checks
//! the promises after every step. See docs/simulator.md.

#![allow(
    clippy::needless_update,
    reason = "a field that is added to an observation must not break the model"
)]

mod crash_tests;
mod etcd;
mod faults;
mod health;
mod history;
mod kubernetes;
mod lifecycle;
mod maintenance;
mod manager;
mod membership;
mod mutation_tests;
mod observe;
mod obstacles;
mod promises;
mod recoveries;
mod requests;
mod restore;
mod rollout;
mod scenarios;
mod script;
mod security;
mod settings;
mod sites;
mod standby;
mod timelines;
mod world;

use super::plan::{DISRUPTIONS, RULES, rule::FIRED};
use history::{Ending, Setup};
use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

/// So many histories must make every rule fire.
const HISTORIES: u64 = 400;
/// One seed in so many also gives a history of two sites.
const TWO_SITES: u64 = 16;
/// A run ends early after so many failures.
const FAILURES: usize = 30;

/// Runs these seeds, and panics with the transcript of the first that fails. Returns how many settled.
fn run(seeds: Range<u64>, threads: usize) -> u64 {
    let (next, settled) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    let (failed, fired) = (Mutex::new(BTreeSet::new()), Mutex::new(BTreeSet::new()));
    let work = || {
        loop {
            let seed = next.fetch_add(1, Relaxed);
            if seed >= seeds.end || failed.lock().unwrap().len() >= FAILURES {
                return fired.lock().unwrap().extend(FIRED.take());
            }
            if seed > seeds.start && (seed - seeds.start).is_multiple_of(50_000) {
                println!("{} histories", seed - seeds.start);
            }
            let outcome = std::panic::catch_unwind(|| {
                if seed.is_multiple_of(TWO_SITES) {
                    sites::run(seed);
                }
                Setup::new(seed).run()
            });
            match outcome.unwrap_or_else(|_| Err("a panic".into())) {
                Ok(ending) => {
                    settled.fetch_add(u64::from(ending == Ending::Settled), Relaxed);
                }
                Err(why) => {
                    println!("seed {seed}: {}", why.lines().next().unwrap_or_default());
                    failed.lock().unwrap().insert(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    if let Some(&seed) = failed.into_inner().unwrap().first() {
        println!("repeat one with `cargo xtask simulate --seed {seed} --histories 1`");
        panic!("{}\nseed {seed}", Setup::new(seed).transcript());
    }
    if seeds.end - seeds.start >= HISTORIES {
        scenarios::play_rare_histories();
        let mut fired = fired.into_inner().unwrap();
        fired.extend(FIRED.take());
        let rules = RULES.iter().chain(DISRUPTIONS).map(|rule| rule.name);
        let unused = Vec::from_iter(rules.filter(|name| !fired.contains(name)));
        assert!(unused.is_empty(), "these rules never fire: {unused:?}");
    }
    settled.into_inner()
}

#[test]
fn the_promises_hold() {
    let settled = run(0..HISTORIES, 1);
    assert!(
        settled > HISTORIES * 2 / 3,
        "only {settled} histories leave a cluster to judge"
    );
}

#[test]
fn a_seed_gives_one_history() {
    let with_keys = Setup::new(11);
    assert!(with_keys.env.has_secrets);
    for setup in [Setup::new(7), with_keys] {
        assert_eq!(setup.transcript(), setup.transcript());
    }
}

#[test]
#[ignore = "run by `cargo xtask simulate`"]
fn many_histories() {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let first = number("SIMULATE_SEED").unwrap_or(0);
    let histories = number("SIMULATE_HISTORIES").unwrap_or(1_000_000);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let began = Instant::now();
    let settled = run(first..first.saturating_add(histories), threads);
    let seconds = began.elapsed().as_secs_f64();
    if histories == 1 {
        println!("{}", Setup::new(first).transcript());
    }
    println!(
        "{histories} histories in {seconds:.1} s on {threads} threads, {:.0} a second: {settled} settled, {} beyond repair",
        histories as f64 / seconds,
        histories - settled
    );
}
